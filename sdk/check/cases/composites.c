/* Cases of softmax, the norms, attention, rotary embedding, quantize and dequantize. */
#include "build.h"

#include <math.h>

static void softmax_case(ty_case *built, ty_dtype dtype, ty_dimensions shape, uint32_t axis,
                         uint32_t flags, uint32_t layout, double centre) {
    ty_draft *draft = ty_case_begin(built, TY_OP_SOFTMAX, "softmax%s axis %u around %g",
                                    flags != 0 ? " log" : "", axis, centre);
    draft->node.attributes.along = (ty_along_attributes){.axis = axis, .flags = flags};
    if (IS_DYNAMIC(shape.extents[shape.rank - 1])) {
        ty_case_scalar(built, 0, 1, 67);
    }
    ty_case_range(ty_case_input(built, dtype, shape, layout), TY_FILL_UNIFORM, centre - 4,
                  centre + 4);
    ty_case_end(built, 0, layout & ~(uint32_t)BACKWARDS);
}

static void softmax_cases(ty_case *built) {
    FOR_EACH(ty_dtype, dtype, TY_F32, TY_F16) {
        FOR_EACH(int64_t, length, 1, 7, 128, 197, 1000, 9001, UP_TO(70, 0)) {
            softmax_case(built, *dtype, SHAPE(2, 3, *length), 2, 0, DENSE, 0);
        }
        FOR_EACH(uint32_t, layout, DENSE, SLICED, TRANSPOSED, BACKWARDS) {
            softmax_case(built, *dtype, SHAPE(3, 37, 10), 1, 0, *layout, 0);
            softmax_case(built, *dtype, SHAPE(3, 5, 70), 2, TY_ALONG_LOG, *layout, 0);
        }
        softmax_case(built, *dtype, SHAPE(5, 70), 1, 0, DENSE, 100);
        softmax_case(built, *dtype, SHAPE(5, 70), 1, 0, DENSE, -120);
    }
    softmax_case(built, TY_BF16, SHAPE(5, 70), 1, 0, DENSE, 0);
    softmax_case(built, TY_F64, SHAPE(5, 70), 1, 0, DENSE, 0);
}

static void layer_norm_case(ty_case *built, ty_dtype dtype, ty_dimensions shape, uint32_t inputs,
                            uint32_t rms, uint32_t layout, uint32_t affine_layout) {
    ty_draft *draft =
        ty_case_begin(built, TY_OP_LAYER_NORM, "layer_norm%s", rms != 0 ? " rms" : "");
    draft->node.attributes.norm.epsilon = 1e-2;
    draft->node.attributes.norm.rms = rms;
    if (IS_DYNAMIC(shape.extents[0]) || IS_DYNAMIC(shape.extents[1])) {
        ty_case_scalar(built, 0, 3, 8);
    }
    ty_case_input(built, dtype, shape, layout)->high = 3;
    for (uint32_t i = 1; i < inputs; i++) {
        ty_case_input(built, dtype, shape, affine_layout);
    }
    ty_case_end(built, 0, layout & ~(uint32_t)BACKWARDS);
}

static void group_norm_case(ty_case *built, ty_dtype dtype, ty_dimensions shape, int64_t group_size,
                            uint32_t layout, ty_epilogue epilogue) {
    ty_draft *draft =
        ty_case_begin(built, TY_OP_GROUP_NORM, "group_norm groups of %d", (int)group_size);
    draft->node.attributes.norm.epsilon = 1e-2;
    draft->node.attributes.norm.group_size = group_size;
    ty_case_input(built, dtype, shape, layout)->high = 3;
    ty_case_input(built, dtype, SHAPE(shape.extents[1]), CONSTANT);
    ty_case_input(built, dtype, SHAPE(shape.extents[1]), layout & SLICED ? STEPPED : CONSTANT);
    ty_case_epilogue(built, epilogue, PER_CHANNEL, layout);
    ty_case_end(built, 0, layout);
}

/* With a mean far from zero, the mean of squares less the squared mean cancels. */
static void shifted_norm_case(ty_case *built, ty_op op) {
    ty_draft *draft = ty_case_begin(built, op, "%s far from zero", ty_op_name(op));
    draft->node.attributes.norm.epsilon = 1e-5;
    draft->node.attributes.norm.group_size = op == TY_OP_GROUP_NORM ? 2 : 0;
    built->tolerance = 3e-3;
    ty_case_range(ty_case_input(built, TY_F32, SHAPE(2, 4, 96), DENSE), TY_FILL_UNIFORM, 499, 501);
    for (uint32_t i = 0; op == TY_OP_GROUP_NORM && i < 2; i++) {
        ty_case_input(built, TY_F32, SHAPE(4), CONSTANT);
    }
    ty_case_end(built, 0, DENSE);
}

