/* One attempt to make a plan real: a transaction, which is committed or discarded as a whole. */
#ifndef TY_RUN_PREPARATION_H
#define TY_RUN_PREPARATION_H

#include "plan/ladder.h"
#include "run/session.h"

typedef struct ty_new_state {
    uint32_t number;
    ty_tensor *displaced; /* which had its contents, but no place; or NULL */
} ty_new_state;

typedef struct ty_preparation {
    ty_session *session;
    const ty_call *call; /* NULL when waking, since the links have been checked */
    bool waking;         /* `retiring` is given, is of the same plan, and stays the caller's */

    /* The rest is zero between attempts. */
    ty_feedback *feedback;
    ty_prepared *prepared;
    /* The plan that gives up its place in the cache, kept for its executables; or NULL. */
    ty_prepared *retiring;
    ty_arena arena; /* for what the attempt alone needs */
    ty_new_state *new_states;
    uint32_t new_state_count;
} ty_preparation;

/* After a failure, what it made so far is left for the discard. */
ty_status ty_preparation_make(ty_preparation *attempt, ty_plan *plan, ty_feedback *feedback,
                              ty_error *error);
/* Gives the prepared plan to the caller, and the new streams and state to the session. */
ty_prepared *ty_preparation_commit(ty_preparation *attempt);
/* Releases every executable, buffer and stream that the attempt made, and so closes the devices
   that it opened. */
void ty_preparation_discard(ty_preparation *attempt);

/* ---- For the stages of an attempt ---- */

/* Passes on the status of a call on a device. If the device ran out of memory for something of its
   own, such as a stream or an executable, the feedback says so, with no size. */
ty_status ty_preparation_note(const ty_preparation *attempt, const ty_core_device *device,
                              ty_status status);
/* Evicts idle plans as needed. A device's refusal goes into the feedback. */
ty_status ty_preparation_allocate(ty_preparation *attempt, ty_driver *driver, uint64_t bytes,
                                  ty_memory *out_memory, ty_error *error);
/* Where a storage starts, once memory is allocated. */
ty_location ty_preparation_locate(const ty_preparation *attempt, uint32_t storage);
/* An idle queue on a place that the plan uses. */
ty_queue *ty_preparation_queue(const ty_preparation *attempt, uint32_t place);

#define ty_preparation_out_of_memory(error)                                                        \
    ty_fail((error), TY_OUT_OF_MEMORY, "out of host memory while preparing a plan")

/* link_check.c: tries each peer link that the plan is the first to use. */
ty_status ty_preparation_check_links(ty_preparation *attempt, ty_error *error);
/* load.c: fills the weight blocks that are not loaded yet. */
ty_status ty_preparation_load(ty_preparation *attempt, ty_error *error);
/* private.c: charges the budget with what a launch's executable may hold, evicting as needed. */
ty_status ty_preparation_reserve(ty_preparation *attempt, uint32_t step, ty_error *error);
/* A private weight as its device holds it, in `arena` or in the model's own memory. */
ty_status ty_private_weight_read(const ty_plan *plan, uint32_t number, ty_arena *arena,
                                 const void **out_data, ty_error *error);
/* partition.c: makes each step ready to issue. */
ty_status ty_preparation_build_steps(ty_preparation *attempt, ty_error *error);

#endif
