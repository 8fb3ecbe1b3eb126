#include "run/preparation.h"

#include "run/weights.h"

#include <stdlib.h>

ty_status ty_preparation_note(const ty_preparation *attempt, const ty_core_device *device,
                              ty_status status) {
    if (status == TY_OUT_OF_MEMORY) {
        attempt->feedback->full_device = device;
    }
    return status;
}

ty_status ty_preparation_allocate(ty_preparation *attempt, ty_driver *driver, uint64_t bytes,
                                  ty_memory *out_memory, ty_error *error) {
    if (bytes == 0) {
        *out_memory = (ty_memory){.driver = driver};
        return TY_OK;
    }
    ty_buffer *buffer = NULL;
    ty_status status = TY_OK;
    do {
        status = ty_driver_allocate(driver, bytes, &buffer, error);
    } while (status == TY_OUT_OF_MEMORY && ty_cache_evict(attempt->session, driver->device));
    if (status == TY_OK) {
        *out_memory = (ty_memory){.driver = driver, .buffer = buffer, .bytes = bytes};
    } else if (status == TY_OUT_OF_MEMORY || status == TY_OVER_LIMIT) {
        /* A limit that the device never declared has the same remedy: smaller blocks. */
        status = error->status = TY_OUT_OF_MEMORY;
        attempt->feedback->full_device = driver->device;
        attempt->feedback->refused_bytes = bytes;
    }
    return status;
}

ty_location ty_preparation_locate(const ty_preparation *attempt, uint32_t storage_number) {
    const ty_prepared *prepared = attempt->prepared;
    const ty_storage *storage = &prepared->plan->storages[storage_number];
    ty_location location = {.address.offset = storage->offset, .port = TY_NONE};
    switch (storage->kind) {
    case TY_STORAGE_ARENA:
        location.address.buffer = prepared->blocks[storage->index].buffer;
        break;
    case TY_STORAGE_WEIGHT:
        location.address.buffer = prepared->weight_blocks[storage->index]->memory.buffer;
        location.address.offset += prepared->residents[storage->index]->offset;
        break;
    case TY_STORAGE_STATE:
        location.address.buffer = attempt->session->states[storage->index]->buffers[storage->shard];
        break;
    case TY_STORAGE_INPUT:
        location.port = storage->index;
        location.shard = storage->shard;
        break;
    case TY_STORAGE_OUTPUT:
        location.port = prepared->plan->graph->input_count + storage->index;
        location.shard = storage->shard;
        break;
    case TY_STORAGE_PRIVATE:
    case TY_STORAGE_PRIVATE_WEIGHT:
        break;
    }
    return location;
}

ty_queue *ty_preparation_queue(const ty_preparation *attempt, uint32_t place) {
    const ty_core_device *device = attempt->prepared->plan->places[place].device;
    return ty_pool_of(&attempt->session->pools, device)->lanes[0].queue;
}

static ty_status allocate_arena(ty_preparation *attempt, ty_error *error) {
    const ty_plan *plan = attempt->prepared->plan;
    for (uint32_t i = 0; i < plan->block_count; i++) {
        const ty_block *block = &plan->blocks[i];
        if (!block->weights) {
            TY_TRY(ty_preparation_allocate(attempt, ty_place_driver(plan, block->place),
                                           block->bytes, &attempt->prepared->blocks[i], error));
        }
    }
    return TY_OK;
}

/* ---- State ---- */

static ty_status make_room_for_state(ty_session *session, uint32_t number, ty_error *error) {
    if (number < session->state_count) {
        return TY_OK;
    }
    ty_tensor **states = realloc(session->states, ((size_t)number + 1) * sizeof *states);
    if (states == NULL) {
        return ty_preparation_out_of_memory(error);
    }
    session->states = states;
    while (session->state_count <= number) {
        states[session->state_count++] = NULL;
    }
    return TY_OK;
}

static ty_status create_state(ty_preparation *attempt, const ty_planned_state *planned,
                              ty_error *error) {
    ty_session *session = attempt->session;
    const ty_flat_tensor *flat = &attempt->prepared->plan->graph->tensors[planned->tensor];
    TY_TRY(make_room_for_state(session, flat->index, error));
    ty_tensor *displaced = session->states[flat->index];
    if (displaced != NULL && displaced->layout.shard_count != 0) {
        return TY_OK;
    }
    attempt->new_states[attempt->new_state_count++] = (ty_new_state){flat->index, displaced};
    TY_TRY(ty_tensor_describe(session->context, flat->dtype, flat->rank, flat->shape,
                              &planned->layout, &session->states[flat->index], error));
    ty_tensor *state = session->states[flat->index];
    for (uint32_t i = 0; i < state->layout.shard_count; i++) {
        const ty_core_device *device = state->layout.shards[i].device;
        ty_memory memory = {0};
        TY_TRY(ty_pools_open(&session->pools, device, error));
        TY_TRY(ty_preparation_allocate(attempt, ty_driver_of(device),
                                       ty_tensor_shard_bytes(state, i), &memory, error));
        state->buffers[i] = memory.buffer;
        TY_TRY(ty_tensor_zero_shard(state, i, ty_pool_of(&session->pools, device)->lanes[0].queue,
                                    error));
    }
    return displaced != NULL ? ty_tensor_write(state, displaced->owned, state->bytes, error)
                             : TY_OK;
}

