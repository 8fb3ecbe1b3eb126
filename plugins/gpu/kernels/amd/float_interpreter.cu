/* Runs the programs of most models: f32 values, few enough to stay in registers, and functions that
   the hardware has. Each instruction is decoded once, by the scalar unit, for four elements of
   every lane. plugins/hip/program.c says which programs these are. */
#include "interpreter.cuh"

constexpr int COUNT = 4;

struct floats {
    float at[COUNT];
};

/* A partial vector's last element stands for those that are missing. */
DEVICE floats read_floats(amd_operand operand, uint64_t address, int64_t step, int count) {
    uint32_t words[COUNT];
    if (operand.is_vector != 0 && operand.dtype == TY_F32) {
        uint4 all = *global<uint4>(address);
        __builtin_memcpy(words, &all, sizeof words);
    } else if (operand.is_vector != 0) {
        uint2 pairs = *global<uint2>(address);
        uint4 all = {pairs.x & 0xffff, pairs.x >> 16, pairs.y & 0xffff, pairs.y >> 16};
        __builtin_memcpy(words, &all, sizeof words);
    } else if (operand.dtype == TY_F32) {
        UNROLL for (int element = 0; element < COUNT; element++) {
            words[element] = *global<uint32_t>(address + min(element, count - 1) * step);
        }
    } else {
        UNROLL for (int element = 0; element < COUNT; element++) {
            words[element] = *global<uint16_t>(address + min(element, count - 1) * step);
        }
    }
    floats values;
    UNROLL for (int element = 0; element < COUNT; element++) {
        values.at[element] = operand.dtype == TY_F32 ? __uint_as_float(words[element])
                                                     : half_to_float(operand.dtype, words[element]);
    }
    return values;
}

DEVICE void write_floats(amd_operand operand, uint64_t address, int64_t step, int count,
                         floats values) {
    const float *at = values.at;
    auto pair = [&](float low, float high) {
        return float_to_half(operand.dtype, low) | float_to_half(operand.dtype, high) << 16;
    };
    if (operand.is_vector == 0) {
        NO_UNROLL for (; count > 0; count--, address += step) {
            store(address, operand.dtype, 0, at[0]);
            values = {{at[1], at[2], at[3], 0}};
        }
    } else if (operand.dtype == TY_F32) {
        *global<float4>(address) = {at[0], at[1], at[2], at[3]};
    } else {
        *global<uint2>(address) = {pair(at[0], at[1]), pair(at[2], at[3])};
    }
}

/* Near zero the usual forms cancel, so Taylor series take over. */
DEVICE float single_tanh(float x) {
    float square = x * x;
    float near = x * (1 + square * (-1.0f / 3 + square * (2.0f / 15 - square * (17.0f / 315))));
    return square < 0.04f ? near : copysignf(2 * logistic(2 * fabsf(x)) - 1, x);
}

DEVICE float single_erf(float x) {
    float square = x * x;
    float series =
        1.0f / 10 + square * (-1.0f / 42 + square * (1.0f / 216 - square * (1.0f / 1320)));
    float near = 1.12837917f * x * (1 + square * (-1.0f / 3 + square * series));
    return square < 0.25f ? near : copysignf(1 - 2 * normal_tail(x * 1.41421356f), x);
}

#define FLOAT_CASE(name, formula)                                                                  \
    case TY_EXPR_##name:                                                                           \
        UNROLL for (int element = 0; element < COUNT; element++) {                                 \
            float x = first.at[element];                                                           \
            [[maybe_unused]] float y = second.at[element];                                         \
            first.at[element] = (formula);                                                         \
        }                                                                                          \
        break;

