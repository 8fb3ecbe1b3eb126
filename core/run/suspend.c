/* Giving a session's device memory back, and taking it again with the plans that it had. */
#include "run/preparation.h"

#include <stdlib.h>

static ty_driver *driver_of_shard(const ty_tensor *state, uint32_t shard) {
    return ty_driver_of(state->layout.shards[shard].device);
}

static bool is_on_a_device(const ty_tensor *state) {
    bool found = false;
    for (uint32_t i = 0; state != NULL && i < state->layout.shard_count; i++) {
        found |= !driver_of_shard(state, i)->host_memory;
    }
    return found;
}

static void release_shards(ty_tensor *state) {
    for (uint32_t i = 0; i < state->layout.shard_count; i++) {
        ty_driver_release(driver_of_shard(state, i), state->buffers[i],
                          ty_tensor_shard_bytes(state, i));
        state->buffers[i] = NULL;
    }
}

/* State that is away from its devices has its contents in `owned`, and no buffers. */
static ty_status send_away(ty_tensor *state, ty_error *error) {
    if (!is_on_a_device(state) || state->owned != NULL || state->bytes == 0) {
        return TY_OK;
    }
    void *contents = malloc((size_t)state->bytes);
    if (contents == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for %s of state",
                       ty_bytes_text(state->bytes).text);
    }
    ty_status status = ty_tensor_read(state, contents, state->bytes, error);
    if (status != TY_OK) {
        free(contents);
        return status;
    }
    release_shards(state);
    state->owned = contents;
    return TY_OK;
}

static ty_status bring_back(ty_tensor *state, ty_error *error) {
    ty_status status = TY_OK;
    for (uint32_t i = 0; i < state->layout.shard_count && status == TY_OK; i++) {
        status = ty_driver_allocate(driver_of_shard(state, i), ty_tensor_shard_bytes(state, i),
                                    &state->buffers[i], error);
    }
    if (status == TY_OK) {
        status = ty_tensor_write(state, state->owned, state->bytes, error);
    }
    if (status != TY_OK) {
        release_shards(state);
        ty_error_prefix(error, "bringing the session's state back");
        return status;
    }
    free(state->owned);
    state->owned = NULL;
    return TY_OK;
}

ty_status ty_session_restore_state(ty_session *session, ty_error *error) {
    for (uint32_t i = 0; i < session->state_count; i++) {
        ty_tensor *state = session->states[i];
        if (is_on_a_device(state) && state->owned != NULL) {
            TY_TRY(bring_back(state, error));
        }
    }
    return TY_OK;
}

static ty_status suspend(ty_session *session, ty_error *error) {
    TY_TRY(ty_session_settle(session, error));
    for (ty_prepared *prepared = session->cache; prepared != NULL; prepared = prepared->next) {
        ty_prepared_sleep(prepared);
    }
    for (uint32_t i = 0; i < session->state_count; i++) {
        TY_TRY(send_away(session->states[i], error));
    }
    return TY_OK;
}

ty_status ty_session_suspend(ty_session *session, ty_error *error) {
    ty_error failure = {0};
    return ty_session_conclude(session, suspend(session, &failure), &failure, error);
}

ty_status ty_session_wake(ty_session *session, ty_prepared **link, ty_error *error) {
    TY_TRY(ty_session_restore_state(session, error));
    ty_prepared *old = *link;
    ty_feedback feedback = {.rejected_ops = calloc((size_t)old->plan->op_count + 1, 1)};
    if (feedback.rejected_ops == NULL) {
        return ty_preparation_out_of_memory(error);
    }
    /* Out of the cache, it cannot be evicted while its successor is made from it. */
    *link = old->next;
    ty_preparation attempt = {.session = session, .retiring = old, .waking = true};
    ty_status status = ty_preparation_make(&attempt, old->plan, &feedback, error);
    free(feedback.rejected_ops);
    if (status != TY_OK) {
        ty_preparation_discard(&attempt);
        ty_prepared_sleep(old);
        *link = old;
        return status;
    }
    ty_prepared *woken = ty_preparation_commit(&attempt);
    ty_cache_replace(session, link, old, woken);
    return TY_OK;
}

/* The plan used longest ago comes first, so that if they do not all fit, the latest ones stay. */
static ty_status wake_from(ty_session *session, ty_prepared **link, ty_error *error) {
    if (*link == NULL) {
        return TY_OK;
    }
    ty_status status = wake_from(session, &(*link)->next, error);
    if (status != TY_OK && status != TY_OUT_OF_MEMORY) {
        return status;
    }
    return ty_session_is_ready(session, *link) ? TY_OK : ty_session_wake(session, link, error);
}

static ty_status resume(ty_session *session, ty_error *error) {
    TY_TRY(ty_session_enter(session, error));
    TY_TRY(ty_session_settle(session, error));
    TY_TRY(ty_session_restore_state(session, error));
    return wake_from(session, &session->cache, error);
}

ty_status ty_session_resume(ty_session *session, ty_error *error) {
    ty_error failure = {0};
    return ty_session_conclude(session, resume(session, &failure), &failure, error);
}
