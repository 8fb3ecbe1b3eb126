/* Devices that compile whole partitions. Once the partitions are known, each takes over its own
   constants and inner tensors, and the core allocates only what passes between them. */
#include "plan/attempt.h"
#include "plan/pack.h"

#include <stdlib.h>

static bool compiles(const ty_attempt *attempt, uint32_t place) {
    return (attempt->planner->sites[place].traits.flags & TY_DEVICE_COMPILES) != 0;
}

/* Puts the weights of such devices after all others, where the weight store does not see them. */
static void set_weights_aside(ty_attempt *attempt) {
    ty_plan *plan = &attempt->plan;
    uint32_t count = plan->weight_count;
    ty_planned_weight *before = ty_arena_copy(&attempt->work, plan->weights, count, sizeof *before);
    uint32_t *positions = TY_NEW(&attempt->work, uint32_t, count);
    plan->weight_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        bool kept = compiles(attempt, plan->blocks[before[i].block].place);
        positions[i] = kept ? count - ++plan->private_weight_count : plan->weight_count++;
        plan->weights[positions[i]] = before[i];
    }
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        ty_storage *storage = &attempt->storages[i].public;
        if (storage->kind == TY_STORAGE_WEIGHT) {
            storage->index = positions[storage->index];
            storage->kind =
                storage->index < plan->weight_count ? TY_STORAGE_WEIGHT : TY_STORAGE_PRIVATE_WEIGHT;
        }
    }
}

/* `seen` holds, for each storage, 1 + the last step that used it. */
static void take_over_tensors(ty_attempt *attempt, uint32_t number, uint32_t *seen) {
    ty_step *step = &attempt->plan.steps[number];
    uint64_t alignment = attempt->planner->sites[step->place].traits.alignment;
    ty_item *items = NULL;
    uint32_t count = 0;
    uint64_t weight_bytes = 0;
    for (uint32_t i = step->first_op; i < step->first_op + step->op_count; i++) {
        const ty_planned_op *op = &attempt->plan.ops[i];
        uint32_t operands = op->node->input_count + op->node->output_count;
        for (uint32_t k = 0; k < operands + (op->scratch != TY_NONE); k++) {
            uint32_t used = k < operands ? ty_node_operand(op->node, k)->tensor : op->scratch;
            ty_work_storage *storage = &attempt->storages[used];
            uint64_t bytes = ty_round_up(storage->public.bytes, alignment);
            if (storage->public.kind == TY_STORAGE_PRIVATE_WEIGHT && seen[used] != number + 1) {
                weight_bytes += bytes;
            } else if (storage->public.kind == TY_STORAGE_ARENA && storage->public.internal &&
                       storage->public.place == step->place) {
                storage->public.kind = TY_STORAGE_PRIVATE;
                *TY_PUSH(&attempt->work, items, count) = (ty_item){.bytes = bytes,
                                                                   .first = storage->first,
                                                                   .last = storage->last,
                                                                   .storage = used};
            }
            seen[used] = number + 1;
        }
    }
    step->inner_bytes = ty_pack(&attempt->work, items, count, TY_UNLIMITED).total;
    for (uint32_t i = 0; i < count; i++) {
        attempt->storages[items[i].storage].public.offset = items[i].offset;
    }
    step->private_bytes += step->inner_bytes + weight_bytes;
    ty_plan_device *figures = &attempt->figures[step->place];
    figures->weight_bytes += weight_bytes;
    figures->activation_bytes += step->inner_bytes;
    figures->private_bytes += step->inner_bytes + weight_bytes;
    figures->peak_bytes += step->inner_bytes + weight_bytes;
}

static int by_address(const void *left, const void *right) {
    const ty_storage *a = *(const ty_storage *const *)left;
    const ty_storage *b = *(const ty_storage *const *)right;
    if (a->index != b->index) {
        return a->index < b->index ? -1 : 1;
    }
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Removes from the arena's blocks the ranges that nothing uses any more. Tensors share exactly the
   bytes that they shared before, so the steps' waits still hold. */
static void close_gaps(ty_attempt *attempt, uint32_t place) {
    ty_storage **left = TY_NEW(&attempt->work, ty_storage *, attempt->storage_count);
    size_t count = 0;
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        ty_storage *storage = &attempt->storages[i].public;
        if (storage->kind == TY_STORAGE_ARENA && storage->place == place) {
            left[count++] = storage;
        }
    }
    qsort((void *)left, count, sizeof *left, by_address);
    ty_plan_device *figures = &attempt->figures[place];
    uint64_t alignment = attempt->planner->sites[place].traits.alignment;
    uint64_t removed = 0;
    for (size_t i = 0; i < count; i++) {
        ty_block *block = &attempt->plan.blocks[left[i]->index];
        removed = block->bytes == 0 ? 0 : removed;
        removed += left[i]->offset - removed - TY_MIN(block->bytes, left[i]->offset - removed);
        left[i]->offset -= removed;
        uint64_t end =
            TY_MAX(block->bytes, left[i]->offset + ty_round_up(left[i]->bytes, alignment));
        figures->activation_bytes += end - block->bytes;
        figures->peak_bytes += end - block->bytes;
        figures->largest_allocation = TY_MAX(figures->largest_allocation, end);
        block->bytes = end;
    }
}

static void hand_over(ty_attempt *attempt, uint32_t place, uint32_t *seen) {
    ty_plan *plan = &attempt->plan;
    ty_plan_device *figures = &attempt->figures[place];
    figures->weight_bytes = 0;
    figures->activation_bytes = 0;
    figures->largest_allocation = 0;
    figures->peak_bytes = figures->state_bytes + figures->private_bytes;
    for (uint32_t i = 0; i < plan->block_count; i++) {
        if (plan->blocks[i].place == place) {
            plan->blocks[i] = (ty_block){.place = place};
        }
    }
    for (uint32_t i = 0; i < plan->step_count; i++) {
        if (plan->steps[i].kind == TY_STEP_LAUNCH && plan->steps[i].place == place) {
            take_over_tensors(attempt, i, seen);
        }
    }
    close_gaps(attempt, place);
}

void ty_hand_over_private_memory(ty_attempt *attempt) {
    uint32_t *seen = NULL;
    for (uint32_t place = 1; place < attempt->planner->site_count; place++) {
        if (!compiles(attempt, place)) {
            continue;
        }
        if (seen == NULL) {
            seen = TY_NEW(&attempt->work, uint32_t, attempt->storage_count);
            set_weights_aside(attempt);
        }
        hand_over(attempt, place, seen);
    }
}
