#include "run/executor.h"

#include <inttypes.h>
#include <stdlib.h>

ty_status ty_executor_init(ty_executor *executor, ty_pools *pools, ty_error *error) {
    executor->dispatchers = calloc(pools->count, sizeof *executor->dispatchers);
    if (executor->dispatchers == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a session");
    }
    executor->pools = pools;
    pthread_mutex_init(&executor->lock, NULL);
    pthread_mutex_init(&executor->watch.lock, NULL);
    ty_condition_init(&executor->progress);
    return TY_OK;
}

void ty_executor_release(ty_executor *executor) {
    if (executor->dispatchers == NULL) {
        return;
    }
    ty_error ignored = {0};
    (void)ty_executor_drain(executor, &ignored);
    ty_dispatchers_stop(executor);
    ty_trace_release(&executor->trace);
    pthread_cond_destroy(&executor->progress);
    pthread_mutex_destroy(&executor->lock);
    pthread_mutex_destroy(&executor->watch.lock);
    free(executor->dispatchers);
}

/* ---- Starting ---- */

static bool any_overlap(ty_tensor *const *a, uint32_t a_count, ty_tensor *const *b,
                        uint32_t b_count) {
    for (uint32_t i = 0; i < a_count; i++) {
        for (uint32_t k = 0; k < b_count; k++) {
            if (ty_tensors_overlap(a[i], b[k])) {
                return true;
            }
        }
    }
    return false;
}

uint64_t ty_executor_writer_of(ty_executor *executor, ty_tensor *tensor) {
    for (uint64_t number = executor->started; number > executor->ended; number--) {
        const ty_run *run = ty_executor_run(executor, number);
        const ty_flat_graph *graph = run->prepared->plan->graph;
        if (any_overlap(&tensor, 1, run->frame->tensors + graph->input_count,
                        graph->output_count)) {
            return number;
        }
    }
    return 0;
}

/* Runs of one plan are ordered by its own waits, except on the caller's tensors. Runs of different
   plans may share state, so they do not overlap at all. */
static void order_run(ty_executor *executor, ty_run *run, const ty_call *call) {
    uint64_t latest_with_steps = 0;
    for (uint64_t number = executor->ended + 1; number < run->number; number++) {
        const ty_run *earlier = ty_executor_run(executor, number);
        latest_with_steps = earlier->prepared->tail_count != 0 ? number : latest_with_steps;
        run->follows_own_plan = earlier->prepared == run->prepared;
        if (!run->follows_own_plan) {
            continue;
        }
        ty_tensor *const *tensors = earlier->frame->tensors;
        if (any_overlap(call->inputs, call->input_count, tensors + call->input_count,
                        call->output_count)) {
            run->before_inputs = number;
        }
        if (any_overlap(call->outputs, call->output_count, tensors,
                        call->input_count + call->output_count)) {
            run->before_outputs = number;
        }
    }
    run->before_all = run->follows_own_plan ? 0 : latest_with_steps;
}

static bool is_issued(ty_executor *executor, const ty_run *run) {
    if (!run->threaded) {
        return true;
    }
    pthread_mutex_lock(&executor->lock);
    bool issued = run->dispatchers == 0;
    pthread_mutex_unlock(&executor->lock);
    return issued;
}

static bool needs_threads(ty_executor *executor, const ty_run *run, bool wait_follows) {
    const ty_prepared *prepared = run->prepared;
    bool blocks = prepared->blocks_caller;
    for (uint64_t number = executor->ended + 1; number < run->number; number++) {
        if (!is_issued(executor, ty_executor_run(executor, number))) {
            return true;
        }
    }
    if (run->before_all != 0 || run->before_inputs != 0 || run->before_outputs != 0) {
        blocks |= prepared->pool_count != 1;
    }
    if (run->before_all != 0) {
        const ty_prepared *earlier = ty_executor_run(executor, run->before_all)->prepared;
        blocks |= earlier->pool_count != 1 || earlier->pools[0] != prepared->pools[0];
    }
    if (run->paced && (!wait_follows || prepared->pool_count > 1)) {
        return true;
    }
    /* The caller's stream is signalled once all is issued, so the caller waits for that anyway. */
    return wait_follows || run->native.pool != NULL ? prepared->loses_overlap : blocks;
}

