/* The arguments of every kernel, shared by the host's C and the kernels' C++.
   Addresses include the operand's offset. Strides are in elements, and axis 0 is the fastest. */
#ifndef TENSORYARD_GPU_ARGUMENTS_H
#define TENSORYARD_GPU_ARGUMENTS_H

#include <tensoryard/ops.h>

enum {
    GPU_BLOCK = 256, /* threads in a block, unless a kernel says otherwise */
    GPU_LANES = 32,  /* threads that exchange values by shuffles */
    GPU_VECTOR = 8,  /* elements in a thread's widest access */
    GPU_SPACE_OPERANDS = 5,
    GPU_PROGRAM_WORDS = 160,
    GPU_ELEMENTWISE_GROUPS = 4,
    GPU_TRANSPOSE_TILE = 64,
    GPU_ROW_CACHE = 4, /* vectors of a row that each thread keeps in registers */
    GPU_TILED_DEPTH = 16,
    GPU_TENSOR_DEPTH = 64, /* one 128-byte row of a tensor-core tile */
    GPU_PLAIN_QUERIES = 16,
    GPU_PLAIN_HEAD_LIMIT = 256
};

/* Specialisation constants: known when a kernel is compiled, so branches on them cost nothing. */
enum {
    GPU_TYPE_0, /* the element types of the inputs, in order */
    GPU_TYPE_1,
    GPU_TYPE_2,
    GPU_TYPE_3,
    GPU_TYPE_OUT,
    GPU_WIDTH,   /* the elements, or for untyped kernels the bytes, in one access */
    GPU_KIND,    /* a ty_combine, or the kernel's own choice of behaviour */
    GPU_VARIANT, /* flags, below */
    GPU_CONSTANT_COUNT
};

/* Division by an extent: for n < 2^31, n / extent = (high half of n * magic + n) >> shift. */
typedef struct gpu_divider {
    int64_t extent;
    uint32_t magic;
    uint32_t shift;
} gpu_divider;

/* Turns a position in a row-major count into offsets in up to five operands. */
typedef struct gpu_space {
    int64_t count;
    int64_t rank;
    gpu_divider axes[TY_MAX_RANK];
    int64_t strides[TY_MAX_RANK][GPU_SPACE_OPERANDS];
} gpu_space;

/* The second argument of a kernel with a program. See gpu_program for the layout. */
typedef struct gpu_program_words {
    uint64_t words[GPU_PROGRAM_WORDS];
} gpu_program_words;

typedef struct gpu_elementwise_arguments {
    int64_t count;       /* of vectors */
    gpu_divider vectors; /* in a row */
    /* Only for summing the parts of a split product: f32 [splits][rows][8 * vectors]. */
    uint64_t partials;
    int64_t splits;
} gpu_elementwise_arguments;

enum { GPU_SCALARS_AT_ONCE = 32 };

typedef struct gpu_scalar_arguments {
    uint64_t target;
    uint64_t count;
    int64_t values[GPU_SCALARS_AT_ONCE];
} gpu_scalar_arguments;

/* Tiles of the plane in which the target is contiguous along x, and the source along y. */
typedef struct gpu_transpose_arguments {
    uint64_t source, target;
    int64_t width, height;
    int64_t source_stride, target_stride; /* along x and along y */
    gpu_divider tiles_x, tiles_y;
    gpu_space planes; /* target, source */
} gpu_transpose_arguments;

/* Gather and scatter. The space covers the tensor that is accessed in order. */
typedef struct gpu_index_arguments {
    uint64_t table, indices, ordered;
    int64_t table_extent, table_stride;
    /* A combining scatter walks each line in one thread, so that no two threads meet. */
    int64_t length, index_stride, ordered_stride;
    gpu_space space; /* ordered, indices, table */
} gpu_index_arguments;

typedef struct gpu_pad_arguments {
    uint64_t source, target;
    uint64_t value;
    int64_t begin[TY_MAX_RANK];
    int64_t source_extent[TY_MAX_RANK];
    gpu_space space; /* source, target */
} gpu_pad_arguments;

enum { GPU_LINE_SMALLEST = 8, GPU_LINE_VALUES = 16, GPU_LINE_RMS = 32 }; /* beside TY_ALONG_* */

/* Ops that work on lines along one axis. */
typedef struct gpu_line_arguments {
    uint64_t addresses[GPU_SPACE_OPERANDS];
    int64_t steps[GPU_SPACE_OPERANDS]; /* strides along the line */
    int64_t length;
    int64_t part;      /* top-k: the values kept; rotary: the pairs rotated */
    gpu_divider items; /* rotary: the accesses in a line */
    uint32_t threads;  /* for each line: a power of two */
    float epsilon;
    gpu_space lines;
} gpu_line_arguments;

enum { GPU_REDUCE_KEPT_FASTEST = 1 };

typedef struct gpu_reduce_arguments {
    uint64_t source, target;
    double divisor;
    int64_t lane_stride;  /* in the target, between the elements of a kept vector */
    int64_t split_stride; /* in the target */
    int64_t split_length;
    uint32_t splits;
    uint32_t kept_threads; /* a power of two; the block's other factor reduces */
    gpu_space kept;        /* source, target */
    gpu_space reduced;     /* source */
} gpu_reduce_arguments;

