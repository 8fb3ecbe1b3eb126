/* From a node to the file that knows its op. */
#include "weights.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <tensoryard/op_rules.h>

/* Enough blocks to fill any device many times over. */
enum { LOOP_BLOCKS = 1 << 22 };

typedef struct op_entry {
    ty_status (*lower)(gpu_lowering *lowering);
    bool takes_complex;
} op_entry;

static ty_status lower_any_gather(gpu_lowering *lowering) {
    return ty_dtype_is_quantised(ty_node_input(lowering->node, 0)->dtype)
               ? gpu_lower_quantised_gather(lowering)
               : gpu_lower_gather(lowering);
}

/* Quantise and dequantise are left to their parts, which are one elementwise node. */
static const op_entry ops[] = {
    [TY_OP_COPY] = {gpu_lower_copy, true},
    [TY_OP_ELEMENTWISE] = {gpu_lower_elementwise, true},
    [TY_OP_MATMUL] = {gpu_lower_product, false},
    [TY_OP_CONV] = {gpu_lower_product, false},
    [TY_OP_CONV_TRANSPOSE] = {gpu_lower_product, false},
    [TY_OP_POOL] = {gpu_lower_pool, false},
    [TY_OP_REDUCE] = {gpu_lower_reduce, false},
    [TY_OP_ARG_REDUCE] = {gpu_lower_arg_reduce, false},
    [TY_OP_SCAN] = {gpu_lower_scan, false},
    [TY_OP_GATHER] = {lower_any_gather, true},
    [TY_OP_GATHER_ELEMENTS] = {gpu_lower_gather, true},
    [TY_OP_SCATTER] = {gpu_lower_scatter, true},
    [TY_OP_PAD] = {gpu_lower_pad, true},
    [TY_OP_UPSAMPLE] = {gpu_lower_upsample, true},
    [TY_OP_TOP_K] = {gpu_lower_selection, false},
    [TY_OP_FFT] = {gpu_lower_fft, true},
    [TY_OP_UPDATE] = {gpu_lower_update, true},
    [TY_OP_SOFTMAX] = {gpu_lower_softmax, false},
    [TY_OP_LAYER_NORM] = {gpu_lower_layer_norm, false},
    [TY_OP_GROUP_NORM] = {gpu_lower_group_norm, false},
    [TY_OP_ATTENTION] = {gpu_lower_attention, false},
    [TY_OP_ROTARY] = {gpu_lower_rotary, false},
};

uint64_t gpu_scratch_left(const gpu_lowering *lowering) {
    uint64_t capacity = lowering->request->scratch_bytes;
    return capacity > lowering->scratch_used ? capacity - lowering->scratch_used : 0;
}

bool gpu_take_scratch(gpu_lowering *lowering, uint64_t bytes, uint64_t *out_address) {
    if (bytes > gpu_scratch_left(lowering)) {
        return false;
    }
    *out_address = lowering->request->scratch + lowering->scratch_used;
    lowering->scratch_used += (uint64_t)gpu_round_up((int64_t)bytes, GPU_ALIGNMENT);
    return true;
}

uint64_t gpu_scalar_value_address(gpu_lowering *lowering, uint32_t scalar) {
    const gpu_request *request = lowering->request;
    if (request->scalar_use != NULL) {
        request->scalar_use->reads = true;
    }
    return request->device_scalars + scalar * sizeof(int64_t);
}

uint64_t gpu_scalar_address(gpu_lowering *lowering, uint32_t scalar) {
    gpu_scalar_use *use = lowering->request->scalar_use;
    if (use != NULL && gpu_scalar_bit(scalar) != gpu_scalar_bit(scalar + 1)) {
        use->served |= gpu_scalar_bit(scalar);
    }
    return gpu_scalar_value_address(lowering, scalar);
}

bool gpu_is_preferred(const gpu_target *target, const char *name) {
    const char *prefix = target->preferred;
    return prefix != NULL && prefix[0] != '\0' && strncmp(name, prefix, strlen(prefix)) == 0;
}

void gpu_launch_init(gpu_launch *launch, const char *name) {
    memset(launch, 0, sizeof *launch);
    snprintf(launch->kernel.name, sizeof launch->kernel.name, "%s", name);
    launch->threads = GPU_BLOCK;
}

ty_dtype gpu_accumulator_type(ty_dtype dtype) {
    return ty_dtype_is_float(dtype) ? ty_dtype_register(dtype) : TY_I64;
}

void gpu_launch_init_typed(gpu_launch *launch, const char *name, ty_dtype dtype) {
    gpu_launch_init(launch, "");
    snprintf(launch->kernel.name, sizeof launch->kernel.name, "%s_%s", name,
             ty_dtype_text(gpu_accumulator_type(dtype)));
    launch->kernel.constants[GPU_TYPE_0] = dtype;
}

static ty_status emit_in_parts(gpu_lowering *lowering, const gpu_launch *launch, int64_t most) {
    const gpu_request *request = lowering->request;
    gpu_launch part = *launch;
    for (int64_t first = 0; first < launch->blocks; first += most) {
        part.first_block = (uint32_t)first;
        part.blocks = gpu_least(launch->blocks - first, most);
        TY_TRY(request->emit(request->context, &part, lowering->error));
    }
    return TY_OK;
}

