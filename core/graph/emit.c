/* Turns terms into tensors and nodes, and views into strides. */
#include "graph/flatten.h"

#include <stdio.h>

static ty_arena *arena_of(ty_flattening *flattening) {
    return &flattening->graph->arena;
}

/* "label/what_number", or without a label "what_number". */
static const char *numbered(ty_flattening *flattening, const char *label, const char *what,
                            uint32_t number) {
    size_t size = (label != NULL ? strlen(label) : 0) + strlen(what) + sizeof "/_4294967295";
    char *name = ty_arena_allocate(arena_of(flattening), size, 1);
    (void)snprintf(name, size, "%s%s%s_%u", label != NULL ? label : "", label != NULL ? "/" : "",
                   what, number);
    return name;
}

/* The label, made unique by op and number where it names several nodes. */
static const char *name_node(ty_flattening *flattening, const ty_term *term, const char *op) {
    uint32_t number = flattening->flat.node_count;
    if (term->label != NULL) {
        ty_key key = ty_name_key(term->label);
        if (ty_table_find(&flattening->names, key) == TY_NONE) {
            (void)ty_table_set(&flattening->names, arena_of(flattening), key, number);
            return term->label;
        }
    }
    return numbered(flattening, term->label, op, number);
}

static uint32_t add_tensor(ty_flattening *flattening, ty_flat_kind kind, const char *name,
                           ty_term *term) {
    uint32_t number = flattening->flat.tensor_count++;
    flattening->sources[number] = term;
    ty_flat_tensor *tensor = &flattening->tensors[number];
    tensor->name = name;
    tensor->kind = kind;
    tensor->dtype = term->dtype;
    tensor->elements = ty_form_elements(&term->form);
    if (kind == TY_FLAT_CONSTANT) {
        tensor->key = term->key;
        ty_key_add(&tensor->key, flattening->graph->model->serial);
    } else if (kind != TY_FLAT_TEMPORARY) {
        tensor->index = kind == TY_FLAT_STATE ? term->stored->index : term->index;
        tensor->rank = term->form.rank;
        memcpy(tensor->shape, term->form.shape, sizeof tensor->shape);
    }
    return number;
}

static void settle(ty_flattening *flattening, ty_term *term, const ty_operand *operand) {
    term->operand = ty_arena_copy(arena_of(flattening), operand, 1, sizeof *operand);
}

/* Gives a term a row-major tensor of its own. */
static void settle_whole(ty_flattening *flattening, ty_flat_kind kind, const char *name,
                         ty_term *term) {
    ty_operand operand = ty_term_dense(term);
    operand.tensor = add_tensor(flattening, kind, name, term);
    settle(flattening, term, &operand);
}

static uint32_t constant_tensor(ty_flattening *flattening, ty_term *term) {
    if (term->tensor != TY_NONE) {
        return term->tensor;
    }
    /* A folded weight is best known by the name of the weight that it comes from. */
    const ty_term *origin = term;
    for (uint32_t depth = 0; depth < TY_VIEW_DEPTH && origin->input_count != 0; depth++) {
        origin = origin->inputs[0];
    }
    const char *name = origin->op == TY_TERM_WEIGHT ? origin->stored->name : term->label;
    if (term->op != TY_TERM_WEIGHT) {
        name = numbered(flattening, name, "constant", flattening->flat.tensor_count);
    }
    term->tensor = add_tensor(flattening, TY_FLAT_CONSTANT, name, term);
    return term->tensor;
}

/* Copies the node and its operands. Its name and program must last. */
static void add_node(ty_flattening *flattening, const ty_node *node) {
    ty_arena *arena = arena_of(flattening);
    uint32_t number = flattening->flat.node_count++;
    ty_node *kept = &flattening->nodes[number];
    *kept = *node;
    ty_operand *operands = ty_arena_copy(arena, node->operands,
                                         node->input_count + node->output_count, sizeof *operands);
    kept->operands = operands;
    for (uint32_t i = 0; i < node->input_count; i++) {
        if (operands[i].flags == TY_OPERAND_CONSTANT) {
            ty_term *constant = flattening->graph->terms.items[operands[i].tensor];
            operands[i].tensor = constant_tensor(flattening, constant);
        }
    }
    if (node->op == TY_OP_UPDATE) {
        flattening->updates =
            ty_arena_grow(arena, flattening->updates, flattening->update_count, sizeof number);
        flattening->updates[flattening->update_count++] = number;
    }
}

