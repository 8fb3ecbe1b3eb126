#include "run/driver_calls.h"

#include "run/host.h"

#include <stdlib.h>
#include <string.h>

static ty_driver host_driver = {
    .name = "host",
    .backend = &ty_host_backend,
    .host_memory = true,
    .concurrent = true,
    .calls = TY_UNLOCKED,
    .lock = TY_UNLOCKED,
    .capacity = UINT64_MAX,
    .shared = {.loading = TY_UNLOCKED, .lock = TY_UNLOCKED},
};

static uint64_t less(uint64_t bytes, uint64_t taken) {
    return bytes > taken ? bytes - taken : 0;
}

/* `available` leaves out our own buffers and, once the device is open, the driver's reserve. */
static void set_capacity(ty_driver *driver, uint64_t available) {
    const ty_device_description *description = &driver->device->description;
    uint64_t capacity = UINT64_MAX;
    if (description->memory != 0) {
        capacity = less(description->memory, description->driver_bytes);
    }
    if (available != 0) {
        uint64_t reachable =
            driver->holders != 0 ? available : less(available, description->driver_bytes);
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
        .calls = TY_UNLOCKED,
        .lock = TY_UNLOCKED,
        .shared = {.loading = TY_UNLOCKED, .lock = TY_UNLOCKED},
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

void ty_driver_reset_host(void) {
    host_driver.lock = (pthread_mutex_t)TY_UNLOCKED;
    host_driver.shared = (ty_shared){.loading = TY_UNLOCKED, .lock = TY_UNLOCKED};
    host_driver.queues = NULL;
}

ty_driver *ty_driver_of(const ty_core_device *device) {
    return device != NULL ? device->driver : &host_driver;
}

bool ty_driver_is_lost(const ty_driver *driver) {
    return driver->device != NULL && atomic_load(&driver->device->lost);
}

ty_status ty_driver_outcome(ty_driver *driver, ty_status status, const char *doing,
                            ty_error *error) {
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

void ty_driver_begin_call(ty_driver *driver) {
    if (!driver->concurrent) {
        pthread_mutex_lock(&driver->calls);
    }
}

void ty_driver_end_call(ty_driver *driver) {
    if (!driver->concurrent) {
        pthread_mutex_unlock(&driver->calls);
    }
}

ty_status ty_driver_hold(ty_driver *driver, ty_error *error) {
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
    return ty_driver_outcome(driver, status, "opening", error);
}

void ty_driver_unhold(ty_driver *driver) {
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

static ty_status check_room_locked(ty_driver *driver, uint64_t bytes, ty_error *error) {
    if (bytes > room_locked(driver, false) && bytes > room_locked(driver, true)) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "%s has no room for %s more: %s of %s is in use",
                       driver->name, ty_bytes_text(bytes).text,
                       ty_bytes_text(driver->allocated).text, ty_bytes_text(driver->capacity).text);
    }
    return TY_OK;
}

ty_status ty_driver_reserve(ty_driver *driver, uint64_t bytes, ty_error *error) {
    pthread_mutex_lock(&driver->lock);
    ty_status status = check_room_locked(driver, bytes, error);
    driver->allocated += status == TY_OK ? bytes : 0;
    pthread_mutex_unlock(&driver->lock);
    return status;
}

void ty_driver_unreserve(ty_driver *driver, uint64_t bytes) {
    pthread_mutex_lock(&driver->lock);
    driver->allocated -= bytes;
    pthread_mutex_unlock(&driver->lock);
}

static ty_status allocate_locked(ty_driver *driver, uint64_t bytes, ty_buffer **out_buffer,
                                 ty_error *error) {
    TY_TRY(check_room_locked(driver, bytes, error));
    ty_driver_begin_call(driver);
    ty_status status =
        driver->backend->device_api.allocate(driver->handle, bytes, out_buffer, error);
    ty_driver_end_call(driver);
    if (status == TY_OK) {
        driver->allocated += bytes;
    }
    return ty_driver_outcome(driver, status, "allocating", error);
}

ty_status ty_driver_allocate(ty_driver *driver, uint64_t bytes, ty_buffer **out_buffer,
                             ty_error *error) {
    TY_TRY(ty_driver_hold(driver, error));
    pthread_mutex_lock(&driver->lock);
    ty_status status = allocate_locked(driver, bytes, out_buffer, error);
    pthread_mutex_unlock(&driver->lock);
    if (status != TY_OK) {
        *out_buffer = NULL;
        ty_driver_unhold(driver);
    }
    return status;
}

void ty_driver_release(ty_driver *driver, ty_buffer *buffer, uint64_t bytes) {
    if (buffer == NULL) {
        return;
    }
    pthread_mutex_lock(&driver->lock);
    ty_driver_begin_call(driver);
    driver->backend->device_api.release(driver->handle, buffer);
    ty_driver_end_call(driver);
    driver->allocated -= bytes;
    pthread_mutex_unlock(&driver->lock);
    ty_driver_unhold(driver);
}

bool ty_driver_pin(ty_driver *driver, ty_buffer *host_buffer, uint64_t bytes) {
    ty_error ignored;
    if (driver->backend->pinning.pin == NULL || ty_driver_hold(driver, &ignored) != TY_OK) {
        return false;
    }
    ty_driver_begin_call(driver);
    ty_status status =
        driver->backend->pinning.pin(driver->handle, host_buffer, ty_whole_pages(bytes), &ignored);
    ty_driver_end_call(driver);
    if (status != TY_OK) {
        ty_driver_unhold(driver);
    }
    return status == TY_OK;
}

void ty_driver_unpin(ty_driver *driver, ty_buffer *host_buffer) {
    ty_driver_begin_call(driver);
    driver->backend->pinning.unpin(driver->handle, host_buffer);
    ty_driver_end_call(driver);
    ty_driver_unhold(driver);
}

ty_status ty_driver_pack(ty_driver *driver, const ty_packing *packing, const ty_operand *source,
                         const void *data, void *target, ty_error *error) {
    if (driver->backend->packing.pack == NULL) {
        return ty_fail(error, TY_DEVICE_ERROR, "%s asks for packed weights, but cannot pack them",
                       driver->name);
    }
    TY_TRY(ty_driver_hold(driver, error));
    ty_driver_begin_call(driver);
    ty_status status =
        driver->backend->packing.pack(driver->handle, packing, source, data, target, error);
    ty_driver_end_call(driver);
    ty_driver_unhold(driver);
    return ty_driver_outcome(driver, status, "packing", error);
}

/* ---- Sharing with the device's native API ---- */

uint32_t ty_driver_native_type(const ty_driver *driver, int32_t *out_ordinal) {
    const ty_backend *backend = driver->backend;
    return backend->interop.identify != NULL
               ? backend->interop.identify(backend->plugin, driver->device->index, out_ordinal)
               : 0;
}

ty_status ty_driver_check_interop(const ty_driver *driver, ty_error *error) {
    int32_t ordinal = 0;
    if (ty_driver_native_type(driver, &ordinal) == 0) {
        return ty_fail(error, TY_UNSUPPORTED,
                       "%s shares no memory or streams with the program's own use of the device",
                       driver->name);
    }
    return TY_OK;
}

ty_status ty_driver_borrow(ty_driver *driver, uint64_t address, uint64_t bytes,
                           ty_buffer **out_buffer, ty_error *error) {
    TY_TRY(ty_driver_hold(driver, error));
    ty_driver_begin_call(driver);
    ty_status status =
        driver->backend->interop.borrow(driver->handle, address, bytes, out_buffer, error);
    ty_driver_end_call(driver);
    if (status != TY_OK) {
        *out_buffer = NULL;
        ty_driver_unhold(driver);
    }
    return ty_driver_outcome(driver, status, "borrowing memory", error);
}

void ty_driver_let_go(ty_driver *driver, ty_buffer *buffer) {
    if (buffer != NULL) {
        ty_driver_begin_call(driver);
        driver->backend->interop.let_go(driver->handle, buffer);
        ty_driver_end_call(driver);
        ty_driver_unhold(driver);
    }
}

uint64_t ty_driver_address(ty_driver *driver, ty_buffer *buffer) {
    if (buffer == NULL || driver->host_memory) {
        return (uintptr_t)buffer;
    }
    ty_driver_begin_call(driver);
    uint64_t address = driver->backend->interop.address(driver->handle, buffer);
    ty_driver_end_call(driver);
    return address;
}

/* ---- Executables ---- */

ty_status ty_driver_prepare(ty_driver *driver, const ty_partition *partition,
                            ty_executable **out_executable, ty_error *error) {
    TY_TRY(ty_driver_hold(driver, error));
    ty_driver_begin_call(driver);
    ty_status status =
        driver->backend->device_api.prepare(driver->handle, partition, out_executable, error);
    ty_driver_end_call(driver);
    if (status != TY_OK) {
        *out_executable = NULL;
        ty_driver_unhold(driver);
    }
    return ty_driver_outcome(driver, status, "preparing", error);
}

void ty_driver_release_executable(ty_driver *driver, ty_executable *executable) {
    ty_driver_begin_call(driver);
    driver->backend->device_api.executable_release(driver->handle, executable);
    ty_driver_end_call(driver);
    ty_driver_unhold(driver);
}

uint32_t ty_driver_counters(ty_driver *driver, ty_counter *counters, uint32_t capacity) {
    uint32_t count = 0;
    pthread_mutex_lock(&driver->lock);
    if (driver->holders != 0 && driver->backend->counters.read != NULL) {
        ty_driver_begin_call(driver);
        count = driver->backend->counters.read(driver->handle, counters, capacity);
        ty_driver_end_call(driver);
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
    if (context == NULL || ty_context_is_inherited(context) || counters == NULL ||
        index >= ty_context_device_count(context)) {
        return 0;
    }
    return ty_driver_counters(ty_context_device_at(context, index)->driver, counters, capacity);
}
