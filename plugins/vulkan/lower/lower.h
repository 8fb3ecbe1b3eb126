/* Lowering turns a node into dispatches. The support query takes the same path and keeps nothing,
   so the two cannot disagree. Everything here is thread-safe. */
#ifndef VULKAN_LOWER_H
#define VULKAN_LOWER_H

#include "adapter.h"
#include "dispatch.h"

typedef struct vk_scratch {
    uint32_t tensor;
    uint64_t bytes;
} vk_scratch;

/* Each array has an entry for every run-time scalar. Dispatches are made for `values`, and hold
   for any others from `lowest` to `highest` once their links are followed. */
typedef struct vk_scalars {
    int64_t *values;
    int64_t *lowest;
    int64_t *highest;
} vk_scalars;

void vk_lower_query(const vk_adapter *adapter, const ty_node *node, ty_support *support);
/* Replaces the contents of `dispatches`, and sets the scalars' ranges. With `scalars` NULL,
   run-time extents are taken at their bounds. */
ty_status vk_lower(const vk_adapter *adapter, const ty_partition *partition, vk_scalars *scalars,
                   vk_dispatches *dispatches, ty_error *error);

ty_status vk_pack(ty_device *device, const ty_packing *packing, const ty_operand *source,
                  const void *data, void *target, ty_error *error);

#endif
