#include "job.h"

#include "console.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Caches and batches are sized in these steps, so that kernels see whole tiles. */
enum { CONTEXT_STEP = 256, BATCH_STEP = 16 };

ty_status job_open(job *task, ty_error *error) {
    const options *chosen = &task->chosen;
    TRY(gguf_open(chosen->model, &task->file, error));
    TRY(failure_about(architecture_read(&task->file, &task->model, error), chosen->model, error));
    uint32_t seed = (uint32_t)chosen->seed;
    if (chosen->seed == UNSET && getentropy(&seed, sizeof seed) != 0) {
        return fail_file(error, "a random seed");
    }
    if (chosen->temperature > 0) {
        buffer_printf(&task->members, ", \"seed\": %u", seed);
    }
    return sampler_create(task->model.vocabulary, chosen->temperature, chosen->top_p, seed,
                          &task->chooser, error);
}

void job_close(job *task) {
    ty_plan_release(task->shown);
    engine_release(&task->runner);
    ty_context_release(task->context);
    tokenizer_release(&task->coder);
    free(task->prompt.data);
    sampler_release(&task->chooser);
    architecture_release(&task->model);
    gguf_close(&task->file);
    ty_config_release(task->chosen.config);
    free(task->members.data);
    free(task->answer.data);
}

static int64_t round_up(int64_t count, int64_t multiple, int64_t most) {
    int64_t rounded = (count + multiple - 1) / multiple * multiple;
    return rounded < most ? rounded : most;
}

typedef struct remark {
    char text[96];
} remark;

/* What to do about a reply that takes the text past `limit`; empty if the prompt alone does. */
static remark advice(const workload *work, int64_t limit) {
    remark result = {""};
    if (work->prompt != 0 && work->prompt <= limit &&
        work->length == work->prompt + work->decoded) {
        (void)snprintf(result.text, sizeof result.text,
                       "; the prompt has %" PRId64 ", which leaves room for --tokens %" PRId64,
                       work->prompt, limit - work->prompt + 1);
    }
    return result;
}

static ty_status choose_capacity(const job *task, const workload *work, capacity *out_room,
                                 ty_error *error) {
    int64_t length = work->length;
    const architecture *model = &task->model;
    int64_t given = task->chosen.context;
    if (given != UNSET && length > given) {
        return fail(error, TY_INVALID_ARGUMENT,
                    "%" PRId64 " tokens do not fit in a --context of %" PRId64 "%s", length, given,
                    advice(work, given).text);
    }
    if (model->window != 0 && length > model->window) {
        return fail(error, TY_UNSUPPORTED,
                    "%" PRId64 " tokens are more than the model's sliding window of %" PRId64
                    ", and sliding is not implemented%s",
                    length, model->window, advice(work, model->window).text);
    }
    if (length > model->trained_context && !task->chosen.bench) {
        console_warn("%" PRId64 " tokens are more than the %" PRId64
                     " that the model was trained for",
                     length, model->trained_context);
    }
    out_room->context = given != UNSET ? given : round_up(length, CONTEXT_STEP, INT64_MAX);
    int64_t most = task->chosen.batch < out_room->context ? task->chosen.batch : out_room->context;
    out_room->batch = work->prompt > 1 ? round_up(work->prompt, BATCH_STEP, most) : 1;
    return TY_OK;
}

/* The whole plan is printed by a dry run, and is part of a JSON answer. */
static ty_status report(job *task, step kind, const ty_plan *plan, ty_error *error) {
    bool json = task->chosen.json;
    if (!json && !task->chosen.dry_run) {
        return TY_OK;
    }
    char *text = NULL;
    TRY(ty_plan_report(plan, json ? TY_PLAN_JSON : TY_PLAN_TEXT, &text, error));
    if (json) {
        buffer_printf(&task->members, ",\n\"%s_plan\": %s",
                      kind == STEP_GREEDY ? "decode" : step_name(kind), text);
    } else {
        buffer_printf(&task->answer, "%s", text);
    }
    ty_text_release(text);
    return TY_OK;
}

