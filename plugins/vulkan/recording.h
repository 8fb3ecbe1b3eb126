/* A partition's dispatches in a command buffer, for one set of addresses. */
#ifndef VULKAN_RECORDING_H
#define VULKAN_RECORDING_H

#include "dispatch.h"
#include "memory.h"

typedef struct vk_recording {
    uint32_t capacity; /* in dispatches */
    VkCommandBuffer commands;
    VkDescriptorPool pool;
    VkDescriptorSet *sets;
    ty_buffer parameters;
    uint32_t link_count;
    vk_link *links;    /* into that buffer */
    VkQueryPool times; /* when profiling: a timestamp before the first dispatch, and after each */
} vk_recording;

/* Replaces the contents of a zeroed or idle recording. */
ty_status vk_recording_fill(ty_device *device, vk_recording *recording,
                            const vk_dispatches *dispatches, const ty_partition_tensor *tensors,
                            const ty_address *slots, ty_error *error);
/* Writes the run-time scalars into an idle recording's parameters. */
void vk_recording_set_scalars(vk_recording *recording, const int64_t *scalars);
/* Appends the times of a recording's last, completed run to the profile. */
void vk_recording_report(ty_device *device, const vk_recording *recording,
                         const vk_dispatches *dispatches);
void vk_recording_destroy(ty_device *device, vk_recording *recording);

#endif
