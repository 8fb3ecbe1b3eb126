#include "recording.h"

#include "pipelines.h"
#include "shader_code.h"
#include "timestamps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No device asks for more than 256-byte alignment of a uniform block. */
enum { PARAMETER_PITCH = (sizeof(vk_parameters) + 255) / 256 * 256, MAX_ACCESSES = 256 };

/* What the dispatches since the last barrier read and write. */
typedef struct access_set {
    uint32_t count;
    VkDescriptorBufferInfo ranges[MAX_ACCESSES];
    bool written[MAX_ACCESSES];
} access_set;

void vk_recording_destroy(ty_device *device, vk_recording *recording) {
    vk_commands_release(device, recording->commands);
    device->vk.DestroyDescriptorPool(device->handle, recording->pool, NULL);
    device->vk.DestroyQueryPool(device->handle, recording->times, NULL);
    vk_buffer_destroy(device, &recording->parameters);
    free(recording->sets);
    free(recording->links);
    *recording = (vk_recording){0};
}

static ty_status make_room(ty_device *device, vk_recording *recording, uint32_t count,
                           ty_error *error) {
    if (count <= recording->capacity) {
        return TY_OK;
    }
    vk_recording_destroy(device, recording);
    recording->sets = calloc(count, sizeof *recording->sets);
    if (!recording->sets) {
        return vk_no_host_memory(error, "descriptor sets");
    }
    const VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, count},
                                          {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count * SLOT_COUNT}};
    VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                       .maxSets = count,
                                       .poolSizeCount = TY_COUNT(sizes),
                                       .pPoolSizes = sizes};
    TY_TRY(vk_check(device->vk.CreateDescriptorPool(device->handle, &pool, NULL, &recording->pool),
                    "create a descriptor pool", error));
    VkDescriptorSetAllocateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                       .descriptorPool = recording->pool,
                                       .descriptorSetCount = 1,
                                       .pSetLayouts = &device->pipelines->set_layout};
    for (uint32_t i = 0; i < count; i++) {
        TY_TRY(
            vk_check(device->vk.AllocateDescriptorSets(device->handle, &set, &recording->sets[i]),
                     "allocate a descriptor set", error));
    }
    TY_TRY(vk_buffer_create(device, FOR_PARAMETERS, (uint64_t)count * PARAMETER_PITCH,
                            &recording->parameters, error));
    if (device->adapter->settings->profile) {
        TY_TRY(vk_create_timestamp_pool(device, count + 1, &recording->times, error));
    }
    recording->capacity = count;
    return TY_OK;
}

/* An unused slot must still hold a descriptor, so it repeats a used one. */
static ty_status locate(const ty_device *device, const vk_dispatch *dispatch,
                        const ty_partition_tensor *tensors, const ty_address *slots,
                        VkDescriptorBufferInfo ranges[SLOT_COUNT], ty_error *error) {
    uint32_t spare_input = SLOT_OUTPUT;
    for (uint32_t i = 0; i < SLOT_COUNT; i++) {
        const vk_binding *binding = &dispatch->bindings[i];
        if (!binding->bytes) {
            continue;
        }
        const ty_partition_tensor *tensor = &tensors[binding->tensor];
        const ty_address *slot = &slots[tensor->slot];
        uint64_t offset = slot->offset + tensor->offset + binding->offset;
        if (offset % device->adapter->binding_alignment ||
            offset + binding->bytes > slot->buffer->bytes) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "%s: an operand of %llu bytes at offset %llu is misaligned, or passes "
                           "the end of a buffer of %llu",
                           dispatch->label, (unsigned long long)binding->bytes,
                           (unsigned long long)offset, (unsigned long long)slot->buffer->bytes);
        }
        ranges[i] = (VkDescriptorBufferInfo){slot->buffer->handle, offset, binding->bytes};
        spare_input = binding->is_written ? spare_input : i;
    }
    for (uint32_t i = 0; i < SLOT_COUNT; i++) {
        if (!dispatch->bindings[i].bytes) {
            ranges[i] = ranges[i < INPUT_SLOTS ? spare_input : SLOT_OUTPUT];
        }
    }
    return TY_OK;
}

