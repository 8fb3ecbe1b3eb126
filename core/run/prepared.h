/* A prepared plan: a plan with its memory, its weights and an executable for each launch. */
#ifndef TY_RUN_PREPARED_H
#define TY_RUN_PREPARED_H

#include "plan/plan.h"
#include "run/memory.h"
#include "run/pools.h"
#include "run/precedent.h"
#include "run/tensor.h"

enum {
    TY_MAX_PENDING_RUNS = 8,
    /* A run reads the tickets of those that were pending when it began, so a frame is reused only
       when those that came after it have ended too. */
    TY_FRAME_COUNT = 2 * TY_MAX_PENDING_RUNS
};

/* An address: known now, or an offset into a shard of one of the caller's tensors. */
typedef struct ty_location {
    ty_address address;
    uint32_t port; /* inputs, then outputs; TY_NONE if the address is complete */
    uint32_t shard;
} ty_location;

/* The arguments of an exchange, which the last member to reach it completes and submits. */
typedef struct ty_prepared_exchange {
    ty_exchange_copy *copies;
    ty_queue **queues; /* by member, as are the next two */
    ty_stream **streams;
    uint64_t *tickets;
} ty_prepared_exchange;

typedef struct ty_prepared_step {
    ty_lane *lane;
    ty_executable *executable;
    uint64_t private_bytes; /* reserved for it in the device's budget */
    bool prepared;          /* `executable` is to be released */
    bool uses_inputs;
    bool uses_outputs;
    bool awaited; /* by another thread */
    /* In a watched run, the host waits here for all that the step follows, and then looks at the
       cancel flag. */
    bool checkpoint;
    uint32_t previous; /* on its lane; TY_NONE for the first */
    /* Of a launch, the slots after the fixed ones. Of the others, each copy's source and target. */
    uint32_t location_count;
    ty_location *locations;
    uint32_t fixed_slot_count;
    ty_address *slots; /* the tail is written for each submission */
    ty_prepared_exchange *exchange;
} ty_prepared_step;

/* What belongs to one run. */
typedef struct ty_frame {
    ty_tensor **tensors; /* by port */
    int64_t *scalars;
    _Atomic uint64_t *tickets; /* by step; 0 until it is issued */
    atomic_uint *arrivals;     /* by an exchange's first step: the dispatchers that reached it */
    uint64_t *times;           /* by step, while tracing: when its issuing began and ended */
} ty_frame;

/* What a cached plan answers to. */
typedef struct ty_signature {
    ty_key shapes;      /* the function, and its tensors' types, shapes and places */
    ty_key contents;    /* of the inputs in `deciding` */
    uint32_t *deciding; /* the inputs that decide a shape */
    uint32_t deciding_count;
} ty_signature;

typedef struct ty_prepared {
    struct ty_prepared *next; /* in its session's cache, which starts with the latest used */
    ty_signature signature;
    ty_arena arena;
    ty_plan *plan;
    ty_precedent precedent;

    ty_memory *blocks;                      /* by the plan's number; the arena's only */
    struct ty_weight_block **weight_blocks; /* by weight, each a counted reference */
    struct ty_resident_weight **residents;  /* by weight, each in its block */
    ty_revisions revisions;                 /* of the model, when it was prepared */
    bool asleep;                            /* it holds nothing on any device */

    ty_prepared_step *steps;
    uint32_t *tails; /* the last step on each stream */
    uint32_t tail_count;
    ty_stream_pool **pools; /* those that have steps */
    uint32_t pool_count;
    /* Entry waiter * place_count + other: one place's streams can wait for the other's. */
    bool *direct_waits;
    bool blocks_caller; /* issuing it has to wait for some of its work */
    bool loses_overlap; /* one thread issuing all of it would leave a device idle */
    bool has_checkpoints;
    bool writes_state;
    uint64_t generation; /* of the pools, when its own were last known to be open */

    ty_key *output_keys; /* the type keys that outputs must have */
    bool *fresh_outputs; /* made by the call in progress */
    ty_frame frames[TY_FRAME_COUNT];
} ty_prepared;

/* Takes a reference to the plan, and makes nothing on any device. */
ty_status ty_prepared_create(ty_plan *plan, const ty_pools *pools, double cancel_latency,
                             ty_prepared **out_prepared, ty_error *error);
/* Of an idle plan, however far its preparation got. */
void ty_prepared_release(ty_prepared *prepared);
/* Parts of that, after which it cannot run. The first is all but the plan. */
void ty_prepared_sleep(ty_prepared *prepared);
void ty_prepared_release_arena(ty_prepared *prepared);
void ty_prepared_release_weights(ty_prepared *prepared);
void ty_prepared_release_step(ty_prepared_step *step);
/* The executables that hold memory of their own. */
void ty_prepared_release_private(ty_prepared *prepared);

bool ty_prepared_uses(const ty_prepared *prepared, const ty_core_device *device);
/* With what its executables hold. */
uint64_t ty_prepared_arena_bytes(const ty_prepared *prepared, const ty_driver *driver);

static inline ty_driver *ty_place_driver(const ty_plan *plan, uint32_t place) {
    return ty_driver_of(plan->places[place].device);
}

#endif
