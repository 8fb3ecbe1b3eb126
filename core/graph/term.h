/* The graph as it is built and rewritten. Each value is a term: an op, a view, or a source.

   Terms have logical shapes only. Views stay symbolic until flattening, so that a producer's memory
   order can be chosen with its readers in sight.

   Functions that return a term accept NULL for a term or the graph, and return NULL once the graph
   has failed. While a graph is being flattened, running out of memory jumps to its arena's escape.
 */
#ifndef TY_GRAPH_TERM_H
#define TY_GRAPH_TERM_H

#include "graph/store.h"

#include <tensoryard/graph.h>

/* What a term can be, besides one of the ABI's ops. */
enum {
    TY_TERM_INPUT = 1 << 16,
    TY_TERM_OUTPUT,
    TY_TERM_STATE, /* as a run finds it; a TY_OP_UPDATE term, of (state, x), is a later version */
    TY_TERM_WEIGHT,
    TY_TERM_LITERAL, /* whatever is computed and empty is one too */
    TY_TERM_MAP,     /* any mix of permuting, slicing, broadcasting, and adding or dropping 1s */
    TY_TERM_RESHAPE,
    TY_TERM_CONCAT,
    TY_TERM_RESULT /* a later result of its input, which is a vendor's op */
};

/* A shape with its run-time extents. Entries past the rank are zero. */
typedef struct ty_form {
    uint32_t rank;
    uint16_t scalars[TY_MAX_RANK]; /* as ty_operand.extent_scalar; never on an extent of 1 */
    int64_t shape[TY_MAX_RANK];
} ty_form;

/* Axis i of the view walks source axis `axes[i]` by `steps[i]`, or has TY_NO_AXIS and step 0, as
   every axis of extent 1 does. The first element is the source's at `begins`. */
typedef struct ty_axis_map {
    int64_t steps[TY_MAX_RANK];
    int64_t begins[TY_MAX_RANK];
    int8_t axes[TY_MAX_RANK];
} ty_axis_map;

/* One use of a vendor's op, with its encoded attributes and all of its results. */
typedef struct ty_vendor_call {
    const ty_vendor_op *op;
    const void *data;
    uint32_t size;
    ty_dtype dtypes[TY_MAX_OUTPUTS];
    ty_form forms[TY_MAX_OUTPUTS];
} ty_vendor_call;

typedef struct ty_term ty_term;
struct ty_term {
    /* What every pass reads comes first, to share a cache line. */
    ty_op op;
    uint16_t opcode; /* of an elementwise term that is just this, on its inputs in order */
    bool constant;
    /* A constant that the host computes when it is loaded. The others run on a device. */
    bool folded;
    uint32_t input_count;
    uint32_t uses; /* by live terms, once for each place among their inputs */
    ty_term **inputs;
    ty_term *replacement;
    ty_term *user; /* the first, as of the latest sweep; a list's link in a dead or folded term */
    ty_term *version; /* the version of state that it is, or is a view of */
    const char *label;

    ty_dtype dtype;
    uint32_t id;
    /* The number of an input or output, a concatenation's axis, or which result of an op. */
    uint32_t index;
    uint8_t program_length;
    uint8_t block_axis; /* of a block-quantised term */
    bool superseded;    /* a version of state that is later updated */
    ty_form form;
    const ty_instruction *program;
    const ty_attributes *attributes; /* NULL stands for zeros */
    const ty_axis_map *map;
    const ty_stored *stored;
    const ty_vendor_call *vendor;
    ty_term *twin; /* a top-k's other result */

    /* Set by flattening. */
    const ty_operand *operand;
    ty_term *first_goal; /* the reshapes and outputs that depend on its memory order */
    ty_term *next_goal;
    uint32_t tensor; /* of a constant */

    /* Of a constant. */
    const void *data;      /* dense: a literal's, or a small result kept for next time */
    ty_key key;            /* of a folded one: its structure, down to weights and literals */
    uint64_t source_bytes; /* of the weights and literals behind it */
    uint64_t cost;         /* bytes touched to compute it; UINT64_MAX with a weight to read */
};

typedef struct ty_term_list {
    ty_term **items;
    uint32_t count;
} ty_term_list;

typedef struct ty_run_scalar {
    const char *name;
    int64_t bound;
    bool is_extent;
} ty_run_scalar;

struct ty_graph {
    ty_arena arena;
    ty_model *model;
    const char *name;
    const char *label;
    ty_value first_value; /* far from other graphs', so that their values are recognised */
    bool lent;            /* to a build function, which may not finish or discard it */
    bool for_plan;        /* or else it is the caller's, and lasts */
    ty_term_list terms;   /* by id */
    ty_term_list order;   /* those that are not folded, in an order that can be run */
    ty_term_list inputs;
    ty_term_list outputs;
    ty_run_scalar *scalars;
    uint32_t scalar_count;
    ty_table folded; /* keys to ids, so that equal constants are one term */
    ty_table states; /* names to the ids of their latest versions */
    ty_error error;
};

/* ---- graph.c ---- */

