/* Walks a program for one set of inputs, and hands each step to its op's lowering. */
#include "ops/values.h"

#include <stdio.h>
#include <tensoryard/tensor.h>

typedef struct onnx_build {
    onnx_task task;
    const onnx_program *program;
    ty_graph *graph;
    const ty_tensor *const *inputs;
    onnx_item *items; /* by slot */
    int64_t steps;
    const onnx_node *current; /* for errors; NULL outside any node */
} onnx_build;

void *scratch(onnx_call *call, int64_t count, size_t size) {
    if (count < 0 || count > MAX_TABLE) {
        fail_unsupported(call, "it needs a table of %" PRId64 " entries; the limit is %d", count,
                         MAX_TABLE);
    }
    return ty_arena_allocate(call->task->arena, (size_t)count, size);
}

void spend_steps(onnx_call *call, int64_t count) {
    if (count < 0 || count > MAX_NODES - call->build->steps) {
        fail_unsupported(call, "unrolled, the model is over the limit of %d nodes", MAX_NODES);
    }
    call->build->steps += count;
}

ty_value tensor_value(onnx_call *call, onnx_tensor *tensor) {
    if (tensor->weight != NULL) {
        return ty_weight(call->graph, tensor->weight);
    }
    int64_t bytes = ty_dtype_bytes(tensor->type->dtype, tensor->elements);
    void *data = scratch(call, bytes, 1);
    tensor_fill(tensor, data, (uint64_t)bytes, NULL);
    return ty_constant(call->graph, tensor->type->dtype, tensor->rank, tensor->shape, data);
}

static onnx_item slot_item(onnx_call *call, uint32_t number) {
    const onnx_slot *slot = &call->build->program->slots[number];
    onnx_item *item = &call->build->items[number];
    if (number != 0 && item->tensor == 0 && item->sequence == NULL) {
        if (slot->tensor == NULL) {
            fail_invalid(call, "'%s' is an output that its op does not have", slot->name);
        }
        item->tensor = tensor_value(call, slot->tensor);
        task_check(call->task, ty_graph_status(call->graph, call->task->error));
    }
    return *item;
}

ty_value tensor_of(onnx_call *call, onnx_item item) {
    if (item.sequence != NULL) {
        fail_invalid(call, "a sequence stands where a tensor is needed");
    }
    return item.tensor;
}

uint32_t input_count(const onnx_call *call) {
    return call->step->inputs.count;
}

bool has_input(const onnx_call *call, uint32_t position) {
    return position < input_count(call) && call->step->inputs.items[position] != 0;
}

onnx_item input_item(onnx_call *call, uint32_t position) {
    if (!has_input(call, position)) {
        fail_invalid(call, "input %u is missing", position);
    }
    return slot_item(call, call->step->inputs.items[position]);
}

ty_value input(onnx_call *call, uint32_t position) {
    return tensor_of(call, input_item(call, position));
}

ty_value optional_input(onnx_call *call, uint32_t position) {
    return has_input(call, position) ? input(call, position) : 0;
}

uint32_t output_count(const onnx_call *call) {
    return call->step->outputs.count;
}

bool wants_output(const onnx_call *call, uint32_t position) {
    return position < output_count(call) &&
           call->build->program->slots[call->step->outputs.items[position]].used;
}

void set_output_item(onnx_call *call, uint32_t position, onnx_item item) {
    if (wants_output(call, position)) {
        call->build->items[call->step->outputs.items[position]] = item;
    }
}

void set_output(onnx_call *call, uint32_t position, ty_value value) {
    set_output_item(call, position, (onnx_item){.tensor = value});
}

static void lower_step(const onnx_call *outer, const onnx_step *step) {
    char label[256];
    (void)snprintf(label, sizeof label, "%.127s%s%s", outer->label,
                   outer->label[0] != '\0' ? "/" : "", step->node->name);
    onnx_call call = *outer;
    call.step = step;
    call.opset = step->opset;
    call.variant = step->op->variant;
    call.label = label;
    call.build->current = step->node;
    spend_steps(&call, 1);
    ty_graph_label(call.graph, label);
    ty_value first = step->op->lower(&call);
    if (first != 0) {
        set_output(&call, 0, first);
    }
    task_check(call.task, ty_graph_status(call.graph, call.task->error));
}

