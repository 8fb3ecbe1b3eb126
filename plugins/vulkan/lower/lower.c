#include "ops.h"

typedef void (*lower_function)(vk_lowering *lowering);

/* The composite ops that are missing run as their parts. */
static const lower_function functions[] = {
    [TY_OP_COPY] = vk_lower_copy,
    [TY_OP_ELEMENTWISE] = vk_lower_elementwise,
    [TY_OP_MATMUL] = vk_lower_matmul,
    [TY_OP_CONV] = vk_lower_conv,
    [TY_OP_CONV_TRANSPOSE] = vk_lower_window,
    [TY_OP_POOL] = vk_lower_window,
    [TY_OP_REDUCE] = vk_lower_reduce,
    [TY_OP_ARG_REDUCE] = vk_lower_reduce,
    [TY_OP_SCAN] = vk_lower_scan,
    [TY_OP_GATHER] = vk_lower_gather,
    [TY_OP_GATHER_ELEMENTS] = vk_lower_gather,
    [TY_OP_SCATTER] = vk_lower_scatter,
    [TY_OP_PAD] = vk_lower_resample,
    [TY_OP_UPSAMPLE] = vk_lower_resample,
    [TY_OP_TOP_K] = vk_lower_top_k,
    [TY_OP_FFT] = vk_lower_fft,
    [TY_OP_UPDATE] = vk_lower_update,
    [TY_OP_SOFTMAX] = vk_lower_normalise,
    [TY_OP_LAYER_NORM] = vk_lower_normalise,
    [TY_OP_ATTENTION] = vk_lower_attention,
    [TY_OP_ROTARY] = vk_lower_rotary,
};

bool vk_require_floats(vk_lowering *lowering, uint32_t count) {
    for (uint32_t i = 0; i < count && i < lowering->node->input_count; i++) {
        ty_dtype dtype = ty_node_input(lowering->node, i)->dtype;
        if (!ty_dtype_is_float(dtype)) {
            vk_decline(lowering, "this op is not supported on %s", ty_dtype_text(dtype));
            return false;
        }
    }
    return true;
}

/* Whether the op only moves elements, so that any plain type will do. */
static bool moves_bits(const ty_node *node) {
    ty_op op = node->op;
    return (op == TY_OP_COPY || op == TY_OP_GATHER || op == TY_OP_GATHER_ELEMENTS ||
            op == TY_OP_PAD || op == TY_OP_UPSAMPLE || op == TY_OP_UPDATE) &&
           ty_node_input(node, 0)->dtype == ty_node_output(node, 0)->dtype;
}

/* The first operand of a type that the node's shaders lack; NULL if there is none. */
static const ty_operand *find_unknown_type(const ty_node *node) {
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        ty_dtype dtype = ty_node_operand(node, i)->dtype;
        bool known = (dtype && dtype <= TY_C64) || (dtype >= TY_Q4_0 && dtype <= TY_Q6_K);
        bool computed = dtype != TY_F64 &&
                        (dtype != TY_C64 || node->op == TY_OP_FFT || node->op == TY_OP_ELEMENTWISE);
        if (!known || !(computed || moves_bits(node))) {
            return ty_node_operand(node, i);
        }
    }
    return NULL;
}

bool vk_has_known_types(const ty_node *node) {
    return !find_unknown_type(node);
}

void vk_lower_node(vk_lowering *lowering) {
    ty_op op = lowering->node->op;
    if (op >= TY_COUNT(functions) || !functions[op]) {
        vk_decline(lowering, "there is no shader for this op");
        return;
    }
    const ty_operand *unknown = find_unknown_type(lowering->node);
    if (unknown) {
        vk_decline(lowering, "%s is not supported", ty_dtype_text(unknown->dtype));
        return;
    }
    functions[op](lowering);
}

void vk_lower_query(const vk_adapter *adapter, const ty_node *node, ty_support *support) {
    vk_lowering lowering = {.adapter = adapter,
                            .node = node,
                            .declared = node,
                            .support = support,
                            .scratch.bytes = UINT64_MAX};
    vk_lower_node(&lowering);
    support->supported = lowering.status == TY_OK;
}
