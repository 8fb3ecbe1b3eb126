/* A function of a model, for one set of input shapes, as the planner takes it: rewritten, with its
   views turned into strides, and with nothing left but the ABI's ops. */
#ifndef TY_GRAPH_FLAT_H
#define TY_GRAPH_FLAT_H

#include "base/key.h"

#include <tensoryard/model.h>
#include <tensoryard/op_rules.h>

typedef enum ty_flat_kind {
    TY_FLAT_TEMPORARY,
    TY_FLAT_INPUT,
    TY_FLAT_OUTPUT,
    TY_FLAT_CONSTANT,
    TY_FLAT_STATE
} ty_flat_kind;

/* A run of elements with no gaps.

   Each element of a temporary or an output is written exactly once, before any node reads the
   tensor. A writer's operand is a box of the tensor under some order of axes: the whole of it,
   except for the copies that make up a concatenation. Inputs, outputs and state are row-major in
   their shape. Only TY_OP_UPDATE writes state, and its output is all of it, row-major. Every output
   is a tensor of its own, which later nodes may read. */
typedef struct ty_flat_tensor {
    const char *name;
    ty_flat_kind kind;
    ty_dtype dtype;
    int64_t elements;
    uint32_t index; /* the number of the input, the output or the model's state */
    uint32_t rank;  /* with `shape`: of an input, an output or state */
    int64_t shape[TY_MAX_RANK];
    /* Of a constant: the same for the same contents in every graph of the model, whatever the
       input shapes, and different between models. */
    ty_key key;
} ty_flat_tensor;

/* Immutable and counted. It keeps its model alive. */
typedef struct ty_flat_graph {
    uint32_t tensor_count;
    uint32_t node_count;
    uint32_t input_count;
    uint32_t output_count;
    uint32_t scalar_count;
    /* The inputs in order, then the outputs in order, then the rest. */
    const ty_flat_tensor *tensors;
    /* In an order that can be run, with ty_operand.tensor indexing `tensors`. Every node is needed,
       and has a non-empty output and no empty input. Operands on constants carry
       TY_OPERAND_CONSTANT. */
    const ty_node *nodes;
} ty_flat_graph;

/* Lets the rewrites keep a layout only where the preferred device takes it. Fusions need no such
   question: the planner takes apart what a device declines. */
typedef struct ty_flat_target {
    void *user;
    bool (*accepts)(void *user, const ty_node *node);
    /* Leaves every op as it was built: what the rewrites are tested against. */
    bool unrewritten;
    bool integer_products; /* as TY_DEVICE_INTEGER_PRODUCTS */

} ty_flat_target;

/* Checks the tensors' count, types and shapes against the function's ports. Allocates nothing. */
ty_status ty_model_check_inputs(const ty_model *model, uint32_t function,
                                const ty_tensor *const *inputs, uint32_t input_count,
                                ty_error *error);
/* Builds, rewrites and flattens a function for checked inputs. With no target, or no `accepts`,
   everything is written row-major. Thread-safe. */
ty_status ty_model_flatten(ty_model *model, uint32_t function, const ty_tensor *const *inputs,
                           const ty_flat_target *target, ty_flat_graph **out_graph,
                           ty_error *error);
void ty_model_retain(ty_model *model);

/* How many times a weight was replaced, and how many of those put the model's plans out of date. */
typedef struct ty_revisions {
    uint64_t weights;
    uint64_t plans;
} ty_revisions;

/* No weight is replaced between these two, which are for any number of threads. */
void ty_model_enter(ty_model *model);
void ty_model_leave(ty_model *model);
/* These two are for between them. The second gives, for each tensor, the revision in which the
   latest weight behind it was replaced, or 0; it is false when out of memory. */
ty_revisions ty_model_revisions(const ty_model *model);
bool ty_flat_revisions(const ty_flat_graph *graph, uint64_t *out_revisions);

void ty_flat_retain(ty_flat_graph *graph);
void ty_flat_release(ty_flat_graph *graph);

/* Checks one run's scalars: their count and bounds, that extents are at least 1, and that every
   update fits its state. Allocates nothing. */
ty_status ty_flat_check_scalars(const ty_flat_graph *graph, const int64_t *scalars, uint32_t count,
                                ty_error *error);

/* A constant's contents on the host, possibly unaligned. */
typedef struct ty_flat_contents {
    const void *data;
    /* `data` is the weight's own memory, and stays valid after the unload, until it is replaced. */
    bool lasting;
    void *owned;
} ty_flat_contents;

/* Reads or computes a constant: folded ones exist only between these two calls. Thread-safe. */
ty_status ty_flat_load(const ty_flat_graph *graph, uint32_t tensor, ty_flat_contents *out_contents,
                       ty_error *error);
/* Frees what the load made, and drops the mapped pages that it came from. */
void ty_flat_unload(const ty_flat_graph *graph, uint32_t tensor, ty_flat_contents *contents);
/* Drops the mapped pages under a byte range of loaded contents early, so that a large weight is
   never resident twice. The range stays readable. */
void ty_flat_drop(const ty_flat_graph *graph, uint32_t tensor, const ty_flat_contents *contents,
                  uint64_t offset, uint64_t bytes);

#endif
