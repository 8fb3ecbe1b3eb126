/* Reading, writing and zeroing tensors, wherever their shards are. */
#include "run/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

/* The most host memory that a transfer borrows. */
enum { STAGING_BYTES = 4 << 20 };

/* A shard, seen from the whole tensor: `rows` runs of `row_bytes`, `pitch` apart. */
typedef struct shard_rows {
    char *host;
    uint64_t rows;
    uint64_t row_bytes;
    uint64_t pitch;
} shard_rows;

static shard_rows rows_of(const ty_tensor *tensor, uint32_t shard, char *whole) {
    shard_rows view = {.host = whole, .rows = 1};
    for (uint32_t axis = 0; axis < tensor->layout.axis; axis++) {
        view.rows *= (uint64_t)tensor->shape[axis];
    }
    int64_t skipped = tensor->layout.shards[shard].begin;
    for (uint32_t axis = tensor->layout.axis + 1; axis < tensor->rank; axis++) {
        skipped *= tensor->shape[axis];
    }
    view.host += ty_dtype_bytes(tensor->dtype, skipped);
    view.row_bytes = ty_tensor_shard_bytes(tensor, shard) / view.rows;
    view.pitch = tensor->bytes / view.rows;
    return view;
}

/* Moves `count` rows between the whole tensor and `dense`, which is on the device's side. */
static void move_rows(const shard_rows *view, uint64_t first, uint64_t count, char *dense,
                      uint32_t direction) {
    for (uint64_t row = 0; row < count; row++) {
        char *spread = view->host + (first + row) * view->pitch;
        char *packed = dense + row * view->row_bytes;
        if (direction == TY_COPY_TO_DEVICE) {
            memmove(packed, spread, (size_t)view->row_bytes);
        } else {
            memmove(spread, packed, (size_t)view->row_bytes);
        }
    }
}

/* Long rows go straight, and short ones are gathered in batches. */
static ty_status copy_rows(const shard_rows *view, ty_queue *queue, ty_buffer *buffer,
                           uint32_t direction, ty_error *error) {
    uint64_t batch = STAGING_BYTES / view->row_bytes;
    batch = batch < view->rows ? batch : view->rows;
    char *staging = NULL;
    if (batch > 1) {
        staging = malloc((size_t)(batch * view->row_bytes));
        if (staging == NULL) {
            return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while copying a tensor");
        }
    } else {
        batch = 1;
    }
    ty_status status = TY_OK;
    for (uint64_t row = 0; row < view->rows && status == TY_OK; row += batch) {
        uint64_t count = view->rows - row < batch ? view->rows - row : batch;
        if (staging != NULL && direction == TY_COPY_TO_DEVICE) {
            move_rows(view, row, count, staging, direction);
        }
        status = ty_queue_copy_now(
            queue, direction, staging != NULL ? staging : view->host + row * view->pitch,
            (ty_address){buffer, row * view->row_bytes}, count * view->row_bytes, error);
        if (staging != NULL && direction == TY_COPY_TO_HOST && status == TY_OK) {
            move_rows(view, row, count, staging, direction);
        }
    }
    free(staging);
    return status;
}

static ty_status copy_shard(const ty_tensor *tensor, uint32_t shard, char *whole,
                            uint32_t direction, ty_error *error) {
    ty_driver *driver = ty_driver_of(tensor->layout.shards[shard].device);
    shard_rows view = rows_of(tensor, shard, whole);
    if (driver->host_memory) {
        move_rows(&view, 0, view.rows, (char *)tensor->buffers[shard], direction);
        return TY_OK;
    }
    ty_queue *queue = NULL;
    TY_TRY(ty_queue_create(driver, &queue, error));
    ty_status status = copy_rows(&view, queue, tensor->buffers[shard], direction, error);
    ty_queue_release(queue);
    return status;
}

