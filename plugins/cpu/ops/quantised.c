/* Matrix products with block-quantised weights. The left operand is first rounded, into the
   scratch, in the order in which a kernel reads it. A task is then a block of rows by a few panels.
   It goes through the depth in chunks and in a chunk through the panels, so that its sums and the
   left chunk stay in the second-level cache, and it ends with the epilogue.

   For two bytes of precision, a row becomes two lines: itself, and the error of its rounding.

   Products of bf16 also come here where AMX takes them, since it wants the same order. */
#include "weights.h"

#include <stdalign.h>
#include <string.h>

enum {
    /* Up to here, unpacking the weights for each row is quicker than storing them unpacked. */
    MAX_SINGLE_ROWS = 3,
    /* From here up, AMX repays converting the weights to bf16. */
    MIN_AMX_ROWS = 2 * CPU_AMX_ROWS,
    MAX_BLOCK_ROWS = 512,
    MAX_CHUNK = 8192,
    TASKS_PER_THREAD = 8,
    /* Multiply-adds below which a task is not worth handing to another thread. */
    MIN_TASK_WORK = 1 << 17,
    /* Fewer rows than this do not repay unpacking the weights once more. */
    MIN_BLOCK_ROWS = 64
};

typedef struct workspace {
    alignas(CPU_CACHE_LINE) char registers[CPU_PROGRAM_BYTES];
    alignas(CPU_CACHE_LINE) float buffer[CPU_BLOCKS_BUFFER];
    float sums[MAX_BLOCK_ROWS * CPU_SUMS_STRIDE];
    char blocks[MAX_CHUNK / 32 * 34 * CPU_MAX_PANEL]; /* of weights that were not packed */
} workspace;

_Static_assert(sizeof(workspace) <= CPU_WORKSPACE_BYTES, "a product's sums fit the workspace");

/* A kernel, and how it wants its left operand. */
typedef struct method {
    cpu_round_function *round;
    cpu_blocks_function *multiply;
    int64_t tile_rows;
    int64_t block_rows; /* at most */
    int64_t chunk;
    int64_t group_length;
    int64_t group_words;
} method;

/* More rows never choose a method that takes less scratch. */
static method choose_method(const cpu_engine *engine, ty_dtype dtype, int64_t rows) {
    const cpu_kernels *kernels = engine->kernels;
    if (dtype == TY_BF16 ||
        (kernels->multiply_amx && engine->activation_bytes == 1 && rows >= MIN_AMX_ROWS)) {
        return (method){.round = kernels->round_bf16,
                        .multiply = kernels->multiply_amx,
                        .tile_rows = CPU_AMX_ROWS,
                        .block_rows = MAX_BLOCK_ROWS,
                        .chunk = CPU_EXPANDED_DEPTH,
                        .group_length = CPU_AMX_DEPTH,
                        .group_words = CPU_AMX_DEPTH / 2};
    }
    const int64_t length = cpu_format_of(dtype).group_length;
    const bool single = rows <= MAX_SINGLE_ROWS;
    return (method){.round = kernels->round_groups,
                    .multiply = single ? kernels->multiply_row : kernels->multiply_groups,
                    .tile_rows = single ? 1 : CPU_TILE_ROWS,
                    .block_rows = MAX_BLOCK_ROWS / 2 + CPU_TILE_ROWS,
                    .chunk = single ? MAX_CHUNK : CPU_EXPANDED_DEPTH / 2,
                    .group_length = length,
                    .group_words = CPU_GROUP_HEADER + length / 4};
}

typedef struct product {
    cpu_weights weights;
    method how;
    cpu_walk left_rows; /* of all batches */
    int64_t terms;      /* lines for each row */
    int64_t rows;       /* in a batch */
    int64_t tiles;      /* of lines, likewise */

    const cpu_call *call;
    cpu_sweep sweep;
    int64_t panels;
    int64_t row_blocks;
    int64_t column_blocks;
} product;

static void measure(product *self, const cpu_engine *engine, const ty_node *node,
                    const void *weights) {
    const ty_operand *left = &node->operands[0];
    cpu_weights_bind(&self->weights, engine->kernels, CPU_FORM_MATRIX, 1, &node->operands[1],
                     weights);
    cpu_walk_init(&self->left_rows, 1);
    cpu_walk_add_operands(&self->left_rows, &left, cpu_axes(left->rank - 1));
    self->rows = self->left_rows.size / self->weights.batches.size;
    self->terms = self->weights.quantised ? engine->activation_bytes : 1;
    self->how = choose_method(engine, self->weights.dtype, self->rows * self->terms);
    self->tiles = cpu_divide_up(self->rows * self->terms, self->how.tile_rows);
}

/* In words, in a rounded operand that is [batch][chunk][tile][group][row of the tile]. */
static int64_t tile_offset(const product *self, cpu_chunk chunk, int64_t tile) {
    const int64_t elements =
        (chunk.batch * self->weights.depth.size + chunk.first) * self->tiles + tile * chunk.depth;
    return elements / self->how.group_length * self->how.group_words * self->how.tile_rows;
}

