#include "values.h"

onnx_shape shape_of(onnx_call *call, ty_value x) {
    task_check(call->task, ty_graph_status(call->graph, call->task->error));
    if (x == 0) {
        fail_invalid(call, "an input is missing");
    }
    onnx_shape shape = {.rank = ty_value_rank(call->graph, x)};
    for (uint32_t axis = 0; axis < shape.rank; axis++) {
        shape.extents[axis] = ty_value_shape(call->graph, x)[axis];
    }
    return shape;
}

onnx_shape ranked_shape(onnx_call *call, ty_value x, uint32_t lowest, uint32_t highest) {
    onnx_shape shape = shape_of(call, x);
    if (shape.rank < lowest || shape.rank > highest) {
        fail_invalid(call, "an input has shape %s, and needs a rank of at %s %u",
                     ty_shape_text(shape.rank, shape.extents).text,
                     shape.rank < lowest ? "least" : "most",
                     shape.rank < lowest ? lowest : highest);
    }
    return shape;
}

ty_dtype dtype_of(onnx_call *call, ty_value x) {
    (void)shape_of(call, x);
    return ty_value_dtype(call->graph, x);
}

uint32_t rank_of(onnx_call *call, ty_value x) {
    return shape_of(call, x).rank;
}

int64_t extent_of(onnx_call *call, ty_value x, int32_t axis) {
    onnx_shape shape = shape_of(call, x);
    return shape.extents[axis_within(call, axis, shape.rank)];
}

int64_t elements_of(onnx_call *call, ty_value x) {
    onnx_shape shape = shape_of(call, x);
    return extent_product(shape, 0, shape.rank);
}

int64_t extent_product(onnx_shape shape, uint32_t begin, uint32_t end) {
    int64_t product = 1;
    for (uint32_t axis = begin; axis < end; axis++) {
        product *= shape.extents[axis];
    }
    return product;
}

void shape_append(onnx_call *call, onnx_shape *shape, int64_t extent) {
    if (shape->rank == TY_MAX_RANK) {
        fail_unsupported(call, "it needs a rank above the limit of %d", TY_MAX_RANK);
    }
    shape->extents[shape->rank++] = extent;
}

void shape_extend(onnx_call *call, onnx_shape *shape, onnx_shape other, uint32_t begin,
                  uint32_t end) {
    for (uint32_t axis = begin; axis < end; axis++) {
        shape_append(call, shape, other.extents[axis]);
    }
}

onnx_shape shape_from(onnx_call *call, onnx_integers extents) {
    onnx_shape shape = {0};
    for (uint32_t i = 0; i < extents.count; i++) {
        shape_append(call, &shape, extents.items[i]);
    }
    return shape;
}

int32_t axis_within(onnx_call *call, int64_t axis, uint32_t rank) {
    if (axis < -(int64_t)rank || axis >= (int64_t)rank) {
        fail_invalid(call, "there is no axis %" PRId64 " at rank %u", axis, rank);
    }
    return (int32_t)(axis < 0 ? axis + rank : axis);
}

uint32_t axis_mask(onnx_call *call, onnx_integers axes, uint32_t rank) {
    if (rank > TY_MAX_RANK) {
        fail_unsupported(call, "it needs rank %u; the limit is %d", rank, TY_MAX_RANK);
    }
    uint32_t mask = 0;
    for (uint32_t i = 0; i < axes.count; i++) {
        mask |= 1U << axis_within(call, axes.items[i], rank);
    }
    return mask;
}

onnx_integers axes_or_all(onnx_call *call, onnx_integers axes, uint32_t rank) {
    if ((uint32_t)__builtin_popcount(axis_mask(call, axes, rank)) != axes.count) {
        fail_invalid(call, "an axis is listed twice");
    }
    onnx_integers result = {scratch(call, rank, sizeof(int64_t)),
                            axes.count > 0 ? axes.count : rank};
    for (uint32_t i = 0; i < result.count; i++) {
        result.items[i] = axes.count > 0 ? axis_within(call, axes.items[i], rank) : (int64_t)i;
    }
    return result;
}

uint32_t trailing_axes(uint32_t first, uint32_t rank) {
    return ((1U << rank) - 1) >> first << first;
}

