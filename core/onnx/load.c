/* The public calls: from a file to a model's weights and function, or to a tensor. */
#include "program.h"

#include <stdlib.h>
#include <tensoryard/onnx.h>
#include <tensoryard/tensor.h>
#include <tensoryard/vendor.h>

/* A tensor attribute above this many elements becomes a weight, so that no graph copies it. */
enum { LARGEST_LITERAL = 256 };

/* What a model borrows. Constant once it is loaded. */
typedef struct onnx_source {
    ty_arena arena;
    onnx_files files;
    onnx_program program;
} onnx_source;

typedef struct loading {
    onnx_task task;
    const char *path;
    onnx_source *source;
    ty_model *model;
    ty_tensor *tensor;
    ty_table weight_names;
} loading;

static void clear_source(onnx_source *source) {
    files_unmap(&source->files);
    ty_arena_release(&source->arena);
}

static void release_source(void *user) {
    clear_source(user);
    free(user);
}

static ty_status build_function(void *user, ty_graph *graph, const ty_tensor *const *inputs,
                                ty_error *error) {
    return program_lower(&((const onnx_source *)user)->program, graph, inputs, error);
}

/* Subgraphs and functions may repeat a name, and a model's weights may not. */
static const char *unique_name(loading *state, const char *name) {
    ty_arena *arena = state->task.arena;
    for (;;) {
        ty_key key = {0};
        ty_key_add_bytes(&key, name, strlen(name));
        if (name[0] != '\0' && ty_table_find(&state->weight_names, key) == TY_NONE) {
            ty_table_set(&state->weight_names, arena, key, 0);
            return name;
        }
        name = ty_arena_printf(arena, "%s#%zu", name, state->weight_names.count);
    }
}

static void add_weight(loading *state, onnx_tensor *tensor, const char *name) {
    tensor_locate(&state->task, &state->source->files, tensor);
    if (tensor->weight != NULL || tensor->elements == 0) {
        return;
    }
    ty_weight_source source = {.struct_size = sizeof source};
    if (tensor_needs_fill(tensor)) {
        source.fill = tensor_fill;
        source.user = tensor;
    } else {
        source.data = tensor->contents.data;
        source.flags = tensor->mapped ? TY_WEIGHT_MAPPED : 0;
    }
    tensor->weight = unique_name(state, name);
    task_check(&state->task,
               ty_model_add_weight(state->model, tensor->weight, tensor->type->dtype, tensor->rank,
                                   tensor->shape, &source, state->task.error));
}

static void add_attribute_weights(loading *state, const onnx_block *block) {
    for (uint32_t i = 0; i < block->step_count; i++) {
        const onnx_step *step = block->steps[i];
        for (uint32_t j = 0; j < step->attributes.count; j++) {
            onnx_tensor *tensor = step->attributes.items[j].tensor;
            if (tensor != NULL && tensor->elements > LARGEST_LITERAL) {
                add_weight(state, tensor, step->node->name);
            } else if (tensor != NULL) {
                tensor_locate(&state->task, &state->source->files, tensor);
            }
        }
        for (size_t j = 0; j < TY_COUNT(step->bodies) && step->bodies[j] != NULL; j++) {
            add_attribute_weights(state, step->bodies[j]);
        }
    }
}

static void add_weights(loading *state) {
    const onnx_program *program = &state->source->program;
    for (uint32_t i = 0; i < program->slot_count; i++) {
        const onnx_slot *slot = &program->slots[i];
        if (slot->tensor != NULL && slot->used && slot->tensor->type->dtype != 0) {
            add_weight(state, slot->tensor, slot->name);
        }
    }
    add_attribute_weights(state, program->main);
}

static ty_port describe_port(onnx_task *task, onnx_gaps *gaps, const char *name, onnx_bytes info) {
    ty_port port = {.struct_size = sizeof port, .name = name};
    const char *missing = port_parse(task, info, &port);
    if (missing != NULL) {
        gaps_add(task, gaps, "type ", missing);
    } else if (port.dtype == 0) {
        task_fail(task, TY_INVALID_FILE, "input or output '%s' has no type", name);
    }
    return port;
}

