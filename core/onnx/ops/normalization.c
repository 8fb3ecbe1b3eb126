/* Normalisation over the batch, channels, groups or trailing axes. */
#include "values.h"

enum { NORM_LAYER, NORM_RMS };

static double epsilon_of(onnx_call *call) {
    return real_attribute(call, "epsilon", 1e-5F);
}

typedef struct moments {
    ty_value mean;
    ty_value variance;
} moments;

static moments moments_of(onnx_call *call, ty_value x, uint32_t axes) {
    ty_graph *graph = call->graph;
    ty_value mean = ty_reduce(graph, TY_COMBINE_MEAN, x, axes);
    ty_value centred = ty_sub(graph, x, mean);
    return (moments){mean,
                     ty_reduce(graph, TY_COMBINE_MEAN, ty_mul(graph, centred, centred), axes)};
}

/* In training mode the batch's own statistics are used, and blended into the running ones. */
static ty_value batch_statistic(onnx_call *call, ty_value measured, uint32_t output) {
    ty_value given = input(call, 2 + output);
    double momentum = real_attribute(call, "momentum", 0.9F);
    measured = along_axis(call, measured, 0, 1);
    ty_value kept = affine(call, convert_like(call, given, measured), momentum, 0);
    ty_value running = ty_add(call->graph, kept, affine(call, measured, 1 - momentum, 0));
    set_output(call, output, convert_like(call, running, given));
    return measured;
}

static ty_value lower_batch_norm(onnx_call *call) {
    ty_graph *graph = call->graph;
    ty_value x = input(call, 0);
    uint32_t rank = ranked_shape(call, x, 2, TY_MAX_RANK).rank;
    if (call->opset < 14 && (wants_output(call, 1) || !flag_attribute(call, "spatial", true))) {
        fail_unsupported(call, "training mode and spatial = 0 are not implemented before opset 14");
    }
    ty_dtype dtype = dtype_of(call, x) == TY_F64 ? TY_F64 : TY_F32;
    ty_value scale = convert(call, input(call, 1), dtype);
    ty_value bias = convert(call, input(call, 2), dtype);
    ty_value mean = convert(call, input(call, 3), dtype);
    ty_value variance = convert(call, input(call, 4), dtype);
    if (flag_attribute(call, "training_mode", false)) {
        moments batch = moments_of(call, widen(call, x), trailing_axes(0, rank) & ~2U);
        mean = batch_statistic(call, batch.mean, 1);
        variance = batch_statistic(call, batch.variance, 2);
    }
    ty_value deviation = ty_unary(graph, TY_EXPR_SQRT, affine(call, variance, 1, epsilon_of(call)));
    ty_value factor = ty_div(graph, scale, deviation);
    ty_value shift = bias;
    if (dtype_of(call, x) == dtype) {
        shift = ty_sub(graph, bias, ty_mul(graph, mean, factor));
    } else {
        /* In a half type, the mean times the factor would overflow or swamp the bias. */
        x = ty_sub(graph, x, along_axis(call, convert_like(call, mean, x), 1, rank));
    }
    x = ty_mul(graph, x, along_axis(call, convert_like(call, factor, x), 1, rank));
    return ty_add(graph, x, along_axis(call, convert_like(call, shift, x), 1, rank));
}

static ty_value lower_instance_norm(onnx_call *call) {
    ty_value x = input(call, 0);
    ty_value scale = input(call, 1);
    return ty_group_norm(call->graph, x, extent_of(call, x, 1), scale, input(call, 2),
                         epsilon_of(call));
}

static ty_value lower_group_norm(onnx_call *call) {
    ty_value x = input(call, 0);
    int64_t groups = count_attribute(call, "num_groups");
    /* Before opset 21 there is one scale and bias for each group. */
    int64_t times = call->opset < 21 ? exact_quotient(call, extent_of(call, x, 1), groups) : 1;
    ty_value scale = repeat_elements(call, input(call, 1), 0, times);
    ty_value bias = repeat_elements(call, input(call, 2), 0, times);
    return ty_group_norm(call->graph, x, groups, scale, bias, epsilon_of(call));
}

/* Joins the axes from `first` on, of a value that broadcasts against `shape`. */
static ty_value join_trailing(onnx_call *call, ty_value x, onnx_shape shape, uint32_t first) {
    if (x == 0 || first + 1 == shape.rank) {
        return x;
    }
    uint32_t start = rank_of(call, x) > shape.rank - first ? 0 : first;
    onnx_shape covered = {0};
    shape_extend(call, &covered, shape, start, shape.rank);
    onnx_shape joined = {0};
    shape_extend(call, &joined, shape, start, first);
    shape_append(call, &joined, extent_product(shape, first, shape.rank));
    return reshape(call, broadcast(call, x, covered), joined);
}

