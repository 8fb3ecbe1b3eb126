/* Indexing, typed access and reductions that all kernels share. */
#ifndef TENSORYARD_GPU_COMMON_CUH
#define TENSORYARD_GPU_COMMON_CUH

#include "arguments.h"
#include GPU_PRELUDE

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

constexpr float LOG2_E = 1.4426950408889634f;

DEVICE float infinity() {
    return __int_as_float(0x7f800000);
}

/* ---- Indexing ---- */

DEVICE int64_t thread_index() {
    return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

DEVICE int64_t thread_count() {
    return int64_t(gridDim.x) * blockDim.x;
}

/* Divides `index` in place, and returns the remainder. */
DEVICE int32_t split(int32_t &index, const gpu_divider &divider) {
    uint32_t whole = index;
    index = (__umulhi(whole, divider.magic) + whole) >> divider.shift;
    return whole - index * uint32_t(divider.extent);
}

DEVICE int64_t split(int64_t &index, const gpu_divider &divider) {
    if ((index >> 31) == 0) {
        int32_t narrow = int32_t(index);
        uint32_t remainder = split(narrow, divider);
        index = uint32_t(narrow);
        return remainder;
    }
    int64_t whole = index;
    index = wide_quotient(whole, divider.extent);
    return whole - index * divider.extent;
}

template <int Count>
DEVICE void locate(const gpu_space &space, int64_t index, int64_t (&at)[Count]) {
    int last = int(space.rank) - 1;
    UNROLL for (int operand = 0; operand < Count; operand++) {
        at[operand] = 0;
    }
    NO_UNROLL for (int axis = 0; axis < last; axis++) {
        int64_t position = split(index, space.axes[axis]);
        UNROLL for (int operand = 0; operand < Count; operand++) {
            at[operand] += position * space.strides[axis][operand];
        }
    }
    UNROLL for (int operand = 0; operand < Count; operand++) {
        at[operand] += index * space.strides[last][operand];
    }
}

/* ---- Typed access. Floats are read as float or double, integers as int64_t. ---- */

DEVICE float half_to_float(ty_dtype dtype, uint32_t bits) {
    return dtype == TY_F16 ? f16_to_float(uint16_t(bits)) : __uint_as_float(bits << 16);
}

DEVICE uint32_t float_to_half(ty_dtype dtype, float value) {
    if (dtype == TY_F16) {
        return float_to_f16(value);
    }
    uint32_t bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fffu + ((bits >> 16) & 1)) >> 16;
}

template <class T> DEVICE T load(uint64_t address, ty_dtype dtype, int64_t index);

template <> METHOD float load<float>(uint64_t address, ty_dtype dtype, int64_t index) {
    if (dtype == TY_F32) {
        return global<float>(address)[index];
    }
    return half_to_float(dtype, global<uint16_t>(address)[index]);
}

template <> METHOD double load<double>(uint64_t address, ty_dtype dtype, int64_t index) {
    return dtype == TY_F64 ? global<double>(address)[index] : load<float>(address, dtype, index);
}

template <> METHOD int64_t load<int64_t>(uint64_t address, ty_dtype dtype, int64_t index) {
    if (dtype == TY_I64 || dtype == TY_U64) {
        return global<int64_t>(address)[index];
    }
    if (dtype == TY_I32 || dtype == TY_U32) {
        uint32_t bits = global<uint32_t>(address)[index];
        return dtype == TY_I32 ? int64_t(int32_t(bits)) : int64_t(bits);
    }
    if (dtype == TY_I16 || dtype == TY_U16) {
        uint16_t bits = global<uint16_t>(address)[index];
        return dtype == TY_I16 ? int64_t(int16_t(bits)) : int64_t(bits);
    }
    uint8_t bits = global<uint8_t>(address)[index];
    return dtype == TY_I8 ? int64_t(int8_t(bits)) : int64_t(bits);
}

DEVICE void store(uint64_t address, ty_dtype dtype, int64_t index, float value) {
    if (dtype == TY_F32) {
        global<float>(address)[index] = value;
    } else if (dtype == TY_F64) {
        global<double>(address)[index] = value;
    } else {
        global<uint16_t>(address)[index] = uint16_t(float_to_half(dtype, value));
    }
}

