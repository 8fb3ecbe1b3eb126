#include "nodes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The number after "name=", or 1 for the bare word. */
static int64_t field(const char *text, const char *name, int64_t absent) {
    size_t length = strlen(name);
    for (const char *word = text; *word; word += strcspn(word, " "), word += *word == ' ') {
        if (strncmp(word, name, length) == 0 && strchr("= ", word[length])) {
            return word[length] == '=' ? strtoll(word + length + 1, NULL, 10) : 1;
        }
    }
    return absent;
}

static ty_dtype weight_type(const char *text) {
    for (ty_dtype dtype = TY_Q4_0; dtype <= TY_Q6_K; dtype++) {
        if (field(text, ty_dtype_text(dtype), 0)) {
            return dtype;
        }
    }
    return field(text, "f16", 0) ? TY_F16 : field(text, "bf16", 0) ? TY_BF16 : TY_F32;
}

static ty_dtype data_type(const char *text) {
    return field(text, "wide", 0) || ty_dtype_is_quantised(weight_type(text)) ? TY_F32
                                                                              : weight_type(text);
}

/* An operand whose axes lie in memory in the given order, such as "0231" for channels last. */
static ty_operand laid_out(ty_dtype dtype, const char *order, const int64_t *shape) {
    ty_operand operand = ty_operand_dense(dtype, strlen(order), shape);
    int64_t stride = 1;
    for (uint32_t i = operand.rank; i-- > 0;) {
        operand.strides[order[i] - '0'] = stride;
        stride *= shape[order[i] - '0'];
    }
    return operand;
}

static ty_operand along_one_axis(ty_operand operand, uint32_t axis) {
    memset(operand.strides, 0, sizeof operand.strides);
    operand.strides[axis] = 1;
    operand.offset = 0;
    return operand;
}

static uint8_t add_term(ty_draft *draft, uint8_t value, ty_operand operand) {
    ty_draft_add_input(draft, &operand);
    return ty_draft_binary(draft, TY_EXPR_ADD, value,
                           ty_draft_load(draft, draft->node.input_count - 1));
}

static void finish_product(const char *text, ty_draft *draft, ty_operand *weights,
                           const ty_operand *output, uint32_t channel_axis) {
    weights->flags = field(text, "constant", 0) ? TY_OPERAND_CONSTANT : 0;
    ty_draft_add_input(draft, weights);
    ty_draft_add_output(draft, output);
    if (!field(text, "bias", 0)) {
        return;
    }
    uint8_t value = add_term(draft, ty_draft_result(draft), along_one_axis(*output, channel_axis));
    if (field(text, "residual", 0)) {
        value = add_term(draft, value, *output);
    }
    if (field(text, "gelu", 0)) {
        value = ty_draft_unary(draft, TY_EXPR_GELU, value);
    }
    if (field(text, "relu", 0)) {
        ty_draft_binary(draft, TY_EXPR_MAX, value, ty_draft_real(draft, TY_F32, 0));
    }
}

static void matmul(const char *text, ty_draft *draft) {
    int64_t batch = field(text, "batch", 1);
    int64_t m = field(text, "m", 1);
    int64_t n = field(text, "n", 1);
    int64_t k = field(text, "k", 1);
    int64_t margin = field(text, "margin", 0);
    ty_operand a = laid_out(data_type(text), "012", (int64_t[]){batch, m, k + margin});
    bool transposed = field(text, "transposed", 0) || ty_dtype_is_quantised(weight_type(text));
    ty_operand b =
        laid_out(weight_type(text), transposed ? "021" : "012", (int64_t[]){batch, k, n});
    ty_operand output = laid_out(data_type(text), "012", (int64_t[]){batch, m, n + margin});
    ty_operand_narrow(&a, 2, margin, k + margin);
    ty_operand_narrow(&output, 2, margin, n + margin);
    ty_draft_add_input(draft, &a);
    finish_product(text, draft, &b, &output, 2);
}

static void window(const char *text, ty_draft *draft) {
    int64_t batch = field(text, "batch", 1);
    int64_t in = field(text, "in", 1);
    int64_t out = field(text, "out", in);
    int64_t size = field(text, "size", 1);
    int64_t kernel = field(text, "kernel", 1);
    int64_t stride = field(text, "stride", 1);
    int64_t groups = field(text, "groups", 1);
    int64_t pad = kernel % 2 * (kernel / 2);
    int64_t side = (size + 2 * pad - kernel) / stride + 1;
    ty_window_attributes *attributes = &draft->node.attributes.window;
    *attributes = (ty_window_attributes){.stride = {stride, stride},
                                         .dilation = {1, 1},
                                         .pad_begin = {pad, pad},
                                         .pad_end = {pad, pad}};
    ty_operand input = laid_out(data_type(text), field(text, "planar", 0) ? "0123" : "0231",
                                (int64_t[]){batch, in, size, size});
    ty_operand output = laid_out(data_type(text), "0231", (int64_t[]){batch, out, side, side});
    ty_draft_add_input(draft, &input);
    if (draft->node.op == TY_OP_POOL) {
        attributes->kind = TY_COMBINE_MAX;
        attributes->kernel[0] = kernel;
        attributes->kernel[1] = kernel;
        ty_draft_add_output(draft, &output);
        return;
    }
    attributes->groups = groups;
    ty_operand weights =
        laid_out(weight_type(text), "0123", (int64_t[]){out, in / groups, kernel, kernel});
    finish_product(text, draft, &weights, &output, 1);
}

