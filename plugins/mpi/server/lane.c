/* Moving data between a device and the network. MPI works on a device's host memory directly. Other
   devices go through two pinned segments, so that the device's link and the network overlap. */
#include "server/server.h"

#include <stdlib.h>
#include <string.h>
#include <tensoryard/plugin_kit.h>
#include <unistd.h>

void lane_sync(lane *self, ty_error *outcome) {
    uint64_t ticket = self->last;
    if (ticket == self->synced) {
        return;
    }
    /* Also after a failure, since copies may still be using the staging memory. */
    ty_error problem = {0};
    net_unlock(device_net(self->device));
    ty_status status = self->device->calls.stream_sync(self->stream, ticket, TY_FOREVER, &problem);
    net_lock(device_net(self->device));
    if (device_note(self->device, status, &problem)) {
        self->synced = ticket;
    } else if (is_well(outcome)) {
        *outcome = problem;
    }
}

static void release_staging(lane *self) {
    served_device *device = self->device;
    if (self->pinned) {
        device_enter(device);
        device->pinning.unpin(device->handle, self->staging);
        (void)device_leave(device, TY_OK, NULL);
    }
    free(self->staging);
    self->staging = NULL;
    self->staging_bytes = 0;
    self->pinned = false;
}

char *lane_stage(lane *self, uint64_t bytes, ty_error *outcome) {
    served_device *device = self->device;
    if (self->staging != NULL && bytes <= self->staging_bytes) {
        return self->staging;
    }
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = page;
    while (size < bytes) {
        size *= 2;
    }
    release_staging(self);
    self->staging = aligned_alloc(page, size);
    if (self->staging == NULL) {
        device_note(device,
                    ty_fail(outcome, TY_OUT_OF_MEMORY, "no host memory to stage %s",
                            ty_bytes_text(size).text),
                    outcome);
        return NULL;
    }
    self->staging_bytes = size;
    if (!device->host_memory && device->pinning.pin != NULL && device->pinning.unpin != NULL) {
        ty_error ignored = {0};
        self->pinned = ON_DEVICE(
            device, &ignored, device->pinning.pin(device->handle, self->staging, size, &ignored));
    }
    return self->staging;
}

void lane_copy(lane *self, bool to_device, void *host, ty_address address, uint64_t bytes,
               ty_error *outcome) {
    served_device *device = self->device;
    if (!is_well(outcome) || bytes == 0) {
        return;
    }
    if (device->host_memory) {
        void *own = ty_address_pointer(address);
        net_unlock(device_net(device));
        memcpy(to_device ? own : host, to_device ? host : own, (size_t)bytes);
        net_lock(device_net(device));
        return;
    }
    ty_copy copy = {.struct_size = sizeof copy,
                    .direction = to_device ? TY_COPY_TO_DEVICE : TY_COPY_TO_HOST,
                    .host = host,
                    .device = address,
                    .bytes = bytes};
    uint64_t ticket = 0;
    if (ON_DEVICE(device, outcome, device->calls.copy(self->stream, &copy, &ticket, outcome))) {
        self->last = ticket;
    }
}

/* A move in hand, whose segment i uses half i % 2 of the staging memory. */
typedef struct move {
    lane *own;
    route way;
    bool sends;
    ty_address address;
    uint64_t bytes;
    ty_error *outcome;
    transfer halves[2];
} move;

static void start_segment(move *now, uint64_t index) {
    transfer *half = &now->halves[index % 2];
    *half = (transfer){
        .number = now->way.first + index,
        .rank = now->way.rank,
        .data = is_well(now->outcome) ? now->own->staging + index % 2 * SEGMENT_BYTES : NULL,
        .bytes = part_bytes(now->bytes, index, SEGMENT_BYTES),
        .outcome = now->outcome,
    };
    transfer_start(device_net(now->own->device), half, now->sends);
}

static void copy_segment(move *now, uint64_t index) {
    if (is_well(now->outcome)) {
        ty_address address = {now->address.buffer, now->address.offset + index * SEGMENT_BYTES};
        lane_copy(now->own, !now->sends, now->own->staging + index % 2 * SEGMENT_BYTES, address,
                  part_bytes(now->bytes, index, SEGMENT_BYTES), now->outcome);
        lane_sync(now->own, now->outcome);
    }
}

void lane_move(lane *self, route way, bool sends, ty_address address, uint64_t bytes,
               ty_error *outcome) {
    network *net = device_net(self->device);
    if (self->device->host_memory || bytes == 0 || !is_well(outcome)) {
        void *data = is_well(outcome) && bytes != 0 ? ty_address_pointer(address) : NULL;
        transfer_all(net, way, sends, data, bytes, outcome);
        return;
    }
    uint64_t count = segment_count(bytes);
    (void)lane_stage(self, count > 1 ? UINT64_C(2) * SEGMENT_BYTES : bytes, outcome);
    move now = {self, way, sends, address, bytes, outcome, {{0}}};
    for (uint64_t i = 0; i < count + 2; i++) {
        if (i >= 2 && !net_await_flag(net, &now.halves[i % 2].done)) {
            (void)net_status(net, outcome);
            return;
        }
        if (sends ? i < count : i >= 2) {
            copy_segment(&now, sends ? i : i - 2);
        }
        if (i < count) {
            start_segment(&now, i);
        }
    }
}

void lane_release(lane *self) {
    served_device *device = self->device;
    ty_error ignored = {0};
    lane_sync(self, &ignored);
    release_staging(self);
    if (self->stream != NULL) {
        device_enter(device);
        device->calls.stream_release(device->handle, self->stream);
        (void)device_leave(device, TY_OK, NULL);
    }
    *self = (lane){.device = device};
}
