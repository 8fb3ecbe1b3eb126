/* The work of a stream, and the reads that other servers ask of a device. */
#include "server/server.h"

#include <stdlib.h>
#include <tensoryard/plugin_kit.h>

enum { PACKED_ALIGNMENT = 64 };

/* One end of a copy, as a message gives it. */
typedef struct copy_end {
    wire_address address;
    uint64_t bytes;
    uint64_t route;
} copy_end;

int work_read_server(const network *net, wire_reader *reader) {
    uint32_t rank = wire_get_u32(reader);
    reader->failed |= rank >= (uint32_t)net->size || !net->ranks[rank].greeting.serves;
    return (int)rank;
}

static void follow(served_stream *stream, net_message *message, ty_error *outcome) {
    const server *owner = stream->lane.device->owner;
    stream_point point;
    wire_get(&message->reader, &point, sizeof point);
    const served_stream *other = object_find(owner, NULL, OBJECT_STREAM, point.stream);
    message->reader.failed |= other == stream || (other != NULL && point.ticket > other->accepted);
    if (net_check_message(owner->net, message)) {
        stream_follow(stream, point, outcome);
    }
}

static void await_signal(served_stream *stream, net_message *message, ty_error *outcome) {
    network *net = device_net(stream->lane.device);
    route way = {.rank = work_read_server(net, &message->reader)};
    way.first = wire_get_u64(&message->reader);
    if (net_check_message(net, message)) {
        bool was_well = is_well(outcome);
        transfer_all(net, way, false, NULL, 0, outcome);
        if (was_well) {
            stream_inherit(outcome);
        }
    }
}

static void copy_with_rank_0(served_stream *stream, net_message *message, ty_error *outcome) {
    lane *own = &stream->lane;
    copy_end end;
    wire_get(&message->reader, &end, sizeof end);
    if (!net_check_message(device_net(own->device), message)) {
        return;
    }
    if (own->device->host_memory || end.bytes == 0) {
        stream_drain(stream, outcome);
    }
    ty_address address = object_locate(own->device, end.address, end.bytes, outcome);
    lane_move(own, (route){0, end.route}, message->kind == WORK_DOWNLOAD, address, end.bytes,
              outcome);
}

/* ---- Packing ---- */

void *work_allocate(const served_device *device, uint64_t bytes, ty_error *outcome) {
    ty_buffer *memory = NULL;
    if (is_well(outcome)) {
        device_note(device, ty_host_memory_allocate(NULL, bytes, &memory, outcome), outcome);
    }
    return memory;
}

/* Into `target`, which is NULL only after a failure. */
static void receive_and_pack(served_device *device, const codec_weight *weight,
                             uint64_t source_bytes, uint64_t first_transfer, void *target,
                             ty_error *outcome) {
    if (is_well(outcome) && device->packing.pack == NULL) {
        device_note(device, ty_fail(outcome, TY_INVALID_ARGUMENT, "it packs no weights"), outcome);
    }
    void *source = work_allocate(device, source_bytes, outcome);
    transfer_all(device_net(device), (route){0, first_transfer}, false, source, source_bytes,
                 outcome);
    if (is_well(outcome) && device->packing.pack != NULL) {
        (void)ON_DEVICE(device, outcome,
                        device->packing.pack(device->handle, &weight->packing, &weight->source,
                                             source, target, outcome));
    }
    free(source);
}

void *work_pack(served_device *device, const codec_weight *weight, uint64_t source_bytes,
                uint64_t first_transfer, ty_error *outcome) {
    void *packed = work_allocate(device, weight->packing.bytes, outcome);
    receive_and_pack(device, weight, source_bytes, first_transfer, packed, outcome);
    return packed;
}

static void pack_to_device(served_stream *stream, net_message *message, ty_error *outcome) {
    lane *own = &stream->lane;
    served_device *device = own->device;
    codec_weight weight;
    wire_address target;
    uint64_t source_bytes = codec_get_weight(&message->reader, &weight);
    wire_get(&message->reader, &target, sizeof target);
    uint64_t first_transfer = wire_get_u64(&message->reader);
    if (!net_check_message(device_net(device), message)) {
        return;
    }
    stream_drain(stream, outcome);
    ty_address address = object_locate(device, target, weight.packing.bytes, outcome);
    if (is_well(outcome) && device->host_memory &&
        (uintptr_t)ty_address_pointer(address) % PACKED_ALIGNMENT == 0) {
        receive_and_pack(device, &weight, source_bytes, first_transfer, ty_address_pointer(address),
                         outcome);
        return;
    }
    void *packed = work_pack(device, &weight, source_bytes, first_transfer, outcome);
    lane_copy(own, true, packed, address, weight.packing.bytes, outcome);
    lane_sync(own, outcome);
    free(packed);
}

