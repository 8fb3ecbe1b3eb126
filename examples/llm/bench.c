/* --bench: a prompt of made-up tokens, and generation from an empty cache. Both are timed until
   their tokens have been chosen and have reached the host. */
#include "console.h"
#include "files.h"
#include "job.h"

#include <inttypes.h>
#include <stdlib.h>

typedef ty_status (*phase)(job *task, const int32_t *ids, int64_t count, ty_error *error);

static ty_status prefill(job *task, const int32_t *ids, int64_t count, ty_error *error) {
    int32_t id = 0;
    task->runner.position = 0;
    TRY(engine_prefill(&task->runner, ids, count, error));
    return sampler_choose(&task->chooser, engine_logits(&task->runner), &id, error);
}

static ty_status decode(job *task, const int32_t *ids, int64_t count, ty_error *error) {
    int32_t id = ids[0];
    task->runner.position = 0;
    for (int64_t i = 0; i < count; i++) {
        TRY(job_next_token(task, i == 0 ? count : 0, &id, error));
    }
    return TY_OK;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static ty_status measure(job *task, const char *name, phase run, const int32_t *ids, int64_t count,
                         int64_t warm_count, double warm_until, ty_error *error) {
    double times[MOST_RUNS];
    int64_t runs = task->chosen.runs;
    do {
        TRY(run(task, ids, warm_count < count ? warm_count : count, error));
    } while (console_seconds() < warm_until);
    for (int64_t i = 0; i < runs; i++) {
        double start = console_seconds();
        TRY(run(task, ids, count, error));
        times[i] = console_seconds() - start;
    }
    qsort(times, (size_t)runs, sizeof *times, compare_times);
    double rate = 2 * (double)count / (times[(runs - 1) / 2] + times[runs / 2]);
    if (task->chosen.json) {
        buffer_printf(&task->members,
                      ", \"%s_tokens\": %" PRId64 ", \"%s_tokens_per_second\": %.2f", name, count,
                      name, rate);
    } else {
        buffer_printf(&task->answer, "%s %" PRId64 ": %.1f tokens/s (%.1f to %.1f)\n", name, count,
                      rate, (double)count / times[runs - 1], (double)count / times[0]);
    }
    return TY_OK;
}

static ty_status trace(job *task, const int32_t *ids, int64_t tokens, ty_error *error) {
    TRY(ty_session_trace_begin(task->runner.session, error));
    if (task->chosen.prefill != 0) {
        TRY(prefill(task, ids, task->chosen.prefill, error));
    }
    TRY(decode(task, ids, tokens != 0, error));
    char *json = NULL;
    TRY(ty_session_trace_end(task->runner.session, &json, error));
    signals_defer();
    ty_status status = file_write(task->chosen.trace, span_of(json), error);
    ty_text_release(json);
    return status;
}

static ty_status measure_both(job *task, const int32_t *ids, int64_t tokens, ty_error *error) {
    int64_t prompt = task->chosen.prefill;
    /* An idle GPU needs a steady load to reach its full clock. */
    double warm_until = console_seconds() + task->chosen.warmup;
    if (prompt != 0) {
        TRY(measure(task, "prefill", prefill, ids, prompt, task->runner.room.batch, warm_until,
                    error));
    }
    if (tokens != 0) {
        TRY(measure(task, "decode", decode, ids, tokens, 2 * RING_SIZE, warm_until, error));
    }
    return task->chosen.trace != NULL ? trace(task, ids, tokens, error) : TY_OK;
}

ty_status job_bench(job *task, ty_error *error) {
    int64_t prompt = task->chosen.prefill;
    int64_t tokens = task->chosen.tokens != UNSET ? task->chosen.tokens : DEFAULT_TOKENS;
    if (prompt == 0 && tokens == 0) {
        return fail(error, TY_INVALID_ARGUMENT, "--prefill 0 and --tokens 0 leave nothing to time");
    }
    workload work = {prompt > tokens ? prompt : tokens, prompt, tokens, STEP_PREFILL,
                     job_decoding_step(task)};
    TRY(job_load(task, &work, error));
    if (task->chosen.dry_run) {
        return TY_OK;
    }
    int32_t *ids = calloc((size_t)prompt + 1, sizeof *ids);
    if (ids == NULL) {
        return fail_memory(error);
    }
    for (int64_t i = 0; i <= prompt; i++) {
        ids[i] = (int32_t)((i + 1) * 2654435761 % task->model.vocabulary);
    }
    ty_status status = measure_both(task, ids, tokens, error);
    free(ids);
    return status;
}
