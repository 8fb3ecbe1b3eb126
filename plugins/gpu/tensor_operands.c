/* Brings the operands of a half-precision product into the form that tensor cores read: contiguous
   along the depth, in aligned vectors. Constants are packed, and the rest is copied to scratch. */
#include "product.h"

enum { LEFT, RIGHT, SHALLOWEST = 8, LARGEST_COUNT = INT32_MAX - 1024 };

/* An operand as it is, and as the kernel reads it. */
typedef struct factor {
    gpu_view given, used;
    bool copied;
} factor;

static bool is_readable(const gpu_view *view, ty_dtype dtype, uint32_t depth_axis,
                        uint32_t broadcast_axes) {
    bool readable = view->dtype == dtype && gpu_view_has_lines(view, depth_axis, GPU_VECTOR);
    for (uint32_t axis = 0; axis < view->rank; axis++) {
        int64_t least = (broadcast_axes >> axis & 1) != 0 || view->shape[axis] == 1 ? 0 : 1;
        readable = readable && view->strides[axis] >= least;
    }
    return readable;
}

/* False if there is no room. */
static bool plan_copy(gpu_lowering *lowering, factor *operand, ty_dtype dtype,
                      const uint32_t *order, uint32_t broadcast_axes) {
    operand->copied = true;
    operand->used = operand->given;
    operand->used.dtype = dtype;
    uint64_t bytes = gpu_view_make_dense(&operand->used, order, GPU_VECTOR, broadcast_axes);
    return gpu_take_scratch(lowering, bytes, &operand->used.address);
}

static ty_status emit_copies(gpu_lowering *lowering, const factor factors[2]) {
    for (int side = LEFT; side <= RIGHT; side++) {
        gpu_view target = factors[side].used;
        for (uint32_t axis = 0; axis < target.rank; axis++) {
            target.shape[axis] = target.strides[axis] == 0 ? 1 : target.shape[axis];
        }
        if (factors[side].copied) {
            TY_TRY(gpu_emit_copy(lowering, &target, &factors[side].given));
        }
    }
    return TY_OK;
}

/* In a query, asks for constant weights in a layout. True if they are in it, or will be. */
static bool use_packing(gpu_lowering *lowering, factor *weights, uint64_t layout) {
    const ty_operand *operand = ty_node_input(lowering->node, RIGHT);
    if (lowering->support == NULL || operand->packing != 0 ||
        (operand->flags & TY_OPERAND_CONSTANT) == 0 || ty_operand_is_dynamic(operand)) {
        return operand->packing == layout;
    }
    weights->used.address = 0;
    lowering->support->packing[RIGHT] =
        (ty_packing){layout, gpu_packed_strides(&weights->used, layout)};
    return true;
}

static uint32_t batch_axes_of(const gpu_view *matrices) {
    return ((1U << matrices->rank) - 1) >> 2;
}

static void walk_batches(gpu_axes *batches, const factor *operand, const uint32_t *order) {
    gpu_axes_in_order(batches, &operand->used, 1, order + 2, operand->used.rank - 2, false);
}

/* Each factor's batches must be one axis. `order` starts with its depth. */
static bool arrange_matrix(gpu_lowering *lowering, factor *operand, const uint32_t *order,
                           int64_t *out_batch_stride) {
    ty_dtype dtype = lowering->inputs[RIGHT].dtype;
    uint32_t batch_axes = batch_axes_of(&operand->used);
    gpu_axes batches;
    walk_batches(&batches, operand, order);
    if (batches.count > 1 || !is_readable(&operand->used, dtype, order[0], batch_axes)) {
        if (!plan_copy(lowering, operand, dtype, order, batches.count > 1 ? 0 : batch_axes)) {
            return false;
        }
        walk_batches(&batches, operand, order);
    }
    *out_batch_stride = batches.strides[0][0];
    return true;
}

static bool arrange_matmul(gpu_lowering *lowering, factor factors[2], gpu_tensor_arguments *shape) {
    const gpu_view *left = &factors[LEFT].used;
    const gpu_view *right = &factors[RIGHT].used;
    uint32_t row = left->rank - 2;
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    if (left->shape[row + 1] < SHALLOWEST ||
        !arrange_matrix(lowering, &factors[LEFT], order, &shape->left_batch)) {
        return false;
    }
    gpu_axes batches;
    walk_batches(&batches, &factors[RIGHT], order);
    if (batches.count == 1 && batches.strides[0][0] == 0 &&
        !is_readable(right, right->dtype, row, batch_axes_of(right))) {
        use_packing(lowering, &factors[RIGHT], GPU_PACKED_DEPTH);
    }
    order[0] = row;
    order[1] = row + 1;
    if (!arrange_matrix(lowering, &factors[RIGHT], order, &shape->right_batch)) {
        return false;
    }
    shape->batches = (int32_t)gpu_axes_elements(&batches);
    shape->rows = (int32_t)left->shape[row];
    shape->columns = (int32_t)right->shape[row + 1];
    shape->channels = (int32_t)left->shape[row + 1];
    shape->taps = 1;
    shape->left_x = shape->rows == 1 ? shape->left_batch : left->strides[row];
    shape->right_column = right->strides[row + 1];
    if (shape->right_batch == 0 && shape->left_x != 0 &&
        shape->left_batch == shape->left_x * shape->rows) {
        shape->rows *= shape->batches;
        shape->batches = 1;
        shape->left_batch = 0;
    }
    return true;
}

