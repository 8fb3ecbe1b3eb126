/* Products of so few rows that reading the weights is all the work. */
#include "product.h"

enum { OCTET = 8, MAX_ROWS = 8, MAX_TILE_ROWS = 4, MIN_FLOAT_DEPTH = 128 };

static bool is_in_octets(const vk_kernel *kernel, uint32_t slot, uint32_t depth_stride,
                         uint32_t line_stride) {
    return depth_stride == 1 && line_stride % OCTET == 0 &&
           vk_kernel_rows_aligned(kernel, slot, OCTET);
}

/* The sizes of b are compiled in, so it must be weights, and not a tensor that varies in size. */
static bool suits(const vk_product_plan *plan) {
    const vk_kernel *kernel = &plan->kernel;
    const struct vk_product *own = &kernel->parameters.own.product;
    const vk_product_shape *shape = &plan->shape;
    bool b_suits = kernel->variant.constants[ID_BLOCK_TYPE]
                       ? shape->depth > 0
                       : plan->b_is_constant && shape->depth >= MIN_FLOAT_DEPTH &&
                             shape->depth % OCTET == 0 &&
                             is_in_octets(kernel, 1, own->b_depth_stride, own->b_strides[3]);
    return shape->rows <= MAX_ROWS && ty_dtype_is_float(kernel->views[0].dtype) && b_suits &&
           is_in_octets(kernel, 0, own->a_depth_stride, own->a_strides[3]);
}

static uint32_t at_most(int64_t value, int64_t limit) {
    return (uint32_t)(value < limit ? value : limit);
}

/* Every workgroup rounds the rows for itself, so tiles are as wide as leaves work for all units.
   Deep products need one workgroup on each, and shallow ones do better with two. */
static vk_tile packed_tile(const vk_adapter *adapter, const vk_product_shape *shape,
                           uint32_t matrices) {
    bool deep = shape->depth > 8192;
    vk_tile tile = {.rows = MAX_TILE_ROWS,
                    .columns = matrices > 1 ? 64 : 32,
                    .threads = deep ? 1024 : 512,
                    .stages = 4 / matrices};
    double wanted = (deep ? 0.9 : 1.4) * adapter->units;
    while (tile.columns > STRIP && (double)shape->columns < wanted * tile.columns) {
        tile.columns /= 2;
    }
    while (tile.threads > 128 &&
           (int64_t)tile.threads / 2 / tile.columns * tile.stages * BLOCK_GROUP >= shape->depth) {
        tile.threads /= 2;
    }
    return tile;
}

static vk_tile float_tile(const vk_product_shape *shape) {
    uint32_t threads =
        at_most(vk_divide_up(shape->depth / OCTET, 64) * 64, shape->depth > 8192 ? 256 : 128);
    return (vk_tile){.rows = MAX_TILE_ROWS,
                     .columns = 2,
                     .threads = threads,
                     .stages = shape->depth > 8192 ? 2 : 4};
}

typedef struct matvec {
    vk_tile tile;
    uint32_t matrices;
    uint32_t digits; /* of a rounded activation; 0 unless the weights are packed blocks */
    uint32_t sides;
} matvec;

static bool fits_shared_memory(const vk_adapter *adapter, const matvec *self, int64_t depth) {
    const vk_tile *tile = &self->tile;
    uint64_t sums = (uint64_t)self->matrices * tile->threads * (self->digits ? 4 : tile->columns);
    uint64_t staged =
        self->digits ? (uint64_t)depth / BLOCK_GROUP * (32 * self->digits + 8 * self->sides) : 0;
    return tile->rows * (sums + staged + tile->threads) <=
           adapter->properties.limits.maxComputeSharedMemorySize;
}

static vk_tile preferred_tile(const vk_adapter *adapter, const vk_product_shape *shape,
                              const matvec *self) {
    const vk_tile *forced = &adapter->settings->tile;
    bool packed = self->digits != 0;
    if (forced->rows && forced->rows <= MAX_ROWS && forced->threads >= 64 &&
        forced->columns <= 64 && (packed ? forced->columns >= STRIP : forced->columns <= 16)) {
        return *forced;
    }
    if (vk_is_software(adapter)) {
        /* Its compiler is slow. */
        return (vk_tile){.rows = 2,
                         .columns = packed ? 16 : 2,
                         .threads = 64,
                         .stages = packed || shape->depth > 4096 ? 2 : 1};
    }
    return packed ? packed_tile(adapter, shape, self->matrices) : float_tile(shape);
}

