/* Chooses the tile and the split of a tensor-core product, by a model of its time. */
#include "product.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROW_BYTES = 2 * GPU_TENSOR_DEPTH,
    BARRIER_BYTES = 256,
    MOST_STAGES = 12,
    MOST_SPLITS = 16,
    MOST_CHOICES = 6,
    LARGEST_CLUSTER = 8,
    LARGEST_SUMMED_TILE = 128 * 64,
    BAND = 16
};

typedef struct tile_shape {
    const char *name;
    gpu_matrix_units units;
    int32_t rows, columns;
    uint32_t threads;
    int32_t warps;    /* that hold accumulators */
    int32_t resident; /* blocks on one processor */
    bool overlaps;    /* one tile's epilogue runs under another's products */
    double step_time; /* nanoseconds of an H100's processor for each step of depth */
} tile_shape;

static const tile_shape tile_shapes[] = {
    {"hopper_product_64x32", GPU_UNITS_HOPPER, 64, 32, 160, 4, 2, true, 135},
    {"hopper_product_64x64", GPU_UNITS_HOPPER, 64, 64, 160, 4, 2, true, 160},
    {"hopper_product_64x128", GPU_UNITS_HOPPER, 64, 128, 384, 8, 1, true, 205},
    {"hopper_product_128x64", GPU_UNITS_HOPPER, 128, 64, 384, 8, 1, true, 203},
    {"hopper_product_128x128", GPU_UNITS_HOPPER, 128, 128, 384, 8, 1, true, 380},
    {"hopper_product_128x192", GPU_UNITS_HOPPER, 128, 192, 384, 8, 1, false, 530},
    {"hopper_product_128x256", GPU_UNITS_HOPPER, 128, 256, 384, 8, 1, false, 700},
    {"ampere_product_64x64", GPU_UNITS_TURING, 64, 64, 128, 4, 4, true, 350},
    {"ampere_product_128x64", GPU_UNITS_TURING, 128, 64, 128, 4, 2, true, 700},
    {"ampere_product_128x128", GPU_UNITS_TURING, 128, 128, 256, 8, 2, true, 1000},
};

/* How the depth of a tile is shared: not at all, by blocks whose parts a second kernel sums, or by
   a cluster. For `prefer_kernel`, a choice is named by its tile, this and its count of parts. */
typedef enum sharing { WHOLE, SPLIT, CLUSTER_SUM } sharing;
static const char *const sharing_names[] = {"whole", "split", "cluster"};

typedef struct tile_choice {
    const tile_shape *tile;
    sharing way;
    int64_t splits;
    double time;
} tile_choice;

/* The 16-byte units or, for the copy engine, the steps in one tap. */
static int64_t tap_units(const gpu_tensor_arguments *shape, const tile_shape *tile) {
    return gpu_ceiling(shape->channels,
                       tile->units == GPU_UNITS_HOPPER ? GPU_TENSOR_DEPTH : GPU_VECTOR);
}

static int64_t step_count(const gpu_tensor_arguments *shape, const tile_shape *tile) {
    int64_t units = tap_units(shape, tile) * shape->taps;
    return tile->units == GPU_UNITS_HOPPER ? units
                                           : gpu_ceiling(units, GPU_TENSOR_DEPTH / GPU_VECTOR);
}

static int64_t tile_count(const gpu_tensor_arguments *shape, const tile_shape *tile) {
    return gpu_ceiling(shape->rows, tile->rows) * gpu_ceiling(shape->columns, tile->columns) *
           shape->batches;
}

static uint64_t part_bytes(const gpu_tensor_arguments *shape) {
    return (uint64_t)shape->batches * (uint64_t)shape->rows * (uint64_t)shape->columns *
           sizeof(float);
}

