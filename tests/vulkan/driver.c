/* How the plugin treats the driver, seen through a loader that spies on it. With the argument
   "unsynchronised", runs dependent kernels with their barriers dropped, for the validation layer
   to notice. */
#include "nodes.h"
#include "rig.h"
#include "spy_loader.h"

#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define SETTINGS "zero_copy=false loader=" SPY_LOADER
#define SUM "add m=100 n=64"

#define expect_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != TY_OK) {                                                                     \
            fail_msg("%s", rig.error.message);                                                     \
        }                                                                                          \
    } while (0)

static test_rig rig;
static node_trial trial;

static int start(void **state) {
    (void)state;
    spy = (spy_state){0};
    rig = (test_rig){.settings = SETTINGS};
    return 0;
}

static int finish(void **state) {
    (void)state;
    trial_release(&rig, &trial);
    rig_close(&rig);
    return spy.live_allocations != 0;
}

static ty_status prepare(const char *text, uint32_t repeats) {
    if (!rig.device) {
        TY_TRY(rig_open(&rig));
    }
    TY_TRY(describe_node(text, &trial.draft, &rig.error));
    return trial_prepare(&rig, &trial, repeats);
}

static ty_status run_and_compare(void) {
    double error = 1;
    TY_TRY(trial_run(&rig, &trial));
    TY_TRY(trial_measure_error(&rig, &trial, 0, &error));
    return error < 1e-5 ? TY_OK : ty_fail(&rig.error, TY_INTERNAL, "the error is %g", error);
}

static void describing_creates_no_device(void **state) {
    (void)state;
    expect_ok(rig_create(&rig));
    ty_device_description description = {.struct_size = sizeof description};
    expect_ok(rig.api->describe(rig.plugin, 0, &description, &rig.error));
    assert_int_equal(description.kind, TY_KIND_SOFTWARE);
    assert_int_equal(description.max_binding, 128 << 20);
    assert_int_equal(description.preferred_chunk, 1 << 30);
    assert_in_range(description.max_allocation, 1 << 30, description.memory);
    ty_support support = {.struct_size = sizeof support};
    expect_ok(describe_node("matmul m=64 n=64 k=64 f16 constant", &trial.draft, &rig.error));
    expect_ok(rig.api->supports(rig.plugin, 0, &trial.draft.node, &support, &rig.error));
    assert_true(support.supported);
    assert_int_equal(spy.devices_created, 0);
    expect_ok(rig_open(&rig));
    assert_int_equal(spy.devices_created, 1);
}

static void a_missing_loader_says_what_to_install(void **state) {
    (void)state;
    rig.settings = "loader=libvulkan-absent.so";
    assert_int_equal(rig_create(&rig), TY_NOT_FOUND);
    assert_non_null(strstr(rig.error.message, "libvulkan-absent.so"));
    assert_non_null(strstr(rig.error.message, "libvulkan1"));
}

static void a_malformed_tile_is_refused(void **state) {
    (void)state;
    rig.settings = "tile=128,100,32,256,2,1";
    assert_int_equal(rig_create(&rig), TY_INVALID_ARGUMENT);
    assert_non_null(strstr(rig.error.message, "128,100,32"));
}

static void commands_are_recorded_once_for_each_set_of_addresses(void **state) {
    (void)state;
    expect_ok(prepare(SUM, 1));
    for (int i = 0; i < 3; i++) {
        expect_ok(run_and_compare());
    }
    assert_int_equal(rig_counter(&rig, "recordings"), 1);

    /* A new buffer may well get the old one's address and handle. */
    rig.calls->release(rig.device, trial.slots[2].buffer);
    expect_ok(rig.calls->allocate(rig.device, trial.tensors[2].bytes, &trial.slots[2].buffer,
                                  &rig.error));
    expect_ok(run_and_compare());
    assert_int_equal(rig_counter(&rig, "recordings"), 2);
}

static void a_growing_cache_is_recorded_again_only_to_split_its_keys(void **state) {
    (void)state;
    expect_ok(prepare("attention heads=4 groups=2 queries=1 keys=300 width=16 causal cached", 1));
    const int64_t counts[] = {1, 2, 37, 128, 129, 300, 3};
    for (size_t i = 0; i < TY_COUNT(counts); i++) {
        trial.scalar = counts[i];
        expect_ok(run_and_compare());
        assert_int_equal(rig_counter(&rig, "recordings"), i < 4 ? 1 : 2);
    }
}

static void many_queries_follow_the_count_of_keys(void **state) {
    (void)state;
    expect_ok(prepare("attention heads=2 queries=9 keys=70 width=16 causal cached", 1));
    for (trial.scalar = 1; trial.scalar <= 70; trial.scalar += 23) {
        expect_ok(run_and_compare());
    }
    assert_int_equal(rig_counter(&rig, "recordings"), 1);
}

static void pending_runs_keep_their_own_positions(void **state) {
    (void)state;
    expect_ok(prepare("update m=40 n=4096", 1));
    uint64_t ticket = 0;
    for (trial.scalar = 0; trial.scalar < 39; trial.scalar++) {
        expect_ok(trial_submit(&rig, &trial, &ticket));
        expect_ok(ty_op_reference(&trial.draft.node, trial.data, &trial.scalar, &rig.error));
    }
    expect_ok(run_and_compare());
    assert_in_range(rig_counter(&rig, "recordings"), 1, 8);
}

