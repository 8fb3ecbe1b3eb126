/* Random graphs on random machines. `test-plan-property FIRST COUNT` runs other seeds, and
   RIG_VERBOSE=1 prints each machine and plan. */
#include "automatic.h"
#include "random_graph.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_DEVICES = 8 };

static uint64_t first_seed = 1;
static uint64_t seed_count = 500;
static uint64_t current_seed;

static const char *const names[MOST_DEVICES] = {"sim:0", "sim:1", "sim:2", "sim:3",
                                                "sim:4", "sim:5", "sim:6", "sim:7"};

typedef struct machine {
    uint32_t count;
    uint64_t memory[MOST_DEVICES];
    uint64_t max_allocation[MOST_DEVICES];
    uint64_t max_binding[MOST_DEVICES];
    uint32_t streams[MOST_DEVICES];
    bool has_device_tensors;
    bool has_cpu;   /* at the end of the list */
    bool automatic; /* placed by predicted time, as under `devices = auto` */
} machine;

/* The runs of one case, which fill the caches in turn. */
typedef struct sequence {
    random_model model;
    bool alternates; /* between the two functions */
} sequence;

typedef struct tally {
    unsigned planned;
    unsigned tensor;
    unsigned layer;
    unsigned chunked;
    unsigned spanning;
    unsigned streamed;
    unsigned spilled;
    unsigned exchanging;
} tally;

static bool chance(rig *test, uint32_t percent) {
    return rig_random(test, 100) < percent;
}

static void describe_device(rig *test, machine *devices, uint32_t i, bool limited,
                            bool short_of_memory) {
    static const char *const lacks[] = {
        "softmax",       "attention", "attention,softmax", "layer_norm,group_norm",
        "conv,upsample", "matmul",    "gather,fft"};
    devices->memory[i] = short_of_memory ? 24000 + rig_random(test, 120000) : 1 << 30;
    devices->max_allocation[i] =
        limited && chance(test, 70) ? 2500 + rig_random(test, 12000) : 1 << 30;
    devices->max_binding[i] =
        limited && chance(test, 40) ? 2500 + rig_random(test, 12000) : 1 << 30;
    devices->streams[i] = 1 + rig_random(test, 4);
    const char *name = names[i];
    rig_set(test, "device.%s.memory=%llu", name, (unsigned long long)devices->memory[i]);
    rig_set(test, "device.%s.max_allocation=%llu", name,
            (unsigned long long)devices->max_allocation[i]);
    rig_set(test, "device.%s.max_binding=%llu", name, (unsigned long long)devices->max_binding[i]);
    rig_set(test, "device.%s.streams=%u", name, devices->streams[i]);
    rig_set(test, "device.%s.preferred_chunk=%u", name, 512U << rig_random(test, 12));
    rig_set(test, "device.%s.alignment=%u", name, 16U << rig_random(test, 5));
    /* Slow devices with cheap submissions, so that branches and transfers get streams. */
    rig_set(test, "device.%s.gflops=%g", name, 0.1 * (1 + rig_random(test, 4)));
    rig_set(test, "device.%s.link_bandwidth=%u", name, 1000000U << rig_random(test, 14));
    rig_set(test, "device.%s.partition_cost=%u us", name, 1 + rig_random(test, 5));
    rig_set(test, "device.%s.peer=%s", name, chance(test, 70) ? "on" : "off");
    rig_set(test, "device.%s.exchange=%d", name, current_seed % 4 != 0);
    rig_set(test, "device.%s.compiles=%d", name, (current_seed + i) % 5 == 0);
    rig_set(test, "device.%s.code_size=%d", name, current_seed % 7 == 0 ? 64 : 0);
    rig_set(test, "device.%s.packing=%d", name, chance(test, 30));
    rig_set(test, "device.%s.scratch=%d", name, chance(test, 20) ? 300 : 0);
    rig_set(test, "device.%s.dense_only=%d", name, chance(test, 10));
    rig_set(test, "device.%s.epilogues=%d", name, chance(test, 85));
    rig_set(test, "device.%s.jitter=%u us", name, chance(test, 15) ? 100 : 0);
    if (chance(test, 30)) {
        uint32_t choices = (uint32_t)TY_COUNT(lacks) - (devices->count == 1 ? 2 : 0);
        rig_set(test, "device.%s.unsupported_ops=%s", name, lacks[rig_random(test, choices)]);
    }
}

