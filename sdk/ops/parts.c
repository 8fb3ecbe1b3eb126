#include "parts.h"

#include "vendor.h"

static ty_operand temporary_in_order(ty_parts *parts, const ty_operand *like, ty_dtype dtype,
                                     const uint32_t *order) {
    int64_t shape[TY_MAX_RANK];
    for (uint32_t place = 0; place < like->rank; place++) {
        shape[place] = like->shape[order[place]];
    }
    ty_operand stored = ty_operand_dense(dtype, like->rank, shape);
    for (uint32_t place = 0; place < like->rank; place++) {
        stored.extent_scalar[place] = like->extent_scalar[order[place]];
    }
    if (parts->status == TY_OK) {
        parts->status = parts->emitter->temporary(parts->emitter->context, &stored, parts->error);
    }
    ty_operand view = stored;
    for (uint32_t place = 0; place < like->rank; place++) {
        ty_take_extent(&view, order[place], &stored, place);
        view.strides[order[place]] = stored.strides[place];
    }
    return view;
}

ty_operand ty_parts_row_major(ty_parts *parts, const ty_operand *like, ty_dtype dtype) {
    static const uint32_t order[TY_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    return temporary_in_order(parts, like, dtype, order);
}

ty_operand ty_parts_temporary(ty_parts *parts, const ty_operand *like, ty_dtype dtype) {
    for (uint32_t axis = 0; axis < like->rank; axis++) {
        if (like->strides[axis] == 0 && like->shape[axis] > 1) {
            return ty_parts_row_major(parts, like, dtype);
        }
    }
    uint32_t order[TY_MAX_RANK];
    ty_operand_order(like, order);
    return temporary_in_order(parts, like, dtype, order);
}

void ty_parts_begin(const ty_parts *parts, ty_draft *draft, ty_op op) {
    ty_draft_init(draft, op, parts->whole->name);
    draft->node.flags = parts->whole->flags;
}

void ty_parts_emit(ty_parts *parts, ty_draft *draft, const ty_operand *output) {
    ty_draft_add_output(draft, output);
    if (parts->status == TY_OK) {
        parts->status = parts->emitter->emit(parts->emitter->context, &draft->node, parts->error);
    }
}

void ty_parts_copy(ty_parts *parts, const ty_operand *target, const ty_operand *source) {
    ty_draft draft;
    bool converts = target->dtype != source->dtype;
    ty_parts_begin(parts, &draft, converts ? TY_OP_ELEMENTWISE : TY_OP_COPY);
    ty_draft_add_input(&draft, source);
    if (converts) {
        ty_draft_load(&draft, 0);
    }
    ty_parts_emit(parts, &draft, target);
}

ty_operand ty_parts_cast(ty_parts *parts, const ty_operand *source, ty_dtype dtype) {
    if (source->dtype == dtype) {
        return *source;
    }
    ty_operand target = ty_parts_temporary(parts, source, dtype);
    ty_parts_copy(parts, &target, source);
    return target;
}

ty_operand ty_parts_reduce(ty_parts *parts, const ty_operand *source, uint32_t axes,
                           ty_combine kind) {
    ty_operand target = *source;
    for (uint32_t axis = 0; axis < source->rank; axis++) {
        if ((axes >> axis & 1U) != 0) {
            target.shape[axis] = 1;
            target.extent_scalar[axis] = 0;
        }
    }
    target = ty_parts_row_major(parts, &target, ty_dtype_register(source->dtype));
    ty_draft draft;
    ty_parts_begin(parts, &draft, TY_OP_REDUCE);
    draft.node.attributes.reduce = (ty_reduce_attributes){axes, kind};
    ty_draft_add_input(&draft, source);
    ty_parts_emit(parts, &draft, &target);
    return target;
}

void ty_parts_matmul(ty_parts *parts, const ty_operand *target, const ty_operand *a,
                     const ty_operand *b) {
    ty_draft draft;
    ty_parts_begin(parts, &draft, TY_OP_MATMUL);
    ty_draft_add_input(&draft, a);
    ty_draft_add_input(&draft, b);
    ty_parts_emit(parts, &draft, target);
}

uint8_t ty_draft_read(ty_draft *draft, const ty_operand *input, const ty_operand *like,
                      ty_dtype type) {
    ty_operand stretched = ty_view_broadcast(input, like);
    ty_draft_add_input(draft, &stretched);
    uint8_t value = ty_draft_load(draft, draft->node.input_count - 1);
    return draft->program[value].type == type ? value : ty_draft_cast(draft, value, type);
}

uint8_t ty_draft_extent(ty_draft *draft, const ty_operand *operand, uint32_t axis) {
    if (operand->extent_scalar[axis] != 0) {
        return ty_draft_scalar(draft, operand->extent_scalar[axis] - 1U);
    }
    return ty_draft_integer(draft, TY_I64, operand->shape[axis]);
}

static void detach_epilogue(ty_parts *parts, const ty_op_definition *definition) {
    const ty_node *node = parts->whole;
    const ty_operand *output = ty_node_output(node, 0);
    uint32_t own = definition->most_inputs;
    ty_dtype dtype = node->operands[0].dtype;
    ty_operand result =
        ty_parts_temporary(parts, output, definition->converts ? ty_dtype_register(dtype) : dtype);

    ty_draft draft;
    ty_parts_begin(parts, &draft, node->op);
    draft.node.attributes = node->attributes;
    for (uint32_t i = 0; i < own; i++) {
        ty_draft_add_input(&draft, &node->operands[i]);
    }
    ty_parts_emit(parts, &draft, &result);

    ty_parts_begin(parts, &draft, TY_OP_ELEMENTWISE);
    ty_draft_add_input(&draft, &result);
    for (uint32_t i = own; i < node->input_count; i++) {
        ty_draft_add_input(&draft, &node->operands[i]);
    }
    for (uint32_t i = 0; i < node->program_length; i++) {
        ty_instruction instruction = node->program[i];
        if (instruction.opcode == TY_EXPR_RESULT) {
            instruction.opcode = TY_EXPR_INPUT;
            instruction.immediate.integer = 0;
        } else if (instruction.opcode == TY_EXPR_INPUT) {
            instruction.immediate.integer -= own - 1;
        }
        ty_draft_append(&draft, &instruction);
    }
    ty_parts_emit(parts, &draft, output);
}

/* An empty operand would make empty parts, and a packed one has no views. */
static bool has_plain_operands(const ty_node *node) {
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        if (ty_operand_elements(&node->operands[i]) == 0 || node->operands[i].packing != 0) {
            return false;
        }
    }
    return true;
}

ty_status ty_op_decompose(const ty_node *node, const ty_emitter *emitter, ty_error *error) {
    ty_draft whole;
    TY_TRY(ty_op_settle(&whole, node, error));
    const ty_op_definition *definition = ty_op_lookup(node->op);
    if (definition == NULL && whole.node.custom_rules != NULL && has_plain_operands(&whole.node)) {
        return ty_vendor_decompose(&whole.node, emitter, error);
    }
    ty_parts parts = {&whole.node, emitter, error, TY_OK};
    if (definition != NULL && definition->takes_epilogue && node->program_length > 0) {
        detach_epilogue(&parts, definition);
    } else if (definition == NULL || definition->decompose == NULL ||
               !has_plain_operands(&whole.node) || !definition->decompose(&parts, &whole.node)) {
        return ty_fail(error, TY_UNSUPPORTED, "this %s has no simpler parts",
                       ty_node_op_name(node));
    }
    return parts.status;
}
