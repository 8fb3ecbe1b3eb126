/* When a stream's tickets ran. A submission has its plugin's own times, where it keeps any. Other
   work is timed from the end of the ticket before it, or from when the worker took it up. */
#include "server/server.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct ticket_times {
    uint64_t begin;
    uint64_t end;
    uint64_t lane_ticket; /* or 0 */
} ticket_times;

static ticket_times *times_of(const served_stream *stream, uint64_t ticket) {
    bool timed = ticket >= stream->first_timed && ticket - stream->first_timed < stream->time_count;
    return timed ? &stream->times[ticket - stream->first_timed] : NULL;
}

typedef struct awaited {
    const served_stream *stream;
    uint64_t ticket;
} awaited;

static bool is_complete(const void *argument) {
    const awaited *wanted = argument;
    return wanted->stream->completed >= wanted->ticket;
}

/* Rank 0 may have a download in hand a moment before its ticket is counted here. */
static bool await_ticket(const served_stream *stream, uint64_t ticket) {
    return ticket <= stream->accepted && net_await(device_net(stream->lane.device), is_complete,
                                                   &(awaited){stream, ticket}, TY_FOREVER);
}

void times_enable(served_stream *stream, bool enabled) {
    served_device *device = stream->lane.device;
    if (!await_ticket(stream, stream->accepted)) {
        return;
    }
    stream->timing = enabled;
    if (enabled) {
        stream->first_timed = stream->issued + 1;
        stream->time_count = 0;
    }
    if (device->timestamps.enable != NULL && device->timestamps.read != NULL) {
        ty_error ignored = {0};
        stream->lane_timing = ON_DEVICE(
            device, &ignored, device->timestamps.enable(stream->lane.stream, enabled, &ignored));
    }
}

void times_begin(served_stream *stream) {
    if (stream->timing && stream->time_count == stream->time_capacity) {
        size_t capacity = 2 * stream->time_capacity + 64;
        ticket_times *grown = realloc(stream->times, capacity * sizeof *grown);
        stream->timing = grown != NULL;
        stream->times = grown != NULL ? grown : stream->times;
        stream->time_capacity = grown != NULL ? capacity : stream->time_capacity;
    }
    if (stream->timing) {
        stream->times[stream->time_count++] = (ticket_times){.begin = ty_now()};
    }
}

void times_link(served_stream *stream, uint64_t ticket, uint64_t lane_ticket) {
    ticket_times *times = times_of(stream, ticket);
    if (times != NULL) {
        times->lane_ticket = lane_ticket;
    }
}

void times_end(served_stream *stream, uint64_t ticket) {
    ticket_times *times = times_of(stream, ticket);
    const ticket_times *before = times_of(stream, ticket - 1);
    if (times != NULL) {
        times->begin = before != NULL && before->end > times->begin ? before->end : times->begin;
        times->end = ty_now();
    }
}

void times_read(served_stream *stream, uint64_t ticket, wire_writer *results, ty_error *outcome) {
    served_device *device = stream->lane.device;
    const ticket_times *kept = await_ticket(stream, ticket) ? times_of(stream, ticket) : NULL;
    if (kept == NULL) {
        device_note(
            device,
            ty_fail(outcome, TY_NOT_FOUND, "no times were kept for ticket %" PRIu64, ticket),
            outcome);
        return;
    }
    ticket_times times = *kept;
    if (stream->lane_timing && times.lane_ticket != 0) {
        (void)ON_DEVICE(device, outcome,
                        device->timestamps.read(stream->lane.stream, times.lane_ticket,
                                                &times.begin, &times.end, outcome));
    }
    wire_put_u64(results, times.begin);
    wire_put_u64(results, times.end);
}
