/* Choosing a token from logits. */
#ifndef LLM_SAMPLER_H
#define LLM_SAMPLER_H

#include "failure.h"

typedef struct candidate {
    float weight;
    int32_t id;
} candidate;

typedef struct sampler {
    int32_t vocabulary;
    double temperature; /* 0 takes the likeliest token, and the first of equals */
    double top_p;
    uint64_t state;
    candidate *candidates;
} sampler;

/* Release the result even after a failure. */
ty_status sampler_create(int64_t vocabulary, double temperature, double top_p, uint64_t seed,
                         sampler *out_sampler, ty_error *error);
void sampler_release(sampler *chooser);
/* Fails unless the likeliest token's logit is finite. */
ty_status sampler_check(int32_t best, float greatest, ty_error *error);
/* Draws from the fewest likeliest tokens whose probabilities add up to `top_p`. Allocates nothing.
   Fails if a logit is NaN or the greatest is infinite. */
ty_status sampler_choose(sampler *chooser, const float *logits, int32_t *out_id, ty_error *error);

#endif
