#include "weights.h"

#include "blocks.h"

#include <string.h>

enum { PACK_DEPTH = 64 };

bool cpu_weights_are_shared(const ty_operand *operand) {
    for (uint32_t axis = 0; axis + 2 < operand->rank && operand->packing == 0; axis++) {
        if (operand->shape[axis] > 1 && operand->strides[axis] != 0) {
            return false;
        }
    }
    return true;
}

bool cpu_has_blocks_along_rows(const ty_operand *operand) {
    return ty_dtype_is_quantised(operand->dtype) && operand->rank == 2 && operand->shape[1] > 1 &&
           operand->strides[1] == 1;
}

ty_operand cpu_transposed(const ty_operand *matrix) {
    ty_operand result = *matrix;
    for (uint32_t axis = 0; axis < 2; axis++) {
        result.shape[axis] = matrix->shape[1 - axis];
        result.strides[axis] = matrix->strides[1 - axis];
        result.extent_scalar[axis] = matrix->extent_scalar[1 - axis];
    }
    return result;
}

static void bind_filter(cpu_weights *weights, cpu_form form, int64_t groups,
                        const ty_operand *operand) {
    const uint32_t column_axis = form == CPU_FORM_TRANSPOSED ? 1 : 0;
    const uint32_t channel_axis = 1 - column_axis;
    const int64_t extents[] = {operand->shape[0] / groups, operand->shape[1]};
    weights->columns = extents[column_axis];
    weights->column_stride = operand->strides[column_axis];
    cpu_walk_add(&weights->batches, groups, (int64_t[]){extents[0] * operand->strides[0]});
    if (form == CPU_FORM_CHANNELS_OUTER) {
        cpu_walk_add_operands(&weights->depth, &operand, ~cpu_axes(1));
    } else {
        cpu_walk_add_operands(&weights->depth, &operand, ~cpu_axes(2));
        cpu_walk_add(&weights->depth, extents[channel_axis], &operand->strides[channel_axis]);
    }
}

void cpu_weights_bind(cpu_weights *weights, const cpu_kernels *kernels, cpu_form form,
                      int64_t groups, const ty_operand *operand, const void *data) {
    weights->kernels = kernels;
    weights->data = data;
    weights->dtype = operand->dtype;
    weights->packed = operand->packing != 0;
    weights->quantised = ty_dtype_is_quantised(operand->dtype);
    weights->offset = operand->offset;
    cpu_walk_init(&weights->depth, 1);
    cpu_walk_init(&weights->batches, 1);
    if (form != CPU_FORM_MATRIX) {
        bind_filter(weights, form, groups, operand);
        return;
    }
    const uint32_t last = operand->rank - 1;
    weights->columns = operand->shape[last];
    weights->column_stride = operand->strides[last];
    cpu_walk_add_operands(&weights->depth, &operand, 1U << (last - 1));
    if (!cpu_weights_are_shared(operand)) {
        cpu_walk_add_operands(&weights->batches, &operand, cpu_axes(last - 1));
    }
}

static int64_t packed_offset(const cpu_weights *weights, cpu_chunk chunk) {
    const cpu_kernels *kernels = weights->kernels;
    int64_t columns_before = chunk.column;
    if (chunk.batch > 0) {
        columns_before +=
            chunk.batch *
            cpu_round_up(weights->columns, weights->quantised ? kernels->panel : kernels->lanes);
    }
    return columns_before * weights->depth.size +
           chunk.first * cpu_weights_width(weights, chunk.column);
}

const char *cpu_weights_locate(const cpu_weights *weights, cpu_chunk chunk) {
    return cpu_element(weights->data, weights->dtype, packed_offset(weights, chunk));
}

const char *cpu_weights_upcoming(const cpu_weights *weights, cpu_chunk chunk, int64_t width,
                                 int64_t begin, int64_t end) {
    chunk.column += width;
    if (chunk.column >= end) {
        chunk.first += chunk.depth;
        chunk.column = begin;
    }
    if (chunk.first == weights->depth.size) {
        chunk.first = 0;
        chunk.column = end < weights->columns ? end : 0;
    }
    return cpu_weights_locate(weights, chunk);
}

void cpu_panel_load(const cpu_kernels *kernels, float *panel, int64_t width,
                    const cpu_block *source) {
    if (source->columns < width) {
        memset(panel, 0, (size_t)(source->rows * width) * sizeof *panel);
    }
    kernels->load(panel, width, source);
}

static int64_t source_offset(const cpu_weights *weights, cpu_chunk chunk) {
    int64_t start;
    cpu_walk_locate(&weights->batches, chunk.batch, &start);
    return start + weights->offset + chunk.column * weights->column_stride;
}

static void pack_blocks(const cpu_weights *weights, cpu_chunk chunk, char *target) {
    const ty_dtype dtype = weights->dtype;
    cpu_blocks_pack(weights->kernels, dtype, target,
                    cpu_element(weights->data, dtype, source_offset(weights, chunk) + chunk.first),
                    ty_dtype_bytes(dtype, weights->column_stride),
                    cpu_min(weights->kernels->panel, weights->columns - chunk.column),
                    chunk.depth / cpu_format_of(dtype).block_length);
}

const char *cpu_weights_blocks(const cpu_weights *weights, cpu_chunk chunk, char *buffer) {
    if (weights->packed) {
        return cpu_weights_locate(weights, chunk);
    }
    pack_blocks(weights, chunk, buffer);
    return buffer;
}

