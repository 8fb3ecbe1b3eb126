#include "run/prepared.h"

#include "run/link.h"
#include "run/weights.h"

#include <math.h>
#include <stdlib.h>

static bool allocate_tables(ty_prepared *prepared) {
    const ty_plan *plan = prepared->plan;
    const ty_flat_graph *graph = plan->graph;
    ty_arena *arena = &prepared->arena;
    jmp_buf escape;
    if (setjmp(escape) != 0) {
        prepared->arena.escape = NULL;
        return false;
    }
    arena->escape = &escape;
    size_t places = plan->place_count;
    prepared->blocks = ty_arena_allocate(arena, plan->block_count, sizeof(ty_memory));
    prepared->weight_blocks = ty_arena_allocate(arena, plan->weight_count, sizeof(void *));
    prepared->residents = ty_arena_allocate(arena, plan->weight_count, sizeof(void *));
    prepared->steps = ty_arena_allocate(arena, plan->step_count, sizeof(ty_prepared_step));
    prepared->tails = ty_arena_allocate(arena, plan->step_count, sizeof(uint32_t));
    prepared->pools = ty_arena_allocate(arena, places, sizeof(void *));
    prepared->direct_waits = ty_arena_allocate(arena, places * places, sizeof(bool));
    prepared->output_keys = ty_arena_allocate(arena, graph->output_count, sizeof(ty_key));
    prepared->fresh_outputs = ty_arena_allocate(arena, graph->output_count, sizeof(bool));
    prepared->signature.deciding = ty_arena_allocate(arena, graph->input_count, sizeof(uint32_t));
    for (uint32_t i = 0; i < TY_FRAME_COUNT; i++) {
        ty_frame *frame = &prepared->frames[i];
        frame->tensors = ty_arena_allocate(arena, (size_t)graph->input_count + graph->output_count,
                                           sizeof(void *));
        frame->scalars = ty_arena_allocate(arena, graph->scalar_count, sizeof(int64_t));
        frame->tickets = ty_arena_allocate(arena, plan->step_count, sizeof *frame->tickets);
        frame->arrivals = ty_arena_allocate(arena, plan->step_count, sizeof *frame->arrivals);
        frame->times = ty_arena_allocate(arena, plan->step_count, 2 * sizeof(uint64_t));
    }
    arena->escape = NULL;
    return true;
}

static void note_tail(ty_prepared *prepared, uint32_t index) {
    ty_prepared_step *step = &prepared->steps[index];
    bool known_pool = false;
    for (uint32_t i = 0; i < prepared->tail_count; i++) {
        const ty_lane *lane = prepared->steps[prepared->tails[i]].lane;
        if (lane == step->lane) {
            return;
        }
        known_pool |= lane->pool == step->lane->pool;
    }
    prepared->tails[prepared->tail_count++] = index;
    step->awaited = true;
    if (!known_pool) {
        prepared->pools[prepared->pool_count++] = step->lane->pool;
    }
}

static ty_status assign_lanes(ty_prepared *prepared, const ty_pools *pools, ty_error *error) {
    const ty_plan *plan = prepared->plan;
    for (uint32_t i = plan->step_count; i-- > 0;) {
        const ty_step *step = &plan->steps[i];
        ty_stream_pool *pool = ty_pool_of(pools, plan->places[step->place].device);
        if (step->stream >= pool->lane_count) {
            return ty_fail(error, TY_INTERNAL, "the plan uses stream %u of %s, which has %u",
                           step->stream, pool->driver->name, pool->lane_count);
        }
        prepared->steps[i].lane = &pool->lanes[step->stream];
        note_tail(prepared, i);
    }
    return TY_OK;
}

static void find_direct_waits(ty_prepared *prepared) {
    const ty_plan *plan = prepared->plan;
    for (uint32_t waiter = 0; waiter < plan->place_count; waiter++) {
        for (uint32_t other = 0; other < plan->place_count; other++) {
            const ty_place *from = &plan->places[other];
            const ty_place *to = &plan->places[waiter];
            prepared->direct_waits[waiter * plan->place_count + other] =
                waiter == other ||
                (from->used && to->used && ty_link_bandwidth(from->device, to->device) > 0);
        }
    }
}

/* Marks the steps that `step` waits for. True if the host has to bridge one of those waits. */
static bool note_waits(ty_prepared *prepared, const ty_step *step, const uint32_t *waits,
                       uint32_t count) {
    const ty_plan *plan = prepared->plan;
    bool bridged = false;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t place = plan->steps[waits[i]].place;
        prepared->steps[waits[i]].awaited |= place != step->place;
        bridged |= !prepared->direct_waits[step->place * plan->place_count + place];
    }
    return bridged;
}

/* Work on host memory counts as blocking: it may be done by the thread that submits it. */
static void study_blocking(ty_prepared *prepared) {
    const ty_plan *plan = prepared->plan;
    uint32_t device_count = 0;
    for (uint32_t i = 0; i < prepared->pool_count; i++) {
        device_count += prepared->pools[i]->driver->device != NULL;
    }
    bool blocked = false;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const ty_step *step = &plan->steps[i];
        bool blocks = note_waits(prepared, step, step->waits, step->wait_count) ||
                      ty_place_driver(plan, step->place)->host_memory;
        prepared->blocks_caller |=
            note_waits(prepared, step, step->previous_waits, step->previous_wait_count) || blocks;
        prepared->loses_overlap |= blocked && step->place != TY_HOST && device_count > 1;
        blocked |= blocks;
    }
}

