/* The planner's own benchmark: how its time and memory grow with the graph, and how near its
   placements are to the best of an exhaustive search. It plans for simulated devices, and runs
   nothing. `bench-planner once STRATEGY BLOCKS` makes one plan, for a profiler. */
#include "models.h"
#include "plan/place.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef struct dry_run {
    ty_selection selection;
    ty_tensor *inputs[RIG_MOST_PORTS];
    ty_plan_request request;
    ty_ladder_client client;
} dry_run;

static uint64_t whole_memory(void *user, ty_core_device *device, bool refresh) {
    (void)user;
    (void)refresh;
    return device->description.memory;
}

static double peer_link(void *user, const ty_core_device *source, const ty_core_device *target) {
    (void)user;
    return source->backend->peer.bandwidth(source->backend->plugin, source->index, target->index);
}

/* `auto` never picks simulated devices, so the selection is made automatic here. */
static void start_dry_run(rig *test, bool automatic, dry_run *run) {
    rig_open(test);
    *run = (dry_run){.client = {.budget = whole_memory, .peer_bandwidth = peer_link}};
    assert_ok(test, ty_context_select(test->context, NULL, &run->selection, &test->error));
    run->selection.automatic = automatic;
    for (uint32_t i = 0; i < ty_model_input_count(test->model, 0); i++) {
        ty_port port = {.struct_size = sizeof port};
        assert_ok(test, ty_model_input(test->model, 0, i, &port, &test->error));
        assert_ok(test, ty_tensor_placeholder(NULL, port.dtype, (uint32_t)port.rank, port.shape,
                                              NULL, &test->inputs[i], &test->error));
    }
    run->request = (ty_plan_request){
        .context = test->context,
        .selection = &run->selection,
        .model = test->model,
        .inputs = (const ty_tensor *const *)test->inputs,
    };
}

/* ---- Growth ---- */

typedef struct growth {
    uint32_t nodes;
    double milliseconds;
    double mebibytes;
    char strategy[16];
} growth;

static double peak_mebibytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss / 1024;
}

/* Blocks of 6 nodes and 44 MiB of weights, which need at least seven of the eight devices. */
static growth plan_blocks(const char *strategy, bool automatic, int blocks) {
    rig test;
    rig_start(&test, 1);
    add_transformer(&test, blocks, 512, 1024);
    rig_devices(&test, 8);
    rig_set(&test, "device.sim.memory=%d MiB", 44 * blocks / 7 + 64);
    rig_set(&test, "plan.strategy=%s", strategy);
    rig_set(&test, "core.fallback=forbid");
    dry_run run;
    start_dry_run(&test, automatic, &run);
    double before = peak_mebibytes();
    ty_plan *plan = NULL;
    assert_ok(&test, ty_ladder_climb(&run.request, &run.client, &plan, &test.error));
    growth result = {plan->summary.node_count, plan->summary.planning_ms, peak_mebibytes() - before,
                     ""};
    (void)snprintf(result.strategy, sizeof result.strategy, "%s", plan->summary.strategy);
    return result;
}

/* Plans in a new process, and keeps the result if it is the fastest so far. */
static void measure_growth(const char *strategy, bool automatic, int blocks, growth *best) {
    int ends[2];
    growth result;
    if (pipe(ends) != 0) {
        exit(EXIT_FAILURE);
    }
    if (fork() == 0) {
        result = plan_blocks(strategy, automatic, blocks);
        _exit(write(ends[1], &result, sizeof result) != sizeof result);
    }
    close(ends[1]);
    if (read(ends[0], &result, sizeof result) != sizeof result) {
        exit(EXIT_FAILURE);
    }
    close(ends[0]);
    wait(NULL);
    *best = result.milliseconds < best->milliseconds ? result : *best;
}

