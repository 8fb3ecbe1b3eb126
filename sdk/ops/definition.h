/* What defines an op, and the helpers that definitions share. To add an op, write its definition
   and list it in TY_OP_DEFINITIONS. */
#ifndef TY_OPS_DEFINITION_H
#define TY_OPS_DEFINITION_H

#include <inttypes.h>
#include <tensoryard/op_rules.h>
#include <tensoryard/values.h>

typedef struct ty_split_list ty_split_list;
typedef struct ty_parts ty_parts;
typedef struct ty_reference ty_reference;

typedef struct ty_op_definition {
    const char *name;
    uint32_t least_inputs;
    uint32_t most_inputs; /* not counting an epilogue's */
    uint32_t outputs;
    bool takes_epilogue;
    bool needs_outputs; /* they do not follow from the inputs */

    /* Checks the inputs and attributes. `outputs` start as copies of the first input, or of the
       node's own with `needs_outputs`, and it sets their types, shapes and run-time extents. */
    ty_status (*shape)(ty_draft *draft, ty_operand *outputs, ty_error *error);
    /* Optional. Whether the output may have `dtype` in place of its natural type. */
    bool (*converts)(ty_dtype natural, ty_dtype dtype);

    /* Other arithmetic for each element of the larger of the first input and the output. */
    double flops_per_element;
    /* Optional. Amends the work that follows from the above and from the operands' sizes. */
    void (*measure)(const ty_node *node, ty_op_work *work);

    void (*split)(ty_split_list *list);
    /* Optional. Mends the attributes before the operands are narrowed. Returns true if it has
       narrowed the first input itself. */
    bool (*narrow)(ty_draft *draft, const ty_split_axis *axis, int64_t begin, int64_t end);

    /* Optional. Gets a node with no epilogue, and returns false if it has no parts. */
    bool (*decompose)(ty_parts *parts, const ty_node *node);

    /* Bit i: the reference wants input i in `ty_reference.inputs`. */
    uint32_t loaded_inputs;
    /* The reference writes the outputs' memory itself, and not `ty_reference.results`. */
    bool writes_directly;
    ty_status (*reference)(ty_reference *run);
} ty_op_definition;

/* X(op, name) */
#define TY_OP_DEFINITIONS(X)                                                                       \
    X(TY_OP_COPY, copy)                                                                            \
    X(TY_OP_ELEMENTWISE, elementwise)                                                              \
    X(TY_OP_MATMUL, matmul)                                                                        \
    X(TY_OP_CONV, conv)                                                                            \
    X(TY_OP_CONV_TRANSPOSE, conv_transpose)                                                        \
    X(TY_OP_POOL, pool)                                                                            \
    X(TY_OP_REDUCE, reduce)                                                                        \
    X(TY_OP_ARG_REDUCE, arg_reduce)                                                                \
    X(TY_OP_SCAN, scan)                                                                            \
    X(TY_OP_GATHER, gather)                                                                        \
    X(TY_OP_GATHER_ELEMENTS, gather_elements)                                                      \
    X(TY_OP_SCATTER, scatter)                                                                      \
    X(TY_OP_PAD, pad)                                                                              \
    X(TY_OP_UPSAMPLE, upsample)                                                                    \
    X(TY_OP_TOP_K, top_k)                                                                          \
    X(TY_OP_FFT, fft)                                                                              \
    X(TY_OP_UPDATE, update)                                                                        \
    X(TY_OP_SOFTMAX, softmax)                                                                      \
    X(TY_OP_LAYER_NORM, layer_norm)                                                                \
    X(TY_OP_GROUP_NORM, group_norm)                                                                \
    X(TY_OP_ATTENTION, attention)                                                                  \
    X(TY_OP_ROTARY, rotary)                                                                        \
    X(TY_OP_QUANTIZE, quantize)                                                                    \
    X(TY_OP_DEQUANTIZE, dequantize)

#define TY_DECLARE_DEFINITION(op, name) extern const ty_op_definition ty_##name##_definition;
TY_OP_DEFINITIONS(TY_DECLARE_DEFINITION)
#undef TY_DECLARE_DEFINITION

/* NULL for a custom or unknown op. */
const ty_op_definition *ty_op_lookup(ty_op op);

