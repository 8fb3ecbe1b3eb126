/* Calls: checking one, finding or making its plan, and running it. */
#include "base/record.h"
#include "run/session.h"

/* Cheap enough for every run. The rest is checked only when a call is first seen. */
static ty_status begin_call(ty_session *session, const ty_call *call, ty_error *error) {
    if (session == NULL || call == NULL || call->struct_size < sizeof *call) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "a call needs a session, and a ty_call with its struct_size set");
    }
    if (call->reserved != 0 || call->struct_size > sizeof *call) {
        TY_TRY(
            ty_record_tail("ty_call", call, offsetof(ty_call, reserved), call->struct_size, error));
    }
    for (uint32_t i = 0; i < call->input_count; i++) {
        if (call->inputs == NULL || call->inputs[i] == NULL) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "input %u is NULL", i);
        }
    }
    if (call->scalar_count != 0 && call->scalars == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the call's %u scalars are NULL",
                       call->scalar_count);
    }
    return ty_session_enter(session, error);
}

static ty_status check_output_count(const ty_call *call, uint32_t count, ty_error *error) {
    if (call->outputs != NULL && call->output_count != count) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "the function has %u outputs, but the call has room for %u", count,
                       call->output_count);
    }
    return TY_OK;
}

static ty_status check_places(const ty_session *session, ty_tensor *const *tensors, uint32_t count,
                              const char *role, ty_error *error) {
    for (uint32_t i = 0; tensors != NULL && i < count; i++) {
        const ty_tensor *tensor = tensors[i];
        for (uint32_t shard = 0; tensor != NULL && shard < tensor->layout.shard_count; shard++) {
            const ty_core_device *device = tensor->layout.shards[shard].device;
            if (device != NULL && device->context != session->context) {
                return ty_fail(error, TY_INVALID_ARGUMENT,
                               "%s %u is on %s of another context than the session's", role, i,
                               device->name);
            }
            if (device != NULL && atomic_load(&device->lost)) {
                return ty_fail(error, TY_DEVICE_LOST, "%s %u is on %s, which is lost", role, i,
                               device->name);
            }
        }
    }
    return TY_OK;
}

static ty_status check_writable(const ty_call *call, ty_error *error) {
    for (uint32_t i = 0; call->outputs != NULL && i < call->output_count; i++) {
        if (call->outputs[i] != NULL &&
            ty_tensor_check_writable(call->outputs[i], error) != TY_OK) {
            ty_error_prefix(error, "output %u", i);
            return TY_INVALID_ARGUMENT;
        }
    }
    return TY_OK;
}

static ty_status check_new_call(const ty_session *session, const ty_call *call, ty_error *error) {
    TY_TRY(ty_model_check_inputs(session->model, call->function,
                                 (const ty_tensor *const *)call->inputs, call->input_count, error));
    TY_TRY(check_output_count(call, ty_model_output_count(session->model, call->function), error));
    TY_TRY(check_places(session, call->inputs, call->input_count, "input", error));
    TY_TRY(check_places(session, call->outputs, call->output_count, "output", error));
    TY_TRY(check_writable(call, error));
    const ty_core_device *first = session->selection.devices[0];
    if (session->selection.device_count == 1 && atomic_load(&first->lost)) {
        return ty_fail(error, TY_DEVICE_LOST,
                       "%s is lost, and this session has no other device; create one that has",
                       first->name);
    }
    return TY_OK;
}

static ty_status check_outputs(const ty_flat_graph *graph, const ty_key *keys, const ty_call *call,
                               ty_error *error) {
    TY_TRY(check_output_count(call, graph->output_count, error));
    for (uint32_t i = 0; call->outputs != NULL && i < call->output_count; i++) {
        const ty_tensor *given = call->outputs[i];
        const ty_flat_tensor *wanted = &graph->tensors[graph->input_count + i];
        if (given != NULL &&
            !ty_key_equal(given->type_key,
                          keys != NULL ? keys[i]
                                       : ty_type_key(wanted->dtype, wanted->rank, wanted->shape))) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "output %u (%s) is %s %s for these inputs, but its tensor is %s %s; "
                           "pass NULL to get a new one",
                           i, wanted->name, ty_dtype_lookup(wanted->dtype)->name,
                           ty_shape_text(wanted->rank, wanted->shape).text,
                           ty_dtype_lookup(given->dtype)->name,
                           ty_shape_text(given->rank, given->shape).text);
        }
    }
    return TY_OK;
}

