/* Convolution as a product of output pixels by filters, with no unfolded copy of the image.

   With enough f32 channels, the register tile reads the image itself, through a pointer for each
   pixel and tap; padding points at zeros. Otherwise, as in a network's first layer, a task gathers
   its own block of patches into the cache, run by run. */
#include "geometry.h"
#include "product.h"

#include <string.h>

typedef struct conv {
    cpu_product product;
    cpu_geometry geometry;
    const char *input;
    cpu_form form;
    int64_t channels; /* in a group */
    /* A run is the part of a patch that is evenly spaced in the image: `run_taps` taps along the
       width, of `tap_length` elements each. */
    int64_t run_taps;
    int64_t tap_length;
    int64_t run_stride;
} conv;

/* Neighbouring pixels of one output row, from row `row` of the block. */
typedef struct segment {
    cpu_output_row place;
    int64_t first;
    int64_t count;
    int64_t row;
} segment;

static void point_at_segment(const conv *self, segment pixels, cpu_left *left) {
    static const float zeros[CPU_MAX_CHUNK];
    const cpu_geometry *geometry = &self->geometry;
    const cpu_spatial_axis *width = &geometry->axes[CPU_WIDTH];
    const int64_t channel = left->batch * self->channels + left->first % self->channels;
    const float *image = (const float *)(const void *)self->input + channel;
    int64_t kernel_row = left->first / self->channels / width->kernel;
    int64_t kernel_column = left->first / self->channels % width->kernel;
    for (int64_t tap = 0; tap < left->taps; tap++) {
        int64_t offset;
        bool inside = cpu_geometry_input_row(geometry, pixels.place, kernel_row, &offset);
        const float **pointers = left->pointers + tap * left->rows + pixels.row;
        for (int64_t index = 0; index < pixels.count; index++) {
            int64_t source =
                cpu_geometry_source(geometry, CPU_WIDTH, pixels.first + index, kernel_column);
            pointers[index] =
                inside && source >= 0 ? image + offset + source * width->input_stride : zeros;
        }
        if (++kernel_column == width->kernel) {
            kernel_column = 0;
            kernel_row++;
        }
    }
}

/* Part of one run, for each pixel of a segment. */
typedef struct run_part {
    int64_t offset; /* of the input row and the run's first channel */
    int64_t tap;    /* the run's first, along the width */
    int64_t begin;  /* the elements that are wanted */
    int64_t end;
    float *target; /* for element `begin` of the first pixel */
    int64_t target_stride;
} run_part;

/* Copies elements [begin, end) for `count` pixels. `source` is where the first pixel's run starts.
 */
static void copy_run(const conv *self, const run_part *part, int64_t pixel, int64_t count,
                     int64_t source, int64_t begin, int64_t end) {
    const cpu_spatial_axis *width = &self->geometry.axes[CPU_WIDTH];
    int64_t offset = part->offset + source * width->input_stride + begin * self->run_stride;
    cpu_block block = {cpu_element(self->input, self->geometry.dtype, offset),
                       self->geometry.dtype,
                       count,
                       end - begin,
                       width->stride * width->input_stride,
                       self->run_stride};
    self->product.weights.kernels->load(part->target + pixel * part->target_stride + begin -
                                            part->begin,
                                        part->target_stride, &block);
}

static void clear_run(const run_part *part, int64_t pixel) {
    memset(part->target + pixel * part->target_stride, 0,
           (size_t)(part->end - part->begin) * sizeof(float));
}

static void gather_run(const conv *self, segment pixels, const run_part *part) {
    const cpu_geometry *geometry = &self->geometry;
    const cpu_spatial_axis *width = &geometry->axes[CPU_WIDTH];
    for (int64_t pixel = 0; pixel < pixels.count;) {
        int64_t position = pixels.first + pixel;
        int64_t low = 0;
        int64_t high = self->run_taps;
        while (low < high &&
               cpu_geometry_source(geometry, CPU_WIDTH, position, part->tap + low) < 0) {
            low++;
        }
        while (low < high &&
               cpu_geometry_source(geometry, CPU_WIDTH, position, part->tap + high - 1) < 0) {
            high--;
        }
        int64_t source = cpu_geometry_source(geometry, CPU_WIDTH, position, part->tap + low) -
                         low * width->dilation;
        int64_t count = 1;
        if (high - low < self->run_taps) {
            clear_run(part, pixel);
        } else if (!geometry->transposed) {
            int64_t room = width->input - 1 - source - (self->run_taps - 1) * width->dilation;
            count = cpu_min(room / width->stride + 1, pixels.count - pixel);
        }
        int64_t begin = cpu_max(part->begin, low * self->tap_length);
        int64_t end = cpu_min(part->end, high * self->tap_length);
        if (begin < end) {
            copy_run(self, part, pixel, count, source, begin, end);
        }
        pixel += count;
    }
}

