/* The vector type of the instruction set being compiled. Arithmetic is the compiler's own; only
   what it cannot express is written for each set. */
#ifndef CPU_VECTOR_H
#define CPU_VECTOR_H

#include "kernels.h"

#include <math.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#define PANEL_VECTORS 4
#define EACH_LANE(F)                                                                               \
    F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7), F(8), F(9), F(10), F(11), F(12), F(13), F(14), \
        F(15)
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#include <immintrin.h>
#define LANES 8
#define PANEL_VECTORS 2
#define EACH_LANE(F) F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7)
#else
#define LANES 4
#define EACH_LANE(F) F(0), F(1), F(2), F(3)
#if defined(__aarch64__)
#include <arm_neon.h>
#define NEON
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif
#endif

/* KERNEL(load) is cpu_load_avx2, say. */
#define KERNEL(name) KERNEL_FOR(name, CPU_ISA)
#define KERNEL_FOR(name, isa) KERNEL_JOIN(name, isa)
#define KERNEL_JOIN(name, isa) cpu_##name##_##isa
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define KERNEL_DECLARATION(result, name, parameters) result KERNEL(name) parameters;
CPU_KERNEL_TABLE(KERNEL_DECLARATION)
cpu_round_function KERNEL(round_bf16);
cpu_blocks_function KERNEL(multiply_amx);

/* Under a sanitizer, specialised code makes the same accesses and takes far longer to compile. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif

/* Hides a variable's value, so that the compiler keeps one index, not a pointer for each row. */
#define OPAQUE(variable) __asm__("" : "+r"(variable))

/* Runs a statement for each `row` and `part` of a register tile. */
#define FOR_EACH_SUM(rows, vectors, ...)                                                           \
    UNROLL                                                                                         \
    for (int row = 0; row < (rows); row++) {                                                       \
        UNROLL                                                                                     \
        for (int part = 0; part < (vectors); part++) {                                             \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }

typedef float vector __attribute__((vector_size(LANES * 4)));
typedef int32_t vector_mask __attribute__((vector_size(LANES * 4)));
typedef uint32_t vector_bits __attribute__((vector_size(LANES * 4)));
typedef uint16_t vector_halves __attribute__((vector_size(LANES * 2)));
typedef float vector_unaligned __attribute__((vector_size(LANES * 4), aligned(1), may_alias));

/* Lane i of the result is lane F(i) of `first` and `second` laid end to end. */
#if defined(__clang__)
#define SHUFFLE(first, second, F) __builtin_shufflevector(first, second, EACH_LANE(F))
#else
#define SHUFFLE(first, second, F) __builtin_shuffle(first, second, (vector_mask){EACH_LANE(F)})
#endif
#define LANE_NUMBER(lane) (lane)
#define LANE_EVEN(lane) (2 * (lane))
#define LANE_ODD(lane) (2 * (lane) + 1)
#define LANE_ZIP_LOW(lane) ((lane) / 2 + (lane) % 2 * LANES)
#define LANE_ZIP_HIGH(lane) (LANE_ZIP_LOW(lane) + LANES / 2)

INLINE vector vector_splat(float value) {
    return value - (vector){0};
}

/* Set in the first `count` lanes. */
INLINE vector_mask vector_first(int64_t count) {
    return (vector_mask){EACH_LANE(LANE_NUMBER)} < (int32_t)count;
}

INLINE vector vector_select(vector_mask condition, vector if_true, vector if_false) {
    return (vector)(((vector_mask)if_true & condition) | ((vector_mask)if_false & ~condition));
}

INLINE vector vector_load(const void *source) {
    return *(const vector_unaligned *)source;
}

INLINE void vector_store(void *target, vector value) {
    *(vector_unaligned *)target = value;
}

/* Touches only the first `count` elements, if that is less than a vector. Other lanes are 0. */
INLINE vector vector_load_part(const void *source, int64_t count) {
    if (count >= LANES) {
        return vector_load(source);
    }
#if LANES == 16
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), source);
#elif LANES == 8
    return _mm256_maskload_ps(source, (__m256i)vector_first(count));
#elif defined(NEON)
    const float *elements = source;
    float32x4_t value = {0};
    value = count > 0 ? vld1q_lane_f32(elements, value, 0) : value;
    value = count > 1 ? vld1q_lane_f32(elements + 1, value, 1) : value;
    return (vector)(count > 2 ? vld1q_lane_f32(elements + 2, value, 2) : value);
#else
    vector value = {0};
    memcpy(&value, source, (size_t)count * sizeof(float));
    return value;
#endif
}

INLINE void vector_store_part(void *target, vector value, int64_t count) {
    if (count >= LANES) {
        vector_store(target, value);
        return;
    }
#if LANES == 16
    _mm512_mask_storeu_ps(target, (__mmask16)((1U << count) - 1), value);
#elif LANES == 8
    _mm256_maskstore_ps(target, (__m256i)vector_first(count), value);
#else
    memcpy(target, &value, (size_t)count * sizeof(float));
#endif
}

/* Left to choose among x86's three forms, compilers move sums between registers and spill some. */
INLINE vector vector_multiply_add(vector sum, vector left, vector right) {
#if LANES > 4
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
    return sum;
#elif defined(NEON)
    return (vector)vfmaq_f32((float32x4_t)sum, (float32x4_t)left, (float32x4_t)right);
#else
    return sum + left * right;
#endif
}

