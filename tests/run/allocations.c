/* Host allocations: each one fails in turn, and a steady run makes none. The linker sends the
   core's calls here, and those of a second build of the simulator. A leak of host memory shows
   under the address sanitizer. */
#include "models.h"

#include <errno.h>
#include <stdatomic.h>

static atomic_long allocations;
static atomic_long doomed; /* the number of the one that fails; 0 for none */

static bool fails(void) {
    return ++allocations == doomed;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    TY_EXPORT type __wrap_##name parameters {                                                      \
        return fails() ? (errno = ENOMEM, (failure)) : __real_##name arguments;                    \
    }
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(int, posix_memalign, ENOMEM, (void **out, size_t alignment, size_t size),
     (out, alignment, size))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *options, void *(*start)(void *), void *argument),
     (thread, options, start, argument))
/* NOLINTEND(bugprone-reserved-identifier) */

static ty_status use_session(const chain *net, ty_session *session, ty_error *error) {
    char *json = NULL;
    ty_status status = ty_session_trace_begin(session, error);
    for (int64_t rows = 3; rows <= 4 && status == TY_OK; rows++) {
        status = chain_try_run(net, session, rows, 1, error);
    }
    if (status == TY_OK) {
        status = ty_session_trace_end(session, &json, error);
    }
    ty_text_release(json);
    return status;
}

/* From the settings to the last release. False once no allocation was failed. */
static bool survive(const char *settings, long number) {
    rig bench;
    chain net = {0};
    ty_session *session = NULL;
    ty_error error;
    allocations = 0;
    doomed = number;
    ty_status status = rig_try_open(&bench, settings, &error);
    if (status == TY_OK) {
        status = chain_try_create(&net, 2, 16, &error);
    }
    if (status == TY_OK) {
        status = ty_session_create(bench.context, net.model, NULL, &session, &error);
    }
    if (status == TY_OK) {
        status = use_session(&net, session, &error);
    }
    bool struck = allocations >= number;
    doomed = 0;
    if (status != TY_OK) {
        if (!struck || error.status != status || strstr(error.message, "memory") == NULL) {
            fail_msg("allocation %ld: %s: %s", number, ty_status_name(status), error.message);
        }
        if (session != NULL) {
            assert_ok(use_session(&net, session, &error));
        }
    }
    ty_session_release(session);
    ty_model_release(net.model);
    if (bench.context != NULL) {
        rig_close(&bench);
    }
    return struck;
}

static void every_host_allocation_can_fail_in_turn(void **state) {
    (void)state;
    static const char *const variants[] = {
        "plan.cache=1", "plan.strategy=tensor sim.peer=off",
        "plan.weights=stream sim.packing=on sim.max_allocation=1KiB sim.epilogues=off"};
    for (size_t i = 0; i < COUNT(variants); i++) {
        char settings[2048];
        (void)snprintf(settings, sizeof settings, TWO_STAGES "core.plugin_path=%s %s",
                       WRAPPED_FOLDER, variants[i]);
        long number = 1;
        while (survive(settings, number)) {
            number++;
        }
        assert_true(number > 100);
    }
}

static void making_state_can_fail_at_every_allocation(void **state) {
    (void)state;
    ty_model *model = decoder_model();
    bool struck = true;
    for (long number = 1; struck; number++) {
        rig bench;
        rig_open(&bench, "core.devices=sim sim:a.kind=discrete core.plugin_path=%s",
                 WRAPPED_FOLDER);
        decoder user;
        decoder_open(&user, rig_session(&bench, model, NULL));
        ty_error error;
        allocations = 0;
        doomed = number;
        ty_status status = decoder_feed(&user, 3, &error);
        struck = allocations >= number;
        doomed = 0;
        if (status != TY_OK) {
            assert_non_null(strstr(error.message, "memory"));
            assert_ok(ty_session_reset_state(user.session, &error));
        }
        assert_ok(decoder_feed(&user, 1, &error));
        decoder_close(&user);
        rig_close(&bench);
    }
    ty_model_release(model);
}

