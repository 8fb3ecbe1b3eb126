/* Half-precision matmul and implicit-GEMM convolution by MFMA or WMMA, bound by arithmetic.
   A block makes a square tile. Each step is 64 of depth, and the next is fetched into registers
   under the products. */
#include "matrix_layouts.cuh"

constexpr int STEP_UNITS = GPU_TENSOR_DEPTH / GPU_VECTOR;
constexpr int PASS_ROWS = GPU_BLOCK / STEP_UNITS;

/* A spare unit in each row spreads the rows over the banks. */
template <int Side> using stage = uint4[2][Side][STEP_UNITS + 1];

struct tile_place {
    int32_t row, column, batch, part;

    METHOD tile_place(const gpu_tensor_arguments &arguments, int side) : batch(blockIdx.x) {
        part = split(batch, arguments.splits);
        column = split(batch, arguments.column_tiles) * side;
        row = split(batch, arguments.row_tiles) * side;
    }
};

template <int Side> struct tile_fetcher {
    static constexpr int PASSES = Side / PASS_ROWS;
    int32_t corner_x[PASSES], corner_y[PASSES];
    int64_t offsets[2][PASSES];
    uint4 units[2][PASSES];
    int halves; /* that count in each unit */

    DEVICE bool is_windowed() {
        return (constant<GPU_VARIANT>() & GPU_PRODUCT_WINDOW) != 0;
    }

    /* Rows and columns past the edge repeat the last, and are never stored. */
    METHOD tile_fetcher(const gpu_tensor_arguments &arguments, const tile_place &tile) {
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            int32_t own = pass * PASS_ROWS + threadIdx.x / STEP_UNITS;
            int32_t x = min(tile.row + own, arguments.rows - 1);
            int32_t y = 0;
            int32_t image = 0;
            if (is_windowed()) {
                image = x;
                x = split(image, arguments.output_x) * arguments.stride_x - arguments.pad_x;
                y = split(image, arguments.output_y) * arguments.stride_y - arguments.pad_y;
            }
            corner_x[pass] = x;
            corner_y[pass] = y;
            offsets[0][pass] = tile.batch * arguments.left_batch + image * arguments.left_image +
                               y * arguments.left_y + x * arguments.left_x;
            offsets[1][pass] =
                tile.batch * arguments.right_batch +
                min(tile.column + own, arguments.columns - 1) * arguments.right_column;
        }
    }

    METHOD void fetch(const gpu_tensor_arguments &arguments, int32_t step) {
        int32_t tap = step * STEP_UNITS + threadIdx.x % STEP_UNITS;
        int32_t channel = split(tap, arguments.tap_units) * GPU_VECTOR;
        halves = tap < arguments.taps ? arguments.channels - channel : 0;
        int32_t y = is_windowed() ? tap : 0;
        int32_t x = split(y, arguments.taps_x) * arguments.dilation_x;
        y *= arguments.dilation_y;
        uint64_t left =
            arguments.left + (channel + y * arguments.left_y + x * arguments.left_x) * 2;
        uint64_t right = arguments.right + (channel + tap * arguments.right_tap) * 2;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            bool inside =
                !is_windowed() || (uint32_t(corner_x[pass] + x) < uint32_t(arguments.input_x) &&
                                   uint32_t(corner_y[pass] + y) < uint32_t(arguments.input_y));
            units[0][pass] = units[1][pass] = {};
            if (halves > 0 && inside) {
                units[0][pass] = *global<uint4>(left + offsets[0][pass] * 2);
            }
            if (halves > 0) {
                units[1][pass] = *global<uint4>(right + offsets[1][pass] * 2);
            }
        }
    }

    /* A line's last unit is read whole, which its alignment makes safe, and is cut here. */
    METHOD void keep(stage<Side> &tiles) const {
        auto mask = [&](int word) {
            return halves > 2 * word + 1 ? ~0u : halves > 2 * word ? 0xffffu : 0u;
        };
        UNROLL for (int item = 0; item < 2 * PASSES; item++) {
            uint4 unit = units[item % 2][item / 2];
            tiles[item % 2][item / 2 * PASS_ROWS + threadIdx.x / STEP_UNITS]
                 [threadIdx.x % STEP_UNITS] = {unit.x & mask(0), unit.y & mask(1), unit.z & mask(2),
                                               unit.w & mask(3)};
        }
    }
};

/* A wave's part of the tile. The instruction computes the transpose, with its columns so ordered
   that a lane ends with vectors of eight neighbours in one row, which the epilogue takes as they
   are. A strip is one such vector from each group. */
