/* Host tensors, and what all tensors have in common. */
#include "run/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

static const ty_shard host_shard = {0};
static const ty_layout host_layout = {.shard_count = 1, .shards = &host_shard};

ty_key ty_type_key(ty_dtype dtype, uint32_t rank, const int64_t *shape) {
    ty_key key = {0};
    ty_key_add(&key, dtype);
    ty_key_add_bytes(&key, shape, rank * sizeof *shape);
    return key;
}

static ty_key place_key(const ty_layout *layout) {
    ty_key key = {0};
    if (layout->window != NULL) {
        ty_key_add(&key, layout->window->dtype);
        ty_key_add(&key, (uint64_t)layout->window->offset);
        ty_key_add_bytes(&key, layout->window->shape, sizeof layout->window->shape);
        ty_key_add_bytes(&key, layout->window->strides, sizeof layout->window->strides);
    } else if (layout->shard_count == 1 && layout->shards[0].device == NULL) {
        return key;
    }
    ty_key_add(&key, layout->axis);
    for (uint32_t i = 0; i < layout->shard_count; i++) {
        ty_key_add(&key, (uint64_t)layout->shards[i].end);
        ty_key_add(&key, (uintptr_t)layout->shards[i].device);
    }
    return key;
}

ty_status ty_tensor_measure(ty_dtype dtype, uint32_t rank, const int64_t *shape,
                            uint64_t *out_bytes, ty_error *error) {
    const ty_dtype_traits *traits = ty_dtype_lookup(dtype);
    if (traits == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%u is not an element type", dtype);
    }
    if (rank > TY_MAX_RANK) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a tensor has at most %d axes, not %u",
                       TY_MAX_RANK, rank);
    }
    if (rank != 0 && shape == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a tensor of rank %u needs a shape", rank);
    }
    /* Empty axes count as 1 in `bound`, so that no stride can overflow either. */
    int64_t bound = traits->block_elements == 1 ? traits->block_bytes : 2;
    int64_t elements = 1;
    for (uint32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "the shape %s has a negative extent",
                           ty_shape_text(rank, shape).text);
        }
        if (shape[axis] != 0 && __builtin_mul_overflow(bound, shape[axis], &bound)) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "the size of %s %s overflows 63 bits",
                           traits->name, ty_shape_text(rank, shape).text);
        }
        elements *= shape[axis];
    }
    int64_t last = rank != 0 ? shape[rank - 1] : 1;
    if (last % traits->block_elements != 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "the last axis of a %s tensor must be a multiple of %u, not %" PRId64,
                       traits->name, traits->block_elements, last);
    }
    *out_bytes = (uint64_t)ty_dtype_bytes(dtype, elements);
    return TY_OK;
}

ty_status ty_tensor_describe(ty_context *context, ty_dtype dtype, uint32_t rank,
                             const int64_t *shape, const ty_layout *layout, ty_tensor **out_tensor,
                             ty_error *error) {
    TY_TRY(ty_tensor_clear_result(out_tensor, error));
    uint64_t bytes = 0;
    TY_TRY(ty_tensor_measure(dtype, rank, shape, &bytes, error));
    if (layout == NULL) {
        layout = &host_layout;
    }
    size_t count = layout->shard_count;
    size_t window_bytes = layout->window != NULL ? sizeof *layout->window : 0;
    ty_tensor *tensor =
        calloc(1, sizeof *tensor + window_bytes + count * (sizeof(ty_shard) + sizeof(void *)));
    if (tensor == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a tensor");
    }
    ty_shard *shards = (ty_shard *)(tensor + 1);
    memcpy(shards, layout->shards, count * sizeof *shards);
    atomic_init(&tensor->references, 1);
    tensor->dtype = dtype;
    tensor->rank = rank;
    for (uint32_t axis = 0; axis < rank; axis++) {
        tensor->shape[axis] = shape[axis];
    }
    tensor->bytes = bytes;
    tensor->layout = (ty_layout){layout->axis, layout->shard_count, shards, NULL};
    if (count == 1) {
        tensor->layout.axis = 0;
        shards[0].begin = 0;
        shards[0].end = rank != 0 ? shape[0] : 1;
    }
    tensor->buffers = (ty_buffer **)(shards + count);
    if (layout->window != NULL) {
        tensor->layout.window = memcpy(tensor->buffers + count, layout->window, window_bytes);
    }
    tensor->type_key = ty_type_key(dtype, rank, tensor->shape);
    tensor->place_key = place_key(&tensor->layout);
    tensor->context = context;
    if (context != NULL) {
        ty_context_retain(context);
    }
    *out_tensor = tensor;
    return TY_OK;
}

ty_status ty_tensor_create(ty_dtype dtype, uint32_t rank, const int64_t *shape,
                           ty_tensor **out_tensor, ty_error *error) {
    TY_TRY(ty_tensor_describe(NULL, dtype, rank, shape, NULL, out_tensor, error));
    ty_tensor *tensor = *out_tensor;
    /* calloc, unlike an aligned allocator, leaves the pages of a large tensor untouched. */
    if (tensor->bytes <= PTRDIFF_MAX - TY_HOST_ALIGNMENT) {
        tensor->owned = calloc(1, (size_t)tensor->bytes + TY_HOST_ALIGNMENT);
    }
    if (tensor->owned == NULL) {
        ty_text size = ty_bytes_text(tensor->bytes);
        ty_tensor_release(tensor);
        *out_tensor = NULL;
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a tensor of %s", size.text);
    }
    size_t padding = TY_HOST_ALIGNMENT - (uintptr_t)tensor->owned % TY_HOST_ALIGNMENT;
    tensor->buffers[0] = (ty_buffer *)((char *)tensor->owned + padding);
    return TY_OK;
}

