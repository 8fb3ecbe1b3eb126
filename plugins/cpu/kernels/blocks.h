/* Reads packed quantised weights, a group of a vector of columns at a time.

   A packed block keeps GGUF's fields for a whole panel. First come the columns' lone f16 scales, in
   the types that have one. Then, for each vector of columns, they take turns word by word. So one
   load gives the same four bytes of LANES columns, and no step needs a shuffle. */
#ifndef CPU_BLOCKS_H
#define CPU_BLOCKS_H

#include "vector.h"

enum { WIDTH = PANEL_VECTORS * LANES };
#define BYTES(value) (0x01010101U * (value))

/* Runs `function(TYPE, ...)` with the block type as a constant. */
#define WITH_BLOCK_TYPE(dtype, function, ...)                                                      \
    switch (dtype) {                                                                               \
    case TY_Q4_0:                                                                                  \
        function(TY_Q4_0, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case TY_Q5_0:                                                                                  \
        function(TY_Q5_0, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case TY_Q5_1:                                                                                  \
        function(TY_Q5_1, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case TY_Q8_0:                                                                                  \
        function(TY_Q8_0, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case TY_Q4_K:                                                                                  \
        function(TY_Q4_K, __VA_ARGS__);                                                            \
        break;                                                                                     \
    case TY_Q5_K:                                                                                  \
        function(TY_Q5_K, __VA_ARGS__);                                                            \
        break;                                                                                     \
    default:                                                                                       \
        function(TY_Q6_K, __VA_ARGS__);                                                            \
        break;                                                                                     \
    }

/* One vector of columns of a packed block. */
typedef struct columns {
    const char *words;
    const char *halves;
} columns;

INLINE columns columns_at(const ty_dtype dtype, const char *block, int part) {
    const int bytes = cpu_format_of(dtype).block_bytes;
    return (columns){block + bytes % 4 * WIDTH + part * (bytes / 4 * 4 * LANES),
                     block + part * 2 * LANES};
}

INLINE vector_bits word(columns self, unsigned index) {
    return (vector_bits)vector_load(self.words + (size_t)index * sizeof(vector));
}

INLINE vector lone_scale(columns self) {
    vector_halves halves;
    memcpy(&halves, self.halves, sizeof halves);
    return vector_from_f16(halves);
}

INLINE vector low_half(vector_bits bits) {
    return vector_from_f16(__builtin_convertvector(bits, vector_halves));
}

INLINE vector as_float(vector_bits bits) {
    return __builtin_convertvector((vector_mask)bits, vector);
}

/* A group's values are scale * (byte - the format's zero) + offset. */
typedef struct factors {
    vector scale;
    vector offset;
} factors;

/* Q4_K and Q5_K have 6-bit multiples of two f16 factors. Those of the last four groups are split
   between the third word and the top bits of the first two. */
INLINE factors grouped_factors(columns self, unsigned group) {
    const unsigned shift = group % 4 * 8;
    vector_bits scale = word(self, 1) >> shift;
    vector_bits minimum = word(self, 2) >> shift;
    if (group >= 4) {
        const vector_bits low = word(self, 3) >> shift;
        scale = (low & 15) | (scale >> 2 & 48);
        minimum = (low >> 4 & 15) | (minimum >> 2 & 48);
    }
    return (factors){low_half(word(self, 0)) * as_float(scale & 63),
                     -low_half(word(self, 0) >> 16) * as_float(minimum & 63)};
}

INLINE factors group_factors(const ty_dtype dtype, columns self, unsigned group) {
    if (dtype == TY_Q4_K || dtype == TY_Q5_K) {
        return grouped_factors(self, group);
    }
    if (dtype == TY_Q5_1) {
        return (factors){low_half(word(self, 0)), low_half(word(self, 0) >> 16)};
    }
    vector scale = lone_scale(self);
    if (dtype == TY_Q6_K) {
        vector_mask multiple = (vector_mask)(word(self, 48 + group / 4) << (24 - group % 4 * 8));
        scale *= as_float((vector_bits)(multiple >> 24));
    }
    return (factors){scale, vector_splat(0)};
}

INLINE vector_bits nibbles(columns self, unsigned index, unsigned shift) {
    return word(self, index) >> shift & BYTES(15);
}

/* The bits under `mask` at `shift` in each byte, as the bits above a nibble. */
INLINE vector_bits top_bits(columns self, unsigned index, unsigned shift, unsigned mask) {
    return word(self, index) >> shift << 4 & BYTES(mask << 4);
}

/* Unsigned bytes 4 * step to 4 * step + 3 of a group. */
INLINE vector_bits group_bytes(const ty_dtype dtype, columns self, unsigned group, unsigned step) {
    switch (dtype) {
    case TY_Q4_0:
        return nibbles(self, step % 4, step & 4);
    case TY_Q5_0:
        return nibbles(self, 1 + step % 4, step & 4) | top_bits(self, 0, step, 1);
    case TY_Q5_1:
        return nibbles(self, 2 + step % 4, step & 4) | top_bits(self, 1, step, 1);
    case TY_Q8_0:
        return word(self, step) ^ BYTES(128);
    case TY_Q4_K:
        return nibbles(self, 4 + group / 2 * 8 + step, group % 2 * 4);
    case TY_Q5_K:
        return nibbles(self, 12 + group / 2 * 8 + step, group % 2 * 4) |
               top_bits(self, 4 + step, group, 1);
    default:
        return nibbles(self, group / 8 * 16 + group % 4 * 4 + step, group & 4) |
               top_bits(self, 32 + group / 8 * 8 + group % 2 * 4 + step, group & 6, 3);
    }
}

/* A chunk of a panel with a byte for each weight. A group is a row of scales, a row of offsets and
   a row for each of its words, all WIDTH wide. Its bytes start at EXPANDED_HEADER rows. */
enum { EXPANDED_HEADER = 2 };
void KERNEL(expand)(const cpu_blocks *product);

#endif
