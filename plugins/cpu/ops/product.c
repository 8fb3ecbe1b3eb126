/* A task is a block of rows by a few strips of columns, a strip being one panel or several narrow
   ones. It goes through the depth in chunks; in a chunk through the strips; and in a strip through
   tiles of rows. So the left block and the strip's chunk stay in the second-level cache, while the
   next chunk of weights is prefetched from memory under the arithmetic. The epilogue follows each
   tile's last chunk at once. */
#include "product.h"

#include <math.h>
#include <stdalign.h>

enum {
    MAX_BLOCK_COLUMNS = 512,
    MIN_BLOCK_ROWS = 4 * CPU_TILE_ROWS,
    /* From here up, a block's arithmetic hides the time that its weights take to arrive. */
    AMPLE_BLOCK_ROWS = 8 * CPU_TILE_ROWS,
    TASKS_PER_THREAD = 6,
    /* Where cuts cost nothing, so that threads finish closer together. */
    SMALL_TASKS_PER_THREAD = 24,
    CACHED_LEFT_FLOATS = 160 << 10,
    /* Multiply-adds below which a task is not worth handing to another thread. */
    MIN_TASK_WORK = 1 << 17,
    /* With few rows, converted weights should not leave the first-level cache. */
    FEW_ROWS = 2 * CPU_TILE_ROWS,
    SHORT_CHUNK = 64
};

typedef struct workspace {
    alignas(CPU_CACHE_LINE) char registers[CPU_PROGRAM_BYTES];
    float tile[CPU_TILE_ROWS * CPU_MAX_PANEL];
    const float *pointers[CPU_MAX_CHUNK / CPU_MIN_STRETCH * CPU_MAX_BLOCK_ROWS];
    const float *wanted[CPU_TILE_ROWS * (CPU_MAX_CHUNK + (CPU_MAX_ADDENDS + 1) * CPU_MAX_PANEL) /
                        CPU_MIN_LANES];
    alignas(CPU_CACHE_LINE) float right[CPU_MAX_CHUNK * CPU_MAX_PANEL];
    float partial[CPU_MAX_BLOCK_ROWS * MAX_BLOCK_COLUMNS];
    float left[CPU_MAX_BLOCK_ROWS * CPU_MAX_CHUNK];
} workspace;

_Static_assert(sizeof(workspace) <= CPU_WORKSPACE_BYTES, "a product's tiles fit the workspace");

typedef struct blocking {
    const cpu_product *product;
    int64_t row_blocks;
    int64_t column_blocks;
    int64_t strip; /* its columns */
    int64_t strips;
    int64_t chunk;
    int64_t line_bytes; /* of 64 weights, for which a tile prefetches once */
    bool left_stays;    /* in the cache, from one task of a block of rows to the next */
} blocking;

void cpu_left_use_buffer(cpu_left *left) {
    for (int64_t row = 0; row < left->rows; row++) {
        left->pointers[row] = left->buffer + row * left->depth;
    }
}

/* A chunk of a strip, on its way through the tiles of a block. */
typedef struct cursor {
    const blocking *blocks;
    workspace *space;
    cpu_tile tile;
    cpu_region region; /* of the tile's result */
    const float **wanted_end;
} cursor;

/* Asks for the tile's part of a matrix. */
static void want_rows(cursor *self, const float *data, int64_t stride) {
    const int64_t panel = self->blocks->product->sweep.kernels->panel;
    for (int64_t column = 0; column < self->region.columns && stride != 0; column += panel) {
        for (int64_t row = 0; row < self->tile.rows; row++) {
            *self->wanted_end++ = data + row * stride + column;
        }
    }
}

static void multiply(cursor *self) {
    self->tile.wanted_end = self->wanted_end;
    self->blocks->product->sweep.kernels->multiply(&self->tile);
}

