/* Choosing the order in which each op writes its result.

   Images are channels-last from their first convolution on, where the target takes that. Any op
   may instead write the order that saves a copy: straight into an output, or so that a following
   permute and reshape is a view. */
#include "graph/flatten.h"

void ty_collapse_batch(ty_draft *draft) {
    const ty_operand *right = &draft->operands[1];
    uint32_t rank = right->rank;
    if (draft->node.op != TY_OP_MATMUL || rank == 2) {
        return;
    }
    for (uint32_t axis = 0; axis + 2 < rank; axis++) {
        if (right->shape[axis] != 1 && right->strides[axis] != 0) {
            return;
        }
    }
    ty_operand collapsed[TY_MAX_INPUTS + 1];
    uint32_t count = draft->node.input_count + 1;
    for (uint32_t i = 0; i < count; i++) {
        ty_operand *operand = &collapsed[i];
        *operand = draft->operands[i];
        for (uint32_t axis = 0; i == 1 && axis + 2 < rank; axis++) {
            operand->shape[axis] = 1;
        }
        ty_form from = ty_view_form(operand);
        int64_t columns = from.shape[rank - 1];
        ty_form to = {.rank = 2, .shape = {ty_form_elements(&from) / columns, columns}};
        if (!ty_form_carry_scalars(&from, &to) || !ty_view_reshape(operand, &to)) {
            return;
        }
    }
    memcpy(draft->operands, collapsed, count * sizeof collapsed[0]);
}

/* The invertible views from a goal back to what produces it; a reshape is the first of its own. */
static ty_view_chain path_to(ty_term *goal) {
    return ty_view_invertible_chain_of(goal->op == TY_TERM_OUTPUT ? goal->inputs[0] : goal);
}

void ty_memory_order_find_goals(ty_graph *graph) {
    for (uint32_t i = graph->order.count; i-- > 0;) {
        ty_term *goal = graph->order.items[i];
        if (goal->op == TY_TERM_OUTPUT || goal->op == TY_TERM_RESHAPE) {
            ty_term *producer = path_to(goal).base;
            goal->next_goal = producer->first_goal;
            producer->first_goal = goal;
        }
    }
}

static bool same_order(const ty_operand *a, const ty_operand *b) {
    for (uint32_t axis = 0; axis < a->rank; axis++) {
        if (a->shape[axis] != 1 && a->strides[axis] != b->strides[axis]) {
            return false;
        }
    }
    return true;
}

ty_operand ty_channels_last(const ty_term *term) {
    return ty_view_dense(term->dtype, &term->form, 1);
}

static bool is_channels_last(const ty_operand *operand) {
    if (operand->rank < 3 || operand->shape[1] == 1 || operand->strides[1] != 1 ||
        (operand->flags & TY_OPERAND_CONSTANT) != 0) {
        return false;
    }
    for (uint32_t axis = 2; axis < operand->rank; axis++) {
        if (operand->shape[axis] != 1 && operand->strides[axis] != 0) {
            return true;
        }
    }
    return false;
}

/* Asks about the op without its epilogue, which the planner takes off by itself if it must. */
static bool accepts(const ty_flat_target *target, const ty_term *term, const ty_operand *output,
                    bool reorder_input) {
    if (target->accepts == NULL) {
        return false;
    }
    if (term->op == TY_TERM_CONCAT) {
        return true;
    }
    ty_draft draft;
    ty_term_draft(term, &draft);
    uint32_t own = ty_op_epilogue_start(term->op);
    for (uint32_t i = 0; i < (own != 0 ? own : term->input_count); i++) {
        ty_draft_add_input(&draft, term->inputs[i]->operand);
    }
    ty_draft_add_output(&draft, output);
    if (own != 0 && term->program_length != 0) {
        ty_dtype source = term->inputs[0]->dtype;
        draft.operands[own].dtype = source == TY_I8 || source == TY_U8 ? TY_I32 : source;
        draft.node.program_length = 0;
    }
    if (reorder_input) {
        draft.operands[0] = ty_channels_last(term->inputs[0]);
    }
    ty_collapse_batch(&draft);
    return target->accepts(target->user, &draft.node);
}

static bool follows_channels_last(const ty_term *term) {
    switch (term->op) {
    case TY_OP_POOL:
    case TY_OP_GROUP_NORM:
    case TY_OP_UPSAMPLE:
    case TY_OP_PAD:
    case TY_OP_QUANTIZE:
    case TY_OP_DEQUANTIZE:
        return is_channels_last(term->inputs[0]->operand);
    case TY_OP_ELEMENTWISE:
    case TY_TERM_CONCAT:
        for (uint32_t i = 0; i < term->input_count; i++) {
            if (is_channels_last(term->inputs[i]->operand)) {
                return true;
            }
        }
        return false;
    default:
        return false;
    }
}

static ty_memory_order preferred_order(const ty_flat_target *target, const ty_term *term) {
    bool convolves = term->op == TY_OP_CONV || term->op == TY_OP_CONV_TRANSPOSE;
    if (!ty_dtype_is_quantised(term->dtype) && (convolves || follows_channels_last(term))) {
        ty_operand output = ty_channels_last(term);
        if (accepts(target, term, &output, false)) {
            return (ty_memory_order){.output = output};
        }
        ty_operand input = ty_channels_last(term->inputs[0]);
        if (convolves && !same_order(&input, term->inputs[0]->operand) &&
            accepts(target, term, &output, true)) {
            return (ty_memory_order){.output = output, .reorder_input = true};
        }
    }
    return (ty_memory_order){.output = ty_term_dense(term)};
}

/* Changes to the order under which a goal is row-major, if the op can write it. */
static bool meet_goal(const ty_flat_target *target, const ty_term *term, ty_term *goal,
                      ty_memory_order *order) {
    ty_view_chain chain = path_to(goal);
    ty_operand wanted = ty_term_dense(goal);
    if (!ty_view_chain_invert(&chain, &wanted)) {
        return false;
    }
    if (same_order(&wanted, &order->output)) {
        return true;
    }
    if (term->op == TY_OP_TOP_K || term->op == TY_OP_CUSTOM ||
        !accepts(target, term, &wanted, false)) {
        return false;
    }
    *order = (ty_memory_order){.output = wanted};
    return true;
}

ty_memory_order ty_memory_order_choose(const ty_flat_target *target, const ty_term *term) {
    ty_memory_order order = preferred_order(target, term);
    for (ty_term *goal = term->first_goal; goal != NULL; goal = goal->next_goal) {
        if (goal->op == TY_TERM_OUTPUT && meet_goal(target, term, goal, &order)) {
            order.result = goal;
            return order;
        }
    }
    /* With other readers, an order that suits a reshape could cost them more than it saves. */
    for (ty_term *goal = term->first_goal; goal != NULL && term->uses == 1;
         goal = goal->next_goal) {
        ty_view_chain chain = path_to(goal);
        ty_operand window = order.output;
        if (goal->op == TY_TERM_RESHAPE && !ty_view_chain_apply(&chain, &window) &&
            meet_goal(target, term, goal, &order)) {
            break;
        }
    }
    return order;
}
