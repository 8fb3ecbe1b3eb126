/* Finds the fastest way to lower a product, by timing each.

   That happens within a run, at the node's own turn and on its own tensors. A product's output
   overlaps none of its inputs, so repeating it changes nothing, and no other node is repeated. */
#include "choices.h"
#include "executable.h"

#include <math.h>

enum { REPEATS = 8, ROUNDS = 5 };

/* Repeats find their operands in the cache, as a real run may not, so a near tie is no evidence. */
static const float needed_gain = 0.05F;

typedef struct tuner {
    ty_device *device;
    ty_executable *executable;
    gpu_queue *queue;
    gpu_event *begin, *end;
    ty_error *error;
} tuner;

static uint64_t step_key(const ty_executable *executable, uint32_t index) {
    const ty_partition *partition = executable->partition;
    return gpu_node_key(partition->nodes[index].node, gpu_step_scratch(partition, index));
}

ty_status gpu_recall_choice(ty_device *device, ty_executable *executable, uint32_t index,
                            ty_error *error) {
    gpu_step *step = &executable->steps[index];
    if (device->gpu->tuning == GPU_TUNING_OFF || step->choice_count < 2 || step->span != 1 ||
        step->shaping_scalars != 0) {
        return TY_OK;
    }
    if (!gpu_find_choice(device, step_key(executable, index), &step->choice)) {
        step->is_unmeasured = device->gpu->tuning == GPU_TUNING_MEASURE;
        executable->chunks[step->chunk].is_unmeasured |= step->is_unmeasured;
    }
    device->counters.tuned_nodes += step->choice != 0;
    return step->choice != 0 ? gpu_lower_step(device, executable, index, false, error) : TY_OK;
}

static ty_status lower_as(const tuner *own, uint32_t index, uint32_t choice) {
    own->executable->steps[index].choice = choice;
    return gpu_lower_step(own->device, own->executable, index, true, own->error);
}

static ty_status load_as(const tuner *own, uint32_t index, uint32_t choice) {
    gpu_step *step = &own->executable->steps[index];
    TY_TRY(lower_as(own, index, choice));
    return gpu_load_steps(own->device, step, step + 1, own->error);
}

static ty_status want_every_choice(const tuner *own, const gpu_chunk *chunk,
                                   gpu_function **wanted) {
    for (uint32_t index = chunk->begin; index < chunk->end; index++) {
        const gpu_step *step = &own->executable->steps[index];
        for (uint32_t choice = step->is_unmeasured ? step->choice_count : 0; choice-- > 0;) {
            TY_TRY(lower_as(own, index, choice));
            for (uint32_t command = 0; command < step->count; command++) {
                gpu_want_function(wanted, step->commands[command].function);
            }
        }
    }
    return TY_OK;
}

/* Kernels compile side by side only if they are loaded together. */
static ty_status load_every_choice(const tuner *own, const gpu_chunk *chunk) {
    gpu_function *wanted = NULL;
    ty_status status = want_every_choice(own, chunk, &wanted);
    ty_status loaded = gpu_load_functions(own->device, wanted, status == TY_OK ? own->error : NULL);
    return status != TY_OK ? status : loaded;
}

static ty_status time_rounds(const tuner *own, gpu_step *repeats, gpu_chunk *chunk,
                             float *out_least) {
    ty_device *device = own->device;
    const gpu_vendor *vendor = device->vendor;
    *out_least = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        float milliseconds = 0;
        /* The first replay keeps the GPU busy while the host enqueues the one that is timed. */
        TY_TRY(gpu_replay(device, repeats, chunk, own->queue, own->error));
        TY_TRY(vendor->event_record(device, own->begin, own->queue, own->error));
        TY_TRY(gpu_replay(device, repeats, chunk, own->queue, own->error));
        TY_TRY(vendor->event_record(device, own->end, own->queue, own->error));
        TY_TRY(vendor->event_wait(device, own->end, own->error));
        TY_TRY(vendor->time_between(device, own->begin, own->end, &milliseconds, own->error));
        *out_least = fminf(*out_least, milliseconds);
    }
    return TY_OK;
}

static ty_status time_step(const tuner *own, const gpu_step *step, float *out_time) {
    gpu_step repeats[REPEATS];
    for (int index = 0; index < REPEATS; index++) {
        repeats[index] = *step;
    }
    gpu_chunk chunk = {.end = REPEATS, .is_stale = true};
    ty_status status = time_rounds(own, repeats, &chunk, out_time);
    gpu_forget_recording(own->device, &chunk.recording);
    return status;
}

static ty_status find_fastest(const tuner *own, uint32_t index, uint32_t *out_choice) {
    const gpu_step *step = &own->executable->steps[index];
    float to_beat = INFINITY;
    for (uint32_t choice = 0; choice < step->choice_count; choice++) {
        float time = 0;
        TY_TRY(load_as(own, index, choice));
        TY_TRY(time_step(own, step, &time));
        if (time < to_beat) {
            to_beat = choice == 0 ? time * (1 - needed_gain) : time;
            *out_choice = choice;
        }
    }
    return TY_OK;
}

static ty_status tune_step(const tuner *own, uint32_t index) {
    ty_device *device = own->device;
    uint64_t key = step_key(own->executable, index);
    uint32_t choice = 0;
    if (!gpu_find_choice(device, key, &choice)) {
        TY_TRY(find_fastest(own, index, &choice));
        gpu_keep_choice(device, key, choice);
        device->counters.measured_nodes++;
    }
    TY_TRY(load_as(own, index, choice));
    own->executable->steps[index].is_unmeasured = false;
    device->counters.tuned_nodes += choice != 0;
    return TY_OK;
}

static ty_status run_and_tune(tuner *own, const gpu_chunk *chunk) {
    ty_device *device = own->device;
    TY_TRY(device->vendor->event_create(device, true, &own->begin, own->error));
    TY_TRY(device->vendor->event_create(device, true, &own->end, own->error));
    TY_TRY(load_every_choice(own, chunk));
    for (uint32_t index = chunk->begin; index < chunk->end; index++) {
        if (own->executable->steps[index].is_unmeasured) {
            TY_TRY(tune_step(own, index));
        }
        TY_TRY(gpu_launch_step(device, &own->executable->steps[index], own->queue, own->error));
    }
    return TY_OK;
}

ty_status gpu_tune_chunk(ty_device *device, ty_executable *executable, gpu_chunk *chunk,
                         gpu_queue *queue, ty_error *error) {
    tuner own = {.device = device, .executable = executable, .queue = queue, .error = error};
    uint64_t measured = device->counters.measured_nodes;
    ty_status status = run_and_tune(&own, chunk);
    /* After a failure, the steps that are left have the commands of whatever was being tried. */
    for (gpu_step *step = executable->steps + chunk->begin; step < executable->steps + chunk->end;
         step++) {
        if (step->is_unmeasured) {
            step->choice = 0;
            step->is_bound = false;
            chunk->is_bound = false;
        }
    }
    chunk->is_unmeasured = status != TY_OK;
    if (own.begin != NULL) {
        device->vendor->event_destroy(device, own.begin);
    }
    if (own.end != NULL) {
        device->vendor->event_destroy(device, own.end);
    }
    if (device->counters.measured_nodes != measured) {
        gpu_save_choices(device);
    }
    return status;
}
