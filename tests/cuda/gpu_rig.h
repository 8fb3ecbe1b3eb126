/* One GPU through the public API, for the tests and benchmarks that need a real one. A failure ends
   the program with its message, and a missing GPU with the status that means skipped. */
#ifndef TENSORYARD_TESTS_GPU_RIG_H
#define TENSORYARD_TESTS_GPU_RIG_H

#include <tensoryard/tensoryard.h>

typedef struct gpu_rig {
    const char *device;
    ty_context *context;
    ty_model *model;
    ty_error error;
} gpu_rig;

/* `settings` has keys and values in turn, and ends with NULL. Nothing falls back to the CPU. */
void gpu_rig_start(gpu_rig *rig, const char *device, const char *const *settings);
void gpu_rig_stop(gpu_rig *rig);
void gpu_rig_check(const gpu_rig *rig, ty_status status);
uint64_t gpu_rig_counter(gpu_rig *rig, const char *name);

#endif
