/* What the files for attention share. */
#ifndef TENSORYARD_GPU_ATTENTION_H
#define TENSORYARD_GPU_ATTENTION_H

#include "lower.h"

enum { GPU_QUERY, GPU_KEY, GPU_VALUE, GPU_MASK };

/* Of a view with the axes batch, head, row and column. */
gpu_attention_operand gpu_attention_operand_of(const gpu_view *view);

/* The work of the nodes before an attention of one query, which its kernel can take on: writing a
   new key and value into the caches, and first rotating that key and the query. */
typedef struct gpu_decode_extras {
    const gpu_view *new_key, *new_value;
    uint32_t position_scalar;        /* counted from 0 */
    const gpu_view *cosines, *sines; /* NULL for no rotation */
    bool interleaved;
} gpu_decode_extras;

/* Whether tensor cores can read the keys and values. */
bool gpu_suits_tensor_attention(const gpu_lowering *lowering);
bool gpu_suits_decode_attention(const gpu_lowering *lowering);
/* `extras` may be NULL. */
ty_status gpu_emit_decode_attention(gpu_lowering *lowering, const gpu_decode_extras *extras);

#endif
