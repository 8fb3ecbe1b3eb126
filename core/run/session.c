/* A session's life, its state, and tracing. Calls are in call.c. */
#include "run/session.h"

#include <stdlib.h>

ty_status ty_session_create(ty_context *context, ty_model *model, const ty_config *overrides,
                            ty_session **out_session, ty_error *error) {
    if (out_session != NULL) {
        *out_session = NULL;
    }
    if (context == NULL || model == NULL || out_session == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "a session needs a context, a model and somewhere to put it");
    }
    ty_session *session = calloc(1, sizeof *session);
    if (session == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a session");
    }
    ty_context_retain(context);
    ty_model_retain(model);
    session->context = context;
    session->model = model;
    ty_status status = ty_context_select(context, overrides, &session->selection, error);
    if (status == TY_OK) {
        status = ty_pools_init(&session->pools, context, error);
    }
    if (status == TY_OK) {
        status = ty_executor_init(&session->executor, &session->pools, error);
    }
    if (status != TY_OK) {
        ty_session_release(session);
        return status;
    }
    *out_session = session;
    return TY_OK;
}

void ty_session_release(ty_session *session) {
    if (session == NULL || ty_context_is_inherited(session->context)) {
        return;
    }
    ty_executor_release(&session->executor);
    if (session->entered) {
        ty_model_leave(session->model);
    }
    ty_cache_clear(session);
    for (uint32_t i = 0; i < session->state_count; i++) {
        ty_tensor_release(session->states[i]);
    }
    free(session->states);
    ty_pools_release(&session->pools);
    ty_plan_release(session->last_plan);
    ty_selection_release(&session->selection);
    ty_model_release(session->model);
    ty_context_release(session->context);
    free(session);
}

ty_plan *ty_session_last_plan(ty_session *session) {
    if (session == NULL || session->last_plan == NULL) {
        return NULL;
    }
    ty_plan_retain(session->last_plan);
    return session->last_plan;
}

ty_status ty_session_check(const ty_session *session, ty_error *error) {
    if (session == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the session is NULL");
    }
    return ty_context_check_process(session->context, error);
}

ty_status ty_session_enter(ty_session *session, ty_error *error) {
    TY_TRY(ty_session_check(session, error));
    if (!session->entered) {
        ty_model_enter(session->model);
        session->entered = true;
    }
    /* Nothing is pending, or no weight could have been replaced. */
    uint64_t revision = ty_model_revisions(session->model).plans;
    if (session->plan_revision != revision) {
        session->plan_revision = revision;
        ty_cache_clear(session);
    }
    return TY_OK;
}

ty_status ty_session_conclude(ty_session *session, ty_status status, const ty_error *failure,
                              ty_error *error) {
    if (session != NULL && session->entered &&
        session->executor.ended == session->executor.started) {
        session->entered = false;
        ty_model_leave(session->model);
    }
    return ty_hand_over(status, failure, error);
}

ty_status ty_session_set_progress(ty_session *session, ty_progress_function progress, void *user,
                                  ty_error *error) {
    ty_error failure = {0};
    ty_status status = ty_session_settle(session, &failure);
    if (status == TY_OK) {
        session->executor.watch.progress = progress;
        session->executor.watch.user = user;
    }
    return ty_session_conclude(session, status, &failure, error);
}

ty_status ty_session_set_cancel_flag(ty_session *session, const volatile int32_t *flag,
                                     ty_error *error) {
    ty_error failure = {0};
    ty_status status = ty_session_settle(session, &failure);
    if (status == TY_OK) {
        session->executor.watch.cancel_flag = flag;
    }
    return ty_session_conclude(session, status, &failure, error);
}

/* ---- Lost devices ---- */

static bool lies_on(const ty_tensor *tensor, const ty_core_device *device) {
    for (uint32_t i = 0; tensor != NULL && i < tensor->layout.shard_count; i++) {
        if (tensor->layout.shards[i].device == device) {
            return true;
        }
    }
    return false;
}

/* The last device stays, so that errors can name it. */
static void deselect(ty_session *session, const ty_core_device *device) {
    ty_selection *selection = &session->selection;
    if (selection->fallback_device == device) {
        selection->fallback_device = NULL;
    }
    if (selection->device_count == 1) {
        return;
    }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < selection->device_count; i++) {
        if (selection->devices[i] == device) {
            ty_context_log(session->context, TY_LOG_WARNING, "%s is lost; planning without it",
                           device->name);
            continue;
        }
        selection->devices[kept] = selection->devices[i];
        if (selection->shares != NULL) {
            selection->shares[kept] = selection->shares[i];
        }
        kept++;
    }
    selection->device_count = kept;
}

