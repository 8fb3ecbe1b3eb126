/* Devices that fail: every call in turn, in the middle of pending runs, and for good. */
#include "models.h"

/* False once the call's number is past the last one that is made. */
static bool survive(const char *settings, const char *device, const char *call, int number) {
    fixture test;
    fixture_open(&test, 4, 16, TWO_STAGES "sim.preferred_chunk=2KiB %s %s.fail=%s:%d", settings,
                 device, call, number);
    int failures = 0;
    for (int run = 0; run < 3; run++) {
        ty_error error;
        if (chain_try_run(&test.net, test.session, 4, run, &error) != TY_OK) {
            assert_non_null(strstr(error.message, device));
            assert_non_null(strstr(error.message, "simulated"));
            failures++;
        }
    }
    fixture_close(&test);
    assert_true(failures <= (int)test.bench.totals.faults);
    return test.bench.totals.faults != 0;
}

static void every_call_can_fail_in_turn(void **state) {
    (void)state;
    static const char *const variants[] = {"", "sim.peer=off plan.strategy=tensor",
                                           "plan.weights=stream sim.packing=on",
                                           "sim.exchange=on plan.strategy=tensor"};
    static const char *const calls[] = {"open",   "alloc", "stream", "prepare",
                                        "submit", "copy",  "run",    "lose"};
    for (size_t variant = 0; variant < COUNT(variants); variant++) {
        for (size_t i = 0; i < 2 * COUNT(calls); i++) {
            int number = 1;
            while (survive(variants[variant], i % 2 ? "sim:a" : "sim:b", calls[i / 2], number)) {
                number++;
            }
            assert_true(number > 1);
        }
    }
}

/* Runs before the failure are right, and each one that was dropped says so. */
static bool survive_in_flight(const char *link, const char *fault, int number) {
    enum { RUNS = 5 };
    fixture test;
    fixture_open(&test, 4, 16, TWO_STAGES "sim.jitter=0.1ms %s %s:%d", link, fault, number);
    ty_tensor *outputs[RUNS] = {NULL};
    uint64_t runs[RUNS] = {0};
    int failures = 0;
    for (int i = 0; i < RUNS; i++) {
        ty_tensor *input = chain_input(&test.net, 4, i);
        ty_call call = call_of(&input, &outputs[i]);
        failures += ty_session_submit(test.session, &call, &runs[i], NULL) != TY_OK;
        ty_tensor_release(input);
    }
    for (int i = 0; i < RUNS; i++) {
        ty_error error;
        ty_status status =
            runs[i] ? ty_session_wait(test.session, runs[i], TY_FOREVER, &error) : -1;
        if (status == TY_OK) {
            assert_chain(&test.net, outputs[i], i, 1);
        } else if (runs[i] != 0) {
            assert_fails(status, TY_DEVICE_ERROR, "a simulated fault");
            failures++;
        }
        ty_tensor_release(outputs[i]);
    }
    if (failures != 0) {
        chain_run(&test.net, test.session, 4, 9);
        assert_int_equal(test.net.builds, 1);
    }
    fixture_close(&test);
    assert_int_equal(failures != 0, test.bench.totals.faults);
    return failures != 0;
}

static void a_failure_among_pending_runs_drops_only_the_later_ones(void **state) {
    (void)state;
    static const char *const faults[] = {"sim:a.fail=run", "sim:b.fail=run", "sim:a.fail=submit",
                                         "sim:b.fail=submit"};
    static const char *const links[] = {"sim.peer=on", "sim.peer=off",
                                        "sim.exchange=on plan.strategy=tensor"};
    for (size_t i = 0; i < COUNT(links) * COUNT(faults); i++) {
        int number = 1;
        while (survive_in_flight(links[i % COUNT(links)], faults[i / COUNT(links)], number)) {
            number++;
        }
        assert_true(number > 5);
    }
}

static void a_lost_device_is_named_and_then_planned_around(void **state) {
    (void)state;
    static const char *const names[] = {"sim:a", "sim:b"};
    for (int i = 0; i < 4; i++) {
        const char *lost = names[i % 2];
        fixture test;
        fixture_open(&test, 4, 16, TWO_STAGES "sim.peer=%s %s.fail=lose:2", i < 2 ? "on" : "off",
                     lost);
        char only_lost[64];
        (void)snprintf(only_lost, sizeof only_lost, "core.devices=%s plan.split=1", lost);
        ty_session *stranded = rig_session(&test.bench, test.net.model, only_lost);
        ty_error error;
        ty_status status = TY_OK;
        for (int run = 0; run < 2 && status == TY_OK; run++) {
            status = chain_try_run(&test.net, test.session, 4, run, &error);
        }
        assert_fails(status, TY_DEVICE_LOST, lost);
        chain_run(&test.net, test.session, 4, 3);
        assert_false(rig_is_open(&test.bench, lost));
        assert_true(rig_logged(&test.bench, "is lost; planning without it"));
        assert_fails(chain_try_run(&test.net, stranded, 4, 1, &error), TY_DEVICE_LOST, lost);
        ty_session_release(stranded);
        fixture_close(&test);
    }
}

