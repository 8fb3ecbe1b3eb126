/* 3x3 convolution by Winograd's F(4x4, 3x3): 36 products for each square of 16 outputs, in place of
   144. A task is a block of squares by a block of filters. For each chunk of channels it transforms
   its pixels and its filters into the second-level cache, and adds 36 small matrix products to its
   sums. The filters are packed as for a direct convolution and transformed anew in each task: that
   is cheaper than reading four times as many from memory, and takes none. */
#include "geometry.h"
#include "weights.h"

#include <stdalign.h>

enum {
    SIDE = CPU_WINOGRAD_SIDE,
    OUTPUTS = CPU_WINOGRAD_OUTPUTS,
    POINTS = SIDE * SIDE,
    TAPS = 9,
    MAX_SQUARES = 42,
    MIN_SQUARES = 4,
    MAX_CHANNELS = 4096,
    CHUNK = 32,
    FILTERS = CPU_MAX_PANEL,
    /* Neighbouring squares are finished together, so that the epilogue sees longer rows. */
    TOGETHER = 4,
    ROW_FLOATS = TOGETHER * OUTPUTS * FILTERS,
    /* Between the matrices of two points, so that they fall in different cache sets. */
    SKEW = CPU_CACHE_LINE / 4
};

typedef struct workspace {
    alignas(CPU_CACHE_LINE) char registers[CPU_PROGRAM_BYTES];
    float out[OUTPUTS * ROW_FLOATS];
    float taps[TAPS * CHUNK * CPU_MAX_PANEL];
    const float *sources[MAX_SQUARES][POINTS];
    alignas(CPU_CACHE_LINE) float pixels[POINTS * (MAX_SQUARES * CHUNK + SKEW)];
    float filters[POINTS * (CHUNK * CPU_MAX_PANEL + SKEW)];
    float sums[POINTS * (MAX_SQUARES * FILTERS + SKEW)];
} workspace;

_Static_assert(sizeof(workspace) <= CPU_WORKSPACE_BYTES, "the transforms fit the workspace");

typedef struct winograd {
    const cpu_kernels *kernels;
    cpu_geometry geometry;
    const float *input;
    int64_t channels;
    cpu_weights weights;
    cpu_sweep sweep;
    int64_t across; /* squares in a row */
    int64_t down;   /* rows of squares in an image */
    int64_t squares;
    int64_t square_blocks;
    int64_t filter_blocks;
} winograd;

typedef struct task {
    const winograd *shared;
    workspace *space;
    int64_t first_square;
    int64_t squares;
    int64_t first_filter;
    int64_t width;      /* its filters, in whole vectors */
    int64_t sum_stride; /* between points */
} task;

/* The first output of a square. */
typedef struct corner {
    int64_t sample;
    int64_t row;
    int64_t column;
} corner;

static corner corner_of(const winograd *self, int64_t square) {
    int64_t band = square / self->across;
    return (corner){band / self->down, band % self->down * OUTPUTS,
                    square % self->across * OUTPUTS};
}

/* Points at each square's pixels. */
static void locate_squares(const task *self) {
    static const float zeros[MAX_CHANNELS];
    const winograd *shared = self->shared;
    const cpu_spatial_axis height = shared->geometry.axes[CPU_HEIGHT];
    const cpu_spatial_axis width = shared->geometry.axes[CPU_WIDTH];
    for (int64_t square = 0; square < self->squares; square++) {
        corner place = corner_of(shared, self->first_square + square);
        const float *image = shared->input + place.sample * shared->geometry.sample_stride;
        const float **pixels = self->space->sources[square];
        for (int down = 0; down < SIDE; down++) {
            int64_t row = place.row + down - height.pad_begin;
            for (int across = 0; across < SIDE; across++) {
                int64_t column = place.column + across - width.pad_begin;
                bool inside = row >= 0 && row < height.input && column >= 0 && column < width.input;
                *pixels++ = inside ? image + row * height.input_stride + column * width.input_stride
                                   : zeros;
            }
        }
    }
}

static void transform_pixels(const task *self, int64_t channel, int64_t depth) {
    for (int64_t square = 0; square < self->squares; square++) {
        self->shared->kernels->winograd_input(self->space->pixels + square * CHUNK,
                                              self->squares * CHUNK + SKEW,
                                              self->space->sources[square], channel, depth);
    }
}

/* The weights that follow `chunk` in this task, or in the thread's likely next one. */
static cpu_chunk next_chunk(const task *self, cpu_chunk chunk) {
    chunk.first += chunk.depth;
    if (chunk.first == self->shared->channels) {
        chunk.first = 0;
        chunk.column = chunk.column + FILTERS < self->shared->weights.columns
                           ? chunk.column + FILTERS
                           : chunk.column % FILTERS;
    }
    return chunk;
}

