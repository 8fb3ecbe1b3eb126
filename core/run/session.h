/* The inside of a session. */
#ifndef TY_RUN_SESSION_H
#define TY_RUN_SESSION_H

#include "run/executor.h"

#include <tensoryard/session.h>

struct ty_session {
    ty_context *context;
    ty_model *model;
    ty_selection selection; /* lost devices are taken out of it */
    ty_pools pools;
    ty_executor executor;

    ty_prepared *cache; /* the latest used first */
    ty_plan *last_plan;

    /* By the model's number; NULL where no plan has used it yet. One that was away when its device
       was lost has no shards, until a plan gives it a new place. */
    ty_tensor **states;
    uint32_t state_count;

    uint64_t plan_revision; /* of the model, for which its plans were made */
    bool entered;           /* it has entered its model: it is in a call, or has pending runs */
    /* The call in progress may use its tensors' memory at once: it is a run, on no other stream. */
    bool holds_tensors;
};

/* Begins a public call that may plan, load or run. A NULL or inherited session is an error. */
ty_status ty_session_enter(ty_session *session, ty_error *error);
/* Ends any public call that worked with an error record of its own. */
ty_status ty_session_conclude(ty_session *session, ty_status status, const ty_error *failure,
                              ty_error *error);
ty_status ty_session_check(const ty_session *session, ty_error *error);

/* Waits for the pending runs, and forgets lost devices along with the plans and state on them.
   A NULL or inherited session is an error. */
ty_status ty_session_settle(ty_session *session, ty_error *error);

/* ---- cache.c. Nothing is pending when a plan leaves the cache. ---- */

bool ty_call_input_decides_shape(const ty_session *session, const ty_call *call, uint32_t input);
/* Of a call with no NULL input. */
ty_key ty_call_shapes_key(const ty_call *call);
/* The call's prepared plan, now the latest used; or NULL. */
ty_prepared *ty_cache_find(ty_session *session, const ty_call *call, ty_key shapes);
void ty_cache_insert(ty_session *session, ty_prepared *prepared, const ty_call *call);
/* Takes out the plan used longest ago, if there is no room for another. */
ty_prepared *ty_cache_make_room(ty_session *session);
/* Puts a prepared plan at `link`, to answer to what `old` did, and releases that. */
void ty_cache_replace(ty_session *session, ty_prepared **link, ty_prepared *old,
                      ty_prepared *prepared);
void ty_cache_drop(ty_prepared **link);
/* Puts to sleep the plan used longest ago among those that hold a device. False if there is none.
 */
bool ty_cache_evict(ty_session *session, const ty_core_device *device);
void ty_cache_clear(ty_session *session);

/* ---- suspend.c. Nothing is pending, and the session has entered its model. ---- */

static inline bool ty_session_is_ready(const ty_session *session, const ty_prepared *prepared) {
    return !prepared->asleep &&
           prepared->revisions.weights == ty_model_revisions(session->model).weights;
}

/* Prepares a cached plan again, because it is asleep or its weights were replaced. It keeps its
   place in the cache, and is asleep after a failure. */
ty_status ty_session_wake(ty_session *session, ty_prepared **link, ty_error *error);
ty_status ty_session_restore_state(ty_session *session, ty_error *error);

/* ---- planning.c ---- */

/* Plans a checked call, and prepares it unless `out_prepared` is NULL. `out_plan` is as for
   ty_ladder_climb. Nothing is pending, except in a dry run. */
ty_status ty_session_climb(ty_session *session, const ty_call *call, ty_plan **out_plan,
                           ty_prepared **out_prepared, ty_error *error);

#endif
