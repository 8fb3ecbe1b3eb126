/* Cancelling, and progress. */
#include "models.h"

#include <signal.h>
#include <stdatomic.h>
#include <time.h>

/* So slow that every node is a submission of its own. */
#define SLOW "sim.gflops=0.00001 "

static _Atomic int32_t flag;

static void watch(ty_session *session) {
    ty_error error;
    flag = 0;
    assert_ok(ty_session_set_cancel_flag(session, (const int32_t *)&flag, &error));
}

static void raise_flag(int number) {
    (void)number;
    flag = 1;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Rounds of planning, loading, preparing and running, until one is cancelled. */
static ty_status work(fixture *test, unsigned choice, ty_error *error) {
    ty_status status = choice % 3 == 0   ? ty_session_trim(test->session, error)
                       : choice % 3 == 1 ? ty_session_suspend(test->session, error)
                                         : TY_OK;
    return status == TY_OK ? chain_try_run(&test->net, test->session, 2, 1, error) : status;
}

static void a_thousand_signals_at_random_moments_leave_the_session_sound(void **state) {
    (void)state;
    enum { EACH = 250 };
    static const char *const variants[] = {"core.devices=sim:a plan.weights=stream",
                                           TWO_STAGES "sim.peer=off",
                                           TWO_STAGES "plan.strategy=tensor sim.exchange=on",
                                           "core.devices=cpu,sim plan.cancel_latency=1us"};
    static const char *const stages[] = {"planning", "loading", "preparing", "running"};
    unsigned seen[COUNT(stages)] = {0};
    unsigned seed = 1;
    timer_t timer;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = raise_flag}, NULL);
    assert_int_equal(timer_create(CLOCK_MONOTONIC, NULL, &timer), 0);
    for (size_t i = 0; i < COUNT(variants); i++) {
        fixture test;
        fixture_open(&test, 6, 16, "core.devices=sim,cpu sim:a.kind=discrete " SLOW "%s",
                     variants[i]);
        watch(test.session);
        ty_error error;
        double round = 1;
        for (int k = 0; k < 5; k++) {
            double start = seconds_now();
            assert_ok(work(&test, 0, &error));
            double took = seconds_now() - start;
            round = took < round ? took : round;
        }
        uint64_t bytes = i < 3 ? rig_counter(&test.bench, "sim:a", "bytes") : 0;
        for (int k = 0; k < EACH; k++) {
            long delay = 1 + (long)(round * 0.999e9 * rand_r(&seed) / RAND_MAX);
            timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL);
            ty_status status = TY_OK;
            while (status == TY_OK) {
                status = work(&test, rand_r(&seed), &error);
            }
            assert_fails(status, TY_CANCELLED, "cancelled while");
            for (size_t stage = 0; stage < COUNT(stages); stage++) {
                seen[stage] += strstr(error.message, stages[stage]) != NULL;
            }
            flag = 0;
            chain_run(&test.net, test.session, 2, k);
            assert_true(i == 3 || rig_counter(&test.bench, "sim:a", "bytes") == bytes);
        }
        fixture_close(&test);
    }
    timer_delete(timer);
    printf("of 1000: %u while planning, %u loading, %u preparing and %u running\n", seen[0],
           seen[1], seen[2], seen[3]);
    assert_true(seen[0] + seen[1] + seen[2] > 0 && seen[3] > 0);
}

typedef struct stopper {
    rig *bench;
    char line[64];
} stopper;

/* The device is held at the start of a submission until the flag is up. */
static void *stop_when_held(void *argument) {
    stopper *job = argument;
    while (!rig_logged(job->bench, job->line)) {
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    flag = 1;
    rig_say(job->bench, "raised");
    return NULL;
}

static void no_submission_starts_after_the_one_under_way(void **state) {
    (void)state;
    for (int i = 0; i < 10; i++) {
        int current = 1 + i / 2;
        fixture test;
        fixture_open(&test, 8, 16, "core.devices=sim sim:a.log_work=on " SLOW);
        watch(test.session);
        stopper job = {&test.bench, ""};
        (void)snprintf(job.line, sizeof job.line, "sim: a: begins submission %d", current);
        rig_hold(&test.bench, job.line, "raised");
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, stop_when_held, &job), 0);
        ty_error error;
        ty_tensor *input = chain_input(&test.net, 4, 1);
        ty_tensor *output = NULL;
        ty_call call = call_of(&input, &output);
        uint64_t run = 0;
        ty_status status = i % 2 ? ty_session_call(test.session, &call, &error)
                                 : ty_session_submit(test.session, &call, &run, &error);
        status = status == TY_OK ? ty_session_wait(test.session, run, TY_FOREVER, &error) : status;
        assert_fails(status, TY_CANCELLED, "while running");
        pthread_join(thread, NULL);
        assert_int_equal(rig_counter(&test.bench, "sim:a", "submits"), current);
        ty_tensor_release(input);
        ty_tensor_release(output);
        fixture_close(&test);
    }
}

