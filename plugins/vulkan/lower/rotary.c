#include "ops.h"

void vk_emit_rotary(vk_lowering *lowering, const ty_operand *target, const ty_node *update) {
    const ty_node *node = lowering->node;
    const ty_operand *output = ty_node_output(node, 0);
    uint32_t last = output->rank - 1;
    int64_t pairs = ty_node_input(node, 1)->shape[last];
    vk_kernel kernel;
    vk_kernel_init(&kernel, SHADER_ROTARY, output);
    for (uint32_t slot = 0; slot < node->input_count; slot++) {
        vk_kernel_bind(&kernel, slot, ty_node_input(node, slot));
    }
    vk_kernel_bind(&kernel, SLOT_OUTPUT, target);
    if (update) {
        vk_kernel_follow_update(&kernel, update);
    }
    vk_kernel_take_columns(&kernel, last, output->shape[last]);
    vk_kernel_sort(&kernel, SLOT_OUTPUT);
    vk_kernel_merge(&kernel);
    kernel.parameters.own.rotary = (struct vk_rotary){
        .pairs = (uint32_t)pairs, .interleaved = node->attributes.rotary.interleaved != 0};
    vk_emit_items(lowering, &kernel, vk_kernel_rows(&kernel) * (kernel.columns - pairs));
}

void vk_lower_rotary(vk_lowering *lowering) {
    vk_emit_rotary(lowering, ty_node_output(lowering->node, 0), NULL);
}