/* ---- Plans ---- */

/* Takes over the caller's reference. */
static void set_last_plan(ty_session *session, ty_plan *plan) {
    ty_plan_release(session->last_plan);
    session->last_plan = plan;
}

/* The host reads them to find the plan, so no pending run may still be writing one. */
static ty_status await_deciding_inputs(ty_session *session, const ty_call *call, ty_error *error) {
    for (uint32_t i = 0; i < call->input_count; i++) {
        uint64_t writer = ty_executor_writer_of(&session->executor, call->inputs[i]);
        if (writer != 0 && ty_call_input_decides_shape(session, call, i)) {
            TY_TRY(ty_executor_wait(&session->executor, writer, TY_FOREVER, error));
        }
    }
    return TY_OK;
}

static ty_status prepare_new(ty_session *session, const ty_call *call, ty_prepared **out_prepared,
                             ty_error *error) {
    TY_TRY(ty_session_settle(session, error));
    TY_TRY(check_new_call(session, call, error));
    TY_TRY(ty_session_restore_state(session, error));
    ty_plan *plan = NULL;
    ty_status status = ty_session_climb(session, call, &plan, out_prepared, error);
    set_last_plan(session, plan);
    if (status == TY_OK) {
        ty_cache_insert(session, *out_prepared, call);
    }
    return status;
}

/* Replaces the streams that a failure closed. */
static ty_status reopen_pools(ty_session *session, ty_prepared *prepared, ty_error *error) {
    ty_status status = TY_OK;
    for (uint32_t i = 0; i < prepared->pool_count && status == TY_OK; i++) {
        status = ty_pools_open(&session->pools, prepared->pools[i]->driver->device, error);
    }
    if (status != TY_OK) {
        ty_pools_roll_back(&session->pools);
        session->executor.recovered = true;
        return status;
    }
    ty_pools_commit(&session->pools);
    prepared->generation = session->pools.generation;
    return TY_OK;
}

/* Gives NULL if the call has no plan, or one that no longer suits the devices. */
static ty_status find(ty_session *session, const ty_call *call, ty_prepared **out_prepared,
                      ty_error *error) {
    ty_key shapes = ty_call_shapes_key(call);
    *out_prepared = ty_cache_find(session, call, shapes);
    if (*out_prepared == NULL || ty_session_is_ready(session, *out_prepared)) {
        return TY_OK;
    }
    TY_TRY(ty_session_settle(session, error));
    *out_prepared = ty_cache_find(session, call, shapes);
    if (*out_prepared == NULL) {
        return TY_OK;
    }
    TY_TRY(ty_session_restore_state(session, error));
    ty_status status = ty_session_wake(session, &session->cache, error);
    *out_prepared = session->cache;
    if (status == TY_OUT_OF_MEMORY || status == TY_UNSUPPORTED) {
        ty_cache_drop(&session->cache);
        *out_prepared = NULL;
        return TY_OK;
    }
    session->executor.recovered |= status == TY_DEVICE_LOST;
    return status;
}

static ty_status find_or_prepare(ty_session *session, const ty_call *call, bool holds_tensors,
                                 ty_prepared **out_prepared, ty_error *error) {
    TY_TRY(begin_call(session, call, error));
    session->holds_tensors = holds_tensors;
    TY_TRY(await_deciding_inputs(session, call, error));
    if (session->executor.recovered) {
        TY_TRY(ty_session_settle(session, error));
    }
    TY_TRY(ty_watch_check(&session->executor.watch, "starting", error));
    ty_prepared *prepared = NULL;
    TY_TRY(find(session, call, &prepared, error));
    if (prepared == NULL) {
        TY_TRY(prepare_new(session, call, &prepared, error));
    }
    if (prepared->generation != session->pools.generation) {
        TY_TRY(reopen_pools(session, prepared, error));
    }
    if (session->last_plan != prepared->plan) {
        ty_plan_retain(prepared->plan);
        set_last_plan(session, prepared->plan);
    }
    *out_prepared = prepared;
    return check_outputs(prepared->plan->graph, prepared->output_keys, call, error);
}

