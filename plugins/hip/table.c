/* The thin calls of the vendor's table: devices, memory, copies, queues and events. */
#include "calls.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DLPACK_ROCM = 10 };

static void *pointer_to(uint64_t address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static ty_status enter(const ty_device *device, intptr_t *out_previous, ty_error *error) {
    int previous = 0;
    TY_TRY(DEVICE_CALL(device, error, hipGetDevice, &previous));
    if (previous != device->gpu->handle) {
        TY_TRY(DEVICE_CALL(device, error, hipSetDevice, device->gpu->handle));
    }
    *out_previous = previous;
    return TY_OK;
}

static void leave(const ty_device *device, intptr_t previous) {
    if (previous != device->gpu->handle) {
        DEVICE_CALL(device, NULL, hipSetDevice, (int)previous);
    }
}

static ty_status open_device(ty_device *device, ty_error *error) {
    const hip_code_object *code = &hip_code_objects[device->gpu->architecture];
    hip_device *own = calloc(1, sizeof *own);
    if (own == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a device");
    }
    intptr_t previous = 0;
    ty_status status = enter(device, &previous, error);
    if (status == TY_OK) {
        status = DEVICE_CALL(device, error, hipModuleLoadData, &own->module, code->image);
        leave(device, previous);
    }
    if (status != TY_OK) {
        ty_error_prefix(error, "loading the kernels for %s", code->target);
        free(own);
        return status;
    }
    device->own = own;
    return TY_OK;
}

static void close_device(ty_device *device) {
    hip_device *own = device->own;
    DEVICE_CALL(device, NULL, hipModuleUnload, own->module);
    free(own);
}

static uint32_t add_counters(const ty_device *device, ty_counter *counters, uint32_t capacity) {
    const hip_device *own = device->own;
    const ty_counter all[] = {{"matrix_units", device->target.has_wave_matrices},
                              {"failed_self_checks", own->failed_self_checks}};
    uint32_t count = capacity < TY_COUNT(all) ? capacity : TY_COUNT(all);
    for (uint32_t index = 0; index < count; index++) {
        counters[index] = all[index];
    }
    return count;
}

/* Products read the last 16-byte unit of a line whole. */
static ty_status allocate(const ty_device *device, uint64_t bytes, uint64_t *out_address,
                          ty_error *error) {
    void *memory = NULL;
    TY_TRY(DEVICE_CALL(device, error, hipMalloc, &memory, (bytes + 15) / 16 * 16));
    *out_address = (uintptr_t)memory;
    return TY_OK;
}

static void release(const ty_device *device, uint64_t address) {
    DEVICE_CALL(device, NULL, hipFree, pointer_to(address));
}

/* hipPointerGetAttributes is avoided: ROCm 6 renumbered its memory types. */
static ty_status check_memory(const ty_device *device, uint64_t address, uint64_t bytes,
                              ty_error *error) {
    hipDeviceptr_t start = NULL;
    size_t size = 0;
    int ordinal = -1;
    if (DEVICE_CALL(device, NULL, hipMemGetAddressRange, &start, &size, pointer_to(address)) !=
            TY_OK ||
        DEVICE_CALL(device, NULL, hipPointerGetAttribute, &ordinal,
                    HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer_to(address)) != TY_OK ||
        ordinal != device->gpu->handle) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%#" PRIx64 " is not in the memory of GPU %d",
                       address, device->gpu->handle);
    }
    uint64_t room = (uintptr_t)start + size - address;
    if (bytes > room) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "%" PRIu64 " bytes at %#" PRIx64 " do not fit the %" PRIu64
                       " that are left of their allocation",
                       bytes, address, room);
    }
    return TY_OK;
}

static ty_status pin(const ty_device *device, void *host, uint64_t bytes, ty_error *error) {
    return DEVICE_CALL(device, error, hipHostRegister, host, bytes, hipHostRegisterPortable);
}

static void unpin(const ty_device *device, void *host) {
    DEVICE_CALL(device, NULL, hipHostUnregister, host);
}

static ty_status upload(const ty_device *device, gpu_queue *queue, uint64_t target,
                        const void *source, uint64_t bytes, ty_error *error) {
    return DEVICE_CALL(device, error, hipMemcpyAsync, pointer_to(target), source, bytes,
                       hipMemcpyHostToDevice, (hipStream_t)queue);
}

static ty_status download(const ty_device *device, gpu_queue *queue, void *target, uint64_t source,
                          uint64_t bytes, ty_error *error) {
    return DEVICE_CALL(device, error, hipMemcpyAsync, target, pointer_to(source), bytes,
                       hipMemcpyDeviceToHost, (hipStream_t)queue);
}

