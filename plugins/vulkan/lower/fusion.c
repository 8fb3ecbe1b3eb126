#include "fusion.h"

#include "attention.h"
#include "product.h"

static bool is_same_window(const ty_operand *left, const ty_operand *right) {
    bool same = left->dtype == right->dtype && left->rank == right->rank &&
                left->offset == right->offset && left->packing == right->packing;
    for (uint32_t axis = 0; axis < left->rank && same; axis++) {
        same = left->shape[axis] == right->shape[axis] &&
               (left->shape[axis] == 1 || left->packing ||
                left->strides[axis] == right->strides[axis]);
    }
    return same;
}

static bool is_same_operand(const ty_operand *left, const ty_operand *right) {
    return left->tensor == right->tensor && is_same_window(left, right);
}

/* Whether only `readers` operands read the node's output, so that it need not be written. */
static bool is_private(const vk_neighbours *neighbours, const ty_node *node, uint32_t readers) {
    uint32_t tensor = ty_node_output(node, 0)->tensor;
    return (ty_partition_tensor_at(neighbours->partition, tensor)->flags & TY_TENSOR_INTERNAL) &&
           neighbours->uses[tensor] == 1 + readers;
}

/* The caller's outputs overlap none of its inputs. */
static bool overlap(const ty_partition *partition, uint32_t first, uint32_t second) {
    const ty_partition_tensor *left = ty_partition_tensor_at(partition, first);
    const ty_partition_tensor *right = ty_partition_tensor_at(partition, second);
    uint64_t left_start = left->offset;
    uint64_t right_start = right->offset;
    if (left->slot != right->slot) {
        const ty_address *slots = partition->fixed_slots;
        if (left->slot >= partition->fixed_slot_count ||
            right->slot >= partition->fixed_slot_count ||
            slots[left->slot].buffer != slots[right->slot].buffer) {
            return false;
        }
        left_start += slots[left->slot].offset;
        right_start += slots[right->slot].offset;
    }
    return left_start < right_start + right->bytes && right_start < left_start + left->bytes;
}

/* Whether `later` writes over an input of `earlier`, which the plan may take to be dead by then. */
static bool overwrites(const vk_neighbours *neighbours, const ty_node *later,
                       const ty_node *earlier) {
    for (uint32_t i = 0; i < earlier->input_count; i++) {
        if (overlap(neighbours->partition, ty_node_output(later, 0)->tensor,
                    ty_node_input(earlier, i)->tensor)) {
            return true;
        }
    }
    return false;
}

static bool is_bare_matmul(const ty_node *node) {
    return node->op == TY_OP_MATMUL && !node->program_length;
}

/* Where the node at `index` is a bare product that only the next one's epilogue reads, and the two
   differ in nothing but the values of their weights: the number of that input. Otherwise 0. */
static uint32_t twin_input(const vk_neighbours *neighbours, uint32_t index) {
    if (index + 1 >= neighbours->count) {
        return 0;
    }
    const ty_node *twin = neighbours->nodes[index];
    const ty_node *node = neighbours->nodes[index + 1];
    if (!is_bare_matmul(twin) || node->op != TY_OP_MATMUL || !is_private(neighbours, twin, 1) ||
        !is_same_operand(ty_node_input(twin, 0), ty_node_input(node, 0)) ||
        !is_same_window(ty_node_input(twin, 1), ty_node_input(node, 1)) ||
        overwrites(neighbours, node, twin)) {
        return 0;
    }
    for (uint32_t i = 2; i < node->input_count; i++) {
        if (is_same_operand(ty_node_input(node, i), ty_node_output(twin, 0))) {
            return i;
        }
    }
    return 0;
}

/* Emits the product at `index`, or the next one with it as a twin. Returns how many nodes that was,
   or 0 if it has too many rows. */
static uint32_t emit_product(vk_lowering *lowering, const vk_neighbours *neighbours, uint32_t index,
                             const ty_node *norm) {
    vk_matvec_extras extras = {.norm = norm, .twin_input = twin_input(neighbours, index)};
    if (extras.twin_input) {
        extras.twin_weights = ty_node_input(neighbours->nodes[index++], 1);
    }
    ty_draft draft;
    ty_draft_copy(&draft, neighbours->nodes[index]);
    if (norm) {
        draft.operands[0].tensor = ty_node_input(norm, 0)->tensor;
        draft.operands[0].offset = ty_node_input(norm, 0)->offset;
    }
    vk_lowering inner = *lowering;
    inner.node = &draft.node;
    ty_operand weights = vk_product_weights(&inner);
    vk_product_plan plan;
    vk_matmul_plan(&inner, &plan, &weights);
    if (!vk_try_matvec(&inner, &plan, &extras) || inner.status != TY_OK) {
        return 0;
    }
    return extras.twin_input ? 2 : 1;
}

