/* Resize and Upsample, one axis at a time: a table says which inputs each output reads, and with
   what weights. */
#include "values.h"

#include <math.h>

/* Each of these is in the order of its attribute's choices. */
enum { MODE_NEAREST, MODE_LINEAR, MODE_CUBIC };
enum { ROUND_PREFER_FLOOR, ROUND_PREFER_CEIL, ROUND_FLOOR, ROUND_CEIL };
enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_CROP,
    TF_HALF_PIXEL
};
enum { FIT_STRETCH, FIT_NOT_LARGER, FIT_NOT_SMALLER };

typedef struct method {
    uint32_t mode;
    uint32_t rounding;
    uint32_t coordinates;
    double cubic_coefficient;
    bool antialias;
    bool exclude_outside;
    bool fractional_corners; /* align_corners goes by an axis's `length`, and not by `to` */
} method;

typedef struct axis_change {
    int32_t axis;
    int64_t from;
    int64_t to;
    double length; /* `from` times the scale, before it is made a whole number */
    double scale;  /* 0 where the node gives sizes */
    double crop_begin;
    double crop_end;
} axis_change;

/* A scale such as 0.6 is inexact as a float. Only a quotient that is rounded as it was lands on the
   whole position that was meant, which decides who is nearest. */
static double unscaled(const method *how, const axis_change *change, double x) {
    if (how->mode == MODE_NEAREST && change->scale != 0) {
        return (float)(x / change->scale);
    }
    return x * (double)change->from / change->length;
}

static double source_position(const method *how, const axis_change *change, int64_t output) {
    double x = (double)output;
    double from = (double)change->from;
    double centred = unscaled(how, change, x + 0.5) - 0.5;
    double length = how->fractional_corners ? change->length : (double)change->to;
    double across = length > 1 ? x * (from - 1) / (length - 1) : 0;
    switch (how->coordinates) {
    case HALF_PIXEL_SYMMETRIC:
        return centred + from / 2 * (1 - (double)change->to / change->length);
    case PYTORCH_HALF_PIXEL:
        return change->to > 1 ? centred : 0;
    case ALIGN_CORNERS:
        return across;
    case ASYMMETRIC:
        return unscaled(how, change, x);
    case TF_CROP:
        across = length > 1 ? across : (from - 1) / 2;
        return change->crop_begin * (from - 1) + across * (change->crop_end - change->crop_begin);
    case TF_HALF_PIXEL:
        return centred + 0.5;
    default:
        return centred;
    }
}

static int64_t nearest_inside(const axis_change *change, double position) {
    return (int64_t)fmin(fmax(position, 0), (double)(change->from - 1));
}

static double rounded(uint32_t rounding, double position) {
    switch (rounding) {
    case ROUND_PREFER_FLOOR:
        return ceil(position - 0.5);
    case ROUND_PREFER_CEIL:
        return floor(position + 0.5);
    case ROUND_FLOOR:
        return floor(position);
    default:
        return ceil(position);
    }
}

/* Where it only repeats each element, that is left to an upsample, by way of `factors`. */
static ty_value resize_nearest(onnx_call *call, const method *how, const axis_change *change,
                               ty_value x, int64_t *factors) {
    int64_t *sources = scratch(call, change->to, sizeof *sources);
    int64_t factor = change->to / change->from;
    bool repeats = change->to % change->from == 0;
    /* Before opset 11, shrinking rounds up. */
    uint32_t rounding = call->opset < 11 && change->to < change->from ? ROUND_CEIL : how->rounding;
    for (int64_t i = 0; i < change->to; i++) {
        sources[i] = nearest_inside(change, rounded(rounding, source_position(how, change, i)));
        repeats = repeats && sources[i] == i / factor;
    }
    if (repeats) {
        factors[change->axis] = factor;
        return x;
    }
    return ty_gather(call->graph, x, integer_vector(call, sources, change->to), change->axis);
}

