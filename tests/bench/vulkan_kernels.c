/* Times single kernels on the first Vulkan device, and checks a corner of each result.

     bench-vulkan-kernels SETTINGS NODE...

   SETTINGS are the plugin's, as in "matrices=khr tile=128,128,32,256,2,1", and nodes are described
   as in tests/vulkan/nodes.h. Each line has microseconds, TFLOP/s, GB/s, the error and the node.
   Several of these may run at once: they compile side by side, and take turns at $BENCH_LOCK to
   time. They then stay until their input ends. */
#include "vulkan/nodes.h"
#include "vulkan/rig.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <tensoryard/system.h>
#include <unistd.h>

enum { RUNS = 9, CORNER = 3, MAX_NODES = 64 };

static double now(void) {
    return (double)ty_now() / (double)TY_SECOND;
}

static int compare_times(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* The median of the device's own times, after `warm_up` seconds of the same work: a GPU that
   serves only Vulkan lowers its clocks unless it is kept busy. */
static ty_status time_runs(test_rig *rig, node_trial *trial, double warm_up, double *out_seconds) {
    const ty_timestamps_extension *timestamps =
        rig->api->extension(rig->plugin, TY_EXTENSION_TIMESTAMPS, 1);
    for (double start = now(); now() - start < warm_up;) {
        TY_TRY(trial_run(rig, trial));
    }
    TY_TRY(timestamps->enable(rig->stream, 1, &rig->error));
    uint64_t tickets[RUNS + 1];
    for (int i = 0; i <= RUNS; i++) {
        TY_TRY(trial_submit(rig, trial, &tickets[i]));
    }
    TY_TRY(rig->calls->stream_sync(rig->stream, tickets[RUNS], TY_FOREVER, &rig->error));
    double times[RUNS];
    for (int i = 0; i < RUNS; i++) {
        uint64_t begin = 0;
        uint64_t end = 0;
        TY_TRY(timestamps->read(rig->stream, tickets[i + 1], &begin, &end, &rig->error));
        times[i] = 1e-9 * (double)(end - begin);
    }
    qsort(times, RUNS, sizeof *times, compare_times);
    *out_seconds = times[RUNS / 2];
    return TY_OK;
}

static uint32_t repeats_of(const node_trial *trial) {
    ty_op_work work = ty_op_measure(&trial->draft.node);
    return work.flops > 5e10 || work.bytes > 4e8 ? 1 : 16;
}

/* A model's weights are not in the cache when a product of few rows reads them. */
static uint32_t copies_of(const node_trial *trial) {
    const double cache_bytes = 120e6;
    ty_op_work work = ty_op_measure(&trial->draft.node);
    bool streams = trial->draft.node.op == TY_OP_MATMUL && work.flops < 32 * work.bytes;
    return streams ? (uint32_t)fmin(ceil(cache_bytes / work.bytes), repeats_of(trial)) : 1;
}

static ty_status measure(test_rig *rig, node_trial *trial, double warm_up, double error) {
    double seconds = 0;
    TY_TRY(time_runs(rig, trial, warm_up, &seconds));
    seconds /= repeats_of(trial);
    ty_op_work work = ty_op_measure(&trial->draft.node);
    printf("%9.1f %6.1f %6.0f %8.1e  %s\n", seconds * 1e6, work.flops / seconds / 1e12,
           work.bytes / seconds / 1e9, error, trial->draft.node.name);
    fflush(stdout);
    return TY_OK;
}

static ty_status run_all(test_rig *rig, node_trial *trials, int count, char **texts) {
    TY_TRY(rig_open(rig));
    double start = now();
    double errors[MAX_NODES] = {0};
    for (int i = 0; i < count; i++) {
        TY_TRY(describe_node(texts[i], &trials[i].draft, &rig->error));
        trials[i].copies = copies_of(&trials[i]);
        TY_TRY(trial_prepare(rig, &trials[i], repeats_of(&trials[i])));
        TY_TRY(trial_run(rig, &trials[i]));
        errors[i] = NAN; /* a transform has no corner that is cheap to check */
        if (trials[i].draft.node.op != TY_OP_FFT) {
            TY_TRY(trial_measure_error(rig, &trials[i], CORNER, &errors[i]));
        }
    }
    printf("# prepared in %.1f s\n", now() - start);
    fflush(stdout);
    const char *path = getenv("BENCH_LOCK");
    int lock = path ? open(path, O_CREAT | O_RDWR, 0600) : -1;
    if (lock >= 0) {
        flock(lock, LOCK_EX);
    }
    ty_status status = TY_OK;
    for (int i = 0; i < count && status == TY_OK; i++) {
        status = measure(rig, &trials[i], i == 0 && !path ? 1.5 : 0.02, errors[i]);
    }
    if (lock >= 0) {
        /* Closing the device would disturb the next process's times, so it waits for its parent. */
        printf("# done\n");
        fflush(stdout);
        close(lock);
        getchar();
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc - 2 > MAX_NODES) {
        fprintf(stderr, "usage: %s SETTINGS NODE...\n", argv[0]);
        return 2;
    }
    int count = argc - 2;
    test_rig rig = {.settings = argv[1], .host.cache_folder = getenv("BENCH_CACHE")};
    node_trial *trials = calloc(count, sizeof *trials);
    ty_status status = trials ? run_all(&rig, trials, count, argv + 2)
                              : ty_fail(&rig.error, TY_OUT_OF_MEMORY, "out of memory");
    if (status != TY_OK) {
        fprintf(stderr, "%s\n", rig.error.message);
    }
    for (int i = 0; trials && i < count; i++) {
        trial_release(&rig, &trials[i]);
    }
    free(trials);
    rig_close(&rig);
    return status != TY_OK;
}