static int64_t chunk_depth(const product *self, int64_t first) {
    return cpu_min(self->how.chunk, self->weights.depth.size - first);
}

static float *line_groups(const product *self, cpu_chunk chunk, int64_t line) {
    return (float *)self->call->scratch + tile_offset(self, chunk, line / self->how.tile_rows) +
           line % self->how.tile_rows * self->how.group_words;
}

/* What rounding to int8 groups lost of a row. `out` may be `row`. */
static void find_errors(const method *how, float *out, const float *groups, const float *row,
                        int64_t count) {
    enum { RUN = 16 }; /* divides every group, and is what the compiler turns into vectors */
    for (int64_t first = 0; first < count; first += how->group_length) {
        const int8_t *bytes = (const int8_t *)(groups + CPU_GROUP_HEADER);
        for (int64_t run = 0; run < how->group_length; run += RUN) {
            float errors[RUN];
            for (int index = 0; index < RUN; index++) {
                errors[index] =
                    row[first + run + index] - groups[CPU_GROUP_SCALE] * (float)bytes[run + index];
            }
            memcpy(out + first + run, errors, sizeof errors);
        }
        groups += how->tile_rows * how->group_words;
    }
}

/* The last row also fills what is left of its tile. */
static void round_rows(const void *context, int64_t begin, int64_t end, void *buffer) {
    const product *self = context;
    const method *how = &self->how;
    const ty_operand *left = &self->call->node->operands[0];
    const int64_t padded = self->tiles * how->tile_rows / self->terms;
    const int64_t stride = how->tile_rows * how->group_words;
    const ty_dtype dtype = self->weights.dtype;
    for (int64_t index = begin; index < end; index++) {
        const int64_t row = index % padded;
        cpu_chunk chunk = {.batch = index / padded};
        int64_t offset;
        cpu_walk_locate(&self->left_rows, chunk.batch * self->rows + cpu_min(row, self->rows - 1),
                        &offset);
        for (; chunk.first < self->weights.depth.size; chunk.first += chunk.depth) {
            chunk.depth = chunk_depth(self, chunk.first);
            cpu_block block = {.dtype = left->dtype,
                               .rows = 1,
                               .columns = chunk.depth,
                               .column_stride = left->strides[left->rank - 1]};
            block.data = cpu_element(cpu_origin(self->call, 0), left->dtype,
                                     offset + chunk.first * block.column_stride);
            const float *values = cpu_stage(self->weights.kernels, block, buffer).data;
            float *groups = line_groups(self, chunk, row * self->terms);
            how->round(groups, stride, values, chunk.depth, dtype);
            if (self->terms == 2) {
                find_errors(how, buffer, groups, values, chunk.depth);
                how->round(line_groups(self, chunk, 2 * row + 1), stride, buffer, chunk.depth,
                           dtype);
            }
        }
    }
}

static void run_task(const void *context, int64_t index, void *memory) {
    const product *self = context;
    const cpu_weights *weights = &self->weights;
    const int64_t panel = weights->kernels->panel;
    workspace *space = memory;
    const int64_t column_block = index % self->column_blocks;
    const int64_t row_block = index / self->column_blocks % self->row_blocks;
    const int64_t begin = self->panels * column_block / self->column_blocks * panel;
    const int64_t end = self->panels * (column_block + 1) / self->column_blocks * panel;
    const int64_t tile = self->tiles * row_block / self->row_blocks;
    const int64_t line = tile * self->how.tile_rows;
    const int64_t end_line = self->tiles * (row_block + 1) / self->row_blocks * self->how.tile_rows;
    for (int64_t cleared = 0; cleared < end_line - line; cleared++) {
        memset(space->sums + cleared * CPU_SUMS_STRIDE, 0, (size_t)(end - begin) * sizeof(float));
    }
    cpu_blocks blocks = {.dtype = weights->dtype,
                         .fused_dots = weights->kernels->fused_dots,
                         .rows = cpu_min(end_line, self->rows * self->terms) - line,
                         .buffer = space->buffer};
    cpu_chunk chunk = {.batch = index / self->column_blocks / self->row_blocks};
    for (; chunk.first < weights->depth.size; chunk.first += chunk.depth) {
        chunk.depth = chunk_depth(self, chunk.first);
        blocks.depth = chunk.depth;
        blocks.left = (const float *)self->call->scratch + tile_offset(self, chunk, tile);
        for (chunk.column = begin; chunk.column < end; chunk.column += panel) {
            blocks.width = cpu_weights_width(weights, chunk.column);
            blocks.right = cpu_weights_blocks(weights, chunk, space->blocks);
            blocks.upcoming = weights->packed
                                  ? cpu_weights_upcoming(weights, chunk, panel, begin, end)
                                  : blocks.right;
            blocks.sums = space->sums + (chunk.column - begin);
            self->how.multiply(&blocks);
        }
    }
    const cpu_region region = {chunk.batch * self->rows + line / self->terms,
                               blocks.rows / self->terms, begin,
                               cpu_min(end, weights->columns) - begin};
    for (int64_t row = 0; self->terms == 2 && row < region.rows; row++) {
        float *sums = space->sums + 2 * row * CPU_SUMS_STRIDE;
        const cpu_lanes both[] = {{sums, -1}, {sums + CPU_SUMS_STRIDE, -1}};
        weights->kernels->map(TY_EXPR_ADD, sums, both, region.columns);
    }
    cpu_sweep_apply(&self->sweep, region, space->sums, self->terms * CPU_SUMS_STRIDE,
                    space->registers);
}

