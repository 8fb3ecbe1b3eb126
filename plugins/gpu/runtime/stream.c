/* Streams, their tickets and timestamps, and their ties to the program's own streams. */
#include "runtime.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <tensoryard/system.h>
#include <time.h>

/* Ticket t is the event t % RING. An event is recorded again only when it is complete, so a ticket
   that has left the ring needs no event. */
enum { RING = 1024 };

typedef struct ticket_times {
    gpu_event *begin, *end;
} ticket_times;

struct ty_stream {
    ty_device *device;
    gpu_queue *queue;
    gpu_event *events[RING];
    gpu_event *handover; /* between this stream and the program's own */
    _Atomic uint64_t issued;
    _Atomic uint64_t retired; /* every ticket up to this one is complete */

    /* While timing: an event with its time on the host's clock, and the tickets since. */
    bool is_timing;
    gpu_event *origin;
    uint64_t origin_time, first_timed;
    ticket_times *times;
    size_t time_count, time_capacity;
};

ty_status gpu_api_stream_create(ty_device *device, ty_stream **out_stream, ty_error *error) {
    ty_stream *stream = calloc(1, sizeof *stream);
    if (stream == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a stream");
    }
    gpu_visit visit;
    ty_status status = gpu_enter(device, &visit, error);
    if (status == TY_OK) {
        status = device->vendor->queue_create(device, &stream->queue, error);
        gpu_leave(&visit);
    }
    if (status != TY_OK) {
        free(stream);
        return status;
    }
    stream->device = device;
    device->counters.streams++;
    *out_stream = stream;
    return TY_OK;
}

static void destroy_event(const ty_stream *stream, gpu_event **event) {
    if (*event != NULL) {
        stream->device->vendor->event_destroy(stream->device, *event);
        *event = NULL;
    }
}

static void forget_times(ty_stream *stream) {
    for (size_t index = 0; index < stream->time_count; index++) {
        destroy_event(stream, &stream->times[index].begin);
        destroy_event(stream, &stream->times[index].end);
    }
    destroy_event(stream, &stream->origin);
    stream->time_count = 0;
}

void gpu_api_stream_release(ty_device *device, ty_stream *stream) {
    gpu_visit visit;
    gpu_enter(device, &visit, NULL);
    forget_times(stream);
    for (size_t index = 0; index < RING; index++) {
        destroy_event(stream, &stream->events[index]);
    }
    destroy_event(stream, &stream->handover);
    device->vendor->queue_destroy(device, stream->queue);
    gpu_leave(&visit);
    device->counters.streams--;
    free(stream->times);
    free(stream);
}

static ty_status record(const ty_stream *stream, gpu_event **event, bool is_timed,
                        ty_error *error) {
    const ty_device *device = stream->device;
    if (*event == NULL) {
        TY_TRY(device->vendor->event_create(device, is_timed, event, error));
    }
    return device->vendor->event_record(device, *event, stream->queue, error);
}

/* The entry for the next ticket, which an attempt that failed may have left. */
static ty_status find_times(ty_stream *stream, ticket_times **out_times, ty_error *error) {
    size_t index = stream->issued + 1 - stream->first_timed;
    if (index == stream->time_capacity) {
        size_t capacity = 2 * index + 64;
        ticket_times *times = realloc(stream->times, capacity * sizeof *times);
        if (times == NULL) {
            return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for %zu timestamps",
                           capacity);
        }
        stream->times = times;
        stream->time_capacity = capacity;
    }
    if (index == stream->time_count) {
        stream->times[stream->time_count++] = (ticket_times){0};
    }
    *out_times = &stream->times[index];
    return TY_OK;
}

static ty_status enqueue(ty_stream *stream, gpu_work work, const void *argument, ty_error *error) {
    uint64_t ticket = stream->issued + 1;
    gpu_event **event = &stream->events[ticket % RING];
    if (ticket > RING) {
        TY_TRY(stream->device->vendor->event_wait(stream->device, *event, error));
        stream->retired = ticket - RING;
    }
    ticket_times *times = NULL;
    if (stream->is_timing) {
        TY_TRY(find_times(stream, &times, error));
        TY_TRY(record(stream, &times->begin, true, error));
    }
    ty_status status = work(stream->device, stream->queue, argument, error);
    if (status == TY_OK && times != NULL) {
        status = record(stream, &times->end, true, error);
    }
    if (status == TY_OK) {
        status = record(stream, event, false, error);
    }
    if (status != TY_OK) {
        /* No ticket covers the part that was enqueued, so it must not outlive this call. */
        stream->device->vendor->queue_drain(stream->device, stream->queue);
        return status;
    }
    stream->issued = ticket;
    return TY_OK;
}

ty_status gpu_enqueue(ty_stream *stream, gpu_work work, const void *argument, uint64_t *out_ticket,
                      ty_error *error) {
    gpu_visit visit;
    TY_TRY(gpu_enter(stream->device, &visit, error));
    ty_status status = enqueue(stream, work, argument, error);
    gpu_leave(&visit);
    if (status == TY_OK) {
        *out_ticket = stream->issued;
    }
    return status;
}

/* Gives NULL for a ticket that is known to be complete. */
static ty_status find_event(const ty_stream *stream, uint64_t ticket, gpu_event **out_event,
                            ty_error *error) {
    uint64_t issued = stream->issued;
    if (ticket > issued) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "ticket %" PRIu64 " has not been given out; the last is %" PRIu64, ticket,
                       issued);
    }
    *out_event = ticket > stream->retired ? stream->events[ticket % RING] : NULL;
    return TY_OK;
}

