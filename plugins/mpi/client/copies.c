/* Rank 0's side of copies to and from its memory.

   The servers order streams among themselves, but data may still be in flight when they go on, and
   a small upload leaves at once. So a copy is held back while an earlier one uses the same host
   bytes, and one of the two writes them. */
#include "client/client.h"
#include "link/transfer.h"

#include <stdlib.h>

typedef struct host_copy {
    struct host_copy *next; /* the cluster lists them newest first */
    copy_request request;
    bool started;
    uint64_t unfinished; /* segments, and one more while they are being started */
    ty_error outcome;
    transfer segments[];
} host_copy;

static bool must_wait(const host_copy *copy) {
    const copy_request *own = &copy->request;
    for (const host_copy *earlier = copy->next; earlier != NULL; earlier = earlier->next) {
        const copy_request *other = &earlier->request;
        if (!(own->sends && other->sends) &&
            (uintptr_t)own->host < (uintptr_t)other->host + other->bytes &&
            (uintptr_t)other->host < (uintptr_t)own->host + own->bytes) {
            return true;
        }
    }
    return false;
}

/* What a server sends follows all earlier work on its stream. */
static void note_outcome(const host_copy *copy) {
    ty_stream *stream = copy->request.stream;
    uint64_t ticket = copy->request.ticket;
    if (copy->outcome.status == TY_OK) {
        stream->sound_until = ticket > stream->sound_until ? ticket : stream->sound_until;
    } else if (stream->failed_from == 0 || ticket < stream->failed_from) {
        stream->failed_from = ticket;
        stream->failure = copy->outcome;
    }
}

static void start(host_copy *copy);

/* Starting one may finish others, so the search begins again each time. */
static void start_held(cluster *all) {
    host_copy *copy = all->copies;
    while (copy != NULL && all->held_copies != 0) {
        if (copy->started || must_wait(copy)) {
            copy = copy->next;
            continue;
        }
        all->held_copies--;
        start(copy);
        copy = all->copies;
    }
}

static void finish_segment(void *argument) {
    host_copy *copy = argument;
    if (--copy->unfinished != 0) {
        return;
    }
    cluster *all = copy->request.stream->device->all;
    if (!copy->request.sends) {
        note_outcome(copy);
    }
    host_copy **link = &all->copies;
    while (*link != copy) {
        link = &(*link)->next;
    }
    *link = copy->next;
    free(copy->request.owned);
    free(copy);
    net_notify(all->net);
    start_held(all);
}

static void start(host_copy *copy) {
    const copy_request *request = &copy->request;
    const ty_device *device = request->stream->device;
    uint64_t count = segment_count(request->bytes);
    copy->started = true;
    copy->unfinished = count + 1;
    for (uint64_t i = 0; i < count; i++) {
        copy->segments[i] = (transfer){
            .number = request->route + i,
            .rank = client_rank(device),
            .data = i == 0 ? request->host : (char *)request->host + i * SEGMENT_BYTES,
            .bytes = part_bytes(request->bytes, i, SEGMENT_BYTES),
            .outcome = &copy->outcome,
            .finished = finish_segment,
            .user = copy,
        };
        transfer_start(device->all->net, &copy->segments[i], request->sends);
    }
    finish_segment(copy);
}

void copies_add(const copy_request *request) {
    ty_device *device = request->stream->device;
    cluster *all = device->all;
    host_copy *copy = net_has_failed(all->net)
                          ? NULL
                          : malloc(sizeof *copy + segment_count(request->bytes) * sizeof(transfer));
    if (copy == NULL) {
        net_check_memory(all->net, NULL);
        free(request->owned);
        return;
    }
    *copy = (host_copy){.next = all->copies, .request = *request};
    all->copies = copy;
    *(request->sends ? &device->sent_bytes : &device->received_bytes) += request->bytes;
    if (must_wait(copy)) {
        all->held_copies++;
    } else {
        start(copy);
    }
}

bool copies_will_tell(const ty_stream *stream, uint64_t ticket) {
    const host_copy *copy = stream->device->all->copies;
    while (copy != NULL && (copy->request.stream != stream || copy->request.ticket != ticket ||
                            copy->request.sends)) {
        copy = copy->next;
    }
    return copy != NULL;
}

bool copies_are_pending(const ty_stream *stream, uint64_t ticket) {
    const host_copy *copy = stream->device->all->copies;
    while (copy != NULL && (copy->request.stream != stream || copy->request.ticket > ticket)) {
        copy = copy->next;
    }
    return copy != NULL;
}

ty_status client_copy(ty_stream *stream, const ty_copy *copy, uint64_t *out_ticket,
                      ty_error *error) {
    if (copy->direction != TY_COPY_TO_DEVICE && copy->direction != TY_COPY_TO_HOST) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a copy cannot go in direction %u",
                       copy->direction);
    }
    TY_TRY(client_check_range(copy->device, copy->bytes, error));
    cluster *all = stream->device->all;
    net_lock(all->net);
    copy_request request = {
        .stream = stream,
        .route = cluster_take_numbers(all, segment_count(copy->bytes)),
        .sends = copy->direction == TY_COPY_TO_DEVICE,
        .host = copy->host,
        .bytes = copy->bytes,
    };
    wire_writer work = client_begin_work(stream, request.sends ? WORK_UPLOAD : WORK_DOWNLOAD);
    client_put_address(&work, copy->device);
    wire_put_u64(&work, copy->bytes);
    wire_put_u64(&work, request.route);
    *out_ticket = request.ticket = client_issue(stream, &work);
    copies_add(&request);
    if (all->copies != NULL) {
        net_kick(all->net);
    }
    return client_unlock(all, error);
}
