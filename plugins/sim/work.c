/* Launches, copies and waits: accepting them, and running them. */
#include "sim.h"

#include <inttypes.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

sim_work *sim_work_create(sim_work_kind kind, size_t buffer_count, size_t scalar_count) {
    sim_work *work = calloc(1, sizeof *work + scalar_count * sizeof(int64_t) +
                                   buffer_count * (sizeof(ty_address) + sizeof(sim_buffer *)));
    if (work != NULL) {
        work->kind = kind;
        work->scalars = (int64_t *)(work + 1);
        work->slots = (ty_address *)(work->scalars + scalar_count);
        work->buffers = (sim_buffer **)(work->slots + buffer_count);
    }
    return work;
}

void sim_work_release(sim_work *work) {
    for (uint32_t i = 0; i < work->buffer_count; i++) {
        sim_buffer_unreference(work->buffers[i]);
    }
    if (work->executable != NULL) {
        sim_executable_unreference(work->executable);
    }
    if (work->other != NULL) {
        sim_stream_unreference(work->other);
    }
    while (work->copies != NULL) {
        sim_work *copy = work->copies;
        work->copies = copy->next;
        sim_work_release(copy);
    }
    if (work->meeting != NULL) {
        sim_meeting_unreference(work->meeting);
    }
    free(work);
}

/* Keeps the buffer at an address for the work, and gives the memory there. */
static ty_status use_memory(sim_work *work, ty_device *device, ty_address address, uint64_t bytes,
                            char **out_memory, ty_error *error) {
    sim_buffer *buffer = NULL;
    TY_TRY(sim_buffer_find(device, address, bytes, &buffer, error));
    buffer->references++;
    work->buffers[work->buffer_count++] = buffer;
    *out_memory = buffer->data + address.offset;
    return TY_OK;
}

static ty_status no_memory(ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a stream's work");
}

ty_status sim_work_conclude(ty_stream *stream, sim_work *work, ty_status status,
                            uint64_t *out_ticket, ty_error *error) {
    if (status == TY_OK) {
        status = sim_stream_make_room(stream, error);
    }
    if (status == TY_OK) {
        sim_stream_enqueue(stream, work, out_ticket);
    } else if (work != NULL) {
        sim_work_release(work);
    }
    sim_unlock(stream->device);
    return status;
}

/* ---- Launches ---- */

static ty_status accept_launch(sim_work *work, ty_device *device, ty_executable *executable,
                               const ty_submission *submission, ty_error *error) {
    TY_TRY(sim_admit(device, SIM_SUBMIT, error));
    TY_TRY(sim_check_submission(device, executable, submission, error));
    for (uint32_t i = 0; i < executable->partition->slot_count; i++) {
        char *memory = NULL;
        TY_TRY(use_memory(work, device, submission->slots[i], 0, &memory, error));
        work->slots[i].buffer = (ty_buffer *)memory;
    }
    work->slots[executable->partition->slot_count].buffer = (ty_buffer *)executable->private_memory;
    for (uint32_t i = 0; i < submission->scalar_count; i++) {
        work->scalars[i] = submission->scalars[i];
    }
    work->executable = executable;
    executable->references++;
    work->number = ++device->counters.submits;
    if (sim_fault_is_due(device, SIM_RUN)) {
        work->fault = TY_DEVICE_ERROR;
    }
    if (sim_fault_is_due(device, SIM_LOSE)) {
        work->fault = TY_DEVICE_LOST;
    }
    return TY_OK;
}

ty_status sim_submit(ty_stream *stream, ty_executable *executable, const ty_submission *submission,
                     uint64_t *out_ticket, ty_error *error) {
    sim_work *work = sim_work_create(SIM_WORK_LAUNCH, executable->partition->slot_count + 1,
                                     submission->scalar_count);
    sim_lock(stream->device);
    ty_status status = work != NULL
                           ? accept_launch(work, stream->device, executable, submission, error)
                           : no_memory(error);
    return sim_work_conclude(stream, work, status, out_ticket, error);
}

/* A fault strikes half-way, so that it leaves work half done. */
static ty_status run_nodes(const ty_device *device, const sim_work *work, ty_error *error) {
    const ty_partition *partition = work->executable->partition;
    ty_submission submission = {sizeof submission, partition->scalar_count, work->slots,
                                work->scalars};
    uint32_t count = work->fault != TY_OK ? partition->node_count / 2 : partition->node_count;
    for (uint32_t i = 0; i < count; i++) {
        const ty_node *node = partition->nodes[i].node;
        ty_host_call call;
        ty_host_call_init(&call, partition, i, &submission);
        if (call.scratch != NULL && node->op != TY_OP_COPY) {
            memset(call.scratch, SIM_POISON, (size_t)device->settings.scratch_bytes);
        }
        TY_TRY(ty_op_reference(node, call.data, work->scalars, error));
    }
    if (work->fault != TY_OK) {
        sim_call call = work->fault == TY_DEVICE_LOST ? SIM_LOSE : SIM_RUN;
        return ty_fail(error, work->fault, "a simulated fault (fail = %s:%" PRIu64 ")",
                       call == SIM_LOSE ? "lose" : "run", device->settings.fail_at[call]);
    }
    return TY_OK;
}

