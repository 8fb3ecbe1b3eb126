/* Times single nodes of a language model on the CPU plugin.

     bench-cpu-kernels ISA THREADS CASE...

   A case is "TYPE M K N" for a product with constant weights, or "attention QUERIES KEYS" for 32
   heads of 64 features in 8 groups over an f16 cache. */
#include "../cpu/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/system.h>

enum { MIN_RUNS = 3, BUDGET_NANOSECONDS = 100000000 };

static void describe_attention(ty_draft *draft, int64_t queries, int64_t keys) {
    ty_draft_init(draft, TY_OP_ATTENTION, "attention");
    add_input(draft, laid_out(DENSE(TY_F32, 1, 32, queries, 64), "0213", 0));
    add_input(draft, DENSE(TY_F16, 1, 8, keys, 64));
    add_input(draft, DENSE(TY_F16, 1, 8, keys, 64));
    draft->node.attributes.attention = (ty_attention_attributes){.scale = 0.125, .causal = 1};
    add_output(draft, laid_out(natural_output(draft), "0213", 0));
}

static bool describe(ty_draft *draft, const char *text) {
    const size_t length = strcspn(text, " ");
    int64_t sizes[3];
    char *rest = (char *)text + length;
    for (size_t index = 0; index < TY_COUNT(sizes); index++) {
        sizes[index] = strtoll(rest, &rest, 10);
    }
    if (strncmp(text, "attention ", length + 1) == 0 && sizes[0] > 0 && sizes[1] > 0) {
        describe_attention(draft, sizes[0], sizes[1]);
        return true;
    }
    for (ty_dtype dtype = 1; dtype <= TY_Q6_K && sizes[0] > 0 && sizes[2] > 0; dtype++) {
        const char *name = ty_dtype_text(dtype);
        if (strlen(name) == length && strncmp(text, name, length) == 0) {
            ty_draft_init(draft, TY_OP_MATMUL, "product");
            add_input(draft, DENSE(TY_F32, sizes[0], sizes[1]));
            add_input(draft, constant(laid_out(DENSE(dtype, sizes[1], sizes[2]), "10", 0)));
            return true;
        }
    }
    return false;
}

/* In seconds, or 0 if a run fails. */
static double fastest_run(job *trial) {
    uint64_t fastest = UINT64_MAX;
    const uint64_t deadline = ty_now() + BUDGET_NANOSECONDS;
    for (int run = 0; run < MIN_RUNS || ty_now() < deadline; run++) {
        ty_error error;
        const uint64_t start = ty_now();
        if (job_run(trial, &error) != TY_OK) {
            (void)fprintf(stderr, "%s\n", error.message);
            return 0;
        }
        const uint64_t elapsed = ty_now() - start;
        fastest = elapsed < fastest ? elapsed : fastest;
    }
    return (double)fastest * 1e-9;
}

static bool measure(const rig *on, const char *text) {
    ty_draft draft;
    if (!describe(&draft, text)) {
        (void)fprintf(stderr, "'%s' is not 'TYPE M K N' or 'attention QUERIES KEYS'\n", text);
        return false;
    }
    problem what;
    problem_init(&what, &draft);
    job trial;
    job_prepare(&trial, on, &what);
    const double seconds = fastest_run(&trial);
    const ty_op_work work = ty_op_measure(&what.draft.node);
    printf("%-24s %10.1f us %8.1f GOP/s %6.1f GB/s\n", text, seconds * 1e6,
           work.flops / seconds * 1e-9, work.bytes / seconds * 1e-9);
    job_release(&trial);
    problem_release(&what);
    return seconds > 0;
}

int main(int count, char **arguments) {
    rig on;
    if (count < 4 || !rig_open(&on, isa_named(arguments[1]), strtoul(arguments[2], NULL, 10))) {
        (void)fprintf(stderr, "usage: bench-cpu-kernels ISA THREADS CASE..., with an instruction "
                              "set that this processor has\n");
        return 2;
    }
    bool good = true;
    for (int index = 3; index < count && good; index++) {
        good = measure(&on, arguments[index]);
    }
    rig_close(&on);
    return !good;
}
