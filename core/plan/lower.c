/* The remedies for one node on one device, in order: keep, decompose, chunk. */
#include "plan/lower.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_DEPTH = 48, MAX_PARTS = 1 << 21, PARTIALS_AT_ONCE = 4 };
/* However few nodes a graph has, squeezing may cut it into this many parts. */
enum { SQUEEZED_PARTS = 1 << 16 };

bool ty_refuse(ty_lowering *lowering, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(lowering->refusal, sizeof lowering->refusal, format, arguments);
    va_end(arguments);
    return false;
}

void ty_note_remedy(ty_lowering *lowering, const char *format, ...) {
    ty_attempt *attempt = lowering->attempt;
    if (attempt == NULL) {
        return;
    }
    char text[400];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* One note of each kind is enough, and a note's first word is its kind. */
    const char **remedy = &attempt->outcomes[lowering->origin].remedy;
    char kind[16];
    (void)snprintf(kind, sizeof kind, "%.*s", (int)strcspn(text, " :"), text);
    if (*remedy == NULL) {
        *remedy = ty_arena_printf(&attempt->work, "%s", text);
    } else if (strstr(*remedy, kind) == NULL) {
        *remedy = ty_arena_printf(&attempt->work, "%s; %s", *remedy, text);
    }
}

ty_arena *ty_lowering_arena(ty_lowering *lowering) {
    return lowering->attempt != NULL ? &lowering->attempt->work : &lowering->planner->arena;
}

ty_operand ty_temporary_like(ty_lowering *lowering, const ty_operand *window, ty_dtype dtype) {
    ty_operand operand = ty_window_held(window, false);
    operand.dtype = dtype;
    operand.flags = 0;
    operand.tensor = TY_NONE;
    ty_attempt *attempt = lowering->attempt;
    if (attempt != NULL) {
        operand.tensor = attempt->tensor_count;
        *TY_PUSH(&attempt->work, attempt->tensors, attempt->tensor_count) = (ty_work_tensor){
            .name = ty_arena_printf(&attempt->keep, "%s#%u",
                                    lowering->planner->graph->nodes[lowering->origin].name,
                                    operand.tensor),
            .kind = TY_FLAT_TEMPORARY,
            .dtype = dtype,
            .elements = ty_window_elements(&operand),
        };
    }
    return operand;
}

ty_node *ty_copy_node(ty_arena *arena, const ty_node *node) {
    ty_node *copy = ty_arena_copy(arena, node, 1, sizeof *node);
    copy->operands = ty_arena_copy(arena, node->operands, node->input_count + node->output_count,
                                   sizeof(ty_operand));
    copy->program = NULL;
    if (node->program_length > 0) {
        copy->program =
            ty_arena_copy(arena, node->program, node->program_length, sizeof(ty_instruction));
    }
    return copy;
}

static void check_part_count(ty_attempt *attempt, uint32_t place) {
    const ty_site *site = &attempt->planner->sites[place];
    uint32_t nodes = attempt->planner->graph->node_count;
    if (attempt->part_count >= MAX_PARTS + nodes) {
        ty_abandon(attempt, "the limits of %s would cut the graph into over %d parts", site->name,
                   MAX_PARTS);
    }
    if (attempt->squeezes[place].activation_limit != TY_UNLIMITED &&
        attempt->part_count > SQUEEZED_PARTS &&
        attempt->part_count / TY_MOST_PARTS_PER_NODE >= nodes) {
        ty_abandon(attempt, "%s has %s, and fitting in that would cut the graph into over %u parts",
                   site->name, ty_bytes_text(site->budget).text, attempt->part_count);
    }
}

