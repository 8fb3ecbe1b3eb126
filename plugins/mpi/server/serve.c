/* The server's life, the calls that concern no single device, and who handles each other message.
 */
#include "server/serve.h"

#include "link/job.h"
#include "link/launch.h"
#include "server/server.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Calls to the server ---- */

static void list_devices(const server *self, wire_writer *reply) {
    wire_put_u32(reply, self->device_count);
    for (uint32_t i = 0; i < self->device_count; i++) {
        const served_device *device = &self->devices[i];
        wire_device facts = {.description = device->description};
        ty_device_description *description = &facts.description;
        (void)snprintf(description->id, sizeof description->id, "%s", device->lent.name);
        /* Other servers' reads take one of its streams. */
        facts.sends_to_peers = device->host_memory || description->max_streams != 1;
        description->max_streams -= !device->host_memory && description->max_streams > 1;
        wire_put(reply, &facts, sizeof facts);
    }
    wire_put(reply, self->links,
             (size_t)self->device_count * self->device_count * sizeof *self->links);
}

static void answer_query(const server *self, net_message *message, wire_writer *reply) {
    ty_draft draft;
    codec_get_query(&message->reader, &draft);
    for (uint32_t i = 0; i < self->device_count && wire_is_spent(&message->reader); i++) {
        const served_device *device = &self->devices[i];
        ty_support support = {.struct_size = sizeof support};
        ty_error problem = {0};
        if (device->api.supports(device->lent.plugin, device->lent.index, &draft.node, &support,
                                 &problem) != TY_OK) {
            (void)ty_decline(&support, "%.150s", problem.message);
        }
        if (device->packing.pack == NULL) {
            memset(support.packing, 0, sizeof support.packing);
        }
        wire_put(reply, &support, sizeof support);
    }
    codec_query_release(&draft);
}

/* These take no time to speak of, so the thread that polls answers them. */
static void answer(server *self, net_message *message) {
    wire_writer reply = reply_begin(wire_get_u64(&message->reader), NULL);
    if (message->kind == CALL_LIST) {
        list_devices(self, &reply);
    } else if (message->kind == CALL_CLOCK) {
        wire_put_u64(&reply, ty_now());
    } else {
        answer_query(self, message, &reply);
    }
    net_check_message(self->net, message);
    net_send(self->net, 0, &reply);
    free(message);
}

static void take_sample(void *owner, net_message *message) {
    server *self = owner;
    uint64_t call = wire_get_u64(&message->reader);
    route way = {0, wire_get_u64(&message->reader)};
    self->sample = self->sample != NULL ? self->sample : malloc(SEGMENT_BYTES);
    if (net_check_message(self->net, message) && net_check_memory(self->net, self->sample)) {
        ty_error outcome = {0};
        transfer_all(self->net, way, false, self->sample, SEGMENT_BYTES, &outcome);
        wire_writer reply = reply_begin(call, &outcome);
        net_send(self->net, 0, &reply);
    }
}

/* ---- Sorting messages ---- */

/* False if there is no such device. */
static bool post_to_device(server *self, net_message *message) {
    wire_reader ahead = message->reader;
    bool is_pull = message->kind == MESSAGE_PULL;
    (void)wire_view(&ahead, is_pull ? 0 : sizeof(uint64_t));
    uint32_t index = wire_get_u32(&ahead);
    if (ahead.failed || index >= self->device_count) {
        return false;
    }
    served_device *device = &self->devices[index];
    worker_post(is_pull ? &device->reader : &device->caller, self->net, message);
    return true;
}

/* False if there is no such stream. */
static bool post_to_stream(server *self, net_message *message) {
    served_stream *stream = object_find(self, NULL, OBJECT_STREAM, wire_get_u64(&message->reader));
    if (stream != NULL && message->kind == MESSAGE_WATCH) {
        stream_watch(stream, message);
    } else if (stream != NULL) {
        stream->accepted += message->kind >= WORK_SUBMIT;
        worker_post(&stream->worker, self->net, message);
    }
    return stream != NULL;
}

static bool sort(server *self, net_message *message) {
    uint32_t kind = message->kind;
    if (kind == MESSAGE_PULL) {
        return post_to_device(self, message);
    }
    if (message->rank != 0 || kind < CALL_LIST || kind > WORK_EXCHANGE) {
        return false;
    }
    if (kind >= MESSAGE_WATCH) {
        return post_to_stream(self, message);
    }
    if (kind >= CALL_AVAILABLE) {
        return post_to_device(self, message);
    }
    if (kind == CALL_MEASURE) {
        worker_post(&self->measurer, self->net, message);
    } else {
        answer(self, message);
    }
    return true;
}

