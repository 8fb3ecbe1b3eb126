/* A block-quantised product with many rows. The chunk of weights is widened into the first-level
   cache, and then meets one register tile after another: 6 rows by a panel of integer sums, which
   after each group are scaled into the f32 sums. Bound by arithmetic. */
#include "blocks.h"
#include "dot.h"

enum { LINE_BYTES = 64, SHORT_ROWS = 2 };

typedef struct tile {
    const float *left;
    const float *right;
    float *sums;
    int64_t groups;
    int64_t steps; /* words in a group */
    const char *prefetch;
    int64_t prefetch_bytes; /* for each group */
} tile;

INLINE void multiply(const tile *self, const int rows, const dot_method how) {
    const int64_t steps = self->steps;
    const int64_t group_words = CPU_GROUP_HEADER + steps;
    const float *left = self->left;
    const float *right = self->right;
    float *out = self->sums;
    const char *prefetch = self->prefetch;
    for (int64_t group = self->groups; group > 0; group--) {
        for (const char *end = prefetch + self->prefetch_bytes; prefetch < end;
             prefetch += LINE_BYTES) {
            __builtin_prefetch(prefetch, 0, 2);
        }
        const float *scales = right;
        right += EXPANDED_HEADER * WIDTH;
        vector_mask sums[CPU_TILE_ROWS][PANEL_VECTORS];
        FOR_EACH_SUM(rows, PANEL_VECTORS,
                     sums[row][part] = dot_begin(how, left + row * group_words))
        const float *values = left + CPU_GROUP_HEADER;
        for (const float *end = values + steps; values < end; values++) {
            OPAQUE(values);
            vector_mask weights[PANEL_VECTORS];
            UNROLL
            for (int part = 0; part < PANEL_VECTORS; part++) {
                weights[part] = (vector_mask)vector_load(right + part * LANES);
            }
            right += WIDTH;
            FOR_EACH_SUM(rows, PANEL_VECTORS,
                         sums[row][part] = dot_add(how, sums[row][part], weights[part],
                                                   dot_splat(values + row * group_words)))
        }
        vector column_scales[PANEL_VECTORS];
        UNROLL
        for (int part = 0; part < PANEL_VECTORS; part++) {
            column_scales[part] = vector_load(scales + part * LANES);
        }
        UNROLL
        for (int row = 0; row < rows; row++) {
            const float *header = left + row * group_words;
            const float scale = header[CPU_GROUP_SCALE];
            UNROLL
            for (int part = 0; part < PANEL_VECTORS; part++) {
                float *place = out + row * CPU_SUMS_STRIDE + part * LANES;
                vector_store(place, vector_load(place) + dot_end(how, sums[row][part], header) *
                                                             column_scales[part] * scale);
            }
        }
        left += CPU_TILE_ROWS * group_words;
    }
}

/* Each group's offset meets the total of its activations: a small product in f32. */
static void add_offsets(const tile *self) {
    const int64_t group_words = CPU_GROUP_HEADER + self->steps;
    const float *totals = self->left + CPU_GROUP_TOTAL;
    const float *offsets = self->right + WIDTH;
    float *out = self->sums;
    vector sums[CPU_TILE_ROWS][PANEL_VECTORS];
    FOR_EACH_SUM(CPU_TILE_ROWS, PANEL_VECTORS,
                 sums[row][part] = vector_load(out + row * CPU_SUMS_STRIDE + part * LANES))
    for (int64_t group = self->groups; group > 0; group--) {
        FOR_EACH_SUM(CPU_TILE_ROWS, PANEL_VECTORS,
                     sums[row][part] = vector_multiply_add(sums[row][part],
                                                           vector_splat(totals[row * group_words]),
                                                           vector_load(offsets + part * LANES)))
        totals += CPU_TILE_ROWS * group_words;
        offsets += (EXPANDED_HEADER + self->steps) * WIDTH;
    }
    FOR_EACH_SUM(CPU_TILE_ROWS, PANEL_VECTORS,
                 vector_store(out + row * CPU_SUMS_STRIDE + part * LANES, sums[row][part]))
}

#define DEFINE_TILES(name, how)                                                                    \
    static void name##_full(const tile *self) {                                                    \
        multiply(self, CPU_TILE_ROWS, how);                                                        \
    }                                                                                              \
    static void name##_short(const tile *self) {                                                   \
        multiply(self, SHORT_ROWS, how);                                                           \
    }

DEFINE_TILES(nibbles, DOT_NIBBLES)
DEFINE_TILES(narrow, DOT_NARROW)
DEFINE_TILES(signed, DOT_SIGNED)
#if DOT_CAN_FUSE
DEFINE_TILES(fused, DOT_FUSED)
#endif
#if defined(NEON)
DEFINE_TILES(fused_signed, DOT_FUSED_SIGNED)
#endif

static const struct {
    void (*full)(const tile *);
    void (*part)(const tile *);
} methods[] = {
    [DOT_NIBBLES] = {nibbles_full, nibbles_short},
    [DOT_NARROW] = {narrow_full, narrow_short},
    [DOT_SIGNED] = {signed_full, signed_short},
#if DOT_CAN_FUSE
    [DOT_FUSED] = {fused_full, fused_short},
#endif
#if defined(NEON)
    [DOT_FUSED_SIGNED] = {fused_signed_full, fused_signed_short},
#endif
};

void KERNEL(multiply_groups)(const cpu_blocks *product) {
    const cpu_format format = cpu_format_of(product->dtype);
    const dot_method how = DOT_CAN_FUSE && product->fused_dots ? dot_fused(product->dtype)
                                                               : dot_paired(product->dtype);
    KERNEL(expand)(product);
    tile self = {.left = product->left,
                 .right = product->buffer,
                 .sums = product->sums,
                 .groups = product->depth / format.group_length,
                 .steps = format.group_length / 4,
                 .prefetch = product->upcoming};
    const int64_t group_words = CPU_GROUP_HEADER + self.steps;
    const int64_t lines = product->depth / format.block_length * format.block_bytes * WIDTH / 64;
    const int64_t turns = (product->rows + CPU_TILE_ROWS - 1) / CPU_TILE_ROWS * self.groups;
    self.prefetch_bytes = (lines + turns - 1) / turns * LINE_BYTES;
    for (int64_t rest = product->rows; rest > 0; rest -= CPU_TILE_ROWS) {
        if (rest > CPU_TILE_ROWS - SHORT_ROWS) {
            methods[how].full(&self);
        } else {
            for (int64_t row = 0; row < rest; row += SHORT_ROWS) {
                tile piece = self;
                piece.left += row * group_words;
                piece.sums += row * CPU_SUMS_STRIDE;
                methods[how].part(&piece);
            }
        }
        if (format.zero == 0) {
            add_offsets(&self);
        }
        self.left += self.groups * CPU_TILE_ROWS * group_words;
        self.sums += CPU_TILE_ROWS * CPU_SUMS_STRIDE;
        self.prefetch += self.groups * self.prefetch_bytes;
        if (self.prefetch >= product->upcoming + lines * LINE_BYTES) {
            self.prefetch_bytes = 0;
        }
    }
}
