/* Fused attention. A task is a block of the queries that share one group of keys. It goes through
   the keys in blocks, packing each into panels once; then, a register tile of queries at a time, it
   finds the scores, updates a running softmax and adds the weighted values. Scores never leave the
   first-level cache. Bound by arithmetic, or with few queries by reading the keys and values. Where
   few queries would leave threads idle, tasks take parts of the keys, and are merged afterwards. */
#include "weights.h"

#include <math.h>
#include <stdalign.h>
#include <string.h>

enum { QUERY, KEY, VALUE, MASK };
enum { BATCH, HEAD, POSITION, FEATURE };
enum {
    UPCOMING = 4,
    MAX_QUERIES = 256,
    MAX_KEYS = 256,
    MAX_FEATURES = 2048,
    BLOCK_FLOATS = MAX_FEATURES * CPU_MAX_PANEL,
    MIN_QUERIES = 4 * CPU_TILE_ROWS,
    MIN_PART_KEYS = 128,
    STATE_FLOATS = sizeof(cpu_softmax_state) / sizeof(float)
};

typedef struct workspace {
    alignas(CPU_CACHE_LINE) float scores[CPU_TILE_ROWS][MAX_KEYS];
    float masks[CPU_TILE_ROWS][MAX_KEYS];
    cpu_softmax_state states[MAX_QUERIES];
    const float *wanted[UPCOMING * CPU_TILE_ROWS];
    alignas(CPU_CACHE_LINE) float queries[BLOCK_FLOATS];
    float sums[BLOCK_FLOATS];
    float keys[BLOCK_FLOATS];
    float values[BLOCK_FLOATS];
} workspace;

_Static_assert(sizeof(workspace) <= CPU_WORKSPACE_BYTES, "attention's blocks fit the workspace");

typedef struct attention {
    const cpu_call *call;
    const cpu_kernels *kernels;
    const ty_operand *operands;
    int64_t groups;
    int64_t group_heads;
    int64_t positions; /* of the queries */
    int64_t keys;
    int64_t features;
    int64_t value_features;
    int64_t sum_stride; /* value_features, in whole vectors */
    int64_t key_block;
    int64_t query_blocks; /* in a group */
    int64_t key_parts;
} attention;

/* Queries are numbered through the heads of their group. */
typedef struct task {
    const attention *shared;
    workspace *space;
    int64_t batch;
    int64_t group;
    int64_t first_query;
    int64_t queries;
    int64_t begin_key; /* of its part */
    int64_t first_key; /* of the block in hand */
    int64_t keys;
    cpu_block upcoming[UPCOMING];
} task;

/* `rows` positions of one head of an operand, from `column`. */
static cpu_block slice(const task *self, uint32_t index, int64_t head, int64_t position,
                       int64_t rows, int64_t column, int64_t columns) {
    const ty_operand *operand = &self->shared->operands[index];
    const int64_t *strides = operand->strides;
    int64_t offset = operand->offset + self->batch * strides[BATCH] + head * strides[HEAD] +
                     position * strides[POSITION] + column * strides[FEATURE];
    return (cpu_block){cpu_element(self->shared->call->tensors[index], operand->dtype, offset),
                       operand->dtype,
                       rows,
                       columns,
                       strides[POSITION],
                       strides[FEATURE]};
}

/* The task's queries from `query` to the end of their head, in an operand with a row for each. */
static cpu_block query_slice(const task *self, uint32_t index, int64_t query, int64_t column,
                             int64_t columns) {
    const attention *shared = self->shared;
    int64_t head = (self->first_query + query) / shared->positions;
    int64_t position = (self->first_query + query) % shared->positions;
    return slice(self, index, self->group * shared->group_heads + head, position,
                 cpu_min(shared->positions - position, self->queries - query), column, columns);
}

