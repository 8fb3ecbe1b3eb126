/* The checks that every node goes through, around its op's own shape rule. */
#include "vendor.h"

#include <string.h>

/* Elements and offsets stay under this, so that their bytes, and a sum of two, fit in 63 bits. */
static const int64_t element_limit = INT64_MAX / 16;

ty_status ty_expect_shape(const ty_operand *operand, ty_error *error) {
    if (ty_dtype_lookup(operand->dtype) == NULL) {
        return ty_invalid(error, "%u is not an element type", operand->dtype);
    }
    if (operand->rank > TY_MAX_RANK) {
        return ty_invalid(error, "rank %u is above the limit of %d", operand->rank, TY_MAX_RANK);
    }
    int64_t elements = 1;
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        if (operand->shape[axis] < 0) {
            return ty_invalid(error, "%s has a negative extent", TY_SHAPE_OF(operand));
        }
        if (__builtin_mul_overflow(elements, ty_greater(operand->shape[axis], 1), &elements) ||
            elements > element_limit) {
            return ty_invalid(error, "%s has too many elements for 64-bit sizes",
                              TY_SHAPE_OF(operand));
        }
    }
    return TY_OK;
}

static ty_status check_blocks(const ty_operand *operand, ty_error *error) {
    int64_t length = ty_dtype_lookup(operand->dtype)->block_elements;
    int along = ty_operand_block_axis(operand);
    bool whole = along >= 0 && operand->shape[along] % length == 0 &&
                 operand->extent_scalar[along] == 0 && operand->offset % length == 0;
    for (uint32_t axis = 0; whole && axis < operand->rank; axis++) {
        whole =
            (int)axis == along || operand->shape[axis] == 1 || operand->strides[axis] % length == 0;
    }
    if (!whole) {
        return ty_invalid(error,
                          "%s with strides %s at offset %" PRId64
                          " does not hold whole %s blocks of %" PRId64 " elements",
                          TY_SHAPE_OF(operand), ty_shape_text(operand->rank, operand->strides).text,
                          operand->offset, ty_dtype_text(operand->dtype), length);
    }
    return TY_OK;
}

static ty_status check_operand(const ty_operand *operand, bool is_output, ty_error *error) {
    TY_TRY(ty_expect_shape(operand, error));
    if (operand->packing != 0 || ty_operand_elements(operand) == 0) {
        return TY_OK;
    }
    int64_t lowest = operand->offset;
    int64_t highest = operand->offset;
    bool overflow = false;
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        if (is_output && operand->shape[axis] > 1 && operand->strides[axis] <= 0) {
            return ty_invalid(error, "the strides %s are not all positive",
                              ty_shape_text(operand->rank, operand->strides).text);
        }
        int64_t reach;
        overflow |=
            __builtin_mul_overflow(operand->shape[axis] - 1, operand->strides[axis], &reach);
        int64_t *end = reach < 0 ? &lowest : &highest;
        overflow |= __builtin_add_overflow(*end, reach, end);
    }
    if (overflow || lowest < 0 || highest > element_limit) {
        return ty_invalid(error, "%s with strides %s at offset %" PRId64 " reaches %s",
                          TY_SHAPE_OF(operand), ty_shape_text(operand->rank, operand->strides).text,
                          operand->offset,
                          !overflow && lowest < 0 ? "before its tensor" : "past 64-bit offsets");
    }
    return ty_dtype_is_quantised(operand->dtype) ? check_blocks(operand, error) : TY_OK;
}

static ty_status check_limits(const ty_node *node, ty_error *error) {
    if (ty_op_name(node->op) == NULL) {
        return ty_fail(error, TY_UNSUPPORTED, "%u is not an op that this release knows", node->op);
    }
    if (node->input_count > TY_MAX_INPUTS || node->output_count > TY_MAX_OUTPUTS ||
        node->program_length > TY_MAX_INSTRUCTIONS) {
        return ty_invalid(error,
                          "%u inputs, %u outputs and %u instructions are over the limits of %d, %d "
                          "and %d",
                          node->input_count, node->output_count, node->program_length,
                          TY_MAX_INPUTS, TY_MAX_OUTPUTS, TY_MAX_INSTRUCTIONS);
    }
    return TY_OK;
}

