/* The ops, their attributes and the expression programs, shared by the application API and the
   plugin ABI. Numbers, meanings and attribute layouts are permanent: a new variant is a new op.

   Unless an op says otherwise:
   - Shapes are logical. Memory order lives in the strides, so a channels-last image still has the
     shape [N, C, H, W]. Broadcasting has been done: a broadcast axis has stride 0.
   - "Float" is f32, f16, bf16 or f64. Half-precision sums accumulate in f32.
   - Data inputs and the output have one type. */
#ifndef TENSORYARD_OPS_H
#define TENSORYARD_OPS_H

#include <tensoryard/types.h>

typedef uint32_t ty_op;
enum {
    /* out = in. Same shape and type, any strides. */
    TY_OP_COPY = 1,
    /* out = program(inputs). Zero or more inputs of any plain types, all of the output's shape. */
    TY_OP_ELEMENTWISE = 2,
    /* a[..., M, K] x b[..., K, N] -> [..., M, N], with equal batch axes. Floats, or integers with
       wrapping sums. `b` may be half precision under an f32 `a`, or block-quantised along K; `a`
       may then be rounded to half or int8. The output may have any float type for a float
       product, and is i32 for a product of 8-bit integers. Takes an epilogue. */
    TY_OP_MATMUL = 3,
    /* x[N, C, spatial...] * w[O, C / groups, kernel...] -> [N, O, spatial...], 1 to 3 spatial
       axes, zero padding. Types as for a plain matmul. Uses `window`. Takes an epilogue. */
    TY_OP_CONV = 4,
    /* x[N, C, spatial...], w[C, O / groups, kernel...] -> [N, O, spatial...]. Input position i and
       tap k add to output position i * stride + k * dilation - pad_begin, if there is one. Uses
       `window`. Takes an epilogue. */
    TY_OP_CONV_TRANSPOSE = 5,
    /* x[N, C, spatial...] -> [N, C, spatial...]. Uses `window`. A window may hang over the end of
       the padding, and those taps never count. */
    TY_OP_POOL = 6,
    /* Reduces the axes in `reduce.axes`, which keep extent 1. Maximum and minimum propagate NaN.
       An empty reduction gives the identity. A float output may differ in type from its input. */
    TY_OP_REDUCE = 7,
    /* The i64 position of the maximum or minimum along `along.axis`, which keeps extent 1. */
    TY_OP_ARG_REDUCE = 8,
    /* Running sum or product along `along.axis`. */
    TY_OP_SCAN = 9,
    /* data, indices[n] (i32 or i64) -> data's shape with n in place of `along.axis`. A negative
       index counts from the end. An index out of range never touches memory: it gives zeros, and
       a device that can tell fails the run with TY_INVALID_ARGUMENT. Float or block-quantised
       data may give any float type. */
    TY_OP_GATHER = 10,
    /* data, indices -> indices' shape: out[i] = data[i with indices[i] on `along.axis`]. The other
       axes have equal extents. Indices as for gather. */
    TY_OP_GATHER_ELEMENTS = 11,
    /* data, indices, updates -> a copy of data in which updates[i] is combined, by `along.kind`,
       into [i with indices[i] on `along.axis`]. Indices and updates have one shape, equal to
       data's on the other axes. Of duplicates under TY_COMBINE_REPLACE, any one wins. */
    TY_OP_SCATTER = 12,
    /* x -> x with `pad.begin` elements before each axis, and as many after as the output's shape
       leaves. */
    TY_OP_PAD = 13,
    /* out[i] = x[i / upsample.factors] on every axis. */
    TY_OP_UPSAMPLE = 14,
    /* x -> values, i64 positions: the largest or smallest along `along.axis`, in order, as many
       as the outputs' extent. Ties keep their order, and NaN is largest. */
    TY_OP_TOP_K = 15,
    /* complex64 transform over the axes in `fft.axes`, of any lengths, times `fft.scale`. The
       forward exponent is negative. */
    TY_OP_FFT = 16,
    /* Writes its input into the output, which is state, from the position that the run-time
       scalar `update.scalar` gives along `update.axis`. The rest of the output is kept. Float
       types may differ. The host has checked that the write fits. */
    TY_OP_UPDATE = 17,

