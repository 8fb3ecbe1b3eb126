/* What the files for matmul and convolution share. */
#ifndef TENSORYARD_GPU_PRODUCT_H
#define TENSORYARD_GPU_PRODUCT_H

#include "lower.h"

/* Packed weights are ordinary strided tensors, padded with zeros, so every kernel can read them. */
enum {
    GPU_PACKED_DEPTH = 1, /* a matrix with its depth contiguous, in whole vectors */
    GPU_PACKED_TAPS_8,    /* [output][y][x][channel], channels in eights */
    GPU_PACKED_TAPS_4     /* the same with channels in fours, and each row of taps in eights */
};

/* Quantised matrices have a layout of their own instead; see weight_tiles.c. */
#define GPU_PACKED_TILES (TY_PACKING_TRANSPOSABLE | (GPU_PACKED_TAPS_4 + 1))

/* Gives the weights the strides of a layout, and returns its bytes. */
uint64_t gpu_packed_strides(gpu_view *weights, uint64_t layout);

/* The output's axes as the epilogue walks them: the column, then the rows. */
void gpu_product_order(const gpu_lowering *lowering, uint32_t out_order[GPU_VIEW_RANK]);
/* Sums f32 [splits][rows][columns] and applies the epilogue. Columns come in whole vectors. */
ty_status gpu_emit_finish(gpu_lowering *lowering, uint64_t partials, int64_t splits,
                          int64_t columns);

/* Emits the node in tiles, from views that have no packing left to resolve. */
ty_status gpu_emit_plain_product(gpu_lowering *lowering);
/* Emits the node for tensor cores, or nothing if they cannot take it. */
ty_status gpu_try_tensor_product(gpu_lowering *lowering, bool *out_done);
/* Chooses tiles for `shape`, which has all but its tiling filled in, and emits the launches. */
ty_status gpu_emit_tensor_product(gpu_lowering *lowering, const gpu_tensor_arguments *shape,
                                  ty_dtype dtype, bool windowed);
/* The same for AMD's matrix instructions. */
ty_status gpu_emit_wave_product(gpu_lowering *lowering, const gpu_tensor_arguments *shape,
                                ty_dtype dtype, bool windowed);

#endif
