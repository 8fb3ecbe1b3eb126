/* Tensors on the caller's own memory. DLPack is tested against NumPy, in tests/python. */
#include "models.h"

enum { ROWS = 6, WIDTH = 16, ROOM = 1024 };
static const int64_t shape[] = {ROWS, WIDTH};
static const float untouched = 77;

typedef struct view {
    int64_t first;
    int64_t strides[2];
} view;

static float *cell_of(float *memory, const view *at, int index) {
    return memory + at->first + index / WIDTH * at->strides[0] + index % WIDTH * at->strides[1];
}

static ty_status lend(fixture *test, const char *device, float *memory, const view *at,
                      ty_tensor **out_tensor, ty_error *error) {
    ty_loan loan = {.struct_size = sizeof loan,
                    .device = device,
                    .data = memory + at->first,
                    .strides = at->strides};
    return ty_tensor_borrow_from(test->bench.context, TY_F32, 2, shape, &loan, out_tensor, error);
}

static void run_on_views(fixture *test, const char *device, const view *from, const view *to) {
    _Alignas(64) float source[ROOM] = {0};
    _Alignas(64) float target[ROOM];
    float dense[ROWS * WIDTH];
    chain_fill_input(dense, COUNT(dense), 3);
    for (int i = 0; i < ROOM; i++) {
        target[i] = untouched;
    }
    for (int i = 0; i < ROWS * WIDTH; i++) {
        *cell_of(source, from, i) = dense[i];
    }
    ty_error error;
    ty_tensor *input = NULL;
    ty_tensor *output = NULL;
    ty_tensor *gathered = NULL;
    assert_ok(lend(test, device, source, from, &input, &error));
    assert_ok(lend(test, device, target, to, &output, &error));
    assert_ok(ty_session_run(test->session, &input, 1, &output, 1, &error));
    assert_chain(&test->net, output, 3, 1);
    for (int i = 0; i < ROWS * WIDTH; i++) {
        dense[i] = *cell_of(target, to, i);
    }
    assert_ok(ty_tensor_borrow(TY_F32, 2, shape, dense, &gathered, &error));
    assert_chain(&test->net, gathered, 3, 1);

    for (int i = 0; i < ROWS * WIDTH; i++) {
        dense[i] = untouched;
    }
    assert_ok(ty_tensor_write(output, dense, sizeof dense, &error));
    for (int i = 0; i < ROOM; i++) {
        assert_true(target[i] == untouched);
    }
    ty_tensor_release(input);
    ty_tensor_release(output);
    ty_tensor_release(gathered);
}

static void any_strides_give_the_dense_result_and_leave_the_gaps(void **state) {
    (void)state;
    /* The last, which runs backwards, is only read. */
    static const view views[] = {
        {0, {WIDTH, 1}}, {3, {WIDTH, 1}}, {0, {1, ROWS}}, {21, {70, 3}}, {500, {-40, -2}}};
    static const char *const variants[][2] = {
        {"core.devices=cpu,sim", NULL},
        {"core.devices=cpu,sim", "cpu:0"},
        {"core.devices=sim:a", NULL},
        {"core.devices=sim:a", "sim:a"},
        {TWO_STAGES "plan.strategy=tensor", "sim:b"},
        {"core.devices=sim:a sim:a.max_binding=1KiB", "sim:a"}};
    for (size_t i = 0; i < COUNT(variants); i++) {
        fixture test;
        fixture_open(&test, 2, WIDTH, "sim:a.kind=discrete core.devices=sim %s", variants[i][0]);
        for (size_t from = 0; from < COUNT(views); from++) {
            for (size_t to = 0; to + 1 < COUNT(views); to++) {
                run_on_views(&test, variants[i][1], &views[from], &views[to]);
            }
        }
        fixture_close(&test);
    }
}

static void count_release(void *user) {
    (*(int *)user)++;
}

static void dense_device_memory_is_used_where_it_is(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 2, WIDTH, "core.devices=sim sim:a.kind=discrete");
    _Alignas(64) float memory[2][ROWS * WIDTH];
    chain_fill_input(memory[0], ROWS * WIDTH, 1);
    ty_error error;
    ty_tensor *tensors[2];
    int releases = 0;
    for (int i = 0; i < 2; i++) {
        ty_loan loan = {sizeof loan, 0, "sim:a", memory[i], NULL, count_release, &releases};
        assert_ok(ty_tensor_borrow_from(test.bench.context, TY_F32, 2, shape, &loan, &tensors[i],
                                        &error));
    }
    ty_native_memory native = {.struct_size = sizeof native};
    assert_ok(ty_tensor_native(tensors[1], &native, &error));
    assert_string_equal(native.device, "sim:a");
    assert_true(native.address == (uintptr_t)memory[1] && native.strides[0] == WIDTH);

    ty_call call = call_of(&tensors[0], &tensors[1]);
    uint64_t run = 0;
    assert_ok(ty_session_submit(test.session, &call, &run, &error));
    ty_tensor_release(tensors[0]);
    assert_int_equal(releases, 0);
    assert_ok(ty_session_wait(test.session, run, TY_FOREVER, &error));
    assert_int_equal(releases, 1);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "uploaded_bytes"),
                     chain_weight_bytes(&test.net));
    assert_int_equal(rig_counter(&test.bench, "sim:a", "downloaded_bytes"), 0);
    assert_chain(&test.net, tensors[1], 1, 1);
    ty_tensor_release(tensors[1]);
    assert_int_equal(releases, 2);
    fixture_close(&test);
}