static ty_status check_operands(const ty_node *node, ty_error *error) {
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        bool is_output = i >= node->input_count;
        ty_status status = check_operand(ty_node_operand(node, i), is_output, error);
        if (status != TY_OK) {
            ty_error_prefix(error, "%s %u", is_output ? "output" : "input",
                            is_output ? i - node->input_count : i);
            return status;
        }
    }
    return TY_OK;
}

static ty_status check_counts(const ty_node *node, const ty_op_definition *definition,
                              bool may_add_outputs, ty_error *error) {
    if (node->program_length > 0 && !definition->takes_epilogue && node->op != TY_OP_ELEMENTWISE) {
        return ty_invalid(error, "it takes no epilogue");
    }
    uint32_t least = definition->least_inputs;
    uint32_t most = node->program_length > 0 ? TY_MAX_INPUTS : definition->most_inputs;
    if (node->input_count < least || node->input_count > most) {
        return ty_invalid(error, "it takes at %s %u inputs, not %u",
                          node->input_count < least ? "least" : "most",
                          node->input_count < least ? least : most, node->input_count);
    }
    bool will_add = may_add_outputs && node->output_count == 0 && !definition->needs_outputs;
    if (!will_add && node->output_count != definition->outputs) {
        return ty_invalid(error, "it must be given %u outputs, not %u", definition->outputs,
                          node->output_count);
    }
    return TY_OK;
}

/* What an epilogue stores when nobody has chosen: its last cast, the op's own type if the last
   value is in that type's register, or else the type of that value. */
static ty_dtype epilogue_type(const ty_node *node, ty_dtype natural) {
    const ty_instruction *last = &node->program[node->program_length - 1];
    if (last->opcode == TY_EXPR_CAST) {
        return (ty_dtype)last->immediate.integer;
    }
    return last->type == ty_dtype_register(natural) ? natural : last->type;
}

static ty_operand dense_like(const ty_operand *model) {
    ty_operand dense = ty_operand_dense(model->dtype, model->rank, model->shape);
    memcpy(dense.extent_scalar, model->extent_scalar, model->rank * sizeof *dense.extent_scalar);
    int along = ty_dtype_is_quantised(model->dtype) ? ty_operand_block_axis(model) : -1;
    if (along >= 0 && (uint32_t)along + 1 < model->rank && ty_operand_elements(model) > 0) {
        /* Blocks stay whole, so their axis goes innermost. */
        for (uint32_t axis = 0; axis < dense.rank; axis++) {
            dense.strides[axis] *= (int)axis > along ? dense.shape[along] : 1;
        }
        dense.strides[along] = 1;
    }
    return dense;
}

static ty_status check_output(const ty_node *node, const ty_op_definition *definition,
                              const ty_operand *given, const ty_operand *natural, ty_error *error) {
    bool same = given->rank == natural->rank;
    for (uint32_t axis = 0; same && axis < given->rank; axis++) {
        same = given->shape[axis] == natural->shape[axis];
        if (same && given->shape[axis] > 1 &&
            given->extent_scalar[axis] != natural->extent_scalar[axis]) {
            return ty_invalid(error, "axis %u of the output %s has the wrong run-time extent", axis,
                              TY_SHAPE_OF(given));
        }
    }
    if (!same) {
        return ty_invalid(error, "the output must have the shape %s, not %s", TY_SHAPE_OF(natural),
                          TY_SHAPE_OF(given));
    }
    if (node->program_length > 0) {
        return ty_expect_type(given, "the output", TY_PLAIN, error);
    }
    if (definition->converts != NULL && definition->converts(natural->dtype, given->dtype)) {
        return TY_OK;
    }
    return ty_expect_same_type(given, "the output", natural->dtype, error);
}

