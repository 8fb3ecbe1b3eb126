/* Elementwise arithmetic, comparisons and conversions. */
#include "values.h"

#include <math.h>

static ty_value lower_unary(onnx_call *call) {
    return ty_unary(call->graph, call->variant, input(call, 0));
}

static ty_value lower_binary(onnx_call *call) {
    ty_value left = input(call, 0);
    return ty_binary(call->graph, call->variant, left, input(call, 1));
}

static ty_value lower_swapped(onnx_call *call) {
    ty_value right = input(call, 0);
    return ty_binary(call->graph, call->variant, input(call, 1), right);
}

static ty_value lower_variadic(onnx_call *call) {
    ty_value result = input(call, 0);
    for (uint32_t i = 1; i < input_count(call); i++) {
        result = ty_binary(call->graph, call->variant, result, input(call, i));
    }
    return result;
}

static ty_value lower_mean(onnx_call *call) {
    return with_number(call, TY_EXPR_DIV, lower_variadic(call), input_count(call));
}

static ty_value lower_pow(onnx_call *call) {
    ty_value base = input(call, 0);
    ty_value exponent = input(call, 1);
    ty_dtype dtype = dtype_of(call, base);
    /* In f32 a whole power could fall just short, and be truncated. */
    if (!ty_dtype_is_float(dtype) && ty_dtype_is_float(dtype_of(call, exponent))) {
        base = convert(call, base, TY_F64);
    } else if (dtype != dtype_of(call, exponent)) {
        base = widen(call, base);
    }
    exponent = convert_like(call, exponent, base);
    return convert(call, ty_binary(call->graph, TY_EXPR_POW, base, exponent), dtype);
}

static ty_value lower_mod(onnx_call *call) {
    call->variant = flag_attribute(call, "fmod", false) ? TY_EXPR_REM : TY_EXPR_MOD;
    return lower_binary(call);
}

static ty_value lower_shift(onnx_call *call) {
    bool left = choice_attribute(call, "direction", CHOICES("LEFT", "RIGHT")) == 0;
    call->variant = left ? TY_EXPR_SHIFT_LEFT : TY_EXPR_SHIFT_RIGHT;
    return lower_binary(call);
}

static ty_value lower_reciprocal(onnx_call *call) {
    return number_with(call, TY_EXPR_DIV, 1, input(call, 0));
}

static ty_value lower_where(onnx_call *call) {
    ty_value condition = input(call, 0);
    ty_value if_true = input(call, 1);
    return ty_select(call->graph, condition, if_true, input(call, 2));
}

static ty_value clip_bound(onnx_call *call, ty_value x, const char *name, uint32_t position) {
    if (attribute(call, name) != NULL) {
        return number_like(call, x, real_attribute(call, name, 0));
    }
    return optional_input(call, position);
}

static ty_value lower_clip(onnx_call *call) {
    ty_value x = input(call, 0);
    ty_value lowest = clip_bound(call, x, "min", 1);
    ty_value highest = clip_bound(call, x, "max", 2);
    x = lowest != 0 ? ty_binary(call->graph, TY_EXPR_MAX, x, lowest) : x;
    return highest != 0 ? ty_binary(call->graph, TY_EXPR_MIN, x, highest) : x;
}

static ty_value lower_is_nan(onnx_call *call) {
    ty_value x = input(call, 0);
    return ty_unary(call->graph, TY_EXPR_NOT, ty_binary(call->graph, TY_EXPR_EQUAL, x, x));
}

static ty_value lower_is_inf(onnx_call *call) {
    ty_value x = input(call, 0);
    bool positive = flag_attribute(call, "detect_positive", true);
    bool negative = flag_attribute(call, "detect_negative", true);
    if (!positive && !negative) {
        return filled(call, TY_BOOL, shape_of(call, x), 0);
    }
    x = positive && negative ? ty_unary(call->graph, TY_EXPR_ABS, x) : x;
    return with_number(call, TY_EXPR_EQUAL, x, positive ? INFINITY : -INFINITY);
}

static ty_value lower_cast(onnx_call *call) {
    return convert(call, input(call, 0), dtype_attribute(call, "to", 0));
}

static ty_value lower_cast_like(onnx_call *call) {
    ty_value x = input(call, 0);
    return convert_like(call, x, input(call, 1));
}

/* Between integers of one width a cast keeps the bits. No op exposes the bits of a float. */
static ty_value lower_bit_cast(onnx_call *call) {
    ty_dtype from = dtype_of(call, input(call, 0));
    ty_dtype to = dtype_attribute(call, "to", 0);
    if (ty_dtype_bytes(from, 1) != ty_dtype_bytes(to, 1)) {
        fail_invalid(call, "%s and %s differ in width", ty_dtype_lookup(from)->name,
                     ty_dtype_lookup(to)->name);
    }
    if (from != to &&
        !((ty_dtype_is_integer(from) || from == TY_BOOL) && ty_dtype_is_integer(to))) {
        fail_unsupported(call, "reading %s as %s is not implemented", ty_dtype_lookup(from)->name,
                         ty_dtype_lookup(to)->name);
    }
    return lower_cast(call);
}

