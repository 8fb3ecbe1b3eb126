/* The host's time to start a replayed graph of 1,000 small nodes, through the public API.

   bench-graph-replay [DEVICE [KEY VALUE]...] */
#include "cuda/gpu_rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <tensoryard/system.h>

enum { NODES = 1000, RUNS = 201, WIDTH = 64 };

static int compare(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static double median_microseconds(uint64_t times[RUNS]) {
    qsort(times, RUNS, sizeof *times, compare);
    uint64_t median = times[RUNS / 2];
    return (double)median * 1e-3;
}

/* Takes the first `count` of the inputs in turn. */
static void measure(gpu_rig *rig, ty_session *session, ty_tensor **inputs, int count,
                    ty_tensor *output) {
    uint64_t started[RUNS];
    uint64_t ended[RUNS];
    for (int index = 0; index < RUNS; index++) {
        ty_call call = {sizeof call, 0, 1, 1, .inputs = &inputs[index % count], .outputs = &output};
        uint64_t launches = gpu_rig_counter(rig, "graph_launches");
        uint64_t run = 0;
        uint64_t begin = ty_now();
        gpu_rig_check(rig, ty_session_submit(session, &call, &run, &rig->error));
        started[index] = ty_now() - begin;
        launches = gpu_rig_counter(rig, "graph_launches") - launches;
        gpu_rig_check(rig, ty_session_wait(session, run, TY_FOREVER, &rig->error));
        ended[index] = ty_now() - begin;
        if (launches == 0) {
            printf("FAILED: the call launched no graph itself, so its time is not the host's\n");
            exit(EXIT_FAILURE);
        }
    }
    printf("%d nodes, %s: %.1f us on the host, %.0f us in all\n", NODES,
           count == 1 ? "the same tensors" : "another input each time",
           median_microseconds(started), median_microseconds(ended));
}

int main(int count, char **arguments) {
    gpu_rig rig;
    gpu_rig_start(&rig, count > 1 ? arguments[1] : "cuda:0",
                  (const char *const *)arguments + (count > 1 ? 2 : 1));
    const int64_t shape[] = {4, WIDTH};
    ty_graph *graph = ty_graph_create(rig.model, "chain");
    ty_value value = ty_input(graph, "x", TY_F32, 2, shape);
    /* Nothing fuses these, so each is a kernel. */
    for (int node = 0; node < NODES; node++) {
        value = ty_softmax(graph, value, 1);
    }
    ty_output(graph, "y", value);
    gpu_rig_check(&rig, ty_graph_finish(graph, &rig.error));
    ty_tensor *tensors[3];
    static const float zeros[4][WIDTH];
    for (int index = 0; index < 3; index++) {
        gpu_rig_check(&rig, ty_tensor_create_on(rig.context, rig.device, TY_F32, 2, shape,
                                                &tensors[index], &rig.error));
        gpu_rig_check(&rig, ty_tensor_write(tensors[index], zeros, sizeof zeros, &rig.error));
    }
    ty_session *session = NULL;
    gpu_rig_check(&rig, ty_session_create(rig.context, rig.model, NULL, &session, &rig.error));
    measure(&rig, session, tensors, 1, tensors[2]);
    measure(&rig, session, tensors, 2, tensors[2]);
    printf("%d instantiations\n", (int)gpu_rig_counter(&rig, "graph_instantiations"));
    ty_session_release(session);
    for (int index = 0; index < 3; index++) {
        ty_tensor_release(tensors[index]);
    }
    gpu_rig_stop(&rig);
    return 0;
}
