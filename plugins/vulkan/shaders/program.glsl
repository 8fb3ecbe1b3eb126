// Expression programs. The instructions are specialisation constants, so the driver unrolls the
// loop over them into straight code. Opcodes and types that the program lacks fall away before it
// does, which keeps compiling quick.
#include "functions.glsl"

// The permanent numbers of tensoryard/ops.h.
const uint INPUT = 1, CONSTANT = 2, RESULT = 3, CAST = 6, SELECT = 7;
const uint ADD = 16, SUB = 17, MUL = 18, DIV = 19, REM = 20, MOD = 21, POW = 22, MAX = 23, MIN = 24;
const uint EQUAL = 32, LESS = 33, LESS_EQUAL = 34, AND = 40, OR = 41, XOR = 42, NOT = 43;
const uint SHIFT_LEFT = 44, SHIFT_RIGHT = 45, NEG = 48, ABS = 49, SIGN = 50;
const uint FLOOR = 64, CEIL = 65, ROUND = 66, SQRT = 67, RSQRT = 68, EXP = 69, LOG = 70, SIN = 71;
const uint COS = 72, ATAN = 73, TANH = 74, ERF = 75, SIGMOID = 76, GELU = 77, GELU_TANH = 78;
const uint SILU = 79, REAL = 96, IMAGINARY = 97, COMPLEX = 98;

layout(constant_id = ID_PROGRAM_LENGTH) const uint PROGRAM_LENGTH = 1;
layout(constant_id = ID_PROGRAM_TYPE) const uint PROGRAM_TYPE = F32;
layout(constant_id = ID_REGISTER_TYPES) const uint REGISTER_TYPES = 0;
layout(constant_id = ID_OPCODES) const uint OPCODES_0 = 0;
layout(constant_id = ID_OPCODES + 1) const uint OPCODES_1 = 0;
layout(constant_id = ID_OPCODES + 2) const uint OPCODES_2 = 0;
layout(constant_id = ID_OPCODES + 3) const uint OPCODES_3 = 0;
const bool HAS_INTEGERS = (REGISTER_TYPES & ~(1u << F32 | 1u << C64)) != 0;

#define DECLARE_INSTRUCTION(high, low)                                                             \
    layout(constant_id = ID_PROGRAM + 24 * high + 3 * low) const uint CODE_##high##low = 0;        \
    layout(constant_id = ID_PROGRAM + 24 * high + 3 * low + 1) const uint LOW_##high##low = 0;     \
    layout(constant_id = ID_PROGRAM + 24 * high + 3 * low + 2) const uint HIGH_##high##low = 0;
#define LIST_INSTRUCTION(high, low)                                                                \
    program[8 * high + low] = uvec3(CODE_##high##low, LOW_##high##low, HIGH_##high##low);
#define EIGHT(X, high)                                                                             \
    X(high, 0) X(high, 1) X(high, 2) X(high, 3) X(high, 4) X(high, 5) X(high, 6) X(high, 7)
#define SIXTY_FOUR(X)                                                                              \
    EIGHT(X, 0) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4) EIGHT(X, 5) EIGHT(X, 6) EIGHT(X, 7)

SIXTY_FOUR(DECLARE_INSTRUCTION)

#define OPCODE_WORD(name)                                                                          \
    (name < 32 ? OPCODES_0 : name < 64 ? OPCODES_1 : name < 96 ? OPCODES_2 : OPCODES_3)
#define OCCURS(name) ((OPCODE_WORD(name) >> name % 32 & 1) != 0)
#define CASE(name, expression)                                                                     \
    if (OCCURS(name)) { \
 if (opcode == name) { \
 value = expression; \
 } \
    }

