/* Resolves names, expands function calls, and sorts each graph's nodes. */
#include "program.h"

#include <tensoryard/vendor.h>

typedef struct linker {
    onnx_task *task;
    const onnx_model *model;
    const ty_model *target;
    onnx_program program;
    ty_table slots_by_name;
    ty_table functions_by_name;
    uint64_t *function_sizes; /* 1 + the nodes that each expands to; 0 until it is counted */
    uint32_t scope_count;
    uint64_t nodes;
    uint64_t links;
} linker;

typedef struct scope {
    const struct scope *outer; /* whose names it sees; NULL for the model and for a function */
    onnx_step *owner;          /* the step whose body it is */
    const onnx_step *caller;   /* of the function that it is in, and that function */
    const onnx_function *function;
    int64_t opset;
    uint32_t depth;
    uint32_t number;
} scope;

static onnx_block *link_block(linker *state, scope names, const onnx_graph *graph);

static ty_key name_key(const scope *names, const char *name) {
    ty_key key = {0};
    ty_key_add(&key, names->number);
    ty_key_add_bytes(&key, name, strlen(name));
    return key;
}

static ty_key function_key(const char *domain, const char *name, const char *overload) {
    ty_key key = {0};
    ty_key_add_bytes(&key, domain, strlen(domain));
    ty_key_add_bytes(&key, name, strlen(name));
    ty_key_add_bytes(&key, overload, strlen(overload));
    return key;
}

static void spend(linker *state, uint64_t nodes, uint64_t links) {
    state->nodes += nodes;
    state->links += links;
    if (state->nodes > MAX_NODES || state->links > MAX_LINKS) {
        task_fail(state->task, TY_UNSUPPORTED,
                  "with its functions expanded, the model is over the limit of %d nodes or of %d "
                  "inputs, outputs and attributes",
                  MAX_NODES, MAX_LINKS);
    }
}

static uint32_t called_function(const linker *state, const onnx_node *node) {
    return ty_table_find(&state->functions_by_name,
                         function_key(node->domain, node->op_type, node->overload));
}

/* Counts without expanding, so that functions that multiply each other are refused at once. It
   counts too few where there are subgraphs or too much nesting, which linking then finds. */
static uint64_t expanded_nodes(linker *state, const onnx_graph *graph, uint32_t depth) {
    uint64_t nodes = graph->node_count;
    for (uint32_t i = 0; i < graph->node_count && nodes <= MAX_NODES && depth < MAX_NESTING; i++) {
        uint32_t function = called_function(state, &graph->nodes[i]);
        if (function == TY_NONE) {
            continue;
        }
        uint64_t *size = &state->function_sizes[function];
        if (*size == 0) {
            *size = 1;
            *size = 1 + expanded_nodes(state, &state->model->functions[function].body, depth + 1);
        }
        nodes += *size - 1;
    }
    return nodes;
}

static onnx_slots new_slots(linker *state, uint32_t count) {
    spend(state, 0, count);
    return (onnx_slots){ty_arena_allocate(state->task->arena, count, sizeof(uint32_t)), count};
}

static void bind_name(linker *state, const scope *names, const char *name, uint32_t slot) {
    ty_key key = name_key(names, name);
    if (ty_table_find(&state->slots_by_name, key) != TY_NONE) {
        task_fail(state->task, TY_INVALID_FILE, "'%s' is defined twice", name);
    }
    ty_table_set(&state->slots_by_name, state->task->arena, key, slot);
}

static uint32_t define(linker *state, const scope *names, onnx_slot slot) {
    if (slot.name[0] == '\0') {
        return 0;
    }
    onnx_program *program = &state->program;
    bind_name(state, names, slot.name, program->slot_count);
    *APPEND(state->task, program->slots, program->slot_count) = slot;
    return program->slot_count - 1;
}

static uint32_t resolve(linker *state, const scope *names, const char *name, const char *reader) {
    if (name[0] == '\0') {
        return 0;
    }
    onnx_step *owner = NULL;
    for (; names != NULL; owner = names->owner, names = names->outer) {
        uint32_t slot = ty_table_find(&state->slots_by_name, name_key(names, name));
        if (slot != TY_NONE) {
            if (owner != NULL) {
                *APPEND(state->task, owner->captures.items, owner->captures.count) = slot;
            }
            return slot;
        }
    }
    if (reader == NULL) {
        task_fail(state->task, TY_INVALID_FILE, "nothing computes output '%s'", name);
    }
    task_fail(state->task, TY_INVALID_FILE, "node '%s' reads '%s', which nothing defines", reader,
              name);
}

