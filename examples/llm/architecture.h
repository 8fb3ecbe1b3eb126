/* What a file describes: a decoder-only transformer's sizes, and its tensors by role, each checked
   against those sizes. */
#ifndef LLM_ARCHITECTURE_H
#define LLM_ARCHITECTURE_H

#include "gguf.h"

typedef struct projection {
    const gguf_tensor *weight; /* [outputs, inputs] */
    const gguf_tensor *bias;   /* or NULL */
} projection;

enum { QUERY, KEY, VALUE, HEAD_KINDS };

typedef struct layer {
    const gguf_tensor *attention_norm;
    projection heads[HEAD_KINDS];
    const gguf_tensor *head_norms[VALUE]; /* or NULL */
    projection mix;
    const gguf_tensor *feed_norm;
    projection gate;
    projection up;
    projection down;
} layer;

typedef struct rotation {
    bool interleaved; /* pairs are neighbours, and not half a head apart */
    int64_t width;    /* how much of a head is rotated */
    double base;
    const gguf_tensor *divisors; /* f32, one for each frequency: Llama 3's scaling; or NULL */
    double stretch;              /* of positions; 1 for none */
    bool yarn;                   /* only the low frequencies are stretched */
    int64_t original_context;
    double fast_turns; /* YaRN leaves alone what turns this often in the original context */
    double slow_turns;
    double amplitude;
} rotation;

typedef struct architecture {
    const gguf *file;
    const char *name;
    int64_t vocabulary;
    int64_t width;
    int64_t hidden_width;
    int64_t head_counts[HEAD_KINDS];
    int64_t head_widths[HEAD_KINDS];
    int64_t trained_context;
    int64_t window; /* of sliding attention; 0 for none */
    double epsilon;
    rotation rotary;
    const gguf_tensor *embedding;
    int64_t layer_count;
    layer *layers;
    const gguf_tensor *output_norm;
    projection output;
} architecture;

/* Borrows the file. Release the result even after a failure. */
ty_status architecture_read(const gguf *file, architecture *out_model, ty_error *error);
void architecture_release(architecture *model);

/* Writes f32 [positions, 2, width / 2]: each position's cosines, then its sines. */
void rotation_tabulate(const rotation *rotary, int64_t positions, float *table);

#endif
