/* Prepares partitions, and submits them a chunk at a time. Prepare runs nothing, so state advances
   only in the runs that the caller asks for. */
#include "executable.h"

#include <stdlib.h>
#include <string.h>
#include <tensoryard/plugin_kit.h>

/* The GPU starts on a short chunk while the host brings the longer ones up to date. */
enum { FIRST_CHUNK = 64, CHUNK_GROWTH = 4, LONGEST_CHUNK = 1024 };

typedef struct submit_call {
    ty_executable *executable;
    const ty_submission *submission;
} submit_call;

static uint64_t slot_address(ty_address slot) {
    return slot.buffer != NULL ? gpu_address(slot) : 0;
}

static void release(ty_device *device, ty_executable *executable) {
    for (uint32_t index = 0; index < executable->chunk_count; index++) {
        gpu_forget_recording(device, &executable->chunks[index].recording);
    }
    for (uint32_t index = 0; executable->steps != NULL && index < executable->partition->node_count;
         index++) {
        if (executable->steps[index].fft != NULL) {
            device->vendor->fft_release(device, executable->steps[index].fft);
        }
        free(executable->steps[index].commands);
    }
    if (executable->device_scalars != 0) {
        device->vendor->release(device, executable->device_scalars);
    }
    free(executable->scalars);
    free(executable->slots);
    free(executable->chunks);
    free(executable->steps);
    free(executable->partition);
    free(executable);
}

/* The cuts depend on the ops alone, so that another shape of the same model has the same ones. */
static void cut_chunks(ty_executable *executable) {
    uint32_t count = executable->partition->node_count;
    uint32_t length = FIRST_CHUNK;
    for (uint32_t index = 0; index < count;) {
        gpu_chunk *chunk = &executable->chunks[executable->chunk_count];
        uint32_t end = count - index < length + length / 2 ? count : index + length;
        *chunk = (gpu_chunk){.begin = index, .is_stale = true};
        do {
            executable->steps[index++].chunk = executable->chunk_count;
        } while (index < count && executable->steps[index].fft == NULL &&
                 (index < end || executable->steps[index].span == 0));
        chunk->end = index;
        executable->chunk_count++;
        length = length < LONGEST_CHUNK ? length * CHUNK_GROWTH : length;
    }
}

static ty_status prepare_scalars(ty_device *device, ty_executable *executable, ty_error *error) {
    static const gpu_kernel writer = {.name = "set_scalars"};
    uint32_t count = executable->partition->scalar_count;
    if (count == 0) {
        return TY_OK;
    }
    gpu_function *wanted = NULL;
    TY_TRY(gpu_find_function(device, &writer, &executable->scalar_writer, error));
    gpu_want_function(&wanted, executable->scalar_writer);
    TY_TRY(gpu_load_functions(device, wanted, error));
    return device->vendor->allocate(device, count * sizeof(int64_t), &executable->device_scalars,
                                    error);
}

static ty_status find_runs(ty_device *device, ty_executable *executable, ty_error *error) {
    ty_partition *partition = executable->partition;
    uint8_t *spans = calloc(partition->node_count + 1, 1);
    if (spans == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for %u nodes",
                       partition->node_count);
    }
    ty_status status = gpu_fuse(&device->target, partition, spans, error);
    for (uint32_t index = 0, leader = 0; status == TY_OK && index < partition->node_count;
         index++) {
        const ty_node *node = partition->nodes[index].node;
        gpu_step *step = &executable->steps[index];
        leader = index < leader + spans[leader] ? leader : index;
        step->leader = leader;
        step->span = index == leader ? spans[index] : 0;
        step->is_stale = true;
        executable->steps[leader].shaping_scalars |= gpu_shaping_scalars(node);
        if (node->op == TY_OP_FFT && device->vendor->fft_plan != NULL &&
            !gpu_fft_needs_no_library(node)) {
            step->fft = device->vendor->fft_plan(device, node, gpu_step_scratch(partition, index));
        }
    }
    free(spans);
    return status;
}

