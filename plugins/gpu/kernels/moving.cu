/* Kernels that move elements, or map them one to one. All are bound by memory. */
#include "common.cuh"

/* A thread has GPU_KIND vectors in flight, a block apart. */
KERNEL(GPU_BLOCK)
elementwise(ARGUMENTS(gpu_elementwise_arguments) arguments, ARGUMENTS(gpu_program_words)) {
    uint32_t groups = constant<GPU_KIND>();
    int64_t first = int64_t(blockIdx.x) * (GPU_BLOCK * groups) + threadIdx.x;
    program_runner program;
    await_inputs();
    UNROLL for (uint32_t group = 0; group < GPU_ELEMENTWISE_GROUPS; group++) {
        int64_t index = first + group * GPU_BLOCK;
        int64_t row = 0;
        int64_t column = index;
        if (constant<GPU_VARIANT>() != 0) {
            row = index;
            column = split(row, arguments.vectors);
        }
        program.load(group, row, column * constant<GPU_WIDTH>(), index < arguments.count);
    }
    UNROLL for (uint32_t group = 0; group < GPU_ELEMENTWISE_GROUPS; group++) {
        program.store(group);
    }
}

/* It never overlaps the kernel before it, which may still read the old values. */
KERNEL(GPU_BLOCK) set_scalars(ARGUMENTS(gpu_scalar_arguments) arguments) {
    if (threadIdx.x < arguments.count) {
        global<int64_t>(arguments.target)[threadIdx.x] = arguments.values[threadIdx.x];
    }
}

/* Sums the parts of a product that was split along its depth, and applies its epilogue. */
KERNEL(GPU_BLOCK)
finish_product(ARGUMENTS(gpu_elementwise_arguments) arguments, ARGUMENTS(gpu_program_words)) {
    int64_t index = thread_index();
    int64_t row = index;
    int64_t column = split(row, arguments.vectors);
    await_inputs();
    if (index >= arguments.count) {
        return;
    }
    program_runner program;
    program.load(0, row, column * GPU_VECTOR, true);
    float4 sums[2] = {};
    _Pragma("unroll 8") for (int part = 0; part < int(arguments.splits); part++) {
        const float4 *partial = global<float4>(arguments.partials);
        UNROLL for (int half = 0; half < 2; half++) {
            float4 values = partial[(part * arguments.count + index) * 2 + half];
            sums[half].x += values.x;
            sums[half].y += values.y;
            sums[half].z += values.z;
            sums[half].w += values.w;
        }
    }
    program.store(0, sums[0], sums[1]);
}

/* A block turns one 64 x 64 tile, of elements of up to 8 bytes, through shared memory. */
KERNEL(GPU_BLOCK) transpose(ARGUMENTS(gpu_transpose_arguments) arguments) {
    constexpr int SIDE = GPU_TRANSPOSE_TILE;
    constexpr int ROWS = GPU_BLOCK / SIDE;
    auto tile = reinterpret_cast<uint32_t(*)[SIDE][SIDE + 1]>(shared_memory);
    bool wide = constant<GPU_WIDTH>() == 8;
    int64_t index = blockIdx.x;
    int64_t x = split(index, arguments.tiles_x) * SIDE;
    int64_t y = split(index, arguments.tiles_y) * SIDE;
    int64_t at[2];
    locate(arguments.planes, index, at);
    int width = int(min(int64_t(SIDE), arguments.width - x));
    int height = int(min(int64_t(SIDE), arguments.height - y));
    int along = threadIdx.x % SIDE;
    int across = threadIdx.x / SIDE;
    await_inputs();
    uint4 units[SIDE / ROWS] = {};
    UNROLL for (int step = 0; step < SIDE / ROWS; step++) {
        int line = across + step * ROWS;
        if (line < width && along < height) {
            units[step] = load_unit(arguments.source,
                                    at[1] + (x + line) * arguments.source_stride + y + along);
        }
    }
    UNROLL for (int step = 0; step < SIDE / ROWS; step++) {
        tile[0][across + step * ROWS][along] = units[step].x;
        if (wide) {
            tile[1][across + step * ROWS][along] = units[step].y;
        }
    }
    __syncthreads();
    UNROLL for (int step = 0; step < SIDE / ROWS; step++) {
        int line = across + step * ROWS;
        if (line < height && along < width) {
            store_unit(arguments.target, at[0] + (y + line) * arguments.target_stride + x + along,
                       {tile[0][along][line], wide ? tile[1][along][line] : 0});
        }
    }
}

/* The position that an index names, or -1 if it is out of range. */
DEVICE int64_t table_position(const gpu_index_arguments &arguments, int64_t offset) {
    int64_t position = load<int64_t>(arguments.indices, constant<GPU_TYPE_1>(), offset);
    position += position < 0 ? arguments.table_extent : 0;
    return uint64_t(position) < uint64_t(arguments.table_extent) ? position : -1;
}

