/* Matmul and convolution, as tiled products. */
#include "product.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Narrower groups are computed an output at a time. */
enum { MIN_GROUP_COLUMNS = 8, MAX_PARTS = 32, MAX_PARTS_BYTES = 32 << 20, HALF_VECTOR = 8 };
enum { CLAMP_TO_CONSTANT = 1 };

static int64_t magnitude(uint32_t stride) {
    return llabs((int32_t)stride);
}

static bool all_multiples(const uvec4 strides, int64_t elements) {
    return (strides[0] | strides[1] | strides[2] | strides[3]) % elements == 0;
}

static bool sums_integers(const vk_kernel *kernel) {
    return ty_dtype_is_integer(kernel->views[0].dtype);
}

/* Narrower integers are read one at a time. */
static bool loads_vectors(const vk_kernel *kernel) {
    return !sums_integers(kernel) || kernel->views[0].dtype == TY_I32;
}

static uint32_t a_layout(const vk_product_plan *self, int64_t pack) {
    const struct vk_product *own = &self->kernel.parameters.own.product;
    const uint32_t *constants = self->kernel.variant.constants;
    int64_t run = constants[ID_SPATIAL] ? constants[ID_CHANNELS] : self->shape.depth;
    if (loads_vectors(&self->kernel) && own->a_depth_stride == 1 && run % pack == 0 &&
        all_multiples(own->a_strides, pack) && vk_kernel_rows_aligned(&self->kernel, 0, pack)) {
        return LAYOUT_DEPTH_VECTORS;
    }
    uint32_t row_stride = own->a_strides[constants[ID_SPATIAL] ? 0 : 3];
    return magnitude(own->a_depth_stride) <= magnitude(row_stride) ? LAYOUT_DEPTH_FIRST
                                                                   : LAYOUT_DEPTH_LAST;
}

static uint32_t b_layout(const vk_product_plan *self, int64_t pack) {
    const struct vk_product *own = &self->kernel.parameters.own.product;
    const uint32_t *constants = self->kernel.variant.constants;
    if (constants[ID_BLOCK_TYPE]) {
        return LAYOUT_DEPTH_VECTORS;
    }
    bool contiguous = own->b_depth_stride == 1;
    uint32_t run = constants[ID_CHANNELS];
    for (uint32_t i = 0; i < constants[ID_SPATIAL]; i++) {
        contiguous &= constants[ID_KERNEL + i] == 1 || own->b_strides[i] == run;
        run *= constants[ID_KERNEL + i];
    }
    bool whole = self->b_is_packed || (contiguous && self->shape.depth % pack == 0);
    if (whole && loads_vectors(&self->kernel) && own->b_strides[3] % pack == 0 &&
        vk_kernel_rows_aligned(&self->kernel, 1, pack)) {
        return LAYOUT_DEPTH_VECTORS;
    }
    return magnitude(own->b_depth_stride) <= magnitude(own->b_strides[3]) ? LAYOUT_DEPTH_FIRST
                                                                          : LAYOUT_DEPTH_LAST;
}

/* Whether tensor addressing can load lines of `length` halves that lie `pitch` apart. */
static bool is_plane(const vk_kernel *kernel, uint32_t slot, int64_t length, uint32_t pitch) {
    return length && length % HALF_VECTOR == 0 && pitch % HALF_VECTOR == 0 &&
           (int32_t)pitch >= length && vk_kernel_rows_aligned(kernel, slot, HALF_VECTOR);
}

/* The same, for a slot of the output's shape. */
static bool is_tile_plane(const vk_kernel *kernel, uint32_t slot) {
    const vk_view *view = &kernel->views[slot];
    return view->step == 1 &&
           is_plane(kernel, slot, kernel->columns, (uint32_t)view->strides[kernel->rank - 1]);
}

static vk_matrices best_matrices(const vk_adapter *adapter, const vk_product_plan *self) {
    const vk_kernel *kernel = &self->kernel;
    const struct vk_product *own = &kernel->parameters.own.product;
    ty_dtype a_type = kernel->views[0].dtype;
    bool blocks = kernel->variant.constants[ID_BLOCK_TYPE];
    if (!(blocks || kernel->views[1].dtype == TY_F16) || a_type == TY_BF16) {
        return MATRICES_NONE;
    }
    if (adapter->matrices != MATRICES_NV2 || blocks) {
        return adapter->matrices == MATRICES_NONE ? MATRICES_NONE : MATRICES_KHR;
    }
    int64_t depth = self->shape.depth;
    bool a_suits = a_type == TY_F16 && own->a_depth_stride == 1 &&
                   is_plane(kernel, 0, depth, own->a_strides[3]);
    bool b_suits =
        b_layout(self, HALF_VECTOR) == LAYOUT_DEPTH_VECTORS
            ? is_plane(kernel, 1, depth, own->b_strides[3])
            : own->b_strides[3] == 1 && is_plane(kernel, 1, kernel->columns, own->b_depth_stride);
    ty_dtype output_type = kernel->views[SLOT_OUTPUT].dtype;
    bool output_suits = (output_type == TY_F16 || output_type == TY_F32) && self->shape.rows > 1 &&
                        is_tile_plane(kernel, SLOT_OUTPUT);
    return !kernel->variant.constants[ID_SPATIAL] && a_suits && b_suits && output_suits
               ? MATRICES_NV2
               : MATRICES_KHR;
}