    /* Composite ops. A device that declines one is offered its parts. */

    /* Softmax along `along.axis`, or its logarithm with TY_ALONG_LOG. */
    TY_OP_SOFTMAX = 32,
    /* x, scale, bias, all of one shape -> (x - mean) / sqrt(variance + epsilon) * scale + bias
       over the last axis. With `norm.rms` the mean is taken as 0. Either bias, or scale and bias,
       may be left out. */
    TY_OP_LAYER_NORM = 33,
    /* x[N, C, ...], scale[C], bias[C]: as layer norm, over each sample's groups of
       `norm.group_size` channels. Takes an epilogue. */
    TY_OP_GROUP_NORM = 34,
    /* q[B, H, S, D], k[B, G, T, D], v[B, G, T, E], optional additive mask[B, H, S, T]
       -> softmax(q k' * scale + mask) v, [B, H, S, E]. Head h reads group h / (H / G). Keys, values
       and the mask may be of another float type. A row with no visible key gives zeros. */
    TY_OP_ATTENTION = 35,
    /* x[..., D], cos[..., R / 2], sin[..., R / 2] (any float type): rotates the first R <= D
       elements in pairs, (i, i + R / 2) or with `rotary.interleaved` (2i, 2i + 1):
       (a, b) -> (a cos - b sin, a sin + b cos). The other elements are copied. */
    TY_OP_ROTARY = 36,
    /* x, scale, zero point, all of one shape -> saturate(round(x / scale) + zero point), in the
       zero point's integer type, with ties to even. */
    TY_OP_QUANTIZE = 37,
    /* x, scale, zero point, all of one shape -> (x - zero point) * scale, in the scale's type. */
    TY_OP_DEQUANTIZE = 38,

    /* A vendor's op, told apart by ty_node.custom_name. See vendor_ops.h. */
    TY_OP_CUSTOM = 1024
};

typedef uint32_t ty_combine;
enum {
    TY_COMBINE_REPLACE = 0, /* scatter only */
    TY_COMBINE_SUM = 1,
    TY_COMBINE_PRODUCT = 2,
    TY_COMBINE_MAX = 3,
    TY_COMBINE_MIN = 4,
    TY_COMBINE_MEAN = 5,        /* reduce and pool; a pool counts only taps inside the input */
    TY_COMBINE_MEAN_PADDED = 6, /* pool only; counts the padding too */
    TY_COMBINE_SUM_SQUARES = 7  /* reduce only */
};

enum { TY_MAX_SPATIAL = 3 };

/* Entry i belongs to axis 2 + i. */
typedef struct ty_window_attributes {
    int64_t kernel[TY_MAX_SPATIAL]; /* pool only */
    int64_t stride[TY_MAX_SPATIAL];
    int64_t dilation[TY_MAX_SPATIAL];
    int64_t pad_begin[TY_MAX_SPATIAL];
    int64_t pad_end[TY_MAX_SPATIAL]; /* negative only for a transposed convolution */
    int64_t groups;                  /* convolutions only */
    ty_combine kind;                 /* pool only: sum, max or a mean */
    uint32_t ceil_mode;              /* pool only: a last, partial window is kept */
} ty_window_attributes;

typedef struct ty_reduce_attributes {
    uint32_t axes; /* bit i is axis i */
    ty_combine kind;
} ty_reduce_attributes;

enum {
    TY_ALONG_LOG = 1,       /* softmax */
    TY_ALONG_EXCLUSIVE = 2, /* scan */
    TY_ALONG_REVERSE = 4    /* scan: from the end; arg reduce: the last of equals wins */
};