/* A cut across the columns only reads the left operand again, so it comes first. */
static void choose_blocks(product *self, int64_t threads) {
    const cpu_weights *weights = &self->weights;
    const int64_t batches = weights->batches.size;
    const int64_t elements = weights->columns * weights->depth.size;
    self->panels = cpu_divide_up(weights->columns, weights->kernels->panel);
    self->row_blocks = cpu_divide_up(self->tiles, self->how.block_rows / self->how.tile_rows);
    /* With single rows reading weights is all the work, so cuts cost nothing. */
    int64_t wanted = cpu_min(elements, INT64_MAX / self->rows) * self->rows / MIN_TASK_WORK;
    if (self->how.tile_rows > 1) {
        wanted =
            cpu_min(wanted, cpu_divide_up(threads > 1 ? threads * TASKS_PER_THREAD : 1, batches));
    }
    self->column_blocks = cpu_clamp(
        cpu_divide_up(wanted, self->row_blocks),
        cpu_divide_up(self->panels, CPU_SUMS_COLUMNS / weights->kernels->panel), self->panels);
    const int64_t for_threads = cpu_divide_up(cpu_min(wanted, 2 * threads), self->column_blocks);
    self->row_blocks = cpu_max(self->row_blocks, cpu_min(for_threads, self->rows / MIN_BLOCK_ROWS));
}

bool cpu_suits_amx(const cpu_engine *engine, const ty_node *node) {
    const ty_operand *left = &node->operands[0];
    const int64_t depth = left->shape[left->rank - 1];
    return engine->kernels->multiply_amx && left->dtype == TY_BF16 &&
           node->operands[1].dtype == TY_BF16 && depth % CPU_AMX_DEPTH == 0 &&
           ty_operand_elements(left) / depth >= MIN_AMX_ROWS;
}

static bool accepts(const ty_node *node) {
    return cpu_are_narrow_floats(node, 1) && ty_dtype_is_quantised(node->operands[1].dtype);
}

/* The time of a line's multiply-add over an f32 product's. */
static double relative_cost(const product *self) {
    const cpu_kernels *kernels = self->weights.kernels;
    const bool nibbles = self->weights.dtype == TY_Q4_0 || self->weights.dtype == TY_Q4_K;
    if (self->how.multiply == kernels->multiply_amx) {
        return 0.25;
    }
    const double paired = (nibbles ? 0.45 : 0.75) * (kernels->lanes > CPU_MIN_LANES ? 1 : 1.5);
    /* A single row also bears all the unpacking. */
    return (kernels->fused_dots ? 0.4 : paired) * (self->how.tile_rows == 1 ? 1.8 : 1);
}

static void require(const cpu_engine *engine, const ty_node *node, ty_support *support) {
    support->packing[1] =
        cpu_weights_packing(engine->kernels, CPU_FORM_MATRIX, 1, &node->operands[1]);
    product self;
    measure(&self, engine, node, NULL);
    const int64_t words = tile_offset(&self, (cpu_chunk){.batch = self.weights.batches.size}, 0);
    support->scratch_bytes = (uint64_t)words * sizeof(float);
    support->seconds = cpu_predict(engine, node, (double)self.terms * relative_cost(&self));
}

static ty_status run(const cpu_call *call, ty_error *error) {
    (void)error;
    product self;
    measure(&self, &call->engine, call->node, call->tensors[1]);
    self.call = call;
    cpu_sweep_bind(&self.sweep, call->state, call->engine.kernels, call->node, call->tensors,
                   call->scalars, call->node->operands[0].rank - 1);
    choose_blocks(&self, call->engine.threads);
    const int64_t batches = self.weights.batches.size;
    cpu_run_ranges(call, batches * self.tiles * self.how.tile_rows / self.terms,
                   2 * self.weights.depth.size, round_rows, &self);
    cpu_run_tasks(call, batches * self.row_blocks * self.column_blocks, run_task, &self);
    return TY_OK;
}

const cpu_operation cpu_quantised_matmul = {
    .accepts = accepts, .require = require, .prepare = cpu_prepare_program, .run = run};