/* Multiplies a tile's last chunk, and applies the epilogue. */
static void finish_tile(cursor *self) {
    const cpu_sweep *sweep = &self->blocks->product->sweep;
    const cpu_region *region = &self->region;
    cpu_tile *tile = &self->tile;
    float *result = self->space->tile;
    int64_t offsets[CPU_WALK_WIDTH];
    if (!sweep->is_simple || region->columns != tile->partial_stride ||
        cpu_walk_locate(&sweep->rows, region->row, offsets) < region->rows) {
        tile->addend_count = 0;
        tile->clamp = false;
        tile->out = result;
        tile->out_stride = tile->partial_stride;
        multiply(self);
        cpu_sweep_apply(sweep, *region, result, tile->out_stride, self->space->registers);
        return;
    }
    cpu_sweep_aim(sweep, offsets, region->column, tile);
    for (uint32_t index = 0; index < tile->addend_count; index++) {
        want_rows(self, tile->addends[index], tile->addend_strides[index]);
    }
    want_rows(self, tile->out, tile->out_stride);
    ty_opcode activation = sweep->program->simple.activation;
    if (activation == 0) {
        multiply(self);
        return;
    }
    cpu_block target = {tile->out, TY_F32, region->rows, region->columns, tile->out_stride, 1};
    tile->out = result;
    tile->out_stride = region->columns;
    multiply(self);
    sweep->kernels->map(activation, result, &(cpu_lanes){result, -1},
                        region->rows * region->columns);
    sweep->kernels->store(&target, result, region->columns);
}

/* The left rows of the tile that starts at `row`. */
static void want_left(cursor *self, const cpu_left *left, int64_t row) {
    const int64_t end = cpu_min(row + CPU_TILE_ROWS, left->rows);
    for (int64_t first = 0; first < left->depth;
         first += self->blocks->product->sweep.kernels->panel) {
        for (int64_t index = row; index < end; index++) {
            *self->wanted_end++ = left->pointers[index] + first;
        }
    }
}

/* Where a task is in its work. */
typedef struct position {
    cpu_left left;
    int64_t begin; /* of its columns */
    int64_t end;
    cpu_chunk chunk;
    int64_t width; /* of the strip in hand */
} position;

/* Gives the tile its right operand, and `tiles` of them the next to prefetch. */
static void fetch_strip(cursor *self, const position *at, int64_t tiles) {
    const cpu_weights *weights = &self->blocks->product->weights;
    const int64_t panel = weights->kernels->panel;
    cpu_tile *tile = &self->tile;
    tile->right = cpu_weights_fetch(weights, at->chunk, self->space->right);
    cpu_chunk chunk = at->chunk;
    for (int64_t index = 1; index * panel < at->width; index++) {
        chunk.column += panel;
        const float *right =
            cpu_weights_fetch(weights, chunk, self->space->right + index * panel * chunk.depth);
        tile->right_panel_stride = (right - tile->right) / index;
    }
    tile->prefetch = (const char *)self->space->tile;
    if (weights->packed) {
        tile->prefetch = cpu_weights_upcoming(weights, at->chunk, at->width, at->begin, at->end);
        tile->prefetch_step =
            cpu_min(cpu_divide_up(self->blocks->line_bytes, tiles), CPU_CACHE_LINE);
        tile->prefetch_panel_stride = self->blocks->line_bytes * panel * weights->depth.size / 64;
    }
}