static ty_function_definition describe_function(loading *state, onnx_gaps *gaps,
                                                const onnx_graph *graph) {
    onnx_task *task = &state->task;
    const onnx_program *program = &state->source->program;
    ty_port *inputs = ty_arena_allocate(task->arena, graph->inputs.count, sizeof *inputs);
    ty_port *outputs = ty_arena_allocate(task->arena, graph->outputs.count, sizeof *outputs);
    uint32_t input_count = 0;
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const onnx_slot *slot = &program->slots[program->main->inputs.items[i]];
        if (slot->tensor == NULL) {
            inputs[input_count] = describe_port(task, gaps, slot->name, graph->input_infos[i]);
            inputs[input_count++].flags = slot->decides_shape ? TY_PORT_DECIDES_SHAPE : 0;
        }
    }
    if (graph->outputs.count == 0) {
        task_fail(task, TY_INVALID_FILE, "the graph has no outputs");
    }
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        outputs[i] = describe_port(task, gaps, graph->outputs.items[i], graph->output_infos[i]);
    }
    return (ty_function_definition){.struct_size = sizeof(ty_function_definition),
                                    .input_count = input_count,
                                    .output_count = graph->outputs.count,
                                    .port_stride = sizeof(ty_port),
                                    .name = "main",
                                    .inputs = inputs,
                                    .outputs = outputs,
                                    .build = build_function,
                                    .user = state->source};
}

static void load_model(void *user) {
    loading *state = user;
    onnx_task *task = &state->task;
    onnx_source *source = state->source;
    onnx_model model = model_parse(task, files_map_main(task, &source->files, state->path));
    source->program = program_link(task, &model, state->model);
    onnx_gaps gaps = {0};
    gaps_find(task, &gaps, &source->program);
    program_mark_shapes(task, &gaps, &source->program);
    ty_function_definition function = describe_function(state, &gaps, model.graph);
    gaps_report(task, &gaps);
    add_weights(state);
    task_check(task, ty_model_add_function(state->model, &function, task->error));
    files_drop_pages(&source->files);
}

ty_status ty_onnx_load(const char *path, ty_model **out_model, ty_error *error) {
    return ty_onnx_load_with(path, NULL, out_model, error);
}

ty_status ty_onnx_load_with(const char *path, ty_context *context, ty_model **out_model,
                            ty_error *error) {
    if (path == NULL || out_model == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "ty_onnx_load needs a path and a place for the model");
    }
    *out_model = NULL;
    loading state = {.task.error = error, .path = path};
    const char *slash = strrchr(path, '/');
    TY_TRY(ty_model_create(slash != NULL ? slash + 1 : path, &state.model, error));
    state.source = calloc(1, sizeof *state.source);
    ty_status status = state.source == NULL
                           ? ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory")
                           : ty_model_attach(state.model, release_source, state.source, error);
    if (status == TY_OK && context != NULL) {
        status = ty_model_use_ops(state.model, context, error);
    }
    if (status == TY_OK) {
        state.task.arena = &state.source->arena;
        status = task_run(&state.task, load_model, &state);
    }
    if (status != TY_OK) {
        ty_error_prefix(error, "%s", path);
        ty_model_release(state.model);
        return status;
    }
    *out_model = state.model;
    return TY_OK;
}

static void load_tensor(void *user) {
    loading *state = user;
    onnx_task *task = &state->task;
    onnx_files *files = &state->source->files;
    onnx_tensor *tensor = tensor_parse(task, files_map_main(task, files, state->path));
    if (tensor->type->dtype == 0 || tensor->type->packed_bits != 0) {
        task_fail(task, TY_UNSUPPORTED, "type %s is not implemented", tensor->type->name);
    }
    tensor_locate(task, files, tensor);
    task_check(task, ty_tensor_create(tensor->type->dtype, tensor->rank, tensor->shape,
                                      &state->tensor, task->error));
    tensor_fill(tensor, ty_tensor_data(state->tensor), tensor->contents.size, NULL);
}

ty_status ty_onnx_read_tensor(const char *path, ty_tensor **out_tensor, ty_error *error) {
    if (path == NULL || out_tensor == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "ty_onnx_read_tensor needs a path and a place for the tensor");
    }
    onnx_source source = {0};
    loading state = {
        .task = {.arena = &source.arena, .error = error}, .path = path, .source = &source};
    ty_status status = task_run(&state.task, load_tensor, &state);
    if (status != TY_OK) {
        ty_error_prefix(error, "%s", path);
    }
    clear_source(&source);
    *out_tensor = state.tensor;
    return status;
}
