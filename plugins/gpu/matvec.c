/* Products of few rows: shares out the weights and the shared memory of kernels/matvec.cuh. */
#include "weights.h"

enum { LEFT, RIGHT };
enum {
    RESERVED_BYTES = 1024, /* by the driver, for each block */
    MOST_SUM_BYTES = 20 << 10,
    WARPS = GPU_MATVEC_THREADS / GPU_LANES,
    SHALLOWEST = 64, /* of float weights, below which most lanes would be idle */
    FEWEST_STAGES = 2,
    MOST_STAGES = 8,
    /* Beyond this many rows, the matrix units are faster with half-precision weights. */
    MOST_HALF_ROWS = 4,
    /* Each block normalises every row for itself, one after another. */
    MOST_NORMALISED_ROWS = 2
};

static bool has_tiles(const gpu_lowering *lowering) {
    const ty_support *support = lowering->support;
    return ty_node_input(lowering->node, RIGHT)->packing == GPU_PACKED_TILES ||
           (support != NULL && support->packing[RIGHT].layout == GPU_PACKED_TILES);
}

bool gpu_flatten_product(const gpu_lowering *lowering, gpu_flat_product *out_product) {
    const gpu_view *left = &lowering->inputs[LEFT];
    const ty_operand *bounds = ty_node_input(lowering->request->bounds, LEFT);
    const ty_operand *weights = ty_node_input(lowering->node, RIGHT);
    uint32_t row = left->rank - 2;
    gpu_flat_product product = {.rows = 1,
                                .depth = left->shape[row + 1],
                                .columns = weights->shape[row + 1],
                                .is_flat = true,
                                .weights = weights->dtype,
                                .is_tiled = has_tiles(lowering)};
    bool shared = true;
    bool varies = false;
    int64_t span = 1;
    for (uint32_t axis = row + 1; axis-- > 0;) {
        if (bounds->shape[axis] == 1) {
            continue;
        }
        product.left_row = span == 1 ? bounds->strides[axis] : product.left_row;
        product.is_flat =
            product.is_flat && !varies && bounds->strides[axis] == product.left_row * span;
        shared = shared && (axis == row || weights->packing != 0 || weights->strides[axis] == 0);
        varies = varies || bounds->extent_scalar[axis] != 0 ||
                 ty_node_output(lowering->request->bounds, 0)->extent_scalar[axis] != 0;
        span *= bounds->shape[axis];
        product.rows *= lowering->outputs[0].shape[axis];
    }
    *out_product = product;
    return shared && product.depth > 0 &&
           gpu_most(gpu_most(span, product.depth), product.columns) <= GPU_LARGEST_EXTENT;
}

static bool has_vectors(const gpu_lowering *lowering) {
    const gpu_view *left = &lowering->inputs[LEFT];
    return gpu_view_has_lines(left, left->rank - 1, GPU_VECTOR);
}

/* How a kernel cuts its work. */
typedef struct matvec_plan {
    int64_t warps, matrices;
    int64_t tile_columns, unit_depth, unit_bytes;
    int64_t tiles, units, block_tiles, phase_units, share, stages;
    int64_t ring_bytes, left_bytes, sum_bytes;
} matvec_plan;

static void share_tiles(const gpu_target *target, const gpu_flat_product *product,
                        matvec_plan *plan) {
    int64_t slot_bytes = product->rows * plan->tile_columns * (int64_t)sizeof(float);
    int64_t most_tiles = (MOST_SUM_BYTES / slot_bytes - plan->warps) / plan->matrices;
    plan->tiles = gpu_ceiling(product->columns, plan->tile_columns);
    plan->units = gpu_ceiling(product->depth, plan->unit_depth);
    int64_t waves = gpu_ceiling(plan->tiles, most_tiles * target->processors);
    plan->block_tiles = gpu_ceiling(plan->tiles, waves * target->processors);
    plan->sum_bytes = (plan->matrices * plan->block_tiles + plan->warps) * slot_bytes +
                      product->rows * GPU_MATVEC_THREADS / GPU_LANES * (int64_t)sizeof(float);
}

