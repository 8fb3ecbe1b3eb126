/* A job's tensors: from files, from a test data set, or made up. */
#include "cli/console.h"
#include "cli/job.h"
#include "cli/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <tensoryard/onnx.h>
#include <tensoryard/values.h>
#include <unistd.h>

static ty_status read_tensor(const char *path, const ty_port *port, ty_tensor **out_tensor,
                             ty_error *error) {
    const char *extension = strrchr(path, '.');
    if (extension != NULL && strcasecmp(extension, ".pb") == 0) {
        return ty_onnx_read_tensor(path, out_tensor, error);
    }
    TY_TRY(npy_read(path, out_tensor, error));
    if (port->dtype != TY_BF16 || ty_tensor_dtype(*out_tensor) != TY_F32) {
        return TY_OK;
    }
    /* NumPy has no bf16, so f32 stands for it. */
    ty_tensor *wide = *out_tensor;
    *out_tensor = NULL;
    ty_status status = tensor_convert(wide, TY_BF16, out_tensor, error);
    ty_tensor_release(wide);
    return status;
}

/* Ends a message with the model's inputs, as in "x f32 [batch, 3]". */
static void list_inputs(const job *task, ty_error *error) {
    ty_writer list = {0};
    ty_writer_printf(&list, "%s. The model's inputs are:%s", error->message,
                     task->input_count == 0 ? " none" : "");
    for (uint32_t i = 0; i < task->input_count && list.length < sizeof error->message; i++) {
        const ty_port *port = &task->input_ports[i];
        ty_writer_printf(&list, "%s %s %s [%s", i == 0 ? "" : ",", port->name,
                         ty_dtype_name(port->dtype), port->rank == TY_ANY_RANK ? "..." : "");
        for (int32_t axis = 0; axis < port->rank; axis++) {
            const char *name = port->extent_names[axis];
            ty_writer_printf(&list, "%s", axis == 0 ? "" : ", ");
            if (port->shape[axis] == TY_ANY_EXTENT) {
                ty_writer_printf(&list, "%s", name == NULL ? "?" : name);
            } else {
                ty_writer_printf(&list, "%" PRId64, port->shape[axis]);
            }
        }
        ty_writer_printf(&list, "]");
    }
    if (!list.failed) {
        ty_error_format(error, error->status, "%s", list.text);
    }
    free(list.text);
}

#define refuse(task, error, ...)                                                                   \
    (ty_error_format(error, TY_INVALID_ARGUMENT, __VA_ARGS__), list_inputs(task, error),           \
     TY_INVALID_ARGUMENT)

/* A name may itself hold "=", so the longest that fits is taken. A lone input needs no name,
   even for a file such as "rate=2/x.npy". */
static ty_status read_named_input(job *task, const char *argument, ty_error *error) {
    uint32_t found = 0;
    const char *path = task->input_count == 1 && strchr(argument, '=') == NULL ? argument : NULL;
    for (uint32_t i = 0; i < task->input_count; i++) {
        const char *name = task->input_ports[i].name;
        size_t length = strlen(name);
        if (strncmp(argument, name, length) == 0 && argument[length] == '=' &&
            (path == NULL || argument + length >= path)) {
            found = i;
            path = argument + length + 1;
        }
    }
    if (path == NULL && task->input_count == 1 && access(argument, F_OK) == 0) {
        path = argument;
    }
    if (path == NULL) {
        return refuse(task, error, "--input %s is not NAME=FILE with the name of an input",
                      argument);
    }
    if (task->inputs[found] != NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "--input gives \"%s\" twice",
                       task->input_ports[found].name);
    }
    return read_tensor(path, &task->input_ports[found], &task->inputs[found], error);
}

/* Finds FOLDER/STEM_N.pb, or else .npy. */
static bool find_numbered(const char *folder, const char *stem, uint32_t number,
                          char path[PATH_MAX]) {
    (void)snprintf(path, PATH_MAX, "%s/%s_%u.pb", folder, stem, number);
    if (access(path, F_OK) != 0) {
        (void)snprintf(path, PATH_MAX, "%s/%s_%u.npy", folder, stem, number);
    }
    return access(path, F_OK) == 0;
}

