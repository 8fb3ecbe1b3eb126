/* A matmul or a convolution on its way to dispatches. Slots 0 and 1 hold the operands, whose row
   offsets give the start of each product of the batch. */
#ifndef VULKAN_LOWER_PRODUCT_H
#define VULKAN_LOWER_PRODUCT_H

#include "ops.h"
#include "tiles.h"

typedef struct vk_product_plan {
    vk_kernel kernel;
    vk_product_shape shape;
    bool b_is_packed;
    bool b_is_constant;
} vk_product_plan;

/* The work of earlier nodes that a product of few rows takes on. */
typedef struct vk_matvec_extras {
    const ty_node *norm; /* an RMS norm, whose input is bound in slot 0; or NULL */
    uint32_t twin_input; /* the epilogue's input that is the twin's product; 0 for none */
    const ty_operand *twin_weights;
} vk_matvec_extras;

/* Declines the node unless it multiplies floats, or integers that are summed in 32 bits. */
bool vk_require_factors(vk_lowering *lowering);
/* Binds a matmul's operands, and works out its shape. */
void vk_matmul_plan(vk_lowering *lowering, vk_product_plan *self, const ty_operand *weights);
void vk_emit_tiled_product(vk_lowering *lowering, vk_product_plan *self);
/* Returns false, having emitted nothing, unless the matmul has few rows and suitable operands. */
bool vk_try_matvec(vk_lowering *lowering, const vk_product_plan *plan,
                   const vk_matvec_extras *extras);

#endif