static void fill_frame(ty_frame *frame, const ty_call *call) {
    for (uint32_t i = 0; i < call->input_count; i++) {
        frame->tensors[i] = call->inputs[i];
        ty_tensor_retain(call->inputs[i]);
    }
    for (uint32_t i = 0; i < call->output_count; i++) {
        frame->tensors[call->input_count + i] = call->outputs[i];
        ty_tensor_retain(call->outputs[i]);
    }
    for (uint32_t i = 0; i < call->scalar_count; i++) {
        frame->scalars[i] = call->scalars[i];
    }
}

static uint64_t time_left(uint64_t deadline) {
    if (deadline == TY_FOREVER) {
        return TY_FOREVER;
    }
    uint64_t now = ty_now();
    return deadline > now ? deadline - now : 0;
}

/* False if the deadline came first. */
static bool await_issue(ty_executor *executor, const ty_run *run, uint64_t deadline) {
    if (!run->threaded) {
        return true;
    }
    struct timespec until = ty_timespec_of(deadline);
    pthread_mutex_lock(&executor->lock);
    while (run->dispatchers != 0 && time_left(deadline) != 0) {
        if (deadline == TY_FOREVER) {
            pthread_cond_wait(&executor->progress, &executor->lock);
        } else {
            pthread_cond_timedwait(&executor->progress, &executor->lock, &until);
        }
    }
    bool issued = run->dispatchers == 0;
    pthread_mutex_unlock(&executor->lock);
    return issued;
}

static bool has_failed(ty_executor *executor) {
    return atomic_load_explicit(&executor->failed_run, memory_order_relaxed) != 0;
}

ty_status ty_executor_start(ty_executor *executor, ty_prepared *prepared, const ty_call *call,
                            bool wait_follows, ty_native_stream native, ty_error *error) {
    if (executor->started - executor->ended == TY_MAX_PENDING_RUNS) {
        TY_TRY(ty_executor_wait(executor, executor->ended + 1, TY_FOREVER, error));
    }
    uint64_t number = executor->started + 1;
    ty_run *run = ty_executor_run(executor, number);
    *run = (ty_run){
        .number = number,
        .prepared = prepared,
        .frame = &prepared->frames[number % TY_FRAME_COUNT],
        .traced = executor->trace.active,
        .watched = ty_watch_is_set(&executor->watch),
        .native = native,
    };
    run->paced = run->watched && prepared->has_checkpoints && native.pool == NULL;
    order_run(executor, run, call);
    run->threaded = needs_threads(executor, run, wait_follows);
    if (run->threaded) {
        TY_TRY(ty_dispatchers_start(executor, prepared, error));
    }
    if (native.pool != NULL) {
        TY_TRY(ty_native_stream_await(run, error));
    }
    fill_frame(run->frame, call);
    executor->started = number;
    if (run->threaded) {
        ty_dispatchers_give(executor, run);
    } else {
        ty_dispatch(executor, run, NULL);
    }
    if (native.pool != NULL && await_issue(executor, run, TY_FOREVER) && !has_failed(executor) &&
        ty_native_stream_signal(run, error) != TY_OK) {
        ty_executor_record_failure(executor, number, error);
    }
    return has_failed(executor) ? ty_executor_drain(executor, error) : TY_OK;
}

/* ---- Ending ---- */

static void end_run(ty_executor *executor) {
    const ty_run *run = ty_executor_run(executor, ++executor->ended);
    const ty_flat_graph *graph = run->prepared->plan->graph;
    for (uint32_t i = 0; i < graph->input_count + graph->output_count; i++) {
        ty_tensor_release(run->frame->tensors[i]);
    }
}

/* A lost device explains a failure best, wherever it was first noticed. */
static void drain_streams(ty_executor *executor) {
    for (uint32_t i = 0; i < executor->pools->count; i++) {
        const ty_stream_pool *pool = &executor->pools->pools[i];
        for (uint32_t lane = 0; pool->open && lane < pool->lane_count; lane++) {
            ty_error error = {0};
            if (ty_queue_drain(pool->lanes[lane].queue, &error) == TY_DEVICE_LOST &&
                executor->failure.status != TY_DEVICE_LOST) {
                executor->failure = error;
            }
        }
    }
}

