/* The ops that only move elements: copy, update, upsample, pad and gather. Bound by memory. */
#include "operation.h"

#include <string.h>

enum { TARGET, SOURCE };

/* Rows and columns of elements in two places: of one type, or of two narrow float types. */
typedef struct move {
    const cpu_kernels *kernels;
    char *target;
    const char *source;
    ty_dtype dtypes[2];
    int64_t sizes[2]; /* of an element */
    cpu_walk rows;
    int64_t column_strides[2];
    cpu_tiling tiling;
} move;

static inline void move_each(char *target, int64_t target_stride, const char *source,
                             int64_t source_stride, int64_t count, const int64_t size) {
    for (int64_t index = 0; index < count; index++) {
        memcpy(target + index * target_stride * size, source + index * source_stride * size,
               (size_t)size);
    }
}

static void move_row(char *target, const char *source, const int64_t strides[2], int64_t count,
                     int64_t size) {
    if (strides[TARGET] == 1 && strides[SOURCE] == 1) {
        memcpy(target, source, (size_t)(count * size));
    } else if (size == 1) {
        move_each(target, strides[TARGET], source, strides[SOURCE], count, 1);
    } else if (size == 2) {
        move_each(target, strides[TARGET], source, strides[SOURCE], count, 2);
    } else if (size == 4) {
        move_each(target, strides[TARGET], source, strides[SOURCE], count, 4);
    } else {
        move_each(target, strides[TARGET], source, strides[SOURCE], count, 8);
    }
}

static void move_tiles(const void *context, int64_t begin, int64_t end, void *workspace) {
    const move *self = context;
    const int64_t *down = cpu_walk_step(&self->rows);
    const int64_t *across = self->column_strides;
    for (int64_t index = begin; index < end; index++) {
        cpu_region region = cpu_tiling_region(&self->tiling, index);
        int64_t offsets[2];
        cpu_walk_locate(&self->rows, region.row, offsets);
        const int64_t size = self->sizes[TARGET];
        char *target = self->target + (offsets[TARGET] + region.column * across[TARGET]) * size;
        const char *source =
            self->source + (offsets[SOURCE] + region.column * across[SOURCE]) * self->sizes[SOURCE];
        if (self->dtypes[TARGET] != self->dtypes[SOURCE]) {
            const cpu_block from = {(void *)source, self->dtypes[SOURCE], region.rows,
                                    region.columns, down[SOURCE],         across[SOURCE]};
            const cpu_block to = {target,         self->dtypes[TARGET], region.rows,
                                  region.columns, down[TARGET],         across[TARGET]};
            const cpu_rows rows = cpu_stage(self->kernels, from, workspace);
            self->kernels->store(&to, rows.data, rows.stride);
            continue;
        }
        if (size == 4 && across[TARGET] == 1) {
            /* Loading f32 keeps every bit, so it serves any type of that size. */
            cpu_block block = {(void *)source, TY_F32,       region.rows,
                               region.columns, down[SOURCE], across[SOURCE]};
            self->kernels->load((float *)(void *)target, down[TARGET], &block);
            continue;
        }
        for (int64_t row = 0; row < region.rows; row++) {
            move_row(target + row * down[TARGET] * size, source + row * down[SOURCE] * size, across,
                     region.columns, size);
        }
    }
}

/* The walk holds every axis. */
static void run_move(const cpu_call *call, move *self) {
    self->kernels = call->engine.kernels;
    int64_t columns = cpu_walk_pop(&self->rows, self->column_strides);
    self->tiling = cpu_tiling_plan(&self->rows, columns, self->column_strides);
    cpu_run_ranges(call, self->tiling.count, self->tiling.rows * self->tiling.columns, move_tiles,
                   self);
}

static void begin_move(move *self, const ty_operand *target, void *target_data,
                       const ty_operand *source, const void *source_data) {
    self->dtypes[TARGET] = target->dtype;
    self->dtypes[SOURCE] = source->dtype;
    self->sizes[TARGET] = ty_dtype_bytes(target->dtype, 1);
    self->sizes[SOURCE] = ty_dtype_bytes(source->dtype, 1);
    self->target = (char *)target_data + target->offset * self->sizes[TARGET];
    self->source = (const char *)source_data + source->offset * self->sizes[SOURCE];
    cpu_walk_init(&self->rows, 2);
}

static void copy_window(const cpu_call *call, const ty_operand *target, void *target_data,
                        const ty_operand *source, const void *source_data) {
    const bool floats = cpu_is_narrow_float(target->dtype) && cpu_is_narrow_float(source->dtype);
    if (!floats && (target->dtype != source->dtype || ty_dtype_is_quantised(source->dtype))) {
        ty_operand_copy(target, target_data, source, source_data);
        return;
    }
    move self;
    begin_move(&self, target, target_data, source, source_data);
    cpu_walk_add_ordered(&self.rows, (const ty_operand *[]){target, source}, UINT32_MAX);
    run_move(call, &self);
}