typedef struct follower {
    ty_stage stop_in; /* 0 for none */
    ty_stage stage;
    uint64_t done;
    uint64_t total;
    int reports[TY_STAGE_RUNNING + 1];
    bool disordered;
} follower;

static void follow(void *user, ty_stage stage, uint64_t done, uint64_t total) {
    follower *seen = user;
    bool next = stage == seen->stage + 1 && seen->done == seen->total;
    seen->disordered |= done > total || !(next || (stage == seen->stage && done > seen->done));
    seen->stage = stage;
    seen->done = done;
    seen->total = total;
    seen->reports[stage]++;
    flag = stage == seen->stop_in;
}

static void progress_passes_through_each_stage_and_can_stop_any(void **state) {
    (void)state;
    static const char *const words[] = {"", "while loading", "while preparing", "while running"};
    for (ty_stage stop_in = 0; stop_in <= TY_STAGE_RUNNING; stop_in++) {
        fixture test;
        fixture_open(&test, 6, 16, TWO_STAGES SLOW);
        watch(test.session);
        ty_error error;
        follower seen = {.stop_in = stop_in};
        assert_ok(ty_session_set_progress(test.session, follow, &seen, &error));
        assert_fails(chain_try_run(&test.net, test.session, 4, 1, &error),
                     stop_in != 0 ? TY_CANCELLED : TY_OK, words[stop_in]);
        assert_false(seen.disordered);
        for (ty_stage stage = 1; stop_in == 0 && stage <= TY_STAGE_RUNNING; stage++) {
            assert_true(seen.reports[stage] >= 6 && seen.done == seen.total);
        }
        if (stop_in == TY_STAGE_LOADING || stop_in == TY_STAGE_PREPARING) {
            assert_false(rig_is_open(&test.bench, "sim:a"));
        }
        fixture_close(&test);
    }
}

typedef struct rival {
    fixture *test;
    ty_session *session;
    ty_status status;
    ty_error error;
    bool ran;
} rival;

static void *run_rival(void *argument) {
    rival *other = argument;
    other->status = chain_try_run(&other->test->net, other->session, 4, 1, &other->error);
    return NULL;
}

/* Stays in the middle of loading until the rival, which needs the same device, has given up. */
static void cancel_rival(void *user, ty_stage stage, uint64_t done, uint64_t total) {
    rival *other = user;
    pthread_t thread;
    if (stage == TY_STAGE_LOADING && done < total && !other->ran) {
        other->ran = true;
        assert_int_equal(pthread_create(&thread, NULL, run_rival, other), 0);
        nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
        flag = 1;
        pthread_join(thread, NULL);
    }
}

static void a_session_that_waits_for_its_turn_to_load_can_be_cancelled(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 2, 16, TWO_STAGES);
    rival other = {.test = &test, .session = rig_session(&test.bench, test.net.model, NULL)};
    watch(other.session);
    ty_error error;
    assert_ok(ty_session_set_progress(test.session, cancel_rival, &other, &error));
    chain_run(&test.net, test.session, 4, 1);
    assert_int_equal(other.status, TY_CANCELLED);
    flag = 0;
    chain_run(&test.net, other.session, 4, 2);
    ty_session_release(other.session);
    fixture_close(&test);
}

static void raise_in_runs(void *user, ty_stage stage, uint64_t done, uint64_t total) {
    flag = *(bool *)user && stage == TY_STAGE_RUNNING && done < total;
}

static void state_says_when_a_cancelled_run_left_it_half_written(void **state) {
    (void)state;
    rig bench;
    rig_open(&bench, "core.devices=sim sim:a.kind=discrete " SLOW);
    ty_model *model = decoder_model();
    decoder user;
    decoder_open(&user, rig_session(&bench, model, NULL));
    watch(user.session);
    ty_error error;
    bool stops = false;
    assert_ok(ty_session_set_progress(user.session, raise_in_runs, &stops, &error));
    assert_ok(decoder_feed(&user, 4, &error));
    flag = 1;
    assert_fails(decoder_feed(&user, 4, &error), TY_CANCELLED, "while starting");
    flag = 0;
    assert_ok(decoder_feed(&user, 4, &error));
    stops = true;
    assert_fails(decoder_feed(&user, 4, &error), TY_CANCELLED, "while running");
    stops = false;
    flag = 0;
    assert_fails(decoder_feed(&user, 4, &error), TY_INVALID_ARGUMENT, "half written");
    assert_ok(ty_session_reset_state(user.session, &error));
    user.position = 0;
    assert_ok(decoder_feed(&user, 4, &error));
    decoder_close(&user);
    ty_model_release(model);
    rig_close(&bench);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_submission_starts_after_the_one_under_way),
        cmocka_unit_test(progress_passes_through_each_stage_and_can_stop_any),
        cmocka_unit_test(a_session_that_waits_for_its_turn_to_load_can_be_cancelled),
        cmocka_unit_test(state_says_when_a_cancelled_run_left_it_half_written),
        cmocka_unit_test(a_thousand_signals_at_random_moments_leave_the_session_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
