/* Runs in flight: starting them, waiting for them, and recovering from a failure.

   A run is issued step by step, either by the calling thread or by one dispatcher thread for each
   place. Every thread issues in the order of runs and then steps, and waits only for earlier steps,
   so none can deadlock. The functions here are for the session's own thread. */
#ifndef TY_RUN_EXECUTOR_H
#define TY_RUN_EXECUTOR_H

#include "run/prepared.h"
#include "run/trace.h"
#include "run/watch.h"

/* One of the caller's own streams. */
typedef struct ty_native_stream {
    const ty_stream_pool *pool; /* of its device, and open; NULL for no stream */
    void *handle;
} ty_native_stream;

/* Runs are numbered from 1, and 0 is none. */
typedef struct ty_run {
    uint64_t number;
    ty_prepared *prepared;
    ty_frame *frame;
    bool threaded;
    bool traced;
    bool watched;
    bool paced; /* it stops at checkpoints; not on the caller's stream, which the host never awaits
                 */
    bool follows_own_plan; /* the run before it was pending, and of the same plan */
    /* Runs that must end before any step starts, before one that uses an input does, and before one
       that uses an output does. */
    uint64_t before_all;
    uint64_t before_inputs;
    uint64_t before_outputs;
    ty_native_stream native;
    uint64_t native_ticket; /* of the wait for it, on the first stream of its pool */
    uint32_t dispatchers;   /* that have yet to finish with it; under the executor's lock */
} ty_run;

typedef struct ty_dispatcher {
    struct ty_executor *executor;
    const ty_stream_pool *pool;
    bool started;
    pthread_t thread;
    pthread_cond_t wake;
    /* Under the executor's lock: the runs handed to it are waiting[taken], up to waiting[given]. */
    ty_run *waiting[TY_MAX_PENDING_RUNS];
    uint64_t given;
    uint64_t taken;
} ty_dispatcher;

typedef struct ty_executor {
    ty_pools *pools;
    ty_dispatcher *dispatchers; /* by pool */
    ty_run runs[TY_FRAME_COUNT];
    uint64_t started; /* the runs after `ended`, up to this one, are pending */
    uint64_t ended;
    ty_trace trace;
    ty_watch watch;

    /* The latest failure dropped the runs from `dropped_first` to `dropped_last`, and the one
       before it those up to `forgotten`. */
    uint64_t dropped_first;
    uint64_t dropped_last;
    uint64_t forgotten;
    ty_error dropped_reason;
    bool recovered;     /* the session has yet to look for lost devices */
    bool state_spoiled; /* a dropped run may have written some of it */

    pthread_mutex_t lock;
    pthread_cond_t progress; /* a ticket, a dispatcher done with a run, or a failure */
    bool stopping;
    _Atomic uint64_t failed_run; /* the earliest; from it on, nothing more is issued */
    ty_error failure;
} ty_executor;

/* On a zeroed executor. */
ty_status ty_executor_init(ty_executor *executor, ty_pools *pools, ty_error *error);
/* Waits for the pending runs. Does nothing unless the executor was initialised. */
void ty_executor_release(ty_executor *executor);

/* Starts a checked call, whose plan has its pools open. `wait_follows` allows it to block. */
ty_status ty_executor_start(ty_executor *executor, ty_prepared *prepared, const ty_call *call,
                            bool wait_follows, ty_native_stream native, ty_error *error);
/* The latest pending run that writes any of a tensor; 0 if none does. */
uint64_t ty_executor_writer_of(ty_executor *executor, ty_tensor *tensor);
/* As ty_session_wait. */
ty_status ty_executor_wait(ty_executor *executor, uint64_t run, uint64_t timeout, ty_error *error);
/* Waits for whatever is pending. */
ty_status ty_executor_drain(ty_executor *executor, ty_error *error);

static inline ty_run *ty_executor_run(ty_executor *executor, uint64_t number) {
    return &executor->runs[number % TY_FRAME_COUNT];
}

/* ---- native_stream.c, for a run that has such a stream ---- */

/* Before any step is issued; for each step that uses the caller's tensors; and after all are. */
ty_status ty_native_stream_await(ty_run *run, ty_error *error);
ty_status ty_native_stream_follow(const ty_run *run, ty_queue *queue, ty_error *error);
ty_status ty_native_stream_signal(const ty_run *run, ty_error *error);

/* ---- dispatch.c ---- */

/* Issues a run's steps on one pool, or on all for NULL. A failure is recorded in the executor. */
void ty_dispatch(ty_executor *executor, const ty_run *run, const ty_stream_pool *pool);
/* Starts the threads that a plan's runs need. */
ty_status ty_dispatchers_start(ty_executor *executor, const ty_prepared *prepared, ty_error *error);
void ty_dispatchers_give(ty_executor *executor, ty_run *run);
void ty_dispatchers_stop(ty_executor *executor);
/* Keeps the failure of the earliest run. For any thread. */
void ty_executor_record_failure(ty_executor *executor, uint64_t run, const ty_error *error);

#endif
