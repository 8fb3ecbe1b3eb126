/* Device memory: exact figures, one budget, shared weights, and devices that promise too much. */
#include "models.h"

static void the_counted_peak_is_the_dry_runs_to_the_byte(void **state) {
    (void)state;
    static const char *const variants[] = {"", "sim.packing=on sim.scratch=777",
                                           "plan.strategy=tensor sim.preferred_chunk=6KiB",
                                           "plan.weights=stream"};
    for (size_t i = 0; i < COUNT(variants); i++) {
        fixture test;
        fixture_open(&test, 6, 32, TWO_STAGES "%s", variants[i]);
        ty_error error;
        ty_plan *plan = NULL;
        ty_tensor *input = chain_input(&test.net, 8, 1);
        ty_call call = call_of(&input, NULL);
        assert_ok(ty_session_plan(test.session, &call, &plan, &error));
        chain_run(&test.net, test.session, 8, 1);
        for (int k = 0; k < 2; k++) {
            const char *device = k == 0 ? "sim:a" : "sim:b";
            assert_int_not_equal(device_of(plan, device).peak_bytes, 0);
            assert_int_equal(rig_counter(&test.bench, device, "peak_bytes"),
                             device_of(plan, device).peak_bytes);
        }
        ty_plan_release(plan);
        ty_tensor_release(input);
        fixture_close(&test);
    }
}

static void sessions_share_one_copy_of_the_weights(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 4, 64, "core.devices=sim sim:a.memory=100KiB plan.weights=resident");
    chain_run(&test.net, test.session, 4, 1);
    uint64_t alone = rig_counter(&test.bench, "sim:a", "bytes");
    int fills = test.net.fills;
    ty_session *second = rig_session(&test.bench, test.net.model, NULL);
    chain_run(&test.net, second, 7, 2);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "bytes"),
                     alone + last_device(second, "sim:a").activation_bytes);
    ty_session_release(test.session);
    test.session = second;
    chain_run(&test.net, second, 3, 3);
    assert_int_equal(test.net.fills, fills);
    fixture_close(&test);
}

static void models_share_one_budget(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 4, 64, "core.devices=sim sim:a.memory=100KiB plan.weights=resident");
    chain other;
    chain_create(&other, 4, 64);
    ty_session *session = rig_session(&test.bench, other.model, NULL);
    chain_run(&test.net, test.session, 4, 1);
    ty_error error;
    assert_fails(chain_try_run(&other, session, 4, 1, &error), TY_NO_PLAN, "sim:a");
    assert_null(last_summary(session).strategy);
    assert_ok(ty_session_trim(test.session, &error));
    chain_run(&other, session, 4, 1);
    ty_session_release(session);
    ty_model_release(other.model);
    fixture_close(&test);
}

static void idle_plans_make_room_but_their_weights_stay(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 4, 16, "core.devices=sim sim:a.memory=24KiB");
    chain_run(&test.net, test.session, 100, 1);
    int fills = test.net.fills;
    assert_true(last_device(test.session, "sim:a").activation_bytes > 12 << 10);
    chain_run(&test.net, test.session, 101, 1);
    assert_int_equal(last_summary(test.session).attempt_count, 1);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "bytes"),
                     last_device(test.session, "sim:a").peak_bytes);
    /* The first plan's memory is gone, so it is prepared again rather than run stale. */
    chain_run(&test.net, test.session, 100, 2);
    assert_int_equal(test.net.builds, 2);
    assert_int_equal(test.net.fills, fills);
    fixture_close(&test);
}

static void an_allocation_refused_within_the_limit_leads_to_smaller_blocks(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 8, 32, "core.devices=sim sim:a.allocation_ceiling=20KiB");
    chain_run(&test.net, test.session, 4, 1);
    assert_true(last_summary(test.session).attempt_count > 1);
    assert_true(rig_counter(&test.bench, "sim:a", "bytes") >= chain_weight_bytes(&test.net));
    fixture_close(&test);

    ty_error error;
    fixture_open(&test, 8, 32, "core.devices=sim sim:a.allocation_ceiling=1");
    assert_fails(chain_try_run(&test.net, test.session, 4, 1, &error), TY_NO_PLAN,
                 "sim:a, while allocating");
    assert_false(rig_is_open(&test.bench, "sim:a"));
    fixture_close(&test);
}

static void the_budget_is_what_is_free_less_the_reserve(void **state) {
    (void)state;
    static const struct {
        const char *settings;
        uint64_t budget;
        bool warns;
    } cases[] = {
        {"sim:a.available=4MiB", 1 << 20, true},
        {"sim:a.available=512KiB", 512 << 10, false},
        {"sim:a.available=512KiB sim:a.reserved=128KiB", 384 << 10, false},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        fixture test;
        fixture_open(&test, 2, 16, "core.devices=sim sim:a.memory=1MiB %s", cases[i].settings);
        assert_int_equal(rig_logged(&test.bench, "sim:a reports"), cases[i].warns);
        chain_run(&test.net, test.session, 4, 1);
        assert_int_equal(last_device(test.session, "sim:a").budget, cases[i].budget);
        ty_error error;
        ty_tensor *tensor = NULL;
        int64_t bytes = (int64_t)(cases[i].budget - rig_counter(&test.bench, "sim:a", "bytes")) + 1;
        assert_fails(
            ty_tensor_create_on(test.bench.context, "sim:a", TY_U8, 1, &bytes, &tensor, &error),
            TY_OUT_OF_MEMORY, "sim:a has no room");
        bytes--;
        assert_ok(
            ty_tensor_create_on(test.bench.context, "sim:a", TY_U8, 1, &bytes, &tensor, &error));
        ty_tensor_release(tensor);
        fixture_close(&test);
    }
}