static machine describe_machine(rig *test) {
    static const char *const strategies[] = {"auto",  "tensor", "tensor",
                                             "layer", "layer",  "single"};
    static const char *const residences[] = {"auto", "auto", "auto", "auto", "resident", "stream"};
    machine devices = {.count = 1 + rig_random(test, MOST_DEVICES)};
    rig_devices(test, devices.count);
    rig_set(test, "core.fallback=forbid");
    rig_set(test, "plan.strategy=%s", strategies[rig_random(test, TY_COUNT(strategies))]);
    rig_set(test, "plan.weights=%s", residences[rig_random(test, TY_COUNT(residences))]);
    bool limited = chance(test, 50);
    bool short_of_memory = chance(test, 35);
    for (uint32_t i = 0; i < devices.count; i++) {
        describe_device(test, &devices, i, limited, short_of_memory);
    }
    devices.has_device_tensors = !short_of_memory && chance(test, 40);
    devices.has_cpu = chance(test, 15);
    devices.automatic = !devices.has_cpu && chance(test, 50);
    if (devices.has_cpu) {
        rig_devices_and(test, devices.count, "cpu:0");
    }
    if (chance(test, 30)) {
        bool everywhere = chance(test, 50);
        const char *half = chance(test, 75) ? "f16" : "bf16";
        test->tolerance = half[0] == 'f' ? 0.02 : 0.15;
        for (uint32_t i = 0; i < devices.count; i++) {
            rig_set(test, "device.%s.precision=%s", names[i],
                    everywhere || chance(test, 50) ? half : "f32");
        }
    } else if (devices.has_cpu) {
        test->tolerance = 0.02; /* it may round what it multiplies by a quantised weight */
    }
    return devices;
}

static void open_machine(rig *test, const machine *devices, uint64_t seed) {
    rig_open(test);
    if (devices->automatic) {
        place_automatically(test->session);
    }
    if (devices->has_device_tensors) {
        rig choices = {.seed = seed};
        uint32_t count = 1 + rig_random(&choices, devices->count);
        rig_shard(test, false, 0, seed >> 3 & 1, count, names + devices->count - count);
        rig_shard(test, true, 0, seed >> 4 & 1, 1 + rig_random(&choices, devices->count), names);
    }
}

static void assert_same_placement(const ty_plan *plan, const ty_plan *other) {
    assert_string_equal(plan->summary.strategy, other->summary.strategy);
    assert_int_equal(plan->summary.node_count, other->summary.node_count);
    for (uint32_t i = 0; i < plan->summary.node_count; i++) {
        assert_int_equal(plan->nodes[i].chunks, other->nodes[i].chunks);
        assert_int_equal(plan->nodes[i].device_count, other->nodes[i].device_count);
        for (uint32_t k = 0; k < plan->nodes[i].device_count; k++) {
            assert_string_equal(plan->nodes[i].devices[k], other->nodes[i].devices[k]);
        }
    }
}

static uint64_t arrivals(rig *test, const char *device) {
    return rig_counter(test, device, "uploaded_bytes") + rig_counter(test, device, "peer_bytes");
}

/* What the device counted in one run is what the plan lists, and at most the inputs besides. */
static void check_arrivals(rig *test, const ty_plan *plan, const char *device, uint64_t counted) {
    uint64_t listed = rig_device(plan, device)->streamed_bytes;
    for (uint32_t i = 0; i < plan->summary.transfer_count; i++) {
        listed += strcmp(plan->transfers[i].to, device) == 0 ? plan->transfers[i].bytes : 0;
    }
    uint64_t inputs = ty_tensor_bytes(test->inputs[0]) + ty_tensor_bytes(test->inputs[1]);
    assert_true(counted >= listed);
    /* A device that spills reads back what it sent to the host. */
    assert_true(plan->offloads || counted <= listed + inputs);
}

static void set_up_run(rig *test, void *user) {
    const sequence *runs = user;
    test->function ^= runs->alternates;
    int64_t rows = runs->model.rows[test->function];
    test->defined_rows = runs->model.prompted ? 1 + rig_random(test, (uint32_t)rows) : rows;
    test->scalars[SCALAR_POSITION] = test->scalars[SCALAR_LENGTH];
    test->scalars[SCALAR_LENGTH] += test->defined_rows;
    test->scalars[SCALAR_ROWS] = test->defined_rows;
}

/* Runs that are pending together, of one plan or of two that share weights and state. The second
   plan may not fit beside the state that the first has placed. */
static void check_overlapped_runs(rig *test, const machine *devices, random_model model) {
    sequence runs = {model, chance(test, 50)};
    test->scalars[SCALAR_LENGTH] = 0;
    ty_status status = rig_run_overlapped(test, RANDOM_RUNS, set_up_run, &runs);
    if (!runs.alternates || status != TY_NO_PLAN) {
        assert_ok(test, status);
    } else if (getenv("RIG_REASONS") != NULL) {
        printf("seed %llu, second plan: %s\n", (unsigned long long)current_seed,
               test->error.message);
    }
    for (uint32_t i = 0; i < devices->count; i++) {
        assert_int_equal(rig_counter(test, names[i], "misuses"), 0);
    }
}