static void forget_device(ty_session *session, const ty_core_device *device) {
    for (ty_prepared **link = &session->cache; *link != NULL;) {
        if (ty_prepared_uses(*link, device)) {
            ty_cache_drop(link);
        } else {
            link = &(*link)->next;
        }
    }
    for (uint32_t i = 0; i < session->state_count; i++) {
        if (lies_on(session->states[i], device)) {
            /* Any plan may hold the addresses of its other shards. */
            ty_cache_clear(session);
            if (session->states[i]->owned != NULL) {
                session->states[i]->layout.shard_count = 0;
                continue;
            }
            ty_tensor_release(session->states[i]);
            session->states[i] = NULL;
            session->executor.state_spoiled = true;
        }
    }
    deselect(session, device);
}

ty_status ty_session_settle(ty_session *session, ty_error *error) {
    TY_TRY(ty_session_check(session, error));
    TY_TRY(ty_executor_drain(&session->executor, error));
    session->executor.recovered = false;
    for (uint32_t i = 0; i < session->pools.count; i++) {
        const ty_stream_pool *pool = &session->pools.pools[i];
        if (ty_driver_is_lost(pool->driver)) {
            forget_device(session, pool->driver->device);
            if (pool->open) {
                ty_pools_close(&session->pools);
            }
        }
    }
    return TY_OK;
}

/* ---- State and memory ---- */

static ty_status zero_state(ty_session *session, ty_error *error) {
    for (uint32_t i = 0; i < session->state_count; i++) {
        ty_tensor *state = session->states[i];
        if (state != NULL && state->owned != NULL) {
            memset(state->owned, 0, (size_t)state->bytes);
            continue;
        }
        for (uint32_t shard = 0; state != NULL && shard < state->layout.shard_count; shard++) {
            const ty_core_device *device = state->layout.shards[shard].device;
            TY_TRY(ty_pools_open(&session->pools, device, error));
            TY_TRY(ty_tensor_zero_shard(
                state, shard, ty_pool_of(&session->pools, device)->lanes[0].queue, error));
        }
    }
    return TY_OK;
}

ty_status ty_session_reset_state(ty_session *session, ty_error *error) {
    ty_error failure = {0};
    ty_status status = ty_session_settle(session, &failure);
    if (status == TY_OK) {
        status = zero_state(session, &failure);
        ty_pools_commit(&session->pools);
        ty_pools_close_if_failed(&session->pools);
        session->executor.state_spoiled = status != TY_OK;
    }
    return ty_session_conclude(session, status, &failure, error);
}

ty_status ty_session_trim(ty_session *session, ty_error *error) {
    ty_error failure = {0};
    ty_status status = ty_session_settle(session, &failure);
    if (ty_session_check(session, NULL) == TY_OK) {
        ty_cache_clear(session);
        ty_pools_close(&session->pools);
    }
    return ty_session_conclude(session, status, &failure, error);
}

/* ---- Tracing ---- */

ty_status ty_session_trace_begin(ty_session *session, ty_error *error) {
    ty_error failure = {0};
    ty_status status = ty_session_settle(session, &failure);
    if (status == TY_OK) {
        ty_trace *trace = &session->executor.trace;
        ty_trace_release(trace);
        trace->active = true;
        trace->origin = ty_now();
        ty_pools_keep_times(&session->pools, true);
    }
    return ty_session_conclude(session, status, &failure, error);
}

ty_status ty_session_trace_end(ty_session *session, char **out_json, ty_error *error) {
    if (out_json != NULL) {
        *out_json = NULL;
    }
    if (session == NULL || out_json == NULL || !session->executor.trace.active) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "ending a trace needs a session that began one, and somewhere to put it");
    }
    TY_TRY(ty_session_check(session, error));
    ty_error failure = {0};
    ty_status status = ty_session_settle(session, &failure);
    if (status == TY_OK) {
        status = ty_trace_write(&session->executor.trace, &session->pools, out_json, &failure);
    }
    ty_pools_keep_times(&session->pools, false);
    ty_trace_release(&session->executor.trace);
    return ty_session_conclude(session, status, &failure, error);
}
