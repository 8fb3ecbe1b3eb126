/* A physical device: what it can do, and its limits. Nothing here creates a VkDevice. */
#ifndef VULKAN_ADAPTER_H
#define VULKAN_ADAPTER_H

#include "loader.h"

enum { MAX_QUEUES = 4, MAX_TILE_GRANULARITIES = 8, TENSOR_ALIGNMENT = 256 };

/* In the order of the `matrices` option's choices. */
typedef enum vk_matrices { MATRICES_NV2, MATRICES_KHR, MATRICES_NONE } vk_matrices;

/* Workgroup-wide matrices of `threads` invocations have sides that are multiples of these. */
typedef struct vk_granularity {
    uint32_t threads;
    uint32_t rows;
    uint32_t columns;
    uint32_t depth;
} vk_granularity;

/* One workgroup's share of a product, or of attention. */
typedef struct vk_tile {
    uint32_t rows;
    uint32_t columns;
    uint32_t depth;
    uint32_t threads;
    uint32_t stages; /* buffers in shared memory; with NV2, steps unrolled */
    uint32_t parts;  /* that the depth is split into */
} vk_tile;

typedef struct vk_settings {
    vk_matrices matrices; /* the best that may be used */
    bool integer_dots;
    bool zero_copy;
    double max_submission; /* seconds; negative for the default */
    const char *profile;   /* NULL for none */
    vk_tile tile;          /* zeros leave the choice to the plugin */
} vk_settings;

typedef struct vk_adapter {
    const vk_loader *loader;
    const vk_settings *settings;
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    uint8_t uuid[VK_UUID_SIZE];
    char pci_address[16];

    uint32_t queue_family;
    uint32_t queue_count;
    uint32_t timestamp_bits;

    uint32_t heap; /* that tensors live in */
    bool unified;  /* the host reads and writes that heap at full speed */
    bool has_budget;
    uint64_t max_allocation;
    uint64_t binding_alignment;
    uint64_t import_alignment; /* of host memory; 0 if it cannot be imported */

    uint32_t units; /* multiprocessors; an estimate where the driver does not say */
    uint32_t subgroup_size;
    uint32_t least_subgroup_size; /* that the driver may give a shader which asks for none */
    bool has_integer_dots;
    vk_matrices matrices;
    uint32_t fragment; /* the side of a KHR cooperative matrix */
    uint32_t granularity_count;
    vk_granularity granularities[MAX_TILE_GRANULARITIES];
} vk_adapter;

/* Fills in an adapter whose loader, settings and handle are set. Returns TY_UNSUPPORTED, naming
   what is missing, for a device that the plugin cannot use. */
ty_status vk_adapter_examine(vk_adapter *adapter, ty_error *error);
void vk_adapter_describe(const vk_adapter *adapter, ty_device_description *description);
/* With the features that `vk_adapter_examine` relied on. */
ty_status vk_adapter_create_device(const vk_adapter *adapter, VkDevice *out_device,
                                   ty_error *error);

static inline bool vk_is_software(const vk_adapter *adapter) {
    return adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

/* Links a Vulkan struct into the chain that starts at `head`. */
static inline void vk_chain(void *head, void *link) {
    VkBaseOutStructure *first = head;
    VkBaseOutStructure *second = link;
    second->pNext = first->pNext;
    first->pNext = second;
}

#endif
