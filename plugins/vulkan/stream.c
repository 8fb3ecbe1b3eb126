#include "stream.h"

#include "timestamps.h"

#include <stdlib.h>

enum { POLLING_NANOSECONDS = 10000000 };

/* Once a device is lost, every later call says so, whatever the driver answers. */
static ty_status check_device(ty_device *device, VkResult result, const char *action,
                              ty_error *error) {
    if (result == VK_ERROR_DEVICE_LOST) {
        device->lost = true;
    }
    return vk_check(device->lost ? VK_ERROR_DEVICE_LOST : result, action, error);
}

static ty_status create_timeline(ty_device *device, VkSemaphore *out_semaphore, ty_error *error) {
    VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type};
    return vk_check(device->vk.CreateSemaphore(device->handle, &info, NULL, out_semaphore),
                    "create a semaphore", error);
}

ty_status vk_stream_create(ty_device *device, ty_stream **out_stream, ty_error *error) {
    TY_TRY(check_device(device, VK_SUCCESS, "create a stream", error));
    ty_stream *stream = calloc(1, sizeof *stream);
    if (!stream) {
        return vk_no_host_memory(error, "a stream");
    }
    stream->device = device;
    stream->identity = ++device->last_identity;
    for (uint32_t i = 1; i < device->adapter->queue_count; i++) {
        if (device->queue_users[i] < device->queue_users[stream->queue]) {
            stream->queue = i;
        }
    }
    device->queue_users[stream->queue]++;
    device->streams++;
    ty_status status = create_timeline(device, &stream->tickets, error);
    if (status == TY_OK) {
        status = create_timeline(device, &stream->steps, error);
    }
    if (status != TY_OK) {
        vk_stream_release(device, stream);
        return status;
    }
    *out_stream = stream;
    return TY_OK;
}

void vk_stream_release(ty_device *device, ty_stream *stream) {
    /* Any queue may still hold a wait for this stream's semaphore. */
    for (uint32_t i = 0; i < device->adapter->queue_count; i++) {
        device->vk.QueueWaitIdle(device->queues[i]);
    }
    vk_timestamps_release(stream);
    for (uint32_t i = 0; i < COPY_SLOTS; i++) {
        vk_commands_release(device, stream->copy_commands[i]);
    }
    vk_buffer_destroy(device, &stream->staging);
    device->vk.DestroySemaphore(device->handle, stream->tickets, NULL);
    device->vk.DestroySemaphore(device->handle, stream->steps, NULL);
    device->queue_users[stream->queue]--;
    device->streams--;
    free(stream);
}

/* Adds the signals to a batch, and submits it. */
static ty_status submit_batch(ty_stream *stream, VkSubmitInfo batch, uint64_t awaited,
                              bool ends_ticket, ty_error *error) {
    ty_device *device = stream->device;
    TY_TRY(check_device(device, VK_SUCCESS, "submit work", error));
    const VkSemaphore semaphores[] = {stream->steps, stream->tickets};
    const uint64_t values[] = {stream->last_step + 1, stream->last_ticket + 1};
    VkTimelineSemaphoreSubmitInfo timeline = {.sType =
                                                  VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                              .waitSemaphoreValueCount = batch.waitSemaphoreCount,
                                              .pWaitSemaphoreValues = &awaited,
                                              .signalSemaphoreValueCount = ends_ticket ? 2 : 1,
                                              .pSignalSemaphoreValues = values};
    batch.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO;
    batch.pNext = &timeline;
    batch.signalSemaphoreCount = timeline.signalSemaphoreValueCount;
    batch.pSignalSemaphores = semaphores;
    VkResult result =
        device->vk.QueueSubmit(device->queues[stream->queue], 1, &batch, VK_NULL_HANDLE);
    TY_TRY(check_device(device, result, "submit work", error));
    stream->last_step++;
    stream->last_ticket += ends_ticket;
    return TY_OK;
}

