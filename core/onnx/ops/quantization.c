/* Linear quantisation, and products of quantised tensors. Products sum exactly, in i32. */
#include "window.h"

/* Shapes a scale or zero point, of a tensor or of one of its axes, to broadcast against it. */
static ty_value per_axis(onnx_call *call, ty_value parameter, int64_t axis, uint32_t rank) {
    if (elements_of(call, parameter) == 1) {
        return reshape(call, parameter, (onnx_shape){0});
    }
    if (rank_of(call, parameter) > 1) {
        return parameter;
    }
    return along_axis(call, parameter, axis_within(call, axis, rank), rank);
}

/* The same for QuantizeLinear and DequantizeLinear, which may have one for each block. */
static ty_value spread_over(onnx_call *call, ty_value parameter, ty_value x) {
    uint32_t rank = rank_of(call, x);
    if (integer_attribute(call, "block_size", 0) == 0 || rank_of(call, parameter) == 0) {
        return per_axis(call, parameter, integer_attribute(call, "axis", 1), rank);
    }
    int32_t axis = axis_attribute(call, 1, rank);
    parameter = repeat_elements(call, parameter, axis, count_attribute(call, "block_size"));
    return ty_slice(call->graph, parameter, axis, 0, extent_of(call, x, axis), 1);
}

static bool is_all_zeros(onnx_call *call, ty_value value) {
    if (!ty_value_is_constant(call->graph, value) || elements_of(call, value) > MAX_SHAPE_DATA ||
        !ty_dtype_is_integer(dtype_of(call, value))) {
        return false;
    }
    onnx_integers points = read_integers(call, value);
    while (points.count > 0 && points.items[points.count - 1] == 0) {
        points.count--;
    }
    return points.count == 0;
}

/* Symmetric weights have a zero for each channel. As one number, the rewrites can see it. */
static ty_value zero_point_for(onnx_call *call, ty_value x, ty_dtype fallback) {
    ty_value given = optional_input(call, 2);
    if (given != 0 && rank_of(call, given) == 1 && is_all_zeros(call, given)) {
        return ty_number(call->graph, dtype_of(call, given), 0);
    }
    return given != 0 ? spread_over(call, given, x) : ty_number(call->graph, fallback, 0);
}

static ty_value lower_quantize(onnx_call *call) {
    ty_value x = input(call, 0);
    ty_value scale = input(call, 1);
    ty_dtype dtype = dtype_attribute(call, "precision", dtype_of(call, scale));
    dtype = ty_dtype_is_float(dtype) ? dtype : TY_F32;
    ty_value zero_point = zero_point_for(call, x, dtype_attribute(call, "output_dtype", TY_U8));
    scale = spread_over(call, convert(call, scale, dtype), x);
    return ty_quantize(call->graph, convert(call, x, dtype), scale, zero_point);
}

static ty_value lower_dequantize(onnx_call *call) {
    ty_value x = input(call, 0);
    ty_value scale = input(call, 1);
    scale = convert(call, scale, dtype_attribute(call, "output_dtype", dtype_of(call, scale)));
    scale = spread_over(call, scale, x);
    return ty_dequantize(call->graph, x, scale, zero_point_for(call, x, dtype_of(call, x)));
}

static ty_value bound_with_zero(onnx_call *call, ty_value x, ty_combine kind, ty_opcode opcode) {
    uint32_t axes = trailing_axes(0, rank_of(call, x));
    x = axes != 0 ? remove_axes(call, ty_reduce(call->graph, kind, x, axes), axes) : x;
    return with_number(call, opcode, x, 0);
}

static ty_value lower_dynamic_quantize(onnx_call *call) {
    ty_graph *graph = call->graph;
    ty_value x = input(call, 0);
    ty_value highest = bound_with_zero(call, x, TY_COMBINE_MAX, TY_EXPR_MAX);
    ty_value lowest = bound_with_zero(call, x, TY_COMBINE_MIN, TY_EXPR_MIN);
    ty_value scale = with_number(call, TY_EXPR_DIV, ty_sub(graph, highest, lowest), UINT8_MAX);
    scale = keep_where(call, convert(call, scale, TY_BOOL), scale, 1);
    ty_value offset = ty_unary(graph, TY_EXPR_NEG, ty_div(graph, lowest, scale));
    ty_value zero_point = convert(call, ty_unary(graph, TY_EXPR_ROUND, offset), TY_U8);
    set_output(call, 1, scale);
    set_output(call, 2, zero_point);
    return ty_quantize(graph, x, scale, zero_point);
}

/* One input less its zero point, in i32. `axis` is the one that may have many zero points. */
static ty_value centred(onnx_call *call, uint32_t position, uint32_t zero_position, int64_t axis) {
    ty_value x = convert(call, input(call, position), TY_I32);
    ty_value zero_point = convert(call, optional_input(call, zero_position), TY_I32);
    if (zero_point == 0) {
        return x;
    }
    return ty_sub(call->graph, x, per_axis(call, zero_point, axis, rank_of(call, x)));
}

static ty_value lower_integer_matmul(onnx_call *call) {
    ty_value left = centred(call, 0, 2, -2);
    return ty_matmul(call->graph, left, centred(call, 1, 3, -1));
}

static ty_value lower_integer_conv(onnx_call *call) {
    ty_value x = centred(call, 0, 2, 1);
    return convolve(call, x, centred(call, 1, 3, 0), 0);
}

/* The QLinear ops take a tensor, a scale and a zero point for each operand, and then the output's
   scale and zero point. The axes are those of the sums along which each operand's scale varies. */
static ty_value requantize(onnx_call *call, ty_value sums, int64_t left_axis, int64_t right_axis) {
    ty_graph *graph = call->graph;
    uint32_t rank = rank_of(call, sums);
    ty_value left = per_axis(call, convert(call, input(call, 1), TY_F32), left_axis, rank);
    ty_value right = per_axis(call, convert(call, input(call, 4), TY_F32), right_axis, rank);
    ty_value scale = per_axis(call, convert(call, input(call, 6), TY_F32), left_axis, rank);
    ty_value zero_point = per_axis(call, input(call, 7), left_axis, rank);
    ty_value factor = ty_div(graph, ty_mul(graph, left, right), scale);
    ty_value steps = ty_mul(graph, convert(call, sums, TY_F32), factor);
    return ty_quantize(graph, steps, number_like(call, steps, 1), zero_point);
}

static ty_value lower_quantised_matmul(onnx_call *call) {
    ty_value left = centred(call, 0, 2, -2);
    return requantize(call, ty_matmul(call->graph, left, centred(call, 3, 5, -1)), -2, -1);
}

static ty_value lower_quantised_conv(onnx_call *call) {
    ty_value x = centred(call, 0, 2, 1);
    ty_value weight = centred(call, 3, 5, 0);
    return requantize(call, convolve(call, x, weight, optional_input(call, 8)), 1, 1);
}

const onnx_op quantization_ops[] = {{"ConvInteger", lower_integer_conv, .form = FORM_HEAVY},
                                    {"DequantizeLinear", .lower = lower_dequantize},
                                    {"DynamicQuantizeLinear", .lower = lower_dynamic_quantize},
                                    {"MatMulInteger", lower_integer_matmul, .form = FORM_HEAVY},
                                    {"QLinearConv", lower_quantised_conv, .form = FORM_HEAVY},
                                    {"QLinearMatMul", lower_quantised_matmul, .form = FORM_HEAVY},
                                    {"QuantizeLinear", .lower = lower_quantize},
                                    {0}};