/* ---- Copies between devices ---- */

static void copy_directly(lane *own, ty_address target, served_device *source_device,
                          wire_address source, uint64_t bytes, ty_error *outcome) {
    served_device *device = own->device;
    ty_address from = object_locate(source_device, source, bytes, outcome);
    if (!is_well(outcome)) {
        return;
    }
    uint64_t ticket = 0;
    device_enter_both(device, source_device);
    ty_status status = device->peer.copy(own->stream, &target, source_device->handle, &from, bytes,
                                         &ticket, outcome);
    if (device_leave_both(device, source_device, status, outcome)) {
        own->last = ticket;
    }
}

/* The target asks for the data, since only its stream knows when the source holds it. */
static void fetch(served_stream *stream, net_message *message, ty_error *outcome) {
    lane *own = &stream->lane;
    server *owner = own->device->owner;
    wire_reader *reader = &message->reader;
    copy_end end;
    wire_get(reader, &end, sizeof end);
    int rank = work_read_server(owner->net, reader);
    uint32_t index = wire_get_u32(reader);
    copy_end source = end;
    wire_get(reader, &source.address, sizeof source.address);
    bool is_near = rank == owner->net->rank;
    reader->failed |= is_near && index >= owner->device_count;
    if (!net_check_message(owner->net, message)) {
        return;
    }
    ty_address target = object_locate(own->device, end.address, end.bytes, outcome);
    if (is_near && device_is_linked(&owner->devices[index], own->device)) {
        copy_directly(own, target, &owner->devices[index], source.address, end.bytes, outcome);
        return;
    }
    stream_drain(stream, outcome);
    if (!is_well(outcome)) {
        return;
    }
    wire_writer pull = wire_begin(MESSAGE_PULL);
    wire_put_u32(&pull, index);
    wire_put(&pull, &source, sizeof source);
    net_send(owner->net, rank, &pull);
    lane_move(own, (route){rank, end.route}, false, target, end.bytes, outcome);
    own->device->peer_bytes += end.bytes;
    /* If it is this device that is lost, its own plugin says so in the next call. */
    stream_inherit(outcome);
}

void work_handle_pull(void *owner, net_message *message) {
    served_device *device = owner;
    lane *own = &device->reading;
    copy_end end;
    (void)wire_get_u32(&message->reader);
    wire_get(&message->reader, &end, sizeof end);
    if (!net_check_message(device_net(device), message)) {
        return;
    }
    ty_error outcome = {0};
    ty_address address = object_locate(device, end.address, end.bytes, &outcome);
    ty_stream *created = NULL;
    if (is_well(&outcome) && end.bytes != 0 && !device->host_memory && own->stream == NULL &&
        ON_DEVICE(device, &outcome,
                  device->calls.stream_create(device->handle, &created, &outcome))) {
        own->stream = created;
    }
    lane_move(own, (route){message->rank, end.route}, true, address, end.bytes, &outcome);
    /* A failure would stick to the plugin's stream. */
    if (!is_well(&outcome)) {
        lane_release(own);
    }
}

void work_handle(void *owner, net_message *message) {
    static void (*const handlers[])(served_stream *, net_message *, ty_error *) = {
        [WORK_FOLLOW] = follow,
        [WORK_AWAIT] = await_signal,
        [WORK_SUBMIT] = executable_submit,
        [WORK_UPLOAD] = copy_with_rank_0,
        [WORK_DOWNLOAD] = copy_with_rank_0,
        [WORK_PACK] = pack_to_device,
        [WORK_FETCH] = fetch,
        [WORK_EXCHANGE] = exchange_run,
    };
    served_stream *stream = owner;
    bool takes_ticket = message->kind >= WORK_SUBMIT;
    if (takes_ticket) {
        stream_begin_ticket(stream);
    }
    ty_error outcome = {0};
    if (stream->failed_from != 0) {
        outcome = stream->failure;
    } else if (device_net(stream->lane.device)->stage != STAGE_RUNNING) {
        ty_error_format(&outcome, TY_DEVICE_ERROR, "the MPI job is ending");
    }
    handlers[message->kind](stream, message, &outcome);
    if (takes_ticket) {
        stream_end_ticket(stream, message->kind == WORK_SUBMIT, &outcome);
    } else if (!is_well(&outcome)) {
        stream_fail(stream, stream->issued + 1, &outcome);
    }
}
