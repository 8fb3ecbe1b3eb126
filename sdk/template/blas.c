/* A complete plugin: one device that runs f32 matmul on CBLAS, one op at a time, in host memory.
   Copies and elementwise nodes run on the SDK's reference, which can stand in for any kernel.
   Whatever it declines, the host decomposes or gives to another device. gram.c adds an op. */
#include "gram.h"

#include <cblas.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensoryard/op_rules.h>
#include <tensoryard/plugin_kit.h>

struct ty_plugin {
    double flops;
};

static const ty_option options[] = {{
    .struct_size = sizeof(ty_option),
    .type = TY_OPTION_REAL,
    .key = "gflops",
    .default_value = "200",
    .help = "the speed that the planner assumes",
    .minimum = 1,
    .maximum = 1000000,
}};

/* ---- Matrices as CBLAS sees them ---- */

typedef struct matrix {
    bool transposed;
    int64_t pitch; /* 0 if neither its rows nor its columns are dense */
} matrix;

/* Of the last two axes. The stride of an axis of extent 1 means nothing. */
static matrix matrix_of(const ty_operand *operand) {
    const int64_t *shape = operand->shape + operand->rank - 2;
    const int64_t *strides = operand->strides + operand->rank - 2;
    for (int outer = 0; outer < 2; outer++) {
        int inner = 1 - outer;
        int64_t pitch = shape[outer] == 1 ? shape[inner] : strides[outer];
        if ((shape[inner] == 1 || strides[inner] == 1) && pitch >= shape[inner] &&
            pitch <= INT_MAX && shape[outer] <= INT_MAX) {
            return (matrix){outer == 1, pitch};
        }
    }
    return (matrix){false, 0};
}

/* The start of matrix number `index` of the output's batch, in one of the operands. */
static float *matrix_start(const ty_host_call *call, uint32_t operand, int64_t index) {
    const ty_operand *output = &call->draft.operands[2];
    int64_t offset = call->draft.operands[operand].offset;
    for (uint32_t axis = output->rank - 2; axis-- > 0; index /= output->shape[axis]) {
        offset += index % output->shape[axis] * call->draft.operands[operand].strides[axis];
    }
    return (float *)call->data[operand] + offset;
}

static void multiply(const ty_host_call *call) {
    const ty_operand *operands = call->draft.operands;
    uint32_t row = operands[2].rank - 2;
    int rows = (int)operands[2].shape[row];
    int columns = (int)operands[2].shape[row + 1];
    int depth = (int)operands[0].shape[row + 1];
    matrix a = matrix_of(&operands[0]);
    matrix b = matrix_of(&operands[1]);
    matrix c = matrix_of(&operands[2]);
    for (int64_t i = 0; i < ty_operand_elements(&operands[2]) / rows / columns; i++) {
        cblas_sgemm(c.transposed ? CblasColMajor : CblasRowMajor,
                    a.transposed != c.transposed ? CblasTrans : CblasNoTrans,
                    b.transposed != c.transposed ? CblasTrans : CblasNoTrans, rows, columns, depth,
                    1, matrix_start(call, 0, i), (int)a.pitch, matrix_start(call, 1, i),
                    (int)b.pitch, 0, matrix_start(call, 2, i), (int)c.pitch);
    }
}

/* ---- Describing: nothing here may open the device ---- */

static ty_status create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    ty_plugin *plugin = malloc(sizeof *plugin);
    if (plugin == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "no host memory for the blas plugin");
    }
    plugin->flops = 1e9 * ty_host_option(host, NULL, "gflops").real;
    *out_plugin = plugin;
    *out_device_count = 1;
    return TY_OK;
}

static void destroy(ty_plugin *plugin) {
    free(plugin);
}

static ty_status describe(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error) {
    (void)error;
    (void)snprintf(description->id, sizeof description->id, "%u", device);
    (void)snprintf(description->product, sizeof description->product, "CBLAS");
    description->kind = TY_KIND_ACCELERATOR;
    description->flags = TY_DEVICE_HOST_MEMORY | TY_DEVICE_SCALARS;
    description->max_streams = 1;
    description->flops_f32 = plugin->flops;
    return TY_OK;
}

