#include "adapter.h"

#include "matrices.h"
#include "shaders/interface.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KHR_MATRICES "VK_KHR_cooperative_matrix"
#define NV2_MATRICES "VK_NV_cooperative_matrix2"

typedef struct extension_list {
    uint32_t count;
    VkExtensionProperties *items;
} extension_list;

static ty_status list_extensions(const vk_adapter *adapter, extension_list *list, ty_error *error) {
    PFN_vkEnumerateDeviceExtensionProperties enumerate =
        adapter->loader->EnumerateDeviceExtensionProperties;
    TY_TRY(
        vk_check(enumerate(adapter->handle, NULL, &list->count, NULL), "list extensions", error));
    list->items = calloc(list->count + 1, sizeof *list->items);
    if (!list->items) {
        return vk_no_host_memory(error, "a device's extensions");
    }
    return vk_check(enumerate(adapter->handle, NULL, &list->count, list->items), "list extensions",
                    error);
}

static bool lists(const extension_list *list, const char *name) {
    for (uint32_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].extensionName, name) == 0) {
            return true;
        }
    }
    return false;
}

/* NULL if the device has all that the shaders need. */
static const char *find_missing_ability(const vk_adapter *adapter) {
    if (adapter->properties.apiVersion < VK_API_VERSION_1_2) {
        return "Vulkan 1.2";
    }
    VkPhysicalDeviceFeatures2 features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    VkPhysicalDeviceVulkan11Features version11 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
    VkPhysicalDeviceVulkan12Features version12 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    vk_chain(&features, &version11);
    vk_chain(&features, &version12);
    adapter->loader->GetPhysicalDeviceFeatures2(adapter->handle, &features);
    VkPhysicalDeviceSubgroupProperties subgroups = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceProperties2 properties = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroups};
    adapter->loader->GetPhysicalDeviceProperties2(adapter->handle, &properties);

    const VkPhysicalDeviceLimits *limits = &adapter->properties.limits;
    const struct {
        bool present;
        const char *name;
    } needs[] = {
        {features.features.shaderInt64, "shaderInt64"},
        {version11.storageBuffer16BitAccess, "storageBuffer16BitAccess"},
        {version12.storageBuffer8BitAccess, "storageBuffer8BitAccess"},
        {version12.timelineSemaphore, "timeline semaphores"},
        {(subgroups.supportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) != 0,
         "subgroup arithmetic"},
        {(subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0 &&
             subgroups.subgroupSize >= 4,
         "shuffles in subgroups of four or more"},
        {limits->maxComputeWorkGroupInvocations >= 256 && limits->maxComputeWorkGroupSize[0] >= 256,
         "workgroups of 256"},
        {limits->maxComputeSharedMemorySize >= 32768, "32 KiB of shared memory"},
        {limits->maxPerStageDescriptorStorageBuffers >= SLOT_COUNT, "14 storage buffers a shader"},
        {adapter->queue_count > 0, "a compute queue"},
    };
    for (size_t i = 0; i < TY_COUNT(needs); i++) {
        if (!needs[i].present) {
            return needs[i].name;
        }
    }
    return NULL;
}

/* A family with no graphics is preferred: the desktop does not wait behind it. */
static void choose_queues(vk_adapter *adapter) {
    VkQueueFamilyProperties families[16];
    uint32_t count = TY_COUNT(families);
    adapter->loader->GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags;
        if ((flags & VK_QUEUE_COMPUTE_BIT) &&
            (!adapter->queue_count || !(flags & VK_QUEUE_GRAPHICS_BIT))) {
            adapter->queue_family = i;
            adapter->queue_count =
                families[i].queueCount < MAX_QUEUES ? families[i].queueCount : MAX_QUEUES;
            adapter->timestamp_bits = families[i].timestampValidBits;
        }
    }
}

static void choose_heap(vk_adapter *adapter) {
    VkPhysicalDeviceMemoryProperties2 properties = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    adapter->loader->GetPhysicalDeviceMemoryProperties2(adapter->handle, &properties);
    adapter->memory = properties.memoryProperties;
    const VkPhysicalDeviceMemoryProperties *memory = &adapter->memory;
    uint64_t largest = 0;
    for (uint32_t i = 0; i < memory->memoryHeapCount; i++) {
        if ((memory->memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) &&
            memory->memoryHeaps[i].size > largest) {
            largest = memory->memoryHeaps[i].size;
            adapter->heap = i;
        }
    }
    const VkMemoryPropertyFlags shared =
        VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
        VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    for (uint32_t i = 0; i < memory->memoryTypeCount && adapter->settings->zero_copy; i++) {
        const VkMemoryType *type = &memory->memoryTypes[i];
        adapter->unified |=
            type->heapIndex == adapter->heap && (type->propertyFlags & shared) == shared;
    }
}

