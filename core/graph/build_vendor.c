/* The ops of plugins: a model's list of them, and the builder's call. */
#include "graph/view.h"

#include <tensoryard/vendor.h>

ty_status ty_model_add_op(ty_model *model, const ty_vendor_op *op, ty_error *error) {
    ty_key key = ty_name_key(op->name);
    bool added = true;
    ty_model_lock(model);
    if (ty_table_find(&model->op_names, key) == TY_NONE) {
        uint32_t count = (uint32_t)model->op_names.count;
        const ty_vendor_op **ops = ty_arena_grow(&model->arena, model->ops, count, sizeof *ops);
        model->ops = ops != NULL ? ops : model->ops;
        added = ops != NULL && ty_table_set(&model->op_names, &model->arena, key, count);
        if (added) {
            ops[count] = op;
        }
    }
    ty_model_unlock(model);
    return added ? TY_OK : ty_model_out_of_memory(error);
}

static const ty_vendor_op *find_op(const ty_model *model, const char *name) {
    if (model == NULL || name == NULL) {
        return NULL;
    }
    ty_model_lock(model);
    uint32_t index = ty_table_find(&model->op_names, ty_name_key(name));
    const ty_vendor_op *op = index != TY_NONE ? model->ops[index] : NULL;
    ty_model_unlock(model);
    return op;
}

int32_t ty_model_has_op(const ty_model *model, const char *name) {
    return find_op(model, name) != NULL;
}

static ty_status encode(ty_graph *graph, ty_vendor_call *call, uint32_t count,
                        const ty_named_attribute *attributes, ty_error *error) {
    TY_TRY(ty_vendor_encode(call->op, attributes, count, NULL, &call->size, error));
    void *data = ty_arena_allocate(&graph->arena, call->size / sizeof(uint64_t), sizeof(uint64_t));
    call->data = data;
    return data != NULL ? ty_vendor_encode(call->op, attributes, count, data, &call->size, error)
                        : ty_model_out_of_memory(error);
}

/* Fills the call's results by the op's shape rule. */
static ty_status infer(const ty_term *model, ty_vendor_call *call, ty_error *error) {
    ty_draft draft;
    ty_term_draft(model, &draft);
    bool some_empty = false;
    for (uint32_t i = 0; i < model->input_count; i++) {
        ty_operand input = ty_term_dense(model->inputs[i]);
        ty_draft_add_input(&draft, &input);
        some_empty |= ty_operand_elements(&input) == 0;
    }
    TY_TRY(ty_op_infer(&draft, error));
    bool all_empty = true;
    for (uint32_t i = 0; i < call->op->output_count; i++) {
        const ty_operand *output = ty_node_output(&draft.node, i);
        call->dtypes[i] = output->dtype;
        call->forms[i] = ty_view_form(output);
        some_empty |= ty_operand_elements(output) == 0;
        all_empty &= ty_operand_elements(output) == 0;
    }
    return all_empty || !some_empty ? TY_OK
                                    : ty_fail(error, TY_UNSUPPORTED,
                                              "%s: an input or a result is empty", call->op->name);
}

/* The term of the first result. */
static ty_term *add_call(ty_graph *graph, ty_vendor_call *call, ty_term *model, uint32_t count,
                         const ty_named_attribute *attributes) {
    ty_error error;
    ty_status status = encode(graph, call, count, attributes, &error);
    if (status != TY_OK) {
        ty_graph_report(graph, status, "%s: %s", call->op->name, error.message);
        return NULL;
    }
    model->vendor = call;
    status = infer(model, call, &error);
    if (status != TY_OK) {
        ty_graph_report(graph, status, "%s", error.message);
        return NULL;
    }
    for (uint32_t i = 1; i < call->op->output_count; i++) {
        ty_form checked;
        (void)ty_graph_form(graph, TY_U8, call->forms[i].rank, call->forms[i].shape, &checked);
    }
    model->dtype = call->dtypes[0];
    model->form = call->forms[0];
    model->vendor = ty_graph_copy(graph, call, 1, sizeof *call);
    return ty_term_add(graph, model);
}

ty_value ty_apply(ty_graph *graph, const char *op, uint32_t input_count, const ty_value *inputs,
                  uint32_t attribute_count, const ty_named_attribute *attributes,
                  uint32_t result_count, ty_value *out_results) {
    result_count = out_results != NULL ? result_count : 0;
    for (uint32_t i = 0; i < result_count; i++) {
        out_results[i] = 0;
    }
    ty_vendor_call call = {.op = ty_graph_ok(graph) ? find_op(graph->model, op) : NULL};
    if (call.op == NULL) {
        ty_graph_report(graph, TY_NOT_FOUND,
                        "the model has no op '%.200s'; ty_model_use_ops gives it those of a "
                        "context's plugins",
                        op != NULL ? op : "");
        return 0;
    }
    if (input_count > call.op->most_inputs || result_count > call.op->output_count) {
        ty_graph_report(graph, TY_INVALID_ARGUMENT,
                        "%s has at most %u inputs and %u results, not %u and %u", op,
                        call.op->most_inputs, call.op->output_count, input_count, result_count);
        return 0;
    }
    ty_term *sources[TY_MAX_INPUTS];
    for (uint32_t i = 0; i < input_count; i++) {
        sources[i] = ty_graph_term(graph, inputs != NULL ? inputs[i] : 0);
    }
    ty_term model = {.op = TY_OP_CUSTOM, .input_count = input_count, .inputs = sources};
    ty_term *first =
        ty_graph_ok(graph) ? add_call(graph, &call, &model, attribute_count, attributes) : NULL;
    for (uint32_t i = 0; first != NULL && i < result_count; i++) {
        ty_term later = {.op = TY_TERM_RESULT,
                         .index = i,
                         .dtype = call.dtypes[i],
                         .form = call.forms[i],
                         .input_count = 1,
                         .inputs = &first};
        out_results[i] = ty_graph_value(graph, i == 0 ? first : ty_term_add(graph, &later));
    }
    return ty_graph_value(graph, first);
}