static void check_runs(rig *test, const machine *devices, const ty_plan *dry, random_model model) {
    uint64_t callers[MOST_DEVICES];
    uint64_t before[MOST_DEVICES];
    for (uint32_t i = 0; i < devices->count; i++) {
        callers[i] = rig_counter(test, names[i], "bytes");
    }
    for (int64_t run = 0; run < 2; run++) {
        for (uint32_t i = 0; i < devices->count; i++) {
            before[i] = arrivals(test, names[i]);
        }
        set_up_run(test, &(sequence){model, false});
        assert_same_placement(dry, rig_expect_run(test));
    }
    rig_assert_single_crossings(dry);
    for (uint32_t i = 0; i < devices->count; i++) {
        const ty_plan_device *planned = rig_device(dry, names[i]);
        assert_int_equal(rig_counter(test, names[i], "peak_bytes") - callers[i],
                         planned->peak_bytes);
        assert_true(planned->peak_bytes + callers[i] <= devices->memory[i]);
        assert_true(rig_counter(test, names[i], "largest_allocation") <=
                    devices->max_allocation[i]);
        assert_true(rig_counter(test, names[i], "largest_binding") <= devices->max_binding[i]);
        check_arrivals(test, dry, names[i], arrivals(test, names[i]) - before[i]);
    }
}

static void count_features(const ty_plan *plan, tally *seen) {
    tally here = {0};
    for (uint32_t i = 0; i < plan->summary.node_count; i++) {
        assert_true(plan->nodes[i].device_count > 0 && !plan->nodes[i].fallback);
        here.chunked |= plan->nodes[i].chunks > 1;
        here.tensor |= plan->strategy == TY_STRATEGY_TENSOR && plan->nodes[i].device_count > 1;
        here.layer |= plan->strategy == TY_STRATEGY_LAYER &&
                      plan->nodes[i].devices[0] != plan->nodes[0].devices[0];
    }
    for (uint32_t i = 0; i < plan->summary.device_count; i++) {
        here.spanning |= plan->devices[i].spanning_tensors > 0;
        here.streamed |= plan->devices[i].streamed_bytes > 0;
        here.spilled |= plan->devices[i].spilled_bytes > 0;
    }
    for (uint32_t i = 0; i < plan->step_count; i++) {
        here.exchanging |= plan->steps[i].kind == TY_STEP_EXCHANGE;
    }
    *seen = (tally){seen->planned + 1,
                    seen->tensor + here.tensor,
                    seen->layer + here.layer,
                    seen->chunked + here.chunked,
                    seen->spanning + here.spanning,
                    seen->streamed + here.streamed,
                    seen->spilled + here.spilled,
                    seen->exchanging + here.exchanging};
}

static void check_case(uint64_t seed, tally *seen) {
    rig test;
    rig_start(&test, seed);
    random_model model = add_random_model(&test);
    machine devices = describe_machine(&test);
    open_machine(&test, &devices, seed);
    ty_plan *plan = NULL;
    ty_status status = rig_plan(&test, &plan);
    if (status == TY_OK) {
        check_runs(&test, &devices, plan, model);
        if (chance(&test, 33)) {
            check_overlapped_runs(&test, &devices, model);
        }
        count_features(plan, seen);
    } else {
        assert_int_equal(status, TY_NO_PLAN);
        set_up_run(&test, &(sequence){model, false});
        assert_int_equal(rig_run(&test), TY_NO_PLAN);
        if (getenv("RIG_REASONS") != NULL) {
            printf("seed %llu: %s\n", (unsigned long long)seed, test.error.message);
        }
    }

    for (uint32_t i = 0; i < devices.count; i++) {
        rig_set(&test, "device.%s.preferred_chunk=%u", names[i], 64U << rig_random(&test, 24));
    }
    rig_switch(&test, 0);
    open_machine(&test, &devices, seed);
    ty_plan *other = NULL;
    assert_int_equal(rig_plan(&test, &other), status);
    if (status == TY_OK) {
        assert_same_placement(plan, other);
    }
    ty_plan_release(plan);
    ty_plan_release(other);
    rig_stop(&test);
}

static void random_graphs_run_right_within_every_limit(void **state) {
    (void)state;
    tally seen = {0};
    for (current_seed = first_seed; current_seed < first_seed + seed_count; current_seed++) {
        check_case(current_seed, &seen);
    }
    current_seed = 0;
    printf("of %llu cases: %u planned, %u tensor splits, %u layer splits, %u chunked, %u spanning "
           "buffers, %u streaming, %u spilling, %u exchanging\n",
           (unsigned long long)seed_count, seen.planned, seen.tensor, seen.layer, seen.chunked,
           seen.spanning, seen.streamed, seen.spilled, seen.exchanging);
    if (seed_count >= 500) {
        assert_true(seen.planned >= seed_count * 9 / 10);
        assert_true(seen.tensor >= seed_count / 10);
        assert_true(seen.layer >= seed_count / 10);
        assert_true(seen.chunked >= seed_count / 10);
        assert_true(seen.spanning >= seed_count / 10);
        assert_true(seen.streamed > 0 && seen.spilled > 0 && seen.exchanging > 0);
    }
}

int main(int argc, char **argv) {
    if (argc == 3) {
        first_seed = strtoull(argv[1], NULL, 10);
        seed_count = strtoull(argv[2], NULL, 10);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_run_right_within_every_limit)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (current_seed != 0) {
        printf("failed at seed %llu\n", (unsigned long long)current_seed);
    }
    return failures;
}
