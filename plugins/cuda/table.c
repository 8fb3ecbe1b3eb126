/* The shared runtime's calls, on the CUDA driver. */
#include "calls.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DLPACK_CUDA = 2 };

/* ---- The driver and its contexts ---- */

static ty_status start(ty_plugin *plugin, ty_error *error) {
    cuda_driver *driver = malloc(sizeof *driver);
    if (driver == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for the CUDA plugin");
    }
    *driver = (cuda_driver){.lock = PTHREAD_MUTEX_INITIALIZER};
    plugin->driver = driver;
    driver->overlaps_kernels = ty_host_option(plugin->host, NULL, "overlap_kernels").integer != 0;
    driver->uses_libraries = ty_host_option(plugin->host, NULL, "libraries").integer != 0;
    TY_TRY(cuda_driver_open(driver, error));
    TY_TRY(cuda_find_gpus(plugin, error));
    driver->primary_contexts = calloc(plugin->gpu_count, sizeof(CUcontext));
    if (driver->primary_contexts == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for the CUDA plugin");
    }
    return TY_OK;
}

static void stop(ty_plugin *plugin) {
    cuda_driver *driver = plugin->driver;
    if (driver == NULL) {
        return;
    }
    for (uint32_t gpu = 0; driver->primary_contexts != NULL && gpu < plugin->gpu_count; gpu++) {
        if (driver->primary_contexts[gpu] != NULL) {
            driver->cuDevicePrimaryCtxRelease(plugin->gpus[gpu].handle);
        }
    }
    cuda_nvml_stop(driver->nvml);
    cuda_driver_close(driver);
    pthread_mutex_destroy(&driver->lock);
    free(driver->primary_contexts);
    free(driver);
}

static bool can_reach(const ty_plugin *plugin, const gpu_hardware *gpu, const gpu_hardware *peer) {
    const cuda_driver *driver = plugin->driver;
    int can = 0;
    driver->cuDeviceCanAccessPeer(&can, gpu->handle, peer->handle);
    return can != 0;
}

static ty_status enter(const ty_device *device, intptr_t *out_previous, ty_error *error) {
    *out_previous = 0;
    return CUDA_ON(device, error, cuCtxPushCurrent, device->context);
}

static void leave(const ty_device *device, intptr_t previous) {
    (void)previous;
    CUcontext context = NULL;
    cuda_driver_of(device)->cuCtxPopCurrent(&context);
}

/* The primary context is the one that the application's own CUDA code uses. Making it takes far
   longer than preparing a small model, so it is kept until the plugin is destroyed. */
static ty_status open_device(ty_device *device, ty_error *error) {
    const cuda_driver *driver = cuda_driver_of(device);
    CUcontext context = NULL;
    if (device->plugin->shares == 1) {
        CUcontext *kept = &driver->primary_contexts[device->gpu - device->plugin->gpus];
        context = *kept;
        if (context == NULL) {
            TY_TRY(CUDA_ON(device, error, cuDevicePrimaryCtxRetain, &context, device->gpu->handle));
            *kept = context;
        }
    } else {
        TY_TRY(cuda_check(driver, driver->create_context(&context, 0, device->gpu->handle),
                          "cuCtxCreate", error));
        leave(device, 0);
    }
    device->context = context;
    return TY_OK;
}

static void close_device(ty_device *device) {
    cuda_fft_close(device);
    if (device->plugin->shares > 1) {
        cuda_driver_of(device)->cuCtxDestroy(device->context);
    }
}

/* ---- Memory ---- */

static ty_status allocate(const ty_device *device, uint64_t bytes, uint64_t *out_address,
                          ty_error *error) {
    CUdeviceptr address = 0;
    TY_TRY(CUDA_ON(device, error, cuMemAlloc, &address, bytes));
    *out_address = address;
    return TY_OK;
}

static void release(const ty_device *device, uint64_t address) {
    cuda_driver_of(device)->cuMemFree(address);
}

