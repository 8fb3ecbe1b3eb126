/* Giving each part its storage. A tensor is one storage, which its writers share, unless it is too
   large for that or its writers are in different memories. */
#include "plan/realise.h"

#include "plan/lower.h"

/* Finds the piece in the writer's memory that holds the window, and makes it a window on that. */
static bool write_in_place(const ty_realiser *realiser, const ty_work_tensor *tensor,
                           uint32_t place, ty_operand *operand) {
    for (uint32_t i = 0; i < tensor->piece_count; i++) {
        const ty_piece *piece = &tensor->pieces[i];
        ty_operand window = *operand;
        if (ty_space_of(realiser, piece->place) == ty_space_of(realiser, place) &&
            ty_box_enter(&piece->box, &window) &&
            ty_operand_span(&window) <= realiser->planner->sites[place].traits.max_binding) {
            *operand = window;
            operand->tensor = piece->storage;
            return true;
        }
    }
    return false;
}

/* Returns, for each output, the caller's shards as a tensor. An output whose every writer can reach
   its shard becomes that tensor. */
static ty_work_tensor *bind_outputs(ty_realiser *realiser) {
    ty_attempt *attempt = realiser->attempt;
    const ty_flat_graph *graph = realiser->planner->graph;
    ty_work_tensor *bound = TY_NEW(&attempt->work, ty_work_tensor, graph->output_count);
    for (uint32_t i = 0; i < graph->output_count; i++) {
        ty_work_tensor *tensor = &attempt->tensors[graph->input_count + i];
        ty_work_tensor written = *tensor;
        ty_adopt_layout(attempt, graph->input_count + i,
                        ty_layout_of(realiser->planner, graph->input_count + i));
        bound[i] = *tensor;
        bound[i].direct = true;
        *tensor = written;
    }
    for (uint32_t i = 0; i < attempt->part_count; i++) {
        const ty_part *part = &attempt->parts[i];
        for (uint32_t k = 0; k < part->node->output_count; k++) {
            ty_operand window = *ty_node_output(part->node, k);
            if (attempt->tensors[window.tensor].kind == TY_FLAT_OUTPUT) {
                ty_work_tensor *shards = &bound[window.tensor - graph->input_count];
                shards->direct &= write_in_place(realiser, shards, part->place, &window);
            }
        }
    }
    for (uint32_t i = 0; i < graph->output_count; i++) {
        ty_work_tensor *tensor = &attempt->tensors[graph->input_count + i];
        if (bound[i].direct) {
            /* It is on its writer's device, as far as transfers are concerned. */
            for (uint32_t k = 0; k < bound[i].piece_count && tensor->piece_count > 0; k++) {
                ty_piece *shard = &bound[i].pieces[k];
                bool shared = ty_space_of(realiser, tensor->pieces[0].place) == TY_HOST;
                shard->place =
                    shard->place == TY_HOST && shared ? tensor->pieces[0].place : shard->place;
            }
            *tensor = bound[i];
        }
    }
    return bound;
}

static void choose_holding(ty_realiser *realiser, ty_work_tensor *tensor) {
    ty_attempt *attempt = realiser->attempt;
    bool written = tensor->kind == TY_FLAT_TEMPORARY || tensor->kind == TY_FLAT_OUTPUT;
    if (!written || tensor->direct || tensor->piece_count == 0) {
        return;
    }
    uint32_t place = tensor->pieces[0].place;
    const ty_site *site = &realiser->planner->sites[place];
    uint64_t bytes = ty_bytes(tensor->dtype, tensor->elements);
    uint64_t local_bytes = 0;
    for (uint32_t i = 0; i < tensor->piece_count; i++) {
        const ty_piece *piece = &tensor->pieces[i];
        tensor->in_pieces |= piece->place != place;
        local_bytes += piece->place == place ? ty_bytes(tensor->dtype, piece->box.elements) : 0;
    }
    uint64_t limit = TY_MIN(site->piece_limit, attempt->squeezes[place].activation_limit);
    tensor->writer_count = tensor->piece_count;
    tensor->too_large = local_bytes > limit && tensor->piece_count > 1;
    tensor->in_pieces |= tensor->too_large;
    attempt->figures[place].spanning_tensors += local_bytes > site->traits.max_allocation;
    if (!tensor->in_pieces) {
        tensor->pieces[0].box = (ty_box){.end = tensor->elements, .elements = tensor->elements};
        tensor->pieces[0].storage = ty_add_storage(attempt, tensor->name, place, bytes);
        tensor->piece_count = 1;
    }
}

