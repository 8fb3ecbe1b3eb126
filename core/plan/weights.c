/* Weights. Each device holds just the windows of a constant that its parts read, so a weight that
   is chunked or sharded spans buffers and devices with no further effort. */
#include "plan/realise.h"

/* Of a matrix and its transpose, gives the one whose rows are further apart than its columns. */
static void put_rows_first(ty_job *copy) {
    if (copy->from.strides[0] < copy->from.strides[1]) {
        const ty_job given = *copy;
        for (uint32_t axis = 0; axis < 2; axis++) {
            copy->shape[axis] = given.shape[1 - axis];
            copy->from.strides[axis] = given.from.strides[1 - axis];
        }
    }
}

uint32_t ty_hold_weight(ty_realiser *realiser, const ty_operand *window, const ty_operand *held,
                        const ty_packing *packing, uint32_t place) {
    ty_attempt *attempt = realiser->attempt;
    const ty_flat_tensor *constant = &realiser->planner->graph->tensors[window->tensor];
    ty_planned_weight weight = {
        .key = constant->key,
        .source = *window,
        .held = *held,
        .packing = *packing,
        .device = realiser->planner->sites[place].device,
    };
    weight.source.dtype = constant->dtype;
    for (uint32_t axis = 0; axis < held->rank; axis++) {
        weight.source.extent_scalar[axis] = 0;
        weight.held.extent_scalar[axis] = 0;
        if (held->strides[axis] == 0 && packing->layout == 0) {
            weight.source.shape[axis] = 1;
            weight.held.shape[axis] = 1;
        }
    }

    /* The copy that makes the bytes says what they are. A packing also sees the axes. */
    ty_job copy = ty_job_between(&weight.source, &weight.held);
    ty_key_add(&weight.key, held->dtype);
    if ((packing->layout & TY_PACKING_TRANSPOSABLE) != 0 && held->rank == 2 && copy.rank == 2) {
        ty_key_add(&weight.key, packing->layout);
        put_rows_first(&copy);
    } else if (packing->layout != 0) {
        ty_key_add(&weight.key, packing->layout);
        ty_key_add_bytes(&weight.key, held->shape, held->rank * sizeof held->shape[0]);
    } else {
        copy = ty_job_simplify(&copy);
    }
    ty_key_add(&weight.key, (uint64_t)copy.from.offset);
    ty_key_add_bytes(&weight.key, copy.shape, copy.rank * sizeof copy.shape[0]);
    ty_key_add_bytes(&weight.key, copy.from.strides, copy.rank * sizeof copy.shape[0]);

    ty_key key = weight.key;
    ty_key_add(&key, place);
    uint32_t storage = ty_table_find(&realiser->weights, key);
    if (storage != TY_NONE) {
        return storage;
    }
    weight.bytes =
        packing->layout != 0 ? packing->bytes : ty_bytes(held->dtype, ty_window_elements(held));
    if (weight.bytes > realiser->planner->sites[place].piece_limit) {
        ty_abandon_node(attempt, realiser->origin, place,
                        "its weight, as the device holds it, exceeds the device's limits");
    }
    storage = ty_add_storage(attempt, constant->name, place, weight.bytes);
    attempt->storages[storage].public.kind = TY_STORAGE_WEIGHT;
    attempt->storages[storage].public.index = attempt->plan.weight_count;
    attempt->plan.weights[attempt->plan.weight_count++] = weight;
    ty_table_set(&realiser->weights, &attempt->work, key, storage);

    ty_work_tensor *tensor = &attempt->tensors[window->tensor];
    if (!tensor->counted_spanning && ty_window_elements(window) < constant->elements &&
        ty_bytes(held->dtype, constant->elements) >
            realiser->planner->sites[place].traits.max_allocation) {
        tensor->counted_spanning = true;
        attempt->figures[place].spanning_tensors++;
    }
    return storage;
}

void ty_group_weights(ty_attempt *attempt) {
    ty_plan *plan = &attempt->plan;
    uint32_t tensor_count = attempt->planner->graph->tensor_count;
    uint32_t *next = TY_NEW(&attempt->work, uint32_t, tensor_count + 1);
    for (uint32_t i = 0; i < plan->weight_count; i++) {
        next[plan->weights[i].source.tensor + 1]++;
    }
    for (uint32_t i = 0; i < tensor_count; i++) {
        next[i + 1] += next[i];
    }
    uint32_t *positions = TY_NEW(&attempt->work, uint32_t, plan->weight_count);
    for (uint32_t i = 0; i < attempt->storage_count; i++) {
        ty_storage *storage = &attempt->storages[i].public;
        if (storage->kind == TY_STORAGE_WEIGHT) {
            positions[storage->index] = next[plan->weights[storage->index].source.tensor]++;
            storage->index = positions[storage->index];
        }
    }
    for (uint32_t i = 0; i < plan->weight_count; i++) {
        while (positions[i] != i) {
            uint32_t other = positions[i];
            ty_planned_weight displaced = plan->weights[other];
            plan->weights[other] = plan->weights[i];
            plan->weights[i] = displaced;
            positions[i] = positions[other];
            positions[other] = other;
        }
    }
}