static onnx_slots define_inputs(linker *state, const scope *names, const onnx_graph *graph) {
    onnx_slots inputs = new_slots(state, graph->inputs.count);
    bool is_call = names->owner != NULL && names->outer == NULL;
    for (uint32_t i = 0; i < inputs.count; i++) {
        const char *name = graph->inputs.items[i];
        if (is_call) {
            onnx_slots arguments = names->owner->inputs;
            bind_name(state, names, name, i < arguments.count ? arguments.items[i] : 0);
        } else {
            onnx_slot slot = {
                .name = name, .producer = names->owner, .position = i, .body_input = true};
            inputs.items[i] = define(state, names, slot);
        }
    }
    return is_call ? (onnx_slots){0} : inputs;
}

static void define_initializers(linker *state, const scope *names, const onnx_graph *graph) {
    spend(state, 0, graph->initializer_count);
    for (uint32_t i = 0; i < graph->initializer_count; i++) {
        onnx_tensor *tensor = graph->initializers[i];
        /* Older files list their weights as inputs too. */
        uint32_t input = ty_table_find(&state->slots_by_name, name_key(names, tensor->name));
        if (input != TY_NONE && state->program.slots[input].tensor == NULL) {
            state->program.slots[input].tensor = tensor;
        } else {
            define(state, names, (onnx_slot){.name = tensor->name, .tensor = tensor});
        }
    }
}

/* Puts the caller's attributes, or the function's defaults, in place of references. */
static onnx_attributes resolve_attributes(linker *state, const scope *names,
                                          onnx_attributes given) {
    spend(state, 0, given.count);
    if (names->function == NULL) {
        return given;
    }
    onnx_attributes resolved = {
        .items = ty_arena_allocate(state->task->arena, given.count, sizeof *given.items)};
    for (uint32_t i = 0; i < given.count; i++) {
        const onnx_attribute *source = &given.items[i];
        const char *reference = source->reference;
        if (reference[0] != '\0') {
            spend(state, 0, names->caller->attributes.count + names->function->defaults.count);
            source = attribute_find(names->caller->attributes, reference);
            source = source != NULL ? source : attribute_find(names->function->defaults, reference);
        }
        if (source != NULL) {
            resolved.items[resolved.count] = *source;
            resolved.items[resolved.count++].name = given.items[i].name;
        }
    }
    return resolved;
}

static onnx_block *link_subgraph(linker *state, const scope *names, onnx_step *step,
                                 const char *name) {
    const onnx_attribute *attribute = attribute_find(step->attributes, name);
    if (attribute == NULL || attribute->graph == NULL) {
        task_fail(state->task, TY_INVALID_FILE, "%s node '%s' has no %s", step->node->op_type,
                  step->node->name, name);
    }
    scope inner = *names;
    inner.outer = names;
    inner.owner = step;
    return link_block(state, inner, attribute->graph);
}

static void link_call(linker *state, const scope *names, onnx_step *step,
                      const onnx_function *function) {
    if (step->inputs.count > function->body.inputs.count ||
        step->outputs.count > function->body.outputs.count) {
        task_fail(state->task, TY_INVALID_FILE,
                  "node '%s' has more inputs or outputs than function %s", step->node->name,
                  function->name);
    }
    scope inner = {.owner = step,
                   .caller = step,
                   .function = function,
                   .opset = function->opset != 0 ? function->opset : names->opset,
                   .depth = names->depth};
    step->op = &function_call_op;
    step->bodies[0] = link_block(state, inner, &function->body);
}

static void link_step(linker *state, const scope *names, onnx_step *step) {
    const onnx_node *node = step->node;
    step->inputs = new_slots(state, node->inputs.count);
    for (uint32_t i = 0; i < node->inputs.count; i++) {
        step->inputs.items[i] = resolve(state, names, node->inputs.items[i], node->name);
    }
    step->attributes = resolve_attributes(state, names, node->attributes);
    uint32_t function = called_function(state, node);
    if (function != TY_NONE) {
        link_call(state, names, step, &state->model->functions[function]);
        return;
    }
    step->op = op_find(node->domain, node->op_type);
    if (node->domain[0] != '\0' &&
        ty_model_has_op(state->target, vendor_op_name(state->task, node))) {
        step->op = &vendor_call_op;
    } else if (step->op != NULL && step->op->form == FORM_BRANCH) {
        step->bodies[0] = link_subgraph(state, names, step, "then_branch");
        step->bodies[1] = link_subgraph(state, names, step, "else_branch");
    } else if (step->op != NULL && (step->op->form == FORM_LOOP || step->op->form == FORM_SCAN)) {
        step->bodies[0] = link_subgraph(state, names, step, "body");
    }
}

