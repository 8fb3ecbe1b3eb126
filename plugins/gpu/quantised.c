/* Matmul and gather of block-quantised weights. */
#include "weights.h"

enum { LEFT, RIGHT };
enum { TARGET, INDICES, SOURCE };

/* Many rows of a product are worth expanding its weights to f16, this many bytes at a time. */
enum { EXPANDED_BYTES = 64 << 20, CHUNK_COLUMNS = 256 };

/* Fills in the lines of a launch of expand_blocks, whose blocks lie along `axis`. */
static ty_status emit_lines(gpu_lowering *lowering, gpu_launch *launch, const gpu_view views[3],
                            uint32_t axis, ty_dtype dtype) {
    gpu_expand_arguments *arguments = &launch->arguments.expand;
    gpu_axes axes;
    gpu_axes_of(&axes, views, 3, 1U << axis);
    gpu_axes_to_space(&axes, &arguments->lines);
    arguments->target = views[TARGET].address;
    arguments->indices = views[INDICES].address;
    arguments->source = views[SOURCE].address;
    arguments->target_step = views[TARGET].strides[axis];
    arguments->runs = gpu_divider_for(views[TARGET].shape[axis] / GPU_RUN);
    launch->kernel.constants[GPU_TYPE_0] = dtype;
    launch->kernel.constants[GPU_TYPE_1] = views[INDICES].dtype;
    launch->kernel.constants[GPU_TYPE_OUT] = views[TARGET].dtype;
    launch->kernel.constants[GPU_WIDTH] =
        views[TARGET].dtype != TY_F64 && gpu_view_has_lines(&views[TARGET], axis, GPU_VECTOR)
            ? GPU_VECTOR
            : 1;
    launch->blocks = gpu_ceiling(arguments->lines.count * arguments->runs.extent, GPU_BLOCK);
    return gpu_emit(lowering, launch);
}

/* In a query, asks for a constant matrix in tiles. True if it is in them, or will be. */
static bool use_tiles(gpu_lowering *lowering, uint32_t input, int64_t depth, int64_t columns) {
    const ty_operand *weights = ty_node_input(lowering->node, input);
    if (lowering->support == NULL || lowering->target->units < GPU_UNITS_AMPERE ||
        weights->packing != 0 || (weights->flags & TY_OPERAND_CONSTANT) == 0 ||
        ty_operand_is_dynamic(weights) || gpu_most(depth, columns) > GPU_LARGEST_EXTENT ||
        gpu_is_preferred(lowering->target, "plain_matvec")) {
        return weights->packing == GPU_PACKED_TILES;
    }
    lowering->support->packing[input] =
        (ty_packing){GPU_PACKED_TILES, gpu_tiles_bytes(weights->dtype, depth, columns)};
    return true;
}

/* A warp takes a unit of each of `lines`. */
static ty_status emit_units(gpu_lowering *lowering, gpu_launch *launch, ty_dtype dtype,
                            int64_t lines) {
    gpu_expand_arguments *arguments = &launch->arguments.expand;
    arguments->runs = gpu_divider_for(gpu_ceiling(arguments->depth, gpu_unit_depth(dtype)));
    launch->kernel.constants[GPU_TYPE_1] = dtype;
    launch->kernel.constants[GPU_WIDTH] = (uint32_t)gpu_unit_bytes(dtype);
    launch->blocks = gpu_ceiling(lines * arguments->runs.extent, GPU_BLOCK / GPU_LANES);
    return gpu_emit(lowering, launch);
}

