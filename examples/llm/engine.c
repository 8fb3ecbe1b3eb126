#include "engine.h"

ty_status engine_create(ty_context *context, const architecture *source, capacity room,
                        engine *out_engine, ty_error *error) {
    *out_engine = (engine){.room = room};
    TRY(network_create(source, room, &out_engine->model, error));
    TRY(engine_configure(out_engine, context, NULL, error));
    for (size_t i = 0; i < COUNT(out_engine->batch); i++) {
        TRY(ty_tensor_create(TY_I64, 1, &room.batch, &out_engine->batch[i], error));
    }
    for (size_t i = 0; i < RING_SIZE; i++) {
        TRY(ty_tensor_create(TY_I64, 1, (int64_t[]){1}, &out_engine->ring[i], error));
        TRY(ty_tensor_create(TY_F32, 2, (int64_t[]){1, 1}, &out_engine->ring_logits[i], error));
    }
    TRY(ty_tensor_create(TY_F32, 2, (int64_t[]){room.batch, 1}, &out_engine->scores, error));
    return ty_tensor_create(TY_F32, 2, (int64_t[]){1, source->vocabulary}, &out_engine->logits,
                            error);
}

void engine_release(engine *runner) {
    ty_session_release(runner->session);
    for (size_t i = 0; i < COUNT(runner->batch); i++) {
        ty_tensor_release(runner->batch[i]);
    }
    for (size_t i = 0; i < RING_SIZE; i++) {
        ty_tensor_release(runner->ring[i]);
        ty_tensor_release(runner->ring_logits[i]);
    }
    ty_tensor_release(runner->scores);
    ty_tensor_release(runner->logits);
    ty_model_release(runner->model);
    *runner = (engine){0};
}

ty_status engine_configure(engine *runner, ty_context *context, const ty_config *overrides,
                           ty_error *error) {
    ty_session_release(runner->session);
    runner->session = NULL;
    runner->position = 0;
    return ty_session_create(context, runner->model, overrides, &runner->session, error);
}

typedef struct call_storage {
    int64_t scalars[SCALAR_KINDS];
    ty_tensor *outputs[2];
} call_storage;

/* The call that appends `count` tokens. It borrows `storage`. */
static ty_call call_of(engine *runner, step kind, int64_t count, call_storage *storage) {
    int64_t *scalars = storage->scalars;
    scalars[SCALAR_POSITION] = runner->position;
    scalars[SCALAR_LENGTH] = runner->position + count;
    scalars[SCALAR_COUNT] = count;
    ty_call call = {
        .struct_size = sizeof call,
        .function = kind,
        .input_count = kind == STEP_SCORE ? 2 : 1,
        .output_count = 1,
        .inputs = step_is_batched(kind) ? runner->batch : runner->ring,
        .outputs = kind == STEP_SCORE ? &runner->scores : &runner->logits,
        .scalars = scalars,
        .scalar_count = step_is_batched(kind) ? SCALAR_KINDS : SCALAR_COUNT,
    };
    if (kind == STEP_GREEDY) {
        call.inputs = &runner->ring[runner->greedy_submitted % RING_SIZE];
        storage->outputs[0] = runner->ring[(runner->greedy_submitted + 1) % RING_SIZE];
        storage->outputs[1] = runner->ring_logits[(runner->greedy_submitted + 1) % RING_SIZE];
        call.outputs = storage->outputs;
        call.output_count = COUNT(storage->outputs);
    }
    return call;
}

ty_status engine_plan(engine *runner, step kind, ty_plan **out_plan, ty_error *error) {
    call_storage storage;
    ty_call call = call_of(runner, kind, 1, &storage);
    return ty_session_plan(runner->session, &call, out_plan, error);
}

ty_status engine_prepare(engine *runner, step kind, ty_error *error) {
    call_storage storage;
    ty_call call = call_of(runner, kind, 1, &storage);
    return ty_session_prepare(runner->session, &call, error);
}

static void set_ids(ty_tensor *tensor, const int32_t *ids, int64_t count) {
    int64_t *wide = ty_tensor_data(tensor);
    for (int64_t i = 0; i < count; i++) {
        wide[i] = ids[i];
    }
}

static ty_status run(engine *runner, step kind, const int32_t *ids, int64_t count,
                     ty_error *error) {
    call_storage storage;
    ty_call call = call_of(runner, kind, count, &storage);
    for (uint32_t input = 0; input < call.input_count; input++) {
        set_ids(call.inputs[input], ids + input, count);
    }
    TRY(ty_session_call(runner->session, &call, error));
    runner->position += count;
    return TY_OK;
}

static int64_t next_batch(const engine *runner, int64_t left) {
    return left < runner->room.batch ? left : runner->room.batch;
}

ty_status engine_prefill(engine *runner, const int32_t *ids, int64_t count, ty_error *error) {
    for (int64_t done = 0; done < count; done += runner->room.batch) {
        TRY(run(runner, STEP_PREFILL, ids + done, next_batch(runner, count - done), error));
    }
    return TY_OK;
}

ty_status engine_decode(engine *runner, int32_t id, ty_error *error) {
    return run(runner, STEP_DECODE, &id, 1, error);
}

const float *engine_logits(const engine *runner) {
    return ty_tensor_data(runner->logits);
}

ty_status engine_score(engine *runner, const int32_t *ids, int64_t count, double sums[2],
                       ty_error *error) {
    const float *scores = ty_tensor_data(runner->scores);
    for (int64_t done = 0; done < count; done += runner->room.batch) {
        int64_t rows = next_batch(runner, count - done);
        TRY(run(runner, STEP_SCORE, ids + done, rows, error));
        for (int64_t i = 0; i < rows; i++) {
            sums[0] += scores[i];
            sums[1] += (double)scores[i] * scores[i];
        }
    }
    return TY_OK;
}

void engine_begin_greedy(engine *runner, int32_t id, int64_t count) {
    runner->greedy_wanted = count;
    runner->greedy_submitted = 0;
    runner->greedy_taken = 0;
    set_ids(runner->ring[0], &id, 1);
}

ty_status engine_next_greedy(engine *runner, int32_t *out_id, float *out_logit, ty_error *error) {
    while (runner->greedy_submitted < runner->greedy_wanted &&
           runner->greedy_submitted < runner->greedy_taken + RUNS_AHEAD) {
        call_storage storage;
        ty_call call = call_of(runner, STEP_GREEDY, 1, &storage);
        TRY(ty_session_submit(runner->session, &call,
                              &runner->runs[runner->greedy_submitted % RING_SIZE], error));
        runner->greedy_submitted++;
        runner->position++;
    }
    TRY(ty_session_wait(runner->session, runner->runs[runner->greedy_taken % RING_SIZE], TY_FOREVER,
                        error));
    runner->greedy_taken++;
    const int64_t *id = ty_tensor_data(runner->ring[runner->greedy_taken % RING_SIZE]);
    const float *logit = ty_tensor_data(runner->ring_logits[runner->greedy_taken % RING_SIZE]);
    *out_id = (int32_t)*id;
    *out_logit = *logit;
    return TY_OK;
}
