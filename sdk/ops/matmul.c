#include "product.h"

#include <string.h>

enum { PANEL = 16 };

static bool is_byte(ty_dtype dtype) {
    return dtype == TY_I8 || dtype == TY_U8;
}

ty_status ty_product_types(const ty_operand *a, const ty_operand *b, ty_operand *output,
                           ty_error *error) {
    TY_TRY(ty_expect_type(a, "the first factor", TY_NUMBERS, error));
    bool half_weights = a->dtype == TY_F32 && ty_dtype_register(b->dtype) == TY_F32;
    if (is_byte(a->dtype) && is_byte(b->dtype)) {
        output->dtype = TY_I32;
    } else if (a->dtype != b->dtype && !half_weights) {
        return ty_invalid(error, "%s cannot be multiplied by %s; cast one of them",
                          ty_dtype_text(a->dtype), ty_dtype_text(b->dtype));
    }
    return TY_OK;
}

bool ty_product_converts(ty_dtype natural, ty_dtype dtype) {
    return ty_converts_floats(natural, dtype) || dtype == ty_dtype_register(natural);
}

static ty_status matmul_shape(ty_draft *draft, ty_operand *outputs, ty_error *error) {
    ty_operand *a = &draft->operands[0];
    ty_operand *b = &draft->operands[1];
    TY_TRY(ty_expect_rank(a, "the first factor", 2, TY_MAX_RANK, error));
    uint32_t row = a->rank - 2;
    TY_TRY(ty_match_shape(a, b, 3U << row, "the factors' batch axes", error));
    TY_TRY(ty_match_axis(a, row + 1, b, row, "the inner axis", error));
    if (ty_dtype_is_quantised(b->dtype)) {
        TY_TRY(ty_expect_type(a, "the factor of a quantised matrix", TY_FLOATS, error));
        if (b->packing == 0 && ty_operand_elements(b) > 0 && ty_operand_block_axis(b) != (int)row) {
            return ty_invalid(error, "the %s blocks must lie along the inner axis, %u of %s",
                              ty_dtype_text(b->dtype), row, TY_SHAPE_OF(b));
        }
    } else {
        TY_TRY(ty_product_types(a, b, &outputs[0], error));
    }
    ty_take_extent(&outputs[0], row + 1, b, row + 1);
    return TY_OK;
}

static void matmul_measure(const ty_node *node, ty_op_work *work) {
    const ty_operand *a = ty_node_input(node, 0);
    work->flops =
        2 * (double)ty_operand_elements(ty_node_output(node, 0)) * (double)a->shape[a->rank - 1];
}

static void matmul_split(ty_split_list *list) {
    uint32_t row = ty_node_output(list->node, 0)->rank - 2;
    ty_split_alike(list, 3U << row);
    for (uint32_t factor = 0; factor < 2; factor++) {
        ty_split_axis side = ty_split_output(list->node, row + factor);
        side.operand_axis[factor] = (int8_t)(row + factor);
        ty_split_add(list, &side);
    }
    ty_split_axis inner = ty_split_partial(list->node, row + 1, TY_COMBINE_SUM);
    inner.operand_axis[1] = (int8_t)row;
    ty_split_add(list, &inner);
}

/* One row of `a` times a panel of `b`, which is [depth][PANEL]. */
static void multiply_row(bool real, const ty_value *row, const ty_value *panel, int64_t depth,
                         ty_value *out, int64_t columns) {
    double reals[PANEL] = {0};
    uint64_t integers[PANEL] = {0};
    for (int64_t k = 0; real && k < depth; k++) {
        for (int j = 0; j < PANEL; j++) {
            reals[j] += row[k].real * panel[k * PANEL + j].real;
        }
    }
    for (int64_t k = 0; !real && k < depth; k++) {
        for (int j = 0; j < PANEL; j++) {
            integers[j] += row[k].bits * panel[k * PANEL + j].bits;
        }
    }
    memcpy(out, real ? (void *)reals : (void *)integers, (size_t)columns * sizeof *out);
}

static ty_status matmul_reference(ty_reference *run) {
    const ty_operand *b = &run->operands[1];
    uint32_t row = b->rank - 2;
    int64_t rows = run->output->shape[row];
    int64_t depth = b->shape[row];
    int64_t width = b->shape[row + 1];
    ty_value *panel = ty_reference_allocate(run, depth, PANEL * sizeof *panel);
    if (panel == NULL) {
        return TY_OUT_OF_MEMORY;
    }
    ty_operand wide = ty_operand_dense(ty_wide_type(b->dtype), 2, (int64_t[]){depth, PANEL});
    ty_operand window = {.dtype = b->dtype,
                         .rank = 2,
                         .shape = {depth},
                         .strides = {b->strides[row], b->strides[row + 1]}};
    int64_t position[TY_MAX_RANK] = {0};
    for (int64_t first = 0; first * width < ty_operand_elements(run->output); first += rows) {
        int64_t matrix = b->offset;
        for (uint32_t axis = 0; axis < row; axis++) {
            matrix += position[axis] * b->strides[axis];
        }
        for (int64_t column = 0; column < width; column += PANEL) {
            wide.shape[1] = ty_lesser(PANEL, width - column);
            window.shape[1] = wide.shape[1];
            window.offset = matrix + column * window.strides[1];
            ty_operand_copy(&wide, panel, &window, run->data[1]);
            for (int64_t i = first; i < first + rows; i++) {
                multiply_row(wide.dtype == TY_F64, run->inputs[0] + i * depth, panel, depth,
                             run->results[0] + i * width + column, wide.shape[1]);
            }
        }
        ty_position_advance(position, b->shape, row);
    }
    return TY_OK;
}

const ty_op_definition ty_matmul_definition = {
    .name = "matmul",
    .least_inputs = 2,
    .most_inputs = 2,
    .outputs = 1,
    .takes_epilogue = true,
    .shape = matmul_shape,
    .converts = ty_product_converts,
    .measure = matmul_measure,
    .split = matmul_split,
    .loaded_inputs = 1,
    .reference = matmul_reference,
};