static ty_status read_data_set(job *task, const char *folder, ty_error *error) {
    char path[PATH_MAX];
    if (access(folder, F_OK) != 0) {
        return ty_fail(error, TY_NOT_FOUND, "--expect %s: %s", folder, strerror(errno));
    }
    if (find_numbered(folder, "output", task->output_count, path)) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%s is one too many: the model has %u outputs",
                       path, task->output_count);
    }
    for (uint32_t i = 0; i < task->output_count; i++) {
        if (!find_numbered(folder, "output", i, path)) {
            return ty_fail(error, TY_NOT_FOUND, "--expect %s: it has no output_%u.pb, for \"%s\"",
                           folder, i, task->output_ports[i].name);
        }
        TY_TRY(read_tensor(path, &task->output_ports[i], &task->expected[i], error));
    }
    for (uint32_t i = 0; i < task->input_count; i++) {
        if (task->inputs[i] == NULL && find_numbered(folder, "input", i, path)) {
            TY_TRY(read_tensor(path, &task->input_ports[i], &task->inputs[i], error));
        }
    }
    return TY_OK;
}

/* A dimension goes by its symbol, or as INPUT:AXIS. */
static bool names_axis(const char *name, size_t length, const ty_port *port, int32_t axis) {
    const char *symbol = port->extent_names[axis];
    size_t stem = strlen(port->name);
    return port->shape[axis] == TY_ANY_EXTENT &&
           ((symbol != NULL && strlen(symbol) == length && strncmp(name, symbol, length) == 0) ||
            (length == stem + 2 && strncmp(name, port->name, stem) == 0 && name[stem] == ':' &&
             name[stem + 1] == '0' + axis));
}

/* Writes an extent into every open axis that the name stands for. */
static bool bind_name(job *task, const char *name, size_t length, int64_t extent) {
    bool found = false;
    for (uint32_t i = 0; i < task->input_count; i++) {
        ty_port *port = &task->input_ports[i];
        for (int32_t axis = 0; axis < port->rank; axis++) {
            if (names_axis(name, length, port, axis)) {
                port->shape[axis] = extent;
                found = true;
            }
        }
    }
    return found;
}

static ty_status bind_flag(job *task, const char *argument, ty_error *error) {
    const char *equals = strrchr(argument, '=');
    char *end = NULL;
    errno = 0;
    int64_t extent = equals == NULL ? -1 : strtoll(equals + 1, &end, 10);
    if (extent < 0 || errno != 0 || end == equals + 1 || *end != '\0') {
        return ty_fail(error, TY_INVALID_ARGUMENT, "--dim %s is not NAME=N with a count N",
                       argument);
    }
    if (!bind_name(task, argument, (size_t)(equals - argument), extent)) {
        return refuse(task, error, "--dim %s names no dimension that is still open", argument);
    }
    return TY_OK;
}

/* The session checks a file against its port, so this only looks for a clash with --dim. */
static ty_status check_against_flags(const job *task, uint32_t index, ty_error *error) {
    const ty_port *port = &task->input_ports[index];
    ty_port declared = {.struct_size = sizeof declared};
    TY_TRY(ty_model_input(task->model, 0, index, &declared, error));
    const int64_t *shape = ty_tensor_shape(task->inputs[index]);
    for (int32_t axis = 0; axis < port->rank; axis++) {
        if (port->shape[axis] != declared.shape[axis] && port->shape[axis] != shape[axis]) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "--dim gives axis %d of \"%s\" the extent %" PRId64
                           ", and its file has %" PRId64,
                           axis, port->name, port->shape[axis], shape[axis]);
        }
    }
    return TY_OK;
}

static bool has_fitting_file(const job *task, uint32_t index) {
    return task->inputs[index] != NULL &&
           (int32_t)ty_tensor_rank(task->inputs[index]) == task->input_ports[index].rank;
}

