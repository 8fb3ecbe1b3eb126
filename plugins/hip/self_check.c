/* When a device opens, tries what has never run on an AMD GPU and has a substitute: the matrix
   instructions and graphs. Whichever gives a wrong answer steps aside, with a warning. */
#include "calls.h"

#include <stdlib.h>
#include <string.h>
#include <tensoryard/op_rules.h>

/* Every lane of the largest tile has an output, and the depth ends within a second step. */
enum { ROWS = 120, COLUMNS = 128, DEPTH = 72, OUTPUTS = ROWS * COLUMNS };

/* The same on the host and on the device. */
typedef struct check_memory {
    uint16_t factors[(ROWS + COLUMNS) * DEPTH];
    _Alignas(GPU_ALIGNMENT) float outputs[OUTPUTS];
} check_memory;

typedef struct self_check {
    ty_device *device;
    gpu_queue *queue;
    uint64_t address;
    check_memory host;
    float expected[OUTPUTS];
} self_check;

static ty_status send_memory(self_check *check, ty_error *error) {
    return hip_vendor.upload(check->device, check->queue, check->address, &check->host,
                             sizeof check->host, error);
}

static ty_status await_queue(const self_check *check, ty_error *error) {
    return DEVICE_CALL(check->device, error, hipStreamSynchronize, (hipStream_t)check->queue);
}

static ty_status fetch_memory(self_check *check, ty_error *error) {
    TY_TRY(hip_vendor.download(check->device, check->queue, &check->host, check->address,
                               sizeof check->host, error));
    return await_queue(check, error);
}

/* ---- Products ---- */

static ty_status launch_now(void *context, const gpu_launch *launch, ty_error *error) {
    const self_check *check = context;
    gpu_function function = {.key = launch->kernel};
    gpu_command command = {.function = &function,
                           .blocks = (uint32_t)launch->blocks,
                           .threads = launch->threads,
                           .shared_bytes = launch->shared_bytes,
                           .arguments = launch->arguments,
                           .words = launch->words};
    TY_TRY(hip_load(check->device, &function, error));
    ty_status status = hip_launch(check->device, check->queue, &command, false, error);
    hip_unload(check->device, &function);
    return status;
}

/* Small whole numbers, so that every order of summing gives the same bits. */
static void fill_factors(self_check *check, ty_dtype dtype) {
    uint32_t state = 1;
    for (size_t index = 0; index < TY_COUNT(check->host.factors); index++) {
        state = state * 1664525 + 1013904223;
        float value = (float)(state >> 27) - 16;
        check->host.factors[index] = dtype == TY_F16 ? ty_f32_to_f16(value) : ty_f32_to_bf16(value);
    }
}

/* Outputs that the kernel does not write stay NaN. */
static ty_status multiply(self_check *check, ty_dtype dtype, const char *kernel, ty_error *error) {
    ty_operand left = ty_operand_dense(dtype, 2, (int64_t[]){ROWS, DEPTH});
    ty_operand right = ty_operand_dense(dtype, 2, (int64_t[]){DEPTH, COLUMNS});
    ty_operand output = ty_operand_dense(TY_F32, 2, (int64_t[]){ROWS, COLUMNS});
    right.offset = (int64_t)ROWS * DEPTH;
    right.strides[0] = 1;
    right.strides[1] = DEPTH;
    ty_draft draft;
    ty_draft_init(&draft, TY_OP_MATMUL, kernel);
    ty_draft_add_input(&draft, &left);
    ty_draft_add_input(&draft, &right);
    ty_draft_add_output(&draft, &output);
    gpu_target target = check->device->target;
    target.preferred = kernel;
    gpu_request request = {
        .target = &target,
        .node = &draft.node,
        .bounds = &draft.node,
        .addresses = (uint64_t[]){check->address, check->address,
                                  check->address + offsetof(check_memory, outputs)},
        .emit = launch_now,
        .context = check,
    };
    memset(check->host.outputs, 0xff, sizeof check->host.outputs);
    TY_TRY(send_memory(check, error));
    TY_TRY(gpu_lower(&request, error));
    return fetch_memory(check, error);
}

static ty_status compare_product(self_check *check, ty_dtype dtype, const char *kernel,
                                 ty_error *error) {
    TY_TRY(multiply(check, dtype, kernel, error));
    for (int index = 0; index < OUTPUTS; index++) {
        if (check->host.outputs[index] != check->expected[index]) {
            return ty_fail(error, TY_DEVICE_ERROR,
                           "%s in %s gives %g at row %d, column %d, and the portable kernel %g",
                           kernel, ty_dtype_text(dtype), (double)check->host.outputs[index],
                           index / COLUMNS, index % COLUMNS, (double)check->expected[index]);
        }
    }
    return TY_OK;
}