static ty_status copy_run(const cpu_call *call, ty_error *error) {
    (void)error;
    const ty_operand *operands = call->node->operands;
    copy_window(call, &operands[1], call->tensors[1], &operands[0], call->tensors[0]);
    return TY_OK;
}

const cpu_operation cpu_copy = {.accepts = cpu_accepts_any, .run = copy_run};

static ty_status update_run(const cpu_call *call, ty_error *error) {
    (void)error;
    const ty_update_attributes *update = &call->node->attributes.update;
    const ty_operand *source = &call->node->operands[0];
    ty_operand target = call->node->operands[1];
    if (update->scalar != 0) {
        target.offset += call->scalars[update->scalar - 1] * target.strides[update->axis];
    }
    memcpy(target.shape, source->shape, sizeof target.shape);
    copy_window(call, &target, call->tensors[1], source, call->tensors[0]);
    return TY_OK;
}

const cpu_operation cpu_update = {.accepts = cpu_accepts_any, .run = update_run};

static bool upsample_accepts(const ty_node *node) {
    const ty_operand *input = &node->operands[0];
    for (uint32_t axis = 0; axis < input->rank; axis++) {
        int64_t extent = input->shape[axis] * node->attributes.upsample.factors[axis];
        if (node->operands[1].shape[axis] != extent) {
            return false;
        }
    }
    return !ty_dtype_is_quantised(input->dtype);
}

/* Each axis becomes two, of which the inner one repeats the source. */
static ty_status upsample_run(const cpu_call *call, ty_error *error) {
    (void)error;
    const ty_operand *source = &call->node->operands[0];
    const ty_operand *target = &call->node->operands[1];
    move self;
    begin_move(&self, target, call->tensors[1], source, call->tensors[0]);
    uint32_t order[TY_MAX_RANK];
    ty_operand_order(target, order);
    for (uint32_t place = 0; place < target->rank; place++) {
        uint32_t axis = order[place];
        int64_t factor = call->node->attributes.upsample.factors[axis];
        int64_t stride = target->strides[axis];
        cpu_walk_add(&self.rows, source->shape[axis],
                     (int64_t[]){stride * factor, source->strides[axis]});
        cpu_walk_add(&self.rows, factor, (int64_t[]){stride, 0});
    }
    run_move(call, &self);
    return TY_OK;
}

const cpu_operation cpu_upsample = {.accepts = upsample_accepts, .run = upsample_run};

static bool is_plain(const ty_node *node) {
    return !ty_dtype_is_quantised(node->operands[0].dtype);
}

/* The input position that a position outside it repeats. */
static int64_t pad_source(uint32_t mode, int64_t position, int64_t extent) {
    if (mode == TY_PAD_EDGE || extent == 1) {
        return cpu_clamp(position, 0, extent - 1);
    }
    int64_t period = mode == TY_PAD_WRAP ? extent : 2 * (extent - 1);
    int64_t phase = (position % period + period) % period;
    return phase < extent ? phase : period - phase;
}

/* Fills `count` positions from `first`, relative to the part of the output already written. */
static void pad_side(const cpu_call *call, const ty_operand *written, uint32_t axis, int64_t first,
                     int64_t count) {
    const ty_pad_attributes *pad = &call->node->attributes.pad;
    ty_operand target = *written;
    if (pad->mode == TY_PAD_CONSTANT && count > 0) {
        target.offset += first * target.strides[axis];
        target.shape[axis] = count;
        ty_operand value = {.dtype = target.dtype};
        copy_window(call, &target, call->tensors[1], &value, pad->value);
        return;
    }
    target.shape[axis] = 1;
    ty_operand source = target;
    for (int64_t position = first; position < first + count; position++) {
        target.offset = written->offset + position * target.strides[axis];
        source.offset = written->offset + pad_source(pad->mode, position, written->shape[axis]) *
                                              target.strides[axis];
        copy_window(call, &target, call->tensors[1], &source, call->tensors[1]);
    }
}

/* Copies the input, and then grows what is written along one axis after another. */
static ty_status pad_run(const cpu_call *call, ty_error *error) {
    (void)error;
    const ty_operand *input = &call->node->operands[0];
    const ty_operand *output = &call->node->operands[1];
    const int64_t *begin = call->node->attributes.pad.begin;
    ty_operand written = *output;
    for (uint32_t axis = 0; axis < output->rank; axis++) {
        written.shape[axis] = input->shape[axis];
        written.offset += begin[axis] * output->strides[axis];
    }
    copy_window(call, &written, call->tensors[1], input, call->tensors[0]);
    for (uint32_t axis = output->rank; axis-- > 0;) {
        int64_t extent = input->shape[axis];
        pad_side(call, &written, axis, -begin[axis], begin[axis]);
        pad_side(call, &written, axis, extent, output->shape[axis] - extent - begin[axis]);
        written.shape[axis] = output->shape[axis];
        written.offset -= begin[axis] * output->strides[axis];
    }
    return TY_OK;
}

