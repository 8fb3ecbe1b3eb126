/* Matmuls of one left factor, and the RMS norm that makes it. With few rows, each product
   normalises for itself, and the two of a gated layer share a kernel. */
#include "fusion.h"
#include "weights.h"

enum { LEFT, RIGHT, MOST_PRODUCTS = 3 };

static bool lie_alike(const ty_operand *one, const ty_operand *other) {
    bool alike = one->rank == other->rank;
    for (uint32_t axis = 0; alike && axis < one->rank; axis++) {
        alike = one->shape[axis] == other->shape[axis] &&
                one->extent_scalar[axis] == other->extent_scalar[axis] &&
                (one->shape[axis] == 1 || one->strides[axis] == other->strides[axis]);
    }
    return alike;
}

static bool are_same(const ty_operand *one, const ty_operand *other) {
    return one->tensor == other->tensor && one->offset == other->offset &&
           one->dtype == other->dtype && lie_alike(one, other);
}

static bool is_plain_rms_norm(const ty_node *node) {
    if (node->op != TY_OP_LAYER_NORM || node->attributes.norm.rms == 0 || node->input_count != 2) {
        return false;
    }
    gpu_view scale = gpu_view_of(ty_node_input(node, 1), 0);
    bool plain = gpu_view_has_lines(&scale, scale.rank - 1, GPU_VECTOR) &&
                 lie_alike(ty_node_input(node, 0), ty_node_output(node, 0));
    for (uint32_t axis = 0; axis + 1 < scale.rank; axis++) {
        plain = plain && scale.strides[axis] == 0;
    }
    return plain;
}

/* In a pair, the thread that stores an element of the first runs the second's epilogue for it. */
static bool can_pair(const ty_node *first, const ty_node *second) {
    const ty_operand *result = ty_node_output(first, 0);
    const ty_operand *weights[] = {ty_node_input(first, RIGHT), ty_node_input(second, RIGHT)};
    bool can = first->program_length == 0 && result->dtype == TY_F32 &&
               ty_operand_is_dense(result) && !ty_operand_is_dynamic(weights[0]) &&
               weights[0]->dtype == weights[1]->dtype && weights[0]->flags == weights[1]->flags &&
               weights[0]->packing == weights[1]->packing && lie_alike(weights[0], weights[1]);
    for (uint32_t place = 0; place < second->input_count + second->output_count; place++) {
        const ty_operand *operand = &second->operands[place];
        can = can && (operand->tensor != result->tensor ||
                      (place > RIGHT && place < second->input_count && are_same(operand, result)));
    }
    for (uint32_t input = LEFT; input <= RIGHT; input++) {
        can = can && ty_node_input(first, input)->tensor != ty_node_output(second, 0)->tensor;
    }
    return can;
}

uint32_t gpu_match_products(gpu_run run) {
    const ty_node *head = gpu_run_node(&run, 0);
    uint32_t norms = is_plain_rms_norm(head);
    if (norms == 0 && head->op != TY_OP_MATMUL) {
        return 0;
    }
    const ty_operand *left = norms != 0 ? ty_node_output(head, 0) : ty_node_input(head, LEFT);
    for (run.count = norms; run.count < norms + MOST_PRODUCTS; run.count++) {
        const ty_node *node = gpu_run_node(&run, run.count);
        if (node == NULL || node->op != TY_OP_MATMUL ||
            !are_same(ty_node_input(node, LEFT), left) ||
            (norms != 0 && (ty_node_output(node, 0)->tensor == ty_node_input(head, 0)->tensor ||
                            ty_node_output(node, 0)->tensor == ty_node_input(head, 1)->tensor))) {
            break;
        }
    }
    bool fuses = run.count > 1 && (norms == 0 || gpu_run_owns(&run, left->tensor, run.count)) &&
                 gpu_run_is_disjoint(&run, norms);
    return fuses ? run.count : 0;
}

/* Gives each product its extras. The first of a pair is the `first` of the next. */
static void find_pairs(const gpu_lowering *products, uint32_t count, gpu_matvec_extras *extras) {
    for (uint32_t index = 1; index < count; index++) {
        const gpu_lowering *first = &products[index - 1];
        if (extras[index - 1].first == NULL &&
            can_pair(first->request->bounds, products[index].request->bounds) &&
            gpu_suits_matvec(first, NULL) && gpu_suits_matvec(&products[index], NULL)) {
            extras[index].first = first;
        }
    }
}

/* Hands the norm to the products, if all of them can take it. */
static bool fold_norm(const gpu_lowering *norm, gpu_lowering *products, uint32_t count,
                      gpu_matvec_extras *extras) {
    gpu_matvec_extras folded = {&norm->inputs[1], (float)norm->node->attributes.norm.epsilon, NULL};
    for (uint32_t index = 0; index < count; index++) {
        folded.first = extras[index].first;
        if (!gpu_suits_matvec(&products[index], &folded)) {
            return false;
        }
    }
    for (uint32_t index = 0; index < count; index++) {
        folded.first = extras[index].first;
        extras[index] = folded;
        products[index].inputs[LEFT] = norm->inputs[0];
    }
    return true;
}

ty_status gpu_lower_products(const gpu_request *requests, uint32_t count, ty_error *error) {
    gpu_lowering products[MOST_PRODUCTS];
    gpu_matvec_extras extras[MOST_PRODUCTS + 1] = {0};
    uint32_t norms = requests[0].node->op == TY_OP_LAYER_NORM;
    gpu_lowering norm;
    TY_TRY(norms != 0 ? gpu_lowering_init(&norm, requests, error) : TY_OK);
    count -= norms;
    for (uint32_t index = 0; index < count; index++) {
        TY_TRY(gpu_lowering_init(&products[index], &requests[norms + index], error));
    }
    find_pairs(products, count, extras);
    if (norms != 0 && !fold_norm(&norm, products, count, extras)) {
        TY_TRY(gpu_lower_layer_norm(&norm));
    }
    for (uint32_t index = 0; index < count; index++) {
        if (extras[index + 1].first == NULL) {
            TY_TRY(extras[index].first != NULL || extras[index].norm_scale != NULL
                       ? gpu_emit_matvec(&products[index], &extras[index])
                       : gpu_lower_product(&products[index]));
        }
    }
    return TY_OK;
}
