/* Matmul and convolution for every type and stride, without matrix units. */
#include "common.cuh"

DEVICE bool has(uint32_t flag) {
    return (constant<GPU_VARIANT>() & flag) != 0;
}

/* Where a row of the left operand starts: for a convolution, its window's corner. */
struct row_place {
    int64_t offset;
    int32_t corner[TY_MAX_SPATIAL];

    METHOD void find(const gpu_product_arguments &arguments, int64_t row) {
        UNROLL for (int axis = 0; axis < TY_MAX_SPATIAL; axis++) {
            const gpu_window_axis &window = arguments.axes[axis];
            corner[axis] = 0;
            if (axis < constant<GPU_KIND>()) {
                int64_t position = split(row, window.outputs);
                corner[axis] = int32_t(has(GPU_PRODUCT_TRANSPOSED)
                                           ? position + window.pad_begin
                                           : position * window.stride - window.pad_begin);
            }
        }
        offset = row * arguments.left_row;
    }
};

/* A position along the depth: for a convolution, a channel of a tap. */
struct depth_place {
    int64_t left, right;
    int32_t reach[TY_MAX_SPATIAL];

    METHOD depth_place(const gpu_product_arguments &arguments, int64_t depth) {
        int64_t channel = constant<GPU_KIND>() != 0 ? split(depth, arguments.channels) : depth;
        left = channel * arguments.left_depth;
        right = channel * arguments.right_depth;
        UNROLL for (int axis = 0; axis < TY_MAX_SPATIAL; axis++) {
            reach[axis] = 0;
            if (axis < constant<GPU_KIND>()) {
                int64_t tap = split(depth, arguments.axes[axis].taps);
                reach[axis] = int32_t(tap * arguments.axes[axis].dilation);
                right += tap * arguments.axes[axis].weight_stride;
            }
        }
    }
};

/* False if the tap falls outside the input. GPU_KIND is the count of spatial axes. */
DEVICE bool find_left(const gpu_product_arguments &arguments, const row_place &row,
                      const depth_place &depth, int64_t &offset) {
    bool inside = true;
    offset = row.offset + depth.left;
    UNROLL for (int axis = 0; axis < TY_MAX_SPATIAL; axis++) {
        const gpu_window_axis &window = arguments.axes[axis];
        if (axis < constant<GPU_KIND>()) {
            int32_t position = row.corner[axis] + depth.reach[axis];
            if (has(GPU_PRODUCT_TRANSPOSED)) {
                position = row.corner[axis] - depth.reach[axis];
                inside = inside && position % int32_t(window.stride) == 0;
                position /= int32_t(window.stride);
            }
            inside = inside && uint32_t(position) < uint32_t(window.inputs);
            offset += position * window.source_stride;
        }
    }
    return inside;
}

/* A thread makes one output. For wide and integer types, and for products of few columns, such as
   depthwise convolutions. Bound by the cache's bandwidth. */
template <class T> DEVICE void direct_product(const gpu_product_arguments &arguments) {
    int64_t batches = arguments.batches.count;
    int64_t index = thread_index();
    int64_t column = split(index, arguments.columns);
    int64_t batch;
    int64_t row;
    if (arguments.batch_columns != 0) {
        batch = split(index, arguments.batches.axes[0]);
        row = index;
    } else {
        row = split(index, arguments.rows);
        batch = index;
    }
    await_inputs();
    if (batch >= batches || row >= arguments.rows.extent) {
        return;
    }
    int64_t at[2];
    locate(arguments.batches, batch, at);
    row_place place;
    place.find(arguments, row);
    program_runner program;
    program.load(0, batch * arguments.batch_rows + row, batch * arguments.batch_columns + column,
                 true);
    T sum = 0;
    NO_UNROLL for (int64_t step = 0; step < arguments.depth; step++) {
        depth_place depth(arguments, step);
        int64_t offset;
        if (find_left(arguments, place, depth, offset)) {
            sum += load<T>(arguments.left, constant<GPU_TYPE_0>(), at[0] + offset) *
                   load<T>(arguments.right, constant<GPU_TYPE_1>(),
                           at[1] + depth.right + column * arguments.right_column);
        }
    }
    program.store(0, sum);
}

#define PRODUCT_KERNEL(name, ...)                                                                  \
    KERNEL(GPU_BLOCK)                                                                              \
    name(ARGUMENTS(gpu_product_arguments) arguments, ARGUMENTS(gpu_program_words)) {               \
        __VA_ARGS__(arguments);                                                                    \
    }

PRODUCT_KERNEL(direct_product_f32, direct_product<float>)
PRODUCT_KERNEL(direct_product_f64, direct_product<double>)
PRODUCT_KERNEL(direct_product_i64, direct_product<int64_t>)

/* Which elements of a Side x 16 tile a thread fetches: neighbours take neighbouring addresses. */
template <int Side> struct fetch_place {
    static constexpr int COUNT = Side * GPU_TILED_DEPTH / GPU_BLOCK;
    bool side_fastest;

    METHOD int side(int item) const {
        return side_fastest ? threadIdx.x % Side
                            : threadIdx.x / GPU_TILED_DEPTH + item * (GPU_BLOCK / GPU_TILED_DEPTH);
    }

    METHOD int depth(int item) const {
        return side_fastest ? threadIdx.x / Side + item * (GPU_BLOCK / Side)
                            : threadIdx.x % GPU_TILED_DEPTH;
    }
};

