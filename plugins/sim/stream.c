/* Streams: a thread that takes work in order, and a failure that sticks. */
#include "sim.h"

#include <errno.h>
#include <inttypes.h>
#include <semaphore.h>
#include <stdlib.h>
#include <tensoryard/system.h>

/* The clock's low bits are random enough to shuffle the streams. */
static void dawdle(const sim_settings *settings) {
    double fraction = (double)((ty_now() * 0x9e3779b97f4a7c15U) >> 40) / (1 << 24);
    double seconds = settings->delay + settings->jitter * fraction;
    if (seconds > 0) {
        struct timespec pause = ty_timespec_of((uint64_t)((seconds < 1e9 ? seconds : 1e9) * 1e9));
        (void)nanosleep(&pause, NULL);
    }
}

static bool has_failed_by(const ty_stream *stream, uint64_t ticket) {
    return stream->failed_from != 0 && stream->failed_from <= ticket;
}

static void fail_stream(ty_stream *stream, const ty_error *failure) {
    if (stream->failed_from == 0) {
        stream->failed_from = stream->completed + 1;
        stream->failure = *failure;
    }
}

void sim_stream_inherit_failure(ty_stream *stream, const ty_device *origin,
                                const ty_error *failure) {
    ty_error own = *failure;
    if (origin != stream->device) {
        ty_error_prefix(&own, "it waited for work that failed on sim:%s", origin->id);
        own.status = own.status == TY_DEVICE_LOST ? TY_DEVICE_ERROR : own.status;
    }
    fail_stream(stream, &own);
}

static void await_other(ty_stream *stream, const sim_work *work) {
    ty_stream *other = work->other;
    while (other->completed < work->other_ticket) {
        pthread_cond_wait(&other->changed, &stream->device->plugin->lock);
    }
    if (has_failed_by(other, work->other_ticket)) {
        sim_stream_inherit_failure(stream, other->device, &other->failure);
    }
}

/* Gives up the lock while the work runs. */
static void perform(ty_stream *stream, const sim_work *work) {
    ty_device *device = stream->device;
    ty_error failure;
    if (device->lost) {
        ty_error_format(&failure, TY_DEVICE_LOST, "the simulated device is gone");
        fail_stream(stream, &failure);
    }
    if (stream->failed_from != 0) {
        return;
    }
    sim_unlock(device);
    uint64_t begin = ty_now();
    dawdle(&device->settings);
    ty_status status = sim_work_run(device, work, &failure);
    uint64_t end = ty_now();
    sim_lock(device);
    if (status != TY_OK) {
        device->lost |= status == TY_DEVICE_LOST;
        fail_stream(stream, &failure);
    }
    if (stream->timed && stream->completed >= stream->untimed) {
        stream->times[2 * (stream->completed - stream->untimed)] = begin;
        stream->times[2 * (stream->completed - stream->untimed) + 1] = end;
    }
}

static void *stream_main(void *argument) {
    ty_stream *stream = argument;
    sim_lock(stream->device);
    while (stream->first != NULL || !stream->stopping) {
        sim_work *work = stream->first;
        if (work == NULL) {
            pthread_cond_wait(&stream->changed, &stream->device->plugin->lock);
            continue;
        }
        stream->first = work->next;
        if (work->kind == SIM_WORK_WAIT) {
            await_other(stream, work);
        } else if (work->kind == SIM_WORK_SIGNAL_NATIVE) {
            sem_post(work->target);
        } else {
            if (work->meeting != NULL) {
                sim_meet(stream, work->meeting);
            }
            perform(stream, work);
            if (work->meeting != NULL) {
                sim_meet(stream, work->meeting);
            }
            stream->completed++;
            pthread_cond_broadcast(&stream->changed);
        }
        sim_work_release(work);
    }
    sim_unlock(stream->device);
    return NULL;
}

static bool start_thread(ty_stream *stream) {
    ty_condition_init(&stream->changed);
    return ty_thread_start(&stream->thread, stream_main, stream);
}

static ty_status add_stream(ty_device *device, ty_stream **out_stream, ty_error *error) {
    TY_TRY(sim_admit(device, SIM_STREAM, error));
    if (device->counters.streams >= device->settings.description.max_streams) {
        return ty_fail(error, TY_OVER_LIMIT, "all of its %u streams are in use",
                       device->settings.description.max_streams);
    }
    ty_stream *stream = calloc(1, sizeof *stream);
    if (stream == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a stream");
    }
    stream->device = device;
    stream->references = 1;
    if (!start_thread(stream)) {
        sim_stream_unreference(stream);
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of memory or threads for a stream");
    }
    device->counters.streams++;
    device->counters.streams_created++;
    *out_stream = stream;
    return TY_OK;
}

