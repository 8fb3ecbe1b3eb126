/* Runs on the caller's own stream. A simulated device's is two semaphores. */
#include "models.h"

#include <semaphore.h>
#include <sys/mman.h>

enum { ROWS = 4, WIDTH = 16, PRODUCED = 0, CONSUMABLE = 1 };

/* The input is written only after the submit returns, and the output is read before any wait. */
static void a_run_follows_the_callers_stream_and_that_follows_the_run(void **state) {
    (void)state;
    /* The first has a cancel flag, and is so slow that every node is a submission. */
    static const char *const variants[] = {
        "core.devices=sim:a sim.gflops=0.00001", "core.devices=sim:a", TWO_STAGES,
        "core.devices=sim:b,sim:a", TWO_STAGES "plan.strategy=tensor sim.exchange=on"};
    for (size_t i = 0; i < COUNT(variants); i++) {
        fixture test;
        fixture_open(&test, 4, WIDTH, "sim:a.jitter=1ms sim:b.jitter=1ms %s", variants[i]);
        _Alignas(64) float memory[2][ROWS * WIDTH] = {{0}};
        ty_error error;
        static const int32_t flag = 0;
        assert_ok(ty_session_set_cancel_flag(test.session, i == 0 ? &flag : NULL, &error));
        ty_tensor *tensors[2];
        ty_tensor *seen = NULL;
        const int64_t shape[] = {ROWS, WIDTH};
        for (int k = 0; k < 2; k++) {
            ty_loan loan = {.struct_size = sizeof loan, .device = "sim:a", .data = memory[k]};
            assert_ok(ty_tensor_borrow_from(test.bench.context, TY_F32, 2, shape, &loan,
                                            &tensors[k], &error));
        }
        assert_ok(ty_tensor_borrow(TY_F32, 2, shape, memory[1], &seen, &error));
        sem_t stream[2];
        sem_init(&stream[PRODUCED], 0, 0);
        sem_init(&stream[CONSUMABLE], 0, 0);
        ty_call call = call_of(&tensors[0], &tensors[1]);
        uint64_t run = 0;
        for (int seed = 0; seed < 12; seed++) {
            assert_ok(ty_session_submit_on(test.session, &call, "sim:a", stream, &run, &error));
            assert_fails(ty_session_wait(test.session, run, 1000000, &error), TY_TIMED_OUT, "");
            assert_int_equal(sem_trywait(&stream[CONSUMABLE]), -1);
            chain_fill_input(memory[0], ROWS * WIDTH, seed);
            sem_post(&stream[PRODUCED]);
            sem_wait(&stream[CONSUMABLE]);
            assert_chain(&test.net, seen, seed, 1);
        }
        assert_ok(ty_session_wait(test.session, run, TY_FOREVER, &error));
        ty_tensor_release(tensors[0]);
        ty_tensor_release(tensors[1]);
        ty_tensor_release(seen);
        fixture_close(&test);
    }
}

/* The first run over a peer link checks it, while the stream's earlier work still owns the memory.
 */
static void nothing_touches_the_callers_memory_before_its_stream_is_ready(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 2, WIDTH,
                 "core.devices=sim:b,sim:a sim:a.kind=discrete sim:b.kind=discrete");
    size_t bytes = 2 * sizeof(float[ROWS * WIDTH]);
    float *memory = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ty_error error;
    ty_tensor *tensors[2];
    for (size_t k = 0; k < 2; k++) {
        ty_loan loan = {
            .struct_size = sizeof loan, .device = "sim:a", .data = memory + k * ROWS * WIDTH};
        assert_ok(ty_tensor_borrow_from(test.bench.context, TY_F32, 2, (int64_t[]){ROWS, WIDTH},
                                        &loan, &tensors[k], &error));
    }
    sem_t stream[2];
    sem_init(&stream[PRODUCED], 0, 0);
    sem_init(&stream[CONSUMABLE], 0, 0);
    ty_call call = call_of(&tensors[0], &tensors[1]);
    uint64_t run = 0;
    assert_ok(ty_session_submit_on(test.session, &call, "sim:a", stream, &run, &error));
    assert_int_equal(mprotect(memory, bytes, PROT_READ | PROT_WRITE), 0);
    chain_fill_input(memory, ROWS * WIDTH, 1);
    sem_post(&stream[PRODUCED]);
    assert_ok(ty_session_wait(test.session, run, TY_FOREVER, &error));
    assert_chain(&test.net, tensors[1], 1, 1);
    assert_true(rig_counter(&test.bench, "sim:b", "peer_bytes") > 0);
    ty_tensor_release(tensors[0]);
    ty_tensor_release(tensors[1]);
    fixture_close(&test);
    munmap(memory, bytes);
}

static void a_device_with_no_native_streams_says_so(void **state) {
    (void)state;
    fixture test;
    fixture_open(&test, 1, WIDTH, "core.devices=cpu,sim sim:a.kind=discrete");
    ty_error error;
    ty_tensor *input = chain_input(&test.net, ROWS, 1);
    ty_tensor *output = NULL;
    ty_call call = call_of(&input, &output);
    uint64_t run = 0;
    assert_fails(ty_session_submit_on(test.session, &call, "cpu:0", NULL, &run, &error),
                 TY_UNSUPPORTED, "cpu:0 shares no memory or streams");
    assert_fails(ty_session_submit_on(test.session, &call, "sim:a", NULL, &run, &error),
                 TY_INVALID_ARGUMENT, "no default stream");
    assert_null(output);
    chain_run(&test.net, test.session, ROWS, 1);
    ty_tensor_release(input);
    fixture_close(&test);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_follows_the_callers_stream_and_that_follows_the_run),
        cmocka_unit_test(nothing_touches_the_callers_memory_before_its_stream_is_ready),
        cmocka_unit_test(a_device_with_no_native_streams_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
