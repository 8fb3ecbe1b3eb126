/* How close a result must be. An element may be off by one unit in the last place of its type,
   plus the case's tolerance times the sum of its own size and the output's root mean square. */
#include "case.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/values.h>

enum { SHOWN = 6 };

static double last_place(ty_dtype dtype) {
    return dtype == TY_F16    ? 0x1p-10
           : dtype == TY_BF16 ? 0x1p-7
           : dtype == TY_F64  ? 0x1p-52
                              : 0x1p-23;
}

static bool is_exact_opcode(ty_opcode opcode) {
    return opcode < TY_EXPR_ADD || (opcode >= TY_EXPR_MAX && opcode <= TY_EXPR_ROUND) ||
           opcode >= TY_EXPR_REAL;
}

static bool is_exact(const ty_node *node) {
    ty_combine kind = TY_COMBINE_SUM;
    switch (node->op) {
    case TY_OP_ELEMENTWISE:
        for (uint32_t i = 0; i < node->program_length; i++) {
            if (!is_exact_opcode(node->program[i].opcode)) {
                return false;
            }
        }
        return true;
    case TY_OP_COPY:
    case TY_OP_GATHER_ELEMENTS:
    case TY_OP_PAD:
    case TY_OP_UPSAMPLE:
    case TY_OP_TOP_K:
    case TY_OP_UPDATE:
        return true;
    case TY_OP_GATHER:
        return !ty_dtype_is_quantised(node->operands[0].dtype);
    case TY_OP_POOL:
        kind = node->attributes.window.kind;
        break;
    case TY_OP_REDUCE:
        kind = node->attributes.reduce.kind;
        break;
    case TY_OP_SCATTER:
        kind = node->attributes.along.kind;
        break;
    default:
        break;
    }
    return kind == TY_COMBINE_REPLACE || kind == TY_COMBINE_MAX || kind == TY_COMBINE_MIN;
}

static double node_tolerance(const ty_node *node, bool chained) {
    if (is_exact(node)) {
        return 0;
    }
    bool product =
        node->op == TY_OP_MATMUL || node->op == TY_OP_CONV || node->op == TY_OP_CONV_TRANSPOSE;
    if ((product && node->operands[0].dtype != node->operands[1].dtype &&
         ty_dtype_is_float(node->operands[0].dtype)) ||
        (node->flags & TY_NODE_REDUCED_PRECISION) != 0) {
        return 3e-2; /* activations may be rounded to int8 or bf16 */
    }
    /* These may round what lies between their steps to the type of an operand. */
    bool rounds = chained || node->op == TY_OP_ATTENTION || node->op == TY_OP_SCATTER ||
                  (node->program_length > 0 && node->op != TY_OP_ELEMENTWISE);
    double tolerance = 1e-11;
    for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
        ty_dtype dtype = node->operands[i].dtype;
        if (dtype != TY_F64) {
            bool half = dtype == TY_F16 || dtype == TY_BF16;
            tolerance = fmax(tolerance, half && rounds ? 4 * last_place(dtype) : 5e-5);
        }
    }
    return tolerance;
}

typedef struct tally {
    int64_t wrong;
    int64_t unwritten;
    int64_t not_numbers;
    double worst;
    int64_t lowest[TY_MAX_RANK];
    int64_t highest[TY_MAX_RANK];
} tally;

static bool real_agrees(double expected, double actual, double relative, double absolute) {
    if (!isfinite(expected) || !isfinite(actual)) {
        return expected == actual || (isnan(expected) && isnan(actual));
    }
    return fabs(expected - actual) <= relative * fabs(expected) + absolute;
}

static double root_mean_square(ty_dtype wide, const ty_value *values, int64_t count) {
    double total = 0;
    for (int64_t i = 0; i < count && (wide == TY_F64 || wide == TY_C64); i++) {
        double size = wide == TY_F64 ? values[i].real
                                     : (double)hypotf(values[i].parts[0], values[i].parts[1]);
        total += isfinite(size) ? size * size : 0;
    }
    return sqrt(total / (double)count);
}

static void add_value(ty_note *note, ty_dtype wide, ty_value value) {
    if (wide == TY_F64) {
        ty_note_add(note, "%.9g", value.real);
    } else if (wide == TY_C64) {
        ty_note_add(note, "%.7g%+.7gi", (double)value.parts[0], (double)value.parts[1]);
    } else {
        ty_note_add(note, "%" PRId64, value.integer);
    }
}