/* Runs three sums of the trial's inputs, into the given thirds of one tensor. */
static uint64_t barriers_between(const int64_t thirds[3]) {
    ty_draft drafts[3];
    ty_partition_node nodes[3];
    for (uint32_t i = 0; i < 3; i++) {
        ty_draft_copy(&drafts[i], &trial.draft.node);
        for (uint32_t operand = 0; operand < 3; operand++) {
            drafts[i].operands[operand].tensor = operand;
            ty_operand_narrow(&drafts[i].operands[operand], 1, 30 * thirds[i], 30 * thirds[i] + 30);
        }
        nodes[i] = (ty_partition_node){.struct_size = sizeof nodes[i], .node = &drafts[i].node};
    }
    ty_partition partition = trial_partition(&trial, nodes, 3);
    uint64_t before = rig_counter(&rig, "barriers");
    rig.calls->executable_release(rig.device, trial.executable);
    trial.executable = NULL;
    expect_ok(rig.calls->prepare(rig.device, &partition, &trial.executable, &rig.error));
    expect_ok(trial_run(&rig, &trial));
    return rig_counter(&rig, "barriers") - before;
}

static void barriers_stand_only_where_ranges_overlap(void **state) {
    (void)state;
    expect_ok(prepare(SUM, 1));
    assert_int_equal(barriers_between((int64_t[]){0, 1, 2}), 0);
    assert_int_equal(barriers_between((int64_t[]){0, 1, 0}), 1);
    assert_int_equal(barriers_between((int64_t[]){2, 2, 2}), 2);
}

static void workgroups_stay_within_the_count_limit(void **state) {
    (void)state;
    spy.group_count_limit = 3;
    expect_ok(prepare(SUM, 1));
    expect_ok(run_and_compare());
    assert_int_equal(spy.widest_dispatch, 3);
}

static void staged_copies_cross_many_blocks(void **state) {
    (void)state;
    expect_ok(prepare("add m=1201 n=4096", 1));
    expect_ok(run_and_compare());
}

static void a_lost_device_is_an_error_that_sticks(void **state) {
    (void)state;
    expect_ok(prepare(SUM, 1));
    spy.loses_device = true;
    assert_int_equal(trial_run(&rig, &trial), TY_DEVICE_LOST);
    assert_non_null(strstr(rig.error.message, "lost"));
    spy.loses_device = false;
    assert_int_equal(trial_run(&rig, &trial), TY_DEVICE_LOST);
    assert_int_equal(rig.calls->stream_sync(rig.stream, 1, TY_FOREVER, &rig.error), TY_DEVICE_LOST);

    trial_release(&rig, &trial);
    rig_close(&rig);
    expect_ok(prepare(SUM, 1));
    expect_ok(run_and_compare());
}

static void each_allocation_can_fail_without_a_leak(void **state) {
    (void)state;
    int failures = 0;
    for (int nth = 1; spy.failing_allocation == 0; nth++) {
        spy.failing_allocation = nth;
        ty_status status = prepare(SUM, 1);
        status = status ? status : run_and_compare();
        if (status != TY_OK) {
            assert_int_equal(status, TY_OUT_OF_MEMORY);
            failures++;
        }
        trial_release(&rig, &trial);
        rig_close(&rig);
        assert_int_equal(spy.live_allocations, 0);
    }
    assert_true(failures >= 3);
}

/* Runs a sum from a fresh start, and returns the bytes of cache that the plugin accepted. */
static uint64_t cache_bytes_at_start(void) {
    expect_ok(prepare(SUM, 1));
    expect_ok(run_and_compare());
    uint64_t bytes = rig_counter(&rig, "pipeline_cache_bytes");
    trial_release(&rig, &trial);
    rig_close(&rig);
    return bytes;
}

static void a_damaged_pipeline_cache_is_ignored_and_replaced(void **state) {
    (void)state;
    char folder[] = "vulkan-cache-XXXXXX";
    assert_non_null(mkdtemp(folder));
    rig.host.cache_folder = folder;
    assert_int_equal(cache_bytes_at_start(), 0);
    assert_true(cache_bytes_at_start() > 0);

    char pattern[64];
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    FILE *file = fopen(found.gl_pathv[0], "r+b");
    assert_non_null(file);
    fseek(file, -4, SEEK_END);
    fputs("junk", file);
    fclose(file);
    assert_int_equal(cache_bytes_at_start(), 0);
    assert_true(cache_bytes_at_start() > 0);

    assert_int_equal(truncate(found.gl_pathv[0], 20), 0);
    assert_int_equal(cache_bytes_at_start(), 0);
    unlink(found.gl_pathv[0]);
    globfree(&found);
    assert_int_equal(rmdir(folder), 0);
}

static int run_unsynchronised(void) {
    start(NULL);
    rig.settings = "loader=" SPY_LOADER;
    spy.drops_barriers = true;
    /* So deep a product is split, and its second kernel reads what its first wrote. */
    ty_status status = prepare("matmul m=4 n=32 k=4096", 1);
    status = status ? status : trial_run(&rig, &trial);
    return finish(NULL) || status != TY_OK;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, finish)

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "unsynchronised") == 0) {
        return run_unsynchronised();
    }
    const struct CMUnitTest tests[] = {
        TEST(describing_creates_no_device),
        TEST(a_missing_loader_says_what_to_install),
        TEST(a_malformed_tile_is_refused),
        TEST(commands_are_recorded_once_for_each_set_of_addresses),
        TEST(a_growing_cache_is_recorded_again_only_to_split_its_keys),
        TEST(many_queries_follow_the_count_of_keys),
        TEST(pending_runs_keep_their_own_positions),
        TEST(barriers_stand_only_where_ranges_overlap),
        TEST(workgroups_stay_within_the_count_limit),
        TEST(staged_copies_cross_many_blocks),
        TEST(a_lost_device_is_an_error_that_sticks),
        TEST(each_allocation_can_fail_without_a_leak),
        TEST(a_damaged_pipeline_cache_is_ignored_and_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
