/* Matmul, convolution and attention, at sizes that cross the edges of tiles, chunks and tasks. */
#include "rig.h"

#include <math.h>

#define F32_TOLERANCE 3e-5
#define F16_TOLERANCE 1e-2

typedef enum epilogue { NONE, BIAS, RESIDUAL_RELU, BIAS_GELU, GENERAL, EPILOGUE_COUNT } epilogue;

/* Adds the output, and an epilogue whose bias lies along the axes that `bias_broadcast` omits. */
static void finish(ty_draft *draft, ty_operand output, const char *bias_broadcast, epilogue kind) {
    add_output(draft, output);
    if (kind == NONE) {
        return;
    }
    output.dtype = TY_F32;
    add_input(draft, broadcast(output, bias_broadcast));
    uint8_t value = ty_draft_result(draft);
    value = ty_draft_binary(draft, TY_EXPR_ADD, value, ty_draft_load(draft, 2));
    if (kind == RESIDUAL_RELU) {
        add_input(draft, output);
        value = ty_draft_binary(draft, TY_EXPR_ADD, ty_draft_load(draft, 3), value);
        ty_draft_binary(draft, TY_EXPR_MAX, value, ty_draft_real(draft, TY_F32, 0));
    } else if (kind == BIAS_GELU) {
        ty_draft_unary(draft, TY_EXPR_GELU, value);
    } else if (kind == GENERAL) {
        uint8_t row = ty_draft_index(draft, output.rank - 2, 3);
        uint8_t column = ty_draft_index(draft, output.rank - 1, 0);
        uint8_t below = ty_draft_binary(draft, TY_EXPR_LESS, column, row);
        ty_draft_select(draft, below, value, ty_draft_unary(draft, TY_EXPR_NEG, value));
    }
}

static void begin(ty_draft *draft, ty_op op, ty_operand left, ty_operand right) {
    ty_draft_init(draft, op, ty_op_name(op));
    add_input(draft, left);
    add_input(draft, right);
}

static void matmul_crosses_every_block_edge(void **state) {
    (void)state;
    static const int64_t sizes[][3] = {{1, 1, 1},     {1, 700, 200},  {2, 33, 17},   {7, 1100, 70},
                                       {13, 64, 600}, {211, 40, 100}, {450, 19, 48}, {53, 520, 64}};
    for (size_t index = 0; index < 2 * TY_COUNT(sizes); index++) {
        const int64_t *size = sizes[index / 2];
        ty_operand right = laid_out(DENSE(TY_F32, size[1], size[2]), index % 3 ? "01" : "10", 0);
        ty_draft draft;
        begin(&draft, TY_OP_MATMUL, laid_out(DENSE(TY_F32, size[0], size[1]), "01", 3),
              index % 2 ? constant(right) : right);
        finish(&draft, laid_out(natural_output(&draft), "01", 5), "0", index % EPILOGUE_COUNT);
        expect_node(&draft, F32_TOLERANCE);
    }
}

static void matmul_takes_batches_and_transposes(void **state) {
    (void)state;
    for (int index = 0; index < 8; index++) {
        ty_operand right = laid_out(DENSE(TY_F32, 2, 3, 37, 80), index & 1 ? "0132" : "0213", 1);
        ty_draft draft;
        begin(&draft, TY_OP_MATMUL,
              laid_out(DENSE(TY_F32, 2, 3, 21, 37), index & 2 ? "0132" : "0213", 0),
              index & 4 ? constant(broadcast(right, index & 1 ? "01" : "0")) : right);
        finish(&draft, laid_out(natural_output(&draft), index % 3 ? "0213" : "0132", 0), "012",
               index % EPILOGUE_COUNT);
        expect_node(&draft, F32_TOLERANCE);
    }
}

static void matmul_converts_half_operands(void **state) {
    (void)state;
    for (int index = 0; index < 8; index++) {
        ty_dtype half = index & 1 ? TY_F16 : TY_BF16;
        ty_operand right = laid_out(DENSE(half, 600, 75), "10", 0);
        ty_draft draft;
        begin(&draft, TY_OP_MATMUL, DENSE(index % 3 ? TY_F32 : half, index & 2 ? 1 : 29, 600),
              index & 4 ? constant(right) : right);
        ty_operand output = natural_output(&draft);
        output.dtype = index == 3 ? TY_F16 : TY_F32;
        finish(&draft, output, "0", BIAS);
        expect_node(&draft, index == 3 ? F16_TOLERANCE : F32_TOLERANCE);
    }
}