static void gather(const cpu_weights *weights, cpu_chunk chunk, int64_t width, float *buffer) {
    const int64_t start = source_offset(weights, chunk);
    int64_t run = 0;
    for (int64_t done = 0; done < chunk.depth; done += run) {
        int64_t offset;
        run = cpu_walk_locate(&weights->depth, chunk.first + done, &offset);
        run = cpu_min(run, chunk.depth - done);
        cpu_block block = {.data = cpu_element(weights->data, weights->dtype, start + offset),
                           .dtype = weights->dtype,
                           .rows = run,
                           .columns = cpu_min(width, weights->columns - chunk.column),
                           .row_stride = *cpu_walk_step(&weights->depth),
                           .column_stride = weights->column_stride};
        cpu_panel_load(weights->kernels, buffer + done * width, width, &block);
    }
}

void cpu_weights_gather(const cpu_weights *weights, int64_t column, int64_t count, float *target) {
    gather(weights, (cpu_chunk){.column = column, .depth = weights->depth.size}, count, target);
}

const float *cpu_weights_fetch(const cpu_weights *weights, cpu_chunk chunk, float *buffer) {
    int64_t width = cpu_weights_width(weights, chunk.column);
    if (!weights->packed) {
        gather(weights, chunk, width, buffer);
        return buffer;
    }
    cpu_block block = {
        (void *)cpu_weights_locate(weights, chunk), weights->dtype, 1, chunk.depth * width, 0, 1};
    return cpu_stage(weights->kernels, block, buffer).data;
}

ty_packing cpu_weights_packing(const cpu_kernels *kernels, cpu_form form, int64_t groups,
                               const ty_operand *operand) {
    if (!(operand->flags & TY_OPERAND_CONSTANT) || ty_operand_is_dynamic(operand) ||
        (form == CPU_FORM_MATRIX && !cpu_weights_are_shared(operand))) {
        return (ty_packing){0};
    }
    cpu_weights weights;
    cpu_weights_bind(&weights, kernels, form, groups, operand, NULL);
    int64_t bytes =
        form == CPU_FORM_DEPTHWISE
            ? ty_dtype_bytes(TY_F32, ty_operand_elements(operand))
            : ty_dtype_bytes(operand->dtype, packed_offset(&weights, (cpu_chunk){.batch = groups}));
    const uint64_t layout = (uint64_t)groups * CPU_FORM_COUNT + form;
    const uint64_t flags = weights.quantised ? TY_PACKING_TRANSPOSABLE : 0;
    return (ty_packing){.layout = layout | flags, .bytes = (uint64_t)bytes};
}

typedef struct packer {
    cpu_weights weights;
    char *target;
    int64_t panels; /* in a batch */
    int64_t chunks; /* in a panel */
    int64_t depth;  /* of a chunk */
} packer;

static void pack_chunk(const void *context, int64_t index, void *workspace) {
    (void)workspace; /* the thread that packs has none */
    const packer *self = context;
    const cpu_weights *weights = &self->weights;
    int64_t panel = index / self->chunks;
    cpu_chunk chunk = {.batch = panel / self->panels,
                       .column = panel % self->panels * weights->kernels->panel,
                       .first = index % self->chunks * self->depth};
    chunk.depth = cpu_min(self->depth, weights->depth.size - chunk.first);
    int64_t width = cpu_panel_width(weights->kernels, weights->columns, chunk.column);
    char *target = cpu_element(self->target, weights->dtype, packed_offset(weights, chunk));
    if (weights->quantised) {
        pack_blocks(weights, chunk, target);
        return;
    }
    if (weights->dtype == TY_F32) {
        gather(weights, chunk, width, (float *)(void *)target);
        return;
    }
    float buffer[PACK_DEPTH * CPU_MAX_PANEL];
    gather(weights, chunk, width, buffer);
    weights->kernels->store(&(cpu_block){target, weights->dtype, 1, chunk.depth * width, 0, 1},
                            buffer, 0);
}

ty_status cpu_weights_pack(const cpu_engine *engine, const ty_packing *packing,
                           const ty_operand *source, const void *data, void *target,
                           ty_error *error) {
    cpu_form form = cpu_packing_form(packing->layout);
    int64_t groups = (int64_t)((packing->layout & ~TY_PACKING_TRANSPOSABLE) / CPU_FORM_COUNT);
    if (form == 0 || groups == 0 ||
        (!cpu_is_narrow_float(source->dtype) && !ty_dtype_is_quantised(source->dtype))) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the CPU did not ask for packing layout %llu",
                       (unsigned long long)packing->layout);
    }
    packer self;
    ty_operand unpacked = cpu_has_blocks_along_rows(source) ? cpu_transposed(source) : *source;
    unpacked.packing = 0;
    cpu_weights_bind(&self.weights, engine->kernels, form, groups, &unpacked, data);
    if (form == CPU_FORM_DEPTHWISE) {
        cpu_weights_gather(&self.weights, 0, self.weights.columns, target);
        return TY_OK;
    }
    self.target = target;
    self.panels = cpu_divide_up(self.weights.columns, engine->kernels->panel);
    self.depth = self.weights.quantised ? CPU_MAX_CHUNK : PACK_DEPTH;
    self.chunks = cpu_divide_up(self.weights.depth.size, self.depth);
    cpu_pool_run(engine->pool, groups * self.panels * self.chunks, pack_chunk, &self, NULL);
    return TY_OK;
}