static void summarise(const job *task, const ty_plan *plan) {
    ty_plan_summary summary = {.struct_size = sizeof summary};
    (void)ty_plan_get_summary(plan, &summary, NULL);
    console_note("%s, %" PRId64 " layers, context %" PRId64 ", batch %" PRId64 ": %s placement",
                 task->model.name, task->model.layer_count, task->runner.room.context,
                 task->runner.room.batch, summary.strategy);
    placement_summarise(plan);
}

static ty_status show_plan(job *task, step kind, ty_error *error) {
    TRY(engine_plan(&task->runner, kind, &task->shown, error));
    summarise(task, task->shown);
    return task->chosen.dry_run ? report(task, kind, task->shown, error) : TY_OK;
}

static void show_message(void *user, ty_log_level level, const char *message) {
    const job *task = user;
    if (level == TY_LOG_WARNING ? !task->muted : level < TY_LOG_WARNING || task->chosen.verbose) {
        console_log(level, message);
    }
}

static void show_loading(void *user, ty_stage stage, uint64_t done, uint64_t total) {
    (void)user;
    console_progress(stage == TY_STAGE_LOADING ? "Loading weights" : "Preparing", done, total);
}

static ty_status load_step(job *task, step kind, ty_error *error) {
    TRY(engine_prepare(&task->runner, kind, error));
    ty_plan *plan = ty_session_last_plan(task->runner.session);
    if (task->shown != NULL && placement_differs(task->shown, plan)) {
        console_warn("that plan could not be loaded; this one was (--json has the reasons)");
        summarise(task, plan);
    }
    ty_plan_release(task->shown);
    task->shown = NULL;
    ty_status status = report(task, kind, plan, error);
    ty_plan_release(plan);
    return status;
}

static ty_status load_steps(job *task, const workload *work, ty_error *error) {
    ty_session *session = task->runner.session;
    double start = console_seconds();
    TRY(ty_session_set_progress(session, show_loading, NULL, error));
    /* The first decides the placement, so it is the one that needs the most room. */
    if (work->prompt != 0) {
        TRY(load_step(task, work->batched, error));
    }
    if (work->batched == STEP_SCORE) {
        TRY(load_step(task, STEP_PREFILL, error));
    }
    if (work->decoded != 0) {
        TRY(load_step(task, work->decoding, error));
    }
    buffer_printf(&task->members, ", \"load_ms\": %.1f", (console_seconds() - start) * 1e3);
    /* Following the runs too would keep one from being queued behind another. */
    return ty_session_set_progress(session, NULL, NULL, error);
}

ty_status job_load(job *task, const workload *work, ty_error *error) {
    capacity room;
    TRY(choose_capacity(task, work, &room, error));
    ty_config_set_log(task->chosen.config, show_message, task);
    TRY(ty_context_create(task->chosen.config, &task->context, error));
    TRY(engine_create(task->context, &task->model, room, &task->runner, error));
    task->muted = true;
    TRY(placement_choose(&task->runner, task->context, work, error));
    task->muted = !task->chosen.dry_run;
    TRY(show_plan(task, work->prompt != 0 ? work->batched : work->decoding, error));
    task->muted = false;
    return task->chosen.dry_run ? TY_OK : load_steps(task, work, error);
}

step job_decoding_step(const job *task) {
    return task->chosen.temperature > 0 ? STEP_DECODE : STEP_GREEDY;
}

ty_status job_next_token(job *task, int64_t remain, int32_t *id, ty_error *error) {
    if (job_decoding_step(task) == STEP_DECODE) {
        TRY(engine_decode(&task->runner, *id, error));
        return sampler_choose(&task->chooser, engine_logits(&task->runner), id, error);
    }
    if (remain != 0) {
        engine_begin_greedy(&task->runner, *id, remain);
    }
    float logit = 0;
    TRY(engine_next_greedy(&task->runner, id, &logit, error));
    return sampler_check(*id, logit, error);
}
