/* Where state lies. It is written in place, so its shards are settled once, for all of a session's
   plans, and every update runs on the devices that hold them. */
#include "plan/lower.h"

void ty_adopt_layout(ty_attempt *attempt, uint32_t tensor, const ty_layout *layout) {
    static const ty_shard host_shard = {0};
    static const ty_layout on_host = {.shard_count = 1, .shards = &host_shard};
    layout = layout != NULL ? layout : &on_host;
    const ty_flat_tensor *flat = &attempt->planner->graph->tensors[tensor];
    ty_work_tensor *work = &attempt->tensors[tensor];
    ty_storage_kind kind = flat->kind == TY_FLAT_INPUT    ? TY_STORAGE_INPUT
                           : flat->kind == TY_FLAT_OUTPUT ? TY_STORAGE_OUTPUT
                                                          : TY_STORAGE_STATE;
    work->pieces = TY_NEW(&attempt->work, ty_piece, layout->shard_count);
    work->piece_count = 0;
    for (uint32_t i = 0; i < layout->shard_count; i++) {
        const ty_shard *shard = &layout->shards[i];
        ty_operand window = ty_operand_dense(flat->dtype, flat->rank, flat->shape);
        if (layout->shard_count > 1) {
            window.shape[layout->axis] = shard->end - shard->begin;
            window.offset = shard->begin * window.strides[layout->axis];
        }
        if (ty_operand_elements(&window) == 0) {
            continue;
        }
        ty_piece *piece = &work->pieces[work->piece_count++];
        ty_box_of_window(&window, flat->elements, &attempt->work, &piece->box);
        piece->place = ty_place_of(attempt->planner, shard->device);
        piece->storage = ty_add_storage(attempt, flat->name, piece->place,
                                        ty_bytes(flat->dtype, piece->box.elements));
        ty_storage *storage = &attempt->storages[piece->storage].public;
        /* A strided tensor is copied to or from a dense one: see strided.c. */
        storage->kind = layout->window == NULL ? kind : TY_STORAGE_ARENA;
        storage->index = flat->index;
        storage->shard = i;
    }
    if (kind == TY_STORAGE_STATE) {
        ty_layout kept = *layout;
        kept.shards =
            ty_arena_copy(&attempt->keep, layout->shards, layout->shard_count, sizeof(ty_shard));
        *TY_PUSH(&attempt->keep, attempt->plan.states, attempt->plan.state_count) =
            (ty_planned_state){tensor, kept};
    }
}

/* The axes along which the graph's updates write, which shards must leave whole. */
static uint32_t update_axes(const ty_planner *planner, uint32_t tensor) {
    const ty_usage *usage = &planner->usages[tensor];
    uint32_t axes = 0;
    for (uint32_t i = usage->first_writer; i != TY_NONE && i <= usage->last_writer; i++) {
        const ty_node *node = &planner->graph->nodes[i];
        if (node->op == TY_OP_UPDATE && ty_node_output(node, 0)->tensor == tensor) {
            axes |= 1U << node->attributes.update.axis;
        }
    }
    return axes;
}

/* Cuts the ranges of one axis further, until each fits its device. False if a slice does not. */
static bool make_layout(ty_attempt *attempt, const ty_flat_tensor *flat, uint32_t axis,
                        const ty_ranges *ranges, ty_layout *out_layout) {
    ty_shard *shards = NULL;
    uint32_t count = 0;
    uint64_t slice = ty_bytes(flat->dtype, flat->elements / flat->shape[axis]);
    for (uint32_t i = 0; i < ranges->count; i++) {
        const ty_range *range = &ranges->items[i];
        const ty_site *site = &attempt->planner->sites[range->place];
        int64_t longest = (int64_t)TY_MIN(site->piece_limit / slice, (uint64_t)flat->shape[axis]);
        if (longest == 0) {
            return false;
        }
        for (int64_t begin = range->begin; begin < range->end; begin += longest) {
            *TY_PUSH(&attempt->work, shards, count) =
                (ty_shard){begin, TY_MIN(begin + longest, range->end), site->device};
        }
    }
    *out_layout = (ty_layout){axis, count, shards, NULL};
    return true;
}

/* Under `tensor`, state lies as the values written to it do, or else by its outermost axis that can
 * be shared: for a cache, its heads. */
