/* Runs any program, for one element. A value is 64 bits: an f32 in the low half, an i32 with its
   sign extended, a bool as 0 or 1. Arithmetic on f32 is done in f64 and rounded. */
#include "double_math.cuh"
#include "interpreter.cuh"

DEVICE bool is_real(ty_dtype dtype) {
    return dtype <= TY_F64;
}

DEVICE double real_of(uint64_t value, ty_dtype type) {
    return type == TY_F32 ? __uint_as_float(uint32_t(value)) : __longlong_as_double(value);
}

DEVICE uint64_t value_of(double real, ty_dtype type) {
    return type == TY_F32 ? __float_as_uint(float(real)) : uint64_t(__double_as_longlong(real));
}

/* ---- Conversions between values and the bits of elements ---- */

DEVICE bool is_signed(ty_dtype dtype) {
    return dtype >= TY_I8 && dtype <= TY_I64;
}

DEVICE int integer_bits(ty_dtype dtype) {
    return 8 << (dtype - TY_I8) % 4;
}

DEVICE uint64_t widen(uint64_t bits, ty_dtype dtype) {
    if (dtype == TY_F16 || dtype == TY_BF16) {
        return __float_as_uint(half_to_float(dtype, uint32_t(bits)));
    }
    if (dtype < TY_I8 || dtype > TY_U64) {
        return dtype == TY_BOOL ? bits != 0 : bits;
    }
    int spare = 64 - integer_bits(dtype);
    return is_signed(dtype) ? uint64_t(int64_t(bits << spare) >> spare) : bits << spare >> spare;
}

DEVICE uint64_t saturate(double real, ty_dtype dtype) {
    int bits = integer_bits(dtype) - is_signed(dtype);
    double above = ldexp(1.0, bits);
    if (!(fabs(real) < above)) {
        uint64_t highest = ~0ull >> (64 - bits);
        return real > 0 ? highest : real < 0 && is_signed(dtype) ? ~highest : 0;
    }
    uint64_t size = uint64_t(fabs(real));
    return real > 0 ? size : is_signed(dtype) ? 0 - size : 0;
}

/* Rounds to odd on the way through f32, so that the two roundings equal one. */
DEVICE uint32_t double_to_half(double real, ty_dtype dtype) {
    float single = float(real);
    uint32_t bits = __float_as_uint(single);
    if (fabsf(single) < infinity() && single != real) {
        bits = (bits - (fabsf(single) > fabs(real))) | 1;
    }
    return float_to_half(dtype, __uint_as_float(bits));
}

DEVICE uint64_t narrow(uint64_t value, ty_dtype type, ty_dtype dtype) {
    if (type == dtype || (!is_real(type) && !is_real(dtype))) {
        return dtype == TY_BOOL ? value != 0 : value;
    }
    double real = is_real(type)    ? real_of(value, type)
                  : type == TY_U64 ? double(value)
                                   : double(int64_t(value));
    if (dtype == TY_F16 || dtype == TY_BF16) {
        return double_to_half(real, dtype);
    }
    return is_real(dtype)     ? value_of(real, dtype)
           : dtype == TY_BOOL ? real != 0
                              : saturate(real, dtype);
}

/* ---- Arithmetic ---- */

/* The functions x / (1 + exp(-u)), and the sigmoid, share one exponential. */
DEVICE double activation(ty_opcode opcode, double x) {
    double u =
        opcode == TY_EXPR_GELU_TANH ? x * (1.5957691216057308 + 0.07135481627260025 * x * x) : x;
    double power = double_exp(opcode == TY_EXPR_EXP ? x : -u);
    return opcode == TY_EXPR_EXP ? power : (opcode == TY_EXPR_SIGMOID ? 1 : x) / (1 + power);
}

/* Inlined, its constants would be lifted out of the loop, and take every kernel's registers. */
SUBROUTINE double apply_to_reals(ty_opcode opcode, double x, double y) {
    switch (opcode) {
    case TY_EXPR_ADD:
        return x + y;
    case TY_EXPR_SUB:
        return x - y;
    case TY_EXPR_MUL:
        return x * y;
    case TY_EXPR_DIV:
        return x / y;
    case TY_EXPR_REM:
    case TY_EXPR_MOD:
        x = double_remainder(x, y);
        return opcode == TY_EXPR_REM ? x : with_divisor_sign(x, y);
    case TY_EXPR_POW:
        return double_pow(x, y);
    case TY_EXPR_MAX:
        return larger_or_nan(x, y);
    case TY_EXPR_MIN:
        return smaller_or_nan(x, y);
    case TY_EXPR_EQUAL:
        return x == y;
    case TY_EXPR_LESS:
        return x < y;
    case TY_EXPR_LESS_EQUAL:
        return x <= y;
    case TY_EXPR_NEG:
        return -x;
    case TY_EXPR_ABS:
        return fabs(x);
    case TY_EXPR_SIGN:
        return x > 0 ? 1 : x < 0 ? -1 : x;
    case TY_EXPR_FLOOR:
        return floor(x);
    case TY_EXPR_CEIL:
        return ceil(x);
    case TY_EXPR_ROUND:
        return rint(x);
    case TY_EXPR_SQRT:
    case TY_EXPR_RSQRT:
        x = sqrt(x);
        return opcode == TY_EXPR_SQRT ? x : 1 / x;
    case TY_EXPR_LOG:
        return double_log(x);
    case TY_EXPR_SIN:
    case TY_EXPR_COS:
        return double_sine(x, opcode == TY_EXPR_COS);
    case TY_EXPR_ATAN:
        return double_atan(x);
    case TY_EXPR_TANH:
        return double_tanh(x);
    case TY_EXPR_ERF:
    case TY_EXPR_GELU:
        y = double_erf(opcode == TY_EXPR_ERF ? x : x * 0.7071067811865476);
        return opcode == TY_EXPR_ERF ? y : x / 2 * (1 + y);
    default:
        return activation(opcode, x);
    }
}

