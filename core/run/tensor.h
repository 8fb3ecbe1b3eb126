/* The inside of a tensor. A session's state is held in tensors too. */
#ifndef TY_RUN_TENSOR_H
#define TY_RUN_TENSOR_H

#include "plan/plan.h"
#include "run/driver.h"

#include <tensoryard/tensor.h>

struct ty_tensor {
    atomic_uint references;
    ty_dtype dtype;
    uint32_t rank;
    bool placeholder;
    int64_t shape[TY_MAX_RANK];
    uint64_t bytes;
    ty_key type_key;  /* of the type and shape */
    ty_key place_key; /* of the layout; zeros for one piece on the host */

    ty_context *context; /* NULL for a plain host tensor */
    ty_layout layout;
    /* For each shard; NULL where it is empty or has no memory yet. Without a context, it is the
       caller's memory or lies in `owned`. */
    ty_buffer **buffers;
    void *owned; /* for state, its contents while it is away from its devices */

    bool borrowed;
    bool read_only;
    uint64_t address; /* of a borrowed one: where its buffer starts, on the host or natively */
    void (*release)(void *user);
    void *user;
};

static inline void ty_tensor_retain(ty_tensor *tensor) {
    atomic_fetch_add_explicit(&tensor->references, 1, memory_order_relaxed);
}

static inline ty_status ty_tensor_clear_result(ty_tensor **out_tensor, ty_error *error) {
    if (out_tensor == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "there is nowhere to put the new tensor");
    }
    *out_tensor = NULL;
    return TY_OK;
}

ty_key ty_type_key(ty_dtype dtype, uint32_t rank, const int64_t *shape);
/* Checks a type and shape that came from the caller. */
ty_status ty_tensor_measure(ty_dtype dtype, uint32_t rank, const int64_t *shape,
                            uint64_t *out_bytes, ty_error *error);
/* A tensor with no memory yet. The layout is copied, and NULL is one piece on the host. */
ty_status ty_tensor_describe(ty_context *context, ty_dtype dtype, uint32_t rank,
                             const int64_t *shape, const ty_layout *layout, ty_tensor **out_tensor,
                             ty_error *error);
/* Its elements in its buffer, if it has only one. */
ty_operand ty_tensor_window(const ty_tensor *tensor);
/* Whether a run may write it: it is not read-only, and its elements lie apart, at rising strides.
 */
ty_status ty_tensor_check_writable(const ty_tensor *tensor, ty_error *error);
uint64_t ty_tensor_shard_bytes(const ty_tensor *tensor, uint32_t shard);
/* Whether writing one could change the other. */
bool ty_tensors_overlap(const ty_tensor *a, const ty_tensor *b);

/* Fills a shard with zeros, through an idle queue of its device. */
ty_status ty_tensor_zero_shard(ty_tensor *tensor, uint32_t shard, ty_queue *queue, ty_error *error);

/* Ends a public call that worked with an error record of its own. */
static inline ty_status ty_hand_over(ty_status status, const ty_error *failure, ty_error *error) {
    if (status != TY_OK && error != NULL) {
        *error = *failure;
    }
    return status;
}

#endif
