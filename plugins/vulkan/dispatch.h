/* One kernel launch, as plain data: what lowering makes and recording consumes. */
#ifndef VULKAN_DISPATCH_H
#define VULKAN_DISPATCH_H

#include "loader.h"
#include "shaders/interface.h"

typedef enum vk_shader {
    SHADER_ELEMENTWISE,
    SHADER_TRANSPOSE,
    SHADER_PRODUCT,
    SHADER_PRODUCT_KHR,
    SHADER_PRODUCT_NV2,
    SHADER_PRODUCT_INTEGERS,
    SHADER_PRODUCT_BLOCKS,
    SHADER_PRODUCT_BLOCKS_KHR,
    SHADER_MATVEC,
    SHADER_MATVEC_PACKED,
    SHADER_MATVEC_DOTS,
    SHADER_EXPAND,
    SHADER_ATTENTION,
    SHADER_ATTENTION_KHR,
    SHADER_ATTENTION_NV2,
    SHADER_ATTENTION_DECODE,
    SHADER_ATTENTION_STEP,
    SHADER_ATTENTION_MERGE,
    SHADER_ROTARY,
    SHADER_WINDOW,
    SHADER_NORMALISE,
    SHADER_REDUCE,
    SHADER_GATHER,
    SHADER_LINE,
    SHADER_FFT,
    SHADER_COUNT
} vk_shader;

enum { CONSTANT_COUNT = ID_PROGRAM + 3 * TY_MAX_INSTRUCTIONS };

/* All that a pipeline is made from. It is hashed and compared as bytes. */
typedef struct vk_variant {
    uint32_t shader;
    uint32_t subgroup_size; /* 0 for any */
    uint32_t constants[CONSTANT_COUNT];
} vk_variant;

/* The uniform block of shaders/common.glsl. */
typedef struct vk_parameters {
    struct vk_space space;
    struct vk_slot slots[SLOT_COUNT];
    union {
        struct vk_elementwise elementwise;
        struct vk_transpose transpose;
        struct vk_product product;
        struct vk_attention attention;
        struct vk_rotary rotary;
        struct vk_normalise normalise;
        struct vk_reduce reduce;
        struct vk_indexing indexing;
        struct vk_fft fft;
    } own;
} vk_parameters;

/* A range of one of the partition's tensors. */
typedef struct vk_binding {
    uint32_t tensor;
    uint64_t offset;
    uint64_t bytes; /* 0 for an unused slot */
    bool is_written;
} vk_binding;

/* A word of the parameters that follows a run-time scalar: base + factor * scalar, wrapping. */
typedef struct vk_link {
    uint32_t byte;
    uint32_t scalar;
    uint32_t base;
    uint32_t factor;
    bool is_wide; /* it is two words, which hold just the scalar */
} vk_link;

enum { MAX_OWN_LINKS = 3 };

typedef struct vk_dispatch {
    vk_variant variant;
    vk_parameters parameters;
    vk_binding bindings[SLOT_COUNT];
    uint32_t link_count;
    vk_link links[SLOT_COUNT + MAX_OWN_LINKS];
    VkPipeline pipeline;
    char label[48]; /* the end of its node's name */
} vk_dispatch;

typedef struct vk_dispatches {
    uint32_t count;
    uint32_t capacity;
    vk_dispatch *items;
} vk_dispatches;

#endif
