/* What only the ahead-of-time kernels have: their own elementary functions, the interpreters' slots
   and launches in parts. */
#include "rig.h"

#include <float.h>
#include <math.h>

enum { COUNT = RIG_BUFFER_BYTES / sizeof(double), SPECIAL = 16 };

typedef struct function_case {
    ty_opcode opcode;
    double (*unary)(double);
    double (*binary)(double, double);
    double error; /* relative, in f64 */
} function_case;

static double inverse_root(double x) {
    return 1 / sqrt(x);
}

static const function_case functions[] = {
    {TY_EXPR_EXP, exp, NULL, 1e-15},   {TY_EXPR_LOG, log, NULL, 1e-15},
    {TY_EXPR_SIN, sin, NULL, 1e-14},   {TY_EXPR_COS, cos, NULL, 1e-14},
    {TY_EXPR_ATAN, atan, NULL, 1e-15}, {TY_EXPR_TANH, tanh, NULL, 1e-15},
    {TY_EXPR_ERF, erf, NULL, 5e-15},   {TY_EXPR_RSQRT, inverse_root, NULL, 1e-15},
    {TY_EXPR_POW, NULL, pow, 3e-13},   {TY_EXPR_REM, NULL, fmod, 0},
};

/* Every pair of special values, then moderate values, then those of every size. */
static double argument(int index, int place, ty_dtype dtype) {
    static const double special[SPECIAL] = {0,   -0.0, 1,    -1, INFINITY, -INFINITY, NAN,     0.5,
                                            -.5, 2,    -2.0, 3,  -3,       1e-40,     DBL_MAX, 101};
    if (index < SPECIAL * SPECIAL) {
        return special[place == 0 ? index % SPECIAL : index / SPECIAL];
    }
    int widest = index < COUNT / 2 ? 6 : dtype == TY_F32 ? 127 : 1023;
    return ldexp(sin(index * (place + 1.0)), index * (7 + 4 * place) % (2 * widest + 1) - widest);
}

static double element(int buffer, int index, ty_dtype dtype) {
    return dtype == TY_F32 ? ((float *)rig_memory(buffer))[index]
                           : ((double *)rig_memory(buffer))[index];
}

static void start_draft(ty_draft *draft, ty_dtype dtype) {
    ty_draft_init(draft, TY_OP_ELEMENTWISE, "function");
    for (int place = 0; place < 3; place++) {
        ty_operand operand = rig_operand(place, dtype, 1, COUNT);
        (place < 2 ? ty_draft_add_input : ty_draft_add_output)(draft, &operand);
        for (int index = 0; index < COUNT; index++) {
            if (dtype == TY_F32) {
                ((float *)rig_memory(place))[index] = (float)argument(index, place, dtype);
            } else {
                ((double *)rig_memory(place))[index] = argument(index, place, dtype);
            }
        }
    }
}

static void run(const ty_draft *draft) {
    assert_int_equal(rig_prepare(draft, 1), TY_OK);
    assert_int_equal(rig_submit(0), TY_OK);
    assert_int_equal(rig_wait(), TY_OK);
}

static void check_function(const function_case *function, ty_dtype dtype) {
    ty_draft draft;
    start_draft(&draft, dtype);
    uint8_t first = ty_draft_load(&draft, 0);
    if (function->unary != NULL) {
        ty_draft_unary(&draft, function->opcode, first);
    } else {
        ty_draft_binary(&draft, function->opcode, first, ty_draft_load(&draft, 1));
    }
    run(&draft);
    for (int index = 0; index < COUNT; index++) {
        double x = element(0, index, dtype);
        double y = element(1, index, dtype);
        double actual = element(2, index, dtype);
        double expected = function->unary != NULL ? function->unary(x) : function->binary(x, y);
        expected = dtype == TY_F32 ? (float)expected : expected;
        double allowed = dtype == TY_F32 ? 1e-6 * fabs(expected) + 2 * FLT_TRUE_MIN
                                         : function->error * (fabs(expected) + DBL_MIN);
        bool agrees =
            signbit(actual) == signbit(expected) &&
            (actual == expected || (isfinite(expected) && fabs(actual - expected) <= allowed));
        if (!agrees && !(isnan(actual) && isnan(expected))) {
            fail_msg("%s(%a, %a) in %s is %.17g, not %.17g", ty_opcode_name(function->opcode), x, y,
                     ty_dtype_text(dtype), actual, expected);
        }
    }
}