/* How many keys, from the very first, a query sees. */
static int64_t visible_keys(const task *self, int64_t query) {
    const attention *shared = self->shared;
    const ty_attention_attributes *attributes = &shared->call->node->attributes.attention;
    if (!attributes->causal) {
        return shared->keys;
    }
    int64_t position = (self->first_query + query) % shared->positions;
    int64_t reach = shared->keys + shared->positions;
    int64_t offset = cpu_clamp(attributes->causal_offset, -reach, reach);
    return cpu_clamp(position + shared->keys - shared->positions + offset + 1, 0, shared->keys);
}

/* With one tile of queries, nothing else would hide the wait for the next block. */
static void prefetch_next_block(const task *self, uint32_t index) {
    const attention *shared = self->shared;
    const int64_t first = self->first_key + self->keys;
    const cpu_block block =
        slice(self, index, self->group, first, cpu_min(self->keys, shared->keys - first), 0,
              shared->operands[index].shape[FEATURE]);
    if (self->queries > CPU_TILE_ROWS || block.column_stride != 1) {
        return;
    }
    const int64_t size = block.dtype == TY_F32 ? 4 : 2;
    for (int64_t row = 0; row < block.rows; row++) {
        for (int64_t byte = 0; byte < block.columns * size; byte += CPU_CACHE_LINE) {
            __builtin_prefetch((char *)block.data + row * block.row_stride * size + byte, 0, 2);
        }
    }
}

static void pack_block(const task *self) {
    const attention *shared = self->shared;
    const cpu_kernels *kernels = shared->kernels;
    prefetch_next_block(self, KEY);
    for (int64_t key = 0; key < self->keys; key += kernels->panel) {
        cpu_block rows = slice(self, KEY, self->group, self->first_key + key,
                               cpu_min(kernels->panel, self->keys - key), 0, shared->features);
        cpu_block columns = {rows.data, rows.dtype,         rows.columns,
                             rows.rows, rows.column_stride, rows.row_stride};
        cpu_panel_load(kernels, self->space->keys + key * shared->features,
                       cpu_panel_width(kernels, self->keys, key), &columns);
    }
    for (int64_t feature = 0; feature < shared->value_features; feature += kernels->panel) {
        cpu_block block = slice(self, VALUE, self->group, self->first_key, self->keys, feature,
                                cpu_min(kernels->panel, shared->value_features - feature));
        cpu_panel_load(kernels, self->space->values + feature * self->keys,
                       cpu_panel_width(kernels, shared->value_features, feature), &block);
    }
    prefetch_next_block(self, VALUE);
}

/* Multiplies the tile's rows of `left` by the first `used` columns of its right operand, whose
   panels cover `columns` and are `panel_depth` deep. Leaves the tile past them. */
static void multiply(const cpu_kernels *kernels, cpu_tile *tile, cpu_rows left, int64_t used,
                     int64_t columns, int64_t panel_depth) {
    const float *rows[CPU_TILE_ROWS];
    for (int64_t row = 0; row < tile->rows; row++) {
        rows[row] = left.data + row * left.stride;
    }
    tile->taps = 1;
    tile->left = rows;
    tile->left_step = 1;
    tile->prefetch = (const char *)left.data;
    tile->partial_stride = tile->out_stride;
    for (int64_t column = 0; column < used; column += kernels->panel) {
        tile->vectors = cpu_panel_vectors(kernels, cpu_panel_width(kernels, columns, column));
        kernels->multiply(tile);
        tile->wanted +=
            cpu_min(tile->wanted_end - tile->wanted, tile->depth / CPU_STEPS_PER_WANTED);
        tile->right += kernels->panel * panel_depth;
        tile->out += kernels->panel;
        tile->partial = tile->partial ? tile->out : NULL;
    }
    tile->left = NULL;
}

/* Finds which keys of the block each query of a tile sees, and its mask. */
static void describe_scores(const task *self, int64_t query, cpu_scores *scores) {
    const attention *shared = self->shared;
    for (int64_t row = 0; row < scores->rows; row++) {
        scores->counts[row] =
            cpu_clamp(visible_keys(self, query + row) - self->first_key, 0, self->keys);
        scores->width = cpu_max(scores->width, scores->counts[row]);
    }
    for (int64_t row = 0; row < scores->rows && shared->call->node->input_count > MASK;) {
        cpu_block block = query_slice(self, MASK, query + row, self->first_key, self->keys);
        block.rows = cpu_min(block.rows, scores->rows - row);
        cpu_rows masks = cpu_stage(shared->kernels, block, self->space->masks[row]);
        for (int64_t index = 0; index < block.rows; index++) {
            scores->masks[row++] = masks.data + index * masks.stride;
        }
    }
}