/* A bool is 0 or 1. */
DEVICE floats apply_to_floats(const amd_instruction &instruction, floats first, floats second) {
    ty_dtype half = ty_dtype(instruction.immediate);
    switch (instruction.opcode) {
        FLOAT_CASE(CAST, half == TY_F32 ? x : half_to_float(half, float_to_half(half, x)))
        FLOAT_CASE(ADD, x + y)
        FLOAT_CASE(SUB, x - y)
        FLOAT_CASE(MUL, x * y)
        FLOAT_CASE(DIV, x / y)
        FLOAT_CASE(MAX, larger_or_nan(x, y))
        FLOAT_CASE(MIN, smaller_or_nan(x, y))
        FLOAT_CASE(EQUAL, x == y)
        FLOAT_CASE(LESS, x < y)
        FLOAT_CASE(LESS_EQUAL, x <= y)
        FLOAT_CASE(NEG, -x)
        FLOAT_CASE(ABS, fabsf(x))
        FLOAT_CASE(SQRT, sqrtf(x))
        FLOAT_CASE(RSQRT, rsqrtf(x))
        FLOAT_CASE(EXP, single_exp(x))
        FLOAT_CASE(TANH, single_tanh(x))
        FLOAT_CASE(ERF, single_erf(x))
        FLOAT_CASE(SIGMOID, logistic(x))
        FLOAT_CASE(GELU, gelu(x))
        FLOAT_CASE(GELU_TANH, gelu_tanh(x))
        FLOAT_CASE(SILU, x * logistic(x))
    }
    return first;
}

/* Slots are chosen by selects, since an index would put them in memory. */
struct float_slots {
    floats all[AMD_FLOAT_SLOTS] = {};

    static METHOD void take_if(bool condition, floats &target, floats source) {
        UNROLL for (int element = 0; element < COUNT; element++) {
            float kept = target.at[element];
            float taken = source.at[element];
            target.at[element] = condition ? taken : kept;
        }
    }

    METHOD floats read(uint32_t slot) const {
        floats values = all[0];
        UNROLL for (uint32_t each = 1; each < AMD_FLOAT_SLOTS; each++) {
            take_if(each == slot, values, all[each]);
        }
        return values;
    }

    METHOD void write(uint32_t slot, floats values) {
        UNROLL for (uint32_t each = 0; each < AMD_FLOAT_SLOTS; each++) {
            take_if(each == slot, all[each], values);
        }
    }
};

SUBROUTINE void run_floats(uint64_t parameters, int64_t row, int64_t column, float4 results) {
    const amd_program &program = parameters_at<amd_parameters>(parameters).program;
    int count = int(min(int64_t(min(program.width, COUNT)), int64_t(program.words[0]) - column));
    float_slots slots;
    floats values = {};
    NO_UNROLL for (uint32_t index = 0; index < program.length; index++) {
        const amd_instruction &instruction = program.code[index];
        if (instruction.opcode == TY_EXPR_INPUT) {
            amd_operand operand = program.operands[instruction.immediate];
            values = read_floats(operand, operand_address(program, operand, row, column),
                                 column_step(program, operand), count);
        } else if (instruction.opcode == TY_EXPR_RESULT) {
            values = {{results.x, results.y, results.z, results.w}};
        } else if (instruction.opcode == TY_EXPR_CONSTANT) {
            UNROLL for (float &value : values.at) {
                value = __uint_as_float(uint32_t(instruction.immediate));
            }
        } else if (instruction.opcode == TY_EXPR_SELECT) {
            floats conditions = slots.read(instruction.first);
            floats chosen = slots.read(instruction.second);
            values = slots.read(instruction.third);
            UNROLL for (int element = 0; element < COUNT; element++) {
                if (conditions.at[element] != 0) {
                    values.at[element] = chosen.at[element];
                }
            }
        } else {
            values = apply_to_floats(instruction, slots.read(instruction.first),
                                     slots.read(instruction.second));
        }
        slots.write(instruction.target, values);
    }
    amd_operand output = program.operands[0];
    write_floats(output, operand_address(program, output, row, column),
                 column_step(program, output), count, values);
}
