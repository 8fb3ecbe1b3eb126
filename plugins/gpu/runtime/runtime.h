/* What the files of the runtime share. Functions whose names start with gpu_api_ are entries of the
   ABI's tables, and enter the device themselves. All others that use the driver expect it. */
#ifndef TENSORYARD_GPU_RUNTIME_H
#define TENSORYARD_GPU_RUNTIME_H

#include "vendor.h"

#include <tensoryard/interop.h>

struct ty_buffer {
    uint64_t address;
    uint64_t bytes;
};

static inline uint64_t gpu_address(ty_address address) {
    return address.buffer->address + address.offset;
}

/* The time in which a device is the thread's current one. */
typedef struct gpu_visit {
    const ty_device *device; /* NULL if it could not be entered */
    intptr_t previous;
} gpu_visit;

/* plugin.c */
ty_status gpu_enter(const ty_device *device, gpu_visit *visit, ty_error *error);
void gpu_leave(const gpu_visit *visit);
ty_status gpu_check_index(const ty_plugin *plugin, uint32_t index, ty_error *error);

/* memory.c */
ty_status gpu_api_allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer,
                           ty_error *error);
void gpu_api_release(ty_device *device, ty_buffer *buffer);
ty_status gpu_api_pin(ty_device *device, void *host, uint64_t bytes, ty_error *error);
void gpu_api_unpin(ty_device *device, void *host);
/* How many of these bytes lie on the same side of every pinned range's edges as the first. */
uint64_t gpu_uniform_bytes(ty_plugin *plugin, const char *host, uint64_t bytes);

/* stream.c */
typedef ty_status (*gpu_work)(ty_device *device, gpu_queue *queue, const void *argument,
                              ty_error *error);
/* Enters the device, runs `work`, and gives it a ticket. */
ty_status gpu_enqueue(ty_stream *stream, gpu_work work, const void *argument, uint64_t *out_ticket,
                      ty_error *error);
/* Whether its last ticket is still pending. */
bool gpu_stream_is_busy(ty_stream *stream);
ty_status gpu_api_stream_create(ty_device *device, ty_stream **out_stream, ty_error *error);
void gpu_api_stream_release(ty_device *device, ty_stream *stream);
ty_status gpu_api_stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket,
                              ty_error *error);
ty_status gpu_api_stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                              ty_error *error);
ty_status gpu_api_wait_for_native(ty_stream *stream, void *native, uint64_t *out_ticket,
                                  ty_error *error);
ty_status gpu_api_signal_native(ty_stream *stream, void *native, ty_error *error);
ty_status gpu_api_enable_times(ty_stream *stream, uint32_t enabled, ty_error *error);
ty_status gpu_api_read_times(ty_stream *stream, uint64_t ticket, uint64_t *out_begin,
                             uint64_t *out_end, ty_error *error);

/* copy.c */
ty_status gpu_api_copy(ty_stream *stream, const ty_copy *copy, uint64_t *out_ticket,
                       ty_error *error);
ty_status gpu_api_peer_copy(ty_stream *stream, const ty_address *target, ty_device *source_device,
                            const ty_address *source, uint64_t bytes, uint64_t *out_ticket,
                            ty_error *error);
void gpu_release_staging(ty_device *device);

/* interop.c */
extern const ty_interop_extension gpu_interop;

/* functions.c. A kernel is found first and loaded later, so that several can compile at once. */
ty_status gpu_find_function(ty_device *device, const gpu_kernel *key, gpu_function **out_function,
                            ty_error *error);
/* Adds a function to a list, which starts as NULL, unless it is loaded or on the list. */
void gpu_want_function(gpu_function **list, gpu_function *function);
ty_status gpu_load_functions(ty_device *device, gpu_function *list, ty_error *error);
/* Lets a loaded function use this much shared memory. */
ty_status gpu_allow_shared(ty_device *device, gpu_function *function, uint32_t bytes,
                           ty_error *error);
void gpu_release_functions(ty_device *device);

#endif
