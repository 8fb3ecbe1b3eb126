/* What tuning has found out about a GPU: the choice to lower each measured node with. It is kept on
   disk. Every choice gives right results, so a stale or mistaken one only costs speed. */
#ifndef TENSORYARD_GPU_CHOICES_H
#define TENSORYARD_GPU_CHOICES_H

#include "runtime.h"

/* Equal for nodes that differ only in their names and tensors. */
uint64_t gpu_node_key(const ty_node *node, uint64_t scratch_bytes);

/* The first call reads the file. */
bool gpu_find_choice(ty_device *device, uint64_t key, uint32_t *out_choice);
/* Without the memory for it, the node is only measured again. */
void gpu_keep_choice(ty_device *device, uint64_t key, uint32_t choice);
/* Writes the file, with what other processes have added to it. */
void gpu_save_choices(ty_device *device);

#endif
