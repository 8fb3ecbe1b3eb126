/* The product's register tile: up to 6 rows by PANEL_VECTORS vectors of sums. Each step loads one
   row of the packed right operand and broadcasts one element of each left row, straight from where
   it lies. Bound by arithmetic from four rows up, and below that by reading the right operand. */
#include "vector.h"

/* No tile is wider than the widest panel. */
enum { NARROW_PANELS = PANEL_VECTORS * LANES < CPU_MAX_PANEL };
enum { LINE_FLOATS = 16, STEPS = CPU_STEPS_PER_WANTED };

typedef vector tile_sums[CPU_TILE_ROWS][PANEL_VECTORS];

INLINE void step(tile_sums sums, const float *const *left, int64_t offset, const float *right,
                 const int rows, const int vectors) {
    vector columns[PANEL_VECTORS];
    UNROLL
    for (int part = 0; part < vectors; part++) {
        columns[part] = vector_load(right + part * LANES);
    }
    UNROLL
    for (int row = 0; row < rows; row++) {
        vector element = vector_splat(left[row][offset]);
        UNROLL
        for (int part = 0; part < vectors; part++) {
            sums[row][part] = vector_multiply_add(sums[row][part], element, columns[part]);
        }
    }
}

/* STEPS steps along contiguous left rows. */
INLINE void steps(tile_sums sums, const float *const *left, int64_t offset, const float *right,
                  const int rows, const int vectors) {
#if defined(NEON)
    /* A multiply-add takes its factor from any lane, so one load of a row serves all the steps.
       That leaves two registers for the right operand. */
    vector elements[CPU_TILE_ROWS];
    UNROLL
    for (int row = 0; row < rows; row++) {
        elements[row] = vector_load(left[row] + offset);
    }
#define STEP(lane)                                                                                 \
    UNROLL                                                                                         \
    for (int part = 0; part < vectors; part++) {                                                   \
        const vector column = vector_load(right + ((lane)*vectors + part) * LANES);                \
        UNROLL                                                                                     \
        for (int row = 0; row < rows; row++) {                                                     \
            __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #lane "]"                                  \
                             : "+w"(sums[row][part])                                               \
                             : "w"(column), "w"(elements[row]));                                   \
        }                                                                                          \
    }
    STEP(0) STEP(1) STEP(2) STEP(3)
#else
    const int width = vectors * LANES;
    step(sums, left, offset, right, rows, vectors);
    step(sums, left, offset + 1, right + width, rows, vectors);
    step(sums, left, offset + 2, right + 2 * width, rows, vectors);
    step(sums, left, offset + 3, right + 3 * width, rows, vectors);
#endif
}

typedef struct prefetcher {
    const char *stream;
    int64_t step;
    const float *const *wanted;
} prefetcher;

/* A share of the prefetches, for STEPS steps. */
INLINE void prefetch(prefetcher *self, const cpu_tile *tile, const int width) {
    if (self->wanted != tile->wanted_end) {
        UNROLL
        for (int line = 0; line < width; line += LINE_FLOATS) {
            __builtin_prefetch(*self->wanted + line, 0, 2);
        }
        self->wanted++;
    }
    UNROLL
    for (int line = 0; line < width; line += LINE_FLOATS) {
        __builtin_prefetch(self->stream, 0, 2);
        self->stream += self->step;
    }
}