/* Appends a step after all that it depends on. The search keeps its own stack, for deep graphs. */
static void append_sorted(linker *state, onnx_block *block, onnx_step *first, onnx_step **stack) {
    uint32_t depth = 0;
    stack[depth++] = first;
    first->visits = 1;
    while (depth > 0) {
        onnx_step *step = stack[depth - 1];
        uint32_t next = step->visits++ - 1;
        if (next == step->inputs.count + step->captures.count) {
            step->sorted = true;
            block->steps[block->step_count++] = step;
            depth--;
            continue;
        }
        uint32_t slot = next < step->inputs.count ? step->inputs.items[next]
                                                  : step->captures.items[next - step->inputs.count];
        onnx_step *producer = state->program.slots[slot].producer;
        if (producer == NULL || producer->scope != step->scope || producer->sorted) {
            continue;
        }
        if (producer->visits != 0) {
            task_fail(state->task, TY_INVALID_FILE, "node '%s' depends on its own output",
                      producer->node->name);
        }
        producer->visits = 1;
        stack[depth++] = producer;
    }
}

static void mark_used(onnx_program *program, onnx_slots slots) {
    for (uint32_t i = 0; i < slots.count; i++) {
        program->slots[slots.items[i]].used = slots.items[i] != 0;
    }
}

/* From the outside in, so that the body of a step that goes keeps nothing alive. */
static void drop_unused_steps(onnx_program *program, onnx_block *block) {
    mark_used(program, block->outputs);
    uint32_t first = block->step_count;
    for (uint32_t i = block->step_count; i-- > 0;) {
        onnx_step *step = block->steps[i];
        bool used = false;
        for (uint32_t j = 0; j < step->outputs.count; j++) {
            used = used || program->slots[step->outputs.items[j]].used;
        }
        if (used) {
            mark_used(program, step->inputs);
            for (size_t j = 0; j < TY_COUNT(step->bodies) && step->bodies[j] != NULL; j++) {
                drop_unused_steps(program, step->bodies[j]);
            }
            block->steps[--first] = step;
        }
    }
    block->steps += first;
    block->step_count -= first;
}

static onnx_block *link_block(linker *state, scope names, const onnx_graph *graph) {
    ty_arena *arena = state->task->arena;
    if (++names.depth > MAX_NESTING) {
        task_fail(state->task, TY_UNSUPPORTED,
                  "functions and subgraphs are recursive, or nest deeper than the limit of %d",
                  MAX_NESTING);
    }
    names.number = state->scope_count++;
    spend(state, graph->node_count, 0);
    onnx_block *block = ty_arena_allocate(arena, 1, sizeof *block);
    block->inputs = define_inputs(state, &names, graph);
    define_initializers(state, &names, graph);

    /* Outputs come first, because converters write nodes out of order. */
    onnx_step *steps = ty_arena_allocate(arena, graph->node_count, sizeof *steps);
    for (uint32_t i = 0; i < graph->node_count; i++) {
        const onnx_node *node = &graph->nodes[i];
        steps[i] = (onnx_step){.node = node,
                               .opset = names.opset,
                               .scope = names.number,
                               .outputs = new_slots(state, node->outputs.count)};
        for (uint32_t j = 0; j < node->outputs.count; j++) {
            onnx_slot slot = {.name = node->outputs.items[j], .producer = &steps[i], .position = j};
            steps[i].outputs.items[j] = define(state, &names, slot);
        }
    }
    for (uint32_t i = 0; i < graph->node_count; i++) {
        link_step(state, &names, &steps[i]);
    }
    block->outputs = new_slots(state, graph->outputs.count);
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        block->outputs.items[i] = resolve(state, &names, graph->outputs.items[i], NULL);
    }

    block->steps = ty_arena_allocate(arena, graph->node_count, sizeof *block->steps);
    onnx_step **stack = ty_arena_allocate(arena, graph->node_count, sizeof *stack);
    for (uint32_t i = 0; i < graph->node_count; i++) {
        if (!steps[i].sorted) {
            append_sorted(state, block, &steps[i], stack);
        }
    }
    return block;
}

onnx_program program_link(onnx_task *task, const onnx_model *model, const ty_model *target) {
    linker state = {.task = task, .model = model, .target = target};
    APPEND(task, state.program.slots, state.program.slot_count)->name = "";
    for (uint32_t i = 0; i < model->function_count; i++) {
        const onnx_function *function = &model->functions[i];
        ty_table_set(&state.functions_by_name, task->arena,
                     function_key(function->domain, function->name, function->overload), i);
    }
    state.function_sizes = ty_arena_allocate(task->arena, model->function_count, sizeof(uint64_t));
    spend(&state, expanded_nodes(&state, model->graph, 0), 0);
    state.nodes = 0;
    onnx_block *main_block = link_block(&state, (scope){.opset = model->opset}, model->graph);
    drop_unused_steps(&state.program, main_block);
    state.program.main = main_block;
    return state.program;
}