/* One chunk of one strip, for all of a block's rows. */
static void run_strip(const blocking *blocks, const position *at, workspace *space) {
    const cpu_product *product = blocks->product;
    const cpu_weights *weights = &product->weights;
    const cpu_left *left = &at->left;
    const cpu_chunk chunk = at->chunk;
    const int64_t tiles = cpu_divide_up(left->rows, CPU_TILE_ROWS);
    const bool left_is_cold = chunk.column == (blocks->left_stays ? 0 : at->begin) &&
                              left->taps == 1 && left->step == 1 && !product->copies_left;
    cursor self = {
        .blocks = blocks,
        .space = space,
        .tile = {.vectors = cpu_panel_vectors(weights->kernels, at->width),
                 .taps = left->taps,
                 .depth = chunk.depth / left->taps,
                 .tap_stride = left->rows,
                 .left_step = left->step,
                 .wanted = space->wanted,
                 .partial_stride = at->width,
                 .out_stride = at->width},
        .region = {.row = chunk.batch * product->batch_rows + left->row,
                   .column = chunk.batch * product->batch_columns + chunk.column,
                   .columns = cpu_min(at->width, weights->columns - chunk.column)},
    };
    fetch_strip(&self, at, tiles);
    cpu_tile *tile = &self.tile;
    float *partial = space->partial + (chunk.column - at->begin) * left->rows;
    const int64_t prefetches = chunk.depth * cpu_min(at->width, weights->kernels->panel) / 64;
    /* Tiles share the rows evenly, since one with very few would be slow. */
    const int64_t height = left->rows / tiles;
    const int64_t taller = left->rows - height * tiles;
    int64_t row = 0;
    for (int64_t index = 0; index < tiles; index++) {
        tile->rows = height + (index < taller);
        tile->left = left->pointers + row;
        tile->out = partial + row * at->width;
        tile->partial = chunk.first > 0 ? tile->out : NULL;
        self.region.rows = tile->rows;
        self.wanted_end = space->wanted;
        row += tile->rows;
        if (left_is_cold) {
            want_left(&self, left, row);
        }
        if (chunk.first + chunk.depth == weights->depth.size) {
            finish_tile(&self);
        } else {
            multiply(&self);
        }
        tile->prefetch += tile->prefetch_step * prefetches;
        self.region.row += tile->rows;
    }
}

static int64_t chunk_depth(const blocking *self, int64_t first) {
    int64_t stretch = self->product->stretch;
    int64_t end = self->product->weights.depth.size;
    if (self->chunk < stretch) {
        end = (first / stretch + 1) * stretch;
    }
    return cpu_min(self->chunk, end - first);
}

/* A last, partial panel is a strip of its own. */
static int64_t strip_width(const blocking *self, int64_t column) {
    const cpu_weights *weights = &self->product->weights;
    int64_t whole = (weights->columns - column) & -weights->kernels->panel;
    return whole > 0 ? cpu_min(whole, self->strip) : cpu_weights_width(weights, column);
}

static void run_task(const void *context, int64_t index, void *memory) {
    const blocking *self = context;
    const cpu_product *product = self->product;
    workspace *space = memory;
    int64_t column_block = index % self->column_blocks;
    int64_t row_block = index / self->column_blocks % self->row_blocks;
    position at = {.left = {.batch = index / self->column_blocks / self->row_blocks,
                            .row = product->rows * row_block / self->row_blocks,
                            .buffer = space->left,
                            .pointers = space->pointers},
                   .begin = self->strips * column_block / self->column_blocks * self->strip,
                   .end = self->strips * (column_block + 1) / self->column_blocks * self->strip};
    at.end = cpu_min(at.end, product->weights.columns);
    cpu_left *left = &at.left;
    left->rows = product->rows * (row_block + 1) / self->row_blocks - left->row;
    for (; left->first < product->weights.depth.size; left->first += left->depth) {
        left->depth = chunk_depth(self, left->first);
        left->taps = 1;
        left->step = 1;
        product->locate(product->context, left);
        at.chunk = (cpu_chunk){left->batch, at.begin, left->first, left->depth};
        for (; at.chunk.column < at.end; at.chunk.column += at.width) {
            at.width = strip_width(self, at.chunk.column);
            run_strip(self, &at, space);
        }
    }
}