static bool add_part(ty_lowering *lowering, const ty_node *node, const ty_support *support,
                     bool dense) {
    const ty_site *site = &lowering->planner->sites[lowering->place];
    ty_attempt *attempt = lowering->attempt;
    if (attempt == NULL) {
        lowering->seconds += lowering->chunks * ty_node_seconds(site, node, support);
        return true;
    }
    check_part_count(attempt, lowering->place);
    ty_part *part = TY_PUSH(&attempt->work, attempt->parts, attempt->part_count);
    *part = (ty_part){ty_copy_node(&attempt->keep, node), lowering->place, lowering->origin, dense};
    part->node->name = lowering->planner->graph->nodes[lowering->origin].name;
    ty_outcome *outcome = &attempt->outcomes[lowering->origin];
    outcome->chunks = TY_MAX(outcome->chunks, lowering->chunks);
    for (uint32_t i = 0; i < node->input_count; i++) {
        attempt->constant_uses += ty_is_constant(ty_node_input(node, i));
    }

    for (uint32_t i = 0; i < node->output_count; i++) {
        const ty_operand *output = ty_node_output(node, i);
        ty_work_tensor *tensor = &attempt->tensors[output->tensor];
        if (tensor->kind == TY_FLAT_STATE) {
            continue;
        }
        ty_piece *piece = TY_PUSH(&attempt->work, tensor->pieces, tensor->piece_count);
        *piece = (ty_piece){.place = lowering->place, .storage = TY_NONE};
        if (!ty_box_of_window(output, tensor->elements, &attempt->work, &piece->box)) {
            ty_abandon(attempt, "%s writes a window of %s that is no box", node->name,
                       tensor->name);
        }
        tensor->unordered |= piece > tensor->pieces && (piece->box.begin < piece[-1].box.begin ||
                                                        piece->box.end < piece[-1].box.end);
    }
    return true;
}

static bool has_run_time_extent(const ty_node *node) {
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        if (ty_operand_is_dynamic(ty_node_operand(node, i))) {
            return true;
        }
    }
    return false;
}

static bool uses_scalars(const ty_node *node) {
    for (uint32_t i = 0; i < node->program_length; i++) {
        if (node->program[i].opcode == TY_EXPR_SCALAR) {
            return true;
        }
    }
    return has_run_time_extent(node) ||
           (node->op == TY_OP_UPDATE && node->attributes.update.scalar != 0);
}

static bool has_abilities(ty_lowering *lowering, const ty_node *node) {
    const ty_site *site = &lowering->planner->sites[lowering->place];
    if ((site->traits.flags & TY_DEVICE_SCALARS) == 0 && uses_scalars(node)) {
        return ty_refuse(lowering, "%s takes no run-time scalars", site->name);
    }
    if ((site->traits.flags & TY_DEVICE_STATE) == 0) {
        for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
            if (ty_is_state(lowering->planner, ty_node_operand(node, i))) {
                return ty_refuse(lowering, "%s takes no state", site->name);
            }
        }
    }
    return true;
}

/* Asks about the node with its constants as they would be held, and with `dense` all operands. */
static bool ask(const ty_lowering *lowering, const ty_node *node, bool dense, ty_support *support) {
    ty_operand operands[TY_MAX_INPUTS + TY_MAX_OUTPUTS];
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        operands[i] = dense || ty_is_constant(operand) ? ty_window_held(operand, dense) : *operand;
    }
    ty_node question = *node;
    question.operands = operands;
    return ty_ask(&lowering->planner->sites[lowering->place], &question, support);
}

static ty_status make_temporary(void *context, ty_operand *operand, ty_error *error) {
    (void)error;
    operand->tensor = ty_temporary_like(context, operand, operand->dtype).tensor;
    return TY_OK;
}

/* For asking whether a place could take something, with no effect on the attempt. */
static ty_lowering trial_on(const ty_lowering *lowering, uint32_t place) {
    return (ty_lowering){.planner = lowering->planner,
                         .origin = lowering->origin,
                         .place = place,
                         .chunks = 1,
                         .depth = lowering->depth};
}

static ty_status lower_emitted(void *context, const ty_node *node, ty_error *error) {
    (void)error;
    return ty_lower(context, node) ? TY_OK : TY_NO_PLAN;
}

uint32_t ty_place_for_helper(const ty_lowering *lowering, const ty_node *node) {
    const ty_planner *planner = lowering->planner;
    for (uint32_t i = 0; i < planner->site_count; i++) {
        uint32_t place = i == 0 ? lowering->place : i;
        ty_lowering trial = trial_on(lowering, place);
        if ((place <= planner->chosen_count || place == planner->fallback) &&
            ty_lower(&trial, node)) {
            return place;
        }
    }
    return lowering->place;
}

bool ty_lower_away(ty_lowering *lowering, const ty_node *node, uint32_t place) {
    uint32_t own = lowering->place;
    lowering->seconds += ty_transfer_seconds(lowering->planner, own, place,
                                             ty_operand_span(ty_node_output(node, 0)));
    lowering->place = place;
    bool lowered = ty_lower(lowering, node);
    lowering->place = own;
    return lowered;
}