static ty_status create_states(ty_preparation *attempt, ty_error *error) {
    const ty_plan *plan = attempt->prepared->plan;
    attempt->new_states =
        ty_arena_allocate(&attempt->arena, plan->state_count, sizeof(ty_new_state));
    if (attempt->new_states == NULL) {
        return ty_preparation_out_of_memory(error);
    }
    for (uint32_t i = 0; i < plan->state_count; i++) {
        TY_TRY(create_state(attempt, &plan->states[i], error));
    }
    return TY_OK;
}

/* ---- The transaction ---- */

static void pin_copied_blocks(const ty_preparation *attempt) {
    ty_prepared *prepared = attempt->prepared;
    const ty_plan *plan = prepared->plan;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        const ty_step *step = &plan->steps[i];
        if (step->kind != TY_STEP_UPLOAD && step->kind != TY_STEP_DOWNLOAD) {
            continue;
        }
        const ty_planned_copy *copy = &plan->copies[step->first_copy];
        const ty_storage *storage =
            &plan->storages[step->kind == TY_STEP_UPLOAD ? copy->source : copy->target];
        ty_driver *copier = ty_place_driver(plan, step->place);
        if (storage->kind == TY_STORAGE_ARENA) {
            ty_memory_pin(&prepared->blocks[storage->index], copier);
        } else if (storage->kind == TY_STORAGE_WEIGHT) {
            ty_memory_pin(&prepared->weight_blocks[storage->index]->memory, copier);
        }
    }
}

/* Runs while no other thread loads onto the same places. The resident weights are claimed before
   any plan is evicted, and the links are checked before the slow part, which is loading. */
static ty_status fill_memory(ty_preparation *attempt, ty_error *error) {
    TY_TRY(ty_weights_claim_resident(attempt, error));
    if (attempt->retiring != NULL) {
        ty_prepared_release_private(attempt->retiring);
        ty_prepared_release_arena(attempt->retiring);
        ty_prepared_release_weights(attempt->retiring);
    }
    TY_TRY(ty_weights_allocate_missing(attempt, error));
    TY_TRY(allocate_arena(attempt, error));
    TY_TRY(create_states(attempt, error));
    TY_TRY(attempt->waking ? TY_OK : ty_preparation_check_links(attempt, error));
    TY_TRY(ty_preparation_load(attempt, error));
    pin_copied_blocks(attempt);
    return TY_OK;
}

ty_status ty_preparation_make(ty_preparation *attempt, ty_plan *plan, ty_feedback *feedback,
                              ty_error *error) {
    ty_session *session = attempt->session;
    attempt->feedback = feedback;
    TY_TRY(ty_prepared_create(plan, &session->pools, session->selection.cancel_latency,
                              &attempt->prepared, error));
    attempt->prepared->revisions = ty_model_revisions(session->model);
    for (uint32_t i = 0; i < plan->place_count; i++) {
        const ty_core_device *device = plan->places[i].device;
        if (plan->places[i].used) {
            TY_TRY(ty_preparation_note(attempt, device,
                                       ty_pools_open(&session->pools, device, error)));
        }
    }
    attempt->retiring = attempt->waking ? attempt->retiring : ty_cache_make_room(session);
    TY_TRY(ty_weights_begin_loading(plan, &session->pools, &session->executor.watch, error));
    ty_status status = fill_memory(attempt, error);
    ty_weights_end_loading(plan, &session->pools);
    return status == TY_OK ? ty_preparation_build_steps(attempt, error) : status;
}

static void finish(ty_preparation *attempt) {
    ty_prepared_release(attempt->waking ? NULL : attempt->retiring);
    ty_arena_release(&attempt->arena);
    *attempt = (ty_preparation){.session = attempt->session, .call = attempt->call};
}

ty_prepared *ty_preparation_commit(ty_preparation *attempt) {
    ty_prepared *prepared = attempt->prepared;
    for (uint32_t i = 0; i < attempt->new_state_count; i++) {
        ty_tensor_release(attempt->new_states[i].displaced);
    }
    ty_pools_commit(&attempt->session->pools);
    prepared->generation = attempt->session->pools.generation;
    finish(attempt);
    return prepared;
}

void ty_preparation_discard(ty_preparation *attempt) {
    ty_session *session = attempt->session;
    ty_prepared_release(attempt->prepared);
    for (uint32_t i = 0; i < attempt->new_state_count; i++) {
        const ty_new_state *made = &attempt->new_states[i];
        ty_tensor_release(session->states[made->number]);
        session->states[made->number] = made->displaced;
    }
    ty_pools_roll_back(&session->pools);
    ty_pools_close_if_failed(&session->pools);
    finish(attempt);
}
