/* Device memory, and pinned host memory. */
#include "runtime.h"

#include <stdlib.h>

struct gpu_pinned {
    gpu_pinned *next;
    char *begin, *end;
};

ty_status gpu_api_allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer,
                           ty_error *error) {
    gpu_counters *counters = &device->counters;
    uint64_t capacity = device->gpu->description.memory / device->plugin->shares;
    if (bytes > capacity - counters->bytes) {
        return ty_fail(error, TY_OUT_OF_MEMORY,
                       "%s were asked for, and %s of the device's %s are in use",
                       ty_bytes_text(bytes).text, ty_bytes_text(counters->bytes).text,
                       ty_bytes_text(capacity).text);
    }
    ty_buffer *buffer = calloc(1, sizeof *buffer);
    if (buffer == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a buffer");
    }
    gpu_visit visit;
    ty_status status = gpu_enter(device, &visit, error);
    if (status == TY_OK) {
        status = device->vendor->allocate(device, bytes > 0 ? bytes : 1, &buffer->address, error);
        gpu_leave(&visit);
    }
    if (status != TY_OK) {
        ty_error_prefix(error, "allocating %s", ty_bytes_text(bytes).text);
        free(buffer);
        return status;
    }
    buffer->bytes = bytes;
    counters->bytes += bytes;
    if (counters->bytes > counters->peak_bytes) {
        counters->peak_bytes = counters->bytes;
    }
    *out_buffer = buffer;
    return TY_OK;
}

void gpu_api_release(ty_device *device, ty_buffer *buffer) {
    gpu_visit visit;
    gpu_enter(device, &visit, NULL);
    device->vendor->release(device, buffer->address);
    gpu_leave(&visit);
    device->counters.bytes -= buffer->bytes;
    free(buffer);
}

static ty_status register_range(ty_device *device, gpu_pinned *range, ty_error *error) {
    ty_plugin *plugin = device->plugin;
    for (const gpu_pinned *other = plugin->pinned; other != NULL; other = other->next) {
        if ((uintptr_t)range->begin < (uintptr_t)other->end &&
            (uintptr_t)other->begin < (uintptr_t)range->end) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "part of this memory is already pinned");
        }
    }
    gpu_visit visit;
    TY_TRY(gpu_enter(device, &visit, error));
    ty_status status =
        device->vendor->pin(device, range->begin, (uint64_t)(range->end - range->begin), error);
    gpu_leave(&visit);
    return status;
}

ty_status gpu_api_pin(ty_device *device, void *host, uint64_t bytes, ty_error *error) {
    ty_plugin *plugin = device->plugin;
    gpu_pinned *range = malloc(sizeof *range);
    if (range == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a pinned range");
    }
    pthread_mutex_lock(&plugin->lock);
    *range = (gpu_pinned){plugin->pinned, host, (char *)host + bytes};
    ty_status status = register_range(device, range, error);
    if (status == TY_OK) {
        plugin->pinned = range;
    } else {
        free(range);
    }
    pthread_mutex_unlock(&plugin->lock);
    return status;
}

void gpu_api_unpin(ty_device *device, void *host) {
    ty_plugin *plugin = device->plugin;
    pthread_mutex_lock(&plugin->lock);
    gpu_pinned **link = &plugin->pinned;
    while (*link != NULL && (*link)->begin != host) {
        link = &(*link)->next;
    }
    gpu_pinned *range = *link;
    if (range != NULL) {
        *link = range->next;
        free(range);
        gpu_visit visit;
        gpu_enter(device, &visit, NULL);
        device->vendor->unpin(device, host);
        gpu_leave(&visit);
    }
    pthread_mutex_unlock(&plugin->lock);
}

uint64_t gpu_uniform_bytes(ty_plugin *plugin, const char *host, uint64_t bytes) {
    uintptr_t start = (uintptr_t)host;
    pthread_mutex_lock(&plugin->lock);
    for (const gpu_pinned *range = plugin->pinned; range != NULL; range = range->next) {
        uintptr_t edge = (uintptr_t)((uintptr_t)range->begin > start ? range->begin : range->end);
        if (edge > start && edge - start < bytes) {
            bytes = edge - start;
        }
    }
    pthread_mutex_unlock(&plugin->lock);
    return bytes;
}
