/* Chooses the shader and the tile for a product, by a model of their time. */
#ifndef VULKAN_LOWER_TILES_H
#define VULKAN_LOWER_TILES_H

#include "adapter.h"

typedef struct vk_product_shape {
    int64_t batch;
    int64_t rows;
    int64_t columns;
    int64_t depth;
    vk_matrices matrices; /* the best that the operands allow */
    int64_t max_parts;
    bool packed_blocks; /* the weights are fetched in whole groups */
} vk_product_shape;

typedef struct vk_tiling {
    vk_matrices matrices;
    vk_tile tile;
    uint32_t grid_rows;
    uint32_t slice_rows;
    int64_t part_depth;
} vk_tiling;

vk_tiling vk_choose_tiling(const vk_adapter *adapter, const vk_product_shape *shape);

#endif