static void describe_window(const gpu_lowering *lowering, const factor factors[2],
                            gpu_tensor_arguments *shape) {
    const gpu_view *left = &factors[LEFT].used;
    const gpu_view *right = &factors[RIGHT].used;
    uint32_t last = left->rank - 1;
    gpu_window_axis axes[TY_MAX_SPATIAL];
    gpu_window_axes(lowering, right, axes);
    *shape = (gpu_tensor_arguments){
        .left_image = left->strides[0],
        .left_y = last == 3 ? left->strides[2] : 0,
        .left_x = left->strides[last],
        .right_column = right->strides[0],
        .right_tap = axes[0].taps.extent > 1 ? axes[0].weight_stride : axes[1].weight_stride,
        .output_x = axes[0].outputs,
        .output_y = axes[1].outputs,
        .taps_x = axes[0].taps,
        .rows = (int32_t)(left->shape[0] * axes[0].outputs.extent * axes[1].outputs.extent),
        .columns = (int32_t)right->shape[0],
        .channels = (int32_t)right->shape[1],
        .taps = (int32_t)(axes[0].taps.extent * axes[1].taps.extent),
        .input_x = (int32_t)axes[0].inputs,
        .input_y = (int32_t)axes[1].inputs,
        .stride_x = (int32_t)axes[0].stride,
        .stride_y = (int32_t)axes[1].stride,
        .dilation_x = (int32_t)axes[0].dilation,
        .dilation_y = (int32_t)axes[1].dilation,
        .pad_x = (int32_t)axes[0].pad_begin,
        .pad_y = (int32_t)axes[1].pad_begin,
        .batches = 1,
    };
}

static bool arrange_convolution(gpu_lowering *lowering, factor factors[2],
                                gpu_tensor_arguments *shape) {
    const gpu_view *right = &factors[RIGHT].used;
    ty_dtype dtype = right->dtype;
    uint32_t order[GPU_VIEW_RANK];
    gpu_product_order(lowering, order);
    if (!is_readable(&factors[LEFT].used, dtype, 1, 0) &&
        !plan_copy(lowering, &factors[LEFT], dtype, order, 0)) {
        return false;
    }
    gpu_axes taps;
    gpu_axes_in_order(&taps, right, 1, order + 1, right->rank - 2, false);
    if ((taps.count > 1 || !is_readable(right, dtype, 1, 0)) &&
        !use_packing(lowering, &factors[RIGHT], GPU_PACKED_TAPS_8) &&
        !plan_copy(lowering, &factors[RIGHT], dtype, order, 0)) {
        return false;
    }
    describe_window(lowering, factors, shape);
    return true;
}

/* A window of one tap that visits every pixel of a dense image is a row of a matrix. */
static bool is_pointwise(const gpu_tensor_arguments *shape) {
    int64_t pixels = (int64_t)shape->input_x * shape->input_y;
    return shape->taps == 1 && shape->stride_x == 1 && shape->stride_y == 1 && shape->pad_x == 0 &&
           shape->pad_y == 0 && shape->output_x.extent == shape->input_x &&
           shape->output_y.extent == shape->input_y && shape->left_x != 0 &&
           (shape->input_y == 1 || shape->left_y == shape->left_x * shape->input_x) &&
           (shape->rows == pixels || shape->left_image == shape->left_x * pixels);
}

/* An image of few channels is copied with its padding and dense pixels. Each row of a window is
   then contiguous, and serves as the channels of a single tap. */
