/* Learning about the graph, and asking every device about every kind of node in it. */
#include "plan/lower.h"

enum { SUSPICIONS_TO_REJECT_CLASS = 4 };

static void find_usages(ty_planner *planner) {
    const ty_flat_graph *graph = planner->graph;
    planner->usages = TY_NEW(&planner->arena, ty_usage, graph->tensor_count);
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        planner->usages[i].first_writer = TY_NONE;
        planner->usages[i].last_writer = TY_NONE;
    }
    for (uint32_t i = 0; i < graph->node_count; i++) {
        const ty_node *node = &graph->nodes[i];
        for (uint32_t k = 0; k < node->input_count; k++) {
            ty_usage *usage = &planner->usages[ty_node_input(node, k)->tensor];
            *TY_PUSH(&planner->arena, usage->readers, usage->reader_count) = (ty_reader){i, k};
        }
        for (uint32_t k = 0; k < node->output_count; k++) {
            ty_usage *usage = &planner->usages[ty_node_output(node, k)->tensor];
            usage->first_writer = TY_MIN(usage->first_writer, i);
            usage->last_writer = i;
        }
    }
}

static void find_live_bytes(ty_planner *planner) {
    const ty_flat_graph *graph = planner->graph;
    uint64_t *live = TY_NEW(&planner->arena, uint64_t, graph->node_count + 1);
    uint64_t *crossing = TY_NEW(&planner->arena, uint64_t, graph->node_count + 1);
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        const ty_flat_tensor *tensor = &graph->tensors[i];
        const ty_usage *usage = &planner->usages[i];
        bool unused = usage->first_writer == TY_NONE && usage->reader_count == 0;
        if (tensor->kind == TY_FLAT_CONSTANT || tensor->kind == TY_FLAT_STATE || unused) {
            continue;
        }
        uint32_t first =
            usage->first_writer != TY_NONE ? usage->first_writer : usage->readers[0].node;
        uint32_t last = usage->reader_count > 0 ? usage->readers[usage->reader_count - 1].node
                                                : usage->last_writer;
        uint64_t bytes = ty_bytes(tensor->dtype, tensor->elements);
        live[first] += bytes;
        live[last + 1] -= bytes;
        crossing[first + 1] += bytes;
        crossing[last + 1] -= bytes;
    }
    for (uint32_t i = 1; i <= graph->node_count; i++) {
        live[i] += live[i - 1];
        crossing[i] += crossing[i - 1];
    }
    planner->live_bytes = live;
    planner->crossing_bytes = crossing;
}

/* All that a verdict can depend on. */
static ty_key class_key(const ty_planner *planner, const ty_node *node) {
    ty_key key = ty_key_of_pair(node->op, (uint64_t)node->input_count << 32 | node->flags);
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        ty_key_add(&key, (uint64_t)operand->dtype << 32 | operand->rank << 8 |
                             planner->graph->tensors[operand->tensor].kind);
        ty_key_add(&key, (uint64_t)operand->offset);
        for (uint32_t axis = 0; axis < operand->rank; axis++) {
            ty_key_add(&key, (uint64_t)operand->shape[axis]);
            ty_key_add(&key,
                       (uint64_t)operand->strides[axis] * 2 + (operand->extent_scalar[axis] != 0));
        }
    }
    ty_key_add_bytes(&key, &node->attributes, sizeof node->attributes);
    ty_key_add_bytes(&key, node->program, node->program_length * sizeof(ty_instruction));
    if (node->op == TY_OP_CUSTOM) {
        ty_key_add_bytes(&key, node->custom_name, strlen(node->custom_name));
        ty_key_add_bytes(&key, node->custom_data, node->custom_size);
    }
    return key;
}

/* An update is cut wherever its state is, which is not known yet: one slice stands for it. */
static bool probe(ty_lowering *lowering, const ty_node *node) {
    const ty_operand *output = ty_node_output(node, 0);
    uint64_t limit = lowering->planner->sites[lowering->place].piece_limit;
    if (node->op != TY_OP_UPDATE || ty_operand_span(output) <= limit) {
        return ty_lower(lowering, node);
    }
    ty_split_axis axes[TY_MAX_SPLIT_AXES];
    uint32_t count = ty_op_split_axes(node, axes);
    for (uint32_t i = 0; i < count; i++) {
        if (ty_lower_range(lowering, node, &axes[i], &(ty_range){0, 1, lowering->place})) {
            return true;
        }
    }
    return ty_lower(lowering, node);
}

