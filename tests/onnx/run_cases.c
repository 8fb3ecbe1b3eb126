/* Runs ONNX test cases in one process, so that a device is opened once.

   run-onnx-cases [SECTION.KEY=VALUE]... FOLDER...

   Prints one line for each folder, in order: passed, refused, unplaced, failed or wrong, and then
   the reason. node_cases.py drives it. */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/kit.h>
#include <tensoryard/onnx.h>
#include <tensoryard/tensoryard.h>

enum { MAX_PORTS = 32, STATUS_WRONG = -1 };

typedef struct test_case {
    const char *folder;
    ty_model *model;
    ty_session *session;
    ty_tensor *inputs[MAX_PORTS];
    ty_tensor *outputs[MAX_PORTS];
    ty_tensor *expected[MAX_PORTS];
} test_case;

static ty_status read_tensors(const test_case *test, const char *kind, uint32_t count,
                              ty_tensor **tensors, ty_error *error) {
    if (count > MAX_PORTS) {
        return ty_fail(error, TY_OVER_LIMIT, "the case has %u of kind %s", count, kind);
    }
    for (uint32_t i = 0; i < count; i++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%s/test_data_set_0/%s_%u.pb", test->folder, kind, i);
        TY_TRY(ty_onnx_read_tensor(path, &tensors[i], error));
    }
    return TY_OK;
}

static double real_at(const ty_tensor *tensor, uint64_t index) {
    const void *data = ty_tensor_data(tensor);
    switch (ty_tensor_dtype(tensor)) {
    case TY_F16:
        return ty_f16_to_f32(((const uint16_t *)data)[index]);
    case TY_BF16:
        return ty_bf16_to_f32(((const uint16_t *)data)[index]);
    case TY_F32:
        return ((const float *)data)[index];
    default:
        return ((const double *)data)[index];
    }
}

static ty_text describe(const ty_tensor *tensor) {
    return ty_shape_text(ty_tensor_rank(tensor), ty_tensor_shape(tensor));
}

/* A relative 1e-3 and an absolute 1e-5. A half type gets two of its own steps, which are larger. */
static ty_status compare(const ty_tensor *actual, const ty_tensor *expected, ty_error *error) {
    ty_dtype dtype = ty_tensor_dtype(expected);
    if (ty_tensor_dtype(actual) != dtype ||
        strcmp(describe(actual).text, describe(expected).text) != 0) {
        return ty_fail(error, STATUS_WRONG, "%s %s, and not %s %s",
                       ty_dtype_name(ty_tensor_dtype(actual)), describe(actual).text,
                       ty_dtype_name(dtype), describe(expected).text);
    }
    uint64_t bytes = ty_tensor_bytes(expected);
    if (!ty_dtype_is_float(dtype)) {
        bool equal =
            bytes == 0 || memcmp(ty_tensor_data(actual), ty_tensor_data(expected), bytes) == 0;
        return equal ? TY_OK : ty_fail(error, STATUS_WRONG, "an integer or bool differs");
    }
    double relative = dtype == TY_BF16 ? 0x1p-6 : dtype == TY_F16 ? 0x1p-9 : 1e-3;
    for (uint64_t i = 0; i < bytes / ty_dtype_bytes(dtype, 1); i++) {
        double found = real_at(actual, i);
        double wanted = real_at(expected, i);
        bool close = isfinite(wanted) ? fabs(found - wanted) <= 1e-5 + relative * fabs(wanted)
                                      : found == wanted || (isnan(found) && isnan(wanted));
        if (!close) {
            return ty_fail(error, STATUS_WRONG, "element %llu is %.9g, and not %.9g",
                           (unsigned long long)i, found, wanted);
        }
    }
    return TY_OK;
}

static ty_status run_case(ty_context *context, test_case *test, ty_error *error) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/model.onnx", test->folder);
    TY_TRY(ty_onnx_load(path, &test->model, error));
    uint32_t inputs = ty_model_input_count(test->model, 0);
    uint32_t outputs = ty_model_output_count(test->model, 0);
    TY_TRY(read_tensors(test, "input", inputs, test->inputs, error));
    TY_TRY(read_tensors(test, "output", outputs, test->expected, error));
    TY_TRY(ty_session_create(context, test->model, NULL, &test->session, error));
    TY_TRY(ty_session_run(test->session, test->inputs, inputs, test->outputs, outputs, error));
    for (uint32_t i = 0; i < outputs; i++) {
        TY_TRY(compare(test->outputs[i], test->expected[i], error));
    }
    return TY_OK;
}

static const char *verdict(ty_status status) {
    switch (status) {
    case TY_OK:
        return "passed";
    case TY_UNSUPPORTED:
        return "refused";
    case TY_NO_PLAN:
        return "unplaced";
    case STATUS_WRONG:
        return "wrong";
    default:
        return "failed";
    }
}

/* A device closes with its last session, and opening a GPU takes longer than a case. So the last
   session that passed is `kept` until there is another. */
static void report_case(ty_context *context, const char *folder, ty_session **kept) {
    test_case test = {.folder = folder};
    ty_error error = {0};
    ty_status status = run_case(context, &test, &error);
    for (char *line_end; (line_end = strchr(error.message, '\n')) != NULL;) {
        *line_end = ' ';
    }
    for (int i = 0; i < MAX_PORTS; i++) {
        ty_tensor_release(test.inputs[i]);
        ty_tensor_release(test.outputs[i]);
        ty_tensor_release(test.expected[i]);
    }
    ty_session_release(status == TY_OK ? *kept : test.session);
    *kept = status == TY_OK ? test.session : *kept;
    ty_model_release(test.model);
    printf("%s %s\n", verdict(status), status == TY_OK ? "" : error.message);
    (void)fflush(stdout);
}

int main(int count, char **arguments) {
    ty_error error = {0};
    ty_config *config = NULL;
    ty_context *context = NULL;
    ty_status status = ty_config_create(&config, &error);
    int next = 1;
    for (char *equals; status == TY_OK && next < count && arguments[next][0] != '/' &&
                       (equals = strchr(arguments[next], '=')) != NULL;
         next++) {
        *equals = '\0';
        status = ty_config_set(config, arguments[next], equals + 1, &error);
    }
    status = status == TY_OK ? ty_context_create(config, &context, &error) : status;
    ty_session *kept = NULL;
    for (; status == TY_OK && next < count; next++) {
        report_case(context, arguments[next], &kept);
    }
    ty_session_release(kept);
    if (status != TY_OK) {
        (void)fprintf(stderr, "%s\n", error.message);
    }
    ty_context_release(context);
    ty_config_release(config);
    return status == TY_OK ? 0 : 2;
}
