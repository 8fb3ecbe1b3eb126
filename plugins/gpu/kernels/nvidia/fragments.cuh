/* Tensor-core tiles, for compute capability 7.5 and later. `$$half` becomes f16 or bf16. A line
   that starts with `$$turing` is kept only for 7.5, and one with `$$ampere` only for later ones.

   A tile in shared memory has rows of 128 bytes, whose eight 16-byte units are swizzled by the row,
   as Hopper's copy engine writes them. In an accumulator, lane l holds, for each block of 8
   columns, the columns 2 * (l % 4) and the next, of the rows l / 4 and l / 4 + 8. */
#ifndef TENSORYARD_GPU_FRAGMENTS_CUH
#define TENSORYARD_GPU_FRAGMENTS_CUH

#include "../common.cuh"

constexpr int ROW_BYTES = 128;

DEVICE uint32_t shared_start() {
    return uint32_t(__cvta_generic_to_shared(shared_memory));
}

DEVICE uint32_t swizzled(int row, int unit) {
    return row * ROW_BYTES + ((unit ^ row) & 7) * 16;
}

#define KEEP_BYTES(word)                                                                           \
    "mad.lo.s32 %%kept, %2, 8, -32 * " #word "; max.s32 %%kept, %%kept, 0; bfe.u32 %%word" #word   \
    ", %%word" #word ", 0, %%kept; "

/* Copies `bytes`, at most 16, and fills the rest of the unit with zeros. Turing has no asynchronous
   copy, so there the unit goes through registers. */
DEVICE void copy_unit(uint32_t target, uint64_t source, int bytes) {
    asm volatile(
        "$$ampere cp.async.cg.shared.global [%0], [%1], 16, %2;\n"
        "$$turing { .reg .b32 %%word<4>, %%kept; .reg .pred %%reads; "
        "setp.gt.s32 %%reads, %2, 0; "
        "@%%reads ld.global.v4.b32 {%%word0, %%word1, %%word2, %%word3}, [%1]; " KEEP_BYTES(0)
            KEEP_BYTES(1) KEEP_BYTES(2) KEEP_BYTES(
                3) "st.shared.v4.b32 [%0], {%%word0, %%word1, %%word2, %%word3}; }\n" ::"r"(target),
        "l"(source), "r"(bytes)
        : "memory");
}

DEVICE void commit_copies() {
    asm volatile("$$ampere cp.async.commit_group;\n" ::: "memory");
}

template <int Pending> DEVICE void await_copies() {
    asm volatile("$$ampere cp.async.wait_group %0;\n" ::"n"(Pending) : "memory");
}

/* Four 8 x 8 matrices; lane l gives the address of row l % 8 of matrix l / 8. */
DEVICE void load_matrices(uint32_t (&words)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
}

DEVICE void load_transposed_matrices(uint32_t (&words)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
}

/* 16 rows by 16 of depth, as a left operand. */
DEVICE void load_left(uint32_t (&words)[4], uint32_t tile, int row, int unit) {
    int lane = threadIdx.x % GPU_LANES;
    load_matrices(words, tile + swizzled(row + lane % 16, unit + lane / 16));
}

/* 16 columns, which are rows of the tile, by 16 of depth, as two right operands. */
DEVICE void load_right(uint32_t (&words)[4], uint32_t tile, int row, int unit) {
    int lane = threadIdx.x % GPU_LANES;
    load_matrices(words, tile + swizzled(row + lane % 8 + lane / 16 * 8, unit + lane / 8 % 2));
}

DEVICE void multiply_block(float *sums, const uint32_t (&left)[4], uint32_t low, uint32_t high) {
    asm("$$ampere mma.sync.aligned.m16n8k16.row.col.f32.$$half.$$half.f32 {%0, %1, %2, %3}, "
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};\n"
        "$$turing mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, "
        "{%4, %5}, {%8}, {%0, %1, %2, %3};\n"
        "$$turing mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, "
        "{%6, %7}, {%9}, {%0, %1, %2, %3};\n"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(low), "r"(high));
}

/* Adds a 16 x 16 x 16 product to two neighbouring blocks of an accumulator. */
DEVICE void multiply(float *sums, const uint32_t (&left)[4], const uint32_t (&right)[4]) {
    multiply_block(sums, left, right[0], right[1]);
    multiply_block(sums + 4, left, right[2], right[3]);
}

DEVICE uint32_t pack_halves(float low, float high) {
    uint32_t pair;
    asm("$$ampere cvt.rn.$$halfx2.f32 %0, %1, %2;\n"
        "$$turing { .reg .b16 %%high, %%low; cvt.rn.f16.f32 %%high, %1; cvt.rn.f16.f32 %%low, %2; "
        "mov.b32 %0, {%%low, %%high}; }\n"
        : "=r"(pair)
        : "f"(high), "f"(low));
    return pair;
}

#endif
