/* A flat graph's life, the checks on its scalars, and the loading of its constants. */
#include "graph/flatten.h"
#include "graph/rewrite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <tensoryard/tensor.h>

/* What a build function made must be what its ports promised. */
static ty_status check_built(const ty_function *function, const ty_graph *graph,
                             const ty_tensor *const *inputs, ty_error *error) {
    if (graph->inputs.count != function->input_count ||
        graph->outputs.count != function->output_count) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "'%s' has %u inputs and %u outputs, but its graph declares %u and %u",
                       function->name, function->input_count, function->output_count,
                       graph->inputs.count, graph->outputs.count);
    }
    for (uint32_t i = 0; i < function->input_count; i++) {
        const ty_term *input = graph->inputs.items[i];
        uint32_t rank = ty_tensor_rank(inputs[i]);
        const int64_t *shape = ty_tensor_shape(inputs[i]);
        if (input->dtype != function->inputs[i].dtype || input->form.rank != rank ||
            (rank != 0 && memcmp(input->form.shape, shape, rank * sizeof *shape) != 0)) {
            return ty_fail(
                error, TY_INVALID_ARGUMENT,
                "input '%s' is %s%s, but the graph of '%s' declares %s%s", function->inputs[i].name,
                ty_dtype_lookup(function->inputs[i].dtype)->name, ty_shape_text(rank, shape).text,
                function->name, ty_term_type_name(input), ty_form_text(&input->form).text);
        }
    }
    for (uint32_t i = 0; i < function->output_count; i++) {
        const ty_term *output = graph->outputs.items[i];
        const ty_dtype_traits *promised = ty_dtype_lookup(function->outputs[i].dtype);
        if (promised != NULL && output->dtype != function->outputs[i].dtype) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "output '%s' is declared as %s, but the graph computes %s",
                           function->outputs[i].name, promised->name, ty_term_type_name(output));
        }
    }
    return TY_OK;
}

static ty_status build(const ty_function *function, ty_graph *graph, const ty_tensor *const *inputs,
                       ty_error *error) {
    ty_error cause = {0};
    graph->lent = true;
    ty_status status = function->build(function->user, graph, inputs, &cause);
    graph->lent = false;
    if (status != TY_OK && cause.message[0] != '\0') {
        return ty_fail(error, status, "%s", cause.message);
    }
    TY_TRY(ty_graph_status(graph, error));
    if (status != TY_OK) {
        return ty_fail(error, status, "the build function of '%s' failed", function->name);
    }
    return check_built(function, graph, inputs, error);
}

static ty_flat_graph *flatten(ty_graph *graph, const ty_flat_target *target) {
    ty_flattening *flattening = ty_arena_allocate(&graph->arena, 1, sizeof *flattening);
    atomic_init(&flattening->references, 1);
    flattening->graph = graph;
    if (target != NULL) {
        flattening->target = *target;
    }
    ty_rewrite(graph, &flattening->target);
    ty_flattening_emit(flattening);
    return &flattening->flat;
}

static ty_status flatten_or_escape(ty_graph *graph, const ty_flat_target *target,
                                   ty_flat_graph **out_graph, ty_error *error) {
    jmp_buf escape;
    if (setjmp(escape) != 0) {
        graph->arena.escape = NULL;
        TY_TRY(ty_graph_status(graph, error));
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while rewriting the graph");
    }
    graph->arena.escape = &escape;
    *out_graph = flatten(graph, target);
    graph->arena.escape = NULL;
    return TY_OK;
}

ty_status ty_model_flatten(ty_model *model, uint32_t function, const ty_tensor *const *inputs,
                           const ty_flat_target *target, ty_flat_graph **out_graph,
                           ty_error *error) {
    *out_graph = NULL;
    const ty_function *found = NULL;
    TY_TRY(ty_model_function(model, function, &found, error));
    ty_graph *graph =
        found->graph != NULL ? ty_graph_clone(found->graph) : ty_graph_create(model, found->name);
    if (graph == NULL) {
        return ty_model_out_of_memory(error);
    }
    graph->for_plan = true;
    ty_status status = ty_graph_status(graph, error);
    if (status == TY_OK && found->graph == NULL) {
        status = build(found, graph, inputs, error);
    }
    if (status == TY_OK) {
        status = flatten_or_escape(graph, target, out_graph, error);
    }
    if (status != TY_OK) {
        ty_graph_discard(graph);
    }
    return status;
}

void ty_flat_retain(ty_flat_graph *graph) {
    atomic_fetch_add(&((ty_flattening *)graph)->references, 1);
}

void ty_flat_release(ty_flat_graph *graph) {
    ty_flattening *flattening = (ty_flattening *)graph;
    if (flattening != NULL && atomic_fetch_sub(&flattening->references, 1) == 1) {
        ty_graph_discard(flattening->graph);
    }
}