int64_t exact_quotient(onnx_call *call, int64_t extent, int64_t parts) {
    if (parts < 1 || extent % parts != 0) {
        fail_invalid(call, "an extent of %" PRId64 " does not divide by %" PRId64, extent, parts);
    }
    return extent / parts;
}

int64_t clamp_integer(int64_t value, int64_t lowest, int64_t highest) {
    value = value < lowest ? lowest : value;
    return value > highest ? highest : value;
}

static bool has_shape(onnx_call *call, ty_value x, onnx_shape shape) {
    onnx_shape actual = shape_of(call, x);
    return actual.rank == shape.rank &&
           memcmp(actual.extents, shape.extents, shape.rank * sizeof(int64_t)) == 0;
}

ty_value reshape(onnx_call *call, ty_value x, onnx_shape shape) {
    return has_shape(call, x, shape) ? x : ty_reshape(call->graph, x, shape.rank, shape.extents);
}

ty_value broadcast(onnx_call *call, ty_value x, onnx_shape shape) {
    return has_shape(call, x, shape) ? x : ty_broadcast(call->graph, x, shape.rank, shape.extents);
}

ty_value remove_axes(onnx_call *call, ty_value x, uint32_t axes) {
    onnx_shape shape = shape_of(call, x);
    onnx_shape result = {0};
    for (uint32_t axis = 0; axis < shape.rank; axis++) {
        if ((axes >> axis & 1) == 0) {
            shape_append(call, &result, shape.extents[axis]);
        } else if (shape.extents[axis] != 1) {
            fail_invalid(call, "axis %u of %s cannot be dropped", axis,
                         ty_shape_text(shape.rank, shape.extents).text);
        }
    }
    return reshape(call, x, result);
}

/* Puts one axis in place of the axes [begin, end). */
static ty_value replace_axes(onnx_call *call, ty_value x, int32_t begin, int32_t end,
                             int64_t extent) {
    onnx_shape shape = shape_of(call, x);
    onnx_shape result = {0};
    shape_extend(call, &result, shape, 0, (uint32_t)begin);
    shape_append(call, &result, extent);
    shape_extend(call, &result, shape, (uint32_t)end, shape.rank);
    return reshape(call, x, result);
}

ty_value insert_axis(onnx_call *call, ty_value x, int32_t axis) {
    axis = axis_within(call, axis, rank_of(call, x) + 1);
    return replace_axes(call, x, axis, axis, 1);
}

ty_value move_axis(onnx_call *call, ty_value x, int32_t from, int32_t to) {
    uint32_t rank = rank_of(call, x);
    from = axis_within(call, from, rank);
    to = axis_within(call, to, rank);
    int32_t order[TY_MAX_RANK] = {0};
    for (int32_t axis = 0, next = 0; axis < (int32_t)rank; axis++) {
        next += next == from;
        order[axis] = axis == to ? from : next++;
    }
    return from == to ? x : ty_permute(call->graph, x, order);
}

ty_value take(onnx_call *call, ty_value x, int32_t axis, int64_t position) {
    axis = axis_within(call, axis, rank_of(call, x));
    return remove_axes(call, ty_slice(call->graph, x, axis, position, 1, 1), 1U << axis);
}

ty_value along_axis(onnx_call *call, ty_value vector, int32_t axis, uint32_t rank) {
    onnx_shape shape = SHAPE(elements_of(call, vector));
    for (uint32_t later = (uint32_t)axis_within(call, axis, rank) + 1; later < rank; later++) {
        shape_append(call, &shape, 1);
    }
    return reshape(call, vector, shape);
}

ty_value positions(onnx_call *call, int64_t count, int32_t axis, uint32_t rank) {
    return along_axis(call, ty_iota(call->graph, count), axis, rank);
}

ty_value repeat_elements(onnx_call *call, ty_value x, int32_t axis, int64_t times) {
    if (times == 1) {
        return x;
    }
    int64_t extent = extent_of(call, x, axis);
    ty_value spread = insert_axis(call, x, axis + 1);
    onnx_shape shape = shape_of(call, spread);
    shape.extents[axis + 1] = times;
    return replace_axes(call, broadcast(call, spread, shape), axis, axis + 2, extent * times);
}

ty_value join(onnx_call *call, ty_value first, ty_value second, int32_t axis) {
    return ty_concat(call->graph, 2, (ty_value[]){first, second}, axis);
}