static bool is_scaled_rms_norm(const ty_node *node) {
    return node->op == TY_OP_LAYER_NORM && node->attributes.norm.rms && node->input_count == 2;
}

static bool has_plain_rows(const ty_node *norm) {
    const ty_operand *scale = ty_node_input(norm, 1);
    bool plain = ty_operand_is_dense(ty_node_input(norm, 0)) &&
                 ty_operand_is_dense(ty_node_output(norm, 0)) && scale->offset % 8 == 0;
    for (uint32_t axis = 0; axis < scale->rank; axis++) {
        plain &= scale->shape[axis] == 1 || scale->strides[axis] == (axis + 1 == scale->rank);
    }
    return plain;
}

static bool multiplies_rows(const ty_node *node, const ty_operand *rows) {
    const ty_operand *a = node->op == TY_OP_MATMUL ? ty_node_input(node, 0) : NULL;
    return a && a->tensor == rows->tensor && a->dtype == rows->dtype && a->offset == rows->offset &&
           ty_operand_is_dense(a) && a->shape[a->rank - 1] == rows->shape[rows->rank - 1] &&
           ty_operand_elements(a) == ty_operand_elements(rows);
}

/* An RMS norm, and the products that are all its readers. Each of them does the norm for itself. */
static uint32_t emit_normalised(vk_lowering *lowering, const vk_neighbours *neighbours) {
    const ty_node *norm = neighbours->nodes[0];
    uint32_t end = 1;
    while (end < neighbours->count &&
           multiplies_rows(neighbours->nodes[end], ty_node_output(norm, 0)) &&
           !overwrites(neighbours, neighbours->nodes[end], norm)) {
        end++;
    }
    if (end == 1 || !is_private(neighbours, norm, end - 1) || !has_plain_rows(norm)) {
        return 0;
    }
    vk_neighbours readers = *neighbours;
    readers.count = end;
    for (uint32_t index = 1, taken = 0; index < end; index += taken) {
        taken = emit_product(lowering, &readers, index, norm);
        if (!taken) {
            return 0;
        }
    }
    return end;
}

/* Where `view` is all of `whole` with its axes in another order, gives that order to `other`, an
   operand with the axes of `whole`. The last axis must stay last, and keeps its extent. */
static bool rearrange_like(const ty_operand *view, const ty_operand *whole, ty_operand *other) {
    if (view->tensor != whole->tensor || view->offset != whole->offset ||
        view->dtype != whole->dtype || ty_operand_elements(view) != ty_operand_elements(whole)) {
        return false;
    }
    const ty_operand original = *other;
    other->rank = view->rank;
    uint32_t taken = 0;
    for (uint32_t axis = view->rank; axis-- > 0;) {
        bool is_last = axis + 1 == view->rank;
        uint32_t match = is_last ? whole->rank - 1 : 0;
        while (match < whole->rank && (whole->shape[match] != view->shape[axis] ||
                                       whole->strides[match] != view->strides[axis])) {
            match++;
        }
        bool found = match < whole->rank && !(taken >> match & 1);
        if (!found && (view->shape[axis] > 1 || is_last)) {
            return false;
        }
        taken |= (uint32_t)found << match;
        other->shape[axis] = found ? original.shape[match] : 1;
        other->strides[axis] = found ? original.strides[match] : 1;
    }
    return true;
}

/* Whether only `reader`, as its first input, reads a rotary's result. */
static bool feeds(const vk_neighbours *neighbours, const ty_node *rotary, const ty_node *reader) {
    return rotary->op == TY_OP_ROTARY && is_private(neighbours, rotary, 1) &&
           ty_node_input(reader, 0)->tensor == ty_node_output(rotary, 0)->tensor &&
           !overwrites(neighbours, reader, rotary);
}

/* A rotation that is only stored, as keys are, is written straight into the state. */
static uint32_t emit_stored_rotation(vk_lowering *lowering, const vk_neighbours *neighbours) {
    const ty_node *rotary = neighbours->nodes[0];
    const ty_node *update = neighbours->nodes[1];
    if (update->op != TY_OP_UPDATE || !feeds(neighbours, rotary, update)) {
        return 0;
    }
    ty_operand target = vk_update_target(update);
    if (!rearrange_like(ty_node_output(rotary, 0), ty_node_input(update, 0), &target)) {
        return 0;
    }
    vk_lowering inner = *lowering;
    vk_emit_rotary(&inner, &target, update);
    return inner.status == TY_OK ? 2 : 0;
}

/* Gives a rotary's inputs the axes of the operand through which `reader` sees its result. */
static bool see_through(const vk_neighbours *neighbours, const ty_node *rotary,
                        const ty_node *reader, ty_operand out_inputs[3]) {
    bool seen = feeds(neighbours, rotary, reader);
    for (uint32_t i = 0; i < 3 && seen; i++) {
        out_inputs[i] = *ty_node_input(rotary, i);
        seen = rearrange_like(ty_node_input(reader, 0), ty_node_output(rotary, 0), &out_inputs[i]);
    }
    return seen;
}

