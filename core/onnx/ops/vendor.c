/* A node of another domain, which calls the op DOMAIN.TYPE of a plugin. */
#include "values.h"

#include <tensoryard/vendor.h>

static ty_named_attribute pass_attribute(onnx_call *call, const onnx_attribute *given) {
    if (given->tensor != NULL || given->graph != NULL || given->texts.count > 1) {
        fail_unsupported(call, "attribute '%s' is not numbers or one string", given->name);
    }
    if (given->texts.count == 1) {
        const char *text = given->texts.items[0];
        return (ty_named_attribute){given->name, TY_U8, (uint32_t)strlen(text), text};
    }
    if (given->reals.count != 0) {
        return (ty_named_attribute){given->name, TY_F64, given->reals.count, given->reals.items};
    }
    return (ty_named_attribute){given->name, TY_I64, given->integers.count, given->integers.items};
}

/* Those left out at the end are not passed on. */
static uint32_t used_count(onnx_slots slots) {
    while (slots.count > 0 && slots.items[slots.count - 1] == 0) {
        slots.count--;
    }
    return slots.count;
}

static ty_value lower_vendor_op(onnx_call *call) {
    const onnx_step *step = call->step;
    uint32_t source_count = used_count(step->inputs);
    uint32_t result_count = used_count(step->outputs);
    ty_value *sources = scratch(call, source_count, sizeof *sources);
    ty_value *results = scratch(call, result_count, sizeof *results);
    ty_named_attribute *attributes = scratch(call, step->attributes.count, sizeof *attributes);
    for (uint32_t i = 0; i < source_count; i++) {
        sources[i] = input(call, i);
    }
    for (uint32_t i = 0; i < step->attributes.count; i++) {
        attributes[i] = pass_attribute(call, &step->attributes.items[i]);
    }
    ty_value first = ty_apply(call->graph, vendor_op_name(call->task, step->node), source_count,
                              sources, step->attributes.count, attributes, result_count, results);
    for (uint32_t i = 1; i < result_count; i++) {
        set_output(call, i, results[i]);
    }
    return first;
}

const char *vendor_op_name(onnx_task *task, const onnx_node *node) {
    return ty_arena_printf(task->arena, "%s.%s", node->domain, node->op_type);
}

const onnx_op vendor_call_op = {"", lower_vendor_op, .form = FORM_HEAVY};