/* In nanoseconds, with constants fitted on an H100. */
static double predict_time(const gpu_target *target, const gpu_tensor_arguments *shape,
                           const tile_choice *choice) {
    const tile_shape *tile = choice->tile;
    int64_t splits = choice->splits;
    const double piece_time = 700;
    const double cluster_time = 500 + 20 * (double)splits;
    const double cache_bytes = 72; /* in a nanosecond, for each processor */
    /* A block that fills its processor cannot start under the kernel before it. */
    const double start_time = tile->resident == 1 ? 400 : 0;
    const double finish_time = 1600 + (double)splits * (80 + 0.6e-3 * (double)part_bytes(shape));
    double products = tile->step_time * (double)gpu_ceiling(step_count(shape, tile), splits);
    int32_t team_warps = tile->units == GPU_UNITS_HOPPER && tile->overlaps ? 4 : tile->warps;
    double pieces = (double)tile->rows * tile->columns / (team_warps * 16 * 64);
    double epilogue = piece_time * fmax(0.75, pieces) * (tile->units == GPU_UNITS_HOPPER ? 1 : 2);
    double rounds = (double)gpu_ceiling(tile_count(shape, tile) * splits, target->processors);
    epilogue += choice->way == CLUSTER_SUM ? cluster_time : 0;
    double interval =
        tile->overlaps ? fmax(products, (products + epilogue) / 2) : products + epilogue;
    /* Small tiles read the operands more often, and all processors share the cache. */
    double fetched = (double)tile_count(shape, tile) * (double)step_count(shape, tile) *
                     (tile->rows + tile->columns) * ROW_BYTES;
    double busy =
        fmax((rounds - 1) * interval + products, fetched / (cache_bytes * target->processors));
    return start_time + busy + epilogue + (choice->way == SPLIT ? finish_time : 0);
}

static void describe_pixels(const gpu_tensor_arguments *shape, gpu_tiles *tiles) {
    *tiles = (gpu_tiles){
        .address = shape->left,
        .extents = {shape->channels, shape->input_x, shape->input_y,
                    shape->rows / (shape->output_x.extent * shape->output_y.extent)},
        .strides = {1, shape->left_x, shape->left_y, shape->left_image},
        .pixels = true,
        .lower = {-shape->pad_x, -shape->pad_y},
        .upper = {(int)((shape->output_x.extent - 1) * shape->stride_x + 1 - shape->pad_x -
                        shape->input_x),
                  (int)((shape->output_y.extent - 1) * shape->stride_y + 1 - shape->pad_y -
                        shape->input_y)},
        .steps = {(uint32_t)shape->stride_x, (uint32_t)shape->stride_y},
    };
}

/* The copy engine walks windows only within these limits, and pixels that overlap only slowly. */
static bool engine_takes_windows(const gpu_tensor_arguments *shape) {
    enum { LONGEST_STEP = 8, FARTHEST_CORNER = 127, FARTHEST_TAP = 255 };
    gpu_tiles tiles;
    describe_pixels(shape, &tiles);
    bool takes = (shape->input_x == 1 || shape->left_x >= shape->channels) &&
                 (shape->taps_x.extent - 1) * shape->dilation_x <= FARTHEST_TAP &&
                 (shape->taps / shape->taps_x.extent - 1) * shape->dilation_y <= FARTHEST_TAP;
    for (int axis = 0; axis < 2; axis++) {
        takes = takes && tiles.steps[axis] <= LONGEST_STEP &&
                abs(tiles.lower[axis]) <= FARTHEST_CORNER &&
                abs(tiles.upper[axis]) <= FARTHEST_CORNER;
    }
    return takes;
}

static bool is_possible(const gpu_lowering *lowering, const gpu_tensor_arguments *shape,
                        const tile_choice *choice) {
    const tile_shape *tile = choice->tile;
    int64_t steps = step_count(shape, tile);
    int64_t blocks = tile_count(shape, tile) * choice->splits;
    int64_t processors = lowering->target->processors;
    if (choice->way == WHOLE || choice->splits == 1) {
        return choice->way == WHOLE && choice->splits == 1;
    }
    /* No part may be empty. */
    if (gpu_ceiling(steps, gpu_ceiling(steps, choice->splits)) != choice->splits) {
        return false;
    }
    if (choice->way == SPLIT) {
        return shape->columns % GPU_VECTOR == 0 &&
               (uint64_t)choice->splits * part_bytes(shape) <= gpu_scratch_left(lowering);
    }
    /* A cluster lies within one group of processors, and the larger ones leave some unused. */
    return tile->units == GPU_UNITS_HOPPER && tile->rows * tile->columns <= LARGEST_SUMMED_TILE &&
           choice->splits <= LARGEST_CLUSTER &&
           (choice->splits == 2 || blocks <= processors * 6 / 7);
}