static matvec_plan plan_matvec(const gpu_target *target, const gpu_flat_product *product,
                               bool paired) {
    /* With half of a processor's shared memory, a block starts under the kernel before it. */
    int64_t whole = (int64_t)target->shared_bytes;
    int64_t half = whole / 2 - 2 * RESERVED_BYTES;
    matvec_plan plan = {.warps = WARPS, .matrices = paired ? 2 : 1};
    int64_t vector_bytes = GPU_VECTOR * sizeof(float); /* of the left factor */
    int64_t padding = 0;
    int64_t stage_bytes = 0;
    if (product->is_tiled) {
        plan.tile_columns = GPU_TILE_COLUMNS;
        plan.unit_depth = gpu_unit_depth(product->weights);
        plan.unit_bytes = gpu_unit_bytes(product->weights);
        plan.warps /= 4 * FEWEST_STAGES * plan.warps * plan.unit_bytes > 3 * half ? 2 : 1;
        vector_bytes = product->rows == 1 ? 20 : 16;
        padding = product->rows * 64;
        stage_bytes = plan.warps * plan.unit_bytes;
    } else {
        plan.tile_columns = GPU_PLAIN_COLUMNS;
        plan.unit_depth = GPU_LANES * GPU_RUN / (product->weights == TY_F32 ? 2 : 1);
        plan.unit_bytes = ty_dtype_bytes(product->weights, plan.unit_depth);
    }
    share_tiles(target, product, &plan);
    int64_t fixed = plan.sum_bytes + padding + FEWEST_STAGES * stage_bytes;
    int64_t left_unit = product->rows * plan.unit_depth / GPU_VECTOR * vector_bytes;
    int64_t budget = fixed + plan.units * left_unit <= half ? half : whole;
    int64_t phases = gpu_ceiling(plan.units, gpu_most((budget - fixed) / left_unit, 1));
    plan.phase_units = gpu_ceiling(plan.units, phases);
    plan.share = gpu_ceiling(plan.matrices * plan.block_tiles * plan.phase_units, plan.warps);
    plan.left_bytes = plan.phase_units * left_unit + padding;
    if (product->is_tiled) {
        plan.stages = gpu_least(gpu_least(plan.share, MOST_STAGES),
                                (budget - plan.left_bytes - plan.sum_bytes) / stage_bytes);
        plan.ring_bytes = plan.stages * stage_bytes;
    }
    return plan;
}

static bool reads_weights(const gpu_lowering *lowering, const gpu_flat_product *product) {
    const gpu_target *target = lowering->target;
    const gpu_view *right = &lowering->inputs[RIGHT];
    if (ty_dtype_is_quantised(product->weights)) {
        return true;
    }
    bool has_units = target->units != GPU_UNITS_NONE || target->has_wave_matrices;
    bool other_is_preferred = target->preferred != NULL && target->preferred[0] != '\0' &&
                              !gpu_is_preferred(target, "plain_matvec");
    bool pays = !has_units || product->weights == TY_F32 || product->rows <= MOST_HALF_ROWS ||
                gpu_is_preferred(target, "plain_matvec");
    return pays && !other_is_preferred && gpu_accumulator_type(product->weights) == TY_F32 &&
           product->depth % GPU_VECTOR == 0 && product->depth >= SHALLOWEST &&
           gpu_view_has_lines(right, right->rank - 2, GPU_VECTOR);
}

bool gpu_suits_matvec(const gpu_lowering *lowering, const gpu_matvec_extras *extras) {
    gpu_flat_product product;
    if (lowering->node->op != TY_OP_MATMUL || !gpu_flatten_product(lowering, &product) ||
        !product.is_flat || product.rows > GPU_MATVEC_ROWS ||
        gpu_accumulator_type(lowering->inputs[LEFT].dtype) != TY_F32 ||
        !reads_weights(lowering, &product)) {
        return false;
    }
    /* Before its norm, a row may not fit the f16 in which tensor cores take several. */
    return extras == NULL || extras->norm_scale == NULL ||
           product.rows <= (product.is_tiled ? 1 : MOST_NORMALISED_ROWS);
}

/* A block starts while earlier kernels still run, and asks for weights so that memory does not
   stand idle between them. The figures are for each processor, and were tuned on an H100. */
static void plan_overlap(const gpu_flat_product *product, const matvec_plan *plan,
                         gpu_matvec_arguments *arguments) {
    enum { AHEAD_BYTES = 136 << 10, CYCLES_PER_KIB = 75 };
    int64_t round_bytes = plan->warps * plan->unit_bytes;
    if (product->is_tiled) {
        /* A burst would queue the running kernel's few loads behind it, so requests come at the
           rate of memory. The cache keeps more only for a gated pair, which follows short kernels.
         */
        arguments->pace = (uint32_t)(plan->unit_bytes * CYCLES_PER_KIB / 1024);
        arguments->ahead = plan->matrices > 1 ? (int32_t)(AHEAD_BYTES / round_bytes) : 0;
    } else if (!ty_dtype_is_quantised(product->weights)) {
        arguments->ahead = (int32_t)(AHEAD_BYTES / (round_bytes * GPU_PLAIN_COLUMNS));
    }
}

static bool has_constant_weights(const gpu_lowering *lowering) {
    return (ty_node_input(lowering->node, RIGHT)->flags & TY_OPERAND_CONSTANT) != 0;
}

