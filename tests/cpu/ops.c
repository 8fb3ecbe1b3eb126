/* The ops other than products, at sizes that take several blocks and several threads. */
#include "rig.h"

#include <math.h>
#include <string.h>

#define TOLERANCE 1e-5

static void begin(ty_draft *draft, ty_op op, ty_operand input) {
    ty_draft_init(draft, op, ty_op_name(op));
    add_input(draft, input);
}

/* Each function is divided by the double-precision one, plus a floor below which only absolute
   error counts, so that the test sees the relative error at every point. */
static void functions_are_accurate_over_their_range(void **state) {
    (void)state;
    static const struct {
        ty_opcode opcode;
        double range;
        double floor;
    } cases[] = {{TY_EXPR_EXP, 87, 0},        {TY_EXPR_TANH, 12, 0},   {TY_EXPR_ERF, 6, 0},
                 {TY_EXPR_SIGMOID, 80, 0},    {TY_EXPR_SILU, 80, 0},   {TY_EXPR_GELU, 9, 0.1},
                 {TY_EXPR_GELU_TANH, 9, 0.1}, {TY_EXPR_ROUND, 1e7, 1}, {TY_EXPR_FLOOR, 50, 1}};
    for (size_t index = 0; index < TY_COUNT(cases); index++) {
        ty_draft draft;
        begin(&draft, TY_OP_ELEMENTWISE, DENSE(TY_F32, 20001));
        add_output(&draft, DENSE(TY_F32, 20001));
        uint8_t x = ty_draft_load(&draft, 0);
        uint8_t fast =
            ty_draft_cast(&draft, ty_draft_unary(&draft, cases[index].opcode, x), TY_F64);
        uint8_t exact =
            ty_draft_unary(&draft, cases[index].opcode, ty_draft_cast(&draft, x, TY_F64));
        uint8_t size =
            ty_draft_binary(&draft, TY_EXPR_ADD, ty_draft_unary(&draft, TY_EXPR_ABS, exact),
                            ty_draft_real(&draft, TY_F64, cases[index].floor));
        uint8_t error = ty_draft_binary(&draft, TY_EXPR_SUB, fast, exact);
        ty_draft_binary(&draft, TY_EXPR_ADD, ty_draft_binary(&draft, TY_EXPR_DIV, error, size),
                        ty_draft_real(&draft, TY_F64, 1));
        draft.node.name = ty_opcode_name(cases[index].opcode);
        problem what;
        problem_init(&what, &draft);
        for (int element = 0; element < 20001; element++) {
            float *value = (float *)what.data[0] + element;
            *value *= fabsf(*value) * (float)cases[index].range;
        }
        expect_problem(&what, 1e-6);
    }
}

static void functions_keep_infinities_and_nans(void **state) {
    (void)state;
    static const float values[] = {NAN, INFINITY, -INFINITY, 0, 200, -200, 1e30F, -1e30F};
    static const ty_opcode opcodes[] = {TY_EXPR_EXP,     TY_EXPR_TANH,  TY_EXPR_ERF,
                                        TY_EXPR_SIGMOID, TY_EXPR_FLOOR, TY_EXPR_ROUND};
    for (size_t index = 0; index < TY_COUNT(opcodes); index++) {
        ty_draft draft;
        begin(&draft, TY_OP_ELEMENTWISE, DENSE(TY_F32, TY_COUNT(values)));
        add_output(&draft, draft.operands[0]);
        ty_draft_unary(&draft, opcodes[index], ty_draft_load(&draft, 0));
        problem what;
        problem_init(&what, &draft);
        memcpy(what.data[0], values, sizeof values);
        expect_problem(&what, 0);
    }
}

static void programs_mix_layouts_and_types(void **state) {
    (void)state;
    static const char *const orders[] = {"012", "021", "210"};
    for (size_t index = 0; index < 6; index++) {
        ty_operand shape = index % 2 ? DENSE(TY_F32, 3, 70, 131) : DENSE(TY_F32, 2, 5000, 3);
        ty_draft draft;
        begin(&draft, TY_OP_ELEMENTWISE, laid_out(shape, orders[index % 3], 0));
        add_output(&draft, laid_out(shape, orders[index / 2], index / 3));
        shape.dtype = TY_F16;
        add_input(&draft, broadcast(shape, "01"));
        shape.dtype = TY_I32;
        add_input(&draft, broadcast(shape, "2"));
        uint8_t first = ty_draft_load(&draft, 0);
        uint8_t product = ty_draft_binary(&draft, TY_EXPR_MUL, first, ty_draft_load(&draft, 1));
        uint8_t limit = ty_draft_cast(&draft, ty_draft_load(&draft, 2), TY_I64);
        uint8_t early = ty_draft_binary(&draft, TY_EXPR_LESS, ty_draft_index(&draft, 2, 1), limit);
        ty_draft_select(&draft, early, product, ty_draft_cast(&draft, first, TY_BF16));
        expect_node(&draft, TOLERANCE);
    }
}