static ty_status dry_run(ty_session *session, const ty_call *call, ty_plan **out_plan,
                         ty_error *error) {
    TY_TRY(begin_call(session, call, error));
    TY_TRY(await_deciding_inputs(session, call, error));
    if (session->executor.ended == session->executor.started) {
        TY_TRY(ty_session_settle(session, error));
    }
    TY_TRY(check_new_call(session, call, error));
    TY_TRY(ty_session_climb(session, call, out_plan, NULL, error));
    ty_status status = check_outputs((*out_plan)->graph, NULL, call, error);
    if (status != TY_OK) {
        ty_plan_release(*out_plan);
        *out_plan = NULL;
    }
    return status;
}

ty_status ty_session_plan(ty_session *session, const ty_call *call, ty_plan **out_plan,
                          ty_error *error) {
    if (out_plan == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "there is nowhere to put the plan");
    }
    *out_plan = NULL;
    ty_error failure = {0};
    return ty_session_conclude(session, dry_run(session, call, out_plan, &failure), &failure,
                               error);
}

ty_status ty_session_prepare(ty_session *session, const ty_call *call, ty_error *error) {
    ty_error failure = {0};
    ty_prepared *prepared = NULL;
    return ty_session_conclude(session, find_or_prepare(session, call, false, &prepared, &failure),
                               &failure, error);
}

/* ---- Runs ---- */

static ty_status check_memory(const ty_call *call, ty_error *error) {
    for (uint32_t i = 0; i < call->input_count; i++) {
        if (call->inputs[i]->placeholder) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "input %u is a placeholder, which serves only to plan or prepare", i);
        }
    }
    for (uint32_t i = 0; call->outputs != NULL && i < call->output_count; i++) {
        const ty_tensor *output = call->outputs[i];
        if (output == NULL) {
            continue;
        }
        if (output->placeholder) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "output %u is a placeholder, which serves only to plan or prepare", i);
        }
        for (uint32_t k = 0; k < call->input_count; k++) {
            if (ty_tensors_overlap(output, call->inputs[k])) {
                return ty_fail(error, TY_INVALID_ARGUMENT, "output %u overlaps input %u", i, k);
            }
        }
        for (uint32_t k = 0; k < i; k++) {
            if (call->outputs[k] != NULL && ty_tensors_overlap(output, call->outputs[k])) {
                return ty_fail(error, TY_INVALID_ARGUMENT, "output %u overlaps output %u", i, k);
            }
        }
    }
    return TY_OK;
}

static ty_status check_run(const ty_session *session, const ty_prepared *prepared,
                           const ty_call *call, ty_error *error) {
    const ty_flat_graph *graph = prepared->plan->graph;
    if (call->outputs == NULL && (graph->output_count != 0 || call->output_count != 0)) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a run needs an array for its %u outputs",
                       graph->output_count);
    }
    if (session->executor.state_spoiled && prepared->plan->state_count != 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "a lost device, or a failed or cancelled run, left this session's state "
                       "half written; call ty_session_reset_state");
    }
    TY_TRY(check_memory(call, error));
    TY_TRY(check_writable(call, error));
    if (call->scalar_count == 0 && graph->scalar_count == 0) {
        return TY_OK;
    }
    return ty_flat_check_scalars(graph, call->scalars, call->scalar_count, error);
}