/* An epilogue that its device cannot run alone either goes to the first device that can, so that a
   device with nothing but a product still gets the products. */
static ty_status lower_op_or_epilogue(void *context, const ty_node *node, ty_error *error) {
    ty_lowering *lowering = context;
    uint32_t place =
        node->op == TY_OP_ELEMENTWISE ? ty_place_for_helper(lowering, node) : lowering->place;
    if (place == lowering->place) {
        return lower_emitted(context, node, error);
    }
    ty_note_remedy(lowering, "unfused: its epilogue runs on %s",
                   lowering->planner->sites[place].name);
    return ty_lower_away(lowering, node, place) ? TY_OK : TY_NO_PLAN;
}

/* TY_UNSUPPORTED for a primitive, and TY_NO_PLAN if one of its parts was refused. */
static ty_status decompose(ty_lowering *lowering, const ty_node *node) {
    bool has_epilogue = node->program_length > 0 && node->op != TY_OP_ELEMENTWISE;
    ty_emitter emitter = {lowering, make_temporary,
                          has_epilogue ? lower_op_or_epilogue : lower_emitted};
    ty_error error;
    ty_status status = ty_op_decompose(node, &emitter, &error);
    if (status != TY_OK && status != TY_UNSUPPORTED && status != TY_NO_PLAN) {
        ty_refuse(lowering, "it cannot be decomposed: %s", error.message);
    }
    return status;
}

bool ty_lower_range(ty_lowering *lowering, const ty_node *node, const ty_split_axis *axis,
                    const ty_range *range) {
    ty_draft part;
    ty_draft_copy(&part, node);
    ty_op_narrow(&part, axis, range->begin, range->end);
    uint32_t place = lowering->place;
    lowering->place = range->place;
    bool lowered = ty_lower(lowering, &part.node);
    lowering->place = place;
    return lowered;
}

static bool lower_chunks(ty_lowering *lowering, const ty_node *node, const ty_split_axis *axis,
                         const ty_ranges *ranges, bool squeezed) {
    uint32_t chunks = lowering->chunks;
    if ((uint64_t)chunks * ranges->count > MAX_PARTS) {
        return ty_refuse(lowering, "the limits of %s would cut it into over %d chunks",
                         lowering->planner->sites[lowering->place].name, MAX_PARTS);
    }
    lowering->chunks *= ranges->count;
    bool lowered = true;
    if (axis->partial != 0) {
        uint32_t width = squeezed ? 2 : PARTIALS_AT_ONCE;
        lowered = ty_lower_partials(lowering, node, axis, ranges, width, ty_lower);
    } else {
        uint32_t count = lowering->attempt != NULL ? ranges->count : 1;
        for (uint32_t i = 0; lowered && i < count; i++) {
            lowered = ty_lower_range(lowering, node, axis, &ranges->items[i]);
        }
    }
    lowering->chunks = chunks;
    return lowered;
}

/* A group norm can be cut only between samples and groups. If its input comes in tiles of the
   image, two passes over those tiles beat regrouping them all, where the device can run them. */
static bool wants_two_passes(ty_lowering *lowering, const ty_node *node) {
    if (node->op != TY_OP_GROUP_NORM || lowering->attempt == NULL ||
        ty_input_reach(lowering->attempt, ty_node_input(node, 0)).pieces < 2) {
        return false;
    }
    ty_split_axis axes[TY_MAX_SPLIT_AXES];
    uint32_t count = ty_op_split_axes(node, axes);
    for (uint32_t i = 0; i < count; i++) {
        if (ty_input_ranges(lowering->attempt, node, &axes[i], 0).count > 0) {
            return false;
        }
    }
    ty_lowering trial = trial_on(lowering, lowering->place);
    return decompose(&trial, node) == TY_OK;
}

static bool lower_oversized(ty_lowering *lowering, const ty_node *node, const ty_support *support,
                            const ty_sizes *sizes) {
    ty_text why = ty_oversize_text(lowering, sizes);
    ty_split_axis axis;
    ty_ranges ranges;
    bool two_passes = wants_two_passes(lowering, node);
    if (!two_passes && node->op != TY_OP_UPDATE &&
        ty_choose_chunks(lowering, node, sizes, &axis, &ranges)) {
        ty_note_remedy(lowering, "chunked: %s", why.text);
        return lower_chunks(lowering, node, &axis, &ranges, !sizes->over_hard_limit);
    }
    if (!two_passes && !sizes->over_hard_limit) {
        return add_part(lowering, node, support, sizes->dense);
    }
    ty_note_remedy(lowering, "decomposed: %s", why.text);
    ty_status status = decompose(lowering, node);
    if (status == TY_UNSUPPORTED) {
        return ty_refuse(
            lowering, "%s, and this %s cannot be split further%s", why.text, ty_node_op_name(node),
            has_run_time_extent(node) ? ", since an axis with a run-time extent is never cut" : "");
    }
    return status == TY_OK;
}

