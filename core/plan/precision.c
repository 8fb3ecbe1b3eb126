/* Computing f32 tensors in half precision, device by device.

   A temporary takes the type of the device that writes it. Inputs, outputs and state keep theirs,
   and so do statistics, and elementwise results that have nothing to do with half precision. */
#include "plan/lower.h"

/* The ops that gain from half precision. */
static bool narrows(ty_op op) {
    switch (op) {
    case TY_OP_MATMUL:
    case TY_OP_CONV:
    case TY_OP_CONV_TRANSPOSE:
    case TY_OP_POOL:
    case TY_OP_PAD:
    case TY_OP_UPSAMPLE:
    case TY_OP_SOFTMAX:
    case TY_OP_LAYER_NORM:
    case TY_OP_GROUP_NORM:
    case TY_OP_ATTENTION:
    case TY_OP_ROTARY:
        return true;
    default:
        return false;
    }
}

/* Whether the op reads this input in any float type. */
static bool takes_any_float(const ty_planner *planner, const ty_node *node, uint32_t input) {
    uint32_t epilogue = ty_op_epilogue_start(node->op);
    switch (node->op) {
    case TY_OP_COPY:
    case TY_OP_ELEMENTWISE:
    case TY_OP_REDUCE:
    case TY_OP_ARG_REDUCE:
    case TY_OP_GATHER:
    case TY_OP_UPDATE:
        return true;
    case TY_OP_ATTENTION:
        return input > 0 && ty_is_state(planner, ty_node_input(node, input));
    case TY_OP_ROTARY:
        return input > 0;
    default:
        return epilogue != 0 && input >= epilogue;
    }
}

static bool feeds_narrowing_op(const ty_planner *planner, uint32_t tensor) {
    const ty_usage *usage = &planner->usages[tensor];
    for (uint32_t i = 0; i < usage->reader_count; i++) {
        const ty_node *reader = &planner->graph->nodes[usage->readers[i].node];
        if (narrows(reader->op) && reader->op != TY_OP_ROTARY) {
            return true;
        }
    }
    return false;
}

/* The survey has no neighbours, and takes every tensor to be in the device's type. */
static ty_dtype stored_type(const ty_lowering *lowering, const ty_operand *operand) {
    if (lowering->attempt == NULL) {
        return ty_is_constant(operand) ? TY_F32
                                       : lowering->planner->sites[lowering->place].precision;
    }
    return lowering->attempt->tensors[operand->tensor].dtype;
}

static bool lower_cast(ty_lowering *lowering, const ty_operand *from, const ty_operand *to,
                       ty_lower_function next) {
    ty_draft cast;
    ty_draft_init(&cast, TY_OP_ELEMENTWISE, lowering->planner->graph->nodes[lowering->origin].name);
    ty_draft_add_input(&cast, from);
    ty_draft_add_output(&cast, to);
    ty_draft_load(&cast, 0);
    for (uint32_t axis = 0; axis < to->rank; axis++) {
        for (uint32_t i = 0; i < 2 && to->strides[axis] == 0; i++) {
            cast.operands[i].shape[axis] = 1;
            cast.operands[i].extent_scalar[axis] = 0;
        }
    }
    /* A device with no f32 at all needs another to convert for it. */
    uint32_t place = ty_place_for_helper(lowering, &cast.node);
    if (place == lowering->place) {
        return next(lowering, &cast.node);
    }
    ty_note_remedy(lowering, "converted: its casts run on %s",
                   lowering->planner->sites[place].name);
    return ty_lower_away(lowering, &cast.node, place);
}

/* A second factor in half precision goes with an f32 first one, but not with the other half type.
 */
static bool is_half_factor(const ty_node *node, uint32_t input, ty_dtype compute) {
    bool product =
        node->op == TY_OP_MATMUL || node->op == TY_OP_CONV || node->op == TY_OP_CONV_TRANSPOSE;
    ty_dtype dtype = ty_node_input(node, input)->dtype;
    return product && input == 1 && compute != TY_F32 && (dtype == TY_F16 || dtype == TY_BF16);
}

