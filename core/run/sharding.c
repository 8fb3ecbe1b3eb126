/* Tensors on devices: from the caller's sharding to a layout of buffers. */
#include "base/record.h"
#include "run/tensor.h"

#include <inttypes.h>

typedef struct cutting {
    ty_arena arena;
    ty_dtype dtype;
    uint32_t rank;
    const int64_t *shape;
    uint64_t bytes;
    ty_layout layout;
    ty_shard *shards;
} cutting;

/* Cuts lie at multiples of this. */
static int64_t granule_of(const cutting *cut, uint32_t axis) {
    return axis + 1 == cut->rank ? ty_dtype_lookup(cut->dtype)->block_elements : 1;
}

/* The longest range of an axis that fits one buffer of the device; 0 if none does. */
static int64_t longest_range(const cutting *cut, uint32_t axis, const ty_core_device *device) {
    uint64_t limit = device != NULL ? device->description.max_allocation : 0;
    if (limit == 0 || cut->bytes <= limit) {
        return INT64_MAX;
    }
    if (axis >= cut->rank) {
        return 0;
    }
    int64_t granule = granule_of(cut, axis);
    uint64_t granule_bytes = cut->bytes / (uint64_t)(cut->shape[axis] / granule);
    return (int64_t)(limit / granule_bytes) * granule;
}

/* Adds a range of the layout's axis, in as many buffers as it takes. */
static ty_status add_range(cutting *cut, ty_core_device *device, int64_t begin, int64_t end,
                           ty_error *error) {
    int64_t longest = longest_range(cut, cut->layout.axis, device);
    if (device != NULL && longest == 0) {
        return ty_fail(error, TY_OVER_LIMIT,
                       "a tensor of shape %s cannot be cut along axis %u into buffers of %s, the "
                       "most that %s allows",
                       ty_shape_text(cut->rank, cut->shape).text, cut->layout.axis,
                       ty_bytes_text(device->description.max_allocation).text, device->name);
    }
    do {
        int64_t length = end - begin < longest ? end - begin : longest;
        uint32_t count = cut->layout.shard_count;
        cut->shards = ty_arena_grow(&cut->arena, cut->shards, count, sizeof *cut->shards);
        if (cut->shards == NULL) {
            return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a tensor");
        }
        cut->shards[count] = (ty_shard){begin, begin + length, device};
        cut->layout.shards = cut->shards;
        cut->layout.shard_count++;
        begin += length;
    } while (begin < end);
    return TY_OK;
}

static ty_status find_place(const ty_context *context, const char *name,
                            ty_core_device **out_device, ty_error *error) {
    *out_device = NULL;
    if (name == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a tensor's device has no name");
    }
    if (strcmp(name, "host") == 0) {
        return TY_OK;
    }
    return ty_context_find_device(context, name, out_device, error);
}

/* All on one device, cut along the outermost axis that gives small enough buffers. */
static ty_status cut_whole(cutting *cut, ty_core_device *device, ty_error *error) {
    uint32_t axis = 0;
    while (axis + 1 < cut->rank && longest_range(cut, axis, device) == 0) {
        axis++;
    }
    cut->layout.axis = axis;
    return add_range(cut, device, 0, cut->rank != 0 ? cut->shape[axis] : 1, error);
}

static ty_status check_extents(const cutting *cut, const ty_sharding *sharding, ty_error *error) {
    int64_t left = cut->shape[sharding->axis];
    int64_t granule = granule_of(cut, sharding->axis);
    for (uint32_t i = 0; i < sharding->shard_count && left >= 0; i++) {
        if (sharding->extents[i] < 0 || sharding->extents[i] % granule != 0) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "shard %u has extent %" PRId64 ", not a whole multiple of %" PRId64, i,
                           sharding->extents[i], granule);
        }
        left -= sharding->extents[i];
    }
    if (left != 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "the shards' extents do not add up to %" PRId64 ", that of axis %u of %s",
                       cut->shape[sharding->axis], sharding->axis,
                       ty_shape_text(cut->rank, cut->shape).text);
    }
    return TY_OK;
}

