/* An NVIDIA GPU in the place of kernels/amd/machine.cuh. A wave of 64 is two warps. */
#ifndef TENSORYARD_TESTS_HIP_NVIDIA_CUH
#define TENSORYARD_TESTS_HIP_NVIDIA_CUH

#include <cuda_fp16.h>
#include <stdint.h>

#define METHOD __device__ __forceinline__
#define DEVICE static METHOD
#define SUBROUTINE static __device__ __noinline__
#define TABLE static __constant__ const
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads) void
#define PARAMETER(type) const __grid_constant__ type

extern __shared__ __align__(16) unsigned char shared_memory[];
/* Set by the forwarder. */
__constant__ uint32_t emulated_lanes;

DEVICE uint32_t machine_thread() {
    return threadIdx.x;
}

DEVICE uint32_t machine_block() {
    return blockIdx.x;
}

DEVICE uint32_t wave_lanes() {
    return emulated_lanes;
}

/* A lane in the wave's other warp may be doing anything, so to read it is a fault. */
DEVICE uint32_t wave_read(uint32_t value, uint32_t lane) {
    if (lane / 32 != threadIdx.x % wave_lanes() / 32) {
        __trap();
    }
    return __shfl_sync(~0u, value, lane % 32);
}

/* Holds no other wave, so that it hides no race between waves. */
DEVICE void wave_barrier() {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.x / wave_lanes()), "r"(wave_lanes())
                 : "memory");
}

template <class T> DEVICE T *global(uint64_t address) {
    return reinterpret_cast<T *>(address);
}

/* for_nvidia.cmake gives every kernel's first parameter this name. */
DEVICE uint64_t parameter_address() {
    uint64_t address;
    asm("cvta.param.u64 %0, first_parameter;" : "=l"(address));
    return address;
}

template <class T> DEVICE const T &parameters_at(uint64_t address) {
    return *reinterpret_cast<const T *>(address);
}

template <class T> DEVICE const T &own_parameters() {
    return parameters_at<T>(parameter_address());
}

DEVICE float f16_to_float(uint16_t bits) {
    return __half2float(__ushort_as_half(bits));
}

DEVICE uint16_t float_to_f16(float value) {
    return __half_as_ushort(__float2half_rn(value));
}

DEVICE float fast_exp2(float value) {
    return exp2f(value);
}

DEVICE float fast_reciprocal(float value) {
    return __fdividef(1, value);
}

DEVICE bool misplaces_sums() {
    return false;
}

/* Floats would not fit beside a product's tiles. */
using exchanged_half = uint16_t;

DEVICE exchanged_half exchange_half(uint16_t bits, bool) {
    return bits;
}

DEVICE float exchanged_value(exchanged_half bits, bool brain) {
    return brain ? __uint_as_float(uint32_t(bits) << 16) : f16_to_float(bits);
}

#include "matrices.cuh"

#endif