static bool is_preferred(const gpu_target *target, const tile_choice *choice) {
    char name[64];
    if (target->preferred == NULL || target->preferred[0] == '\0') {
        return false;
    }
    snprintf(name, sizeof name, "%s_%s_%d", choice->tile->name, sharing_names[choice->way],
             (int)choice->splits);
    return gpu_is_preferred(target, name);
}

/* The best count of parts for a tile and a way. Its time is infinite if there is none. */
static tile_choice choose_splits(const gpu_lowering *lowering, const gpu_tensor_arguments *shape,
                                 const tile_shape *tile, sharing way) {
    const double preference = 1e-6;
    const gpu_target *target = lowering->target;
    int64_t most_splits = gpu_least(MOST_SPLITS, target->processors / tile_count(shape, tile));
    tile_choice best = {tile, way, 1, INFINITY};
    for (int64_t splits = 1; splits <= gpu_most(most_splits, 1); splits++) {
        tile_choice choice = {tile, way, splits, 0};
        if (is_possible(lowering, shape, &choice)) {
            choice.time = predict_time(target, shape, &choice) *
                          (is_preferred(target, &choice) ? preference : 1);
            best = choice.time < best.time ? choice : best;
        }
    }
    return best;
}

static tile_choice choose_tile(const gpu_lowering *lowering, const gpu_tensor_arguments *shape,
                               bool windowed) {
    const double likely_within = 1.5;
    const gpu_request *request = lowering->request;
    gpu_matrix_units units =
        windowed && !engine_takes_windows(shape) ? GPU_UNITS_AMPERE : lowering->target->units;
    /* By rising time. The last place takes what drops out. */
    tile_choice best[MOST_CHOICES + 1];
    for (uint32_t place = 0; place < TY_COUNT(best); place++) {
        best[place] = (tile_choice){&tile_shapes[TY_COUNT(tile_shapes) - 1], WHOLE, 1, INFINITY};
    }
    for (const tile_shape *tile = tile_shapes; tile < tile_shapes + TY_COUNT(tile_shapes); tile++) {
        for (sharing way = WHOLE; tile->units <= units && way <= CLUSTER_SUM; way++) {
            tile_choice choice = choose_splits(lowering, shape, tile, way);
            uint32_t place = MOST_CHOICES;
            for (; place > 0 && choice.time < best[place - 1].time; place--) {
                best[place] = best[place - 1];
            }
            best[place] = choice;
        }
    }
    uint32_t count = 1;
    while (count < MOST_CHOICES && best[count].time < likely_within * best[0].time) {
        count++;
    }
    if (request->choice_count != NULL) {
        *request->choice_count = count;
    }
    return best[request->choice < count ? request->choice : 0];
}

static void arrange_ampere(const gpu_target *target, gpu_launch *launch, const tile_shape *tile,
                           ty_dtype dtype) {
    int32_t stages = target->units == GPU_UNITS_TURING ? 2 : 3;
    launch->kernel.constants[GPU_KIND] = (uint32_t)stages;
    launch->shared_bytes = (uint32_t)(stages * (tile->rows + tile->columns) * ROW_BYTES);
    if (target->allows_f16_sums && dtype == TY_F16) {
        launch->kernel.constants[GPU_VARIANT] |= GPU_PRODUCT_HALF_SUMS;
    }
}

