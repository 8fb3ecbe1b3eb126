/* A stream is a queue, perhaps shared, and two timeline semaphores. One counts tickets. The other
   counts steps: every batch given to the queue, of which a ticket may take several. */
#ifndef VULKAN_STREAM_H
#define VULKAN_STREAM_H

#include "memory.h"

enum { COPY_SLOTS = 32, STAGING_BLOCKS = 3 };

struct ty_stream {
    ty_device *device;
    uint64_t identity;
    uint32_t queue;
    VkSemaphore tickets;
    VkSemaphore steps;
    _Atomic uint64_t last_ticket;
    uint64_t last_step;

    /* Two rings, with the step after which each entry is free. */
    VkCommandBuffer copy_commands[COPY_SLOTS];
    uint64_t copy_steps[COPY_SLOTS];
    uint32_t next_copy;
    ty_buffer staging; /* made when first needed */
    uint64_t staging_steps[STAGING_BLOCKS];
    uint32_t next_block;

    struct vk_timestamps *timestamps; /* NULL until first enabled */
};

/* Which ends of a ticket's work a step is. */
enum { STEP_FIRST = 1, STEP_LAST = 2, STEP_WHOLE = STEP_FIRST | STEP_LAST };

ty_status vk_stream_create(ty_device *device, ty_stream **out_stream, ty_error *error);
void vk_stream_release(ty_device *device, ty_stream *stream);
ty_status vk_stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket, ty_error *error);
ty_status vk_stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout, ty_error *error);

ty_status vk_stream_step(ty_stream *stream, VkCommandBuffer commands, uint32_t ends,
                         ty_error *error);
ty_status vk_stream_await_step(ty_stream *stream, uint64_t step, ty_error *error);
bool vk_stream_has_passed(const ty_stream *stream, uint64_t step);
/* Gives out and completes a ticket for work that the host did while the stream was idle. */
ty_status vk_stream_complete_on_host(ty_stream *stream, ty_error *error);

#endif
