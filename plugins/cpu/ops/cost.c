/* The cost model. Nothing here is measured as the plugin runs, so a plan is the same every time. */
#include "operation.h"

#include <math.h>
#include <tensoryard/op_rules.h>

/* A node shorter than this stays on the calling thread. */
#define MIN_SHARED_SECONDS 2e-6
/* For each other thread: joining the node, and fetching its operands from other cores' caches. */
#define HANDOVER_SECONDS 2e-6

cpu_speeds cpu_speeds_of(const cpu_kernels *kernels, double hertz, uint32_t threads) {
    /* Threads beyond the first two tend to share cores and to lower the clock. One cannot keep the
       memory controllers busy, and many soon do. */
    const double cores = fmin(threads, 2 + 0.6 * (threads - 2.0));
    return (cpu_speeds){.flops = hertz * kernels->flops_per_cycle * cores,
                        .bandwidth = 12e9 * pow(threads, 0.7)};
}

/* Weights come from memory in every run. One or two threads fetch them under their arithmetic. The
   tasks of many are too short for that, so they wait, and memory stands idle between the waits. */
static double weight_wait(const cpu_engine *engine, const ty_operand *weights) {
    if (engine->threads <= 2 || !(weights->flags & TY_OPERAND_CONSTANT)) {
        return 0;
    }
    const double unhidden = (1 - 2.0 / engine->threads) * (double)ty_operand_span(weights);
    return unhidden / (engine->speeds.bandwidth / 2);
}

double cpu_predict(const cpu_engine *engine, const ty_node *node, double product_cost) {
    const ty_op_work work = ty_op_measure(node);
    double arithmetic = (work.flops * product_cost + work.other_flops) / engine->speeds.flops;
    if (work.flops > 0) {
        /* A product of few rows keeps memory busy, and is bound by it alone. */
        arithmetic += fmin(arithmetic, weight_wait(engine, ty_node_input(node, 1)));
    }
    const double seconds = fmax(arithmetic, work.bytes / engine->speeds.bandwidth);
    const double helpers = fmin(engine->threads - 1, floor(seconds / MIN_SHARED_SECONDS));
    return CPU_NODE_SECONDS + seconds + helpers * HANDOVER_SECONDS;
}
