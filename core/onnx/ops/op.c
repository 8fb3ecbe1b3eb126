#include "op.h"

#include <string.h>
#include <tensoryard/kit.h>

static const onnx_op *const families[] = {
    arithmetic_ops, layout_ops,    generator_ops, slicing_ops,     activation_ops,
    product_ops,    indexing_ops,  reduction_ops, convolution_ops, normalization_ops,
    pooling_ops,    attention_ops, control_ops,   resize_ops,      quantization_ops,
    recurrent_ops,  sampling_ops,  signal_ops,    loss_ops,        sequence_ops};

const onnx_op *op_find(const char *domain, const char *name) {
    if (domain[0] != '\0') {
        return NULL;
    }
    for (size_t i = 0; i < TY_COUNT(families); i++) {
        for (const onnx_op *op = families[i]; op->name != NULL; op++) {
            if (strcmp(op->name, name) == 0) {
                return op;
            }
        }
    }
    return NULL;
}
