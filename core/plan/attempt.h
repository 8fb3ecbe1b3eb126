/* One try at turning a placement into a plan. Its passes, in order:

     lower.c    nodes become parts that their devices accept: decomposed, sharded and chunked
     realise.c  parts become ops on storage, with the copies and transfers between them
     order.c    ops are ordered so that chains of chunks run depth first
     exchange.c the peer copies that serve one node become one collective call
     offload.c  weights and activations that do not fit wait on the host
     prefetch.c uploads move ahead of the compute that needs them
     lanes.c    ops get streams and predicted times
     memory.c   storage gets addresses
     steps.c    ops become submissions, with their waits
     private.c  the partitions of a device that compiles take over their own tensors

   Everything that an attempt makes is in its two arenas, so dropping it leaves nothing. */
#ifndef TY_PLAN_ATTEMPT_H
#define TY_PLAN_ATTEMPT_H

#include "plan/place.h"

/* Squeezing stops at this many parts to a node, on average. */
enum { TY_MOST_PARTS_PER_NODE = 1024 };

/* How hard one device is squeezed. Tightened, try by try, until the plan fits. */
typedef struct ty_squeeze {
    uint64_t activation_limit; /* larger activations are chunked where they can be */
    uint64_t weight_limit;     /* the same for weights */
    bool streams_weights;
    bool spills;
    uint64_t slack;    /* kept free for gaps in the layout */
    uint64_t unshared; /* what partitions that hold their own tensors were found to add */
} ty_squeeze;

/* A box of a tensor, and where it is held. */
typedef struct ty_piece {
    ty_box box;
    uint32_t place;
    uint32_t storage;
} ty_piece;

/* A tensor of the flat graph, under the same number, or one that lowering made. */
typedef struct ty_work_tensor {
    const char *name;
    ty_flat_kind kind;
    ty_dtype dtype; /* narrowed, where its writer computes in half precision */
    int64_t elements;
    ty_piece *pieces; /* one for each part that writes it, or each shard that it has */
    uint32_t piece_count;
    uint32_t written; /* how many writes have been realised; for state, its version */
    uint32_t writer_count;
    bool in_pieces; /* each writer has storage of its own */
    bool too_large; /* that is because of its size */
    bool direct;    /* an output whose writers write the caller's memory */
    bool counted_spanning;
    bool unordered; /* some piece begins or ends before the one before it */
} ty_work_tensor;

typedef struct ty_part {
    ty_node *node; /* on work tensors */
    uint32_t place;
    uint32_t origin;
    bool dense; /* the device takes it only with dense row-major operands */
} ty_part;

typedef struct ty_work_storage {
    ty_storage public;
    /* Positions of the ops between which it is alive. */
    uint32_t first;
    uint32_t last;
    bool reloaded; /* it is filled from the host, and may then be written again */
} ty_work_storage;

enum { TY_SOURCE, TY_TARGET }; /* the uses of a transfer */

typedef struct ty_work_exchange {
    struct ty_work_op *copies;
    uint32_t copy_count;
    uint32_t member_count;
} ty_work_exchange;

/* A node on storage, a transfer, or a member of an exchange. Members stay consecutive. */
typedef struct ty_work_op {
    ty_step_kind kind;
    uint32_t place;
    uint32_t origin;
    ty_node *node; /* NULL for a transfer */
    /* Its storages: those that it reads, then those that it writes, the last of which is any
       scratch. The node's operands get them when the plan is complete. */
    uint32_t *uses;
    uint32_t read_count;
    uint32_t use_count;
    uint64_t source_offset;
    uint64_t target_offset;
    uint64_t bytes;
    ty_work_exchange *exchange;
    uint32_t member;
    uint32_t report_entry; /* 1 + its entry of the plan's transfers; 0 if it has none */
    double seconds;
    uint64_t private_bytes;
    bool lazy;  /* it runs when something needs its result, not in the graph's order */
    bool sends; /* it serves another device, so it runs as soon as its source is written */
    uint32_t stream;
    double start;
} ty_work_op;

/* What became of a node of the flat graph. */
typedef struct ty_outcome {
    uint32_t chunks;
    const char *remedy; /* why it was decomposed, chunked or sharded; NULL if it was not */
} ty_outcome;