static onnx_item *lower_block(onnx_call *call, const onnx_block *block) {
    const onnx_node *owner = call->build->current;
    for (uint32_t i = 0; i < block->step_count; i++) {
        lower_step(call, block->steps[i]);
    }
    call->build->current = owner;
    onnx_item *results =
        ty_arena_allocate(call->task->arena, block->outputs.count, sizeof *results);
    for (uint32_t i = 0; i < block->outputs.count; i++) {
        results[i] = slot_item(call, block->outputs.items[i]);
    }
    return results;
}

onnx_item *lower_body(onnx_call *call, const onnx_block *body, const onnx_item *arguments) {
    spend_steps(call, 1 + body->outputs.count / 8);
    for (uint32_t i = 0; i < body->inputs.count; i++) {
        call->build->items[body->inputs.items[i]] = arguments[i];
    }
    onnx_item *results = lower_block(call, body);
    ty_graph_label(call->graph, call->label);
    return results;
}

static ty_value declare_input(onnx_call *call, const onnx_slot *slot, const ty_tensor *tensor) {
    ty_dtype dtype = ty_tensor_dtype(tensor);
    uint32_t rank = ty_tensor_rank(tensor);
    const int64_t *shape = ty_tensor_shape(tensor);
    ty_value value = ty_input(call->graph, slot->name, dtype, rank, shape);
    if (!slot->decides_shape) {
        return value;
    }
    int64_t elements = elements_of(call, value);
    if (elements > MAX_SHAPE_DATA) {
        fail_unsupported(call,
                         "the contents of input '%s' decide a shape, and it has %" PRId64
                         " elements; the limit is %d",
                         slot->name, elements, MAX_SHAPE_DATA);
    }
    if (elements > 0 && ty_tensor_data(tensor) == NULL) {
        fail_invalid(call, "the contents of input '%s' decide a shape; give them, on the host",
                     slot->name);
    }
    return ty_constant(call->graph, dtype, rank, shape, ty_tensor_data(tensor));
}

static void lower_main(void *user) {
    onnx_build *build = user;
    const onnx_program *program = build->program;
    const onnx_block *block = program->main;
    onnx_call call = {.task = &build->task, .graph = build->graph, .label = "", .build = build};
    build->items = ty_arena_allocate(call.task->arena, program->slot_count, sizeof(onnx_item));
    const ty_tensor *const *next = build->inputs;
    for (uint32_t i = 0; i < block->inputs.count; i++) {
        const onnx_slot *slot = &program->slots[block->inputs.items[i]];
        if (slot->tensor == NULL) {
            build->items[block->inputs.items[i]].tensor = declare_input(&call, slot, *next++);
        }
    }
    task_check(call.task, ty_graph_status(call.graph, call.task->error));
    const onnx_item *results = lower_block(&call, block);
    for (uint32_t i = 0; i < block->outputs.count; i++) {
        ty_output(call.graph, program->slots[block->outputs.items[i]].name,
                  tensor_of(&call, results[i]));
    }
}

ty_status program_lower(const onnx_program *program, ty_graph *graph,
                        const ty_tensor *const *inputs, ty_error *error) {
    ty_arena arena = {0};
    onnx_build build = {.task = {.arena = &arena, .error = error},
                        .program = program,
                        .graph = graph,
                        .inputs = inputs};
    ty_status status = task_run(&build.task, lower_main, &build);
    /* The builder's own messages already name the node. */
    if (status != TY_OK && build.current != NULL) {
        if (ty_graph_status(graph, NULL) == status) {
            ty_error_prefix(error, "%s", build.current->op_type);
        } else {
            ty_error_prefix(error, "%s: %.200s", build.current->op_type, build.current->name);
        }
    }
    ty_arena_release(&arena);
    return status;
}