static void norm_cases(ty_case *built) {
    const uint32_t weights = PER_COLUMN | CONSTANT;
    FOR_EACH(ty_dtype, dtype, TY_F32, TY_F16) {
        FOR_EACH(int64_t, width, 5, 384, 770, 4096, 12296) {
            layer_norm_case(built, *dtype, SHAPE(5, *width), 3, 0, DENSE, weights);
            layer_norm_case(built, *dtype, SHAPE(1, 3, *width), 2, 1, DENSE, weights);
        }
        FOR_EACH(uint32_t, layout, SLICED, TRANSPOSED, BACKWARDS) {
            layer_norm_case(built, *dtype, SHAPE(2, 9, 70), 3, 0, *layout, weights);
        }
        layer_norm_case(built, *dtype, SHAPE(2, 9, 64), 1, 0, DENSE, 0);
        layer_norm_case(built, *dtype, SHAPE(2, 9, 64), 3, 0, DENSE, ANY_HEAD);
        layer_norm_case(built, *dtype, SHAPE(2, 9, 64), 3, 1, TOKENS_FIRST, DENSE);
        layer_norm_case(built, *dtype, SHAPE(UP_TO(9, 0), 64), 2, 1, DENSE, weights);
        layer_norm_case(built, *dtype, SHAPE(4, UP_TO(9, 0)), 1, *dtype == TY_F32, DENSE, 0);
        FOR_EACH(uint32_t, layout, DENSE, CHANNELS_LAST, SLICED) {
            group_norm_case(built, *dtype, SHAPE(2, 12, 5, 7), 3, *layout, NO_EPILOGUE);
            group_norm_case(built, *dtype, SHAPE(1, 32, 33, 40), 8, *layout, SILU_GATE);
        }
        group_norm_case(built, *dtype, SHAPE(2, 5, 37), 1, DENSE, NO_EPILOGUE);
        group_norm_case(built, *dtype, SHAPE(3, 16), 16, DENSE, BIAS_RELU);
    }
    FOR_EACH(ty_dtype, dtype, TY_BF16, TY_F64) {
        layer_norm_case(built, *dtype, SHAPE(5, 200), 3, 0, DENSE, weights);
        group_norm_case(built, *dtype, SHAPE(2, 12, 5, 7), 3, CHANNELS_LAST, NO_EPILOGUE);
    }
    shifted_norm_case(built, TY_OP_LAYER_NORM);
    shifted_norm_case(built, TY_OP_GROUP_NORM);
}

typedef struct attention_spec {
    int64_t batch, heads, groups, queries, keys, depth;
    uint32_t causal;
    int64_t offset;
    bool masked;
    uint32_t mask_layout;
    uint32_t layout;
    int64_t width; /* of the values; 0 for `depth` */
} attention_spec;

static void attention_case(ty_case *built, ty_dtype dtype, ty_dtype cached, attention_spec spec) {
    ty_draft *draft = spec.causal != 0 ? ty_case_begin(built, TY_OP_ATTENTION,
                                                       "attention causal%+d", (int)spec.offset)
                                       : ty_case_begin(built, TY_OP_ATTENTION, "attention");
    ty_attention_attributes *attention = &draft->node.attributes.attention;
    attention->scale = 3 / sqrt((double)spec.depth);
    attention->causal = spec.causal;
    attention->causal_offset = spec.offset;
    if (IS_DYNAMIC(spec.keys)) {
        ty_case_scalar(built, 0, spec.queries == 1 ? 1 : 3, spec.keys % UP_TO(0, 0) - 7);
        ty_case_scalar(built, 1, 1, 67);
    }
    ty_case_input(built, dtype, SHAPE(spec.batch, spec.heads, spec.queries, spec.depth),
                  spec.layout);
    ty_case_input(built, cached, SHAPE(spec.batch, spec.groups, spec.keys, spec.depth),
                  spec.layout);
    ty_case_input(
        built, cached,
        SHAPE(spec.batch, spec.groups, spec.keys, spec.width != 0 ? spec.width : spec.depth),
        spec.layout);
    if (spec.masked) {
        ty_case_input(built, dtype, SHAPE(spec.batch, spec.heads, spec.queries, spec.keys),
                      spec.mask_layout)
            ->fill = TY_FILL_MASK;
    }
    ty_case_end(built, 0, spec.layout);
}

