/* Elementwise programs, copies and updates. */
#include "ops.h"

enum { MIN_TRANSPOSED_EXTENT = 8 };

void vk_lower_elementwise(vk_lowering *lowering) {
    const ty_operand *output = ty_node_output(lowering->node, 0);
    vk_kernel kernel;
    vk_kernel_init(&kernel, SHADER_ELEMENTWISE, output);
    vk_kernel_bind(&kernel, SLOT_OUTPUT, output);
    vk_kernel_set_program(&kernel, lowering, 0, 0);
    vk_kernel_flatten(&kernel);
    vk_kernel_choose_lanes(&kernel);
    vk_emit_lanes(lowering, &kernel);
}

/* Emits a tiled copy if the input is contiguous along one of the row axes. */
static bool emit_transposed(vk_lowering *lowering, vk_kernel *kernel) {
    const vk_view *source = &kernel->views[0];
    if (kernel->columns < MIN_TRANSPOSED_EXTENT || (source->step >= -1 && source->step <= 1)) {
        return false;
    }
    for (uint32_t axis = 0; axis < kernel->rank; axis++) {
        int64_t extent = kernel->extents[axis];
        if (source->strides[axis] == 1 && extent >= MIN_TRANSPOSED_EXTENT) {
            kernel->variant.shader = SHADER_TRANSPOSE;
            kernel->parameters.own.transpose = (struct vk_transpose){
                .extent = (uint32_t)extent,
                .input_stride = 1,
                .output_stride = (uint32_t)kernel->views[SLOT_OUTPUT].strides[axis]};
            kernel->extents[axis] = 1;
            vk_kernel_merge(kernel);
            vk_emit(lowering, kernel,
                    vk_kernel_rows(kernel) * vk_divide_up(extent, TRANSPOSE_TILE) *
                        vk_divide_up(kernel->columns, TRANSPOSE_TILE));
            return true;
        }
    }
    return false;
}

static void start_copy(vk_kernel *kernel, const ty_operand *source, const ty_operand *target) {
    bool converts = source->dtype != target->dtype;
    ty_operand input = converts ? *source : vk_as_bits(source);
    ty_operand output = converts ? *target : vk_as_bits(target);
    vk_kernel_init(kernel, SHADER_ELEMENTWISE, &output);
    vk_kernel_bind(kernel, 0, &input);
    vk_kernel_bind(kernel, SLOT_OUTPUT, &output);
}

static void finish_copy(vk_lowering *lowering, vk_kernel *kernel) {
    vk_kernel_flatten(kernel);
    if (!emit_transposed(lowering, kernel)) {
        vk_kernel_pass_through(kernel, TY_EXPR_INPUT);
        vk_kernel_choose_lanes(kernel);
        vk_emit_lanes(lowering, kernel);
    }
}

void vk_emit_copy(vk_lowering *lowering, const ty_operand *source, const ty_operand *target) {
    vk_kernel kernel;
    if (ty_dtype_is_quantised(source->dtype) && source->dtype != target->dtype) {
        vk_kernel_start_expanding(&kernel, source, target);
        vk_emit_expansion(lowering, &kernel, (uint32_t)ty_operand_block_axis(source));
        return;
    }
    start_copy(&kernel, source, target);
    finish_copy(lowering, &kernel);
}

void vk_lower_copy(vk_lowering *lowering) {
    vk_emit_copy(lowering, ty_node_input(lowering->node, 0), ty_node_output(lowering->node, 0));
}

ty_operand vk_update_target(const ty_node *update) {
    uint32_t axis = update->attributes.update.axis;
    ty_operand target = *ty_node_output(update, 0);
    target.shape[axis] = ty_node_input(update, 0)->shape[axis];
    return target;
}

void vk_kernel_follow_update(vk_kernel *kernel, const ty_node *update) {
    const ty_update_attributes *attributes = &update->attributes.update;
    const ty_operand *state = ty_node_output(update, 0);
    vk_view *view = &kernel->views[SLOT_OUTPUT];
    if (attributes->scalar) {
        ty_operand_range(state, &view->begin, &view->end);
        view->scalar = attributes->scalar;
        view->scalar_stride = state->strides[attributes->axis];
    }
}

void vk_lower_update(vk_lowering *lowering) {
    ty_operand target = vk_update_target(lowering->node);
    vk_kernel kernel;
    start_copy(&kernel, ty_node_input(lowering->node, 0), &target);
    vk_kernel_follow_update(&kernel, lowering->node);
    finish_copy(lowering, &kernel);
}
