/* What the files for quantised weights and matrix-vector products share. */
#ifndef TENSORYARD_GPU_WEIGHTS_H
#define TENSORYARD_GPU_WEIGHTS_H

#include "product.h"

enum { GPU_LARGEST_EXTENT = 1 << 30 }; /* of the matrices that these kernels index in 32 bits */

/* ---- Packed quantised weights, GPU_PACKED_TILES (weight_tiles.c) ---- */

int64_t gpu_unit_depth(ty_dtype dtype);
int64_t gpu_unit_bytes(ty_dtype dtype);
uint64_t gpu_tiles_bytes(ty_dtype dtype, int64_t depth, int64_t columns);
/* `source` is a matrix of blocks either way round, and the same in every batch. False if it is not,
   or does not make `bytes`. */
bool gpu_pack_tiles(const ty_operand *source, const void *data, void *target, uint64_t bytes,
                    uint32_t threads);

/* ---- Products ---- */

/* A matmul whose batches share their weights, as one product. */
typedef struct gpu_flat_product {
    int64_t rows, depth, columns;
    bool is_flat;     /* its rows are evenly spaced, whatever their run-time extents */
    int64_t left_row; /* that spacing */
    ty_dtype weights;
    bool is_tiled;
} gpu_flat_product;

/* False if the batches have weights of their own, or an extent is 0 or too large. */
bool gpu_flatten_product(const gpu_lowering *lowering, gpu_flat_product *out_product);

/* The work of neighbouring nodes that a matrix-vector kernel can take on. */
typedef struct gpu_matvec_extras {
    /* The left factor is first divided by its root mean square, and multiplied by this. */
    const gpu_view *norm_scale;
    float epsilon;
    /* A product of the same left factor with weights of the same form, no epilogue and f32 rows. */
    const gpu_lowering *first;
} gpu_matvec_extras;

/* Whether a matrix-vector kernel takes the matmul, with these extras, which may be NULL. */
bool gpu_suits_matvec(const gpu_lowering *lowering, const gpu_matvec_extras *extras);
ty_status gpu_emit_matvec(gpu_lowering *lowering, const gpu_matvec_extras *extras);

/* The kernels of a decoding step start early, as the kernel two before them leaves each processor.
   Two of one kernel's blocks on a processor would double its time, and any spare room invites that.
   So this gives a small launch one block on every processor, and over a third of its shared memory.
   Blocks inherit places, bad ones too; a launch that `realigns` them takes over half. */
void gpu_take_turns(const gpu_target *target, gpu_launch *launch, bool realigns);

/* For tiled weights on Hopper. */
ty_status gpu_emit_hopper_quantised(gpu_lowering *lowering, const gpu_flat_product *product);

ty_status gpu_lower_quantised_product(gpu_lowering *lowering);
ty_status gpu_lower_quantised_gather(gpu_lowering *lowering);

#endif