static ty_status check_update(const ty_flat_graph *graph, const ty_node *node,
                              const int64_t *scalars, ty_error *error) {
    const ty_update_attributes *update = &node->attributes.update;
    const ty_operand *source = ty_node_input(node, 0);
    const ty_operand *state = ty_node_output(node, 0);
    uint16_t extent_scalar = source->extent_scalar[update->axis];
    int64_t extent = extent_scalar != 0 ? scalars[extent_scalar - 1] : source->shape[update->axis];
    int64_t position = update->scalar != 0 ? scalars[update->scalar - 1] : 0;
    if (position > state->shape[update->axis] - extent) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "writing %" PRId64 " at position %" PRId64
                       " overruns the state '%s', which holds %" PRId64 " along axis %u",
                       extent, position, graph->tensors[state->tensor].name,
                       state->shape[update->axis], update->axis);
    }
    return TY_OK;
}

ty_status ty_flat_check_scalars(const ty_flat_graph *graph, const int64_t *scalars, uint32_t count,
                                ty_error *error) {
    const ty_flattening *flattening = (const ty_flattening *)graph;
    if (count != graph->scalar_count || (count != 0 && scalars == NULL)) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "'%s' takes %u run-time scalars, but the call has %u",
                       flattening->graph->name, graph->scalar_count, scalars != NULL ? count : 0);
    }
    for (uint32_t i = 0; i < count; i++) {
        const ty_run_scalar *declared = &flattening->graph->scalars[i];
        int least = declared->is_extent ? 1 : 0;
        if (scalars[i] < least || scalars[i] > declared->bound) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "the scalar '%s' is %" PRId64 ", but must be from %d to %" PRId64,
                           declared->name, scalars[i], least, declared->bound);
        }
    }
    /* With no scalars, the builder has checked every update. */
    for (uint32_t i = 0; count != 0 && i < flattening->update_count; i++) {
        TY_TRY(check_update(graph, &graph->nodes[flattening->updates[i]], scalars, error));
    }
    return TY_OK;
}

static ty_term *source_of(const ty_flat_graph *graph, uint32_t tensor) {
    return ((const ty_flattening *)graph)->sources[tensor];
}

bool ty_flat_revisions(const ty_flat_graph *graph, uint64_t *out_revisions) {
    const ty_term_list *terms = &((const ty_flattening *)graph)->graph->terms;
    uint64_t *by_term = calloc((size_t)terms->count + 1, sizeof *by_term);
    if (by_term == NULL) {
        return false;
    }
    /* A folded term's inputs are older than it. */
    for (uint32_t i = 0; i < terms->count; i++) {
        const ty_term *term = terms->items[i];
        by_term[i] = term->op == TY_TERM_WEIGHT ? term->stored->revision : 0;
        for (uint32_t k = 0; term->folded && k < term->input_count; k++) {
            uint64_t input = by_term[term->inputs[k]->id];
            by_term[i] = input > by_term[i] ? input : by_term[i];
        }
    }
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        bool constant = graph->tensors[i].kind == TY_FLAT_CONSTANT;
        out_revisions[i] = constant ? by_term[source_of(graph, i)->id] : 0;
    }
    free(by_term);
    return true;
}

ty_status ty_flat_load(const ty_flat_graph *graph, uint32_t tensor, ty_flat_contents *out_contents,
                       ty_error *error) {
    *out_contents = (ty_flat_contents){0};
    if (tensor >= graph->tensor_count || graph->tensors[tensor].kind != TY_FLAT_CONSTANT) {
        return ty_fail(error, TY_INTERNAL, "tensor %u is not a constant", tensor);
    }
    ty_term *term = source_of(graph, tensor);
    out_contents->lasting = term->op == TY_TERM_WEIGHT && term->stored->data != NULL;
    out_contents->data = out_contents->lasting ? term->stored->data : term->data;
    if (out_contents->data != NULL) {
        return TY_OK;
    }
    void *owned = malloc(ty_term_bytes(term));
    if (owned == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "no host memory for the %s of '%s'",
                       ty_bytes_text(ty_term_bytes(term)).text, graph->tensors[tensor].name);
    }
    ty_status status = ty_term_evaluate(NULL, term, term->dtype, owned, error);
    if (status != TY_OK) {
        free(owned);
        return status;
    }
    *out_contents = (ty_flat_contents){.data = owned, .owned = owned};
    return TY_OK;
}

void ty_flat_drop(const ty_flat_graph *graph, uint32_t tensor, const ty_flat_contents *contents,
                  uint64_t offset, uint64_t bytes) {
    if (contents->lasting) {
        ty_weight_drop(source_of(graph, tensor)->stored, offset, bytes);
    }
}

void ty_flat_unload(const ty_flat_graph *graph, uint32_t tensor, ty_flat_contents *contents) {
    ty_flat_drop(graph, tensor, contents, 0, UINT64_MAX);
    free(contents->owned);
    *contents = (ty_flat_contents){0};
}