typedef struct ty_along_attributes {
    uint32_t axis;
    ty_combine kind;
    uint32_t flags;
} ty_along_attributes;

enum { TY_PAD_CONSTANT = 0, TY_PAD_EDGE = 1, TY_PAD_REFLECT = 2, TY_PAD_WRAP = 3 };

typedef struct ty_pad_attributes {
    int64_t begin[TY_MAX_RANK]; /* not negative */
    int64_t end[TY_MAX_RANK];
    uint8_t value[8]; /* one element of the output's type */
    uint32_t mode;
} ty_pad_attributes;

typedef struct ty_upsample_attributes {
    int64_t factors[TY_MAX_RANK];
} ty_upsample_attributes;

typedef struct ty_fft_attributes {
    uint32_t axes; /* bit i is axis i; at most three */
    uint32_t inverse;
    double scale;
} ty_fft_attributes;

typedef struct ty_update_attributes {
    uint32_t axis;
    uint32_t scalar; /* 1 + the scalar's number; 0 writes at position 0 */
} ty_update_attributes;

typedef struct ty_norm_attributes {
    double epsilon;
    int64_t group_size; /* group norm only */
    uint32_t rms;       /* layer norm only */
} ty_norm_attributes;

typedef struct ty_attention_attributes {
    double scale;
    /* With `causal`, query i sees the keys j <= i + (T - S) + causal_offset, where S and T are the
       extents of this run. */
    int64_t causal_offset;
    uint32_t causal;
} ty_attention_attributes;

typedef struct ty_rotary_attributes {
    uint32_t interleaved;
} ty_rotary_attributes;

/* Unused bytes are zero, so that attributes can be hashed and compared as bytes. */
typedef union ty_attributes {
    uint64_t words[24];
    ty_window_attributes window;
    ty_reduce_attributes reduce;
    ty_along_attributes along;
    ty_pad_attributes pad;
    ty_upsample_attributes upsample;
    ty_fft_attributes fft;
    ty_update_attributes update;
    ty_norm_attributes norm;
    ty_attention_attributes attention;
    ty_rotary_attributes rotary;
} ty_attributes;

/* An attribute of a vendor's op. The layout is frozen. */
typedef struct ty_named_attribute {
    const char *name;
    ty_dtype dtype; /* TY_I64, TY_F64, or TY_U8 for text, whose count leaves out a terminator */
    uint32_t count;
    const void *values;
} ty_named_attribute;

/* Expression programs.

   A program is a list of instructions. Instruction i defines value i from earlier values, and the
   last value is converted, as by TY_EXPR_CAST, to the output's type and stored. Values live in
   registers of seven types, to which the plain types widen:

       f32: f32 f16 bf16     i32: i8 i16 i32 u8 u16     i64: i64 u32     f64, u64, bool, complex64

   The arguments of an instruction have one register type, except a select's condition. Integer
   arithmetic wraps. Complex values can only be loaded, selected, taken apart and put together.

   An epilogue is a program on another op. TY_EXPR_RESULT is that op's own result, unrounded, and
   the inputs after the op's own have the output's shape and are read with TY_EXPR_INPUT. With an
   epilogue the output may have any plain type.

   X(name, number, text, arguments) */