/* On a device, by way of a host copy of all that it spans. */
static ty_status copy_strided(const ty_tensor *tensor, void *data, uint32_t direction,
                              ty_error *error) {
    ty_driver *driver = ty_driver_of(tensor->layout.shards[0].device);
    ty_operand window = *tensor->layout.window;
    ty_operand dense = ty_operand_dense(tensor->dtype, tensor->rank, tensor->shape);
    uint64_t span = ty_operand_span(&window);
    ty_address start = {tensor->buffers[0], ty_tensor_shard_bytes(tensor, 0) - span};
    window.offset -= (int64_t)start.offset / ty_dtype_bytes(tensor->dtype, 1);
    void *copy = driver->host_memory ? NULL : malloc((size_t)span);
    void *memory = driver->host_memory ? ty_address_pointer(start) : copy;
    if (memory == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while copying a tensor");
    }
    ty_queue *queue = NULL;
    ty_status status = driver->host_memory ? TY_OK : ty_queue_create(driver, &queue, error);
    if (queue != NULL) {
        status = ty_queue_copy_now(queue, TY_COPY_TO_HOST, memory, start, span, error);
    }
    if (status == TY_OK && direction == TY_COPY_TO_HOST) {
        ty_operand_copy(&dense, data, &window, memory);
    } else if (status == TY_OK) {
        ty_operand_copy(&window, memory, &dense, data);
        status =
            queue != NULL ? ty_queue_copy_now(queue, direction, memory, start, span, error) : TY_OK;
    }
    ty_queue_release(queue);
    free(copy);
    return status;
}

static ty_status copy_tensor(const ty_tensor *tensor, void *data, uint64_t bytes,
                             uint32_t direction, ty_error *error) {
    if (tensor == NULL || (data == NULL && bytes != 0)) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "copying needs a tensor and memory");
    }
    if (tensor->placeholder) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a placeholder has no contents to copy");
    }
    if (bytes != tensor->bytes) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%s %s holds %" PRIu64 " bytes, not %" PRIu64,
                       ty_dtype_lookup(tensor->dtype)->name,
                       ty_shape_text(tensor->rank, tensor->shape).text, tensor->bytes, bytes);
    }
    TY_TRY(ty_context_check_process(tensor->context, error));
    TY_TRY(direction == TY_COPY_TO_DEVICE ? ty_tensor_check_writable(tensor, error) : TY_OK);
    ty_error failure;
    failure.message[0] = '\0';
    ty_status status = TY_OK;
    for (uint32_t i = 0; i < tensor->layout.shard_count && bytes != 0 && status == TY_OK; i++) {
        status = tensor->layout.window != NULL ? copy_strided(tensor, data, direction, &failure)
                                               : copy_shard(tensor, i, data, direction, &failure);
    }
    return ty_hand_over(status, &failure, error);
}

ty_status ty_tensor_write(ty_tensor *tensor, const void *data, uint64_t bytes, ty_error *error) {
    return copy_tensor(tensor, (void *)data, bytes, TY_COPY_TO_DEVICE, error);
}

ty_status ty_tensor_read(const ty_tensor *tensor, void *data, uint64_t bytes, ty_error *error) {
    return copy_tensor(tensor, data, bytes, TY_COPY_TO_HOST, error);
}

ty_status ty_tensor_zero_shard(ty_tensor *tensor, uint32_t shard, ty_queue *queue,
                               ty_error *error) {
    uint64_t bytes = ty_tensor_shard_bytes(tensor, shard);
    ty_buffer *buffer = tensor->buffers[shard];
    if (bytes == 0) {
        return TY_OK;
    }
    if (queue->driver->host_memory) {
        memset(buffer, 0, (size_t)bytes);
        return TY_OK;
    }
    uint64_t piece = bytes < STAGING_BYTES ? bytes : STAGING_BYTES;
    void *zeros = calloc(1, (size_t)piece);
    if (zeros == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while zeroing state");
    }
    ty_status status = TY_OK;
    for (uint64_t done = 0; done < bytes && status == TY_OK; done += piece) {
        status = ty_queue_copy_now(queue, TY_COPY_TO_DEVICE, zeros, (ty_address){buffer, done},
                                   bytes - done < piece ? bytes - done : piece, error);
    }
    free(zeros);
    return status;
}
