#include "rig.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool rig_good(const rig *self) {
    return self->found->verdict == NOT_RUN;
}

bool rig_call(rig *self, const char *call, ty_status status) {
    self->tested->spoiled |= status != TY_OK;
    return finding_call(self->found, self->broken, call, status, &self->error);
}

uint64_t rig_promised_bytes(const subject *tested, uint64_t most) {
    const ty_device_description *described = &tested->description;
    const uint64_t limits[] = {described->max_allocation, described->available / 2,
                               (described->memory - described->driver_bytes) / 2};
    for (size_t i = 0; i < TY_COUNT(limits); i++) {
        most = limits[i] != 0 && limits[i] < most ? limits[i] : most;
    }
    return most;
}

bool rig_open(rig *self, subject *tested, finding *found, requirement broken, uint32_t streams,
              uint64_t buffer_bytes) {
    *self = (rig){.tested = tested, .found = found, .broken = broken};
    uint32_t most_streams = tested->description.max_streams;
    if ((most_streams != 0 && streams > most_streams) ||
        rig_promised_bytes(tested, buffer_bytes) < buffer_bytes) {
        return finding_unsupported(found, "the device has too few streams or too little memory");
    }
    self->sent = aligned_alloc((size_t)sysconf(_SC_PAGESIZE), (size_t)2 * RIG_BYTES);
    if (self->sent == NULL) {
        return finding_unsupported(found, "the host has no memory for this check");
    }
    self->received = memset(self->sent + RIG_BYTES, 0, RIG_BYTES);
    for (uint32_t i = 0, state = 1; i < RIG_BYTES; i++) {
        state = state * 1664525 + 1013904223;
        self->sent[i] = (uint8_t)(state >> 24);
    }
    const ty_device_api *api = tested->api;
    if (tested->stream != NULL) {
        api->stream_release(tested->device, tested->stream);
        tested->stream = NULL;
    }
    while (self->stream_count < streams &&
           rig_call(self, "stream_create",
                    api->stream_create(tested->device, &self->streams[self->stream_count],
                                       &self->error))) {
        self->stream_count++;
    }
    return rig_good(self) &&
           rig_call(self, "allocate",
                    api->allocate(tested->device, buffer_bytes, &self->buffer, &self->error));
}

bool rig_close(rig *self) {
    subject *tested = self->tested;
    /* After a failure, work may still be pending on the buffers. */
    tested->spoiled |= self->found->verdict == FAILED;
    if (tested->spoiled) {
        return false;
    }
    for (uint32_t i = 0; i < self->stream_count; i++) {
        tested->api->stream_release(tested->device, self->streams[i]);
    }
    if (self->buffer != NULL) {
        tested->api->release(tested->device, self->buffer);
    }
    free(self->sent);
    return rig_good(self);
}

bool rig_copy(rig *self, uint32_t stream, uint32_t direction, size_t host, uint64_t device,
              uint64_t bytes) {
    uint64_t ticket = 0;
    if (!rig_good(self)) {
        return false;
    }
    uint8_t *memory = direction == TY_COPY_TO_DEVICE ? self->sent : self->received;
    ty_copy copy = {sizeof copy, direction, memory + host, {self->buffer, device}, bytes};
    if (!rig_call(self, "copy",
                  self->tested->api->copy(self->streams[stream], &copy, &ticket, &self->error))) {
        return false;
    }
    return ticket == ++self->tickets[stream] ||
           finding_fail(self->found, REQUIRE_STREAMS,
                        "copy number %llu of a stream got ticket %llu",
                        (unsigned long long)self->tickets[stream], (unsigned long long)ticket);
}

bool rig_sync(rig *self, uint32_t stream) {
    return rig_good(self) &&
           rig_call(self, "stream_sync",
                    self->tested->api->stream_sync(self->streams[stream], self->tickets[stream],
                                                   TY_FOREVER, &self->error));
}

bool rig_expect(rig *self, size_t received, size_t sent, size_t bytes, const char *what) {
    if (!rig_good(self)) {
        return false;
    }
    for (size_t i = 0; i < bytes; i++) {
        if (self->received[received + i] != self->sent[sent + i]) {
            return finding_fail(self->found, self->broken, "%s: byte %zu of %zu is wrong", what, i,
                                bytes);
        }
    }
    return true;
}