static void log_work(const ty_device *device, const sim_work *work, const char *event) {
    if (device->settings.log_work) {
        ty_host_log(device->plugin->host, TY_LOG_DEBUG, "%s: %s submission %" PRIu64, device->id,
                    event, work->number);
    }
}

ty_status sim_work_run(const ty_device *device, const sim_work *work, ty_error *error) {
    if (work->kind == SIM_WORK_LAUNCH) {
        log_work(device, work, "begins");
        ty_status status = run_nodes(device, work, error);
        log_work(device, work, "ends");
        return status;
    }
    while (work->kind == SIM_WORK_AWAIT_NATIVE && sem_wait(work->target) != 0) {
    }
    for (const sim_work *copy = work->copies; copy != NULL; copy = copy->next) {
        TY_TRY(sim_work_run(device, copy, error));
    }
    if (work->bytes != 0) {
        memcpy(work->target, work->source, (size_t)work->bytes);
        if (work->corrupt) {
            ((uint8_t *)work->target)[work->bytes - 1] ^= 0x40;
        }
    }
    return TY_OK;
}

/* ---- Copies and waits ---- */

static ty_status accept_copy(sim_work *work, ty_device *device, const ty_copy *copy,
                             ty_error *error) {
    TY_TRY(sim_admit(device, SIM_COPY, error));
    bool upload = copy->direction == TY_COPY_TO_DEVICE;
    if (!upload && copy->direction != TY_COPY_TO_HOST) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT, "%u is not the direction of a copy",
                          copy->direction);
    }
    char *memory = NULL;
    TY_TRY(use_memory(work, device, copy->device, copy->bytes, &memory, error));
    work->target = upload ? memory : copy->host;
    work->source = upload ? copy->host : memory;
    work->bytes = copy->bytes;
    *(upload ? &device->counters.uploaded_bytes : &device->counters.downloaded_bytes) +=
        copy->bytes;
    return TY_OK;
}

ty_status sim_copy(ty_stream *stream, const ty_copy *copy, uint64_t *out_ticket, ty_error *error) {
    sim_work *work = sim_work_create(SIM_WORK_COPY, 1, 0);
    sim_lock(stream->device);
    ty_status status =
        work != NULL ? accept_copy(work, stream->device, copy, error) : no_memory(error);
    return sim_work_conclude(stream, work, status, out_ticket, error);
}

ty_status sim_accept_peer_copy(sim_work *work, ty_device *device, ty_address target,
                               ty_device *source_device, ty_address source, uint64_t bytes,
                               ty_error *error) {
    TY_TRY(sim_admit(device, SIM_COPY, error));
    if (!sim_are_peers(device, source_device)) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT, "sim:%s is not a peer",
                          source_device->id);
    }
    char *to = NULL;
    char *from = NULL;
    TY_TRY(use_memory(work, device, target, bytes, &to, error));
    TY_TRY(use_memory(work, source_device, source, bytes, &from, error));
    work->target = to;
    work->source = from;
    work->bytes = bytes;
    work->corrupt = device->settings.peer == SIM_PEER_CORRUPT ||
                    source_device->settings.peer == SIM_PEER_CORRUPT;
    device->counters.peer_bytes += bytes;
    return TY_OK;
}

ty_status sim_copy_peer(ty_stream *stream, const ty_address *target, ty_device *source_device,
                        const ty_address *source, uint64_t bytes, uint64_t *out_ticket,
                        ty_error *error) {
    sim_work *work = sim_work_create(SIM_WORK_COPY, 2, 0);
    sim_lock(stream->device);
    ty_status status = work != NULL ? sim_accept_peer_copy(work, stream->device, *target,
                                                           source_device, *source, bytes, error)
                                    : no_memory(error);
    return sim_work_conclude(stream, work, status, out_ticket, error);
}

static ty_status accept_wait(sim_work *work, ty_device *device, ty_stream *other, uint64_t ticket,
                             ty_error *error) {
    if (other->device != device && !sim_are_peers(device, other->device)) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                          "it cannot wait for sim:%s, which is not a peer", other->device->id);
    }
    if (ticket > other->issued) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                          "a wait names ticket %" PRIu64 ", which has not been given out", ticket);
    }
    work->other = other;
    work->other_ticket = ticket;
    other->references++;
    return TY_OK;
}

ty_status sim_stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket, ty_error *error) {
    sim_work *work = sim_work_create(SIM_WORK_WAIT, 0, 0);
    sim_lock(stream->device);
    ty_status status =
        work != NULL ? accept_wait(work, stream->device, other, ticket, error) : no_memory(error);
    return sim_work_conclude(stream, work, status, NULL, error);
}