/* These suit AMX, and end in panels of each width. Some run with fewer rows than they may have. */
static void bf16_products_with_many_rows_lose_nothing(void **state) {
    (void)state;
    static const int64_t sizes[][4] = {{64, 32, 1, 64},   {65, 544, 20, 65}, {530, 32, 40, 530},
                                       {70, 64, 310, 70}, {99, 96, 64, 67},  {64, 64, 70, 5}};
    for (size_t index = 0; index < TY_COUNT(sizes); index++) {
        const int64_t *size = sizes[index];
        const bool fewer = size[3] < size[0];
        ty_operand left = laid_out(DENSE(TY_BF16, size[0], size[1]), index % 2 ? "01" : "10", 1);
        left.extent_scalar[0] = fewer;
        ty_draft draft;
        begin(&draft, TY_OP_MATMUL, left, constant(DENSE(TY_BF16, size[1], size[2])));
        ty_operand output = natural_output(&draft);
        output.dtype = TY_F32;
        finish(&draft, output, "0", fewer ? NONE : BIAS + index);
        problem what;
        problem_init(&what, &draft);
        what.scalars[0] = size[3];
        expect_problem(&what, F32_TOLERANCE);
    }
}

static void one_row_meets_packed_weights_of_every_type(void **state) {
    (void)state;
    static const ty_dtype types[] = {TY_F32, TY_F16, TY_BF16};
    for (size_t index = 0; index < 2 * TY_COUNT(types); index++) {
        const ty_dtype dtype = types[index / 2];
        ty_draft draft;
        begin(&draft, TY_OP_MATMUL,
              laid_out(DENSE(index % 2 ? dtype : TY_F32, 1, 531), "10", index % 2),
              constant(DENSE(dtype, 531, 163)));
        finish(&draft, DENSE(TY_F32, 1, 163), "0", index % EPILOGUE_COUNT);
        expect_node(&draft, F32_TOLERANCE);
    }
}

static void matmul_follows_run_time_extents(void **state) {
    (void)state;
    ty_operand left = DENSE(TY_F32, 40, 90);
    left.extent_scalar[0] = 1;
    ty_draft draft;
    begin(&draft, TY_OP_MATMUL, left, constant(DENSE(TY_F32, 90, 96)));
    problem what;
    problem_init(&what, &draft);
    what.scalars[0] = 11;
    expect_problem(&what, F32_TOLERANCE);
}

typedef struct filter_case {
    int64_t channels, filters, groups, height, width, kernel, stride, dilation, pad;
} filter_case;

static void set_window(ty_draft *draft, const filter_case *size, int axes) {
    ty_window_attributes *window = &draft->node.attributes.window;
    window->groups = size->groups;
    for (int axis = 0; axis < axes; axis++) {
        window->stride[axis] = size->stride;
        window->dilation[axis] = size->dilation;
        window->pad_begin[axis] = size->pad;
        window->pad_end[axis] = size->pad;
    }
}

static void conv_matches_in_both_layouts(void **state) {
    (void)state;
    static const filter_case sizes[] = {
        {3, 32, 1, 23, 37, 7, 2, 1, 3},   {3, 70, 1, 32, 48, 16, 16, 1, 0},
        {64, 80, 1, 9, 15, 1, 1, 1, 0},   {530, 16, 1, 5, 6, 1, 2, 1, 0},
        {80, 20, 1, 7, 9, 3, 2, 1, 1},    {16, 16, 1, 17, 15, 3, 1, 2, 2},
        {40, 12, 2, 6, 11, 3, 1, 1, 1},   {12, 18, 3, 8, 8, 3, 1, 1, 4},
        {75, 75, 75, 9, 140, 3, 1, 1, 1}, {20, 20, 20, 12, 13, 5, 2, 2, 3},
        {32, 40, 1, 13, 18, 3, 1, 1, 1},  {35, 32, 1, 14, 14, 3, 1, 1, 0},
        {48, 70, 1, 21, 19, 3, 1, 1, 0},  {32, 32, 1, 10, 11, 3, 1, 1, 3}};
    for (size_t index = 0; index < 3 * TY_COUNT(sizes); index++) {
        const filter_case *size = &sizes[index / 3];
        ty_dtype dtype = index % 7 == 6 ? TY_F16 : TY_F32;
        ty_operand input = DENSE(dtype, 2, size->channels, size->height, size->width);
        ty_operand filter =
            DENSE(dtype, size->filters, size->channels / size->groups, size->kernel, size->kernel);
        ty_draft draft;
        begin(&draft, TY_OP_CONV, laid_out(input, index % 3 ? "0231" : "0123", 0),
              index % 4 ? constant(filter) : filter);
        set_window(&draft, size, 2);
        ty_operand output = natural_output(&draft);
        output.dtype = TY_F32;
        finish(&draft, laid_out(output, index % 6 ? "0231" : "0123", index % 2 ? 0 : 2), "023",
               index % EPILOGUE_COUNT);
        expect_node(&draft, F32_TOLERANCE);
    }
}

