/* Cases of reduce, arg reduce, scan, top-k and the FFT. */
#include "build.h"

static const char *const kinds[] = {"", "sum", "product", "max", "min", "mean", "", "sum_squares"};

typedef struct lane_spec {
    ty_dimensions shape;
    uint32_t axes; /* a mask for reduce and the FFT, and one axis for the others */
    uint32_t layout;
} lane_spec;

static ty_case_tensor *add_lanes(ty_case *built, ty_dtype dtype, const lane_spec *spec) {
    for (uint32_t axis = 0; axis < spec->shape.rank; axis++) {
        if (IS_DYNAMIC(spec->shape.extents[axis])) {
            ty_case_scalar(built, 0, 2, spec->shape.extents[axis] % UP_TO(0, 0) - 1);
        }
    }
    return ty_case_input(built, dtype, spec->shape, spec->layout);
}

static void reduce_case(ty_case *built, ty_combine kind, ty_dtype dtype, ty_dtype output,
                        const lane_spec *spec, ty_fill fill) {
    ty_draft *draft = ty_case_begin(built, TY_OP_REDUCE, "reduce %s axes 0x%x%s", kinds[kind],
                                    spec->axes, fill == TY_FILL_EXTREMES ? " extremes" : "");
    draft->node.attributes.reduce = (ty_reduce_attributes){spec->axes, kind};
    ty_case_tensor *input = add_lanes(built, dtype, spec);
    input->fill = fill;
    if (kind == TY_COMBINE_PRODUCT) {
        bool real = ty_dtype_is_float(dtype);
        ty_case_range(input, fill, real ? 0.8 : 1, real ? 1.2 : 3);
    } else if (ty_dtype_is_float(dtype)) {
        input->low = -0.5;
    }
    ty_case_end(built, output, spec->layout & SLICED);
}

static void reduce_cases(ty_case *built) {
    const lane_spec specs[] = {
        {SHAPE(5, 7, 37), 4, DENSE},
        {SHAPE(5, 37, 9), 2, SLICED},
        {SHAPE(3, 5003), 2, DENSE},
        {SHAPE(1031, 70), 1, DENSE},
        {SHAPE(131, 257), 3, DENSE},
        {SHAPE(2, 40, 7, 7), 12, DENSE},
        {SHAPE(2, 40, 7, 7), 12, CHANNELS_LAST},
        {SHAPE(3, 4, 5, 6), 5, BACKWARDS},
        {SHAPE(6, 33), 2, PER_ROW},
        {SHAPE(6, 1, 5), 2, DENSE},
        {SHAPE(5, UP_TO(70, 0)), 2, DENSE},
        {SHAPE(UP_TO(9, 0), 70), 2, DENSE},
    };
    for (size_t i = 0; i < TY_COUNT(specs); i++) {
        reduce_case(built, TY_COMBINE_MEAN, TY_F32, 0, &specs[i], TY_FILL_UNIFORM);
        reduce_case(built, TY_COMBINE_MAX, TY_F32, 0, &specs[i], TY_FILL_UNIFORM);
        reduce_case(built, TY_COMBINE_SUM, TY_F16, i % 2 == 0 ? 0 : TY_F32, &specs[i],
                    TY_FILL_UNIFORM);
    }
    FOR_EACH(ty_combine, kind, TY_COMBINE_SUM, TY_COMBINE_PRODUCT, TY_COMBINE_MAX, TY_COMBINE_MIN,
             TY_COMBINE_MEAN, TY_COMBINE_SUM_SQUARES) {
        FOR_EACH(ty_dtype, dtype, TY_F32, TY_BF16, TY_F64, TY_I32, TY_I64) {
            reduce_case(built, *kind, *dtype, 0, &(lane_spec){SHAPE(4, 19, 5), 2, DENSE},
                        TY_FILL_UNIFORM);
        }
    }
    FOR_EACH(ty_dtype, dtype, TY_F32, TY_I8, TY_U8, TY_U64, TY_BOOL) {
        FOR_EACH(ty_combine, kind, TY_COMBINE_MAX, TY_COMBINE_MIN) {
            reduce_case(built, *kind, *dtype, 0, &(lane_spec){SHAPE(90, 3), 2, DENSE},
                        TY_FILL_EXTREMES);
        }
    }
}

/* Few distinct values, so that ties occur. */
static void begin_along(ty_case *built, ty_op op, ty_along_attributes along, ty_dtype dtype,
                        const lane_spec *spec) {
    along.axis = spec->axes;
    ty_draft *draft =
        ty_case_begin(built, op, "%s %s axis %u%s%s", ty_op_name(op), kinds[along.kind], along.axis,
                      (along.flags & TY_ALONG_EXCLUSIVE) != 0 ? " exclusive" : "",
                      (along.flags & TY_ALONG_REVERSE) != 0 ? " reverse" : "");
    draft->node.attributes.along = along;
    ty_case_tensor *input = add_lanes(built, dtype, spec);
    if (along.kind == TY_COMBINE_PRODUCT && ty_dtype_is_float(dtype)) {
        ty_case_range(input, TY_FILL_UNIFORM, 0.9, 1.1);
    } else {
        ty_case_range(input, TY_FILL_QUARTERS, -9, 9);
    }
}

