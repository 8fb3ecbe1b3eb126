/* The transformer as a Tensoryard model, whose functions share the weights and the KV cache. */
#ifndef LLM_NETWORK_H
#define LLM_NETWORK_H

#include "architecture.h"

#include <tensoryard/tensoryard.h>

/* The model's functions. Each takes i64 token ids and appends them to the cache. */
typedef enum step {
    STEP_PREFILL, /* ids[batch] to the last one's f32 logits[1, vocabulary] */
    STEP_SCORE,   /* ids[batch] and successors[batch] to each successor's f32 log-probability */
    STEP_DECODE,  /* ids[1] to logits[1, vocabulary] */
    STEP_GREEDY,  /* ids[1] to the likeliest next id, a later run's input, and its f32 logit */
    STEP_COUNT
} step;

/* Their run-time scalars. A step of one token has no count. */
enum { SCALAR_POSITION, SCALAR_LENGTH, SCALAR_COUNT, SCALAR_KINDS };

typedef struct capacity {
    int64_t context; /* tokens in the cache */
    int64_t batch;   /* tokens in one run, at most `context` */
} capacity;

const char *step_name(step kind);
bool step_is_batched(step kind);

/* The model borrows the architecture and its mapped file. Release it even after a failure. */
ty_status network_create(const architecture *source, capacity room, ty_model **out_model,
                         ty_error *error);

#endif
