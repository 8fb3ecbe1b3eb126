/* The interop extension. Its calls on streams are in stream.c. */
#include "runtime.h"

#include <inttypes.h>
#include <stdlib.h>

/* A virtual device may have a context of its own, which sees none of the program's memory. */
static uint32_t identify(ty_plugin *plugin, uint32_t device, int32_t *out_ordinal) {
    if (plugin->shares > 1 || gpu_check_index(plugin, device, NULL) != TY_OK) {
        return 0;
    }
    *out_ordinal = plugin->gpus[device].handle;
    return (uint32_t)plugin->vendor->dlpack_type;
}

static ty_status borrow(ty_device *device, uint64_t address, uint64_t bytes, ty_buffer **out_buffer,
                        ty_error *error) {
    if (device->plugin->shares > 1) {
        return ty_fail(
            error, TY_UNSUPPORTED,
            "a virtual device shares no memory with the program; set virtual_devices = 1");
    }
    if (address == 0 || address % GPU_ALIGNMENT != 0 || bytes > UINT64_MAX - address) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "%" PRIu64 " bytes at %#" PRIx64 " are not a range of memory aligned to %d",
                       bytes, address, GPU_ALIGNMENT);
    }
    if (device->vendor->check_memory != NULL && bytes > 0) {
        gpu_visit visit;
        TY_TRY(gpu_enter(device, &visit, error));
        ty_status status = device->vendor->check_memory(device, address, bytes, error);
        gpu_leave(&visit);
        TY_TRY(status);
    }
    ty_buffer *buffer = malloc(sizeof *buffer);
    if (buffer == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a buffer");
    }
    *buffer = (ty_buffer){address, bytes};
    *out_buffer = buffer;
    return TY_OK;
}

static void let_go(ty_device *device, ty_buffer *buffer) {
    (void)device;
    free(buffer);
}

static uint64_t address_of(ty_device *device, ty_buffer *buffer) {
    (void)device;
    return buffer->address;
}

const ty_interop_extension gpu_interop = {
    .struct_size = sizeof gpu_interop,
    .identify = identify,
    .borrow = borrow,
    .let_go = let_go,
    .address = address_of,
    .wait = gpu_api_wait_for_native,
    .signal = gpu_api_signal_native,
};
