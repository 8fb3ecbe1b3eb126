/* Chooses the tile and the split of a product for AMD's matrix instructions. */
#include "product.h"

/* No AMD GPU has timed these choices: they only aim to fill the device. */
enum { STEP_UNITS = GPU_TENSOR_DEPTH / GPU_VECTOR, FEWEST_SPLIT_STEPS = 4, MOST_SPLITS = 16 };

static int64_t tile_count(const gpu_tensor_arguments *shape, int64_t side) {
    return gpu_ceiling(shape->rows, side) * gpu_ceiling(shape->columns, side) * shape->batches;
}

static int64_t choose_side(const gpu_target *target, const gpu_tensor_arguments *shape) {
    bool fills_device =
        tile_count(shape, 128) >= target->processors && gpu_least(shape->rows, shape->columns) > 64;
    bool small = gpu_is_preferred(target, "wave_product_64");
    bool large = gpu_is_preferred(target, "wave_product_128");
    return (small != large ? large : fills_device) ? 128 : 64;
}

/* Takes the scratch for the parts, if there is more than one. */
static int64_t choose_splits(gpu_lowering *lowering, gpu_tensor_arguments *shape, int64_t tiles) {
    int64_t splits = gpu_least(2 * (int64_t)lowering->target->processors / tiles,
                               gpu_least(shape->steps / FEWEST_SPLIT_STEPS, MOST_SPLITS));
    uint64_t part_bytes =
        (uint64_t)shape->batches * (uint64_t)shape->rows * (uint64_t)shape->columns * sizeof(float);
    if (splits < 2 || shape->columns % GPU_VECTOR != 0 ||
        !gpu_take_scratch(lowering, (uint64_t)splits * part_bytes, &shape->partials)) {
        splits = 1;
    }
    shape->split_steps = (int32_t)gpu_ceiling(shape->steps, splits);
    return gpu_ceiling(shape->steps, shape->split_steps);
}

ty_status gpu_emit_wave_product(gpu_lowering *lowering, const gpu_tensor_arguments *shape,
                                ty_dtype dtype, bool windowed) {
    int64_t side = choose_side(lowering->target, shape);
    int64_t tiles = tile_count(shape, side);
    int64_t tap_units = gpu_ceiling(shape->channels, GPU_VECTOR);
    gpu_launch launch;
    gpu_launch_init(&launch, side == 128 ? "wave_product_128" : "wave_product_64");
    gpu_tensor_arguments *arguments = &launch.arguments.tensor;
    *arguments = *shape;
    arguments->steps = (int32_t)gpu_ceiling(tap_units * shape->taps, STEP_UNITS);
    int64_t splits = choose_splits(lowering, arguments, tiles);
    arguments->splits = gpu_divider_for(splits);
    arguments->tap_units = gpu_divider_for(tap_units);
    arguments->row_tiles = gpu_divider_for(gpu_ceiling(shape->rows, side));
    arguments->column_tiles = gpu_divider_for(gpu_ceiling(shape->columns, side));
    launch.blocks = tiles * splits;
    launch.kernel.constants[GPU_TYPE_0] = dtype;
    launch.kernel.constants[GPU_VARIANT] = windowed ? GPU_PRODUCT_WINDOW : 0;
    if (splits > 1) {
        launch.kernel.constants[GPU_VARIANT] |= GPU_PRODUCT_SPLIT;
        TY_TRY(gpu_emit(lowering, &launch));
        return gpu_emit_finish(lowering, arguments->partials, splits, shape->columns);
    }
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    TY_TRY(gpu_attach_epilogue(lowering, &launch, order, GPU_VECTOR, TY_F32));
    return gpu_emit(lowering, &launch);
}