static void a_device_tensor_goes_out_and_comes_back_through_dlpack(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 2, WIDTH, "core.devices=sim sim:a.kind=discrete sim:b.kind=discrete");
    ty_error error;
    ty_tensor *own = NULL;
    ty_tensor *input = NULL;
    ty_tensor *output = NULL;
    struct DLManagedTensorVersioned *managed = NULL;
    float data[ROWS * WIDTH];
    chain_fill_input(data, COUNT(data), 5);
    assert_ok(ty_tensor_create_on(test.bench.context, "sim:b", TY_F32, 2, shape, &own, &error));
    assert_ok(ty_tensor_to_dlpack(own, &managed, &error));
    assert_ok(ty_tensor_write(own, data, sizeof data, &error));
    ty_tensor_release(own);
    assert_fails(ty_tensor_from_dlpack(NULL, managed, &input, &error), TY_NOT_FOUND, "device 1");
    assert_ok(ty_tensor_from_dlpack(test.bench.context, managed, &input, &error));
    assert_ok(ty_session_run(test.session, &input, 1, &output, 1, &error));
    assert_chain(&test.net, output, 5, 1);
    ty_tensor_release(input);
    ty_tensor_release(output);
    fixture_close(&test);
}

static void a_device_tensor_overlaps_a_loan_of_its_own_memory(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 2, WIDTH, "core.devices=sim sim:a.kind=discrete");
    ty_error error;
    ty_tensor *own = NULL;
    ty_tensor *other = NULL;
    ty_tensor *alias = NULL;
    struct DLManagedTensorVersioned *managed = NULL;
    assert_ok(ty_tensor_create_on(test.bench.context, "sim:a", TY_F32, 2, shape, &own, &error));
    assert_ok(ty_tensor_create_on(test.bench.context, "sim:a", TY_F32, 2, shape, &other, &error));
    assert_ok(ty_tensor_to_dlpack(own, &managed, &error));
    assert_ok(ty_tensor_from_dlpack(test.bench.context, managed, &alias, &error));
    assert_fails(ty_session_run(test.session, &alias, 1, &own, 1, &error), TY_INVALID_ARGUMENT,
                 "overlaps input 0");
    assert_fails(ty_session_run(test.session, &own, 1, &alias, 1, &error), TY_INVALID_ARGUMENT,
                 "overlaps input 0");
    assert_ok(ty_session_run(test.session, &alias, 1, &other, 1, &error));
    ty_tensor_release(own);
    ty_tensor_release(other);
    ty_tensor_release(alias);
    fixture_close(&test);
}

static void memory_that_cannot_be_written_is_refused_as_an_output(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 1, WIDTH, "core.devices=sim sim:a.kind=discrete");
    _Alignas(64) float memory[ROOM] = {0};
    static const view bad[] = {{0, {0, 1}}, {0, {WIDTH - 1, 1}}, {200, {-WIDTH, 1}}};
    ty_error error;
    ty_tensor *input = chain_input(&test.net, ROWS, 1);
    ty_tensor *output = NULL;
    for (size_t i = 0; i < COUNT(bad); i++) {
        assert_ok(lend(&test, NULL, memory, &bad[i], &output, &error));
        assert_fails(ty_session_run(test.session, &input, 1, &output, 1, &error),
                     TY_INVALID_ARGUMENT, "keep its elements apart");
        ty_tensor_release(output);
    }
    chain_run(&test.net, test.session, ROWS, 1);
    ty_loan loan = {.struct_size = sizeof loan, .flags = TY_LOAN_READ_ONLY, .data = memory};
    assert_ok(ty_tensor_borrow_from(NULL, TY_F32, 2, shape, &loan, &output, &error));
    assert_fails(ty_session_run(test.session, &input, 1, &output, 1, &error), TY_INVALID_ARGUMENT,
                 "output 0: the tensor is read-only");
    ty_tensor_release(output);
    ty_tensor_release(input);

    assert_ok(lend(&test, "sim:a", memory, &(view){0, {WIDTH, 1}}, &input, &error));
    assert_ok(lend(&test, "sim:a", memory, &(view){WIDTH, {WIDTH, 1}}, &output, &error));
    assert_fails(ty_session_run(test.session, &input, 1, &output, 1, &error), TY_INVALID_ARGUMENT,
                 "overlaps input 0");
    ty_tensor_release(input);
    ty_tensor_release(output);
    assert_fails(lend(&test, NULL, memory, &(view){0, {INT64_MIN, 1}}, &input, &error),
                 TY_OVER_LIMIT, "2^48");
    fixture_close(&test);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_strides_give_the_dense_result_and_leave_the_gaps),
        cmocka_unit_test(dense_device_memory_is_used_where_it_is),
        cmocka_unit_test(a_device_tensor_goes_out_and_comes_back_through_dlpack),
        cmocka_unit_test(a_device_tensor_overlaps_a_loan_of_its_own_memory),
        cmocka_unit_test(memory_that_cannot_be_written_is_refused_as_an_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