/* Every step is stale, so the first submission updates each node or makes a new graph. */
static void inherit_graphs(ty_executable *executable, ty_executable *retired) {
    for (uint32_t index = 0; index < executable->chunk_count && index < retired->chunk_count;
         index++) {
        gpu_chunk *chunk = &executable->chunks[index];
        chunk->recording = retired->chunks[index].recording;
        chunk->is_inherited = true;
        retired->chunks[index].recording = (gpu_recording){0};
        retired->chunks[index].is_stale = true;
    }
}

static ty_status prepare(ty_device *device, const ty_partition *given, ty_executable *executable,
                         ty_error *error) {
    TY_TRY(ty_partition_clone(given, &executable->partition, error));
    const ty_partition *partition = executable->partition;
    executable->steps = calloc(partition->node_count + 1, sizeof *executable->steps);
    executable->chunks = calloc(partition->node_count + 1, sizeof *executable->chunks);
    executable->slots = calloc(partition->slot_count + 1, sizeof *executable->slots);
    executable->scalars = calloc(partition->scalar_count + 1, sizeof *executable->scalars);
    if (executable->steps == NULL || executable->chunks == NULL || executable->slots == NULL ||
        executable->scalars == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for %u nodes",
                       partition->node_count);
    }
    for (uint32_t slot = 0; slot < partition->fixed_slot_count; slot++) {
        executable->slots[slot] = slot_address(partition->fixed_slots[slot]);
    }
    TY_TRY(prepare_scalars(device, executable, error));
    TY_TRY(find_runs(device, executable, error));
    cut_chunks(executable);
    for (uint32_t index = 0; index < partition->node_count; index++) {
        TY_TRY(gpu_locate_step(executable, index, error));
    }
    for (uint32_t index = 0; index < partition->node_count;
         index += executable->steps[index].span) {
        ty_status status = gpu_lower_step(device, executable, index, false, error);
        if (status == TY_UNSUPPORTED && given->out_rejected != NULL) {
            given->out_rejected[index] = 1;
        }
        TY_TRY(status);
        TY_TRY(gpu_recall_choice(device, executable, index, error));
    }
    TY_TRY(gpu_load_steps(device, executable->steps, executable->steps + partition->node_count,
                          error));
    if (given->retired != NULL) {
        inherit_graphs(executable, given->retired);
    }
    return TY_OK;
}

ty_status gpu_api_prepare(ty_device *device, const ty_partition *partition,
                          ty_executable **out_executable, ty_error *error) {
    gpu_visit visit;
    TY_TRY(gpu_enter(device, &visit, error));
    ty_executable *executable = calloc(1, sizeof *executable);
    ty_status status = executable != NULL ? prepare(device, partition, executable, error)
                                          : ty_fail(error, TY_OUT_OF_MEMORY,
                                                    "out of host memory for an executable");
    if (status == TY_OK) {
        *out_executable = executable;
    } else if (executable != NULL) {
        release(device, executable);
    }
    gpu_leave(&visit);
    return status;
}

void gpu_api_executable_release(ty_device *device, ty_executable *executable) {
    gpu_visit visit;
    gpu_enter(device, &visit, NULL);
    release(device, executable);
    gpu_leave(&visit);
}

static void take_scalars(ty_executable *executable, const int64_t *scalars) {
    const ty_partition *partition = executable->partition;
    uint64_t changed = 0;
    for (uint32_t scalar = 0; scalar < partition->scalar_count; scalar++) {
        changed |= executable->scalars[scalar] != scalars[scalar] ? gpu_scalar_bit(scalar) : 0;
        executable->scalars[scalar] = scalars[scalar];
    }
    executable->has_written_scalars &= changed == 0;
    for (uint32_t index = 0; changed != 0 && index < partition->node_count; index++) {
        gpu_step *step = &executable->steps[index];
        if (!gpu_step_outlasts(step, changed, scalars)) {
            step->is_bound = false;
            executable->chunks[step->chunk].is_bound = false;
        }
    }
}

