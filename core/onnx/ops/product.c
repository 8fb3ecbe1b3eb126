/* Matrix products and determinants. */
#include "einsum.h"

static ty_value lower_matmul(onnx_call *call) {
    ty_value left = input(call, 0);
    return convert_like(call, ty_matmul(call->graph, left, input(call, 1)), left);
}

static ty_value gemm_operand(onnx_call *call, uint32_t position, const char *flag) {
    ty_value x = input(call, position);
    (void)ranked_shape(call, x, 2, 2);
    return flag_attribute(call, flag, false) ? ty_transpose(call->graph, x, 0, 1) : x;
}

static ty_value scaled(onnx_call *call, ty_value x, double factor) {
    bool exact = factor == 1 || ty_dtype_is_float(dtype_of(call, x));
    return convert_like(call, affine(call, exact ? x : convert(call, x, TY_F64), factor, 0), x);
}

static ty_value lower_gemm(onnx_call *call) {
    ty_value left = gemm_operand(call, 0, "transA");
    ty_value product = ty_matmul(call->graph, left, gemm_operand(call, 1, "transB"));
    product = scaled(call, product, real_attribute(call, "alpha", 1));
    ty_value bias = optional_input(call, 2);
    double beta = real_attribute(call, "beta", 1);
    return bias == 0 || beta == 0 ? product
                                  : ty_add(call->graph, product, scaled(call, bias, beta));
}

/* Elimination with row pivoting, unrolled: each step leaves a matrix one row and column smaller. */
static ty_value lower_determinant(onnx_call *call) {
    ty_graph *graph = call->graph;
    onnx_shape shape = ranked_shape(call, input(call, 0), 2, TY_MAX_RANK);
    shape.rank -= 2;
    int64_t batch = extent_product(shape, 0, shape.rank);
    int64_t size = shape.extents[shape.rank];
    spend_steps(call, size * 16);
    ty_value matrix = reshape(call, widen(call, input(call, 0)), SHAPE(batch, size, size));
    ty_value result = filled(call, dtype_of(call, matrix), SHAPE(batch, 1, 1), 1);
    for (; size > 1; size--) {
        ty_value column = ty_unary(graph, TY_EXPR_ABS, ty_slice(graph, matrix, 2, 0, 1, 1));
        ty_value best = ty_arg_reduce(graph, TY_COMBINE_MAX, column, 1, 0);
        ty_value row =
            ty_gather_elements(graph, matrix, broadcast(call, best, SHAPE(batch, 1, size)), 1);
        ty_value pivot = ty_slice(graph, row, 2, 0, 1, 1);
        ty_value stays = with_number(call, TY_EXPR_EQUAL, best, 0);
        result = ty_mul(graph, result, ty_select(graph, stays, pivot, affine(call, pivot, -1, 0)));

        ty_value swapped = ty_binary(graph, TY_EXPR_EQUAL, best, positions(call, size, 1, 3));
        matrix = ty_select(graph, swapped, ty_slice(graph, matrix, 1, 0, 1, 1), matrix);
        ty_value usable = convert(call, pivot, TY_BOOL);
        row = ty_div(graph, row, keep_where(call, usable, pivot, 1));
        matrix = ty_sub(graph, matrix, ty_mul(graph, ty_slice(graph, matrix, 2, 0, 1, 1), row));
        matrix = ty_slice(graph, ty_slice(graph, matrix, 1, 1, size - 1, 1), 2, 1, size - 1, 1);
    }
    result = size == 1 ? ty_mul(graph, result, matrix) : result;
    return convert_like(call, reshape(call, result, shape), input(call, 0));
}

const onnx_op product_ops[] = {{"Det", lower_determinant, .form = FORM_HEAVY},
                               {"Einsum", lower_einsum, .form = FORM_HEAVY},
                               {"Gemm", lower_gemm, .form = FORM_HEAVY},
                               {"MatMul", lower_matmul, .form = FORM_HEAVY},
                               {0}};
