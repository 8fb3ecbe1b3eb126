/* A plan: plain data that says what to allocate and what to submit. Making one touches no device.

   A place is where memory is and work happens. Place TY_HOST is the core itself, which holds host
   memory and runs TY_OP_COPY nodes on it. The others are devices. The host and all devices with
   TY_DEVICE_HOST_MEMORY read and write each other's storage directly. */
#ifndef TY_PLAN_PLAN_H
#define TY_PLAN_PLAN_H

#include "base/table.h"
#include "graph/flat.h"
#include "loader/context.h"

#include <tensoryard/plan.h>

enum { TY_HOST = 0, TY_HOST_ALIGNMENT = 64 };

/* The range [begin, end) of a layout's axis, as one dense row-major buffer. */
typedef struct ty_shard {
    int64_t begin;
    int64_t end;
    ty_core_device *device; /* NULL for the host */
} ty_shard;

/* Where an input, an output or state lies. A whole tensor is one shard, whose range is ignored. An
   output with no shards is not there yet, and will be one on the host. */
typedef struct ty_layout {
    uint32_t axis;
    uint32_t shard_count;
    const ty_shard *shards;
    const ty_operand *window; /* its elements in its one buffer; NULL if they are dense from 0 */
} ty_layout;

typedef enum ty_storage_kind {
    TY_STORAGE_ARENA,  /* at `offset` in block number `index` */
    TY_STORAGE_WEIGHT, /* weight number `index`, loaded before the first run */
    TY_STORAGE_STATE,  /* shard `shard` of the model's state number `index` */
    TY_STORAGE_INPUT,  /* shard `shard` of the caller's input number `index` */
    TY_STORAGE_OUTPUT,
    /* These two are held by the executables of a device that compiles. */
    TY_STORAGE_PRIVATE,       /* at `offset` among its step's inner bytes */
    TY_STORAGE_PRIVATE_WEIGHT /* weight number `index`, in each step that reads it */
} ty_storage_kind;

/* Consecutive bytes in one buffer. */
typedef struct ty_storage {
    const char *name;
    ty_storage_kind kind;
    uint32_t place;
    uint32_t index;
    uint32_t shard;
    uint64_t offset;
    uint64_t bytes;
    bool internal; /* one step alone uses it */
} ty_storage;

/* One allocation. */
typedef struct ty_block {
    uint32_t place;
    bool weights; /* or else the arena's */
    uint64_t bytes;
} ty_block;

/* A window on a constant, as one device wants it. With no packing, it is `source` copied to `held`.
   With one, it is `source` converted to `held`'s type, then packed by `device`. A weight in a host
   block is streamed to its device in every run. */
typedef struct ty_planned_weight {
    ty_key key;        /* equal for equal bytes on that device, in any plan of the model */
    ty_operand source; /* `tensor` is the constant in the flat graph; no run-time extents */
    ty_operand held;   /* the same shape, compact */
    ty_packing packing;
    ty_core_device *device;
    uint64_t bytes;
    /* Where it lies when no weight of the plan is resident already. */
    uint32_t block;
    uint64_t offset;
} ty_planned_weight;

/* State that the plan uses. Each shard is an allocation of exactly its bytes. */
typedef struct ty_planned_state {
    uint32_t tensor; /* in the flat graph */
    ty_layout layout;
} ty_planned_state;

typedef struct ty_planned_op {
    const ty_node *node; /* ty_operand.tensor is a storage's number */
    uint32_t scratch;    /* a storage, or TY_NONE */
    uint32_t origin;     /* the flat graph's node that it is part of, or that it serves */
} ty_planned_op;

typedef enum ty_step_kind {
    TY_STEP_LAUNCH,   /* a partition */
    TY_STEP_UPLOAD,   /* from host memory to this place */
    TY_STEP_DOWNLOAD, /* from this place to host memory */
    TY_STEP_PEER,     /* from a peer to this place */
    TY_STEP_EXCHANGE  /* this place's part in many copies among peers */
} ty_step_kind;

/* Storages, and byte offsets into them. */
typedef struct ty_planned_copy {
    uint32_t source;
    uint32_t target;
    uint64_t source_offset;
    uint64_t target_offset;
    uint64_t bytes;
} ty_planned_copy;

/* One submission to a stream. The host has one stream. */
typedef struct ty_step {
    ty_step_kind kind;
    uint32_t place;
    uint32_t stream;
    const char *name;
    double seconds; /* predicted */

    uint32_t first_op; /* of a launch */
    uint32_t op_count;
    uint64_t private_bytes; /* what its executable may hold */
    uint64_t inner_bytes;   /* the start of those, which its private activations share */

    uint32_t first_copy; /* of the others: one, or all of the exchange's */
    uint32_t copy_count;
    uint64_t bytes; /* those that arrive, in an exchange */
    /* The steps of an exchange are consecutive, and are submitted together. */
    uint32_t member;
    uint32_t member_count;

    /* Earlier steps of this run, on other streams, that must be complete first. */
    const uint32_t *waits;
    uint32_t wait_count;
    /* The same for steps of this plan's previous run, where that is still pending. They cover the
       plan's own memory and state, but not the caller's tensors. */
    uint32_t previous_wait_count;
    const uint32_t *previous_waits;
} ty_step;

typedef struct ty_place {
    ty_core_device *device; /* NULL for the host */
    bool used;              /* by a step or a storage; the others need not be opened */
} ty_place;

/* Node `from` of `nodes` feeds node `to`. */
typedef struct ty_plan_edge {
    uint32_t from;
    uint32_t to;
} ty_plan_edge;

/* Immutable and counted. It keeps its graph and its context alive. One that did not fit has only
   attempts. */
struct ty_plan {
    atomic_uint references;
    ty_arena arena;
    ty_context *context;
    ty_flat_graph *graph;
    ty_strategy strategy;               /* TY_STRATEGY_AUTO if nothing fitted */
    bool offloads;                      /* its rung could stream weights and spill activations */
    const ty_core_device *first_device; /* of its rung */

    ty_place *places;
    ty_storage *storages;
    ty_block *blocks;
    ty_planned_weight *weights; /* those of one constant are next to each other */
    ty_planned_state *states;
    ty_planned_op *ops;
    ty_planned_copy *copies;
    ty_step *steps; /* submitting them in this order never waits on later work */
    uint32_t place_count;
    uint32_t storage_count;
    uint32_t block_count;
    uint32_t weight_count;
    uint32_t private_weight_count; /* further entries of `weights`, which are in no block */
    uint32_t state_count;
    uint32_t op_count;
    uint32_t copy_count;
    uint32_t step_count;

    /* What is reported. `nodes` has an entry for each node of the flat graph, and `devices` one for
       each device that was chosen or is used. */
    ty_plan_summary summary;
    ty_plan_attempt *attempts;
    ty_plan_device *devices;
    ty_plan_node *nodes;
    ty_plan_transfer *transfers;
    ty_plan_output *outputs;
    ty_plan_edge *edges;
    uint32_t edge_count;
};

void ty_plan_retain(ty_plan *plan);

/* Lays `count` sizes side by side in blocks that suit a device, or the host if it is NULL, as the
   plan does with weights. Fills each item's block, counted from 0, and offset, and each block's
   bytes, and returns the number of blocks. All arrays have `count` entries. */
uint32_t ty_plan_fill_blocks(const ty_core_device *device, const uint64_t *bytes, uint32_t count,
                             uint32_t *out_blocks, uint64_t *out_offsets,
                             uint64_t *out_block_bytes);

#endif
