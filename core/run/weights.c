#include "run/weights.h"

#include <stdlib.h>
#include <time.h>

/* The host's store serves every device of every context. */
static ty_key store_key(const ty_plan *plan, uint32_t weight) {
    ty_key key = plan->weights[weight].key;
    ty_key_add(&key, (uintptr_t)plan->weights[weight].device);
    ty_key_add(&key, (uintptr_t)plan->context);
    return key;
}

void ty_weight_block_release(ty_weight_block *block) {
    if (block == NULL) {
        return;
    }
    ty_shared *shared = &block->memory.driver->shared;
    pthread_mutex_lock(&shared->lock);
    block->references--;
    bool last = block->references == 0;
    if (last) {
        ty_weight_block **link = &shared->weights;
        while (*link != block) {
            link = &(*link)->next;
        }
        *link = block->next;
    }
    pthread_mutex_unlock(&shared->lock);
    if (last) {
        ty_memory_release(&block->memory);
        free(block);
    }
}

uint64_t ty_weights_resident_bytes(ty_driver *driver, const ty_model *model) {
    uint64_t bytes = 0;
    pthread_mutex_lock(&driver->shared.lock);
    for (const ty_weight_block *block = driver->shared.weights; block != NULL;
         block = block->next) {
        bytes += block->model == model ? block->memory.bytes : 0;
    }
    pthread_mutex_unlock(&driver->shared.lock);
    return bytes;
}

static bool has_weights_on(const ty_plan *plan, const ty_driver *driver) {
    for (uint32_t i = 0; i < plan->block_count; i++) {
        if (plan->blocks[i].weights && ty_place_driver(plan, plan->blocks[i].place) == driver) {
            return true;
        }
    }
    return false;
}

static void unlock_stores(const ty_plan *plan, const ty_pools *pools, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        if (has_weights_on(plan, pools->pools[i].driver)) {
            pthread_mutex_unlock(&pools->pools[i].driver->shared.loading);
        }
    }
}

/* Pools are in one order in every session, so two loaders cannot deadlock. Another's load may take
   minutes, so a session with a cancel flag looks at that meanwhile. */
ty_status ty_weights_begin_loading(const ty_plan *plan, const ty_pools *pools,
                                   const ty_watch *watch, ty_error *error) {
    for (uint32_t i = 0; i < pools->count; i++) {
        pthread_mutex_t *loading = &pools->pools[i].driver->shared.loading;
        if (!has_weights_on(plan, pools->pools[i].driver)) {
            continue;
        }
        while ((watch->cancel_flag != NULL ? pthread_mutex_trylock(loading)
                                           : pthread_mutex_lock(loading)) != 0) {
            if (ty_watch_check(watch, "loading", error) != TY_OK) {
                unlock_stores(plan, pools, i);
                return TY_CANCELLED;
            }
            nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
        }
    }
    return TY_OK;
}

void ty_weights_end_loading(const ty_plan *plan, const ty_pools *pools) {
    unlock_stores(plan, pools, pools->count);
}

/* ---- Resident weights ---- */

typedef struct resident {
    ty_weight_block *block;
    ty_resident_weight *weight;
} resident;

/* The store's lock is held. */
static bool claim_on_place(ty_preparation *attempt, uint32_t place, const ty_shared *shared) {
    ty_prepared *prepared = attempt->prepared;
    const ty_plan *plan = prepared->plan;
    ty_table numbers = {0};
    resident *residents = NULL;
    uint32_t count = 0;
    for (ty_weight_block *block = shared->weights; block != NULL; block = block->next) {
        if (block->model != attempt->session->model || !block->loaded) {
            continue;
        }
        for (uint32_t i = 0; i < block->weight_count; i++) {
            residents = ty_arena_grow(&attempt->arena, residents, count, sizeof *residents);
            if (residents == NULL ||
                !ty_table_set(&numbers, &attempt->arena, block->weights[i].key, count)) {
                return false;
            }
            residents[count++] = (resident){block, &block->weights[i]};
        }
    }
    for (uint32_t i = 0; i < plan->weight_count && residents != NULL; i++) {
        uint32_t found = ty_weight_place(plan, i) == place
                             ? ty_table_find(&numbers, store_key(plan, i))
                             : TY_NONE;
        if (found != TY_NONE) {
            residents[found].block->references++;
            prepared->weight_blocks[i] = residents[found].block;
            prepared->residents[i] = residents[found].weight;
        }
    }
    return true;
}

