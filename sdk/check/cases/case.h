/* Test cases: a few nodes and the tensors that they read and write, with no data. Data comes from
   the case's name, so a case is the same wherever and whenever it runs. */
#ifndef TY_CHECK_CASE_H
#define TY_CHECK_CASE_H

#include <tensoryard/op_rules.h>

enum {
    TY_CASE_NODES = 8,
    TY_CASE_TENSORS = 32,
    TY_CASE_SCALARS = 3,
    TY_CASE_RUNS = 2,
    TY_CASE_NAME = 256,
    /* What unwritten memory holds. No float reads as a plausible number, and the two differ so
       that a stray copy from an input shows. */
    TY_INPUT_POISON = 0xff,
    TY_OUTPUT_POISON = 0xfe
};

typedef enum ty_role {
    TY_ROLE_INPUT,
    TY_ROLE_CONSTANT,
    TY_ROLE_OUTPUT,
    TY_ROLE_INTERNAL,
    TY_ROLE_STATE
} ty_role;

typedef enum ty_fill {
    TY_FILL_UNIFORM,  /* from low to high */
    TY_FILL_QUARTERS, /* multiples of 1/4, so that ties occur and arithmetic is exact */
    TY_FILL_EXTREMES, /* quarters, with NaN, infinities and the type's limits among them */
    TY_FILL_DISTINCT, /* integers under `high`, a prime, each at most once */
    TY_FILL_MASK      /* some small values, some minus infinity, and some rows all that */
} ty_fill;

typedef struct ty_case_tensor {
    ty_role role;
    ty_operand window; /* the elements that hold data */
    int64_t elements;
    ty_fill fill;
    double low;
    double high;
    uint32_t shares; /* 1 + an earlier internal tensor whose memory it reuses */
} ty_case_tensor;

typedef struct ty_case ty_case;
typedef void (*ty_case_visitor)(void *user, ty_case *visited);

struct ty_case {
    char name[TY_CASE_NAME];
    ty_draft nodes[TY_CASE_NODES]; /* operands' `tensor` is an index into `tensors` */
    uint32_t node_count;
    ty_case_tensor tensors[TY_CASE_TENSORS];
    uint32_t tensor_count;
    int64_t scalars[TY_CASE_RUNS][TY_CASE_SCALARS];
    uint32_t scalar_count;
    bool may_fail;    /* it has an index out of range */
    double tolerance; /* if not 0, the least that it needs, whatever its ops and types */

    ty_case_visitor visit;
    void *user;
};

/* Visits every case of the tables, always in the same order. False if there is no memory. */
bool ty_cases_visit(ty_case_visitor visit, void *user);

/* ---- Data (data.c) ---- */

size_t ty_case_tensor_bytes(const ty_case_tensor *tensor);
/* Fills whole elements with what an output holds before a run. In the first run floats are NaN,
   which shows a kernel that scales the old contents by 0. In the second they are not, which shows
   one that writes nothing where NaN is due. */
void ty_case_poison(ty_dtype dtype, uint32_t run, void *data, size_t bytes);
/* Writes all of a tensor's bytes as they are before a run. Constants are the same in each. */
void ty_case_fill(const ty_case *filled, uint32_t tensor, uint32_t run, void *data);
/* Runs the nodes with the reference. `tensors` has each tensor's start. */
ty_status ty_case_reference(const ty_case *computed, uint32_t run, void *const *tensors,
                            ty_error *error);

/* ---- Judging (compare.c, describe.c) ---- */

/* Text that grows until it is full. */
typedef struct ty_note {
    char text[4096];
    size_t length;
} ty_note;

void ty_note_add(ty_note *note, const char *format, ...) TY_PRINTF(2, 3);
void ty_case_describe(const ty_case *described, uint32_t run, ty_note *note);
/* Compares one output of a node, given its tensor's start in both results. Where they differ by
   more than the ops allow, says how, and returns false. */
bool ty_case_compare(const ty_case *compared, uint32_t run, const ty_operand *output,
                     const void *expected, const void *actual, ty_note *note);

#endif