static ty_status check_matrix_units(self_check *check, ty_error *error) {
    const ty_dtype types[] = {TY_F16, TY_BF16};
    for (size_t index = 0; index < TY_COUNT(types); index++) {
        fill_factors(check, types[index]);
        TY_TRY(multiply(check, types[index], "tiled_product_64", error));
        memcpy(check->expected, check->host.outputs, sizeof check->expected);
        TY_TRY(compare_product(check, types[index], "wave_product_64", error));
        TY_TRY(compare_product(check, types[index], "wave_product_128", error));
    }
    return TY_OK;
}

/* ---- Graphs. Early runtimes refuse a module's kernels in them. ---- */

typedef struct graph_trial {
    gpu_function function;
    gpu_graph *graph;
    gpu_instance *instance;
} graph_trial;

/* A graph writes 1 to a word, and once it is updated, 2 to the next. */
static ty_status run_graph(self_check *check, graph_trial *trial, ty_error *error) {
    const ty_device *device = check->device;
    gpu_command command = {.function = &trial->function,
                           .blocks = 1,
                           .threads = GPU_BLOCK,
                           .arguments.scalars = {check->address, 1, {1}}};
    gpu_graph_node *node = NULL;
    int64_t words[2] = {0};
    memcpy(&check->host, words, sizeof words);
    TY_TRY(send_memory(check, error));
    TY_TRY(hip_graph_create(device, &trial->graph, error));
    TY_TRY(hip_graph_append(device, trial->graph, NULL, &command, &node, error));
    TY_TRY(hip_instantiate(device, trial->graph, &trial->instance, error));
    TY_TRY(hip_instance_launch(device, trial->instance, check->queue, error));
    TY_TRY(await_queue(check, error));
    command.arguments.scalars = (gpu_scalar_arguments){check->address + sizeof words[0], 1, {2}};
    TY_TRY(hip_instance_update(device, trial->instance, node, &command, error));
    TY_TRY(hip_instance_launch(device, trial->instance, check->queue, error));
    TY_TRY(fetch_memory(check, error));
    memcpy(words, &check->host, sizeof words);
    if (words[0] != 1 || words[1] != 2) {
        return ty_fail(error, TY_DEVICE_ERROR, "a graph %s",
                       words[0] != 1 ? "did not run its kernel" : "ignored an update");
    }
    return TY_OK;
}

static ty_status check_graphs(self_check *check, ty_error *error) {
    graph_trial trial = {.function.key.name = "set_scalars"};
    TY_TRY(hip_load(check->device, &trial.function, error));
    ty_status status = run_graph(check, &trial, error);
    hip_vendor.queue_drain(check->device, check->queue);
    if (trial.instance != NULL) {
        hip_instance_destroy(check->device, trial.instance);
    }
    if (trial.graph != NULL) {
        hip_graph_destroy(check->device, trial.graph);
    }
    hip_unload(check->device, &trial.function);
    return status;
}

/* ---- Verdicts ---- */

/* A wrong answer or a refusal clears `in_use`. Anything worse fails the opening. */
static ty_status try_feature(self_check *check, ty_status (*trial)(self_check *, ty_error *),
                             const char *option, bool *in_use, ty_error *error) {
    ty_error reason;
    ty_status status = *in_use ? trial(check, &reason) : TY_OK;
    if (status == TY_DEVICE_ERROR) {
        hip_device *own = check->device->own;
        own->failed_self_checks++;
        *in_use = false;
        ty_host_log(check->device->plugin->host, TY_LOG_WARNING,
                    "%s failed a self-check, and runs more slowly, as with %s = false: %s",
                    check->device->gpu->description.product, option, reason.message);
    } else if (status != TY_OK) {
        return ty_fail(error, status, "in the self-check that %s = false leaves out: %s", option,
                       reason.message);
    }
    return TY_OK;
}

static ty_status run_checks(self_check *check, ty_error *error) {
    ty_device *device = check->device;
    TY_TRY(hip_vendor.allocate(device, sizeof check->host, &check->address, error));
    TY_TRY(hip_vendor.queue_create(device, &check->queue, error));
    TY_TRY(try_feature(check, check_matrix_units, "matrix_units", &device->target.has_wave_matrices,
                       error));
    return try_feature(check, check_graphs, "graphs", &device->uses_graphs, error);
}

ty_status hip_examine(ty_device *device, ty_error *error) {
    self_check *check = aligned_alloc(_Alignof(self_check), sizeof *check);
    if (check == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a self-check");
    }
    memset(check, 0, sizeof *check);
    check->device = device;
    intptr_t previous = 0;
    ty_status status = hip_vendor.enter(device, &previous, error);
    if (status == TY_OK) {
        status = run_checks(check, error);
        if (check->queue != NULL) {
            hip_vendor.queue_drain(device, check->queue);
            hip_vendor.queue_destroy(device, check->queue);
        }
        if (check->address != 0) {
            hip_vendor.release(device, check->address);
        }
        hip_vendor.leave(device, previous);
    }
    free(check);
    return status;
}