/* Returns false if not even one row fits in shared memory. */
static bool choose_tile(const vk_adapter *adapter, const vk_product_shape *shape, matvec *self) {
    const VkPhysicalDeviceLimits *limits = &adapter->properties.limits;
    vk_tile *tile = &self->tile;
    *tile = preferred_tile(adapter, shape, self);
    while (tile->threads > limits->maxComputeWorkGroupSize[0] ||
           tile->threads > limits->maxComputeWorkGroupInvocations) {
        tile->threads /= 2;
    }
    while (tile->rows > 1 &&
           (tile->rows / 2 >= shape->rows || tile->rows * tile->columns > tile->threads ||
            !fits_shared_memory(adapter, self, shape->depth))) {
        tile->rows /= 2;
    }
    if (self->digits && !fits_shared_memory(adapter, self, shape->depth)) {
        self->digits = 1;
    }
    int64_t step = (int64_t)tile->threads * (self->digits ? BLOCK_GROUP : OCTET) /
                   (self->digits ? tile->columns : 1);
    tile->stages = at_most(tile->stages, vk_divide_up(shape->depth, step));
    return fits_shared_memory(adapter, self, shape->depth);
}

static void add_extras(vk_kernel *kernel, const vk_matvec_extras *extras) {
    uint32_t *constants = kernel->variant.constants;
    constants[ID_NORMALISES] = extras->norm != NULL;
    constants[ID_TWIN_ARGUMENT] = extras->twin_input;
    if (extras->norm) {
        vk_kernel_bind(kernel, SLOT_NORM_SCALE, ty_node_input(extras->norm, 1));
        kernel->parameters.own.product.epsilon = (float)extras->norm->attributes.norm.epsilon;
    }
    if (extras->twin_input) {
        kernel->views[SLOT_TWIN] = kernel->views[1];
        kernel->views[SLOT_TWIN].tensor = extras->twin_weights->tensor;
        kernel->views[extras->twin_input] = (vk_view){0};
    }
}

bool vk_try_matvec(vk_lowering *lowering, const vk_product_plan *plan,
                   const vk_matvec_extras *extras) {
    const vk_adapter *adapter = lowering->adapter;
    const vk_product_shape *shape = &plan->shape;
    bool packed = plan->kernel.variant.constants[ID_BLOCKS_PACKED];
    matvec self = {.matrices = extras->twin_input ? 2 : 1,
                   .digits = packed ? 2 : 0,
                   .sides = plan->kernel.variant.constants[ID_BLOCK_TYPE] == TY_Q6_K ? 2 : 1};
    bool crowded = (extras->norm || extras->twin_input) &&
                   plan->kernel.variant.constants[ID_INPUT_END] > SLOT_TWIN;
    if (crowded || !suits(plan) || !choose_tile(adapter, shape, &self)) {
        return false;
    }
    const vk_tile tile = self.tile;
    vk_kernel kernel = plan->kernel;
    uint32_t *constants = kernel.variant.constants;
    kernel.variant.shader = !packed                     ? SHADER_MATVEC
                            : adapter->has_integer_dots ? SHADER_MATVEC_DOTS
                                                        : SHADER_MATVEC_PACKED;
    constants[ID_THREADS] = tile.threads;
    constants[ID_TILE_ROWS] = tile.rows;
    constants[ID_TILE_COLUMNS] = tile.columns;
    constants[ID_STAGES] = tile.stages;
    constants[ID_DEPTH] = (uint32_t)shape->depth;
    constants[ID_DIGITS] = self.digits;
    constants[ID_COLUMNS] = (uint32_t)shape->columns;
    add_extras(&kernel, extras);
    kernel.parameters.own.product.rows = (uint32_t)shape->rows;
    vk_emit(lowering, &kernel,
            shape->batch * vk_divide_up(shape->rows, tile.rows) *
                vk_divide_up(shape->columns, tile.columns));
    return true;
}
