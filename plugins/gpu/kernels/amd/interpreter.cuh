/* What the two interpreters share. */
#ifndef TENSORYARD_GPU_AMD_INTERPRETER_CUH
#define TENSORYARD_GPU_AMD_INTERPRETER_CUH

#include "../functions.cuh"

/* The bytes from one column to the next. */
DEVICE int64_t column_step(const amd_program &program, amd_operand operand) {
    return (operand.axes & 1) != 0 ? program.words[operand.first_word + 1] : 0;
}

DEVICE uint64_t operand_address(const amd_program &program, amd_operand operand, int64_t row,
                                int64_t column) {
    uint64_t address = program.words[operand.first_word] + column * column_step(program, operand);
    uint32_t word = operand.first_word + 1 + (operand.axes & 1);
    NO_UNROLL for (uint32_t axis = 1; operand.axes >> axis != 0; axis++) {
        int64_t position = row;
        if (axis + 1 < program.rank) {
            position =
                split(row, reinterpret_cast<const gpu_divider &>(program.words[2 * axis - 1]));
        }
        if ((operand.axes >> axis & 1) != 0) {
            address += position * program.words[word++];
        }
    }
    return address;
}

template <class T> DEVICE T larger_or_nan(T x, T y) {
    return x != x || x > y ? x : y;
}

template <class T> DEVICE T smaller_or_nan(T x, T y) {
    return x != x || x < y ? x : y;
}

#endif