/* Frees a graph that holds no reference to its model. */
void ty_graph_free(ty_graph *graph);
/* A copy to rewrite, which borrows from the original. NULL when out of memory. */
ty_graph *ty_graph_clone(const ty_graph *graph);

static inline bool ty_graph_ok(const ty_graph *graph) {
    return graph != NULL && graph->error.status == TY_OK;
}

/* Records the graph's first mistake. */
void ty_graph_report(ty_graph *graph, ty_status status, const char *format, ...) TY_PRINTF(3, 4);
/* The same for a mistake of the caller's, yielding no term. */
#define ty_graph_refuse(graph, ...)                                                                \
    (ty_graph_report((graph), TY_INVALID_ARGUMENT, __VA_ARGS__), (ty_term *)NULL)
/* These fail the graph when out of memory. */
void *ty_graph_copy(ty_graph *graph, const void *items, size_t count, size_t size);
const char *ty_graph_text(ty_graph *graph, const char *text);
bool ty_graph_push(ty_graph *graph, ty_term_list *list, ty_term *term);
bool ty_graph_note(ty_graph *graph, ty_table *table, ty_key key, uint32_t value);

/* Refuses none, another graph's value, and state that has since been updated. */
ty_term *ty_graph_term(ty_graph *graph, ty_value value);
ty_value ty_graph_value(const ty_graph *graph, const ty_term *term);
/* Resolves a negative axis. */
bool ty_graph_axis(ty_graph *graph, const ty_term *term, int32_t axis, uint32_t *out_axis);
/* Checks a caller's type and shape. */
bool ty_graph_form(ty_graph *graph, ty_dtype dtype, uint32_t rank, const int64_t *shape,
                   ty_form *out_form);

/* ---- term.c ---- */

int64_t ty_form_elements(const ty_form *form);
bool ty_form_equal(const ty_form *a, const ty_form *b);
ty_text ty_form_text(const ty_form *form);
uint64_t ty_term_bytes(const ty_term *term);
const char *ty_term_type_name(const ty_term *term);
bool ty_term_is_view(const ty_term *term);
/* Whether holding it in memory costs little more than its sources do. */
bool ty_term_is_compact(const ty_term *term);
/* Row-major, but with any blocks innermost. */
ty_operand ty_term_dense(const ty_term *term);
/* Of all but its inputs. */
ty_key ty_term_own_key(const ty_term *term);
/* The node for a term of one of the ABI's ops, with no operands yet. */
void ty_term_draft(const ty_term *term, ty_draft *draft);

/* Adds a term like `model`, copying its inputs, program, attributes and map. Checks only its size.
   The fields that are not about the op itself are ignored. */
ty_term *ty_term_add(ty_graph *graph, const ty_term *model);
/* Checks an op by its shape rule and adds it. A model with no type gets its type and form from the
   rule. */
ty_term *ty_term_infer(ty_graph *graph, const ty_term *model);
ty_term *ty_term_op(ty_graph *graph, ty_op op, uint32_t count, ty_term **inputs,
                    const ty_attributes *attributes);
/* For an op that changes nothing: x itself, or a copy if x is state and could change. */
ty_term *ty_term_same(ty_graph *graph, ty_term *x);

/* ---- build_sources.c ---- */

/* `op` is TY_TERM_WEIGHT or TY_TERM_STATE. */
ty_term *ty_term_stored(ty_graph *graph, ty_op op, const char *name);
ty_term *ty_term_literal(ty_graph *graph, ty_dtype dtype, const ty_form *form, const void *data);
ty_term *ty_term_number(ty_graph *graph, ty_dtype dtype, double number);
ty_term *ty_term_iota(ty_graph *graph, int64_t count);

/* ---- build_elementwise.c ---- */

/* An unfused elementwise term, computed once along the axes on which all its inputs repeat and then
   broadcast. NULL if there are none. */
ty_term *ty_term_unrepeated(ty_graph *graph, const ty_term *term);
ty_term *ty_term_unary(ty_graph *graph, ty_opcode opcode, ty_term *x);
ty_term *ty_term_binary(ty_graph *graph, ty_opcode opcode, ty_term *a, ty_term *b);
ty_term *ty_term_select(ty_graph *graph, ty_term *condition, ty_term *a, ty_term *b);
ty_term *ty_term_cast(ty_graph *graph, ty_term *x, ty_dtype dtype);

/* ---- build_products.c, build_movement.c ---- */

ty_term *ty_term_matmul(ty_graph *graph, ty_term *a, ty_term *b);
ty_term *ty_term_concat(ty_graph *graph, uint32_t count, ty_term **parts, uint32_t axis);

/* ---- evaluate.c ---- */

/* Computes a constant into `target`, dense and row-major. With a `keeper`, which is the term's
   graph, small results stay in their terms. Without one it is thread-safe, and drops the mapped
   pages that it read. */
ty_status ty_term_evaluate(ty_graph *keeper, ty_term *term, ty_dtype dtype, void *target,
                           ty_error *error);

#endif