DEVICE void store(uint64_t address, ty_dtype dtype, int64_t index, double value) {
    if (dtype == TY_F64) {
        global<double>(address)[index] = value;
    } else {
        store(address, dtype, index, float(value));
    }
}

DEVICE void store(uint64_t address, ty_dtype dtype, int64_t index, int64_t value) {
    if (dtype == TY_I64 || dtype == TY_U64) {
        global<int64_t>(address)[index] = value;
    } else if (dtype == TY_I32 || dtype == TY_U32) {
        global<uint32_t>(address)[index] = uint32_t(value);
    } else if (dtype == TY_I16 || dtype == TY_U16) {
        global<uint16_t>(address)[index] = uint16_t(value);
    } else {
        global<uint8_t>(address)[index] = dtype == TY_BOOL ? value != 0 : uint8_t(value);
    }
}

/* A vector is one element, or with a GPU_WIDTH of GPU_VECTOR that many aligned floats. The unused
   elements are zero, and the code that works on them is dropped when the kernel is specialised. */
template <class T> struct vector {
    static constexpr int size = sizeof(T) == 4 ? GPU_VECTOR : 1;
    T at[size];
};

DEVICE bool vectorised() {
    return constant<GPU_WIDTH>() == GPU_VECTOR;
}

DEVICE bool in_use(int element) {
    return element == 0 || vectorised();
}

template <class T> DEVICE vector<T> load_vector(uint64_t address, ty_dtype dtype, int64_t index) {
    return {{load<T>(address, dtype, index)}};
}