static ty_operand place_output(ty_realiser *realiser, const ty_operand *window, uint32_t place) {
    ty_attempt *attempt = realiser->attempt;
    ty_work_tensor *tensor = &attempt->tensors[window->tensor];
    ty_operand operand = *window;
    if (tensor->in_pieces) {
        ty_piece *piece = &tensor->pieces[tensor->written];
        piece->storage = ty_add_storage(attempt, tensor->name, place,
                                        ty_bytes(tensor->dtype, piece->box.elements));
        operand = ty_window_held(window, false);
        operand.tensor = piece->storage;
    } else if (!write_in_place(realiser, tensor, place, &operand)) {
        ty_abandon_node(attempt, realiser->origin, place,
                        "it cannot write its result where that has to lie");
    }
    return operand;
}

typedef struct delivery {
    ty_realiser *realiser;
    uint32_t tensor;
    const ty_piece *piece;
    uint32_t target;
} delivery;

static void deliver_job(void *user, const ty_job *reversed) {
    const delivery *to_caller = user;
    ty_job job = ty_job_reverse(reversed);
    ty_fetch_into(to_caller->realiser, to_caller->tensor, to_caller->piece, to_caller->target,
                  &job);
}

/* Sends what a part has written of an output to the caller's shards: at once if it is a piece, and
   otherwise all together after the last part. */
static void deliver(ty_realiser *realiser, const ty_work_tensor *shards, const ty_operand *window,
                    const ty_operand *written) {
    const ty_work_tensor *tensor = &realiser->attempt->tensors[window->tensor];
    ty_job reversed = ty_job_between(window, written);
    if (!tensor->in_pieces) {
        if (tensor->written < tensor->writer_count) {
            return;
        }
        reversed = (ty_job){1, {tensor->elements}, {0, {1}}, {0, {1}}};
    }
    realiser->lazy = false;
    delivery to_caller = {realiser, window->tensor,
                          &tensor->pieces[tensor->in_pieces ? tensor->written - 1 : 0], 0};
    for (uint32_t i = 0; i < shards->piece_count; i++) {
        to_caller.target = shards->pieces[i].storage;
        ty_box_clip(&shards->pieces[i].box, &reversed, deliver_job, &to_caller);
    }
}

/* A part whose result is an intermediate of chunks waits until something needs it. */
static bool is_lazy(const ty_realiser *realiser, const ty_part *part, const ty_operand *output) {
    const ty_attempt *attempt = realiser->attempt;
    bool inner = output->tensor >= realiser->planner->graph->tensor_count;
    return attempt->tensors[output->tensor].too_large ||
           (inner && attempt->outcomes[part->origin].chunks > 1);
}

/* Puts the part's node on storage, leaving constants as they would be held, and asks its device. */
static bool bind(ty_realiser *realiser, const ty_part *part, const ty_operand *windows,
                 const ty_operand *outputs, bool dense, ty_support *support) {
    ty_node *node = part->node;
    ty_operand *operands = ty_edit_operands(node);
    const ty_site *site = &realiser->planner->sites[part->place];
    for (uint32_t i = 0; dense && i < node->input_count + node->output_count; i++) {
        if (ty_bytes(windows[i].dtype, ty_operand_elements(&windows[i])) > site->piece_limit &&
            !ty_dtype_is_quantised(windows[i].dtype)) {
            return false;
        }
    }
    realiser->lazy = true;
    for (uint32_t i = 0; i < node->input_count; i++) {
        operands[i] = ty_is_constant(&windows[i])
                          ? ty_window_held(&windows[i], dense)
                          : ty_fetch(realiser, &windows[i], part->place, dense);
    }
    for (uint32_t i = 0; i < node->output_count; i++) {
        ty_operand *output = &operands[node->input_count + i];
        *output = outputs[i];
        if (dense && !ty_operand_is_dense(output)) {
            *output = ty_window_held(output, true);
            output->tensor =
                ty_add_storage(realiser->attempt, node->name, part->place, ty_operand_span(output));
        }
    }
    return ty_ask(site, node, support);
}