static void enable_peer(const ty_device *device, const ty_device *peer) {
    DEVICE_CALL(device, NULL, hipDeviceEnablePeerAccess, peer->gpu->handle, 0);
}

static ty_status copy_from_peer(const ty_device *device, gpu_queue *queue, uint64_t target,
                                const ty_device *peer, uint64_t source, uint64_t bytes,
                                ty_error *error) {
    return DEVICE_CALL(device, error, hipMemcpyPeerAsync, pointer_to(target), device->gpu->handle,
                       pointer_to(source), peer->gpu->handle, bytes, (hipStream_t)queue);
}

static ty_status queue_create(const ty_device *device, gpu_queue **out_queue, ty_error *error) {
    hipStream_t stream = NULL;
    TY_TRY(DEVICE_CALL(device, error, hipStreamCreateWithFlags, &stream, hipStreamNonBlocking));
    *out_queue = (gpu_queue *)stream;
    return TY_OK;
}

static void queue_destroy(const ty_device *device, gpu_queue *queue) {
    DEVICE_CALL(device, NULL, hipStreamDestroy, (hipStream_t)queue);
}

static void queue_drain(const ty_device *device, gpu_queue *queue) {
    DEVICE_CALL(device, NULL, hipStreamSynchronize, (hipStream_t)queue);
}

static ty_status queue_wait(const ty_device *device, gpu_queue *queue, gpu_event *event,
                            ty_error *error) {
    return DEVICE_CALL(device, error, hipStreamWaitEvent, (hipStream_t)queue, (hipEvent_t)event, 0);
}

static ty_status event_create(const ty_device *device, bool is_timed, gpu_event **out_event,
                              ty_error *error) {
    hipEvent_t event = NULL;
    TY_TRY(DEVICE_CALL(device, error, hipEventCreateWithFlags, &event,
                       is_timed ? hipEventDefault : hipEventDisableTiming));
    *out_event = (gpu_event *)event;
    return TY_OK;
}

static void event_destroy(const ty_device *device, gpu_event *event) {
    DEVICE_CALL(device, NULL, hipEventDestroy, (hipEvent_t)event);
}

static ty_status event_record(const ty_device *device, gpu_event *event, gpu_queue *queue,
                              ty_error *error) {
    return DEVICE_CALL(device, error, hipEventRecord, (hipEvent_t)event, (hipStream_t)queue);
}

static ty_status event_query(const ty_device *device, gpu_event *event, bool *out_complete,
                             ty_error *error) {
    const hip_runtime *runtime = hip_runtime_of(device);
    hipError_t result = runtime->hipEventQuery((hipEvent_t)event);
    if (result == hipErrorNotReady) {
        (void)runtime->hipGetLastError();
    } else {
        TY_TRY(hip_check(runtime, result, "hipEventQuery", error));
    }
    *out_complete = result == hipSuccess;
    return TY_OK;
}

static ty_status event_wait(const ty_device *device, gpu_event *event, ty_error *error) {
    return DEVICE_CALL(device, error, hipEventSynchronize, (hipEvent_t)event);
}

static ty_status time_between(const ty_device *device, gpu_event *begin, gpu_event *end,
                              float *out_milliseconds, ty_error *error) {
    return DEVICE_CALL(device, error, hipEventElapsedTime, out_milliseconds, (hipEvent_t)begin,
                       (hipEvent_t)end);
}

const gpu_vendor hip_vendor = {
    .dlpack_type = DLPACK_ROCM,
    .start = hip_start,
    .stop = hip_stop,
    .free_memory = hip_free_memory,
    .can_reach = hip_can_reach,
    .open = open_device,
    .close = close_device,
    .examine = hip_examine,
    .add_counters = add_counters,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .check_memory = check_memory,
    .pin = pin,
    .unpin = unpin,
    .upload = upload,
    .download = download,
    .enable_peer = enable_peer,
    .copy_from_peer = copy_from_peer,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .queue_drain = queue_drain,
    .queue_wait = queue_wait,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_query = event_query,
    .event_wait = event_wait,
    .time_between = time_between,
    .load = hip_load,
    .unload = hip_unload,
    .launch = hip_launch,
    .graph_create = hip_graph_create,
    .graph_destroy = hip_graph_destroy,
    .graph_append = hip_graph_append,
    .instantiate = hip_instantiate,
    .instance_update = hip_instance_update,
    .instance_launch = hip_instance_launch,
    .instance_is_busy = hip_instance_is_busy,
    .instance_destroy = hip_instance_destroy,
};