static void add_copy(ty_flattening *flattening, const char *name, const ty_operand *source,
                     const ty_operand *target) {
    ty_operand operands[] = {*source, *target};
    ty_node node = {.struct_size = sizeof node,
                    .op = TY_OP_COPY,
                    .name = name,
                    .input_count = 1,
                    .output_count = 1,
                    .operand_stride = sizeof(ty_operand),
                    .operands = operands};
    add_node(flattening, &node);
}

/* Copies `source` to a new tensor in the order of `target`, on behalf of `reader`. */
static void reorder(ty_flattening *flattening, const ty_term *reader, ty_term *source,
                    ty_operand *target) {
    const char *name = numbered(flattening, reader->label, "copy", flattening->flat.node_count);
    target->tensor = add_tensor(flattening, TY_FLAT_TEMPORARY, name, source);
    add_copy(flattening, name, source->operand, target);
}

/* Until a node reads it, a constant has no tensor, and its operands hold its term's id. */
static void settle_constant(ty_flattening *flattening, ty_term *term) {
    ty_operand operand = ty_term_dense(term);
    operand.flags = TY_OPERAND_CONSTANT;
    operand.tensor = term->id;
    term->tensor = TY_NONE;
    settle(flattening, term, &operand);
}

static void settle_view(ty_flattening *flattening, ty_term *view) {
    ty_term *source = view->inputs[0];
    ty_operand operand = *source->operand;
    if (!ty_view_apply(view, &operand)) {
        if (view->folded && ty_term_is_compact(view)) {
            settle_constant(flattening, view);
            return;
        }
        operand = ty_term_dense(source);
        reorder(flattening, view, source, &operand);
        (void)ty_view_apply(view, &operand);
    }
    settle(flattening, view, &operand);
}

/* Folded terms are in no order, and get their operands when a node first reads them. */
static void settle_folded(ty_flattening *flattening, ty_term *term) {
    term->user = NULL;
    while (term->operand == NULL && ty_term_is_view(term)) {
        term->inputs[0]->user = term;
        term = term->inputs[0];
    }
    if (term->operand == NULL) {
        settle_constant(flattening, term);
    }
    for (term = term->user; term != NULL; term = term->user) {
        settle_view(flattening, term);
    }
}

/* Gives an op's result its tensor and order, and returns whether its input must be reordered. */
static bool settle_result(ty_flattening *flattening, ty_term *term, const char *name) {
    ty_memory_order order = ty_memory_order_choose(&flattening->target, term);
    order.output.tensor = order.result != NULL
                              ? order.result->operand->tensor
                              : add_tensor(flattening, TY_FLAT_TEMPORARY, name, term);
    settle(flattening, term, &order.output);
    return order.reorder_input;
}

static void emit_concat(ty_flattening *flattening, ty_term *term) {
    const char *name = name_node(flattening, term, "concat");
    (void)settle_result(flattening, term, name);
    ty_operand box = *term->operand;
    uint32_t axis = term->index;
    for (uint32_t i = 0; i < term->input_count; i++) {
        const ty_operand *part = term->inputs[i]->operand;
        box.shape[axis] = part->shape[axis];
        add_copy(flattening, numbered(flattening, name, "part", i), part, &box);
        box.offset += box.shape[axis] * box.strides[axis];
    }
}

/* One node gives both results, whichever of the two is wanted. */
static void add_top_k_outputs(ty_flattening *flattening, ty_term *term, ty_draft *draft) {
    ty_term unwanted = *term;
    unwanted.dtype = term->index == 0 ? TY_I64 : term->inputs[0]->dtype;
    unwanted.first_goal = NULL;
    ty_term *other = term->twin != NULL ? term->twin : &unwanted;
    (void)settle_result(flattening, other,
                        ty_arena_printf(arena_of(flattening), "%s/%s", draft->node.name,
                                        term->index == 0 ? "positions" : "values"));
    ty_draft_add_output(draft, term->index == 0 ? term->operand : other->operand);
    ty_draft_add_output(draft, term->index == 0 ? other->operand : term->operand);
}

/* The term's operand becomes an array, with an entry for each result. */
static void add_vendor_outputs(ty_flattening *flattening, ty_term *term, ty_draft *draft) {
    const ty_vendor_call *call = term->vendor;
    ty_draft_add_output(draft, term->operand);
    for (uint32_t i = 1; i < call->op->output_count; i++) {
        ty_term result = {.dtype = call->dtypes[i], .form = call->forms[i]};
        settle_whole(flattening, TY_FLAT_TEMPORARY,
                     numbered(flattening, draft->node.name, "result", i), &result);
        flattening->sources[result.operand->tensor] = term;
        ty_draft_add_output(draft, result.operand);
    }
    term->operand = ty_arena_copy(arena_of(flattening), ty_node_output(&draft->node, 0),
                                  call->op->output_count, sizeof(ty_operand));
}