/* An embedding is packed as a product's weights are, so that a model that ties them holds one. */
static ty_status emit_tile_gather(gpu_lowering *lowering, const ty_operand *table) {
    const gpu_view *indices = &lowering->inputs[1];
    const gpu_view *output = lowering->outputs;
    gpu_launch launch;
    gpu_launch_init(&launch, "gather_tiles");
    launch.arguments.expand = (gpu_expand_arguments){
        .source = lowering->inputs[0].address,
        .target = output->address,
        .indices = indices->address,
        .table_extent = table->shape[0],
        .target_step = output->strides[1],
        .depth = (int32_t)table->shape[1],
        .lines = {.count = output->shape[0],
                  .strides = {{output->strides[0], indices->strides[0]}}},
    };
    launch.kernel.constants[GPU_TYPE_0] = indices->dtype;
    launch.kernel.constants[GPU_TYPE_OUT] = output->dtype;
    return emit_units(lowering, &launch, table->dtype, output->shape[0]);
}

ty_status gpu_lower_quantised_gather(gpu_lowering *lowering) {
    const ty_operand *table = ty_node_input(lowering->node, 0);
    uint32_t axis = lowering->node->attributes.along.axis;
    int block_axis = table->packing != 0 ? 1 : ty_operand_block_axis(table);
    if (block_axis < 0 || ty_operand_is_dynamic(ty_node_input(lowering->request->bounds, 0)) ||
        !ty_dtype_is_float(lowering->outputs[0].dtype)) {
        return gpu_decline(lowering, "it gathers only whole blocks, as floats");
    }
    if (table->rank == 2 && axis == 0 && table->shape[0] > 0 &&
        use_tiles(lowering, 0, table->shape[1], table->shape[0])) {
        return emit_tile_gather(lowering, table);
    }
    gpu_view views[3] = {lowering->outputs[0], lowering->inputs[1], lowering->inputs[0]};
    gpu_launch launch;
    gpu_launch_init(&launch, "expand_blocks");
    launch.arguments.expand.table_extent = table->shape[axis];
    launch.arguments.expand.table_stride = views[SOURCE].strides[axis];
    views[SOURCE].strides[axis] = 0;
    views[INDICES].strides[0] = 0;
    views[INDICES].strides[axis] = lowering->inputs[1].strides[0];
    return emit_lines(lowering, &launch, views, (uint32_t)block_axis, table->dtype);
}

/* Expands the weights from column `first` on, as many as `expanded` has. */
static ty_status emit_expansion(gpu_lowering *lowering, const gpu_flat_product *product,
                                const gpu_view *expanded, int64_t first) {
    uint32_t column = expanded->rank - 1;
    gpu_view views[3] = {*expanded, {0}, lowering->inputs[RIGHT]};
    gpu_launch launch;
    gpu_launch_init(&launch, product->is_tiled ? "expand_tiles" : "expand_blocks");
    if (!product->is_tiled) {
        for (uint32_t axis = 0; axis + 1 < column; axis++) {
            views[TARGET].shape[axis] = expanded->strides[axis] == 0 ? 1 : expanded->shape[axis];
        }
        gpu_view_narrow(&views[SOURCE], column, first, expanded->shape[column]);
        launch.arguments.expand.table_extent = 1;
        return emit_lines(lowering, &launch, views, column - 1, product->weights);
    }
    launch.arguments.expand = (gpu_expand_arguments){
        .source = views[SOURCE].address + gpu_tiles_bytes(product->weights, product->depth, first),
        .target = expanded->address,
        .columns = (int32_t)expanded->shape[column],
        .depth = (int32_t)product->depth,
    };
    return emit_units(lowering, &launch, product->weights,
                      gpu_ceiling(expanded->shape[column], GPU_TILE_COLUMNS));
}

/* Emits the product for the columns from `first` on, whose weights are `expanded`. Any scratch that
   it takes is free again afterwards, but for the most that has been used. */