static void set_constants(const gpu_lowering *lowering, const gpu_flat_product *product,
                          const matvec_plan *plan, uint32_t *constants) {
    int64_t batch =
        gpu_ceiling(plan->phase_units * plan->unit_depth, plan->warps * GPU_LANES * GPU_VECTOR);
    constants[GPU_TYPE_0] = lowering->inputs[LEFT].dtype;
    constants[GPU_TYPE_1] = product->weights;
    /* Without a ring, a unit of weights waits in the registers too. */
    constants[GPU_TYPE_3] =
        (uint32_t)gpu_least(batch, GPU_MATVEC_BATCH / (product->is_tiled ? 1 : 2));
    constants[GPU_WIDTH] = (uint32_t)plan->unit_bytes;
    constants[GPU_KIND] = (uint32_t)(product->is_tiled ? plan->stages : product->rows);
    constants[GPU_VARIANT] = has_vectors(lowering) ? 0 : GPU_MATVEC_STRIDED;
    if (!product->is_tiled && product->rows == 1 && has_constant_weights(lowering)) {
        constants[GPU_VARIANT] |= GPU_MATVEC_CONSTANT;
    }
}

static void add_extras(const gpu_matvec_extras *extras, gpu_launch *launch) {
    gpu_matvec_arguments *arguments = &launch->arguments.matvec;
    if (extras->norm_scale != NULL) {
        launch->kernel.constants[GPU_VARIANT] |= GPU_MATVEC_NORMALISED;
        launch->kernel.constants[GPU_TYPE_2] = extras->norm_scale->dtype;
        arguments->norm_scale = extras->norm_scale->address;
        arguments->epsilon = extras->epsilon;
    }
    if (extras->first != NULL) {
        launch->kernel.constants[GPU_VARIANT] |= GPU_MATVEC_PAIRED;
        arguments->right[1] = arguments->right[0];
        arguments->right[0] = extras->first->inputs[RIGHT].address;
        arguments->first_output = extras->first->outputs[0].address;
        arguments->first_output_row = arguments->columns;
    }
}

ty_status gpu_emit_matvec(gpu_lowering *lowering, const gpu_matvec_extras *extras) {
    const gpu_view *left = &lowering->inputs[LEFT];
    const gpu_view *right = &lowering->inputs[RIGHT];
    gpu_flat_product product;
    gpu_flatten_product(lowering, &product);
    matvec_plan plan =
        plan_matvec(lowering->target, &product, extras != NULL && extras->first != NULL);
    gpu_launch launch;
    const char *tiled = product.rows == 1 ? "ampere_matvec_row" : "ampere_matvec_rows";
    gpu_launch_init(&launch, product.is_tiled                         ? tiled
                             : ty_dtype_is_quantised(product.weights) ? "plain_matvec_blocks"
                                                                      : "plain_matvec_floats");
    launch.arguments.matvec = (gpu_matvec_arguments){
        .left = left->address,
        .right = {right->address},
        .left_row = product.left_row,
        .left_depth = left->strides[left->rank - 1],
        .right_bytes =
            product.is_tiled ? 0 : right->strides[left->rank - 1] * gpu_element_bytes(right->dtype),
        .block_columns = gpu_divider_for(plan.block_tiles * plan.tile_columns),
        .phase_units = gpu_divider_for(plan.phase_units),
        .share = gpu_divider_for(plan.share),
        .rows = (int32_t)product.rows,
        .columns = (int32_t)product.columns,
        .depth = (int32_t)product.depth,
        .tiles = (int32_t)plan.tiles,
        .units = (int32_t)plan.units,
        .block_tiles = (int32_t)plan.block_tiles,
        .left_offset = (int32_t)plan.ring_bytes,
        .sums_offset = (int32_t)(plan.ring_bytes + plan.left_bytes),
    };
    if (lowering->target->units == GPU_UNITS_HOPPER) {
        plan_overlap(&product, &plan, &launch.arguments.matvec);
    }
    set_constants(lowering, &product, &plan, launch.kernel.constants);
    if (extras != NULL) {
        add_extras(extras, &launch);
    }
    launch.threads = (uint32_t)(plan.warps * GPU_LANES);
    launch.blocks = gpu_ceiling(plan.tiles, plan.block_tiles);
    launch.shared_bytes = (uint32_t)(plan.ring_bytes + plan.left_bytes + plan.sum_bytes);
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    TY_TRY(gpu_attach_epilogue(lowering, &launch, order, 1, TY_F32));
    launch.kernel.wants_all_shared = product.is_tiled;
    /* Two gated pairs are never neighbours, so both need not fit a processor. */
    gpu_take_turns(lowering->target, &launch, product.is_tiled && plan.matrices > 1);
    return gpu_emit(lowering, &launch);
}

void gpu_take_turns(const gpu_target *target, gpu_launch *launch, bool realigns) {
    if (target->units == GPU_UNITS_HOPPER && launch->blocks <= target->processors) {
        int64_t least = target->shared_bytes / (realigns ? 2 : 3) + RESERVED_BYTES;
        launch->blocks = target->processors;
        launch->shared_bytes = (uint32_t)gpu_most(launch->shared_bytes, least);
    }
}
