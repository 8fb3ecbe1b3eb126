/* Replacing weights, in a model whose weights are merged, folded and read while planning:
   y = (x A) (x B) + x (2 C) + s, with s a single number. */
#include "models.h"

#include <math.h>

enum { WIDTH = 32, ROWS = 3, MATRICES = 3, CELLS = WIDTH * WIDTH };
static const char *const names[MATRICES] = {"a", "b", "c"};

typedef struct adapted {
    rig bench;
    ty_model *model;
    float matrices[MATRICES][CELLS];
    float shift;
    float x[ROWS * WIDTH];
} adapted;

static ty_weight_source copy_of(const void *data) {
    return (ty_weight_source){
        .struct_size = sizeof(ty_weight_source), .flags = TY_WEIGHT_COPY, .data = data};
}

static void begin(adapted *test, const char *settings) {
    rig_open(&test->bench, "sim:a.kind=discrete %s", settings);
    ty_error error;
    assert_ok(ty_model_create("adapted", &test->model, &error));
    for (int i = 0; i < MATRICES; i++) {
        chain_fill_input(test->matrices[i], CELLS, i);
        ty_weight_source source = copy_of(test->matrices[i]);
        assert_ok(ty_model_add_weight(test->model, names[i], TY_F32, 2, (int64_t[]){WIDTH, WIDTH},
                                      &source, &error));
    }
    test->shift = 0;
    ty_weight_source source = copy_of(&test->shift);
    assert_ok(ty_model_add_weight(test->model, "s", TY_F32, 0, NULL, &source, &error));
    chain_fill_input(test->x, COUNT(test->x), 9);

    ty_graph *graph = ty_graph_create(test->model, "forward");
    ty_value x = ty_input(graph, "x", TY_F32, 2, (int64_t[]){ROWS, WIDTH});
    ty_value first = ty_matmul(graph, x, ty_weight(graph, "a"));
    ty_value second = ty_matmul(graph, x, ty_weight(graph, "b"));
    ty_value doubled = ty_add(graph, ty_weight(graph, "c"), ty_weight(graph, "c"));
    ty_value y = ty_add(graph, ty_mul(graph, first, second), ty_matmul(graph, x, doubled));
    ty_output(graph, "y", ty_add(graph, y, ty_weight(graph, "s")));
    assert_ok(ty_graph_finish(graph, &error));
}

static void end(adapted *test) {
    ty_model_release(test->model);
    rig_close(&test->bench);
}

static void run_and_check(adapted *test, ty_session *session) {
    ty_error error;
    ty_tensor *input = NULL;
    ty_tensor *output = NULL;
    assert_ok(ty_tensor_borrow(TY_F32, 2, (int64_t[]){ROWS, WIDTH}, test->x, &input, &error));
    assert_ok(ty_session_run(session, &input, 1, &output, 1, &error));
    for (int cell = 0; cell < ROWS * WIDTH; cell++) {
        double sums[MATRICES] = {0};
        for (int i = 0; i < MATRICES * WIDTH; i++) {
            sums[i / WIDTH] += (double)test->x[cell / WIDTH * WIDTH + i % WIDTH] *
                               test->matrices[i / WIDTH][i % WIDTH * WIDTH + cell % WIDTH];
        }
        double expected = sums[0] * sums[1] + 2 * sums[2] + test->shift;
        assert_true(fabs(((float *)ty_tensor_data(output))[cell] - expected) < 1e-3);
    }
    ty_tensor_release(input);
    ty_tensor_release(output);
}

/* Adds a product of rank one to what the model holds. */
static void apply_lora(adapted *test, int matrix, int seed) {
    ty_error error;
    float factors[2 * WIDTH];
    float weight[CELLS];
    chain_fill_input(factors, COUNT(factors), seed);
    assert_ok(ty_model_read_weight(test->model, names[matrix], weight, sizeof weight, &error));
    for (int i = 0; i < CELLS; i++) {
        weight[i] += factors[i / WIDTH] * factors[WIDTH + i % WIDTH];
        test->matrices[matrix][i] += factors[i / WIDTH] * factors[WIDTH + i % WIDTH];
    }
    ty_weight_source source = copy_of(weight);
    assert_ok(ty_model_replace_weight(test->model, names[matrix], &source, &error));
}

static void every_session_sees_a_new_weight_with_its_old_plan(void **state) {
    (void)state;
    static const char *const variants[] = {"core.devices=sim sim:a.compiles=on", "core.devices=sim",
                                           "core.devices=cpu,sim",
                                           "core.devices=sim sim:a.packing=on plan.weights=stream",
                                           (TWO_STAGES "plan.strategy=tensor")};
    for (size_t i = 0; i < COUNT(variants); i++) {
        adapted test;
        begin(&test, variants[i]);
        ty_session *first = rig_session(&test.bench, test.model, NULL);
        ty_session *second = rig_session(&test.bench, test.model, NULL);
        run_and_check(&test, first);
        run_and_check(&test, second);
        ty_plan *before = ty_session_last_plan(first);
        uint64_t peak = i != 1 ? rig_counter(&test.bench, "sim:a", "peak_bytes") : 0;
        for (int round = 0; round < 2 * MATRICES; round++) {
            apply_lora(&test, round % MATRICES, round);
            run_and_check(&test, first);
            if (round % 2 == 1) {
                run_and_check(&test, second);
            }
        }
        ty_plan *after = ty_session_last_plan(first);
        assert_ptr_equal(before, after);
        assert_true(i == 1 || rig_counter(&test.bench, "sim:a", "peak_bytes") == peak);
        ty_plan_release(before);
        ty_plan_release(after);
        ty_session_release(first);
        ty_session_release(second);
        end(&test);
    }
}

