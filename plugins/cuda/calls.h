/* The entries of the vendor's table that have files of their own. See vendor.h for each. */
#ifndef TENSORYARD_CUDA_CALLS_H
#define TENSORYARD_CUDA_CALLS_H

#include "driver.h"

/* table.c */
extern const gpu_vendor cuda_vendor;

/* describe.c */
ty_status cuda_find_gpus(ty_plugin *plugin, ty_error *error);

/* nvml.c */
uint64_t cuda_free_memory(const ty_plugin *plugin, const gpu_hardware *gpu);
void cuda_nvml_stop(cuda_nvml *nvml);

/* kernels.c */
ty_status cuda_load(const ty_device *device, gpu_function *function, ty_error *error);
ty_status cuda_encode_tiles(const ty_device *device, const gpu_tiles *tiles,
                            gpu_tile_descriptor *out_descriptor, ty_error *error);
ty_status cuda_launch(const ty_device *device, gpu_queue *queue, gpu_command *command,
                      bool follows_kernel, ty_error *error);
ty_status cuda_graph_append(const ty_device *device, gpu_graph *graph, gpu_graph_node *previous,
                            gpu_command *command, gpu_graph_node **out_node, ty_error *error);
ty_status cuda_instance_update(const ty_device *device, gpu_instance *instance,
                               gpu_graph_node *node, gpu_command *command, ty_error *error);

/* fft.c */
gpu_library_call *cuda_fft_plan(ty_device *device, const ty_node *node, uint64_t scratch_bytes);
ty_status cuda_fft_run(ty_device *device, const gpu_library_call *fft, gpu_queue *queue,
                       const uint64_t addresses[3], ty_error *error);
void cuda_fft_release(ty_device *device, gpu_library_call *fft);
void cuda_fft_close(ty_device *device);

#endif
