/* Packed weights have a row for each output column, contiguous along the depth and padded with
   zeros to whole vectors. A convolution's depth runs over taps, and then channels.
   Block-quantised ones have the layout of blocks.c. */
#include "device.h"
#include "ops.h"

#include <string.h>

enum { LAYOUT_MATMUL = 1, LAYOUT_CONV = 2, PACKED_VECTOR = 8 };
#define LAYOUT_BLOCKS (3 | TY_PACKING_TRANSPOSABLE)

/* Sets the strides of a packed operand, and returns its bytes. */
static uint64_t lay_out(ty_operand *operand, uint64_t layout) {
    uint32_t column_axis = layout == LAYOUT_CONV ? 0 : operand->rank - 1;
    uint32_t depth_axis = layout == LAYOUT_CONV ? 1 : operand->rank - 2;
    memset(operand->strides, 0, sizeof operand->strides);
    operand->offset = 0;
    operand->packing = 0;
    if (layout == LAYOUT_BLOCKS) {
        return vk_packed_block_bytes(operand->dtype, operand->shape[depth_axis],
                                     operand->shape[column_axis]);
    }
    operand->strides[depth_axis] = 1;
    int64_t depth = operand->shape[depth_axis];
    for (uint32_t axis = operand->rank - 1; layout == LAYOUT_CONV && axis > 1; axis--) {
        operand->strides[axis] = depth;
        depth *= operand->shape[axis];
    }
    operand->strides[column_axis] = vk_divide_up(depth, PACKED_VECTOR) * PACKED_VECTOR;
    return (uint64_t)ty_dtype_bytes(operand->dtype,
                                    operand->strides[column_axis] * operand->shape[column_axis]);
}

static bool gains_by_packing(const ty_operand *weights, const ty_operand *packed, uint64_t layout) {
    bool differs = layout == LAYOUT_BLOCKS || weights->offset % PACKED_VECTOR != 0;
    for (uint32_t axis = 0; axis < weights->rank; axis++) {
        if (weights->shape[axis] == 1) {
            continue;
        }
        if (layout != LAYOUT_CONV && axis + 2 < weights->rank && weights->strides[axis] != 0) {
            return false;
        }
        differs |= weights->strides[axis] != packed->strides[axis];
    }
    return differs;
}

static ty_operand ask_for_packing(vk_lowering *lowering, uint32_t input, const ty_operand *weights,
                                  uint64_t layout) {
    ty_operand packed = *weights;
    uint64_t bytes = lay_out(&packed, layout);
    uint64_t limit = lowering->adapter->properties.limits.maxStorageBufferRange;
    bool asks = !lowering->dispatches && (weights->flags & TY_OPERAND_CONSTANT) && bytes &&
                !ty_operand_is_dynamic(weights) &&
                (bytes <= limit || ty_operand_span(weights) > limit) &&
                gains_by_packing(weights, &packed, layout);
    if (!asks && !weights->packing) {
        return *weights;
    }
    lowering->support->packing[input] = (ty_packing){.layout = layout, .bytes = bytes};
    packed.packing = layout;
    return packed;
}

ty_operand vk_product_weights(vk_lowering *lowering) {
    const ty_operand *weights = ty_node_input(lowering->node, 1);
    uint64_t layout = ty_dtype_is_quantised(weights->dtype) ? LAYOUT_BLOCKS : LAYOUT_MATMUL;
    return ask_for_packing(lowering, 1, weights,
                           lowering->node->op == TY_OP_CONV ? LAYOUT_CONV : layout);
}

static ty_operand transposed(const ty_operand *matrix) {
    ty_operand turned = *matrix;
    for (uint32_t axis = 0; axis < 2; axis++) {
        turned.shape[axis] = matrix->shape[1 - axis];
        turned.strides[axis] = matrix->strides[1 - axis];
    }
    return turned;
}

ty_operand vk_gathered_blocks(vk_lowering *lowering) {
    const ty_operand *table = ty_node_input(lowering->node, 0);
    if (table->rank != 2 || lowering->node->attributes.along.axis != 0) {
        return *table;
    }
    ty_operand weights = transposed(table);
    weights = ask_for_packing(lowering, 0, &weights, LAYOUT_BLOCKS);
    return weights.packing ? weights : *table;
}

void vk_kernel_bind_weights(vk_kernel *kernel, uint32_t slot, const ty_operand *weights) {
    if (ty_dtype_is_quantised(weights->dtype)) {
        vk_kernel_bind_blocks(kernel, slot, weights);
        return;
    }
    vk_kernel_bind(kernel, slot, weights);
    if (weights->packing && ty_operand_elements(weights)) {
        ty_operand packed = *weights;
        kernel->views[slot].end =
            (int64_t)lay_out(&packed, weights->packing) / ty_dtype_bytes(weights->dtype, 1);
    }
}

ty_status vk_pack(ty_device *device, const ty_packing *packing, const ty_operand *source,
                  const void *data, void *target, ty_error *error) {
    bool blocks = ty_dtype_is_quantised(source->dtype);
    bool is_table = blocks && source->rank == 2 && ty_operand_block_axis(source) == 1;
    ty_operand matrix = is_table ? transposed(source) : *source;
    for (uint32_t axis = 0; packing->layout == LAYOUT_MATMUL && axis + 2 < matrix.rank; axis++) {
        matrix.shape[axis] = 1;
    }
    ty_operand packed = matrix;
    bool known = source->rank >= 2 &&
                 (blocks ? packing->layout == LAYOUT_BLOCKS && source->dtype <= TY_Q6_K
                         : packing->layout == LAYOUT_MATMUL || packing->layout == LAYOUT_CONV);
    if (!known || lay_out(&packed, packing->layout) != packing->bytes) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "packing %llu of %llu bytes does not suit an operand of shape %s",
                       (unsigned long long)packing->layout, (unsigned long long)packing->bytes,
                       ty_shape_text(source->rank, source->shape).text);
    }
    if (blocks) {
        vk_pack_blocks(&matrix, data, target, device->host->thread_count);
        return TY_OK;
    }
    if ((uint64_t)ty_dtype_bytes(packed.dtype, ty_operand_elements(&packed)) < packing->bytes) {
        memset(target, 0, packing->bytes);
    }
    ty_operand_copy(&packed, target, &matrix, data);
    return TY_OK;
}