static void multiply_panel(const task *self, cpu_chunk chunk) {
    const winograd *shared = self->shared;
    const cpu_kernels *kernels = shared->kernels;
    const cpu_weights *weights = &shared->weights;
    workspace *space = self->space;
    const int64_t width = cpu_panel_width(kernels, weights->columns, chunk.column);
    const int64_t floats = chunk.depth * width;
    const float *taps[TAPS];
    const char *upcoming[TAPS];
    for (int64_t tap = 0; tap < TAPS; tap++) {
        cpu_chunk part = chunk;
        part.first += tap * shared->channels;
        taps[tap] = cpu_weights_fetch(weights, part, space->taps + tap * floats);
        part = next_chunk(self, chunk);
        part.first += tap * shared->channels;
        upcoming[tap] = weights->packed ? cpu_weights_locate(weights, part) : space->registers;
    }
    kernels->winograd_filter(space->filters, floats + SKEW, taps, floats);

    const int64_t tiles = cpu_divide_up(self->squares, CPU_TILE_ROWS);
    const int64_t height = self->squares / tiles;
    const int64_t taller = self->squares % tiles;
    const float *rows[CPU_TILE_ROWS];
    /* Each tap's next weights are prefetched under four of the points. */
    cpu_tile tile = {.vectors = width / kernels->lanes,
                     .taps = 1,
                     .depth = chunk.depth,
                     .left = rows,
                     .left_step = 1,
                     .prefetch_step = cpu_divide_up(CPU_CACHE_LINE, tiles),
                     .partial_stride = self->width,
                     .out_stride = self->width};
    for (int64_t point = 0; point < POINTS; point++) {
        const float *left = space->pixels + point * (self->squares * CHUNK + SKEW);
        tile.right = space->filters + point * (floats + SKEW);
        tile.out = space->sums + point * self->sum_stride + chunk.column - self->first_filter;
        tile.prefetch = upcoming[point / 4] + point % 4 * floats;
        for (int64_t index = 0; index < tiles; index++) {
            tile.rows = height + (index < taller);
            for (int64_t row = 0; row < CPU_TILE_ROWS; row++) {
                rows[row] = left + row * CHUNK;
            }
            tile.partial = chunk.first > 0 ? tile.out : NULL;
            kernels->multiply(&tile);
            left += tile.rows * CHUNK;
            tile.out += tile.rows * self->width;
            tile.prefetch += tile.prefetch_step * (floats / 64);
        }
    }
}

static void finish(const task *self) {
    const winograd *shared = self->shared;
    const int64_t height = shared->geometry.axes[CPU_HEIGHT].output;
    const int64_t width = shared->geometry.axes[CPU_WIDTH].output;
    float *out = self->space->out;
    for (int64_t square = 0; square < self->squares;) {
        corner place = corner_of(shared, self->first_square + square);
        int64_t count = cpu_min(cpu_min(TOGETHER, self->squares - square),
                                shared->across - place.column / OUTPUTS);
        for (int64_t index = 0; index < count; index++, square++) {
            shared->kernels->winograd_output(out + index * OUTPUTS * self->width, ROW_FLOATS,
                                             self->space->sums + square * self->width,
                                             self->sum_stride, self->width);
        }
        for (int64_t row = 0; row < OUTPUTS && place.row + row < height; row++) {
            cpu_region region = {(place.sample * height + place.row + row) * width + place.column,
                                 cpu_min(count * OUTPUTS, width - place.column), self->first_filter,
                                 cpu_min(FILTERS, shared->weights.columns - self->first_filter)};
            cpu_sweep_apply(&shared->sweep, region, out + row * ROW_FLOATS, self->width,
                            self->space->registers);
        }
    }
}

static void run_task(const void *context, int64_t index, void *memory) {
    const winograd *shared = context;
    const int64_t block = index / shared->filter_blocks;
    task self = {.shared = shared,
                 .space = memory,
                 .first_square = shared->squares * block / shared->square_blocks,
                 .first_filter = index % shared->filter_blocks * FILTERS};
    self.squares = shared->squares * (block + 1) / shared->square_blocks - self.first_square;
    self.width = cpu_round_up(cpu_min(FILTERS, shared->weights.columns - self.first_filter),
                              shared->kernels->lanes);
    self.sum_stride = self.squares * self.width + SKEW;
    locate_squares(&self);
    for (int64_t channel = 0; channel < shared->channels; channel += CHUNK) {
        int64_t depth = cpu_min(CHUNK, shared->channels - channel);
        transform_pixels(&self, channel, depth);
        for (int64_t column = 0; column < self.width; column += shared->kernels->panel) {
            multiply_panel(&self, (cpu_chunk){0, self.first_filter + column, channel, depth});
        }
    }
    finish(&self);
}