/* A block makes a square tile in f32, of Quads x Quads patches of 4 x 4 for each thread. The next
   16 of depth are fetched into registers under the arithmetic, which is the bound. */
template <int Quads> DEVICE void tiled_product(const gpu_product_arguments &arguments) {
    constexpr int SIDE = 64 * Quads;
    constexpr int COUNT = fetch_place<SIDE>::COUNT;
    __shared__ __align__(16) float tiles[2][GPU_TILED_DEPTH][SIDE + 4];
    int64_t batch = blockIdx.x;
    int64_t first_column = split(batch, arguments.column_tiles) * SIDE;
    int64_t first_row = split(batch, arguments.row_tiles) * SIDE;
    int64_t part = split(batch, arguments.splits);
    int64_t begin = part * arguments.split_depth;
    int64_t end = min(begin + arguments.split_depth, arguments.depth);
    int64_t at[2];
    locate(arguments.batches, batch, at);

    /* Rows and columns past the edge repeat the last, and are never stored. */
    fetch_place<SIDE> left_place{has(GPU_PRODUCT_ROWS_FASTEST)};
    fetch_place<SIDE> right_place{has(GPU_PRODUCT_COLUMNS_FASTEST)};
    row_place rows[COUNT];
    int64_t columns[COUNT];
    UNROLL for (int item = 0; item < COUNT; item++) {
        rows[item].find(arguments,
                        min(first_row + left_place.side(item), arguments.rows.extent - 1));
        rows[item].offset += at[0];
        columns[item] =
            at[1] + min(first_column + right_place.side(item), arguments.columns.extent - 1) *
                        arguments.right_column;
    }
    float fetched[2][COUNT];
    float sums[Quads * 4][Quads][4] = {};
    int x = threadIdx.x % 16 * 4;
    int y = threadIdx.x / 16 * 4;
    await_inputs();
    NO_UNROLL for (int64_t first = begin; first < end + GPU_TILED_DEPTH; first += GPU_TILED_DEPTH) {
        UNROLL for (int item = 0; item < COUNT; item++) {
            int64_t step = first + left_place.depth(item);
            int64_t offset;
            bool inside = find_left(arguments, rows[item], depth_place(arguments, step), offset);
            fetched[0][item] = inside && step < end
                                   ? load<float>(arguments.left, constant<GPU_TYPE_0>(), offset)
                                   : 0;
            step = first + right_place.depth(item);
            offset = columns[item] + depth_place(arguments, step).right;
            fetched[1][item] =
                step < end ? load<float>(arguments.right, constant<GPU_TYPE_1>(), offset) : 0;
        }
        if (first != begin) {
            _Pragma("unroll 4") for (int step = 0; step < GPU_TILED_DEPTH; step++) {
                float left[Quads][4];
                float right[Quads][4];
                UNROLL for (int quad = 0; quad < Quads; quad++) {
                    *reinterpret_cast<float4 *>(left[quad]) =
                        *reinterpret_cast<float4 *>(&tiles[0][step][quad * 64 + y]);
                    *reinterpret_cast<float4 *>(right[quad]) =
                        *reinterpret_cast<float4 *>(&tiles[1][step][quad * 64 + x]);
                }
                UNROLL for (int row = 0; row < Quads * 4; row++) {
                    UNROLL for (int column = 0; column < Quads * 4; column++) {
                        sums[row][column / 4][column % 4] +=
                            left[row / 4][row % 4] * right[column / 4][column % 4];
                    }
                }
            }
        }
        __syncthreads();
        UNROLL for (int item = 0; item < COUNT; item++) {
            tiles[0][left_place.depth(item)][left_place.side(item)] = fetched[0][item];
            tiles[1][right_place.depth(item)][right_place.side(item)] = fetched[1][item];
        }
        __syncthreads();
    }

    NO_UNROLL for (int patch = 0; patch < Quads * Quads; patch++) {
        int64_t column = first_column + patch % Quads * 64 + x;
        program_runner program;
        float4 results[4];
        UNROLL for (int line = 0; line < 4; line++) {
            UNROLL for (int each = 0; each < Quads * Quads; each++) {
                const float *four = sums[each / Quads * 4 + line][each % Quads];
                if (each == 0 || each == patch) {
                    results[line] = {four[0], four[1], four[2], four[3]};
                }
            }
            int64_t row = first_row + patch / Quads * 64 + y + line;
            bool valid = row < arguments.rows.extent && column < arguments.columns.extent;
            row += batch * arguments.batch_rows;
            if (!has(GPU_PRODUCT_SPLIT)) {
                program.load(line, row, batch * arguments.batch_columns + column, valid);
            } else if (valid) {
                row += part * arguments.batches.count * arguments.rows.extent;
                *global<float4>(arguments.partials +
                                (row * arguments.columns.extent + column) * 4) = results[line];
            }
        }
        UNROLL for (int line = 0; line < 4; line++) {
            program.store(line, results[line]);
        }
    }
}

PRODUCT_KERNEL(tiled_product_64, tiled_product<1>)
/* Unless it is specialised, its windows take more registers than the large tile leaves. */
#ifndef GPU_PRECOMPILED
PRODUCT_KERNEL(tiled_product_128, tiled_product<2>)
#endif
