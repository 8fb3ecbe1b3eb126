/* Adding terms: their shapes, their keys, and which constants are folded. */
#include "graph/view.h"

#include <math.h>

enum {
    /* A weight up to this size may be read while planning. */
    TINY_WEIGHT_BYTES = 256,
    /* What a folded constant may take beyond twice its sources: room for tables and masks. */
    FOLDING_ALLOWANCE = 4 << 20,
    /* Folding uses the scalar reference, so larger products are left to a device. */
    FOLDING_FLOPS = 1 << 25
};

int64_t ty_form_elements(const ty_form *form) {
    int64_t elements = 1;
    for (uint32_t axis = 0; axis < form->rank; axis++) {
        elements *= form->shape[axis];
    }
    return elements;
}

bool ty_form_equal(const ty_form *a, const ty_form *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, sizeof a->shape) == 0 &&
           memcmp(a->scalars, b->scalars, sizeof a->scalars) == 0;
}

ty_text ty_form_text(const ty_form *form) {
    return ty_shape_text(form->rank, form->shape);
}

uint64_t ty_term_bytes(const ty_term *term) {
    return (uint64_t)ty_dtype_bytes(term->dtype, ty_form_elements(&term->form));
}

const char *ty_term_type_name(const ty_term *term) {
    return ty_dtype_lookup(term->dtype)->name;
}

bool ty_term_is_view(const ty_term *term) {
    return term->op == TY_TERM_MAP || term->op == TY_TERM_RESHAPE;
}

bool ty_term_is_compact(const ty_term *term) {
    return ty_term_bytes(term) <= 2 * term->source_bytes + FOLDING_ALLOWANCE;
}

ty_operand ty_term_dense(const ty_term *term) {
    bool blocked = ty_dtype_is_quantised(term->dtype);
    return ty_view_dense(term->dtype, &term->form, blocked ? term->block_axis : TY_NO_AXIS);
}

/* For up to 64 words that are mostly zero: which are not, and then those. */
static void add_sparse(ty_key *key, const void *data, size_t bytes) {
    uint64_t words[64];
    uint64_t present = 0;
    size_t count = 0;
    for (size_t i = 0; i < bytes / sizeof words[0]; i++) {
        memcpy(&words[count], (const char *)data + i * sizeof words[0], sizeof words[0]);
        present |= (uint64_t)(words[count] != 0) << i;
        count += words[count] != 0;
    }
    ty_key_add(key, present);
    for (size_t i = 0; i < count; i++) {
        ty_key_add(key, words[i]);
    }
}

ty_key ty_term_own_key(const ty_term *term) {
    ty_key key = {0};
    ty_key_add(&key, (uint64_t)term->op << 32 | term->dtype);
    ty_key_add(&key, (uint64_t)term->form.rank << 32 | term->index);
    for (uint32_t axis = 0; axis < term->form.rank; axis++) {
        ty_key_add(&key, (uint64_t)term->form.shape[axis]);
    }
    add_sparse(&key, term->form.scalars, sizeof term->form.scalars);
    ty_key_add_bytes(&key, term->program, term->program_length * sizeof *term->program);
    if (term->attributes != NULL) {
        add_sparse(&key, term->attributes, sizeof *term->attributes);
    }
    if (term->map != NULL) {
        add_sparse(&key, term->map, sizeof *term->map);
    }
    if (term->stored != NULL) {
        ty_key_add(&key, term->stored->index);
    }
    if (term->vendor != NULL) {
        ty_key_add(&key, (uintptr_t)term->vendor->op);
        ty_key_add_bytes(&key, term->vendor->data, term->vendor->size);
    }
    if (term->op == TY_TERM_LITERAL && term->data != NULL) {
        ty_key_add_bytes(&key, term->data, ty_term_bytes(term));
    }
    return key;
}

