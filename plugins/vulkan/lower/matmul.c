/* Chooses a matmul's way. */
#include "product.h"

enum { MIN_ROUNDING_ROWS = 32, MIN_ROUNDING_COLUMNS = 128 };

/* Cooperative matrices take halves. Where many tiles read the same f32 activations, it pays to
   round those once, into scratch. */
static bool gains_by_rounding(const vk_lowering *lowering, const vk_product_shape *shape) {
    const ty_operand *a = ty_node_input(lowering->node, 0);
    ty_dtype weights = ty_node_input(lowering->node, 1)->dtype;
    return lowering->adapter->matrices != MATRICES_NONE && a->dtype == TY_F32 &&
           (weights == TY_F16 || ty_dtype_is_quantised(weights)) && shape->batch == 1 &&
           shape->rows >= MIN_ROUNDING_ROWS && shape->columns >= MIN_ROUNDING_COLUMNS &&
           shape->depth && shape->depth % 8 == 0 &&
           2 * (uint64_t)ty_operand_elements(a) <= vk_scratch_room(lowering);
}

void vk_lower_matmul(vk_lowering *lowering) {
    if (!vk_require_factors(lowering)) {
        return;
    }
    const ty_node *node = lowering->node;
    ty_operand weights = vk_product_weights(lowering);
    vk_product_plan plan;
    vk_matmul_plan(lowering, &plan, &weights);
    if (vk_try_matvec(lowering, &plan, &(vk_matvec_extras){0})) {
        return;
    }
    if (gains_by_rounding(lowering, &plan.shape)) {
        const ty_operand *a = ty_node_input(node, 0);
        ty_draft draft;
        ty_draft_copy(&draft, node);
        draft.operands[0] = vk_scratch_operand(lowering, TY_F16, a->rank, a->shape);
        vk_emit_copy(lowering, a, &draft.operands[0]);
        lowering->node = &draft.node;
        vk_matmul_plan(lowering, &plan, &weights);
        lowering->node = node;
    }
    vk_emit_tiled_product(lowering, &plan);
}
