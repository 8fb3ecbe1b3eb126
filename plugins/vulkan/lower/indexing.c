/* The ops that move elements by position: gathers, padding, upsampling, scans, scatter and top-k.
 */
#include "ops.h"

#include <string.h>

/* Ranking by counting is quadratic. */
enum { MAX_RANKED_EXTENT = 1 << 15 };

/* Starts a kernel that moves elements of input 0 to the output, as bits if it can. */
static void start_moving(vk_kernel *kernel, const ty_node *node) {
    ty_operand input = *ty_node_input(node, 0);
    ty_operand output = *ty_node_output(node, 0);
    if (input.dtype == output.dtype) {
        input = vk_as_bits(&input);
        output = vk_as_bits(&output);
    }
    vk_kernel_init(kernel, SHADER_GATHER, &output);
    vk_kernel_bind(kernel, 0, &input);
    vk_kernel_bind(kernel, SLOT_OUTPUT, &output);
}

void vk_lower_gather(vk_lowering *lowering) {
    const ty_node *node = lowering->node;
    uint32_t axis = node->attributes.along.axis;
    const ty_operand *data = ty_node_input(node, 0);
    bool expands =
        ty_dtype_is_quantised(data->dtype) && data->dtype != ty_node_output(node, 0)->dtype;
    vk_kernel kernel;
    if (expands) {
        ty_operand table = vk_gathered_blocks(lowering);
        vk_kernel_start_expanding(&kernel, &table, ty_node_output(node, 0));
    } else {
        start_moving(&kernel, node);
    }
    vk_kernel_bind(&kernel, 1, ty_node_input(node, 1));
    vk_view *indices = &kernel.views[1];
    if (node->op == TY_OP_GATHER) {
        int64_t stride = indices->strides[0];
        indices->strides[0] = 0;
        indices->strides[axis] = stride;
    }
    int64_t stride = kernel.views[0].strides[axis];
    kernel.views[0].strides[axis] = 0;
    kernel.variant.constants[ID_INDEXING_OP] = TY_OP_GATHER;
    kernel.parameters.own.indexing.extent = (uint32_t)data->shape[axis];
    kernel.parameters.own.indexing.stride = (uint32_t)stride;
    if (expands) {
        bool packed = kernel.variant.constants[ID_BLOCKS_PACKED];
        vk_emit_expansion(lowering, &kernel, packed ? 1 : (uint32_t)ty_operand_block_axis(data));
        return;
    }
    vk_kernel_flatten(&kernel);
    if (indices->step == 0 && stride % MAX_LANES == 0) {
        vk_kernel_choose_lanes(&kernel);
    }
    vk_emit_lanes(lowering, &kernel);
}

void vk_lower_resample(vk_lowering *lowering) {
    const ty_node *node = lowering->node;
    const ty_operand *input = ty_node_input(node, 0);
    bool pads = node->op == TY_OP_PAD;
    vk_kernel kernel;
    start_moving(&kernel, node);
    kernel.variant.constants[ID_INDEXING_OP] = node->op;

    /* A spare slot's strides carry each axis's number through the sort. */
    vk_view *numbers = &kernel.views[1];
    for (uint32_t axis = 0; axis < input->rank; axis++) {
        numbers->strides[axis] = axis;
    }
    vk_kernel_sort(&kernel, SLOT_OUTPUT);
    struct vk_indexing *own = &kernel.parameters.own.indexing;
    const int64_t *amounts = pads ? node->attributes.pad.begin : node->attributes.upsample.factors;
    uint32_t unchanged_run = kernel.rank;
    for (uint32_t axis = 0; axis < kernel.rank; axis++) {
        int64_t number = numbers->strides[axis];
        uint32_t place = kernel.rank - 1 - axis;
        own->amounts[place / 4][place % 4] = (uint32_t)amounts[number];
        own->source_extents[place / 4][place % 4] = (uint32_t)input->shape[number];
        if (kernel.views[SLOT_OUTPUT].strides[axis] == 1 &&
            input->shape[number] == kernel.extents[axis]) {
            unchanged_run = axis;
        }
    }
    if (unchanged_run < kernel.rank) {
        vk_kernel_take_columns(&kernel, unchanged_run, kernel.extents[unchanged_run]);
        vk_kernel_choose_lanes(&kernel);
    }
    *numbers = (vk_view){0};
    if (pads) {
        own->mode = node->attributes.pad.mode;
        memcpy(&own->value_low, node->attributes.pad.value, 4);
        memcpy(&own->value_high, node->attributes.pad.value + 4, 4);
    }
    vk_emit_lanes(lowering, &kernel);
}

/* Starts a kernel whose columns are the node's axis, over the shape of `source`. */
static void start_lines(vk_kernel *kernel, const ty_node *node, const ty_operand *source,
                        const ty_operand *indices) {
    const ty_along_attributes *along = &node->attributes.along;
    vk_kernel_init(kernel, SHADER_LINE, source);
    vk_kernel_bind(kernel, 0, source);
    if (indices) {
        vk_kernel_bind(kernel, 1, indices);
    }
    for (uint32_t i = 0; i < node->output_count; i++) {
        vk_kernel_bind(kernel, SLOT_OUTPUT + i, ty_node_output(node, i));
    }
    vk_kernel_take_columns(kernel, along->axis, source->shape[along->axis]);
    vk_kernel_sort(kernel, SLOT_OUTPUT);
    vk_kernel_merge(kernel);
    kernel->variant.constants[ID_INDEXING_OP] = node->op;
    kernel->variant.constants[ID_COMBINE] = along->kind;
    kernel->parameters.own.indexing.extent = (uint32_t)ty_node_output(node, 0)->shape[along->axis];
    kernel->parameters.own.indexing.mode = along->flags;
}

void vk_lower_scan(vk_lowering *lowering) {
    vk_kernel kernel;
    start_lines(&kernel, lowering->node, ty_node_input(lowering->node, 0), NULL);
    vk_emit(lowering, &kernel, vk_kernel_rows(&kernel));
}

void vk_lower_scatter(vk_lowering *lowering) {
    const ty_node *node = lowering->node;
    vk_emit_copy(lowering, ty_node_input(node, 0), ty_node_output(node, 0));
    vk_kernel kernel;
    start_lines(&kernel, node, ty_node_input(node, 2), ty_node_input(node, 1));
    vk_emit_items(lowering, &kernel, vk_kernel_rows(&kernel));
}

void vk_lower_top_k(vk_lowering *lowering) {
    vk_kernel kernel;
    start_lines(&kernel, lowering->node, ty_node_input(lowering->node, 0), NULL);
    if (kernel.columns > MAX_RANKED_EXTENT) {
        vk_decline(lowering, "top-k of more than %d elements is not supported", MAX_RANKED_EXTENT);
    }
    vk_emit_lanes(lowering, &kernel);
}