const cpu_operation cpu_pad = {.accepts = is_plain, .run = pad_run};

typedef struct gathering {
    const cpu_call *call;
    cpu_walk outer; /* the axes before the gathered one */
    cpu_walk inner; /* and after, less the columns */
    int64_t columns;
    int64_t column_strides[2];
} gathering;

int64_t cpu_gather_index(const cpu_call *call, int64_t position) {
    const ty_node *node = call->node;
    const void *indices = cpu_origin(call, 1);
    int64_t offset = position * node->operands[1].strides[0];
    int64_t index = node->operands[1].dtype == TY_I32 ? ((const int32_t *)indices)[offset]
                                                      : ((const int64_t *)indices)[offset];
    return index < 0 ? index + node->operands[0].shape[node->attributes.along.axis] : index;
}

static void convert_row(const gathering *self, int64_t target_offset, int64_t source_offset) {
    const ty_operand *operands = self->call->node->operands;
    ty_operand target = ty_operand_dense(operands[2].dtype, 1, &self->columns);
    ty_operand source = ty_operand_dense(operands[0].dtype, 1, &self->columns);
    target.offset = target_offset;
    target.strides[0] = self->column_strides[TARGET];
    source.offset = source_offset;
    source.strides[0] = self->column_strides[SOURCE];
    ty_operand_copy(&target, self->call->tensors[2], &source, self->call->tensors[0]);
}

static void gather_slices(const void *context, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const gathering *self = context;
    const cpu_call *call = self->call;
    const ty_operand *data = &call->node->operands[0];
    const ty_operand *output = &call->node->operands[2];
    const uint32_t axis = call->node->attributes.along.axis;
    const int64_t size = ty_dtype_bytes(output->dtype, 1);
    for (int64_t slice = begin; slice < end; slice++) {
        int64_t position = slice % output->shape[axis];
        int64_t starts[2];
        cpu_walk_locate(&self->outer, slice / output->shape[axis], starts);
        starts[TARGET] += output->offset + position * output->strides[axis];
        starts[SOURCE] += data->offset + cpu_gather_index(call, position) * data->strides[axis];
        for (int64_t row = 0; row < self->inner.size; row++) {
            int64_t offsets[2];
            cpu_walk_locate(&self->inner, row, offsets);
            int64_t target = starts[TARGET] + offsets[TARGET];
            int64_t source = starts[SOURCE] + offsets[SOURCE];
            if (data->dtype != output->dtype) {
                convert_row(self, target, source);
            } else {
                move_row((char *)call->tensors[2] + target * size,
                         (const char *)call->tensors[0] + source * size, self->column_strides,
                         self->columns, size);
            }
        }
    }
}

/* Quantised data must have its blocks along the rows that are copied. */
static bool gather_accepts(const ty_node *node) {
    const ty_operand *data = &node->operands[0];
    uint32_t last = data->rank - 1;
    return is_plain(node) || (node->attributes.along.axis < last && data->strides[last] == 1 &&
                              data->shape[last] > 1 && node->operands[2].dtype != data->dtype);
}

static ty_status gather_run(const cpu_call *call, ty_error *error) {
    const ty_operand *operands[] = {&call->node->operands[2], &call->node->operands[0]};
    const uint32_t axis = call->node->attributes.along.axis;
    gathering self;
    self.call = call;
    int64_t count = operands[TARGET]->shape[axis];
    for (int64_t position = 0; position < count; position++) {
        int64_t index = cpu_gather_index(call, position);
        if (index < 0 || index >= operands[SOURCE]->shape[axis]) {
            return cpu_reference.run(call, error); /* which writes the zeros, and the message */
        }
    }
    cpu_walk_init(&self.outer, 2);
    cpu_walk_add_operands(&self.outer, operands, cpu_axes(axis));
    cpu_walk_init(&self.inner, 2);
    cpu_walk_add_operands(&self.inner, operands, ~cpu_axes(axis + 1));
    int64_t slice_elements = self.inner.size;
    self.columns = cpu_walk_pop(&self.inner, self.column_strides);
    cpu_run_ranges(call, self.outer.size * count, slice_elements, gather_slices, &self);
    return TY_OK;
}

const cpu_operation cpu_gather = {.accepts = gather_accepts, .run = gather_run};