static void streamed_weights_are_pinned_and_sent_in_every_run(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 8, 64, "core.devices=sim sim:a.memory=64KiB");
    chain_run(&test.net, test.session, 4, 1);
    uint64_t streamed = last_device(test.session, "sim:a").streamed_bytes;
    uint64_t uploaded = rig_counter(&test.bench, "sim:a", "uploaded_bytes");
    int fills = test.net.fills;
    chain_run(&test.net, test.session, 4, 2);
    assert_true(streamed > 64 << 10);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "uploaded_bytes") - uploaded,
                     streamed + 4 * 64 * sizeof(float));
    assert_int_not_equal(rig_counter(&test.bench, "sim:a", "pins"), 0);
    assert_int_equal(test.net.fills, fills);
    fixture_close(&test);
}

typedef struct progress {
    int calls;
    uint64_t done;
    uint64_t total;
} progress;

static void note_progress(void *user, ty_stage stage, uint64_t done_bytes, uint64_t total_bytes) {
    progress *seen = user;
    if (stage != TY_STAGE_LOADING) {
        return;
    }
    assert_true(done_bytes > seen->done && done_bytes <= total_bytes);
    *seen = (progress){seen->calls + 1, done_bytes, total_bytes};
}

/* Rows of a 36 MiB table, which is loaded in slices: as it is, converted, and in place. */
static void a_large_weight_arrives_whole_and_reports_progress(void **state) {
    (void)state;
    enum { ROWS = 4608, WIDTH = 2048, PICKS = 64 };
    static const char *const variants[] = {"", "plan.precision=f16", "core.devices=cpu"};
    float *table = test_malloc((size_t)ROWS * WIDTH * sizeof *table);
    for (int i = 0; i < ROWS * WIDTH; i++) {
        table[i] = (float)(i % 2039);
    }
    ty_error error;
    ty_model *model = NULL;
    ty_weight_source source = {.struct_size = sizeof source, .data = table};
    assert_ok(ty_model_create("table", &model, &error));
    assert_ok(
        ty_model_add_weight(model, "table", TY_F32, 2, (int64_t[]){ROWS, WIDTH}, &source, &error));
    ty_graph *graph = ty_graph_create(model, "pick");
    ty_value picks = ty_input(graph, "picks", TY_I32, 1, (int64_t[]){PICKS});
    ty_output(graph, "rows", ty_gather(graph, ty_weight(graph, "table"), picks, 0));
    assert_ok(ty_graph_finish(graph, &error));
    int32_t rows[PICKS];
    for (int i = 0; i < PICKS; i++) {
        rows[i] = i * (ROWS - 1) / (PICKS - 1);
    }
    ty_tensor *input = NULL;
    assert_ok(ty_tensor_borrow(TY_I32, 1, (int64_t[]){PICKS}, rows, &input, &error));

    rig bench;
    rig_open(&bench, "core.devices=sim,cpu sim:a.kind=discrete");
    for (size_t i = 0; i < COUNT(variants); i++) {
        ty_session *session = rig_session(&bench, model, variants[i]);
        progress seen = {0};
        ty_tensor *output = NULL;
        assert_ok(ty_session_set_progress(session, note_progress, &seen, &error));
        assert_ok(ty_session_run(session, &input, 1, &output, 1, &error));
        assert_true(seen.calls >= 3);
        assert_int_equal(seen.done, seen.total);
        for (int k = 0; k < PICKS; k++) {
            assert_memory_equal((float *)ty_tensor_data(output) + k * WIDTH,
                                table + rows[k] * WIDTH, WIDTH * sizeof *table);
        }
        ty_tensor_release(output);
        ty_session_release(session);
    }
    ty_tensor_release(input);
    ty_model_release(model);
    test_free(table);
    rig_close(&bench);
}

static void weights_are_converted_before_they_are_packed(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 2, 64, "core.devices=sim sim:a.packing=on plan.precision=f16");
    ty_error error;
    ty_tensor *input = chain_input(&test.net, 4, 1);
    ty_tensor *output = NULL;
    assert_ok(ty_session_run(test.session, &input, 1, &output, 1, &error));
    assert_true(chain_error(&test.net, output, 1, 1) < 1e-2);
    assert_true(last_device(test.session, "sim:a").weight_bytes <
                chain_weight_bytes(&test.net) * 6 / 10);
    ty_tensor_release(input);
    ty_tensor_release(output);
    fixture_close(&test);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_counted_peak_is_the_dry_runs_to_the_byte),
        cmocka_unit_test(sessions_share_one_copy_of_the_weights),
        cmocka_unit_test(models_share_one_budget),
        cmocka_unit_test(idle_plans_make_room_but_their_weights_stay),
        cmocka_unit_test(an_allocation_refused_within_the_limit_leads_to_smaller_blocks),
        cmocka_unit_test(the_budget_is_what_is_free_less_the_reserve),
        cmocka_unit_test(streamed_weights_are_pinned_and_sent_in_every_run),
        cmocka_unit_test(a_large_weight_arrives_whole_and_reports_progress),
        cmocka_unit_test(weights_are_converted_before_they_are_packed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