/* Drops the oldest pending run, which has failed, and all after it. Every stream is replaced, since
   one may have been left waiting for work that failed. */
static ty_status recover(ty_executor *executor, ty_error *error) {
    executor->forgotten = executor->dropped_last;
    executor->dropped_first = executor->ended + 1;
    executor->dropped_last = executor->started;
    for (uint64_t number = executor->dropped_first; number <= executor->started; number++) {
        const ty_run *run = ty_executor_run(executor, number);
        await_issue(executor, run, TY_FOREVER);
        executor->state_spoiled |= run->prepared->writes_state;
    }
    drain_streams(executor);
    ty_pools_close(executor->pools);
    while (executor->ended < executor->started) {
        end_run(executor);
    }
    /* To the caller, a timeout would mean that the run goes on. */
    if (executor->failure.status == TY_TIMED_OUT) {
        executor->failure.status = TY_DEVICE_ERROR;
    }
    executor->dropped_reason = executor->failure;
    executor->recovered = true;
    atomic_store(&executor->failed_run, 0);
    *error = executor->failure;
    return error->status;
}

static ty_status end_oldest_run(ty_executor *executor, uint64_t deadline, ty_error *error) {
    const ty_run *run = ty_executor_run(executor, executor->ended + 1);
    const ty_prepared *prepared = run->prepared;
    ty_status status = await_issue(executor, run, deadline) ? TY_OK : TY_TIMED_OUT;
    if (status == TY_OK && atomic_load(&executor->failed_run) == run->number) {
        return recover(executor, error);
    }
    for (uint32_t i = 0; i < prepared->tail_count && status == TY_OK; i++) {
        uint32_t step = prepared->tails[i];
        uint64_t ticket = atomic_load_explicit(&run->frame->tickets[step], memory_order_relaxed);
        status =
            ty_queue_sync(prepared->steps[step].lane->queue, ticket, time_left(deadline), error);
    }
    if (status == TY_OK && run->native.pool != NULL) {
        status = ty_queue_sync(run->native.pool->lanes[0].queue, run->native_ticket,
                               time_left(deadline), error);
    }
    if (status == TY_TIMED_OUT && deadline != TY_FOREVER) {
        return ty_fail(error, TY_TIMED_OUT, "run %" PRIu64 " is still going", run->number);
    }
    if (status != TY_OK) {
        ty_executor_record_failure(executor, run->number, error);
        return recover(executor, error);
    }
    if (run->traced) {
        ty_trace_record(&executor->trace, prepared, run->frame, run->number);
    }
    if (run->watched) {
        ty_watch_report_run(&executor->watch, run->number, prepared->plan->step_count,
                            prepared->plan->step_count);
    }
    end_run(executor);
    return TY_OK;
}

ty_status ty_executor_wait(ty_executor *executor, uint64_t run, uint64_t timeout, ty_error *error) {
    if (run == 0 || run > executor->started) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "there is no run %" PRIu64 "; this session has started %" PRIu64, run,
                       executor->started);
    }
    if (run <= executor->forgotten) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "the outcome of run %" PRIu64 " is no longer known: two runs have failed "
                       "since it began",
                       run);
    }
    if (run >= executor->dropped_first && run <= executor->dropped_last) {
        *error = executor->dropped_reason;
        return error->status;
    }
    uint64_t deadline = TY_FOREVER;
    if (timeout != TY_FOREVER && __builtin_add_overflow(ty_now(), timeout, &deadline)) {
        deadline = TY_FOREVER;
    }
    while (executor->ended < run) {
        TY_TRY(end_oldest_run(executor, deadline, error));
    }
    return TY_OK;
}

ty_status ty_executor_drain(ty_executor *executor, ty_error *error) {
    while (executor->ended < executor->started) {
        TY_TRY(end_oldest_run(executor, TY_FOREVER, error));
    }
    return TY_OK;
}