/* Each step either works or says that memory ran out, and the session goes on either way. */
static void sharing_and_replacing_can_fail_at_every_allocation(void **state) {
    (void)state;
    bool struck = true;
    for (long number = 1; struck; number++) {
        fixture test;
        fixture_open(&test, 2, 16,
                     TWO_STAGES "plan.strategy=tensor sim.exchange=on core.plugin_path=%s",
                     WRAPPED_FOLDER);
        ty_error error;
        chain_run(&test.net, test.session, 4, 1);
        _Alignas(64) float weight[16 * 16];
        ty_weight_source source = {
            .struct_size = sizeof source, .flags = TY_WEIGHT_COPY, .data = weight};
        ty_loan loan = {.struct_size = sizeof loan,
                        .device = "sim:a",
                        .data = weight,
                        .strides = (int64_t[]){1, 16}};
        ty_tensor *lent = NULL;
        ty_tensor *again = NULL;
        struct DLManagedTensorVersioned *managed = NULL;
        assert_ok(ty_model_read_weight(test.net.model, "w1", weight, sizeof weight, &error));
        allocations = 0;
        doomed = number;
        bool failed = ty_model_replace_weight(test.net.model, "w1", &source, &error) != TY_OK ||
                      chain_try_run(&test.net, test.session, 4, 2, &error) != TY_OK ||
                      ty_session_suspend(test.session, &error) != TY_OK ||
                      ty_session_resume(test.session, &error) != TY_OK ||
                      ty_tensor_borrow_from(test.bench.context, TY_F32, 2, (int64_t[]){16, 16},
                                            &loan, &lent, &error) != TY_OK ||
                      ty_tensor_read(lent, (float[16 * 16]){0}, sizeof weight, &error) != TY_OK ||
                      ty_tensor_to_dlpack(lent, &managed, &error) != TY_OK ||
                      ty_tensor_from_dlpack(test.bench.context, managed, &again, &error) != TY_OK;
        struck = allocations >= number;
        doomed = 0;
        assert_true(!failed || (struck && strstr(error.message, "memory") != NULL));
        if (managed != NULL && again == NULL) {
            assert_ok(ty_tensor_from_dlpack(test.bench.context, managed, &again, &error));
        }
        chain_run(&test.net, test.session, 4, 3);
        ty_tensor_release(lent);
        ty_tensor_release(again);
        fixture_close(&test);
    }
}

/* These use the plugins as shipped, so only the core is counted. */
static void steady_runs_allocate_nothing(void **state) {
    (void)state;
    static const char *const variants[] = {"", "sim.peer=off", "core.devices=cpu:0,sim:b"};
    for (size_t i = 0; i < COUNT(variants); i++) {
        fixture test;
        fixture_open(&test, 4, 16, TWO_STAGES "%s", variants[i]);
        ty_model *model = decoder_model();
        decoder user;
        decoder_open(&user, rig_session(&test.bench, model, NULL));
        ty_tensor *input = chain_input(&test.net, 4, 1);
        ty_tensor *output = NULL;
        ty_call call = call_of(&input, &output);
        long before = 0;
        for (int round = 0; round < 12; round++) {
            ty_error error;
            uint64_t run = 0;
            assert_ok(ty_session_submit(test.session, &call, &run, &error));
            assert_ok(ty_session_wait(test.session, run, TY_FOREVER, &error));
            assert_ok(ty_session_call(test.session, &call, &error));
            assert_ok(decoder_feed(&user, 2, &error));
            assert_ok(decoder_feed(&user, 1, &error));
            before = round == 0 ? allocations : before;
        }
        assert_int_equal(allocations, before);
        assert_chain(&test.net, output, 1, 1);
        ty_tensor_release(input);
        ty_tensor_release(output);
        decoder_close(&user);
        ty_model_release(model);
        fixture_close(&test);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_host_allocation_can_fail_in_turn),
        cmocka_unit_test(making_state_can_fail_at_every_allocation),
        cmocka_unit_test(sharing_and_replacing_can_fail_at_every_allocation),
        cmocka_unit_test(steady_runs_allocate_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
