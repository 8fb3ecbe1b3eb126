#include "gram.h"

#include <cblas.h>
#include <limits.h>
#include <string.h>
#include <tensoryard/op_rules.h>

enum { ALPHA };

static const ty_named_attribute attributes[] = {[ALPHA] = {"alpha", TY_F64, 1, &(const double){1}}};

static double alpha_of(const ty_node *node) {
    return *(const double *)ty_vendor_attribute(&gram_op, node, ALPHA, NULL);
}

/* ---- The rules, which hold on every device ---- */

static ty_status shape(const ty_node *node, ty_operand *const *outputs, ty_error *error) {
    const ty_operand *x = ty_node_input(node, 0);
    if (x->dtype != TY_F32 || x->rank < 2) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "it takes f32 matrices, not %s%s",
                       ty_dtype_text(x->dtype), ty_shape_text(x->rank, x->shape).text);
    }
    *outputs[0] = ty_operand_dense(TY_F32, x->rank, x->shape);
    outputs[0]->shape[x->rank - 1] = x->shape[x->rank - 2];
    return TY_OK;
}

/* The matrices of a batch are independent. */
static uint32_t cut(const ty_node *node, uint32_t index, ty_vendor_cut *way) {
    way->operand_axis[0] = way->operand_axis[1] = (int8_t)index;
    return index + 2 < ty_node_input(node, 0)->rank;
}

/* A matmul by a transposed view, with the factor as its epilogue. */
static ty_status decompose(const ty_node *node, const ty_emitter *emitter, ty_error *error) {
    ty_draft whole;
    ty_draft_copy(&whole, node);
    const ty_operand *x = &whole.operands[0];
    ty_operand transposed = *x;
    for (uint32_t i = 1; i <= 2; i++) {
        transposed.shape[x->rank - i] = x->shape[x->rank - 3 + i];
        transposed.strides[x->rank - i] = x->strides[x->rank - 3 + i];
    }
    ty_draft product;
    ty_draft_init(&product, TY_OP_MATMUL, node->name);
    ty_draft_add_input(&product, x);
    ty_draft_add_input(&product, &transposed);
    ty_draft_add_output(&product, &whole.operands[1]);
    uint8_t result = ty_draft_result(&product);
    ty_draft_binary(&product, TY_EXPR_MUL, result, ty_draft_real(&product, TY_F32, alpha_of(node)));
    return emitter->emit(emitter->context, &product.node, error);
}

const ty_vendor_op gram_op = {
    .struct_size = sizeof gram_op,
    .name = "blas.Gram",
    .help = "alpha times each matrix times its own transpose",
    .least_inputs = 1,
    .most_inputs = 1,
    .output_count = 1,
    .attribute_count = TY_COUNT(attributes),
    .attributes = attributes,
    .shape = shape,
    .cut = cut,
    .decompose = decompose,
};

/* ---- The kernel, which does half of a matmul's arithmetic ---- */

ty_status gram_supports(const ty_node *node, ty_support *support) {
    if (strcmp(node->custom_name, gram_op.name) != 0) {
        return ty_decline(support, "it is another vendor's op");
    }
    const ty_operand *x = ty_node_input(node, 0);
    if (!ty_operand_is_dense(x) || !ty_operand_is_dense(ty_node_output(node, 0)) ||
        x->shape[x->rank - 1] > INT_MAX || x->shape[x->rank - 2] > INT_MAX) {
        return ty_decline(support, "its operands must be dense, with 32-bit extents");
    }
    support->supported = 1;
    return TY_OK;
}

void gram_run(const ty_host_call *call) {
    const ty_operand *operands = call->draft.operands;
    int64_t rows = operands[0].shape[operands[0].rank - 2];
    int64_t depth = operands[0].shape[operands[0].rank - 1];
    for (int64_t first = 0; first * depth < ty_operand_elements(&operands[0]); first += rows) {
        const float *x = (const float *)call->data[0] + operands[0].offset + first * depth;
        float *y = (float *)call->data[1] + operands[1].offset + first * rows;
        cblas_ssyrk(CblasRowMajor, CblasLower, CblasNoTrans, (int)rows, (int)depth,
                    (float)alpha_of(&call->draft.node), x, (int)depth, 0, y, (int)rows);
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; column < row; column++) {
                y[column * rows + row] = y[row * rows + column];
            }
        }
    }
}
