/* Sharing with the program. A simulated device's native memory is any host memory, and its native
   stream is two semaphores: the program posts the first when its own work is done, and the device
   posts the second. */
#include "sim.h"

#include <semaphore.h>

enum { DLPACK_EXTENSION_DEVICE = 12 };

static uint32_t identify(ty_plugin *plugin, uint32_t device, int32_t *out_ordinal) {
    (void)plugin;
    *out_ordinal = (int32_t)device;
    return DLPACK_EXTENSION_DEVICE;
}

static uint64_t address_of(ty_device *device, ty_buffer *handle) {
    sim_buffer *buffer = NULL;
    sim_lock(device);
    bool found = sim_buffer_find(device, (ty_address){handle, 0}, 0, &buffer, NULL) == TY_OK;
    sim_unlock(device);
    return found ? (uintptr_t)buffer->data : 0;
}

static ty_status add_work(ty_stream *stream, sim_work_kind kind, sem_t *semaphores,
                          uint64_t *out_ticket, ty_error *error) {
    if (semaphores == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a simulated device has no default stream");
    }
    sim_work *work = sim_work_create(kind, 0, 0);
    if (work == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a stream's work");
    }
    work->target = semaphores + (kind == SIM_WORK_SIGNAL_NATIVE);
    sim_lock(stream->device);
    return sim_work_conclude(stream, work, TY_OK, out_ticket, error);
}

static ty_status await(ty_stream *stream, void *native, uint64_t *out_ticket, ty_error *error) {
    return add_work(stream, SIM_WORK_AWAIT_NATIVE, native, out_ticket, error);
}

static ty_status signal_native(ty_stream *stream, void *native, ty_error *error) {
    return add_work(stream, SIM_WORK_SIGNAL_NATIVE, native, NULL, error);
}

const ty_interop_extension sim_interop = {
    .struct_size = sizeof sim_interop,
    .identify = identify,
    .borrow = sim_borrow,
    .let_go = sim_release,
    .address = address_of,
    .wait = await,
    .signal = signal_native,
};