/* One division of sizes serves the quotient and both remainders, of either signedness. */
DEVICE uint64_t divide_integers(ty_opcode opcode, uint64_t x, uint64_t y, bool has_sign) {
    bool negative[] = {has_sign && int64_t(x) < 0, has_sign && int64_t(y) < 0};
    if (y == 0) {
        return 0;
    }
    uint64_t quotient = (negative[0] ? 0 - x : x) / (negative[1] ? 0 - y : y);
    quotient = negative[0] != negative[1] ? 0 - quotient : quotient;
    uint64_t remainder = x - quotient * y;
    if (opcode == TY_EXPR_MOD && has_sign) {
        return with_divisor_sign<int64_t>(remainder, y);
    }
    return opcode == TY_EXPR_DIV ? quotient : remainder;
}

DEVICE uint64_t apply_to_integers(ty_opcode opcode, uint64_t x, uint64_t y, ty_dtype type) {
    bool has_sign = is_signed(type);
    bool less = has_sign ? int64_t(x) < int64_t(y) : x < y;
    bool negative = has_sign && int64_t(x) < 0;
    switch (opcode) {
    case TY_EXPR_ADD:
        return x + y;
    case TY_EXPR_SUB:
        return x - y;
    case TY_EXPR_MUL:
        return x * y;
    case TY_EXPR_POW:
        return has_sign ? uint64_t(integer_power<int64_t>(x, y)) : integer_power(x, y);
    case TY_EXPR_MAX:
        return less ? y : x;
    case TY_EXPR_MIN:
        return less ? x : y;
    case TY_EXPR_EQUAL:
        return x == y;
    case TY_EXPR_LESS:
        return less;
    case TY_EXPR_LESS_EQUAL:
        return less || x == y;
    case TY_EXPR_AND:
        return x & y;
    case TY_EXPR_OR:
        return x | y;
    case TY_EXPR_XOR:
        return x ^ y;
    case TY_EXPR_NOT:
        return type == TY_BOOL ? x ^ 1 : ~x;
    case TY_EXPR_SHIFT_LEFT:
        return y < 64 ? x << y : 0;
    case TY_EXPR_SHIFT_RIGHT:
        x = y < 64 ? (negative ? ~x : x) >> y : 0;
        return negative ? ~x : x;
    case TY_EXPR_NEG:
        return 0 - x;
    case TY_EXPR_ABS:
        return negative ? 0 - x : x;
    case TY_EXPR_SIGN:
        return negative ? ~0ull : x != 0;
    default:
        return divide_integers(opcode, x, y, has_sign);
    }
}

DEVICE uint64_t apply(const amd_instruction &instruction, uint64_t x, uint64_t y) {
    ty_dtype type = instruction.argument_type;
    if (instruction.opcode == TY_EXPR_COMPLEX) {
        return uint32_t(x) | y << 32;
    }
    if (type == TY_C64) {
        return instruction.opcode == TY_EXPR_REAL ? uint32_t(x) : x >> 32;
    }
    if (is_real(type)) {
        double real = apply_to_reals(instruction.opcode, real_of(x, type), real_of(y, type));
        return instruction.type == TY_BOOL ? real != 0 : value_of(real, type);
    }
    uint64_t integer = apply_to_integers(instruction.opcode, x, y, type);
    return instruction.type == TY_I32 ? uint64_t(int32_t(integer)) : integer;
}

/* ---- Running ---- */

/* The unsigned type of an element's size. */
DEVICE ty_dtype bits_type(amd_operand operand) {
    return TY_U8 + 31 - __clz(uint32_t(operand.bytes));
}

SUBROUTINE void run_element(uint64_t parameters, int64_t row, int64_t column, uint64_t result) {
    const amd_program &program = parameters_at<amd_parameters>(parameters).program;
    uint64_t slots[AMD_SLOTS];
    uint64_t value = 0;
    NO_UNROLL for (uint32_t index = 0; index < program.length; index++) {
        const amd_instruction &instruction = program.code[index];
        ty_dtype dtype = ty_dtype(instruction.immediate);
        if (instruction.opcode == TY_EXPR_INPUT) {
            amd_operand operand = program.operands[instruction.immediate];
            value = operand_address(program, operand, row, column);
            if (operand.is_counter == 0) {
                value = widen(load<int64_t>(value, bits_type(operand), 0), operand.dtype);
            }
        } else if (instruction.opcode == TY_EXPR_RESULT) {
            value = instruction.type == TY_I32 ? uint64_t(int32_t(result)) : result;
        } else if (instruction.opcode == TY_EXPR_CONSTANT) {
            value = instruction.immediate;
        } else if (instruction.opcode == TY_EXPR_SELECT) {
            value = slots[slots[instruction.first] != 0 ? instruction.second : instruction.third];
        } else if (instruction.opcode == TY_EXPR_CAST) {
            value =
                widen(narrow(slots[instruction.first], instruction.argument_type, dtype), dtype);
        } else {
            value = apply(instruction, slots[instruction.first], slots[instruction.second]);
        }
        slots[instruction.target] = value;
    }
    amd_operand output = program.operands[0];
    store(operand_address(program, output, row, column), bits_type(output), 0,
          int64_t(narrow(value, program.code[program.length - 1].type, output.dtype)));
}