static void conv_takes_one_and_three_axes(void **state) {
    (void)state;
    const filter_case size = {.groups = 1, .stride = 2, .dilation = 1, .pad = 1};
    ty_draft draft;
    begin(&draft, TY_OP_CONV, DENSE(TY_F32, 1, 24, 500), constant(DENSE(TY_F32, 20, 24, 3)));
    set_window(&draft, &size, 1);
    expect_node(&draft, F32_TOLERANCE);
    for (int64_t channels = 2; channels < 20; channels += 15) {
        begin(&draft, TY_OP_CONV,
              laid_out(DENSE(TY_F32, 2, channels, 5, 6, 7), channels > 2 ? "02341" : "01234", 0),
              constant(DENSE(TY_F32, 9, channels, 3, 2, 3)));
        set_window(&draft, &size, 3);
        expect_node(&draft, F32_TOLERANCE);
    }
}

static void transposed_conv_matches(void **state) {
    (void)state;
    static const filter_case sizes[] = {{32, 20, 1, 6, 7, 4, 2, 1, 1}, {6, 8, 2, 5, 4, 3, 3, 2, 0}};
    for (size_t index = 0; index < 2 * TY_COUNT(sizes); index++) {
        const filter_case *size = &sizes[index / 2];
        ty_operand input = DENSE(TY_F32, 2, size->channels, size->height, size->width);
        ty_draft draft;
        begin(&draft, TY_OP_CONV_TRANSPOSE, laid_out(input, index % 2 ? "0231" : "0123", 0),
              constant(DENSE(TY_F32, size->channels, size->filters / size->groups, size->kernel,
                             size->kernel)));
        set_window(&draft, size, 2);
        finish(&draft, laid_out(natural_output(&draft), "0231", 0), "023", BIAS);
        expect_node(&draft, F32_TOLERANCE);
    }
}

static void random_products_match(void **state) {
    (void)state;
    for (int turn = 0; turn < 40; turn++) {
        int64_t rows = random_between(1, turn % 2 ? 14 : 260);
        int64_t depth = random_between(1, turn % 3 ? 120 : 1100);
        int64_t columns = random_between(1, turn % 3 ? 560 : 90);
        ty_operand right = laid_out(DENSE(turn % 5 ? TY_F32 : TY_F16, depth, columns),
                                    random_between(0, 1) ? "01" : "10", random_between(0, 2));
        ty_draft draft;
        begin(&draft, TY_OP_MATMUL, DENSE(TY_F32, rows, depth),
              random_between(0, 2) ? constant(right) : right);
        finish(&draft, laid_out(natural_output(&draft), "01", random_between(0, 2)), "0",
               random_between(0, EPILOGUE_COUNT - 1));
        expect_node(&draft, F32_TOLERANCE);
    }
}

static void random_convolutions_match(void **state) {
    (void)state;
    for (int turn = 0; turn < 40; turn++) {
        filter_case size = {.groups = turn % 4 ? 1 : random_between(1, 3),
                            .height = random_between(7, 18),
                            .width = random_between(7, 22),
                            .kernel = turn % 2 ? 3 : random_between(1, 4),
                            .stride = turn % 3 ? 1 : 2,
                            .dilation = turn % 5 ? 1 : 2,
                            .pad = random_between(0, 2)};
        int64_t channels = turn % 2 ? 16 * random_between(1, 3) : random_between(1, 24);
        ty_operand input =
            DENSE(TY_F32, random_between(1, 2), size.groups * channels, size.height, size.width);
        ty_operand filter =
            DENSE(TY_F32, size.groups * random_between(1, 72), channels, size.kernel, size.kernel);
        ty_draft draft;
        begin(&draft, TY_OP_CONV,
              laid_out(input, random_between(0, 3) ? "0231" : "0123", random_between(0, 1)),
              random_between(0, 3) ? constant(filter) : filter);
        set_window(&draft, &size, 2);
        finish(&draft, laid_out(natural_output(&draft), "0231", random_between(0, 1)), "023",
               random_between(0, EPILOGUE_COUNT - 1));
        expect_node(&draft, F32_TOLERANCE);
    }
}

