/* What a lowering works with: one node's inputs, attributes and outputs, at known shapes.

   A lowering checks no statuses. These calls end the whole build when they fail, the graph builder
   remembers its first mistake, and asking for the shape of a value that failed reports it. */
#ifndef TY_ONNX_CALL_H
#define TY_ONNX_CALL_H

#include "program.h"

#include <inttypes.h>

struct onnx_call {
    onnx_task *task;
    ty_graph *graph;
    const onnx_step *step;
    int64_t opset;
    uint32_t variant;
    const char *label;
    struct onnx_build *build;
};

/* The node breaks ONNX's rules, for these inputs. */
#define fail_invalid(call, ...) task_fail((call)->task, TY_INVALID_ARGUMENT, __VA_ARGS__)
/* The node is valid, but cannot be lowered. */
#define fail_unsupported(call, ...) task_fail((call)->task, TY_UNSUPPORTED, __VA_ARGS__)

/* Zeroed memory that lasts until the graph is built. At most MAX_TABLE items. */
void *scratch(onnx_call *call, int64_t count, size_t size);
/* Counts the steps of something that is unrolled against MAX_NODES. */
void spend_steps(onnx_call *call, int64_t count);

/* ---- Inputs, outputs and bodies ---- */

typedef struct onnx_sequence onnx_sequence;

/* What a name in the model stands for: a tensor, a sequence of them, or neither if it is left out.
   Only ops that take sequences or pass them on need to know. */
typedef struct onnx_item {
    ty_value tensor;
    const onnx_sequence *sequence;
} onnx_item;

/* Fails for a sequence. */
ty_value tensor_of(onnx_call *call, onnx_item item);

uint32_t input_count(const onnx_call *call);
bool has_input(const onnx_call *call, uint32_t position);
onnx_item input_item(onnx_call *call, uint32_t position);
ty_value input(onnx_call *call, uint32_t position);
/* 0 if it is left out. */
ty_value optional_input(onnx_call *call, uint32_t position);
uint32_t output_count(const onnx_call *call);
/* Whether anything reads it. */
bool wants_output(const onnx_call *call, uint32_t position);
void set_output(onnx_call *call, uint32_t position, ty_value value);
void set_output_item(onnx_call *call, uint32_t position, onnx_item item);
/* Lowers a body on as many arguments as it has inputs, and returns its outputs. */
onnx_item *lower_body(onnx_call *call, const onnx_block *body, const onnx_item *arguments);
ty_value tensor_value(onnx_call *call, onnx_tensor *tensor);

/* ---- Attributes ---- */

/* NULL if it is absent. */
const onnx_attribute *attribute(const onnx_call *call, const char *name);
int64_t integer_attribute(onnx_call *call, const char *name, int64_t fallback);
bool flag_attribute(onnx_call *call, const char *name, bool fallback);
/* One that must be there, and above zero. */
int64_t count_attribute(onnx_call *call, const char *name);
double real_attribute(onnx_call *call, const char *name, double fallback);
const char *text_attribute(onnx_call *call, const char *name, const char *fallback);
/* The position of its text in a list that ends with NULL; 0 if it is absent. */
uint32_t choice_attribute(onnx_call *call, const char *name, const char *const *choices);
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
/* An element type. With a `fallback` of 0 it must be there. */
ty_dtype dtype_attribute(onnx_call *call, const char *name, ty_dtype fallback);
/* Empty if it is absent. */
onnx_integers integers_attribute(onnx_call *call, const char *name);
/* An axis, which counts from the end if it is negative. */
int32_t axis_attribute(onnx_call *call, int64_t fallback, uint32_t rank);

/* ---- Contents, of inputs that the op's row says it reads. No value gives an empty list. ---- */

onnx_integers read_integers(onnx_call *call, ty_value value);
onnx_reals read_reals(onnx_call *call, ty_value value);
int64_t read_integer(onnx_call *call, ty_value value);
double read_real(onnx_call *call, ty_value value);
/* A list that is an attribute in older opsets, and an input in newer ones. */
onnx_integers integers_argument(onnx_call *call, const char *name, uint32_t position);
/* Fails unless a list has that many entries. */
void expect_count(onnx_call *call, const char *what, uint32_t count, uint32_t expected);

#endif
