/* The vector types and bit functions of CUDA that portable kernels use, in plain C++. */
#ifndef TENSORYARD_GPU_AMD_WORDS_CUH
#define TENSORYARD_GPU_AMD_WORDS_CUH

#include <stdint.h>

#define __align__(bytes) __attribute__((aligned(bytes)))

template <class T> struct alignas(8) two_words { T x, y; };

template <class T> struct alignas(16) four_words { T x, y, z, w; };

using float2 = two_words<float>;
using float4 = four_words<float>;
using int2 = two_words<int32_t>;
using int4 = four_words<int32_t>;
using uint2 = two_words<uint32_t>;
using uint4 = four_words<uint32_t>;

/* A constexpr function serves both the host and the device. */
template <class Left, class Right> constexpr auto min(Left left, Right right) {
    return right < left ? right : left;
}

template <class Left, class Right> constexpr auto max(Left left, Right right) {
    return left < right ? right : left;
}

#define BIT_CAST(name, to, from)                                                                   \
    constexpr to name(from value) {                                                                \
        return __builtin_bit_cast(to, value);                                                      \
    }
BIT_CAST(__int_as_float, float, int32_t)
BIT_CAST(__uint_as_float, float, uint32_t)
BIT_CAST(__float_as_int, int32_t, float)
BIT_CAST(__float_as_uint, uint32_t, float)
BIT_CAST(__longlong_as_double, double, int64_t)
BIT_CAST(__double_as_longlong, int64_t, double)

constexpr uint32_t __umulhi(uint32_t left, uint32_t right) {
    return uint32_t(uint64_t(left) * right >> 32);
}

constexpr uint64_t __umul64hi(uint64_t left, uint64_t right) {
    return uint64_t(__uint128_t(left) * right >> 64);
}

constexpr int __clz(uint32_t value) {
    return value == 0 ? 32 : __builtin_clz(value);
}

constexpr int __popc(uint32_t value) {
    return __builtin_popcount(value);
}

constexpr uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
    return uint32_t((uint64_t(high) << 32 | low) >> (shift & 31));
}

constexpr uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t choices) {
    uint32_t result = 0;
    for (int byte = 0; byte < 4; byte++) {
        uint32_t choice = choices >> 4 * byte & 7;
        result |= ((choice < 4 ? low : high) >> 8 * (choice % 4) & 0xff) << 8 * byte;
    }
    return result;
}

#endif
