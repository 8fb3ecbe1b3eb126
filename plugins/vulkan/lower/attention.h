/* What the lowerings of attention share. The rows are the batch, the groups, and the heads within a
   group. */
#ifndef VULKAN_LOWER_ATTENTION_H
#define VULKAN_LOWER_ATTENTION_H

#include "ops.h"

/* Operands, and their slots. */
enum { QUERIES, KEYS, VALUES, MASK };

/* What the nodes before a decoding step's attention make its query, key and value from. Each
   operand has the axes of the attention's own. */
typedef struct vk_new_token {
    ty_operand query[3]; /* a rotary's inputs */
    ty_operand key[3];
    ty_operand value;
    uint32_t position_scalar; /* counted from 1 */
    bool interleaved;
} vk_new_token;

/* Binds the node's operands, and leaves the axes unmerged. False if the node is declined. */
bool vk_attention_start(vk_lowering *lowering, vk_kernel *kernel);
/* Binds an operand [B, H or G, lines, columns], and returns the stride between its lines. */
uint32_t vk_attention_bind(vk_kernel *kernel, uint32_t slot, const ty_operand *operand,
                           bool per_head);
bool vk_attention_has_vectors(const vk_lowering *lowering, const vk_kernel *kernel, uint32_t slot,
                              int64_t pack);
/* Lets the count of keys change between runs within these limits, if it is a run-time scalar.
   Returns the most that it can be. */
int64_t vk_attention_follow_keys(vk_lowering *lowering, vk_kernel *kernel, int64_t lowest,
                                 int64_t highest);

/* Each returns false, having emitted nothing, unless there are few queries and aligned rows. */
bool vk_try_decoding(vk_lowering *lowering, const vk_kernel *started);
bool vk_try_decoding_step(vk_lowering *lowering, const vk_new_token *token);

#endif
