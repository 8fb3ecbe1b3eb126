/* Copies and transfers. A link carries only consecutive bytes, so a strided window is packed on one
   side and spread out on the other. */
#include "plan/realise.h"

#include <stdlib.h>

typedef struct motion {
    ty_realiser *realiser;
    const ty_work_tensor *tensor;
    uint32_t tensor_number;
} motion;

static ty_work_op *add_op(ty_realiser *realiser, const ty_work_op *op) {
    ty_attempt *attempt = realiser->attempt;
    ty_work_op *added = TY_PUSH(&attempt->work, attempt->ops, attempt->op_count);
    *added = *op;
    added->lazy = realiser->lazy;
    return added;
}

ty_work_op *ty_add_node_op(ty_realiser *realiser, ty_node *node, uint32_t place,
                           const ty_support *support) {
    ty_attempt *attempt = realiser->attempt;
    const ty_site *site = &realiser->planner->sites[place];
    ty_work_op op = {
        .kind = TY_STEP_LAUNCH,
        .place = place,
        .origin = realiser->origin,
        .node = node,
        .read_count = node->input_count,
        .use_count = node->input_count + node->output_count + (support->scratch_bytes > 0),
        .seconds = ty_node_seconds(site, node, support),
        .private_bytes = support->private_bytes,
    };
    if (support->scratch_bytes > site->block_limit) {
        ty_abandon_node(attempt, realiser->origin, place, "its scratch exceeds max_allocation");
    }
    op.uses = TY_NEW(&attempt->work, uint32_t, op.use_count);
    if (support->scratch_bytes > 0) {
        op.uses[op.use_count - 1] =
            ty_add_storage(attempt, "scratch", place, support->scratch_bytes);
    }
    uint64_t *largest = &attempt->figures[place].largest_binding;
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        op.uses[i] = operand->tensor;
        uint64_t span = operand->packing != 0 ? attempt->storages[operand->tensor].public.bytes
                                              : ty_operand_span(operand);
        *largest = TY_MAX(*largest, span);
    }
    return add_op(realiser, &op);
}

/* The axis that adds most to the span of either side. */
static uint32_t widest_axis(const ty_job *job) {
    uint32_t widest = 0;
    int64_t most = -1;
    for (uint32_t axis = 0; axis < job->rank; axis++) {
        int64_t stride = TY_MAX(llabs(job->from.strides[axis]), llabs(job->to.strides[axis]));
        if (stride * (job->shape[axis] - 1) > most) {
            most = stride * (job->shape[axis] - 1);
            widest = axis;
        }
    }
    return widest;
}

static void copy_locally(const motion *move, uint32_t source, uint32_t target, const ty_job *job,
                         bool sends) {
    ty_realiser *realiser = move->realiser;
    uint32_t place = ty_storage_place(realiser, target);
    place = place != TY_HOST ? place : ty_storage_place(realiser, source);
    const ty_site *site = &realiser->planner->sites[place];
    ty_operand operands[2] = {ty_job_operand(job, &job->from, move->tensor->dtype),
                              ty_job_operand(job, &job->to, move->tensor->dtype)};
    if (TY_MAX(ty_operand_span(&operands[0]), ty_operand_span(&operands[1])) >
            site->traits.max_binding &&
        ty_job_elements(job) > 1) {
        uint32_t axis = widest_axis(job);
        ty_job front = ty_job_range(job, axis, 0, job->shape[axis] / 2);
        ty_job back = ty_job_range(job, axis, job->shape[axis] / 2, job->shape[axis]);
        copy_locally(move, source, target, &front, sends);
        copy_locally(move, source, target, &back, sends);
        return;
    }
    operands[0].tensor = source;
    operands[1].tensor = target;
    ty_arena *keep = &realiser->attempt->keep;
    ty_node *node = TY_NEW(keep, ty_node, 1);
    *node = (ty_node){
        .struct_size = sizeof *node,
        .op = TY_OP_COPY,
        .name = move->tensor->name,
        .input_count = 1,
        .output_count = 1,
        .operand_stride = sizeof(ty_operand),
        .operands = ty_arena_copy(keep, operands, 2, sizeof(ty_operand)),
    };
    ty_support support;
    if (!ty_ask(site, node, &support)) {
        char *reason = ty_arena_printf(&realiser->attempt->work, "%s declines to copy %s (%s)",
                                       site->name, move->tensor->name, support.reason);
        ty_abandon_node(realiser->attempt, realiser->origin, place, reason);
    }
    ty_add_node_op(realiser, node, place, &support)->sends = sends;
}

