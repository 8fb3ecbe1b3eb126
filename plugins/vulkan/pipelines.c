#include "pipelines.h"

#include "pruning.h"
#include "threads.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/cache.h>

enum { CACHE_NAME_BYTES = 64 };

typedef struct vk_pipeline {
    struct vk_pipeline *next; /* in its bucket */
    vk_variant variant;
    VkPipeline handle; /* NULL until it is compiled */
    VkResult result;
    bool queued;
} vk_pipeline;

typedef struct compile_queue {
    ty_device *device;
    vk_pipeline **items;
    uint32_t count;
    atomic_uint next;
} compile_queue;

static ty_status create_layout(ty_device *device, ty_error *error) {
    vk_pipelines *pipelines = device->pipelines;
    VkDescriptorSetLayoutBinding bindings[BINDING_COUNT];
    for (uint32_t i = 0; i < BINDING_COUNT; i++) {
        bindings[i] =
            (VkDescriptorSetLayoutBinding){.binding = i,
                                           .descriptorType = i ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
                                                               : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
                                           .descriptorCount = 1,
                                           .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
    }
    VkDescriptorSetLayoutCreateInfo set = {.sType =
                                               VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = TY_COUNT(bindings),
                                           .pBindings = bindings};
    TY_TRY(vk_check(
        device->vk.CreateDescriptorSetLayout(device->handle, &set, NULL, &pipelines->set_layout),
        "create a descriptor layout", error));
    VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = 1,
                                         .pSetLayouts = &pipelines->set_layout};
    return vk_check(
        device->vk.CreatePipelineLayout(device->handle, &layout, NULL, &pipelines->layout),
        "create a pipeline layout", error);
}

/* There is a file for each device and driver. */
static const char *cache_name(const ty_device *device, char name[CACHE_NAME_BYTES]) {
    const VkPhysicalDeviceProperties *properties = &device->adapter->properties;
    snprintf(name, CACHE_NAME_BYTES, "pipelines-%04x-%04x-%016" PRIx64, properties->vendorID,
             properties->deviceID, ty_hash(0, properties->pipelineCacheUUID, VK_UUID_SIZE));
    return name;
}

ty_status vk_pipelines_create(ty_device *device, ty_error *error) {
    vk_pipelines *pipelines = calloc(1, sizeof *pipelines);
    if (!pipelines) {
        return vk_no_host_memory(error, "the table of pipelines");
    }
    device->pipelines = pipelines;
    TY_TRY(create_layout(device, error));
    char name[CACHE_NAME_BYTES];
    void *saved = ty_cache_read(device->host, cache_name(device, name), &pipelines->loaded_bytes);
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                      .initialDataSize = pipelines->loaded_bytes,
                                      .pInitialData = saved};
    VkResult result =
        device->vk.CreatePipelineCache(device->handle, &info, NULL, &pipelines->cache);
    free(saved);
    return vk_check(result, "create a pipeline cache", error);
}

static void save_cache(ty_device *device) {
    vk_pipelines *pipelines = device->pipelines;
    size_t bytes = 0;
    if (device->vk.GetPipelineCacheData(device->handle, pipelines->cache, &bytes, NULL) !=
            VK_SUCCESS ||
        bytes <= pipelines->loaded_bytes) {
        return;
    }
    void *data = calloc(1, bytes);
    if (data && device->vk.GetPipelineCacheData(device->handle, pipelines->cache, &bytes, data) ==
                    VK_SUCCESS) {
        char name[CACHE_NAME_BYTES];
        ty_cache_write(device->host, cache_name(device, name), data, bytes);
    }
    free(data);
}

void vk_pipelines_release(ty_device *device) {
    vk_pipelines *pipelines = device->pipelines;
    if (!pipelines) {
        return;
    }
    if (pipelines->count && !device->lost) {
        save_cache(device);
    }
    for (size_t i = 0; i < PIPELINE_BUCKETS; i++) {
        while (pipelines->buckets[i]) {
            vk_pipeline *pipeline = pipelines->buckets[i];
            pipelines->buckets[i] = pipeline->next;
            device->vk.DestroyPipeline(device->handle, pipeline->handle, NULL);
            free(pipeline);
        }
    }
    for (size_t i = 0; i < SHADER_COUNT; i++) {
        device->vk.DestroyShaderModule(device->handle, pipelines->modules[i], NULL);
    }
    device->vk.DestroyPipelineCache(device->handle, pipelines->cache, NULL);
    device->vk.DestroyPipelineLayout(device->handle, pipelines->layout, NULL);
    device->vk.DestroyDescriptorSetLayout(device->handle, pipelines->set_layout, NULL);
    free(pipelines);
}

static uint32_t constant_count(const vk_variant *variant) {
    return ID_PROGRAM + 3 * variant->constants[ID_PROGRAM_LENGTH];
}

static VkResult load_module(const ty_device *device, const uint32_t *words, size_t bytes,
                            VkShaderModule *out_module) {
    VkShaderModuleCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = bytes, .pCode = words};
    return device->vk.CreateShaderModule(device->handle, &info, NULL, out_module);
}

