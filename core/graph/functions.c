/* A model's functions and their ports. */
#include "base/record.h"
#include "graph/store.h"

#include <inttypes.h>
#include <tensoryard/tensor.h>

static ty_status check_port(const ty_port *port, bool is_input, ty_error *error) {
    if (is_input && ty_dtype_lookup(port->dtype) == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "'%s': %u is not an element type", port->name,
                       port->dtype);
    }
    if (port->rank < TY_ANY_RANK || port->rank > TY_MAX_RANK) {
        return ty_fail(error, TY_UNSUPPORTED, "'%s' has rank %d; the limit is %d", port->name,
                       port->rank, TY_MAX_RANK);
    }
    for (int32_t axis = 0; axis < port->rank; axis++) {
        if (port->shape[axis] < TY_ANY_EXTENT) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "'%s' has extent %" PRId64 " on axis %d",
                           port->name, port->shape[axis], axis);
        }
    }
    return TY_OK;
}

static ty_status copy_port(ty_arena *arena, const char *source, uint32_t stride, bool is_input,
                           uint32_t index, ty_port *port, ty_error *error) {
    memcpy(port, source, stride < sizeof *port ? stride : sizeof *port);
    port->struct_size = sizeof *port;
    TY_TRY(ty_record_known("ty_port", port->flags & ~(uint32_t)TY_PORT_DECIDES_SHAPE, error));
    TY_TRY(ty_record_tail("ty_port", source, sizeof *port, stride, error));
    port->name = port->name != NULL
                     ? ty_arena_printf(arena, "%s", port->name)
                     : ty_arena_printf(arena, "%s_%u", is_input ? "input" : "output", index);
    if (port->name == NULL) {
        return ty_model_out_of_memory(error);
    }
    TY_TRY(check_port(port, is_input, error));
    for (int32_t axis = 0; axis < TY_MAX_RANK; axis++) {
        const char *name = port->extent_names[axis];
        port->extent_names[axis] = NULL;
        if (axis < port->rank && port->shape[axis] == TY_ANY_EXTENT && name != NULL) {
            port->extent_names[axis] = ty_arena_printf(arena, "%s", name);
            if (port->extent_names[axis] == NULL) {
                return ty_model_out_of_memory(error);
            }
        }
    }
    return TY_OK;
}

static ty_status copy_ports(ty_arena *arena, const ty_function_definition *definition,
                            bool is_input, ty_port **out_ports, ty_error *error) {
    const char *source = (const char *)(is_input ? definition->inputs : definition->outputs);
    uint32_t count = is_input ? definition->input_count : definition->output_count;
    uint32_t stride = definition->port_stride;
    if (count != 0 && (source == NULL || stride < offsetof(ty_port, extent_names))) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "a function needs its ports, and port_stride set to sizeof(ty_port)");
    }
    ty_port *ports = ty_arena_allocate(arena, count, sizeof *ports);
    if (ports == NULL) {
        return ty_model_out_of_memory(error);
    }
    for (uint32_t i = 0; i < count; i++) {
        TY_TRY(
            copy_port(arena, source + (size_t)i * stride, stride, is_input, i, &ports[i], error));
    }
    *out_ports = ports;
    return TY_OK;
}

/* Done once here, so that checking a call takes no search. */
static bool link_named_axes(ty_arena *arena, ty_function *function) {
    ty_table names = {0};
    uint32_t count = function->input_count * TY_MAX_RANK;
    function->first_named = ty_arena_allocate(arena, count, sizeof *function->first_named);
    if (function->first_named == NULL) {
        return false;
    }
    for (uint32_t i = 0; i < count; i++) {
        const char *name = function->inputs[i / TY_MAX_RANK].extent_names[i % TY_MAX_RANK];
        if (name == NULL) {
            continue;
        }
        uint32_t first = ty_table_find(&names, ty_name_key(name));
        if (first == TY_NONE) {
            first = i;
            if (!ty_table_set(&names, arena, ty_name_key(name), i)) {
                return false;
            }
        }
        function->first_named[i] = (ty_named_axis){first / TY_MAX_RANK, first % TY_MAX_RANK};
    }
    return true;
}

static ty_status append_locked(ty_model *model, const ty_function_definition *definition,
                               ty_graph *graph, ty_error *error) {
    ty_arena *arena = &model->arena;
    ty_function *function = ty_arena_allocate(arena, 1, sizeof *function);
    ty_function **functions =
        ty_arena_grow(arena, model->functions, model->function_count, sizeof *functions);
    const char *name = definition->name != NULL ? definition->name : model->name;
    name = ty_arena_printf(arena, "%s", name);
    if (function == NULL || functions == NULL || name == NULL) {
        return ty_model_out_of_memory(error);
    }
    model->functions = functions;
    *function = (ty_function){.name = name,
                              .input_count = definition->input_count,
                              .output_count = definition->output_count,
                              .graph = graph,
                              .build = definition->build,
                              .user = definition->user};
    TY_TRY(copy_ports(arena, definition, true, &function->inputs, error));
    TY_TRY(copy_ports(arena, definition, false, &function->outputs, error));
    if (!link_named_axes(arena, function)) {
        return ty_model_out_of_memory(error);
    }
    functions[model->function_count++] = function;
    return TY_OK;
}

ty_status ty_model_append_function(ty_model *model, const ty_function_definition *definition,
                                   ty_graph *graph, ty_error *error) {
    ty_model_lock(model);
    ty_status status = append_locked(model, definition, graph, error);
    ty_model_unlock(model);
    return status;
}