static int64_t count_squares(const ty_operand *output) {
    return output->shape[0] * cpu_divide_up(output->shape[2], OUTPUTS) *
           cpu_divide_up(output->shape[3], OUTPUTS);
}

/* The time of the slowest thread, in products of one square with one block of filters. A task's
   other transforms add a third, and that of its filters is as much as ten more squares. */
static double slowest_thread(const ty_operand *output, int64_t square_blocks, int64_t threads) {
    const int64_t tasks = square_blocks * cpu_divide_up(output->shape[1], FILTERS);
    const double squares = (double)count_squares(output) / (double)square_blocks;
    return (double)cpu_divide_up(tasks, threads) * (squares * 4 / 3 + 10);
}

/* Tasks are long, so more of them are made only where that shares them out better. */
static int64_t count_square_blocks(const ty_operand *output, int64_t threads) {
    const int64_t squares = count_squares(output);
    const int64_t fewest = cpu_divide_up(squares, MAX_SQUARES);
    int64_t best = fewest;
    for (int64_t blocks = fewest + 1; blocks < fewest + threads && blocks <= squares / MIN_SQUARES;
         blocks++) {
        if (slowest_thread(output, blocks, threads) < slowest_thread(output, best, threads)) {
            best = blocks;
        }
    }
    return best;
}

/* Its time over a direct convolution's. */
static double relative_cost(const ty_operand *output, int64_t square_blocks, int64_t threads) {
    const int64_t pixels = output->shape[0] * output->shape[2] * output->shape[3];
    const double direct = (double)pixels * TAPS * (double)cpu_divide_up(output->shape[1], FILTERS);
    return slowest_thread(output, square_blocks, threads) * (double)threads * POINTS / direct;
}

static bool accepts(const ty_node *node) {
    const ty_window_attributes *window = &node->attributes.window;
    const ty_operand *input = &node->operands[0];
    const ty_operand *filter = &node->operands[1];
    const ty_operand *output = ty_node_output(node, 0);
    bool fits = input->rank == 4 && window->groups == 1 && input->dtype == TY_F32 &&
                cpu_is_narrow_float(filter->dtype) && input->strides[1] == 1 &&
                input->shape[1] % CPU_MAX_LANES == 0 && input->shape[1] <= MAX_CHANNELS;
    for (int axis = 0; fits && axis < 2; axis++) {
        fits = filter->shape[2 + axis] == 3 && window->stride[axis] == 1 &&
               window->dilation[axis] == 1;
    }
    if (!fits || input->shape[1] < 2 * CPU_MAX_LANES || output->shape[1] < 2 * CPU_MAX_LANES) {
        return false;
    }
    return relative_cost(output, 1, 1) < 1;
}

static void require(const cpu_engine *engine, const ty_node *node, ty_support *support) {
    support->packing[1] =
        cpu_weights_packing(engine->kernels, CPU_FORM_TAPS_OUTER, 1, &node->operands[1]);
    const ty_operand *output = ty_node_output(node, 0);
    const int64_t blocks = count_square_blocks(output, engine->threads);
    support->seconds = cpu_predict(engine, node, relative_cost(output, blocks, engine->threads));
}

static ty_status run(const cpu_call *call, ty_error *error) {
    (void)error;
    const ty_node *node = call->node;
    const ty_operand *output = ty_node_output(node, 0);
    winograd self;
    self.kernels = call->engine.kernels;
    self.geometry = cpu_geometry_of(node);
    self.input = (const float *)(const void *)cpu_origin(call, 0);
    self.channels = node->operands[0].shape[1];
    cpu_weights_bind(&self.weights, self.kernels, CPU_FORM_TAPS_OUTER, 1, &node->operands[1],
                     call->tensors[1]);
    cpu_sweep_bind(&self.sweep, call->state, self.kernels, node, call->tensors, call->scalars, 1);
    self.down = cpu_divide_up(output->shape[2], OUTPUTS);
    self.across = cpu_divide_up(output->shape[3], OUTPUTS);
    self.squares = count_squares(output);
    self.filter_blocks = cpu_divide_up(output->shape[1], FILTERS);
    self.square_blocks = count_square_blocks(output, call->engine.threads);
    cpu_run_tasks(call, self.square_blocks * self.filter_blocks, run_task, &self);
    return TY_OK;
}

const cpu_operation cpu_winograd = {
    .accepts = accepts, .require = require, .prepare = cpu_prepare_program, .run = run};
