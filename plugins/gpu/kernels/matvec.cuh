/* What the matrix-vector kernels share. All are bound by the memory that holds the weights.

   A block keeps the left factor in shared memory, as much of its depth as fits in one phase. The
   units of the block's tiles are one list, of which each warp takes an equal stretch. A warp leaves
   its sums for tile t in slot t + warp, which no other pair has, and they are added in a fixed
   order. GPU_TYPE_0, 1 and 2 are the types of the left factor, the weights and the norm's scale,
   and GPU_TYPE_3 is the vectors of the left factor that a thread loads together. */
#ifndef TENSORYARD_GPU_MATVEC_CUH
#define TENSORYARD_GPU_MATVEC_CUH

#include "held_vector.cuh"
#include "weight_arguments.h"

DEVICE bool matvec_is(uint32_t flag) {
    return (constant<GPU_VARIANT>() & flag) != 0;
}

/* A place in a block's list of units. The tiles of a pair's second matrix follow the first's. */
struct unit_cursor {
    int32_t tile, unit;

    /* True if that was the last unit of a tile. */
    METHOD bool advance(const gpu_matvec_arguments &arguments) {
        bool ends = ++unit == int32_t(arguments.phase_units.extent);
        unit = ends ? 0 : unit;
        tile += ends;
        return ends;
    }
};