static ty_status emit_chunk(const gpu_lowering *whole, const gpu_view *expanded, int64_t first,
                            uint64_t *scratch_used) {
    uint32_t column = expanded->rank - 1;
    gpu_lowering part = *whole;
    ty_draft draft;
    ty_draft_copy(&draft, whole->node);
    for (uint32_t index = 0; index < draft.node.program_length; index++) {
        ty_instruction *instruction = &draft.program[index];
        if (instruction->opcode == TY_EXPR_INDEX && instruction->arguments[0] == column) {
            instruction->immediate.integer += first;
        }
    }
    part.node = &draft.node;
    part.inputs[RIGHT] = *expanded;
    for (uint32_t input = RIGHT + 1; input < draft.node.input_count; input++) {
        gpu_view_narrow(&part.inputs[input], column, first, expanded->shape[column]);
    }
    gpu_view_narrow(part.outputs, column, first, expanded->shape[column]);
    TY_TRY(gpu_emit_plain_product(&part));
    *scratch_used = part.scratch_used > *scratch_used ? part.scratch_used : *scratch_used;
    return TY_OK;
}

static ty_status emit_expanded(gpu_lowering *lowering, const gpu_flat_product *product) {
    const ty_operand *weights = ty_node_input(lowering->request->bounds, RIGHT);
    uint32_t column = weights->rank - 1;
    gpu_view expanded = {.dtype = TY_F16, .rank = weights->rank};
    int64_t column_bytes = product->depth * (int64_t)sizeof(uint16_t);
    for (uint32_t axis = 0; axis + 1 < column; axis++) {
        expanded.shape[axis] = lowering->outputs[0].shape[axis];
        expanded.strides[axis] = product->is_tiled ? 0 : lowering->inputs[RIGHT].strides[axis];
        column_bytes *=
            !product->is_tiled && weights->strides[axis] != 0 ? weights->shape[axis] : 1;
    }
    int64_t most = gpu_most(EXPANDED_BYTES / column_bytes / CHUNK_COLUMNS, 1) * CHUNK_COLUMNS;
    int64_t chunk =
        gpu_round_up(gpu_ceiling(weights->shape[column], gpu_ceiling(weights->shape[column], most)),
                     CHUNK_COLUMNS);
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    order[0] = column - 1;
    order[1] = column;
    expanded.shape[column - 1] = product->depth;
    expanded.shape[column] = gpu_least(chunk, product->columns);
    uint64_t bytes = gpu_view_make_dense(&expanded, order, GPU_VECTOR, (1U << (column - 1)) - 1);
    if (!gpu_take_scratch(lowering, bytes, &expanded.address)) {
        return gpu_decline(lowering, "its scratch has no room for %s of expanded weights",
                           ty_bytes_text(bytes).text);
    }
    uint64_t scratch_used = lowering->scratch_used;
    for (int64_t first = 0; first < product->columns; first += chunk) {
        expanded.shape[column] = gpu_least(chunk, product->columns - first);
        TY_TRY(emit_expansion(lowering, product, &expanded, first));
        TY_TRY(emit_chunk(lowering, &expanded, first, &scratch_used));
    }
    lowering->scratch_used = scratch_used;
    return TY_OK;
}

ty_status gpu_lower_quantised_product(gpu_lowering *lowering) {
    const gpu_target *target = lowering->target;
    const ty_operand *weights = ty_node_input(lowering->node, RIGHT);
    gpu_flat_product product;
    bool is_shared = gpu_flatten_product(lowering, &product);
    if (lowering->inputs[LEFT].dtype == TY_F64 || product.depth == 0 ||
        ty_node_input(lowering->request->bounds, RIGHT)->extent_scalar[weights->rank - 2] != 0) {
        return gpu_decline(lowering, "quantised weights need a fixed depth, and no f64");
    }
    product.is_tiled = is_shared && use_tiles(lowering, RIGHT, product.depth, product.columns);
    if (gpu_suits_matvec(lowering, NULL)) {
        return gpu_emit_matvec(lowering, NULL);
    }
    if (product.is_tiled && target->units == GPU_UNITS_HOPPER &&
        !gpu_is_preferred(target, "expand_tiles")) {
        return gpu_emit_hopper_quantised(lowering, &product);
    }
    return emit_expanded(lowering, &product);
}