static void only_the_replaced_weight_is_loaded_again(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 4, 32, "core.devices=sim sim:a.kind=discrete");
    ty_error error;
    chain_run(&test.net, test.session, 4, 1);
    float weight[32 * 32];
    assert_ok(ty_model_read_weight(test.net.model, "w2", weight, sizeof weight, &error));
    int fills = test.net.fills;
    uint64_t uploaded = rig_counter(&test.bench, "sim:a", "uploaded_bytes");
    ty_weight_source source = {.struct_size = sizeof source, .data = weight};
    assert_ok(ty_model_replace_weight(test.net.model, "w2", &source, &error));
    chain_run(&test.net, test.session, 4, 2);
    assert_int_equal(test.net.fills, fills);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "uploaded_bytes") - uploaded,
                     sizeof weight + 4 * 32 * sizeof(float));
    fixture_close(&test);
}

/* Adding the first value, 0, is no work at all, so the first plan lacks it. */
static void a_number_that_the_plan_took_in_can_be_replaced_too(void **state) {
    (void)state;
    adapted test;
    begin(&test, "core.devices=sim");
    ty_session *session = rig_session(&test.bench, test.model, NULL);
    ty_error error;
    for (int round = 0; round < 3; round++) {
        run_and_check(&test, session);
        test.shift += 2.5F;
        ty_weight_source source = copy_of(&test.shift);
        assert_ok(ty_model_replace_weight(test.model, "s", &source, &error));
    }
    ty_session_release(session);
    end(&test);
}

static void what_cannot_be_replaced_is_refused_and_stays(void **state) {
    (void)state;
    adapted test;
    begin(&test, "core.devices=sim");
    ty_session *session = rig_session(&test.bench, test.model, NULL);
    ty_error error;
    const float zeros[CELLS] = {0};
    ty_weight_source source = copy_of(zeros);
    ty_weight_source missing = {.struct_size = sizeof missing, .path = "/nonexistent/lora.bin"};
    assert_fails(ty_model_replace_weight(test.model, "d", &source, &error), TY_NOT_FOUND, "'d'");
    assert_fails(ty_model_replace_weight(test.model, "a", &missing, &error), TY_NOT_FOUND, "lora");
    assert_fails(ty_model_read_weight(test.model, "a", test.x, 4, &error), TY_INVALID_ARGUMENT,
                 "4096 bytes");

    ty_tensor *input = NULL;
    ty_tensor *output = NULL;
    uint64_t run = 0;
    assert_ok(ty_tensor_create(TY_F32, 2, (int64_t[]){ROWS, WIDTH}, &input, &error));
    ty_call call = call_of(&input, &output);
    assert_ok(ty_session_submit(session, &call, &run, &error));
    assert_fails(ty_model_replace_weight(test.model, "a", &source, &error), TY_INVALID_ARGUMENT,
                 "not waited for");
    assert_ok(ty_session_wait(session, run, TY_FOREVER, &error));

    ty_graph *graph = ty_graph_create(test.model, "reader");
    float read[CELLS];
    assert_ok(ty_value_read(graph, ty_weight(graph, "b"), TY_F32, read, sizeof read, &error));
    ty_graph_discard(graph);
    assert_fails(ty_model_replace_weight(test.model, "b", &source, &error), TY_UNSUPPORTED,
                 "ty_model_add_function");
    apply_lora(&test, 0, 1);
    run_and_check(&test, session);
    ty_tensor_release(input);
    ty_tensor_release(output);
    ty_session_release(session);
    end(&test);
}

static void weights_are_listed_with_their_shapes(void **state) {
    (void)state;
    adapted test;
    begin(&test, "core.devices=sim");
    ty_error error;
    ty_port port = {.struct_size = sizeof port};
    assert_int_equal(ty_model_weight_count(test.model), MATRICES + 1);
    assert_ok(ty_model_weight(test.model, 1, &port, &error));
    assert_string_equal(port.name, "b");
    assert_true(port.dtype == TY_F32 && port.rank == 2 && port.shape[1] == WIDTH);
    assert_fails(ty_model_weight(test.model, 4, &port, &error), TY_NOT_FOUND, "has 4");
    end(&test);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_session_sees_a_new_weight_with_its_old_plan),
        cmocka_unit_test(only_the_replaced_weight_is_loaded_again),
        cmocka_unit_test(a_number_that_the_plan_took_in_can_be_replaced_too),
        cmocka_unit_test(what_cannot_be_replaced_is_refused_and_stays),
        cmocka_unit_test(weights_are_listed_with_their_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