#define TY_EXPR_TABLE(X)                                                                           \
    X(INPUT, 1, "input", 0)       /* the node's input number `integer` */                          \
    X(CONSTANT, 2, "constant", 0) /* `real` for float registers, else `integer` */                 \
    X(RESULT, 3, "result", 0)                                                                      \
    X(INDEX, 4, "index", 0)   /* i64: the position on output axis arguments[0], plus `integer` */  \
    X(SCALAR, 5, "scalar", 0) /* i64: run-time scalar number `integer` */                          \
    X(CAST, 6, "cast", 1)     /* to dtype `integer`, then widened. Floats round to nearest even;   \
                                 float to integer truncates and saturates, NaN giving 0; integers  \
                                 wrap; to bool is != 0 */                                          \
    X(SELECT, 7, "select", 3) /* condition, if true, if false */                                   \
    X(ADD, 16, "add", 2)                                                                           \
    X(SUB, 17, "sub", 2)                                                                           \
    X(MUL, 18, "mul", 2)                                                                           \
    X(DIV, 19, "div", 2) /* integers truncate; x / 0 is 0, and overflow wraps */                   \
    X(REM, 20, "rem", 2) /* the dividend's sign; an integer x % 0 is 0 */                          \
    X(MOD, 21, "mod", 2) /* the divisor's sign */                                                  \
    X(POW, 22, "pow", 2) /* a negative integer power truncates */                                  \
    X(MAX, 23, "max", 2) /* NaN propagates */                                                      \
    X(MIN, 24, "min", 2)                                                                           \
    X(EQUAL, 32, "equal", 2)                                                                       \
    X(LESS, 33, "less", 2)                                                                         \
    X(LESS_EQUAL, 34, "less_equal", 2)                                                             \
    X(AND, 40, "and", 2) /* these four are logical on bool and bitwise on integers */              \
    X(OR, 41, "or", 2)                                                                             \
    X(XOR, 42, "xor", 2)                                                                           \
    X(NOT, 43, "not", 1)                                                                           \
    X(SHIFT_LEFT, 44, "shift_left", 2) /* a count outside the width shifts every bit out */        \
    X(SHIFT_RIGHT, 45, "shift_right", 2)                                                           \
    X(NEG, 48, "neg", 1)                                                                           \
    X(ABS, 49, "abs", 1)                                                                           \
    X(SIGN, 50, "sign", 1)                                                                         \
    X(FLOOR, 64, "floor", 1) /* from here to 95: floats only */                                    \
    X(CEIL, 65, "ceil", 1)                                                                         \
    X(ROUND, 66, "round", 1) /* ties to even */                                                    \
    X(SQRT, 67, "sqrt", 1)                                                                         \
    X(RSQRT, 68, "rsqrt", 1)                                                                       \
    X(EXP, 69, "exp", 1)                                                                           \
    X(LOG, 70, "log", 1)                                                                           \
    X(SIN, 71, "sin", 1)                                                                           \
    X(COS, 72, "cos", 1)                                                                           \
    X(ATAN, 73, "atan", 1)                                                                         \
    X(TANH, 74, "tanh", 1)                                                                         \
    X(ERF, 75, "erf", 1)                                                                           \
    X(SIGMOID, 76, "sigmoid", 1)                                                                   \
    X(GELU, 77, "gelu", 1) /* x / 2 * (1 + erf(x / sqrt 2)) */                                     \
    X(GELU_TANH, 78, "gelu_tanh", 1)                                                               \
    X(SILU, 79, "silu", 1)                                                                         \
    X(REAL, 96, "real", 1)                                                                         \
    X(IMAGINARY, 97, "imaginary", 1)                                                               \
    X(COMPLEX, 98, "complex", 2)

typedef uint32_t ty_opcode;
enum {
#define TY_EXPR_ENUMERATOR(name, number, text, arguments) TY_EXPR_##name = (number),
    TY_EXPR_TABLE(TY_EXPR_ENUMERATOR)
#undef TY_EXPR_ENUMERATOR
};

/* The layout is frozen. Unused fields are zero. */
typedef struct ty_instruction {
    uint16_t opcode;
    uint16_t type;        /* the register type of the value that it defines */
    uint8_t arguments[4]; /* numbers of earlier instructions */
    union {
        double real;
        int64_t integer;
    } immediate;
} ty_instruction;

enum { TY_MAX_INSTRUCTIONS = 64, TY_MAX_INPUTS = 12, TY_MAX_OUTPUTS = 4 };

#endif