static int64_t max_parts(const vk_lowering *lowering, const vk_kernel *kernel) {
    double room = fmin((double)vk_scratch_room(lowering), MAX_PARTS_BYTES);
    double parts = room / (4 * (double)vk_kernel_rows(kernel) * (double)kernel->columns);
    return parts < 1 || sums_integers(kernel) ? 1 : parts > MAX_PARTS ? MAX_PARTS : (int64_t)parts;
}

static vk_shader choose_shader(const vk_kernel *kernel, vk_matrices matrices) {
    bool blocks = kernel->variant.constants[ID_BLOCK_TYPE];
    if (matrices == MATRICES_NV2) {
        return SHADER_PRODUCT_NV2;
    }
    if (matrices == MATRICES_KHR) {
        return blocks ? SHADER_PRODUCT_BLOCKS_KHR : SHADER_PRODUCT_KHR;
    }
    return blocks                  ? SHADER_PRODUCT_BLOCKS
           : sums_integers(kernel) ? SHADER_PRODUCT_INTEGERS
                                   : SHADER_PRODUCT;
}

static void apply_tiling(const vk_adapter *adapter, vk_product_plan *self,
                         const vk_tiling *tiling) {
    const vk_tile *tile = &tiling->tile;
    const vk_product_shape *shape = &self->shape;
    vk_variant *variant = &self->kernel.variant;
    uint32_t *constants = variant->constants;
    struct vk_product *own = &self->kernel.parameters.own.product;
    int64_t pack = tiling->matrices == MATRICES_NONE ? 4 : HALF_VECTOR;
    variant->shader = choose_shader(&self->kernel, tiling->matrices);
    constants[ID_THREADS] = tile->threads;
    constants[ID_TILE_ROWS] = tile->rows;
    constants[ID_TILE_COLUMNS] = tile->columns;
    constants[ID_TILE_DEPTH] = tile->depth;
    constants[ID_STAGES] = tile->stages;
    constants[ID_GRID_ROWS] = tiling->grid_rows;
    constants[ID_SLICE_ROWS] = tiling->slice_rows;
    constants[ID_A_LAYOUT] = a_layout(self, pack);
    constants[ID_B_LAYOUT] = b_layout(self, pack);
    if (tiling->matrices == MATRICES_KHR) {
        variant->subgroup_size = adapter->subgroup_size;
        constants[ID_FRAGMENT] = adapter->fragment;
        constants[ID_SUBGROUPS] = tile->threads / adapter->subgroup_size;
    } else if (tiling->matrices == MATRICES_NV2) {
        bool overhangs = shape->rows < tile->rows || shape->columns < tile->columns ||
                         shape->depth % tile->depth;
        constants[ID_CLAMPS] = overhangs ? CLAMP_TO_CONSTANT : 0;
        /* Constant weights mean that the depth will not change with the inputs' shapes. */
        constants[ID_A_PITCH] = self->b_is_constant ? own->a_strides[3] : 0;
        constants[ID_B_PITCH] = self->b_is_constant ? own->b_strides[3] : 0;
    }
    own->rows = (uint32_t)shape->rows;
    own->depth = (uint32_t)shape->depth;
    own->parts = tile->parts;
    own->part_depth = (uint32_t)tiling->part_depth;
}

static void clear_program(vk_kernel *kernel) {
    uint32_t *constants = kernel->variant.constants;
    memset(&constants[ID_FIRST_INPUT], 0, (ID_OWN - ID_FIRST_INPUT) * sizeof *constants);
    memset(&constants[ID_PROGRAM], 0, (CONSTANT_COUNT - ID_PROGRAM) * sizeof *constants);
    memset(&kernel->views[2], 0, (INPUT_SLOTS - 2) * sizeof *kernel->views);
}