/* A call that fails leaves the caller's array as it was. */
static ty_status run_prepared(ty_session *session, ty_prepared *prepared, const ty_call *call,
                              bool wait, ty_native_stream native, ty_error *error) {
    const ty_flat_graph *graph = prepared->plan->graph;
    ty_status status = TY_OK;
    for (uint32_t i = 0; i < call->output_count; i++) {
        const ty_flat_tensor *output = &graph->tensors[graph->input_count + i];
        prepared->fresh_outputs[i] = call->outputs[i] == NULL;
        if (call->outputs[i] == NULL && status == TY_OK) {
            status = ty_tensor_create(output->dtype, output->rank, output->shape, &call->outputs[i],
                                      error);
        }
    }
    if (status == TY_OK) {
        status = ty_executor_start(&session->executor, prepared, call, wait, native, error);
    }
    if (status == TY_OK && wait) {
        status = ty_executor_drain(&session->executor, error);
    }
    for (uint32_t i = 0; status != TY_OK && i < call->output_count; i++) {
        if (prepared->fresh_outputs[i]) {
            ty_tensor_release(call->outputs[i]);
            call->outputs[i] = NULL;
        }
    }
    return status;
}

static ty_status open_native(ty_session *session, const char *name, ty_native_stream *native,
                             ty_error *error) {
    ty_core_device *device = NULL;
    TY_TRY(ty_context_find_device(session->context, name, &device, error));
    TY_TRY(ty_driver_check_interop(device->driver, error));
    TY_TRY(ty_pools_open(&session->pools, device, error));
    ty_pools_commit(&session->pools);
    native->pool = ty_pool_of(&session->pools, device);
    return TY_OK;
}

/* `device` is that of the caller's stream, or NULL for none. */
static ty_status start(ty_session *session, const ty_call *call, bool wait, const char *device,
                       void *stream, ty_error *error) {
    ty_native_stream native = {.handle = stream};
    ty_error failure;
    failure.message[0] = '\0';
    ty_prepared *prepared = NULL;
    ty_status status = find_or_prepare(session, call, device == NULL, &prepared, &failure);
    if (status == TY_OK) {
        status = check_run(session, prepared, call, &failure);
    }
    if (status == TY_OK && device != NULL) {
        status = open_native(session, device, &native, &failure);
    }
    if (status == TY_OK) {
        status = run_prepared(session, prepared, call, wait, native, &failure);
    }
    return ty_session_conclude(session, status, &failure, error);
}

ty_status ty_session_call(ty_session *session, const ty_call *call, ty_error *error) {
    return start(session, call, true, NULL, NULL, error);
}

ty_status ty_session_run(ty_session *session, ty_tensor *const *inputs, uint32_t input_count,
                         ty_tensor **outputs, uint32_t output_count, ty_error *error) {
    ty_call call = {
        .struct_size = sizeof call,
        .input_count = input_count,
        .output_count = output_count,
        .inputs = inputs,
        .outputs = outputs,
    };
    return start(session, &call, true, NULL, NULL, error);
}

static ty_status submit(ty_session *session, const ty_call *call, const char *device, void *stream,
                        uint64_t *out_run, ty_error *error) {
    if (out_run == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "there is nowhere to put the run's number");
    }
    *out_run = 0;
    TY_TRY(start(session, call, false, device, stream, error));
    *out_run = session->executor.started;
    return TY_OK;
}

ty_status ty_session_submit(ty_session *session, const ty_call *call, uint64_t *out_run,
                            ty_error *error) {
    return submit(session, call, NULL, NULL, out_run, error);
}

ty_status ty_session_submit_on(ty_session *session, const ty_call *call, const char *device,
                               void *native_stream, uint64_t *out_run, ty_error *error) {
    if (device == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the stream's device has no name");
    }
    return submit(session, call, device, native_stream, out_run, error);
}

ty_status ty_session_wait(ty_session *session, uint64_t run, uint64_t timeout, ty_error *error) {
    TY_TRY(ty_session_check(session, error));
    ty_error failure;
    failure.message[0] = '\0';
    return ty_session_conclude(
        session, ty_executor_wait(&session->executor, run, timeout, &failure), &failure, error);
}