static void arrange_hopper(const gpu_target *target, gpu_launch *launch, const tile_choice *choice,
                           bool windowed) {
    const tile_shape *tile = choice->tile;
    gpu_tensor_arguments *shape = &launch->arguments.tensor;
    launch->blocks = gpu_least(launch->blocks, (int64_t)target->processors * tile->resident);
    int64_t stage_bytes = (tile->rows + tile->columns) * ROW_BYTES;
    int64_t other_bytes = tile->warps * 16 * gpu_least(tile->columns, 64) * 4 + BARRIER_BYTES;
    if (choice->way == CLUSTER_SUM) {
        int64_t patches = tile->rows * tile->columns * 4 / GPU_PATCH_BYTES;
        shape->patches = gpu_divider_for(gpu_ceiling(patches, choice->splits));
        other_bytes += GPU_SPARE_PATCHES * GPU_PATCH_BYTES;
        launch->cluster = (uint32_t)choice->splits;
        launch->kernel.constants[GPU_VARIANT] |= GPU_PRODUCT_CLUSTER_SUM;
    }
    int64_t room = (target->shared_bytes + 1024) / (uint32_t)tile->resident - 1024 - other_bytes;
    int64_t useful = gpu_most(2, shape->split_steps * gpu_ceiling(shape->tiles, launch->blocks));
    shape->stages = (int32_t)gpu_least(gpu_least(room / stage_bytes, useful), MOST_STAGES);
    launch->shared_bytes = (uint32_t)(shape->stages * stage_bytes + other_bytes);
    launch->tile_count = 2;
    launch->tiles[0] = (gpu_tiles){
        .address = shape->left,
        .extents = {shape->channels, shape->rows, 1, shape->left_batch != 0 ? shape->batches : 1},
        .strides = {1, shape->left_x, 0, shape->left_batch},
    };
    if (windowed) {
        describe_pixels(shape, &launch->tiles[0]);
    }
    launch->tiles[0].rows = (uint32_t)tile->rows;
    launch->tiles[1] = (gpu_tiles){
        .address = shape->right,
        .extents = {shape->channels, shape->columns, shape->taps,
                    shape->right_batch != 0 ? shape->batches : 1},
        .strides = {1, shape->right_column, shape->right_tap, shape->right_batch},
        .rows = (uint32_t)tile->columns,
    };
}

ty_status gpu_emit_tensor_product(gpu_lowering *lowering, const gpu_tensor_arguments *shape,
                                  ty_dtype dtype, bool windowed) {
    if (lowering->target->has_wave_matrices) {
        return gpu_emit_wave_product(lowering, shape, dtype, windowed);
    }
    tile_choice choice = choose_tile(lowering, shape, windowed);
    const tile_shape *tile = choice.tile;
    gpu_launch launch;
    gpu_launch_init(&launch, tile->name);
    gpu_tensor_arguments *arguments = &launch.arguments.tensor;
    *arguments = *shape;
    arguments->steps = (int32_t)step_count(shape, tile);
    arguments->split_steps = (int32_t)gpu_ceiling(arguments->steps, choice.splits);
    int64_t splits = choice.splits;
    arguments->splits = gpu_divider_for(splits);
    arguments->tap_units = gpu_divider_for(tap_units(shape, tile));
    arguments->row_tiles = gpu_divider_for(gpu_ceiling(shape->rows, tile->rows));
    arguments->column_tiles = gpu_divider_for(gpu_ceiling(shape->columns, tile->columns));
    launch.blocks = tile_count(shape, tile) * splits;
    if (launch.blocks > INT32_MAX / 2) {
        return gpu_decline(lowering, "it has more than 2^30 tiles");
    }
    arguments->tiles = (int32_t)launch.blocks;
    arguments->band =
        arguments->column_tiles.extent > BAND && launch.blocks > lowering->target->processors ? BAND
                                                                                              : 1;
    launch.threads = tile->threads;
    launch.kernel.constants[GPU_TYPE_0] = dtype;
    launch.kernel.constants[GPU_VARIANT] = windowed ? GPU_PRODUCT_WINDOW : 0;
    if (tile->units == GPU_UNITS_HOPPER) {
        arrange_hopper(lowering->target, &launch, &choice, windowed);
    } else {
        arrange_ampere(lowering->target, &launch, tile, dtype);
    }
    if (choice.way == SPLIT) {
        gpu_take_scratch(lowering, (uint64_t)splits * part_bytes(shape), &arguments->partials);
        launch.kernel.constants[GPU_VARIANT] |= GPU_PRODUCT_SPLIT;
        TY_TRY(gpu_emit(lowering, &launch));
        return gpu_emit_finish(lowering, arguments->partials, splits, shape->columns);
    }
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    TY_TRY(gpu_attach_epilogue(lowering, &launch, order, GPU_VECTOR, TY_F32));
    return gpu_emit(lowering, &launch);
}