static bool lower_declined(ty_lowering *lowering, const ty_node *node, const ty_support *support) {
    const char *device = lowering->planner->sites[lowering->place].name;
    const char *reason = support->reason[0] != '\0' ? support->reason : "no reason given";
    ty_note_remedy(lowering, "decomposed: %s declines %s (%s)", device, ty_node_op_name(node),
                   reason);
    ty_status status = decompose(lowering, node);
    /* A part that is declined for the same reason adds nothing. */
    if (status == TY_UNSUPPORTED ||
        (status == TY_NO_PLAN && strstr(lowering->refusal, reason) != NULL)) {
        return ty_refuse(lowering, "%s declines %s (%s)", device, ty_node_op_name(node), reason);
    }
    return status == TY_OK;
}

bool ty_lower(ty_lowering *lowering, const ty_node *node) {
    ty_check_cancelled(lowering->planner);
    if (lowering->depth >= MAX_DEPTH) {
        return ty_refuse(lowering, "no way of cutting it fits the limits of %s",
                         lowering->planner->sites[lowering->place].name);
    }
    if (!has_abilities(lowering, node)) {
        return false;
    }
    ty_support support;
    bool dense = !ask(lowering, node, false, &support);
    bool lowered = false;
    lowering->depth++;
    if (dense && !ask(lowering, node, true, &support)) {
        lowered = lower_declined(lowering, node, &support);
    } else {
        ty_sizes sizes = ty_measure_operands(lowering, node, &support, dense);
        lowered = sizes.over ? lower_oversized(lowering, node, &support, &sizes)
                             : add_part(lowering, node, &support, dense);
    }
    lowering->depth--;
    return lowered;
}

/* Lowers a node that has its final types, where the strategy and its state want it. */
static bool distribute(ty_lowering *lowering, const ty_node *node) {
    ty_settle_state(lowering, node);
    if (node->op == TY_OP_UPDATE) {
        return ty_lower_update(lowering, node);
    }
    bool shards = lowering->attempt->placement->rung->strategy == TY_STRATEGY_TENSOR;
    return shards ? ty_lower_sharded(lowering, node) : ty_lower(lowering, node);
}

static void import_tensors(ty_attempt *attempt) {
    const ty_flat_graph *graph = attempt->planner->graph;
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        const ty_flat_tensor *flat = &graph->tensors[i];
        *TY_PUSH(&attempt->work, attempt->tensors, attempt->tensor_count) = (ty_work_tensor){
            .name = flat->name,
            .kind = flat->kind,
            .dtype = flat->dtype,
            .elements = flat->elements,
        };
        const ty_layout *layout = ty_layout_of(attempt->planner, i);
        if (flat->kind == TY_FLAT_INPUT || (flat->kind == TY_FLAT_STATE && layout != NULL)) {
            ty_adopt_layout(attempt, i, layout);
        }
    }
}

void ty_lower_graph(ty_attempt *attempt) {
    const ty_flat_graph *graph = attempt->planner->graph;
    import_tensors(attempt);
    attempt->outcomes = TY_NEW(&attempt->work, ty_outcome, graph->node_count);
    for (uint32_t i = 0; i < graph->node_count; i++) {
        uint32_t owner = attempt->placement->owners[i];
        ty_lowering lowering = {
            .planner = attempt->planner,
            .attempt = attempt,
            .origin = i,
            .place = owner,
            .chunks = 1,
        };
        if (!ty_lower_in_precision(&lowering, &graph->nodes[i], distribute)) {
            ty_abandon_node(attempt, i, owner, lowering.refusal);
        }
    }
    if (attempt->placement->rung->strategy == TY_STRATEGY_TENSOR && attempt->sharded_count == 0) {
        ty_abandon(attempt, "the graph has no op that can be sharded over these devices");
    }
}
