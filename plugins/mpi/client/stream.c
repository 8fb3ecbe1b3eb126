/* Remote streams. Work is sent and never acknowledged: both ends count the tickets. */
#include "client/client.h"

#include <inttypes.h>
#include <stdlib.h>

ty_status client_unlock(const cluster *all, ty_error *error) {
    ty_status status = net_status(all->net, error);
    net_unlock(all->net);
    return status;
}

ty_status client_stream_create(ty_device *device, ty_stream **out_stream, ty_error *error) {
    ty_stream *stream = malloc(sizeof *stream);
    if (stream == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a stream");
    }
    remote_call call;
    net_lock(device->all->net);
    *stream = (ty_stream){.device = device, .number = cluster_take_numbers(device->all, 1)};
    call_begin_on(&call, device->all, device->remote, CALL_STREAM_CREATE);
    wire_put_u64(&call.request, stream->number);
    ty_status status = call_finish(&call, error);
    net_unlock(device->all->net);
    if (status != TY_OK) {
        free(stream);
        return status;
    }
    *out_stream = stream;
    return TY_OK;
}

static bool has_no_copies(const void *stream) {
    return !copies_are_pending(stream, UINT64_MAX);
}

void client_stream_release(ty_device *device, ty_stream *stream) {
    network *net = device->all->net;
    net_lock(net);
    (void)net_await(net, has_no_copies, stream, TY_FOREVER);
    call_and_forget(device->all, device->remote, CALL_RELEASE, stream->number);
    net_unlock(net);
    free(stream);
}

/* ---- Work ---- */

wire_writer client_begin_work(const ty_stream *stream, uint32_t kind) {
    wire_writer work = wire_begin(kind);
    wire_put_u64(&work, stream->number);
    return work;
}

uint64_t client_issue(ty_stream *stream, wire_writer *work) {
    net_send(stream->device->all->net, client_rank(stream->device), work);
    return ++stream->issued;
}

ty_status client_submit(ty_stream *stream, ty_executable *executable,
                        const ty_submission *submission, uint64_t *out_ticket, ty_error *error) {
    wire_writer work = client_begin_work(stream, WORK_SUBMIT);
    wire_put_u64(&work, executable->number);
    wire_put_u32(&work, submission->scalar_count);
    wire_put(&work, submission->scalars, submission->scalar_count * sizeof *submission->scalars);
    for (uint32_t i = executable->fixed_slot_count; i < executable->slot_count; i++) {
        client_put_address(&work, submission->slots[i]);
    }
    net_lock(stream->device->all->net);
    *out_ticket = client_issue(stream, &work);
    return client_unlock(stream->device->all, error);
}

ty_status client_peer_copy(ty_stream *stream, const ty_address *target, ty_device *source_device,
                           const ty_address *source, uint64_t bytes, uint64_t *out_ticket,
                           ty_error *error) {
    TY_TRY(client_check_range(*target, bytes, error));
    TY_TRY(client_check_range(*source, bytes, error));
    cluster *all = stream->device->all;
    net_lock(all->net);
    wire_writer work = client_begin_work(stream, WORK_FETCH);
    client_put_address(&work, *target);
    wire_put_u64(&work, bytes);
    wire_put_u64(&work, cluster_take_numbers(all, segment_count(bytes)));
    wire_put_u32(&work, (uint32_t)client_rank(source_device));
    wire_put_u32(&work, source_device->remote->index);
    client_put_address(&work, *source);
    *out_ticket = client_issue(stream, &work);
    return client_unlock(all, error);
}

/* ---- Waiting ---- */

static ty_status check_ticket(const ty_stream *stream, uint64_t ticket, ty_error *error) {
    if (ticket > stream->issued) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the stream has no ticket %" PRIu64 " yet",
                       ticket);
    }
    return TY_OK;
}

uint64_t client_watch(const ty_stream *stream, uint64_t ticket, int rank) {
    cluster *all = stream->device->all;
    uint64_t number = cluster_take_numbers(all, 1);
    wire_writer watch = client_begin_work(stream, MESSAGE_WATCH);
    wire_put_u64(&watch, ticket);
    wire_put_u32(&watch, (uint32_t)rank);
    wire_put_u64(&watch, number);
    net_send(all->net, client_rank(stream->device), &watch);
    return number;
}

