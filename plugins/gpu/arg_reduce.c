/* Arg reduce. A team for each line would leave the device idle under few long lines. */
#include "lower.h"

enum { SHORTEST_LINE = 1 << 14, PART_LENGTH = 4 * GPU_BLOCK };

ty_status gpu_lower_arg_reduce(gpu_lowering *lowering) {
    ty_along_attributes along = lowering->node->attributes.along;
    gpu_view views[] = {lowering->inputs[0], lowering->outputs[0]};
    int64_t lines = gpu_view_elements(&views[1]);
    int64_t length = views[0].shape[along.axis];
    int64_t parts = gpu_least(gpu_ceiling(length, PART_LENGTH), GPU_BLOCK);
    uint64_t keys = 0;
    if (gpu_accumulator_type(views[0].dtype) != TY_F32 || length < SHORTEST_LINE ||
        length > INT32_MAX || lines > lowering->target->processors / 2 ||
        !gpu_take_scratch(lowering, (uint64_t)(lines * parts) * sizeof keys, &keys)) {
        return gpu_lower_selection(lowering);
    }
    gpu_launch launch;
    gpu_launch_init(&launch, "long_arg_reduce");
    launch.arguments.line = (gpu_line_arguments){
        .addresses = {views[0].address, keys, views[1].address},
        .steps = {views[0].strides[along.axis]},
        .length = length,
        .items = gpu_divider_for(parts),
    };
    gpu_axes axes;
    gpu_axes_of(&axes, views, 2, 1U << along.axis);
    gpu_axes_to_space(&axes, &launch.arguments.line.lines);
    launch.kernel.constants[GPU_VARIANT] =
        (along.flags & TY_ALONG_REVERSE) | (along.kind == TY_COMBINE_MIN ? GPU_LINE_SMALLEST : 0);
    launch.kernel.constants[GPU_TYPE_0] = views[0].dtype;
    launch.blocks = lines * parts;
    TY_TRY(gpu_emit(lowering, &launch));
    launch.kernel.constants[GPU_TYPE_0] = 0;
    launch.blocks = lines;
    return gpu_emit(lowering, &launch);
}
