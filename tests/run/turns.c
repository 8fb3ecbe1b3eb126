/* Models that take turns on a device, by suspending their sessions. */
#include "models.h"

static void three_models_share_a_device_that_holds_only_the_largest(void **state) {
    (void)state;
    enum { ENCODER, DENOISER, DECODER, MODELS, ROWS = 4, STEPS = 4 };
    static const int layers[MODELS] = {5, 8, 4};
    chain nets[MODELS];
    for (int i = 0; i < MODELS; i++) {
        chain_create(&nets[i], layers[i], 64);
    }
    uint64_t memory = chain_weight_bytes(&nets[DENOISER]) + 8192;
    assert_true(chain_weight_bytes(&nets[ENCODER]) + chain_weight_bytes(&nets[DECODER]) > memory);
    rig bench;
    rig_open(&bench, "core.devices=sim sim:a.memory=%llu plan.weights=resident",
             (unsigned long long)memory);
    ty_error error;
    ty_session *sessions[MODELS];
    ty_plan *plans[MODELS] = {NULL};
    for (int i = 0; i < MODELS; i++) {
        sessions[i] = rig_session(&bench, nets[i].model, NULL);
    }
    for (int image = 0; image < 3; image++) {
        for (int i = 0; i < MODELS; i++) {
            if (image == 1) {
                assert_ok(ty_session_resume(sessions[i], &error));
                assert_true(rig_counter(&bench, "sim:a", "bytes") >= chain_weight_bytes(&nets[i]));
            }
            for (int step = 0; step < (i == DENOISER ? STEPS : 1); step++) {
                chain_run(&nets[i], sessions[i], ROWS, image + step);
            }
            ty_plan *plan = ty_session_last_plan(sessions[i]);
            assert_true(plans[i] == NULL || plans[i] == plan);
            ty_plan_release(plans[i]);
            plans[i] = plan;
            assert_ok(ty_session_suspend(sessions[i], &error));
            assert_int_equal(rig_counter(&bench, "sim:a", "bytes"), 0);
            assert_int_equal(rig_counter(&bench, "sim:a", "executables"), 0);
        }
    }
    assert_in_range(rig_counter(&bench, "sim:a", "peak_bytes"), chain_weight_bytes(&nets[DENOISER]),
                    memory);
    for (int i = 0; i < MODELS; i++) {
        assert_int_equal(nets[i].builds, 1);
        ty_plan_release(plans[i]);
        ty_session_release(sessions[i]);
        ty_model_release(nets[i].model);
    }
    rig_close(&bench);
}

static void a_tensor_on_the_device_passes_from_one_model_to_the_next(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 3, 16, "core.devices=sim:a,sim:b sim:a.kind=discrete sim:b.kind=discrete");
    ty_error error;
    ty_tensor *input = chain_input(&test.net, 4, 1);
    ty_tensor *middle = NULL;
    ty_tensor *output = NULL;
    assert_ok(ty_tensor_create_on(test.bench.context, "sim:a", TY_F32, 2, (int64_t[]){4, 16},
                                  &middle, &error));
    ty_session *first = rig_session(&test.bench, test.net.model, "core.devices=sim:a");
    assert_ok(ty_session_run(first, &input, 1, &middle, 1, &error));
    ty_session_release(first);
    ty_session *second = rig_session(&test.bench, test.net.model, "core.devices=sim:b");
    assert_ok(ty_session_run(second, &middle, 1, &output, 1, &error));
    assert_chain(&test.net, output, 1, 2);
    assert_int_equal(rig_counter(&test.bench, "sim:a", "bytes"), ty_tensor_bytes(middle));
    ty_session_release(second);
    ty_tensor_release(input);
    ty_tensor_release(middle);
    ty_tensor_release(output);
    fixture_close(&test);
}

static void state_waits_on_the_host(void **state) {
    (void)state;
    static const char *const variants[] = {"core.devices=sim:a", TWO_STAGES "plan.strategy=tensor",
                                           "core.devices=sim:a sim:a.max_allocation=4KiB"};
    for (size_t i = 0; i < COUNT(variants); i++) {
        rig bench;
        rig_open(&bench, "sim:a.kind=discrete %s", variants[i]);
        ty_model *model = decoder_model();
        decoder user;
        decoder_open(&user, rig_session(&bench, model, NULL));
        ty_error error;
        for (int turn = 0; turn < 4; turn++) {
            assert_ok(decoder_feed(&user, 3, &error));
            assert_ok(decoder_feed(&user, 1, &error));
            assert_ok(ty_session_suspend(user.session, &error));
            assert_ok(ty_session_suspend(user.session, &error));
            assert_int_equal(rig_counter(&bench, "sim:a", "bytes"), 0);
            if (turn == 1) {
                assert_ok(ty_session_resume(user.session, &error));
            } else if (turn == 2) {
                assert_ok(ty_session_reset_state(user.session, &error));
                user.position = 0;
            }
        }
        decoder_close(&user);
        ty_model_release(model);
        rig_close(&bench);
    }
}

