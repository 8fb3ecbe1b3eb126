/* The CPU plugin's packing, as the planner sees it. */
#include "../run/rig.h"

static void a_quantised_table_that_is_also_a_products_weights_is_held_once(void **state) {
    (void)state;
    enum { ROWS = 128, WIDTH = 32, PICK = 77 };
    struct {
        uint16_t scale;
        int8_t values[WIDTH];
    } table[ROWS];
    for (int i = 0; i < ROWS * WIDTH; i++) {
        table[i / WIDTH].scale = 0x3c00; /* 1 */
        table[i / WIDTH].values[i % WIDTH] = (int8_t)(i % WIDTH == 0 ? 127 : i % 201 - 100);
    }
    ty_error error;
    ty_model *model = NULL;
    ty_weight_source source = {.struct_size = sizeof source, .data = table};
    assert_ok(ty_model_create("tied", &model, &error));
    assert_ok(
        ty_model_add_weight(model, "table", TY_Q8_0, 2, (int64_t[]){ROWS, WIDTH}, &source, &error));
    ty_graph *graph = ty_graph_create(model, "scores");
    ty_value weight = ty_weight(graph, "table");
    ty_value row = ty_gather(graph, weight, ty_input(graph, "pick", TY_I32, 1, (int64_t[]){1}), 0);
    ty_output(graph, "scores", ty_matmul(graph, row, ty_transpose(graph, weight, 0, 1)));
    assert_ok(ty_graph_finish(graph, &error));

    rig bench;
    rig_open(&bench, "core.devices=sim,cpu sim:a.kind=discrete");
    ty_session *session = rig_session(&bench, model, "core.devices=cpu");
    int32_t pick = PICK;
    ty_tensor *input = NULL;
    ty_tensor *output = NULL;
    assert_ok(ty_tensor_borrow(TY_I32, 1, (int64_t[]){1}, &pick, &input, &error));
    assert_ok(ty_session_run(session, &input, 1, &output, 1, &error));
    assert_int_equal(last_device(session, "cpu:0").weight_bytes, sizeof table);
    for (int i = 0; i < ROWS; i++) {
        int expected = 0;
        for (int k = 0; k < WIDTH; k++) {
            expected += table[i].values[k] * table[PICK].values[k];
        }
        assert_float_equal(((float *)ty_tensor_data(output))[i], expected, 0.1);
    }
    ty_tensor_release(input);
    ty_tensor_release(output);
    ty_session_release(session);
    ty_model_release(model);
    rig_close(&bench);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quantised_table_that_is_also_a_products_weights_is_held_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