typedef struct ty_attempt {
    ty_planner *planner;
    const ty_placement *placement;
    const ty_squeeze *squeezes; /* by place */
    bool tight;                 /* no memory is spent on overlap */

    ty_arena work; /* dropped when the attempt ends */
    ty_arena keep; /* handed to the plan */
    jmp_buf abandoned;
    const char *failure; /* in the planner's arena */
    bool rejected;       /* the failure changed a verdict, so placing again may work */

    ty_work_tensor *tensors;
    ty_part *parts;
    ty_outcome *outcomes;
    ty_work_storage *storages;
    ty_work_op *ops;
    uint32_t tensor_count;
    uint32_t part_count;
    uint32_t storage_count;
    uint32_t op_count;
    uint32_t sharded_count;
    uint32_t constant_uses; /* by all parts, so at least as many as there are weights */

    ty_plan_device *figures;      /* by place */
    uint64_t *largest_activation; /* by place */
    struct ty_tightest *tightest; /* by place */
    bool host_is_unshared;        /* no two storages on the host share bytes */
    ty_plan plan;                 /* its arrays so far */
} ty_attempt;

/* Ends the attempt. */
_Noreturn void ty_abandon(ty_attempt *attempt, const char *format, ...) TY_PRINTF(2, 3);
/* Ends it because a device declines a part of a node that it had accepted. */
_Noreturn void ty_abandon_node(ty_attempt *attempt, uint32_t node, uint32_t place,
                               const char *reason);
/* Runs the passes up to the memory layout, after which `figures` is filled. False, with `failure`,
   if it was abandoned. */
bool ty_attempt_run(ty_attempt *attempt);
/* For an attempt that fits: runs the other passes and completes `plan`. */
void ty_attempt_finish(ty_attempt *attempt);
/* Leaves it ready to run again. */
void ty_attempt_clear(ty_attempt *attempt);

typedef struct ty_pieces {
    const ty_piece *begin;
    const ty_piece *end;
} ty_pieces;

/* A run of the tensor's pieces, outside which none shares an element with the window. */
ty_pieces ty_pieces_near(const ty_work_tensor *tensor, const ty_operand *window);
uint32_t ty_add_storage(ty_attempt *attempt, const char *name, uint32_t place, uint64_t bytes);

static inline ty_operand *ty_edit_operands(ty_node *node) {
    return (ty_operand *)node->operands;
}

/* A transfer of bytes between storages in two memories with a link between them. */
ty_work_op ty_transfer_op(ty_attempt *attempt, uint32_t source, uint32_t target, uint64_t bytes,
                          uint32_t origin);
/* The transfers that an op stands for: none, itself, or for a first member its exchange's. */
uint32_t ty_transfers_of(const ty_work_op *op, const ty_work_op **out_transfers);
/* Whether a transfer is too short to be worth a stream of its own. */
bool ty_transfer_is_brief(const ty_attempt *attempt, const ty_work_op *op);
/* Sorts the ops by rank, from 0 to op_count + 1, keeping the order of equals. Spoils `ranks`. */
void ty_sort_ops(ty_attempt *attempt, uint32_t *ranks);
/* Sets `first` and `last` of every storage from the order of the ops. */
void ty_measure_lives(ty_attempt *attempt);
/* For each position, the bytes of a place's arena that are alive. */
uint64_t *ty_live_profile(ty_attempt *attempt, uint32_t place, uint64_t *out_peak);
/* Resident weights and state. */
uint64_t ty_fixed_bytes(const ty_attempt *attempt, uint32_t place);

void ty_lower_graph(ty_attempt *attempt);
void ty_realise(ty_attempt *attempt);
void ty_order(ty_attempt *attempt);
void ty_join_exchanges(ty_attempt *attempt);
void ty_offload(ty_attempt *attempt);
void ty_prefetch(ty_attempt *attempt);
void ty_assign_lanes(ty_attempt *attempt);
/* Fills the figures from the tightest layout, which ignores preferred_chunk: whether a plan fits
   must not depend on it. */
void ty_measure_memory(ty_attempt *attempt);
/* Makes the blocks: of the preferred size where the budget allows that. */
void ty_lay_out_memory(ty_attempt *attempt);
void ty_make_steps(ty_attempt *attempt);
void ty_hand_over_private_memory(ty_attempt *attempt);
void ty_summarise(ty_attempt *attempt);

#endif
