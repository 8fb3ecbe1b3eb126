/* The functions that generated programs use, named <opcode>_<register type>. Those named inline_*
   have no branches, and are pasted into their callers. */
#include "../functions.cuh"

#define FUNCTION extern "C" __device__

FUNCTION float inline_exp_f32(float x) {
    return expf(x);
}

FUNCTION float inline_sigmoid_f32(float x) {
    return logistic(x);
}

FUNCTION float inline_silu_f32(float x) {
    return x * logistic(x);
}

FUNCTION float inline_gelu_tanh_f32(float x) {
    return gelu_tanh(x);
}

FUNCTION float inline_gelu_f32(float x) {
    return gelu(x);
}

FUNCTION double exp_f64(double x) {
    return exp(x);
}

FUNCTION double sigmoid_f64(double x) {
    return 1 / (1 + exp(-x));
}

FUNCTION double silu_f64(double x) {
    return x / (1 + exp(-x));
}

FUNCTION double gelu_tanh_f64(double x) {
    return x / (1 + exp(-x * (1.5957691216057308 + 0.07135481627260025 * x * x)));
}

FUNCTION double gelu_f64(double x) {
    return x / 2 * (1 + erf(x * 0.7071067811865476));
}

#define UNARY_FUNCTION(name, type, suffix)                                                         \
    FUNCTION type name##_##suffix(type x) {                                                        \
        return name(x);                                                                            \
    }

#define FLOAT_FUNCTIONS(type, suffix)                                                              \
    UNARY_FUNCTION(log, type, suffix)                                                              \
    UNARY_FUNCTION(sin, type, suffix)                                                              \
    UNARY_FUNCTION(cos, type, suffix)                                                              \
    UNARY_FUNCTION(atan, type, suffix)                                                             \
    UNARY_FUNCTION(tanh, type, suffix)                                                             \
    UNARY_FUNCTION(erf, type, suffix)                                                              \
    FUNCTION type pow_##suffix(type x, type y) {                                                   \
        return pow(x, y);                                                                          \
    }                                                                                              \
    FUNCTION type rem_##suffix(type x, type y) {                                                   \
        return fmod(x, y);                                                                         \
    }                                                                                              \
    FUNCTION type mod_##suffix(type x, type y) {                                                   \
        return with_divisor_sign(fmod(x, y), y);                                                   \
    }

FLOAT_FUNCTIONS(float, f32)
FLOAT_FUNCTIONS(double, f64)

#define INTEGER_FUNCTIONS(type, suffix)                                                            \
    FUNCTION type div_##suffix(type x, type y) {                                                   \
        return integer_quotient(x, y);                                                             \
    }                                                                                              \
    FUNCTION type rem_##suffix(type x, type y) {                                                   \
        return integer_remainder(x, y);                                                            \
    }                                                                                              \
    FUNCTION type mod_##suffix(type x, type y) {                                                   \
        return with_divisor_sign(integer_remainder(x, y), y);                                      \
    }                                                                                              \
    FUNCTION type pow_##suffix(type x, type y) {                                                   \
        return integer_power(x, y);                                                                \
    }

INTEGER_FUNCTIONS(int32_t, i32)
INTEGER_FUNCTIONS(int64_t, i64)
INTEGER_FUNCTIONS(uint64_t, u64)