static ty_status supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                          ty_support *support, ty_error *error) {
    (void)plugin;
    (void)device;
    (void)error;
    if (node->op == TY_OP_CUSTOM) {
        return gram_supports(node, support);
    }
    /* Copies let the host make operands dense and split ops. Elementwise nodes let it take a
       matmul's epilogue off and keep both parts here. */
    if (node->op != TY_OP_MATMUL && node->op != TY_OP_COPY && node->op != TY_OP_ELEMENTWISE) {
        return ty_decline(support, "only matmul is accelerated");
    }
    if (node->op == TY_OP_MATMUL && node->program_length > 0) {
        return ty_decline(support, "epilogues are not supported");
    }
    if (ty_op_validate(node, NULL) != TY_OK) {
        return ty_decline(support, "it uses something from a later release");
    }
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        if (operand->dtype != TY_F32) {
            return ty_decline(support, "%s is not supported", ty_dtype_text(operand->dtype));
        }
        if (node->op == TY_OP_MATMUL && matrix_of(operand).pitch == 0) {
            return ty_decline(support, "a matrix needs dense rows or dense columns");
        }
    }
    support->supported = 1;
    return TY_OK;
}

static const void *extension(ty_plugin *plugin, const char *name, uint32_t version) {
    static const ty_vendor_ops_extension ops = {
        .struct_size = sizeof ops, .op_count = 1, .op_stride = sizeof gram_op, .ops = &gram_op};
    (void)plugin;
    return ty_find_extension(&(ty_offered_extension){TY_EXTENSION_VENDOR_OPS, &ops}, 1, name,
                             version);
}

/* ---- Running: the kit has the memory, the executables and the streams ---- */

static ty_status open_device(ty_plugin *plugin, uint32_t device, ty_device **out_device,
                             ty_error *error) {
    (void)device;
    (void)error;
    *out_device = (ty_device *)plugin; /* a real device has a struct ty_device of its own */
    return TY_OK;
}

static void close_device(ty_device *device) {
    (void)device;
}

static ty_status submit(ty_stream *stream, ty_executable *executable,
                        const ty_submission *submission, uint64_t *out_ticket, ty_error *error) {
    const ty_partition *partition = (const ty_partition *)executable;
    for (uint32_t node = 0; node < partition->node_count; node++) {
        ty_host_call call;
        ty_host_call_init(&call, partition, node, submission);
        if (call.draft.node.op == TY_OP_MATMUL) {
            multiply(&call);
        } else if (call.draft.node.op == TY_OP_CUSTOM) {
            gram_run(&call);
        } else {
            TY_TRY(ty_op_reference(&call.draft.node, call.data, submission->scalars, error));
        }
    }
    *out_ticket = ty_synchronous_ticket(stream);
    return TY_OK;
}

static const ty_device_api device_api = {
    .struct_size = sizeof device_api,
    .close = close_device,
    .allocate = ty_host_memory_allocate,
    .release = ty_host_memory_release,
    .prepare = ty_clone_prepare,
    .executable_release = ty_clone_release,
    .stream_create = ty_synchronous_create,
    .stream_release = ty_synchronous_release,
    .submit = submit,
    .copy = ty_host_memory_copy,
    .stream_wait = ty_synchronous_wait,
    .stream_sync = ty_synchronous_sync,
};

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    static const ty_plugin_api api = {
        .struct_size = sizeof api,
        .abi_version = TY_ABI_VERSION,
        .name = "blas",
        .version = "1.0",
        .options = options,
        .option_count = TY_COUNT(options),
        .option_stride = sizeof options[0],
        .create = create,
        .destroy = destroy,
        .describe = describe,
        .supports = supports,
        .open = open_device,
        .device_api = &device_api,
        .extension = extension,
    };
    (void)lowest_version;
    (void)highest_version;
    return &api;
}