static bool shard_state(ty_lowering *lowering, const ty_node *update, const ty_flat_tensor *flat,
                        uint32_t whole_axes, ty_layout *out_layout) {
    ty_group group = ty_group_for(lowering);
    ty_split_axis split;
    ty_ranges ranges = ty_follow_inputs(lowering, update, &split);
    if (ty_all_in_group(&group, &ranges) && (whole_axes >> split.operand_axis[1] & 1) == 0) {
        return make_layout(lowering->attempt, flat, (uint32_t)split.operand_axis[1], &ranges,
                           out_layout);
    }
    for (uint32_t axis = 0; group.count > 1 && axis + 1 < flat->rank; axis++) {
        if ((whole_axes >> axis & 1) == 0 && ty_output_split_axis(update, axis, &split)) {
            ranges = (ty_ranges){0};
            ty_share_out(&lowering->attempt->work, &group, &(ty_range){0, split.extent, 0}, 1,
                         &ranges);
            return make_layout(lowering->attempt, flat, axis, &ranges, out_layout);
        }
    }
    return false;
}

static void settle(ty_lowering *lowering, const ty_node *node, uint32_t tensor) {
    ty_attempt *attempt = lowering->attempt;
    const ty_planner *planner = lowering->planner;
    const ty_flat_tensor *flat = &planner->graph->tensors[tensor];
    uint32_t writer = planner->usages[tensor].first_writer;
    uint32_t place = writer != TY_NONE ? attempt->placement->owners[writer] : lowering->place;
    const ty_site *site = &planner->sites[place];
    uint32_t whole_axes = update_axes(planner, tensor);
    uint64_t bytes = ty_bytes(flat->dtype, flat->elements);

    ty_layout layout = {0, 1, &(ty_shard){.device = site->device}, NULL};
    bool shards = attempt->placement->rung->strategy == TY_STRATEGY_TENSOR &&
                  node->op == TY_OP_UPDATE && ty_node_output(node, 0)->tensor == tensor;
    bool settled = (shards && shard_state(lowering, node, flat, whole_axes, &layout)) ||
                   bytes <= site->piece_limit;
    for (uint32_t axis = 0; !settled && axis < flat->rank; axis++) {
        ty_ranges all = {&(ty_range){0, flat->shape[axis], place}, 1};
        settled = (whole_axes >> axis & 1) == 0 && make_layout(attempt, flat, axis, &all, &layout);
    }
    if (!settled) {
        ty_refuse(lowering, "the %s of state %s cannot be cut into buffers of %s, which %s allows",
                  ty_bytes_text(bytes).text, flat->name, ty_bytes_text(site->piece_limit).text,
                  site->name);
        ty_abandon_node(attempt, writer != TY_NONE ? writer : lowering->origin, place,
                        lowering->refusal);
    }
    ty_adopt_layout(attempt, tensor, &layout);
}

void ty_settle_state(ty_lowering *lowering, const ty_node *node) {
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        if (ty_is_state(lowering->planner, operand) &&
            lowering->attempt->tensors[operand->tensor].piece_count == 0) {
            settle(lowering, node, operand->tensor);
        }
    }
}

bool ty_lower_update(ty_lowering *lowering, const ty_node *node) {
    const ty_attempt *attempt = lowering->attempt;
    uint32_t tensor = ty_node_output(node, 0)->tensor;
    const ty_work_tensor *state = &attempt->tensors[tensor];
    if (state->piece_count == 1) {
        lowering->place = state->pieces[0].place;
        return ty_lower(lowering, node);
    }
    const ty_planned_state *planned = attempt->plan.states;
    while (planned->tensor != tensor) {
        planned++;
    }
    ty_layout layout = planned->layout;
    ty_split_axis split;
    if (!ty_output_split_axis(node, layout.axis, &split)) {
        ty_abandon(lowering->attempt,
                   "%s writes along axis %u of %s, which lies in %u shards there", node->name,
                   layout.axis, state->name, layout.shard_count);
    }
    ty_note_remedy(lowering, "sharded as its state is, along axis %u", layout.axis);
    for (uint32_t i = 0; i < layout.shard_count; i++) {
        const ty_shard *shard = &layout.shards[i];
        ty_range range = {shard->begin, shard->end, ty_place_of(lowering->planner, shard->device)};
        if (!ty_lower_range(lowering, node, &split, &range)) {
            return false;
        }
    }
    return true;
}