static void order_after(const ty_stream *stream, const ty_stream *other, uint64_t ticket) {
    int rank = client_rank(stream->device);
    bool is_near = rank == client_rank(other->device);
    wire_writer work = client_begin_work(stream, is_near ? WORK_FOLLOW : WORK_AWAIT);
    if (is_near) {
        wire_put_u64(&work, other->number);
        wire_put_u64(&work, ticket);
    } else {
        wire_put_u32(&work, (uint32_t)client_rank(other->device));
        wire_put_u64(&work, client_watch(other, ticket, rank));
    }
    net_send(stream->device->all->net, rank, &work);
}

ty_status client_stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket,
                             ty_error *error) {
    cluster *all = stream->device->all;
    net_lock(all->net);
    ty_status status = check_ticket(other, ticket, error);
    if (status == TY_OK && stream != other && ticket > other->sound_until) {
        order_after(stream, other, ticket);
    }
    return client_unlock(all, error) != TY_OK ? TY_DEVICE_LOST : status;
}

typedef struct awaited {
    ty_stream *stream;
    uint64_t ticket;
} awaited;

static bool has_failed(const awaited *wanted) {
    return wanted->stream->failed_from != 0 && wanted->ticket >= wanted->stream->failed_from;
}

static bool is_known(const awaited *wanted) {
    return wanted->ticket <= wanted->stream->sound_until || has_failed(wanted);
}

/* After a failure, later copies must not go on using the host's memory either. */
static bool is_over(const void *argument) {
    const awaited *wanted = argument;
    return is_known(wanted) &&
           !copies_are_pending(wanted->stream, has_failed(wanted) ? UINT64_MAX : wanted->ticket);
}

static ty_status sync_locked(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                             ty_error *error) {
    network *net = stream->device->all->net;
    TY_TRY(check_ticket(stream, ticket, error));
    awaited wanted = {stream, ticket};
    if (!is_known(&wanted) && !net_has_failed(net) && !copies_will_tell(stream, ticket)) {
        copies_add(&(copy_request){
            .stream = stream, .ticket = ticket, .route = client_watch(stream, ticket, 0)});
    }
    uint64_t now = ty_now();
    if (!net_await(net, is_over, &wanted,
                   timeout < TY_FOREVER - now ? now + timeout : TY_FOREVER)) {
        TY_TRY(net_status(net, error));
        return ty_fail(error, TY_TIMED_OUT, "ticket %" PRIu64 " is still pending on rank %d",
                       ticket, client_rank(stream->device));
    }
    return has_failed(&wanted)
               ? ty_fail(error, stream->failure.status, "%s", stream->failure.message)
               : TY_OK;
}

ty_status client_stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                             ty_error *error) {
    network *net = stream->device->all->net;
    net_lock(net);
    ty_status status = sync_locked(stream, ticket, timeout, error);
    net_unlock(net);
    return status;
}

/* ---- Timestamps ---- */

ty_status client_enable_times(ty_stream *stream, uint32_t enabled, ty_error *error) {
    ty_device *device = stream->device;
    remote_call call;
    net_lock(device->all->net);
    call_begin_on(&call, device->all, device->remote, CALL_TIMING);
    wire_put_u64(&call.request, stream->number);
    wire_put_u32(&call.request, enabled);
    ty_status status = call_finish(&call, error);
    net_unlock(device->all->net);
    return status;
}

ty_status client_read_times(ty_stream *stream, uint64_t ticket, uint64_t *out_begin,
                            uint64_t *out_end, ty_error *error) {
    ty_device *device = stream->device;
    remote_call call;
    net_lock(device->all->net);
    call_begin_on(&call, device->all, device->remote, CALL_TIMES);
    wire_put_u64(&call.request, stream->number);
    wire_put_u64(&call.request, ticket);
    ty_status status = call_wait(&call, error);
    if (status == TY_OK) {
        uint64_t offset = (uint64_t)device->remote->server->clock_offset;
        *out_begin = wire_get_u64(&call.reply->reader) - offset;
        *out_end = wire_get_u64(&call.reply->reader) - offset;
    }
    status = call_end(&call, status, error);
    net_unlock(device->all->net);
    return status;
}