static void gather_segment(const conv *self, segment pixels, cpu_left *left) {
    const cpu_spatial_axis *axes = self->geometry.axes;
    const int64_t run_length = self->run_taps * self->tap_length;
    const int64_t kernel_rows = axes[CPU_DEPTH].kernel * axes[CPU_HEIGHT].kernel;
    const int64_t runs_in_row = axes[CPU_WIDTH].kernel / self->run_taps;
    for (int64_t done = 0; done < left->depth;) {
        int64_t run = (left->first + done) / run_length;
        run_part part = {.tap = run % runs_in_row,
                         .begin = (left->first + done) % run_length,
                         .target = left->buffer + pixels.row * left->depth + done,
                         .target_stride = left->depth};
        part.end = cpu_min(run_length, part.begin + left->depth - done);
        /* Only a filter whose channels are outermost has more runs than its rows account for. */
        int64_t channel = left->batch * self->channels + run / runs_in_row / kernel_rows;
        if (cpu_geometry_input_row(&self->geometry, pixels.place, run / runs_in_row % kernel_rows,
                                   &part.offset)) {
            part.offset += channel * self->geometry.channel_stride;
            gather_run(self, pixels, &part);
        } else {
            for (int64_t pixel = 0; pixel < pixels.count; pixel++) {
                clear_run(&part, pixel);
            }
        }
        done += part.end - part.begin;
    }
}

static void locate(const void *context, cpu_left *left) {
    const conv *self = context;
    const int64_t width = self->geometry.axes[CPU_WIDTH].output;
    if (self->product.copies_left) {
        cpu_left_use_buffer(left);
    } else {
        left->taps = cpu_divide_up(left->depth, self->channels);
    }
    for (segment pixels = {0}; pixels.row < left->rows; pixels.row += pixels.count) {
        pixels.place = cpu_geometry_row(&self->geometry, (left->row + pixels.row) / width);
        pixels.first = (left->row + pixels.row) % width;
        pixels.count = cpu_min(width - pixels.first, left->rows - pixels.row);
        if (self->product.copies_left) {
            gather_segment(self, pixels, left);
        } else {
            point_at_segment(self, pixels, left);
        }
    }
}

static int64_t group_channels(const ty_node *node) {
    return node->operands[0].shape[1] / node->attributes.window.groups;
}

/* A few planar channels give longer runs along the width than across the channels. */
static cpu_form form_of(const ty_node *node) {
    const ty_operand *input = &node->operands[0];
    if (node->op == TY_OP_CONV_TRANSPOSE) {
        return CPU_FORM_TRANSPOSED;
    }
    if (node->operands[1].packing != 0) {
        return cpu_packing_form(node->operands[1].packing);
    }
    bool planar = input->strides[1] != 1 || input->shape[1] == 1;
    return planar && group_channels(node) < CPU_MIN_STRETCH ? CPU_FORM_CHANNELS_OUTER
                                                            : CPU_FORM_TAPS_OUTER;
}

static void choose_runs(conv *self) {
    const cpu_geometry *geometry = &self->geometry;
    const cpu_spatial_axis *width = &geometry->axes[CPU_WIDTH];
    const int64_t tap_stride = width->dilation * width->input_stride;
    if (self->form == CPU_FORM_CHANNELS_OUTER) {
        self->run_taps = width->kernel;
        self->tap_length = 1;
        self->run_stride = tap_stride;
        return;
    }
    bool joins = !geometry->transposed && tap_stride == self->channels * geometry->channel_stride;
    self->run_taps = joins ? width->kernel : 1;
    self->tap_length = self->channels;
    self->run_stride = geometry->channel_stride;
}

static void require(const cpu_engine *engine, const ty_node *node, ty_support *support) {
    support->packing[1] = cpu_weights_packing(engine->kernels, form_of(node),
                                              node->attributes.window.groups, &node->operands[1]);
}

static ty_status run(const cpu_call *call, ty_error *error) {
    (void)error;
    const ty_node *node = call->node;
    conv self;
    self.geometry = cpu_geometry_of(node);
    self.input = cpu_origin(call, 0);
    self.form = form_of(node);
    self.channels = group_channels(node);
    choose_runs(&self);

    cpu_product *product = &self.product;
    cpu_weights_bind(&product->weights, call->engine.kernels, self.form,
                     node->attributes.window.groups, &node->operands[1], call->tensors[1]);
    cpu_sweep_bind(&product->sweep, call->state, call->engine.kernels, node, call->tensors,
                   call->scalars, 1);
    product->rows = product->sweep.rows.size;
    product->batch_rows = 0;
    product->batch_columns = product->weights.columns;
    product->copies_left = self.geometry.dtype != TY_F32 || self.geometry.channel_stride != 1 ||
                           self.channels < CPU_MIN_STRETCH;
    product->stretch = product->copies_left ? product->weights.depth.size : self.channels;
    product->locate = locate;
    product->context = &self;
    cpu_product_run(call, product);
    return TY_OK;
}

static bool accepts(const ty_node *node) {
    return cpu_are_narrow_floats(node, 2);
}

const cpu_operation cpu_conv = {
    .accepts = accepts, .require = require, .prepare = cpu_prepare_program, .run = run};
const cpu_operation cpu_conv_transpose = {
    .accepts = accepts, .require = require, .prepare = cpu_prepare_program, .run = run};
