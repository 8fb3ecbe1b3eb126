/* Reads the bytes as a tensor and as a model, plans the model with small inputs, and runs it on the
   CPU if that is quick. */
#include "fuzz.h"

#include <tensoryard/onnx.h>

enum { MAX_PORTS = 16, FREE_EXTENT = 2, MAX_ELEMENTS = 1 << 12 };

/* Small inputs get contents, ones where they are i64, since those may decide a shape. */
static ty_tensor *make_input(const ty_model *model, uint32_t index) {
    ty_port port = {.struct_size = sizeof port};
    ty_tensor *tensor = NULL;
    fuzz_require(ty_model_input(model, 0, index, &port, NULL) == TY_OK, "an input is missing");
    uint32_t rank = port.rank < 0 ? 0 : (uint32_t)port.rank;
    double elements = 1;
    for (uint32_t axis = 0; axis < rank; axis++) {
        port.shape[axis] = port.shape[axis] < 0 ? FREE_EXTENT : port.shape[axis];
        elements *= (double)port.shape[axis];
    }
    if (elements > MAX_ELEMENTS) {
        (void)ty_tensor_placeholder(NULL, port.dtype, rank, port.shape, NULL, &tensor, NULL);
    } else if (ty_tensor_create(port.dtype, rank, port.shape, &tensor, NULL) == TY_OK) {
        for (int i = 0; port.dtype == TY_I64 && i < (int)elements; i++) {
            ((int64_t *)ty_tensor_data(tensor))[i] = 1;
        }
    }
    return tensor;
}

static bool plans_small(ty_model *model, const ty_call *call) {
    static ty_context *context;
    if (context == NULL) {
        context = fuzz_context((const char *[]){FUZZ_VAST_DEVICE, "core.devices", "sim", NULL});
    }
    ty_session *session = NULL;
    ty_plan *plan = NULL;
    ty_error error = {0};
    bool small = fuzz_passed(ty_session_create(context, model, NULL, &session, &error), &error) &&
                 fuzz_passed(ty_session_plan(session, call, &plan, &error), &error) &&
                 fuzz_plan_is_small(plan);
    ty_plan_release(plan);
    ty_session_release(session);
    return small;
}

static void run(ty_model *model, const ty_call *call) {
    static ty_context *context;
    if (context == NULL) {
        context = fuzz_context((const char *[]){"core.devices", "cpu", "core.threads", "1", NULL});
    }
    ty_session *session = NULL;
    ty_error error = {0};
    if (fuzz_passed(ty_session_create(context, model, NULL, &session, &error), &error)) {
        (void)fuzz_passed(ty_session_call(session, call, &error), &error);
    }
    ty_session_release(session);
}

static void try_model(ty_model *model) {
    ty_tensor *inputs[MAX_PORTS] = {0};
    ty_tensor *outputs[MAX_PORTS] = {0};
    ty_call call = {.struct_size = sizeof call,
                    .input_count = ty_model_input_count(model, 0),
                    .output_count = ty_model_output_count(model, 0),
                    .inputs = inputs};
    bool complete = call.input_count <= MAX_PORTS;
    for (uint32_t i = 0; complete && i < call.input_count; i++) {
        inputs[i] = make_input(model, i);
        complete = inputs[i] != NULL;
    }
    if (complete && plans_small(model, &call) && call.output_count <= MAX_PORTS) {
        call.outputs = outputs;
        run(model, &call);
    }
    for (int i = 0; i < MAX_PORTS; i++) {
        ty_tensor_release(inputs[i]);
        ty_tensor_release(outputs[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = fuzz_file(data, size);
    ty_error error = {0};
    ty_tensor *tensor = NULL;
    ty_model *model = NULL;
    (void)fuzz_passed(ty_onnx_read_tensor(path, &tensor, &error), &error);
    if (fuzz_passed(ty_onnx_load(path, &model, &error), &error)) {
        try_model(model);
    }
    ty_model_release(model);
    ty_tensor_release(tensor);
    return 0;
}
