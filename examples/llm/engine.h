/* Runs the network over one sequence of tokens. Once its steps are prepared, nothing here plans or
   allocates. */
#ifndef LLM_ENGINE_H
#define LLM_ENGINE_H

#include "network.h"

/* Greedy runs that are submitted before the first of them is waited for. */
enum { RUNS_AHEAD = 2, RING_SIZE = RUNS_AHEAD + 1 };

typedef struct engine {
    ty_model *model;
    ty_session *session;
    capacity room;
    int64_t position;    /* tokens in the cache; lowering it forgets the later ones */
    ty_tensor *batch[2]; /* ids, and their successors */
    ty_tensor *logits;
    ty_tensor *scores;
    ty_tensor *ring[RING_SIZE];        /* one id each: greedy run n reads n and writes n + 1 */
    ty_tensor *ring_logits[RING_SIZE]; /* those ids' logits */
    uint64_t runs[RING_SIZE];
    int64_t greedy_wanted;
    int64_t greedy_submitted;
    int64_t greedy_taken;
} engine;

/* Touches no device. Release the result even after a failure. */
ty_status engine_create(ty_context *context, const architecture *source, capacity room,
                        engine *out_engine, ty_error *error);
void engine_release(engine *runner);
/* Starts over with other settings, as for ty_session_create. */
ty_status engine_configure(engine *runner, ty_context *context, const ty_config *overrides,
                           ty_error *error);

ty_status engine_plan(engine *runner, step kind, ty_plan **out_plan, ty_error *error);
ty_status engine_prepare(engine *runner, step kind, ty_error *error);

/* Each of these appends to the sequence. The first two leave the next token's logits. */
ty_status engine_prefill(engine *runner, const int32_t *ids, int64_t count, ty_error *error);
ty_status engine_decode(engine *runner, int32_t id, ty_error *error);
const float *engine_logits(const engine *runner);
/* Adds the log-probabilities of ids[1] to ids[count] to `sums[0]`, and their squares to `sums[1]`.
 */
ty_status engine_score(engine *runner, const int32_t *ids, int64_t count, double sums[2],
                       ty_error *error);

/* Appends `id`, and then the likeliest token again and again, for `count` runs in all. Each run
   reads the one before it, so the devices need not wait for the caller to take a token. */
void engine_begin_greedy(engine *runner, int32_t id, int64_t count);
/* The token's logit is NaN if any token's is. */
ty_status engine_next_greedy(engine *runner, int32_t *out_id, float *out_logit, ty_error *error);

#endif