static ty_value lower_layer_norm(onnx_call *call) {
    ty_graph *graph = call->graph;
    ty_value x = input(call, 0);
    onnx_shape shape = shape_of(call, x);
    uint32_t first = (uint32_t)axis_attribute(call, -1, shape.rank);
    ty_value rows = join_trailing(call, x, shape, first);
    ty_value scale = join_trailing(call, convert_like(call, input(call, 1), x), shape, first);
    if (call->variant == NORM_RMS) {
        rows = ty_rms_norm(graph, rows, scale, epsilon_of(call));
        return convert_like(call, reshape(call, rows, shape), input(call, 1));
    }
    if (wants_output(call, 1) || wants_output(call, 2)) {
        ty_value stashed = convert(call, x, dtype_attribute(call, "stash_type", TY_F32));
        moments row = moments_of(call, stashed, trailing_axes(first, shape.rank));
        set_output(call, 1, row.mean);
        set_output(call, 2,
                   ty_unary(graph, TY_EXPR_RSQRT, affine(call, row.variance, 1, epsilon_of(call))));
    }
    ty_value bias = join_trailing(call, optional_input(call, 2), shape, first);
    return reshape(call, ty_layer_norm(graph, rows, scale, bias, epsilon_of(call)), shape);
}

static ty_value lower_lp_norm(onnx_call *call) {
    ty_graph *graph = call->graph;
    ty_value x = widen(call, input(call, 0));
    uint32_t axes = 1U << axis_attribute(call, -1, rank_of(call, x));
    int64_t order = integer_attribute(call, "p", 2);
    if (order != 1 && order != 2) {
        fail_invalid(call, "p is %" PRId64 ", and must be 1 or 2", order);
    }
    ty_value norm =
        order == 1
            ? ty_reduce(graph, TY_COMBINE_SUM, ty_unary(graph, TY_EXPR_ABS, x), axes)
            : ty_unary(graph, TY_EXPR_SQRT, ty_reduce(graph, TY_COMBINE_SUM_SQUARES, x, axes));
    ty_value vanishes = with_number(call, TY_EXPR_EQUAL, norm, 0);
    x = ty_select(graph, vanishes, norm, ty_div(graph, x, norm));
    return convert_like(call, x, input(call, 0));
}

static ty_value lower_mean_variance_norm(onnx_call *call) {
    ty_graph *graph = call->graph;
    ty_value x = widen(call, input(call, 0));
    onnx_integers axes = integers_attribute(call, "axes");
    onnx_integers usual = {(int64_t[]){0, 2, 3}, 3};
    moments all =
        moments_of(call, x, axis_mask(call, axes.count > 0 ? axes : usual, rank_of(call, x)));
    ty_value deviation = affine(call, ty_unary(graph, TY_EXPR_SQRT, all.variance), 1, 1e-9);
    return convert_like(call, ty_div(graph, ty_sub(graph, x, all.mean), deviation), input(call, 0));
}

/* The sum over neighbouring channels is a pool, with the channels as a spatial axis. */
static ty_value lower_response_norm(onnx_call *call) {
    ty_graph *graph = call->graph;
    ty_value x = widen(call, input(call, 0));
    onnx_shape shape = ranked_shape(call, x, 2, TY_MAX_RANK);
    int64_t size = count_attribute(call, "size");
    ty_window_attributes window = {.kernel = {size, 1},
                                   .stride = {1, 1},
                                   .dilation = {1, 1},
                                   .pad_begin = {(size - 1) / 2},
                                   .pad_end = {size / 2},
                                   .kind = TY_COMBINE_SUM};
    ty_value squares =
        reshape(call, ty_mul(graph, x, x),
                SHAPE(shape.extents[0], 1, shape.extents[1], extent_product(shape, 2, shape.rank)));
    ty_value sums = reshape(call, ty_pool(graph, squares, &window), shape);
    double alpha = real_attribute(call, "alpha", 1e-4F) / (double)size;
    ty_value base = affine(call, sums, alpha, real_attribute(call, "bias", 1));
    ty_value divisor = with_number(call, TY_EXPR_POW, base, real_attribute(call, "beta", 0.75));
    return convert_like(call, ty_div(graph, x, divisor), input(call, 0));
}

const onnx_op normalization_ops[] = {
    {"BatchNormalization", .lower = lower_batch_norm},
    {"GroupNormalization", .lower = lower_group_norm},
    {"InstanceNormalization", .lower = lower_instance_norm},
    {"LRN", .lower = lower_response_norm},
    {"LayerNormalization", lower_layer_norm, .variant = NORM_LAYER},
    {"LpNormalization", .lower = lower_lp_norm},
    {"MeanVarianceNormalization", .lower = lower_mean_variance_norm},
    {"RMSNormalization", lower_layer_norm, .variant = NORM_RMS},
    {0}};
