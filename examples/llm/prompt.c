/* The token ids that a task starts from. */
#include "console.h"
#include "files.h"
#include "job.h"

#include <inttypes.h>
#include <stdlib.h>

static ty_status parse_ids(job *task, ty_error *error) {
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
        buffer_add(&task->prompt, &(int32_t){(int32_t)id}, sizeof(int32_t));
        text = end;
        if (*text == '\0') {
            return buffer_status(&task->prompt, error);
        }
    }
}

static ty_status encode(job *task, span text, const char *origin, ty_error *error) {
    bool literal = task->chosen.literal || task->chosen.perplexity != NULL;
    TRY(failure_about(tokenizer_encode(&task->coder, text, literal, &task->prompt, error), origin,
                      error));
    if (task->coder.dropped_bytes != 0) {
        console_warn("%s: the vocabulary cannot spell %zu of its bytes, which are left out", origin,
                     task->coder.dropped_bytes);
    }
    return TY_OK;
}

static ty_status encode_file(job *task, const char *path, ty_error *error) {
    buffer contents = {0};
    ty_status status = file_read(path, &contents, error);
    if (status == TY_OK) {
        status = encode(task, buffer_span(&contents), path, error);
    }
    free(contents.data);
    return status;
}

ty_status job_read_prompt(job *task, int32_t **out_ids, int64_t *out_count, ty_error *error) {
    const options *chosen = &task->chosen;
    if (chosen->token_ids != NULL) {
        TRY(parse_ids(task, error));
    } else {
        TRY(failure_about(
            tokenizer_create(&task->file, task->model.vocabulary, &task->coder, error),
            chosen->model, error));
        const char *path = chosen->perplexity != NULL ? chosen->perplexity : chosen->prompt_file;
        TRY(path != NULL ? encode_file(task, path, error)
                         : encode(task, span_of(chosen->prompt), "--prompt", error));
    }
    *out_ids = (void *)task->prompt.data;
    *out_count = (int64_t)(task->prompt.length / sizeof(int32_t));
    return TY_OK;
}