ty_status ty_model_add_function(ty_model *model, const ty_function_definition *definition,
                                ty_error *error) {
    ty_function_definition known;
    TY_TRY(ty_record_take("ty_function_definition", &known, sizeof known, definition, error));
    if (model == NULL || known.build == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "a function needs a model, and a definition with build set");
    }
    if (known.input_count > TY_MAX_VALUES || known.output_count > TY_MAX_VALUES) {
        return ty_fail(error, TY_OVER_LIMIT, "%u inputs and %u outputs; the limit is %d of each",
                       known.input_count, known.output_count, TY_MAX_VALUES);
    }
    return ty_model_append_function(model, &known, NULL, error);
}

uint32_t ty_model_function_count(const ty_model *model) {
    if (model == NULL) {
        return 0;
    }
    ty_model_lock(model);
    uint32_t count = model->function_count;
    ty_model_unlock(model);
    return count;
}

ty_status ty_model_function(const ty_model *model, uint32_t index, const ty_function **out_function,
                            ty_error *error) {
    if (model == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "no model was given");
    }
    ty_model_lock(model);
    uint32_t count = model->function_count;
    *out_function = index < count ? model->functions[index] : NULL;
    ty_model_unlock(model);
    if (*out_function == NULL) {
        return ty_fail(error, TY_NOT_FOUND, "there is no function %u: '%s' has %u", index,
                       model->name, count);
    }
    return TY_OK;
}

uint32_t ty_model_input_count(const ty_model *model, uint32_t function) {
    const ty_function *found = NULL;
    return ty_model_function(model, function, &found, NULL) == TY_OK ? found->input_count : 0;
}

uint32_t ty_model_output_count(const ty_model *model, uint32_t function) {
    const ty_function *found = NULL;
    return ty_model_function(model, function, &found, NULL) == TY_OK ? found->output_count : 0;
}

static ty_status read_port(const ty_model *model, uint32_t function, bool is_input, uint32_t index,
                           ty_port *port, ty_error *error) {
    const ty_function *found = NULL;
    TY_TRY(ty_model_function(model, function, &found, error));
    uint32_t count = is_input ? found->input_count : found->output_count;
    if (index >= count) {
        return ty_fail(error, TY_NOT_FOUND, "there is no %s %u: '%s' has %u",
                       is_input ? "input" : "output", index, found->name, count);
    }
    if (port == NULL || port->struct_size < sizeof port->struct_size) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "set the port's struct_size to sizeof(ty_port)");
    }
    uint32_t size = port->struct_size;
    memcpy(port, is_input ? &found->inputs[index] : &found->outputs[index],
           size < sizeof *port ? size : sizeof *port);
    port->struct_size = size;
    return TY_OK;
}

ty_status ty_model_input(const ty_model *model, uint32_t function, uint32_t index, ty_port *port,
                         ty_error *error) {
    return read_port(model, function, true, index, port, error);
}

ty_status ty_model_output(const ty_model *model, uint32_t function, uint32_t index, ty_port *port,
                          ty_error *error) {
    return read_port(model, function, false, index, port, error);
}

static ty_status check_extents(const ty_function *function, const ty_tensor *const *inputs,
                               uint32_t index, ty_error *error) {
    const ty_port *port = &function->inputs[index];
    uint32_t rank = ty_tensor_rank(inputs[index]);
    const int64_t *shape = ty_tensor_shape(inputs[index]);
    if (rank != (uint32_t)port->rank) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "input '%s' has the shape %s, of rank %u, but the model takes rank %d",
                       port->name, ty_shape_text(rank, shape).text, rank, port->rank);
    }
    for (uint32_t axis = 0; axis < rank; axis++) {
        if (port->shape[axis] != TY_ANY_EXTENT && port->shape[axis] != shape[axis]) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "input '%s' has the shape %s, but the model takes %" PRId64
                           " on axis %u",
                           port->name, ty_shape_text(rank, shape).text, port->shape[axis], axis);
        }
        if (port->extent_names[axis] == NULL) {
            continue;
        }
        ty_named_axis first = function->first_named[index * TY_MAX_RANK + axis];
        int64_t settled = ty_tensor_shape(inputs[first.input])[first.axis];
        if (settled != shape[axis]) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "input '%s' has the shape %s, which makes '%s' %" PRId64
                           ", but input '%s' makes it %" PRId64,
                           port->name, ty_shape_text(rank, shape).text, port->extent_names[axis],
                           shape[axis], function->inputs[first.input].name, settled);
        }
    }
    return TY_OK;
}

ty_status ty_model_check_inputs(const ty_model *model, uint32_t function,
                                const ty_tensor *const *inputs, uint32_t input_count,
                                ty_error *error) {
    const ty_function *found = NULL;
    TY_TRY(ty_model_function(model, function, &found, error));
    if (input_count != found->input_count) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "'%s' takes %u input%s, but the call has %u",
                       found->name, found->input_count, found->input_count == 1 ? "" : "s",
                       input_count);
    }
    for (uint32_t i = 0; i < input_count; i++) {
        const ty_port *port = &found->inputs[i];
        if (inputs == NULL || inputs[i] == NULL) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "input '%s' is missing", port->name);
        }
        ty_dtype dtype = ty_tensor_dtype(inputs[i]);
        if (dtype != port->dtype) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "input '%s' has type %s, but the model takes %s", port->name,
                           ty_dtype_lookup(dtype)->name, ty_dtype_lookup(port->dtype)->name);
        }
        if (port->rank != TY_ANY_RANK) {
            TY_TRY(check_extents(found, inputs, i, error));
        }
        if ((port->flags & TY_PORT_DECIDES_SHAPE) != 0 && ty_tensor_data(inputs[i]) == NULL &&
            ty_tensor_bytes(inputs[i]) != 0) {
            return ty_fail(
                error, TY_INVALID_ARGUMENT,
                "input '%s' decides a shape, so it needs its contents, on the host and dense",
                port->name);
        }
    }
    return TY_OK;
}