static uint64_t least(uint64_t left, uint64_t right) {
    return left < right ? left : right;
}

static void read_limits(vk_adapter *adapter, const extension_list *extensions) {
    VkPhysicalDeviceProperties2 properties = {.sType =
                                                  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceVulkan11Properties version11 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
    VkPhysicalDeviceMaintenance4Properties buffers = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
        .maxBufferSize = UINT64_MAX};
    VkPhysicalDevicePCIBusInfoPropertiesEXT pci = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT import = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
    VkPhysicalDeviceShaderCoreProperties2AMD amd = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
    VkPhysicalDeviceVulkan13Properties version13 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES, .minSubgroupSize = 4};
    bool has_version13 = adapter->properties.apiVersion >= VK_API_VERSION_1_3;
    bool has_pci = lists(extensions, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME);
    const struct {
        bool present;
        void *link;
    } links[] = {
        {true, &version11},
        {has_version13, &version13},
        {has_version13 || lists(extensions, VK_KHR_MAINTENANCE_4_EXTENSION_NAME), &buffers},
        {has_pci, &pci},
        {lists(extensions, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME), &import},
        {lists(extensions, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME), &nvidia},
        {lists(extensions, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME), &amd},
    };
    for (size_t i = 0; i < TY_COUNT(links); i++) {
        if (links[i].present) {
            vk_chain(&properties, links[i].link);
        }
    }
    adapter->loader->GetPhysicalDeviceProperties2(adapter->handle, &properties);

    memcpy(adapter->uuid, version11.deviceUUID, sizeof adapter->uuid);
    if (has_pci) {
        snprintf(adapter->pci_address, sizeof adapter->pci_address, "%04x:%02x:%02x.%x",
                 pci.pciDomain & 0xffff, pci.pciBus & 0xff, pci.pciDevice & 0xff,
                 pci.pciFunction & 0xf);
    }
    uint64_t alignment = adapter->properties.limits.minStorageBufferOffsetAlignment;
    adapter->binding_alignment = alignment < 16 ? 16 : alignment;
    adapter->max_allocation = least(least(version11.maxMemoryAllocationSize, buffers.maxBufferSize),
                                    adapter->memory.memoryHeaps[adapter->heap].size);
    adapter->import_alignment = import.minImportedHostPointerAlignment;
    adapter->has_budget = lists(extensions, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    adapter->subgroup_size = version11.subgroupSize;
    adapter->least_subgroup_size = version13.minSubgroupSize;
    /* Vulkan 1.3 requires both these and the maintenance4 that its shaders need. */
    adapter->has_integer_dots =
        WITH_INTEGER_DOTS && has_version13 && adapter->settings->integer_dots;
    adapter->units = nvidia.shaderSMCount + amd.activeComputeUnitCount;
    if (!adapter->units) {
        adapter->units =
            adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
    }
}

ty_status vk_adapter_examine(vk_adapter *adapter, ty_error *error) {
    adapter->loader->GetPhysicalDeviceProperties(adapter->handle, &adapter->properties);
    choose_queues(adapter);
    const char *missing = find_missing_ability(adapter);
    if (missing) {
        return ty_fail(error, TY_UNSUPPORTED, "%s lacks %s; a newer driver may have it",
                       adapter->properties.deviceName, missing);
    }
    extension_list extensions = {0};
    ty_status status = list_extensions(adapter, &extensions, error);
    if (status == TY_OK) {
        choose_heap(adapter);
        read_limits(adapter, &extensions);
        vk_matrices_examine(adapter, lists(&extensions, KHR_MATRICES),
                            lists(&extensions, NV2_MATRICES));
    }
    free(extensions.items);
    return status;
}

static ty_device_kind kind_of(VkPhysicalDeviceType type) {
    switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_CPU:
        return TY_KIND_SOFTWARE;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU:
        return TY_KIND_INTEGRATED;
    default:
        return TY_KIND_DISCRETE;
    }
}

/* The budget is what this process may use of the heap, given what others use now. */
static void describe_memory(const vk_adapter *adapter, ty_device_description *description) {
    description->memory = adapter->memory.memoryHeaps[adapter->heap].size;
    if (adapter->has_budget) {
        VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
            .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
        VkPhysicalDeviceMemoryProperties2 properties = {
            .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, .pNext = &budget};
        adapter->loader->GetPhysicalDeviceMemoryProperties2(adapter->handle, &properties);
        uint64_t allowed = least(budget.heapBudget[adapter->heap], description->memory);
        uint64_t left = allowed - least(budget.heapUsage[adapter->heap], allowed);
        description->available = left ? left : 1; /* 0 would mean unknown */
    }
    description->driver_bytes = least(description->memory / 16, UINT64_C(256) << 20);
    description->max_allocation = adapter->max_allocation;
    description->max_binding = adapter->properties.limits.maxStorageBufferRange;
    description->preferred_chunk = UINT64_C(1) << 30;
    description->alignment = TENSOR_ALIGNMENT;
}

