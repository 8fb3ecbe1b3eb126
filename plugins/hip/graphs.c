/* HIP graphs. ROCm does not promise that an instance outlives its pending launches, or that they
   keep their arguments, so each instance knows when its last launch has ended. */
#include "calls.h"

#include <stdlib.h>

/* An update takes new memory for the node's arguments, which ROCm gives back only with the
   instance. This many take about 16 MiB. */
enum { MOST_UPDATES = 4096 };

struct gpu_instance {
    hipGraphExec_t handle;
    hipEvent_t ended;
    hipStream_t last_queue;
    bool was_launched;
    uint32_t updates;
};

ty_status hip_graph_create(const ty_device *device, gpu_graph **out_graph, ty_error *error) {
    hipGraph_t graph = NULL;
    TY_TRY(DEVICE_CALL(device, error, hipGraphCreate, &graph, 0));
    *out_graph = (gpu_graph *)graph;
    return TY_OK;
}

void hip_graph_destroy(const ty_device *device, gpu_graph *graph) {
    DEVICE_CALL(device, NULL, hipGraphDestroy, (hipGraph_t)graph);
}

ty_status hip_graph_append(const ty_device *device, gpu_graph *graph, gpu_graph_node *previous,
                           gpu_command *command, gpu_graph_node **out_node, ty_error *error) {
    hipGraphNode_t before = (hipGraphNode_t)previous;
    hipGraphNode_t node = NULL;
    hip_call call;
    hip_call_init(&call, command);
    TY_TRY(DEVICE_CALL(device, error, hipGraphAddKernelNode, &node, (hipGraph_t)graph,
                       before != NULL ? &before : NULL, before != NULL, &call.node));
    *out_node = (gpu_graph_node *)node;
    return TY_OK;
}

void hip_instance_destroy(const ty_device *device, gpu_instance *instance) {
    if (instance->was_launched) {
        DEVICE_CALL(device, NULL, hipEventSynchronize, instance->ended);
    }
    if (instance->handle != NULL) {
        DEVICE_CALL(device, NULL, hipGraphExecDestroy, instance->handle);
    }
    if (instance->ended != NULL) {
        DEVICE_CALL(device, NULL, hipEventDestroy, instance->ended);
    }
    free(instance);
}

ty_status hip_instantiate(const ty_device *device, gpu_graph *graph, gpu_instance **out_instance,
                          ty_error *error) {
    gpu_instance *instance = calloc(1, sizeof *instance);
    if (instance == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a graph");
    }
    ty_status status = DEVICE_CALL(device, error, hipEventCreateWithFlags, &instance->ended,
                                   hipEventDisableTiming);
    if (status == TY_OK) {
        status = DEVICE_CALL(device, error, hipGraphInstantiate, &instance->handle,
                             (hipGraph_t)graph, NULL, NULL, 0);
    }
    if (status != TY_OK) {
        hip_instance_destroy(device, instance);
        return status;
    }
    *out_instance = instance;
    return TY_OK;
}

ty_status hip_instance_update(const ty_device *device, gpu_instance *instance, gpu_graph_node *node,
                              gpu_command *command, ty_error *error) {
    if (++instance->updates > MOST_UPDATES) {
        return ty_fail(error, TY_OVER_LIMIT, "a graph is made anew after %d updates of its nodes",
                       MOST_UPDATES);
    }
    hip_call call;
    hip_call_init(&call, command);
    return DEVICE_CALL(device, error, hipGraphExecKernelNodeSetParams, instance->handle,
                       (hipGraphNode_t)node, &call.node);
}

/* Launches on different queues are put in order, so that the last one's event covers them all. */
ty_status hip_instance_launch(const ty_device *device, gpu_instance *instance, gpu_queue *queue,
                              ty_error *error) {
    hipStream_t stream = (hipStream_t)queue;
    if (instance->was_launched && instance->last_queue != stream) {
        TY_TRY(DEVICE_CALL(device, error, hipStreamWaitEvent, stream, instance->ended, 0));
    }
    TY_TRY(DEVICE_CALL(device, error, hipGraphLaunch, instance->handle, stream));
    TY_TRY(DEVICE_CALL(device, error, hipEventRecord, instance->ended, stream));
    instance->last_queue = stream;
    instance->was_launched = true;
    return TY_OK;
}

bool hip_instance_is_busy(const ty_device *device, gpu_instance *instance) {
    return instance->was_launched &&
           DEVICE_CALL(device, NULL, hipEventQuery, instance->ended) != TY_OK;
}
