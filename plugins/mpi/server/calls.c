/* Rank 0's calls to one device. Each handler reads its arguments, and acts only if they are sound.
 */
#include "server/server.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_COUNTERS = 60 };

typedef struct call {
    served_device *device;
    net_message *message;
    wire_reader *arguments;
    wire_writer results;
    ty_error outcome;
} call;

wire_writer reply_begin(uint64_t number, const ty_error *outcome) {
    wire_writer reply = wire_begin(MESSAGE_REPLY);
    wire_put_u64(&reply, number);
    wire_put_outcome(&reply, outcome);
    return reply;
}

static bool is_sound(const call *now) {
    return net_check_message(device_net(now->device), now->message);
}

static void tell_available(call *now) {
    served_device *device = now->device;
    ty_device_description fresh = {.struct_size = sizeof fresh};
    net_unlock(device_net(device));
    ty_status status =
        device->api.describe(device->lent.plugin, device->lent.index, &fresh, &now->outcome);
    net_lock(device_net(device));
    device_note(device, status, &now->outcome);
    /* Under a cap, what others use and the driver's reserve come first out of the part above it. */
    uint64_t cap = device->description.memory;
    uint64_t available = fresh.available;
    if (cap != 0 && cap != fresh.memory && available != 0) {
        uint64_t above =
            device->opens == 0 ? fresh.driver_bytes - device->description.driver_bytes : 0;
        available = available > above ? available - above : 1;
        uint64_t left = cap > device->allocated ? cap - device->allocated : 1;
        available = available < left ? available : left;
    }
    wire_put_u64(&now->results, available);
}

static void open_device(call *now) {
    served_device *device = now->device;
    if (device->opens != 0 || ON_DEVICE(device, &now->outcome,
                                        device->api.open(device->lent.plugin, device->lent.index,
                                                         &device->handle, &now->outcome))) {
        device->opens++;
    }
}

static void close_device(call *now) {
    if (--now->device->opens == 0) {
        device_close(now->device);
    }
}

static void allocate(call *now) {
    served_device *device = now->device;
    ty_error *outcome = &now->outcome;
    uint64_t number = wire_get_u64(now->arguments);
    uint64_t bytes = wire_get_u64(now->arguments);
    if (!is_sound(now) || !device_has_room(device, bytes, outcome)) {
        return;
    }
    uint64_t limit = device->description.max_allocation;
    if (limit != 0 && bytes > limit) {
        ty_error_format(outcome, TY_OVER_LIMIT, "a buffer of %s is over the limit of %s",
                        ty_bytes_text(bytes).text, ty_bytes_text(limit).text);
        device_note(device, TY_OVER_LIMIT, outcome);
        return;
    }
    served_buffer *buffer = calloc(1, sizeof *buffer);
    if (!net_check_memory(device_net(device), buffer) ||
        !ON_DEVICE(device, outcome,
                   device->calls.allocate(device->handle, bytes, &buffer->handle, outcome))) {
        free(buffer);
        return;
    }
    buffer->bytes = bytes;
    device->allocated += bytes;
    object_add(device, number, &buffer->object, OBJECT_BUFFER);
}

static void create_stream(call *now) {
    uint64_t number = wire_get_u64(now->arguments);
    if (is_sound(now)) {
        stream_create(now->device, number, &now->outcome);
    }
}

static void prepare(call *now) {
    executable_prepare(now->device, now->message, &now->results);
}

static void release(call *now) {
    table *objects = &now->device->owner->objects;
    uint64_t number = wire_get_u64(now->arguments);
    served_object *object = table_find(objects, number);
    now->arguments->failed |= object == NULL || object->device != now->device;
    if (!is_sound(now) || object == NULL) {
        return;
    }
    /* Other streams take one that they cannot find for complete. */
    if (object->kind == OBJECT_STREAM) {
        stream_stop((served_stream *)object);
    }
    object_release(table_take(objects, number));
}

static void pack(call *now) {
    codec_weight weight;
    uint64_t source_bytes = codec_get_weight(now->arguments, &weight);
    uint64_t source_route = wire_get_u64(now->arguments);
    route back = {0, wire_get_u64(now->arguments)};
    if (is_sound(now)) {
        void *packed = work_pack(now->device, &weight, source_bytes, source_route, &now->outcome);
        transfer_all(device_net(now->device), back, true, packed, weight.packing.bytes,
                     &now->outcome);
        free(packed);
    }
}

static void tell_counters(call *now) {
    served_device *device = now->device;
    ty_counter counters[MOST_COUNTERS] = {0};
    uint32_t count = 0;
    if (device->counters.read != NULL) {
        device_enter(device);
        count = device->counters.read(device->handle, counters, MOST_COUNTERS);
        (void)device_leave(device, TY_OK, NULL);
    }
    count = count < MOST_COUNTERS ? count : MOST_COUNTERS;
    for (uint32_t i = 0; i < count && device->reading.stream != NULL; i++) {
        counters[i].value -= strncmp(counters[i].name, "streams", sizeof counters[i].name) == 0;
    }
    const ty_counter own[] = {
        {"bytes_from_servers", device->peer_bytes},
        {"mpi_exchanges", device->exchanges},
        {"mpi_collectives", device->collectives},
    };
    wire_put_u32(&now->results, count + (uint32_t)TY_COUNT(own));
    wire_put(&now->results, counters, count * sizeof *counters);
    wire_put(&now->results, own, sizeof own);
}

static served_stream *read_stream(call *now) {
    served_stream *stream =
        object_find(now->device->owner, now->device, OBJECT_STREAM, wire_get_u64(now->arguments));
    now->arguments->failed |= stream == NULL;
    return stream;
}

static void keep_times(call *now) {
    served_stream *stream = read_stream(now);
    bool enabled = wire_get_u32(now->arguments) != 0;
    if (is_sound(now)) {
        times_enable(stream, enabled);
    }
}

static void tell_times(call *now) {
    served_stream *stream = read_stream(now);
    uint64_t ticket = wire_get_u64(now->arguments);
    if (is_sound(now)) {
        times_read(stream, ticket, &now->results, &now->outcome);
    }
}

void calls_handle(void *device, net_message *message) {
    static void (*const handlers[])(call *) = {
        [CALL_AVAILABLE] = tell_available,
        [CALL_OPEN] = open_device,
        [CALL_CLOSE] = close_device,
        [CALL_ALLOCATE] = allocate,
        [CALL_STREAM_CREATE] = create_stream,
        [CALL_PREPARE] = prepare,
        [CALL_RELEASE] = release,
        [CALL_PACK] = pack,
        [CALL_COUNTERS] = tell_counters,
        [CALL_TIMING] = keep_times,
        [CALL_TIMES] = tell_times,
    };
    call now = {.device = device, .message = message, .arguments = &message->reader};
    uint64_t number = wire_get_u64(now.arguments);
    (void)wire_get_u32(now.arguments);
    now.arguments->failed |=
        now.device->opens == 0 && message->kind != CALL_AVAILABLE && message->kind != CALL_OPEN;
    if (!now.arguments->failed) {
        handlers[message->kind](&now);
    }
    if (is_sound(&now) && number != 0) {
        wire_writer reply = reply_begin(number, &now.outcome);
        wire_put(&reply, now.results.data, is_well(&now.outcome) ? now.results.size : 0);
        reply.failed |= now.results.failed;
        net_send(device_net(device), 0, &reply);
    }
    free(now.results.data);
}