float real_modulo(float x, float y) {
    float rest = remainder_of(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

uvec2 real_operation(uint opcode, float x, float y) {
    float value = 0;
    CASE(ADD, x + y)
    CASE(SUB, x - y)
    CASE(MUL, x * y)
    CASE(DIV, divide(x, y))
    CASE(REM, remainder_of(x, y))
    CASE(MOD, real_modulo(x, y))
    CASE(POW, power(x, y))
    CASE(MAX, larger(x, y))
    CASE(MIN, smaller(x, y))
    CASE(NEG, -x)
    CASE(ABS, abs(x))
    CASE(SIGN, is_nan(x) ? x : sign(x))
    CASE(FLOOR, floor(x))
    CASE(CEIL, ceil(x))
    CASE(ROUND, roundEven(x))
    CASE(SQRT, x < 0 ? NOT_A_NUMBER : sqrt(x))
    CASE(RSQRT, x < 0 ? NOT_A_NUMBER : inversesqrt(x))
    CASE(EXP, is_nan(x) ? x : exp(x))
    CASE(LOG, logarithm(x))
    CASE(SIN, cosine_and_sine(x).y)
    CASE(COS, cosine_and_sine(x).x)
    CASE(ATAN, arc_tangent(x))
    CASE(TANH, hyperbolic_tangent(x))
    CASE(ERF, error_function(x))
    CASE(SIGMOID, sigmoid(x))
    CASE(GELU, gelu(x))
    CASE(GELU_TANH, x * sigmoid(x * (1.5957691216 + 0.0713548163 * x * x)))
    CASE(SILU, x * sigmoid(x))
    return from_real(value);
}

uvec2 real_comparison(uint opcode, float x, float y) {
    bool value = false;
    CASE(EQUAL, x == y)
    CASE(LESS, x < y)
    CASE(LESS_EQUAL, x <= y)
    return uvec2(value && !is_nan(x) && !is_nan(y), 0);
}

// On magnitudes, since GLSL leaves the signed corner cases undefined.
int64_t quotient(uint type, int64_t x, int64_t y) {
    bool x_negative = type != U64 && x < 0;
    bool y_negative = type != U64 && y < 0;
    uint64_t divisor = y == 0 ? 1 : uint64_t(y_negative ? -y : y);
    int64_t magnitude = int64_t(uint64_t(x_negative ? -x : x) / divisor);
    return y == 0 ? 0 : x_negative != y_negative ? -magnitude : magnitude;
}

int64_t integer_remainder(uint type, int64_t x, int64_t y, bool divisor_sign) {
    int64_t rest = y == 0 ? 0 : x - quotient(type, x, y) * y;
    return divisor_sign && type != U64 && rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

int64_t integer_power(uint type, int64_t base, int64_t exponent) {
    if (type != U64 && exponent < 0 && base != 1 && base != -1) {
        return 0;
    }
    int64_t product = 1;
    for (uint64_t bits = uint64_t(exponent); bits != 0; bits >>= 1) {
        product *= (bits & 1) != 0 ? base : 1;
        base *= base;
    }
    return product;
}

uvec2 integer_operation(uint opcode, uint type, uvec2 left, uvec2 right) {
    int64_t x = integer_of(left);
    int64_t y = integer_of(right);
    bool negative = type != U64 && x < 0;
    bool shifts_out = right.y != 0 || right.x >= (type == I32 ? 32 : 64);
    int64_t value = 0;
    CASE(ADD, x + y)
    CASE(SUB, x - y)
    CASE(MUL, x * y)
    CASE(DIV, quotient(type, x, y))
    CASE(REM, integer_remainder(type, x, y, false))
    CASE(MOD, integer_remainder(type, x, y, true))
    CASE(POW, integer_power(type, x, y))
    CASE(MAX, integer_less(type, left, right) ? y : x)
    CASE(MIN, integer_less(type, left, right) ? x : y)
    CASE(EQUAL, int64_t(x == y))
    CASE(LESS, int64_t(integer_less(type, left, right)))
    CASE(LESS_EQUAL, int64_t(!integer_less(type, right, left)))
    CASE(AND, x & y)
    CASE(OR, x | y)
    CASE(XOR, x ^ y)
    CASE(NOT, type == BOOL ? x ^ 1 : ~x)
    CASE(SHIFT_LEFT, shifts_out ? 0 : x << right.x)
    CASE(SHIFT_RIGHT, shifts_out ? -int64_t(negative)
                      : negative ? x >> right.x
                                 : int64_t(uint64_t(x) >> right.x))
    CASE(NEG, -x)
    CASE(ABS, negative ? -x : x)
    CASE(SIGN, negative ? -1 : int64_t(x != 0))
    return type == I32 ? widen(I32, from_integer(value)) : from_integer(value);
}

uvec2 saturate(uint type, float real) {
    float limit = uintBitsToFloat((127 + size_of(type) * 8 - (type <= I64 ? 1 : 0)) << 23);
    if (is_nan(real)) {
        return uvec2(0);
    }
    if (real >= limit || real <= (type <= I64 ? -limit : 0)) {
        return identity(real > 0 ? COMBINE_MIN : COMBINE_MAX, type);
    }
    return type == U64 ? unpackUint2x32(uint64_t(real)) : from_integer(int64_t(real));
}

// From a register type to an element type, but for the rounding or wrapping that `narrow` does.
uvec2 convert(uvec2 value, uint from, uint to) {
    if (from == C64 || (from == F32 && is_float(to))) {
        return value;
    }
    if (to == BOOL) {
        return uvec2(from == F32 ? value.x << 1 != 0 : value != uvec2(0), 0);
    }
    if (from == F32) {
        return saturate(to, real_of(value));
    }
    if (is_float(to)) {
        return from_real(from == U64   ? float(packUint2x32(value))
                         : from == I64 ? float(integer_of(value))
                                       : float(int(value.x)));
    }
    return value;
}

// Drivers fold a pack and an unpack away, so a cast to f16 rounds by hand.
uvec2 cast_value(uvec2 value, uint from, uint to) {
    if (HAS_INTEGERS) {
        value = convert(value, from, to);
    }
    return widen(to, to == F16 ? uvec2(rounded_half_bits(real_of(value)), 0) : narrow(to, value));
}

uvec2 arguments[INPUT_SLOTS];

uvec2 execute(uvec3 instruction, uvec2 first, uvec2 second, uvec2 third, Number result) {
    uint opcode = instruction.x & 255;
    uint type = (instruction.x >> CODE_TYPE_SHIFT) & 15;
    uvec2 value = uvec2(0);
    if (type == F32) {
        bool compares = opcode >= EQUAL && opcode <= LESS_EQUAL;
        value = compares ? real_comparison(opcode, real_of(first), real_of(second))
                         : real_operation(opcode, real_of(first), real_of(second));
    } else if (HAS_INTEGERS) {
        value = integer_operation(opcode, type, first, second);
    }
    CASE(INPUT, arguments[instruction.y % INPUT_SLOTS])
    CASE(CONSTANT, instruction.yz)
    CASE(RESULT, from_number(result))
    CASE(CAST, cast_value(first, type, instruction.y))
    CASE(SELECT, first.x != 0 ? second : third)
    CASE(REAL, uvec2(first.x, 0))
    CASE(IMAGINARY, uvec2(first.y, 0))
    CASE(COMPLEX, uvec2(first.x, second.x))
    return value;
}

// The value to store, given `arguments`.
uvec2 evaluate(Number result) {
    uvec3 program[64];
    SIXTY_FOUR(LIST_INSTRUCTION)
    uvec2 values[PROGRAM_LENGTH];
    values[0] = uvec2(0);
    [[unroll]] for (uint i = 0; i < PROGRAM_LENGTH; i++) {
        uvec3 instruction = program[i];
        uvec3 shifts = CODE_ARGUMENT_SHIFT + uvec3(0, 1, 2) * CODE_ARGUMENT_BITS;
        uvec3 from = (instruction.xxx >> shifts) & ((1u << CODE_ARGUMENT_BITS) - 1);
        values[i] = execute(instruction, values[from.x], values[from.y], values[from.z], result);
    }
    uvec2 last = values[PROGRAM_LENGTH - 1];
    return HAS_INTEGERS ? convert(last, PROGRAM_TYPE, type_of(SLOT_OUTPUT)) : last;
}

// Runs the program on the lanes from (row, column), and returns what to store there.
Lanes evaluate_lanes(uint row, uint column, Number results[MAX_LANES]) {
    Lanes loaded[INPUT_SLOTS];
    if (INPUT_END != 0) {
    [[unroll]] for (uint slot = FIRST_INPUT; slot < INPUT_END; slot++) {
        loaded[slot] = load_lanes(slot, offset_of(slot, row, column));
    }
}
    Lanes lanes;
    [[unroll]] for (uint lane = 0; lane < LANES; lane++) {
        [[unroll]] for (uint slot = FIRST_INPUT; slot < INPUT_END; slot++) {
            arguments[slot] = loaded[slot].at[lane];
        }
        lanes.at[lane] = evaluate(results[lane]);
    }
    return lanes;
}
