#include "run/driver.h"

#include "run/host.h"

#include <stdlib.h>
#include <string.h>

/* Default mutexes need no destruction, and making one cannot fail. */
#define UNLOCKED PTHREAD_MUTEX_INITIALIZER

static ty_driver host_driver = {
    .name = "host",
    .backend = &ty_host_backend,
    .host_memory = true,
    .concurrent = true,
    .calls = UNLOCKED,
    .lock = UNLOCKED,
    .capacity = UINT64_MAX,
    .shared = {.loading = UNLOCKED, .lock = UNLOCKED},
};

static uint64_t less(uint64_t bytes, uint64_t taken) {
    return bytes > taken ? bytes - taken : 0;
}

/* `available` leaves out our own buffers and, once the device is open, the driver's reserve. */
static void set_capacity(ty_driver *driver, uint64_t available) {
    const ty_device_description *description = &driver->device->description;
    uint64_t capacity = UINT64_MAX;
    if (description->memory != 0) {
        capacity = less(description->memory, description->reserved);
    }
    if (available != 0) {
        uint64_t reachable =
            driver->holders != 0 ? available : less(available, description->reserved);
        if (reachable < less(capacity, driver->allocated)) {
            capacity = reachable + driver->allocated;
        }
    }
    driver->capacity = capacity;
}

ty_status ty_driver_create(ty_core_device *device, ty_error *error) {
    ty_driver *driver = malloc(sizeof *driver);
    if (driver == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while listing %s",
                       device->name);
    }
    *driver = (ty_driver){
        .name = device->name,
        .device = device,
        .backend = device->backend,
        .host_memory = (device->description.flags & TY_DEVICE_HOST_MEMORY) != 0,
        .concurrent = (device->description.flags & TY_DEVICE_CONCURRENT) != 0,
        .calls = UNLOCKED,
        .lock = UNLOCKED,
        .shared = {.loading = UNLOCKED, .lock = UNLOCKED},
    };
    set_capacity(driver, device->description.available);
    device->driver = driver;
    return TY_OK;
}

void ty_driver_destroy(ty_core_device *device) {
    ty_driver *driver = device->driver;
    if (driver == NULL) {
        return;
    }
    while (driver->shared.links != NULL) {
        ty_link *link = driver->shared.links;
        driver->shared.links = link->next;
        free(link);
    }
    free(driver);
    device->driver = NULL;
}

ty_driver *ty_driver_of(const ty_core_device *device) {
    return device != NULL ? device->driver : &host_driver;
}

bool ty_driver_is_lost(const ty_driver *driver) {
    return driver->device != NULL && atomic_load(&driver->device->lost);
}

/* Passes on a plugin's status, naming the device in its error. */
static ty_status outcome(ty_driver *driver, ty_status status, const char *doing, ty_error *error) {
    if (status == TY_OK) {
        return TY_OK;
    }
    error->status = status;
    error->message[sizeof error->message - 1] = '\0';
    if (status == TY_DEVICE_LOST && driver->device != NULL) {
        atomic_store(&driver->device->lost, true);
        ty_error_prefix(error, "%s was lost while %s", driver->name, doing);
    } else {
        ty_error_prefix(error, "%s, while %s", driver->name, doing);
    }
    return status;
}

static void begin_call(ty_driver *driver) {
    if (!driver->concurrent) {
        pthread_mutex_lock(&driver->calls);
    }
}

static void end_call(ty_driver *driver) {
    if (!driver->concurrent) {
        pthread_mutex_unlock(&driver->calls);
    }
}

static ty_status hold(ty_driver *driver, ty_error *error) {
    if (ty_driver_is_lost(driver)) {
        return ty_fail(error, TY_DEVICE_LOST, "%s is lost", driver->name);
    }
    ty_status status = TY_OK;
    pthread_mutex_lock(&driver->lock);
    if (driver->holders == 0 && driver->device != NULL) {
        const ty_backend *backend = driver->backend;
        status = backend->api.open(backend->plugin, driver->device->index, &driver->handle, error);
    }
    if (status == TY_OK) {
        driver->holders++;
    }
    pthread_mutex_unlock(&driver->lock);
    return outcome(driver, status, "opening", error);
}

static void let_go(ty_driver *driver) {
    pthread_mutex_lock(&driver->lock);
    driver->holders--;
    if (driver->holders == 0 && driver->device != NULL) {
        driver->backend->device_api.close(driver->handle);
        driver->handle = NULL;
    }
    pthread_mutex_unlock(&driver->lock);
}

/* ---- Memory ---- */

static uint64_t room_locked(ty_driver *driver, bool refresh) {
    if (refresh && driver->device != NULL) {
        set_capacity(driver, ty_core_device_available(driver->device));
    }
    return driver->capacity == UINT64_MAX ? UINT64_MAX : less(driver->capacity, driver->allocated);
}

uint64_t ty_driver_room(ty_driver *driver) {
    pthread_mutex_lock(&driver->lock);
    uint64_t room = room_locked(driver, true);
    pthread_mutex_unlock(&driver->lock);
    return room;
}

static ty_status allocate_locked(ty_driver *driver, uint64_t bytes, ty_buffer **out_buffer,
                                 ty_error *error) {
    if (bytes > room_locked(driver, false) && bytes > room_locked(driver, true)) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "%s has no room for %s more: %s of %s is in use",
                       driver->name, ty_bytes_text(bytes).text,
                       ty_bytes_text(driver->allocated).text, ty_bytes_text(driver->capacity).text);
    }
    begin_call(driver);
    ty_status status =
        driver->backend->device_api.allocate(driver->handle, bytes, out_buffer, error);
    end_call(driver);
    if (status == TY_OK) {
        driver->allocated += bytes;
    }
    return outcome(driver, status, "allocating", error);
}

