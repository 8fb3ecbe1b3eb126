/* Lowers a partition's nodes in order, fusing neighbours where it can. */
#include "fusion.h"

#include <stdlib.h>

typedef struct walk {
    const ty_partition *partition;
    vk_lowering start;
    uint32_t *uses;
    ty_draft resolved[MAX_FUSED_NODES];
} walk;

void vk_narrow_scalar(vk_lowering *lowering, uint32_t scalar, int64_t lowest, int64_t highest) {
    vk_scalars *scalars = lowering->scalars;
    if (scalars && lowest > scalars->lowest[scalar - 1]) {
        scalars->lowest[scalar - 1] = lowest;
    }
    if (scalars && highest < scalars->highest[scalar - 1]) {
        scalars->highest[scalar - 1] = highest;
    }
}

/* An extent shapes the dispatches, unless the op has made them follow it. */
static void fix_extents(vk_lowering *lowering, const ty_node *node, uint32_t followed) {
    for (uint32_t i = 0; lowering->scalars && i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        for (uint32_t axis = 0; axis < operand->rank; axis++) {
            uint32_t scalar = operand->extent_scalar[axis];
            if (scalar && scalar != followed) {
                int64_t value = lowering->scalars->values[scalar - 1];
                vk_narrow_scalar(lowering, scalar, value, value);
            }
        }
    }
}

static const ty_node *node_at(const walk *self, uint32_t index) {
    return ty_partition_node_at(self->partition, index)->node;
}

static void find_neighbours(walk *self, uint32_t first, vk_neighbours *neighbours) {
    uint32_t most = vk_may_start_fusion(node_at(self, first)) ? MAX_FUSED_NODES : 1;
    *neighbours = (vk_neighbours){.partition = self->partition, .uses = self->uses, .first = first};
    for (uint32_t i = 0; i < most && first + i < self->partition->node_count; i++) {
        const ty_node *node = node_at(self, first + i);
        if (i > 0 && !vk_has_known_types(node)) {
            break;
        }
        if (self->start.scalars) {
            ty_draft_resolve(&self->resolved[i], node, self->start.scalars->values);
            node = &self->resolved[i].node;
        }
        neighbours->nodes[neighbours->count++] = node;
    }
}

/* Lowers the node at `index`, and perhaps the next few with it. */
static ty_status lower_from(walk *self, uint32_t index, uint32_t *out_taken, ty_error *error) {
    const ty_partition_node *entry = ty_partition_node_at(self->partition, index);
    vk_neighbours neighbours;
    find_neighbours(self, index, &neighbours);
    ty_support support = {.struct_size = sizeof support};
    vk_lowering lowering = self->start;
    lowering.support = &support;
    vk_lowering_aim(&lowering, &neighbours, 0);
    bool may_fuse = neighbours.count > 1 && vk_has_known_types(entry->node);
    *out_taken = may_fuse ? vk_lower_fused(&lowering, &neighbours) : 0;
    if (!*out_taken) {
        vk_lower_node(&lowering);
        *out_taken = 1;
    }
    for (uint32_t i = 0; i < *out_taken; i++) {
        /* Only the last node of a fusion follows an extent. */
        fix_extents(&lowering, node_at(self, index + i),
                    i + 1 == *out_taken ? lowering.followed_extent : 0);
    }
    if (lowering.status == TY_OUT_OF_MEMORY) {
        return vk_no_host_memory(error, "a partition's dispatches");
    }
    return lowering.status == TY_OK
               ? TY_OK
               : ty_fail(error, lowering.status, "%s: %s", entry->node->name, support.reason);
}

static ty_status lower_all(walk *self, ty_error *error) {
    const ty_partition *partition = self->partition;
    for (uint32_t i = 0; i < partition->node_count; i++) {
        const ty_node *node = node_at(self, i);
        for (uint32_t operand = 0; operand < node->input_count + node->output_count; operand++) {
            self->uses[ty_node_operand(node, operand)->tensor]++;
        }
    }
    ty_status verdict = TY_OK;
    for (uint32_t i = 0, taken = 0; i < partition->node_count; i += taken) {
        ty_status status = lower_from(self, i, &taken, error);
        if (status == TY_UNSUPPORTED && partition->out_rejected) {
            partition->out_rejected[i] = 1;
            verdict = status;
        } else if (status != TY_OK) {
            return status;
        }
    }
    return verdict;
}

ty_status vk_lower(const vk_adapter *adapter, const ty_partition *partition, vk_scalars *scalars,
                   vk_dispatches *dispatches, ty_error *error) {
    for (uint32_t i = 0; scalars && i < partition->scalar_count; i++) {
        scalars->lowest[i] = INT64_MIN;
        scalars->highest[i] = INT64_MAX;
    }
    dispatches->count = 0;
    walk self = {.partition = partition,
                 .start = {.adapter = adapter, .scalars = scalars, .dispatches = dispatches},
                 .uses = calloc((size_t)partition->tensor_count + 1, sizeof *self.uses)};
    ty_status status =
        self.uses ? lower_all(&self, error) : vk_no_host_memory(error, "a partition's tensors");
    free(self.uses);
    return status;
}