static ty_status take_slots(ty_executable *executable, const ty_address *slots, ty_error *error) {
    const ty_partition *partition = executable->partition;
    for (uint32_t slot = partition->fixed_slot_count; slot < partition->slot_count; slot++) {
        uint64_t address = slot_address(slots[slot]);
        executable->is_located &= executable->slots[slot] == address;
        executable->slots[slot] = address;
    }
    for (uint32_t index = 0; !executable->is_located && index < partition->node_count; index++) {
        if (executable->steps[index].uses_free_slots) {
            TY_TRY(gpu_locate_step(executable, index, error));
        }
    }
    executable->is_located = true;
    return TY_OK;
}

static ty_status bind_chunk(ty_device *device, ty_executable *executable, gpu_chunk *chunk,
                            ty_error *error) {
    for (uint32_t index = chunk->begin; index < chunk->end; index++) {
        if (executable->steps[index].span > 0 && !executable->steps[index].is_bound) {
            TY_TRY(gpu_lower_step(device, executable, index, true, error));
        }
    }
    TY_TRY(gpu_load_steps(device, executable->steps + chunk->begin, executable->steps + chunk->end,
                          error));
    chunk->is_bound = true;
    return TY_OK;
}

/* The values travel as a kernel's arguments, so pending submissions keep their own. */
static ty_status write_scalars(ty_device *device, ty_executable *executable, gpu_queue *queue,
                               ty_error *error) {
    uint32_t count = executable->partition->scalar_count;
    for (uint32_t first = 0; first < count; first += GPU_SCALARS_AT_ONCE) {
        gpu_command command = {
            .function = executable->scalar_writer, .blocks = 1, .threads = GPU_BLOCK, .cluster = 1};
        gpu_scalar_arguments *arguments = &command.arguments.scalars;
        arguments->target = executable->device_scalars + first * sizeof(int64_t);
        arguments->count =
            count - first < GPU_SCALARS_AT_ONCE ? count - first : GPU_SCALARS_AT_ONCE;
        memcpy(arguments->values, executable->scalars + first, arguments->count * sizeof(int64_t));
        TY_TRY(device->vendor->launch(device, queue, &command, false, error));
        device->counters.launches++;
    }
    executable->has_written_scalars = true;
    return TY_OK;
}

static ty_status submit(ty_device *device, gpu_queue *queue, const void *argument,
                        ty_error *error) {
    ty_executable *executable = ((const submit_call *)argument)->executable;
    const ty_submission *submission = ((const submit_call *)argument)->submission;
    if (submission->scalar_count < executable->partition->scalar_count) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "%u scalars were given, and the partition has %u", submission->scalar_count,
                       executable->partition->scalar_count);
    }
    take_scalars(executable, submission->scalars);
    TY_TRY(take_slots(executable, submission->slots, error));
    for (uint32_t index = 0; index < executable->chunk_count; index++) {
        gpu_chunk *chunk = &executable->chunks[index];
        if (!chunk->is_bound) {
            TY_TRY(bind_chunk(device, executable, chunk, error));
        }
        if (executable->reads_scalars && !executable->has_written_scalars) {
            TY_TRY(write_scalars(device, executable, queue, error));
        }
        TY_TRY(chunk->is_unmeasured ? gpu_tune_chunk(device, executable, chunk, queue, error)
                                    : gpu_replay(device, executable->steps, chunk, queue, error));
    }
    return TY_OK;
}

ty_status gpu_api_submit(ty_stream *stream, ty_executable *executable,
                         const ty_submission *submission, uint64_t *out_ticket, ty_error *error) {
    return gpu_enqueue(stream, submit, &(submit_call){executable, submission}, out_ticket, error);
}
