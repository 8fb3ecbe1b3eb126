/* What split rules have in common. */
#include "vendor.h"

#include <string.h>

static ty_split_axis uncut(int64_t extent) {
    ty_split_axis split = {.extent = extent, .granule = 1};
    memset(split.operand_axis, TY_NO_AXIS, sizeof split.operand_axis);
    return split;
}

ty_split_axis ty_split_output(const ty_node *node, uint32_t axis) {
    ty_split_axis split = uncut(ty_node_output(node, 0)->shape[axis]);
    uint32_t epilogue = ty_op_epilogue_start(node->op);
    uint32_t first = epilogue != 0 ? epilogue : node->input_count;
    for (uint32_t i = first; i < node->input_count + node->output_count; i++) {
        split.operand_axis[i] = (int8_t)axis;
    }
    return split;
}

ty_split_axis ty_split_partial(const ty_node *node, uint32_t axis, ty_combine partial) {
    ty_split_axis split = uncut(ty_node_input(node, 0)->shape[axis]);
    split.operand_axis[0] = (int8_t)axis;
    split.partial = partial;
    return split;
}

void ty_split_add(ty_split_list *list, ty_split_axis *axis) {
    const ty_node *node = list->node;
    for (uint32_t i = 0; axis->extent > 1 && i < node->input_count + node->output_count; i++) {
        const ty_operand *operand = ty_node_operand(node, i);
        int cut = (int)axis->operand_axis[i];
        if (cut == TY_NO_AXIS) {
            continue;
        }
        if (operand->extent_scalar[cut] != 0 || operand->packing != 0) {
            return;
        }
        if (ty_dtype_is_quantised(operand->dtype) && ty_operand_block_axis(operand) == cut) {
            axis->granule = ty_dtype_lookup(operand->dtype)->block_elements;
        }
    }
    if (axis->extent > ty_greater(axis->granule, 1)) {
        list->axes[list->count++] = *axis;
    }
}

void ty_split_alike(ty_split_list *list, uint32_t except) {
    const ty_node *node = list->node;
    for (uint32_t axis = 0; axis < ty_node_output(node, 0)->rank; axis++) {
        if ((except >> axis & 1U) == 0) {
            ty_split_axis split = ty_split_output(node, axis);
            memset(split.operand_axis, (int)axis, node->input_count);
            ty_split_add(list, &split);
        }
    }
}

void ty_split_every_axis(ty_split_list *list) {
    ty_split_alike(list, 0);
}

void ty_split_beside_axis(ty_split_list *list) {
    ty_split_alike(list, 1U << list->node->attributes.along.axis);
}

void ty_split_leading_axes(ty_split_list *list) {
    ty_split_alike(list, 1U << (ty_node_output(list->node, 0)->rank - 1));
}

uint32_t ty_op_split_axes(const ty_node *node, ty_split_axis axes[TY_MAX_SPLIT_AXES]) {
    const ty_op_definition *definition = ty_op_lookup(node->op);
    ty_split_list list = {node, axes, 0};
    if (definition != NULL) {
        definition->split(&list);
    } else if (node->op == TY_OP_CUSTOM && node->custom_rules != NULL) {
        ty_vendor_split(&list);
    }
    return list.count;
}

void ty_op_narrow(ty_draft *draft, const ty_split_axis *axis, int64_t begin, int64_t end) {
    const ty_node *node = &draft->node;
    const ty_op_definition *definition = ty_op_lookup(node->op);
    uint32_t measured = axis->partial != 0 ? 0 : node->input_count;
    int64_t extent = draft->operands[measured].shape[axis->operand_axis[measured]];
    bool first_done = definition != NULL && definition->narrow != NULL &&
                      definition->narrow(draft, axis, begin, end);

    for (uint32_t i = first_done ? 1 : 0; i < node->input_count + node->output_count; i++) {
        if (axis->operand_axis[i] == TY_NO_AXIS) {
            continue;
        }
        ty_operand *operand = &draft->operands[i];
        uint32_t cut = (uint8_t)axis->operand_axis[i];
        if (operand->shape[cut] == extent) {
            ty_operand_narrow(operand, cut, begin, end);
        } else {
            /* It has as many granules, of another size: a group's channels, say. */
            int64_t size = operand->shape[cut] / (extent / axis->granule);
            ty_operand_narrow(operand, cut, begin / axis->granule * size,
                              end / axis->granule * size);
        }
    }
    for (uint32_t i = 0; i < node->program_length; i++) {
        ty_instruction *instruction = &draft->program[i];
        if (instruction->opcode == TY_EXPR_INDEX &&
            (int)instruction->arguments[0] == (int)axis->operand_axis[node->input_count]) {
            instruction->immediate.integer =
                (int64_t)((uint64_t)instruction->immediate.integer + (uint64_t)begin);
        }
    }
}
