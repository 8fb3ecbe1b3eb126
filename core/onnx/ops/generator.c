/* Ops that make a tensor from attributes, shapes or positions. */
#include "values.h"

#include <math.h>

static ty_value lower_constant(onnx_call *call) {
    const onnx_attribute *value = attribute(call, "value");
    if (value != NULL && value->tensor != NULL) {
        return tensor_value(call, value->tensor);
    }
    if (attribute(call, "value_int") != NULL) {
        int64_t number = integer_attribute(call, "value_int", 0);
        return ty_constant(call->graph, TY_I64, 0, NULL, &number);
    }
    if (attribute(call, "value_float") != NULL) {
        return ty_number(call->graph, TY_F32, real_attribute(call, "value_float", 0));
    }
    if (attribute(call, "value_ints") != NULL) {
        onnx_integers list = integers_attribute(call, "value_ints");
        return integer_vector(call, list.items, list.count);
    }
    value = attribute(call, "value_floats");
    if (value != NULL) {
        return real_vector(call, TY_F32, value->reals.items, value->reals.count);
    }
    if (attribute(call, "value_string") != NULL || attribute(call, "value_strings") != NULL) {
        fail_unsupported(call, "type string is not implemented");
    }
    fail_invalid(call, "it has no value");
}

static ty_value lower_constant_of_shape(onnx_call *call) {
    onnx_shape shape = shape_from(call, read_integers(call, input(call, 0)));
    const onnx_attribute *value = attribute(call, "value");
    if (value == NULL || value->tensor == NULL) {
        return filled(call, TY_F32, shape, 0);
    }
    return broadcast(call, reshape(call, tensor_value(call, value->tensor), (onnx_shape){0}),
                     shape);
}

static int64_t shape_bound(onnx_call *call, const char *name, int64_t fallback, int64_t rank) {
    int64_t bound = integer_attribute(call, name, fallback);
    return clamp_integer(bound < 0 ? bound + rank : bound, 0, rank);
}

static ty_value lower_shape(onnx_call *call) {
    onnx_shape shape = shape_of(call, input(call, 0));
    int64_t begin = shape_bound(call, "start", 0, shape.rank);
    int64_t end = shape_bound(call, "end", shape.rank, shape.rank);
    return integer_vector(call, shape.extents + begin, end > begin ? end - begin : 0);
}

static ty_value lower_size(onnx_call *call) {
    int64_t elements = elements_of(call, input(call, 0));
    return ty_constant(call->graph, TY_I64, 0, NULL, &elements);
}

static ty_value lower_has_element(onnx_call *call) {
    return ty_number(call->graph, TY_BOOL, has_input(call, 0));
}

static ty_value lower_range(onnx_call *call) {
    ty_value start = input(call, 0);
    ty_value limit = input(call, 1);
    ty_value delta = input(call, 2);
    double span = ty_dtype_is_float(dtype_of(call, start))
                      ? read_real(call, limit) - read_real(call, start)
                      : (double)(read_integer(call, limit) - read_integer(call, start));
    /* Rounded as the inputs are, so that 0 to 1 by a float 0.1 has ten steps. */
    double steps = span / read_real(call, delta);
    steps = ceil(dtype_of(call, start) == TY_F32 ? (float)steps : steps);
    if (!isfinite(steps) || steps > 0x1p62) {
        fail_invalid(call, "steps of %g never cover a span of %g", read_real(call, delta), span);
    }
    ty_value first = widen(call, reshape(call, start, (onnx_shape){0}));
    ty_value step = widen(call, reshape(call, delta, (onnx_shape){0}));
    ty_value counts =
        convert_like(call, ty_iota(call->graph, steps > 0 ? (int64_t)steps : 0), step);
    return convert_like(call, ty_add(call->graph, ty_mul(call->graph, counts, step), first), start);
}

/* Each element's column less its row, for the last two axes. */
static ty_value diagonal_numbers(onnx_call *call, ty_value x) {
    ty_value rows = positions(call, extent_of(call, x, -2), 0, 2);
    return ty_sub(call->graph, ty_iota(call->graph, extent_of(call, x, -1)), rows);
}

static ty_value lower_eye_like(onnx_call *call) {
    ty_value x = input(call, 0);
    (void)ranked_shape(call, x, 2, 2);
    double diagonal = (double)integer_attribute(call, "k", 0);
    ty_value ones = with_number(call, TY_EXPR_EQUAL, diagonal_numbers(call, x), diagonal);
    return convert(call, ones, dtype_attribute(call, "dtype", dtype_of(call, x)));
}

static ty_value lower_triangle(onnx_call *call) {
    ty_value x = input(call, 0);
    ty_value numbers = diagonal_numbers(call, x);
    ty_value edge = optional_input(call, 1);
    edge = edge != 0 ? reshape(call, edge, (onnx_shape){0}) : number_like(call, numbers, 0);
    bool upper = flag_attribute(call, "upper", true);
    ty_value kept =
        ty_binary(call->graph, TY_EXPR_LESS_EQUAL, upper ? edge : numbers, upper ? numbers : edge);
    return keep_where(call, kept, x, 0);
}

static ty_value lower_one_hot(onnx_call *call) {
    ty_graph *graph = call->graph;
    ty_value indices = convert(call, input(call, 0), TY_I64);
    int64_t depth = read_integer(call, input(call, 1));
    ty_value values = reshape(call, input(call, 2), SHAPE(2));
    uint32_t rank = rank_of(call, indices) + 1;
    int32_t axis = axis_attribute(call, -1, rank);
    ty_value negative = with_number(call, TY_EXPR_LESS, indices, 0);
    indices = ty_select(graph, negative, affine(call, indices, 1, (double)depth), indices);
    indices = insert_axis(call, indices, axis);
    ty_value hot = ty_binary(graph, TY_EXPR_EQUAL, indices, positions(call, depth, axis, rank));
    ty_value off = take(call, values, 0, 0);
    return ty_select(graph, hot, take(call, values, 0, 1), off);
}

const onnx_op generator_ops[] = {{"Constant", .lower = lower_constant},
                                 {"ConstantOfShape", lower_constant_of_shape, .reads = INPUT(0)},
                                 {"EyeLike", lower_eye_like, .ignores = INPUT(0)},
                                 {"OneHot", lower_one_hot, .reads = INPUT(1)},
                                 {"OptionalHasElement", lower_has_element, .ignores = INPUT(0)},
                                 {"Range", lower_range, .reads = INPUT(0) | INPUT(1) | INPUT(2)},
                                 {"Shape", lower_shape, .ignores = INPUT(0)},
                                 {"Size", lower_size, .ignores = INPUT(0)},
                                 {"Trilu", .lower = lower_triangle},
                                 {0}};
