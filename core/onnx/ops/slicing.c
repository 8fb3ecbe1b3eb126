/* Ops that cut or extend axes. */
#include "values.h"

static ty_value slice_axis(onnx_call *call, ty_value x, int32_t axis, int64_t start, int64_t end,
                           int64_t step) {
    if (step == 0) {
        fail_invalid(call, "a step is 0");
    }
    int64_t extent = extent_of(call, x, axis);
    int64_t backward = step < 0;
    start = clamp_integer(start < 0 ? start + extent : start, 0, extent - backward);
    end = clamp_integer(end < 0 ? end + extent : end, -backward, extent - backward);
    int64_t span = backward ? start - end : end - start;
    if (span <= 0) {
        return ty_slice(call->graph, x, axis, 0, 0, 1);
    }
    step = clamp_integer(step, -extent, extent);
    int64_t count = (span - 1) / (backward ? -step : step) + 1;
    return ty_slice(call->graph, x, axis, start, count, count > 1 ? step : 1);
}

static ty_value lower_slice(onnx_call *call) {
    ty_value x = input(call, 0);
    onnx_integers starts = integers_argument(call, "starts", 1);
    onnx_integers ends = integers_argument(call, "ends", 2);
    onnx_integers axes = integers_argument(call, "axes", 3);
    onnx_integers steps = read_integers(call, optional_input(call, 4));
    expect_count(call, "ends", ends.count, starts.count);
    expect_count(call, "axes", axes.count, axes.count > 0 ? starts.count : 0);
    expect_count(call, "steps", steps.count, steps.count > 0 ? starts.count : 0);
    axes = axes_or_all(call, axes, rank_of(call, x));
    for (uint32_t i = 0; i < starts.count; i++) {
        int32_t axis = (int32_t)axes.items[axis_within(call, i, axes.count)];
        x = slice_axis(call, x, axis, starts.items[i], ends.items[i],
                       steps.count > 0 ? steps.items[i] : 1);
    }
    return x;
}

static ty_value lower_split(onnx_call *call) {
    ty_value x = input(call, 0);
    int32_t axis = axis_attribute(call, 0, rank_of(call, x));
    int64_t extent = extent_of(call, x, axis);
    uint32_t parts = output_count(call);
    onnx_integers sizes = integers_argument(call, "split", 1);
    expect_count(call, "split", sizes.count, sizes.count > 0 ? parts : 0);
    if (sizes.count == 0) {
        int64_t usual = (extent + parts - 1) / parts;
        sizes = (onnx_integers){scratch(call, parts, sizeof(int64_t)), parts};
        for (uint32_t i = 0; i < parts; i++) {
            sizes.items[i] = clamp_integer(extent - i * usual, 0, usual);
        }
    }
    const ty_value *results = split_axis(call, x, axis, sizes);
    for (uint32_t i = 1; i < parts; i++) {
        set_output(call, i, results[i]);
    }
    return results[0];
}

/* The op's padding value is an attribute, so one that is computed in a run is selected in. */
static ty_value pad_with_value(onnx_call *call, ty_value x, ty_pad_attributes *pad,
                               ty_value value) {
    ty_graph *graph = call->graph;
    ty_dtype dtype = dtype_of(call, x);
    value = reshape(call, value, (onnx_shape){0});
    if (ty_value_is_constant(graph, value)) {
        task_check(call->task,
                   ty_value_read(graph, value, dtype, pad->value,
                                 (uint64_t)ty_dtype_bytes(dtype, 1), call->task->error));
        return ty_pad(graph, x, pad);
    }
    ty_value inside = ty_pad(graph, filled(call, TY_BOOL, shape_of(call, x), 1), pad);
    return ty_select(graph, inside, ty_pad(graph, x, pad), value);
}

static ty_value lower_pad(onnx_call *call) {
    static const uint32_t modes[] = {TY_PAD_CONSTANT, TY_PAD_EDGE, TY_PAD_REFLECT, TY_PAD_WRAP};
    ty_value x = input(call, 0);
    onnx_integers amounts = integers_argument(call, "pads", 1);
    onnx_integers axes =
        axes_or_all(call, read_integers(call, optional_input(call, 3)), rank_of(call, x));
    expect_count(call, "pads", amounts.count, 2 * axes.count);
    ty_pad_attributes pad = {
        .mode =
            modes[choice_attribute(call, "mode", CHOICES("constant", "edge", "reflect", "wrap"))]};
    bool grows = false;
    for (uint32_t i = 0; i < axes.count; i++) {
        int32_t axis = (int32_t)axes.items[i];
        int64_t before = amounts.items[i];
        int64_t after = amounts.items[axes.count + i];
        x = pad_axis(call, x, axis, before < 0 ? before : 0, after < 0 ? after : 0, 0);
        pad.begin[axis] = before > 0 ? before : 0;
        pad.end[axis] = after > 0 ? after : 0;
        grows = grows || before > 0 || after > 0;
    }
    if (!grows) {
        return x;
    }
    if (pad.mode != TY_PAD_CONSTANT) {
        return ty_pad(call->graph, x, &pad);
    }
    ty_value value = optional_input(call, 2);
    if (value == 0 || elements_of(call, value) == 0) {
        value = number_like(call, x, real_attribute(call, "value", 0));
    }
    return pad_with_value(call, x, &pad, value);
}

static ty_value lower_center_crop_pad(onnx_call *call) {
    ty_value x = input(call, 0);
    onnx_integers extents = read_integers(call, input(call, 1));
    onnx_integers axes = axes_or_all(call, integers_attribute(call, "axes"), rank_of(call, x));
    expect_count(call, "shape", extents.count, axes.count);
    for (uint32_t i = 0; i < axes.count; i++) {
        int32_t axis = (int32_t)axes.items[i];
        int64_t change = extents.items[i] - extent_of(call, x, axis);
        x = pad_axis(call, x, axis, change / 2, change - change / 2, 0);
    }
    return x;
}

const onnx_op slicing_ops[] = {
    {"CenterCropPad", lower_center_crop_pad, .reads = INPUT(1)},
    {"Pad", lower_pad, .reads = INPUT(1) | INPUT(3)},
    {"Slice", lower_slice, .reads = INPUT(1) | INPUT(2) | INPUT(3) | INPUT(4)},
    {"Split", lower_split, .reads = INPUT(1)},
    {0}};