/* These two give `second` if either is NaN. */
INLINE vector vector_max(vector first, vector second) {
#if LANES == 16
    return _mm512_max_ps(first, second);
#elif LANES == 8
    return _mm256_max_ps(first, second);
#else
    return vector_select(first > second, first, second);
#endif
}

INLINE vector vector_min(vector first, vector second) {
#if LANES == 16
    return _mm512_min_ps(first, second);
#elif LANES == 8
    return _mm256_min_ps(first, second);
#else
    return vector_select(first < second, first, second);
#endif
}

INLINE vector_mask vector_is_nan(vector value) {
    return value != value;
}

/* These two give NaN if either is. */
INLINE vector vector_maximum(vector first, vector second) {
#if defined(NEON)
    return (vector)vmaxq_f32((float32x4_t)first, (float32x4_t)second);
#else
    return vector_select(vector_is_nan(first), first, vector_max(first, second));
#endif
}

INLINE vector vector_minimum(vector first, vector second) {
#if defined(NEON)
    return (vector)vminq_f32((float32x4_t)first, (float32x4_t)second);
#else
    return vector_select(vector_is_nan(first), first, vector_min(first, second));
#endif
}

INLINE vector vector_sqrt(vector value) {
#if LANES == 16
    return _mm512_sqrt_ps(value);
#elif LANES == 8
    return _mm256_sqrt_ps(value);
#elif defined(NEON)
    return (vector)vsqrtq_f32((float32x4_t)value);
#else
    return (vector){sqrtf(value[0]), sqrtf(value[1]), sqrtf(value[2]), sqrtf(value[3])};
#endif
}

INLINE float vector_total(vector value) {
#if defined(NEON)
    return vaddvq_f32((float32x4_t)value);
#else
    UNROLL
    for (int width = LANES; width > 1; width /= 2) {
        value = SHUFFLE(value, value, LANE_EVEN) + SHUFFLE(value, value, LANE_ODD);
    }
    return value[0];
#endif
}

/* Of lanes that are not NaN. */
INLINE float vector_largest(vector value) {
#if defined(NEON)
    return vmaxnmvq_f32((float32x4_t)value);
#else
    UNROLL
    for (int width = LANES; width > 1; width /= 2) {
        value = vector_max(SHUFFLE(value, value, LANE_EVEN), SHUFFLE(value, value, LANE_ODD));
    }
    return value[0];
#endif
}

INLINE vector vector_from_f16(vector_halves halves) {
#if LANES == 16
    return _mm512_cvtph_ps((__m256i)halves);
#elif LANES == 8
    return _mm256_cvtph_ps((__m128i)halves);
#elif defined(NEON)
    return (vector)vcvt_f32_f16((float16x4_t)halves);
#else
    return (vector){ty_f16_to_f32(halves[0]), ty_f16_to_f32(halves[1]), ty_f16_to_f32(halves[2]),
                    ty_f16_to_f32(halves[3])};
#endif
}

INLINE vector_halves vector_to_f16(vector value) {
#if LANES == 16
    return (vector_halves)_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
#elif LANES == 8
    return (vector_halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(NEON)
    return (vector_halves)vcvt_f16_f32((float32x4_t)value);
#else
    return (vector_halves){ty_f32_to_f16(value[0]), ty_f32_to_f16(value[1]),
                           ty_f32_to_f16(value[2]), ty_f32_to_f16(value[3])};
#endif
}

INLINE vector vector_from_bf16(vector_halves halves) {
#if LANES == 16
    return (vector)((vector_bits)_mm512_cvtepu16_epi32((__m256i)halves) << 16);
#elif LANES == 8
    return (vector)((vector_bits)_mm256_cvtepu16_epi32((__m128i)halves) << 16);
#elif defined(NEON)
    return (vector)vshll_n_u16((uint16x4_t)halves, 16);
#else
    return (vector)(__builtin_convertvector(halves, vector_bits) << 16);
#endif
}

INLINE vector_halves vector_to_bf16(vector value) {
    vector_bits bits = (vector_bits)value;
    vector_bits rounded = bits + 0x7fff + (bits >> 16 & 1);
    vector chosen = vector_select(vector_is_nan(value), (vector)(bits | 0x400000), (vector)rounded);
    return __builtin_convertvector((vector_bits)chosen >> 16, vector_halves);
}

/* Transposes LANES vectors: each round of perfect shuffles rotates an element's index by a bit. */
INLINE void vector_transpose(vector rows[LANES]) {
    UNROLL
    for (int width = LANES; width > 1; width /= 2) {
        vector mixed[LANES];
        UNROLL
        for (int row = 0; row < LANES / 2; row++) {
            mixed[2 * row] = SHUFFLE(rows[row], rows[row + LANES / 2], LANE_ZIP_LOW);
            mixed[2 * row + 1] = SHUFFLE(rows[row], rows[row + LANES / 2], LANE_ZIP_HIGH);
        }
        UNROLL
        for (int row = 0; row < LANES; row++) {
            rows[row] = mixed[row];
        }
    }
}

#endif
