/* Issuing the steps of a run, and the threads that do so. */
#include "run/executor.h"

void ty_executor_record_failure(ty_executor *executor, uint64_t run, const ty_error *error) {
    pthread_mutex_lock(&executor->lock);
    uint64_t failed = atomic_load(&executor->failed_run);
    if (failed == 0 || run < failed) {
        executor->failure = *error;
        atomic_store(&executor->failed_run, run);
    }
    pthread_cond_broadcast(&executor->progress);
    pthread_mutex_unlock(&executor->lock);
}

static bool is_abandoned(ty_executor *executor, const ty_run *run) {
    uint64_t failed = atomic_load_explicit(&executor->failed_run, memory_order_relaxed);
    return failed != 0 && failed <= run->number;
}

/* The step in hand. */
typedef struct issue {
    ty_executor *executor;
    const ty_run *run;
    const ty_step *step;
    const ty_prepared_step *prepared;
    uint64_t begin; /* while tracing */
} issue;

/* Waits for another thread to issue a step. 0 if it never will. */
static uint64_t ticket_of(const issue *now, const ty_run *run, uint32_t step) {
    _Atomic uint64_t *slot = &run->frame->tickets[step];
    if (atomic_load_explicit(slot, memory_order_acquire) == 0) {
        ty_executor *executor = now->executor;
        pthread_mutex_lock(&executor->lock);
        while (atomic_load(slot) == 0 && !is_abandoned(executor, now->run)) {
            pthread_cond_wait(&executor->progress, &executor->lock);
        }
        pthread_mutex_unlock(&executor->lock);
    }
    return atomic_load_explicit(slot, memory_order_acquire);
}

/* Orders the step in hand after a step of `run`: on the device if it can, or else on the host. */
static ty_status follow(const issue *now, const ty_run *run, uint32_t step, ty_error *error) {
    ty_lane *lane = now->prepared->lane;
    ty_lane *other = run->prepared->steps[step].lane;
    if (lane == other) {
        return TY_OK;
    }
    uint64_t ticket = ticket_of(now, run, step);
    if (ticket == 0) {
        return ty_fail(error, TY_CANCELLED, "an earlier step failed");
    }
    bool direct = lane->pool == other->pool;
    if (run->prepared == now->run->prepared) {
        const ty_plan *plan = run->prepared->plan;
        direct = run->prepared
                     ->direct_waits[now->step->place * plan->place_count + plan->steps[step].place];
    }
    return direct ? ty_queue_wait(lane->queue, other->queue, ticket, error)
                  : ty_queue_sync(other->queue, ticket, TY_FOREVER, error);
}

static ty_status follow_all(const issue *now, uint64_t run_number, const uint32_t *steps,
                            uint32_t count, ty_error *error) {
    const ty_run *run = ty_executor_run(now->executor, run_number);
    for (uint32_t i = 0; i < count; i++) {
        TY_TRY(follow(now, run, steps[i], error));
    }
    return TY_OK;
}

static ty_status await_step(const issue *now, uint32_t step, ty_error *error) {
    uint64_t ticket = ticket_of(now, now->run, step);
    return ticket != 0 ? ty_queue_sync(now->run->prepared->steps[step].lane->queue, ticket,
                                       TY_FOREVER, error)
                       : ty_fail(error, TY_CANCELLED, "an earlier step failed");
}

static ty_status pass_checkpoint(const issue *now, uint32_t index, ty_error *error) {
    if (now->prepared->previous != TY_NONE) {
        TY_TRY(await_step(now, now->prepared->previous, error));
    }
    for (uint32_t i = 0; i < now->step->wait_count; i++) {
        TY_TRY(await_step(now, now->step->waits[i], error));
    }
    ty_watch_report_run(&now->executor->watch, now->run->number, index,
                        now->run->prepared->plan->step_count);
    return TY_OK;
}

/* The last steps of a run follow all of it, and all earlier runs. */
static ty_status order_step(const issue *now, ty_error *error) {
    const ty_run *run = now->run;
    const ty_step *step = now->step;
    ty_lane *lane = now->prepared->lane;
    uint64_t before = run->before_all;
    if (now->prepared->uses_inputs && run->before_inputs > before) {
        before = run->before_inputs;
    }
    if (now->prepared->uses_outputs && run->before_outputs > before) {
        before = run->before_outputs;
    }
    if (before > lane->ordered_after) {
        const ty_prepared *earlier = ty_executor_run(now->executor, before)->prepared;
        TY_TRY(follow_all(now, before, earlier->tails, earlier->tail_count, error));
        lane->ordered_after = before;
    }
    if (run->native.pool != NULL && (now->prepared->uses_inputs || now->prepared->uses_outputs)) {
        TY_TRY(ty_native_stream_follow(run, lane->queue, error));
    }
    if (run->follows_own_plan && lane->ordered_after != run->number - 1) {
        TY_TRY(follow_all(now, run->number - 1, step->previous_waits, step->previous_wait_count,
                          error));
    }
    return follow_all(now, run->number, step->waits, step->wait_count, error);
}

