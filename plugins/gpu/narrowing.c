/* Matrix units read half floats, so an f32 operand costs a pass that rounds it. Where that is all
   that happens to a tensor, its writer stores it rounded, in the first half of its memory. */
#include "attention.h"
#include "fusion.h"
#include "weights.h"

/* The type to which a node rounds one of its inputs, or f32. */
static ty_dtype rounding_of(const gpu_target *target, const ty_node *node, uint32_t input) {
    gpu_trial trial;
    gpu_lowering lowering;
    ty_error error;
    if (input != 0 || (node->op != TY_OP_MATMUL && node->op != TY_OP_ATTENTION) ||
        gpu_lowering_init(&lowering, gpu_trial_init(&trial, target, node), &error) != TY_OK) {
        return TY_F32;
    }
    const ty_operand *second = ty_node_input(node, 1);
    if (node->op == TY_OP_ATTENTION) {
        return !gpu_suits_decode_attention(&lowering) && gpu_suits_tensor_attention(&lowering)
                   ? second->dtype
                   : TY_F32;
    }
    if (second->packing == GPU_PACKED_TILES) {
        return TY_F16;
    }
    bool has_units = target->units != GPU_UNITS_NONE || target->has_wave_matrices;
    if (!has_units || gpu_suits_matvec(&lowering, NULL)) {
        return TY_F32;
    }
    return ty_dtype_is_quantised(second->dtype) ? TY_F16
           : gpu_is_half(second->dtype)         ? second->dtype
                                                : TY_F32;
}

static bool stores_any_float(const ty_node *node) {
    return node->op == TY_OP_ELEMENTWISE || node->op == TY_OP_MATMUL ||
           node->op == TY_OP_LAYER_NORM || node->op == TY_OP_ROTARY || node->op == TY_OP_ATTENTION;
}

void gpu_narrow_tensors(const gpu_target *target, ty_partition *partition, uint32_t *types) {
    for (uint32_t index = 0; index < partition->node_count; index++) {
        const ty_node *node = partition->nodes[index].node;
        for (uint32_t place = 0; place < node->input_count + node->output_count; place++) {
            const ty_operand *operand = &node->operands[place];
            uint32_t *type = &types[operand->tensor];
            bool reads = place < node->input_count;
            if (operand->dtype != TY_F32 || operand->offset % GPU_VECTOR != 0 ||
                (partition->tensors[operand->tensor].flags & TY_TENSOR_INTERNAL) == 0 ||
                (!reads && !stores_any_float(node))) {
                *type = TY_F32;
            } else if (reads && *type != TY_F32) {
                ty_dtype wanted = rounding_of(target, node, place);
                *type = *type == 0 || *type == wanted ? wanted : TY_F32;
            }
        }
    }
    for (uint32_t index = 0; index < partition->node_count; index++) {
        const ty_node *node = partition->nodes[index].node;
        /* The partition is the plugin's own copy. */
        ty_operand *operands = (ty_operand *)node->operands;
        for (uint32_t place = 0; place < node->input_count + node->output_count; place++) {
            if (gpu_is_half(types[operands[place].tensor])) {
                operands[place].dtype = types[operands[place].tensor];
            }
        }
    }
}
