/* What the files that fuse neighbouring nodes share. */
#ifndef TENSORYARD_GPU_FUSION_H
#define TENSORYARD_GPU_FUSION_H

#include "lower.h"

/* Consecutive nodes of a partition. */
typedef struct gpu_run {
    const gpu_target *target;
    const ty_partition *partition;
    const uint32_t *uses; /* for each tensor, the operands of the partition that are in it */
    uint32_t first, count;
} gpu_run;

/* NULL past the end of the partition. */
const ty_node *gpu_run_node(const gpu_run *run, uint32_t member);
/* The operands of the run that are in a tensor. */
uint32_t gpu_run_uses(const gpu_run *run, uint32_t tensor);
/* Whether a tensor is `uses` operands of the run, and nothing else reads it. */
bool gpu_run_owns(const gpu_run *run, uint32_t tensor, uint32_t uses);
/* Whether the nodes can run side by side: nothing that they write shares memory with another of
   their tensors. The outputs of the members in the set `unwritten` do not count. */
bool gpu_run_is_disjoint(const gpu_run *run, uint32_t unwritten);

/* A node with its bounds and made-up addresses, for asking which kernel would take it. */
typedef struct gpu_trial {
    uint64_t addresses[TY_MAX_INPUTS + TY_MAX_OUTPUTS];
    gpu_request request;
} gpu_trial;

const gpu_request *gpu_trial_init(gpu_trial *trial, const gpu_target *target, const ty_node *node);

/* Each kind of run has a function that gives its length from `run.first`, or 0, and one that emits
   it. */
uint32_t gpu_match_products(gpu_run run);
ty_status gpu_lower_products(const gpu_request *requests, uint32_t count, ty_error *error);
uint32_t gpu_match_decode(gpu_run run);
ty_status gpu_lower_decode(const gpu_request *requests, uint32_t count, ty_error *error);

/* Stores in half precision the internal f32 tensors that every reader would round to it anyway.
   `types` has a zero for each tensor, to work in. */
void gpu_narrow_tensors(const gpu_target *target, ty_partition *partition, uint32_t *types);

#endif
