/* A lent device: its tables, calling it, and the objects that rank 0 has on it. */
#include "server/server.h"

#include <inttypes.h>
#include <stdlib.h>
#include <tensoryard/host_kit.h>

static void take_extension(const served_device *device, const char *name, void *out_table,
                           size_t size) {
    (void)ty_extension_take(&device->api, device->lent.plugin, name, out_table, size, NULL);
}

void device_init(served_device *device, server *owner, const ty_lent_device *lent) {
    *device = (served_device){
        .owner = owner,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .caller = {.handle = calls_handle, .owner = device},
        .reader = {.handle = work_handle_pull, .owner = device},
        .reading = {.device = device},
    };
    ty_struct_copy(&device->lent, sizeof device->lent, lent);
    ty_struct_copy(&device->description, sizeof device->description, lent->description);
    ty_struct_copy(&device->api, sizeof device->api, lent->api);
    ty_struct_copy(&device->calls, sizeof device->calls, device->api.device_api);
    device->host_memory = (device->description.flags & TY_DEVICE_HOST_MEMORY) != 0;
    take_extension(device, TY_EXTENSION_PACKING, &device->packing, sizeof device->packing);
    take_extension(device, TY_EXTENSION_PEER, &device->peer, sizeof device->peer);
    take_extension(device, TY_EXTENSION_PINNING, &device->pinning, sizeof device->pinning);
    take_extension(device, TY_EXTENSION_TIMESTAMPS, &device->timestamps, sizeof device->timestamps);
    take_extension(device, TY_EXTENSION_COUNTERS, &device->counters, sizeof device->counters);
}

bool device_has_room(const served_device *device, uint64_t bytes, ty_error *outcome) {
    uint64_t memory = device->description.memory;
    if (memory == 0 || bytes <= memory - device->allocated) {
        return true;
    }
    ty_error_format(outcome, TY_OUT_OF_MEMORY, "there is no room for %s more: %s of %s is in use",
                    ty_bytes_text(bytes).text, ty_bytes_text(device->allocated).text,
                    ty_bytes_text(memory).text);
    return device_note(device, TY_OUT_OF_MEMORY, outcome);
}

bool device_is_linked(const served_device *source, const served_device *target) {
    const server *owner = source->owner;
    ptrdiff_t pair = (source - owner->devices) * owner->device_count + (target - owner->devices);
    return owner->links[pair].bandwidth > 0;
}

/* ---- Calls ---- */

static void hold(served_device *device, int (*action)(pthread_mutex_t *)) {
    if ((device->description.flags & TY_DEVICE_CONCURRENT) == 0) {
        action(&device->lock);
    }
}

static void hold_both(served_device *one, served_device *other, int (*action)(pthread_mutex_t *)) {
    hold(one < other ? one : other, action);
    if (one != other) {
        hold(one < other ? other : one, action);
    }
}

bool device_note(const served_device *device, ty_status status, ty_error *outcome) {
    if (status != TY_OK) {
        const network *net = device_net(device);
        outcome->status = status;
        outcome->message[sizeof outcome->message - 1] = '\0';
        ty_error_prefix(outcome, "%s of rank %d on %s", device->lent.name, net->rank,
                        net->ranks[net->rank].greeting.machine);
    }
    return status == TY_OK;
}

void device_enter_both(served_device *device, served_device *other) {
    net_unlock(device_net(device));
    hold_both(device, other, pthread_mutex_lock);
}

bool device_leave_both(served_device *device, served_device *other, ty_status status,
                       ty_error *outcome) {
    hold_both(device, other, pthread_mutex_unlock);
    net_lock(device_net(device));
    /* More is likely to follow the end of a call. */
    device_net(device)->active = ty_now();
    return device_note(device, status, outcome);
}

void device_enter(served_device *device) {
    device_enter_both(device, device);
}

bool device_leave(served_device *device, ty_status status, ty_error *outcome) {
    return device_leave_both(device, device, status, outcome);
}

void device_close(served_device *device) {
    worker_stop(&device->reader);
    lane_release(&device->reading);
    device_enter(device);
    device->calls.close(device->handle);
    (void)device_leave(device, TY_OK, NULL);
    device->opens = 0;
    device->peer_bytes = 0;
    device->exchanges = 0;
    device->collectives = 0;
}

/* ---- Objects ---- */

void *object_find(const server *owner, const served_device *device, object_kind kind,
                  uint64_t number) {
    served_object *object = table_find(&owner->objects, number);
    bool fits =
        object != NULL && object->kind == kind && (device == NULL || object->device == device);
    return fits ? object : NULL;
}

bool object_add(served_device *device, uint64_t number, served_object *object, object_kind kind) {
    server *owner = device->owner;
    *object = (served_object){kind, device};
    if (table_find(&owner->objects, number) != NULL) {
        net_fail(owner->net, "rank 0 gave two things on rank %d one number", owner->net->rank);
    } else if (net_check_memory(owner->net,
                                table_set(&owner->objects, number, object) ? object : NULL)) {
        return true;
    }
    object_release(object);
    return false;
}

ty_address object_locate(const served_device *device, wire_address address, uint64_t bytes,
                         ty_error *outcome) {
    const served_buffer *buffer = object_find(device->owner, device, OBJECT_BUFFER, address.buffer);
    uint64_t size = buffer != NULL ? buffer->bytes : 0;
    if (address.offset <= size && bytes <= size - address.offset &&
        (buffer != NULL || address.buffer == 0)) {
        return (ty_address){buffer != NULL ? buffer->handle : NULL, address.offset};
    }
    if (is_well(outcome)) {
        ty_error_format(outcome, TY_INVALID_ARGUMENT,
                        "none of its buffers is number %" PRIu64 " with %" PRIu64
                        " bytes at offset %" PRIu64,
                        address.buffer, bytes, address.offset);
        device_note(device, TY_INVALID_ARGUMENT, outcome);
    }
    return (ty_address){0};
}

void object_release(served_object *object) {
    served_device *device = object->device;
    if (object->kind == OBJECT_STREAM) {
        stream_release((served_stream *)object);
    } else if (object->kind == OBJECT_EXECUTABLE) {
        executable_release((served_executable *)object);
    } else {
        served_buffer *buffer = (served_buffer *)object;
        device_enter(device);
        device->calls.release(device->handle, buffer->handle);
        (void)device_leave(device, TY_OK, NULL);
        device->allocated -= buffer->bytes;
        free(buffer);
    }
}