static ty_status bind_dimensions(job *task, ty_error *error) {
    for (size_t i = 0; i < task->line->flag_count; i++) {
        if (task->line->flags[i].kind == FLAG_DIM) {
            TY_TRY(bind_flag(task, task->line->flags[i].value, error));
        }
    }
    for (uint32_t i = 0; i < task->input_count; i++) {
        if (has_fitting_file(task, i)) {
            TY_TRY(check_against_flags(task, i, error));
        }
    }
    for (uint32_t i = 0; i < task->input_count; i++) {
        const ty_port *port = &task->input_ports[i];
        for (int32_t axis = 0; axis < port->rank && has_fitting_file(task, i); axis++) {
            const char *symbol = port->extent_names[axis];
            if (symbol != NULL && port->shape[axis] == TY_ANY_EXTENT) {
                (void)bind_name(task, symbol, strlen(symbol),
                                ty_tensor_shape(task->inputs[i])[axis]);
            }
        }
    }
    return TY_OK;
}

/* Floats are spread over [-1, 1), the same in every run. Integers and flags are 1, which is a valid
   mask, divisor, length and index almost everywhere. */
static void make_up(ty_tensor *tensor, uint64_t seed) {
    ty_dtype dtype = ty_tensor_dtype(tensor) == TY_C64 ? TY_F32 : ty_tensor_dtype(tensor);
    uint32_t width = ty_dtype_lookup(dtype)->block_bytes;
    char *data = ty_tensor_data(tensor);
    uint64_t bytes = ty_tensor_bytes(tensor);
    for (uint64_t offset = 0; offset < bytes; offset += width) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        ty_value value = {.real =
                              ty_dtype_is_float(dtype) ? (double)(seed >> 40) * 0x1p-23 - 1 : 1};
        ty_values_store(dtype, data + offset, 1, TY_F64, &value, 1);
    }
}

static ty_status stand_in(job *task, uint32_t index, missing_input missing, ty_error *error) {
    ty_port *port = &task->input_ports[index];
    const char *why = missing == MISSING_REFUSED ? ""
                      : (port->flags & TY_PORT_DECIDES_SHAPE) != 0
                          ? ", whose values decide a shape,"
                      : port->rank == TY_ANY_RANK ? ", whose rank is open,"
                                                  : NULL;
    if (why != NULL) {
        return refuse(task, error, "input \"%s\"%s is missing: give it with --input %s=FILE",
                      port->name, why, port->name);
    }
    for (int32_t axis = 0; axis < port->rank; axis++) {
        const char *symbol = port->extent_names[axis];
        if (port->shape[axis] == TY_ANY_EXTENT && symbol != NULL) {
            console_warn("dimension \"%s\" is taken as 1; set it with --dim %s=N", symbol, symbol);
            (void)bind_name(task, symbol, strlen(symbol), 1);
        } else if (port->shape[axis] == TY_ANY_EXTENT) {
            console_warn("axis %d of \"%s\" is taken as 1; set it with --dim %s:%d=N", axis,
                         port->name, port->name, axis);
            port->shape[axis] = 1;
        }
    }
    ty_tensor **tensor = &task->inputs[index];
    uint32_t rank = (uint32_t)port->rank;
    if (missing == MISSING_PLACEHOLDER) {
        return ty_tensor_placeholder(NULL, port->dtype, rank, port->shape, NULL, tensor, error);
    }
    TY_TRY(ty_tensor_create(port->dtype, rank, port->shape, tensor, error));
    make_up(*tensor, index);
    return TY_OK;
}

ty_status job_gather_tensors(job *task, missing_input missing, ty_error *error) {
    for (size_t i = 0; i < task->line->flag_count; i++) {
        if (task->line->flags[i].kind == FLAG_INPUT) {
            TY_TRY(read_named_input(task, task->line->flags[i].value, error));
        }
    }
    const char *data_set = options_value(task->line, FLAG_EXPECT);
    if (data_set != NULL) {
        TY_TRY(read_data_set(task, data_set, error));
        missing = MISSING_REFUSED;
    }
    TY_TRY(bind_dimensions(task, error));
    for (uint32_t i = 0; i < task->input_count; i++) {
        if (task->inputs[i] == NULL) {
            TY_TRY(stand_in(task, i, missing, error));
        }
    }
    return TY_OK;
}