/* Lists the tile's rows of the output, and the same rows of the next task's likely inputs. Their
   stride defeats the processor's own prefetching. */
static void want_rows(const task *self, int64_t query, cpu_tile *tile) {
    const float **wanted = self->space->wanted;
    tile->wanted = wanted;
    for (size_t index = 0; index < TY_COUNT(self->upcoming) && self->first_key == 0; index++) {
        const cpu_block *block = &self->upcoming[index];
        const int64_t stride = block->row_stride * (block->dtype == TY_F32 ? 4 : 2);
        for (int64_t row = query; row < cpu_min(query + tile->rows, block->rows); row++) {
            *wanted++ = (const float *)(void *)((char *)block->data + row * stride);
        }
    }
    tile->wanted_end = wanted;
}

static void find_upcoming(task *self) {
    const attention *shared = self->shared;
    const int64_t next = self->group + 1;
    const int64_t keys = next < shared->groups ? shared->keys : 0;
    self->upcoming[0] = query_slice(self, shared->call->node->input_count, 0, 0, 0);
    self->upcoming[1] = slice(self, KEY, next, 0, keys, 0, 0);
    self->upcoming[2] = slice(self, VALUE, next, 0, keys, 0, 0);
    self->upcoming[3] =
        slice(self, QUERY, next * shared->group_heads, 0, cpu_min(keys, shared->positions), 0, 0);
}

static void attend_tile(const task *self, int64_t query, int64_t rows) {
    const attention *shared = self->shared;
    workspace *space = self->space;
    cpu_scores scores = {.rows = rows,
                         .data = space->scores[0],
                         .stride = MAX_KEYS,
                         .states = space->states + query};
    describe_scores(self, query, &scores);
    cpu_tile tile = {.rows = rows,
                     .depth = shared->features,
                     .right = space->keys,
                     .out = scores.data,
                     .out_stride = scores.stride};
    want_rows(self, query, &tile);
    multiply(shared->kernels, &tile,
             (cpu_rows){space->queries + query * shared->features, shared->features}, scores.width,
             self->keys, shared->features);
    shared->kernels->attend(&scores);

    tile.depth = scores.width;
    tile.right = space->values;
    tile.out = space->sums + query * shared->sum_stride;
    tile.out_stride = shared->sum_stride;
    tile.partial = self->first_key > self->begin_key ? tile.out : NULL;
    for (int64_t row = 0; tile.partial && row < rows; row++) {
        float *sums = tile.out + row * tile.out_stride;
        if (scores.states[row].shrink != 1) {
            shared->kernels->normalise(sums, sums, tile.out_stride, 0, scores.states[row].shrink,
                                       NULL, NULL);
        }
    }
    multiply(shared->kernels, &tile, (cpu_rows){scores.data, scores.stride}, shared->value_features,
             shared->value_features, self->keys);
}

/* Returns how many keys the task's queries see, and at least 1. */
static int64_t begin_queries(const task *self) {
    const attention *shared = self->shared;
    float *queries = self->space->queries;
    for (int64_t query = 0; query < self->queries;) {
        cpu_block block = query_slice(self, QUERY, query, 0, shared->features);
        shared->kernels->load(queries + query * shared->features, shared->features, &block);
        query += block.rows;
    }
    float scale = (float)shared->call->node->attributes.attention.scale;
    shared->kernels->normalise(queries, queries, self->queries * shared->features, 0, scale, NULL,
                               NULL);
    int64_t keys = 1;
    for (int64_t query = 0; query < self->queries; query++) {
        self->space->states[query] = (cpu_softmax_state){.maximum = -INFINITY};
        keys = cpu_max(keys, visible_keys(self, query));
    }
    return keys;
}