ty_status sim_stream_create(ty_device *device, ty_stream **out_stream, ty_error *error) {
    sim_lock(device);
    ty_status status = add_stream(device, out_stream, error);
    sim_unlock(device);
    return status;
}

void sim_stream_unreference(ty_stream *stream) {
    if (--stream->references == 0) {
        pthread_cond_destroy(&stream->changed);
        free(stream->times);
        free(stream);
    }
}

void sim_stream_release(ty_device *device, ty_stream *stream) {
    sim_lock(device);
    if (stream->completed != stream->issued) {
        sim_report_misuse(device, NULL, TY_INVALID_ARGUMENT,
                          "a stream was released with work pending");
    }
    stream->stopping = true;
    pthread_cond_broadcast(&stream->changed);
    sim_unlock(device);
    pthread_join(stream->thread, NULL);
    sim_lock(device);
    stream->device->counters.streams--;
    sim_stream_unreference(stream);
    sim_unlock(device);
}

ty_status sim_stream_make_room(ty_stream *stream, ty_error *error) {
    if (!stream->timed || stream->issued - stream->untimed < stream->time_capacity) {
        return TY_OK;
    }
    uint64_t capacity = stream->time_capacity != 0 ? 2 * stream->time_capacity : 64;
    uint64_t *times = realloc(stream->times, (size_t)capacity * 2 * sizeof *times);
    if (times == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for timestamps");
    }
    stream->times = times;
    stream->time_capacity = capacity;
    return TY_OK;
}

void sim_stream_enqueue(ty_stream *stream, sim_work *work, uint64_t *out_ticket) {
    if (work->kind != SIM_WORK_WAIT && work->kind != SIM_WORK_SIGNAL_NATIVE) {
        *out_ticket = ++stream->issued;
    }
    *(stream->first != NULL ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    pthread_cond_broadcast(&stream->changed);
}

static ty_status await_ticket(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                              ty_error *error) {
    if (ticket > stream->issued) {
        return sim_refuse(stream->device, error, TY_INVALID_ARGUMENT,
                          "ticket %" PRIu64 " has not been given out", ticket);
    }
    pthread_mutex_t *lock = &stream->device->plugin->lock;
    bool forever = timeout > INT64_MAX;
    struct timespec deadline = ty_timespec_of(forever ? 0 : ty_now() + timeout);
    while (stream->completed < (has_failed_by(stream, ticket) ? stream->issued : ticket)) {
        if (forever) {
            pthread_cond_wait(&stream->changed, lock);
        } else if (pthread_cond_timedwait(&stream->changed, lock, &deadline) == ETIMEDOUT) {
            return ty_fail(error, TY_TIMED_OUT, "ticket %" PRIu64 " is not complete", ticket);
        }
    }
    if (has_failed_by(stream, ticket)) {
        *error = stream->failure;
        return error->status;
    }
    return TY_OK;
}

ty_status sim_stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout, ty_error *error) {
    sim_lock(stream->device);
    ty_status status = await_ticket(stream, ticket, timeout, error);
    sim_unlock(stream->device);
    return status;
}

ty_status sim_times_enable(ty_stream *stream, uint32_t enabled, ty_error *error) {
    if (!stream->device->settings.timestamps) {
        return ty_fail(error, TY_UNSUPPORTED, "its timestamps are turned off");
    }
    sim_lock(stream->device);
    stream->timed = enabled != 0;
    stream->untimed = stream->issued;
    sim_unlock(stream->device);
    return TY_OK;
}

ty_status sim_times_read(ty_stream *stream, uint64_t ticket, uint64_t *out_begin, uint64_t *out_end,
                         ty_error *error) {
    sim_lock(stream->device);
    bool known = stream->timed && ticket > stream->untimed && ticket <= stream->completed &&
                 !has_failed_by(stream, ticket);
    if (known) {
        *out_begin = stream->times[2 * (ticket - stream->untimed - 1)];
        *out_end = stream->times[2 * (ticket - stream->untimed - 1) + 1];
    }
    sim_unlock(stream->device);
    return known ? TY_OK : ty_fail(error, TY_NOT_FOUND, "ticket %" PRIu64 " was not timed", ticket);
}