static void emit_tiles(vk_lowering *lowering, vk_kernel *kernel, int64_t groups) {
    uint32_t *constants = kernel->variant.constants;
    if (kernel->variant.shader == SHADER_PRODUCT_NV2) {
        constants[ID_MATRIX_SLOT] = 0;
        constants[ID_ROW_INVARIANT] = 0;
        for (uint32_t slot = constants[ID_FIRST_INPUT]; slot < constants[ID_INPUT_END]; slot++) {
            const vk_view *view = &kernel->views[slot];
            constants[ID_ROW_INVARIANT] |= (uint32_t)(view->strides[kernel->rank - 1] == 0) << slot;
            if ((view->dtype == TY_F16 || view->dtype == TY_F32) && is_tile_plane(kernel, slot)) {
                constants[ID_MATRIX_SLOT] = slot;
            }
        }
    }
    vk_kernel_choose_lanes(kernel);
    vk_emit(lowering, kernel, groups);
}

/* Each part's sums go to scratch, and an elementwise dispatch adds them and runs the epilogue. */
static void emit_parts(vk_lowering *lowering, vk_kernel *kernel, int64_t groups) {
    struct vk_product *own = &kernel->parameters.own.product;
    int64_t shape[] = {own->parts, vk_kernel_rows(kernel), kernel->columns};
    ty_operand parts = vk_scratch_operand(lowering, TY_F32, 3, shape);
    own->part_stride = (uint32_t)(shape[1] * shape[2]);
    vk_view sums = {.dtype = TY_F32, .tensor = parts.tensor, .offset = parts.offset, .step = 1};
    ty_operand_range(&parts, &sums.begin, &sums.end);
    int64_t stride = kernel->columns;
    for (uint32_t axis = kernel->rank; axis-- > 0;) {
        sums.strides[axis] = stride;
        stride *= kernel->extents[axis];
    }

    vk_kernel adding = *kernel;
    adding.variant.shader = SHADER_ELEMENTWISE;
    adding.variant.subgroup_size = 0;
    adding.variant.constants[ID_BLOCK_TYPE] = 0;
    adding.variant.constants[ID_BLOCKS_PACKED] = 0;
    adding.variant.constants[ID_THREADS] = DEFAULT_THREADS;
    memset(&adding.variant.constants[ID_OWN], 0, (ID_PROGRAM - ID_OWN) * sizeof(uint32_t));
    adding.variant.constants[ID_SUMS_PARTS] = 1;
    adding.parameters.own.elementwise =
        (struct vk_elementwise){.parts = own->parts, .part_stride = own->part_stride};
    adding.views[0] = sums;
    adding.views[1] = (vk_view){0};
    vk_kernel_choose_lanes(&adding);
    /* There are few outputs, so more threads matter more than wider ones. */
    if (adding.variant.constants[ID_LANES] == 8) {
        adding.variant.constants[ID_LANES] = 4;
    }

    clear_program(kernel);
    kernel->views[SLOT_OUTPUT] = sums;
    vk_kernel_pass_through(kernel, TY_EXPR_RESULT);
    emit_tiles(lowering, kernel, groups * own->parts);
    vk_emit_lanes(lowering, &adding);
}

void vk_emit_tiled_product(vk_lowering *lowering, vk_product_plan *self) {
    vk_kernel *kernel = &self->kernel;
    vk_product_shape *shape = &self->shape;
    shape->matrices = best_matrices(lowering->adapter, self);
    shape->packed_blocks = kernel->variant.constants[ID_BLOCKS_PACKED];
    shape->max_parts = max_parts(lowering, kernel);
    vk_tiling tiling = vk_choose_tiling(lowering->adapter, shape);
    apply_tiling(lowering->adapter, self, &tiling);
    int64_t groups = shape->batch * vk_divide_up(shape->rows, tiling.tile.rows) *
                     vk_divide_up(shape->columns, tiling.tile.columns);
    if (tiling.tile.parts > 1) {
        emit_parts(lowering, kernel, groups);
        return;
    }
    emit_tiles(lowering, kernel, groups);
}

bool vk_require_factors(vk_lowering *lowering) {
    return ty_dtype_register(ty_node_input(lowering->node, 0)->dtype) == TY_I32 ||
           vk_require_floats(lowering, 1);
}

static void set_rows(vk_product_plan *self, int64_t rows) {
    self->shape.rows = rows;
    self->shape.batch = vk_kernel_rows(&self->kernel) / rows;
    self->shape.columns = self->kernel.columns;
}