static bool conflicts(const access_set *earlier, const VkDescriptorBufferInfo *range,
                      bool written) {
    for (uint32_t i = 0; i < earlier->count; i++) {
        const VkDescriptorBufferInfo *other = &earlier->ranges[i];
        if ((written || earlier->written[i]) && other->buffer == range->buffer &&
            other->offset < range->offset + range->range &&
            range->offset < other->offset + other->range) {
            return true;
        }
    }
    return false;
}

/* Adds a dispatch's accesses, and says whether a barrier must come before it. */
static bool track(access_set *accesses, const vk_dispatch *dispatch,
                  const VkDescriptorBufferInfo ranges[SLOT_COUNT]) {
    bool depends = accesses->count + SLOT_COUNT > MAX_ACCESSES;
    for (uint32_t i = 0; i < SLOT_COUNT && !depends; i++) {
        const vk_binding *binding = &dispatch->bindings[i];
        depends = binding->bytes && conflicts(accesses, &ranges[i], binding->is_written);
    }
    if (depends) {
        accesses->count = 0;
    }
    for (uint32_t i = 0; i < SLOT_COUNT; i++) {
        if (dispatch->bindings[i].bytes) {
            accesses->ranges[accesses->count] = ranges[i];
            accesses->written[accesses->count++] = dispatch->bindings[i].is_written;
        }
    }
    return depends;
}

static void write_descriptors(ty_device *device, const vk_recording *recording, uint32_t index,
                              const VkDescriptorBufferInfo ranges[SLOT_COUNT]) {
    const VkDescriptorBufferInfo parameters = {recording->parameters.handle,
                                               (uint64_t)index * PARAMETER_PITCH, PARAMETER_PITCH};
    VkWriteDescriptorSet writes[BINDING_COUNT];
    for (uint32_t i = 0; i < TY_COUNT(writes); i++) {
        writes[i] = (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                           .dstSet = recording->sets[index],
                                           .dstBinding = i,
                                           .descriptorCount = 1,
                                           .descriptorType = i ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
                                                               : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
                                           .pBufferInfo = i ? &ranges[i - 1] : &parameters};
    }
    device->vk.UpdateDescriptorSets(device->handle, TY_COUNT(writes), writes, 0, NULL);
}

static ty_status launch(ty_device *device, const vk_recording *recording, uint32_t index,
                        const vk_dispatch *dispatch, ty_error *error) {
    const uint32_t *limits = device->adapter->properties.limits.maxComputeWorkGroupCount;
    uint32_t groups = dispatch->parameters.space.groups;
    uint32_t down = (groups - 1) / limits[0] + 1;
    if (down > limits[1]) {
        return ty_fail(error, TY_OVER_LIMIT, "%s needs %u workgroups; the device allows %u by %u",
                       dispatch->label, groups, limits[0], limits[1]);
    }
    memcpy(recording->parameters.mapped + (size_t)index * PARAMETER_PITCH, &dispatch->parameters,
           sizeof dispatch->parameters);
    VkCommandBuffer commands = recording->commands;
    device->vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch->pipeline);
    device->vk.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                                     device->pipelines->layout, 0, 1, &recording->sets[index], 0,
                                     NULL);
    device->vk.CmdDispatch(commands, (groups - 1) / down + 1, down, 1);
    return TY_OK;
}

static void mark_time(ty_device *device, const vk_recording *recording, uint32_t query) {
    if (recording->times) {
        device->vk.CmdWriteTimestamp(recording->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                     recording->times, query);
    }
}