static ty_status check_program(ty_draft *draft, const ty_op_definition *definition,
                               const ty_operand *natural, ty_error *error) {
    const ty_node *node = &draft->node;
    ty_operand output = dense_like(natural);
    uint32_t first = definition->takes_epilogue ? definition->most_inputs : 0;
    for (uint32_t i = first; i < node->input_count; i++) {
        TY_TRY(ty_expect_type(&draft->operands[i], "a program's input", TY_PLAIN, error));
        TY_TRY(ty_match_shape(&output, &draft->operands[i], 0, "the output and an input", error));
    }
    if (node->output_count > 0) {
        output.dtype = ty_node_output(node, 0)->dtype;
    }
    ty_dtype result = definition->takes_epilogue ? ty_dtype_register(natural->dtype) : 0;
    return ty_program_check(node, &output, result, error);
}

static ty_status check_draft(ty_draft *draft, bool may_add_outputs, ty_error *error) {
    const ty_node *node = &draft->node;
    TY_TRY(check_operands(node, error));
    const ty_op_definition *definition = ty_op_lookup(node->op);
    if (definition == NULL && node->custom_rules != NULL) {
        return ty_vendor_check(draft, may_add_outputs, error);
    }
    if (definition == NULL) {
        bool complete = node->custom_name != NULL && node->output_count > 0;
        return complete ? TY_OK : ty_invalid(error, "it must be given a name and its outputs");
    }
    TY_TRY(check_counts(node, definition, may_add_outputs, error));

    bool dynamic = false;
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        dynamic |= ty_operand_is_dynamic(&draft->operands[i]);
    }
    /* The first pass brings a run-time extent to the operand that the others are compared with,
       and the second takes it from there to all of them. */
    ty_operand natural[TY_MAX_OUTPUTS] = {{0}};
    for (int pass = dynamic ? 0 : 1; pass < 2; pass++) {
        for (uint32_t i = 0; i < definition->outputs; i++) {
            natural[i] = draft->operands[definition->needs_outputs ? node->input_count + i : 0];
        }
        TY_TRY(definition->shape(draft, natural, error));
    }
    for (uint32_t i = 0; i < definition->outputs; i++) {
        TY_TRY(ty_expect_shape(&natural[i], error));
    }
    if (node->program_length > 0) {
        TY_TRY(check_program(draft, definition, &natural[0], error));
    }
    for (uint32_t i = 0; i < node->output_count; i++) {
        TY_TRY(check_output(node, definition, ty_node_output(node, i), &natural[i], error));
    }
    for (uint32_t i = node->output_count; i < definition->outputs; i++) {
        ty_operand output = dense_like(&natural[i]);
        if (node->program_length > 0) {
            output.dtype = epilogue_type(node, output.dtype);
        }
        ty_draft_add_output(draft, &output);
    }
    return TY_OK;
}

static ty_status name_failure(const ty_node *node, ty_status status, ty_error *error) {
    const char *op = ty_node_op_name(node);
    if (status == TY_OK || op == NULL) {
        return status;
    }
    if (node->name != NULL && node->name[0] != '\0' && strcmp(node->name, op) != 0) {
        ty_error_prefix(error, "%s (%s)", node->name, op);
    } else {
        ty_error_prefix(error, "%s", op);
    }
    return status;
}

ty_status ty_op_infer(ty_draft *draft, ty_error *error) {
    TY_TRY(name_failure(&draft->node, check_limits(&draft->node, error), error));
    return name_failure(&draft->node, check_draft(draft, true, error), error);
}

ty_status ty_op_settle(ty_draft *draft, const ty_node *node, ty_error *error) {
    TY_TRY(name_failure(node, check_limits(node, error), error));
    ty_draft_copy(draft, node);
    return name_failure(node, check_draft(draft, false, error), error);
}

ty_status ty_op_validate(const ty_node *node, ty_error *error) {
    ty_draft draft;
    return ty_op_settle(&draft, node, error);
}