void ty_tensor_release(ty_tensor *tensor) {
    if (tensor == NULL || ty_context_is_inherited(tensor->context) ||
        atomic_fetch_sub(&tensor->references, 1) != 1) {
        return;
    }
    if (tensor->context != NULL) {
        for (uint32_t i = 0; i < tensor->layout.shard_count; i++) {
            ty_driver *driver = ty_driver_of(tensor->layout.shards[i].device);
            if (tensor->borrowed) {
                ty_driver_let_go(driver, tensor->buffers[i]);
            } else {
                ty_driver_release(driver, tensor->buffers[i], ty_tensor_shard_bytes(tensor, i));
            }
        }
        ty_context_release(tensor->context);
    }
    if (tensor->release != NULL) {
        tensor->release(tensor->user);
    }
    free(tensor->owned);
    free(tensor);
}

ty_operand ty_tensor_window(const ty_tensor *tensor) {
    return tensor->layout.window != NULL
               ? *tensor->layout.window
               : ty_operand_dense(tensor->dtype, tensor->rank, tensor->shape);
}

ty_status ty_tensor_check_writable(const ty_tensor *tensor, ty_error *error) {
    if (tensor->read_only) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the tensor is read-only");
    }
    const ty_operand *window = tensor->layout.window;
    if (window == NULL) {
        return TY_OK;
    }
    uint32_t axes[TY_MAX_RANK];
    ty_operand_order(window, axes);
    int64_t reach = 0;
    for (uint32_t i = window->rank; i-- > 0;) {
        int64_t steps = window->shape[axes[i]] - 1;
        if (steps > 0 && window->strides[axes[i]] <= reach) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "a tensor of shape %s with the strides %s cannot be written: they must "
                           "be positive, and keep its elements apart",
                           ty_shape_text(window->rank, window->shape).text,
                           ty_shape_text(window->rank, window->strides).text);
        }
        reach += steps * window->strides[axes[i]];
    }
    return TY_OK;
}

uint64_t ty_tensor_shard_bytes(const ty_tensor *tensor, uint32_t shard) {
    if (tensor->layout.window != NULL) {
        int64_t begin = 0;
        int64_t end = 0;
        ty_operand_range(tensor->layout.window, &begin, &end);
        return (uint64_t)ty_dtype_bytes(tensor->dtype, end);
    }
    if (tensor->layout.shard_count == 1) {
        return tensor->bytes;
    }
    const ty_shard *range = &tensor->layout.shards[shard];
    int64_t elements = range->end - range->begin;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        elements *= axis == tensor->layout.axis ? 1 : tensor->shape[axis];
    }
    return (uint64_t)ty_dtype_bytes(tensor->dtype, elements);
}

/* The addresses that a tensor's elements lie between, where the caller can know them. */
typedef struct extent {
    const ty_core_device *device; /* NULL for host memory */
    uint64_t begin;
    uint64_t end; /* 0 if they are not known */
} extent;

/* Memory that we allocated on a device may have been lent out, and come back as `other`. */
static extent extent_of(const ty_tensor *tensor, const ty_tensor *other) {
    if (!tensor->borrowed) {
        const ty_core_device *device = other->borrowed ? other->layout.shards[0].device : NULL;
        if (tensor->layout.shard_count != 1 || tensor->layout.shards[0].device != device) {
            device = NULL;
        }
        uint64_t begin = device != NULL ? ty_driver_address(device->driver, tensor->buffers[0])
                                        : (uintptr_t)ty_tensor_data(tensor);
        return (extent){device, begin, begin != 0 ? begin + tensor->bytes : 0};
    }
    uint64_t end = tensor->address + ty_tensor_shard_bytes(tensor, 0);
    const ty_operand *window = tensor->layout.window;
    return (extent){tensor->layout.shards[0].device,
                    end - (window != NULL ? ty_operand_span(window) : tensor->bytes), end};
}

bool ty_tensors_overlap(const ty_tensor *a, const ty_tensor *b) {
    if (a->bytes == 0 || b->bytes == 0) {
        return false;
    }
    extent first = extent_of(a, b);
    extent second = extent_of(b, a);
    return a == b ||
           (first.device == second.device && first.begin < second.end && second.begin < first.end);
}

ty_dtype ty_tensor_dtype(const ty_tensor *tensor) {
    return tensor != NULL ? tensor->dtype : 0;
}

uint32_t ty_tensor_rank(const ty_tensor *tensor) {
    return tensor != NULL ? tensor->rank : 0;
}

const int64_t *ty_tensor_shape(const ty_tensor *tensor) {
    return tensor != NULL ? tensor->shape : NULL;
}

uint64_t ty_tensor_bytes(const ty_tensor *tensor) {
    return tensor != NULL ? tensor->bytes : 0;
}

void *ty_tensor_data(const ty_tensor *tensor) {
    if (tensor == NULL || tensor->layout.shard_count != 1 || tensor->layout.window != NULL) {
        return NULL;
    }
    const ty_core_device *device = tensor->layout.shards[0].device;
    return device == NULL || device->driver->host_memory ? tensor->buffers[0] : NULL;
}
