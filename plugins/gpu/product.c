/* Matmul and convolution: on tensor cores where they can take it, or else for any type and stride.
 */
#include "weights.h"

#include <stdlib.h>

enum { NARROWEST_TILED = 8, SHORTEST_SPLIT = 128, MOST_SPLITS = 16 };

void gpu_product_order(const gpu_lowering *lowering, uint32_t out_order[GPU_VIEW_RANK]) {
    uint32_t rank = lowering->outputs[0].rank;
    for (uint32_t place = 0; place < rank; place++) {
        out_order[place] = rank - 1 - place;
    }
    if (lowering->node->op != TY_OP_MATMUL) {
        out_order[0] = 1;
        for (uint32_t place = 1; place + 1 < rank; place++) {
            out_order[place] = rank - place;
        }
    }
}

ty_status gpu_emit_finish(gpu_lowering *lowering, uint64_t partials, int64_t splits,
                          int64_t columns) {
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    gpu_launch launch;
    gpu_launch_init(&launch, "finish_product");
    TY_TRY(gpu_attach_epilogue(lowering, &launch, order, GPU_VECTOR, TY_F32));
    launch.arguments.elementwise = (gpu_elementwise_arguments){
        .count = gpu_view_elements(lowering->outputs) / GPU_VECTOR,
        .vectors = gpu_divider_for(columns / GPU_VECTOR),
        .partials = partials,
        .splits = splits,
    };
    launch.threads = GPU_BLOCK / 4;
    launch.blocks = gpu_ceiling(launch.arguments.elementwise.count, launch.threads);
    return gpu_emit(lowering, &launch);
}

static void describe_matmul(const gpu_lowering *lowering, gpu_product_arguments *product) {
    const gpu_view *left = &lowering->inputs[0];
    const gpu_view *right = &lowering->inputs[1];
    uint32_t row = left->rank - 2;
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    gpu_axes batches;
    gpu_axes_in_order(&batches, lowering->inputs, 2, order + 2, row, false);
    gpu_axes_to_space(&batches, &product->batches);
    product->rows = gpu_divider_for(left->shape[row]);
    product->columns = gpu_divider_for(right->shape[row + 1]);
    product->depth = left->shape[row + 1];
    product->left_row = left->strides[row];
    product->left_depth = left->strides[row + 1];
    product->right_depth = right->strides[row];
    product->right_column = right->strides[row + 1];
    product->batch_rows = left->shape[row];
}

static ty_status describe_convolution(gpu_lowering *lowering, gpu_product_arguments *product) {
    const gpu_view *source = &lowering->inputs[0];
    const gpu_view *weights = &lowering->inputs[1];
    const gpu_view *output = lowering->outputs;
    bool transposed = lowering->node->op == TY_OP_CONV_TRANSPOSE;
    int64_t groups = lowering->node->attributes.window.groups;
    int64_t channels = source->shape[1] / groups;
    int64_t columns = output->shape[1] / groups;
    gpu_window_axes(lowering, weights, product->axes);
    TY_TRY(gpu_check_window(lowering, product->axes));
    product->depth = channels;
    for (uint32_t place = 0; place < TY_MAX_SPATIAL; place++) {
        product->depth *= product->axes[place].taps.extent;
    }
    product->rows = gpu_divider_for(gpu_view_elements(output) / output->shape[1]);
    product->columns = gpu_divider_for(columns);
    product->channels = gpu_divider_for(gpu_most(channels, 1));
    product->left_row = source->strides[0];
    product->left_depth = source->strides[1];
    product->right_depth = weights->strides[transposed ? 0 : 1];
    product->right_column = weights->strides[transposed ? 1 : 0];
    product->batch_columns = columns;
    product->batches = (gpu_space){
        .count = groups,
        .rank = 1,
        .axes = {gpu_divider_for(groups)},
        .strides = {{channels * source->strides[1],
                     (transposed ? channels : columns) * weights->strides[0]}},
    };
    return TY_OK;
}

static void start_launch(const gpu_lowering *lowering, gpu_launch *launch,
                         const gpu_product_arguments *product) {
    ty_op op = lowering->node->op;
    uint32_t *constants = launch->kernel.constants;
    launch->arguments.product = *product;
    constants[GPU_TYPE_0] = lowering->inputs[0].dtype;
    constants[GPU_TYPE_1] = lowering->inputs[1].dtype;
    constants[GPU_KIND] = op == TY_OP_MATMUL ? 0 : lowering->outputs[0].rank - 2;
    constants[GPU_VARIANT] = op == TY_OP_CONV_TRANSPOSE ? GPU_PRODUCT_TRANSPOSED : 0;
}