ty_status vk_stream_step(ty_stream *stream, VkCommandBuffer commands, uint32_t ends,
                         ty_error *error) {
    VkCommandBuffer marks[2] = {0};
    TY_TRY(vk_timestamps_marks(stream, marks, error));
    VkCommandBuffer list[3];
    VkSubmitInfo batch = {.pCommandBuffers = list};
    if (marks[0] && (ends & STEP_FIRST)) {
        list[batch.commandBufferCount++] = marks[0];
    }
    list[batch.commandBufferCount++] = commands;
    if (marks[1] && (ends & STEP_LAST)) {
        list[batch.commandBufferCount++] = marks[1];
    }
    return submit_batch(stream, batch, 0, ends & STEP_LAST, error);
}

/* A batch's wait also holds back everything submitted to its queue later. */
ty_status vk_stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket, ty_error *error) {
    if (other->device != stream->device || ticket > other->last_ticket) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "a stream can wait only for submitted work of its own device");
    }
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VkSubmitInfo batch = {
        .waitSemaphoreCount = 1, .pWaitSemaphores = &other->tickets, .pWaitDstStageMask = &stages};
    return submit_batch(stream, batch, ticket, false, error);
}

/* Waking from a sleep in the driver takes a good part of a short run, so a wait starts by polling.
   Returns what is left of the timeout. */
static uint64_t poll_briefly(const ty_device *device, VkSemaphore semaphore, uint64_t value,
                             uint64_t timeout) {
    uint64_t start = ty_now();
    uint64_t limit = timeout < POLLING_NANOSECONDS ? timeout : POLLING_NANOSECONDS;
    uint64_t reached = 0;
    uint64_t elapsed = 0;
    while (elapsed < limit &&
           device->vk.GetSemaphoreCounterValue(device->handle, semaphore, &reached) == VK_SUCCESS &&
           reached < value) {
        elapsed = ty_now() - start;
    }
    return timeout == TY_FOREVER ? timeout : timeout - (elapsed < limit ? elapsed : limit);
}

static ty_status await(ty_device *device, VkSemaphore semaphore, uint64_t value, uint64_t timeout,
                       ty_error *error) {
    TY_TRY(check_device(device, VK_SUCCESS, "finish the work", error));
    /* A software device needs the processor for itself. */
    if (!vk_is_software(device->adapter)) {
        timeout = poll_briefly(device, semaphore, value, timeout);
    }
    VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                .semaphoreCount = 1,
                                .pSemaphores = &semaphore,
                                .pValues = &value};
    return check_device(device, device->vk.WaitSemaphores(device->handle, &info, timeout),
                        "finish the work", error);
}

ty_status vk_stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout, ty_error *error) {
    if (ticket > stream->last_ticket) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ticket %llu has not been given out",
                       (unsigned long long)ticket);
    }
    return await(stream->device, stream->tickets, ticket, timeout, error);
}

ty_status vk_stream_await_step(ty_stream *stream, uint64_t step, ty_error *error) {
    return await(stream->device, stream->steps, step, TY_FOREVER, error);
}

bool vk_stream_has_passed(const ty_stream *stream, uint64_t step) {
    const ty_device *device = stream->device;
    uint64_t reached = 0;
    return device->vk.GetSemaphoreCounterValue(device->handle, stream->steps, &reached) ==
               VK_SUCCESS &&
           reached >= step;
}

ty_status vk_stream_complete_on_host(ty_stream *stream, ty_error *error) {
    ty_device *device = stream->device;
    TY_TRY(vk_stream_sync(stream, stream->last_ticket, TY_FOREVER, error));
    VkSemaphoreSignalInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO,
                                  .semaphore = stream->tickets,
                                  .value = stream->last_ticket + 1};
    TY_TRY(check_device(device, device->vk.SignalSemaphore(device->handle, &info),
                        "complete a copy", error));
    stream->last_ticket++;
    return TY_OK;
}
