/* AMD's matrix instructions for a machine that lacks them, written from the register layouts in
   the instruction set manuals. On the CPU, the whole block must execute each one together. */
#ifndef TENSORYARD_TESTS_HIP_MATRICES_CUH
#define TENSORYARD_TESTS_HIP_MATRICES_CUH

enum matrix_family { CDNA, RDNA3, RDNA4 };

/* Which k a lane's half number `half` holds. */
DEVICE int depth_of(matrix_family family, int lane, int half) {
    return family == CDNA    ? 4 * (lane / 16) + half
           : family == RDNA3 ? half
                             : 8 * (half / 4) + 4 * (lane / 16) + half % 4;
}

/* Which row of the sums a lane's register number `slot` holds. */
DEVICE int row_of(matrix_family family, int lane, int slot) {
    return family == CDNA    ? 4 * (lane / 16) + slot
           : family == RDNA3 ? 2 * slot + lane / 16
                             : 8 * (lane / 16) + slot;
}

/* Read whole, since a race checker's time goes by the count of accesses. */
struct alignas(16) factor_line {
    exchanged_half at[16];
};

SUBROUTINE void multiply_matrices(matrix_family family, bool brain, float *sums, const void *first,
                                  const void *second) {
    __shared__ factor_line factors[8][2][16];
    int lanes = family == CDNA ? 64 : 32;
    int halves = family == CDNA ? 4 : family == RDNA3 ? 16 : 8;
    int lane = machine_thread() % lanes;
    auto own = factors[machine_thread() / lanes];
    const uint16_t *given[] = {static_cast<const uint16_t *>(first),
                               static_cast<const uint16_t *>(second)};
    /* RDNA 3 wants its upper 16 lanes to repeat the lower. */
    bool repeats = family == RDNA3 && lane >= 16;
    bool is_valid = lanes == int(wave_lanes());
    for (int item = 0; !repeats && item < 2 * halves; item++) {
        own[item % 2][lane % 16].at[depth_of(family, lane, item / 2)] =
            exchange_half(given[item % 2][item / 2], brain);
    }
    wave_barrier();
    for (int which = 0; repeats && which < 2; which++) {
        factor_line line = own[which][lane % 16];
        for (int depth = 0; depth < 16; depth++) {
            exchanged_half repeated = exchange_half(given[which][depth], brain);
            exchanged_half original = line.at[depth];
            is_valid &= original == repeated || (original != original && repeated != repeated);
        }
    }
    factor_line column = own[1][lane % 16];
    for (int slot = 0; slot < 256 / lanes; slot++) {
        float sum = is_valid ? sums[slot] : __uint_as_float(0x7fc00000);
        factor_line row = own[0][row_of(family, lane, slot) ^ misplaces_sums()];
        for (int depth = 0; depth < 16; depth++) {
            sum += exchanged_value(row.at[depth], brain) * exchanged_value(column.at[depth], brain);
        }
        sums[slot] = sum;
    }
    wave_barrier();
}

#define MATRIX_INSTRUCTION(name, family)                                                           \
    template <bool Brain, class Operand>                                                           \
    DEVICE void name(float *sums, const Operand &first, const Operand &second) {                   \
        multiply_matrices(family, Brain, sums, &first, &second);                                   \
    }
MATRIX_INSTRUCTION(mfma, CDNA)
MATRIX_INSTRUCTION(wmma11, RDNA3)
MATRIX_INSTRUCTION(wmma12, RDNA4)

/* emulated_kernel_name chooses among these. */
#define EACH_MATRIX_LAYOUT(kernels)                                                                \
    kernels(_mfma, mfma_layout) kernels(_wmma11, wmma11_layout) kernels(_wmma12, wmma12_layout)

#endif