/* Turns the moments of each channel into the factor and shift that normalise it. */
typedef struct gpu_group_arguments {
    uint64_t moments; /* f32 [splits][samples * channels][2] */
    uint64_t scale, bias;
    uint64_t factors, shifts; /* f32 [samples * channels] */
    int64_t scale_stride, bias_stride;
    int64_t channels, all_channels, group_size;
    int64_t splits, split_count, pixels; /* `split_count` pixels in each part but the last */
    double epsilon;
} gpu_group_arguments;

/* One spatial axis of a sliding window. */
typedef struct gpu_window_axis {
    gpu_divider outputs, taps;
    int64_t inputs;
    int64_t stride, dilation, pad_begin, pad_end;
    int64_t source_stride, weight_stride;
} gpu_window_axis;

typedef struct gpu_pool_arguments {
    uint64_t source, target;
    gpu_window_axis axes[TY_MAX_SPATIAL];
    gpu_space outputs; /* target, source without its spatial axes, position on each of those */
} gpu_pool_arguments;

enum { GPU_PRODUCT_WINDOW = 1, GPU_PRODUCT_TRANSPOSED = 2, GPU_PRODUCT_SPLIT = 4 };
enum { GPU_PRODUCT_ROWS_FASTEST = 8, GPU_PRODUCT_COLUMNS_FASTEST = 16 };
enum {
    GPU_PRODUCT_CLUSTER_SUM = 32, /* the blocks of a cluster split the depth of one tile */
    GPU_PRODUCT_HALF_SUMS = 64,
    GPU_PATCH_BYTES = 8 * 16 * 4, /* what one warp sends at once in a cluster's sum */
    GPU_SPARE_PATCHES = 8         /* in an inbox, for shares that do not divide a tile */
};

/* A matmul or a convolution, with any strides, as `batches` products of [rows, depth] and
   [depth, columns]. A convolution's rows are its pixels, and its batches its groups. */
typedef struct gpu_product_arguments {
    uint64_t left, right;
    uint64_t partials;
    gpu_divider rows, columns;
    gpu_divider row_tiles, column_tiles, splits;
    int64_t depth, split_depth;
    gpu_divider channels;
    int64_t left_row, left_depth, right_depth, right_column; /* strides */
    int64_t batch_rows, batch_columns; /* how far each batch moves the program's position */
    gpu_window_axis axes[TY_MAX_SPATIAL];
    gpu_space batches; /* left, right */
} gpu_product_arguments;

/* A vendor's description of a tensor for its copy engine. Only a kernel needs it aligned. */
typedef struct gpu_tile_descriptor {
#ifdef __cplusplus
    alignas(64)
#endif
        uint64_t words[16];
} gpu_tile_descriptor;

/* A half-precision product whose operands are contiguous along the depth, in 16-byte units.
   A matmul is the convolution of one image of one row. */
typedef struct gpu_tensor_arguments {
    gpu_tile_descriptor left_tiles, right_tiles;
    uint64_t left, right;
    uint64_t partials;
    int64_t left_batch, left_image, left_y, left_x; /* strides */
    int64_t right_batch, right_column, right_tap;
    gpu_divider output_x, output_y, taps_x;
    gpu_divider tap_units; /* the 16-byte units, or with descriptors the steps, in one tap */
    gpu_divider row_tiles, column_tiles, splits;
    gpu_divider patches; /* that each block of a cluster sums */
    int32_t rows, columns, channels, taps;
    int32_t input_x, input_y, stride_x, stride_y, dilation_x, dilation_y, pad_x, pad_y;
    int32_t batches, tiles, steps, split_steps, stages;
    int32_t band; /* the row tiles that are visited together, so that they stay in the cache */
} gpu_tensor_arguments;

enum { GPU_ATTENTION_CAUSAL = 1, GPU_ATTENTION_BIASED = 2 };

typedef struct gpu_attention_operand {
    uint64_t address;
    int64_t batch, head, row, column; /* strides */
} gpu_attention_operand;

typedef struct gpu_attention_arguments {
    gpu_tile_descriptor query_tiles, key_tiles, value_tiles;
    gpu_attention_operand query, key, value, mask, output;
    gpu_divider tiles, heads, group_heads;
    int32_t queries, keys, key_size, value_size;
    int32_t diagonal; /* query i sees the keys up to i + diagonal */
    float scale;
} gpu_attention_arguments;

enum { GPU_FFT_BITS = 12, GPU_FFT_VALUES = 1 << GPU_FFT_BITS };

/* One Stockham pass, which merges `radix` transforms of length `done`; or whole lines. */
typedef struct gpu_fft_arguments {
    uint64_t source, target;
    int64_t source_stride, target_stride;
    int64_t length;
    gpu_divider done, radix;
    float sign, scale;
    gpu_space space; /* target, source without the axis, position on the axis; or the lines */
} gpu_fft_arguments;

#endif
