/* One invocation of the program: the model, the devices and the answer. */
#ifndef LLM_JOB_H
#define LLM_JOB_H

#include "engine.h"
#include "options.h"
#include "placement.h"
#include "sampler.h"
#include "tokenizer.h"

#include <stdatomic.h>

enum { DEFAULT_TOKENS = 128 };

typedef struct job {
    options chosen;
    gguf file;
    architecture model;
    ty_context *context;
    atomic_bool muted; /* plans that are only looked at give no warnings */
    ty_plan *shown;    /* what the user was told, until its step is loaded */
    engine runner;
    sampler chooser;
    tokenizer coder;
    buffer prompt;
    buffer members; /* of the JSON answer, each after a comma */
    buffer answer;  /* the text that is printed at the end, without --json */
} job;

/* Reads and checks the model's file. */
ty_status job_open(job *task, ty_error *error);
void job_close(job *task);
/* The ids that the flags give, or those of their text. They belong to the job. */
ty_status job_read_prompt(job *task, int32_t **out_ids, int64_t *out_count, ty_error *error);

/* Shows the plan, and then, unless this is a dry run, loads the steps that the work needs. */
ty_status job_load(job *task, const workload *work, ty_error *error);
/* The step that generates, given the temperature. */
step job_decoding_step(const job *task);
/* Replaces `*id` by the token that follows it. The first call of a sequence says how many `remain`,
   and the others give 0. */
ty_status job_next_token(job *task, int64_t remain, int32_t *id, ty_error *error);

/* The tasks. Each adds to `answer`, or with --json to `members`. */
ty_status job_generate(job *task, ty_error *error);
ty_status job_perplexity(job *task, ty_error *error);
ty_status job_bench(job *task, ty_error *error);

#endif
