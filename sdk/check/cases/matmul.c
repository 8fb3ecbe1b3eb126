#include "build.h"

typedef struct product {
    ty_dtype a;
    ty_dtype b;
    ty_dtype output;
    ty_dimensions sizes; /* batch axes, M, K, N */
    uint32_t a_layout;
    uint32_t b_layout;
    uint32_t output_layout;
    ty_epilogue epilogue;
    uint32_t flags;
} product;

enum { WEIGHTS = TRANSPOSED | CONSTANT };

static void product_case(ty_case *built, product spec) {
    ty_draft *draft =
        ty_case_begin(built, TY_OP_MATMUL, "matmul%s", spec.flags != 0 ? " reduced precision" : "");
    draft->node.flags = spec.flags;
    ty_dimensions a = spec.sizes;
    uint32_t row = --a.rank - 2;
    ty_dimensions b = a;
    b.extents[row] = spec.sizes.extents[row + 1];
    b.extents[row + 1] = spec.sizes.extents[row + 2];
    for (uint32_t axis = 0; axis < spec.sizes.rank; axis++) {
        int64_t bound = spec.sizes.extents[axis] % UP_TO(0, 0);
        if (bound != spec.sizes.extents[axis]) {
            ty_case_scalar(built, 0, spec.epilogue == NO_EPILOGUE ? bound / 3 : 1, bound - 1);
        }
    }
    ty_case_tensor *left = ty_case_input(built, spec.a, a, spec.a_layout);
    ty_case_tensor *right = ty_case_input(built, spec.b != 0 ? spec.b : spec.a, b, spec.b_layout);
    if (ty_dtype_is_integer(spec.a)) {
        left->fill = TY_FILL_EXTREMES;
        right->fill = TY_FILL_EXTREMES;
    }
    ty_case_epilogue(built, spec.epilogue, PER_COLUMN, spec.output_layout);
    ty_case_end(built, spec.output, spec.output_layout);
}

static void size_cases(ty_case *built, ty_dtype dtype) {
    FOR_EACH(ty_dimensions, sizes, SHAPE(1, 1, 1), SHAPE(1, 67, 35), SHAPE(1, 1024, 130),
             SHAPE(3, 520, 96), SHAPE(7, 5, 1), SHAPE(16, 16, 16), SHAPE(33, 65, 17),
             SHAPE(64, 64, 64), SHAPE(129, 72, 136), SHAPE(128, 256, 256), SHAPE(261, 131, 259),
             SHAPE(20, 2056, 24)) {
        product_case(built, (product){.a = dtype, .sizes = *sizes});
        product_case(built, (product){.a = dtype, .sizes = *sizes, .b_layout = WEIGHTS});
    }
}

static void layout_cases(ty_case *built, ty_dtype dtype) {
    FOR_EACH(uint32_t, layout, TRANSPOSED, SLICED, STEPPED, BACKWARDS, PER_ROW, PER_COLUMN,
             CONSTANT) {
        product_case(built, (product){.a = dtype, .sizes = SHAPE(40, 48, 56), .a_layout = *layout});
        product_case(built, (product){.a = dtype, .sizes = SHAPE(40, 48, 56), .b_layout = *layout});
    }
    FOR_EACH(uint32_t, layout, TRANSPOSED, SLICED, STEPPED) {
        product_case(built,
                     (product){.a = dtype, .sizes = SHAPE(40, 48, 56), .output_layout = *layout});
    }
    FOR_EACH(uint32_t, layout, DENSE, TRANSPOSED, SHARED, SHARED | WEIGHTS, ANY_HEAD, CONSTANT) {
        product_case(built,
                     (product){.a = dtype, .sizes = SHAPE(2, 3, 19, 32, 24), .b_layout = *layout});
    }
    product_case(built, (product){.a = dtype, .sizes = SHAPE(3, 19, 32, 24), .a_layout = SHARED});
    product_case(built, (product){.a = dtype,
                                  .sizes = SHAPE(2, 3, 17, 17, 32),
                                  .b_layout = TOKENS_FIRST,
                                  .output_layout = TOKENS_FIRST});
    product_case(built,
                 (product){.a = dtype, .sizes = SHAPE(2, 2, 3, 5, 16, 9), .b_layout = ANY_HEAD});
    FOR_EACH(ty_dimensions, sizes, SHAPE(UP_TO(70, 0), 64, 40), SHAPE(9, UP_TO(70, 0), 40),
             SHAPE(9, 64, UP_TO(70, 0)), SHAPE(UP_TO(6, 0), 5, 16, 8)) {
        product_case(built, (product){.a = dtype, .sizes = *sizes});
    }
}

