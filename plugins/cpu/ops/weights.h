/* The right operand of a product, as the register tile wants it: in panels of a few vectors of
   columns, each dense along the depth. Constants are packed so once, in their own type. Others are
   gathered as they are needed, a chunk of a panel at a time. */
#ifndef CPU_WEIGHTS_H
#define CPU_WEIGHTS_H

#include "operation.h"

/* How an operand's axes map to depth and columns. With the number of groups, this is the layout
   number of its packing. */
typedef enum cpu_form {
    CPU_FORM_MATRIX = 1,     /* [..., K, N] */
    CPU_FORM_TAPS_OUTER,     /* a filter, with the channels of each tap together */
    CPU_FORM_CHANNELS_OUTER, /* a filter, with the taps of each channel together */
    CPU_FORM_TRANSPOSED,     /* a transposed convolution's filter, taps outer */
    CPU_FORM_DEPTHWISE,      /* not panels: f32 [taps][channels] */
    CPU_FORM_COUNT
} cpu_form;

static inline cpu_form cpu_packing_form(uint64_t layout) {
    return (cpu_form)((layout & ~TY_PACKING_TRANSPOSABLE) % CPU_FORM_COUNT);
}

enum { CPU_MAX_CHUNK = 512 }; /* along the depth */

typedef struct cpu_weights {
    const cpu_kernels *kernels;
    const char *data; /* the tensor's start */
    ty_dtype dtype;
    bool packed;
    bool quantised; /* then panels are always of full width */
    int64_t offset;
    int64_t columns;
    int64_t column_stride;
    cpu_walk depth;
    cpu_walk batches; /* groups, for a filter */
} cpu_weights;

void cpu_weights_bind(cpu_weights *weights, const cpu_kernels *kernels, cpu_form form,
                      int64_t groups, const ty_operand *operand, const void *data);

/* Whether every batch of a matrix operand is the same matrix. */
bool cpu_weights_are_shared(const ty_operand *operand);

/* Whether an operand is a quantised table: the transpose of a product's weights, which packs to the
   same bytes. */
bool cpu_has_blocks_along_rows(const ty_operand *operand);
ty_operand cpu_transposed(const ty_operand *matrix);

/* The packing to ask for, whose layout is 0 if the operand cannot be packed. */
ty_packing cpu_weights_packing(const cpu_kernels *kernels, cpu_form form, int64_t groups,
                               const ty_operand *operand);
ty_status cpu_weights_pack(const cpu_engine *engine, const ty_packing *packing,
                           const ty_operand *source, const void *data, void *target,
                           ty_error *error);

/* Part of a panel. */
typedef struct cpu_chunk {
    int64_t batch;
    int64_t column; /* a multiple of the panel width */
    int64_t first;  /* along the depth */
    int64_t depth;
} cpu_chunk;

/* The width of the panel at `column`: a whole number of vectors, padded with zeros. */
static inline int64_t cpu_panel_width(const cpu_kernels *kernels, int64_t columns, int64_t column) {
    return cpu_min((columns - column + kernels->lanes - 1) & -kernels->lanes, kernels->panel);
}

static inline int64_t cpu_panel_vectors(const cpu_kernels *kernels, int64_t width) {
    return width >> __builtin_ctzll((uint64_t)kernels->lanes);
}

static inline int64_t cpu_weights_width(const cpu_weights *weights, int64_t column) {
    return weights->quantised ? weights->kernels->panel
                              : cpu_panel_width(weights->kernels, weights->columns, column);
}

/* Converts a block of at most a panel's width into dense f32 rows of `width`. */
void cpu_panel_load(const cpu_kernels *kernels, float *panel, int64_t width,
                    const cpu_block *source);

/* Writes `count` columns of plain weights that are not packed as dense f32 [depth][count]. */
void cpu_weights_gather(const cpu_weights *weights, int64_t column, int64_t count, float *target);
/* Where a chunk of packed weights lies. */
const char *cpu_weights_locate(const cpu_weights *weights, cpu_chunk chunk);
/* Where the packed chunk lies that follows one of `width` columns: in a task that has the columns
   from `begin` to `end`, or else the first of the thread's likely next task. */
const char *cpu_weights_upcoming(const cpu_weights *weights, cpu_chunk chunk, int64_t width,
                                 int64_t begin, int64_t end);
/* A chunk of quantised weights as packed blocks: in place, or else in `buffer`. */
const char *cpu_weights_blocks(const cpu_weights *weights, cpu_chunk chunk, char *buffer);
/* A chunk of plain weights in f32, likewise. */
const float *cpu_weights_fetch(const cpu_weights *weights, cpu_chunk chunk, float *buffer);

#endif