/* The two sizes take turns, so that a busy spell slows both. */
static void report_growth(const char *title, const char *strategy, bool automatic, int blocks) {
    growth small = {.milliseconds = INFINITY};
    growth large = small;
    for (int round = 0; round < 7; round++) {
        measure_growth(strategy, automatic, blocks, &small);
        measure_growth(strategy, automatic, 10 * blocks, &large);
    }
    printf(
        "%-22s %-7s %7u nodes %8.1f ms %7.1f MiB | %7u nodes %8.1f ms %7.1f MiB | %4.1fx %4.1fx\n",
        title, small.strategy, small.nodes, small.milliseconds, small.mebibytes, large.nodes,
        large.milliseconds, large.mebibytes, large.milliseconds / small.milliseconds,
        large.mebibytes / small.mebibytes);
}

/* ---- Placement ---- */

enum { DEVICES = 3, MOST_NODES = 9 };

static void add_small_graph(rig *test) {
    ty_graph *graph = ty_graph_create(test->model, "small");
    int64_t rows = 1 << rig_random(test, 13);
    ty_value values[MOST_NODES];
    values[0] = ty_input(graph, "x", TY_F32, SHAPE(rows, 256 << rig_random(test, 4)));
    uint32_t count = 5 + rig_random(test, MOST_NODES - 4);
    bool read[MOST_NODES] = {false};
    for (uint32_t i = 1; i < count; i++) {
        uint32_t from = rig_random(test, 3) == 0 ? rig_random(test, i) : i - 1;
        uint32_t other = rig_random(test, i);
        const int64_t *shape = ty_value_shape(graph, values[from]);
        bool joins = other != from && ty_value_shape(graph, values[other])[1] == shape[1];
        read[from] = true;
        read[other] |= joins;
        if (joins) {
            values[i] = ty_layer_norm(graph, values[from], values[other], 0, 1e-5);
        } else if (rig_random(test, 4) == 0) {
            values[i] = ty_softmax(graph, values[from], 1);
        } else {
            ty_value weight = rig_weight(test, graph, SHAPE(256 << rig_random(test, 5), shape[1]));
            values[i] = ty_linear(graph, values[from], weight, 0);
        }
    }
    for (uint32_t i = 1; i + 1 < count; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "side%u", i);
        if (!read[i]) {
            ty_output(graph, name, values[i]);
        }
    }
    rig_finish(test, graph, values[count - 1]);
}

static void describe_unequal_devices(rig *test) {
    static const char *const lacks[] = {"",      "", "", "softmax", "reduce,softmax,layer_norm",
                                        "matmul"};
    rig_devices(test, DEVICES);
    for (uint32_t i = 0; i < DEVICES; i++) {
        rig_set(test, "device.sim:%u.gflops=%u", i, 500U << rig_random(test, 7));
        rig_set(test, "device.sim:%u.bandwidth=%u GB", i, 50U << rig_random(test, 6));
        rig_set(test, "device.sim:%u.link_bandwidth=%u GB", i, 4U << rig_random(test, 6));
        rig_set(test, "device.sim:%u.peer=%s", i, rig_random(test, 2) ? "on" : "off");
        rig_set(test, "device.sim:%u.memory=%u MiB", i,
                i == 0 ? 16384 : 16U << rig_random(test, 7));
        rig_set(test, "device.sim:%u.unsupported_ops=%s", i,
                lacks[i == 0 ? 0 : rig_random(test, TY_COUNT(lacks))]);
    }
    rig_set(test, "core.fallback=forbid");
    rig_set(test, "plan.weights=resident");
}

/* Whether every owner can run its nodes, and hold their weights beside the largest's activations.
 */
static bool is_feasible(const ty_planner *planner, const uint32_t *owners) {
    uint64_t weights[DEVICES + 1] = {0};
    uint64_t activations[DEVICES + 1] = {0};
    bool feasible = true;
    for (uint32_t i = 0; i < planner->graph->node_count; i++) {
        const ty_node *node = &planner->graph->nodes[i];
        uint32_t place = owners[i];
        for (uint32_t k = 0; k < node->input_count; k++) {
            weights[place] += ty_resident_bytes(planner, ty_node_input(node, k)->tensor, place);
        }
        activations[place] = TY_MAX(activations[place], planner->live_bytes[i]);
        feasible &= ty_verdict_of(planner, i, place)->refusal == NULL &&
                    weights[place] + activations[place] <= planner->sites[place].budget;
    }
    return feasible;
}

