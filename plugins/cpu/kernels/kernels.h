/* The inner loops. The sources in this folder are compiled once for each instruction set, and each
   compilation gives a table, and one more for each extension. They work in f32, on one thread, and
   count strides in elements. */
#ifndef CPU_KERNELS_H
#define CPU_KERNELS_H

#include "quantised.h"

enum {
    CPU_MIN_LANES = 4,
    CPU_MAX_LANES = 16,
    CPU_TILE_ROWS = 6,
    CPU_MAX_PANEL = 64,
    CPU_MAX_ADDENDS = 2
};

/* A matrix in memory. Kernels take f32, f16 and bf16, at any alignment. */
typedef struct cpu_block {
    void *data;
    ty_dtype dtype;
    int64_t rows;
    int64_t columns;
    int64_t row_stride;
    int64_t column_stride;
} cpu_block;

/* An argument of an expression: element i is data[i & mask]. A mask of 0 goes with CPU_MAX_LANES
   copies of one value, and -1 with an array. Elements are floats, or int64_t for a bool. */
typedef struct cpu_lanes {
    const void *data;
    int64_t mask;
} cpu_lanes;

enum { CPU_STEPS_PER_WANTED = 4 };

/* out = clamp(partial + left x right + addends), on up to CPU_TILE_ROWS rows. */
typedef struct cpu_tile {
    int64_t rows;
    int64_t vectors; /* the width: at most a panel, or else whole panels, done one after another */
    /* The sum runs over `taps` stretches of `depth` elements. In stretch t, row r's elements are
       left[t * tap_stride + r][0, left_step, ...]. */
    int64_t taps;
    int64_t depth;
    const float *const *left;
    int64_t tap_stride;
    int64_t left_step;
    const float *right; /* each panel is dense: [taps * depth][its width] */
    int64_t right_panel_stride;
    /* Memory to bring into the cache meanwhile. The address moves `prefetch_step` bytes for each 64
     * elements of `right`. */
    const char *prefetch;
    int64_t prefetch_step;
    int64_t prefetch_panel_stride;
    /* More of it: panel-wide rows, fetched one for every CPU_STEPS_PER_WANTED of the depth, so that
       they never hold up the sums. */
    const float *const *wanted;
    const float *const *wanted_end;

    const float *partial; /* NULL for zeros */
    int64_t partial_stride;
    uint32_t addend_count;
    const float *addends[CPU_MAX_ADDENDS];
    int64_t addend_strides[CPU_MAX_ADDENDS];
    bool clamp;
    float low;
    float high;
    float *out;
    int64_t out_stride;
} cpu_tile;

/* One row of a sliding window's input, with channels innermost. */
typedef struct cpu_window_row {
    const float *pixels;  /* starts at input position `first_pixel` */
    const float *weights; /* depthwise only: [kernel][weight_stride] */
} cpu_window_row;

/* `count` neighbouring outputs of a pool or a depthwise convolution. */
typedef struct cpu_window {
    ty_combine kind; /* sum, max, or product for a weighted sum */
    const cpu_window_row *rows;
    int64_t row_count;
    int64_t pixel_stride;
    int64_t weight_stride;
    int64_t first_pixel;
    int64_t end_pixel; /* taps outside [first_pixel, end_pixel) are padding */
    int64_t position;  /* of the first output's first tap */
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t count;
    int64_t channels;
    float *out; /* dense: [count][channels] */
} cpu_window;

enum { CPU_WINOGRAD_SIDE = 6, CPU_WINOGRAD_OUTPUTS = 4 };

/* The running softmax of one query. */
typedef struct cpu_softmax_state {
    float maximum;
    float sum;
    float shrink; /* the factor by which the last scores made the earlier weights smaller */
} cpu_softmax_state;

/* More scores for a tile of queries, to be turned into weights that are not yet divided by their
   sum. Past a row's count the weights are 0. */
typedef struct cpu_scores {
    int64_t rows;
    int64_t width; /* at least every count; rows have room for whole vectors */
    float *data;
    int64_t stride;
    int64_t counts[CPU_TILE_ROWS];
    const float *masks[CPU_TILE_ROWS]; /* added first, unless NULL */
    cpu_softmax_state *states;
} cpu_scores;

enum { CPU_FFT_MAX_RADIX = 31, CPU_FFT_MAX_STAGES = 12, CPU_FFT_FINE = 32 };

/* A transform short enough for the cache. */
typedef struct cpu_fft_plan {
    int64_t length;
    uint32_t stage_count;
    uint8_t radices[CPU_FFT_MAX_STAGES];
    float *roots; /* exp(-2 pi i k / length), for each k */
} cpu_fft_plan;

