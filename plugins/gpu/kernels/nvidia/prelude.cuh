/* What the portable kernels need from a vendor, for NVIDIA.

   Kernels ship as PTX in which words that start with '$$' are placeholders. The CUDA plugin fills
   them in when it prepares a node (plugins/cuda/specialise.c), and the driver compiles the rest. */
#ifndef TENSORYARD_GPU_PRELUDE_CUH
#define TENSORYARD_GPU_PRELUDE_CUH

#include <stdint.h>

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads) void
/* A kernel that leaves half of a processor's registers to the next one. */
#define SHARING_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 2) void
#define ARGUMENTS(type) const __grid_constant__ type

extern __shared__ __align__(1024) unsigned char shared_memory[];

template <class T> DEVICE T *global(uint64_t address) {
    T *pointer = reinterpret_cast<T *>(address);
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

template <int Index> DEVICE uint32_t constant() {
    uint32_t value;
    asm("$$constant %0, %1;" : "=r"(value) : "n"(Index));
    return value;
}

/* A kernel may start while the one before it still runs, so it touches no memory before this. */
DEVICE void await_inputs() {
    asm volatile("$$await;" ::: "memory");
}

/* The two halves of await_inputs, for a kernel that chooses when the next one may start. */
DEVICE void await_earlier() {
    asm volatile("$$hopper griddepcontrol.wait;" ::: "memory");
}

DEVICE void admit_next() {
    asm volatile("$$hopper griddepcontrol.launch_dependents;" ::: "memory");
}

/* Asks the cache for whole, aligned units of 16 bytes. It may come before the wait. */
DEVICE void prefetch_span(uint64_t address, uint32_t bytes) {
    asm volatile("$$hopper cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
}

/* Reads 16 bytes that the caches need not keep. */
DEVICE uint4 load_once(uint64_t address) {
    return __ldcs(global<uint4>(address));
}

/* A placeholder must name its group by a literal, which `group` becomes once loops are unrolled. */
#define PLACEHOLDER_IF(number, text, ...)                                                          \
    if (group == number) {                                                                         \
        asm volatile(text ::"n"(number), ##__VA_ARGS__ : "memory");                                \
    }
#define GROUP_PLACEHOLDER(...)                                                                     \
    PLACEHOLDER_IF(0, __VA_ARGS__)                                                                 \
    PLACEHOLDER_IF(1, __VA_ARGS__)                                                                 \
    PLACEHOLDER_IF(2, __VA_ARGS__)                                                                 \
    PLACEHOLDER_IF(3, __VA_ARGS__)

/* Reads the program's inputs for the vector at (row, column), as one of up to four in flight. */
DEVICE void program_load(int group, int64_t row, int64_t column, bool valid) {
    GROUP_PLACEHOLDER("$$load %0, %1, %2, %3;", "l"(row), "l"(column), "r"(int(valid)));
}

/* Asks the cache for the line at (row, column) of each input that is not broadcast. */
DEVICE void program_prefetch(int64_t row, int64_t column, bool valid) {
    asm volatile("$$prefetch %0, %1, %2;" ::"l"(row), "l"(column), "r"(int(valid)) : "memory");
}

/* Runs the program on a loaded group, with the op's own results if it has any, and stores. */
DEVICE void program_store(int group) {
    GROUP_PLACEHOLDER("$$store %0;");
}

DEVICE void program_store(int group, float result) {
    GROUP_PLACEHOLDER("$$store %0, %1;", "f"(result));
}

DEVICE void program_store(int group, double result) {
    GROUP_PLACEHOLDER("$$store %0, %1;", "d"(result));
}

DEVICE void program_store(int group, int64_t result) {
    GROUP_PLACEHOLDER("$$store %0, %1;", "l"(result));
}

DEVICE void program_store(int group, float4 results) {
    GROUP_PLACEHOLDER("$$store %0, %1, %2, %3, %4;", "f"(results.x), "f"(results.y), "f"(results.z),
                      "f"(results.w));
}

DEVICE void program_store(int group, float4 low, float4 high) {
    GROUP_PLACEHOLDER("$$store %0, %1, %2, %3, %4, %5, %6, %7, %8;", "f"(low.x), "f"(low.y),
                      "f"(low.z), "f"(low.w), "f"(high.x), "f"(high.y), "f"(high.z), "f"(high.w));
}

/* How portable kernels run a program. A vendor that interprets it keeps each group's place here. */
struct program_runner {
    METHOD void load(int group, int64_t row, int64_t column, bool valid) {
        program_load(group, row, column, valid);
    }

    template <class... Results> METHOD void store(int group, Results... results) {
        program_store(group, results...);
    }
};

/* Of two numbers that are not negative. */
DEVICE int64_t wide_quotient(int64_t dividend, int64_t divisor) {
    return int64_t(uint64_t(dividend) / uint64_t(divisor));
}

DEVICE float f16_to_float(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE uint16_t float_to_f16(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

DEVICE float fast_exp2(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

DEVICE float fast_reciprocal(float value) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

template <class T> DEVICE T shuffle_xor(T value, int mask) {
    return __shfl_xor_sync(~0u, value, mask);
}

template <class T> DEVICE T shuffle_from(T value, int lane) {
    return __shfl_sync(~0u, value, lane);
}

#endif