ty_status gpu_emit(gpu_lowering *lowering, const gpu_launch *launch) {
    const gpu_request *request = lowering->request;
    if (launch->blocks > INT32_MAX) {
        return gpu_decline(lowering, "it needs %" PRId64 " blocks, more than one launch has",
                           launch->blocks);
    }
    if (launch->shared_bytes > lowering->target->shared_bytes) {
        return gpu_decline(lowering, "it needs %u bytes of shared memory, and a block has %u",
                           launch->shared_bytes, lowering->target->shared_bytes);
    }
    if (request->emit == NULL || launch->blocks == 0) {
        return TY_OK;
    }
    int64_t most = lowering->target->most_threads / launch->threads;
    if (most != 0 && launch->blocks > most) {
        return emit_in_parts(lowering, launch, most);
    }
    return request->emit(request->context, launch, lowering->error);
}

ty_status gpu_emit_loop(gpu_lowering *lowering, gpu_launch *launch, int64_t count) {
    launch->blocks = gpu_least(gpu_ceiling(count, GPU_BLOCK), LOOP_BLOCKS);
    return gpu_emit(lowering, launch);
}

static ty_status check_operand(gpu_lowering *lowering, const ty_operand *operand) {
    const ty_node *node = lowering->node;
    bool is_copy = node->op == TY_OP_COPY;
    if (ty_dtype_lookup(operand->dtype) == NULL) {
        return gpu_decline(lowering, "type %u is unknown", operand->dtype);
    }
    bool takes_blocks = is_copy || node->op == TY_OP_MATMUL || node->op == TY_OP_GATHER;
    if ((ty_dtype_is_quantised(operand->dtype) && !takes_blocks) ||
        (operand->dtype == TY_C64 && !ops[node->op].takes_complex) ||
        (operand->dtype == TY_BF16 && !lowering->target->has_bf16 && !is_copy)) {
        return gpu_decline(lowering, "%s is not supported in %s", ty_dtype_text(operand->dtype),
                           ty_op_name(node->op));
    }
    return TY_OK;
}

ty_status gpu_lowering_init(gpu_lowering *lowering, const gpu_request *request, ty_error *error) {
    const ty_node *node = request->node;
    *lowering =
        (gpu_lowering){.request = request, .target = request->target, .node = node, .error = error};
    if (node->op >= TY_COUNT(ops) || ops[node->op].lower == NULL) {
        return gpu_decline(lowering, "there is no kernel for this op");
    }
    if (node->input_count > TY_MAX_INPUTS || node->output_count > TY_MAX_OUTPUTS ||
        node->program_length > TY_MAX_INSTRUCTIONS) {
        return gpu_decline(lowering, "it has too many operands or instructions");
    }
    for (uint32_t index = 0; index < node->input_count + node->output_count; index++) {
        const ty_operand *operand = ty_node_operand(node, index);
        TY_TRY(check_operand(lowering, operand));
        gpu_view *view = index < node->input_count ? &lowering->inputs[index]
                                                   : &lowering->outputs[index - node->input_count];
        *view = gpu_view_of(operand, request->addresses[index]);
        if (operand->packing != 0 && operand->packing != GPU_PACKED_TILES) {
            gpu_packed_strides(view, operand->packing);
        }
    }
    return TY_OK;
}

ty_status gpu_lower(const gpu_request *request, ty_error *error) {
    gpu_lowering lowering;
    TY_TRY(gpu_lowering_init(&lowering, request, error));
    return ops[request->node->op].lower(&lowering);
}

ty_status gpu_lower_fft_scale(const gpu_request *request, ty_error *error) {
    gpu_lowering lowering;
    TY_TRY(gpu_lowering_init(&lowering, request, error));
    double scale = request->node->attributes.fft.scale;
    const ty_instruction code[] = {
        {.opcode = TY_EXPR_INPUT, .type = TY_C64},
        {.opcode = TY_EXPR_CONSTANT, .type = TY_F32, .immediate.real = scale},
        {.opcode = TY_EXPR_REAL, .type = TY_F32},
        {.opcode = TY_EXPR_IMAGINARY, .type = TY_F32},
        {.opcode = TY_EXPR_MUL, .type = TY_F32, .arguments = {1, 2}},
        {.opcode = TY_EXPR_MUL, .type = TY_F32, .arguments = {1, 3}},
        {.opcode = TY_EXPR_COMPLEX, .type = TY_C64, .arguments = {4, 5}},
    };
    gpu_expression expression = {code, TY_COUNT(code), lowering.outputs, lowering.outputs};
    return scale == 1 ? TY_OK : gpu_emit_elementwise(&lowering, &expression);
}

ty_status gpu_supports(const gpu_target *target, const ty_node *node, ty_support *support) {
    static const uint64_t addresses[TY_MAX_INPUTS + TY_MAX_OUTPUTS];
    gpu_request request = {.target = target,
                           .node = node,
                           .bounds = node,
                           .addresses = addresses,
                           .scratch_bytes = INT64_MAX};
    gpu_lowering lowering;
    ty_error error;
    ty_status status = gpu_lowering_init(&lowering, &request, &error);
    if (status == TY_OK) {
        lowering.support = support;
        status = ops[node->op].lower(&lowering);
    }
    if (status != TY_OK) {
        memset(support->packing, 0, sizeof support->packing);
        return ty_decline(support, "%.150s", error.message);
    }
    support->supported = 1;
    support->scratch_bytes = lowering.scratch_used;
    return TY_OK;
}