static ty_status emit_direct(gpu_lowering *lowering, const gpu_product_arguments *product,
                             const uint32_t *order) {
    ty_dtype dtype = lowering->inputs[0].dtype;
    gpu_launch launch;
    gpu_launch_init_typed(&launch, "direct_product", dtype);
    start_launch(lowering, &launch, product);
    TY_TRY(gpu_attach_epilogue(lowering, &launch, order, 1, gpu_accumulator_type(dtype)));
    launch.blocks = gpu_ceiling(gpu_view_elements(lowering->outputs), GPU_BLOCK);
    return gpu_emit(lowering, &launch);
}

static int64_t tile_count(const gpu_product_arguments *product, int64_t side) {
    return gpu_ceiling(product->rows.extent, side) * gpu_ceiling(product->columns.extent, side) *
           product->batches.count;
}

static ty_status emit_tiled(gpu_lowering *lowering, gpu_product_arguments *product,
                            const uint32_t *order) {
    int64_t processors = lowering->target->processors;
    int64_t columns = product->columns.extent;
    bool large =
        tile_count(product, 128) >= processors && gpu_least(product->rows.extent, columns) > 64;
    large = large || gpu_is_preferred(lowering->target, "tiled_product_128");
    int64_t side = large && !lowering->target->is_precompiled ? 128 : 64;
    int64_t tiles = tile_count(product, side);
    uint64_t part_bytes = (uint64_t)gpu_view_elements(lowering->outputs) * sizeof(float);
    int64_t splits =
        gpu_least(gpu_least(2 * processors / tiles, product->depth / SHORTEST_SPLIT), MOST_SPLITS);
    bool splits_well = splits > 1 && columns % GPU_VECTOR == 0 &&
                       product->batch_columns * product->batches.count <= columns;
    if (!splits_well ||
        !gpu_take_scratch(lowering, (uint64_t)splits * part_bytes, &product->partials)) {
        splits = 1;
    }
    product->splits = gpu_divider_for(splits);
    product->split_depth = gpu_round_up(gpu_ceiling(product->depth, splits), GPU_TILED_DEPTH);
    product->row_tiles = gpu_divider_for(gpu_ceiling(product->rows.extent, side));
    product->column_tiles = gpu_divider_for(gpu_ceiling(columns, side));

    gpu_launch launch;
    gpu_launch_init(&launch, side == 128 ? "tiled_product_128" : "tiled_product_64");
    start_launch(lowering, &launch, product);
    uint32_t *variant = &launch.kernel.constants[GPU_VARIANT];
    *variant |= llabs(product->left_depth) > 1 ? GPU_PRODUCT_ROWS_FASTEST : 0;
    *variant |= llabs(product->right_column) < llabs(product->right_depth)
                    ? GPU_PRODUCT_COLUMNS_FASTEST
                    : 0;
    launch.blocks = tiles * splits;
    if (splits == 1) {
        TY_TRY(gpu_attach_epilogue(lowering, &launch, order, 4, TY_F32));
        return gpu_emit(lowering, &launch);
    }
    *variant |= GPU_PRODUCT_SPLIT;
    TY_TRY(gpu_emit(lowering, &launch));
    return gpu_emit_finish(lowering, product->partials, splits, columns);
}

ty_status gpu_emit_plain_product(gpu_lowering *lowering) {
    bool done = false;
    TY_TRY(gpu_try_tensor_product(lowering, &done));
    if (done) {
        return TY_OK;
    }
    gpu_product_arguments product = {.left = lowering->inputs[0].address,
                                     .right = lowering->inputs[1].address};
    if (lowering->node->op == TY_OP_MATMUL) {
        describe_matmul(lowering, &product);
    } else {
        TY_TRY(describe_convolution(lowering, &product));
    }
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    /* A thread's four columns must not reach into the next group. */
    int64_t columns = product.columns.extent;
    bool grouped = product.batch_columns != 0 && product.batches.count > 1;
    bool tiles_well = grouped ? columns >= NARROWEST_TILED && columns % 4 == 0
                              : columns >= NARROWEST_TILED || product.depth >= SHORTEST_SPLIT;
    if (tiles_well && gpu_accumulator_type(lowering->inputs[0].dtype) == TY_F32) {
        return emit_tiled(lowering, &product, order);
    }
    return emit_direct(lowering, &product, order);
}

ty_status gpu_lower_product(gpu_lowering *lowering) {
    if (ty_dtype_is_quantised(ty_node_input(lowering->node, 1)->dtype)) {
        return gpu_lower_quantised_product(lowering);
    }
    return gpu_suits_matvec(lowering, NULL) ? gpu_emit_matvec(lowering, NULL)
                                            : gpu_emit_plain_product(lowering);
}
