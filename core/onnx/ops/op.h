/* The table of ONNX ops. Adding one takes a lowering and a row, in its family's file. */
#ifndef TY_ONNX_OP_H
#define TY_ONNX_OP_H

#include <tensoryard/graph.h>

typedef struct onnx_call onnx_call;

typedef enum onnx_form {
    FORM_PLAIN,
    FORM_HEAVY, /* too much arithmetic to be done while planning */
    FORM_CALL,
    FORM_BRANCH,
    FORM_LOOP,
    FORM_SCAN
} onnx_form;

#define INPUT(position) (1U << (position))

typedef struct onnx_op {
    const char *name;
    /* Gives its outputs to set_output, but may return the first. */
    ty_value (*lower)(onnx_call *call);
    uint32_t variant; /* for a lowering that serves several ops */
    uint32_t reads;   /* the inputs whose contents the lowering reads */
    uint32_t ignores; /* the inputs of which only the shape and type matter */
    onnx_form form;
} onnx_op;

/* Each ends with a row that has no name. */
extern const onnx_op activation_ops[], arithmetic_ops[], attention_ops[], control_ops[],
    convolution_ops[], generator_ops[], indexing_ops[], layout_ops[], loss_ops[],
    normalization_ops[], pooling_ops[], product_ops[], quantization_ops[], recurrent_ops[],
    reduction_ops[], resize_ops[], sampling_ops[], sequence_ops[], signal_ops[], slicing_ops[];
/* A call of a function of the model. */
extern const onnx_op function_call_op;
/* A call of an op that a plugin defines. */
extern const onnx_op vendor_call_op;

/* NULL for an op that is not implemented. ONNX's own domain is "". */
const onnx_op *op_find(const char *domain, const char *name);

#endif