ty_status ty_weights_claim_resident(ty_preparation *attempt, ty_error *error) {
    const ty_plan *plan = attempt->prepared->plan;
    for (uint32_t place = 0; place < plan->place_count; place++) {
        ty_driver *driver = ty_place_driver(plan, place);
        if (!has_weights_on(plan, driver)) {
            continue;
        }
        pthread_mutex_lock(&driver->shared.lock);
        bool done = claim_on_place(attempt, place, &driver->shared);
        pthread_mutex_unlock(&driver->shared.lock);
        if (!done) {
            return ty_preparation_out_of_memory(error);
        }
    }
    return TY_OK;
}

/* ---- Missing weights ---- */

/* The missing weights of one place, laid out in blocks. */
typedef struct shortfall {
    uint32_t count;
    uint32_t *weights;
    uint64_t *bytes;
    uint32_t *blocks;
    uint64_t *offsets;
    uint32_t block_count;
    uint64_t *block_bytes;
} shortfall;

/* Where none is resident, the plan's own blocks are used, so that its figures are exact. */
static void lay_out_missing(const ty_prepared *prepared, uint32_t place, shortfall *missing) {
    const ty_plan *plan = prepared->plan;
    bool some_resident = false;
    missing->count = 0;
    for (uint32_t i = 0; i < plan->weight_count; i++) {
        if (ty_weight_place(plan, i) != place) {
            continue;
        }
        if (prepared->weight_blocks[i] != NULL) {
            some_resident = true;
            continue;
        }
        missing->weights[missing->count] = i;
        missing->bytes[missing->count] = plan->weights[i].bytes;
        missing->blocks[missing->count] = plan->weights[i].block;
        missing->offsets[missing->count] = plan->weights[i].offset;
        missing->count++;
    }
    if (some_resident && missing->count != 0) {
        missing->block_count =
            ty_plan_fill_blocks(plan->places[place].device, missing->bytes, missing->count,
                                missing->blocks, missing->offsets, missing->block_bytes);
        return;
    }
    missing->block_count = plan->block_count;
    for (uint32_t i = 0; i < plan->block_count; i++) {
        missing->block_bytes[i] = plan->blocks[i].bytes;
    }
}

/* The block is listed before it is loaded, so that other threads' budgets count it as shared. */
static ty_status create_block(ty_preparation *attempt, ty_driver *driver, const shortfall *missing,
                              uint32_t number, ty_error *error) {
    ty_prepared *prepared = attempt->prepared;
    size_t count = 0;
    for (uint32_t i = 0; i < missing->count; i++) {
        count += missing->blocks[i] == number;
    }
    if (count == 0) {
        return TY_OK;
    }
    ty_weight_block *block = calloc(1, sizeof *block + count * sizeof *block->weights);
    if (block == NULL) {
        return ty_preparation_out_of_memory(error);
    }
    ty_status status = ty_preparation_allocate(attempt, driver, missing->block_bytes[number],
                                               &block->memory, error);
    if (status != TY_OK) {
        free(block);
        return status;
    }
    block->model = attempt->session->model;
    block->references = count;
    for (uint32_t i = 0; i < missing->count; i++) {
        if (missing->blocks[i] == number) {
            uint32_t weight = missing->weights[i];
            prepared->residents[weight] = &block->weights[block->weight_count++];
            *prepared->residents[weight] =
                (ty_resident_weight){store_key(prepared->plan, weight), missing->offsets[i], 0};
            prepared->weight_blocks[weight] = block;
        }
    }
    pthread_mutex_lock(&driver->shared.lock);
    block->next = driver->shared.weights;
    driver->shared.weights = block;
    pthread_mutex_unlock(&driver->shared.lock);
    return TY_OK;
}

ty_status ty_weights_allocate_missing(ty_preparation *attempt, ty_error *error) {
    const ty_plan *plan = attempt->prepared->plan;
    size_t count = plan->weight_count;
    shortfall missing = {
        .weights = ty_arena_allocate(&attempt->arena, count, sizeof(uint32_t)),
        .bytes = ty_arena_allocate(&attempt->arena, count, sizeof(uint64_t)),
        .blocks = ty_arena_allocate(&attempt->arena, count, sizeof(uint32_t)),
        .offsets = ty_arena_allocate(&attempt->arena, count, sizeof(uint64_t)),
        .block_bytes =
            ty_arena_allocate(&attempt->arena, count + plan->block_count, sizeof(uint64_t)),
    };
    if (missing.weights == NULL || missing.bytes == NULL || missing.blocks == NULL ||
        missing.offsets == NULL || missing.block_bytes == NULL) {
        return ty_preparation_out_of_memory(error);
    }
    for (uint32_t place = 0; place < plan->place_count; place++) {
        lay_out_missing(attempt->prepared, place, &missing);
        for (uint32_t i = 0; i < missing.block_count; i++) {
            TY_TRY(create_block(attempt, ty_place_driver(plan, place), &missing, i, error));
        }
    }
    return TY_OK;
}
