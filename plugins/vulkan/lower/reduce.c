/* Reductions, and the ops that normalise a row by one. */
#include "ops.h"

#include <stdlib.h>

enum { REDUCE_THREADS = 256, MIN_PART_COUNT = 2048, MAX_SERIAL_COUNT = 16384 };

void vk_lower_normalise(vk_lowering *lowering) {
    const ty_node *node = lowering->node;
    const ty_operand *output = ty_node_output(node, 0);
    vk_kernel kernel;
    vk_kernel_init(&kernel, SHADER_NORMALISE, output);
    uint32_t *constants = kernel.variant.constants;
    for (uint32_t i = 0; i < node->input_count; i++) {
        vk_kernel_bind(&kernel, i, ty_node_input(node, i));
    }
    vk_kernel_bind(&kernel, SLOT_OUTPUT, output);
    uint32_t axis = output->rank - 1;
    if (node->op == TY_OP_SOFTMAX) {
        axis = node->attributes.along.axis;
        constants[ID_NORMALISATION] =
            node->attributes.along.flags & TY_ALONG_LOG ? NORMALISE_LOG_SOFTMAX : NORMALISE_SOFTMAX;
    } else {
        constants[ID_NORMALISATION] = node->attributes.norm.rms ? NORMALISE_RMS : NORMALISE_LAYER;
        kernel.parameters.own.normalise.epsilon = (float)node->attributes.norm.epsilon;
    }
    constants[ID_INPUT_END] = node->input_count;
    vk_kernel_take_columns(&kernel, axis, output->shape[axis]);
    vk_kernel_sort(&kernel, SLOT_OUTPUT);
    vk_kernel_merge(&kernel);
    vk_kernel_choose_lanes(&kernel);
    int64_t threads = vk_divide_up(kernel.columns / constants[ID_LANES], 32) * 32;
    constants[ID_THREADS] = threads < REDUCE_THREADS ? (uint32_t)threads : REDUCE_THREADS;
    vk_emit(lowering, &kernel, vk_kernel_rows(&kernel));
}

/* Describes the reduced axes of the input, in memory order. Returns their count of elements. */
static int64_t set_reduced_axes(vk_kernel *kernel, const ty_operand *input, uint32_t axes) {
    vk_kernel reduced;
    vk_kernel_init(&reduced, SHADER_REDUCE, input);
    vk_kernel_bind(&reduced, 0, input);
    for (uint32_t axis = 0; axis < input->rank; axis++) {
        reduced.extents[axis] = axes >> axis & 1 ? input->shape[axis] : 1;
    }
    vk_kernel_sort(&reduced, 0);
    vk_kernel_merge(&reduced);
    struct vk_reduce *own = &kernel->parameters.own.reduce;
    for (uint32_t axis = 0; axis < reduced.rank; axis++) {
        own->extents[axis / 4][axis % 4] = (uint32_t)reduced.extents[reduced.rank - 1 - axis];
        own->strides[axis / 4][axis % 4] =
            (uint32_t)reduced.views[0].strides[reduced.rank - 1 - axis];
    }
    kernel->variant.constants[ID_REDUCED_RANK] = reduced.rank;
    return vk_kernel_rows(&reduced);
}

typedef struct reduction {
    ty_operand input;
    ty_operand output;
    uint32_t axes;
    ty_combine kind; /* not a mean */
    uint32_t finds;
    float scale;
    const ty_operand *candidates; /* the positions that parts of a search found; or NULL */
} reduction;

/* Returns the workgroups that one part takes. */
static int64_t start_reduction(vk_kernel *kernel, const reduction *work, int64_t *out_count) {
    vk_kernel_init(kernel, SHADER_REDUCE, &work->output);
    vk_kernel_bind(kernel, 0, &work->input);
    vk_kernel_bind(kernel, SLOT_OUTPUT, &work->output);
    if (work->candidates) {
        vk_kernel_bind(kernel, 1, work->candidates);
    }
    vk_kernel_sort(kernel, 0);
    vk_kernel_merge(kernel);
    int64_t count = set_reduced_axes(kernel, &work->input, work->axes);
    uint32_t *constants = kernel->variant.constants;
    if (work->candidates) {
        count = work->candidates->shape[work->output.rank];
        constants[ID_HAS_CANDIDATES] = 1;
    }
    constants[ID_THREADS] = REDUCE_THREADS;
    constants[ID_COMBINE] = work->kind;
    constants[ID_FINDS] = work->finds;

    struct vk_reduce *own = &kernel->parameters.own.reduce;
    int64_t rows = vk_kernel_rows(kernel);
    own->team_is_adjacent = !kernel->rank || llabs((int32_t)own->strides[0][0]) <
                                                 llabs(kernel->views[0].strides[kernel->rank - 1]);
    /* Where outputs are adjacent in the input, a workgroup keeps enough of them to fill a line. */
    int64_t most =
        own->team_is_adjacent ? REDUCE_THREADS : REDUCE_THREADS / (rows < 32 ? rows : 32);
    own->team = 1;
    while (2 * own->team <= most && 4 * (int64_t)own->team < count) {
        own->team *= 2;
    }
    own->count = (uint32_t)count;
    own->part_count = (uint32_t)count;
    own->parts = 1;
    own->scale = work->scale;
    *out_count = count;
    return vk_divide_up(rows, REDUCE_THREADS / own->team);
}