static void start_product(vk_lowering *lowering, vk_product_plan *self, const ty_operand *weights) {
    const ty_operand *output = ty_node_output(lowering->node, 0);
    vk_kernel *kernel = &self->kernel;
    vk_kernel_init(kernel, SHADER_PRODUCT, output);
    vk_kernel_bind(kernel, 0, ty_node_input(lowering->node, 0));
    vk_kernel_bind_weights(kernel, 1, weights);
    vk_kernel_bind(kernel, SLOT_OUTPUT, output);
    vk_kernel_set_program(kernel, lowering, 2, 2);
    self->b_is_packed = weights->packing != 0;
    self->b_is_constant = weights->flags & TY_OPERAND_CONSTANT;
    for (uint32_t i = 0; i < TY_MAX_SPATIAL; i++) {
        kernel->variant.constants[ID_KERNEL + i] = 1;
    }
    kernel->variant.constants[ID_CHANNELS] = 1;
}

/* The innermost axes along which b does not change become the rows of one product. */
static void find_matrices(vk_product_plan *self) {
    vk_kernel *kernel = &self->kernel;
    vk_kernel_merge(kernel);
    set_rows(self, 1);
    if (kernel->rank && kernel->views[1].strides[kernel->rank - 1] == 0) {
        set_rows(self, kernel->extents[kernel->rank - 1]);
        kernel->parameters.own.product.a_strides[3] =
            (uint32_t)kernel->views[0].strides[kernel->rank - 1];
    }
    kernel->views[0].step = 0;
    kernel->views[1].step = 0;
}

void vk_matmul_plan(vk_lowering *lowering, vk_product_plan *self, const ty_operand *weights) {
    uint32_t last = weights->rank - 1;
    self->shape = (vk_product_shape){.depth = weights->shape[last - 1]};
    start_product(lowering, self, weights);
    vk_kernel *kernel = &self->kernel;
    struct vk_product *own = &kernel->parameters.own.product;
    own->a_depth_stride = (uint32_t)kernel->views[0].strides[last];
    own->b_depth_stride = (uint32_t)kernel->views[1].strides[last - 1];
    own->b_strides[3] = (uint32_t)kernel->views[1].strides[last];
    kernel->views[1].strides[last - 1] = 0;
    vk_kernel_take_columns(kernel, last, ty_node_output(lowering->node, 0)->shape[last]);
    find_matrices(self);
}

/* Whether each output position reads just the input position of its own number. */
static bool is_pointwise(const ty_node *node) {
    const ty_window_attributes *window = &node->attributes.window;
    const ty_operand *input = ty_node_input(node, 0);
    bool pointwise = true;
    int64_t next_stride = 0;
    for (uint32_t axis = input->rank - 1; axis > 1; axis--) {
        uint32_t entry = axis - 2;
        pointwise &= ty_node_input(node, 1)->shape[axis] == 1 && window->stride[entry] == 1 &&
                     !window->pad_begin[entry] && !window->pad_end[entry];
        pointwise &= !next_stride || input->strides[axis] == next_stride;
        next_stride = input->strides[axis] * input->shape[axis];
    }
    return pointwise;
}

void vk_lower_conv(vk_lowering *lowering) {
    const ty_node *node = lowering->node;
    const ty_operand *output = ty_node_output(node, 0);
    int64_t groups = node->attributes.window.groups;
    int64_t columns = output->shape[1] / groups;
    if (groups > 1 && columns < MIN_GROUP_COLUMNS) {
        vk_lower_window(lowering);
        return;
    }
    if (!vk_require_factors(lowering)) {
        return;
    }
    ty_operand weights = vk_product_weights(lowering);
    vk_product_plan self = {.shape.depth = ty_operand_elements(&weights) / weights.shape[0]};
    start_product(lowering, &self, &weights);
    vk_kernel *kernel = &self.kernel;
    struct vk_product *own = &kernel->parameters.own.product;
    vk_view *a = &kernel->views[0];
    vk_view *b = &kernel->views[1];
    int64_t channel_stride = a->strides[1];
    int64_t column_stride = b->strides[0];
    bool pointwise = is_pointwise(node);
    if (pointwise) {
        own->a_depth_stride = (uint32_t)channel_stride;
        own->b_depth_stride = (uint32_t)b->strides[1];
        own->b_strides[3] = (uint32_t)column_stride;
    } else {
        vk_kernel_set_window(kernel, node, &weights);
        memset(a->strides, 0, sizeof a->strides);
    }
    memset(b->strides, 0, sizeof b->strides);

    /* The groups are the batch. */
    vk_kernel_take_columns(kernel, 1, columns);
    a->strides[1] = channel_stride * weights.shape[1];
    b->strides[1] = column_stride * columns;
    vk_kernel_swap_axes(kernel, 0, 1);
    if (pointwise) {
        find_matrices(&self);
    } else {
        set_rows(&self, vk_kernel_rows(kernel) / groups);
        vk_kernel_merge(kernel);
    }
    vk_emit_tiled_product(lowering, &self);
}