static void record(tally *found, const ty_operand *wide, int64_t index, const ty_value pair[2],
                   ty_note *note) {
    int64_t position[TY_MAX_RANK] = {0};
    for (uint32_t axis = 0; axis < wide->rank; axis++) {
        position[axis] = index / wide->strides[axis] % wide->shape[axis];
        if (found->wrong == 0 || position[axis] < found->lowest[axis]) {
            found->lowest[axis] = position[axis];
        }
        if (position[axis] > found->highest[axis]) {
            found->highest[axis] = position[axis];
        }
    }
    if (wide->dtype == TY_F64) {
        found->not_numbers += isnan(pair[1].real) != 0;
        found->worst = fmax(found->worst, fabs(pair[0].real - pair[1].real));
    }
    if (found->wrong++ < SHOWN) {
        ty_note_add(note, "at %s: ", ty_shape_text(wide->rank, position).text);
        add_value(note, wide->dtype, pair[1]);
        ty_note_add(note, ", expected ");
        add_value(note, wide->dtype, pair[0]);
        ty_note_add(note, "\n");
    }
}

static double case_tolerance(const ty_case *compared) {
    double tolerance = compared->tolerance;
    for (uint32_t i = 0; i < compared->node_count; i++) {
        tolerance =
            fmax(tolerance, node_tolerance(&compared->nodes[i].node, compared->node_count > 1));
    }
    return tolerance;
}

static bool compare_values(const ty_case *compared, uint32_t run, ty_dtype dtype,
                           const ty_operand *wide, const ty_value *expected, const ty_value *actual,
                           ty_note *note) {
    int64_t count = ty_operand_elements(wide);
    double tolerance = case_tolerance(compared);
    double typical = root_mean_square(wide->dtype, expected, count);
    bool elementwise = compared->node_count == 1 && compared->nodes[0].node.op == TY_OP_ELEMENTWISE;
    double relative = tolerance > 0 ? tolerance + last_place(dtype) : 0;
    /* A lone sum may happen to cancel, so a few outputs say little about what is typical. */
    double absolute = tolerance * (elementwise ? fmin(typical, 1)
                                   : count < 8 ? typical + 1
                                               : typical);
    absolute += tolerance > 0 && dtype == TY_F16 ? 0x1p-24 : 0;

    ty_value poison = {.bits = 0};
    uint8_t poison_bytes[sizeof poison];
    ty_case_poison(dtype, run, poison_bytes, sizeof poison_bytes);
    if (!ty_dtype_is_quantised(dtype)) {
        ty_values_load(&poison, dtype, poison_bytes, 1, 1);
    }
    tally found = {0};
    for (int64_t i = 0; i < count; i++) {
        bool agrees = expected[i].bits == actual[i].bits;
        if (!agrees && wide->dtype == TY_F64) {
            agrees = real_agrees(expected[i].real, actual[i].real, relative, absolute);
        } else if (!agrees && wide->dtype == TY_C64) {
            agrees = real_agrees(expected[i].parts[0], actual[i].parts[0], relative, absolute) &&
                     real_agrees(expected[i].parts[1], actual[i].parts[1], relative, absolute);
        }
        if (!agrees) {
            found.unwritten += actual[i].bits == poison.bits;
            record(&found, wide, i, (ty_value[]){expected[i], actual[i]}, note);
        }
    }
    if (found.wrong > 0) {
        ty_note_add(note,
                    "%" PRId64 " of %" PRId64 " elements are wrong, between %s and %s; %" PRId64
                    " are unwritten and %" PRId64 " NaN\n",
                    found.wrong, count, ty_shape_text(wide->rank, found.lowest).text,
                    ty_shape_text(wide->rank, found.highest).text, found.unwritten,
                    found.not_numbers);
    }
    if (found.worst > 0) {
        ty_note_add(note, "the largest error is %.3g; %.3g + %.3g x |expected| is allowed\n",
                    found.worst, absolute, relative);
    }
    return found.wrong == 0;
}

bool ty_case_compare(const ty_case *compared, uint32_t run, const ty_operand *output,
                     const void *expected, const void *actual, ty_note *note) {
    ty_operand window = *output;
    ty_operand_resolve(&window, compared->scalars[run]);
    ty_dtype dtype = window.dtype;
    ty_operand wide = ty_operand_dense(TY_F64, window.rank, window.shape);
    if (dtype == TY_C64 || dtype == TY_BOOL || ty_dtype_is_integer(dtype)) {
        wide.dtype = dtype == TY_C64 ? TY_C64 : TY_I64;
    }
    /* A bool must be exactly 0 or 1. */
    window.dtype = dtype == TY_BOOL ? TY_U8 : dtype;
    size_t count = (size_t)ty_operand_elements(&wide);
    ty_value *values = calloc(2 * count + 1, sizeof *values);
    if (values == NULL) {
        ty_note_add(note, "no memory to compare the results\n");
        return false;
    }
    ty_operand_copy(&wide, values, &window, expected);
    ty_operand_copy(&wide, values + count, &window, actual);
    bool agrees = compare_values(compared, run, window.dtype, &wide, values, values + count, note);
    free(values);
    return agrees;
}
