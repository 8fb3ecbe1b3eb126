/* --perplexity, by the convention that published figures for GGUF models follow. The text is cut
   into whole contexts, which each start from an empty cache, and with the beginning token if the
   model has one. Only the predictions of each context's second half count. */
#include "console.h"
#include "job.h"

#include <inttypes.h>
#include <math.h>

enum { DEFAULT_CONTEXT = 512, LEAST_CONTEXT = 4 };

static ty_status score_chunk(job *task, int32_t *ids, int64_t context, double sums[2],
                             ty_error *error) {
    int64_t half = context / 2;
    ids[0] = task->coder.begin != NO_TOKEN ? task->coder.begin : ids[0];
    task->runner.position = 0;
    TRY(engine_prefill(&task->runner, ids, half, error));
    return engine_score(&task->runner, ids + half, context - half - 1, sums, error);
}

static ty_status report(job *task, int64_t chunks, int64_t context, const double sums[2],
                        ty_error *error) {
    int64_t scored = chunks * (context - context / 2 - 1);
    double mean = sums[0] / (double)scored;
    double perplexity = exp(-mean);
    double variance = fmax(sums[1] / (double)scored - mean * mean, 0);
    double uncertainty = perplexity * sqrt(variance / fmax((double)scored - 1, 1));
    if (!isfinite(perplexity) || !isfinite(uncertainty)) {
        return fail(error, TY_DEVICE_ERROR,
                    "the perplexity is %g: the weights are damaged, or the model overflows in this "
                    "precision",
                    perplexity);
    }
    buffer_printf(&task->members,
                  ", \"perplexity\": %.6f, \"standard_error\": %.6f, \"chunks\": %" PRId64
                  ", \"context\": %" PRId64 ", \"scored_tokens\": %" PRId64,
                  perplexity, uncertainty, chunks, context, scored);
    buffer_printf(&task->answer,
                  "perplexity %.4f +/- %.4f over %" PRId64 " tokens, in %" PRId64
                  " contexts of %" PRId64 "\n",
                  perplexity, uncertainty, scored, chunks, context);
    return TY_OK;
}

ty_status job_perplexity(job *task, ty_error *error) {
    const options *chosen = &task->chosen;
    int64_t context = chosen->context != UNSET ? chosen->context : DEFAULT_CONTEXT;
    if (context < LEAST_CONTEXT) {
        return fail(error, TY_INVALID_ARGUMENT, "--perplexity needs a --context of at least %d",
                    LEAST_CONTEXT);
    }
    int32_t *ids = NULL;
    int64_t count = 0;
    TRY(job_read_prompt(task, &ids, &count, error));
    int64_t chunks = count / context < chosen->chunks ? count / context : chosen->chunks;
    if (chunks == 0) {
        return fail(error, TY_INVALID_ARGUMENT,
                    "%s has %" PRId64 " tokens, fewer than one --context of %" PRId64,
                    chosen->perplexity, count, context);
    }
    workload work = {.length = context, .prompt = context / 2, .batched = STEP_SCORE};
    TRY(job_load(task, &work, error));
    if (chosen->dry_run) {
        return TY_OK;
    }
    /* An interruption reports the contexts that are done, once there is one. */
    double sums[2] = {0};
    int64_t done = 0;
    do {
        TRY(score_chunk(task, ids + done * context, context, sums, error));
        signals_defer();
        console_progress("Scoring", (uint64_t)++done, (uint64_t)chunks);
    } while (done < chunks && signals_caught() == 0);
    return report(task, done, context, sums, error);
}
