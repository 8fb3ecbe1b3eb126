/* Cases of several nodes, which a plugin may fuse or reorder. */
#include "build.h"

static ty_draft *follow(ty_case *built, ty_op op, const ty_operand *input) {
    ty_draft *draft = ty_case_node(built, op);
    ty_draft_add_input(draft, input);
    return draft;
}

static void apply(ty_draft *draft, ty_opcode opcode) {
    uint8_t first = ty_draft_load(draft, 0);
    if (ty_opcode_arity(opcode) == 1) {
        ty_draft_unary(draft, opcode, first);
    } else {
        ty_draft_binary(draft, opcode, first, ty_draft_load(draft, 1));
    }
}

/* Weights under which a product is about as large as its input. */
static void add_weights(ty_case *built, ty_dtype dtype, int64_t depth, int64_t width) {
    ty_case_range(ty_case_input(built, dtype, SHAPE(depth, width), TRANSPOSED | CONSTANT),
                  TY_FILL_UNIFORM, -0.2, 0.2);
}

/* With `visible`, the values between the nodes are outputs too, and fusing must not drop them. */
static void feed_forward_case(ty_case *built, ty_dtype dtype, int64_t rows, bool visible) {
    uint32_t inner = visible ? DENSE : INTERNAL;
    ty_draft *draft = ty_case_begin(built, TY_OP_LAYER_NORM, "partition feed-forward");
    draft->node.attributes.norm.epsilon = 1e-5;
    if (IS_DYNAMIC(rows)) {
        ty_case_scalar(built, 0, 1, 35);
    }
    ty_operand x = ty_case_input(built, dtype, SHAPE(rows, 64), DENSE)->window;
    ty_operand value = ty_case_output(built, 0, inner);
    follow(built, TY_OP_MATMUL, &value);
    add_weights(built, dtype, 64, 96);
    ty_case_epilogue(built, BIAS_GELU, PER_COLUMN, DENSE);
    value = ty_case_output(built, 0, inner);
    follow(built, TY_OP_MATMUL, &value);
    add_weights(built, dtype, 96, 64);
    value = ty_case_output(built, 0, inner);
    draft = follow(built, TY_OP_ELEMENTWISE, &value);
    ty_draft_add_input(draft, &x);
    apply(draft, TY_EXPR_ADD);
    value = ty_case_output(built, 0, inner);
    follow(built, TY_OP_LAYER_NORM, &value)->node.attributes.norm.epsilon = 1e-5;
    ty_case_input(built, dtype, SHAPE(rows, 64), PER_COLUMN | CONSTANT);
    ty_case_end(built, 0, DENSE);
}

/* The third result reuses the memory of the first, so the last nodes cannot be fused blindly. */
static void reused_memory_case(ty_case *built, ty_dtype dtype) {
    ty_draft *draft = ty_case_begin(built, TY_OP_ELEMENTWISE, "partition reused memory");
    ty_case_input(built, dtype, SHAPE(160, 160), DENSE);
    apply(draft, TY_EXPR_TANH);
    ty_operand first = ty_case_output(built, 0, INTERNAL);
    follow(built, TY_OP_MATMUL, &first);
    add_weights(built, dtype, 160, 160);
    ty_operand value = ty_case_output(built, 0, INTERNAL);
    apply(follow(built, TY_OP_ELEMENTWISE, &value), TY_EXPR_ABS);
    value = ty_case_output(built, 0, INTERNAL | TRANSPOSED);
    built->tensors[value.tensor].shares = 1 + first.tensor;
    follow(built, TY_OP_COPY, &value);
    ty_case_end(built, 0, DENSE);
}

/* Two nodes write the halves of one tensor, which a third reads whole. */
static void concatenation_case(ty_case *built, ty_dtype dtype) {
    ty_case_begin(built, TY_OP_COPY, "partition concatenation");
    ty_case_input(built, dtype, SHAPE(9, 21), DENSE);
    ty_operand whole = ty_case_shaped_output(built, dtype, SHAPE(9, 42), INTERNAL);
    ty_operand_narrow(&built->nodes[0].operands[1], 1, 0, 21);
    ty_operand half = whole;
    ty_operand_narrow(&half, 1, 21, 42);
    ty_draft *draft = ty_case_node(built, TY_OP_ELEMENTWISE);
    ty_case_input(built, dtype, SHAPE(9, 21), DENSE);
    apply(draft, TY_EXPR_NEG);
    ty_draft_add_output(draft, &half);
    follow(built, TY_OP_SOFTMAX, &whole)->node.attributes.along.axis = 1;
    ty_case_end(built, 0, DENSE);
}

/* Writes keys and values into a cache, and attends to it. */
static void decode_case(ty_case *built, ty_dtype dtype) {
    ty_operand cache[2];
    for (int i = 0; i < 2; i++) {
        ty_draft *draft = i == 0 ? ty_case_begin(built, TY_OP_UPDATE, "partition decode")
                                 : ty_case_node(built, TY_OP_UPDATE);
        draft->node.attributes.update = (ty_update_attributes){.axis = 2, .scalar = 1};
        ty_case_input(built, dtype, SHAPE(1, 2, 1, 64), DENSE);
        cache[i] = ty_case_shaped_output(built, TY_F16, SHAPE(1, 2, 96, 64), STATE);
        cache[i].extent_scalar[2] = 2;
    }
    ty_case_scalar(built, 0, 0, 70);
    ty_case_scalar(built, 1, 1, 71);
    ty_draft *draft = ty_case_node(built, TY_OP_ATTENTION);
    draft->node.attributes.attention.scale = 0.25;
    draft->node.attributes.attention.causal = 1;
    ty_case_input(built, dtype, SHAPE(1, 4, 1, 64), DENSE);
    ty_draft_add_input(draft, &cache[0]);
    ty_draft_add_input(draft, &cache[1]);
    ty_case_end(built, 0, DENSE);
}