static void finish_queries(const task *self) {
    const attention *shared = self->shared;
    float *sums = self->space->sums;
    for (int64_t query = 0; query < self->queries; query++) {
        float total = self->space->states[query].sum;
        float *row = sums + query * shared->sum_stride;
        shared->kernels->normalise(row, row, shared->sum_stride, 0, total == 0 ? 0 : 1 / total,
                                   NULL, NULL);
    }
    for (int64_t query = 0; query < self->queries;) {
        cpu_block block =
            query_slice(self, shared->call->node->input_count, query, 0, shared->value_features);
        shared->kernels->store(&block, sums + query * shared->sum_stride, shared->sum_stride);
        query += block.rows;
    }
}

static task task_at(const attention *shared, int64_t index, workspace *space) {
    const int64_t group_queries = shared->group_heads * shared->positions;
    const int64_t block = index % shared->query_blocks;
    task self = {.shared = shared,
                 .space = space,
                 .batch = index / shared->query_blocks / shared->groups,
                 .group = index / shared->query_blocks % shared->groups,
                 .first_query = group_queries * block / shared->query_blocks};
    self.queries = group_queries * (block + 1) / shared->query_blocks - self.first_query;
    return self;
}

/* A part's result in the scratch: its queries' states, and then their sums. */
static float *part_result(const attention *shared, int64_t index) {
    const int64_t queries = shared->group_heads * shared->positions;
    return (float *)shared->call->scratch + index * queries * (STATE_FLOATS + shared->sum_stride);
}

static void run_task(const attention *shared, int64_t index, workspace *space) {
    task self = task_at(shared, index / shared->key_parts, space);
    find_upcoming(&self);
    const int64_t keys = begin_queries(&self);
    const int64_t part = index % shared->key_parts;
    const int64_t end_key = keys * (part + 1) / shared->key_parts;
    const int64_t tiles = cpu_divide_up(self.queries, CPU_TILE_ROWS);
    self.begin_key = keys * part / shared->key_parts;
    for (self.first_key = self.begin_key; self.first_key < end_key; self.first_key += self.keys) {
        self.keys = cpu_min(shared->key_block, end_key - self.first_key);
        pack_block(&self);
        for (int64_t tile = 0; tile < tiles; tile++) {
            int64_t query = self.queries * tile / tiles;
            attend_tile(&self, query, self.queries * (tile + 1) / tiles - query);
        }
    }
    if (shared->key_parts == 1) {
        finish_queries(&self);
        return;
    }
    float *result = part_result(shared, index);
    memcpy(result, space->states, (size_t)self.queries * sizeof *space->states);
    memcpy(result + self.queries * STATE_FLOATS, space->sums,
           (size_t)(self.queries * shared->sum_stride) * sizeof(float));
}

static void run_tasks(const void *context, int64_t begin, int64_t end, void *memory) {
    for (int64_t index = begin; index < end; index++) {
        run_task(context, index, memory);
    }
}

/* Brings one query's parts to their common maximum, and adds them. */
static void merge_query(const task *self, int64_t first_part, int64_t query) {
    const attention *shared = self->shared;
    cpu_softmax_state *total = &self->space->states[query];
    float *sums = self->space->sums + query * shared->sum_stride;
    *total = (cpu_softmax_state){.maximum = -INFINITY};
    memset(sums, 0, (size_t)shared->sum_stride * sizeof *sums);
    for (int64_t part = first_part; part < first_part + shared->key_parts; part++) {
        const cpu_softmax_state *states = (const void *)part_result(shared, part);
        total->maximum = fmaxf(total->maximum, states[query].maximum);
    }
    for (int64_t part = first_part; part < first_part + shared->key_parts; part++) {
        const cpu_softmax_state *states = (const void *)part_result(shared, part);
        if (states[query].sum != 0) {
            const float *values =
                (const float *)(states + self->queries) + query * shared->sum_stride;
            const float factor = expf(states[query].maximum - total->maximum);
            total->sum += states[query].sum * factor;
            shared->kernels->normalise(sums, values, shared->sum_stride, 0, factor, NULL, sums);
        }
    }
}

