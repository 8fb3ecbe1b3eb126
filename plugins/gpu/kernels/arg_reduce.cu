/* Arg reduce of few long lines of floats, such as a language model's logits. Bound by latency.

   A first launch finds the best of each part of a line, and a second, which has no GPU_TYPE_0, the
   best of those. Operands: x, the parts' keys, positions. */
#include "common.cuh"

/* Larger for the element that is chosen: its rank in the upper half, its position in the lower. */
DEVICE uint64_t key_of(float value, uint32_t position) {
    constexpr uint32_t SIGN = 1u << 31;
    uint32_t flags = constant<GPU_VARIANT>();
    uint32_t bits = value == 0 ? 0 : __float_as_uint(value);
    uint32_t rank = (bits & SIGN) != 0 ? ~bits : bits | SIGN;
    rank = value != value ? ~0u : (flags & GPU_LINE_SMALLEST) != 0 ? ~rank : rank;
    return uint64_t(rank) << 32 | ((flags & TY_ALONG_REVERSE) != 0 ? position : ~position);
}

KERNEL(GPU_BLOCK) long_arg_reduce(ARGUMENTS(gpu_line_arguments) arguments) {
    bool merges = constant<GPU_TYPE_0>() == 0;
    uint32_t parts = uint32_t(arguments.items.extent);
    int32_t line = blockIdx.x;
    uint32_t part = merges ? 0 : split(line, arguments.items);
    uint64_t *keys = global<uint64_t>(arguments.addresses[1]) + line * parts;
    int64_t at[2];
    locate(arguments.lines, line, at);
    await_inputs();
    uint64_t best = 0;
    if (merges) {
        best = threadIdx.x < parts ? keys[threadIdx.x] : 0;
    } else {
        _Pragma("unroll 4") for (uint32_t position = part * GPU_BLOCK + threadIdx.x;
                                 position < arguments.length; position += parts * GPU_BLOCK) {
            float value = load<float>(arguments.addresses[0], constant<GPU_TYPE_0>(),
                                      at[0] + position * arguments.steps[0]);
            best = max(best, key_of(value, position));
        }
    }
    best = team_reduce(best, GPU_BLOCK,
                       [](uint64_t left, uint64_t right) { return max(left, right); });
    if (threadIdx.x == 0 && merges) {
        global<int64_t>(arguments.addresses[2])[at[1]] =
            uint32_t((constant<GPU_VARIANT>() & TY_ALONG_REVERSE) != 0 ? best : ~best);
    } else if (threadIdx.x == 0) {
        keys[part] = best;
    }
}
