/* Products and gathers with block-quantised weights. Most activations here survive rounding
   exactly, so that one wrong bit of one weight shows. */
#include "rig.h"

#include <math.h>
#include <string.h>

#define EXACT_TOLERANCE 2e-5
#define ROUNDED_TOLERANCE 5e-2

enum { SHORTEST_GROUP = 16 };

static void describe(ty_draft *draft, ty_operand left, ty_operand right) {
    ty_draft_init(draft, TY_OP_MATMUL, ty_dtype_text(right.dtype));
    add_input(draft, left);
    add_input(draft, right);
}

static ty_operand weights(ty_dtype dtype, int64_t depth, int64_t columns) {
    return laid_out(DENSE(dtype, depth, columns), "10", 0);
}

/* Integers that reach 127 in every group, times a power of two that changes with each 32. */
static void init_exact(problem *what, const ty_draft *draft) {
    problem_init(what, draft);
    float *values = what->data[0];
    for (size_t index = 0; index < what->bytes[0] / sizeof *values; index++) {
        const bool largest = index % SHORTEST_GROUP == index / SHORTEST_GROUP % SHORTEST_GROUP;
        values[index] = ldexpf(largest ? -127.0F : (float)random_between(-127, 127),
                               -7 - (int)(index / 32 % 3));
    }
}

static void expect_exact(ty_operand left, ty_operand right) {
    ty_draft draft;
    describe(&draft, left, right);
    problem what;
    init_exact(&what, &draft);
    expect_problem(&what, EXACT_TOLERANCE);
}

static void every_type_matches_in_every_kernel(void **state) {
    (void)state;
    static const int64_t rows[] = {1, 3, 4, 11, 67};
    for (ty_dtype dtype = TY_Q4_0; dtype <= TY_Q6_K; dtype++) {
        for (size_t index = 0; index < TY_COUNT(rows); index++) {
            const int64_t depth = dtype < TY_Q4_K ? 544 : 768;
            const ty_operand right = weights(dtype, depth, rows[index] < 64 ? 67 : 35);
            expect_exact(DENSE(TY_F32, rows[index], depth),
                         (dtype + index) % 4 ? constant(right) : right);
        }
    }
}

static void products_cross_every_block_edge(void **state) {
    (void)state;
    expect_exact(DENSE(TY_F32, 2, 8192 + 64), weights(TY_Q8_0, 8192 + 64, 65));
    expect_exact(DENSE(TY_F32, 1, 8192 + 256), constant(weights(TY_Q6_K, 8192 + 256, 20)));
    expect_exact(DENSE(TY_F32, 1, 64), constant(weights(TY_Q5_0, 64, 1100)));
    expect_exact(DENSE(TY_F32, 68, 32), constant(weights(TY_Q5_1, 32, 530)));
    expect_exact(DENSE(TY_F32, 530, 64), constant(weights(TY_Q4_0, 64, 30)));
}

static void batches_share_weights_or_have_their_own(void **state) {
    (void)state;
    for (int64_t rows = 1; rows <= 64; rows *= 8) {
        const ty_operand right = laid_out(DENSE(TY_Q4_K, 3, 256, 9), "021", 0);
        expect_exact(DENSE(TY_F32, 3, rows, 256), right);
        expect_exact(laid_out(DENSE(TY_F32, 3, rows, 256), "102", 0),
                     constant(broadcast(right, "0")));
    }
}

static void one_executable_serves_every_run_time_height(void **state) {
    (void)state;
    static const int64_t rows[] = {1, 5, 63, 64};
    for (size_t index = 0; index < TY_COUNT(rows); index++) {
        ty_operand left = DENSE(TY_F32, 64, 256);
        left.extent_scalar[0] = 1;
        ty_draft draft;
        describe(&draft, left, constant(weights(TY_Q6_K, 256, 20)));
        problem what;
        init_exact(&what, &draft);
        what.scalars[0] = rows[index];
        expect_problem(&what, EXACT_TOLERANCE);
    }
}

/* Sums in 16 bits are at their limit when every weight and activation is. */
static void extreme_values_do_not_saturate(void **state) {
    (void)state;
    for (int turn = 0; turn < 4 * (TY_Q6_K - TY_Q4_0 + 1); turn++) {
        const ty_dtype dtype = TY_Q4_0 + turn / 4;
        ty_draft draft;
        describe(&draft, DENSE(TY_F32, turn & 1 ? 6 : 2, 256), constant(weights(dtype, 256, 2)));
        problem what;
        problem_init(&what, &draft);
        for (size_t index = 0; index < what.bytes[0] / sizeof(float); index++) {
            ((float *)what.data[0])[index] = index / 256 % 2 ? 127 : -127;
        }
        const size_t block = ty_dtype_lookup(dtype)->block_bytes;
        for (size_t start = 0; start < what.bytes[1]; start += block) {
            memset((char *)what.data[1] + start + (dtype == TY_Q6_K ? 0 : 4),
                   turn & 2 ? 0x80 : 0xff, block - 4);
        }
        expect_problem(&what, EXACT_TOLERANCE);
    }
}