static ty_status record_dispatches(ty_device *device, const vk_recording *recording,
                                   const vk_dispatches *dispatches,
                                   const ty_partition_tensor *tensors, const ty_address *slots,
                                   ty_error *error) {
    access_set accesses = {0};
    if (recording->times) {
        device->vk.CmdResetQueryPool(recording->commands, recording->times, 0,
                                     dispatches->count + 1);
    }
    vk_commands_barrier(device, recording->commands, BARRIER_AFTER_EARLIER_WORK);
    mark_time(device, recording, 0);
    for (uint32_t i = 0; i < dispatches->count; i++) {
        VkDescriptorBufferInfo ranges[SLOT_COUNT] = {0};
        TY_TRY(locate(device, &dispatches->items[i], tensors, slots, ranges, error));
        if (track(&accesses, &dispatches->items[i], ranges)) {
            vk_commands_barrier(device, recording->commands, BARRIER_BETWEEN_KERNELS);
            device->barriers++;
        }
        write_descriptors(device, recording, i, ranges);
        TY_TRY(launch(device, recording, i, &dispatches->items[i], error));
        mark_time(device, recording, i + 1);
    }
    if (device->adapter->unified) {
        vk_commands_barrier(device, recording->commands, BARRIER_BEFORE_HOST);
    }
    return TY_OK;
}

static ty_status gather_links(vk_recording *recording, const vk_dispatches *dispatches,
                              ty_error *error) {
    size_t count = 0;
    for (uint32_t i = 0; i < dispatches->count; i++) {
        count += dispatches->items[i].link_count;
    }
    free(recording->links);
    recording->link_count = 0;
    recording->links = calloc(count + 1, sizeof *recording->links);
    if (!recording->links) {
        return vk_no_host_memory(error, "the places of run-time scalars");
    }
    for (uint32_t i = 0; i < dispatches->count; i++) {
        for (uint32_t own = 0; own < dispatches->items[i].link_count; own++) {
            vk_link *link = &recording->links[recording->link_count++];
            *link = dispatches->items[i].links[own];
            link->byte += i * PARAMETER_PITCH;
        }
    }
    return TY_OK;
}

void vk_recording_set_scalars(vk_recording *recording, const int64_t *scalars) {
    for (uint32_t i = 0; i < recording->link_count; i++) {
        const vk_link *link = &recording->links[i];
        char *target = recording->parameters.mapped + link->byte;
        if (link->is_wide) {
            memcpy(target, &scalars[link->scalar], sizeof *scalars);
        } else {
            uint32_t word = link->base + link->factor * (uint32_t)scalars[link->scalar];
            memcpy(target, &word, sizeof word);
        }
    }
}

ty_status vk_recording_fill(ty_device *device, vk_recording *recording,
                            const vk_dispatches *dispatches, const ty_partition_tensor *tensors,
                            const ty_address *slots, ty_error *error) {
    ty_status status = make_room(device, recording, dispatches->count, error);
    if (status == TY_OK) {
        status = gather_links(recording, dispatches, error);
    }
    if (status == TY_OK) {
        status = vk_commands_begin(device, &recording->commands, error);
    }
    if (status == TY_OK) {
        status = record_dispatches(device, recording, dispatches, tensors, slots, error);
    }
    if (status == TY_OK) {
        status = vk_commands_end(device, recording->commands, error);
    }
    if (status != TY_OK) {
        vk_recording_destroy(device, recording);
        return status;
    }
    device->recordings++;
    return TY_OK;
}

void vk_recording_report(ty_device *device, const vk_recording *recording,
                         const vk_dispatches *dispatches) {
    const char *path = device->adapter->settings->profile;
    if (!recording->times || device->lost || dispatches->count > recording->capacity) {
        return;
    }
    FILE *file = fopen(path, "ae");
    if (!file) {
        ty_host_log(device->host, TY_LOG_WARNING, "cannot write the profile %s", path);
        return;
    }
    uint64_t ticks[2];
    for (uint32_t i = 0;
         i < dispatches->count &&
         vk_read_timestamp_pool(device, recording->times, i, 2, ticks, NULL) == TY_OK;
         i++) {
        const vk_dispatch *dispatch = &dispatches->items[i];
        const struct vk_space *space = &dispatch->parameters.space;
        fprintf(file, "%llu\t%s\t%u\t%u\t%u\t%s\n",
                (unsigned long long)vk_nanoseconds_between(device, ticks[0], ticks[1]),
                vk_shader_codes[dispatch->variant.shader].name, space->rows, space->columns,
                space->groups, dispatch->label);
    }
    fclose(file);
}