static void deliver(void *user, net_message *message) {
    server *self = user;
    if (self->net->stage != STAGE_RUNNING && message->rank == 0) {
        free(message);
    } else if (!sort(self, message)) {
        message->reader.failed = true;
        net_check_message(self->net, message);
        free(message);
    }
}

/* ---- Its life ---- */

static wire_link link_between(const served_device *source, const served_device *target) {
    const ty_peer_extension *peer = &target->peer;
    ty_plugin *plugin = target->lent.plugin;
    if (source == target || source->lent.plugin != plugin || source->lent.api != target->lent.api ||
        peer->bandwidth == NULL || peer->copy == NULL) {
        return (wire_link){0};
    }
    uint32_t from = source->lent.index;
    uint32_t to = target->lent.index;
    return (wire_link){peer->bandwidth(plugin, from, to), peer->latency != NULL
                                                              ? peer->latency(plugin, from, to)
                                                              : target->description.link_latency};
}

static ty_status take_devices(server *self, const ty_command *command, ty_error *error) {
    size_t count = command->device_count;
    if (count == 0) {
        return ty_fail(error, TY_NOT_FOUND, "there is no device to offer. See `tensoryard doctor`");
    }
    self->devices = calloc(count, sizeof *self->devices);
    self->links = calloc(count * count, sizeof *self->links);
    if (self->devices == NULL || self->links == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for %zu devices", count);
    }
    self->device_count = command->device_count;
    for (size_t i = 0; i < count; i++) {
        const void *lent = (const char *)command->devices + i * command->device_stride;
        device_init(&self->devices[i], self, lent);
    }
    for (size_t i = 0; i < count * count; i++) {
        self->links[i] = link_between(&self->devices[i / count], &self->devices[i % count]);
    }
    return TY_OK;
}

/* Waits out all that rank 0 has asked for. The readers go on, for the other servers. */
static void drain(server *self) {
    worker_stop(&self->measurer);
    for (uint32_t i = 0; i < self->device_count; i++) {
        worker_stop(&self->devices[i].caller);
    }
    const table *objects = &self->objects;
    for (size_t i = 0; i < objects->capacity; i++) {
        served_object *object = objects->entries[i].value;
        if (object != NULL && object->kind == OBJECT_STREAM) {
            stream_stop((served_stream *)object);
        }
    }
}

/* Rank 0 may have ended without releasing anything. The network is closed, so no reader waits. */
static void release_all(server *self) {
    for (uint32_t i = 0; i < self->device_count; i++) {
        worker_stop(&self->devices[i].reader);
    }
    const table *objects = &self->objects;
    for (object_kind kind = OBJECT_EXECUTABLE; kind <= OBJECT_BUFFER; kind++) {
        for (size_t i = 0; i < objects->capacity; i++) {
            served_object *object = objects->entries[i].value;
            if (object != NULL && object->kind == kind) {
                objects->entries[i].value = NULL;
                object_release(object);
            }
        }
    }
    for (uint32_t i = 0; i < self->device_count; i++) {
        if (self->devices[i].opens != 0) {
            device_close(&self->devices[i]);
        }
    }
}

static ty_status run(server *self, const ty_host *host, ty_error *error) {
    TY_TRY(job_join(host, true, deliver, self, &self->net, error));
    network *net = self->net;
    bool is_led = !net->ranks[0].greeting.serves;
    if (is_led) {
        job_await_stage(STAGE_DRAINING);
        drain(self);
        net_send_bare(net, 0, MESSAGE_DRAINED);
        job_await_stage(STAGE_ENDING);
    }
    ty_status status = job_close(error);
    status = status == TY_OK ? job_check_size(error) : status;
    release_all(self);
    net_unlock(net);
    job_leave();
    if (status == TY_OK && !is_led) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "rank 0 runs the program that uses the devices, and cannot serve");
    }
    return status;
}

ty_status server_serve(const ty_host *host, const ty_command *command, ty_error *error) {
    TY_TRY(launch_check(true, error));
    server self = {0};
    self.measurer = (worker){.handle = take_sample, .owner = &self};
    ty_status status = take_devices(&self, command, error);
    if (status == TY_OK) {
        status = run(&self, host, error);
    }
    free(self.objects.entries);
    free(self.sample);
    free(self.links);
    free(self.devices);
    return status;
}
