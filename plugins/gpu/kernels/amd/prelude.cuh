/* What the portable kernels need from a vendor, for AMD.

   A code object cannot be specialised once it is built. So the constants are read from the launch's
   parameters (call.h), and programs are interpreted. */
#ifndef TENSORYARD_GPU_PRELUDE_CUH
#define TENSORYARD_GPU_PRELUDE_CUH

#include "call.h"
#include AMD_MACHINE

#define GPU_PRECOMPILED

/* ---- Parameters ---- */

/* A kernel's own arguments, as the start of an amd_call. */
template <class T> struct amd_parameter : T { unsigned char rest[sizeof(amd_call) - sizeof(T)]; };

template <> struct amd_parameter<gpu_program_words> : amd_program {};

#define ARGUMENTS(type) PARAMETER(amd_parameter<type>)

DEVICE const amd_settings &launch_settings() {
    return own_parameters<amd_call>().settings;
}

template <int Index> DEVICE uint32_t constant() {
    return launch_settings().constants[Index];
}

struct launch_axis {
    uint32_t x;
};

#define threadIdx (launch_axis{machine_thread()})
#define blockIdx (launch_axis{machine_block() + launch_settings().first_block})
#define blockDim (launch_axis{launch_settings().threads})
#define gridDim (launch_axis{launch_settings().blocks})

/* A kernel starts only when the one before it has ended. */
DEVICE void await_inputs() {
}
DEVICE void await_earlier() {
}
DEVICE void admit_next() {
}
DEVICE void prefetch_span(uint64_t, uint32_t) {
}

DEVICE uint4 load_once(uint64_t address) {
    return *global<uint4>(address);
}

/* ---- Shuffles, among GPU_LANES neighbours: a wave of 64 holds two such teams ---- */

template <class T> DEVICE T shuffle_from(T value, int lane) {
    static_assert(sizeof(T) % 4 == 0, "values travel in words");
    uint32_t team = machine_thread() & (wave_lanes() - GPU_LANES);
    uint32_t words[sizeof(T) / 4];
    __builtin_memcpy(words, &value, sizeof value);
    for (uint32_t &word : words) {
        word = wave_read(word, team | (lane & (GPU_LANES - 1)));
    }
    __builtin_memcpy(&value, words, sizeof value);
    return value;
}

template <class T> DEVICE T shuffle_xor(T value, int mask) {
    return shuffle_from(value, machine_thread() ^ mask);
}

/* ---- Programs ---- */

/* Makes up to four elements from (row, column) on. */
SUBROUTINE void run_floats(uint64_t parameters, int64_t row, int64_t column, float4 results);
/* Makes one. `result` has the bits of the op's own result. */
SUBROUTINE void run_element(uint64_t parameters, int64_t row, int64_t column, uint64_t result);

struct program_runner {
    struct {
        int64_t row, column;
        bool valid;
    } places[GPU_ELEMENTWISE_GROUPS] = {};

    static METHOD const amd_program &program() {
        return own_parameters<amd_parameters>().program;
    }

    METHOD void load(int group, int64_t row, int64_t column, bool valid) {
        places[group] = {row, column, valid && group < program().groups};
    }

    METHOD void store(int group, float4 low = {}, float4 high = {}) const {
        int64_t row = places[group].row;
        int64_t column = places[group].column;
        int64_t end = min(column + program().width, int64_t(program().words[0]));
        _Pragma("unroll 1") while (places[group].valid && column < end) {
            if (program().is_float != 0) {
                run_floats(parameter_address(), row, column, low);
                low = high;
                column += 4;
            } else {
                run_element(parameter_address(), row, column++, __float_as_uint(low.x));
                low = {low.y, low.z, low.w, high.x};
                high = {high.y, high.z, high.w, 0};
            }
        }
    }

    METHOD void store(int group, float result) const {
        store(group, float4{result});
    }

    METHOD void store(int group, int64_t result) const {
        if (places[group].valid) {
            run_element(parameter_address(), places[group].row, places[group].column, result);
        }
    }

    METHOD void store(int group, double result) const {
        store(group, int64_t(__double_as_longlong(result)));
    }
};

/* ---- Functions that NVIDIA's compiler brings ---- */

/* Exact for positions below 2^52, in a fifth of the code of an integer division. */
DEVICE int64_t wide_quotient(int64_t dividend, int64_t divisor) {
    return int64_t(double(dividend) / double(divisor));
}

/* The product with log2(e) is split, so that its rounding does not grow with the argument. */
DEVICE float single_exp(float x) {
    float high = x * 1.44269504f;
    float low = fmaf(x, 1.92596299e-8f, fmaf(x, 1.44269504f, -high));
    return exp2f(high) * (fabsf(x) < 128 ? 1 + low * 0.693147181f : 1);
}

DEVICE float single_log(float x) {
    return log2f(x) * 0.693147181f;
}

/* The sine and cosine of x half turns, by Taylor series about the nearest quarter turn. */
DEVICE void single_sincospi(float x, float *out_sine, float *out_cosine) {
    float quarters = rintf(2 * x);
    float angle = (x - quarters / 2) * 3.14159265f;
    float square = angle * angle;
    float sine = 1;
    float cosine = 1;
    _Pragma("unroll") for (int power = 10; power > 0; power -= 2) {
        sine = 1 - sine * square * (1.0f / (power * (power + 1)));
        cosine = 1 - cosine * square * (1.0f / (power * (power - 1)));
    }
    sine *= angle;
    int quadrant = int(quarters);
    *out_sine = ((quadrant & 1) != 0 ? cosine : sine) * ((quadrant & 2) != 0 ? -1 : 1);
    *out_cosine = ((quadrant & 1) != 0 ? sine : cosine) * (((quadrant + 1) & 2) != 0 ? -1 : 1);
}

#define expf single_exp
#define logf single_log
#define sincospif single_sincospi

#endif
