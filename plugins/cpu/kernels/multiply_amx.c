/* A bf16 or block-quantised product on Intel's tile registers. Integer tiles would have to leave
   those registers to be scaled after every group, so blocks are rounded to bf16 instead. The chunk
   of weights is converted once, and each half of its panel then meets 32 rows at a time, in four
   tiles of 16 by 16 sums. Bound by loading tiles from the second-level cache. */
#include "blocks.h"

#if LANES == 16

enum { TILE_ROWS = 16, ROW_BYTES = 64, TILE_WORDS = TILE_ROWS * LANES };
enum { SUMS_BYTES = CPU_SUMS_STRIDE * sizeof(float) };

/* The compilers' intrinsics do not all say which memory these touch. */
#define TILE_LOAD(tile, source, stride)                                                            \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile ::"r"(source), "r"((int64_t)(stride))      \
                     : "memory")
#define TILE_STORE(tile, target, stride)                                                           \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(target), "r"((int64_t)(stride))  \
                     : "memory")
#define TILE_MULTIPLY(sums, left, right)                                                           \
    __asm__ volatile("tdpbf16ps %%tmm" #right ", %%tmm" #left ", %%tmm" #sums ::)

static const struct {
    _Alignas(64) uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} eight_full_tiles = {.palette = 1,
                      .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                      .rows = {16, 16, 16, 16, 16, 16, 16, 16}};

/* `first` in bf16, followed by `second`. */
INLINE __m512i narrow(vector first, vector second) {
    __m512i halves;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(first), "v"(second));
    return halves;
}

void KERNEL(round_bf16)(float *groups, int64_t stride, const float *row, int64_t count,
                        ty_dtype weights) {
    (void)weights;
    for (const float *end = row + count; row < end; row += CPU_AMX_DEPTH, groups += stride) {
        vector_store(groups, (vector)narrow(vector_load(row), vector_load(row + LANES)));
    }
}

#define LANE_PAIR(lane) ((lane) | ((lane) + LANES) << 16)

/* Writes a vector of expanded columns as [depth / 2][LANES] pairs of bf16. */
static void convert(float *pairs, const float *expanded, cpu_format format, int64_t depth) {
    const __m512i zip = (__m512i)(vector_bits){EACH_LANE(LANE_PAIR)};
    for (; depth > 0; depth -= format.group_length) {
        const vector scale = vector_load(expanded);
        const vector offset = vector_load(expanded + WIDTH) - scale * (float)format.zero;
        expanded += EXPANDED_HEADER * WIDTH;
        for (int step = 0; step < format.group_length / 4; step++, expanded += WIDTH) {
            const vector_bits bytes = (vector_bits)vector_load(expanded);
            UNROLL
            for (int shift = 0; shift < 32; shift += 16, pairs += LANES) {
                const vector even = as_float(bytes >> shift & 255) * scale + offset;
                const vector odd = as_float(bytes >> (shift + 8) & 255) * scale + offset;
                vector_store(pairs, (vector)_mm512_permutexvar_epi16(zip, narrow(even, odd)));
            }
        }
    }
}

/* Writes a vector of bf16 columns likewise, or zeros past the end of the panel. */
static void interleave(float *pairs, const cpu_blocks *product, int64_t column) {
    const int64_t stride = product->width * 2;
    for (int64_t row = 0; row < product->depth; row += 2, pairs += LANES) {
        vector_halves even = {0};
        vector_halves odd = {0};
        if (column < product->width) {
            memcpy(&even, product->right + row * stride + column * 2, sizeof even);
            memcpy(&odd, product->right + (row + 1) * stride + column * 2, sizeof odd);
        }
        vector_store(pairs, (vector)((vector_bits)vector_from_bf16(even) >> 16 |
                                     (vector_bits)vector_from_bf16(odd)));
    }
}

/* 32 rows by 32 columns. Prefetches `lines` from `*upcoming` in each step. */
INLINE void multiply(float *sums, const float *left, const float *right, int64_t steps,
                     const char **upcoming, int64_t lines) {
    float *lower = sums + TILE_ROWS * CPU_SUMS_STRIDE;
    TILE_LOAD(0, sums, SUMS_BYTES);
    TILE_LOAD(1, sums + LANES, SUMS_BYTES);
    TILE_LOAD(2, lower, SUMS_BYTES);
    TILE_LOAD(3, lower + LANES, SUMS_BYTES);
    for (int64_t step = 0; step < steps; step++, left += 2 * TILE_WORDS, right += TILE_WORDS) {
        TILE_LOAD(4, left, ROW_BYTES);
        TILE_LOAD(6, right, ROW_BYTES);
        TILE_MULTIPLY(0, 4, 6);
        TILE_LOAD(7, right + steps * TILE_WORDS, ROW_BYTES);
        TILE_MULTIPLY(1, 4, 7);
        TILE_LOAD(5, left + TILE_WORDS, ROW_BYTES);
        TILE_MULTIPLY(2, 5, 6);
        TILE_MULTIPLY(3, 5, 7);
        UNROLL
        for (int row = 0; row < CPU_AMX_ROWS; row++) {
            __builtin_prefetch(left + 4 * TILE_WORDS + row * LANES); /* two steps ahead */
        }
        for (int64_t line = 0; line < lines; line++, *upcoming += ROW_BYTES) {
            __builtin_prefetch(*upcoming, 0, 2);
        }
    }
    TILE_STORE(0, sums, SUMS_BYTES);
    TILE_STORE(1, sums + LANES, SUMS_BYTES);
    TILE_STORE(2, lower, SUMS_BYTES);
    TILE_STORE(3, lower + LANES, SUMS_BYTES);
}

void KERNEL(multiply_amx)(const cpu_blocks *product) {
    const int64_t steps = product->depth / CPU_AMX_DEPTH;
    const int64_t tiles = (product->rows + CPU_AMX_ROWS - 1) / CPU_AMX_ROWS;
    const bool quantised = product->dtype != TY_BF16;
    const int64_t lines = ty_dtype_bytes(product->dtype, product->depth);
    const int64_t share = (lines + 2 * tiles * steps - 1) / (2 * tiles * steps);
    const char *upcoming = product->upcoming;
    float *right = product->buffer + CPU_BLOCKS_BUFFER / 2;
    if (quantised) {
        KERNEL(expand)(product);
    }
    __asm__ volatile("ldtilecfg %0" ::"m"(eight_full_tiles));
    for (int column = 0; column < product->width; column += 2 * LANES) {
        for (int part = 0; part < 2; part++) {
            float *pairs = right + part * steps * TILE_WORDS;
            if (quantised) {
                convert(pairs, product->buffer + column + part * LANES,
                        cpu_format_of(product->dtype), product->depth);
            } else {
                interleave(pairs, product, column + part * LANES);
            }
        }
        for (int64_t tile = 0; tile < tiles; tile++) {
            multiply(product->sums + tile * CPU_AMX_ROWS * CPU_SUMS_STRIDE + column,
                     product->left + tile * steps * 2 * TILE_WORDS, right, steps, &upcoming, share);
        }
    }
    __asm__ volatile("tilerelease" ::);
}

#endif