/* 1 + the entry of the plan's transfers that this belongs to; 0 if it has none. */
static uint32_t report_entry(const motion *move, uint32_t from, uint32_t to) {
    ty_realiser *realiser = move->realiser;
    ty_attempt *attempt = realiser->attempt;
    ty_plan *plan = &attempt->plan;
    if (from == TY_HOST || to == TY_HOST) {
        return 0;
    }
    /* Each version of state is a tensor of its own. */
    uint64_t version = move->tensor->kind == TY_FLAT_STATE ? move->tensor->written : 0;
    ty_key key = ty_key_of_pair(version << 32 | move->tensor_number, (uint64_t)from << 32 | to);
    ty_table *numbers = &realiser->trades[move->tensor_number].transfers;
    uint32_t number = ty_table_find(numbers, key);
    if (number == TY_NONE) {
        number = plan->summary.transfer_count;
        ty_table_set(numbers, &attempt->work, key, number);
        *TY_PUSH(&attempt->keep, plan->transfers, plan->summary.transfer_count) =
            (ty_plan_transfer){
                .struct_size = sizeof(ty_plan_transfer),
                .peer = ty_are_peers(realiser->planner, from, to),
                .tensor = version == 0 ? move->tensor->name
                                       : ty_arena_printf(&attempt->keep, "%s@%u",
                                                         move->tensor->name, move->tensor->written),
                .from = realiser->planner->sites[from].name,
                .to = realiser->planner->sites[to].name,
                .tensor_bytes = ty_bytes(move->tensor->dtype, move->tensor->elements),
            };
    }
    return number + 1;
}

static ty_work_op *add_transfer(ty_realiser *realiser, uint32_t source, uint64_t source_offset,
                                uint32_t target, uint64_t target_offset, uint64_t bytes) {
    ty_work_op op = ty_transfer_op(realiser->attempt, source, target, bytes, realiser->origin);
    op.source_offset = source_offset;
    op.target_offset = target_offset;
    op.sends = op.kind != TY_STEP_UPLOAD;
    return add_op(realiser, &op);
}

static void transfer(const motion *move, uint32_t source, int64_t source_element, uint32_t target,
                     int64_t target_element, int64_t elements) {
    ty_realiser *realiser = move->realiser;
    uint32_t from = ty_storage_place(realiser, source);
    uint32_t to = ty_storage_place(realiser, target);
    uint64_t source_offset = ty_bytes(move->tensor->dtype, source_element);
    uint64_t bytes = ty_bytes(move->tensor->dtype, elements);
    uint32_t entry = report_entry(move, from, to);
    if (ty_space_of(realiser, from) != TY_HOST && ty_space_of(realiser, to) != TY_HOST &&
        !ty_are_peers(realiser->planner, from, to)) {
        ty_key key = ty_key_of_pair((uint64_t)move->tensor->written << 32 | source, source_offset);
        ty_key_add(&key, bytes);
        uint32_t bridge = ty_table_find(&realiser->bridged, key);
        if (bridge == TY_NONE) {
            bridge = ty_add_storage(realiser->attempt, move->tensor->name, TY_HOST, bytes);
            ty_table_set(&realiser->bridged, &realiser->attempt->work, key, bridge);
            add_transfer(realiser, source, source_offset, bridge, 0, bytes);
        }
        source = bridge;
        source_offset = 0;
    }
    add_transfer(realiser, source, source_offset, target,
                 ty_bytes(move->tensor->dtype, target_element), bytes)
        ->report_entry = entry;
}

static uint64_t staging_limit(const ty_realiser *realiser, uint32_t place) {
    return TY_MIN(realiser->planner->sites[place].piece_limit,
                  realiser->attempt->squeezes[place].activation_limit);
}

static void move_across(const motion *move, uint32_t source, uint32_t target, const ty_job *whole) {
    ty_realiser *realiser = move->realiser;
    ty_job job = ty_job_simplify(whole);
    uint32_t from = ty_storage_place(realiser, source);
    uint32_t to = ty_storage_place(realiser, target);
    bool packs = !ty_job_side_is_packed(&job, &job.from);
    bool spreads = !ty_job_side_is_packed(&job, &job.to);
    int64_t elements = ty_job_elements(&job);
    uint64_t bytes = ty_bytes(move->tensor->dtype, elements);
    if (elements > 1 && ((packs && bytes > staging_limit(realiser, from)) ||
                         (spreads && bytes > staging_limit(realiser, to)))) {
        ty_job front = ty_job_range(&job, 0, 0, job.shape[0] / 2);
        ty_job back = ty_job_range(&job, 0, job.shape[0] / 2, job.shape[0]);
        move_across(move, source, target, &front);
        move_across(move, source, target, &back);
        return;
    }

    ty_job packing = job;
    packing.to = ty_job_packed_side(&job);
    ty_job spreading = job;
    spreading.from = packing.to;
    uint32_t departure = source;
    if (packs) {
        departure = ty_add_storage(realiser->attempt, move->tensor->name, from, bytes);
        copy_locally(move, source, departure, &packing, true);
    }
    uint32_t arrival =
        spreads ? ty_add_storage(realiser->attempt, move->tensor->name, to, bytes) : target;
    transfer(move, departure, packs ? 0 : job.from.offset, arrival, spreads ? 0 : job.to.offset,
             elements);
    if (spreads) {
        copy_locally(move, arrival, target, &spreading, false);
    }
}

void ty_move(ty_realiser *realiser, uint32_t tensor, uint32_t source, uint32_t target,
             const ty_job *job) {
    motion move = {realiser, &realiser->attempt->tensors[tensor], tensor};
    if (ty_space_of(realiser, ty_storage_place(realiser, source)) ==
        ty_space_of(realiser, ty_storage_place(realiser, target))) {
        ty_job simple = ty_job_simplify(job);
        copy_locally(&move, source, target, &simple, false);
    } else {
        move_across(&move, source, target, job);
    }
}
