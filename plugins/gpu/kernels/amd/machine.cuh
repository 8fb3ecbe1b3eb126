/* AMD's instructions, under the names that the portable kernels use. It needs only clang: no HIP
   header and no device library. Tests put other machines in this file's place. */
#ifndef TENSORYARD_GPU_AMD_MACHINE_CUH
#define TENSORYARD_GPU_AMD_MACHINE_CUH

#include "words.cuh"

#define METHOD __attribute__((device, always_inline)) inline
#define DEVICE static METHOD
#define SUBROUTINE static __attribute__((device, noinline))
#define TABLE static __attribute__((constant)) const
#define KERNEL(threads)                                                                            \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads))) void
#define PARAMETER(type) const type
#define __shared__ __attribute__((shared))

extern __shared__ __align__(16) unsigned char shared_memory[];

/* ---- Threads ---- */

DEVICE uint32_t machine_thread() {
    return __builtin_amdgcn_workitem_id_x();
}

DEVICE uint32_t machine_block() {
    return __builtin_amdgcn_workgroup_id_x();
}

DEVICE uint32_t wave_lanes() {
#ifdef __GFX9__
    return 64;
#else
    return 32;
#endif
}

/* The value of another lane of the wave. */
DEVICE uint32_t wave_read(uint32_t value, uint32_t lane) {
    return __builtin_amdgcn_ds_bpermute(lane * 4, value);
}

DEVICE void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE void __syncwarp() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

/* ---- Memory. Naming the address space turns flat accesses into global and scalar ones. ---- */

template <class T> DEVICE T *global(uint64_t address) {
    return (T *)(__attribute__((address_space(1))) T *)address;
}

/* Only for a kernel's own body, and what is inlined into it. */
DEVICE uint64_t parameter_address() {
    return uint64_t(__builtin_amdgcn_kernarg_segment_ptr());
}

template <class T> DEVICE const T &own_parameters() {
    return *(const T *)__builtin_amdgcn_kernarg_segment_ptr();
}

/* For a subroutine, whose arguments the compiler cannot know to be the same in every lane. */
template <class T> DEVICE const T &parameters_at(uint64_t address) {
    uint32_t low = __builtin_amdgcn_readfirstlane(uint32_t(address));
    uint32_t high = __builtin_amdgcn_readfirstlane(uint32_t(address >> 32));
    return *(const T *)(const __attribute__((address_space(4))) T *)(uint64_t(high) << 32 | low);
}

/* ---- Arithmetic ---- */

DEVICE float f16_to_float(uint16_t bits) {
    return __builtin_bit_cast(_Float16, bits);
}

DEVICE uint16_t float_to_f16(float value) {
    return __builtin_bit_cast(uint16_t, _Float16(value));
}

DEVICE float fast_exp2(float value) {
    return __builtin_amdgcn_exp2f(value);
}

DEVICE float fast_reciprocal(float value) {
    return __builtin_amdgcn_rcpf(value);
}

DEVICE float rsqrtf(float value) {
    bool tiny = value < 0x1p-100f; /* the instruction takes a subnormal for zero */
    return __builtin_amdgcn_rsqf(tiny ? value * 0x1p32f : value) * (tiny ? 0x1p16f : 1);
}

#define BUILTIN(name)                                                                              \
    template <class... Arguments> DEVICE auto name(Arguments... arguments) {                       \
        return __builtin_##name(arguments...);                                                     \
    }
#define BUILTINS(name) BUILTIN(name) BUILTIN(name##f)
BUILTINS(ceil)
BUILTINS(copysign)
BUILTINS(fabs)
BUILTINS(floor)
BUILTINS(fma)
BUILTINS(fmax)
BUILTINS(fmin)
BUILTINS(frexp)
BUILTINS(ldexp)
BUILTINS(rint)
BUILTINS(round)
BUILTINS(sqrt)
BUILTIN(exp2f)
BUILTIN(log2f)

/* ---- Matrix instructions, on f16 or with Brain on bf16. Each exists only on its own family. ----
 */

template <class T, int Count> using registers = T __attribute__((ext_vector_type(Count)));

#define MATRIX_INSTRUCTION(name, sum_count, operand, halves, f16_builtin, bf16_builtin, ...)       \
    template <bool Brain>                                                                          \
    DEVICE void name(float(&sums)[sum_count], const operand &first, const operand &second) {       \
        using half = registers<_Float16, halves>;                                                  \
        using brain = registers<short, halves>;                                                    \
        auto all = __builtin_bit_cast(registers<float, sum_count>, sums);                          \
        if constexpr (Brain) {                                                                     \
            all = bf16_builtin(__builtin_bit_cast(brain, first),                                   \
                               __builtin_bit_cast(brain, second), all, ##__VA_ARGS__);             \
        } else {                                                                                   \
            all = f16_builtin(__builtin_bit_cast(half, first), __builtin_bit_cast(half, second),   \
                              all, ##__VA_ARGS__);                                                 \
        }                                                                                          \
        _Pragma("unroll") for (int slot = 0; slot < sum_count; slot++) {                           \
            sums[slot] = all[slot];                                                                \
        }                                                                                          \
    }

using two_units = uint4[2];
MATRIX_INSTRUCTION(mfma, 4, uint2, 4, __builtin_amdgcn_mfma_f32_16x16x16f16,
                   __builtin_amdgcn_mfma_f32_16x16x16bf16_1k, 0, 0, 0)
MATRIX_INSTRUCTION(wmma11, 8, two_units, 16, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32,
                   __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32)
MATRIX_INSTRUCTION(wmma12, 8, uint4, 8, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12,
                   __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12)

/* Expands `kernels(suffix, layout)` for each layout that the machine has. */
#if defined(__GFX9__)
#define EACH_MATRIX_LAYOUT(kernels) kernels(, mfma_layout)
#elif defined(__GFX11__)
#define EACH_MATRIX_LAYOUT(kernels) kernels(, wmma11_layout)
#elif defined(__GFX12__)
#define EACH_MATRIX_LAYOUT(kernels) kernels(, wmma12_layout)
#else
#define EACH_MATRIX_LAYOUT(kernels)
#endif

#endif
