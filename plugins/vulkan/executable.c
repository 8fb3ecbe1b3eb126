#include "executable.h"

#include "lower/lower.h"
#include "pipelines.h"
#include "recording.h"

#include <stdlib.h>
#include <string.h>
#include <tensoryard/plugin_kit.h>

enum { MAX_REPLAYS = 8 };

/* A recording, and what it is good for. */
typedef struct replay {
    vk_recording recording;
    uint64_t *addresses;
    vk_scalars scalars; /* the values that its parameters hold now, and the ranges that they take */
    uint64_t last_use;  /* 0 if it holds nothing */
    uint64_t stream;    /* the identity of the last stream that ran it, and the step */
    uint64_t step;
} replay;

struct ty_executable {
    vk_dispatches dispatches;
    ty_partition_tensor *tensors;
    uint32_t slot_count;
    uint32_t fixed_slot_count;
    uint32_t scalar_count; /* 0 if no node uses them */
    /* A copy of a partition that uses them, which is lowered again for each recording. */
    ty_partition *kept;
    size_t address_words;
    uint64_t *words; /* the current submission's addresses, then the replays' arrays */
    uint64_t uses;
    replay replays[MAX_REPLAYS];
};

static bool uses_scalars(const ty_node *node) {
    bool uses = node->op == TY_OP_UPDATE && node->attributes.update.scalar;
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        uses |= ty_operand_is_dynamic(ty_node_operand(node, i));
    }
    for (uint32_t i = 0; i < node->program_length; i++) {
        uses |= node->program[i].opcode == TY_EXPR_SCALAR;
    }
    return uses;
}

static ty_status keep_if_dynamic(ty_executable *executable, const ty_partition *partition,
                                 ty_error *error) {
    bool needed = false;
    for (uint32_t i = 0; i < partition->node_count; i++) {
        needed |= uses_scalars(ty_partition_node_at(partition, i)->node);
    }
    if (!needed) {
        return TY_OK;
    }
    executable->scalar_count = partition->scalar_count;
    return ty_partition_clone(partition, &executable->kept, error);
}

static ty_status lower_partition(ty_device *device, ty_executable *executable,
                                 const ty_partition *partition, vk_scalars *scalars,
                                 ty_error *error) {
    TY_TRY(vk_lower(device->adapter, partition, scalars, &executable->dispatches, error));
    return vk_pipelines_assign(device, &executable->dispatches, error);
}

static ty_status build(ty_device *device, ty_executable *executable, const ty_partition *partition,
                       ty_error *error) {
    executable->slot_count = partition->slot_count;
    executable->fixed_slot_count = partition->fixed_slot_count;
    executable->tensors = calloc((size_t)partition->tensor_count + 1, sizeof *executable->tensors);
    if (!executable->tensors) {
        return vk_no_host_memory(error, "a partition's tensors");
    }
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        executable->tensors[i] = *ty_partition_tensor_at(partition, i);
    }
    TY_TRY(lower_partition(device, executable, partition, NULL, error));
    TY_TRY(keep_if_dynamic(executable, partition, error));
    size_t addresses = 2 * (size_t)(partition->slot_count - partition->fixed_slot_count);
    size_t scalars = executable->scalar_count;
    executable->address_words = addresses;
    executable->words = calloc((MAX_REPLAYS + 1) * (addresses + 3 * scalars) + 1, sizeof(uint64_t));
    if (!executable->words) {
        return vk_no_host_memory(error, "a partition's addresses");
    }
    for (size_t i = 0; i < MAX_REPLAYS; i++) {
        replay *entry = &executable->replays[i];
        entry->addresses = executable->words + (i + 1) * (addresses + 3 * scalars);
        int64_t *values = (int64_t *)entry->addresses + addresses;
        entry->scalars = (vk_scalars){values, values + scalars, values + 2 * scalars};
    }
    return TY_OK;
}

ty_status vk_executable_prepare(ty_device *device, const ty_partition *partition,
                                ty_executable **out_executable, ty_error *error) {
    ty_executable *executable = calloc(1, sizeof *executable);
    if (!executable) {
        return vk_no_host_memory(error, "an executable");
    }
    ty_status status = build(device, executable, partition, error);
    if (status != TY_OK) {
        vk_executable_release(device, executable);
        return status;
    }
    *out_executable = executable;
    return TY_OK;
}

static void note_addresses(ty_executable *executable, const ty_submission *submission) {
    uint64_t *word = executable->words;
    for (uint32_t i = executable->fixed_slot_count; i < executable->slot_count; i++) {
        const ty_address *slot = &submission->slots[i];
        *word++ = slot->buffer ? slot->buffer->identity : 0;
        *word++ = slot->offset;
    }
}

