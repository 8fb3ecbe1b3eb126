/* Products of f16 rows and packed quantised weights by wgmma, bound by arithmetic.

   The product is made transposed: each of eight warps expands a tile of weights in its registers,
   as the left operand, and the copy engine brings Rows rows of activations as the right one. Two
   blocks share a processor, so that one's start and epilogue run under the other's products. */
#include "hopper.cuh"
#include "weight_tiles.cuh"

constexpr int WARPS = GPU_QUANTISED_COLUMNS / GPU_TILE_COLUMNS;
constexpr int THREADS = WARPS * GPU_LANES;

/* sums += left[64, 16] x right[columns, 16]', the left in registers. */
#define WEIGHT_PRODUCT(columns, count, operands)                                                   \
    DEVICE void multiply_weights(float(&sums)[count], const uint32_t(&left)[4], uint64_t right) {  \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.f16.f16 "               \
                     "{" SUMS_##count "}, " operands ", 1, 1, 1, 0;"                               \
                     : BIND_##count(0)                                                             \
                     : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right));        \
    }

WEIGHT_PRODUCT(32, 16, "{%16, %17, %18, %19}, %20")
WEIGHT_PRODUCT(128, 64, "{%64, %65, %66, %67}, %68")

/* A place in the ring of activations. */
struct stage_cursor {
    uint32_t stage = 0, parity = 0;

    METHOD void advance(uint32_t stages) {
        if (++stage == stages) {
            stage = 0;
            parity ^= 1;
        }
    }
};

template <int Rows> struct quantised_product {
    static constexpr int STAGE_BYTES = Rows * ROW_BYTES;
    /* A stage is filled again this many steps after its use, when both warpgroups have left it. */
    static constexpr int LAG = 2;
    static constexpr int PITCH = GPU_QUANTISED_COLUMNS + 4;

    const gpu_quantised_arguments &arguments;
    int32_t warp, row, column, part, first_unit, units;
    stage_cursor filling, reading;
    int32_t requested = 0;
    float sums[Rows / 2] = {};

    METHOD explicit quantised_product(const gpu_quantised_arguments &arguments)
        : arguments(arguments), warp(warp_number()) {
        column = blockIdx.x;
        row = split(column, arguments.row_tiles) * Rows;
        part = split(column, arguments.splits);
        column *= GPU_QUANTISED_COLUMNS;
        first_unit = part * arguments.split_units;
        units = min(arguments.split_units, arguments.units - first_unit);
    }

    METHOD uint32_t filled(uint32_t stage) const {
        return shared_start() + arguments.barrier_offset + stage * 2 * BARRIER_BYTES;
    }

    METHOD uint32_t emptied(uint32_t stage) const {
        return filled(stage) + BARRIER_BYTES;
    }

    METHOD void request_rows() {
        if (warp == 0 && requested < units * unit_quarters()) {
            barrier_wait(emptied(filling.stage), filling.parity ^ 1);
            if (threadIdx.x == 0) {
                barrier_expect(filled(filling.stage), STAGE_BYTES);
                fetch_tile(shared_start() + filling.stage * STAGE_BYTES, arguments.left_tiles,
                           filled(filling.stage),
                           (first_unit * unit_quarters() + requested) * GPU_TENSOR_DEPTH, row, 0,
                           0);
            }
            __syncwarp();
        }
        filling.advance(arguments.stages);
        requested++;
    }

    METHOD void multiply() {
        /* A warp past the last tile works on that one again, and its results are dropped. */
        int32_t tile = min(column + warp * GPU_TILE_COLUMNS, arguments.columns - 1) / 16;
        unit_ring ring(arguments.stages * STAGE_BYTES, warp);
        uint64_t source = arguments.right + ring.own +
                          (uint64_t(tile) * arguments.units + first_unit) * ring.unit_bytes();
        NO_UNROLL for (int32_t index = 0; index < ring.stages(); index++) {
            ring.fetch<false>(source, index < units);
            source += ring.unit_bytes();
        }
        await_inputs();
        NO_UNROLL for (int32_t index = LAG; index < arguments.stages; index++) {
            request_rows();
        }
        uint32_t weights[2][QUARTER_STEPS][4];
        uint32_t previous = 0;
        pin(sums);
        NO_UNROLL for (int32_t index = 0; index < units; index++) {
            weight_unit unit = ring.take();
            UNROLL for (int quarter = 0; quarter < MOST_QUARTERS; quarter++) {
                if (quarter < unit_quarters()) {
                    unit.expand(quarter, weights[quarter % 2]);
                    uint64_t right =
                        matrix_descriptor(shared_start() + reading.stage * STAGE_BYTES);
                    barrier_wait(filled(reading.stage), reading.parity);
                    begin_products();
                    UNROLL for (int step = 0; step < QUARTER_STEPS; step++) {
                        multiply_weights(sums, weights[quarter % 2][step], right + 2 * step);
                    }
                    commit_products();
                    request_rows();
                    await_products<1>();
                    if (index > 0 || quarter > 0) {
                        barrier_arrive_as_warp(emptied(previous));
                    }
                    previous = reading.stage;
                    reading.advance(arguments.stages);
                }
            }
            ring.fetch<false>(source, index + ring.stages() < units);
            source += ring.unit_bytes();
        }
        await_products<0>();
        pin(sums);
    }

    /* The sums are turned in shared memory, so that each thread gets vectors of columns. */
    METHOD void write() const {
        constexpr int ROW_THREADS = GPU_QUANTISED_COLUMNS / GPU_VECTOR;
        constexpr int PASS_ROWS = THREADS / ROW_THREADS;
        constexpr int GROUPS = Rows / PASS_ROWS < 4 ? Rows / PASS_ROWS : 4;
        float *staging = reinterpret_cast<float *>(shared_memory);
        int lane = threadIdx.x % GPU_LANES;
        __syncthreads();
        UNROLL for (int item = 0; item < Rows / 2; item++) {
            staging[(item / 4 * 8 + lane % 4 * 2 + item % 2) * PITCH + warp * GPU_TILE_COLUMNS +
                    item / 2 % 2 * 8 + lane / 4] = sums[item];
        }
        __syncthreads();
        int32_t own_column = threadIdx.x % ROW_THREADS * GPU_VECTOR;
        auto is_valid = [&](int32_t own_row) {
            return row + own_row < arguments.rows && column + own_column < arguments.columns;
        };
        NO_UNROLL for (int32_t first = threadIdx.x / ROW_THREADS; first < Rows;
                       first += GROUPS * PASS_ROWS) {
            UNROLL for (int group = 0; group < GROUPS; group++) {
                int32_t own_row = first + group * PASS_ROWS;
                program_load(group, uint32_t(row + own_row), uint32_t(column + own_column),
                             is_valid(own_row));
            }
            UNROLL for (int group = 0; group < GROUPS; group++) {
                int32_t own_row = first + group * PASS_ROWS;
                const float4 *results =
                    reinterpret_cast<const float4 *>(staging + own_row * PITCH + own_column);
                float4 low = results[0];
                float4 high = results[1];
                program_store(group, low, high);
                if (constant<GPU_VARIANT>() == GPU_PRODUCT_SPLIT && is_valid(own_row)) {
                    int64_t line = int64_t(part) * arguments.rows + row + own_row;
                    float4 *target = global<float4>(
                        arguments.partials + (line * arguments.columns + column + own_column) * 4);
                    target[0] = low;
                    target[1] = high;
                }
            }
        }
    }

    METHOD void run() {
        if (threadIdx.x < arguments.stages) {
            barrier_create(filled(threadIdx.x), 1);
            barrier_create(emptied(threadIdx.x), WARPS);
        }
        if (threadIdx.x == 0) {
            prefetch_descriptor(arguments.left_tiles);
        }
        publish_barriers();
        multiply();
        write();
    }
};

#define QUANTISED_PRODUCT(rows)                                                                    \
    SHARING_KERNEL(THREADS)                                                                        \
    hopper_quantised_##rows(ARGUMENTS(gpu_quantised_arguments) arguments,                          \
                            ARGUMENTS(gpu_program_words)) {                                        \
        quantised_product<rows>(arguments).run();                                                  \
    }

QUANTISED_PRODUCT(32)
QUANTISED_PRODUCT(128)
