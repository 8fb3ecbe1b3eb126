/* From a plan's steps to what is issued: a partition and its executable for each launch, and two
   locations for each copy. */
#include "run/preparation.h"

typedef struct builder {
    ty_preparation *attempt;
    ty_arena arena;     /* for the step in hand */
    uint32_t *numbers;  /* by storage: 1 + its tensor in the step in hand, or 0 */
    uint32_t *storages; /* by tensor */
    uint32_t tensor_count;
} builder;

static uint32_t tensor_for(builder *build, uint32_t storage) {
    if (build->numbers[storage] == 0) {
        build->storages[build->tensor_count++] = storage;
        build->numbers[storage] = build->tensor_count;
    }
    return build->numbers[storage] - 1;
}

/* Copies the step's nodes, with their operands numbered densely. */
static ty_partition_node *build_nodes(builder *build, const ty_step *step) {
    const ty_planned_op *ops = build->attempt->prepared->plan->ops + step->first_op;
    ty_partition_node *entries = ty_arena_allocate(&build->arena, step->op_count, sizeof *entries);
    for (uint32_t i = 0; i < step->op_count && entries != NULL; i++) {
        uint32_t count = ops[i].node->input_count + ops[i].node->output_count;
        ty_node *node = ty_arena_copy(&build->arena, ops[i].node, 1, sizeof *node);
        ty_operand *operands = ty_arena_allocate(&build->arena, count, sizeof *operands);
        if (node == NULL || operands == NULL) {
            return NULL;
        }
        for (uint32_t k = 0; k < count; k++) {
            operands[k] = *ty_node_operand(ops[i].node, k);
            operands[k].tensor = tensor_for(build, operands[k].tensor);
        }
        node->operands = operands;
        node->operand_stride = sizeof *operands;
        entries[i] = (ty_partition_node){
            .struct_size = sizeof *entries,
            .scratch_tensor = ops[i].scratch != TY_NONE ? 1 + tensor_for(build, ops[i].scratch) : 0,
            .node = node,
        };
    }
    return entries;
}

static uint32_t tensor_flags(const ty_storage *storage) {
    switch (storage->kind) {
    case TY_STORAGE_ARENA:
        return storage->internal ? TY_TENSOR_INTERNAL : 0;
    case TY_STORAGE_WEIGHT:
        return TY_TENSOR_CONSTANT;
    case TY_STORAGE_STATE:
        return TY_TENSOR_STATE;
    case TY_STORAGE_PRIVATE:
        return TY_TENSOR_PRIVATE | TY_TENSOR_INTERNAL;
    case TY_STORAGE_PRIVATE_WEIGHT:
        return TY_TENSOR_PRIVATE | TY_TENSOR_CONSTANT;
    default:
        return 0;
    }
}

static bool same_buffer(const ty_location *a, const ty_location *b) {
    return a->address.buffer == b->address.buffer && a->port == b->port && a->shard == b->shard;
}

/* Gives a slot to each buffer of the fixed tensors, or else of the caller's. */
static void add_slots(const builder *build, bool fixed, ty_partition_tensor *tensors,
                      ty_location *slots, uint32_t *slot_count) {
    for (uint32_t i = 0; i < build->tensor_count; i++) {
        const ty_storage *storage = &build->attempt->prepared->plan->storages[build->storages[i]];
        ty_location location = ty_preparation_locate(build->attempt, build->storages[i]);
        if ((location.port == TY_NONE) != fixed ||
            (tensor_flags(storage) & TY_TENSOR_PRIVATE) != 0) {
            continue;
        }
        uint32_t slot = 0;
        while (slot < *slot_count && !same_buffer(&slots[slot], &location)) {
            slot++;
        }
        tensors[i] = (ty_partition_tensor){
            .struct_size = sizeof *tensors,
            .flags = tensor_flags(storage),
            .slot = slot,
            .offset = location.address.offset,
            .bytes = storage->bytes,
        };
        if (slot == *slot_count) {
            location.address.offset = 0;
            slots[(*slot_count)++] = location;
        }
    }
}