typedef struct attention_case {
    int64_t heads, groups, queries, keys, features, value_features, causal, causal_offset;
    bool masked;
    ty_dtype cache_type;
} attention_case;

static void describe_attention(ty_draft *draft, const attention_case *size) {
    begin(
        draft, TY_OP_ATTENTION,
        laid_out(DENSE(TY_F32, 2, size->heads, size->queries, size->features), "0213", 0),
        laid_out(DENSE(size->cache_type, 2, size->groups, size->keys, size->features), "0213", 4));
    add_input(draft, DENSE(size->cache_type, 2, size->groups, size->keys, size->value_features));
    if (size->masked) {
        add_input(draft, broadcast(DENSE(TY_F32, 2, size->heads, size->queries, size->keys), "1"));
    }
    draft->node.attributes.attention = (ty_attention_attributes){
        .scale = 0.7, .causal = size->causal, .causal_offset = size->causal_offset};
}

static void attention_crosses_every_block_edge(void **state) {
    (void)state;
    static const attention_case sizes[] = {
        {2, 2, 37, 37, 64, 64, 0, 0, true, TY_F32},   {1, 1, 270, 300, 8, 5, 1, 0, false, TY_F32},
        {6, 2, 1, 333, 32, 32, 1, 0, false, TY_F16},  {4, 1, 9, 530, 20, 70, 0, 0, true, TY_BF16},
        {2, 1, 20, 20, 16, 16, 1, -7, false, TY_F32}, {1, 1, 8, 140, 600, 9, 0, 0, false, TY_F32}};
    for (size_t index = 0; index < TY_COUNT(sizes); index++) {
        ty_draft draft;
        describe_attention(&draft, &sizes[index]);
        add_output(&draft, laid_out(natural_output(&draft), "0213", 1));
        expect_node(&draft, 1e-4);
    }
}

static void attention_skips_hidden_keys_and_follows_run_time_extents(void **state) {
    (void)state;
    const attention_case size = {2, 1, 7, 400, 16, 16, 0, 0, true, TY_F32};
    ty_draft draft;
    describe_attention(&draft, &size);
    draft.operands[1].extent_scalar[2] = 1;
    draft.operands[2].extent_scalar[2] = 1;
    draft.operands[3].extent_scalar[3] = 1;
    problem what;
    problem_init(&what, &draft);
    what.scalars[0] = 310;
    /* The first query sees no key, and the second none in the first block. */
    for (int64_t index = 0; index < size.keys + 280; index++) {
        ((float *)what.data[3])[index] = -INFINITY;
    }
    expect_problem(&what, F32_TOLERANCE);
}

static void few_queries_share_out_their_keys(void **state) {
    (void)state;
    static const attention_case sizes[] = {{4, 1, 1, 700, 64, 40, 0, 0, false, TY_F16},
                                           {3, 1, 8, 300, 16, 16, 1, -295, false, TY_F32},
                                           {1, 1, 2, 400, 16, 16, 0, 0, true, TY_F16}};
    for (size_t index = 0; index < TY_COUNT(sizes); index++) {
        ty_draft draft;
        describe_attention(&draft, &sizes[index]);
        problem what;
        problem_init(&what, &draft);
        /* The first query sees no key, and the second none in the first part. */
        for (int64_t key = 0; sizes[index].masked && key < 650; key++) {
            ((float *)what.data[3])[key] = -INFINITY;
        }
        expect_problem(&what, 1e-4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_crosses_every_block_edge),
        cmocka_unit_test(matmul_takes_batches_and_transposes),
        cmocka_unit_test(matmul_converts_half_operands),
        cmocka_unit_test(bf16_products_with_many_rows_lose_nothing),
        cmocka_unit_test(one_row_meets_packed_weights_of_every_type),
        cmocka_unit_test(matmul_follows_run_time_extents),
        cmocka_unit_test(conv_matches_in_both_layouts),
        cmocka_unit_test(conv_takes_one_and_three_axes),
        cmocka_unit_test(transposed_conv_matches),
        cmocka_unit_test(random_products_match),
        cmocka_unit_test(random_convolutions_match),
        cmocka_unit_test(attention_crosses_every_block_edge),
        cmocka_unit_test(attention_skips_hidden_keys_and_follows_run_time_extents),
        cmocka_unit_test(few_queries_share_out_their_keys),
    };
    return cmocka_run_group_tests(tests, rigs_open, rigs_close);
}
