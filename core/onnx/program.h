/* A model with its names resolved to slots, its functions expanded, and its nodes in an order that
   can run, less those that no output needs. It is made once, and lowered for each set of shapes. */
#ifndef TY_ONNX_PROGRAM_H
#define TY_ONNX_PROGRAM_H

#include "model_proto.h"
#include "ops/op.h"

/* Numbers of slots. Slot 0 stands for an input or output that is left out. */
typedef struct onnx_slots {
    uint32_t *items;
    uint32_t count;
} onnx_slots;

typedef struct onnx_block {
    struct onnx_step **steps;
    uint32_t step_count;
    onnx_slots inputs; /* none for a function, which reads its caller's slots */
    onnx_slots outputs;
} onnx_block;

/* One use of a node. */
typedef struct onnx_step {
    const onnx_node *node;
    const onnx_op *op; /* NULL if it is not implemented */
    int64_t opset;
    onnx_attributes attributes;
    onnx_slots inputs;
    onnx_slots outputs;
    onnx_slots captures; /* what its bodies read of the graph that it is in */
    /* A function's or a loop's body, or the two branches of an If. */
    onnx_block *bodies[2];
    uint32_t scope;
    uint32_t visits; /* while sorting: 1 + how many of its dependencies have been seen */
    bool sorted;
} onnx_step;

typedef struct onnx_slot {
    const char *name;
    onnx_tensor *tensor; /* of an initializer */
    onnx_step *producer; /* the step that has it as an output, or as an input of its body */
    uint32_t position;   /* among those */
    bool body_input;
    bool used;
    bool decides_shape;
} onnx_slot;

typedef struct onnx_program {
    onnx_slot *slots;
    uint32_t slot_count;
    const onnx_block *main;
} onnx_program;

/* The main block's inputs are the graph's, those with an initializer included. Other domains'
   ops are those of `target`. */
onnx_program program_link(onnx_task *task, const onnx_model *model, const ty_model *target);
const char *vendor_op_name(onnx_task *task, const onnx_node *node);

/* What a model needs and the importer lacks. Zeroed is empty. */
typedef struct onnx_gaps {
    onnx_names names;
    ty_table seen;
    bool other_domains;
} onnx_gaps;

/* `kind` is the start of the entry, such as "op " or "type ". */
void gaps_add(onnx_task *task, onnx_gaps *gaps, const char *kind, const char *name);
/* Adds the program's ops and types that are not implemented. */
void gaps_find(onnx_task *task, onnx_gaps *gaps, const onnx_program *program);
/* Stops with the list, unless it is empty. */
void gaps_report(onnx_task *task, const onnx_gaps *gaps);

/* Marks each slot whose contents must be known to build the graph. */
void program_mark_shapes(onnx_task *task, onnx_gaps *gaps, onnx_program *program);

/* Builds the graph for one set of inputs, which are the main block's without initializers. */
ty_status program_lower(const onnx_program *program, ty_graph *graph,
                        const ty_tensor *const *inputs, ty_error *error);

#endif
