/* The wrappers around a device's streams. */
#include "run/driver_calls.h"

#include <stdlib.h>

/* The sound queue with the fewest users, now with one more; NULL if there is none. */
static ty_queue *share_queue(ty_driver *driver) {
    ty_queue *best = NULL;
    for (ty_queue *queue = driver->queues; queue != NULL; queue = queue->next) {
        if (!atomic_load(&queue->failed) && (best == NULL || queue->users < best->users)) {
            best = queue;
        }
    }
    if (best != NULL) {
        best->users++;
    }
    return best;
}

static ty_status create_queue_locked(ty_driver *driver, ty_queue **out_queue, ty_error *error) {
    ty_queue *queue = malloc(sizeof *queue);
    if (queue == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory");
    }
    *queue = (ty_queue){
        .driver = driver,
        .calls = driver->concurrent ? &queue->own_calls : &driver->calls,
        .own_calls = TY_UNLOCKED,
        .users = 1,
        .next = driver->queues,
    };
    ty_driver_begin_call(driver);
    ty_status status =
        driver->backend->device_api.stream_create(driver->handle, &queue->stream, error);
    ty_driver_end_call(driver);
    if (status != TY_OK) {
        free(queue);
        *out_queue = status == TY_OVER_LIMIT ? share_queue(driver) : NULL;
        return *out_queue != NULL ? TY_OK : status;
    }
    driver->queues = queue;
    *out_queue = queue;
    return TY_OK;
}

ty_status ty_queue_create(ty_driver *driver, ty_queue **out_queue, ty_error *error) {
    TY_TRY(ty_driver_hold(driver, error));
    pthread_mutex_lock(&driver->lock);
    ty_status status = create_queue_locked(driver, out_queue, error);
    pthread_mutex_unlock(&driver->lock);
    if (status != TY_OK) {
        ty_driver_unhold(driver);
    }
    return ty_driver_outcome(driver, status, "creating a stream", error);
}

void ty_queue_release(ty_queue *queue) {
    if (queue == NULL) {
        return;
    }
    ty_driver *driver = queue->driver;
    pthread_mutex_lock(&driver->lock);
    queue->users--;
    if (queue->users == 0) {
        ty_queue **link = &driver->queues;
        while (*link != queue) {
            link = &(*link)->next;
        }
        *link = queue->next;
        ty_driver_begin_call(driver);
        driver->backend->device_api.stream_release(driver->handle, queue->stream);
        ty_driver_end_call(driver);
        free(queue);
    }
    pthread_mutex_unlock(&driver->lock);
    ty_driver_unhold(driver);
}

/* Takes the queue's lock and, where a call also touches a peer, that device's too. */
static void begin_queue_call(ty_queue *queue, ty_driver *peer) {
    bool both = peer != NULL && peer != queue->driver;
    bool peer_first = both && peer->device->number < queue->driver->device->number;
    if (peer_first) {
        ty_driver_begin_call(peer);
    }
    pthread_mutex_lock(queue->calls);
    if (both && !peer_first) {
        ty_driver_begin_call(peer);
    }
}

/* `ticket` is what a successful call gave out, or NULL. */
static ty_status end_queue_call(ty_queue *queue, ty_driver *peer, ty_status status,
                                const uint64_t *ticket, const char *doing, ty_error *error) {
    if (status == TY_OK && ticket != NULL) {
        queue->last_ticket = *ticket;
    }
    pthread_mutex_unlock(queue->calls);
    if (peer != NULL && peer != queue->driver) {
        ty_driver_end_call(peer);
    }
    return ty_driver_outcome(queue->driver, status, doing, error);
}

ty_status ty_queue_submit(ty_queue *queue, ty_executable *executable,
                          const ty_submission *submission, uint64_t *out_ticket, ty_error *error) {
    begin_queue_call(queue, NULL);
    ty_status status = queue->driver->backend->device_api.submit(queue->stream, executable,
                                                                 submission, out_ticket, error);
    return end_queue_call(queue, NULL, status, out_ticket, "running", error);
}

ty_status ty_queue_copy(ty_queue *queue, uint32_t direction, void *host, ty_address device,
                        uint64_t bytes, uint64_t *out_ticket, ty_error *error) {
    ty_copy copy = {
        .struct_size = sizeof copy,
        .direction = direction,
        .host = host,
        .device = device,
        .bytes = bytes,
    };
    begin_queue_call(queue, NULL);
    ty_status status =
        queue->driver->backend->device_api.copy(queue->stream, &copy, out_ticket, error);
    return end_queue_call(queue, NULL, status, out_ticket, "copying", error);
}

ty_status ty_queue_copy_peer(ty_queue *queue, ty_address target, ty_driver *source_driver,
                             ty_address source, uint64_t bytes, uint64_t *out_ticket,
                             ty_error *error) {
    begin_queue_call(queue, source_driver);
    ty_status status = queue->driver->backend->peer.copy(
        queue->stream, &target, source_driver->handle, &source, bytes, out_ticket, error);
    return end_queue_call(queue, source_driver, status, out_ticket, "copying from a peer", error);
}

