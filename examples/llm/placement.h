/* Deciding where the model goes, and saying so, before anything is loaded. */
#ifndef LLM_PLACEMENT_H
#define LLM_PLACEMENT_H

#include "engine.h"

/* What the engine is about to be asked for. */
typedef struct workload {
    int64_t length;  /* the most tokens in the cache */
    int64_t prompt;  /* tokens for the `batched` step; 0 if it is not needed */
    int64_t decoded; /* tokens for the `decoding` step; likewise */
    step batched;
    step decoding;
} workload;

/* The planner places a model for the step that is prepared first. Weights that do not fit are best
   streamed to the device for a batch, but are often best left with the CPU for one token at a time.
   This gives the engine whichever is predicted to finish the whole workload sooner, unless the
   settings have made that choice. */
ty_status placement_choose(engine *runner, ty_context *context, const workload *work,
                           ty_error *error);
/* Whether two plans of one context put different amounts of the weights on any device. */
bool placement_differs(const ty_plan *first, const ty_plan *second);
/* A line for each device, on standard error. */
void placement_summarise(const ty_plan *plan);

#endif