void ty_term_draft(const ty_term *term, ty_draft *draft) {
    ty_draft_init(draft, term->op, ty_op_name(term->op));
    if (term->attributes != NULL) {
        draft->node.attributes = *term->attributes;
    }
    for (uint32_t i = 0; i < term->program_length; i++) {
        draft->program[i] = term->program[i];
    }
    draft->node.program_length = term->program_length;
    if (term->vendor != NULL) {
        draft->node.name = draft->node.custom_name = term->vendor->op->name;
        draft->node.custom_rules = term->vendor->op;
        draft->node.custom_data = term->vendor->data;
        draft->node.custom_size = term->vendor->size;
    }
}

static uint64_t saturating_sum(uint64_t a, uint64_t b) {
    return a + b < a ? UINT64_MAX : a + b;
}

/* The host cannot compute a vendor's op. */
static bool is_constant(const ty_term *term) {
    if (term->op == TY_TERM_INPUT || term->op == TY_TERM_STATE || term->op == TY_TERM_OUTPUT ||
        term->op == TY_OP_CUSTOM) {
        return false;
    }
    if (term->op == TY_TERM_LITERAL) {
        return true;
    }
    bool constant = true;
    for (uint32_t axis = 0; axis < term->form.rank; axis++) {
        constant = constant && term->form.scalars[axis] == 0;
    }
    for (uint32_t i = 0; i < term->program_length; i++) {
        constant = constant && term->program[i].opcode != TY_EXPR_SCALAR;
    }
    for (uint32_t i = 0; i < term->input_count; i++) {
        constant = constant && term->inputs[i]->constant;
    }
    return constant;
}

static double product_flops(const ty_term *term) {
    if (term->op >= TY_TERM_INPUT || term->op == TY_OP_ELEMENTWISE || term->op == TY_OP_TOP_K) {
        return 0;
    }
    ty_draft draft;
    ty_term_draft(term, &draft);
    for (uint32_t i = 0; i < term->input_count; i++) {
        ty_operand input = ty_term_dense(term->inputs[i]);
        ty_draft_add_input(&draft, &input);
    }
    ty_operand output = ty_term_dense(term);
    ty_draft_add_output(&draft, &output);
    return ty_op_measure(&draft.node).flops;
}

/* Sets the cost, the sources and `folded` of a constant. */
static void weigh_constant(ty_term *term) {
    uint64_t bytes = ty_term_bytes(term);
    if (term->op == TY_TERM_WEIGHT || term->op == TY_TERM_LITERAL) {
        term->folded = true;
        term->source_bytes = bytes;
        term->cost = term->op == TY_TERM_WEIGHT && bytes > TINY_WEIGHT_BYTES ? UINT64_MAX : bytes;
        return;
    }
    bool view = ty_term_is_view(term);
    /* Quantised weights must reach a device as they are, with their scales. Biases need not. */
    bool folded = term->op != TY_OP_DEQUANTIZE || term->inputs[0]->dtype == TY_I32;
    uint64_t sources = 0;
    uint64_t cost = bytes;
    for (uint32_t i = 0; i < term->input_count; i++) {
        const ty_term *input = term->inputs[i];
        bool sweeps = !view && term->op != TY_OP_ELEMENTWISE && term->op != TY_OP_MATMUL;
        folded = folded && input->folded && (!sweeps || ty_term_is_compact(input));
        sources = saturating_sum(sources, input->source_bytes);
        cost = saturating_sum(cost, input->data != NULL ? ty_term_bytes(input) : input->cost);
    }
    term->source_bytes = sources < bytes ? sources : bytes;
    term->cost = cost;
    term->folded =
        folded && (view || (ty_term_is_compact(term) && product_flops(term) <= FOLDING_FLOPS));
}