static void epilogue_cases(ty_case *built, ty_dtype dtype) {
    for (ty_epilogue epilogue = BIAS; epilogue < EPILOGUE_COUNT; epilogue++) {
        FOR_EACH(ty_dimensions, sizes, SHAPE(1, 64, 50), SHAPE(2, 67, 96, 136)) {
            product_case(built, (product){.a = dtype,
                                          .sizes = *sizes,
                                          .b_layout = SHARED | WEIGHTS,
                                          .epilogue = epilogue});
        }
    }
    FOR_EACH(uint32_t, layout, TRANSPOSED, SLICED) {
        product_case(built, (product){.a = dtype,
                                      .sizes = SHAPE(35, 41, 37),
                                      .output_layout = *layout,
                                      .epilogue = BIAS_RESIDUAL_RELU});
    }
    product_case(built, (product){.a = dtype,
                                  .sizes = SHAPE(UP_TO(70, 0), 1032, 40),
                                  .b_layout = WEIGHTS,
                                  .epilogue = BIAS_RESIDUAL_RELU});
}

static void weight_cases(ty_case *built, ty_dtype weights) {
    FOR_EACH(ty_dimensions, sizes, SHAPE(1, 1280, 70), SHAPE(5, 512, 33), SHAPE(70, 512, 136)) {
        product_case(built, (product){TY_F32, weights, .sizes = *sizes, .b_layout = WEIGHTS});
    }
    product_case(built, (product){TY_F32, weights, .sizes = SHAPE(2, 3, 256, 19),
                                  .b_layout = TRANSPOSED | SLICED});
    product_case(built, (product){TY_F32, weights, .sizes = SHAPE(UP_TO(40, 0), 256, 48),
                                  .b_layout = WEIGHTS, .epilogue = SILU_GATE});
    if (ty_dtype_is_quantised(weights)) {
        int64_t depth = 3 * ty_dtype_lookup(weights)->block_elements;
        product_case(built, (product){TY_BF16, weights, .sizes = SHAPE(2, depth, 21),
                                      .b_layout = TRANSPOSED | SLICED});
        FOR_EACH(int64_t, rows, 1, 37) {
            product_case(built, (product){TY_F16, weights, .sizes = SHAPE(*rows, depth, 40),
                                          .b_layout = WEIGHTS, .epilogue = BIAS});
        }
    }
}

/* Sizes at which kernels take several tiles, phases or splits, and left factors of other forms. */
static void long_weight_cases(ty_case *built, ty_dtype weights) {
    FOR_EACH(ty_dimensions, sizes, SHAPE(1, 14336, 19), SHAPE(8, 14592, 9), SHAPE(2, 256, 4500),
             SHAPE(UP_TO(140, 0), 1280, 24), SHAPE(3, 2, 256, 21), SHAPE(2, UP_TO(4, 0), 256, 8)) {
        product_case(built, (product){TY_F32, weights, .sizes = *sizes,
                                      .b_layout = SHARED | WEIGHTS, .epilogue = RESIDUAL_INDEX});
    }
    FOR_EACH(int64_t, rows, 3, 12) {
        product_case(built, (product){TY_F32, weights, .sizes = SHAPE(*rows, 2304, 11),
                                      .a_layout = STEPPED, .b_layout = TRANSPOSED});
    }
}

void ty_matmul_cases(ty_case *built) {
    FOR_EACH(ty_dtype, dtype, TY_F32, TY_F16) {
        size_cases(built, *dtype);
        layout_cases(built, *dtype);
        epilogue_cases(built, *dtype);
    }
    FOR_EACH(ty_dtype, dtype, TY_BF16, TY_F64, TY_I8, TY_U8, TY_I32, TY_I64) {
        product_case(built, (product){.a = *dtype, .sizes = SHAPE(2, 33, 65, 17)});
        product_case(built,
                     (product){.a = *dtype,
                               .sizes = SHAPE(72, 128, 136),
                               .b_layout = WEIGHTS,
                               .epilogue = ty_dtype_is_float(*dtype) ? BIAS_GELU : NO_EPILOGUE});
    }
    static const ty_dtype mixed[][3] = {{TY_F16, TY_F16, TY_F32}, {TY_BF16, TY_BF16, TY_F32},
                                        {TY_F32, TY_F32, TY_F16}, {TY_F32, TY_F16, TY_F16},
                                        {TY_I8, TY_I8, TY_I32},   {TY_U8, TY_U8, TY_I32},
                                        {TY_U8, TY_I8, TY_I32}};
    for (size_t i = 0; i < TY_COUNT(mixed); i++) {
        product_case(built,
                     (product){mixed[i][0], mixed[i][1], mixed[i][2], .sizes = SHAPE(40, 72, 48)});
    }
    product_case(
        built, (product){TY_F32, .sizes = SHAPE(72, 128, 136), .flags = TY_NODE_REDUCED_PRECISION});
    weight_cases(built, TY_F16);
    weight_cases(built, TY_BF16);
    for (size_t i = 0; i < TY_COUNT(ty_block_types); i++) {
        weight_cases(built, ty_block_types[i]);
    }
    FOR_EACH(ty_dtype, weights, TY_F16, TY_Q4_0, TY_Q6_K) {
        long_weight_cases(built, *weights);
    }
}