/* Constants follow the step's inner tensors. */
static ty_status add_private_tensors(builder *build, const ty_step *step,
                                     ty_partition_tensor *tensors, uint32_t slot_count,
                                     ty_error *error) {
    const ty_plan *plan = build->attempt->prepared->plan;
    uint64_t next = step->inner_bytes;
    for (uint32_t i = 0; i < build->tensor_count; i++) {
        const ty_storage *storage = &plan->storages[build->storages[i]];
        if ((tensor_flags(storage) & TY_TENSOR_PRIVATE) == 0) {
            continue;
        }
        tensors[i] = (ty_partition_tensor){.struct_size = sizeof *tensors,
                                           .flags = tensor_flags(storage),
                                           .slot = slot_count,
                                           .offset = storage->offset,
                                           .bytes = storage->bytes};
        if (storage->kind == TY_STORAGE_PRIVATE_WEIGHT) {
            uint64_t alignment = plan->places[step->place].device->description.alignment;
            tensors[i].offset = next;
            next += (storage->bytes + alignment - 1) / alignment * alignment;
            TY_TRY(ty_private_weight_read(plan, storage->index, &build->arena, &tensors[i].data,
                                          error));
        }
    }
    return TY_OK;
}

static bool keep_locations(ty_prepared *prepared, ty_prepared_step *step,
                           const ty_location *locations, uint32_t count) {
    step->locations = ty_arena_copy(&prepared->arena, locations, count, sizeof *locations);
    step->location_count = count;
    for (uint32_t i = 0; i < count; i++) {
        bool input = locations[i].port < prepared->plan->graph->input_count;
        step->uses_inputs |= input;
        step->uses_outputs |= !input && locations[i].port != TY_NONE;
    }
    return step->locations != NULL;
}

/* The executable of the retiring plan's step of this number, if it is the same ops on one device.
 */
static ty_executable *retired_for(const ty_preparation *attempt, uint32_t index) {
    const ty_prepared *old = attempt->retiring;
    const ty_prepared *new = attempt->prepared;
    if (old == NULL || index >= old->plan->step_count || !old->steps[index].prepared ||
        old->steps[index].lane->pool != new->steps[index].lane->pool) {
        return NULL;
    }
    const ty_step *old_step = &old->plan->steps[index];
    const ty_step *new_step = &new->plan->steps[index];
    bool same = old_step->op_count == new_step->op_count;
    for (uint32_t i = 0; i < new_step->op_count && same; i++) {
        same = old->plan->ops[old_step->first_op + i].node->op ==
               new->plan->ops[new_step->first_op + i].node->op;
    }
    return same ? old->steps[index].executable : NULL;
}

static ty_status prepare_launch(builder *build, uint32_t index, ty_error *error) {
    ty_prepared *prepared = build->attempt->prepared;
    const ty_step *step = &prepared->plan->steps[index];
    ty_prepared_step *launch = &prepared->steps[index];
    const ty_partition_node *nodes = build_nodes(build, step);
    ty_partition_tensor *tensors =
        ty_arena_allocate(&build->arena, build->tensor_count, sizeof *tensors);
    ty_location *locations =
        ty_arena_allocate(&build->arena, build->tensor_count, sizeof *locations);
    if (nodes == NULL || tensors == NULL || locations == NULL) {
        return ty_preparation_out_of_memory(error);
    }
    uint32_t slot_count = 0;
    add_slots(build, true, tensors, locations, &slot_count);
    uint32_t fixed_count = slot_count;
    add_slots(build, false, tensors, locations, &slot_count);
    launch->fixed_slot_count = fixed_count;
    launch->slots = ty_arena_allocate(&prepared->arena, slot_count, sizeof *launch->slots);
    if (launch->slots == NULL ||
        !keep_locations(prepared, launch, locations + fixed_count, slot_count - fixed_count)) {
        return ty_preparation_out_of_memory(error);
    }
    for (uint32_t i = 0; i < fixed_count; i++) {
        launch->slots[i] = locations[i].address;
    }
    TY_TRY(ty_preparation_reserve(build->attempt, index, error));
    TY_TRY(add_private_tensors(build, step, tensors, slot_count, error));
    ty_partition partition = {
        .struct_size = sizeof partition,
        .node_count = step->op_count,
        .node_stride = sizeof *nodes,
        .tensor_count = build->tensor_count,
        .tensor_stride = sizeof *tensors,
        .slot_count = slot_count,
        .fixed_slot_count = fixed_count,
        .scalar_count = prepared->plan->graph->scalar_count,
        .nodes = nodes,
        .tensors = tensors,
        .fixed_slots = launch->slots,
        .name = step->name,
        .retired = retired_for(build->attempt, index),
        .out_rejected = build->attempt->feedback->rejected_ops + step->first_op,
        .private_bytes = step->private_bytes,
    };
    ty_driver *driver = launch->lane->pool->driver;
    ty_status status = ty_driver_prepare(driver, &partition, &launch->executable, error);
    launch->prepared = status == TY_OK;
    return ty_preparation_note(build->attempt, driver->device, status);
}