/* Keeps a term whose pointers are still its maker's. */
static ty_term *keep(ty_graph *graph, const ty_term *model) {
    if (graph->terms.count >= TY_MAX_VALUES) {
        ty_graph_report(graph, TY_OVER_LIMIT, "a graph can hold %d values", TY_MAX_VALUES);
        return NULL;
    }
    ty_term *term = ty_graph_copy(graph, model, 1, sizeof *term);
    if (term == NULL) {
        return NULL;
    }
    term->id = graph->terms.count;
    term->inputs = ty_graph_copy(graph, model->inputs, model->input_count, sizeof *term->inputs);
    if (model->program_length != 0) {
        term->program =
            ty_graph_copy(graph, model->program, model->program_length, sizeof *term->program);
    }
    if (model->attributes != NULL) {
        term->attributes = ty_graph_copy(graph, model->attributes, 1, sizeof *term->attributes);
    }
    if (model->map != NULL) {
        term->map = ty_graph_copy(graph, model->map, 1, sizeof *term->map);
    }
    if (model->data != NULL) {
        term->data = ty_graph_copy(graph, model->data, ty_term_bytes(model), 1);
    }
    if (!ty_graph_ok(graph) || !ty_graph_push(graph, &graph->terms, term)) {
        return NULL;
    }
    if (term->folded) {
        return ty_graph_note(graph, &graph->folded, term->key, term->id) ? term : NULL;
    }
    for (uint32_t i = 0; i < model->input_count; i++) {
        model->inputs[i]->uses++;
    }
    return ty_graph_push(graph, &graph->order, term) ? term : NULL;
}

static bool has_inputs(const ty_graph *graph, const ty_term *model) {
    for (uint32_t i = 0; i < model->input_count; i++) {
        if (model->inputs[i] == NULL) {
            return false;
        }
    }
    return ty_graph_ok(graph);
}

ty_term *ty_term_add(ty_graph *graph, const ty_term *model) {
    ty_form checked;
    if (!has_inputs(graph, model) ||
        !ty_graph_form(graph, TY_U8, model->form.rank, model->form.shape, &checked)) {
        return NULL;
    }
    ty_term term = {.op = TY_TERM_LITERAL,
                    .dtype = model->dtype,
                    .label = graph->label,
                    .block_axis = model->block_axis,
                    .form = model->form};
    bool is_port =
        model->op == TY_TERM_INPUT || model->op == TY_TERM_OUTPUT || model->op == TY_TERM_STATE;
    if (is_port || ty_form_elements(&model->form) != 0) {
        term.op = model->op;
        term.index = model->index;
        term.input_count = model->input_count;
        term.inputs = model->inputs;
        term.opcode = model->opcode;
        term.program_length = model->program_length;
        term.program = model->program;
        term.attributes = model->attributes;
        term.map = model->map;
        term.stored = model->stored;
        term.vendor = model->vendor;
        term.data = model->op == TY_TERM_LITERAL ? model->data : NULL;
    }
    if (ty_term_is_view(&term)) {
        term.version = term.inputs[0]->version;
    }
    term.constant = is_constant(&term);
    if (term.constant) {
        weigh_constant(&term);
    }
    if (term.folded) {
        term.key = ty_term_own_key(&term);
        for (uint32_t i = 0; i < term.input_count; i++) {
            ty_key_add(&term.key, term.inputs[i]->key.low);
            ty_key_add(&term.key, term.inputs[i]->key.high);
        }
        uint32_t known = ty_table_find(&graph->folded, term.key);
        if (known != TY_NONE) {
            return graph->terms.items[known];
        }
    }
    return keep(graph, &term);
}

ty_term *ty_term_same(ty_graph *graph, ty_term *x) {
    if (x == NULL || x->version == NULL) {
        return x;
    }
    ty_term copy = {
        .op = TY_OP_COPY, .dtype = x->dtype, .input_count = 1, .inputs = &x, .form = x->form};
    copy.block_axis = x->block_axis;
    return ty_term_add(graph, &copy);
}

static double identity_of(ty_combine kind, ty_dtype dtype) {
    switch (kind) {
    case TY_COMBINE_PRODUCT:
        return 1;
    case TY_COMBINE_MAX:
        return dtype == TY_BOOL ? 0 : -INFINITY;
    case TY_COMBINE_MIN:
        return INFINITY;
    case TY_COMBINE_MEAN:
        return NAN;
    default:
        return 0;
    }
}

