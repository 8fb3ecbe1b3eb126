#include "blocks.h"

#include <string.h>

/* Where a column's fields are, in bytes. */
typedef struct fields {
    int64_t word_count;
    bool has_half;
    int64_t half; /* in GGUF's block */
    int64_t words;
    int64_t fifth; /* the word of Q5_0's or Q5_1's fifth bits, or -1 */
    int64_t packed_half;
    int64_t packed_words;
    int64_t packed_step;
} fields;

static inline fields fields_of(const cpu_kernels *kernels, ty_dtype dtype, int64_t column) {
    const int64_t size = cpu_format_of(dtype).block_bytes;
    const int64_t lane = column & (kernels->lanes - 1);
    fields self = {
        .word_count = size / 4,
        .has_half = size % 4 != 0,
        .half = dtype == TY_Q6_K ? size - 2 : 0,
        .words = dtype == TY_Q6_K ? 0 : size % 4,
        .fifth = -1,
        .packed_half = column * 2,
        .packed_words = size % 4 * kernels->panel + ((column - lane) * (size / 4) + lane) * 4,
        .packed_step = kernels->lanes * 4,
    };
    if (dtype == TY_Q5_0 || dtype == TY_Q5_1) {
        self.fifth = dtype == TY_Q5_1;
    }
    return self;
}

/* Packing moves the fifth bit of element 4 * step + byte to bit `step` of that byte of the word.
   Each product moves four bits at once, between a nibble and the bottoms of the four bytes. */
static void move_fifth_bits(char *word, bool packing) {
    uint32_t bits;
    memcpy(&bits, word, sizeof bits);
    uint32_t moved = 0;
    for (int step = 0; step < 8; step++) {
        moved |= packing ? ((bits >> (4 * step) & 15) * 0x00204081U & 0x01010101U) << step
                         : (bits >> step & 0x01010101U) * 0x10204080U >> 28 << (4 * step);
    }
    memcpy(word, &moved, sizeof moved);
}

void cpu_blocks_pack(const cpu_kernels *kernels, ty_dtype dtype, char *packed, const char *source,
                     int64_t stride, int64_t columns, int64_t count) {
    const int64_t size = cpu_format_of(dtype).block_bytes;
    const int64_t packed_size = size * kernels->panel;
    if (columns < kernels->panel) {
        memset(packed, 0, (size_t)(count * packed_size));
    }
    for (int64_t column = 0; column < columns; column++) {
        const fields at = fields_of(kernels, dtype, column);
        for (int64_t index = 0; index < count; index++) {
            const char *block = source + column * stride + index * size;
            char *target = packed + index * packed_size;
            if (at.has_half) {
                memcpy(target + at.packed_half, block + at.half, 2);
            }
            for (int64_t word = 0; word < at.word_count; word++) {
                memcpy(target + at.packed_words + word * at.packed_step,
                       block + at.words + word * 4, 4);
            }
            if (at.fifth >= 0) {
                move_fifth_bits(target + at.packed_words + at.fifth * at.packed_step, true);
            }
        }
    }
}

void cpu_blocks_unpack(const cpu_kernels *kernels, ty_dtype dtype, char *block, const char *packed,
                       int64_t column) {
    const fields at = fields_of(kernels, dtype, column);
    if (at.has_half) {
        memcpy(block + at.half, packed + at.packed_half, 2);
    }
    for (int64_t word = 0; word < at.word_count; word++) {
        memcpy(block + at.words + word * 4, packed + at.packed_words + word * at.packed_step, 4);
    }
    if (at.fifth >= 0) {
        move_fifth_bits(block + at.words + at.fifth * 4, false);
    }
}