static bool retype_inputs(ty_lowering *lowering, ty_draft *draft, ty_dtype compute,
                          ty_lower_function next) {
    const ty_node *node = &draft->node;
    for (uint32_t i = 0; i < node->input_count; i++) {
        ty_operand *input = &draft->operands[i];
        if (input->dtype != TY_F32 && !is_half_factor(node, i, compute)) {
            continue;
        }
        if (ty_is_constant(input)) {
            input->dtype = compute;
            continue;
        }
        input->dtype = input->dtype == TY_F32 ? stored_type(lowering, input) : input->dtype;
        if (input->dtype != compute && !takes_any_float(lowering->planner, node, i)) {
            ty_operand converted = ty_temporary_like(lowering, input, compute);
            if (!lower_cast(lowering, input, &converted, next)) {
                return false;
            }
            *input = converted;
        }
    }
    return true;
}

/* The type of an f32 output of a node whose inputs have their types. */
static ty_dtype output_type(const ty_lowering *lowering, const ty_node *node,
                            const ty_operand *output, ty_dtype compute) {
    const ty_planner *planner = lowering->planner;
    const ty_attempt *attempt = lowering->attempt;
    if (planner->graph->tensors[output->tensor].kind != TY_FLAT_TEMPORARY) {
        return TY_F32;
    }
    if (attempt != NULL && attempt->tensors[output->tensor].piece_count > 0) {
        return attempt->tensors[output->tensor].dtype;
    }
    if (node->op != TY_OP_ELEMENTWISE && node->op != TY_OP_COPY) {
        return compute;
    }
    ty_dtype precision = planner->sites[lowering->place].precision;
    for (uint32_t i = 0; i < node->input_count; i++) {
        if (ty_node_input(node, i)->dtype == precision) {
            return precision;
        }
    }
    return feeds_narrowing_op(planner, output->tensor) ? precision : TY_F32;
}

static void narrow_pad_value(ty_pad_attributes *pad, ty_dtype dtype) {
    float value = 0;
    memcpy(&value, pad->value, sizeof value);
    uint16_t bits = dtype == TY_F16 ? ty_f32_to_f16(value) : ty_f32_to_bf16(value);
    memset(pad->value, 0, sizeof pad->value);
    memcpy(pad->value, &bits, sizeof bits);
}

static bool any_half_precision(const ty_planner *planner) {
    for (uint32_t place = 1; place < planner->site_count; place++) {
        if (planner->sites[place].precision != TY_F32) {
            return true;
        }
    }
    return false;
}

bool ty_lower_in_precision(ty_lowering *lowering, const ty_node *node, ty_lower_function next) {
    const ty_planner *planner = lowering->planner;
    bool reduced = planner->request->selection->reduced_f32;
    if (!reduced && !any_half_precision(planner)) {
        return next(lowering, node);
    }
    ty_draft draft;
    ty_draft_copy(&draft, node);
    draft.node.flags |= reduced ? TY_NODE_REDUCED_PRECISION : 0;
    bool on_f32 = node->input_count > 0 && ty_node_input(node, 0)->dtype == TY_F32;
    bool narrow = on_f32 && (narrows(node->op) || node->op == TY_OP_GATHER);
    ty_dtype compute = narrow ? planner->sites[lowering->place].precision : TY_F32;
    if (!retype_inputs(lowering, &draft, compute, next)) {
        return false;
    }
    if (node->op == TY_OP_PAD && compute != TY_F32) {
        narrow_pad_value(&draft.node.attributes.pad, compute);
    }

    /* Only an op's first output can be a float. */
    ty_operand *output = &draft.operands[node->input_count];
    if (output->dtype == TY_F32) {
        output->dtype = output_type(lowering, &draft.node, output, compute);
        if (lowering->attempt != NULL) {
            lowering->attempt->tensors[output->tensor].dtype = output->dtype;
        }
        if (narrows(node->op) && output->dtype != compute) {
            ty_operand stored = *output;
            *output = ty_temporary_like(lowering, &stored, compute);
            return next(lowering, &draft.node) && lower_cast(lowering, output, &stored, next);
        }
    }
    if (node->op == TY_OP_COPY && draft.operands[0].dtype != output->dtype) {
        return lower_cast(lowering, &draft.operands[0], output, next);
    }
    return next(lowering, &draft.node);
}
