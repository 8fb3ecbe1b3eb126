/* Matrix-vector products in f32, for weights as they lie: floats or GGUF's blocks, contiguous along
   the depth. See matvec.cuh. In a unit, a lane has four vectors of each of two columns, or two
   vectors of f32 weights. */
#include "blocks.cuh"
#include "matvec.cuh"

constexpr int COLUMNS = GPU_PLAIN_COLUMNS;
constexpr int VECTORS = GPU_RUN / GPU_VECTOR;

/* A lane's vectors are a warp's width apart. */
struct float_unit {
    held_vector held[VECTORS];

    static METHOD int vectors() {
        return constant<GPU_TYPE_1>() == TY_F32 ? VECTORS / 2 : VECTORS;
    }

    static METHOD int32_t place_of(int32_t vector) {
        return vector;
    }

    METHOD void read(uint64_t line, int32_t unit, int32_t depth) {
        UNROLL for (int item = 0; item < VECTORS; item++) {
            int32_t position =
                ((unit * vectors() + item) * GPU_LANES + threadIdx.x % GPU_LANES) * GPU_VECTOR;
            held[item].fetch<true>(line, constant<GPU_TYPE_1>(), position,
                                   item < vectors() && position < depth);
        }
    }

    METHOD vector<float> values(int item) const {
        return held[item].widen(constant<GPU_TYPE_1>());
    }
};

/* A lane's vectors are one run. */
struct quantised_unit {
    block_run run;

    static METHOD int vectors() {
        return VECTORS;
    }

    static METHOD int32_t place_of(int32_t vector) {
        uint32_t within = uint32_t(vector) % (VECTORS * GPU_LANES);
        return vector - within + within % VECTORS * GPU_LANES + within / VECTORS;
    }

    METHOD void read(uint64_t line, int32_t unit, int32_t depth) {
        uint32_t own = unit * GPU_LANES + threadIdx.x % GPU_LANES;
        uint32_t runs = uint32_t(depth) / GPU_RUN;
        run.read(constant<GPU_TYPE_1>(), line, min(own, runs - 1));
        UNROLL for (int half = 0; half < 2; half++) {
            run.scales[half] = own < runs ? run.scales[half] : 0;
            run.offsets[half] = own < runs ? run.offsets[half] : 0;
        }
    }

    METHOD vector<float> values(int item) const {
        vector<float> expanded;
        UNROLL for (int element = 0; element < GPU_VECTOR; element++) {
            expanded.at[element] = run.at(item * GPU_VECTOR + element);
        }
        return expanded;
    }
};

