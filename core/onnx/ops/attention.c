/* Attention, linear attention and rotary embedding. */
#include "values.h"

#include <math.h>

enum { MASK_INPUT = 3, PAST_KEY_INPUT, PAST_VALUE_INPUT, LENGTHS_INPUT };
enum { SCORES_OUTPUT = 3 };

/* [batch, sequence, heads * size] as [batch, heads, sequence, size]. */
static ty_value split_heads(onnx_call *call, ty_value x, int64_t heads) {
    onnx_shape shape = ranked_shape(call, x, 3, 3);
    int64_t size = exact_quotient(call, shape.extents[2], heads);
    x = reshape(call, x, SHAPE(shape.extents[0], shape.extents[1], heads, size));
    return ty_transpose(call->graph, x, 1, 2);
}

static ty_value merge_heads(onnx_call *call, ty_value x) {
    onnx_shape shape = shape_of(call, x);
    return reshape(call, ty_transpose(call->graph, x, 1, 2),
                   SHAPE(shape.extents[0], shape.extents[2], shape.extents[1] * shape.extents[3]));
}

static ty_value heads_input(onnx_call *call, uint32_t position, const char *count) {
    ty_value x = input(call, position);
    return ranked_shape(call, x, 3, 4).rank == 4
               ? x
               : split_heads(call, x, count_attribute(call, count));
}

/* Keys or values, after their past. They are the node's output of the same number. */
static ty_value cached_input(onnx_call *call, uint32_t position, uint32_t past_position) {
    ty_value x = heads_input(call, position, "kv_num_heads");
    ty_value past = optional_input(call, past_position);
    x = past != 0 ? join(call, past, x, 2) : x;
    set_output(call, position, x);
    return x;
}

/* An additive mask, or none, with minus infinity wherever `visible` is false. */
static ty_value hide(onnx_call *call, ty_value mask, ty_value visible, ty_value q) {
    return keep_where(call, visible, mask != 0 ? mask : number_like(call, q, 0), -INFINITY);
}

static ty_value additive_mask(onnx_call *call, ty_value q, int64_t keys) {
    ty_value mask = optional_input(call, MASK_INPUT);
    if (mask != 0) {
        mask =
            dtype_of(call, mask) == TY_BOOL ? hide(call, 0, mask, q) : convert_like(call, mask, q);
        int64_t covered = extent_of(call, mask, -1);
        bool short_of_keys = covered < keys && (covered > 1 || call->opset >= 24);
        mask = short_of_keys ? pad_axis(call, mask, -1, 0, keys - covered, -INFINITY) : mask;
    }
    ty_value lengths = optional_input(call, LENGTHS_INPUT);
    if (lengths != 0) {
        lengths = along_axis(call, lengths, 0, 4);
        mask = hide(call, mask,
                    ty_binary(call->graph, TY_EXPR_LESS, ty_iota(call->graph, keys), lengths), q);
    }
    return mask;
}

/* For what the attention op does not do: cap the scores, or give them out. */
static ty_value attend_in_steps(onnx_call *call, ty_value q, ty_value k, ty_value v, ty_value mask,
                                const ty_attention_attributes *options) {
    ty_graph *graph = call->graph;
    int64_t queries = extent_of(call, q, 2);
    int64_t keys = extent_of(call, k, 2);
    int64_t group = exact_quotient(call, extent_of(call, q, 1), extent_of(call, k, 1));
    if (options->causal) {
        ty_value last = affine(call, positions(call, queries, 0, 2), 1,
                               (double)(keys - queries + options->causal_offset));
        mask =
            hide(call, mask, ty_binary(graph, TY_EXPR_LESS_EQUAL, ty_iota(graph, keys), last), q);
    }
    k = ty_transpose(graph, repeat_elements(call, k, 1, group), 2, 3);
    double cap = real_attribute(call, "softcap", 0);
    /* In the order of qk_matmul_output_mode. */
    ty_value stages[4];
    stages[0] = ty_matmul(graph, affine(call, q, options->scale, 0), k);
    stages[1] = stages[0];
    if (cap > 0) {
        stages[1] = affine(call, ty_unary(graph, TY_EXPR_TANH, affine(call, stages[0], 1 / cap, 0)),
                           cap, 0);
    }
    stages[2] = mask != 0 ? ty_add(graph, stages[1], mask) : stages[1];
    stages[3] = ty_softmax(graph, stages[2], -1);
    if (mask != 0) {
        /* As in the attention op, a query that sees no key gives zeros. */
        ty_value peak = ty_reduce(graph, TY_COMBINE_MAX, stages[2], 1U << 3);
        ty_value blind = with_number(call, TY_EXPR_EQUAL, peak, -INFINITY);
        stages[3] = ty_select(graph, blind, number_like(call, q, 0), stages[3]);
    }
    int64_t mode = integer_attribute(call, "qk_matmul_output_mode", 0);
    if (mode < 0 || mode >= (int64_t)TY_COUNT(stages)) {
        fail_invalid(call, "there is no qk_matmul_output_mode %" PRId64, mode);
    }
    set_output(call, SCORES_OUTPUT, stages[mode]);
    return ty_matmul(graph, stages[3], repeat_elements(call, convert_like(call, v, q), 1, group));
}

