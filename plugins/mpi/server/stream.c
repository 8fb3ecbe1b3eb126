/* A stream's tickets: completing them, telling other ranks, and ordering streams of one server. */
#include "server/server.h"

#include <stdlib.h>

/* A rank that waits to hear how a ticket ends. */
typedef struct watch {
    struct watch *next;
    uint64_t ticket;
    int rank;
    uint64_t transfer;
} watch;

static network *net_of(const served_stream *stream) {
    return device_net(stream->lane.device);
}

void stream_create(served_device *device, uint64_t number, ty_error *outcome) {
    served_stream *stream = calloc(1, sizeof *stream);
    if (!net_check_memory(device_net(device), stream) ||
        !ON_DEVICE(device, outcome,
                   device->calls.stream_create(device->handle, &stream->lane.stream, outcome))) {
        free(stream);
        return;
    }
    stream->lane.device = device;
    stream->worker = (worker){.handle = work_handle, .owner = stream};
    stream->issued_more = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    object_add(device, number, &stream->object, OBJECT_STREAM);
}

void stream_stop(served_stream *stream) {
    worker_stop(&stream->worker);
    if (stream->has_finisher) {
        stream->closing = true;
        pthread_cond_signal(&stream->issued_more);
        net_unlock(net_of(stream));
        pthread_join(stream->finisher, NULL);
        net_lock(net_of(stream));
        stream->has_finisher = false;
    }
}

void stream_release(served_stream *stream) {
    network *net = net_of(stream);
    while (stream->users != 0) {
        pthread_cond_wait(&net->changed, &net->lock);
    }
    lane_release(&stream->lane);
    while (stream->watches != NULL) {
        watch *next = stream->watches->next;
        free(stream->watches);
        stream->watches = next;
    }
    pthread_cond_destroy(&stream->issued_more);
    free(stream->times);
    free(stream);
}

/* ---- Completing ---- */

void stream_fail(served_stream *stream, uint64_t ticket, const ty_error *failure) {
    if (stream->failed_from == 0 || ticket < stream->failed_from) {
        stream->failed_from = ticket;
        stream->failure = *failure;
    }
}

/* NULL if the ticket has not failed. */
static const ty_error *failure_of(const served_stream *stream, uint64_t ticket) {
    return stream->failed_from != 0 && ticket >= stream->failed_from ? &stream->failure : NULL;
}

static void tell_watchers(served_stream *stream) {
    for (watch **link = &stream->watches; *link != NULL;) {
        watch *waiting = *link;
        if (waiting->ticket > stream->completed) {
            link = &waiting->next;
            continue;
        }
        transfer_signal(net_of(stream), waiting->rank, waiting->transfer,
                        failure_of(stream, waiting->ticket));
        *link = waiting->next;
        free(waiting);
    }
}

void stream_watch(served_stream *stream, net_message *message) {
    network *net = net_of(stream);
    wire_reader *reader = &message->reader;
    watch asked = {.next = stream->watches, .ticket = wire_get_u64(reader)};
    asked.rank = (int)wire_get_u32(reader);
    asked.transfer = wire_get_u64(reader);
    reader->failed |= asked.ticket > stream->accepted || asked.rank < 0 || asked.rank >= net->size;
    watch *kept = net_check_message(net, message) ? malloc(sizeof *kept) : NULL;
    if (net_check_memory(net, kept) && kept != NULL) {
        *kept = asked;
        stream->watches = kept;
        tell_watchers(stream);
    }
    free(message);
}

static void complete(served_stream *stream) {
    stream->completed++;
    times_end(stream, stream->completed);
    tell_watchers(stream);
    net_notify(net_of(stream));
}

/* Completes the oldest pending ticket, unless the time runs out. */
static void finish_next(served_stream *stream, uint64_t timeout) {
    lane *own = &stream->lane;
    uint64_t ticket = stream->completed + 1;
    uint64_t lane_ticket = stream->lane_tickets[ticket % PENDING_TICKETS];
    if (lane_ticket > own->synced) {
        ty_error problem = {0};
        net_unlock(net_of(stream));
        ty_status status =
            own->device->calls.stream_sync(own->stream, lane_ticket, timeout, &problem);
        net_lock(net_of(stream));
        if (stream->completed >= ticket || (status == TY_TIMED_OUT && timeout != TY_FOREVER)) {
            return;
        }
        if (!device_note(own->device, status, &problem)) {
            stream_fail(stream, ticket, &problem);
        } else if (lane_ticket > own->synced) {
            own->synced = lane_ticket;
        }
    }
    complete(stream);
}

static void *run_finisher(void *argument) {
    served_stream *stream = argument;
    network *net = net_of(stream);
    net_lock(net);
    while (stream->completed < stream->issued || !stream->closing) {
        if (stream->completed < stream->issued) {
            finish_next(stream, TY_FOREVER);
        } else {
            pthread_cond_wait(&stream->issued_more, &net->lock);
        }
    }
    net_unlock(net);
    return NULL;
}

