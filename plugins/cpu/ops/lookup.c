/* Gathers rows of a block-quantised table. A constant table is packed as the weights of a product
   with its transpose, so a model whose embedding is also its output layer holds it once. */
#include "blocks.h"
#include "weights.h"

#include <string.h>
#include <tensoryard/values.h>

enum { TABLE, INDICES, OUTPUT };

typedef struct lookup {
    const cpu_call *call;
    cpu_weights table; /* with a column for each of its rows */
} lookup;

static void read_block(const cpu_weights *table, int64_t row, int64_t first, float *values) {
    const int64_t column = row % table->kernels->panel;
    char unpacked[CPU_MAX_BLOCK_BYTES];
    const char *block = unpacked;
    if (table->packed) {
        const cpu_chunk chunk = {.column = row - column, .first = first};
        cpu_blocks_unpack(table->kernels, table->dtype, unpacked, cpu_weights_locate(table, chunk),
                          column);
    } else {
        block = cpu_element(table->data, table->dtype,
                            table->offset + row * table->column_stride + first);
    }
    ty_block_dequantise(table->dtype, block, values);
}

static void look_up(const void *context, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const lookup *self = context;
    const ty_operand *output = &self->call->node->operands[OUTPUT];
    const int64_t length = cpu_format_of(self->table.dtype).block_length;
    for (int64_t position = begin; position < end; position++) {
        const int64_t row = cpu_gather_index(self->call, position);
        for (int64_t first = 0; first < output->shape[1]; first += length) {
            float values[CPU_MAX_BLOCK_LENGTH];
            if (row >= 0 && row < self->table.columns) {
                read_block(&self->table, row, first, values);
            } else {
                memset(values, 0, sizeof values);
            }
            char *target = cpu_element(cpu_origin(self->call, OUTPUT), output->dtype,
                                       position * output->strides[0] + first * output->strides[1]);
            self->table.kernels->store(
                &(cpu_block){target, output->dtype, 1, length, 0, output->strides[1]}, values, 0);
        }
    }
}

static bool accepts(const ty_node *node) {
    const ty_operand *table = &node->operands[TABLE];
    return ty_dtype_is_quantised(table->dtype) && node->attributes.along.axis == 0 &&
           (table->packing != 0 || cpu_has_blocks_along_rows(table)) &&
           cpu_is_narrow_float(node->operands[OUTPUT].dtype);
}

static void require(const cpu_engine *engine, const ty_node *node, ty_support *support) {
    const ty_operand weights = cpu_transposed(&node->operands[TABLE]);
    support->packing[TABLE] = cpu_weights_packing(engine->kernels, CPU_FORM_MATRIX, 1, &weights);
}

static ty_status run(const cpu_call *call, ty_error *error) {
    const ty_operand weights = cpu_transposed(&call->node->operands[TABLE]);
    const int64_t *shape = call->node->operands[OUTPUT].shape;
    lookup self;
    self.call = call;
    cpu_weights_bind(&self.table, call->engine.kernels, CPU_FORM_MATRIX, 1, &weights,
                     call->tensors[TABLE]);
    cpu_run_ranges(call, shape[0], 4 * shape[1], look_up, &self);
    const int64_t rows = self.table.columns;
    for (int64_t position = 0; position < shape[0]; position++) {
        const int64_t row = cpu_gather_index(call, position);
        if (row < 0 || row >= rows) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "%s: index %lld is out of range for an axis of extent %lld",
                           call->node->name, (long long)(row < 0 ? row - rows : row),
                           (long long)rows);
        }
    }
    return TY_OK;
}

const cpu_operation cpu_lookup = {.accepts = accepts, .require = require, .run = run};
