/* Copies to and from the host, and between peers. */
#include "runtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Drivers put a small upload into the queue itself, which is faster than staging it. */
enum { SLOTS = 8, SLOT_BYTES = 1 << 20, SMALLEST_STAGED = 64 << 10, PAGE_BYTES = 64 << 10 };

/* Pinned memory through which uploads from pageable memory go while their stream is busy, so that
   the host waits for no earlier work unless every slot is in use. On an idle stream, the driver's
   own staging is faster. */
struct gpu_staging {
    char *memory; /* NULL if none could be pinned */
    gpu_event *emptied[SLOTS];
    uint32_t next;
};

typedef struct host_copy {
    const ty_copy *copy;
    bool may_stage;
} host_copy;

typedef struct peer_copy {
    uint64_t target, source;
    const ty_device *source_device;
    uint64_t bytes;
} peer_copy;

static ty_status check_range(const ty_address *address, uint64_t bytes, ty_error *error) {
    uint64_t size = address->buffer->bytes;
    if (address->offset > size || bytes > size - address->offset) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "%" PRIu64 " bytes at offset %" PRIu64 " do not fit a buffer of %" PRIu64,
                       bytes, address->offset, size);
    }
    return TY_OK;
}

static bool has_staging(ty_device *device) {
    if (device->staging == NULL) {
        device->staging = calloc(1, sizeof *device->staging);
        char *memory = aligned_alloc(PAGE_BYTES, SLOTS * SLOT_BYTES);
        if (device->staging == NULL || memory == NULL ||
            device->vendor->pin(device, memory, SLOTS * SLOT_BYTES, NULL) != TY_OK) {
            free(memory);
            return false;
        }
        device->staging->memory = memory;
    }
    return device->staging->memory != NULL;
}

void gpu_release_staging(ty_device *device) {
    gpu_staging *staging = device->staging;
    if (staging != NULL && staging->memory != NULL) {
        for (int slot = 0; slot < SLOTS; slot++) {
            if (staging->emptied[slot] != NULL) {
                device->vendor->event_destroy(device, staging->emptied[slot]);
            }
        }
        device->vendor->unpin(device, staging->memory);
        free(staging->memory);
    }
    free(staging);
}

static ty_status upload_staged(ty_device *device, gpu_queue *queue, uint64_t target,
                               const char *source, uint64_t bytes, ty_error *error) {
    const gpu_vendor *vendor = device->vendor;
    gpu_staging *staging = device->staging;
    for (uint64_t done = 0; done < bytes; done += SLOT_BYTES) {
        uint64_t part = bytes - done < SLOT_BYTES ? bytes - done : SLOT_BYTES;
        char *slot = staging->memory + (size_t)staging->next * SLOT_BYTES;
        gpu_event **emptied = &staging->emptied[staging->next];
        TY_TRY(*emptied != NULL ? vendor->event_wait(device, *emptied, error)
                                : vendor->event_create(device, false, emptied, error));
        memcpy(slot, source + done, part);
        TY_TRY(vendor->upload(device, queue, target + done, slot, part, error));
        TY_TRY(vendor->event_record(device, *emptied, queue, error));
        staging->next = (staging->next + 1) % SLOTS;
        device->counters.staged_bytes += part;
    }
    return TY_OK;
}

/* A driver refuses a copy that crosses the edge of a pinned range, so it is cut there. A download
   to pageable memory has ended when its call returns, so a later upload may read that at once. */
static ty_status copy_with_host(ty_device *device, gpu_queue *queue, const void *argument,
                                ty_error *error) {
    const gpu_vendor *vendor = device->vendor;
    const host_copy *call = argument;
    const ty_copy *copy = call->copy;
    for (uint64_t done = 0; done < copy->bytes;) {
        char *host = (char *)copy->host + done;
        uint64_t address = gpu_address(copy->device) + done;
        uint64_t bytes = gpu_uniform_bytes(device->plugin, host, copy->bytes - done);
        if (copy->direction == TY_COPY_TO_HOST) {
            TY_TRY(vendor->download(device, queue, host, address, bytes, error));
        } else if (call->may_stage && vendor->is_pageable != NULL &&
                   vendor->is_pageable(device, host) && has_staging(device)) {
            TY_TRY(upload_staged(device, queue, address, host, bytes, error));
        } else {
            TY_TRY(vendor->upload(device, queue, address, host, bytes, error));
        }
        done += bytes;
    }
    return TY_OK;
}

ty_status gpu_api_copy(ty_stream *stream, const ty_copy *copy, uint64_t *out_ticket,
                       ty_error *error) {
    if (copy->direction != TY_COPY_TO_DEVICE && copy->direction != TY_COPY_TO_HOST) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%u is not a direction of a copy",
                       copy->direction);
    }
    TY_TRY(check_range(&copy->device, copy->bytes, error));
    host_copy call = {copy, copy->direction == TY_COPY_TO_DEVICE && copy->bytes > SMALLEST_STAGED &&
                                gpu_stream_is_busy(stream)};
    return gpu_enqueue(stream, copy_with_host, &call, out_ticket, error);
}

static ty_status copy_from_peer(ty_device *device, gpu_queue *queue, const void *argument,
                                ty_error *error) {
    const peer_copy *copy = argument;
    const ty_device *source = copy->source_device;
    uint64_t bit = UINT64_C(1) << (source->gpu - device->plugin->gpus) % 64;
    if (source->gpu != device->gpu && (device->peers & bit) == 0) {
        device->vendor->enable_peer(device, source);
        device->peers |= bit;
    }
    if (copy->bytes == 0) {
        return TY_OK;
    }
    return device->vendor->copy_from_peer(device, queue, copy->target, source, copy->source,
                                          copy->bytes, error);
}

ty_status gpu_api_peer_copy(ty_stream *stream, const ty_address *target, ty_device *source_device,
                            const ty_address *source, uint64_t bytes, uint64_t *out_ticket,
                            ty_error *error) {
    TY_TRY(check_range(target, bytes, error));
    TY_TRY(check_range(source, bytes, error));
    peer_copy copy = {gpu_address(*target), gpu_address(*source), source_device, bytes};
    return gpu_enqueue(stream, copy_from_peer, &copy, out_ticket, error);
}
