/* Fourier transforms as passes of our own, which alternate between the output and scratch. */
#include "lower.h"

#include <inttypes.h>

/* Small factors are merged up to this radix: a pass costs its memory traffic and its radix. */
enum { MERGED_RADIX = 8, LARGEST_RADIX = 1 << 20, MOST_PASSES = 64 };

typedef struct fft_pass {
    uint32_t axis;
    int64_t done, radix;
} fft_pass;

static bool fits_block(int64_t length) {
    return length >= 8 && length <= GPU_FFT_VALUES && (length & (length - 1)) == 0;
}

bool gpu_fft_needs_no_library(const ty_node *node) {
    /* A block then reads runs of at least 64 bytes. */
    enum { LONGEST_STRIDED = GPU_FFT_VALUES / 8 };
    const ty_operand *input = ty_node_input(node, 0);
    const ty_operand *output = ty_node_output(node, 0);
    bool suits = true;
    for (uint32_t axis = 0; axis < output->rank; axis++) {
        int64_t length = output->shape[axis];
        bool is_contiguous = input->strides[axis] == 1 && output->strides[axis] == 1;
        suits = suits && ((node->attributes.fft.axes >> axis & 1) == 0 || length == 1 ||
                          (fits_block(length) && (is_contiguous || length <= LONGEST_STRIDED)));
    }
    return suits;
}

static int64_t next_radix(int64_t length) {
    for (int64_t radix = MERGED_RADIX; radix > 1; radix--) {
        if (length % radix == 0) {
            return radix;
        }
    }
    for (int64_t radix = MERGED_RADIX + 1; radix * radix <= length; radix += 2) {
        if (length % radix == 0) {
            return radix;
        }
    }
    return length;
}

static ty_status emit_pass(gpu_lowering *lowering, const gpu_view *target, const gpu_view *source,
                           fft_pass pass, double scale) {
    gpu_view views[3] = {*target, *source};
    bool is_whole = pass.radix == source->shape[pass.axis] && fits_block(pass.radix);
    gpu_launch launch;
    gpu_launch_init(&launch, is_whole ? "fft_lines" : "fft_pass");
    gpu_fft_arguments *arguments = &launch.arguments.fft;
    *arguments = (gpu_fft_arguments){
        .source = source->address,
        .target = target->address,
        .source_stride = source->strides[pass.axis],
        .target_stride = target->strides[pass.axis],
        .length = source->shape[pass.axis],
        .done = gpu_divider_for(pass.done),
        .radix = gpu_divider_for(pass.radix),
        .sign = lowering->node->attributes.fft.inverse != 0 ? 1 : -1,
        .scale = (float)scale,
    };
    gpu_axes axes;
    if (is_whole) {
        gpu_axes_of(&axes, views, 2, 1U << pass.axis);
        gpu_axes_to_space(&axes, &arguments->space);
        launch.kernel.constants[GPU_KIND] = (uint32_t)__builtin_ctzll((uint64_t)pass.radix);
        launch.kernel.constants[GPU_VARIANT] =
            arguments->space.count > 1 && axes.strides[0][0] < arguments->target_stride;
        launch.threads = GPU_FFT_VALUES / 8;
        launch.shared_bytes = GPU_FFT_VALUES * 2 * sizeof(float);
        launch.blocks = gpu_ceiling(arguments->space.count * pass.radix, GPU_FFT_VALUES);
        return gpu_emit(lowering, &launch);
    }
    views[1].strides[pass.axis] = 0;
    views[2].strides[pass.axis] = 1;
    gpu_axes_of(&axes, views, 3, 0);
    gpu_axes_to_space(&axes, &arguments->space);
    return gpu_emit_loop(lowering, &launch, arguments->space.count);
}

ty_status gpu_lower_fft(gpu_lowering *lowering) {
    const ty_fft_attributes *fft = &lowering->node->attributes.fft;
    const gpu_view *output = lowering->outputs;
    fft_pass passes[MOST_PASSES];
    uint32_t count = 0;
    for (uint32_t axis = 0; axis < output->rank; axis++) {
        for (int64_t done = 1; (fft->axes >> axis & 1) != 0 && done < output->shape[axis];) {
            int64_t length = output->shape[axis];
            int64_t radix = fits_block(length) ? length : next_radix(length / done);
            if (radix > LARGEST_RADIX) {
                return gpu_decline(lowering,
                                   "its length has the prime factor %" PRId64 ", above %d", radix,
                                   LARGEST_RADIX);
            }
            passes[count++] = (fft_pass){axis, done, radix};
            done *= radix;
        }
    }
    if (count == 0) {
        TY_TRY(gpu_emit_copy(lowering, output, lowering->inputs));
        return gpu_lower_fft_scale(lowering->request, lowering->error);
    }
    gpu_view spare = *output;
    uint32_t order[GPU_VIEW_RANK];
    gpu_view_order(output, order);
    uint64_t bytes = gpu_view_make_dense(&spare, order, 1, 0);
    /* A length that changes between runs may come to need more than one pass. */
    bool needs_spare = count > 1 || ty_operand_is_dynamic(ty_node_output(lowering->node, 0));
    if (needs_spare && !gpu_take_scratch(lowering, bytes, &spare.address)) {
        return ty_fail(lowering->error, TY_INVALID_ARGUMENT, "an FFT was given too little scratch");
    }
    const gpu_view *source = lowering->inputs;
    for (uint32_t index = 0; index < count; index++) {
        const gpu_view *target = (count - index) % 2 == 1 ? output : &spare;
        TY_TRY(emit_pass(lowering, target, source, passes[index],
                         index + 1 == count ? fft->scale : 1));
        source = target;
    }
    return TY_OK;
}