INLINE void accumulate(tile_sums sums, const cpu_tile *tile, int64_t panel, const int rows,
                       const int vectors) {
    const int width = vectors * LANES;
    const float *right = tile->right + panel * tile->right_panel_stride;
    prefetcher ahead = {tile->prefetch + panel * tile->prefetch_panel_stride, tile->prefetch_step,
                        tile->wanted};
    if (panel > 0) {
        int64_t fetched = panel * tile->taps * (tile->depth / STEPS);
        ahead.wanted =
            fetched < tile->wanted_end - tile->wanted ? tile->wanted + fetched : tile->wanted_end;
    }
    for (int64_t tap = 0; tap < tile->taps; tap++) {
        const float *left[CPU_TILE_ROWS];
        UNROLL
        for (int row = 0; row < rows; row++) {
            left[row] = tile->left[tap * tile->tap_stride + row];
        }
        int64_t offset = 0;
        /* A single vector is not worth the code of an unrolled loop. */
        if (vectors > 1 && tile->left_step == 1) {
            for (const int64_t stop = tile->depth - STEPS; offset <= stop; offset += STEPS) {
                OPAQUE(offset);
                prefetch(&ahead, tile, width);
                steps(sums, left, offset, right, rows, vectors);
                right += STEPS * width;
            }
        }
        const int64_t left_step = tile->left_step;
        for (const float *end = right + (tile->depth - offset) * width; right < end;
             right += width) {
            OPAQUE(offset);
            step(sums, left, offset, right, rows, vectors);
            offset += left_step;
        }
    }
}

INLINE void multiply(const cpu_tile *tile, int64_t panel, const int rows, const int vectors) {
    const int64_t column = panel * vectors * LANES;
    tile_sums sums;
    if (tile->partial) {
        const float *partial = tile->partial + column;
        const int64_t stride = tile->partial_stride;
        FOR_EACH_SUM(rows, vectors,
                     sums[row][part] = vector_load(partial + row * stride + part * LANES))
    } else {
        FOR_EACH_SUM(rows, vectors, sums[row][part] = vector_splat(0))
    }
    accumulate(sums, tile, panel, rows, vectors);
    for (uint32_t index = 0; index < tile->addend_count; index++) {
        const float *addend = tile->addends[index] + column;
        const int64_t stride = tile->addend_strides[index];
        FOR_EACH_SUM(rows, vectors,
                     sums[row][part] += vector_load(addend + row * stride + part * LANES))
    }
    if (tile->clamp) {
        const vector low = vector_splat(tile->low);
        const vector high = vector_splat(tile->high);
        FOR_EACH_SUM(rows, vectors,
                     sums[row][part] = vector_min(high, vector_max(low, sums[row][part])))
    }
    float *out = tile->out + column;
    const int64_t stride = tile->out_stride;
    FOR_EACH_SUM(rows, vectors, vector_store(out + row * stride + part * LANES, sums[row][part]))
}

#define DEFINE_SHAPE(rows, vectors)                                                                \
    static void multiply_##rows##x##vectors(const cpu_tile *tile, int64_t panel) {                 \
        multiply(tile, (vectors) == PANEL_VECTORS && NARROW_PANELS ? panel : 0, rows, vectors);    \
    }
#define LIST_SHAPE(rows, vectors) multiply_##rows##x##vectors,
#define EACH_HEIGHT(X, vectors)                                                                    \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if PANEL_VECTORS == 4
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

EACH_SHAPE(DEFINE_SHAPE)

void KERNEL(multiply)(const cpu_tile *tile) {
    static void (*const shapes[])(const cpu_tile *, int64_t) = {EACH_SHAPE(LIST_SHAPE)};
    const int64_t vectors = tile->vectors < PANEL_VECTORS ? tile->vectors : PANEL_VECTORS;
    for (int64_t panel = 0; panel * PANEL_VECTORS < tile->vectors; panel++) {
        shapes[(vectors - 1) * CPU_TILE_ROWS + tile->rows - 1](tile, panel);
    }
}

void KERNEL(finish)(const cpu_tile *tile, int64_t columns) {
    const cpu_tile self = *tile;
    const vector low = vector_splat(self.low);
    const vector high = vector_splat(self.high);
    for (int64_t row = 0; row < self.rows; row++) {
        for (int64_t column = 0; column < columns; column += LANES) {
            const int64_t count = columns - column;
            vector sum = vector_load_part(self.partial + row * self.partial_stride + column, count);
            UNROLL
            for (uint32_t index = 0; index < CPU_MAX_ADDENDS; index++) {
                if (index < self.addend_count) {
                    sum += vector_load_part(
                        self.addends[index] + row * self.addend_strides[index] + column, count);
                }
            }
            vector_store_part(self.out + row * self.out_stride + column,
                              vector_min(high, vector_max(low, sum)), count);
        }
    }
}