static ty_status try_folded_rows(gpu_lowering *lowering, factor factors[2], bool *out_done) {
    const gpu_view *source = &factors[LEFT].given;
    const gpu_view *weights = &factors[RIGHT].used;
    gpu_tensor_arguments shape;
    describe_window(lowering, factors, &shape);
    bool in_fours = shape.channels <= 4 && shape.stride_x % 2 == 0;
    if (shape.channels >= GPU_VECTOR || shape.dilation_x != 1 ||
        !use_packing(lowering, &factors[RIGHT], in_fours ? GPU_PACKED_TAPS_4 : GPU_PACKED_TAPS_8)) {
        return TY_OK;
    }
    int64_t channels = in_fours ? 4 : GPU_VECTOR;
    int64_t taps_y = shape.taps / shape.taps_x.extent;
    int64_t width =
        gpu_round_up((shape.output_x.extent - 1) * shape.stride_x + shape.taps_x.extent, 2);
    int64_t height =
        (shape.output_y.extent - 1) * shape.stride_y + (taps_y - 1) * shape.dilation_y + 1;
    gpu_launch launch;
    gpu_launch_init(&launch, "pad_pixels");
    gpu_pad_arguments *pad = &launch.arguments.pad;
    *pad = (gpu_pad_arguments){
        .source = source->address,
        .begin = {0, shape.pad_x, shape.pad_y},
        .source_extent = {shape.channels, shape.input_x, shape.input_y},
        .space =
            {.count = source->shape[0] * height * width * channels / 4,
             .axes = {gpu_divider_for(channels / 4), gpu_divider_for(width),
                      gpu_divider_for(height)},
             .strides = {{source->strides[1]}, {shape.left_x}, {shape.left_y}, {shape.left_image}}},
    };
    if (!gpu_take_scratch(lowering, (uint64_t)pad->space.count * 4 * sizeof(uint16_t),
                          &pad->target)) {
        return TY_OK;
    }
    launch.kernel.constants[GPU_TYPE_0] = source->dtype;
    launch.kernel.constants[GPU_TYPE_OUT] = weights->dtype;
    TY_TRY(gpu_emit_loop(lowering, &launch, pad->space.count));

    shape.left = pad->target;
    shape.left_x = channels * shape.stride_x;
    shape.left_y = channels * width;
    shape.left_image = shape.left_y * height;
    shape.input_x = (int32_t)shape.output_x.extent;
    shape.input_y = (int32_t)height;
    shape.stride_x = 1;
    shape.pad_x = 0;
    shape.pad_y = 0;
    shape.channels = (int32_t)(channels * shape.taps_x.extent);
    shape.taps = (int32_t)taps_y;
    shape.taps_x = gpu_divider_for(1);
    shape.right = weights->address;
    shape.right_tap = gpu_round_up(shape.channels, GPU_VECTOR);
    shape.right_column = weights->strides[0];
    *out_done = true;
    return gpu_emit_tensor_product(lowering, &shape, weights->dtype, true);
}

static bool suits_tensor_cores(const gpu_lowering *lowering) {
    const ty_node *node = lowering->node;
    const gpu_view *output = lowering->outputs;
    bool is_matmul = node->op == TY_OP_MATMUL;
    int64_t columns = output->shape[is_matmul ? output->rank - 1 : 1];
    bool suits =
        (lowering->target->units != GPU_UNITS_NONE || lowering->target->has_wave_matrices) &&
        gpu_is_half(lowering->inputs[RIGHT].dtype) &&
        !gpu_is_preferred(lowering->target, "tiled_product_64") &&
        !gpu_is_preferred(lowering->target, "tiled_product_128") &&
        (is_matmul ||
         (node->op == TY_OP_CONV && node->attributes.window.groups == 1 && output->rank <= 4)) &&
        gpu_view_elements(output) / columns <= LARGEST_COUNT &&
        gpu_view_elements(&lowering->inputs[LEFT]) > 0 &&
        (is_matmul ||
         gpu_view_elements(&lowering->inputs[RIGHT]) / columns <= LARGEST_COUNT / GPU_TENSOR_DEPTH);
    for (uint32_t axis = 0; axis < output->rank; axis++) {
        int64_t limit = is_matmul || axis < 2 ? LARGEST_COUNT : LARGEST_COUNT / 2;
        suits = suits && gpu_most(lowering->inputs[LEFT].shape[axis], output->shape[axis]) <= limit;
    }
    return suits;
}

ty_status gpu_try_tensor_product(gpu_lowering *lowering, bool *out_done) {
    if (!suits_tensor_cores(lowering)) {
        return TY_OK;
    }
    const gpu_view *inputs = lowering->inputs;
    factor factors[2] = {{inputs[LEFT], inputs[LEFT], false},
                         {inputs[RIGHT], inputs[RIGHT], false}};
    gpu_tensor_arguments shape = {0};
    bool is_matmul = lowering->node->op == TY_OP_MATMUL;
    if (!is_matmul) {
        TY_TRY(try_folded_rows(lowering, factors, out_done));
    }
    if (*out_done || ty_node_input(lowering->node, RIGHT)->packing == GPU_PACKED_TAPS_4 ||
        !(is_matmul ? arrange_matmul : arrange_convolution)(lowering, factors, &shape)) {
        return TY_OK;
    }
    TY_TRY(emit_copies(lowering, factors));
    shape.left = factors[LEFT].used.address;
    shape.right = factors[RIGHT].used.address;
    *out_done = true;
    return gpu_emit_tensor_product(lowering, &shape, inputs[RIGHT].dtype,
                                   !is_matmul && !is_pointwise(&shape));
}
