/* Calls: their checks, the plan cache, stream pools, dry runs, and the order of release. */
#include "models.h"

#define THREE_WAYS "core.devices=sim:a,sim:b,sim:c plan.strategy=layer plan.split=1,1,1 "

static void results_are_right_on_every_kind_of_device(void **state) {
    (void)state;
    static const char *const variants[] = {
        "",
        "sim.packing=on sim.scratch=1000 sim.alignment=256",
        "sim.dense_only=on sim.epilogues=off",
        "sim.peer=off",
        "sim.packing=on plan.weights=stream",
        "sim.max_allocation=1KiB",
        "plan.strategy=tensor",
        "plan.strategy=tensor sim.peer=off core.streams=3",
        "core.devices=sim:a,cpu:0,sim:c",
        "core.devices=cpu:0,sim:b,sim:c plan.strategy=tensor",
    };
    for (size_t i = 0; i < COUNT(variants); i++) {
        fixture test;
        fixture_open(&test, 6, 24,
                     THREE_WAYS "sim:a.jitter=0.1ms sim:b.jitter=0.1ms sim:c.jitter=0.1ms %s",
                     variants[i]);
        chain_run(&test.net, test.session, 12, 1);
        chain_run(&test.net, test.session, 12, 2);
        assert_int_equal(last_summary(test.session).attempt_count, 1);
        fixture_close(&test);
    }
}

static void a_prepared_plan_uses_the_buffers_of_each_call(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 6, 16, "core.devices=sim sim:a.kind=discrete");
    ty_error error;
    ty_tensor *inputs[2];
    ty_tensor *outputs[2];
    const int64_t shape[] = {4, 16};
    for (int i = 0; i < 2; i++) {
        float data[4 * 16];
        chain_fill_input(data, COUNT(data), i);
        ty_context *context = test.bench.context;
        assert_ok(ty_tensor_create_on(context, "sim:a", TY_F32, 2, shape, &inputs[i], &error));
        assert_ok(ty_tensor_create_on(context, "sim:a", TY_F32, 2, shape, &outputs[i], &error));
        assert_ok(ty_tensor_write(inputs[i], data, sizeof data, &error));
        assert_ok(ty_session_run(test.session, &inputs[i], 1, &outputs[i], 1, &error));
        ty_tensor_release(inputs[i]);
    }
    assert_int_equal(test.net.builds, 1);
    for (int i = 0; i < 2; i++) {
        assert_chain(&test.net, outputs[i], i, 1);
        ty_tensor_release(outputs[i]);
    }
    fixture_close(&test);
}

static void bad_calls_say_what_is_wrong(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 6, 16, "core.devices=sim sim:a.kind=discrete");
    ty_error error;
    ty_tensor *input = chain_input(&test.net, 4, 1);
    ty_tensor *outputs[2] = {chain_input(&test.net, 5, 1), NULL};
#define RUN(count) ty_session_run(test.session, &input, 1, outputs, (count), &error)
    assert_fails(RUN(1), TY_INVALID_ARGUMENT, "is f32 [4, 16] for these inputs");
    ty_tensor_release(outputs[0]);
    outputs[0] = NULL;
    assert_fails(RUN(2), TY_INVALID_ARGUMENT, "room for 2");
    assert_ok(ty_tensor_borrow(TY_F32, 2, ty_tensor_shape(input), ty_tensor_data(input), outputs,
                               &error));
    assert_fails(RUN(1), TY_INVALID_ARGUMENT, "output 0 overlaps input 0");
    ty_tensor_release(outputs[0]);
    outputs[0] = NULL;
    ty_tensor_release(input);
    input = NULL;
    assert_fails(RUN(1), TY_INVALID_ARGUMENT, "input 0 is NULL");
    assert_ok(ty_tensor_placeholder(NULL, TY_F32, 2, (int64_t[]){4, 16}, NULL, &input, &error));
    assert_fails(RUN(1), TY_INVALID_ARGUMENT, "placeholder");
    ty_tensor_release(input);
    assert_ok(ty_tensor_create(TY_I32, 2, (int64_t[]){4, 16}, &input, &error));
    assert_fails(RUN(1), TY_INVALID_ARGUMENT, "i32");
    ty_tensor_release(input);

    rig other;
    rig_open(&other, "core.devices=sim sim:a.kind=discrete");
    assert_ok(
        ty_tensor_create_on(other.context, "sim:a", TY_F32, 2, (int64_t[]){4, 16}, &input, &error));
    assert_fails(RUN(1), TY_INVALID_ARGUMENT, "another context");
    ty_tensor_release(input);
    rig_close(&other);
    assert_fails(ty_session_wait(test.session, 1, TY_FOREVER, &error), TY_INVALID_ARGUMENT,
                 "no run 1");
    chain_run(&test.net, test.session, 4, 1);
    fixture_close(&test);
}

