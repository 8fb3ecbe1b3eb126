#include "tiles.h"

#include "kernel.h"
#include "matrices.h"

#include <math.h>

typedef struct candidate {
    vk_matrices matrices;
    vk_tile tile;      /* `threads` is for subgroups of 32; with NV2, `stages` is the most */
    uint32_t resident; /* workgroups that a multiprocessor holds at once */
    double rate;       /* multiply-adds in a nanosecond, on a multiprocessor that is kept full */
} candidate;

/* The figures here and in `predict` are an H100's; tests/bench/vulkan_tiles.py shows them. */
static const candidate candidates[] = {
    {MATRICES_NV2, {128, 128, 64, 128, 12, 1}, 2, 1280},
    {MATRICES_NV2, {128, 64, 64, 128, 4, 1}, 2, 880},
    {MATRICES_NV2, {64, 64, 64, 128, 4, 1}, 4, 650},
    {MATRICES_NV2, {32, 64, 128, 128, 4, 1}, 3, 460},
    {MATRICES_NV2, {32, 32, 128, 128, 4, 1}, 4, 330},
    {MATRICES_KHR, {128, 128, 32, 128, 2, 1}, 2, 860},
    {MATRICES_KHR, {128, 64, 64, 256, 1, 1}, 2, 700},
    {MATRICES_KHR, {128, 64, 32, 128, 2, 1}, 3, 640},
    {MATRICES_KHR, {64, 64, 64, 128, 2, 1}, 4, 620},
    {MATRICES_KHR, {32, 32, 128, 128, 2, 1}, 4, 280},
    {MATRICES_KHR, {32, 32, 64, 128, 2, 1}, 6, 300},
    {MATRICES_KHR, {16, 128, 64, 128, 1, 1}, 4, 240},
    {MATRICES_KHR, {32, 128, 64, 128, 1, 1}, 4, 450},
    {MATRICES_NONE, {128, 64, 16, 128, 2, 1}, 3, 130},
    {MATRICES_NONE, {64, 64, 16, 128, 2, 1}, 4, 115},
    {MATRICES_NONE, {32, 32, 16, 64, 2, 1}, 8, 65},
    {MATRICES_NONE, {8, 64, 32, 64, 2, 1}, 8, 35},
};

/* A software driver takes minutes to compile the tiles above. */
static const candidate software_candidates[] = {
    {MATRICES_KHR, {32, 32, 16, 256, 2, 1}, 1, 1},
    {MATRICES_NONE, {16, 16, 16, 64, 2, 1}, 1, 1},
};

enum { MIN_PART_STEPS = 2 };

/* Lays threads or subgroups out in a grid that gives each a block as square as can be. */
static uint32_t choose_grid_rows(const vk_tile *tile, uint32_t members) {
    uint32_t rows = 1;
    while (rows < members && tile->rows / rows > tile->columns / (members / rows)) {
        rows *= 2;
    }
    return rows;
}

/* Completes a tiling, or returns false if the device or the shader cannot take its tile. */
static bool fit(const vk_adapter *adapter, vk_tiling *tiling) {
    vk_tile *tile = &tiling->tile;
    if (tiling->matrices == MATRICES_NV2) {
        return vk_matrices_allow(adapter, tile->threads, tile->rows, tile->columns, tile->depth);
    }
    const VkPhysicalDeviceLimits *limits = &adapter->properties.limits;
    uint32_t shared = limits->maxComputeSharedMemorySize;
    bool khr = tiling->matrices == MATRICES_KHR;
    uint32_t side = khr ? adapter->fragment : 1;
    uint32_t members = khr ? tile->threads / 32 : tile->threads;
    if (!members || tile->depth < 16 || tile->columns < 8) {
        return false;
    }
    uint32_t line_packs = tile->depth / (khr ? 8 : 4);
    uint32_t stage_bytes = (tile->rows + tile->columns) * (line_packs + 1) * 16;
    tile->threads = khr ? members * adapter->subgroup_size : members;
    tile->stages = tile->stages > 1 && 2 * stage_bytes <= shared ? 2 : 1;
    tiling->grid_rows = choose_grid_rows(tile, members);

    /* The sums pass through the stages' memory, which grows only for the smallest slice. */
    uint32_t least_slice = tiling->grid_rows * side;
    uint32_t row_bytes = (tile->columns + 4) * 4;
    tiling->slice_rows = tile->rows;
    while (tiling->slice_rows > least_slice &&
           tiling->slice_rows * row_bytes > tile->stages * stage_bytes) {
        tiling->slice_rows /= 2;
    }
    bool fits = stage_bytes <= shared && tiling->slice_rows * row_bytes <= shared &&
                tile->threads <= limits->maxComputeWorkGroupSize[0];
    bool fetches_evenly = tile->threads >= line_packs &&
                          tile->rows * line_packs % tile->threads == 0 &&
                          tile->columns * line_packs % tile->threads == 0;
    return fits && fetches_evenly && tile->rows % least_slice == 0 &&
           tile->columns % (members / tiling->grid_rows * side) == 0;
}