static void a_nan_spoils_only_its_own_row(void **state) {
    (void)state;
    for (int64_t rows = 2; rows <= 72; rows *= 6) {
        ty_draft draft;
        describe(&draft, DENSE(TY_F32, rows, 64), constant(weights(TY_Q4_0, 64, 5)));
        problem what;
        init_exact(&what, &draft);
        ((float *)what.data[0])[rows * 64 - 9] = NAN;
        expect_problem(&what, EXACT_TOLERANCE);
    }
}

static void any_activations_are_rounded_and_gated(void **state) {
    (void)state;
    for (int64_t rows = 1; rows <= 64; rows *= 8) {
        ty_draft draft;
        describe(&draft, laid_out(DENSE(rows == 8 ? TY_F16 : TY_F32, rows, 288), "10", 1),
                 constant(weights(TY_Q4_0, 288, 70)));
        ty_operand output = natural_output(&draft);
        output.dtype = TY_F32;
        add_output(&draft, laid_out(output, "01", 3));
        add_input(&draft, output);
        const uint8_t gate = ty_draft_unary(&draft, TY_EXPR_SILU, ty_draft_load(&draft, 2));
        ty_draft_binary(&draft, TY_EXPR_MUL, gate, ty_draft_result(&draft));
        expect_node(&draft, ROUNDED_TOLERANCE);
    }
}

static void describe_lookup(ty_draft *draft, ty_operand table, ty_operand output) {
    ty_draft_init(draft, TY_OP_GATHER, "lookup");
    add_input(draft, table);
    add_input(draft, DENSE(TY_I32, output.shape[0]));
    add_output(draft, output);
}

static void rows_are_gathered_from_packed_and_plain_tables(void **state) {
    (void)state;
    for (int turn = 0; turn < 2 * (TY_Q6_K - TY_Q4_0 + 1); turn++) {
        const ty_operand table = DENSE(TY_Q4_0 + turn / 2, 70, 512);
        ty_draft draft;
        describe_lookup(&draft, turn % 2 ? constant(table) : table,
                        laid_out(DENSE(TY_F32, 20, 512), turn % 3 ? "01" : "10", 1));
        problem what;
        problem_init(&what, &draft);
        for (int index = 0; index < 20; index++) {
            ((int32_t *)what.data[1])[index] = index * 7 - 64;
        }
        expect_problem(&what, 1e-6);
    }
}

/* The plan holds one of the two, for both nodes. */
static void a_table_packs_as_the_weights_that_are_its_transpose(void **state) {
    (void)state;
    rig on;
    assert_true(rig_open(&on, ISA_AUTO, 1));
    ty_draft drafts[2];
    describe_lookup(&drafts[0], constant(DENSE(TY_Q5_0, 128, 64)), DENSE(TY_F32, 3, 64));
    describe(&drafts[1], DENSE(TY_F32, 1, 64), constant(weights(TY_Q5_0, 64, 128)));
    problem problems[2];
    job jobs[2];
    problem_init(&problems[0], &drafts[0]);
    problem_init(&problems[1], &drafts[1]);
    memcpy(problems[1].data[1], problems[0].data[0], problems[0].bytes[0]);
    job_prepare(&jobs[0], &on, &problems[0]);
    job_prepare(&jobs[1], &on, &problems[1]);
    assert_memory_equal(jobs[0].owned[0], jobs[1].owned[1], problems[0].bytes[0]);

    ty_error error;
    ((int32_t *)problems[0].data[1])[1] = -129;
    assert_int_equal(job_run(&jobs[0], &error), TY_INVALID_ARGUMENT);
    assert_non_null(strstr(error.message, "index -129 is out of range"));
    for (int index = 0; index < 2; index++) {
        job_release(&jobs[index]);
        problem_release(&problems[index]);
    }
    rig_close(&on);
}

static void int16_activations_lose_next_to_nothing(void **state) {
    (void)state;
    static const int64_t rows[] = {1, 2, 4, 140};
    for (size_t index = 0; index < TY_COUNT(rows); index++) {
        ty_draft draft;
        describe(&draft, DENSE(index == 1 ? TY_F16 : TY_F32, rows[index], 512),
                 constant(weights(TY_Q8_0 + index, 512, rows[index] < 9 ? 70 : 5)));
        add_output(&draft, DENSE(TY_F32, rows[index], draft.operands[1].shape[1]));
        expect_node(&draft, 2e-4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_matches_in_every_kernel),
        cmocka_unit_test(products_cross_every_block_edge),
        cmocka_unit_test(batches_share_weights_or_have_their_own),
        cmocka_unit_test(one_executable_serves_every_run_time_height),
        cmocka_unit_test(extreme_values_do_not_saturate),
        cmocka_unit_test(a_nan_spoils_only_its_own_row),
        cmocka_unit_test(any_activations_are_rounded_and_gated),
        cmocka_unit_test(rows_are_gathered_from_packed_and_plain_tables),
        cmocka_unit_test(a_table_packs_as_the_weights_that_are_its_transpose),
    };
    const struct CMUnitTest wide_tests[] = {
        cmocka_unit_test(int16_activations_lose_next_to_nothing),
        cmocka_unit_test(batches_share_weights_or_have_their_own),
        cmocka_unit_test(one_executable_serves_every_run_time_height),
        cmocka_unit_test(a_nan_spoils_only_its_own_row),
    };
    const int failures = cmocka_run_group_tests(tests, rigs_open, rigs_close);
    return failures + cmocka_run_group_tests(wide_tests, rigs_open_wide, rigs_close);
}