/* The first attempt on the other device fails too, after it has taken the state. */
static void state_on_the_host_outlives_its_device(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 2, 16, "core.devices=sim:a,sim:b sim:a.fail=lose:4 sim:b.fail=prepare:1");
    ty_model *model = decoder_model();
    decoder user;
    decoder_open(&user, rig_session(&test.bench, model, NULL));
    ty_error error;
    assert_ok(decoder_feed(&user, 3, &error));
    assert_true(last_device(user.session, "sim:a").state_bytes > 0);
    assert_ok(ty_session_suspend(user.session, &error));
    ty_status status = TY_OK;
    for (int i = 0; i < 4 && status == TY_OK; i++) {
        status = chain_try_run(&test.net, test.session, 2, 1, &error);
    }
    assert_fails(status, TY_DEVICE_LOST, "sim:a");
    assert_ok(decoder_feed(&user, 3, &error));
    assert_true(last_device(user.session, "sim:b").state_bytes > 0);
    assert_ok(ty_session_suspend(user.session, &error));
    assert_ok(decoder_feed(&user, 1, &error));
    decoder_close(&user);
    ty_model_release(model);
    fixture_close(&test);
    assert_int_equal(test.bench.totals.faults, 2);
}

static void without_room_a_resume_fails_and_a_call_plans_anew(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 8, 64, "core.devices=sim sim:a.memory=160KiB");
    ty_error error;
    chain_run(&test.net, test.session, 4, 1);
    assert_ok(ty_session_suspend(test.session, &error));
    ty_tensor *intruder = NULL;
    assert_ok(ty_tensor_create_on(test.bench.context, "sim:a", TY_U8, 1, (int64_t[]){64 << 10},
                                  &intruder, &error));
    assert_fails(ty_session_resume(test.session, &error), TY_OUT_OF_MEMORY, "sim:a has no room");
    assert_int_equal(rig_counter(&test.bench, "sim:a", "bytes"), 64 << 10);
    assert_int_equal(test.net.builds, 1);
    chain_run(&test.net, test.session, 4, 2);
    assert_true(last_device(test.session, "sim:a").streamed_bytes > 0);
    ty_tensor_release(intruder);
    fixture_close(&test);
}

/* False once the call's number is past the last one that is made. */
static bool survive(const char *call, int number) {
    rig bench;
    rig_open(&bench, "core.devices=sim sim:a.fail=%s:%d", call, number);
    ty_model *model = decoder_model();
    decoder user;
    decoder_open(&user, rig_session(&bench, model, NULL));
    ty_error error;
    for (int turn = 0; turn < 3; turn++) {
        if (decoder_feed(&user, 2, &error) != TY_OK) {
            assert_ok(ty_session_reset_state(user.session, &error));
            user.position = 0;
        }
        if (ty_session_suspend(user.session, &error) != TY_OK ||
            ty_session_resume(user.session, &error) != TY_OK) {
            assert_non_null(strstr(error.message, "simulated"));
            assert_ok(decoder_feed(&user, 2, &error));
        }
    }
    decoder_close(&user);
    ty_model_release(model);
    rig_close(&bench);
    return bench.totals.faults != 0;
}

static void a_failure_in_suspending_or_resuming_loses_nothing(void **state) {
    (void)state;
    static const char *const calls[] = {"alloc", "stream", "prepare", "copy"};
    for (size_t i = 0; i < COUNT(calls); i++) {
        int number = 1;
        while (survive(calls[i], number)) {
            number++;
        }
        assert_true(number > 4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(three_models_share_a_device_that_holds_only_the_largest),
        cmocka_unit_test(a_tensor_on_the_device_passes_from_one_model_to_the_next),
        cmocka_unit_test(state_waits_on_the_host),
        cmocka_unit_test(state_on_the_host_outlives_its_device),
        cmocka_unit_test(without_room_a_resume_fails_and_a_call_plans_anew),
        cmocka_unit_test(a_failure_in_suspending_or_resuming_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