/* Splits the depth into at most `parts` runs of whole steps, none of them empty. Unrolled steps
   are made to leave few over. */
static void split(const vk_product_shape *shape, int64_t parts, vk_tiling *tiling) {
    int64_t steps = shape->depth ? vk_divide_up(shape->depth, tiling->tile.depth) : 1;
    int64_t part_steps = vk_divide_up(steps, parts < shape->max_parts ? parts : shape->max_parts);
    tiling->part_depth = part_steps * tiling->tile.depth;
    tiling->tile.parts = (uint32_t)vk_divide_up(steps, part_steps);
    if (tiling->matrices == MATRICES_NV2) {
        tiling->tile.stages =
            (uint32_t)(part_steps / vk_divide_up(part_steps, tiling->tile.stages));
    }
}

/* In nanoseconds, with `together` workgroups on a multiprocessor. However few there are, a step
   waits for its operands. */
static double step_time(const candidate *entry, const vk_tile *tile, double together) {
    const double latency = 300;
    const double time_per_byte = 0.035;
    double bytes = (double)(tile->rows + tile->columns) * tile->depth *
                   (entry->matrices == MATRICES_NONE ? 4 : 2);
    return fmax(latency + bytes * time_per_byte,
                together * tile->rows * tile->columns * tile->depth / entry->rate);
}

/* In nanoseconds. Workgroups run in waves that fill the device, and a last one that does not. */
static double predict(const vk_adapter *adapter, const vk_product_shape *shape,
                      const vk_tiling *tiling, const candidate *entry) {
    const double epilogue_depth = 128; /* starting and finishing a tile cost as much as this */
    const double dispatch_latency = 3000;
    const double bytes_per_unit = 12;
    const vk_tile *tile = &tiling->tile;
    double groups = (double)shape->batch * (double)vk_divide_up(shape->rows, tile->rows) *
                    (double)vk_divide_up(shape->columns, tile->columns) * tile->parts;
    double per_unit = ceil(groups / adapter->units);
    double full_waves = ceil(per_unit / entry->resident) - 1;
    double steps = ((double)tiling->part_depth + epilogue_depth) / tile->depth;
    double time = steps * (full_waves * step_time(entry, tile, entry->resident) +
                           step_time(entry, tile, per_unit - full_waves * entry->resident));
    if (tile->parts > 1) {
        double bytes =
            8.0 * tile->parts * (double)shape->batch * (double)shape->rows * (double)shape->columns;
        time += dispatch_latency + bytes / (bytes_per_unit * adapter->units);
    }
    return time;
}

vk_tiling vk_choose_tiling(const vk_adapter *adapter, const vk_product_shape *shape) {
    vk_tiling best = {.matrices = shape->matrices, .tile = adapter->settings->tile};
    if (best.tile.rows && (!shape->packed_blocks || best.tile.depth >= BLOCK_GROUP) &&
        fit(adapter, &best)) {
        split(shape, best.tile.parts, &best);
        return best;
    }
    double best_time = INFINITY;
    bool software = vk_is_software(adapter);
    const candidate *first = software ? software_candidates : candidates;
    size_t count = software ? TY_COUNT(software_candidates) : TY_COUNT(candidates);
    for (const candidate *entry = first; entry < first + count; entry++) {
        /* Cooperative matrices, where they can be used, beat plain registers. */
        bool outclassed = entry->matrices == MATRICES_NONE && best.matrices != MATRICES_NONE &&
                          best_time < INFINITY;
        vk_tiling tiling = {.matrices = entry->matrices, .tile = entry->tile};
        if (shape->packed_blocks && tiling.tile.depth < BLOCK_GROUP) {
            tiling.tile.depth = BLOCK_GROUP;
        }
        /* The widest tiles of few rows are for weights that take long to decode. */
        outclassed |= !shape->packed_blocks && entry->matrices == MATRICES_KHR &&
                      entry->tile.columns >= 4 * entry->tile.rows;
        if (entry->matrices < shape->matrices || outclassed || !fit(adapter, &tiling)) {
            continue;
        }
        for (int64_t parts = 1;
             parts == 1 || (parts <= shape->max_parts &&
                            parts * MIN_PART_STEPS * tiling.tile.depth <= shape->depth);
             parts += (parts + 1) / 2) {
            vk_tiling option = tiling;
            split(shape, parts, &option);
            double time = predict(adapter, shape, &option, entry);
            if (time < best_time) {
                best_time = time;
                best = option;
            }
        }
    }
    return best;
}