static void merge_parts(const void *context, int64_t begin, int64_t end, void *memory) {
    const attention *shared = context;
    for (int64_t index = begin; index < end; index++) {
        const task self = task_at(shared, index, memory);
        for (int64_t query = 0; query < self.queries; query++) {
            merge_query(&self, index * shared->key_parts, query);
        }
        finish_queries(&self);
    }
}

/* If over 1, a group's queries are one block, and there are under two parts for each thread. */
static int64_t count_key_parts(const ty_operand *operands, int64_t threads) {
    const int64_t *shape = operands[QUERY].shape;
    const int64_t groups = operands[KEY].shape[HEAD];
    if (shape[HEAD] / groups * shape[POSITION] > MIN_QUERIES) {
        return 1;
    }
    return cpu_clamp(operands[KEY].shape[POSITION] / MIN_PART_KEYS, 1,
                     cpu_divide_up(threads, shape[BATCH] * groups));
}

static void require(const cpu_engine *engine, const ty_node *node, ty_support *support) {
    /* Its products are shallow, and it first packs the keys. */
    support->seconds = cpu_predict(engine, node, 1.5);
    if (count_key_parts(node->operands, engine->threads) > 1) {
        const int64_t sums =
            cpu_round_up(node->operands[VALUE].shape[FEATURE], engine->kernels->lanes);
        const int64_t floats = 2 * (int64_t)engine->threads * MIN_QUERIES * (STATE_FLOATS + sums);
        support->scratch_bytes = (uint64_t)floats * sizeof(float);
    }
}

static bool accepts(const ty_node *node) {
    return cpu_accepts_narrow_floats(node) && node->operands[KEY].shape[FEATURE] <= MAX_FEATURES &&
           node->operands[VALUE].shape[FEATURE] <= MAX_FEATURES;
}

static ty_status run(const cpu_call *call, ty_error *error) {
    (void)error;
    const ty_operand *operands = call->node->operands;
    attention self = {
        .call = call,
        .kernels = call->engine.kernels,
        .operands = operands,
        .groups = operands[KEY].shape[HEAD],
        .group_heads = operands[QUERY].shape[HEAD] / operands[KEY].shape[HEAD],
        .positions = operands[QUERY].shape[POSITION],
        .keys = operands[KEY].shape[POSITION],
        .features = operands[KEY].shape[FEATURE],
        .value_features = operands[VALUE].shape[FEATURE],
        .sum_stride = cpu_round_up(operands[VALUE].shape[FEATURE], call->engine.kernels->lanes),
        .key_parts = call->scratch ? count_key_parts(operands, call->engine.threads) : 1,
    };
    const int64_t fitting = BLOCK_FLOATS / cpu_max(self.features, self.sum_stride);
    const int64_t queries = self.group_heads * self.positions;
    const int64_t all_groups = operands[QUERY].shape[BATCH] * self.groups;
    /* With few queries, a block of keys is used once, and should stay in the first-level cache. */
    self.key_block = queries <= CPU_TILE_ROWS
                         ? CPU_MAX_PANEL
                         : cpu_min(MAX_KEYS, fitting / CPU_MAX_PANEL * CPU_MAX_PANEL);
    int64_t for_threads = cpu_divide_up(3 * (int64_t)call->engine.threads - 2, all_groups);
    self.query_blocks = cpu_max(cpu_divide_up(queries, cpu_min(MAX_QUERIES, fitting)),
                                cpu_min(for_threads, queries / MIN_QUERIES));
    int64_t work = (queries / self.query_blocks / 8 + 1) * self.keys * self.features;
    cpu_run_ranges(call, all_groups * self.query_blocks * self.key_parts, work / self.key_parts,
                   run_tasks, &self);
    if (self.key_parts > 1) {
        cpu_run_ranges(call, all_groups, self.key_parts * queries * self.sum_stride, merge_parts,
                       &self);
    }
    return TY_OK;
}

const cpu_operation cpu_attention = {.accepts = accepts, .require = require, .run = run};