/* Whether an update writes one line of the state that is `cache` at its bound. */
static bool stores_line(const ty_node *update, const ty_operand *cache) {
    return update->op == TY_OP_UPDATE && update->attributes.update.axis == 2 &&
           update->attributes.update.scalar && is_same_operand(ty_node_output(update, 0), cache) &&
           ty_node_input(update, 0)->shape[2] == 1;
}

/* Rotate the query, rotate the key, store it, store the value, and attend. */
static bool emit_decoding_step(vk_lowering *lowering, const vk_neighbours *neighbours) {
    enum { ROTATE_QUERY, ROTATE_KEY, STORE_KEY, STORE_VALUE, ATTEND };
    const ty_node *const *nodes = neighbours->nodes;
    if (neighbours->count <= ATTEND || nodes[ATTEND]->op != TY_OP_ATTENTION) {
        return false;
    }
    vk_lowering inner = *lowering;
    vk_lowering_aim(&inner, neighbours, ATTEND);
    vk_new_token token;
    if (!stores_line(nodes[STORE_KEY], ty_node_input(inner.declared, KEYS)) ||
        !stores_line(nodes[STORE_VALUE], ty_node_input(inner.declared, VALUES)) ||
        !see_through(neighbours, nodes[ROTATE_QUERY], nodes[ATTEND], token.query) ||
        !see_through(neighbours, nodes[ROTATE_KEY], nodes[STORE_KEY], token.key)) {
        return false;
    }
    token.value = *ty_node_input(nodes[STORE_VALUE], 0);
    token.position_scalar = nodes[STORE_KEY]->attributes.update.scalar;
    token.interleaved = nodes[ROTATE_KEY]->attributes.rotary.interleaved != 0;
    bool fits = token.position_scalar == nodes[STORE_VALUE]->attributes.update.scalar &&
                token.interleaved == (nodes[ROTATE_QUERY]->attributes.rotary.interleaved != 0) &&
                token.query[1].shape[3] == token.key[1].shape[3] &&
                ty_dtype_is_float(token.value.dtype);
    const ty_node *attention = nodes[ATTEND];
    const ty_operand *read[] = {
        &token.query[0],
        &token.query[1],
        &token.query[2],
        &token.key[0],
        &token.key[1],
        &token.key[2],
        &token.value,
        attention->input_count > MASK ? ty_node_input(attention, MASK) : &token.value};
    for (size_t i = 0; i < TY_COUNT(read); i++) {
        for (uint32_t writer = STORE_KEY; writer <= ATTEND; writer++) {
            fits &= !overlap(neighbours->partition, read[i]->tensor,
                             ty_node_output(nodes[writer], 0)->tensor);
        }
        fits &= !inner.scratch.bytes ||
                !overlap(neighbours->partition, read[i]->tensor, inner.scratch.tensor);
    }
    if (!fits ||
        ty_node_input(attention, KEYS)->tensor == ty_node_input(attention, VALUES)->tensor ||
        !vk_try_decoding_step(&inner, &token) || inner.status != TY_OK) {
        return false;
    }
    lowering->followed_extent = inner.followed_extent;
    return true;
}

void vk_lowering_aim(vk_lowering *lowering, const vk_neighbours *neighbours, uint32_t index) {
    const ty_partition *partition = neighbours->partition;
    const ty_partition_node *entry = ty_partition_node_at(partition, neighbours->first + index);
    lowering->node = neighbours->nodes[index];
    lowering->declared = entry->node;
    lowering->scratch = (vk_scratch){0};
    if (entry->scratch_tensor) {
        lowering->scratch.tensor = entry->scratch_tensor - 1;
        lowering->scratch.bytes =
            ty_partition_tensor_at(partition, lowering->scratch.tensor)->bytes;
    }
}

bool vk_may_start_fusion(const ty_node *node) {
    return is_scaled_rms_norm(node) || is_bare_matmul(node) || node->op == TY_OP_ROTARY;
}

uint32_t vk_lower_fused(vk_lowering *lowering, const vk_neighbours *neighbours) {
    const ty_node *first = neighbours->nodes[0];
    uint32_t before = lowering->dispatches->count;
    uint32_t taken = 0;
    if (is_scaled_rms_norm(first)) {
        taken = emit_normalised(lowering, neighbours);
    } else if (twin_input(neighbours, 0)) {
        taken = emit_product(lowering, neighbours, 0, NULL);
    } else if (first->op == TY_OP_ROTARY && neighbours->count > 1) {
        taken = emit_decoding_step(lowering, neighbours) ? 5 : 0;
        if (!taken) {
            lowering->dispatches->count = before;
            taken = emit_stored_rotation(lowering, neighbours);
        }
    }
    if (!taken) {
        lowering->dispatches->count = before;
    }
    return taken;
}
