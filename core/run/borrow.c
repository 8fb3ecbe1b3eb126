/* Tensors on the caller's own memory, and where any tensor's memory is. */
#include "base/record.h"
#include "run/tensor.h"

#include <inttypes.h>

/* The window on memory that starts at the lowest element. */
static ty_status describe_window(ty_dtype dtype, uint32_t rank, const int64_t *shape,
                                 const int64_t *strides, ty_operand *out_window, ty_error *error) {
    *out_window = ty_operand_dense(dtype, rank, shape);
    if (strides == NULL || ty_operand_elements(out_window) == 0) {
        return TY_OK;
    }
    int64_t reach = 0;
    for (uint32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] == 1) {
            continue;
        }
        int64_t step = 0;
        if (strides[axis] < -TY_MAX_ELEMENTS || strides[axis] > TY_MAX_ELEMENTS ||
            __builtin_mul_overflow(shape[axis] - 1, imaxabs(strides[axis]), &step) ||
            step > TY_MAX_ELEMENTS - reach) {
            return ty_fail(error, TY_OVER_LIMIT, "the strides %s reach over 2^48 elements",
                           ty_shape_text(rank, strides).text);
        }
        reach += step;
        out_window->strides[axis] = strides[axis];
        out_window->offset += strides[axis] < 0 ? step : 0;
    }
    if (ty_dtype_is_quantised(dtype) && !ty_operand_is_dense(out_window)) {
        return ty_fail(error, TY_UNSUPPORTED, "a borrowed %s tensor must be dense",
                       ty_dtype_text(dtype));
    }
    return TY_OK;
}

static ty_status check_address(ty_dtype dtype, const void *data, uint64_t bytes, ty_error *error) {
    if (data == NULL && bytes != 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the memory to borrow is NULL");
    }
    uint32_t alignment = ty_dtype_lookup(dtype)->block_bytes;
    if (ty_dtype_is_quantised(dtype)) {
        alignment = sizeof(uint16_t);
    } else if (dtype == TY_C64) {
        alignment = sizeof(float);
    }
    if ((uintptr_t)data % alignment != 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "memory borrowed for %s must be aligned to %u bytes, and %p is not",
                       ty_dtype_text(dtype), alignment, data);
    }
    return TY_OK;
}

/* NULL for the host, and for a device that works in host memory. */
static ty_status find_lender(ty_context *context, const char *name, ty_core_device **out_device,
                             ty_error *error) {
    *out_device = NULL;
    if (name == NULL || strcmp(name, "host") == 0) {
        return TY_OK;
    }
    if (context == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "memory on %s needs a context", name);
    }
    TY_TRY(ty_context_check_process(context, error));
    ty_core_device *device = NULL;
    TY_TRY(ty_context_find_device(context, name, &device, error));
    *out_device = device->driver->host_memory ? NULL : device;
    return *out_device != NULL ? ty_driver_check_interop(device->driver, error) : TY_OK;
}

/* Kernels count on a device's alignment, so a window starts at the boundary below its memory. */
static ty_status align_start(const ty_core_device *device, ty_operand *window, char **start,
                             ty_error *error) {
    uint64_t lead = device != NULL ? (uintptr_t)*start % device->description.alignment : 0;
    const ty_dtype_traits *traits = ty_dtype_lookup(window->dtype);
    if (lead != 0 && (traits->block_elements != 1 || lead % traits->block_bytes != 0)) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "%s memory borrowed on %s must be aligned to %" PRIu64 " bytes",
                       traits->name, device->name, device->description.alignment);
    }
    *start -= lead;
    window->offset += (int64_t)(lead / traits->block_bytes);
    return TY_OK;
}