/* Puts a checkpoint wherever the longest chain of work since the last ones would exceed `latency`.
 */
static bool place_checkpoints(ty_prepared *prepared, double latency) {
    const ty_plan *plan = prepared->plan;
    double *backlogs = calloc((size_t)plan->step_count + 1, sizeof *backlogs);
    uint32_t *latest = calloc((size_t)prepared->tail_count + 1, sizeof *latest); /* plus one */
    for (uint32_t i = 0; i < plan->step_count && backlogs != NULL && latest != NULL; i++) {
        const ty_step *step = &plan->steps[i];
        ty_prepared_step *issued = &prepared->steps[i];
        uint32_t lane = 0;
        while (prepared->steps[prepared->tails[lane]].lane != issued->lane) {
            lane++;
        }
        issued->previous = latest[lane] - 1;
        latest[lane] = i + 1;
        double before = issued->previous != TY_NONE ? backlogs[issued->previous] : 0;
        for (uint32_t k = 0; k < step->wait_count; k++) {
            before = fmax(before, backlogs[step->waits[k]]);
        }
        issued->checkpoint = latency > 0 && before > 0 && before + step->seconds > latency &&
                             step->kind == TY_STEP_LAUNCH;
        prepared->has_checkpoints |= issued->checkpoint;
        backlogs[i] = step->seconds + (issued->checkpoint ? 0 : before);
    }
    bool done = backlogs != NULL && latest != NULL;
    free(backlogs);
    free(latest);
    return done;
}

ty_status ty_prepared_create(ty_plan *plan, const ty_pools *pools, double cancel_latency,
                             ty_prepared **out_prepared, ty_error *error) {
    ty_prepared *prepared = calloc(1, sizeof *prepared);
    if (prepared == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while preparing a plan");
    }
    ty_plan_retain(plan);
    prepared->plan = plan;
    ty_status status =
        allocate_tables(prepared)
            ? assign_lanes(prepared, pools, error)
            : ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while preparing a plan");
    if (status == TY_OK && !place_checkpoints(prepared, cancel_latency)) {
        status = ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while preparing a plan");
    }
    if (status != TY_OK) {
        ty_prepared_release(prepared);
        return status;
    }
    find_direct_waits(prepared);
    study_blocking(prepared);
    const ty_flat_graph *graph = plan->graph;
    for (uint32_t i = 0; i < graph->output_count; i++) {
        const ty_flat_tensor *output = &graph->tensors[graph->input_count + i];
        prepared->output_keys[i] = ty_type_key(output->dtype, output->rank, output->shape);
    }
    for (uint32_t i = 0; i < graph->node_count; i++) {
        prepared->writes_state |= graph->nodes[i].op == TY_OP_UPDATE;
    }
    *out_prepared = prepared;
    return TY_OK;
}

void ty_prepared_release_arena(ty_prepared *prepared) {
    for (uint32_t i = 0; prepared->blocks != NULL && i < prepared->plan->block_count; i++) {
        ty_memory_release(&prepared->blocks[i]);
    }
}

void ty_prepared_release_weights(ty_prepared *prepared) {
    for (uint32_t i = 0; prepared->weight_blocks != NULL && i < prepared->plan->weight_count; i++) {
        ty_weight_block_release(prepared->weight_blocks[i]);
        prepared->weight_blocks[i] = NULL;
    }
}

void ty_prepared_sleep(ty_prepared *prepared) {
    for (uint32_t i = 0; prepared->steps != NULL && i < prepared->plan->step_count; i++) {
        ty_prepared_release_step(&prepared->steps[i]);
    }
    ty_prepared_release_arena(prepared);
    ty_prepared_release_weights(prepared);
    prepared->asleep = true;
}

void ty_prepared_release(ty_prepared *prepared) {
    if (prepared == NULL) {
        return;
    }
    ty_precedent_withdraw(&prepared->precedent);
    ty_prepared_sleep(prepared);
    ty_plan_release(prepared->plan);
    ty_arena_release(&prepared->arena);
    free(prepared);
}

bool ty_prepared_uses(const ty_prepared *prepared, const ty_core_device *device) {
    const ty_plan *plan = prepared->plan;
    for (uint32_t i = 0; i < plan->place_count; i++) {
        if (plan->places[i].used && plan->places[i].device == device) {
            return true;
        }
    }
    return false;
}

uint64_t ty_prepared_arena_bytes(const ty_prepared *prepared, const ty_driver *driver) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < prepared->plan->block_count; i++) {
        if (prepared->blocks[i].driver == driver) {
            bytes += prepared->blocks[i].bytes;
        }
    }
    for (uint32_t i = 0; i < prepared->plan->step_count; i++) {
        const ty_prepared_step *step = &prepared->steps[i];
        bytes += step->lane->pool->driver == driver ? step->private_bytes : 0;
    }
    return bytes;
}
