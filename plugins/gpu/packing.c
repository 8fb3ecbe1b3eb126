/* The layouts of packed weights. */
#include "weights.h"

#include <string.h>

uint64_t gpu_packed_strides(gpu_view *weights, uint64_t layout) {
    uint32_t last = weights->rank - 1;
    int64_t stride = 0;
    memset(weights->strides, 0, sizeof weights->strides);
    if (layout == GPU_PACKED_DEPTH) {
        weights->strides[last - 1] = 1;
        weights->strides[last] = gpu_round_up(weights->shape[last - 1], GPU_VECTOR);
        stride = weights->strides[last] * weights->shape[last];
    } else {
        weights->strides[1] = 1;
        stride = gpu_round_up(weights->shape[1], layout == GPU_PACKED_TAPS_4 ? 4 : GPU_VECTOR);
        for (uint32_t axis = last; axis > 1; axis--) {
            weights->strides[axis] = stride;
            stride = gpu_round_up(stride * weights->shape[axis], GPU_VECTOR);
        }
        weights->strides[0] = stride;
        stride *= weights->shape[0];
    }
    return (uint64_t)(stride * gpu_element_bytes(weights->dtype));
}

ty_status gpu_pack(const ty_packing *packing, const ty_operand *source, const void *data,
                   void *target, uint32_t threads, ty_error *error) {
    uint64_t layout = packing->layout;
    if (layout == GPU_PACKED_TILES &&
        gpu_pack_tiles(source, data, target, packing->bytes, threads)) {
        return TY_OK;
    }
    bool known = layout >= GPU_PACKED_DEPTH && layout <= GPU_PACKED_TAPS_4 &&
                 gpu_is_half(source->dtype) &&
                 source->rank >= (layout == GPU_PACKED_DEPTH ? 2U : 3U);
    gpu_view view = gpu_view_of(source, 0);
    if (!known || gpu_packed_strides(&view, layout) != packing->bytes) {
        return ty_fail(
            error, TY_INVALID_ARGUMENT, "%s %s was never asked for in layout %llu, of %s",
            ty_dtype_text(source->dtype), ty_shape_text(source->rank, source->shape).text,
            (unsigned long long)layout, ty_bytes_text(packing->bytes).text);
    }
    /* A packed matrix is the same in every batch. */
    ty_operand first = *source;
    for (uint32_t axis = 0; layout == GPU_PACKED_DEPTH && axis + 2 < first.rank; axis++) {
        first.shape[axis] = 1;
    }
    ty_operand packed = ty_operand_dense(first.dtype, first.rank, first.shape);
    memcpy(packed.strides, view.strides, sizeof packed.strides);
    if ((uint64_t)ty_dtype_bytes(first.dtype, ty_operand_elements(&first)) != packing->bytes) {
        memset(target, 0, packing->bytes);
    }
    ty_operand_copy(&packed, target, &first, data);
    return TY_OK;
}
