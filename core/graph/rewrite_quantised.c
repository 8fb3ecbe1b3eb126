/* For a target that prefers 8-bit products: a convolution or a matmul between dequantised factors
   and a quantise becomes a product of the integers, with the rest as arithmetic for its epilogue.

   With symmetric weights w, and x of scale s and zero point z,
   sum (x - z) s * w t = (sum x w - z sum w) s t, where sum w is a constant. */
#include "graph/rewrite.h"

enum { MOST_STEPS = 12, SUMMED_AT_ONCE = 1 << 23 };

/* The inputs of a dequantise, seen through the views that follow it. */
typedef struct factor {
    ty_term *levels;
    ty_term *scale;
    double zero_point;
} factor;

static bool is_byte(ty_dtype dtype) {
    return dtype == TY_I8 || dtype == TY_U8;
}

static bool is_product(const ty_term *term) {
    return ty_match_op(term, TY_OP_CONV) || ty_match_op(term, TY_OP_MATMUL);
}

static bool match_factor(ty_graph *graph, ty_term *term, factor *out_factor) {
    ty_view_chain chain = ty_view_chain_of(term);
    ty_term *const *inputs = chain.base->inputs;
    if (!ty_match_op(chain.base, TY_OP_DEQUANTIZE) || !is_byte(inputs[0]->dtype) ||
        !inputs[1]->folded || !ty_match_number(graph, inputs[2], &out_factor->zero_point)) {
        return false;
    }
    out_factor->levels = ty_term_view_again(graph, &chain, inputs[0]);
    out_factor->scale = ty_term_view_again(graph, &chain, inputs[1]);
    return out_factor->levels != NULL && out_factor->scale != NULL;
}

/* The one input that is not a constant, of a view or of arithmetic; otherwise NULL. */
static ty_term *varying_input(const ty_term *term) {
    ty_term *found = NULL;
    for (uint32_t i = 0; i < term->input_count; i++) {
        if (!term->inputs[i]->folded && found != NULL) {
            return NULL;
        }
        found = term->inputs[i]->folded ? found : term->inputs[i];
    }
    return ty_term_is_view(term) || term->op == TY_OP_ELEMENTWISE ? found : NULL;
}

static bool is_requantised(const ty_term *term) {
    for (uint32_t step = 0; step < MOST_STEPS / 2 && term != NULL && ty_match_private(term);
         step++) {
        const ty_term *user = term->user;
        if (ty_match_op(user, TY_OP_QUANTIZE)) {
            return user->inputs[0] == term && is_byte(user->dtype);
        }
        term = user != NULL && varying_input(user) == term ? user : NULL;
    }
    return false;
}

/* The weights as [depth, outputs]; NULL if they differ along a batch axis. */
static ty_term *as_matrix(ty_graph *graph, ty_op op, ty_term *weights) {
    const ty_form *form = &weights->form;
    if (op == TY_OP_CONV) {
        ty_form rows = {.rank = 2,
                        .shape = {form->shape[0], ty_form_elements(form) / form->shape[0]}};
        return ty_term_transpose(graph, ty_term_reshape(graph, weights, &rows), 0, 1);
    }
    ty_axis_map map = ty_map_identity(2);
    ty_form matrix = {.rank = 2};
    for (uint32_t axis = 0; axis < form->rank; axis++) {
        if (axis + 2 >= form->rank) {
            map.axes[axis + 2 - form->rank] = (int8_t)axis;
            matrix.shape[axis + 2 - form->rank] = form->shape[axis];
        } else if (!ty_term_repeats(weights, axis)) {
            return NULL;
        }
    }
    return ty_term_map(graph, weights, &matrix, &map);
}

/* As products small enough to be folded; NULL if they are not. */
static ty_term *column_sums(ty_graph *graph, ty_term *matrix) {
    if (matrix == NULL || !matrix->folded) {
        return NULL;
    }
    int64_t depth = matrix->form.shape[0];
    int64_t width = matrix->form.shape[1];
    int64_t step = SUMMED_AT_ONCE / depth + 1;
    ty_term *ones = ty_term_expand(graph, ty_term_number(graph, TY_I8, 1),
                                   &(ty_form){.rank = 1, .shape = {depth}});
    ty_term_list parts = {0};
    for (int64_t first = 0; first < width; first += step) {
        int64_t count = width - first < step ? width - first : step;
        ty_term *sums =
            ty_term_matmul(graph, ones, ty_term_slice(graph, matrix, 1, first, count, 1));
        if (sums == NULL || !sums->folded || !ty_graph_push(graph, &parts, sums)) {
            return NULL;
        }
    }
    return ty_term_concat(graph, parts.count, parts.items, 0);
}

