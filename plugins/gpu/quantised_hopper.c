/* Products of many rows and packed quantised weights: tiles, splits and stages of
   kernels/nvidia/hopper_quantised.cu. */
#include "weights.h"

enum {
    SHORT_TILE = 32,
    TALL_TILE = 128,
    WARPS = GPU_QUANTISED_COLUMNS / GPU_TILE_COLUMNS,
    ROW_BYTES = 2 * GPU_TENSOR_DEPTH,
    STAGING_ROW_BYTES = (GPU_QUANTISED_COLUMNS + 4) * sizeof(float),
    BARRIER_BYTES = 256,
    RESERVED_BYTES = 1024,
    SHORTEST_RING = 2,
    FEWEST_STAGES = 3,
    MOST_STAGES = 8,
    SHORTEST_SPLIT = 512,
    MOST_SPLITS = 8
};

/* The copy engine reads rows of f16. Others are copied to scratch. */
static ty_status arrange_rows(gpu_lowering *lowering, const gpu_flat_product *product,
                              gpu_tiles *tiles) {
    gpu_view left = lowering->inputs[0];
    int64_t spacing = product->left_row;
    if (left.dtype != TY_F16 || !product->is_flat || spacing < product->depth ||
        !gpu_view_has_lines(&left, left.rank - 1, GPU_VECTOR)) {
        uint32_t order[GPU_VIEW_RANK];
        gpu_product_order(lowering, order);
        for (uint32_t axis = 0; axis + 1 < left.rank; axis++) {
            left.shape[axis] = lowering->outputs[0].shape[axis];
        }
        left.dtype = TY_F16;
        spacing = product->depth;
        if (!gpu_take_scratch(lowering, gpu_view_make_dense(&left, order, GPU_VECTOR, 0),
                              &left.address)) {
            return gpu_decline(lowering, "its scratch has no room for its rows in f16");
        }
        TY_TRY(gpu_emit_copy(lowering, &left, lowering->inputs));
    }
    *tiles = (gpu_tiles){.address = left.address,
                         .extents = {product->depth, product->rows, 1, 1},
                         .strides = {1, spacing}};
    return TY_OK;
}

/* Few tiles are split along the depth, so that every processor has work. */
static int64_t choose_splits(gpu_lowering *lowering, const gpu_flat_product *product, int64_t tiles,
                             int64_t tile_rows, uint64_t *out_partials) {
    int64_t blocks = lowering->target->processors * (tile_rows == SHORT_TILE ? INT64_C(2) : 1);
    int64_t part_bytes = product->rows * product->columns * (int64_t)sizeof(float);
    int64_t most = gpu_least(product->depth / SHORTEST_SPLIT, MOST_SPLITS);
    if (most < 2 || product->columns % GPU_VECTOR != 0) {
        return 1;
    }
    int64_t splits = gpu_least(gpu_least(blocks / tiles, most),
                               (int64_t)(gpu_scratch_left(lowering) / (uint64_t)part_bytes));
    int64_t bytes = splits > 1 ? splits * part_bytes : 0;
    if (lowering->support != NULL && ty_operand_is_dynamic(ty_node_output(lowering->node, 0))) {
        /* Room for the splits of a run with fewer rows. */
        bytes = gpu_least(most * part_bytes,
                          (int64_t)lowering->target->processors * TALL_TILE * STAGING_ROW_BYTES);
    }
    gpu_take_scratch(lowering, (uint64_t)bytes, out_partials);
    return gpu_most(splits, 1);
}

static void share_memory(const gpu_target *target, gpu_launch *launch, int64_t tile_rows,
                         int64_t unit_bytes) {
    gpu_quantised_arguments *arguments = &launch->arguments.quantised;
    int64_t resident = launch->blocks > target->processors ? 2 : 1;
    int64_t room =
        (target->shared_bytes + RESERVED_BYTES) / resident - RESERVED_BYTES - BARRIER_BYTES;
    int64_t stage_bytes = tile_rows * ROW_BYTES;
    int64_t ring_room = tile_rows == SHORT_TILE ? room - MOST_STAGES * stage_bytes : room / 5;
    int64_t ring =
        gpu_least(gpu_most(ring_room / (WARPS * unit_bytes), SHORTEST_RING), MOST_STAGES);
    int64_t ring_bytes = ring * WARPS * unit_bytes;
    int64_t stages =
        gpu_most(gpu_least((room - ring_bytes) / stage_bytes, MOST_STAGES), FEWEST_STAGES);
    arguments->stages = (int32_t)stages;
    arguments->barrier_offset =
        (int32_t)gpu_most(stages * stage_bytes + ring_bytes, tile_rows * STAGING_ROW_BYTES);
    launch->shared_bytes = (uint32_t)arguments->barrier_offset + BARRIER_BYTES;
    launch->kernel.constants[GPU_KIND] = (uint32_t)ring;
}

ty_status gpu_emit_hopper_quantised(gpu_lowering *lowering, const gpu_flat_product *product) {
    bool is_short = product->rows <= 2 * SHORT_TILE &&
                    !gpu_is_preferred(lowering->target, "hopper_quantised_128");
    int64_t tile_rows = is_short ? SHORT_TILE : TALL_TILE;
    gpu_launch launch;
    gpu_launch_init(&launch, is_short ? "hopper_quantised_32" : "hopper_quantised_128");
    TY_TRY(arrange_rows(lowering, product, launch.tiles));
    launch.tile_count = 1;
    launch.tiles[0].rows = (uint32_t)tile_rows;

    gpu_quantised_arguments *arguments = &launch.arguments.quantised;
    int64_t row_tiles = gpu_ceiling(product->rows, tile_rows);
    int64_t tiles = row_tiles * gpu_ceiling(product->columns, GPU_QUANTISED_COLUMNS);
    int64_t units = gpu_ceiling(product->depth, gpu_unit_depth(product->weights));
    int64_t split_units = gpu_ceiling(
        units, choose_splits(lowering, product, tiles, tile_rows, &arguments->partials));
    int64_t splits = gpu_ceiling(units, split_units);
    arguments->right = lowering->inputs[1].address;
    arguments->row_tiles = gpu_divider_for(row_tiles);
    arguments->splits = gpu_divider_for(splits);
    arguments->rows = (int32_t)product->rows;
    arguments->columns = (int32_t)product->columns;
    arguments->units = (int32_t)units;
    arguments->split_units = (int32_t)split_units;
    launch.blocks = tiles * splits;
    launch.kernel.constants[GPU_TYPE_1] = product->weights;
    launch.kernel.constants[GPU_WIDTH] = (uint32_t)gpu_unit_bytes(product->weights);
    share_memory(lowering->target, &launch, tile_rows, gpu_unit_bytes(product->weights));
    if (splits > 1) {
        launch.kernel.constants[GPU_VARIANT] = GPU_PRODUCT_SPLIT;
        TY_TRY(gpu_emit(lowering, &launch));
        return gpu_emit_finish(lowering, arguments->partials, splits, product->columns);
    }
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    TY_TRY(gpu_attach_epilogue(lowering, &launch, order, GPU_VECTOR, TY_F32));
    return gpu_emit(lowering, &launch);
}