static ty_address address_of(const ty_location *location, const ty_frame *frame) {
    ty_address address = location->address;
    if (location->port != TY_NONE) {
        address.buffer = frame->tensors[location->port]->buffers[location->shard];
    }
    return address;
}

static ty_status launch(const issue *now, uint64_t *out_ticket, ty_error *error) {
    const ty_prepared_step *prepared = now->prepared;
    const ty_frame *frame = now->run->frame;
    for (uint32_t i = 0; i < prepared->location_count; i++) {
        prepared->slots[prepared->fixed_slot_count + i] =
            address_of(&prepared->locations[i], frame);
    }
    ty_submission submission = {
        .struct_size = sizeof submission,
        .scalar_count = now->run->prepared->plan->graph->scalar_count,
        .slots = prepared->slots,
        .scalars = frame->scalars,
    };
    return ty_queue_submit(prepared->lane->queue, prepared->executable, &submission, out_ticket,
                           error);
}

static ty_status copy(const issue *now, uint64_t *out_ticket, ty_error *error) {
    const ty_step *step = now->step;
    ty_queue *queue = now->prepared->lane->queue;
    ty_address source = address_of(&now->prepared->locations[0], now->run->frame);
    ty_address target = address_of(&now->prepared->locations[1], now->run->frame);
    if (step->kind == TY_STEP_UPLOAD) {
        return ty_queue_copy(queue, TY_COPY_TO_DEVICE, ty_address_pointer(source), target,
                             step->bytes, out_ticket, error);
    }
    if (step->kind == TY_STEP_DOWNLOAD) {
        return ty_queue_copy(queue, TY_COPY_TO_HOST, ty_address_pointer(target), source,
                             step->bytes, out_ticket, error);
    }
    const ty_plan *plan = now->run->prepared->plan;
    uint32_t from = plan->storages[plan->copies[step->first_copy].source].place;
    return ty_queue_copy_peer(queue, target, ty_place_driver(plan, from), source, step->bytes,
                              out_ticket, error);
}