static void compile(const ty_device *device, vk_pipeline *pipeline, VkShaderModule module) {
    const vk_variant *variant = &pipeline->variant;
    VkSpecializationMapEntry entries[CONSTANT_COUNT];
    uint32_t count = constant_count(variant);
    for (uint32_t i = 0; i < count; i++) {
        entries[i] = (VkSpecializationMapEntry){.constantID = i, .offset = 4 * i, .size = 4};
    }
    VkSpecializationInfo constants = {.mapEntryCount = count,
                                      .pMapEntries = entries,
                                      .dataSize = 4 * count,
                                      .pData = variant->constants};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo = &constants},
        .layout = device->pipelines->layout};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = variant->subgroup_size};
    if (variant->subgroup_size) {
        info.stage.pNext = &subgroups;
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    }
    pipeline->result = device->vk.CreateComputePipelines(device->handle, device->pipelines->cache,
                                                         1, &info, NULL, &pipeline->handle);
}

static void compile_pruned(const ty_device *device, vk_pipeline *pipeline) {
    const vk_variant *variant = &pipeline->variant;
    size_t bytes = 0;
    uint32_t *words = vk_prune(&vk_shader_codes[variant->shader], variant->constants,
                               constant_count(variant), &bytes);
    VkShaderModule module = VK_NULL_HANDLE;
    pipeline->result =
        words ? load_module(device, words, bytes, &module) : VK_ERROR_OUT_OF_HOST_MEMORY;
    free(words);
    if (pipeline->result == VK_SUCCESS) {
        compile(device, pipeline, module);
        device->vk.DestroyShaderModule(device->handle, module, NULL);
    }
}

static void *drain(void *argument) {
    compile_queue *queue = argument;
    const ty_device *device = queue->device;
    for (uint32_t i = queue->next++; i < queue->count; i = queue->next++) {
        vk_pipeline *pipeline = queue->items[i];
        if (vk_is_software(device->adapter)) {
            compile_pruned(device, pipeline);
        } else {
            compile(device, pipeline, device->pipelines->modules[pipeline->variant.shader]);
        }
    }
    return NULL;
}

static ty_status find_or_add(ty_device *device, const vk_variant *variant,
                             vk_pipeline **out_pipeline, ty_error *error) {
    vk_pipelines *pipelines = device->pipelines;
    vk_pipeline **bucket =
        &pipelines->buckets[ty_hash(0, variant, sizeof *variant) % PIPELINE_BUCKETS];
    for (*out_pipeline = *bucket; *out_pipeline; *out_pipeline = (*out_pipeline)->next) {
        if (memcmp(&(*out_pipeline)->variant, variant, sizeof *variant) == 0) {
            return TY_OK;
        }
    }
    if (!pipelines->modules[variant->shader] && !vk_is_software(device->adapter)) {
        const vk_shader_code *code = &vk_shader_codes[variant->shader];
        TY_TRY(vk_check(
            load_module(device, code->words, code->bytes, &pipelines->modules[variant->shader]),
            "load a shader", error));
    }
    vk_pipeline *pipeline = malloc(sizeof *pipeline);
    if (!pipeline) {
        return vk_no_host_memory(error, "a pipeline");
    }
    *pipeline = (vk_pipeline){.next = *bucket, .variant = *variant};
    *bucket = pipeline;
    *out_pipeline = pipeline;
    pipelines->count++;
    return TY_OK;
}

ty_status vk_pipelines_assign(ty_device *device, vk_dispatches *dispatches, ty_error *error) {
    vk_pipeline **found = calloc(2 * (size_t)dispatches->count + 1, sizeof *found);
    if (!found) {
        return vk_no_host_memory(error, "a partition's pipelines");
    }
    compile_queue queue = {.device = device, .items = found + dispatches->count};
    ty_status status = TY_OK;
    for (uint32_t i = 0; i < dispatches->count && status == TY_OK; i++) {
        status = find_or_add(device, &dispatches->items[i].variant, &found[i], error);
        if (status == TY_OK && !found[i]->handle && !found[i]->queued) {
            found[i]->queued = true;
            queue.items[queue.count++] = found[i];
        }
    }
    uint32_t threads = device->host->thread_count;
    vk_run_on_threads(drain, &queue, queue.count < threads ? queue.count : threads);
    for (uint32_t i = 0; i < queue.count; i++) {
        queue.items[i]->queued = false;
    }
    for (uint32_t i = 0; i < dispatches->count && status == TY_OK; i++) {
        vk_dispatch *dispatch = &dispatches->items[i];
        dispatch->pipeline = found[i]->handle;
        status = vk_check(found[i]->result, "compile it", error);
        if (status != TY_OK) {
            ty_error_prefix(error, "the %s shader for %s",
                            vk_shader_codes[dispatch->variant.shader].name, dispatch->label);
        }
    }
    free(found);
    return status;
}