/* A convolution pads with zeros, and here the zero point stands for zero. */
static ty_term *pad_with_zero_point(ty_graph *graph, const factor *x,
                                    ty_window_attributes *window) {
    ty_attributes padding = {0};
    padding.pad.value[0] = (uint8_t)(int)x->zero_point;
    bool pads = false;
    for (uint32_t i = 0; i + 2 < x->levels->form.rank; i++) {
        padding.pad.begin[i + 2] = window->pad_begin[i];
        padding.pad.end[i + 2] = window->pad_end[i];
        pads |= window->pad_begin[i] != 0 || window->pad_end[i] != 0;
        window->pad_begin[i] = 0;
        window->pad_end[i] = 0;
    }
    ty_term *levels = x->levels;
    return pads ? ty_term_op(graph, TY_OP_PAD, 1, &levels, &padding) : levels;
}

/* sum (x - z) w, in i32. `axis` is that of the output's channels. */
static ty_term *centred_product(ty_graph *graph, const ty_term *term, const factor *x,
                                const factor *w, uint32_t axis) {
    ty_attributes attributes = term->attributes != NULL ? *term->attributes : (ty_attributes){0};
    ty_term *inputs[] = {x->levels, w->levels};
    if (x->zero_point == 0) {
        return ty_term_op(graph, term->op, 2, inputs, &attributes);
    }
    ty_term *sums = column_sums(graph, as_matrix(graph, term->op, w->levels));
    if (sums == NULL) {
        return NULL;
    }
    if (term->op == TY_OP_CONV) {
        inputs[0] = pad_with_zero_point(graph, x, &attributes.window);
    }
    ty_term *offsets =
        ty_term_binary(graph, TY_EXPR_MUL, sums, ty_term_number(graph, TY_I32, x->zero_point));
    offsets = ty_term_spread(graph, offsets, &term->form, axis);
    return ty_term_binary(graph, TY_EXPR_SUB, ty_term_op(graph, term->op, 2, inputs, &attributes),
                          offsets);
}

static ty_term *integer_product(ty_graph *graph, ty_term *term) {
    factor x;
    factor w;
    double x_scale = 0;
    if (!is_requantised(term) || !match_factor(graph, term->inputs[0], &x) ||
        !match_factor(graph, term->inputs[1], &w) || w.zero_point != 0 ||
        !ty_match_number(graph, x.scale, &x_scale)) {
        return NULL;
    }
    bool convolves = term->op == TY_OP_CONV;
    uint32_t axis = convolves ? 1 : term->form.rank - 1;
    ty_term *scales = ty_match_vector(graph, w.scale, convolves ? 0 : axis);
    ty_term *sums = scales != NULL ? centred_product(graph, term, &x, &w, axis) : NULL;
    if (sums == NULL) {
        return NULL;
    }
    scales = ty_term_binary(graph, TY_EXPR_MUL, ty_term_cast(graph, scales, TY_F32),
                            ty_term_number(graph, TY_F32, x_scale));
    ty_term *real = ty_term_binary(graph, TY_EXPR_MUL, ty_term_cast(graph, sums, TY_F32),
                                   ty_term_spread(graph, scales, &term->form, axis));
    return ty_term_cast(graph, real, term->dtype);
}

static bool follows_integer_product(const ty_term *term) {
    for (uint32_t step = 0; step < MOST_STEPS && term != NULL; step++) {
        if (is_product(term)) {
            return is_byte(term->inputs[0]->dtype);
        }
        term = varying_input(term);
    }
    return false;
}

/* The last cast saturates. */
static ty_term *spell_out_quantise(ty_graph *graph, const ty_term *term) {
    ty_term *level =
        ty_term_binary(graph, TY_EXPR_DIV, ty_term_cast(graph, term->inputs[0], TY_F32),
                       ty_term_cast(graph, term->inputs[1], TY_F32));
    level = ty_term_binary(graph, TY_EXPR_ADD, ty_term_unary(graph, TY_EXPR_ROUND, level),
                           ty_term_cast(graph, term->inputs[2], TY_F32));
    return ty_term_cast(graph, level, term->dtype);
}

static ty_term *rule(ty_graph *graph, ty_term *term, void *state) {
    (void)state;
    if (term->dtype != TY_F64 && is_product(term)) {
        return integer_product(graph, term);
    }
    bool fuses = ty_match_op(term, TY_OP_QUANTIZE) && is_byte(term->dtype) &&
                 term->inputs[0]->dtype != TY_F64 && follows_integer_product(term->inputs[0]);
    return fuses ? spell_out_quantise(graph, term) : NULL;
}

void ty_rewrite_quantised(ty_graph *graph) {
    ty_rewrite_pass(graph, rule, NULL);
}
