/* Continuing a prompt. Text gives text, and token ids give token ids. */
#include "console.h"
#include "files.h"
#include "job.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct reply {
    buffer ids;     /* as text, between commas */
    buffer pending; /* the bytes of a character that a later token will finish */
    buffer text;    /* what has not been printed */
    int64_t count;
    const char *stop;
} reply;

static void add_ids(buffer *text, const int32_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        buffer_printf(text, "%s%d", i > 0 ? "," : "", ids[i]);
    }
}

/* Passes on the whole characters so far. */
static ty_status flush(const job *task, reply *out, bool final, ty_error *error) {
    size_t taken = buffer_add_characters(&out->text, buffer_span(&out->pending), final);
    if (taken != 0) {
        out->pending.length -= taken;
        memmove(out->pending.data, out->pending.data + taken, out->pending.length);
    }
    if (!task->chosen.json) {
        buffer_add(&out->text, "\n", final ? 1 : 0);
        TRY(console_print(buffer_span(&out->text), error));
        out->text.length = 0;
    }
    return out->ids.failed || out->pending.failed || out->text.failed ? fail_memory(error) : TY_OK;
}

static ty_status add_token(const job *task, reply *out, int32_t id, ty_error *error) {
    char number[16];
    size_t length =
        (size_t)snprintf(number, sizeof number, "%s%d", out->count++ > 0 ? "," : "", id);
    buffer_add(&out->ids, number, task->chosen.json ? length : 0);
    if (task->chosen.token_ids != NULL) {
        buffer_add(&out->pending, number, length);
    } else {
        tokenizer_decode(&task->coder, id, &out->pending);
    }
    return flush(task, out, false, error);
}

static ty_status write_tokens(job *task, int64_t most, reply *out, ty_error *error) {
    bool may_end = task->chosen.token_ids == NULL && !task->chosen.ignore_end;
    int32_t id = 0;
    TRY(sampler_choose(&task->chooser, engine_logits(&task->runner), &id, error));
    out->stop = "length";
    while (out->count < most) {
        if (out->count > 0) {
            TRY(job_next_token(task, out->count == 1 ? most - 1 : 0, &id, error));
        }
        TRY(add_token(task, out, id, error));
        if (signals_caught() != 0 || (may_end && tokenizer_is_end(&task->coder, id))) {
            out->stop = signals_caught() != 0 ? "interrupted" : "end";
            break;
        }
    }
    return TY_OK;
}

static void report(job *task, const reply *out, double prefill_rate, double decode_seconds) {
    double decode_rate = out->count > 1 ? (double)(out->count - 1) / decode_seconds : 0;
    if (!task->chosen.json) {
        console_note("prefill %.1f tokens/s, decode %.1f tokens/s; %" PRId64 " tokens, stop: %s",
                     prefill_rate, decode_rate, out->count, out->stop);
        return;
    }
    buffer_printf(&task->members,
                  ", \"token_ids\": [%.*s], \"stop\": \"%s\", \"prefill_tokens_per_second\": %.2f"
                  ", \"decode_tokens_per_second\": %.2f",
                  (int)out->ids.length, buffer_span(&out->ids).data, out->stop, prefill_rate,
                  decode_rate);
    if (task->chosen.token_ids == NULL) {
        buffer_printf(&task->members, ", \"text\": ");
        buffer_add_json(&task->members, buffer_span(&out->text));
    }
}

static ty_status continue_prompt(job *task, const int32_t *ids, int64_t count, int64_t most,
                                 ty_error *error) {
    double start = console_seconds();
    TRY(engine_prefill(&task->runner, ids, count, error));
    double prefill_rate = (double)count / (console_seconds() - start);
    signals_defer();
    if (task->chosen.logits != NULL) {
        TRY(file_write_npy(task->chosen.logits, engine_logits(&task->runner),
                           task->model.vocabulary, error));
    }
    reply out = {0};
    start = console_seconds();
    ty_status status = write_tokens(task, most, &out, error);
    if (status != TY_OK && out.count != 0) {
        /* The error's message starts a line of its own. */
        ty_error later;
        (void)flush(task, &out, true, &later);
    }
    status = status == TY_OK ? flush(task, &out, true, error) : status;
    if (status == TY_OK) {
        report(task, &out, prefill_rate, console_seconds() - start);
    }
    free(out.ids.data);
    free(out.pending.data);
    free(out.text.data);
    return status;
}

/* As many as there is room for, up to the default. The last one never enters the cache. */
static int64_t default_tokens(const job *task, int64_t prompt) {
    const int64_t limits[] = {task->chosen.context, task->model.window};
    int64_t most = DEFAULT_TOKENS;
    for (size_t i = 0; i < COUNT(limits); i++) {
        if (limits[i] > 0 && limits[i] - prompt + 1 < most) {
            most = limits[i] - prompt + 1;
        }
    }
    return most;
}

ty_status job_generate(job *task, ty_error *error) {
    const options *chosen = &task->chosen;
    int32_t *ids = NULL;
    int64_t count = 0;
    TRY(job_read_prompt(task, &ids, &count, error));
    buffer_printf(&task->members, ", \"prompt_ids\": [");
    add_ids(&task->members, ids, count);
    buffer_printf(&task->members, "]");
    if (chosen->tokenize) {
        add_ids(&task->answer, ids, count);
        buffer_printf(&task->answer, "\n");
        return TY_OK;
    }
    if (count == 0) {
        return fail(error, TY_INVALID_ARGUMENT,
                    "the prompt is empty, and this model has no token to begin a text with");
    }
    int64_t most = chosen->tokens != UNSET ? chosen->tokens : default_tokens(task, count);
    int64_t decoded = most > 1 ? most - 1 : 0;
    workload work = {count + decoded, count, decoded, STEP_PREFILL, job_decoding_step(task)};
    TRY(job_load(task, &work, error));
    return chosen->dry_run ? TY_OK : continue_prompt(task, ids, count, most, error);
}