/* A thread moves one unit, or converts one float if GPU_TYPE_OUT is set. */
KERNEL(GPU_BLOCK) gather(ARGUMENTS(gpu_index_arguments) arguments) {
    await_inputs();
    for (int64_t index = thread_index(); index < arguments.space.count; index += thread_count()) {
        int64_t at[3];
        locate(arguments.space, index, at);
        int64_t position = table_position(arguments, at[1]);
        int64_t source = at[2] + position * arguments.table_stride;
        if (constant<GPU_TYPE_OUT>() == 0) {
            store_unit(arguments.ordered, at[0],
                       position < 0 ? uint4{} : load_unit(arguments.table, source));
        } else {
            store(arguments.ordered, constant<GPU_TYPE_OUT>(), at[0],
                  position < 0 ? 0.0
                               : load<double>(arguments.table, constant<GPU_TYPE_0>(), source));
        }
    }
}

template <class T> DEVICE void scatter(const gpu_index_arguments &arguments) {
    ty_dtype dtype = constant<GPU_TYPE_0>();
    ty_combine kind = constant<GPU_KIND>();
    await_inputs();
    for (int64_t index = thread_index(); index < arguments.space.count; index += thread_count()) {
        int64_t at[3];
        locate(arguments.space, index, at);
        NO_UNROLL for (int64_t step = 0; step < arguments.length; step++) {
            int64_t position = table_position(arguments, at[1] + step * arguments.index_stride);
            int64_t source = at[0] + step * arguments.ordered_stride;
            int64_t target = at[2] + position * arguments.table_stride;
            if (position < 0) {
                continue;
            }
            if (kind == TY_COMBINE_REPLACE) {
                store_unit(arguments.table, target, load_unit(arguments.ordered, source));
            } else {
                store(arguments.table, dtype, target,
                      combine(kind, load<T>(arguments.table, dtype, target),
                              load<T>(arguments.ordered, dtype, source)));
            }
        }
    }
}

TYPED_KERNELS(scatter, gpu_index_arguments)

DEVICE int64_t wrap(int64_t position, int64_t period) {
    int64_t remainder = position % period;
    return remainder < 0 ? remainder + period : remainder;
}

/* Where a position outside [0, extent) reads from; negative for the constant. */
DEVICE int64_t padded_position(int64_t position, int64_t extent) {
    uint32_t mode = constant<GPU_KIND>();
    if (mode == TY_PAD_CONSTANT) {
        return -1;
    }
    if (mode == TY_PAD_EDGE || extent == 1) {
        return position < 0 ? 0 : extent - 1;
    }
    if (mode == TY_PAD_WRAP) {
        return wrap(position, extent);
    }
    position = wrap(position, 2 * extent - 2);
    return position < extent ? position : 2 * extent - 2 - position;
}

/* A thread writes one unit. */
KERNEL(GPU_BLOCK) pad(ARGUMENTS(gpu_pad_arguments) arguments) {
    const gpu_space &space = arguments.space;
    await_inputs();
    for (int64_t index = thread_index(); index < space.count; index += thread_count()) {
        int64_t rest = index;
        int64_t source = 0;
        int64_t target = 0;
        bool inside = true;
        NO_UNROLL for (int axis = 0; axis < int(space.rank); axis++) {
            int64_t position = split(rest, space.axes[axis]);
            target += position * space.strides[axis][1];
            position -= arguments.begin[axis];
            if (uint64_t(position) >= uint64_t(arguments.source_extent[axis])) {
                position = padded_position(position, arguments.source_extent[axis]);
                inside = inside && position >= 0;
            }
            source += position * space.strides[axis][0];
        }
        uint4 value = {uint32_t(arguments.value), uint32_t(arguments.value >> 32)};
        store_unit(arguments.target, target, inside ? load_unit(arguments.source, source) : value);
    }
}

/* Writes images of few channels as dense, zero-padded pixels of half floats. A thread writes four
   channels; the axes of the space are those fours, x, y and the image. */
KERNEL(GPU_BLOCK) pad_pixels(ARGUMENTS(gpu_pad_arguments) arguments) {
    const gpu_space &space = arguments.space;
    await_inputs();
    for (int64_t index = thread_index(); index < space.count; index += thread_count()) {
        int64_t image = index;
        int64_t channel = split(image, space.axes[0]) * 4;
        int64_t x = split(image, space.axes[1]) - arguments.begin[1];
        int64_t y = split(image, space.axes[2]) - arguments.begin[2];
        bool inside = uint64_t(x) < uint64_t(arguments.source_extent[1]) &&
                      uint64_t(y) < uint64_t(arguments.source_extent[2]);
        int64_t source =
            x * space.strides[1][0] + y * space.strides[2][0] + image * space.strides[3][0];
        uint32_t halves[4] = {};
        UNROLL for (int element = 0; element < 4; element++) {
            if (inside && channel + element < arguments.source_extent[0]) {
                float value = load<float>(arguments.source, constant<GPU_TYPE_0>(),
                                          source + (channel + element) * space.strides[0][0]);
                halves[element] = float_to_half(constant<GPU_TYPE_OUT>(), value);
            }
        }
        global<uint2>(arguments.target)[index] = {halves[0] | halves[1] << 16,
                                                  halves[2] | halves[3] << 16};
    }
}