static inline int64_t ty_lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t ty_greater(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* ---- Shape rules (expect.c, validate.c). `what` names an operand in a message: "the mask". ----
 */

#define ty_invalid(error, ...) ty_fail(error, TY_INVALID_ARGUMENT, __VA_ARGS__)
#define TY_SHAPE_OF(operand) (ty_shape_text((operand)->rank, (operand)->shape).text)

enum {
    TY_FLOATS = 1,
    TY_INTEGERS = 2,
    TY_BOOLS = 4,
    TY_COMPLEXES = 8,
    TY_BLOCKS = 16,
    TY_NUMBERS = TY_FLOATS | TY_INTEGERS,
    TY_PLAIN = TY_NUMBERS | TY_BOOLS | TY_COMPLEXES
};

/* A known type, and a rank and extents within the limits. */
ty_status ty_expect_shape(const ty_operand *operand, ty_error *error);
ty_status ty_expect_type(const ty_operand *operand, const char *what, uint32_t classes,
                         ty_error *error);
ty_status ty_expect_same_type(const ty_operand *operand, const char *what, ty_dtype dtype,
                              ty_error *error);
ty_status ty_expect_rank(const ty_operand *operand, const char *what, uint32_t least, uint32_t most,
                         ty_error *error);
ty_status ty_expect_axis(const ty_operand *operand, uint32_t axis, ty_error *error);
ty_status ty_expect_static(const ty_operand *operand, uint32_t axis, ty_error *error);
/* Two axes must have one extent. A static broadcast one adopts the other's run-time extent. */
ty_status ty_match_axis(ty_operand *first, uint32_t first_axis, ty_operand *second,
                        uint32_t second_axis, const char *what, ty_error *error);
/* The same for the rank, and for every axis that is not a bit of `except`. */
ty_status ty_match_shape(ty_operand *first, ty_operand *second, uint32_t except, const char *what,
                         ty_error *error);
void ty_take_extent(ty_operand *target, uint32_t axis, const ty_operand *source,
                    uint32_t source_axis);
bool ty_converts_floats(ty_dtype natural, ty_dtype dtype);

/* Copies and validates a node. In the copy, broadcast axes have adopted run-time extents. */
ty_status ty_op_settle(ty_draft *draft, const ty_node *node, ty_error *error);

/* ---- Programs (program.c) ---- */

/* `result` is the register type of TY_EXPR_RESULT; 0 outside an epilogue. */
ty_status ty_program_check(const ty_node *node, const ty_operand *output, ty_dtype result,
                           ty_error *error);
double ty_program_flops(const ty_node *node);

/* ---- Cost (measure.c) ---- */

double ty_operand_traffic(const ty_operand *operand);

/* ---- Split rules (split.c) ---- */

struct ty_split_list {
    const ty_node *node;
    ty_split_axis *axes;
    uint32_t count;
};

/* Cuts the outputs, and an epilogue's inputs, on `axis`, and as yet no other operand. */
ty_split_axis ty_split_output(const ty_node *node, uint32_t axis);
/* Cuts only the first input, on `axis`. */
ty_split_axis ty_split_partial(const ty_node *node, uint32_t axis, ty_combine partial);
/* Lists an axis if it can be cut: not dynamic, not packed, and more than one granule. */
void ty_split_add(ty_split_list *list, ty_split_axis *axis);
/* Lists the axes that are not bits of `except`, each cutting every operand. */
void ty_split_alike(ty_split_list *list, uint32_t except);
void ty_split_every_axis(ty_split_list *list);
void ty_split_beside_axis(ty_split_list *list);  /* all but `along.axis` */
void ty_split_leading_axes(ty_split_list *list); /* all but the last */

/* ---- The reference (reference.c, evaluate.c) ---- */

struct ty_reference {
    const ty_node *node; /* valid, with this run's extents */
    const ty_operand *operands;
    const ty_operand *output;
    void *const *data;
    const int64_t *scalars;
    ty_error *error;
    /* Dense and row-major. Results start as zeros. */
    ty_value *inputs[TY_MAX_INPUTS];
    ty_value *results[TY_MAX_OUTPUTS];
    struct ty_allocation *allocations;
};

/* Zeroed, and freed when the run ends. NULL, with the error filled, if there is no memory. */
void *ty_reference_allocate(ty_reference *run, int64_t count, size_t size);
/* The type whose elements are the ty_values of `dtype`: f64, i64, u64 or complex64. */
ty_dtype ty_wide_type(ty_dtype dtype);
/* Runs the node's program, with results[0] as TY_EXPR_RESULT, and stores the output. */
ty_status ty_program_evaluate(ty_reference *run);

ty_value ty_combine_identity(ty_combine kind, ty_dtype dtype);
/* Means combine as sums. */
ty_value ty_combine_values(ty_combine kind, ty_dtype wide, ty_value total, ty_value value);

/* A dense tensor seen as lanes along one axis. */
typedef struct ty_lanes {
    int64_t count;
    int64_t length;
    int64_t step;
} ty_lanes;

ty_lanes ty_lanes_along(const ty_operand *operand, uint32_t axis);

static inline int64_t ty_lane_start(ty_lanes lanes, int64_t lane) {
    return lane / lanes.step * lanes.step * lanes.length + lane % lanes.step;
}

/* Steps to the next position in row-major order, wrapping after the last. */
static inline void ty_position_advance(int64_t *position, const int64_t *shape, uint32_t rank) {
    for (uint32_t axis = rank; axis-- > 0 && ++position[axis] == shape[axis];) {
        position[axis] = 0;
    }
}

#endif
