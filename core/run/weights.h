/* The store of loaded weights on each device, and on the host for those that are streamed. Its
   blocks are counted, and shared between plans, sessions and threads. */
#ifndef TY_RUN_WEIGHTS_H
#define TY_RUN_WEIGHTS_H

#include "run/preparation.h"

typedef struct ty_resident_weight {
    ty_key key;
    uint64_t offset;
    uint64_t revision; /* of the model, when it was loaded; under the store's `loading` */
} ty_resident_weight;

typedef struct ty_weight_block {
    struct ty_weight_block *next; /* under the store's `lock`, as is `references` */
    uint64_t references;
    const ty_model *model;
    ty_memory memory; /* pinned under the store's `loading` */
    bool loaded;      /* under `loading`; until then it belongs to one attempt */
    uint32_t weight_count;
    ty_resident_weight weights[];
} ty_weight_block;

/* NULL is ignored. */
void ty_weight_block_release(ty_weight_block *block);
/* The bytes of a model's blocks on a device. */
uint64_t ty_weights_resident_bytes(ty_driver *driver, const ty_model *model);

/* Between these, no other thread loads onto the places of the plan's weights. The first
   fails only if it is cancelled while it waits. */
ty_status ty_weights_begin_loading(const ty_plan *plan, const ty_pools *pools,
                                   const ty_watch *watch, ty_error *error);
void ty_weights_end_loading(const ty_plan *plan, const ty_pools *pools);

/* Together these give each weight of the attempt's plan a block and an offset. */
ty_status ty_weights_claim_resident(ty_preparation *attempt, ty_error *error);
ty_status ty_weights_allocate_missing(ty_preparation *attempt, ty_error *error);

static inline uint32_t ty_weight_place(const ty_plan *plan, uint32_t weight) {
    return plan->blocks[plan->weights[weight].block].place;
}

#endif
