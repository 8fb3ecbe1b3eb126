/* Matrix products of floats. An f32 left operand is read where it lies, whatever its strides. When
   all batches share their weights, they are one tall product. */
#include "product.h"

typedef struct matmul {
    cpu_product product;
    const char *left;
    ty_dtype dtype;
    int64_t depth_stride;
    cpu_walk rows; /* of all batches */
} matmul;

static void locate(const void *context, cpu_left *left) {
    const matmul *self = context;
    const int64_t row_stride = *cpu_walk_step(&self->rows);
    const int64_t first_row = left->batch * self->product.rows + left->row;
    int64_t run = 0;
    for (int64_t row = 0; row < left->rows; row += run) {
        int64_t offset;
        run = cpu_min(cpu_walk_locate(&self->rows, first_row + row, &offset), left->rows - row);
        void *data =
            cpu_element(self->left, self->dtype, offset + left->first * self->depth_stride);
        if (self->product.copies_left) {
            cpu_block block = {data, self->dtype, run, left->depth, row_stride, self->depth_stride};
            self->product.weights.kernels->load(left->buffer + row * left->depth, left->depth,
                                                &block);
            continue;
        }
        for (int64_t index = 0; index < run; index++) {
            left->pointers[row + index] = (const float *)data + index * row_stride;
        }
    }
    if (self->product.copies_left) {
        cpu_left_use_buffer(left);
    } else {
        left->step = self->depth_stride;
    }
}

/* With one row and packed weights, reading them is all the work, and needs none of the blocking. */
static void multiply_row(const void *context, int64_t begin, int64_t end, void *memory) {
    const matmul *self = context;
    const cpu_weights *weights = &self->product.weights;
    const cpu_kernels *kernels = weights->kernels;
    float *buffer = (float *)(void *)((char *)memory + CPU_PROGRAM_BYTES);
    for (int64_t column = begin * kernels->panel; column < end * kernels->panel;
         column += kernels->panel) {
        const int64_t width = cpu_weights_width(weights, column);
        float sums[CPU_MAX_PANEL] = {0};
        for (cpu_chunk chunk = {.column = column}; chunk.first < weights->depth.size;
             chunk.first += chunk.depth) {
            chunk.depth = cpu_min(CPU_MAX_CHUNK, weights->depth.size - chunk.first);
            const cpu_block left = {
                cpu_element(self->left, self->dtype, chunk.first * self->depth_stride),
                self->dtype,
                1,
                chunk.depth,
                0,
                self->depth_stride};
            const cpu_block panel = {(void *)cpu_weights_locate(weights, chunk),
                                     weights->dtype,
                                     chunk.depth,
                                     width,
                                     width,
                                     1};
            kernels->multiply_floats_row(sums, cpu_stage(kernels, left, buffer).data, &panel);
        }
        const cpu_region region = {0, 1, column, cpu_min(width, weights->columns - column)};
        cpu_sweep_apply(&self->product.sweep, region, sums, width, memory);
    }
}

static bool accepts(const ty_node *node) {
    return cpu_are_narrow_floats(node, 2);
}

static void require(const cpu_engine *engine, const ty_node *node, ty_support *support) {
    support->packing[1] =
        cpu_weights_packing(engine->kernels, CPU_FORM_MATRIX, 1, &node->operands[1]);
    if (support->packing[1].layout != 0 && cpu_suits_amx(engine, node)) {
        cpu_quantised_matmul.require(engine, node, support);
    }
}

static ty_status run(const cpu_call *call, ty_error *error) {
    if (call->scratch && call->node->operands[1].packing != 0 &&
        cpu_suits_amx(&call->engine, call->node)) {
        return cpu_quantised_matmul.run(call, error);
    }
    const ty_operand *left = &call->node->operands[0];
    const uint32_t last = left->rank - 1;
    matmul self;
    self.left = cpu_origin(call, 0);
    self.dtype = left->dtype;
    self.depth_stride = left->strides[last];
    cpu_walk_init(&self.rows, 1);
    cpu_walk_add_operands(&self.rows, &left, cpu_axes(last));

    cpu_product *product = &self.product;
    cpu_weights_bind(&product->weights, call->engine.kernels, CPU_FORM_MATRIX, 1,
                     &call->node->operands[1], call->tensors[1]);
    cpu_sweep_bind(&product->sweep, call->state, call->engine.kernels, call->node, call->tensors,
                   call->scalars, last);
    if (self.rows.size == 1 && product->weights.packed) {
        const int64_t panel = call->engine.kernels->panel;
        cpu_run_ranges(call, cpu_divide_up(product->weights.columns, panel),
                       panel * left->shape[last] / 4, multiply_row, &self);
        return TY_OK;
    }
    product->rows = self.rows.size / product->weights.batches.size;
    product->batch_rows = product->rows;
    product->batch_columns = 0;
    product->stretch = left->shape[last];
    product->copies_left = left->dtype != TY_F32;
    product->locate = locate;
    product->context = &self;
    cpu_product_run(call, product);
    return TY_OK;
}

const cpu_operation cpu_matmul = {
    .accepts = accepts, .require = require, .prepare = cpu_prepare_program, .run = run};
