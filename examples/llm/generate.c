/* Continuing a prompt. */
#include "console.h"
#include "files.h"
#include "job.h"

#include <inttypes.h>
#include <stdlib.h>

static ty_status parse_ids(const job *task, buffer *ids, ty_error *error) {
    for (const char *text = task->chosen.token_ids;; text++) {
        char *end = NULL;
        long long id = strtoll(text, &end, 10);
        if (end == text || (*end != ',' && *end != '\0') || id < 0 ||
            id >= task->model.vocabulary) {
            return fail(error, TY_INVALID_ARGUMENT,
                        "--token-ids takes numbers from 0 to %" PRId64
                        " between commas, not \"%.20s\"",
                        task->model.vocabulary - 1, text);
        }
        buffer_add(ids, &(int32_t){(int32_t)id}, sizeof(int32_t));
        text = end;
        if (*text == '\0') {
            return buffer_status(ids, error);
        }
    }
}

static ty_status continue_ids(job *task, const int32_t *ids, int64_t count, ty_error *error) {
    int64_t tokens = task->chosen.tokens != UNSET ? task->chosen.tokens : DEFAULT_TOKENS;
    const step steps[] = {STEP_PREFILL, job_decoding_step(task)};
    TRY(job_load(task, count + tokens, count, steps, tokens > 1 ? 2 : 1, error));
    buffer *out = task->chosen.json ? &task->members : &task->answer;
    if (task->chosen.dry_run) {
        return TY_OK;
    }
    int32_t id = 0;
    const float *logits = engine_logits(&task->runner);
    TRY(engine_prefill(&task->runner, ids, count, error));
    if (task->chosen.logits != NULL) {
        TRY(file_write_npy(task->chosen.logits, logits, task->model.vocabulary, error));
    }
    TRY(sampler_choose(&task->chooser, logits, &id, error));
    buffer_printf(out, ", \"token_ids\": [" + (task->chosen.json ? 0 : 15));
    for (int64_t i = 0; i < tokens && signals_caught() == 0; i++) {
        if (i > 0) {
            TRY(job_next_token(task, i == 1 ? tokens - 1 : 0, &id, error));
        }
        buffer_printf(out, "%s%d", i > 0 ? "," : "", id);
    }
    buffer_printf(out, "]\n");
    return TY_OK;
}

ty_status job_generate(job *task, ty_error *error) {
    if (task->chosen.token_ids == NULL) {
        return fail(error, TY_UNSUPPORTED, "text needs a tokenizer, which is not implemented");
    }
    buffer ids = {0};
    ty_status status = parse_ids(task, &ids, error);
    if (status == TY_OK) {
        status = continue_ids(task, (void *)ids.data, (int64_t)(ids.length / 4), error);
    }
    free(ids.data);
    return status;
}

ty_status job_perplexity(job *task, ty_error *error) {
    (void)task;
    return fail(error, TY_UNSUPPORTED, "text needs a tokenizer, which is not implemented");
}