static ty_status cut_shards(cutting *cut, const ty_context *context, const ty_sharding *sharding,
                            ty_error *error) {
    if (context == NULL || sharding == NULL || sharding->struct_size < sizeof *sharding ||
        sharding->shard_count == 0 || sharding->devices == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "a tensor on devices needs a context, and a sharding with its struct_size "
                       "and at least one device");
    }
    TY_TRY(ty_record_tail("ty_sharding", sharding, offsetof(ty_sharding, reserved),
                          sharding->struct_size, error));
    TY_TRY(ty_context_check_process(context, error));
    ty_core_device *device = NULL;
    if (sharding->shard_count == 1) {
        TY_TRY(find_place(context, sharding->devices[0], &device, error));
        return cut_whole(cut, device, error);
    }
    if (sharding->axis >= cut->rank) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a tensor of rank %u has no axis %u to shard",
                       cut->rank, sharding->axis);
    }
    if (sharding->extents != NULL) {
        TY_TRY(check_extents(cut, sharding, error));
    }
    cut->layout.axis = sharding->axis;
    int64_t granule = granule_of(cut, sharding->axis);
    int64_t granules = cut->shape[sharding->axis] / granule;
    int64_t begin = 0;
    for (uint32_t i = 0; i < sharding->shard_count; i++) {
        int64_t even = granules / sharding->shard_count + (i < granules % sharding->shard_count);
        int64_t extent = sharding->extents != NULL ? sharding->extents[i] : even * granule;
        TY_TRY(find_place(context, sharding->devices[i], &device, error));
        if (extent != 0 && cut->bytes != 0) {
            TY_TRY(add_range(cut, device, begin, begin + extent, error));
        }
        begin += extent;
    }
    return cut->bytes != 0 ? TY_OK : cut_whole(cut, device, error);
}

static ty_status describe_sharded(ty_context *context, ty_dtype dtype, uint32_t rank,
                                  const int64_t *shape, const ty_sharding *sharding,
                                  ty_tensor **out_tensor, ty_error *error) {
    TY_TRY(ty_tensor_clear_result(out_tensor, error));
    cutting cut = {.dtype = dtype, .rank = rank, .shape = shape};
    ty_status status = ty_tensor_measure(dtype, rank, shape, &cut.bytes, error);
    if (status == TY_OK) {
        status = cut_shards(&cut, context, sharding, error);
    }
    if (status == TY_OK) {
        status = ty_tensor_describe(context, dtype, rank, shape, &cut.layout, out_tensor, error);
    }
    ty_arena_release(&cut.arena);
    return status;
}

ty_status ty_tensor_create_sharded(ty_context *context, ty_dtype dtype, uint32_t rank,
                                   const int64_t *shape, const ty_sharding *sharding,
                                   ty_tensor **out_tensor, ty_error *error) {
    TY_TRY(describe_sharded(context, dtype, rank, shape, sharding, out_tensor, error));
    ty_tensor *tensor = *out_tensor;
    ty_error failure = {0};
    ty_status status = TY_OK;
    for (uint32_t i = 0; i < tensor->layout.shard_count && tensor->bytes != 0; i++) {
        status =
            ty_driver_allocate(ty_driver_of(tensor->layout.shards[i].device),
                               ty_tensor_shard_bytes(tensor, i), &tensor->buffers[i], &failure);
        if (status != TY_OK) {
            ty_tensor_release(tensor);
            *out_tensor = NULL;
            break;
        }
    }
    return ty_hand_over(status, &failure, error);
}

ty_status ty_tensor_create_on(ty_context *context, const char *device, ty_dtype dtype,
                              uint32_t rank, const int64_t *shape, ty_tensor **out_tensor,
                              ty_error *error) {
    ty_sharding sharding = {.struct_size = sizeof sharding, .shard_count = 1, .devices = &device};
    return ty_tensor_create_sharded(context, dtype, rank, shape, &sharding, out_tensor, error);
}

ty_status ty_tensor_placeholder(ty_context *context, ty_dtype dtype, uint32_t rank,
                                const int64_t *shape, const ty_sharding *sharding,
                                ty_tensor **out_tensor, ty_error *error) {
    if (sharding != NULL) {
        TY_TRY(describe_sharded(context, dtype, rank, shape, sharding, out_tensor, error));
    } else {
        TY_TRY(ty_tensor_describe(NULL, dtype, rank, shape, NULL, out_tensor, error));
    }
    (*out_tensor)->placeholder = true;
    return TY_OK;
}