/* The kind is a CUmemorytype, or 0 for an address that the driver does not know. */
static ty_status identify_memory(const ty_device *device, uint64_t address, unsigned *out_kind,
                                 int *out_ordinal, ty_error *error) {
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *values[] = {out_kind, out_ordinal};
    return CUDA_ON(device, error, cuPointerGetAttributes, TY_COUNT(wanted), wanted, values,
                   address);
}

/* An application's allocator cuts tensors from larger blocks, so only the ends can be checked. */
static ty_status check_memory(const ty_device *device, uint64_t address, uint64_t bytes,
                              ty_error *error) {
    const uint64_t ends[] = {address, address + bytes - 1};
    for (size_t end = 0; end < TY_COUNT(ends); end++) {
        unsigned kind = 0;
        int ordinal = 0;
        TY_TRY(identify_memory(device, ends[end], &kind, &ordinal, error));
        if (kind != CU_MEMORYTYPE_DEVICE) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "the %s of %" PRIu64 " bytes at %#" PRIx64 " is not CUDA device memory",
                           end == 0 ? "first" : "last", bytes, address);
        }
        if (ordinal != device->gpu->handle) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "the memory at %#" PRIx64 " is on CUDA device %d, not on device %d",
                           ends[end], ordinal, device->gpu->handle);
        }
    }
    return TY_OK;
}

static bool is_pageable(const ty_device *device, const void *host) {
    unsigned kind = 0;
    int ordinal = 0;
    return identify_memory(device, (uintptr_t)host, &kind, &ordinal, NULL) == TY_OK && kind == 0;
}

static ty_status pin(const ty_device *device, void *host, uint64_t bytes, ty_error *error) {
    return CUDA_ON(device, error, cuMemHostRegister, host, bytes, CU_MEMHOSTREGISTER_PORTABLE);
}

static void unpin(const ty_device *device, void *host) {
    cuda_driver_of(device)->cuMemHostUnregister(host);
}

static ty_status upload(const ty_device *device, gpu_queue *queue, uint64_t target,
                        const void *source, uint64_t bytes, ty_error *error) {
    return CUDA_ON(device, error, cuMemcpyHtoDAsync, target, source, bytes, (CUstream)queue);
}

static ty_status download(const ty_device *device, gpu_queue *queue, void *target, uint64_t source,
                          uint64_t bytes, ty_error *error) {
    return CUDA_ON(device, error, cuMemcpyDtoHAsync, target, source, bytes, (CUstream)queue);
}

static void enable_peer(const ty_device *device, const ty_device *peer) {
    cuda_driver_of(device)->cuCtxEnablePeerAccess(peer->context, 0);
}

static ty_status copy_from_peer(const ty_device *device, gpu_queue *queue, uint64_t target,
                                const ty_device *peer, uint64_t source, uint64_t bytes,
                                ty_error *error) {
    return CUDA_ON(device, error, cuMemcpyPeerAsync, target, device->context, source, peer->context,
                   bytes, (CUstream)queue);
}

/* ---- Streams and events ---- */

static ty_status queue_create(const ty_device *device, gpu_queue **out_queue, ty_error *error) {
    CUstream queue = NULL;
    TY_TRY(CUDA_ON(device, error, cuStreamCreate, &queue, CU_STREAM_NON_BLOCKING));
    *out_queue = (gpu_queue *)queue;
    return TY_OK;
}

static void queue_destroy(const ty_device *device, gpu_queue *queue) {
    cuda_driver_of(device)->cuStreamDestroy((CUstream)queue);
}

static void queue_drain(const ty_device *device, gpu_queue *queue) {
    cuda_driver_of(device)->cuStreamSynchronize((CUstream)queue);
}

static ty_status queue_wait(const ty_device *device, gpu_queue *queue, gpu_event *event,
                            ty_error *error) {
    return CUDA_ON(device, error, cuStreamWaitEvent, (CUstream)queue, (CUevent)event, 0);
}