static int64_t choose_chunk(const cpu_product *product) {
    const cpu_weights *weights = &product->weights;
    bool converts = !weights->packed || weights->dtype != TY_F32;
    int64_t limit = converts && product->rows <= FEW_ROWS ? SHORT_CHUNK : CPU_MAX_CHUNK;
    if (product->stretch > limit) {
        return cpu_round_up(cpu_even_piece(product->stretch, limit), CPU_MIN_STRETCH);
    }
    int64_t stretches = weights->depth.size / product->stretch;
    return cpu_even_piece(stretches, limit / product->stretch) * product->stretch;
}

static int64_t count_tasks(const blocking *self) {
    return self->product->weights.batches.size * self->row_blocks * self->column_blocks;
}

/* A cut across the columns reads the left operand again, and one across the rows the weights. */
static bool cut(blocking *self, int64_t min_rows) {
    const cpu_product *product = self->product;
    int64_t rows = product->rows / self->row_blocks;
    int64_t columns = product->weights.columns / self->column_blocks;
    bool can_cut_rows = product->rows / (self->row_blocks + 1) >= min_rows;
    bool prefers_rows = product->copies_left || rows > 3 * columns;
    if (self->column_blocks < self->strips && !(can_cut_rows && prefers_rows)) {
        self->column_blocks++;
        return true;
    }
    self->row_blocks += can_cut_rows;
    return can_cut_rows;
}

/* Starts from the largest blocks that the workspace holds, and cuts until every thread has several,
   and if they are few the same number. */
static void choose_blocks(blocking *self, int64_t threads) {
    const cpu_product *product = self->product;
    const cpu_weights *weights = &product->weights;
    /* A shallow product is bound by its output, which wants long rows. */
    const bool shallow = weights->depth.size < CPU_MAX_CHUNK / 2;
    const bool wide = shallow && product->rows > FEW_ROWS;
    self->strip = wide ? CPU_MAX_PANEL : weights->kernels->panel;
    self->strips = cpu_divide_up(weights->columns, self->strip);
    self->row_blocks = cpu_divide_up(product->rows, CPU_MAX_BLOCK_ROWS);
    self->column_blocks = cpu_divide_up(self->strips, MAX_BLOCK_COLUMNS / self->strip);
    const int64_t elements = weights->columns * weights->depth.size;
    if (product->rows <= CPU_TILE_ROWS && !product->copies_left) {
        /* Reading weights is all the work, and a panel at a time reads them in order. */
        self->column_blocks =
            cpu_clamp(elements / MIN_TASK_WORK, self->column_blocks, self->strips);
    }
    double work =
        (double)(weights->batches.size * cpu_max(product->rows, CPU_TILE_ROWS)) * (double)elements;
    int64_t most = (int64_t)fmin(work / MIN_TASK_WORK, (double)threads * SMALL_TASKS_PER_THREAD);
    most = threads > 1 ? most : 0;
    bool more = true;
    while (more && count_tasks(self) < most) {
        int64_t each = count_tasks(self) / threads;
        bool uneven = count_tasks(self) % threads != 0 && each < 2 * TASKS_PER_THREAD;
        more = (each < TASKS_PER_THREAD || uneven) &&
               cut(self, each < 2 || uneven ? MIN_BLOCK_ROWS : AMPLE_BLOCK_ROWS);
    }
    int64_t rows = product->rows / self->row_blocks;
    self->left_stays = !product->copies_left && rows * weights->depth.size <= CACHED_LEFT_FLOATS;
    if (self->left_stays && !shallow) {
        int64_t blocks = most / (weights->batches.size * self->row_blocks);
        self->column_blocks = cpu_clamp(blocks, self->column_blocks, self->strips);
    }
}

void cpu_product_run(const cpu_call *call, const cpu_product *product) {
    blocking self = {.product = product,
                     .chunk = choose_chunk(product),
                     .line_bytes = cpu_divide_up(ty_dtype_bytes(product->weights.dtype, 256), 4)};
    choose_blocks(&self, call->engine.threads);
    cpu_run_tasks(call, count_tasks(&self), run_task, &self);
}