static ty_status borrow(ty_context *context, ty_dtype dtype, uint32_t rank, const int64_t *shape,
                        const ty_loan *loan, ty_tensor **out_tensor, ty_error *error) {
    uint64_t bytes = 0;
    ty_shard shard = {0};
    ty_operand window;
    TY_TRY(ty_tensor_measure(dtype, rank, shape, &bytes, error));
    TY_TRY(check_address(dtype, loan->data, bytes, error));
    TY_TRY(describe_window(dtype, rank, shape, loan->strides, &window, error));
    TY_TRY(find_lender(context, loan->device, &shard.device, error));
    char *start = loan->data;
    if (bytes != 0) {
        start -= ty_dtype_bytes(dtype, window.offset);
        TY_TRY(align_start(shard.device, &window, &start, error));
    }
    bool plain = window.offset == 0 && (bytes == 0 || ty_operand_is_dense(&window));
    ty_layout layout = {.shard_count = 1, .shards = &shard, .window = plain ? NULL : &window};
    TY_TRY(ty_tensor_describe(shard.device != NULL ? context : NULL, dtype, rank, shape, &layout,
                              out_tensor, error));
    ty_tensor *tensor = *out_tensor;
    tensor->borrowed = true;
    tensor->read_only = (loan->flags & TY_LOAN_READ_ONLY) != 0;
    tensor->address = (uintptr_t)start;
    if (shard.device == NULL) {
        tensor->buffers[0] = (ty_buffer *)start;
    } else if (bytes != 0) {
        TY_TRY(ty_driver_borrow(shard.device->driver, tensor->address,
                                ty_tensor_shard_bytes(tensor, 0), &tensor->buffers[0], error));
    }
    tensor->release = loan->release;
    tensor->user = loan->user;
    return TY_OK;
}

ty_status ty_tensor_borrow_from(ty_context *context, ty_dtype dtype, uint32_t rank,
                                const int64_t *shape, const ty_loan *loan, ty_tensor **out_tensor,
                                ty_error *error) {
    TY_TRY(ty_tensor_clear_result(out_tensor, error));
    ty_loan known;
    TY_TRY(ty_record_take("ty_loan", &known, sizeof known, loan, error));
    TY_TRY(ty_record_known("ty_loan", known.flags & ~(uint32_t)TY_LOAN_READ_ONLY, error));
    ty_error failure = {0};
    ty_status status = borrow(context, dtype, rank, shape, &known, out_tensor, &failure);
    if (status != TY_OK) {
        ty_tensor_release(*out_tensor);
        *out_tensor = NULL;
    }
    return ty_hand_over(status, &failure, error);
}

ty_status ty_tensor_borrow(ty_dtype dtype, uint32_t rank, const int64_t *shape, void *data,
                           ty_tensor **out_tensor, ty_error *error) {
    ty_loan loan = {.struct_size = sizeof loan, .data = data};
    return ty_tensor_borrow_from(NULL, dtype, rank, shape, &loan, out_tensor, error);
}

static ty_status locate(const ty_tensor *tensor, ty_native_memory *memory, ty_error *error) {
    TY_TRY(ty_context_check_process(tensor->context, error));
    if (tensor->placeholder || tensor->layout.shard_count != 1) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a tensor %s has no single address",
                       tensor->placeholder ? "that is a placeholder" : "in several buffers");
    }
    ty_driver *driver = ty_driver_of(tensor->layout.shards[0].device);
    memory->device = driver->name;
    memory->flags = tensor->read_only ? TY_LOAN_READ_ONLY : 0;
    memory->device_type = TY_NATIVE_HOST;
    if (!driver->host_memory) {
        TY_TRY(ty_driver_check_interop(driver, error));
        memory->device_type = ty_driver_native_type(driver, &memory->device_ordinal);
    }
    ty_operand window = ty_tensor_window(tensor);
    memcpy(memory->strides, window.strides, sizeof memory->strides);
    uint64_t address =
        tensor->borrowed ? tensor->address : ty_driver_address(driver, tensor->buffers[0]);
    memory->address = address + (uint64_t)ty_dtype_bytes(tensor->dtype, window.offset);
    return TY_OK;
}

ty_status ty_tensor_native(const ty_tensor *tensor, ty_native_memory *memory, ty_error *error) {
    if (tensor == NULL || memory == NULL || memory->struct_size == 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "this needs a tensor, and a ty_native_memory with its struct_size set");
    }
    ty_native_memory full = {.struct_size = memory->struct_size};
    TY_TRY(locate(tensor, &full, error));
    memcpy(memory, &full, full.struct_size < sizeof full ? full.struct_size : sizeof full);
    return TY_OK;
}