static void what_only_a_later_release_could_mean_is_refused(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 6, 16, "core.devices=sim sim:a.kind=discrete");
    ty_error error;
    ty_tensor *input = chain_input(&test.net, 4, 1);
    ty_tensor *output = NULL;
    struct {
        ty_call call;
        uint64_t later;
    } longer = {call_of(&input, &output), 1};
    longer.call.struct_size = sizeof longer;
    assert_fails(ty_session_call(test.session, &longer.call, &error), TY_UNSUPPORTED, "ty_call");
    longer.later = 0;
    longer.call.reserved = 1;
    assert_fails(ty_session_call(test.session, &longer.call, &error), TY_UNSUPPORTED, "ty_call");
    longer.call.reserved = 0;
    assert_ok(ty_session_call(test.session, &longer.call, &error));
    assert_true(chain_error(&test.net, output, 1, 1) < 1e-4);
    ty_tensor_release(output);
    ty_tensor_release(input);

    float number = 0;
    ty_loan loan = {sizeof loan, .flags = 64, .data = &number};
    assert_fails(ty_tensor_borrow_from(NULL, TY_F32, 0, NULL, &loan, &input, &error),
                 TY_UNSUPPORTED, "ty_loan");
    ty_sharding sharding = {sizeof sharding, 1, (const char *[]){"sim:a"}, .reserved = 1};
    assert_fails(
        ty_tensor_create_sharded(test.bench.context, TY_F32, 0, NULL, &sharding, &input, &error),
        TY_UNSUPPORTED, "ty_sharding");
    fixture_close(&test);
}

static void the_plan_cache_is_bounded_and_drops_the_oldest(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 6, 16, "core.devices=sim sim:a.kind=discrete plan.cache=3");
    chain_run(&test.net, test.session, 1, 0);
    uint64_t executables = rig_counter(&test.bench, "sim:a", "executables");
    int fills = test.net.fills;
    for (int64_t rows = 2; rows <= 10; rows++) {
        chain_run(&test.net, test.session, rows, 0);
        chain_run(&test.net, test.session, 1, 0);
    }
    assert_int_equal(test.net.builds, 10);
    assert_int_equal(test.net.fills, fills);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "executables"), 3 * executables);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "retired_offers"), 7 * executables);
    chain_run(&test.net, test.session, 9, 0);
    assert_int_equal(test.net.builds, 10);
    chain_run(&test.net, test.session, 8, 0);
    assert_int_equal(test.net.builds, 11);

    ty_error error;
    assert_ok(ty_session_trim(test.session, &error));
    assert_false(rig_is_open(&test.bench, "sim:a"));
    chain_run(&test.net, test.session, 8, 0);
    fixture_close(&test);
}

static ty_status build_iota(void *user, ty_graph *graph, const ty_tensor *const *inputs,
                            ty_error *error) {
    ++*(int *)user;
    ty_input(graph, "count", TY_I64, 0, NULL);
    ty_output(graph, "y", ty_iota(graph, *(const int64_t *)ty_tensor_data(inputs[0])));
    return ty_graph_status(graph, error);
}

static ty_model *iota_model(int *builds) {
    ty_error error;
    ty_model *model = NULL;
    ty_port count_port = {sizeof count_port, TY_I64, "count", 0, TY_PORT_DECIDES_SHAPE, {0}, {0}};
    ty_port result_port = {sizeof result_port, TY_I64, "y", 1, 0, {TY_ANY_EXTENT}, {0}};
    ty_function_definition definition = {sizeof definition, 1,          1,
                                         sizeof(ty_port),   "iota",     &count_port,
                                         &result_port,      build_iota, builds};
    assert_ok(ty_model_create("iota", &model, &error));
    assert_ok(ty_model_add_function(model, &definition, &error));
    return model;
}