static void a_corrupt_peer_link_is_found_and_avoided(void **state) {
    (void)state;
    for (int corrupt = 0; corrupt < 2; corrupt++) {
        fixture test;
        fixture_open(&test, 4, 16, TWO_STAGES "sim:b.peer=%s", corrupt ? "corrupt" : "on");
        chain_run(&test.net, test.session, 4, 1);
        uint64_t before = rig_counter(&test.bench, "sim:b", "peer_bytes");
        chain_run(&test.net, test.session, 5, 1);
        assert_int_equal(rig_counter(&test.bench, "sim:b", "peer_bytes") - before,
                         corrupt ? 0 : 5 * 16 * sizeof(float));
        assert_string_equal(last_summary(test.session).strategy, "layer");
        assert_int_equal(rig_logged(&test.bench, "from sim:a to sim:b delivered wrong bytes"),
                         corrupt);
        fixture_close(&test);
    }
}

/* The check has only the caller's own tensor to send, or with a placeholder nothing at all. */
static void a_link_from_the_callers_tensor_is_checked_too(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        fixture test;
        fixture_open(&test, 2, 16, "core.devices=sim:a sim:a.peer=%s sim:b.kind=discrete",
                     i % 2 ? "corrupt" : "on");
        ty_error error;
        ty_tensor *input = NULL;
        ty_tensor *output = NULL;
        ty_context *context = test.bench.context;
        const int64_t shape[] = {4, 16};
        ty_sharding on_b = {sizeof on_b, 1, (const char *[]){"sim:b"}, NULL, 0, 0};
        ty_call call = call_of(&input, &output);
        if (i < 2) {
            assert_ok(ty_tensor_placeholder(context, TY_F32, 2, shape, &on_b, &input, &error));
            assert_ok(ty_session_prepare(test.session, &call, &error));
            ty_tensor_release(input);
        }
        float data[4 * 16];
        chain_fill_input(data, COUNT(data), 1);
        assert_ok(ty_tensor_create_sharded(context, TY_F32, 2, shape, &on_b, &input, &error));
        assert_ok(ty_tensor_write(input, data, sizeof data, &error));
        assert_ok(ty_session_call(test.session, &call, &error));
        assert_chain(&test.net, output, 1, 1);
        assert_int_equal(rig_logged(&test.bench, "wrong bytes"), i % 2);
        assert_int_equal(rig_counter(&test.bench, "sim:b", "peak_bytes"), sizeof data);
        ty_tensor_release(input);
        ty_tensor_release(output);
        fixture_close(&test);
    }
}

static void a_source_of_zeros_is_not_trusted_to_check_a_link(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 2, 16, "core.devices=sim:a sim:a.kind=discrete sim:b.kind=discrete");
    ty_error error;
    ty_tensor *input = NULL;
    const float zeros[4 * 16] = {0};
    assert_ok(ty_tensor_create_on(test.bench.context, "sim:b", TY_F32, 2, (int64_t[]){4, 16},
                                  &input, &error));
    assert_ok(ty_tensor_write(input, zeros, sizeof zeros, &error));
    ty_call call = call_of(&input, NULL);
    assert_ok(ty_session_prepare(test.session, &call, &error));
    assert_int_equal(rig_counter(&test.bench, "sim:b", "allocations"), 2);
    assert_int_equal(rig_counter(&test.bench, "sim:b", "bytes"), sizeof zeros);
    ty_tensor_release(input);
    fixture_close(&test);
}

static void nodes_rejected_late_go_elsewhere(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 3, 16, "core.devices=sim sim:a.rejected_ops=matmul sim:b.kind=discrete");
    chain_run(&test.net, test.session, 4, 1);
    assert_true(last_summary(test.session).attempt_count > 1);
    assert_true(last_device(test.session, "sim:b").weight_bytes >= 3 * 16 * 16 * sizeof(float));
    fixture_close(&test);
}

static void submissions_are_cut_to_stay_under_a_watchdog(void **state) {
    (void)state;
    /* Each layer is predicted to take a little over 0.8 s. */
    for (int watchdog = 0; watchdog < 2; watchdog++) {
        fixture test;
        fixture_open(&test, 8, 16,
                     "core.devices=sim sim:a.gflops=0.0000025 sim:a.max_submission=%s",
                     watchdog ? "2s" : "");
        chain_run(&test.net, test.session, 4, 1);
        uint64_t submits = rig_counter(&test.bench, "sim:a", "submits");
        assert_true(watchdog ? submits >= 4 : submits < 4);
        fixture_close(&test);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_call_can_fail_in_turn),
        cmocka_unit_test(a_failure_among_pending_runs_drops_only_the_later_ones),
        cmocka_unit_test(a_lost_device_is_named_and_then_planned_around),
        cmocka_unit_test(a_corrupt_peer_link_is_found_and_avoided),
        cmocka_unit_test(a_link_from_the_callers_tensor_is_checked_too),
        cmocka_unit_test(a_source_of_zeros_is_not_trusted_to_check_a_link),
        cmocka_unit_test(nodes_rejected_late_go_elsewhere),
        cmocka_unit_test(submissions_are_cut_to_stay_under_a_watchdog),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