static void attention_cases(ty_case *built) {
    const attention_spec specs[] = {
        {1, 2, 2, 16, 16, .depth = 32},
        {2, 3, 3, 128, 128, 64, .layout = TOKENS_FIRST},
        {1, 2, 2, 197, 197, 64, .layout = TOKENS_FIRST},
        {1, 2, 2, 130, 261, .depth = 128},
        {2, 2, 2, 37, 37, 32, .masked = true, .mask_layout = PER_COLUMN, .layout = TOKENS_FIRST},
        {2, 2, 2, 70, 133, 64, .masked = true, .mask_layout = ANY_HEAD},
        {1, 4, 2, 19, 23, 128, 1, .masked = true},
        {1, 2, 1, 150, 150, 64, .causal = 1},
        {1, 2, 2, 33, 70, 64, 1, .offset = -20},
        {1, 2, 2, 40, 17, 32, .causal = 1},
        {2, 2, 1, 9, 21, 20, .layout = SLICED, .width = 7},
        {1, 2, 2, 9, 21, 16, .layout = TRANSPOSED},
        {1, 2, 2, 35, 35, .depth = 80},
        {1, 1, 1, 5, 40, .depth = 256},
        /* Those from here on are a language model's. */
        {1, 8, 2, 1, UP_TO(1100, 0), 128, .causal = 1},
        {1, 9, 3, 1, UP_TO(300, 0), 64, 1, .layout = TOKENS_FIRST},
        {1, 4, 2, UP_TO(70, 1), UP_TO(200, 0), 128, 1, .layout = TOKENS_FIRST},
        {1, 3, 1, UP_TO(70, 1), UP_TO(140, 0), 64, .causal = 1},
        {2, 6, 2, 3, 400, 24, 1, .offset = -1, .masked = true, .width = 40},
        {1, 2, 1, 2, 1, 256, .causal = 1},
    };
    for (size_t i = 0; i < TY_COUNT(specs); i++) {
        attention_case(built, TY_F32, TY_F32, specs[i]);
        attention_case(built, TY_F16, TY_F16, specs[i]);
        if (specs[i].causal != 0) {
            attention_case(built, TY_F32, TY_F16, specs[i]);
        }
    }
    attention_case(built, TY_BF16, TY_BF16, specs[5]);
    attention_case(built, TY_F32, TY_BF16, specs[15]);
    attention_case(built, TY_F16, TY_F32, specs[0]);
    attention_case(built, TY_F64, TY_F64, specs[6]);
}

static void rotary_cases(ty_case *built) {
    static const ty_dtype types[][2] = {
        {TY_F32, TY_F32}, {TY_F16, TY_F32}, {TY_F16, TY_F16}, {TY_BF16, TY_F32}};
    for (size_t i = 0; i < TY_COUNT(types); i++) {
        for (uint32_t variant = 0; variant < 4; variant++) {
            bool partial = variant >= 2;
            ty_draft *draft = ty_case_begin(built, TY_OP_ROTARY, "rotary%s",
                                            variant % 2 != 0 ? " interleaved" : "");
            draft->node.attributes.rotary.interleaved = variant % 2;
            int64_t tokens = partial ? 5 : UP_TO(9, 0);
            if (!partial) {
                ty_case_scalar(built, 0, 1, 8);
            }
            ty_case_input(built, types[i][0], SHAPE(2, 3, tokens, partial ? 23 : 64),
                          partial ? SLICED : TOKENS_FIRST);
            ty_case_input(built, types[i][1], SHAPE(2, 3, tokens, partial ? 7 : 32), SHARED);
            ty_case_input(built, types[i][1], SHAPE(2, 3, tokens, partial ? 7 : 32), SHARED);
            ty_case_end(built, 0, partial ? DENSE : TOKENS_FIRST);
        }
    }
}

static void quantize_cases(ty_case *built) {
    FOR_EACH(ty_dtype, level, TY_I8, TY_U8, TY_I16, TY_I32) {
        FOR_EACH(uint32_t, layout, UNIFORM, PER_CHANNEL) {
            ty_dtype real = *layout == PER_CHANNEL && *level == TY_I8 ? TY_F16 : TY_F32;
            ty_dimensions shape = SHAPE(2, 5, 37);
            /* Scales that are powers of two give exact quotients, and ties. */
            ty_case_begin(built, TY_OP_QUANTIZE, "quantize");
            ty_case_range(ty_case_input(built, real, shape, DENSE), TY_FILL_QUARTERS, -90, 90);
            ty_case_range(ty_case_input(built, real, shape, *layout), TY_FILL_QUARTERS, 0.25, 0.5);
            ty_case_input(built, *level, shape, *layout);
            ty_case_end(built, 0, DENSE);

            ty_case_begin(built, TY_OP_DEQUANTIZE, "dequantize");
            ty_case_range(ty_case_input(built, *level, shape, SLICED), TY_FILL_UNIFORM, -128, 127);
            ty_case_input(built, real, shape, *layout);
            ty_case_input(built, *level, shape, *layout);
            ty_case_end(built, 0, DENSE);
        }
    }
}

void ty_composite_cases(ty_case *built) {
    softmax_cases(built);
    norm_cases(built);
    attention_cases(built);
    rotary_cases(built);
    quantize_cases(built);
}