static void copies_transpose_every_element_size(void **state) {
    (void)state;
    static const ty_dtype dtypes[] = {TY_U8, TY_F16, TY_F32, TY_I32, TY_C64};
    for (size_t index = 0; index < 2 * TY_COUNT(dtypes); index++) {
        ty_operand shape = DENSE(dtypes[index / 2], 3, 150, 77);
        ty_draft draft;
        begin(&draft, TY_OP_COPY, laid_out(shape, index % 2 ? "201" : "102", 1));
        add_output(&draft, laid_out(shape, "012", 2));
        expect_node(&draft, 0);
    }
}

static void movements_match(void **state) {
    (void)state;
    ty_draft draft;
    for (uint32_t mode = TY_PAD_CONSTANT; mode <= TY_PAD_WRAP; mode++) {
        begin(&draft, TY_OP_PAD, laid_out(DENSE(TY_F32, 5, 60, 70), "120", 0));
        draft.node.attributes.pad = (ty_pad_attributes){{0, 3, 1}, {2, 0, 4}, {0, 0, 0, 64}, mode};
        expect_node(&draft, 0);
    }
    begin(&draft, TY_OP_UPSAMPLE, laid_out(DENSE(TY_F32, 2, 20, 15, 17), "0231", 0));
    draft.node.attributes.upsample = (ty_upsample_attributes){{1, 1, 2, 3}};
    expect_node(&draft, 0);
    static const ty_dtype tables[] = {TY_F32, TY_F16, TY_Q4_K};
    for (size_t index = 0; index < TY_COUNT(tables); index++) {
        begin(&draft, TY_OP_GATHER, DENSE(tables[index], 2, 10, 512));
        add_input(&draft, DENSE(TY_I64, 50));
        add_output(&draft, DENSE(TY_F32, 2, 50, 512));
        draft.node.attributes.along.axis = 1;
        expect_node(&draft, 1e-6);
    }
}

static void updates_convert_between_float_types(void **state) {
    (void)state;
    static const ty_dtype types[] = {TY_F32, TY_F16, TY_BF16};
    for (size_t index = 0; index < 9; index++) {
        ty_draft draft;
        begin(&draft, TY_OP_UPDATE,
              laid_out(DENSE(types[index / 3], 3, 90, 70), index % 2 ? "102" : "021", 1));
        add_output(&draft, DENSE(types[index % 3], 3, 100, 70));
        draft.node.attributes.update = (ty_update_attributes){.axis = 1, .scalar = 1};
        problem what;
        problem_init(&what, &draft);
        what.scalars[0] = 7;
        expect_problem(&what, 0);
    }
}

static void rotations_end_anywhere_in_a_vector(void **state) {
    (void)state;
    static const int64_t pairs[] = {1, 7, 10, 32, 43};
    for (size_t index = 0; index < 2 * TY_COUNT(pairs); index++) {
        const int64_t count = pairs[index / 2];
        ty_draft draft;
        begin(&draft, TY_OP_ROTARY, DENSE(TY_F32, 5, 3, 2 * count + index % 3));
        add_input(&draft, broadcast(DENSE(TY_F32, 5, 3, count), "1"));
        add_input(&draft, broadcast(DENSE(TY_F32, 5, 3, count), "1"));
        draft.node.attributes.rotary.interleaved = index % 2;
        expect_node(&draft, TOLERANCE);
    }
}

static void reductions_match_along_any_axes(void **state) {
    (void)state;
    static const ty_combine kinds[] = {TY_COMBINE_SUM, TY_COMBINE_MAX, TY_COMBINE_MIN,
                                       TY_COMBINE_MEAN, TY_COMBINE_SUM_SQUARES};
    for (uint32_t axes = 1; axes < 8; axes++) {
        ty_draft draft;
        begin(&draft, TY_OP_REDUCE, laid_out(DENSE(TY_F32, 3, 140, 300), "012", axes % 2));
        draft.node.attributes.reduce = (ty_reduce_attributes){axes, kinds[axes % TY_COUNT(kinds)]};
        expect_node(&draft, 1e-4);
    }
    for (uint32_t index = 0; index < 4; index++) {
        ty_draft draft;
        begin(&draft, TY_OP_ARG_REDUCE, DENSE(TY_BF16, 4, 9000)); /* with many ties */
        draft.node.attributes.along = (ty_along_attributes){
            1, index & 1 ? TY_COMBINE_MAX : TY_COMBINE_MIN, index & 2 ? TY_ALONG_REVERSE : 0};
        expect_node(&draft, 0);
    }
}