ty_status ty_queues_exchange(ty_queue *const *queues, const ty_exchange *exchange,
                             uint64_t *out_tickets, ty_error *error) {
    for (uint32_t i = 0; i < exchange->member_count; i++) {
        pthread_mutex_lock(queues[i]->calls);
    }
    uint32_t failed = 0;
    ty_status status =
        queues[0]->driver->backend->exchange.exchange(exchange, out_tickets, &failed, error);
    for (uint32_t i = 0; i < exchange->member_count; i++) {
        queues[i]->last_ticket = status == TY_OK ? out_tickets[i] : queues[i]->last_ticket;
        pthread_mutex_unlock(queues[i]->calls);
    }
    failed = failed < exchange->member_count ? failed : 0;
    return ty_driver_outcome(queues[failed]->driver, status, "exchanging", error);
}

ty_status ty_queue_wait(ty_queue *queue, ty_queue *other, uint64_t ticket, ty_error *error) {
    if (queue == other) {
        return TY_OK;
    }
    begin_queue_call(queue, other->driver);
    ty_status status =
        queue->driver->backend->device_api.stream_wait(queue->stream, other->stream, ticket, error);
    return end_queue_call(queue, other->driver, status, NULL, "ordering streams", error);
}

ty_status ty_queue_sync(ty_queue *queue, uint64_t ticket, uint64_t timeout, ty_error *error) {
    ty_status status =
        queue->driver->backend->device_api.stream_sync(queue->stream, ticket, timeout, error);
    if (status != TY_OK && status != TY_TIMED_OUT) {
        atomic_store(&queue->failed, true);
    }
    return ty_driver_outcome(queue->driver, status, "running", error);
}

ty_status ty_queue_drain(ty_queue *queue, ty_error *error) {
    pthread_mutex_lock(queue->calls);
    uint64_t ticket = queue->last_ticket;
    pthread_mutex_unlock(queue->calls);
    return ticket != 0 ? ty_queue_sync(queue, ticket, TY_FOREVER, error) : TY_OK;
}

ty_status ty_queue_copy_now(ty_queue *queue, uint32_t direction, void *host, ty_address device,
                            uint64_t bytes, ty_error *error) {
    uint64_t ticket = 0;
    TY_TRY(ty_queue_copy(queue, direction, host, device, bytes, &ticket, error));
    return ty_queue_sync(queue, ticket, TY_FOREVER, error);
}

ty_status ty_queue_pack_now(ty_queue *queue, const ty_packing *packing, const ty_operand *source,
                            const void *data, ty_address target, ty_error *error) {
    uint64_t ticket = 0;
    begin_queue_call(queue, NULL);
    ty_status status = queue->driver->backend->packing.upload(queue->stream, packing, source, data,
                                                              &target, &ticket, error);
    TY_TRY(end_queue_call(queue, NULL, status, &ticket, "packing", error));
    return ty_queue_sync(queue, ticket, TY_FOREVER, error);
}

bool ty_queue_keep_times(ty_queue *queue, bool enabled) {
    const ty_timestamps_extension *timestamps = &queue->driver->backend->timestamps;
    if (timestamps->enable == NULL) {
        return false;
    }
    ty_error ignored;
    pthread_mutex_lock(queue->calls);
    ty_status status = timestamps->enable(queue->stream, enabled, &ignored);
    pthread_mutex_unlock(queue->calls);
    return status == TY_OK;
}

bool ty_queue_read_times(ty_queue *queue, uint64_t ticket, uint64_t *out_begin, uint64_t *out_end) {
    const ty_timestamps_extension *timestamps = &queue->driver->backend->timestamps;
    if (timestamps->read == NULL) {
        return false;
    }
    ty_error ignored;
    pthread_mutex_lock(queue->calls);
    ty_status status = timestamps->read(queue->stream, ticket, out_begin, out_end, &ignored);
    pthread_mutex_unlock(queue->calls);
    return status == TY_OK;
}

ty_status ty_queue_wait_native(ty_queue *queue, void *native, uint64_t *out_ticket,
                               ty_error *error) {
    begin_queue_call(queue, NULL);
    ty_status status =
        queue->driver->backend->interop.wait(queue->stream, native, out_ticket, error);
    return end_queue_call(queue, NULL, status, out_ticket, "waiting for the caller's stream",
                          error);
}

ty_status ty_queue_signal_native(ty_queue *queue, void *native, ty_error *error) {
    begin_queue_call(queue, NULL);
    ty_status status = queue->driver->backend->interop.signal(queue->stream, native, error);
    return end_queue_call(queue, NULL, status, NULL, "signalling the caller's stream", error);
}
