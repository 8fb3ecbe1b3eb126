/* Half-precision matmul and implicit-GEMM convolution by wgmma, bound by arithmetic.

   Blocks are persistent. One thread keeps a ring of stages full through the copy engine, 64 of
   depth in each. A tile belongs to a team of Groups warpgroups, which have Strips times 64 rows
   each. With two teams, they take turns at the tensor cores, so that one's epilogue runs under the
   other's products.

   Where tiles are few, the blocks of a cluster split the depth of one, and sum it together. */
#include "cluster_sum.cuh"

/* Weights usually come from memory, not the cache, so this many steps of them are requested while
   the kernel before still runs. */
constexpr int PREFETCHED_STEPS = 24;

template <int Teams, int Groups, int Strips, int Columns> struct hopper_product {
    static constexpr int ROWS = Groups * Strips * 64;
    static constexpr int WARPS = Teams * Groups * 4;
    static constexpr int STAGE_BYTES = (ROWS + Columns) * ROW_BYTES;
    using writer = tile_writer<Strips, Columns>;
    /* The staging of small tiles, with a little more, is a cluster's inbox. */
    static constexpr bool CAN_SUM = ROWS * Columns * 4 <= WARPS * writer::BYTES;

    const gpu_tensor_arguments &arguments;
    uint32_t stage = 0;
    uint32_t parity = 0;

    METHOD uint32_t staging_offset() const {
        return arguments.stages * STAGE_BYTES;
    }

    METHOD static bool sums_in_cluster() {
        return CAN_SUM && has(GPU_PRODUCT_CLUSTER_SUM);
    }

    METHOD uint32_t arrival_offset() const {
        return staging_offset() + WARPS * writer::BYTES +
               (sums_in_cluster() ? GPU_SPARE_PATCHES * GPU_PATCH_BYTES : 0);
    }

    METHOD uint32_t turn(int team) const {
        return shared_start() + arrival_offset() + (1 + team) * BARRIER_BYTES;
    }

    METHOD uint32_t filled(uint32_t index) const {
        return turn(2) + index * 2 * BARRIER_BYTES;
    }

    METHOD uint32_t emptied(uint32_t index) const {
        return filled(index) + BARRIER_BYTES;
    }

    METHOD void advance() {
        if (++stage == arguments.stages) {
            stage = 0;
            parity ^= 1;
        }
    }

    METHOD void skip(uint32_t steps) {
        parity ^= (stage + steps) / arguments.stages & 1;
        stage = (stage + steps) % arguments.stages;
    }

    METHOD void prefetch_weights() const {
        tile_place tile(arguments, blockIdx.x, ROWS, Columns);
        int row_tiles = min(int(arguments.row_tiles.extent), 4);
        NO_UNROLL for (int step = tile.row / ROWS;
                       tile.row < row_tiles * ROWS &&
                       step < min(tile.steps, PREFETCHED_STEPS * row_tiles);
                       step += row_tiles) {
            int32_t tap = tile.first_step + step;
            int32_t channel = split(tap, arguments.tap_units) * GPU_TENSOR_DEPTH;
            prefetch_tile(arguments.right_tiles, channel, tile.column, tap,
                          arguments.right_batch != 0 ? tile.batch : 0);
        }
    }

    METHOD void produce() {
        await_inputs();
        NO_UNROLL for (int32_t index = blockIdx.x; index < arguments.tiles; index += gridDim.x) {
            tile_place tile(arguments, index, ROWS, Columns);
            pixel_place pixel;
            pixel.find(arguments, tile.row);
            NO_UNROLL for (int32_t step = 0; step < tile.steps; step++) {
                uint32_t target = shared_start() + stage * STAGE_BYTES;
                int32_t tap = tile.first_step + step;
                int32_t channel = split(tap, arguments.tap_units) * GPU_TENSOR_DEPTH;
                barrier_wait(emptied(stage), parity ^ 1);
                barrier_expect(filled(stage), STAGE_BYTES);
                if (has(GPU_PRODUCT_WINDOW)) {
                    int32_t y = tap;
                    int32_t x = split(y, arguments.taps_x);
                    fetch_pixels(target, arguments.left_tiles, filled(stage), channel, pixel.x,
                                 pixel.y, pixel.image, x * arguments.dilation_x,
                                 y * arguments.dilation_y);
                } else {
                    fetch_tile(target, arguments.left_tiles, filled(stage), channel, tile.row, 0,
                               arguments.left_batch != 0 ? tile.batch : 0);
                }
                fetch_tile(target + ROWS * ROW_BYTES, arguments.right_tiles, filled(stage), channel,
                           tile.column, tap, arguments.right_batch != 0 ? tile.batch : 0);
                advance();
            }
        }
    }

    /* Returns the last stage, which the products in flight still read. */
    METHOD uint32_t start_products(float (&sums)[Strips][Columns / 2], int own_row, int32_t steps) {
        uint32_t previous = 0;
        NO_UNROLL for (int32_t step = 0; step < steps; step++) {
            uint32_t tile = shared_start() + stage * STAGE_BYTES;
            uint64_t left = matrix_descriptor(tile + own_row * ROW_BYTES);
            uint64_t right = matrix_descriptor(tile + ROWS * ROW_BYTES);
            barrier_wait(filled(stage), parity);
            begin_products();
            UNROLL for (int unit = 0; unit < 8; unit += 2) {
                UNROLL for (int strip = 0; strip < Strips; strip++) {
                    multiply(sums[strip], left + strip * 64 * ROW_BYTES / 16 + unit, right + unit,
                             step > 0 || unit > 0);
                }
            }
            commit_products();
            await_products<1>();
            if (step > 0) {
                barrier_arrive_as_warp(emptied(previous));
            }
            previous = stage;
            advance();
        }
        return previous;
    }

    /* A block has one part of one tile, which its first team multiplies. */
    METHOD void consume_part(int warp) {
        tile_place tile(arguments, blockIdx.x, ROWS, Columns);
        cluster_sum<ROWS, Columns, WARPS * GPU_LANES> sum{arguments, tile, staging_offset(),
                                                          arrival_offset()};
        await_inputs();
        sum.begin();
        if (warp < 4) {
            float sums[Strips][Columns / 2] = {};
            UNROLL for (int strip = 0; strip < Strips; strip++) {
                pin(sums[strip]);
            }
            start_products(sums, 0, tile.steps);
            await_products<0>();
            UNROLL for (int strip = 0; strip < Strips; strip++) {
                pin(sums[strip]);
                sum.contribute(sums[strip], strip * 64 + warp * 16);
            }
        }
        sum.finish();
    }

    METHOD void consume(int warp) {
        constexpr bool LOADS_AHEAD = Strips * writer::PIECES == 1;
        int team = warp / (Groups * 4);
        int own_row = warp / 4 % Groups * Strips * 64;
        uint32_t turn_parity = team ^ 1;
        int owner = 0;
        float sums[Strips][Columns / 2] = {};
        await_inputs();
        NO_UNROLL for (int32_t index = blockIdx.x; index < arguments.tiles;
                       index += gridDim.x, owner ^= Teams - 1) {
            tile_place tile(arguments, index, ROWS, Columns);
            if (owner != team) {
                skip(tile.steps);
                continue;
            }
            writer output{
                arguments, tile,        tile.row + own_row + warp % 4 * 16,
                64,        tile.column, shared_memory + staging_offset() + warp * writer::BYTES};
            if (LOADS_AHEAD) {
                output.load_inputs(0);
            } else {
                output.prefetch_inputs();
            }
            if (Teams == 2) {
                barrier_wait(turn(team), turn_parity);
                turn_parity ^= 1;
            }
            UNROLL for (int strip = 0; strip < Strips; strip++) {
                pin(sums[strip]);
            }
            uint32_t last = start_products(sums, own_row, tile.steps);
            if (Teams == 2) {
                barrier_arrive_as_warp(turn(team ^ 1));
            }
            await_products<0>();
            UNROLL for (int strip = 0; strip < Strips; strip++) {
                pin(sums[strip]);
            }
            barrier_arrive_as_warp(emptied(last));
            output.template write<LOADS_AHEAD>(sums);
        }
    }

    METHOD void run() {
        int warp = warp_number();
        if (threadIdx.x < arguments.stages) {
            barrier_create(filled(threadIdx.x), 1);
            barrier_create(emptied(threadIdx.x), Groups * 4);
        }
        if (threadIdx.x < 2) {
            barrier_create(turn(threadIdx.x), Groups * 4);
        }
        if (threadIdx.x == 2) {
            barrier_create(shared_start() + arrival_offset(), 1);
        }
        publish_barriers();
        if (sums_in_cluster()) {
            cluster_arrive();
        }
        if (warp >= WARPS) {
            if (WARPS == 8) {
                give_registers();
            }
            bool is_producer = threadIdx.x == WARPS * GPU_LANES;
            if (is_producer) {
                prefetch_descriptor(arguments.left_tiles);
                prefetch_weights();
            }
            /* Before the ring can fill: racecheck lets no thread past until all of them wait. */
            if (sums_in_cluster()) {
                __syncwarp();
                cluster_wait();
            }
            if (is_producer) {
                produce();
            }
        } else {
            if (WARPS == 8) {
                take_registers();
            }
            if constexpr (CAN_SUM) {
                if (sums_in_cluster()) {
                    cluster_wait();
                    consume_part(warp);
                    return;
                }
            }
            consume(warp);
        }
    }
};

#define HOPPER_PRODUCT(name, teams, groups, strips, columns)                                       \
    extern "C" __global__ __launch_bounds__(teams *groups == 2 ? 384 : 160,                        \
                                            teams * groups == 2 ? 1 : 2) void                      \
    name(ARGUMENTS(gpu_tensor_arguments) arguments, ARGUMENTS(gpu_program_words)) {                \
        hopper_product<teams, groups, strips, columns>{arguments}.run();                           \
    }

HOPPER_PRODUCT(hopper_product_64x32, 1, 1, 1, 32)
HOPPER_PRODUCT(hopper_product_64x64, 1, 1, 1, 64)
HOPPER_PRODUCT(hopper_product_64x128, 2, 1, 1, 128)
HOPPER_PRODUCT(hopper_product_128x64, 2, 1, 2, 64)
HOPPER_PRODUCT(hopper_product_128x128, 2, 1, 2, 128)
HOPPER_PRODUCT(hopper_product_128x192, 1, 2, 1, 192)
HOPPER_PRODUCT(hopper_product_128x256, 1, 2, 1, 256)