template <>
METHOD vector<float> load_vector<float>(uint64_t address, ty_dtype dtype, int64_t index) {
    if (!vectorised()) {
        return {{load<float>(address, dtype, index)}};
    }
    if (dtype == TY_F32) {
        float4 low = global<float4>(address + index * 4)[0];
        float4 high = global<float4>(address + index * 4)[1];
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
    uint4 bits = *global<uint4>(address + index * 2);
    uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
    vector<float> values;
    UNROLL for (int pair = 0; pair < 4; pair++) {
        values.at[2 * pair] = half_to_float(dtype, pairs[pair] & 0xffff);
        values.at[2 * pair + 1] = half_to_float(dtype, pairs[pair] >> 16);
    }
    return values;
}

template <class T>
DEVICE void store_vector(uint64_t address, ty_dtype dtype, int64_t index, const vector<T> &values) {
    store(address, dtype, index, values.at[0]);
}

DEVICE void store_vector(uint64_t address, ty_dtype dtype, int64_t index,
                         const vector<float> &values) {
    const float *at = values.at;
    if (!vectorised()) {
        store(address, dtype, index, at[0]);
    } else if (dtype == TY_F32) {
        global<float4>(address + index * 4)[0] = {at[0], at[1], at[2], at[3]};
        global<float4>(address + index * 4)[1] = {at[4], at[5], at[6], at[7]};
    } else {
        uint32_t pairs[4];
        UNROLL for (int pair = 0; pair < 4; pair++) {
            pairs[pair] =
                float_to_half(dtype, at[2 * pair]) | float_to_half(dtype, at[2 * pair + 1]) << 16;
        }
        *global<uint4>(address + index * 2) = {pairs[0], pairs[1], pairs[2], pairs[3]};
    }
}

/* ---- Untyped access, in units of GPU_WIDTH bytes ---- */

DEVICE uint4 load_unit(uint64_t address, int64_t index) {
    uint32_t bytes = constant<GPU_WIDTH>();
    if (bytes == 16) {
        return global<uint4>(address)[index];
    }
    if (bytes == 8) {
        uint2 bits = global<uint2>(address)[index];
        return {bits.x, bits.y};
    }
    if (bytes == 4) {
        return {global<uint32_t>(address)[index]};
    }
    if (bytes == 2) {
        return {global<uint16_t>(address)[index]};
    }
    return {global<uint8_t>(address)[index]};
}

DEVICE void store_unit(uint64_t address, int64_t index, uint4 unit) {
    uint32_t bytes = constant<GPU_WIDTH>();
    if (bytes == 16) {
        global<uint4>(address)[index] = unit;
    } else if (bytes == 8) {
        global<uint2>(address)[index] = {unit.x, unit.y};
    } else if (bytes == 4) {
        global<uint32_t>(address)[index] = unit.x;
    } else if (bytes == 2) {
        global<uint16_t>(address)[index] = uint16_t(unit.x);
    } else {
        global<uint8_t>(address)[index] = uint8_t(unit.x);
    }
}

/* ---- Combining ---- */

template <class T> DEVICE bool precedes(T left, T right) {
    return left < right;
}

DEVICE bool precedes(int64_t left, int64_t right) {
    return constant<GPU_TYPE_0>() == TY_U64 ? uint64_t(left) < uint64_t(right) : left < right;
}

template <class T> DEVICE T extreme(bool largest) {
    return largest ? infinity() : -infinity();
}

template <> METHOD int64_t extreme<int64_t>(bool largest) {
    ty_dtype dtype = constant<GPU_TYPE_0>();
    if (dtype >= TY_U8) {
        return largest ? (dtype == TY_U64 ? -1 : INT64_MAX) : 0;
    }
    int64_t highest = int64_t(~0ull >> (65 - (8 << (dtype - TY_I8))));
    return largest ? highest : -highest - 1;
}

template <class T> DEVICE T identity(ty_combine kind) {
    if (kind == TY_COMBINE_MAX || kind == TY_COMBINE_MIN) {
        return extreme<T>(kind == TY_COMBINE_MIN);
    }
    return kind == TY_COMBINE_PRODUCT ? 1 : 0;
}

/* Maximum and minimum propagate NaN. Every kind that is not named is a sum. */
template <class T> DEVICE T combine(ty_combine kind, T left, T right) {
    if (kind == TY_COMBINE_MAX) {
        return precedes(left, right) || right != right ? right : left;
    }
    if (kind == TY_COMBINE_MIN) {
        return precedes(right, left) || right != right ? right : left;
    }
    return kind == TY_COMBINE_PRODUCT ? left * right : left + right;
}

/* Gives every thread the combination over its team: `threads` neighbours, a power of two.
   The whole block calls it. */
template <class T, class Operation>
DEVICE T team_reduce(T value, uint32_t threads, Operation merge) {
    UNROLL for (uint32_t distance = GPU_LANES / 2; distance > 0; distance /= 2) {
        if (distance < threads) {
            value = merge(value, shuffle_xor(value, distance));
        }
    }
    if (threads > GPU_LANES) {
        __shared__ T partials[1024 / GPU_LANES];
        __syncthreads();
        if (threadIdx.x % GPU_LANES == 0) {
            partials[threadIdx.x / GPU_LANES] = value;
        }
        __syncthreads();
        const T *team = partials + (threadIdx.x & ~(threads - 1)) / GPU_LANES;
        value = team[0];
        NO_UNROLL for (uint32_t warp = 1; warp < threads / GPU_LANES; warp++) {
            value = merge(value, team[warp]);
        }
    }
    return value;
}

template <class T> DEVICE T team_sum(T value, uint32_t threads) {
    return team_reduce(value, threads, [](T left, T right) { return left + right; });
}

DEVICE float team_max(float value, uint32_t threads) {
    return team_reduce(value, threads, [](float left, float right) { return fmaxf(left, right); });
}

/* Defines NAME_f32, NAME_f64 and NAME_i64 from a template over the accumulator's type. */
#define TYPED_KERNELS(name, type)                                                                  \
    KERNEL(GPU_BLOCK) name##_f32(ARGUMENTS(type) arguments) {                                      \
        name<float>(arguments);                                                                    \
    }                                                                                              \
    KERNEL(GPU_BLOCK) name##_f64(ARGUMENTS(type) arguments) {                                      \
        name<double>(arguments);                                                                   \
    }                                                                                              \
    KERNEL(GPU_BLOCK) name##_i64(ARGUMENTS(type) arguments) {                                      \
        name<int64_t>(arguments);                                                                  \
    }

#endif
