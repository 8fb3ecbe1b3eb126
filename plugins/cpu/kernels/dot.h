/* Sums of products of bytes, four to a lane: unsigned weights by signed activations. */
#ifndef CPU_DOT_H
#define CPU_DOT_H

#include "vector.h"

/* VNNI and Arm's SDOT add four products in one instruction. Without them, neighbouring products are
   first added in 16 bits, which limits the weights. */
typedef enum dot_method {
    DOT_FUSED,        /* any with VNNI, and below 128 with SDOT */
    DOT_FUSED_SIGNED, /* any with SDOT, moved as for DOT_SIGNED */
    DOT_NIBBLES,      /* below 16, so that a whole group's sum fits 16 bits */
    DOT_NARROW,       /* below 128 */
    DOT_SIGNED        /* any, which are first moved from [0, 255] to [-128, 127] */
} dot_method;

typedef int16_t vector_shorts __attribute__((vector_size(LANES * 4)));
typedef uint16_t vector_wrapping __attribute__((vector_size(LANES * 4)));

#if LANES > 4 || defined(NEON)
#define DOT_CAN_FUSE 1
#else
#define DOT_CAN_FUSE 0
#endif

/* Only the assembler is told, so that the compiler keeps to what every AArch64 processor has. */
#if defined(__ARM_FEATURE_DOTPROD)
#define ALLOW_SDOT
#else
#define ALLOW_SDOT ".arch armv8.2-a+dotprod\n\t"
#endif

INLINE dot_method dot_fused(const ty_dtype dtype) {
    return LANES == 4 && dtype == TY_Q8_0 ? DOT_FUSED_SIGNED : DOT_FUSED;
}

INLINE dot_method dot_paired(const ty_dtype dtype) {
    if (dtype == TY_Q4_0 || dtype == TY_Q4_K) {
        return DOT_NIBBLES;
    }
    return dtype == TY_Q8_0 ? DOT_SIGNED : DOT_NARROW;
}

INLINE vector_mask dot_splat(const float *word) {
    int32_t bits;
    memcpy(&bits, word, sizeof bits);
    return bits - (vector_mask){0};
}

/* Each 16 bits of the result are the sum of two products. */
INLINE vector_shorts dot_pairs(vector_mask weights, vector_mask values, const bool is_signed) {
#if LANES == 16
    __m512i left = (__m512i)weights;
    __m512i right = (__m512i)values;
    if (is_signed) {
        right = _mm512_mask_sub_epi8(right, _mm512_movepi8_mask(left), (__m512i){0}, right);
        left = _mm512_abs_epi8(left);
    }
    return (vector_shorts)_mm512_maddubs_epi16(left, right);
#elif LANES == 8
    __m256i left = (__m256i)weights;
    __m256i right = (__m256i)values;
    if (is_signed) {
        right = _mm256_sign_epi8(right, left);
        left = _mm256_abs_epi8(left);
    }
    return (vector_shorts)_mm256_maddubs_epi16(left, right);
#elif defined(NEON)
    (void)is_signed;
    const int8x16_t left = (int8x16_t)weights;
    const int8x16_t right = (int8x16_t)values;
    return (vector_shorts)vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)),
                                     vmull_high_s8(left, right));
#else
    (void)is_signed; /* other weights are below 128, and read the same either way */
    return ((vector_shorts)((vector_wrapping)weights << 8) >> 8) *
               ((vector_shorts)((vector_wrapping)values << 8) >> 8) +
           ((vector_shorts)weights >> 8) * ((vector_shorts)values >> 8);
#endif
}

INLINE vector_mask dot_widen(vector_shorts pairs) {
#if LANES == 16
    return (vector_mask)_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1));
#elif LANES == 8
    return (vector_mask)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1));
#elif defined(NEON)
    return (vector_mask)vpaddlq_s16((int16x8_t)pairs);
#else
    return ((vector_mask)pairs >> 16) + ((vector_mask)((vector_bits)pairs << 16) >> 16);
#endif
}

/* A group's sum is dot_begin, a dot_add for each word, and dot_end. `group` is the left one. */
INLINE vector_mask dot_begin(const dot_method how, const float *group) {
    return how == DOT_FUSED || how == DOT_NARROW ? dot_splat(group + CPU_GROUP_START)
                                                 : (vector_mask){0};
}

INLINE vector_mask dot_add(const dot_method how, vector_mask sum, vector_mask weights,
                           vector_mask values) {
    const bool is_signed = how == DOT_SIGNED || how == DOT_FUSED_SIGNED;
    if (is_signed) {
        weights ^= ~0x7f7f7f7f;
    }
    if (how == DOT_FUSED || how == DOT_FUSED_SIGNED) {
#if LANES == 16
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(values));
#elif LANES == 8
        __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(values));
#elif defined(NEON)
        __asm__(ALLOW_SDOT "sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(values));
#endif
        return sum;
    }
    const vector_shorts pairs = dot_pairs(weights, values, is_signed);
#if LANES > 4
    /* Left to itself, the compiler forms all of a tile's products first, and spills its sums. */
    if (how == DOT_NIBBLES) {
        __asm__("vpaddw %1, %0, %0" : "+v"(sum) : "v"(pairs));
    } else {
        __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(dot_widen(pairs)));
    }
    return sum;
#elif defined(NEON)
    if (how == DOT_NIBBLES) {
        __asm__("add %0.8h, %0.8h, %1.8h" : "+w"(sum) : "w"(pairs));
    } else {
        __asm__("sadalp %0.4s, %1.8h" : "+w"(sum) : "w"(pairs));
    }
    return sum;
#else
    return how == DOT_NIBBLES ? (vector_mask)((vector_shorts)sum + pairs) : sum + dot_widen(pairs);
#endif
}

INLINE vector dot_end(const dot_method how, vector_mask sum, const float *group) {
    if (how == DOT_NIBBLES) {
        sum = dot_widen((vector_shorts)sum) + dot_splat(group + CPU_GROUP_START);
    }
    return __builtin_convertvector(sum, vector);
}

#endif
