/* What the kernels of a block-quantised product share with their caller. */
#ifndef CPU_QUANTISED_H
#define CPU_QUANTISED_H

#include <tensoryard/kit.h>

/* A block type, in constants that a kernel can fold. A group is the elements with one scale. */
typedef struct cpu_format {
    int block_length;
    int block_bytes;
    int group_length;
    int zero; /* the unsigned value that stands for 0; or 0, if groups have offsets instead */
} cpu_format;

static inline __attribute__((always_inline)) cpu_format cpu_format_of(ty_dtype dtype) {
    switch (dtype) {
    case TY_Q4_0:
        return (cpu_format){32, 18, 32, 8};
    case TY_Q5_0:
        return (cpu_format){32, 22, 32, 16};
    case TY_Q5_1:
        return (cpu_format){32, 24, 32, 0};
    case TY_Q8_0:
        return (cpu_format){32, 34, 32, 128};
    case TY_Q4_K:
        return (cpu_format){256, 144, 32, 0};
    case TY_Q5_K:
        return (cpu_format){256, 176, 32, 0};
    default:
        return (cpu_format){256, 210, 16, 32};
    }
}

/* The words that start a group of the left operand, whose signed bytes follow. */
enum {
    CPU_GROUP_SCALE,
    CPU_GROUP_START, /* an int32_t: the sum of the bytes, times minus the weights' zero */
    CPU_GROUP_TOTAL, /* the sum of the values */
    CPU_GROUP_HEADER
};

/* With AMX, a left group is only CPU_AMX_DEPTH elements in bf16. */
enum { CPU_AMX_ROWS = 32, CPU_AMX_DEPTH = 32 };

enum {
    CPU_SUMS_COLUMNS = 256,
    CPU_SUMS_STRIDE = CPU_SUMS_COLUMNS + 16, /* spreads rows over the cache's sets */
    CPU_EXPANDED_DEPTH = 512,                /* the most for a kernel that uses the buffer */
    CPU_BLOCKS_BUFFER = CPU_EXPANDED_DEPTH * 64
};

/* sums += left x right, for a chunk of the depth and one full panel of columns. The left operand
   is [tile][group][row of the tile], and both it and the sums are padded to whole tiles. */
typedef struct cpu_blocks {
    ty_dtype dtype;
    bool fused_dots;
    int64_t rows;
    int64_t depth;
    int64_t width; /* of the panel, which only bf16 weights may leave short */
    const float *left;
    const char *right;    /* packed blocks */
    const char *upcoming; /* the next call's, to prefetch */
    float *buffer;        /* aligned, with CPU_BLOCKS_BUFFER floats */
    float *sums;
} cpu_blocks;

/* Writes `count` elements of a row as groups, `stride` words apart. */
typedef void cpu_round_function(float *groups, int64_t stride, const float *row, int64_t count,
                                ty_dtype weights);
typedef void cpu_blocks_function(const cpu_blocks *product);

#endif