/* ---- Ordering ---- */

typedef struct awaited {
    const server *owner;
    stream_point point;
} awaited;

/* Rank 0 releases a stream only when its work is over. */
static served_stream *stream_at(const awaited *wanted) {
    return object_find(wanted->owner, NULL, OBJECT_STREAM, wanted->point.stream);
}

static bool is_issued(const void *argument) {
    const awaited *wanted = argument;
    const served_stream *other = stream_at(wanted);
    return other == NULL || other->issued >= wanted->point.ticket;
}

static bool is_complete(const void *argument) {
    const awaited *wanted = argument;
    const served_stream *other = stream_at(wanted);
    return other == NULL || other->completed >= wanted->point.ticket;
}

void stream_inherit(ty_error *outcome) {
    outcome->status = outcome->status == TY_DEVICE_LOST ? TY_DEVICE_ERROR : outcome->status;
}

static void await_completion(served_stream *stream, stream_point point, ty_error *outcome) {
    awaited wanted = {stream->lane.device->owner, point};
    if (!net_await(net_of(stream), is_complete, &wanted, TY_FOREVER)) {
        (void)net_status(net_of(stream), outcome);
        return;
    }
    const served_stream *other = stream_at(&wanted);
    const ty_error *failure = other != NULL ? failure_of(other, point.ticket) : NULL;
    if (failure != NULL && is_well(outcome)) {
        *outcome = *failure;
        if (other->lane.device != stream->lane.device) {
            stream_inherit(outcome);
        }
    }
}

static bool has_loose_waits(served_stream *stream) {
    stream->loose_count = stream->loose_after == stream->lane.last ? stream->loose_count : 0;
    return stream->loose_count != 0;
}

void stream_drain(served_stream *stream, ty_error *outcome) {
    for (uint32_t i = 0; has_loose_waits(stream) && i < stream->loose_count; i++) {
        await_completion(stream, stream->loose_waits[i], outcome);
    }
    stream->loose_count = 0;
    lane_sync(&stream->lane, outcome);
}

/* The plugin orders the two where it can, so that this worker can go on feeding its device. */
void stream_follow(served_stream *stream, stream_point point, ty_error *outcome) {
    served_device *device = stream->lane.device;
    awaited wanted = {device->owner, point};
    if (!is_well(outcome) || !net_await(net_of(stream), is_issued, &wanted, TY_FOREVER)) {
        return;
    }
    served_stream *other = stream_at(&wanted);
    uint64_t lane_ticket = other != NULL ? other->lane_tickets[point.ticket % PENDING_TICKETS] : 0;
    if (other == NULL || other->completed >= point.ticket || other->failed_from != 0 ||
        lane_ticket == 0 || device->host_memory ||
        (has_loose_waits(stream) && stream->loose_count == MOST_LOOSE_WAITS) ||
        (other->lane.device != device && !device_is_linked(other->lane.device, device))) {
        await_completion(stream, point, outcome);
        return;
    }
    other->users++;
    device_enter_both(device, other->lane.device);
    ty_status status =
        device->calls.stream_wait(stream->lane.stream, other->lane.stream, lane_ticket, outcome);
    if (device_leave_both(device, other->lane.device, status, outcome)) {
        stream->loose_waits[stream->loose_count++] = point;
        stream->loose_after = stream->lane.last;
    }
    other->users--;
    net_notify(net_of(stream));
}

/* ---- Issuing ---- */

static bool has_room(const void *argument) {
    const served_stream *stream = argument;
    return stream->issued - stream->completed < PENDING_TICKETS - 1;
}

void stream_begin_ticket(served_stream *stream) {
    (void)net_await(net_of(stream), has_room, stream, TY_FOREVER);
    times_begin(stream);
}

void stream_end_ticket(served_stream *stream, bool is_submission, const ty_error *outcome) {
    network *net = net_of(stream);
    uint64_t ticket = ++stream->issued;
    stream->lane_tickets[ticket % PENDING_TICKETS] = stream->lane.last;
    if (!is_well(outcome)) {
        stream_fail(stream, ticket, outcome);
    } else if (is_submission) {
        times_link(stream, ticket, stream->lane.last);
    }
    net_notify(net);
    if (stream->completed + 1 == ticket &&
        (!stream->has_finisher || stream->lane.synced == stream->lane.last)) {
        finish_next(stream, 0);
    }
    if (stream->completed < ticket) {
        stream->has_finisher = stream->has_finisher ||
                               worker_start_thread(net, &stream->finisher, run_finisher, stream);
        pthread_cond_signal(&stream->issued_more);
    }
}