static double filter_weight(const method *how, double distance) {
    double a = how->cubic_coefficient;
    if (how->mode == MODE_LINEAR) {
        return fmax(1 - distance, 0);
    }
    if (distance <= 1) {
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    }
    return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

static ty_value resize_filtered(onnx_call *call, const method *how, const axis_change *change,
                                ty_value x) {
    ty_graph *graph = call->graph;
    int64_t count = change->to;
    double stretch = how->antialias ? fmax((double)change->from / change->length, 1) : 1;
    int64_t radius = (int64_t)fmin(ceil((how->mode == MODE_CUBIC ? 2 : 1) * stretch), MAX_NODES);
    spend_steps(call, 2 * radius);
    double *totals = scratch(call, count, sizeof *totals);
    int64_t *sources = scratch(call, 2 * radius * count, sizeof *sources);
    double *weights = scratch(call, 2 * radius * count, sizeof *weights);
    for (int64_t entry = 0; entry < 2 * radius * count; entry++) {
        int64_t offset = entry / count + 1 - radius;
        double position = source_position(how, change, entry % count);
        double source = floor(position) + (double)offset;
        sources[entry] = nearest_inside(change, source);
        if (!how->exclude_outside || (double)sources[entry] == source) {
            weights[entry] = filter_weight(how, fabs(source - position) / stretch);
        }
        totals[entry % count] += weights[entry];
    }
    ty_value sum = 0;
    for (int64_t first = 0; first < 2 * radius * count; first += count) {
        for (int64_t i = 0; i < count; i++) {
            weights[first + i] /= totals[i] != 0 ? totals[i] : 1;
        }
        ty_value tap =
            ty_gather(graph, x, integer_vector(call, sources + first, count), change->axis);
        ty_value weight = real_vector(call, dtype_of(call, x), weights + first, count);
        tap = ty_mul(graph, tap, along_axis(call, weight, change->axis, rank_of(call, x)));
        sum = sum != 0 ? ty_add(graph, sum, tap) : tap;
    }
    return sum;
}

/* A crop may reach outside the input. */
static ty_value extrapolate(onnx_call *call, const method *how, const axis_change *change,
                            ty_value x) {
    double *inside = scratch(call, change->to, sizeof *inside);
    for (int64_t i = 0; i < change->to; i++) {
        double position = source_position(how, change, i);
        inside[i] = position >= 0 && position <= (double)(change->from - 1);
    }
    ty_value mask = along_axis(call, real_vector(call, TY_BOOL, inside, change->to), change->axis,
                               rank_of(call, x));
    return keep_where(call, mask, x, real_attribute(call, "extrapolation_value", 0));
}

static method read_method(onnx_call *call) {
    method how = {.mode = choice_attribute(call, "mode", CHOICES("nearest", "linear", "cubic")),
                  .rounding = ROUND_FLOOR,
                  .coordinates = ASYMMETRIC};
    if (call->opset >= 11) {
        how.rounding =
            choice_attribute(call, "nearest_mode",
                             CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
        how.coordinates = choice_attribute(
            call, "coordinate_transformation_mode",
            CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                    "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"));
        how.cubic_coefficient = real_attribute(call, "cubic_coeff_a", -0.75);
        how.antialias = flag_attribute(call, "antialias", false);
        how.exclude_outside = flag_attribute(call, "exclude_outside", false);
        /* ONNX's cases, of opset 19, align the corners of the unrounded length. Frameworks and ONNX
           Runtime align the output's own, and PyTorch marks every Resize of its with "floor". */
        how.fractional_corners =
            how.coordinates == ALIGN_CORNERS && call->opset >= 19 && how.rounding != ROUND_FLOOR;
    }
    return how;
}

static void set_length(onnx_call *call, axis_change *change, double length, double extent) {
    if (extent > MAX_TABLE) {
        fail_unsupported(call, "it makes an axis of %g; the limit is %d", extent, MAX_TABLE);
    }
    if (!(extent >= 0) || (change->from == 0 && extent > 0)) {
        fail_invalid(call, "an axis of %" PRId64 " cannot become one of %g", change->from, extent);
    }
    change->length = length;
    change->to = (int64_t)extent;
}

static void apply_sizes(onnx_call *call, axis_change *changes, onnx_reals sizes) {
    uint32_t fit = choice_attribute(call, "keep_aspect_ratio_policy",
                                    CHOICES("stretch", "not_larger", "not_smaller"));
    double scale = NAN;
    for (uint32_t i = 0; i < sizes.count; i++) {
        double own = sizes.items[i] / (double)changes[i].from;
        scale = fit == FIT_NOT_LARGER ? fmin(scale, own) : fmax(scale, own);
    }
    for (uint32_t i = 0; i < sizes.count; i++) {
        double length = fit == FIT_STRETCH ? sizes.items[i] : scale * (double)changes[i].from;
        set_length(call, &changes[i], length, floor(length + 0.5));
    }
}

/* Returns how many axes the node names. */
static uint32_t read_changes(onnx_call *call, const method *how, axis_change *changes) {
    onnx_shape shape = shape_of(call, input(call, 0));
    onnx_integers axes = axes_or_all(call, integers_attribute(call, "axes"), shape.rank);
    onnx_reals crop = {0};
    if (how->coordinates == TF_CROP) {
        crop = read_reals(call, input(call, 1));
        expect_count(call, "roi", crop.count, 2 * axes.count);
    }
    for (uint32_t i = 0; i < axes.count; i++) {
        changes[i] = (axis_change){.axis = (int32_t)axes.items[i],
                                   .from = shape.extents[axes.items[i]],
                                   .crop_begin = crop.count > 0 ? crop.items[i] : 0,
                                   .crop_end = crop.count > 0 ? crop.items[axes.count + i] : 1};
    }
    onnx_reals sizes = read_reals(call, optional_input(call, 3));
    if (sizes.count > 0) {
        expect_count(call, "sizes", sizes.count, axes.count);
        apply_sizes(call, changes, sizes);
        return axes.count;
    }
    const onnx_attribute *listed = attribute(call, "scales");
    onnx_reals scales =
        listed != NULL ? listed->reals : read_reals(call, input(call, call->opset < 11 ? 1 : 2));
    expect_count(call, "scales", scales.count, axes.count);
    for (uint32_t i = 0; i < axes.count; i++) {
        double length = scales.items[i] * (double)changes[i].from;
        set_length(call, &changes[i], length, floorf((float)length));
        changes[i].scale = scales.items[i];
    }
    return axes.count;
}

static ty_value lower_resize(onnx_call *call) {
    ty_value x = input(call, 0);
    ty_dtype dtype = dtype_of(call, x);
    method how = read_method(call);
    axis_change changes[TY_MAX_RANK] = {0};
    uint32_t count = read_changes(call, &how, changes);
    bool rounds = how.mode != MODE_NEAREST && !ty_dtype_is_float(dtype);
    x = rounds ? convert(call, x, TY_F32) : x;
    int64_t factors[TY_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    bool upsamples = false;
    for (uint32_t i = 0; i < count; i++) {
        const axis_change *change = &changes[i];
        bool whole = change->crop_begin == 0 && change->crop_end == 1;
        if (change->to == 0) {
            x = ty_slice(call->graph, x, change->axis, 0, 0, 1);
        } else if (change->length != (double)change->from || !whole) {
            x = how.mode == MODE_NEAREST ? resize_nearest(call, &how, change, x, factors)
                                         : resize_filtered(call, &how, change, x);
            upsamples = upsamples || factors[change->axis] > 1;
        }
    }
    x = upsamples ? ty_upsample(call->graph, x, factors) : x;
    for (uint32_t i = 0; how.coordinates == TF_CROP && i < count; i++) {
        x = extrapolate(call, &how, &changes[i], x);
    }
    return rounds ? convert(call, ty_unary(call->graph, TY_EXPR_ROUND, x), dtype) : x;
}

const onnx_op resize_ops[] = {{"Resize", lower_resize, .reads = INPUT(1) | INPUT(2) | INPUT(3)},
                              {"Upsample", lower_resize, .reads = INPUT(1)},
                              {0}};