static void line_ops_match_along_any_axis(void **state) {
    (void)state;
    ty_draft draft;
    for (uint32_t index = 0; index < 6; index++) {
        begin(&draft, TY_OP_SOFTMAX, DENSE(TY_F32, 5, 37, 203));
        draft.node.attributes.along = (ty_along_attributes){.axis = index / 2, .flags = index % 2};
        expect_node(&draft, TOLERANCE);
    }
    for (uint32_t index = 0; index < 4; index++) {
        ty_operand shape = DENSE(TY_F32, 3, 45, 390);
        begin(&draft, TY_OP_LAYER_NORM, laid_out(shape, index & 1 ? "012" : "021", 0));
        for (uint32_t parameter = 0; parameter < index && parameter < 2; parameter++) {
            add_input(&draft, broadcast(shape, "01"));
        }
        draft.node.attributes.norm = (ty_norm_attributes){.epsilon = 1e-5, .rms = index == 1};
        expect_node(&draft, TOLERANCE);
    }
}

static void group_norm_matches_in_both_layouts(void **state) {
    (void)state;
    for (int index = 0; index < 2; index++) {
        ty_operand image = laid_out(DENSE(TY_F32, 2, 36, 25, 31), index ? "0231" : "0123", 0);
        ty_draft draft;
        begin(&draft, TY_OP_GROUP_NORM, image);
        add_input(&draft, DENSE(TY_F32, 36));
        add_input(&draft, DENSE(TY_F32, 36));
        add_output(&draft, image);
        draft.node.attributes.norm = (ty_norm_attributes){.epsilon = 1e-5, .group_size = 6};
        ty_draft_unary(&draft, TY_EXPR_SILU, ty_draft_result(&draft));
        expect_node(&draft, TOLERANCE);
    }
}

static void pools_match_in_both_layouts(void **state) {
    (void)state;
    static const ty_combine kinds[] = {TY_COMBINE_MAX, TY_COMBINE_MEAN, TY_COMBINE_MEAN_PADDED};
    for (size_t index = 0; index < 2 * TY_COUNT(kinds); index++) {
        ty_draft draft;
        begin(&draft, TY_OP_POOL,
              laid_out(DENSE(TY_F32, 1, 70, 8, 300), index % 2 ? "0231" : "0123", 0));
        draft.node.attributes.window = (ty_window_attributes){
            {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}, .kind = kinds[index / 2], .ceil_mode = 1};
        expect_node(&draft, TOLERANCE);
    }
}

static void expect_fft(ty_operand input, uint32_t axes, bool inverse) {
    ty_draft draft;
    begin(&draft, TY_OP_FFT, input);
    draft.node.attributes.fft = (ty_fft_attributes){axes, inverse, 0.5};
    expect_node(&draft, TOLERANCE);
}

static void fft_takes_any_length(void **state) {
    (void)state;
    /* Single passes, two passes, and Bluestein's method with one pass and with two. */
    static const int64_t lengths[] = {1, 2, 31, 60, 512, 1001, 2310, 4096, 37, 202, 1031};
    for (size_t index = 0; index < TY_COUNT(lengths); index++) {
        int64_t lines = lengths[index] > 600 ? 2 : 19;
        expect_fft(DENSE(TY_C64, lines, lengths[index]), 2, index % 2);
        expect_fft(laid_out(DENSE(TY_C64, lengths[index], lines), "01", 1), 1, index % 2 == 0);
    }
    expect_fft(DENSE(TY_C64, 900, 211), 2, false); /* more lines than the scratch holds */
    expect_fft(DENSE(TY_C64, 2, 12, 41, 32), 14, false);
    expect_fft(laid_out(DENSE(TY_C64, 9, 20, 35), "201", 0), 7, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_are_accurate_over_their_range),
        cmocka_unit_test(functions_keep_infinities_and_nans),
        cmocka_unit_test(programs_mix_layouts_and_types),
        cmocka_unit_test(copies_transpose_every_element_size),
        cmocka_unit_test(movements_match),
        cmocka_unit_test(updates_convert_between_float_types),
        cmocka_unit_test(rotations_end_anywhere_in_a_vector),
        cmocka_unit_test(reductions_match_along_any_axes),
        cmocka_unit_test(line_ops_match_along_any_axis),
        cmocka_unit_test(group_norm_matches_in_both_layouts),
        cmocka_unit_test(pools_match_in_both_layouts),
        cmocka_unit_test(fft_takes_any_length),
    };
    return cmocka_run_group_tests(tests, rigs_open, rigs_close);
}
