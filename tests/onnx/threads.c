/* Eight threads run sessions of one ONNX model, with batch sizes that keep evicting cached plans.

   test-onnx-threads [SECONDS]

   Every result is compared with the scalar reference's. The time is cut into periods, between which
   all threads rest with their sessions trimmed, and the heap must be no larger after the last than
   after the first. */
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensoryard/kit.h>
#include <tensoryard/onnx.h>
#include <tensoryard/system.h>
#include <tensoryard/tensoryard.h>

#include <cmocka.h>

enum { THREADS = 8, PERIODS = 6, LARGEST_BATCH = 6, PIXELS = 64, CLASSES = 10, LEAST_RUNS = 10 };
/* For the allocator's own caches. */
enum { HEAP_SLACK = 64 << 10 };

/* Defined where a sanitizer has replaced malloc. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

static double seconds = 0.5;
static float images[LARGEST_BATCH * PIXELS];
static float expected[LARGEST_BATCH * CLASSES];

typedef struct worker {
    ty_context *context;
    ty_model *model;
    ty_config *overrides;
    ty_session *session;
    uint64_t deadline;
    uint64_t runs;
    unsigned seed;
    ty_error error;
} worker;

static ty_status classify(worker *self, int first, int count, float *scores) {
    ty_tensor *input = NULL;
    ty_tensor *output = NULL;
    if (self->session == NULL) {
        TY_TRY(ty_session_create(self->context, self->model, self->overrides, &self->session,
                                 &self->error));
    }
    TY_TRY(ty_tensor_borrow(TY_F32, 4, (int64_t[]){count, 1, 8, 8}, images + (size_t)first * PIXELS,
                            &input, &self->error));
    ty_status status = ty_session_run(self->session, &input, 1, &output, 1, &self->error);
    if (status == TY_OK) {
        status = ty_tensor_read(output, scores, sizeof(float) * count * CLASSES, &self->error);
    }
    ty_tensor_release(input);
    ty_tensor_release(output);
    return status;
}

static ty_status run_once(worker *self) {
    int count = 1 + rand_r(&self->seed) % LARGEST_BATCH;
    int first = rand_r(&self->seed) % (LARGEST_BATCH - count + 1);
    float scores[LARGEST_BATCH * CLASSES];
    TY_TRY(classify(self, first, count, scores));
    for (int i = 0; i < count * CLASSES; i++) {
        float wanted = expected[first * CLASSES + i];
        if (!(fabsf(scores[i] - wanted) <= 1e-5F + 1e-3F * fabsf(wanted))) {
            return ty_fail(&self->error, TY_INTERNAL, "%g is not %g", scores[i], wanted);
        }
    }
    /* Half of the sessions last, and the others come and go. */
    if (self->overrides != NULL && rand_r(&self->seed) % 16 == 0) {
        ty_session_release(self->session);
        self->session = NULL;
    }
    self->runs++;
    return TY_OK;
}

static void *work(void *user) {
    worker *self = user;
    ty_status status = TY_OK;
    for (int i = 0; status == TY_OK && (i < LEAST_RUNS || ty_now() < self->deadline); i++) {
        status = run_once(self);
    }
    if (self->overrides != NULL) {
        ty_session_release(self->session);
        self->session = NULL;
    } else if (status == TY_OK) {
        (void)ty_session_trim(self->session, &self->error);
    }
    return NULL;
}

static size_t heap_bytes(void) {
    if (__sanitizer_get_current_allocated_bytes != NULL) {
        return __sanitizer_get_current_allocated_bytes();
    }
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static uint64_t run_period(worker *workers) {
    pthread_t threads[THREADS];
    uint64_t runs = 0;
    for (int i = 0; i < THREADS; i++) {
        workers[i].deadline = ty_now() + (uint64_t)(seconds * 1e9 / PERIODS);
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        assert_string_equal(workers[i].error.message, "");
        runs += workers[i].runs;
    }
    return runs;
}

static void set(ty_config *config, const char *key, const char *value) {
    assert_int_equal(ty_config_set(config, key, value, NULL), TY_OK);
}

static void sessions_stay_right_and_memory_stays_flat(void **state) {
    (void)state;
    worker first = {0};
    ty_config *config = NULL;
    assert_int_equal(ty_config_create(&config, NULL), TY_OK);
    set(config, "core.devices", "cpu:0,sim:a");
    set(config, "core.threads", "2");
    set(config, "core.probe", "inline");
    set(config, "device.sim:a.memory", "64 MiB");
    set(config, "plan.cache", "4");
    assert_int_equal(ty_context_create(config, &first.context, NULL), TY_OK);
    assert_int_equal(ty_onnx_load(DIGITS_MODEL, &first.model, NULL), TY_OK);
    ty_config_release(config);
    assert_int_equal(ty_config_create(&config, NULL), TY_OK);

    for (size_t i = 0; i < TY_COUNT(images); i++) {
        images[i] = (float)(rand_r(&first.seed) % 17) / 16;
    }
    worker reference = first;
    reference.overrides = config;
    set(config, "core.devices", "sim:a");
    assert_int_equal(classify(&reference, 0, LARGEST_BATCH, expected), TY_OK);
    ty_session_release(reference.session);

    set(config, "core.devices", "cpu:0,sim:a");
    set(config, "plan.strategy", "layer");
    set(config, "plan.split", "1,1");
    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = first;
        workers[i].seed = i;
        workers[i].overrides = i % 2 ? config : NULL;
    }
    size_t heap[PERIODS];
    for (int period = 0; period < PERIODS; period++) {
        uint64_t runs = run_period(workers);
        heap[period] = heap_bytes();
        print_message("%llu runs, %zu bytes of heap\n", (unsigned long long)runs, heap[period]);
    }
    assert_in_range(heap[PERIODS - 1], 1, heap[0] + HEAP_SLACK);
    for (int i = 0; i < THREADS; i++) {
        ty_session_release(workers[i].session);
    }
    ty_config_release(config);
    ty_model_release(first.model);
    ty_context_release(first.context);
}

int main(int count, char **arguments) {
    seconds = count > 1 ? strtod(arguments[1], NULL) : seconds;
    const struct CMUnitTest tests[] = {cmocka_unit_test(sessions_stay_right_and_memory_stays_flat)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