/* Each of q, k and v is a third of the columns of a merged projection. */
static void attention(const char *text, ty_draft *draft) {
    int64_t batch = field(text, "batch", 1);
    int64_t heads = field(text, "heads", 1);
    int64_t queries = field(text, "queries", 1);
    int64_t keys = field(text, "keys", queries);
    int64_t width = field(text, "width", 64);
    for (int64_t i = 0; i < 3; i++) {
        int64_t count = i ? field(text, "groups", heads) : heads;
        ty_operand operand = laid_out(i ? weight_type(text) : data_type(text), "0213",
                                      (int64_t[]){batch, 3 * count, i ? keys : queries, width});
        ty_operand_narrow(&operand, 1, i * count, (i + 1) * count);
        operand.extent_scalar[2] = i && field(text, "cached", 0);
        ty_draft_add_input(draft, &operand);
    }
    if (field(text, "mask", 0)) {
        ty_operand mask =
            laid_out(data_type(text), "1023", (int64_t[]){batch, heads, queries, keys});
        mask.strides[1] = 0;
        mask.strides[2] *= field(text, "full", 0);
        ty_draft_add_input(draft, &mask);
    }
    ty_operand output =
        laid_out(data_type(text), "0213", (int64_t[]){batch, heads, queries, width});
    ty_draft_add_output(draft, &output);
    draft->node.attributes.attention.scale = 4 / sqrt((double)width);
    draft->node.attributes.attention.causal = field(text, "causal", 0);
}

static void rows(const char *text, ty_draft *draft) {
    ty_op op = draft->node.op;
    ty_dtype dtype = op == TY_OP_FFT ? TY_C64 : data_type(text);
    int64_t shape[] = {field(text, "batch", 1), field(text, "m", 1), field(text, "n", 1)};
    ty_operand input = laid_out(dtype, field(text, "transposed", 0) ? "021" : "012", shape);
    shape[2] = op == TY_OP_REDUCE || op == TY_OP_ARG_REDUCE ? 1 : shape[2];
    ty_operand output = laid_out(op == TY_OP_ARG_REDUCE ? TY_I64 : dtype, "012", shape);
    ty_operand vector = along_one_axis(input, 2);
    ty_attributes *attributes = &draft->node.attributes;
    ty_draft_add_input(draft, &input);
    ty_draft_add_output(draft, &output);
    if (op == TY_OP_LAYER_NORM) {
        attributes->norm.epsilon = 1e-5;
        ty_draft_add_input(draft, &vector);
        ty_draft_add_input(draft, &vector);
    } else if (op == TY_OP_ELEMENTWISE) {
        add_term(draft, ty_draft_load(draft, 0), output);
    } else if (op == TY_OP_SOFTMAX) {
        attributes->along.axis = 2;
    } else if (op == TY_OP_REDUCE) {
        attributes->reduce = (ty_reduce_attributes){.axes = 4, .kind = TY_COMBINE_SUM};
    } else if (op == TY_OP_ARG_REDUCE) {
        attributes->along = (ty_along_attributes){.axis = 2, .kind = TY_COMBINE_MAX};
    } else if (op == TY_OP_FFT) {
        attributes->fft = (ty_fft_attributes){.axes = 7, .scale = 1};
    }
}

static void update(const char *text, ty_draft *draft) {
    int64_t n = field(text, "n", 1);
    ty_operand line = laid_out(data_type(text), "01", (int64_t[]){1, n});
    ty_operand state = laid_out(weight_type(text), "01", (int64_t[]){field(text, "m", 1), n});
    ty_draft_add_input(draft, &line);
    ty_draft_add_output(draft, &state);
    draft->node.attributes.update.scalar = 1;
}

ty_status describe_node(const char *text, ty_draft *draft, ty_error *error) {
    static const struct {
        const char *name;
        ty_op op;
        void (*build)(const char *text, ty_draft *draft);
    } kinds[] = {
        {"matmul", TY_OP_MATMUL, matmul},   {"conv", TY_OP_CONV, window},
        {"pool", TY_OP_POOL, window},       {"attention", TY_OP_ATTENTION, attention},
        {"norm", TY_OP_LAYER_NORM, rows},   {"softmax", TY_OP_SOFTMAX, rows},
        {"sum", TY_OP_REDUCE, rows},        {"copy", TY_OP_COPY, rows},
        {"add", TY_OP_ELEMENTWISE, rows},   {"fft", TY_OP_FFT, rows},
        {"argmax", TY_OP_ARG_REDUCE, rows}, {"update", TY_OP_UPDATE, update},
    };
    for (size_t i = 0; i < TY_COUNT(kinds); i++) {
        if (field(text, kinds[i].name, 0)) {
            ty_draft_init(draft, kinds[i].op, text);
            kinds[i].build(text, draft);
            return ty_op_validate(&draft->node, error);
        }
    }
    return ty_fail(error, TY_INVALID_ARGUMENT, "\"%s\" names no op", text);
}