static void plans_are_cached_by_contents_that_decide_a_shape(void **state) {
    (void)state;
    rig bench;
    rig_open(&bench, "core.devices=sim sim:a.kind=discrete");
    ty_error error;
    int builds = 0;
    ty_model *model = iota_model(&builds);
    ty_session *session = rig_session(&bench, model, NULL);
    int64_t count = 0;
    ty_tensor *input = NULL;
    assert_ok(ty_tensor_borrow(TY_I64, 0, NULL, &count, &input, &error));
    for (int i = 0; i < 9; i++) {
        ty_tensor *output = NULL;
        count = 2 * (i % 3);
        assert_ok(ty_session_run(session, &input, 1, &output, 1, &error));
        assert_int_equal(ty_tensor_shape(output)[0], count);
        assert_memory_equal(ty_tensor_data(output), ((int64_t[]){0, 1, 2, 3}), count * 8);
        ty_tensor_release(output);
    }
    assert_int_equal(builds, 3);
    ty_tensor_release(input);
    ty_session_release(session);
    ty_model_release(model);
    rig_close(&bench);
}

static void a_shape_can_be_decided_by_what_a_pending_run_writes(void **state) {
    (void)state;
    rig bench;
    rig_open(&bench, "core.devices=sim sim:a.kind=discrete sim:a.jitter=2ms");
    ty_error error;
    int builds = 0;
    ty_model *model = iota_model(&builds);
    ty_graph *graph = ty_graph_create(model, "negate");
    ty_output(graph, "count", ty_unary(graph, TY_EXPR_NEG, ty_input(graph, "x", TY_I64, 0, NULL)));
    assert_ok(ty_graph_finish(graph, &error));
    ty_session *session = rig_session(&bench, model, NULL);
    int64_t negated = 0;
    ty_tensor *input = NULL;
    ty_tensor *count = NULL;
    assert_ok(ty_tensor_borrow(TY_I64, 0, NULL, &negated, &input, &error));
    for (int i = 0; i < 12; i++) {
        negated = -1 - i % 3;
        ty_call negate = call_of(&input, &count);
        negate.function = 1;
        uint64_t run = 0;
        assert_ok(ty_session_submit(session, &negate, &run, &error));
        ty_tensor *output = NULL;
        ty_call iota = call_of(&count, &output);
        if (i >= 6) {
            ty_plan *plan = NULL;
            ty_plan_output planned = {.struct_size = sizeof planned};
            assert_ok(ty_session_plan(session, &iota, &plan, &error));
            assert_int_equal(ty_plan_get_output(plan, 0, &planned, NULL), TY_OK);
            assert_int_equal(planned.shape[0], -negated);
            ty_plan_release(plan);
        }
        assert_ok(ty_session_call(session, &iota, &error));
        assert_int_equal(ty_tensor_shape(output)[0], -negated);
        ty_tensor_release(output);
    }
    ty_tensor_release(input);
    ty_tensor_release(count);
    ty_session_release(session);
    ty_model_release(model);
    rig_close(&bench);
}

static void one_setting_sizes_every_pool_and_devices_override_it(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 6, 16,
                 THREE_WAYS
                 "core.streams=3 sim:a.kind=discrete sim:b.streams=5 sim:c.max_streams=2");
    chain_run(&test.net, test.session, 4, 1);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "streams"), 3);
    assert_int_equal(rig_counter(&test.bench, "sim:b", "streams"), 5);
    assert_int_equal(rig_counter(&test.bench, "sim:c", "streams"), 2);

    /* A device with no stream left to give lends the ones that it has. */
    ty_session *second = rig_session(&test.bench, test.net.model, NULL);
    chain_run(&test.net, second, 4, 2);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "streams"), 6);
    assert_int_equal(rig_counter(&test.bench, "sim:c", "streams"), 2);
    ty_session_release(second);
    chain_run(&test.net, test.session, 4, 3);
    fixture_close(&test);

    ty_error error;
    assert_fails(rig_try_open(&test.bench, "core.streams=0", &error), TY_INVALID_ARGUMENT,
                 "streams");
    assert_fails(rig_try_open(&test.bench, "sim:a.streams=0", &error), TY_INVALID_ARGUMENT,
                 "streams");
}