/* Makes the tickets of consecutive steps known. */
static ty_status publish(const issue *now, uint32_t first, const uint64_t *tickets, uint32_t count,
                         ty_error *error) {
    const ty_run *run = now->run;
    for (uint32_t i = 0; i < count; i++) {
        if (tickets[i] == 0) {
            return ty_fail(error, TY_DEVICE_ERROR, "%s accepted work, but gave it no ticket",
                           run->prepared->steps[first + i].lane->pool->driver->name);
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        if (run->traced) {
            run->frame->times[2 * (first + i)] = now->begin;
            run->frame->times[2 * (first + i) + 1] = ty_now();
        }
        atomic_store_explicit(&run->frame->tickets[first + i], tickets[i], memory_order_release);
    }
    if (run->threaded && (now->prepared->awaited || count > 1)) {
        pthread_mutex_lock(&now->executor->lock);
        pthread_cond_broadcast(&now->executor->progress);
        pthread_mutex_unlock(&now->executor->lock);
    }
    return TY_OK;
}

/* The last member to arrive submits for all, and the others add nothing to their streams till then.
 */
static ty_status join_exchange(const issue *now, uint32_t index, ty_error *error) {
    const ty_run *run = now->run;
    const ty_step *step = now->step;
    uint32_t first = index - step->member;
    uint32_t arrived =
        run->threaded ? atomic_fetch_add(&run->frame->arrivals[first], 1) : step->member;
    if (arrived + 1 < step->member_count) {
        return !run->threaded || ticket_of(now, run, index) != 0
                   ? TY_OK
                   : ty_fail(error, TY_CANCELLED, "an earlier step failed");
    }
    const ty_prepared_exchange *exchange = now->prepared->exchange;
    for (size_t i = 0; i < step->copy_count; i++) {
        exchange->copies[i].source = address_of(&now->prepared->locations[2 * i], run->frame);
        exchange->copies[i].target = address_of(&now->prepared->locations[2 * i + 1], run->frame);
    }
    for (uint32_t i = 0; i < step->member_count; i++) {
        exchange->queues[i] = run->prepared->steps[first + i].lane->queue;
        exchange->streams[i] = exchange->queues[i]->stream;
        exchange->tickets[i] = 0;
    }
    ty_exchange arguments = {
        .struct_size = sizeof arguments,
        .member_count = step->member_count,
        .copy_count = step->copy_count,
        .streams = exchange->streams,
        .copies = exchange->copies,
    };
    TY_TRY(ty_queues_exchange(exchange->queues, &arguments, exchange->tickets, error));
    return publish(now, first, exchange->tickets, step->member_count, error);
}

static ty_status issue_step(ty_executor *executor, const ty_run *run, uint32_t index,
                            ty_error *error) {
    issue now = {executor, run, &run->prepared->plan->steps[index], &run->prepared->steps[index],
                 0};
    TY_TRY(order_step(&now, error));
    if (run->watched) {
        TY_TRY(run->paced && now.prepared->checkpoint ? pass_checkpoint(&now, index, error)
                                                      : TY_OK);
        TY_TRY(ty_watch_check(&executor->watch, "running", error));
    }
    now.begin = run->traced ? ty_now() : 0;
    if (now.step->kind == TY_STEP_EXCHANGE) {
        return join_exchange(&now, index, error);
    }
    uint64_t ticket = 0;
    TY_TRY(now.step->kind == TY_STEP_LAUNCH ? launch(&now, &ticket, error)
                                            : copy(&now, &ticket, error));
    return publish(&now, index, &ticket, 1, error);
}

void ty_dispatch(ty_executor *executor, const ty_run *run, const ty_stream_pool *pool) {
    const ty_prepared *prepared = run->prepared;
    ty_error error;
    error.message[0] = '\0';
    for (uint32_t i = 0; i < prepared->plan->step_count && !is_abandoned(executor, run); i++) {
        if ((pool == NULL || prepared->steps[i].lane->pool == pool) &&
            issue_step(executor, run, i, &error) != TY_OK) {
            ty_executor_record_failure(executor, run->number, &error);
        }
    }
}

/* ---- Threads ---- */

static void *dispatcher_main(void *argument) {
    ty_dispatcher *dispatcher = argument;
    ty_executor *executor = dispatcher->executor;
    pthread_mutex_lock(&executor->lock);
    while (!executor->stopping) {
        if (dispatcher->taken == dispatcher->given) {
            pthread_cond_wait(&dispatcher->wake, &executor->lock);
            continue;
        }
        ty_run *run = dispatcher->waiting[dispatcher->taken++ % TY_MAX_PENDING_RUNS];
        pthread_mutex_unlock(&executor->lock);
        ty_dispatch(executor, run, dispatcher->pool);
        pthread_mutex_lock(&executor->lock);
        run->dispatchers--;
        if (run->dispatchers == 0) {
            pthread_cond_broadcast(&executor->progress);
        }
    }
    pthread_mutex_unlock(&executor->lock);
    return NULL;
}

ty_status ty_dispatchers_start(ty_executor *executor, const ty_prepared *prepared,
                               ty_error *error) {
    for (uint32_t i = 0; i < prepared->pool_count; i++) {
        const ty_stream_pool *pool = prepared->pools[i];
        ty_dispatcher *dispatcher = &executor->dispatchers[pool->number];
        if (dispatcher->started) {
            continue;
        }
        *dispatcher =
            (ty_dispatcher){.executor = executor, .pool = pool, .wake = PTHREAD_COND_INITIALIZER};
        if (!ty_thread_start(&dispatcher->thread, dispatcher_main, dispatcher)) {
            return ty_fail(error, TY_OUT_OF_MEMORY,
                           "out of memory or threads for a thread to feed %s", pool->driver->name);
        }
        dispatcher->started = true;
    }
    return TY_OK;
}

void ty_dispatchers_give(ty_executor *executor, ty_run *run) {
    const ty_prepared *prepared = run->prepared;
    for (uint32_t i = 0; i < prepared->plan->step_count; i++) {
        atomic_store_explicit(&run->frame->tickets[i], 0, memory_order_relaxed);
        atomic_store_explicit(&run->frame->arrivals[i], 0, memory_order_relaxed);
    }
    pthread_mutex_lock(&executor->lock);
    run->dispatchers = prepared->pool_count;
    for (uint32_t i = 0; i < prepared->pool_count; i++) {
        ty_dispatcher *dispatcher = &executor->dispatchers[prepared->pools[i]->number];
        dispatcher->waiting[dispatcher->given++ % TY_MAX_PENDING_RUNS] = run;
        pthread_cond_signal(&dispatcher->wake);
    }
    pthread_mutex_unlock(&executor->lock);
}

void ty_dispatchers_stop(ty_executor *executor) {
    pthread_mutex_lock(&executor->lock);
    executor->stopping = true;
    pthread_mutex_unlock(&executor->lock);
    for (uint32_t i = 0; i < executor->pools->count; i++) {
        ty_dispatcher *dispatcher = &executor->dispatchers[i];
        if (dispatcher->started) {
            pthread_cond_signal(&dispatcher->wake);
            pthread_join(dispatcher->thread, NULL);
            pthread_cond_destroy(&dispatcher->wake);
        }
    }
}
