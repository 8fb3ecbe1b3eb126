/* Running a model. One thread at a time may use a session. Sessions of one model share its weights
   on the devices, and each has its own state, activations and streams. */
#ifndef TENSORYARD_SESSION_H
#define TENSORYARD_SESSION_H

#include <tensoryard/plan.h>
#include <tensoryard/tensor.h>

TY_BEGIN_DECLS

typedef struct ty_session ty_session;

/* Touches no device. `overrides`, which may be NULL, sets core.devices, core.fallback and [plan]
   keys for this session. */
TY_EXPORT ty_status ty_session_create(ty_context *context, ty_model *model,
                                      const ty_config *overrides, ty_session **out_session,
                                      ty_error *error);
/* Waits for its pending runs. */
TY_EXPORT void ty_session_release(ty_session *session);

/* One call of a function. Plans are cached by the function, and by the shapes and places of its
   inputs and outputs, so a repeated call neither plans nor allocates. */
typedef struct ty_call {
    uint32_t struct_size;
    uint32_t function;
    uint32_t input_count;
    uint32_t output_count;
    ty_tensor *const *inputs;
    /* A run replaces a NULL entry by a new host tensor, which the caller releases, and may pass
       again. A dry run or a prepare may have no array at all. No output may overlap another
       tensor of the call, and a strided one counts with its gaps. */
    ty_tensor **outputs;
    const int64_t *scalars;
    uint32_t scalar_count;
    uint32_t reserved;
} ty_call;

/* Runs the model's first function, which has no run-time scalars, and waits for it. */
TY_EXPORT ty_status ty_session_run(ty_session *session, ty_tensor *const *inputs,
                                   uint32_t input_count, ty_tensor **outputs, uint32_t output_count,
                                   ty_error *error);
/* Runs any function, and waits for it. */
TY_EXPORT ty_status ty_session_call(ty_session *session, const ty_call *call, ty_error *error);

/* Starts a run, and gives a number to wait for. Runs take effect in order, and overlap where they
   use different devices. The caller leaves the tensors' contents alone until the wait, but may
   release them, or pass them to a later run. It first waits for the oldest run if eight are
   pending, for one that writes an input that decides a shape, and for all if the call needs a new
   plan; so it may return the failure of an earlier run. */
TY_EXPORT ty_status ty_session_submit(ty_session *session, const ty_call *call, uint64_t *out_run,
                                      ty_error *error);
/* As ty_session_submit, but ordered as work on one of the caller's own streams is, such as a
   CUstream of `device`: the run follows what that stream has been given, and its later work follows
   the run. Unless the plan also uses the host or another vendor's device, the host does not wait.
   So the device gets the whole run at once, and the cancel flag no longer stops it after this
   returns. The stream goes on after a failure on the device, which only ty_session_wait reports. An
   input that decides a shape is read at once. */
TY_EXPORT ty_status ty_session_submit_on(ty_session *session, const ty_call *call,
                                         const char *device, void *native_stream, uint64_t *out_run,
                                         ty_error *error);
/* Waits for that run and those before it. `timeout` is in nanoseconds, or TY_FOREVER. After
   TY_TIMED_OUT the run goes on. After any other failure nothing is pending: that run and the later
   ones are dropped, and waiting for one of them gives the same error. The session can run again,
   without a device that was lost. State that a dropped run writes must be reset first. */
TY_EXPORT ty_status ty_session_wait(ty_session *session, uint64_t run, uint64_t timeout,
                                    ty_error *error);

/* A dry run: plans the call, opening no device and reading no weight. Tensors may be placeholders.
   With TY_NO_PLAN there is still a plan, which holds the attempts. The caller releases it. */
TY_EXPORT ty_status ty_session_plan(ty_session *session, const ty_call *call, ty_plan **out_plan,
                                    ty_error *error);
/* Plans the call and loads it onto the devices, so that its first run is like any other. Tensors
   may be placeholders. */
TY_EXPORT ty_status ty_session_prepare(ty_session *session, const ty_call *call, ty_error *error);
/* The plan of the latest prepare or run, even a failed one; NULL if there is none. The caller
   releases it. */
TY_EXPORT ty_plan *ty_session_last_plan(ty_session *session);

/* Sets all state back to zeros. */
TY_EXPORT ty_status ty_session_reset_state(ty_session *session, ty_error *error);
/* Drops every cached plan with its device memory, keeping state. */
TY_EXPORT ty_status ty_session_trim(ty_session *session, ty_error *error);

/* Gives back all the session's memory on devices, but keeps its plans. State waits on the host.
   Weights stay only where another session uses them. */
TY_EXPORT ty_status ty_session_suspend(ty_session *session, ty_error *error);
/* Takes that memory again and loads the weights, without planning. A call does so by itself for the
   plan that it needs, but plans anew if there is no longer room, where this fails. */
TY_EXPORT ty_status ty_session_resume(ty_session *session, ty_error *error);

/* ---- Following and stopping work ----

   With either of these, runs are cut into submissions of about plan.cancel_latency, and a device
   is given one at a time. So set them before the first call. Both wait for pending runs. */

typedef uint32_t ty_stage;
enum {
    TY_STAGE_LOADING = 1,   /* counts the bytes of weights */
    TY_STAGE_PREPARING = 2, /* counts submissions, as does the next */
    TY_STAGE_RUNNING = 3
};

/* Called on the caller's thread or one of the session's own, one call at a time, and last with
   `done` equal to `total`. It may raise the cancel flag, but uses no session. */
typedef void (*ty_progress_function)(void *user, ty_stage stage, uint64_t done, uint64_t total);
TY_EXPORT ty_status ty_session_set_progress(ty_session *session, ty_progress_function progress,
                                            void *user, ty_error *error);
/* While the caller's `*flag` is not 0, planning, loading, preparing and running stop with
   TY_CANCELLED. Any thread or signal handler may store to it, atomically, and the caller clears it.
   One flag may serve many sessions, and outlives them. NULL takes it away. */
TY_EXPORT ty_status ty_session_set_cancel_flag(ty_session *session, const volatile int32_t *flag,
                                               ty_error *error);

/* ---- Tracing ---- */

/* Records the runs between the two calls as Chrome trace JSON, with a track for each stream. Free
   the text with ty_text_release. */
TY_EXPORT ty_status ty_session_trace_begin(ty_session *session, ty_error *error);
TY_EXPORT ty_status ty_session_trace_end(ty_session *session, char **out_json, ty_error *error);

TY_END_DECLS

#endif