/* The result of an op that has an empty input and a non-empty output. */
static ty_term *result_of_nothing(ty_graph *graph, const ty_term *model) {
    ty_term *fill = NULL;
    switch (model->op) {
    case TY_OP_SCATTER:
    case TY_OP_ROTARY:
        return ty_term_same(graph, model->inputs[0]);
    case TY_OP_PAD:
        fill = ty_term_literal(graph, model->dtype, &(ty_form){0}, model->attributes->pad.value);
        break;
    case TY_OP_REDUCE:
        fill = ty_term_number(graph, model->dtype,
                              identity_of(model->attributes->reduce.kind, model->dtype));
        break;
    case TY_OP_POOL:
        fill = ty_term_number(graph, model->dtype,
                              identity_of(model->attributes->window.kind, model->dtype));
        break;
    case TY_OP_GATHER:
    case TY_OP_GATHER_ELEMENTS:
    case TY_OP_ARG_REDUCE:
        return ty_graph_refuse(graph, "%s: there is nothing to pick from the empty shape %s",
                               ty_op_name(model->op), ty_form_text(&model->inputs[0]->form).text);
    default:
        if (model->op == TY_OP_ATTENTION && ty_form_elements(&model->inputs[2]->form) != 0) {
            return ty_graph_refuse(graph, "attention: queries and keys have no elements");
        }
        fill = ty_term_number(graph, model->dtype, 0);
        break;
    }
    return ty_term_expand(graph, fill, &model->form);
}

ty_term *ty_term_infer(ty_graph *graph, const ty_term *model) {
    if (!has_inputs(graph, model)) {
        return NULL;
    }
    ty_draft draft;
    ty_term_draft(model, &draft);
    bool starved = false;
    for (uint32_t i = model->op == TY_OP_UPDATE ? 1 : 0; i < model->input_count; i++) {
        ty_operand input = ty_term_dense(model->inputs[i]);
        ty_draft_add_input(&draft, &input);
        starved = starved || ty_form_elements(&model->inputs[i]->form) == 0;
    }
    if (model->dtype != 0) {
        ty_operand output = ty_term_dense(model);
        if (model->op == TY_OP_TOP_K) {
            output.dtype = model->inputs[0]->dtype;
            ty_draft_add_output(&draft, &output);
            output.dtype = TY_I64;
        }
        ty_draft_add_output(&draft, &output);
    }
    ty_error error;
    ty_status status = ty_op_infer(&draft, &error);
    if (status != TY_OK) {
        ty_graph_report(graph, status, "%s", error.message);
        return NULL;
    }
    ty_term term = *model;
    if (model->dtype == 0) {
        term.dtype = ty_node_output(&draft.node, 0)->dtype;
        term.form = ty_view_form(ty_node_output(&draft.node, 0));
    }
    /* The rule passes a run-time extent on to the inputs that share its axis. */
    ty_term *inputs[TY_MAX_INPUTS];
    term.inputs = inputs;
    for (uint32_t i = 0; i < model->input_count; i++) {
        inputs[i] = model->inputs[i];
        if (model->op != TY_OP_UPDATE && ty_operand_is_dynamic(&draft.operands[i])) {
            ty_form form = ty_view_form(&draft.operands[i]);
            inputs[i] = ty_term_expand(graph, inputs[i], &form);
        }
    }
    if (!has_inputs(graph, &term)) {
        return NULL;
    }
    if (starved && model->op == TY_OP_UPDATE) {
        return model->inputs[0];
    }
    if (starved && ty_form_elements(&term.form) != 0) {
        return result_of_nothing(graph, &term);
    }
    return ty_term_add(graph, &term);
}

ty_term *ty_term_op(ty_graph *graph, ty_op op, uint32_t count, ty_term **inputs,
                    const ty_attributes *attributes) {
    ty_term model = {.op = op, .input_count = count, .inputs = inputs, .attributes = attributes};
    return ty_term_infer(graph, &model);
}
