/* Each op's lowering. The node's operands have this run's extents. */
#ifndef VULKAN_LOWER_OPS_H
#define VULKAN_LOWER_OPS_H

#include "kernel.h"

void vk_lower_node(vk_lowering *lowering);
bool vk_has_known_types(const ty_node *node);

void vk_lower_copy(vk_lowering *lowering);
void vk_lower_elementwise(vk_lowering *lowering);
void vk_lower_update(vk_lowering *lowering);
void vk_lower_matmul(vk_lowering *lowering);
void vk_lower_conv(vk_lowering *lowering);
/* A pool, or a convolution of either kind, an output at a time. */
void vk_lower_window(vk_lowering *lowering);
void vk_lower_attention(vk_lowering *lowering);
void vk_lower_rotary(vk_lowering *lowering);
/* Softmax and layer norm. */
void vk_lower_normalise(vk_lowering *lowering);
/* Reduce and arg reduce. */
void vk_lower_reduce(vk_lowering *lowering);
/* Both gathers. */
void vk_lower_gather(vk_lowering *lowering);
/* Pad and upsample. */
void vk_lower_resample(vk_lowering *lowering);
void vk_lower_scan(vk_lowering *lowering);
void vk_lower_scatter(vk_lowering *lowering);
void vk_lower_top_k(vk_lowering *lowering);
void vk_lower_fft(vk_lowering *lowering);

/* Between two windows of one shape, and of one type or to a float type. */
void vk_emit_copy(vk_lowering *lowering, const ty_operand *source, const ty_operand *target);
/* The node's rotation, into `target`: its output, or else the window of `update`. */
void vk_emit_rotary(vk_lowering *lowering, const ty_operand *target, const ty_node *update);
/* The window that an update writes at position 0. */
ty_operand vk_update_target(const ty_node *update);
/* Makes an output that is bound to that window move with the update's position. */
void vk_kernel_follow_update(vk_kernel *kernel, const ty_node *update);
/* Declines the node unless its first `count` inputs are floats. */
bool vk_require_floats(vk_lowering *lowering, uint32_t count);
/* Fills in a window's geometry. `weights` is NULL for a pool. */
void vk_kernel_set_window(vk_kernel *kernel, const ty_node *node, const ty_operand *weights);

/* A product's second operand as the shaders will see it. Where a constant would be read faster with
   its depth contiguous, a query asks for that packing. */
ty_operand vk_product_weights(vk_lowering *lowering);
/* A gather's block-quantised table. A query asks to pack it as a product's weights, so that tied
   ones are held once, and it is then returned in their shape. */
ty_operand vk_gathered_blocks(vk_lowering *lowering);
void vk_kernel_bind_weights(vk_kernel *kernel, uint32_t slot, const ty_operand *weights);

/* Unpacked block-quantised weights, as bytes or pairs of bytes. */
ty_operand vk_blocks_as(const ty_operand *operand, ty_dtype unit);
void vk_kernel_bind_blocks(vk_kernel *kernel, uint32_t slot, const ty_operand *operand);
/* These two turn block-quantised weights into floats. The caller may add to the kernel between. */
void vk_kernel_start_expanding(vk_kernel *kernel, const ty_operand *source,
                               const ty_operand *target);
void vk_emit_expansion(vk_lowering *lowering, vk_kernel *kernel, uint32_t block_axis);
uint64_t vk_packed_block_bytes(ty_dtype dtype, int64_t depth, int64_t columns);
void vk_pack_blocks(const ty_operand *source, const void *data, void *target, uint32_t threads);

#endif
