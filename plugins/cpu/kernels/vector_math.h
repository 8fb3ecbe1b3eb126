/* Elementary functions on vectors. The polynomials are minimax fits, highest power first. */
#ifndef CPU_VECTOR_MATH_H
#define CPU_VECTOR_MATH_H

#include "vector.h"

#define LOG2_E 1.44269504F
/* Adding this leaves a small number's nearest integer in the low bits of the sum. */
#define ROUNDING_SHIFT 12582912.0F

INLINE vector vector_polynomial(vector x, const float *coefficients, size_t count) {
    vector sum = vector_splat(coefficients[0]);
    UNROLL
    for (size_t index = 1; index < count; index++) {
        sum = sum * x + coefficients[index];
    }
    return sum;
}

INLINE vector vector_abs(vector x) {
    return (vector)((vector_mask)x & INT32_MAX);
}

/* `magnitude` is not negative. */
INLINE vector vector_with_sign(vector magnitude, vector sign) {
    return (vector)((vector_mask)magnitude | ((vector_mask)sign & INT32_MIN));
}

INLINE vector vector_round(vector x) {
#if defined(NEON)
    return (vector)vrndnq_f32((float32x4_t)x);
#else
    const float all_integers = 8388608.0F;
    vector size = vector_abs(x);
    vector rounded = (size + all_integers) - all_integers;
    return vector_with_sign(vector_select(size < all_integers, rounded, size), x);
#endif
}

INLINE vector vector_floor(vector x) {
#if defined(NEON)
    return (vector)vrndmq_f32((float32x4_t)x);
#else
    vector nearest = vector_round(x);
    return vector_select(nearest > x, nearest - 1.0F, nearest);
#endif
}

/* 2 to the power of each integer from -127, which gives 0, to 127. */
INLINE vector vector_power_of_two(vector_bits exponent) {
    return (vector)((exponent + 127) << 23);
}

/* Within an ulp or two everywhere, overflow and subnormal results included. */
INLINE vector vector_exp(vector x) {
    static const float series[] = {0.00139503321F, 0.00836882088F, 0.0416662097F, 0.166665196F,
                                   0.5F,           1.0F,           1.0F};
    vector_mask vanishes = x < -104.0F;
    x = vector_min(vector_splat(89.0F), vector_select(vanishes, vector_splat(0), x));
    vector shifted = x * LOG2_E + ROUNDING_SHIFT;
    vector whole = shifted - ROUNDING_SHIFT;
    vector rest = x - whole * 0.693359375F + whole * 2.12194440e-4F;
    vector fraction = vector_polynomial(rest, series, TY_COUNT(series));
#if LANES == 16
    vector result = _mm512_scalef_ps(fraction, whole);
#else
    vector_bits exponent = (vector_bits)shifted - (vector_bits)vector_splat(ROUNDING_SHIFT);
    vector_bits half = (vector_bits)((vector_mask)exponent >> 1);
    vector result = fraction * vector_power_of_two(half) * vector_power_of_two(exponent - half);
#endif
    return vector_select(vanishes, vector_splat(0), result);
}

/* 2^x for x <= 0, within 2e-7. Below 2^-100 it gives 0, which keeps the sums that follow clear of
   subnormal numbers and their cost. */
INLINE vector vector_exp2_negative(vector x) {
    static const float series[] = {0.00132651173F, 0.00967149995F, 0.0555073246F,
                                   0.240222424F,   0.693147004F,   1.0F};
#if LANES == 16
    __mmask16 counts = _mm512_cmp_ps_mask(x, vector_splat(-100.0F), _CMP_NLT_UQ);
    vector rest = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(counts, vector_polynomial(rest, series, TY_COUNT(series)),
                                  x - rest);
#else
    vector shifted = x + ROUNDING_SHIFT;
    vector rest = x - (shifted - ROUNDING_SHIFT);
    vector result = vector_polynomial(rest, series, TY_COUNT(series)) *
                    vector_power_of_two((vector_bits)shifted);
    return vector_select(x < -100.0F, vector_splat(0), result);
#endif
}

/* The chance that a standard normal variable exceeds t, for t from 0 to NORMAL_LIMIT. */
#define NORMAL_LIMIT 6.0F
INLINE vector vector_normal_tail(vector t) {
    static const float logarithm[] = {
        1.27780993e-07F, -3.28538545e-06F, 3.31009396e-05F, -0.000137051713F, -0.000278257474F,
        0.00726168463F,  -0.0526344515F,   -0.459165096F,   -1.15110946F,     -1.0F};
    return vector_exp2_negative(vector_polynomial(t, logarithm, TY_COUNT(logarithm)));
}

INLINE vector vector_erf(vector x) {
    static const float series[] = {-0.000676109572F, 0.00511598168F, -0.0268354341F,
                                   0.112833932F,     -0.3761262F,    1.12837911F};
    vector size = vector_abs(x);
    vector near = size * vector_polynomial(x * x, series, TY_COUNT(series));
    vector t = vector_min(vector_splat(NORMAL_LIMIT), size * 1.41421356F);
    return vector_with_sign(vector_select(size < 0.75F, near, 1.0F - 2.0F * vector_normal_tail(t)),
                            x);
}

INLINE vector vector_gelu(vector x) {
    vector size = vector_abs(x);
    vector loss = size * vector_normal_tail(vector_min(vector_splat(NORMAL_LIMIT), size));
    return vector_max(vector_splat(0), x) -
           vector_select(size < NORMAL_LIMIT, loss, vector_splat(0));
}

INLINE vector vector_tanh(vector x) {
    static const float series[] = {-0.00572162447F, 0.0206552129F, -0.0537451431F,
                                   0.133315146F,    -0.333332837F, 1.0F};
    vector size = vector_abs(x);
    vector near = size * vector_polynomial(x * x, series, TY_COUNT(series));
    vector decay = vector_exp2_negative(size * (-2.0F * LOG2_E));
    return vector_with_sign(vector_select(size < 0.625F, near, (1.0F - decay) / (1.0F + decay)), x);
}

INLINE vector vector_sigmoid(vector x) {
    return 1.0F / (1.0F + vector_exp(-x));
}

INLINE vector vector_silu(vector x) {
    return x / (1.0F + vector_exp(-x));
}

/* (1 + tanh u) / 2 is the sigmoid of 2u. */
INLINE vector vector_gelu_tanh(vector x) {
    return x / (1.0F + vector_exp(x * (x * x * -0.0713548163F - 1.59576912F)));
}

#endif