/* GPU_KIND is the rows, and GPU_WIDTH the bytes of a column in a unit. */
template <class Unit> struct plain_matvec : matvec_block<COLUMNS> {
    using matvec_block::matvec_block;
    Unit units[COLUMNS] = {};
    float sums[GPU_MATVEC_ROWS][COLUMNS] = {};

    METHOD int32_t phase_vectors() const {
        return int32_t(arguments.phase_units.extent) * Unit::vectors() * GPU_LANES;
    }

    /* The two halves of the vectors lie apart, so that lanes read neighbouring words. */
    METHOD float4 *left_at(int32_t row, int half) const {
        return reinterpret_cast<float4 *>(shared_memory) + (2 * row + half) * phase_vectors();
    }

    METHOD uint64_t line_of(int32_t listed, int column) const {
        return weights_of(listed) + min(tile_of(listed) * COLUMNS + column, arguments.columns - 1) *
                                        arguments.right_bytes;
    }

    /* The units after the first arrive in the cache while the left factor is read. */
    METHOD void prefetch() const {
        int32_t index = 1 + threadIdx.x % GPU_LANES / COLUMNS;
        int32_t listed = warp * int32_t(arguments.share.extent) + index;
        int32_t unit = split(listed, arguments.phase_units);
        bool whole = (unit + 1) * Unit::vectors() * GPU_LANES * GPU_VECTOR <= arguments.depth;
        if (index < min(count, arguments.ahead) && whole) {
            prefetch_span(line_of(listed, threadIdx.x % COLUMNS) + unit * constant<GPU_WIDTH>(),
                          constant<GPU_WIDTH>());
        }
    }

    METHOD void read(unit_cursor cursor, int32_t first_unit) {
        UNROLL for (int column = 0; column < COLUMNS; column++) {
            units[column].read(line_of(cursor.tile, column), first_unit + cursor.unit,
                               arguments.depth);
        }
    }

    METHOD void multiply(unit_cursor cursor) {
        UNROLL for (int item = 0; item < VECTORS; item++) {
            int32_t place =
                (cursor.unit * Unit::vectors() + item) * GPU_LANES + threadIdx.x % GPU_LANES;
            vector<float> weights[COLUMNS] = {units[0].values(item), units[1].values(item)};
            UNROLL for (int row = 0; row < GPU_MATVEC_ROWS; row++) {
                if (item < Unit::vectors() && row < constant<GPU_KIND>()) {
                    float4 low = left_at(row, 0)[place];
                    float4 high = left_at(row, 1)[place];
                    float left[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
                    UNROLL for (int step = 0; step < GPU_VECTOR * COLUMNS; step++) {
                        sums[row][step % COLUMNS] +=
                            left[step / COLUMNS] * weights[step % COLUMNS].at[step / COLUMNS];
                    }
                }
            }
        }
    }

    METHOD void flush(int32_t listed) {
        uint32_t lane = threadIdx.x % GPU_LANES;
        UNROLL for (int row = 0; row < GPU_MATVEC_ROWS; row++) {
            if (row < constant<GPU_KIND>()) {
                /* Even lanes add up the first column, and odd lanes the second. */
                float sum = (lane % 2 == 0 ? sums[row][0] : sums[row][1]) +
                            shuffle_xor(lane % 2 == 0 ? sums[row][1] : sums[row][0], 1);
                UNROLL for (int distance = 2; distance < GPU_LANES; distance *= 2) {
                    sum += shuffle_xor(sum, distance);
                }
                if (lane < COLUMNS) {
                    slot(listed + warp)[row * COLUMNS + lane] += sum;
                }
                sums[row][0] = 0;
                sums[row][1] = 0;
            }
        }
    }

    METHOD void run() {
        int32_t phase_units = int32_t(arguments.phase_units.extent);
        admit_next();
        bool reads_early = matvec_is(GPU_MATVEC_CONSTANT);
        if (reads_early && count > 0 && tile_of(first.tile) < arguments.tiles) {
            read(first, 0);
        }
        await();
        prefetch();
        NO_UNROLL for (int32_t unit = 0; unit < arguments.units; unit += phase_units) {
            if (unit > 0) {
                __syncthreads();
            }
            stage(unit * Unit::vectors() * GPU_LANES * GPU_VECTOR, phase_vectors(),
                  [&](int32_t row, int32_t index, const vector<float> &values) {
                      const float *at = values.at;
                      if (index < phase_vectors()) {
                          left_at(row, 0)[Unit::place_of(index)] = {at[0], at[1], at[2], at[3]};
                          left_at(row, 1)[Unit::place_of(index)] = {at[4], at[5], at[6], at[7]};
                      }
                  });
            unit_cursor cursor = first;
            NO_UNROLL for (int32_t left = count; left > 0; left--) {
                int32_t listed = cursor.tile;
                if (tile_of(listed) < arguments.tiles) {
                    if (!reads_early || unit > 0 || left < count) {
                        read(cursor, unit);
                    }
                    multiply(cursor);
                }
                if (cursor.advance(arguments) || left == 1) {
                    flush(listed);
                }
            }
        }
        finish();
    }
};

SHARING_KERNEL(GPU_MATVEC_THREADS)
plain_matvec_floats(ARGUMENTS(gpu_matvec_arguments) arguments, ARGUMENTS(gpu_program_words)) {
    plain_matvec<float_unit>(arguments).run();
}

KERNEL(GPU_MATVEC_THREADS)
plain_matvec_blocks(ARGUMENTS(gpu_matvec_arguments) arguments, ARGUMENTS(gpu_program_words)) {
    plain_matvec<quantised_unit>(arguments).run();
}