/* Up to one vector's worth of lines, transformed side by side. Strides count complex numbers. */
typedef struct cpu_fft_lines {
    const cpu_fft_plan *plan;
    bool inverse;
    float scale;
    int64_t count;
    const float *source;
    int64_t source_strides[2]; /* between lines, and between elements */
    float *target;
    int64_t target_strides[2];
    /* Unless NULL, element e is first multiplied by coarse[e / CPU_FFT_FINE] and by
       fine[e % CPU_FFT_FINE], or their conjugates if inverse. Each entry is a vector of real parts
       and a vector of imaginary ones. */
    const float *coarse;
    const float *fine;
    float *buffer; /* aligned, and four vectors for each element */
} cpu_fft_lines;

/* X(result, name, parameters) */
#define CPU_KERNEL_TABLE(X)                                                                        \
    /* Converts a block to f32 rows, or back. */                                                   \
    X(void, load, (float *target, int64_t target_stride, const cpu_block *source))                 \
    X(void, store, (const cpu_block *target, const float *source, int64_t source_stride))          \
    /* One opcode on f32. `out` may be an argument. False if it has no vector form. */             \
    X(bool, map, (ty_opcode opcode, void *out, const cpu_lanes *arguments, int64_t count))         \
    X(void, multiply, (const cpu_tile *tile))                                                      \
    /* Only a tile's epilogue, on any number of rows and columns of `partial`. */                  \
    X(void, finish, (const cpu_tile *tile, int64_t columns))                                       \
    /* sums += left x panel, for one row and a panel of whole vectors. */                          \
    X(void, multiply_floats_row, (float *sums, const float *left, const cpu_block *panel))         \
    /* A block-quantised product: a cpu_round_function, and kernels for tiles of 1 and 6 rows. */  \
    X(void, round_groups,                                                                          \
      (float *groups, int64_t stride, const float *row, int64_t count, ty_dtype weights))          \
    X(void, multiply_row, (const cpu_blocks *product))                                             \
    X(void, multiply_groups, (const cpu_blocks *product))                                          \
    X(void, slide, (const cpu_window *window))                                                     \
    X(float, reduce, (ty_combine kind, const float *row, int64_t count))                           \
    /* The sum of squared differences from `mean`. */                                              \
    X(float, deviation, (const float *row, int64_t count, float mean))                             \
    /* out = (row - mean) * factor * scale + bias, where scale and bias may be NULL. */            \
    X(void, normalise,                                                                             \
      (float *out, const float *row, int64_t count, float mean, float factor, const float *scale,  \
       const float *bias))                                                                         \
    /* Turns `pairs` pairs: neighbours if interleaved, and otherwise `pairs` apart. */             \
    X(void, rotate,                                                                                \
      (float *out, const float *row, const float *cosines, const float *sines, int64_t pairs,      \
       bool interleaved))                                                                          \
    X(void, softmax, (float *out, const float *row, int64_t count, bool logarithm))                \
    X(void, attend, (const cpu_scores *scores))                                                    \
    /* Winograd's transforms, on `count` channels in whole vectors. `stride` separates the 36      \
       points. The 4 rows of the output each hold 4 pixels of `count`. */                          \
    X(void, winograd_input,                                                                        \
      (float *out, int64_t stride, const float *const *pixels, int64_t first, int64_t count))      \
    X(void, winograd_filter,                                                                       \
      (float *out, int64_t stride, const float *const *taps, int64_t count))                       \
    X(void, winograd_output,                                                                       \
      (float *out, int64_t row_stride, const float *sums, int64_t stride, int64_t count))          \
    X(void, transform, (const cpu_fft_lines *lines))

typedef struct cpu_kernels {
    const char *name;
    int64_t lanes;          /* floats in a vector */
    int64_t panel;          /* columns in a full tile */
    double flops_per_cycle; /* that one core sustains in a large product */
    bool fused_dots;        /* VNNI or SDOT */
    /* NULL without AMX. */
    cpu_round_function *round_bf16;
    cpu_blocks_function *multiply_amx;
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define CPU_KERNEL_FIELD(result, name, parameters) result(*name) parameters;
    CPU_KERNEL_TABLE(CPU_KERNEL_FIELD)
#undef CPU_KERNEL_FIELD
} cpu_kernels;

extern const cpu_kernels cpu_kernels_portable;
extern const cpu_kernels cpu_kernels_avx2;
extern const cpu_kernels cpu_kernels_vnni_avx2;
extern const cpu_kernels cpu_kernels_avx512;
extern const cpu_kernels cpu_kernels_vnni_avx512;
extern const cpu_kernels cpu_kernels_amx_avx512;
extern const cpu_kernels cpu_kernels_neon;
extern const cpu_kernels cpu_kernels_dot_neon;

#endif
