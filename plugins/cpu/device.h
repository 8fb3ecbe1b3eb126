/* An open CPU device: its memory, its streams and its executables. */
#ifndef CPU_DEVICE_H
#define CPU_DEVICE_H

#include "ops/operation.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct cpu_allocation cpu_allocation;

struct ty_device {
    cpu_engine engine;
    atomic_uint streams;
    atomic_uint_fast64_t reference_nodes; /* prepared for the scalar reference */

    pthread_mutex_t mutex; /* guards what follows */
    cpu_allocation *allocations;
    uint64_t bytes;
    uint64_t peak_bytes;
};

/* `engine` has no pool yet. */
ty_status cpu_device_open(cpu_engine engine, ty_device **out_device, ty_error *error);

extern const ty_device_api cpu_device_api;
extern const ty_counters_extension cpu_counters;
extern const ty_timestamps_extension cpu_timestamps;

/* memory.c */
ty_status cpu_allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer, ty_error *error);
void cpu_release(ty_device *device, ty_buffer *buffer);

/* executable.c */
ty_status cpu_prepare(ty_device *device, const ty_partition *partition,
                      ty_executable **out_executable, ty_error *error);
void cpu_executable_release(ty_device *device, ty_executable *executable);
ty_status cpu_executable_run(ty_executable *executable, const ty_submission *submission,
                             void *workspace, ty_error *error);

#endif
