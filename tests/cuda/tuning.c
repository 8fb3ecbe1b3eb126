/* Measuring products and caching the results, against a mock driver whose kernels take the times
   that a test gives them. */
#include "chain.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OFF, CACHED, MEASURE };

static const chain products = {.op = TY_OP_MATMUL, .rows = 2048};
static char folder[] = "cuda-tuning-XXXXXX";
/* The kernel that the rules choose for those products, and the time of any other beside its 1. */
static char predicted[sizeof((mock_launch *)NULL)->kernel];
static float other_time;

static float duration(const mock_launch *launch) {
    return strcmp(launch->kernel, predicted) == 0 ? 1 : other_time;
}

static glob_t cache_files(void) {
    char pattern[sizeof folder + 2];
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    return found;
}

static void empty_cache(void) {
    glob_t found = cache_files();
    for (size_t index = 0; index < found.gl_pathc; index++) {
        assert_int_equal(unlink(found.gl_pathv[index]), 0);
    }
    globfree(&found);
}

/* As a new process would. */
static void restart(void **state, int64_t tuning, chain shape) {
    fixture *own = *state;
    tear_down(state);
    own->tuning = tuning;
    own->mock->launch_count = 0;
    assert_int_equal(open_device(own), TY_OK);
    assert_int_equal(prepare_chain(own, shape), TY_OK);
    assert_int_equal(own->mock->launch_count, 0);
    assert_int_equal(submit(own, INPUT, 0, shape.rows), TY_OK);
}

static bool ran_predicted(const fixture *own) {
    return strcmp(launch_back(own, 1)->kernel, predicted) == 0;
}

static int set_up_cache(void **state) {
    set_up(state);
    fixture *own = *state;
    empty_cache();
    own->host.cache_folder = folder;
    restart(state, OFF, products);
    memcpy(predicted, launch_back(own, 1)->kernel, sizeof predicted);
    own->mock->duration = duration;
    other_time = 0.5F;
    return 0;
}

static void a_faster_kernel_is_found_once_and_used_by_later_processes(void **state) {
    fixture *own = *state;
    restart(state, MEASURE, products);
    assert_int_equal(counter(own, "measured_nodes"), 1);
    assert_int_equal(counter(own, "tuned_nodes"), NODES);
    long launches = own->mock->launch_count;
    assert_int_equal(submit(own, SPARE, 0, 0), TY_OK);
    assert_int_equal(own->mock->launch_count, launches + NODES);
    assert_true(launch_back(own, 1)->in_graph);
    assert_false(ran_predicted(own));

    for (int64_t tuning = OFF; tuning <= MEASURE; tuning++) {
        restart(state, tuning, products);
        assert_int_equal(own->mock->launch_count, NODES);
        assert_int_equal(ran_predicted(own), tuning == OFF);
    }
}

static void nothing_is_measured_unless_that_is_asked_for(void **state) {
    fixture *own = *state;
    restart(state, CACHED, products);
    assert_int_equal(own->mock->launch_count, NODES);
    assert_true(ran_predicted(own));
}

static void a_near_tie_keeps_the_predicted_kernel(void **state) {
    fixture *own = *state;
    other_time = 0.98F;
    restart(state, MEASURE, products);
    assert_int_equal(counter(own, "measured_nodes"), 1);
    assert_true(ran_predicted(own));
}

static void other_nodes_run_once(void **state) {
    fixture *own = *state;
    restart(state, MEASURE, (chain){0});
    assert_int_equal(own->mock->launch_count, NODES);
}

static void results_hold_for_one_shape_and_driver(void **state) {
    fixture *own = *state;
    restart(state, MEASURE, products);
    restart(state, MEASURE, (chain){.op = TY_OP_MATMUL, .rows = 1920});
    assert_int_equal(counter(own, "measured_nodes"), 1);
    restart(state, CACHED, products);
    assert_false(ran_predicted(own));
    own->mock->version += 10;
    restart(state, CACHED, products);
    assert_true(ran_predicted(own));
}

static void a_damaged_cache_is_ignored_and_replaced(void **state) {
    fixture *own = *state;
    for (int is_cut = 0; is_cut < 2; is_cut++) {
        restart(state, MEASURE, products);
        assert_int_equal(counter(own, "measured_nodes"), 1);
        restart(state, CACHED, products);
        assert_false(ran_predicted(own));

        glob_t found = cache_files();
        assert_int_equal(found.gl_pathc, 1);
        FILE *file = fopen(found.gl_pathv[0], "r+b");
        assert_non_null(file);
        /* These bytes are the high half of a choice, which only the checksum reads. */
        fseek(file, -4, SEEK_END);
        assert_true(is_cut ? ftruncate(fileno(file), 20) == 0 : fputs("junk", file) >= 0);
        fclose(file);
        globfree(&found);
        restart(state, CACHED, products);
        assert_true(ran_predicted(own));
    }
}

static void a_run_works_after_any_failure_while_measuring(void **state) {
    fixture *own = *state;
    own->host.cache_folder = NULL;
    own->tuning = MEASURE;
    bool has_failed = true;
    for (long failing = 1; has_failed; failing++) {
        tear_down(state);
        assert_int_equal(open_device(own), TY_OK);
        assert_int_equal(prepare_chain(own, products), TY_OK);
        own->mock->fail_in = failing;
        ty_status status = submit(own, INPUT, 0, 0);
        has_failed = own->mock->fail_in == 0;
        assert_int_equal(status, has_failed ? TY_OUT_OF_MEMORY : TY_OK);
        own->mock->fail_in = 0;
        own->calls->stream_release(own->device, own->stream);
        assert_int_equal(own->calls->stream_create(own->device, &own->stream, &own->error), TY_OK);
        assert_int_equal(submit(own, INPUT, 0, 0), TY_OK);
        assert_false(ran_predicted(own));
    }
}

#define CACHE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_cache, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_faster_kernel_is_found_once_and_used_by_later_processes),
        CACHE_TEST(nothing_is_measured_unless_that_is_asked_for),
        CACHE_TEST(a_near_tie_keeps_the_predicted_kernel),
        CACHE_TEST(other_nodes_run_once),
        CACHE_TEST(results_hold_for_one_shape_and_driver),
        CACHE_TEST(a_damaged_cache_is_ignored_and_replaced),
        CACHE_TEST(a_run_works_after_any_failure_while_measuring),
    };
    if (mkdtemp(folder) == NULL) {
        perror(folder);
        return 1;
    }
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    empty_cache();
    return rmdir(folder) != 0 || failures != 0;
}
