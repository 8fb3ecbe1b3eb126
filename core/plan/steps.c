/* Joining ops into submissions. A partition runs on until another stream must wait for it, or it
   for another stream, or it would take long enough to trip a watchdog or delay a cancel. */
#include "plan/hazards.h"

static uint32_t add_step(ty_attempt *attempt, const ty_work_op *op) {
    ty_plan *plan = &attempt->plan;
    const ty_work_op *copies = NULL;
    uint32_t copy_count = ty_transfers_of(op, &copies);
    for (const ty_work_op *copy = copies; copy < copies + copy_count; copy++) {
        *TY_PUSH(&attempt->keep, plan->copies, plan->copy_count) =
            (ty_planned_copy){copy->uses[TY_SOURCE], copy->uses[TY_TARGET], copy->source_offset,
                              copy->target_offset, copy->bytes};
    }
    copy_count = op->exchange != NULL ? op->exchange->copy_count : copy_count;
    *TY_PUSH(&attempt->keep, plan->steps, plan->step_count) = (ty_step){
        .kind = op->kind,
        .place = op->place,
        .stream = op->stream,
        .name =
            op->node != NULL ? op->node->name : attempt->storages[op->uses[TY_SOURCE]].public.name,
        .first_copy = plan->copy_count - copy_count,
        .copy_count = copy_count,
        .bytes = op->bytes,
        .member = op->member,
        .member_count = op->exchange != NULL ? op->exchange->member_count : 0,
    };
    attempt->figures[op->place].partitions += op->node != NULL;
    return plan->step_count - 1;
}

/* Returns each op's step. */
static uint32_t *join_ops(ty_attempt *attempt, const ty_hazards *hazards) {
    uint32_t *steps = TY_NEW(&attempt->work, uint32_t, attempt->op_count);
    /* By lane: its last step, plus one; 0 if its next op starts a new one. */
    uint32_t *open = TY_NEW(&attempt->work, uint32_t, hazards->lane_count);
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        const ty_work_op *op = &attempt->ops[i];
        uint32_t *lane = &open[hazards->lanes[i]];
        uint32_t wait_count = hazards->first[i + 1] - hazards->first[i];
        double longest = attempt->planner->sites[op->place].traits.max_submission;
        if (*lane == 0 || op->node == NULL || wait_count > 0 ||
            (longest > 0 && attempt->plan.steps[*lane - 1].seconds + op->seconds > longest)) {
            *lane = add_step(attempt, op) + 1;
            uint32_t *waits = wait_count > 0 ? TY_NEW(&attempt->keep, uint32_t, wait_count) : NULL;
            for (uint32_t k = 0; k < wait_count; k++) {
                waits[k] = steps[hazards->waits[hazards->first[i] + k]];
            }
            attempt->plan.steps[*lane - 1].waits = waits;
            attempt->plan.steps[*lane - 1].wait_count = wait_count;
        }
        steps[i] = *lane - 1;
        attempt->plan.steps[steps[i]].op_count += op->node != NULL;
        attempt->plan.steps[steps[i]].seconds += op->seconds;
        attempt->plan.steps[steps[i]].private_bytes += op->private_bytes;
        if (op->node == NULL || hazards->awaited[i]) {
            *lane = 0;
        }
    }
    return steps;
}

static ty_planned_op planned_op(const ty_work_op *op) {
    uint32_t operand_count = op->node->input_count + op->node->output_count;
    for (uint32_t k = 0; k < operand_count; k++) {
        ty_edit_operands(op->node)[k].tensor = op->uses[k];
    }
    uint32_t scratch = op->use_count > operand_count ? op->uses[operand_count] : TY_NONE;
    return (ty_planned_op){op->node, scratch, op->origin};
}

static void list_ops(ty_attempt *attempt, const uint32_t *steps) {
    ty_plan *plan = &attempt->plan;
    for (uint32_t i = 0; i < plan->step_count; i++) {
        plan->steps[i].first_op = plan->op_count;
        plan->op_count += plan->steps[i].op_count;
        plan->steps[i].op_count = 0;
    }
    plan->ops = TY_NEW(&attempt->keep, ty_planned_op, plan->op_count);
    uint32_t *user = TY_NEW(&attempt->work, uint32_t, attempt->storage_count);
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        ty_work_op *op = &attempt->ops[i];
        ty_step *step = &plan->steps[steps[i]];
        if (op->node != NULL) {
            plan->ops[step->first_op + step->op_count++] = planned_op(op);
        }
        for (uint32_t k = 0; k < op->use_count; k++) {
            uint32_t number = op->uses[k];
            ty_storage *storage = &attempt->storages[number].public;
            storage->internal = user[number] == 0
                                    ? storage->kind == TY_STORAGE_ARENA
                                    : storage->internal && user[number] == steps[i] + 1;
            user[number] = steps[i] + 1;
        }
    }
}

typedef struct entrance {
    uint32_t step;
    uint32_t lane;
    uint32_t domain;
} entrance;

/* A stream's first step in a place's memory waits for the other streams' last steps there in the
   run before. So one run can start on the first device of a layer split while another ends on the
   last. */
static void order_runs(ty_attempt *attempt, const ty_hazards *hazards, const uint32_t *steps) {
    ty_arena *arena = &attempt->work;
    uint32_t places = attempt->planner->site_count;
    ty_marks *domains = TY_NEW(arena, ty_marks, places + attempt->storage_count);
    entrance *entrances = NULL;
    uint32_t entrance_count = 0;
    for (uint32_t i = 0; i < attempt->op_count; i++) {
        ty_work_op *op = &attempt->ops[i];
        for (uint32_t k = 0; k < op->use_count; k++) {
            uint32_t number = op->uses[k];
            const ty_storage *storage = &attempt->storages[number].public;
            bool alone = storage->place == TY_HOST && attempt->host_is_unshared;
            uint32_t domain = alone ? places + number : storage->place;
            if ((storage->kind == TY_STORAGE_ARENA || storage->kind == TY_STORAGE_STATE) &&
                ty_mark(arena, &domains[domain], hazards->lanes[i], steps[i])) {
                *TY_PUSH(arena, entrances, entrance_count) =
                    (entrance){steps[i], hazards->lanes[i], domain};
            }
        }
    }
    ty_marks *needs = TY_NEW(arena, ty_marks, attempt->plan.step_count);
    for (uint32_t i = 0; i < entrance_count; i++) {
        const ty_marks *users = &domains[entrances[i].domain];
        for (uint32_t k = 0; k < users->count; k++) {
            if (users->items[k].lane != entrances[i].lane) {
                ty_mark(arena, &needs[entrances[i].step], users->items[k].lane,
                        users->items[k].latest);
            }
        }
    }
    for (uint32_t i = 0; i < attempt->plan.step_count; i++) {
        if (needs[i].count > 0) {
            uint32_t *waits = TY_NEW(&attempt->keep, uint32_t, needs[i].count);
            for (uint32_t k = 0; k < needs[i].count; k++) {
                waits[k] = needs[i].items[k].latest;
            }
            attempt->plan.steps[i].previous_waits = waits;
            attempt->plan.steps[i].previous_wait_count = needs[i].count;
        }
    }
}

void ty_make_steps(ty_attempt *attempt) {
    ty_hazards hazards = ty_find_hazards(attempt);
    uint32_t *steps = join_ops(attempt, &hazards);
    list_ops(attempt, steps);
    if (hazards.lane_count > 1) {
        order_runs(attempt, &hazards, steps);
    }
}
