/* The parts of the HIP plugin's table. gpu_vendor says what each must do. */
#ifndef TENSORYARD_HIP_CALLS_H
#define TENSORYARD_HIP_CALLS_H

#include "kernels/amd/call.h"
#include "rocm.h"

extern const gpu_vendor hip_vendor;

/* What ty_device.own points to. */
typedef struct hip_device {
    hipModule_t module;
    uint64_t failed_self_checks;
} hip_device;

/* code_objects.c */
typedef struct hip_code_object {
    const char *target;
    const void *image;
} hip_code_object;

/* A GPU's `architecture` is an index into these. The last has no target. */
extern const hip_code_object hip_code_objects[];

/* describe.c */
ty_status hip_start(ty_plugin *plugin, ty_error *error);
void hip_stop(ty_plugin *plugin);
uint64_t hip_free_memory(const ty_plugin *plugin, const gpu_hardware *gpu);
bool hip_can_reach(const ty_plugin *plugin, const gpu_hardware *gpu, const gpu_hardware *peer);

/* program.c. Fills in everything but the words. */
void hip_translate_program(const gpu_program *source, amd_program *out_program);

/* kernels.c */
ty_status hip_load(const ty_device *device, gpu_function *function, ty_error *error);
void hip_unload(const ty_device *device, gpu_function *function);
ty_status hip_launch(const ty_device *device, gpu_queue *queue, gpu_command *command,
                     bool follows_kernel, ty_error *error);

/* A command as the runtime takes it. `node` points into the rest, so it cannot be copied. */
typedef struct hip_call {
    hipKernelNodeParams node;
    void *pointers[2];
    amd_parameters parameters;
} hip_call;

void hip_call_init(hip_call *call, const gpu_command *command);

/* graphs.c */
ty_status hip_graph_create(const ty_device *device, gpu_graph **out_graph, ty_error *error);
void hip_graph_destroy(const ty_device *device, gpu_graph *graph);
ty_status hip_graph_append(const ty_device *device, gpu_graph *graph, gpu_graph_node *previous,
                           gpu_command *command, gpu_graph_node **out_node, ty_error *error);
ty_status hip_instantiate(const ty_device *device, gpu_graph *graph, gpu_instance **out_instance,
                          ty_error *error);
ty_status hip_instance_update(const ty_device *device, gpu_instance *instance, gpu_graph_node *node,
                              gpu_command *command, ty_error *error);
ty_status hip_instance_launch(const ty_device *device, gpu_instance *instance, gpu_queue *queue,
                              ty_error *error);
bool hip_instance_is_busy(const ty_device *device, gpu_instance *instance);
void hip_instance_destroy(const ty_device *device, gpu_instance *instance);

/* self_check.c */
ty_status hip_examine(ty_device *device, ty_error *error);

#endif