/* As long as a vocabulary, with many ties. */
static void long_arg_reduce_cases(ty_case *built) {
    const lane_spec specs[] = {{SHAPE(1, 50257), 1, DENSE}, {SHAPE(17001, 3), 0, SLICED}};
    for (uint32_t i = 0; i < 4; i++) {
        ty_along_attributes along = {0, i % 2 == 0 ? TY_COMBINE_MAX : TY_COMBINE_MIN,
                                     i % 3 == 0 ? 0 : TY_ALONG_REVERSE};
        begin_along(built, TY_OP_ARG_REDUCE, along, i == 2 ? TY_F16 : TY_F32, &specs[i / 2]);
        built->tensors[0].fill = i == 3 ? TY_FILL_EXTREMES : TY_FILL_QUARTERS;
        ty_case_end(built, 0, DENSE);
    }
}

static void along_cases(ty_case *built) {
    const lane_spec specs[] = {
        {SHAPE(5, 37), 1, DENSE},
        {SHAPE(3, 41, 6), 1, SLICED},
        {SHAPE(2, 2051), 1, DENSE},
        {SHAPE(70, 5), 0, BACKWARDS},
        {SHAPE(UP_TO(9, 0), 33), 1, TRANSPOSED},
    };
    FOR_EACH(ty_dtype, dtype, TY_F32, TY_F16, TY_I32, TY_I64) {
        for (uint32_t i = 0; i < TY_COUNT(specs); i++) {
            const lane_spec *spec = &specs[i];
            uint32_t output = spec->layout & SLICED;
            ty_combine extreme = i % 2 == 0 ? TY_COMBINE_MAX : TY_COMBINE_MIN;
            uint32_t flags = (i + *dtype) % 4 * 2;
            begin_along(built, TY_OP_ARG_REDUCE,
                        (ty_along_attributes){0, extreme, flags & TY_ALONG_REVERSE}, *dtype, spec);
            ty_case_end(built, 0, output);

            ty_combine kind = i == 1 ? TY_COMBINE_PRODUCT : TY_COMBINE_SUM;
            begin_along(built, TY_OP_SCAN, (ty_along_attributes){0, kind, flags}, *dtype, spec);
            ty_case_end(built, 0, output);

            begin_along(built, TY_OP_TOP_K, (ty_along_attributes){0, extreme, 0}, *dtype, spec);
            built->tensors[0].fill = i < 2 ? TY_FILL_EXTREMES : TY_FILL_QUARTERS;
            ty_dimensions kept = spec->shape;
            kept.extents[spec->axes] = (int64_t[]){37, 5, 40, 1, 8}[i];
            ty_case_shaped_output(built, *dtype, kept, output);
            ty_case_shaped_output(built, TY_I64, kept, DENSE);
            ty_case_finish(built);
        }
    }
}

static void fft_cases(ty_case *built) {
    const lane_spec specs[] = {
        {SHAPE(3, 1), 2, DENSE},         {SHAPE(3, 2), 2, DENSE},
        {SHAPE(5, 64), 2, DENSE},        {SHAPE(2, 8192), 2, DENSE},
        {SHAPE(3, 360), 2, SLICED},      {SHAPE(3, 97), 2, DENSE},
        {SHAPE(1009), 1, STEPPED},       {SHAPE(32, 5), 1, DENSE},
        {SHAPE(3, 14, 5), 2, BACKWARDS}, {SHAPE(2, 16, 12), 6, TRANSPOSED},
        {SHAPE(16, 16, 16), 7, DENSE},   {SHAPE(3, 3, 64), 7, DENSE},
        {SHAPE(7, 2, 11, 5), 13, DENSE}, {SHAPE(UP_TO(6, 0), 16), 2, DENSE},
        {SHAPE(1024, 5), 1, DENSE},      {SHAPE(8, 2048), 3, DENSE},
        {SHAPE(2, 4096), 2, STEPPED},
    };
    for (size_t i = 0; i < TY_COUNT(specs); i++) {
        for (uint32_t inverse = 0; inverse < 2; inverse++) {
            ty_draft *draft = ty_case_begin(built, TY_OP_FFT, "fft %s axes 0x%x",
                                            inverse != 0 ? "inverse" : "forward", specs[i].axes);
            draft->node.attributes.fft =
                (ty_fft_attributes){specs[i].axes, inverse, inverse != 0 ? 0.125 : 1};
            add_lanes(built, TY_C64, &specs[i]);
            ty_case_end(built, 0, specs[i].layout & (SLICED | TRANSPOSED));
        }
    }
}

void ty_reduction_cases(ty_case *built) {
    reduce_cases(built);
    along_cases(built);
    long_arg_reduce_cases(built);
    fft_cases(built);
}