static void a_stream_failure_on_the_third_device_undoes_the_first_two(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 6, 16,
                 THREE_WAYS "sim:a.kind=discrete sim:b.kind=discrete sim:c.fail=stream:2");
    chain_run(&test.net, test.session, 4, 1);
    ty_plan *plan = ty_session_last_plan(test.session);
    ty_plan_attempt attempt = {.struct_size = sizeof attempt};
    assert_int_equal(ty_plan_get_attempt(plan, 0, &attempt, NULL), TY_OK);
    assert_false(attempt.ok);
    ty_error error;
    assert_fails(ty_plan_get_attempt(plan, 99, &attempt, &error), TY_NOT_FOUND,
                 "no attempt number 99");
    assert_non_null(strstr(attempt.reason, "sim:c, while creating a stream"));
    assert_string_equal(summary_of(plan).strategy, "single");
    assert_int_equal(rig_counter(&test.bench, "sim:a", "opens"), 2);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "streams"), 2);
    assert_false(rig_is_open(&test.bench, "sim:b"));
    assert_false(rig_is_open(&test.bench, "sim:c"));
    ty_plan_release(plan);
    fixture_close(&test);
    assert_int_equal(test.bench.totals.opens, 4);
}

static void a_dry_run_opens_no_device_and_reads_no_weight(void **state) {
    (void)state;
    rig bench;
    rig_open(&bench, THREE_WAYS "sim:a.memory=80GiB sim:b.memory=80GiB sim:c.memory=80GiB");
    chain net;
    chain_create(&net, 48, 32768);
    ty_session *session = rig_session(&bench, net.model, NULL);
    ty_error error;
    ty_tensor *input = NULL;
    ty_plan *plan = NULL;
    ty_sharding sharding = {sizeof sharding, 1, (const char *[]){"sim:a"}, NULL, 0, 0};
    assert_ok(ty_tensor_placeholder(bench.context, TY_F32, 2, (int64_t[]){4096, net.width},
                                    &sharding, &input, &error));
    ty_call call = call_of(&input, NULL);
    assert_ok(ty_session_plan(session, &call, &plan, &error));
    assert_true(device_of(plan, "sim:c").weight_bytes > UINT64_C(60) << 30);
    assert_int_equal(net.fills, 0);
    ty_plan_release(plan);
    ty_tensor_release(input);
    ty_session_release(session);
    ty_model_release(net.model);
    rig_close(&bench);
    assert_int_equal(bench.totals.opens, 0);
    assert_int_equal(bench.totals.streams, 0);
}

/* With a run still pending. */
static void handles_can_be_released_in_any_order(void **state) {
    (void)state;
    for (int order = 0; order < 120; order++) {
        fixture test;
        fixture_open(&test, 6, 16, "core.devices=sim sim:a.delay=0.05ms");
        ty_error error;
        ty_tensor *input = chain_input(&test.net, 2, 1);
        ty_tensor *output = NULL;
        uint64_t run = 0;
        assert_ok(ty_tensor_create_on(test.bench.context, "sim:a", TY_F32, 2,
                                      ty_tensor_shape(input), &output, &error));
        ty_call call = call_of(&input, &output);
        assert_ok(ty_session_submit(test.session, &call, &run, &error));
        ty_tensor_release(input);
        ty_plan *plan = ty_session_last_plan(test.session);
        int left[] = {0, 1, 2, 3, 4};
        for (int count = 5, digits = order; count > 0; digits /= count--) {
            int next = left[digits % count];
            left[digits % count] = left[count - 1];
            ty_context_release(next == 0 ? test.bench.context : NULL);
            ty_model_release(next == 1 ? test.net.model : NULL);
            ty_session_release(next == 2 ? test.session : NULL);
            ty_tensor_release(next == 3 ? output : NULL);
            ty_plan_release(next == 4 ? plan : NULL);
        }
        test.bench.context = NULL;
        rig_close(&test.bench);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_right_on_every_kind_of_device),
        cmocka_unit_test(a_prepared_plan_uses_the_buffers_of_each_call),
        cmocka_unit_test(bad_calls_say_what_is_wrong),
        cmocka_unit_test(what_only_a_later_release_could_mean_is_refused),
        cmocka_unit_test(the_plan_cache_is_bounded_and_drops_the_oldest),
        cmocka_unit_test(plans_are_cached_by_contents_that_decide_a_shape),
        cmocka_unit_test(a_shape_can_be_decided_by_what_a_pending_run_writes),
        cmocka_unit_test(one_setting_sizes_every_pool_and_devices_override_it),
        cmocka_unit_test(a_stream_failure_on_the_third_device_undoes_the_first_two),
        cmocka_unit_test(a_dry_run_opens_no_device_and_reads_no_weight),
        cmocka_unit_test(handles_can_be_released_in_any_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