static bool serves(const ty_executable *executable, const replay *entry, const int64_t *scalars) {
    bool good = entry->last_use && memcmp(entry->addresses, executable->words,
                                          executable->address_words * sizeof(uint64_t)) == 0;
    for (uint32_t i = 0; i < executable->scalar_count && good; i++) {
        good = scalars[i] >= entry->scalars.lowest[i] && scalars[i] <= entry->scalars.highest[i];
    }
    return good;
}

static bool holds(const ty_executable *executable, const replay *entry, const int64_t *scalars) {
    return !executable->scalar_count ||
           memcmp(entry->scalars.values, scalars, executable->scalar_count * sizeof *scalars) == 0;
}

/* Any other stream that ran it has been replaced, and so is idle. */
static bool is_idle(ty_stream *stream, const replay *entry) {
    return entry->stream != stream->identity || vk_stream_has_passed(stream, entry->step);
}

/* One that is ready or can be made so at once, or else the least recently used. */
static replay *choose_replay(ty_stream *stream, ty_executable *executable, const int64_t *scalars) {
    replay *oldest = executable->replays;
    for (replay *entry = oldest; entry < executable->replays + MAX_REPLAYS; entry++) {
        if (serves(executable, entry, scalars) &&
            (holds(executable, entry, scalars) || is_idle(stream, entry))) {
            return entry;
        }
        oldest = entry->last_use < oldest->last_use ? entry : oldest;
    }
    return oldest;
}

static ty_status record(ty_device *device, ty_executable *executable, replay *entry,
                        const ty_address *slots, ty_error *error) {
    entry->last_use = 0;
    if (executable->kept) {
        TY_TRY(lower_partition(device, executable, executable->kept, &entry->scalars, error));
    }
    memcpy(entry->addresses, executable->words, executable->address_words * sizeof(uint64_t));
    return vk_recording_fill(device, &entry->recording, &executable->dispatches,
                             executable->tensors, slots, error);
}

static ty_status make_ready(ty_stream *stream, ty_executable *executable, replay *entry,
                            const ty_submission *submission, ty_error *error) {
    bool recorded = serves(executable, entry, submission->scalars);
    if (recorded && holds(executable, entry, submission->scalars)) {
        return TY_OK;
    }
    if (!is_idle(stream, entry)) {
        TY_TRY(vk_stream_await_step(stream, entry->step, error));
    }
    for (uint32_t i = 0; i < executable->scalar_count; i++) {
        entry->scalars.values[i] = submission->scalars[i];
    }
    if (!recorded) {
        TY_TRY(record(stream->device, executable, entry, submission->slots, error));
    }
    vk_recording_set_scalars(&entry->recording, entry->scalars.values);
    return TY_OK;
}

ty_status vk_executable_submit(ty_stream *stream, ty_executable *executable,
                               const ty_submission *submission, uint64_t *out_ticket,
                               ty_error *error) {
    if (submission->scalar_count < executable->scalar_count) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "the partition takes %u run-time scalars, not %u", executable->scalar_count,
                       submission->scalar_count);
    }
    note_addresses(executable, submission);
    replay *entry = choose_replay(stream, executable, submission->scalars);
    TY_TRY(make_ready(stream, executable, entry, submission, error));
    TY_TRY(vk_stream_step(stream, entry->recording.commands, STEP_WHOLE, error));
    entry->last_use = ++executable->uses;
    entry->stream = stream->identity;
    entry->step = stream->last_step;
    *out_ticket = stream->last_ticket;
    return TY_OK;
}

/* The dispatches may be another recording's, so they are made again. */
static void report(ty_device *device, ty_executable *executable, replay *entry) {
    ty_error error = {0};
    if (!executable->kept || vk_lower(device->adapter, executable->kept, &entry->scalars,
                                      &executable->dispatches, &error) == TY_OK) {
        vk_recording_report(device, &entry->recording, &executable->dispatches);
    }
}

void vk_executable_release(ty_device *device, ty_executable *executable) {
    for (size_t i = 0; i < MAX_REPLAYS; i++) {
        replay *entry = &executable->replays[i];
        if (entry->recording.times && entry->last_use && entry->last_use == executable->uses) {
            report(device, executable, entry);
        }
        vk_recording_destroy(device, &entry->recording);
    }
    free(executable->dispatches.items);
    free(executable->tensors);
    free(executable->kept);
    free(executable->words);
    free(executable);
}