/* RMS norm, two products that make a gated activation, and a third. With `crowded`, the second
   product's result reuses the memory of the norm's input. */
static void gated_case(ty_case *built, ty_dtype weights, int64_t rows, bool crowded) {
    enum { WIDTH = 256 };
    ty_draft *draft = ty_case_begin(built, TY_OP_ELEMENTWISE, "partition gated %s%s",
                                    ty_dtype_text(weights), crowded ? " crowded" : "");
    if (IS_DYNAMIC(rows)) {
        ty_case_scalar(built, 0, 2, 21);
    }
    ty_case_input(built, TY_F32, SHAPE(rows, WIDTH), DENSE);
    apply(draft, TY_EXPR_NEG);
    ty_operand x = ty_case_output(built, 0, INTERNAL);
    draft = follow(built, TY_OP_LAYER_NORM, &x);
    draft->node.attributes.norm = (ty_norm_attributes){.epsilon = 1e-5, .rms = 1};
    ty_case_input(built, TY_F32, SHAPE(rows, WIDTH), PER_COLUMN | CONSTANT);
    ty_operand normal = ty_case_output(built, 0, INTERNAL);
    follow(built, TY_OP_MATMUL, &normal);
    add_weights(built, weights, WIDTH, WIDTH);
    ty_operand value = ty_case_output(built, 0, INTERNAL);
    draft = follow(built, TY_OP_MATMUL, &normal);
    add_weights(built, weights, WIDTH, WIDTH);
    ty_draft_add_input(draft, &value);
    uint8_t gate = ty_draft_unary(draft, TY_EXPR_SILU, ty_draft_result(draft));
    ty_draft_binary(draft, TY_EXPR_MUL, gate, ty_draft_load(draft, 2));
    value = ty_case_output(built, 0, INTERNAL);
    built->tensors[value.tensor].shares = crowded ? 1 + x.tensor : 0;
    follow(built, TY_OP_MATMUL, &value);
    add_weights(built, weights, WIDTH, 40);
    ty_case_end(built, 0, DENSE);
}

/* Rotates the first `turned` elements of queries and keys, then works as decode_case. */
static void rotated_decode_case(ty_case *built, int64_t queries, int64_t turned, bool interleaved) {
    enum { GROUPS = 2, HEADS = 6, SIZE = 64, CAPACITY = 720 };
    ty_draft *draft = ty_case_begin(built, TY_OP_ROTARY, "partition rotated decode%s",
                                    interleaved ? " interleaved" : "");
    ty_case_scalar(built, 0, 5, 701);
    ty_case_scalar(built, 1, 5 + queries, 701 + queries);
    draft->node.attributes.rotary.interleaved = interleaved;
    ty_case_input(built, TY_F32, SHAPE(2, HEADS, queries, SIZE), DENSE);
    ty_operand angles[2];
    for (int i = 0; i < 2; i++) {
        angles[i] =
            ty_case_input(built, TY_F32, SHAPE(2, HEADS, queries, turned / 2), ANY_HEAD)->window;
        angles[i].shape[1] = GROUPS;
    }
    ty_operand query = ty_case_output(built, 0, INTERNAL);
    draft = ty_case_node(built, TY_OP_ROTARY);
    draft->node.attributes.rotary.interleaved = interleaved;
    ty_case_input(built, TY_F32, SHAPE(2, GROUPS, queries, SIZE), DENSE);
    ty_draft_add_input(draft, &angles[0]);
    ty_draft_add_input(draft, &angles[1]);
    ty_operand key = ty_case_output(built, 0, INTERNAL);
    ty_operand cache[2];
    for (int i = 0; i < 2; i++) {
        draft = i == 0 ? follow(built, TY_OP_UPDATE, &key) : ty_case_node(built, TY_OP_UPDATE);
        draft->node.attributes.update = (ty_update_attributes){.axis = 2, .scalar = 1};
        if (i == 1) {
            ty_case_input(built, TY_F32, SHAPE(2, GROUPS, queries, SIZE), DENSE);
        }
        cache[i] = ty_case_shaped_output(built, TY_F16, SHAPE(2, GROUPS, CAPACITY, SIZE), STATE);
        cache[i].extent_scalar[2] = 2;
    }
    draft = follow(built, TY_OP_ATTENTION, &query);
    draft->node.attributes.attention = (ty_attention_attributes){.scale = 1, .causal = queries > 1};
    ty_draft_add_input(draft, &cache[0]);
    ty_draft_add_input(draft, &cache[1]);
    ty_case_end(built, 0, DENSE);
}

void ty_partition_cases(ty_case *built) {
    FOR_EACH(ty_dtype, dtype, TY_F32, TY_F16) {
        feed_forward_case(built, *dtype, 37, false);
        feed_forward_case(built, *dtype, 37, true);
        feed_forward_case(built, *dtype, 1, false);
        feed_forward_case(built, *dtype, UP_TO(40, 0), false);
        reused_memory_case(built, *dtype);
        concatenation_case(built, *dtype);
        decode_case(built, *dtype);
    }
    FOR_EACH(ty_dtype, weights, TY_F16, TY_Q8_0) {
        gated_case(built, *weights, 1, false);
        gated_case(built, *weights, 1, true);
        gated_case(built, *weights, 3, false);
        gated_case(built, *weights, UP_TO(24, 0), false);
    }
    FOR_EACH(int64_t, turned, 64, 32) {
        rotated_decode_case(built, 1, *turned, false);
        rotated_decode_case(built, 1, *turned, true);
    }
    rotated_decode_case(built, 7, 64, false);
}
