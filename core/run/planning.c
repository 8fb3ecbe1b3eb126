/* A session's side of the ladder: the request, the budgets, and the attempts. */
#include "run/link.h"
#include "run/preparation.h"
#include "run/weights.h"

static uint64_t state_bytes_on(const ty_session *session, const ty_core_device *device) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < session->state_count; i++) {
        const ty_tensor *state = session->states[i];
        for (uint32_t shard = 0;
             state != NULL && state->owned == NULL && shard < state->layout.shard_count; shard++) {
            if (state->layout.shards[shard].device == device) {
                bytes += ty_tensor_shard_bytes(state, shard);
            }
        }
    }
    return bytes;
}

/* The session's cached plans count as free too: they are evicted if the room is needed, so a plan
   does not depend on what happens to be cached. */
static uint64_t budget(void *user, ty_core_device *device, bool refresh) {
    const ty_preparation *attempt = user;
    ty_session *session = attempt->session;
    while (refresh && ty_cache_evict(session, device)) {
    }
    uint64_t bytes = ty_driver_room(device->driver);
    if (bytes == UINT64_MAX) {
        return bytes;
    }
    bytes += ty_weights_resident_bytes(device->driver, session->model);
    bytes += state_bytes_on(session, device);
    for (const ty_prepared *idle = session->cache; idle != NULL; idle = idle->next) {
        bytes += ty_prepared_arena_bytes(idle, device->driver);
    }
    return bytes;
}

static double peer_bandwidth(void *user, const ty_core_device *source,
                             const ty_core_device *target) {
    (void)user;
    return ty_link_bandwidth(source, target);
}

static ty_status prepare(void *user, ty_plan *plan, ty_feedback *feedback, ty_error *error) {
    return ty_preparation_make(user, plan, feedback, error);
}

static void discard(void *user) {
    ty_preparation_discard(user);
}

/* An absent tensor has no shards. NULL when out of memory. */
static const ty_layout *layouts_of(ty_arena *arena, ty_tensor *const *tensors, uint32_t count) {
    ty_layout *layouts = ty_arena_allocate(arena, count, sizeof *layouts);
    for (uint32_t i = 0; i < count && layouts != NULL && tensors != NULL; i++) {
        if (tensors[i] != NULL) {
            layouts[i] = tensors[i]->layout;
        }
    }
    return layouts;
}

/* For the caller to release. */
static ty_plan *find_predecessor(const ty_session *session) {
    if (session->cache == NULL) {
        return ty_precedent_find(session->model, &session->selection);
    }
    ty_plan_retain(session->cache->plan);
    return session->cache->plan;
}

ty_status ty_session_climb(ty_session *session, const ty_call *call, ty_plan **out_plan,
                           ty_prepared **out_prepared, ty_error *error) {
    ty_arena arena = {0};
    const ty_watch *watch = &session->executor.watch;
    ty_plan *predecessor = find_predecessor(session);
    ty_plan_request request = {
        .context = session->context,
        .selection = &session->selection,
        .model = session->model,
        .function = call->function,
        .inputs = (const ty_tensor *const *)call->inputs,
        .input_layouts = layouts_of(&arena, call->inputs, call->input_count),
        .output_layouts = layouts_of(&arena, call->outputs,
                                     ty_model_output_count(session->model, call->function)),
        .state_layouts = layouts_of(&arena, session->states, session->state_count),
        .state_layout_count = session->state_count,
        .predecessor = predecessor,
        .max_submission = ty_watch_is_set(watch) ? session->selection.cancel_latency : 0,
        .cancel_flag = watch->cancel_flag,
    };
    ty_preparation attempt = {.session = session, .call = call};
    ty_ladder_client client = {
        .user = &attempt,
        .budget = budget,
        .peer_bandwidth = peer_bandwidth,
        .prepare = out_prepared != NULL ? prepare : NULL,
        .discard = discard,
    };
    *out_plan = NULL;
    ty_status status = request.input_layouts != NULL && request.output_layouts != NULL &&
                               request.state_layouts != NULL
                           ? ty_ladder_climb(&request, &client, out_plan, error)
                           : ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while planning");
    if (out_prepared != NULL && status == TY_OK) {
        *out_prepared = ty_preparation_commit(&attempt);
    } else if (attempt.prepared != NULL) {
        ty_preparation_discard(&attempt);
    }
    ty_plan_release(predecessor);
    ty_arena_release(&arena);
    return status;
}