/* The half type in which a device would take a node that it declines in f32; 0 if there is none. */
static ty_dtype precision_that_helps(ty_planner *planner, uint32_t node, uint32_t place) {
    ty_site *site = &planner->sites[place];
    ty_dtype found = 0;
    for (ty_dtype half = TY_F16; site->precision == TY_F32 && found == 0 && half <= TY_BF16;
         half++) {
        ty_lowering trial = {.planner = planner, .origin = node, .place = place, .chunks = 1};
        site->precision = half;
        found = ty_lower_in_precision(&trial, &planner->graph->nodes[node], probe) ? half : 0;
        site->precision = TY_F32;
    }
    return found;
}

static ty_verdict judge(ty_planner *planner, uint32_t node, uint32_t place) {
    if (place == TY_HOST || (place > planner->chosen_count && place != planner->fallback)) {
        return (ty_verdict){.refusal = "it is not among the chosen devices"};
    }
    ty_lowering lowering = {.planner = planner, .origin = node, .place = place, .chunks = 1};
    if (ty_lower_in_precision(&lowering, &planner->graph->nodes[node], probe)) {
        return (ty_verdict){.seconds = lowering.seconds};
    }
    ty_dtype half = precision_that_helps(planner, node, place);
    if (half != 0) {
        return (ty_verdict){.refusal = ty_arena_printf(
                                &planner->arena,
                                "%s; device.%s.precision = %s would let it take this node",
                                lowering.refusal, planner->sites[place].name, ty_dtype_text(half))};
    }
    return (ty_verdict){.refusal = ty_arena_printf(&planner->arena, "%s", lowering.refusal)};
}

void ty_survey(ty_planner *planner) {
    const ty_flat_graph *graph = planner->graph;
    find_usages(planner);
    find_live_bytes(planner);
    planner->node_classes = TY_NEW(&planner->arena, uint32_t, graph->node_count);
    ty_table classes = {0};
    uint32_t verdict_count = 0;
    for (uint32_t i = 0; i < graph->node_count; i++) {
        ty_key key = class_key(planner, &graph->nodes[i]);
        uint32_t class = ty_table_find(&classes, key);
        if (class == TY_NONE) {
            class = (uint32_t)classes.count;
            ty_table_set(&classes, &planner->arena, key, class);
            for (uint32_t place = 0; place < planner->site_count; place++) {
                ty_verdict verdict = judge(planner, i, place);
                *TY_PUSH(&planner->arena, planner->verdicts, verdict_count) = verdict;
            }
        }
        planner->node_classes[i] = class;
    }
    planner->suspicions = TY_NEW(&planner->arena, uint8_t, verdict_count);
}

const ty_verdict *ty_verdict_of(const ty_planner *planner, uint32_t node, uint32_t place) {
    uint32_t class = planner->node_classes[node];
    if (planner->rejection_count > 0) {
        uint32_t rejection = ty_table_find(&planner->rejections, ty_key_of_pair(node, place));
        if (rejection != TY_NONE) {
            return &planner->rejection_verdicts[rejection];
        }
    }
    return &planner->verdicts[(size_t) class * planner->site_count + place];
}

bool ty_reject(ty_planner *planner, uint32_t node, uint32_t place, const char *reason) {
    if (ty_verdict_of(planner, node, place)->refusal != NULL) {
        return false;
    }
    planner->stale = true;
    const char *kept = ty_arena_printf(&planner->arena, "%s", reason);
    ty_table_set(&planner->rejections, &planner->arena, ty_key_of_pair(node, place),
                 planner->rejection_count);
    TY_PUSH(&planner->arena, planner->rejection_verdicts, planner->rejection_count)->refusal = kept;
    return true;
}

void ty_suspect_class(ty_planner *planner, uint32_t node, uint32_t place, const char *reason) {
    size_t index = (size_t)planner->node_classes[node] * planner->site_count + place;
    if (++planner->suspicions[index] == SUSPICIONS_TO_REJECT_CLASS) {
        planner->verdicts[index] = (ty_verdict){
            .refusal = ty_arena_printf(&planner->arena, "it is like %s, where %s",
                                       planner->graph->nodes[node].name, reason),
        };
    }
}
