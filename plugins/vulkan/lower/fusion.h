/* Neighbouring nodes that can run as one dispatch. Each saves a barrier, which costs as much as
   reading several megabytes. */
#ifndef VULKAN_LOWER_FUSION_H
#define VULKAN_LOWER_FUSION_H

#include "ops.h"

enum { MAX_FUSED_NODES = 5 };

typedef struct vk_neighbours {
    const ty_partition *partition;
    const uint32_t *uses; /* for each tensor, the partition's operands on it */
    uint32_t first;       /* its place in the partition */
    uint32_t count;
    const ty_node *nodes[MAX_FUSED_NODES]; /* in order, with this run's extents */
} vk_neighbours;

/* Sets a lowering's node and scratch to those of one of the neighbours. */
void vk_lowering_aim(vk_lowering *lowering, const vk_neighbours *neighbours, uint32_t index);
/* Whether a fusion can start at such a node. */
bool vk_may_start_fusion(const ty_node *node);
/* Emits the first few nodes, and returns how many. With 0, it has emitted nothing. */
uint32_t vk_lower_fused(vk_lowering *lowering, const vk_neighbours *neighbours);

#endif
