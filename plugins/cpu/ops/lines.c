/* The ops that turn each line along one axis into a line: softmax, layer norm, rotary embedding and
   scans. Lines that are not contiguous f32 pass through the workspace, several at a time, so that
   lines along an outer axis are read by transposes. */
#include "operation.h"

#include <math.h>
#include <string.h>

enum { MAX_OPERANDS = 4, BUFFER_FLOATS = CPU_WORKSPACE_BYTES / MAX_OPERANDS / 4, BATCH = 16 };

/* `inputs` has NULL for those that the node leaves out. */
typedef void (*line_function)(const cpu_call *call, float *out, const float *const *inputs,
                              int64_t length);

typedef struct lines {
    const cpu_call *call;
    line_function function;
    uint32_t axis;
    cpu_walk walk; /* of every operand, over the other axes */
} lines;

static uint32_t line_axis(const ty_node *node) {
    bool along = node->op == TY_OP_SOFTMAX || node->op == TY_OP_SCAN;
    return along ? node->attributes.along.axis : node->operands[0].rank - 1;
}

static bool accepts(const ty_node *node) {
    uint32_t axis = line_axis(node);
    for (uint32_t index = 0; index <= node->input_count; index++) {
        const ty_operand *operand = &node->operands[index];
        if (operand->shape[axis] > BUFFER_FLOATS &&
            !cpu_is_f32_rows(operand->dtype, operand->shape[axis], operand->strides[axis])) {
            return false;
        }
    }
    return cpu_accepts_narrow_floats(node);
}

static cpu_block line_block(const lines *self, uint32_t index, int64_t offset, int64_t count) {
    const ty_operand *operand = &self->call->node->operands[index];
    return (cpu_block){cpu_element(cpu_origin(self->call, index), operand->dtype, offset),
                       operand->dtype,
                       count,
                       operand->shape[self->axis],
                       cpu_walk_step(&self->walk)[index],
                       operand->strides[self->axis]};
}

static void run_lines(const void *context, int64_t begin, int64_t end, void *workspace) {
    const lines *self = context;
    const cpu_kernels *kernels = self->call->engine.kernels;
    const uint32_t input_count = self->call->node->input_count;
    const int64_t length = self->call->node->operands[0].shape[self->axis];
    const int64_t batch = cpu_clamp(BUFFER_FLOATS / length, 1, BATCH);
    const int64_t buffer_floats = cpu_min(batch * length, BUFFER_FLOATS);
    float *buffers = workspace;
    while (begin < end) {
        int64_t offsets[MAX_OPERANDS];
        int64_t run = cpu_walk_locate(&self->walk, begin, offsets);
        int64_t count = cpu_min(cpu_min(run, batch), end - begin);
        cpu_rows inputs[MAX_OPERANDS];
        for (uint32_t index = 0; index < input_count; index++) {
            inputs[index] = cpu_stage(kernels, line_block(self, index, offsets[index], count),
                                      buffers + (index + 1) * buffer_floats);
        }
        cpu_block target = line_block(self, input_count, offsets[input_count], count);
        bool direct = cpu_is_f32_rows(target.dtype, length, target.column_stride);
        cpu_rows out =
            direct ? (cpu_rows){target.data, target.row_stride} : (cpu_rows){buffers, length};
        for (int64_t line = 0; line < count; line++) {
            const float *starts[MAX_OPERANDS] = {0};
            for (uint32_t index = 0; index < input_count; index++) {
                starts[index] = inputs[index].data + line * inputs[index].stride;
            }
            self->function(self->call, out.data + line * out.stride, starts, length);
        }
        if (!direct) {
            kernels->store(&target, buffers, length);
        }
        begin += count;
    }
}

static void softmax_line(const cpu_call *call, float *out, const float *const *inputs,
                         int64_t length) {
    bool logarithm = call->node->attributes.along.flags & TY_ALONG_LOG;
    call->engine.kernels->softmax(out, inputs[0], length, logarithm);
}

static void norm_line(const cpu_call *call, float *out, const float *const *inputs,
                      int64_t length) {
    const cpu_kernels *kernels = call->engine.kernels;
    const ty_norm_attributes *norm = &call->node->attributes.norm;
    float mean = norm->rms ? 0 : kernels->reduce(TY_COMBINE_SUM, inputs[0], length) / (float)length;
    float variance = kernels->deviation(inputs[0], length, mean) / (float)length;
    float factor = 1 / sqrtf(variance + (float)norm->epsilon);
    kernels->normalise(out, inputs[0], length, mean, factor, inputs[1], inputs[2]);
}

static void rotary_line(const cpu_call *call, float *out, const float *const *inputs,
                        int64_t length) {
    const ty_operand *angles = &call->node->operands[1];
    const int64_t pairs = angles->shape[angles->rank - 1];
    call->engine.kernels->rotate(out, inputs[0], inputs[1], inputs[2], pairs,
                                 call->node->attributes.rotary.interleaved);
    memcpy(out + 2 * pairs, inputs[0] + 2 * pairs, (size_t)(length - 2 * pairs) * sizeof *out);
}

static void scan_line(const cpu_call *call, float *out, const float *const *inputs,
                      int64_t length) {
    const ty_along_attributes along = call->node->attributes.along;
    double total = along.kind == TY_COMBINE_PRODUCT ? 1 : 0;
    for (int64_t step = 0; step < length; step++) {
        int64_t index = along.flags & TY_ALONG_REVERSE ? length - 1 - step : step;
        double before = total;
        total =
            along.kind == TY_COMBINE_PRODUCT ? total * inputs[0][index] : total + inputs[0][index];
        out[index] = (float)(along.flags & TY_ALONG_EXCLUSIVE ? before : total);
    }
}

static line_function function_of(ty_op op) {
    switch (op) {
    case TY_OP_SOFTMAX:
        return softmax_line;
    case TY_OP_LAYER_NORM:
        return norm_line;
    case TY_OP_ROTARY:
        return rotary_line;
    default:
        return scan_line;
    }
}

static ty_status run(const cpu_call *call, ty_error *error) {
    (void)error;
    const ty_node *node = call->node;
    lines self;
    self.call = call;
    self.function = function_of(node->op);
    self.axis = line_axis(node);
    const ty_operand *operands[MAX_OPERANDS] = {node->operands};
    for (uint32_t index = 1; index <= node->input_count; index++) {
        operands[index] = &node->operands[index];
    }
    cpu_walk_init(&self.walk, node->input_count + 1);
    cpu_walk_add_ordered(&self.walk, operands, ~(1U << self.axis));
    cpu_run_ranges(call, self.walk.size, 2 * operands[0]->shape[self.axis], run_lines, &self);
    return TY_OK;
}

const cpu_operation cpu_softmax = {.accepts = accepts, .run = run};
const cpu_operation cpu_layer_norm = {.accepts = accepts, .run = run};
const cpu_operation cpu_rotary = {.accepts = accepts, .run = run};
const cpu_operation cpu_scan = {.accepts = accepts, .run = run};