ty_status ty_driver_allocate(ty_driver *driver, uint64_t bytes, ty_buffer **out_buffer,
                             ty_error *error) {
    TY_TRY(hold(driver, error));
    pthread_mutex_lock(&driver->lock);
    ty_status status = allocate_locked(driver, bytes, out_buffer, error);
    pthread_mutex_unlock(&driver->lock);
    if (status != TY_OK) {
        *out_buffer = NULL;
        let_go(driver);
    }
    return status;
}

void ty_driver_release(ty_driver *driver, ty_buffer *buffer, uint64_t bytes) {
    if (buffer == NULL) {
        return;
    }
    pthread_mutex_lock(&driver->lock);
    begin_call(driver);
    driver->backend->device_api.release(driver->handle, buffer);
    end_call(driver);
    driver->allocated -= bytes;
    pthread_mutex_unlock(&driver->lock);
    let_go(driver);
}

bool ty_driver_pin(ty_driver *driver, ty_buffer *host_buffer, uint64_t bytes) {
    ty_error ignored;
    if (driver->backend->pinning.pin == NULL || hold(driver, &ignored) != TY_OK) {
        return false;
    }
    begin_call(driver);
    ty_status status =
        driver->backend->pinning.pin(driver->handle, host_buffer, ty_whole_pages(bytes), &ignored);
    end_call(driver);
    if (status != TY_OK) {
        let_go(driver);
    }
    return status == TY_OK;
}

void ty_driver_unpin(ty_driver *driver, ty_buffer *host_buffer) {
    begin_call(driver);
    driver->backend->pinning.unpin(driver->handle, host_buffer);
    end_call(driver);
    let_go(driver);
}

ty_status ty_driver_pack(ty_driver *driver, const ty_packing *packing, const ty_operand *source,
                         const void *data, void *target, ty_error *error) {
    if (driver->backend->packing.pack == NULL) {
        return ty_fail(error, TY_DEVICE_ERROR, "%s asks for packed weights, but cannot pack them",
                       driver->name);
    }
    TY_TRY(hold(driver, error));
    begin_call(driver);
    ty_status status =
        driver->backend->packing.pack(driver->handle, packing, source, data, target, error);
    end_call(driver);
    let_go(driver);
    return outcome(driver, status, "packing", error);
}

/* ---- Executables ---- */

ty_status ty_driver_prepare(ty_driver *driver, const ty_partition *partition,
                            ty_executable **out_executable, ty_error *error) {
    TY_TRY(hold(driver, error));
    begin_call(driver);
    ty_status status =
        driver->backend->device_api.prepare(driver->handle, partition, out_executable, error);
    end_call(driver);
    if (status != TY_OK) {
        *out_executable = NULL;
        let_go(driver);
    }
    return outcome(driver, status, "preparing", error);
}

void ty_driver_release_executable(ty_driver *driver, ty_executable *executable) {
    begin_call(driver);
    driver->backend->device_api.executable_release(driver->handle, executable);
    end_call(driver);
    let_go(driver);
}

uint32_t ty_driver_counters(ty_driver *driver, ty_counter *counters, uint32_t capacity) {
    uint32_t count = 0;
    pthread_mutex_lock(&driver->lock);
    if (driver->holders != 0 && driver->backend->counters.read != NULL) {
        begin_call(driver);
        count = driver->backend->counters.read(driver->handle, counters, capacity);
        end_call(driver);
    }
    pthread_mutex_unlock(&driver->lock);
    count = count < capacity ? count : capacity;
    for (uint32_t i = 0; i < count; i++) {
        counters[i].name[sizeof counters[i].name - 1] = '\0';
    }
    return count;
}

uint32_t ty_context_device_counters(ty_context *context, uint32_t index, ty_counter *counters,
                                    uint32_t capacity) {
    if (context == NULL || counters == NULL || index >= ty_context_device_count(context)) {
        return 0;
    }
    return ty_driver_counters(ty_context_device_at(context, index)->driver, counters, capacity);
}

/* ---- Queues ---- */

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
        .own_calls = UNLOCKED,
        .users = 1,
        .next = driver->queues,
    };
    begin_call(driver);
    ty_status status =
        driver->backend->device_api.stream_create(driver->handle, &queue->stream, error);
    end_call(driver);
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
    TY_TRY(hold(driver, error));
    pthread_mutex_lock(&driver->lock);
    ty_status status = create_queue_locked(driver, out_queue, error);
    pthread_mutex_unlock(&driver->lock);
    if (status != TY_OK) {
        let_go(driver);
    }
    return outcome(driver, status, "creating a stream", error);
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
        begin_call(driver);
        driver->backend->device_api.stream_release(driver->handle, queue->stream);
        end_call(driver);
        free(queue);
    }
    pthread_mutex_unlock(&driver->lock);
    let_go(driver);
}

/* Takes the queue's lock and, where a call also touches a peer, that device's too. */
static void begin_queue_call(ty_queue *queue, ty_driver *peer) {
    bool both = peer != NULL && peer != queue->driver;
    bool peer_first = both && peer->device->number < queue->driver->device->number;
    if (peer_first) {
        begin_call(peer);
    }
    pthread_mutex_lock(queue->calls);
    if (both && !peer_first) {
        begin_call(peer);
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
        end_call(peer);
    }
    return outcome(queue->driver, status, doing, error);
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
    return outcome(queues[failed]->driver, status, "exchanging", error);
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
    return outcome(queue->driver, status, "running", error);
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
