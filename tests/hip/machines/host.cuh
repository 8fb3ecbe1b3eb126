/* The CPU in the place of kernels/amd/machine.cuh. host_threads.c runs a block's threads in turn.
 */
#ifndef TENSORYARD_TESTS_HIP_HOST_CUH
#define TENSORYARD_TESTS_HIP_HOST_CUH

#include "amd/words.cuh"
#include "host_threads.h"

#include <math.h>
#include <tensoryard/kit.h>

#define METHOD inline
#define DEVICE static inline
#define SUBROUTINE static
#define TABLE static const
#define KERNEL(threads) extern "C" void
#define PARAMETER(type) const type &
#define __shared__ static
#define rsqrtf(value) (1 / sqrtf(value))

DEVICE uint32_t machine_thread() {
    return host_place.thread;
}

DEVICE uint32_t machine_block() {
    return host_place.block;
}

DEVICE uint32_t wave_lanes() {
    return host_place.lanes;
}

DEVICE uint32_t wave_read(uint32_t value, uint32_t lane) {
    return host_wave_read(value, lane);
}

DEVICE void __syncthreads() {
    host_meet_block();
}

DEVICE void __syncwarp() {
    host_meet_team();
}

template <class T> DEVICE T *global(uint64_t address) {
    return reinterpret_cast<T *>(address);
}

DEVICE uint64_t parameter_address() {
    return uint64_t(host_place.parameters);
}

template <class T> DEVICE const T &parameters_at(uint64_t address) {
    return *reinterpret_cast<const T *>(address);
}

template <class T> DEVICE const T &own_parameters() {
    return *static_cast<const T *>(host_place.parameters);
}

DEVICE float f16_to_float(uint16_t bits) {
    return ty_f16_to_f32(bits);
}

DEVICE uint16_t float_to_f16(float value) {
    return ty_f32_to_f16(value);
}

DEVICE float fast_exp2(float value) {
    return exp2f(value);
}

DEVICE float fast_reciprocal(float value) {
    return 1 / value;
}

DEVICE bool misplaces_sums() {
    return host_misplaces_sums;
}

DEVICE void wave_barrier() {
    __syncthreads();
}

using exchanged_half = float;

DEVICE exchanged_half exchange_half(uint16_t bits, bool brain) {
    return brain ? __uint_as_float(uint32_t(bits) << 16) : f16_to_float(bits);
}

DEVICE float exchanged_value(exchanged_half value, bool) {
    return value;
}

#include "matrices.cuh"

#endif