static void realise_part(ty_realiser *realiser, const ty_part *part, const ty_work_tensor *bound) {
    ty_attempt *attempt = realiser->attempt;
    ty_node *node = part->node;
    ty_operand *operands = ty_edit_operands(node);
    ty_operand windows[TY_MAX_INPUTS + TY_MAX_OUTPUTS];
    ty_operand outputs[TY_MAX_OUTPUTS] = {0};
    memcpy(windows, operands, (node->input_count + node->output_count) * sizeof windows[0]);
    const ty_operand *written = &windows[node->input_count];
    realiser->origin = part->origin;
    for (uint32_t i = 0; i < node->output_count; i++) {
        outputs[i] = place_output(realiser, &written[i], part->place);
    }

    ty_support support = {.struct_size = sizeof support};
    if ((part->dense || !bind(realiser, part, windows, outputs, false, &support)) &&
        !bind(realiser, part, windows, outputs, true, &support)) {
        const char *device = realiser->planner->sites[part->place].name;
        ty_abandon_node(attempt, part->origin, part->place,
                        ty_arena_printf(&attempt->work, "%s declines a part of it, a %s (%s)",
                                        device, ty_op_name(node->op), support.reason));
    }
    for (uint32_t i = 0; i < node->input_count; i++) {
        if (ty_is_constant(&windows[i])) {
            operands[i].tensor = ty_hold_weight(realiser, &windows[i], &operands[i],
                                                &support.packing[i], part->place);
            operands[i].packing = support.packing[i].layout;
        }
    }
    realiser->lazy = is_lazy(realiser, part, &written[0]);
    ty_add_node_op(realiser, node, part->place, &support);

    for (uint32_t i = 0; i < node->output_count; i++) {
        const ty_operand *result = &operands[node->input_count + i];
        if (result->tensor != outputs[i].tensor) {
            ty_job job = ty_job_between(result, &outputs[i]);
            ty_move(realiser, written[i].tensor, result->tensor, outputs[i].tensor, &job);
        }
        ty_work_tensor *tensor = &attempt->tensors[written[i].tensor];
        tensor->written++;
        if (tensor->kind == TY_FLAT_OUTPUT && !tensor->direct) {
            deliver(realiser, &bound[written[i].tensor - realiser->planner->graph->input_count],
                    &written[i], &outputs[i]);
        }
    }
}

void ty_realise(ty_attempt *attempt) {
    ty_realiser realiser = {.attempt = attempt,
                            .planner = attempt->planner,
                            .trades = TY_NEW(&attempt->work, ty_trade, attempt->tensor_count)};
    const ty_work_tensor *bound = bind_outputs(&realiser);
    for (uint32_t i = 0; i < attempt->tensor_count; i++) {
        choose_holding(&realiser, &attempt->tensors[i]);
    }
    ty_note_demands(&realiser);
    attempt->plan.weights = TY_NEW(&attempt->keep, ty_planned_weight, attempt->constant_uses);
    const ty_flat_graph *graph = attempt->planner->graph;
    for (uint32_t i = 0; i < graph->input_count && graph->node_count > 0; i++) {
        ty_copy_strided(&realiser, i, &attempt->tensors[i]);
    }
    for (uint32_t i = 0; i < attempt->part_count; i++) {
        ty_check_cancelled(attempt->planner);
        realise_part(&realiser, &attempt->parts[i], bound);
    }
    for (uint32_t i = 0; i < graph->output_count; i++) {
        ty_copy_strided(&realiser, graph->input_count + i, &bound[i]);
    }
    ty_group_weights(attempt);
}
