/* Pools and depthwise convolutions, in vectors across the channels. An item is a stretch of one
   output row, for a block of channels. Input that is not channels-last f32 is brought into that
   form in the workspace, by transposes if it is planar. Bound by memory. */
#include "geometry.h"
#include "weights.h"

#include <stdalign.h>

enum { CHANNELS = 64, MAX_PIXELS = 128, MAX_KERNEL_ROWS = 1024, MAX_STAGED_PIXELS = 4096 };

typedef struct workspace {
    alignas(CPU_CACHE_LINE) char registers[CPU_PROGRAM_BYTES];
    float out[MAX_PIXELS * CHANNELS];
    cpu_window_row rows[MAX_KERNEL_ROWS];
    float weights[MAX_STAGED_PIXELS * CHANNELS];
    float pixels[MAX_STAGED_PIXELS * CHANNELS];
} workspace;

_Static_assert(sizeof(workspace) <= CPU_WORKSPACE_BYTES, "a window's rows fit the workspace");

typedef struct window {
    const cpu_kernels *kernels;
    cpu_geometry geometry;
    const char *input;
    ty_combine kind; /* product, for a convolution */
    cpu_weights weights;
    cpu_sweep sweep;
    int64_t pixels;    /* in a stretch */
    int64_t stretches; /* in a row */
    int64_t blocks;    /* of channels */
} window;

static int64_t kernel_rows(const cpu_geometry *geometry) {
    return geometry->axes[CPU_DEPTH].kernel * geometry->axes[CPU_HEIGHT].kernel;
}