static uint32_t member_at(const ty_plan *plan, const ty_step *first, uint32_t storage) {
    uint32_t member = 0;
    while (first[member].place != plan->storages[storage].place) {
        member++;
    }
    return member;
}

/* The other members share what the first one has. */
static bool prepare_exchange(ty_prepared *prepared, uint32_t index) {
    const ty_plan *plan = prepared->plan;
    const ty_step *first = &plan->steps[index];
    ty_arena *arena = &prepared->arena;
    ty_prepared_exchange made = {
        .copies = ty_arena_allocate(arena, first->copy_count, sizeof *made.copies),
        .queues = ty_arena_allocate(arena, first->member_count, sizeof(ty_queue *)),
        .streams = ty_arena_allocate(arena, first->member_count, sizeof(ty_stream *)),
        .tickets = ty_arena_allocate(arena, first->member_count, sizeof *made.tickets),
    };
    ty_prepared_exchange *exchange = ty_arena_copy(arena, &made, 1, sizeof made);
    if (made.copies == NULL || made.queues == NULL || made.streams == NULL ||
        made.tickets == NULL || exchange == NULL) {
        return false;
    }
    for (uint32_t i = 0; i < first->copy_count; i++) {
        const ty_planned_copy *copy = &plan->copies[first->first_copy + i];
        made.copies[i].source_member = member_at(plan, first, copy->source);
        made.copies[i].target_member = member_at(plan, first, copy->target);
        made.copies[i].bytes = copy->bytes;
    }
    ty_prepared_step *members = &prepared->steps[index];
    for (uint32_t i = 0; i < first->member_count; i++) {
        members[i].exchange = exchange;
        members[i].locations = members[0].locations;
        members[i].uses_inputs = members[0].uses_inputs;
        members[i].uses_outputs = members[0].uses_outputs;
    }
    return true;
}

static ty_status prepare_copies(builder *build, uint32_t index, ty_error *error) {
    ty_prepared *prepared = build->attempt->prepared;
    const ty_step *step = &prepared->plan->steps[index];
    if (step->member > 0) {
        return TY_OK;
    }
    ty_location *ends = ty_arena_allocate(&build->arena, step->copy_count, 2 * sizeof *ends);
    for (size_t i = 0; i < step->copy_count && ends != NULL; i++) {
        const ty_planned_copy *copy = &prepared->plan->copies[step->first_copy + i];
        ends[2 * i] = ty_preparation_locate(build->attempt, copy->source);
        ends[2 * i].address.offset += copy->source_offset;
        ends[2 * i + 1] = ty_preparation_locate(build->attempt, copy->target);
        ends[2 * i + 1].address.offset += copy->target_offset;
    }
    bool made = ends != NULL &&
                keep_locations(prepared, &prepared->steps[index], ends, 2 * step->copy_count) &&
                (step->kind != TY_STEP_EXCHANGE || prepare_exchange(prepared, index));
    return made ? TY_OK : ty_preparation_out_of_memory(error);
}

ty_status ty_preparation_build_steps(ty_preparation *attempt, ty_error *error) {
    const ty_plan *plan = attempt->prepared->plan;
    builder build = {
        .attempt = attempt,
        .numbers = ty_arena_allocate(&attempt->arena, plan->storage_count, sizeof(uint32_t)),
        .storages = ty_arena_allocate(&attempt->arena, plan->storage_count, sizeof(uint32_t)),
    };
    if (build.numbers == NULL || build.storages == NULL) {
        return ty_preparation_out_of_memory(error);
    }
    /* Going on past a rejection collects them all for one more round of planning. */
    ty_status result = TY_OK;
    for (uint32_t i = 0; i < plan->step_count && (result == TY_OK || result == TY_UNSUPPORTED);
         i++) {
        ty_status status = plan->steps[i].kind == TY_STEP_LAUNCH ? prepare_launch(&build, i, error)
                                                                 : prepare_copies(&build, i, error);
        if (status == TY_OK && result == TY_OK) {
            status = ty_watch_report(&attempt->session->executor.watch, TY_STAGE_PREPARING, i + 1,
                                     plan->step_count, error);
        }
        result = status != TY_OK ? status : result;
        while (build.tensor_count != 0) {
            build.numbers[build.storages[--build.tensor_count]] = 0;
        }
        ty_arena_release(&build.arena);
    }
    return result;
}
