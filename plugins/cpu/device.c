/* Opening the device, and its streams. All work is done before the call that gives it returns, so
   a stream is only a counter and the calling thread's workspace. */
#include "device.h"

#include <stdlib.h>
#include <string.h>
#include <tensoryard/system.h>

typedef struct interval {
    uint64_t begin;
    uint64_t end;
} interval;

struct ty_stream {
    ty_device *device;
    void *workspace;
    uint64_t ticket; /* the last given out */

    bool timing;
    uint64_t first_timed; /* the ticket of times[0] */
    interval *times;
    size_t time_count;
    size_t time_capacity;
};

ty_status cpu_device_open(cpu_engine engine, ty_device **out_device, ty_error *error) {
    ty_device *device = calloc(1, sizeof *device);
    if (!device) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "no memory to open the CPU device");
    }
    device->engine = engine;
    ty_status status = cpu_pool_create(engine.threads, &device->engine.pool, error);
    if (status != TY_OK) {
        free(device);
        return status;
    }
    pthread_mutex_init(&device->mutex, NULL);
    *out_device = device;
    return TY_OK;
}

static void device_close(ty_device *device) {
    cpu_pool_destroy(device->engine.pool);
    pthread_mutex_destroy(&device->mutex);
    free(device);
}

static ty_status stream_create(ty_device *device, ty_stream **out_stream, ty_error *error) {
    ty_stream *stream = calloc(1, sizeof *stream);
    void *workspace = aligned_alloc(CPU_CACHE_LINE, CPU_WORKSPACE_BYTES);
    if (!stream || !workspace) {
        free(stream);
        free(workspace);
        return ty_fail(error, TY_OUT_OF_MEMORY, "no memory for a CPU stream's %s of tiles",
                       ty_bytes_text(CPU_WORKSPACE_BYTES).text);
    }
    stream->device = device;
    stream->workspace = workspace;
    atomic_fetch_add(&device->streams, 1);
    *out_stream = stream;
    return TY_OK;
}

static void stream_release(ty_device *device, ty_stream *stream) {
    atomic_fetch_sub(&device->streams, 1);
    free(stream->times);
    free(stream->workspace);
    free(stream);
}

static ty_status begin_work(ty_stream *stream, ty_error *error) {
    if (!stream->timing) {
        return TY_OK;
    }
    if (stream->time_count == stream->time_capacity) {
        size_t capacity = stream->time_capacity * 2 + 64;
        interval *times = realloc(stream->times, capacity * sizeof *times);
        if (!times) {
            return ty_fail(error, TY_OUT_OF_MEMORY, "no memory for %zu timestamps", capacity);
        }
        stream->times = times;
        stream->time_capacity = capacity;
    }
    stream->times[stream->time_count].begin = ty_now();
    return TY_OK;
}

/* Returns the work's ticket. */
static uint64_t end_work(ty_stream *stream) {
    if (stream->timing) {
        stream->times[stream->time_count++].end = ty_now();
    }
    return ++stream->ticket;
}

static ty_status submit(ty_stream *stream, ty_executable *executable,
                        const ty_submission *submission, uint64_t *out_ticket, ty_error *error) {
    TY_TRY(begin_work(stream, error));
    TY_TRY(cpu_executable_run(executable, submission, stream->workspace, error));
    *out_ticket = end_work(stream);
    return TY_OK;
}

static ty_status transfer(ty_stream *stream, const ty_copy *copy, uint64_t *out_ticket,
                          ty_error *error) {
    TY_TRY(begin_work(stream, error));
    if (copy->bytes > 0) {
        char *data = (char *)copy->device.buffer + copy->device.offset;
        if (copy->direction == TY_COPY_TO_DEVICE) {
            memmove(data, copy->host, (size_t)copy->bytes);
        } else {
            memmove(copy->host, data, (size_t)copy->bytes);
        }
    }
    *out_ticket = end_work(stream);
    return TY_OK;
}

static ty_status stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket,
                             ty_error *error) {
    (void)stream;
    (void)other;
    (void)ticket;
    (void)error;
    return TY_OK;
}

static ty_status stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                             ty_error *error) {
    (void)timeout;
    return stream_wait(stream, stream, ticket, error);
}

const ty_device_api cpu_device_api = {
    .struct_size = sizeof cpu_device_api,
    .close = device_close,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .prepare = cpu_prepare,
    .executable_release = cpu_executable_release,
    .stream_create = stream_create,
    .stream_release = stream_release,
    .submit = submit,
    .copy = transfer,
    .stream_wait = stream_wait,
    .stream_sync = stream_sync,
};

static ty_status timestamps_enable(ty_stream *stream, uint32_t enabled, ty_error *error) {
    (void)error;
    stream->timing = enabled != 0;
    if (enabled) {
        stream->first_timed = stream->ticket + 1;
        stream->time_count = 0;
    }
    return TY_OK;
}

static ty_status timestamps_read(ty_stream *stream, uint64_t ticket, uint64_t *out_begin,
                                 uint64_t *out_end, ty_error *error) {
    if (ticket < stream->first_timed || ticket - stream->first_timed >= stream->time_count) {
        return ty_fail(error, TY_NOT_FOUND, "ticket %llu was not timed",
                       (unsigned long long)ticket);
    }
    *out_begin = stream->times[ticket - stream->first_timed].begin;
    *out_end = stream->times[ticket - stream->first_timed].end;
    return TY_OK;
}

const ty_timestamps_extension cpu_timestamps = {
    .struct_size = sizeof cpu_timestamps,
    .enable = timestamps_enable,
    .read = timestamps_read,
};

static uint32_t counters_read(ty_device *device, ty_counter *counters, uint32_t capacity) {
    pthread_mutex_lock(&device->mutex);
    const ty_counter all[] = {
        {"bytes", device->bytes},
        {"peak_bytes", device->peak_bytes},
        {"streams", atomic_load(&device->streams)},
        {"threads", device->engine.threads},
        {"reference_nodes", atomic_load(&device->reference_nodes)},
    };
    pthread_mutex_unlock(&device->mutex);
    uint32_t count = 0;
    for (; count < capacity && count < TY_COUNT(all); count++) {
        counters[count] = all[count];
    }
    return count;
}

const ty_counters_extension cpu_counters = {
    .struct_size = sizeof cpu_counters,
    .read = counters_read,
};