/* The input positions that `count` neighbouring outputs span. */
static int64_t span(const cpu_spatial_axis *axis, int64_t count) {
    return (count - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
}

/* How many of a window's taps along one axis count towards its mean. */
static int64_t counted_taps(const window *self, int axis, int64_t position) {
    const cpu_spatial_axis *along = &self->geometry.axes[axis];
    bool padded = self->kind == TY_COMBINE_MEAN_PADDED;
    int64_t start = position * along->stride - along->pad_begin;
    int64_t end = along->input + (padded ? along->pad_end : 0);
    int64_t first = padded || start >= 0 ? 0 : cpu_divide_up(-start, along->dilation);
    int64_t last = cpu_min(along->kernel, cpu_divide_up(cpu_max(end - start, 0), along->dilation));
    return cpu_max(last - first, 0);
}

static void divide(const window *self, cpu_output_row place, int64_t first,
                   const cpu_window *slide) {
    int64_t rows =
        counted_taps(self, CPU_DEPTH, place.depth) * counted_taps(self, CPU_HEIGHT, place.height);
    for (int64_t index = 0; index < slide->count; index++) {
        float *out = slide->out + index * slide->channels;
        int64_t taps = cpu_max(rows * counted_taps(self, CPU_WIDTH, first + index), 1);
        self->kernels->normalise(out, out, slide->channels, 0, 1 / (float)taps, NULL, NULL);
    }
}

static const float *find_weights(const window *self, int64_t channel, cpu_window *slide,
                                 workspace *space) {
    if (self->weights.packed) {
        slide->weight_stride = self->weights.columns;
        return (const float *)(const void *)self->weights.data + channel;
    }
    slide->weight_stride = slide->channels;
    cpu_weights_gather(&self->weights, channel, slide->channels, space->weights);
    return space->weights;
}

static void find_rows(const window *self, cpu_output_row place, int64_t channel, cpu_window *slide,
                      workspace *space) {
    const cpu_geometry *geometry = &self->geometry;
    const int64_t pixel_stride = geometry->axes[CPU_WIDTH].input_stride;
    const int64_t pixels = slide->end_pixel - slide->first_pixel;
    /* A pool has none, and a weight stride of 0. */
    const float *weights = self->kind == TY_COMBINE_PRODUCT
                               ? find_weights(self, channel, slide, space)
                               : space->weights;
    for (int64_t row = 0; row < kernel_rows(geometry) && pixels > 0; row++) {
        int64_t offset;
        if (!cpu_geometry_input_row(geometry, place, row, &offset)) {
            continue;
        }
        offset += slide->first_pixel * pixel_stride + channel * geometry->channel_stride;
        cpu_block block = {cpu_element(self->input, geometry->dtype, offset),
                           geometry->dtype,
                           pixels,
                           slide->channels,
                           pixel_stride,
                           geometry->channel_stride};
        cpu_rows staged = cpu_stage(self->kernels, block,
                                    space->pixels + slide->row_count * pixels * slide->channels);
        slide->pixel_stride = staged.stride;
        space->rows[slide->row_count++] =
            (cpu_window_row){staged.data, weights + row * slide->kernel * slide->weight_stride};
    }
}

static void run_items(const void *context, int64_t begin, int64_t end, void *memory) {
    const window *self = context;
    const cpu_spatial_axis *width = &self->geometry.axes[CPU_WIDTH];
    const bool mean = self->kind == TY_COMBINE_MEAN || self->kind == TY_COMBINE_MEAN_PADDED;
    workspace *space = memory;
    for (int64_t item = begin; item < end; item++) {
        int64_t channel = item % self->blocks * CHANNELS;
        int64_t first = item / self->blocks % self->stretches * self->pixels;
        int64_t row = item / self->blocks / self->stretches;
        cpu_output_row place = cpu_geometry_row(&self->geometry, row);
        cpu_window slide = {.kind = mean ? TY_COMBINE_SUM : self->kind,
                            .rows = space->rows,
                            .position = first * width->stride - width->pad_begin,
                            .kernel = width->kernel,
                            .stride = width->stride,
                            .dilation = width->dilation,
                            .count = cpu_min(self->pixels, width->output - first),
                            .channels = cpu_min(CHANNELS, self->sweep.columns - channel),
                            .out = space->out};
        slide.first_pixel = cpu_max(slide.position, 0);
        slide.end_pixel = cpu_min(slide.position + span(width, slide.count), width->input);
        find_rows(self, place, channel, &slide, space);
        self->kernels->slide(&slide);
        if (mean) {
            divide(self, place, first, &slide);
        }
        cpu_region region = {row * width->output + first, slide.count, channel, slide.channels};
        cpu_sweep_apply(&self->sweep, region, slide.out, slide.channels, space->registers);
    }
}

static ty_status run(const cpu_call *call, ty_error *error) {
    (void)error;
    const ty_node *node = call->node;
    window self;
    self.kernels = call->engine.kernels;
    self.geometry = cpu_geometry_of(node);
    self.input = cpu_origin(call, 0);
    self.kind = node->op == TY_OP_POOL ? node->attributes.window.kind : TY_COMBINE_PRODUCT;
    if (node->op == TY_OP_CONV) {
        cpu_weights_bind(&self.weights, self.kernels, CPU_FORM_DEPTHWISE, 1, &node->operands[1],
                         call->tensors[1]);
    }
    cpu_sweep_bind(&self.sweep, call->state, self.kernels, node, call->tensors, call->scalars, 1);
    const cpu_spatial_axis *width = &self.geometry.axes[CPU_WIDTH];
    int64_t rows = kernel_rows(&self.geometry);
    int64_t fitting = (MAX_STAGED_PIXELS / rows - span(width, 1)) / width->stride + 1;
    self.pixels = cpu_even_piece(width->output, cpu_min(fitting, MAX_PIXELS));
    self.stretches = cpu_divide_up(width->output, self.pixels);
    self.blocks = cpu_divide_up(self.sweep.columns, CHANNELS);
    int64_t items = self.sweep.rows.size / width->output * self.stretches * self.blocks;
    int64_t work = self.pixels * cpu_min(self.sweep.columns, CHANNELS) * rows * width->kernel;
    cpu_run_ranges(call, items, work / 2, run_items, &self);
    return TY_OK;
}

/* One window must fit the workspace. */
static bool window_fits(const ty_node *node) {
    cpu_geometry geometry = cpu_geometry_of(node);
    int64_t rows = kernel_rows(&geometry);
    return rows <= MAX_KERNEL_ROWS &&
           span(&geometry.axes[CPU_WIDTH], 1) <= MAX_STAGED_PIXELS / rows;
}

static bool pooling_accepts(const ty_node *node) {
    return cpu_accepts_narrow_floats(node) && window_fits(node);
}

const cpu_operation cpu_pooling = {
    .accepts = pooling_accepts, .prepare = cpu_prepare_program, .run = run};

static bool depthwise_accepts(const ty_node *node) {
    int64_t groups = node->attributes.window.groups;
    return cpu_are_narrow_floats(node, 2) && groups == node->operands[0].shape[1] &&
           groups == node->operands[1].shape[0] && window_fits(node);
}

static void depthwise_require(const cpu_engine *engine, const ty_node *node, ty_support *support) {
    support->packing[1] =
        cpu_weights_packing(engine->kernels, CPU_FORM_DEPTHWISE, 1, &node->operands[1]);
}

const cpu_operation cpu_depthwise = {.accepts = depthwise_accepts,
                                     .require = depthwise_require,
                                     .prepare = cpu_prepare_program,
                                     .run = run};
