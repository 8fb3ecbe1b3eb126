/* What a child of fork can do with its parent's handles. */
#include "models.h"

#include <sys/wait.h>
#include <unistd.h>

static bool is_refused(ty_status status, const ty_error *error) {
    return status == TY_INVALID_ARGUMENT &&
           strstr(error->message, "inherited through fork") != NULL;
}

/* Returns the number of the first check that fails, or 0. */
static int act_as_child(fixture *test, ty_tensor *on_device, uint64_t pending) {
    ty_error error;
    ty_session *session = NULL;
    ty_tensor *tensor = NULL;
    ty_context *context = test->bench.context;
    ty_device_info info = {.struct_size = sizeof info};
    float data[4];
    const bool checks[] = {
        is_refused(chain_try_run(&test->net, test->session, 4, 1, &error), &error),
        is_refused(ty_session_wait(test->session, pending, TY_FOREVER, &error), &error),
        is_refused(ty_session_trim(test->session, &error), &error),
        is_refused(ty_session_suspend(test->session, &error), &error),
        is_refused(ty_session_create(context, test->net.model, NULL, &session, &error), &error),
        is_refused(ty_context_device(context, 0, &info, &error), &error),
        is_refused(ty_tensor_read(on_device, data, sizeof data, &error), &error),
        is_refused(ty_tensor_create_on(context, "sim:a", TY_F32, 0, NULL, &tensor, &error), &error),
    };
    for (size_t i = 0; i < COUNT(checks); i++) {
        if (!checks[i]) {
            return (int)i + 1;
        }
    }
    ty_tensor_release(on_device);
    ty_session_release(test->session);
    ty_context_release(context);

    rig own;
    bool works = rig_try_open(&own, "core.devices=cpu", &error) == TY_OK &&
                 ty_session_create(own.context, test->net.model, NULL, &session, &error) == TY_OK &&
                 chain_try_run(&test->net, session, 4, 2, &error) == TY_OK;
    return works ? 0 : 100;
}

static void inherited_handles_give_errors_and_the_model_still_serves(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 4, 16, TWO_STAGES "sim.peer=off sim:a.delay=20ms");
    ty_error error;
    ty_tensor *on_device = NULL;
    ty_tensor *input = chain_input(&test.net, 4, 1);
    ty_tensor *output = NULL;
    ty_call call = call_of(&input, &output);
    uint64_t run = 0;
    assert_ok(ty_tensor_create_on(test.bench.context, "sim:a", TY_F32, 1, (int64_t[]){4},
                                  &on_device, &error));
    assert_ok(ty_session_submit(test.session, &call, &run, &error));
    /* By now its threads are asleep. A sanitizer's allocator may not survive a fork otherwise. */
    usleep(300000);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(act_as_child(&test, on_device, run));
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(ty_session_wait(test.session, run, TY_FOREVER, &error));
    assert_chain(&test.net, output, 1, 1);
    ty_tensor_release(on_device);
    ty_tensor_release(input);
    ty_tensor_release(output);
    fixture_close(&test);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inherited_handles_give_errors_and_the_model_still_serves)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