/* Long reductions with few outputs are cut into parts, to fill the device. */
static int64_t choose_parts(const vk_lowering *lowering, const reduction *work, int64_t groups,
                            int64_t count) {
    bool searches = work->finds != FIND_VALUE;
    if (work->input.rank == TY_MAX_RANK || !(searches || ty_dtype_is_float(work->input.dtype))) {
        return 1;
    }
    int64_t parts = vk_divide_up(8 * (int64_t)lowering->adapter->units, groups);
    int64_t needed = count / ((int64_t)REDUCE_THREADS * MAX_SERIAL_COUNT);
    parts = parts < needed                   ? needed
            : parts < count / MIN_PART_COUNT ? parts
                                             : count / MIN_PART_COUNT;
    uint64_t room = vk_scratch_room(lowering) / (searches ? 8 : 4) /
                    (uint64_t)ty_operand_elements(&work->output);
    return (uint64_t)parts < room ? parts : (int64_t)room;
}

static void emit_reduction(vk_lowering *lowering, reduction work) {
    vk_kernel kernel;
    int64_t count = 0;
    int64_t groups = start_reduction(&kernel, &work, &count);
    if (lowering->dispatches && count > UINT32_MAX) {
        vk_decline(lowering, "reducing more than 2^32 elements at once is not supported");
    }
    int64_t parts = choose_parts(lowering, &work, groups, count);
    if (parts > 1) {
        int64_t part_count = vk_divide_up(count, parts);
        uint32_t rank = work.output.rank;
        ty_operand shape = work.output;
        shape.shape[rank] = vk_divide_up(count, part_count);
        ty_operand partials = vk_scratch_operand(
            lowering, work.finds == FIND_VALUE ? TY_F32 : TY_I64, rank + 1, shape.shape);
        reduction first = work;
        first.output = partials;
        first.output.rank = rank;
        first.scale = 1;
        groups = start_reduction(&kernel, &first, &count);
        kernel.views[SLOT_OUTPUT].end = ty_operand_elements(&partials);
        struct vk_reduce *own = &kernel.parameters.own.reduce;
        own->parts = (uint32_t)partials.shape[rank];
        own->part_count = (uint32_t)part_count;
        own->part_stride = 1;
        vk_emit(lowering, &kernel, groups * own->parts);

        if (work.finds != FIND_VALUE) {
            work.candidates = &partials;
        } else {
            work.input = partials;
            work.axes = 1u << rank;
            work.kind = work.kind == TY_COMBINE_SUM_SQUARES ? TY_COMBINE_SUM : work.kind;
        }
        groups = start_reduction(&kernel, &work, &count);
    }
    vk_emit(lowering, &kernel, groups);
}

void vk_lower_reduce(vk_lowering *lowering) {
    const ty_node *node = lowering->node;
    reduction work = {
        .input = *ty_node_input(node, 0), .output = *ty_node_output(node, 0), .scale = 1};
    if (node->op == TY_OP_ARG_REDUCE) {
        work.axes = 1u << node->attributes.along.axis;
        work.kind = node->attributes.along.kind;
        work.finds = node->attributes.along.flags & TY_ALONG_REVERSE ? FIND_LAST : FIND_FIRST;
    } else {
        work.axes = node->attributes.reduce.axes;
        work.kind = node->attributes.reduce.kind;
    }
    if (work.kind == TY_COMBINE_MEAN) {
        int64_t count = ty_operand_elements(&work.input) / ty_operand_elements(&work.output);
        work.kind = TY_COMBINE_SUM;
        work.scale = 1 / (float)count;
        if (!vk_require_floats(lowering, 1)) {
            return;
        }
    }
    emit_reduction(lowering, work);
}
