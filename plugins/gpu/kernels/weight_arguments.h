/* The arguments of the kernels that language models spend their time in: products with few rows or
   quantised weights, and attention for few queries. Conventions are as in arguments.h. */
#ifndef TENSORYARD_GPU_WEIGHT_ARGUMENTS_H
#define TENSORYARD_GPU_WEIGHT_ARGUMENTS_H

#include "arguments.h"

enum {
    GPU_RUN = 32, /* the quantised elements that a thread expands together */
    GPU_MATVEC_ROWS = 8,
    GPU_MATVEC_THREADS = 512, /* at most */
    GPU_MATVEC_BATCH = 4,     /* vectors of the left factor that a thread loads together */
    GPU_PLAIN_COLUMNS = 2,    /* in a tile of the portable matrix-vector kernel */
    GPU_TILE_COLUMNS = 16,    /* in a tile of packed weights */
    GPU_QUANTISED_COLUMNS = 128,
    GPU_DECODE_THREADS = 256,
    GPU_DECODE_HEADS = 4, /* in a block, at most */
    GPU_TENSOR_DECODE_HEADS = 8
};

/* Expands lines of blocks. With GPU_TYPE_1, each line is picked by an index. */
typedef struct gpu_expand_arguments {
    uint64_t source, target, indices;
    int64_t table_extent, table_stride;
    int64_t target_step;
    gpu_divider runs; /* in a line; of packed weights, the units in a tile */
    int32_t columns, depth;
    gpu_space lines; /* target, indices, source; the source's strides are in 16-bit words */
} gpu_expand_arguments;

/* Constant weights can be read before the kernel before has ended. */
enum {
    GPU_MATVEC_STRIDED = 1,
    GPU_MATVEC_PAIRED = 2,
    GPU_MATVEC_NORMALISED = 4,
    GPU_MATVEC_CONSTANT = 8
};

/* A product of up to GPU_MATVEC_ROWS rows. The weights are cut into tiles of columns, and tiles
   into units of depth. A block takes `block_tiles` of each matrix, `phase_units` deep at a time. */
typedef struct gpu_matvec_arguments {
    uint64_t left;
    uint64_t right[2];
    uint64_t norm_scale;
    uint64_t first_output; /* of a pair: f32, which the second's epilogue may read */
    int64_t left_row, left_depth, first_output_row;
    int64_t right_bytes; /* between columns, or between packed tiles */
    gpu_divider block_columns, phase_units;
    gpu_divider share; /* the units that a warp takes in each phase */
    int32_t rows, columns, depth;
    int32_t tiles, units, block_tiles;
    int32_t left_offset, sums_offset; /* in shared memory */
    int32_t ahead; /* a warp asks the cache for its units up to this one as it starts */
    uint32_t pace; /* cycles between the units that a block asks for as it starts */
    float epsilon;
} gpu_matvec_arguments;

/* A product of half floats and packed weights, of many rows. */
typedef struct gpu_quantised_arguments {
    gpu_tile_descriptor left_tiles;
    uint64_t right, partials;
    gpu_divider row_tiles, splits;
    int32_t rows, columns;
    int32_t units, split_units;
    int32_t stages, barrier_offset;
} gpu_quantised_arguments;

/* Beside GPU_ATTENTION_CAUSAL. An appending kernel first writes a new key and value to the cache,
   and a rotating one turns the query and that key. */
enum { GPU_DECODE_APPENDS = 4, GPU_DECODE_ROTATES = 8, GPU_DECODE_INTERLEAVED = 16 };

/* A number that is `value`, unless a run-time scalar has its address here. */
typedef struct gpu_count {
    uint64_t address;
    int64_t value;
} gpu_count;

typedef struct gpu_decode_arguments {
    gpu_attention_operand query, key, value, mask, output;
    gpu_attention_operand new_key, new_value, cosines, sines;
    uint64_t partials; /* f32 [batch][query][head][split][value_size + 2] */
    gpu_count keys, position;
    gpu_divider splits, head_sets, queries, group_heads;
    uint32_t blocks; /* that have work */
    int32_t heads, key_size, value_size, pairs;
    int32_t diagonal; /* query i sees the keys up to i + diagonal + keys */
    float scale;
} gpu_decode_arguments;

#endif