static ty_value lower_attention(onnx_call *call) {
    ty_value q = heads_input(call, 0, "q_num_heads");
    ty_value k = cached_input(call, 1, PAST_KEY_INPUT);
    ty_value v = cached_input(call, 2, PAST_VALUE_INPUT);
    ty_value mask = additive_mask(call, q, extent_of(call, k, 2));
    ty_attention_attributes options = {.scale = real_attribute(call, "scale", 0)};
    if (options.scale == 0) {
        options.scale = 1 / sqrt((double)extent_of(call, q, 3));
    }
    if (flag_attribute(call, "is_causal", false)) {
        /* ONNX aligns the first query with the first new key. */
        options.causal = true;
        options.causal_offset = extent_of(call, q, 2) - extent_of(call, input(call, 1), -2);
    }
    ty_value result = wants_output(call, SCORES_OUTPUT) || real_attribute(call, "softcap", 0) > 0
                          ? attend_in_steps(call, q, k, v, mask, &options)
                          : ty_attention(call->graph, q, k, v, mask, &options);
    return rank_of(call, input(call, 0)) == 3 ? merge_heads(call, result) : result;
}

static ty_value step_of(onnx_call *call, ty_value x, int64_t step) {
    return ty_slice(call->graph, x, 2, step, 1, 1);
}

/* The recurrence, unrolled over the sequence, on a state of [batch, heads, key size, value size].
 */
static ty_value lower_linear_attention(onnx_call *call) {
    ty_graph *graph = call->graph;
    int64_t heads = count_attribute(call, "kv_num_heads");
    int64_t group = exact_quotient(call, count_attribute(call, "q_num_heads"), heads);
    ty_value q = split_heads(call, widen(call, input(call, 0)), heads * group);
    ty_value k = split_heads(call, widen(call, input(call, 1)), heads);
    ty_value v = split_heads(call, widen(call, input(call, 2)), heads);
    const char *const *rules = CHOICES("gated_delta", "gated", "delta", "linear");
    const char *rule = rules[choice_attribute(call, "update_rule", rules)];
    ty_value decay = 0;
    ty_value rate = 0;
    if (strstr(rule, "gated") != NULL) {
        decay = ty_unary(graph, TY_EXPR_EXP, split_heads(call, widen(call, input(call, 4)), heads));
    }
    if (strstr(rule, "delta") != NULL) {
        rate = split_heads(call, widen(call, input(call, 5)), extent_of(call, input(call, 5), -1));
    }
    onnx_shape shape =
        SHAPE(extent_of(call, k, 0), heads, extent_of(call, k, 3), extent_of(call, v, 3));
    ty_value past = optional_input(call, 3);
    ty_value state = past != 0 ? widen(call, past) : filled(call, dtype_of(call, k), shape, 0);
    int64_t steps = extent_of(call, q, 2);
    spend_steps(call, steps * 16);
    ty_value *results = scratch(call, steps, sizeof *results);
    for (int64_t step = 0; step < steps; step++) {
        ty_value key = step_of(call, k, step);
        ty_value value = step_of(call, v, step);
        if (decay != 0) {
            state = ty_mul(graph, state, ty_transpose(graph, step_of(call, decay, step), 2, 3));
        }
        if (rate != 0) {
            value = ty_sub(graph, value, ty_matmul(graph, key, state));
            value = ty_mul(graph, value, step_of(call, rate, step));
        }
        state = ty_add(graph, state, ty_mul(graph, ty_transpose(graph, key, 2, 3), value));
        ty_value queries = reshape(call, step_of(call, q, step),
                                   SHAPE(shape.extents[0], heads, group, shape.extents[2]));
        results[step] = reshape(call, ty_matmul(graph, queries, state),
                                SHAPE(shape.extents[0], heads * group * shape.extents[3]));
    }
    set_output(call, 1, convert_like(call, state, past != 0 ? past : input(call, 0)));
    double scale = real_attribute(call, "scale", 0);
    scale = scale != 0 ? scale : 1 / sqrt((double)shape.extents[2]);
    return convert_like(call, affine(call, stack(call, results, steps, 1), scale, 0),
                        input(call, 0));
}

static ty_value rotary_table(onnx_call *call, uint32_t position, int64_t pairs) {
    ty_value table = input(call, position);
    ty_value places = optional_input(call, 3);
    table = ty_slice(call->graph, table, -1, 0, pairs, 1);
    return insert_axis(call, places != 0 ? ty_gather(call->graph, table, places, 0) : table, 1);
}

static ty_value lower_rotary(onnx_call *call) {
    ty_value x = heads_input(call, 0, "num_heads");
    int64_t size = integer_attribute(call, "rotary_embedding_dim", 0);
    int64_t pairs = exact_quotient(call, size != 0 ? size : extent_of(call, x, 3), 2);
    ty_value cosines = rotary_table(call, 1, pairs);
    ty_value sines = rotary_table(call, 2, pairs);
    x = ty_rotary(call->graph, x, cosines, sines, flag_attribute(call, "interleaved", false));
    return rank_of(call, input(call, 0)) == 3 ? merge_heads(call, x) : x;
}

const onnx_op attention_ops[] = {{"Attention", lower_attention, .form = FORM_HEAVY},
                                 {"LinearAttention", lower_linear_attention, .form = FORM_HEAVY},
                                 {"RotaryEmbedding", .lower = lower_rotary},
                                 {0}};
