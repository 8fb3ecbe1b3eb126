/* Launches a chunk's commands, as a graph where there are enough of them.

   A graph is captured node by node from our own commands, so we know all that is in it. When they
   change, it is updated in place. But an update keeps a node's old cluster dimensions, and the
   driver reports success; so those are compared here, and a difference makes a new instance. */
#include "executable.h"

#include <stdlib.h>

enum { FEWEST_IN_GRAPH = 3 };

typedef struct step_range {
    gpu_step *begin, *end;
} step_range;

static uint32_t count_commands(step_range steps) {
    uint32_t count = 0;
    for (const gpu_step *step = steps.begin; step < steps.end; step++) {
        count += step->count;
    }
    return count;
}

void gpu_forget_recording(ty_device *device, gpu_recording *recording) {
    if (recording->instance != NULL) {
        device->vendor->instance_destroy(device, recording->instance);
    }
    if (recording->graph != NULL) {
        device->vendor->graph_destroy(device, recording->graph);
    }
    free(recording->nodes);
    *recording = (gpu_recording){0};
}

static ty_status instantiate(ty_device *device, step_range steps, gpu_recording *recording,
                             ty_error *error) {
    const gpu_vendor *vendor = device->vendor;
    uint32_t count = count_commands(steps);
    recording->nodes = calloc(count + 1, sizeof *recording->nodes);
    if (recording->nodes == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a graph of %u kernels",
                       count);
    }
    TY_TRY(vendor->graph_create(device, &recording->graph, error));
    gpu_graph_node *previous = NULL;
    for (gpu_step *step = steps.begin; step < steps.end; step++) {
        for (uint32_t index = 0; index < step->count; index++) {
            gpu_recorded_node *node = &recording->nodes[recording->count++];
            TY_TRY(vendor->graph_append(device, recording->graph, previous, &step->commands[index],
                                        &node->handle, error));
            node->cluster = step->commands[index].cluster;
            previous = node->handle;
        }
    }
    TY_TRY(vendor->instantiate(device, recording->graph, &recording->instance, error));
    device->counters.graph_instantiations++;
    return TY_OK;
}

static bool has_same_clusters(step_range steps, const gpu_recording *recording) {
    const gpu_recorded_node *node = recording->nodes;
    for (const gpu_step *step = steps.begin; step < steps.end; step++) {
        for (uint32_t index = 0; index < step->count; index++) {
            if (node++->cluster != step->commands[index].cluster) {
                return false;
            }
        }
    }
    return true;
}

/* False if the graph must be instantiated again. */
static bool update(ty_device *device, step_range steps, const gpu_recording *recording) {
    if (recording->instance == NULL || recording->count != count_commands(steps)) {
        return false;
    }
    if (!has_same_clusters(steps, recording)) {
        device->counters.graph_cluster_changes++;
        return false;
    }
    uint32_t first = 0;
    for (gpu_step *step = steps.begin; step < steps.end; first += step++->count) {
        bool differs = step->is_stale || step->first_node != first;
        for (uint32_t index = 0; differs && index < step->count; index++) {
            ty_error error;
            if (device->vendor->instance_update(device, recording->instance,
                                                recording->nodes[first + index].handle,
                                                &step->commands[index], &error) != TY_OK) {
                ty_host_log(device->plugin->host, TY_LOG_DEBUG, "%s", error.message);
                device->counters.graph_update_failures++;
                return false;
            }
            device->counters.graph_node_updates++;
        }
    }
    device->counters.graph_updates++;
    return true;
}

/* Leaves the chunk with a graph of its present commands, or with none. */
static ty_status refresh(ty_device *device, step_range steps, gpu_chunk *chunk, ty_error *error) {
    gpu_recording *recording = &chunk->recording;
    if (!device->uses_graphs || count_commands(steps) < FEWEST_IN_GRAPH) {
        gpu_forget_recording(device, recording);
    } else if (update(device, steps, recording)) {
        device->counters.graph_captures += chunk->is_inherited;
    } else {
        gpu_forget_recording(device, recording);
        ty_status status = instantiate(device, steps, recording, error);
        if (status != TY_OK) {
            gpu_forget_recording(device, recording);
            return status;
        }
        device->counters.graph_captures++;
    }
    uint32_t first = 0;
    for (gpu_step *step = steps.begin; step < steps.end; first += step++->count) {
        step->first_node = first;
        step->is_stale = false;
    }
    chunk->is_stale = false;
    chunk->is_inherited = false;
    return TY_OK;
}

static ty_status launch_each(ty_device *device, step_range steps, gpu_queue *queue,
                             ty_error *error) {
    bool follows_kernel = false;
    for (gpu_step *step = steps.begin; step < steps.end; step++) {
        for (uint32_t index = 0; index < step->count; index++) {
            TY_TRY(device->vendor->launch(device, queue, &step->commands[index], follows_kernel,
                                          error));
            follows_kernel = true;
            device->counters.launches++;
        }
    }
    return TY_OK;
}

static ty_status call_library(ty_device *device, const gpu_step *step, gpu_queue *queue,
                              ty_error *error) {
    return step->fft != NULL
               ? device->vendor->fft_run(device, step->fft, queue, step->addresses, error)
               : TY_OK;
}

ty_status gpu_launch_step(ty_device *device, gpu_step *step, gpu_queue *queue, ty_error *error) {
    TY_TRY(call_library(device, step, queue, error));
    return launch_each(device, (step_range){step, step + 1}, queue, error);
}

ty_status gpu_replay(ty_device *device, gpu_step *steps, gpu_chunk *chunk, gpu_queue *queue,
                     ty_error *error) {
    const gpu_vendor *vendor = device->vendor;
    step_range range = {steps + chunk->begin, steps + chunk->end};
    const gpu_recording *recording = &chunk->recording;
    TY_TRY(call_library(device, range.begin, queue, error));
    if (chunk->is_stale) {
        if (recording->instance != NULL && vendor->instance_is_busy != NULL &&
            vendor->instance_is_busy(device, recording->instance)) {
            return launch_each(device, range, queue, error);
        }
        TY_TRY(refresh(device, range, chunk, error));
    }
    if (recording->instance == NULL) {
        return launch_each(device, range, queue, error);
    }
    device->counters.graph_launches++;
    return vendor->instance_launch(device, recording->instance, queue, error);
}