static double best_by_exhaustion(ty_planner *planner) {
    uint32_t count = planner->graph->node_count;
    uint32_t owners[2 * MOST_NODES];
    double best = INFINITY;
    for (uint32_t code = 0; code < (uint32_t)pow(DEVICES, count); code++) {
        for (uint32_t i = 0, rest = code; i < count; i++, rest /= DEVICES) {
            owners[i] = 1 + rest % DEVICES;
        }
        best =
            is_feasible(planner, owners) ? fmin(best, ty_placement_seconds(planner, owners)) : best;
    }
    return best;
}

/* The plan's time over the best. NAN for a tensor split, which is none of the placements. */
static double placement_ratio(uint64_t seed, bool *out_spread) {
    rig test;
    rig_start(&test, seed);
    add_small_graph(&test);
    describe_unequal_devices(&test);
    dry_run run;
    start_dry_run(&test, true, &run);
    ty_plan *plan = NULL;
    assert_ok(&test, ty_ladder_climb(&run.request, &run.client, &plan, &test.error));
    ty_planner planner = {.request = &run.request, .client = &run.client, .graph = plan->graph};
    ty_sites_create(&planner);
    ty_survey(&planner);
    uint32_t owners[2 * MOST_NODES] = {0};
    *out_spread = false;
    for (uint32_t i = 0; i < plan->summary.node_count; i++) {
        owners[i] = 1 + (uint32_t)(plan->nodes[i].devices[0][4] - '0');
        *out_spread |= owners[i] != owners[0];
    }
    double ratio = plan->strategy == TY_STRATEGY_TENSOR
                       ? NAN
                       : ty_placement_seconds(&planner, owners) / best_by_exhaustion(&planner);
    char *text = NULL;
    if (ratio > 1.05 && ty_plan_report(plan, TY_PLAN_TEXT, &text, NULL) == TY_OK) {
        printf("seed %llu takes %.3fx the best time:\n%s\n", (unsigned long long)seed, ratio, text);
        ty_text_release(text);
    }
    ty_arena_release(&planner.arena);
    ty_plan_release(plan);
    ty_selection_release(&run.selection);
    rig_stop(&test);
    return ratio;
}

static void report_placement(uint32_t cases) {
    double worst = 0;
    uint32_t worst_seed = 0;
    uint32_t compared = 0;
    uint32_t optimal = 0;
    uint32_t near = 0;
    uint32_t spread = 0;
    for (uint32_t seed = 1; seed <= cases; seed++) {
        bool several = false;
        double ratio = placement_ratio(seed, &several);
        compared += !isnan(ratio);
        spread += !isnan(ratio) && several;
        optimal += ratio < 1.0001;
        near += ratio <= 1.05;
        worst_seed = ratio > worst ? seed : worst_seed;
        worst = fmax(worst, ratio);
    }
    printf(
        "%u graphs of 4 to 8 nodes on 3 unequal devices: %u took a tensor split. Of the other %u,\n"
        "%u use several devices, %u match the exhaustive search or beat it by chunking, and %u "
        "are\n"
        "within 5%%. The worst is %.3fx (seed %u).\n",
        cases, cases - compared, compared, spread, optimal, near, worst, worst_seed);
}

int main(int argc, char **argv) {
    if (argc < 2 || strcmp(argv[1], "growth") == 0) {
        printf("Planning on 8 devices, from the model to the finished plan:\n");
        (void)fflush(stdout);
        report_growth("devices = auto", "auto", true, 1667);
        report_growth("a list", "auto", false, 1667);
        report_growth("strategy = layer", "layer", false, 1667);
        report_growth("strategy = tensor", "tensor", false, 167);
    }
    if (argc == 4 && strcmp(argv[1], "once") == 0) {
        growth plan = plan_blocks(argv[2], false, (int)strtol(argv[3], NULL, 10));
        printf("%s: %u nodes, %.1f ms, %.1f MiB\n", plan.strategy, plan.nodes, plan.milliseconds,
               plan.mebibytes);
    }
    if (argc < 2 || strcmp(argv[1], "placement") == 0) {
        report_placement(1000);
    }
    return 0;
}
