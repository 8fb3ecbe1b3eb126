/* Turning parts on tensors into ops on storage. */
#ifndef TY_PLAN_REALISE_H
#define TY_PLAN_REALISE_H

#include "plan/attempt.h"

/* The distinct windows that one memory needs of a tensor that lies at least partly elsewhere. */
typedef struct ty_demand {
    ty_box *boxes;
    uint32_t box_count;
    int64_t end; /* of the range that they lie in */
    /* Some element may be needed twice. Then whole pieces cross, once, and not each window. */
    bool overlaps;
} ty_demand;

/* The copy of a piece in another memory, in stretches of equal length, each fetched when needed. */
typedef struct ty_replica {
    int64_t length;
    uint32_t *storages;
} ty_replica;

/* What is known of one tensor's crossings. Tables for each tensor stay in the cache, as one for the
   whole graph would not. */
typedef struct ty_trade {
    ty_table demands;   /* memory -> entry of the realiser's demands */
    ty_table windows;   /* those that each memory has demanded */
    ty_table gathered;  /* window and memory -> storage */
    ty_table transfers; /* source and target -> entry of the plan's transfers */
} ty_trade;

typedef struct ty_realiser {
    ty_attempt *attempt;
    const ty_planner *planner;
    uint32_t origin; /* of the part in hand */
    bool lazy;       /* for the ops that are added now */

    ty_trade *trades; /* by tensor */
    ty_demand *demands;
    uint32_t demand_count;
    ty_table replica_numbers;
    ty_replica *replicas;
    uint32_t replica_count;
    ty_table bridged; /* bytes of a device's storage -> their copy on the host */
    ty_table weights; /* device and weight key -> storage */
} ty_realiser;

static inline uint32_t ty_storage_place(const ty_realiser *realiser, uint32_t storage) {
    return realiser->attempt->storages[storage].public.place;
}

static inline uint32_t ty_space_of(const ty_realiser *realiser, uint32_t place) {
    return realiser->planner->sites[place].space;
}

/* ---- move.c ---- */

/* Adds the op for a node on storage that its place accepts. The node is in the `keep` arena. */
ty_work_op *ty_add_node_op(ty_realiser *realiser, ty_node *node, uint32_t place,
                           const ty_support *support);
/* Copies part of a tensor between two storages anywhere, within every limit on the way. */
void ty_move(ty_realiser *realiser, uint32_t tensor, uint32_t source, uint32_t target,
             const ty_job *job);

/* ---- fetch.c ---- */

/* Learns which windows each memory will ask for. */
void ty_note_demands(ty_realiser *realiser);
/* The window as an operand on storage that `place` can read in one binding. */
ty_operand ty_fetch(ty_realiser *realiser, const ty_operand *window, uint32_t place, bool dense);

/* Copies from a piece of an output to the caller's shard, by way of any copy that readers there
 * share. */
void ty_fetch_into(ty_realiser *realiser, uint32_t tensor, const ty_piece *piece, uint32_t target,
                   const ty_job *job);

/* ---- strided.c ---- */

/* For an input before its readers, and for an output after its writers. `shards` holds the piece
   that stands for the caller's tensor. */
void ty_copy_strided(ty_realiser *realiser, uint32_t tensor, const ty_work_tensor *shards);

/* ---- weights.c ---- */

/* The storage of a window on a constant, held as `held` and `packing` say. */
uint32_t ty_hold_weight(ty_realiser *realiser, const ty_operand *window, const ty_operand *held,
                        const ty_packing *packing, uint32_t place);
/* Puts the weights of each constant next to each other. */
void ty_group_weights(ty_attempt *attempt);

#endif
