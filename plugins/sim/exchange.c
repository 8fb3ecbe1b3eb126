/* Exchanges. The members' streams meet, each makes the copies that it receives, and they meet again
   before any goes on. */
#include "sim.h"

#include <stdlib.h>

typedef struct sim_meeting {
    uint32_t member_count;
    uint32_t arrivals; /* at both meetings */
    uint32_t references;
    const ty_device *failed_on; /* NULL if all is well */
    ty_error failure;
    pthread_cond_t changed;
    sim_work *parts[]; /* by member, until the streams have them */
} sim_meeting;

uint32_t sim_exchange_supports(ty_plugin *plugin, const uint32_t *devices, uint32_t count) {
    bool all = true;
    for (uint32_t i = 0; i < count; i++) {
        all &= plugin->devices[devices[i]].settings.exchange;
    }
    return all;
}

void sim_meeting_unreference(sim_meeting *meeting) {
    if (--meeting->references == 0) {
        pthread_cond_destroy(&meeting->changed);
        free(meeting);
    }
}

void sim_meet(ty_stream *stream, sim_meeting *meeting) {
    if (stream->failed_from != 0 && meeting->failed_on == NULL) {
        meeting->failed_on = stream->device;
        meeting->failure = stream->failure;
    }
    uint32_t round = meeting->arrivals++ / meeting->member_count;
    pthread_cond_broadcast(&meeting->changed);
    while (meeting->arrivals / meeting->member_count == round) {
        pthread_cond_wait(&meeting->changed, &stream->device->plugin->lock);
    }
    if (meeting->failed_on != NULL) {
        sim_stream_inherit_failure(stream, meeting->failed_on, &meeting->failure);
    }
}

static ty_status accept_member(sim_meeting *meeting, const ty_exchange *exchange, uint32_t member,
                               ty_error *error) {
    ty_device *device = exchange->streams[member]->device;
    if (!device->settings.exchange ||
        (member > 0 && exchange->streams[member - 1]->device >= device)) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                          "it cannot be member %u of this exchange", member);
    }
    TY_TRY(sim_admit(device, SIM_COPY, error));
    sim_work *part = sim_work_create(SIM_WORK_EXCHANGE, 0, 0);
    if (part == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for an exchange");
    }
    part->meeting = meeting;
    meeting->references++;
    meeting->parts[member] = part;
    device->counters.exchanges++;
    return sim_stream_make_room(exchange->streams[member], error);
}

static ty_status accept_copy(sim_meeting *meeting, const ty_exchange *exchange,
                             const ty_exchange_copy *copy, ty_error *error) {
    if (copy->source_member >= exchange->member_count ||
        copy->target_member >= exchange->member_count) {
        return sim_refuse(exchange->streams[0]->device, error, TY_INVALID_ARGUMENT,
                          "a copy names no member of its exchange");
    }
    sim_work *work = sim_work_create(SIM_WORK_COPY, 2, 0);
    if (work == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for an exchange");
    }
    work->next = meeting->parts[copy->target_member]->copies;
    meeting->parts[copy->target_member]->copies = work;
    return sim_accept_peer_copy(work, exchange->streams[copy->target_member]->device, copy->target,
                                exchange->streams[copy->source_member]->device, copy->source,
                                copy->bytes, error);
}

ty_status sim_exchange(const ty_exchange *exchange, uint64_t *out_tickets,
                       uint32_t *out_failed_member, ty_error *error) {
    uint32_t count = exchange->member_count;
    sim_meeting *meeting = calloc(1, sizeof *meeting + count * sizeof(sim_work *));
    if (meeting == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for an exchange");
    }
    meeting->member_count = count;
    meeting->references = 1;
    pthread_cond_init(&meeting->changed, NULL);
    sim_lock(exchange->streams[0]->device);
    ty_status status = TY_OK;
    for (uint32_t i = 0; i < count && status == TY_OK; i++) {
        status = accept_member(meeting, exchange, i, error);
        *out_failed_member = i;
    }
    for (uint32_t i = 0; i < exchange->copy_count && status == TY_OK; i++) {
        *out_failed_member = exchange->copies[i].target_member;
        status = accept_copy(meeting, exchange, &exchange->copies[i], error);
    }
    for (uint32_t i = 0; i < count; i++) {
        if (status == TY_OK) {
            sim_stream_enqueue(exchange->streams[i], meeting->parts[i], &out_tickets[i]);
        } else if (meeting->parts[i] != NULL) {
            sim_work_release(meeting->parts[i]);
        }
    }
    sim_meeting_unreference(meeting);
    sim_unlock(exchange->streams[0]->device);
    return status;
}