static void elementary_functions_agree_with_the_c_library(void **state) {
    (void)state;
    assert_int_equal(rig_open(), TY_OK);
    for (size_t index = 0; index < TY_COUNT(functions); index++) {
        check_function(&functions[index], TY_F32);
        check_function(&functions[index], TY_F64);
    }
}

/* Constants are all made first, so that they are all alive at once. */
static void a_program_may_keep_any_number_of_values_alive(void **state) {
    (void)state;
    assert_int_equal(rig_open(), TY_OK);
    for (int count = 2; 2 * count <= TY_MAX_INSTRUCTIONS; count += count < 6 ? 1 : 13) {
        ty_draft draft;
        start_draft(&draft, TY_F32);
        for (int index = 0; index < count; index++) {
            ty_draft_real(&draft, TY_F32, index * index);
        }
        uint8_t value = 0;
        int expected = 0;
        for (int index = 1; index < count; index++) {
            value = ty_draft_binary(&draft, TY_EXPR_SUB, (uint8_t)index, value);
            expected = index * index - expected;
        }
        run(&draft);
        assert_true(element(2, COUNT - 1, TY_F32) == expected);
    }
}

/* An outer product with a thread for each output. The mock runs only its short, last part, so
   hardly any of the output's memory is touched. */
static void a_launch_of_more_than_2_to_the_32_threads_goes_in_parts(void **state) {
    enum { COLUMNS = 1 << 15, ROWS = (1 << 17) + 1 };
    const uint64_t outputs = (uint64_t)ROWS * COLUMNS;
    (void)state;
    mock.extra_gibibytes = 4;
    assert_int_equal(rig_open(), TY_OK);
    const uint64_t sizes[] = {ROWS, COLUMNS, outputs};
    for (int index = 0; index < 3; index++) {
        rig.calls->release(rig.device, rig.buffers[index]);
        rig.buffers[index] = NULL;
        assert_int_equal(
            rig.calls->allocate(rig.device, sizes[index], &rig.buffers[index], &rig.error), TY_OK);
    }
    uint8_t *left = rig_memory(0);
    uint8_t *right = rig_memory(1);
    for (int index = 0; index < ROWS; index++) {
        left[index] = index % 251;
        right[index % COLUMNS] = index % COLUMNS % 241;
    }
    ty_operand operands[] = {rig_operand(0, TY_U8, ROWS, 1), rig_operand(1, TY_U8, 1, COLUMNS),
                             rig_operand(2, TY_U8, ROWS, COLUMNS)};
    ty_draft draft;
    ty_draft_init(&draft, TY_OP_MATMUL, "outer");
    for (int place = 0; place < 3; place++) {
        (place < 2 ? ty_draft_add_input : ty_draft_add_output)(&draft, &operands[place]);
    }
    mock.blocks = 0;
    mock.most_blocks = 1000;
    run(&draft);
    assert_int_equal(mock.blocks, outputs / 256);
    const uint8_t *last_row = (uint8_t *)rig_memory(2) + outputs - COLUMNS;
    for (int column = 0; column < COLUMNS; column++) {
        assert_int_equal(last_row[column], (uint8_t)(left[ROWS - 1] * right[column]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(elementary_functions_agree_with_the_c_library),
        RIG_TEST(a_program_may_keep_any_number_of_values_alive),
        RIG_TEST(a_launch_of_more_than_2_to_the_32_threads_goes_in_parts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