template <int Columns> struct matvec_block {
    static constexpr int MOST_WARPS = GPU_MATVEC_THREADS / GPU_LANES;
    const gpu_matvec_arguments &arguments;
    int32_t first_tile;
    int32_t warp, count; /* of this warp's units in each phase */
    unit_cursor first;
    program_runner program;

    METHOD explicit matvec_block(const gpu_matvec_arguments &arguments) : arguments(arguments) {
        first_tile = blockIdx.x * arguments.block_tiles;
        warp = shuffle_from(int32_t(threadIdx.x / GPU_LANES), 0);
        first.tile = warp * int32_t(arguments.share.extent);
        count = max(0, min(int32_t(arguments.share.extent),
                           listed_tiles() * int32_t(arguments.phase_units.extent) - first.tile));
        first.unit = split(first.tile, arguments.phase_units);
        int32_t sums = int32_t(squares_of(arguments.rows) - slot(0));
        NO_UNROLL for (int32_t index = threadIdx.x; index < sums; index += blockDim.x) {
            slot(0)[index] = 0;
        }
        if (matvec_is(GPU_MATVEC_NORMALISED) && threadIdx.x == 0 && blockIdx.x == 0) {
            prefetch_span(arguments.norm_scale,
                          arguments.depth * (constant<GPU_TYPE_2>() == TY_F32 ? 4 : 2));
        }
        __syncthreads();
    }

    static METHOD int batch() {
        return constant<GPU_TYPE_3>();
    }

    METHOD int32_t listed_tiles() const {
        return arguments.block_tiles * (matvec_is(GPU_MATVEC_PAIRED) ? 2 : 1);
    }

    /* [row][column] */
    METHOD float *slot(int32_t index) const {
        return reinterpret_cast<float *>(shared_memory + arguments.sums_offset) +
               index * arguments.rows * Columns;
    }

    METHOD bool is_second(int32_t listed) const {
        return matvec_is(GPU_MATVEC_PAIRED) && listed >= arguments.block_tiles;
    }

    METHOD int32_t tile_of(int32_t listed) const {
        return first_tile + listed - (is_second(listed) ? arguments.block_tiles : 0);
    }

    METHOD uint64_t weights_of(int32_t listed) const {
        return is_second(listed) ? arguments.right[1] : arguments.right[0];
    }

    METHOD vector<float> read_left(int32_t row, int32_t position, bool wanted) const {
        int64_t start = row * arguments.left_row;
        if (!matvec_is(GPU_MATVEC_STRIDED)) {
            return fetch_vector(arguments.left, constant<GPU_TYPE_0>(), start + position, wanted);
        }
        vector<float> values = {};
        NO_UNROLL for (int element = 0; wanted && element < GPU_VECTOR; element++) {
            UNROLL for (int earlier = 0; earlier + 1 < GPU_VECTOR; earlier++) {
                values.at[earlier] = values.at[earlier + 1];
            }
            values.at[GPU_VECTOR - 1] =
                load<float>(arguments.left, constant<GPU_TYPE_0>(),
                            start + (position + element) * arguments.left_depth);
        }
        return values;
    }

    /* Each warp's part of a row's sum of squares. The norm divides the sums at the end. */
    METHOD float *squares_of(int32_t row) const {
        return slot(listed_tiles() + blockDim.x / GPU_LANES) + row * MOST_WARPS;
    }

    METHOD float norm_factor(int32_t row) const {
        float squares = 0;
        UNROLL for (int owner = 0; owner < MOST_WARPS; owner++) {
            squares += squares_of(row)[owner];
        }
        return rsqrtf(squares / float(arguments.depth) + arguments.epsilon);
    }

    /* Hands `keep` each vector of a phase, with zeros past the depth. Whole warps call it, so the
       index may be past the last. */
    template <class Keeper> METHOD void stage(int32_t begin, int32_t vectors, Keeper keep) const {
        NO_UNROLL for (int32_t row = 0; row < arguments.rows; row++) {
            float squares = 0;
            NO_UNROLL for (int32_t base = warp * GPU_LANES; base < vectors;
                           base += batch() * blockDim.x) {
                vector<float> values[GPU_MATVEC_BATCH] = {};
                auto index_of = [&](int item) {
                    return int32_t(base + item * blockDim.x + threadIdx.x % GPU_LANES);
                };
                UNROLL for (int item = 0; item < GPU_MATVEC_BATCH && item < batch(); item++) {
                    int32_t position = begin + index_of(item) * GPU_VECTOR;
                    bool wanted = index_of(item) < vectors && position < arguments.depth;
                    values[item] = read_left(row, position, wanted);
                    if (matvec_is(GPU_MATVEC_NORMALISED)) {
                        vector<float> scale = fetch_vector(
                            arguments.norm_scale, constant<GPU_TYPE_2>(), position, wanted);
                        UNROLL for (int element = 0; element < GPU_VECTOR; element++) {
                            squares += values[item].at[element] * values[item].at[element];
                            values[item].at[element] *= scale.at[element];
                        }
                    }
                }
                UNROLL for (int item = 0; item < GPU_MATVEC_BATCH && item < batch(); item++) {
                    keep(row, index_of(item), values[item]);
                }
            }
            if (matvec_is(GPU_MATVEC_NORMALISED)) {
                squares = team_sum(squares, GPU_LANES);
                if (threadIdx.x % GPU_LANES == 0) {
                    squares_of(row)[warp] += squares;
                }
            }
        }
        __syncthreads();
    }

    METHOD float total(int32_t listed, int32_t row, int32_t column) const {
        int32_t first_warp = listed * int32_t(arguments.phase_units.extent);
        int32_t last_warp = first_warp + int32_t(arguments.phase_units.extent) - 1;
        split(first_warp, arguments.share);
        split(last_warp, arguments.share);
        float sum = 0;
        _Pragma("unroll 4") for (int32_t owner = first_warp; owner <= last_warp; owner++) {
            sum += slot(listed + owner)[row * Columns + column];
        }
        return sum;
    }

    METHOD bool find_output(int32_t index, int32_t &row, int32_t &within) const {
        row = index;
        within = split(row, arguments.block_columns);
        return row < arguments.rows && first_tile * Columns + within < arguments.columns;
    }

    METHOD void load_epilogue(int32_t index) {
        int32_t row;
        int32_t within;
        bool valid = find_output(index, row, within);
        program.load(0, row, first_tile * Columns + within, valid);
    }

    /* The epilogue's first inputs arrive under the products. */
    METHOD void await() {
        await_earlier();
        if (!matvec_is(GPU_MATVEC_PAIRED)) {
            load_epilogue(threadIdx.x);
        }
    }

    METHOD void finish() {
        int32_t outputs = arguments.rows * int32_t(arguments.block_columns.extent);
        __syncthreads();
        NO_UNROLL for (int32_t index = threadIdx.x; index < outputs; index += blockDim.x) {
            int32_t row;
            int32_t within;
            bool valid = find_output(index, row, within);
            float factor = matvec_is(GPU_MATVEC_NORMALISED) ? norm_factor(row) : 1;
            float result = factor * total(within / Columns, row, within % Columns);
            if (matvec_is(GPU_MATVEC_PAIRED)) {
                if (valid) {
                    global<float>(arguments.first_output)[row * arguments.first_output_row +
                                                          first_tile * Columns + within] = result;
                }
                result =
                    factor * total(arguments.block_tiles + within / Columns, row, within % Columns);
            }
            if (matvec_is(GPU_MATVEC_PAIRED) || index >= int32_t(blockDim.x)) {
                load_epilogue(index);
            }
            program.store(0, result);
        }
    }
};

#endif
