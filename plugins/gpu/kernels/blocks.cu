/* Expands block-quantised lines to floats, a run in each thread. Bound by memory. */
#include "blocks.cuh"

KERNEL(GPU_BLOCK) expand_blocks(ARGUMENTS(gpu_expand_arguments) arguments) {
    int64_t line = thread_index();
    int64_t run = split(line, arguments.runs);
    await_inputs();
    if (line >= arguments.lines.count) {
        return;
    }
    int64_t at[3];
    locate(arguments.lines, line, at);
    int64_t index = 0;
    if (constant<GPU_TYPE_1>() != 0) {
        index = load<int64_t>(arguments.indices, constant<GPU_TYPE_1>(), at[1]);
        index += index < 0 ? arguments.table_extent : 0;
    }
    block_run values = {};
    if (index >= 0 && index < arguments.table_extent) {
        values.read(constant<GPU_TYPE_0>(),
                    arguments.source + (at[2] + index * arguments.table_stride) * 2, uint32_t(run));
    }
    NO_UNROLL for (int first = 0; first < GPU_RUN; first += GPU_VECTOR) {
        vector<float> part;
        UNROLL for (int element = 0; element < GPU_VECTOR; element++) {
            part.at[element] = values.at(element);
        }
        int64_t start = at[0] + (run * GPU_RUN + first) * arguments.target_step;
        if (vectorised()) {
            store_vector(arguments.target, constant<GPU_TYPE_OUT>(), start, part);
        } else {
            UNROLL for (int element = 0; element < GPU_VECTOR; element++) {
                store(arguments.target, constant<GPU_TYPE_OUT>(),
                      start + element * arguments.target_step, part.at[element]);
            }
        }
        values.drop_vector(first);
    }
}