ty_status gpu_api_stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket,
                              ty_error *error) {
    const ty_device *device = stream->device;
    gpu_event *event = NULL;
    TY_TRY(find_event(other, ticket, &event, error));
    if (event == NULL || stream == other) {
        return TY_OK;
    }
    gpu_visit visit;
    TY_TRY(gpu_enter(device, &visit, error));
    ty_status status = device->vendor->queue_wait(device, stream->queue, event, error);
    gpu_leave(&visit);
    return status;
}

/* A wait keeps what its event stood for at the time, so one event serves them all. */
static ty_status hand_over(ty_stream *stream, gpu_queue *from, gpu_queue *to, ty_error *error) {
    const ty_device *device = stream->device;
    if (stream->handover == NULL) {
        TY_TRY(device->vendor->event_create(device, false, &stream->handover, error));
    }
    ty_status status = device->vendor->event_record(device, stream->handover, from, error);
    if (status == TY_OK) {
        status = device->vendor->queue_wait(device, to, stream->handover, error);
    }
    if (status != TY_OK) {
        ty_error_prefix(error, "using the program's stream, which must be on this GPU");
    }
    return status;
}

typedef struct native_wait {
    ty_stream *stream;
    gpu_queue *native;
} native_wait;

static ty_status await_native(ty_device *device, gpu_queue *queue, const void *argument,
                              ty_error *error) {
    const native_wait *wait = argument;
    (void)device;
    return hand_over(wait->stream, wait->native, queue, error);
}

ty_status gpu_api_wait_for_native(ty_stream *stream, void *native, uint64_t *out_ticket,
                                  ty_error *error) {
    return gpu_enqueue(stream, await_native, &(native_wait){stream, native}, out_ticket, error);
}

ty_status gpu_api_signal_native(ty_stream *stream, void *native, ty_error *error) {
    gpu_visit visit;
    TY_TRY(gpu_enter(stream->device, &visit, error));
    ty_status status = hand_over(stream, stream->queue, native, error);
    gpu_leave(&visit);
    return status;
}

/* The driver has no wait with a time limit. This spins briefly, then sleeps between looks. */
static ty_status poll_event(const ty_stream *stream, gpu_event *event, uint64_t ticket,
                            uint64_t timeout, ty_error *error) {
    enum { SPIN = 2000000, NAP = 50000 };
    uint64_t start = ty_now();
    while (ticket > stream->retired) {
        bool is_complete = false;
        TY_TRY(stream->device->vendor->event_query(stream->device, event, &is_complete, error));
        if (is_complete) {
            break;
        }
        uint64_t waited = ty_now() - start;
        if (waited >= timeout) {
            return ty_fail(error, TY_TIMED_OUT, "ticket %" PRIu64 " was not complete after %.3g s",
                           ticket, (double)timeout * 1e-9);
        }
        if (waited > SPIN) {
            nanosleep(&(struct timespec){.tv_nsec = NAP}, NULL);
        }
    }
    return TY_OK;
}

ty_status gpu_api_stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                              ty_error *error) {
    gpu_event *event = NULL;
    TY_TRY(find_event(stream, ticket, &event, error));
    if (event == NULL) {
        return TY_OK;
    }
    gpu_visit visit;
    TY_TRY(gpu_enter(stream->device, &visit, error));
    ty_status status = timeout == TY_FOREVER
                           ? stream->device->vendor->event_wait(stream->device, event, error)
                           : poll_event(stream, event, ticket, timeout, error);
    gpu_leave(&visit);
    return status;
}

bool gpu_stream_is_busy(ty_stream *stream) {
    return gpu_api_stream_sync(stream, stream->issued, 0, NULL) == TY_TIMED_OUT;
}

/* The origin's time is read before it is recorded, so no work seems to end after it was seen to. */
static ty_status start_timing(ty_stream *stream, ty_error *error) {
    forget_times(stream);
    stream->first_timed = stream->issued + 1;
    for (int pass = 0; pass < 2; pass++) {
        stream->origin_time = ty_now();
        TY_TRY(record(stream, &stream->origin, true, error));
        TY_TRY(stream->device->vendor->event_wait(stream->device, stream->origin, error));
    }
    stream->is_timing = true;
    return TY_OK;
}

ty_status gpu_api_enable_times(ty_stream *stream, uint32_t enabled, ty_error *error) {
    stream->is_timing = false;
    if (enabled == 0) {
        return TY_OK;
    }
    gpu_visit visit;
    TY_TRY(gpu_enter(stream->device, &visit, error));
    ty_status status = start_timing(stream, error);
    gpu_leave(&visit);
    return status;
}

ty_status gpu_api_read_times(ty_stream *stream, uint64_t ticket, uint64_t *out_begin,
                             uint64_t *out_end, ty_error *error) {
    if (ticket < stream->first_timed || ticket > stream->issued ||
        ticket - stream->first_timed >= stream->time_count) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ticket %" PRIu64 " was not timed", ticket);
    }
    const ty_device *device = stream->device;
    const ticket_times *times = &stream->times[ticket - stream->first_timed];
    /* The duration is read by itself: as a difference, it would lose digits far from the origin. */
    float begin_ms = 0;
    float duration_ms = 0;
    gpu_visit visit;
    TY_TRY(gpu_enter(stream->device, &visit, error));
    ty_status status =
        device->vendor->time_between(device, stream->origin, times->begin, &begin_ms, error);
    if (status == TY_OK) {
        status =
            device->vendor->time_between(device, times->begin, times->end, &duration_ms, error);
    }
    gpu_leave(&visit);
    *out_begin = stream->origin_time + (uint64_t)(begin_ms * 1e6);
    *out_end = *out_begin + (uint64_t)(duration_ms * 1e6);
    return status;
}