static void emit_op(ty_flattening *flattening, ty_term *term) {
    ty_draft draft;
    ty_term_draft(term, &draft);
    draft.node.name = name_node(flattening, term, ty_node_op_name(&draft.node));
    bool updates = term->op == TY_OP_UPDATE;
    for (uint32_t i = updates ? 1 : 0; i < term->input_count; i++) {
        ty_draft_add_input(&draft, term->inputs[i]->operand);
    }
    if (updates) {
        term->operand = term->inputs[0]->operand;
    } else if (settle_result(flattening, term, draft.node.name)) {
        draft.operands[0] = ty_channels_last(term->inputs[0]);
        reorder(flattening, term, term->inputs[0], &draft.operands[0]);
    }
    if (term->op == TY_OP_TOP_K) {
        add_top_k_outputs(flattening, term, &draft);
    } else if (term->op == TY_OP_CUSTOM) {
        add_vendor_outputs(flattening, term, &draft);
    } else {
        ty_draft_add_output(&draft, term->operand);
    }
    ty_collapse_batch(&draft);
    draft.node.program = term->program;
    add_node(flattening, &draft.node);
}

static void emit_term(ty_flattening *flattening, ty_term *term) {
    for (uint32_t i = 0; i < term->input_count; i++) {
        if (term->inputs[i]->operand == NULL) {
            settle_folded(flattening, term->inputs[i]);
        }
    }
    if (term->op == TY_TERM_OUTPUT) {
        const ty_operand *source = term->inputs[0]->operand;
        if (source->flags == TY_OPERAND_CONSTANT || source->tensor != term->operand->tensor) {
            add_copy(flattening, name_node(flattening, term, "copy"), source, term->operand);
        }
    } else if (term->op == TY_TERM_STATE) {
        settle_whole(flattening, TY_FLAT_STATE, term->stored->name, term);
    } else if (term->op == TY_TERM_CONCAT) {
        emit_concat(flattening, term);
    } else if (term->op == TY_TERM_RESULT) {
        term->operand = &term->inputs[0]->operand[term->index];
    } else if (ty_term_is_view(term)) {
        settle_view(flattening, term);
    } else if (term->operand == NULL) {
        emit_op(flattening, term);
    }
}

/* A term makes at most one node and one tensor, except that a concatenation has a node for each
   part, a convolution may reorder its input, and a top-k or a vendor's op has several results. */
static void reserve(ty_flattening *flattening) {
    const ty_graph *graph = flattening->graph;
    size_t most = graph->inputs.count + graph->folded.count;
    for (uint32_t i = 0; i < graph->order.count; i++) {
        const ty_term *term = graph->order.items[i];
        bool two =
            term->op == TY_OP_CONV || term->op == TY_OP_CONV_TRANSPOSE || term->op == TY_OP_TOP_K;
        most += term->op == TY_TERM_CONCAT ? term->input_count : 1U + two;
        most += term->op == TY_OP_CUSTOM ? TY_MAX_OUTPUTS : 0;
    }
    ty_arena *arena = arena_of(flattening);
    flattening->nodes = ty_arena_allocate(arena, most, sizeof *flattening->nodes);
    flattening->tensors = ty_arena_allocate(arena, most, sizeof *flattening->tensors);
    flattening->sources = ty_arena_allocate(arena, most, sizeof *flattening->sources);
}

void ty_flattening_emit(ty_flattening *flattening) {
    ty_graph *graph = flattening->graph;
    reserve(flattening);
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        ty_term *input = graph->inputs.items[i];
        settle_whole(flattening, TY_FLAT_INPUT, input->label, input);
    }
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        ty_term *output = graph->outputs.items[i];
        settle_whole(flattening, TY_FLAT_OUTPUT, output->label, output);
    }
    ty_memory_order_find_goals(graph);
    for (uint32_t i = 0; i < graph->order.count; i++) {
        ty_term *term = graph->order.items[i];
        if (ty_form_elements(&term->form) != 0) {
            emit_term(flattening, term);
        }
    }
    flattening->flat.input_count = graph->inputs.count;
    flattening->flat.output_count = graph->outputs.count;
    flattening->flat.scalar_count = graph->scalar_count;
    flattening->flat.tensors = flattening->tensors;
    flattening->flat.nodes = flattening->nodes;
}