static ty_value lower_identity(onnx_call *call) {
    set_output_item(call, 0, input_item(call, 0));
    return 0;
}

static ty_value lower_dropout(onnx_call *call) {
    ty_value x = input(call, 0);
    ty_value ratio = optional_input(call, 1);
    ty_value training = optional_input(call, 2);
    if (training != 0 && read_integer(call, training) != 0 &&
        (ratio == 0 || read_real(call, ratio) != 0)) {
        fail_unsupported(call, "training mode is random, and is not implemented");
    }
    if (wants_output(call, 1)) {
        ty_dtype dtype = call->opset < 10 ? dtype_of(call, x) : TY_BOOL;
        set_output(call, 1, filled(call, dtype, shape_of(call, x), 1));
    }
    return x;
}

const onnx_op arithmetic_ops[] = {{"Abs", lower_unary, .variant = TY_EXPR_ABS},
                                  {"Add", lower_binary, .variant = TY_EXPR_ADD},
                                  {"And", lower_binary, .variant = TY_EXPR_AND},
                                  {"Atan", lower_unary, .variant = TY_EXPR_ATAN},
                                  {"BitCast", .lower = lower_bit_cast},
                                  {"BitShift", .lower = lower_shift},
                                  {"BitwiseAnd", lower_binary, .variant = TY_EXPR_AND},
                                  {"BitwiseNot", lower_unary, .variant = TY_EXPR_NOT},
                                  {"BitwiseOr", lower_binary, .variant = TY_EXPR_OR},
                                  {"BitwiseXor", lower_binary, .variant = TY_EXPR_XOR},
                                  {"Cast", .lower = lower_cast},
                                  {"CastLike", lower_cast_like, .ignores = INPUT(1)},
                                  {"Ceil", lower_unary, .variant = TY_EXPR_CEIL},
                                  {"Clip", .lower = lower_clip},
                                  {"Cos", lower_unary, .variant = TY_EXPR_COS},
                                  {"Div", lower_binary, .variant = TY_EXPR_DIV},
                                  {"Dropout", lower_dropout, .reads = INPUT(1) | INPUT(2)},
                                  {"Equal", lower_binary, .variant = TY_EXPR_EQUAL},
                                  {"Erf", lower_unary, .variant = TY_EXPR_ERF},
                                  {"Exp", lower_unary, .variant = TY_EXPR_EXP},
                                  {"Floor", lower_unary, .variant = TY_EXPR_FLOOR},
                                  {"Greater", lower_swapped, .variant = TY_EXPR_LESS},
                                  {"GreaterOrEqual", lower_swapped, .variant = TY_EXPR_LESS_EQUAL},
                                  {"Identity", .lower = lower_identity},
                                  {"IsInf", .lower = lower_is_inf},
                                  {"IsNaN", .lower = lower_is_nan},
                                  {"Less", lower_binary, .variant = TY_EXPR_LESS},
                                  {"LessOrEqual", lower_binary, .variant = TY_EXPR_LESS_EQUAL},
                                  {"Log", lower_unary, .variant = TY_EXPR_LOG},
                                  {"Max", lower_variadic, .variant = TY_EXPR_MAX},
                                  {"Mean", lower_mean, .variant = TY_EXPR_ADD},
                                  {"Min", lower_variadic, .variant = TY_EXPR_MIN},
                                  {"Mod", .lower = lower_mod},
                                  {"Mul", lower_binary, .variant = TY_EXPR_MUL},
                                  {"Neg", lower_unary, .variant = TY_EXPR_NEG},
                                  {"Not", lower_unary, .variant = TY_EXPR_NOT},
                                  {"OptionalGetElement", .lower = lower_identity},
                                  {"Or", lower_binary, .variant = TY_EXPR_OR},
                                  {"Pow", .lower = lower_pow},
                                  {"Reciprocal", .lower = lower_reciprocal},
                                  {"Round", lower_unary, .variant = TY_EXPR_ROUND},
                                  {"Sigmoid", lower_unary, .variant = TY_EXPR_SIGMOID},
                                  {"Sign", lower_unary, .variant = TY_EXPR_SIGN},
                                  {"Sin", lower_unary, .variant = TY_EXPR_SIN},
                                  {"Sqrt", lower_unary, .variant = TY_EXPR_SQRT},
                                  {"Sub", lower_binary, .variant = TY_EXPR_SUB},
                                  {"Sum", lower_variadic, .variant = TY_EXPR_ADD},
                                  {"Tanh", lower_unary, .variant = TY_EXPR_TANH},
                                  {"Where", .lower = lower_where},
                                  {"Xor", lower_binary, .variant = TY_EXPR_XOR},
                                  {0}};