ty_value *split_axis(onnx_call *call, ty_value x, int32_t axis, onnx_integers sizes) {
    int64_t extent = extent_of(call, x, axis);
    ty_value *parts = scratch(call, sizes.count, sizeof *parts);
    int64_t begin = 0;
    for (uint32_t i = 0; i < sizes.count; i++) {
        int64_t size = sizes.items[i];
        parts[i] = ty_slice(call->graph, x, axis, size != 0 ? begin : 0, size, 1);
        begin += size;
    }
    if (begin != extent) {
        fail_invalid(call, "the parts add up to %" PRId64 ", and the axis has %" PRId64, begin,
                     extent);
    }
    return parts;
}

ty_value stack(onnx_call *call, ty_value *values, int64_t count, int32_t axis) {
    if (count == 0) {
        fail_unsupported(call, "the shape of an output of zero steps is not known");
    }
    for (int64_t i = 0; i < count; i++) {
        values[i] = insert_axis(call, values[i], axis);
    }
    return ty_concat(call->graph, (uint32_t)count, values, axis);
}

ty_value pad_axis(onnx_call *call, ty_value x, int32_t axis, int64_t before, int64_t after,
                  double number) {
    axis = axis_within(call, axis, rank_of(call, x));
    ty_pad_attributes pad = {.mode = TY_PAD_CONSTANT};
    pad.begin[axis] = before > 0 ? before : 0;
    pad.end[axis] = after > 0 ? after : 0;
    int64_t extent = extent_of(call, x, axis) + before + after;
    if (before > 0 || after > 0) {
        ty_dtype dtype = dtype_of(call, x);
        task_check(call->task,
                   ty_value_read(call->graph, number_like(call, x, number), dtype, pad.value,
                                 (uint64_t)ty_dtype_bytes(dtype, 1), call->task->error));
        x = ty_pad(call->graph, x, &pad);
    }
    if (before < 0 || after < 0) {
        x = ty_slice(call->graph, x, axis, pad.begin[axis] - before, extent, 1);
    }
    return x;
}

ty_value integer_vector(onnx_call *call, const int64_t *items, int64_t count) {
    return ty_constant(call->graph, TY_I64, 1, &count, items);
}

ty_value real_vector(onnx_call *call, ty_dtype dtype, const double *items, int64_t count) {
    return convert(call, ty_constant(call->graph, TY_F64, 1, &count, items), dtype);
}

ty_value filled(onnx_call *call, ty_dtype dtype, onnx_shape shape, double number) {
    return broadcast(call, ty_number(call->graph, dtype, number), shape);
}

ty_value number_like(onnx_call *call, ty_value x, double number) {
    return ty_number(call->graph, dtype_of(call, x), number);
}

ty_value with_number(onnx_call *call, ty_opcode opcode, ty_value x, double number) {
    return ty_binary(call->graph, opcode, x, number_like(call, x, number));
}

ty_value number_with(onnx_call *call, ty_opcode opcode, double number, ty_value x) {
    return ty_binary(call->graph, opcode, number_like(call, x, number), x);
}

ty_value affine(onnx_call *call, ty_value x, double factor, double offset) {
    x = factor != 1 ? with_number(call, TY_EXPR_MUL, x, factor) : x;
    return offset != 0 ? with_number(call, TY_EXPR_ADD, x, offset) : x;
}

ty_value clamp(onnx_call *call, ty_value x, double lowest, double highest) {
    return with_number(call, TY_EXPR_MIN, with_number(call, TY_EXPR_MAX, x, lowest), highest);
}

ty_value keep_where(onnx_call *call, ty_value condition, ty_value x, double number) {
    return ty_select(call->graph, condition, x, number_like(call, x, number));
}

ty_value convert(onnx_call *call, ty_value x, ty_dtype dtype) {
    return x == 0 || dtype_of(call, x) == dtype ? x : ty_cast(call->graph, x, dtype);
}

ty_value convert_like(onnx_call *call, ty_value x, ty_value other) {
    return convert(call, x, dtype_of(call, other));
}

ty_value widen(onnx_call *call, ty_value x) {
    ty_dtype dtype = ty_value_dtype(call->graph, x);
    return dtype == TY_F16 || dtype == TY_BF16 ? ty_cast(call->graph, x, TY_F32) : x;
}
