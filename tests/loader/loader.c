/* The loader as the rest of the core sees it. tests/cli/test_discovery.py has the user's view. */
#include "config/scratch.h"
#include "loader/context.h"
#include "loader/threads.h"

/* Counts down, and the allocation that reaches 0 fails. */
static long allocations_left;

static bool allocation_fails(void) {
    return allocations_left > 0 && --allocations_left == 0;
}

void *real_malloc(size_t size) __asm__("__real_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *real_realloc(void *data, size_t size) __asm__("__real_realloc");
void *failing_malloc(size_t size) __asm__("__wrap_malloc");
void *failing_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void *failing_realloc(void *data, size_t size) __asm__("__wrap_realloc");

void *failing_malloc(size_t size) {
    return allocation_fails() ? NULL : real_malloc(size);
}

void *failing_calloc(size_t count, size_t size) {
    return allocation_fails() ? NULL : real_calloc(count, size);
}

void *failing_realloc(void *data, size_t size) {
    return allocation_fails() ? NULL : real_realloc(data, size);
}

static void write_machine(void) {
    write_text("plugins/mock.ini", "[plugin]\nname = mock\nlibrary = " MOCK_LIBRARY "\n");
    write_text("machine.ini", "[core]\nplugin_path = plugins\ndevices = mock\n"
                              "[plugin.cpu]\nenabled = no\n"
                              "[device.mock:0]\nmemory = 64 MiB\nfree = 8 GiB\nprecision = bf16\n"
                              "[device.mock:1]\nstreams = 9\n"
                              "[device.mock:2]\nkind = cpu\n");
}

static ty_status open_machine(ty_context **out_context, ty_error *error) {
    ty_config *config = NULL;
    TY_TRY(ty_config_create(&config, error));
    ty_status status = ty_config_load_file(config, "machine.ini", error);
    if (status == TY_OK) {
        status = ty_context_create(config, out_context, error);
    }
    ty_config_release(config);
    return status;
}

static void settings_reach_the_devices(void **state) {
    (void)state;
    write_machine();
    ty_context *context = NULL;
    assert_int_equal(open_machine(&context, NULL), TY_OK);
    const ty_core_device *capped = ty_context_device_at(context, 0);
    assert_int_equal(capped->description.memory, 64 << 20);
    assert_int_equal(capped->description.driver_bytes, 0);
    assert_int_equal(ty_core_device_available(capped), 64 << 20);
    assert_int_equal(capped->precision, TY_BF16);
    assert_int_equal(capped->streams, 2);
    const ty_core_device *whole = ty_context_device_at(context, 1);
    assert_int_equal(whole->description.driver_bytes, 1 << 30);
    assert_int_equal(whole->streams, 4);
    ty_context_release(context);
}

static void a_session_overrides_the_context(void **state) {
    (void)state;
    write_machine();
    ty_context *context = NULL;
    ty_config *overrides = NULL;
    ty_selection selection;
    ty_error error;
    assert_int_equal(open_machine(&context, NULL), TY_OK);
    assert_int_equal(ty_config_create(&overrides, NULL), TY_OK);
    write_text("session.ini", "[core]\ndevices = mock:1, MOCK:0\nfallback = Forbid\n"
                              "[plan]\nsplit = 3,1\nstrategy = layer\nweights = stream\n");
    assert_int_equal(ty_config_load_file(overrides, "session.ini", NULL), TY_OK);
    assert_int_equal(ty_context_select(context, overrides, &selection, NULL), TY_OK);
    assert_int_equal(selection.device_count, 2);
    assert_string_equal(selection.devices[0]->name, "mock:1");
    assert_string_equal(selection.fallback_device->name, "mock:2");
    assert_true(selection.shares[0] == 3 && selection.shares[1] == 1);
    assert_int_equal(selection.fallback, TY_FALLBACK_FORBID);
    assert_int_equal(selection.strategy, TY_STRATEGY_LAYER);
    assert_int_equal(selection.weights, TY_WEIGHTS_STREAM);
    assert_int_equal(selection.cached_plans, 8);
    assert_false(selection.reduced_f32 || selection.automatic);
    ty_selection_release(&selection);

    atomic_store(&ty_context_device_at(context, 0)->lost, true);
    assert_int_equal(ty_config_set(overrides, "core.devices", "auto", NULL), TY_OK);
    assert_int_equal(ty_context_select(context, overrides, &selection, &error),
                     TY_INVALID_ARGUMENT);
    assert_holds(error.message, "session.ini:5: plan.split: \"3,1\" needs one share for each");
    assert_int_equal(ty_config_set(overrides, "plan.split", "", NULL), TY_OK);
    assert_int_equal(ty_context_select(context, overrides, &selection, NULL), TY_OK);
    assert_int_equal(selection.device_count, 1);
    assert_string_equal(selection.devices[0]->name, "mock:1");
    ty_selection_release(&selection);

    assert_int_equal(ty_config_set(overrides, "core.threads", "2", NULL), TY_OK);
    assert_int_equal(ty_context_select(context, overrides, &selection, &error),
                     TY_INVALID_ARGUMENT);
    assert_holds(error.message, "give this to the context");
    ty_config_release(overrides);
    ty_context_release(context);
}

static void every_allocation_may_fail(void **state) {
    (void)state;
    write_machine();
    long failures = 0;
    for (long position = 1; allocations_left == 0; position++) {
        ty_context *context = NULL;
        ty_error error;
        allocations_left = position;
        ty_status status = open_machine(&context, &error);
        if (status == TY_OK) {
            assert_int_equal(ty_context_device_count(context), 3);
        } else {
            assert_int_equal(status, TY_OUT_OF_MEMORY);
            assert_holds(error.message, "memory");
            failures++;
        }
        ty_context_release(context);
    }
    allocations_left = 0;
    assert_true(failures >= 8);
}

static void the_tightest_cgroup_quota_counts(void **state) {
    (void)state;
    write_text("unified", "0::/pod/box\n");
    write_text("mount/pod/box/cpu.max", "max 100000\n");
    assert_int_equal(ty_cgroup_cpu_quota("unified", "mount"), 0);
    write_text("mount/cpu.max", "6400000 100000\n");
    write_text("mount/pod/cpu.max", "400000 100000\n");
    assert_int_equal(ty_cgroup_cpu_quota("unified", "mount"), 4);
    write_text("mount/pod/box/cpu.max", "50000 100000\n");
    assert_int_equal(ty_cgroup_cpu_quota("unified", "mount"), 1);

    write_text("legacy", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
    write_text("mount/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_text("mount/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(ty_cgroup_cpu_quota("legacy", "mount"), 0);
    write_text("mount/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
    assert_int_equal(ty_cgroup_cpu_quota("legacy", "mount"), 4);
    assert_int_equal(ty_cgroup_cpu_quota("absent", "mount"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(settings_reach_the_devices),
        scratch_test(a_session_overrides_the_context),
        scratch_test(every_allocation_may_fail),
        scratch_test(the_tightest_cgroup_quota_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