static ty_status event_create(const ty_device *device, bool is_timed, gpu_event **out_event,
                              ty_error *error) {
    CUevent event = NULL;
    TY_TRY(CUDA_ON(device, error, cuEventCreate, &event,
                   is_timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
    *out_event = (gpu_event *)event;
    return TY_OK;
}

static void event_destroy(const ty_device *device, gpu_event *event) {
    cuda_driver_of(device)->cuEventDestroy((CUevent)event);
}

static ty_status event_record(const ty_device *device, gpu_event *event, gpu_queue *queue,
                              ty_error *error) {
    return CUDA_ON(device, error, cuEventRecord, (CUevent)event, (CUstream)queue);
}

static ty_status event_query(const ty_device *device, gpu_event *event, bool *out_complete,
                             ty_error *error) {
    const cuda_driver *driver = cuda_driver_of(device);
    CUresult result = driver->cuEventQuery((CUevent)event);
    if (result != CUDA_ERROR_NOT_READY) {
        TY_TRY(cuda_check(driver, result, "cuEventQuery", error));
    }
    *out_complete = result == CUDA_SUCCESS;
    return TY_OK;
}

static ty_status event_wait(const ty_device *device, gpu_event *event, ty_error *error) {
    return CUDA_ON(device, error, cuEventSynchronize, (CUevent)event);
}

static ty_status time_between(const ty_device *device, gpu_event *begin, gpu_event *end,
                              float *out_milliseconds, ty_error *error) {
    const cuda_driver *driver = cuda_driver_of(device);
    return cuda_check(driver, driver->time_between(out_milliseconds, (CUevent)begin, (CUevent)end),
                      "cuEventElapsedTime", error);
}

/* ---- Kernels and graphs ---- */

static void unload(const ty_device *device, gpu_function *function) {
    cuda_driver_of(device)->cuModuleUnload(function->module);
}

static ty_status allow_shared(const ty_device *device, const gpu_function *function, uint32_t bytes,
                              ty_error *error) {
    return CUDA_ON(device, error, cuFuncSetAttribute, function->handle,
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)bytes);
}

static ty_status graph_create(const ty_device *device, gpu_graph **out_graph, ty_error *error) {
    CUgraph graph = NULL;
    TY_TRY(CUDA_ON(device, error, cuGraphCreate, &graph, 0));
    *out_graph = (gpu_graph *)graph;
    return TY_OK;
}

static void graph_destroy(const ty_device *device, gpu_graph *graph) {
    cuda_driver_of(device)->cuGraphDestroy((CUgraph)graph);
}

static ty_status instantiate(const ty_device *device, gpu_graph *graph, gpu_instance **out_instance,
                             ty_error *error) {
    CUgraphExec instance = NULL;
    TY_TRY(CUDA_ON(device, error, cuGraphInstantiateWithFlags, &instance, (CUgraph)graph, 0));
    *out_instance = (gpu_instance *)instance;
    return TY_OK;
}

static ty_status instance_launch(const ty_device *device, gpu_instance *instance, gpu_queue *queue,
                                 ty_error *error) {
    return CUDA_ON(device, error, cuGraphLaunch, (CUgraphExec)instance, (CUstream)queue);
}

static void instance_destroy(const ty_device *device, gpu_instance *instance) {
    cuda_driver_of(device)->cuGraphExecDestroy((CUgraphExec)instance);
}

const gpu_vendor cuda_vendor = {
    .dlpack_type = DLPACK_CUDA,
    .open = open_device,
    .close = close_device,
    .start = start,
    .stop = stop,
    .free_memory = cuda_free_memory,
    .can_reach = can_reach,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .check_memory = check_memory,
    .pin = pin,
    .unpin = unpin,
    .is_pageable = is_pageable,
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
    .load = cuda_load,
    .unload = unload,
    .allow_shared = allow_shared,
    .encode_tiles = cuda_encode_tiles,
    .launch = cuda_launch,
    .graph_create = graph_create,
    .graph_destroy = graph_destroy,
    .graph_append = cuda_graph_append,
    .instantiate = instantiate,
    .instance_update = cuda_instance_update,
    .instance_launch = instance_launch,
    .instance_destroy = instance_destroy,
    .fft_plan = cuda_fft_plan,
    .fft_run = cuda_fft_run,
    .fft_release = cuda_fft_release,
};