/* Vulkan reports no speeds, so these are estimates from the count of multiprocessors. */
static void describe_speeds(const vk_adapter *adapter, ty_device_description *description) {
    bool software = description->kind == TY_KIND_SOFTWARE;
    double units = adapter->units;
    description->flops_f32 = software ? 2e9 : units * 1.5e11;
    description->flops_f16 =
        description->flops_f32 * (software || adapter->matrices == MATRICES_NONE ? 1 : 8);
    description->bandwidth = software                                  ? 2e9
                             : description->kind == TY_KIND_INTEGRATED ? 5e10
                                                                       : units * 1.2e10;
    description->link_bandwidth = 1e10;
    description->link_latency = 3e-5;
    description->node_cost = software ? 5e-5 : 5e-6;
    description->partition_cost = 4e-5;
    double limit = adapter->settings->max_submission;
    description->max_submission = limit >= 0 ? limit : software ? 0 : 0.25;
}

void vk_adapter_describe(const vk_adapter *adapter, ty_device_description *description) {
    description->kind = kind_of(adapter->properties.deviceType);
    snprintf(description->product, sizeof description->product, "%.127s",
             adapter->properties.deviceName);
    memcpy(description->uuid, adapter->uuid, sizeof description->uuid);
    memcpy(description->pci_address, adapter->pci_address, sizeof description->pci_address);
    description->flags = TY_DEVICE_SCALARS | TY_DEVICE_STATE;
    description->max_streams = 8;
    describe_memory(adapter, description);
    describe_speeds(adapter, description);
}

ty_status vk_adapter_create_device(const vk_adapter *adapter, VkDevice *out_device,
                                   ty_error *error) {
    const float priorities[MAX_QUEUES] = {0};
    VkDeviceQueueCreateInfo queues = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter->queue_family,
                                      .queueCount = adapter->queue_count,
                                      .pQueuePriorities = priorities};
    VkPhysicalDeviceFeatures features = {.shaderInt64 = VK_TRUE};
    const char *extensions[3];
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queues,
                               .ppEnabledExtensionNames = extensions,
                               .pEnabledFeatures = &features};
    VkPhysicalDeviceVulkan11Features version11 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
        .storageBuffer16BitAccess = VK_TRUE};
    VkPhysicalDeviceVulkan12Features version12 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .storageBuffer8BitAccess = VK_TRUE,
        .timelineSemaphore = VK_TRUE};
    vk_chain(&info, &version11);
    vk_chain(&info, &version12);
    if (adapter->import_alignment) {
        extensions[info.enabledExtensionCount++] = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
    }
    VkPhysicalDeviceVulkan13Features version13 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
        .subgroupSizeControl = adapter->matrices != MATRICES_NONE,
        .computeFullSubgroups = adapter->matrices != MATRICES_NONE,
        .shaderIntegerDotProduct = adapter->has_integer_dots,
        .maintenance4 = VK_TRUE};
    if (adapter->has_integer_dots || adapter->matrices != MATRICES_NONE) {
        vk_chain(&info, &version13);
    }
#if WITH_KHR_MATRICES
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR khr = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
        .cooperativeMatrix = VK_TRUE};
    if (adapter->matrices != MATRICES_NONE) {
        version12.shaderFloat16 = VK_TRUE;
        version12.vulkanMemoryModel = VK_TRUE;
        vk_chain(&info, &khr);
        extensions[info.enabledExtensionCount++] = KHR_MATRICES;
    }
#endif
#if WITH_NV2_MATRICES
    VkPhysicalDeviceCooperativeMatrix2FeaturesNV nv2 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV,
        .cooperativeMatrixWorkgroupScope = VK_TRUE,
        .cooperativeMatrixFlexibleDimensions = VK_TRUE,
        .cooperativeMatrixReductions = VK_TRUE,
        .cooperativeMatrixConversions = VK_TRUE,
        .cooperativeMatrixPerElementOperations = VK_TRUE,
        .cooperativeMatrixTensorAddressing = VK_TRUE};
    if (adapter->matrices == MATRICES_NV2) {
        vk_chain(&info, &nv2);
        extensions[info.enabledExtensionCount++] = NV2_MATRICES;
    }
#endif
    return vk_check(adapter->loader->CreateDevice(adapter->handle, &info, NULL, out_device),
                    "open the Vulkan device", error);
}
