/* The functions of expression programs that need no vendor's library. */
#ifndef TENSORYARD_GPU_FUNCTIONS_CUH
#define TENSORYARD_GPU_FUNCTIONS_CUH

#include "common.cuh"

DEVICE float logistic(float x) {
    return fast_reciprocal(1 + fast_exp2(-LOG2_E * x));
}

/* (1 + tanh u) / 2 is the logistic function of 2u. */
DEVICE float gelu_tanh(float x) {
    return x * logistic(x * (1.5957691216057308f + 0.07135481627260025f * x * x));
}

/* The normal distribution's tail beyond |x|, by Abramowitz and Stegun's 26.2.17, to 7.5e-8. */
DEVICE float normal_tail(float x) {
    float t = fast_reciprocal(1 + 0.2316419f * fabsf(x));
    float series = 0.5307027145f;
    series = series * t - 0.7265760135f;
    series = series * t + 0.7107068705f;
    series = series * t - 0.142248368f;
    series = series * t + 0.127414796f;
    return series * t * fast_exp2(x * x * (-0.5f * LOG2_E));
}

DEVICE float gelu(float x) {
    float tail = normal_tail(x);
    return x * (x < 0 ? tail : 1 - tail);
}

template <class T> DEVICE bool is_negative(T value) {
    return value <= 0 && value != 0;
}

template <class T> DEVICE T with_divisor_sign(T remainder, T divisor) {
    return remainder != 0 && is_negative(remainder) != is_negative(divisor) ? remainder + divisor
                                                                            : remainder;
}

template <class T> DEVICE bool is_minus_one(T value) {
    return is_negative(value) && value == T(-1);
}

template <class T> DEVICE T integer_power(T base, T exponent) {
    if (is_negative(exponent)) {
        return base == 1 ? 1 : is_minus_one(base) ? ((exponent & 1) != 0 ? base : 1) : 0;
    }
    uint64_t result = 1;
    uint64_t square = uint64_t(base);
    for (; exponent != 0; exponent >>= 1) {
        result *= (exponent & 1) != 0 ? square : 1;
        square *= square;
    }
    return T(result);
}

template <class T> DEVICE T integer_quotient(T x, T y) {
    return y == 0 ? 0 : is_minus_one(y) ? T(0 - uint64_t(x)) : x / y;
}

template <class T> DEVICE T integer_remainder(T x, T y) {
    return y == 0 || is_minus_one(y) ? 0 : x % y;
}

#endif