template <class Layout, int Side> struct wave_sums {
    static constexpr int GROUPS = Layout::LANES / 16;
    static constexpr int SLOTS = 16 / GROUPS;
    static constexpr int PARTS = GPU_VECTOR / SLOTS; /* instructions in a strip */
    static constexpr int STRIPS = Side / 2 / (GROUPS * GPU_VECTOR);
    static constexpr int ROWS = Side / (GPU_BLOCK / Layout::LANES / 2);
    float sums[ROWS / 16][STRIPS * PARTS][SLOTS] = {};
    int member = threadIdx.x % 16;
    int group = threadIdx.x / 16 % GROUPS;
    int first_row = threadIdx.x / Layout::LANES / 2 * ROWS + member;
    int first_column = threadIdx.x / Layout::LANES % 2 * (Side / 2);

    METHOD int column(int strip, int of_group) const {
        return first_column + (strip * GROUPS + of_group) * GPU_VECTOR;
    }

    template <bool Brain> METHOD void add(const stage<Side> &tiles) {
        NO_UNROLL for (int round = 0; round < STEP_UNITS; round += Layout::ROUND) {
            auto read = [&](uint4(&units)[Layout::UNITS], int side, int line) {
                UNROLL for (int unit = 0; unit < Layout::UNITS; unit++) {
                    units[unit] = tiles[side][line][round + Layout::first_unit(group) + unit];
                }
            };
            uint4 rows[ROWS / 16][Layout::UNITS];
            UNROLL for (int row = 0; row < ROWS / 16; row++) {
                read(rows[row], 0, first_row + row * 16);
            }
            UNROLL for (int part = 0; part < STRIPS * PARTS; part++) {
                uint4 columns[Layout::UNITS];
                read(columns, 1,
                     column(part / PARTS, Layout::group_of(member)) + part % PARTS * SLOTS +
                         Layout::slot_of(member));
                UNROLL for (int row = 0; row < ROWS / 16; row++) {
                    Layout::template multiply<Brain>(sums[row][part], columns, rows[row]);
                }
            }
        }
    }

    METHOD void write(const gpu_tensor_arguments &arguments, const tile_place &tile) const {
        UNROLL for (int item = 0; item < ROWS / 16 * STRIPS; item++) {
            auto at = [&](int slot) {
                return sums[item / STRIPS][item % STRIPS * PARTS + slot / SLOTS][slot % SLOTS];
            };
            float4 low = {at(0), at(1), at(2), at(3)};
            float4 high = {at(4), at(5), at(6), at(7)};
            int32_t own_row = tile.row + first_row + item / STRIPS * 16;
            int32_t own_column = tile.column + column(item % STRIPS, group);
            int64_t row = int64_t(tile.batch) * arguments.rows + own_row;
            if (own_row >= arguments.rows || own_column >= arguments.columns) {
                continue;
            }
            if ((constant<GPU_VARIANT>() & GPU_PRODUCT_SPLIT) != 0) {
                row += int64_t(tile.part) * arguments.batches * arguments.rows;
                float4 *target =
                    global<float4>(arguments.partials + (row * arguments.columns + own_column) * 4);
                target[0] = low;
                target[1] = high;
            } else {
                program_runner program;
                program.load(0, row, own_column, true);
                program.store(0, low, high);
            }
        }
    }
};

template <class Layout, int Side> DEVICE void wave_product(const gpu_tensor_arguments &arguments) {
    __shared__ stage<Side> tiles;
    tile_place tile(arguments, Side);
    tile_fetcher<Side> fetcher(arguments, tile);
    wave_sums<Layout, Side> wave;
    int32_t first = tile.part * arguments.split_steps;
    int32_t end = min(first + arguments.split_steps, arguments.steps);
    NO_UNROLL for (int32_t step = first; step <= end; step++) {
        if (step < end) {
            fetcher.fetch(arguments, step);
        }
        if (step > first && constant<GPU_TYPE_0>() == TY_BF16) {
            wave.template add<true>(tiles);
        } else if (step > first) {
            wave.template add<false>(tiles);
        }
        __syncthreads();
        fetcher.keep(tiles);
        __syncthreads();
    }
    wave.write(arguments, tile);
}

#define WAVE_PRODUCT(side, suffix, layout)                                                         \
    KERNEL(GPU_BLOCK)                                                                              \
    wave_product_##side##suffix(ARGUMENTS(gpu_tensor_arguments) arguments,                         \
                                ARGUMENTS(gpu_program_words)) {                                    \
        wave_product<layout, side>(arguments);                                                     \
    }
#define WAVE_PRODUCTS(suffix, layout)                                                              \
    WAVE_PRODUCT(64, suffix, layout) WAVE_PRODUCT(128, suffix, layout)

EACH_MATRIX_LAYOUT(WAVE_PRODUCTS)
