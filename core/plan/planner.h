/* What the planner knows before it tries a strategy: the places, and what each can do with each
   node. It lasts for one climb of the ladder.

   The planner owns nothing but arenas, so running out of host memory jumps to the ladder and no
   allocation in this folder is checked where it is made. */
#ifndef TY_PLAN_PLANNER_H
#define TY_PLAN_PLANNER_H

#include "plan/ladder.h"
#include "plan/window.h"

#define TY_UNLIMITED UINT64_MAX

#define TY_NEW(arena, type, count) ((type *)ty_arena_allocate((arena), (count), sizeof(type)))
/* Appends a zeroed item to an array in an arena, and yields its address. */
#define TY_PUSH(arena, items, count)                                                               \
    ((items) = ty_arena_grow((arena), (items), (count), sizeof *(items)), &(items)[(count)++])
#define TY_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TY_MAX(a, b) ((a) > (b) ? (a) : (b))

/* A place, with every unknown limit and speed given a value. */
typedef struct ty_site {
    ty_core_device *device; /* NULL for the host */
    const char *name;
    ty_device_description traits;
    /* Places that share memory share this: TY_HOST, or else the place's own number. */
    uint32_t space;
    ty_dtype precision;
    uint64_t budget;
    uint64_t piece_limit; /* the most that one buffer holds and one operand spans */
    uint64_t block_limit; /* max_allocation, or less after the device has refused a buffer */
} ty_site;

/* Whether a device can run a node, by any remedy, and how fast. */
typedef struct ty_verdict {
    double seconds;
    const char *refusal; /* NULL if it can */
} ty_verdict;

typedef struct ty_reader {
    uint32_t node;
    uint32_t input;
} ty_reader;

/* About one tensor of the flat graph. */
typedef struct ty_usage {
    ty_reader *readers; /* in the graph's order */
    uint32_t reader_count;
    uint32_t first_writer; /* TY_NONE if there is none */
    uint32_t last_writer;
} ty_usage;

/* Consecutive rungs. */
typedef struct ty_tier {
    uint32_t first;
    uint32_t count;
} ty_tier;

typedef struct ty_planner {
    const ty_plan_request *request;
    const ty_ladder_client *client;
    ty_flat_graph *graph;
    ty_arena arena;
    jmp_buf out_of_memory; /* or cancelled */
    bool cancelled;

    /* The host, then the chosen devices in order, then the fallback and any device that only holds
       tensors. */
    ty_site *sites;
    uint32_t site_count;
    uint32_t chosen_count;
    uint32_t fallback;      /* TY_NONE if there is none */
    double *peer_bandwidth; /* by source, then target */

    ty_usage *usages;
    uint64_t *live_bytes;     /* by node: the activations alive while it runs */
    uint64_t *crossing_bytes; /* by node: those that pass from before it to it or beyond */

    uint32_t *node_classes; /* nodes that differ only in their tensors share their verdicts */
    ty_verdict *verdicts;   /* by class, then place */
    uint8_t *suspicions;    /* the same: how many nodes failed there though the verdict was yes */
    ty_table rejections;    /* node and place -> index into `rejection_verdicts` */
    ty_verdict *rejection_verdicts;
    uint32_t rejection_count;

    struct ty_attempt *attempt; /* the only one, which each try uses in turn */
    ty_tier second_tier;
    bool stale; /* verdicts or budgets have changed since the rungs were listed */
} ty_planner;

static inline void ty_check_cancelled(ty_planner *planner) {
    const volatile int32_t *flag = planner->request->cancel_flag;
    if (flag != NULL && __atomic_load_n(flag, __ATOMIC_RELAXED) != 0) {
        planner->cancelled = true;
        longjmp(planner->out_of_memory, 1);
    }
}

static inline uint64_t ty_bytes(ty_dtype dtype, int64_t elements) {
    return (uint64_t)ty_dtype_bytes(dtype, elements);
}

static inline uint64_t ty_round_up(uint64_t bytes, uint64_t alignment) {
    return (bytes + alignment - 1) / alignment * alignment;
}

static inline ty_key ty_key_of_pair(uint64_t first, uint64_t second) {
    ty_key key = {0};
    ty_key_add(&key, first);
    ty_key_add(&key, second);
    return key;
}

static inline bool ty_is_constant(const ty_operand *operand) {
    return (operand->flags & TY_OPERAND_CONSTANT) != 0;
}

static inline bool ty_is_state(const ty_planner *planner, const ty_operand *operand) {
    return operand->tensor < planner->graph->tensor_count &&
           planner->graph->tensors[operand->tensor].kind == TY_FLAT_STATE;
}

/* ---- sites.c ---- */

/* Whether the shards of the caller's outputs cover what the graph gives. */
ty_status ty_check_output_layouts(const ty_planner *planner, ty_error *error);
void ty_sites_create(ty_planner *planner);
/* Reads the budgets and the peer links again. */
void ty_sites_update(ty_planner *planner, bool refresh);
/* TY_HOST for NULL, and TY_NONE for a device that is no place. */
uint32_t ty_place_of(const ty_planner *planner, const ty_core_device *device);
/* Where an input, an output or state lies already; NULL if it is not there yet. */
const ty_layout *ty_layout_of(const ty_planner *planner, uint32_t tensor);

/* ---- cost.c ---- */

/* Asks a place about a node exactly as it is. A query that fails is a refusal. */
bool ty_ask(const ty_site *site, const ty_node *node, ty_support *out_support);
double ty_node_seconds(const ty_site *site, const ty_node *node, const ty_support *support);
bool ty_are_peers(const ty_planner *planner, uint32_t from, uint32_t to);
double ty_transfer_seconds(const ty_planner *planner, uint32_t from, uint32_t to, uint64_t bytes);

/* ---- survey.c ---- */

void ty_survey(ty_planner *planner);
const ty_verdict *ty_verdict_of(const ty_planner *planner, uint32_t node, uint32_t place);
/* Takes back a device's yes, for the rest of the climb. False if that was done before. */
bool ty_reject(ty_planner *planner, uint32_t node, uint32_t place, const char *reason);
/* Notes a rejection that the node's class may share, and after a few takes back the yes for all of
   it: finding each by an attempt of its own would take quadratic time. */
void ty_suspect_class(ty_planner *planner, uint32_t node, uint32_t place, const char *reason);

#endif
