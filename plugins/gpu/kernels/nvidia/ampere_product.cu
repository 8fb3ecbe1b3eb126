/* Half-precision matmul and implicit-GEMM convolution by mma.sync, bound by arithmetic.
   Warps take 64 columns of one or two strips of 16 rows. Each step is 64 of depth, and three
   stages of shared memory are filled by cp.async. Turing has two, and fills them at once. */
#include "tensor_product.cuh"

template <int Rows, int Columns, int Threads> struct tile_fetcher {
    static constexpr int PASS_ROWS = Threads / 8;
    const gpu_tensor_arguments &arguments;
    pixel_place pixels[Rows / PASS_ROWS];
    int64_t left[Rows / PASS_ROWS];
    int64_t right[Columns / PASS_ROWS];

    /* Rows and columns past the edge repeat the last, and are never stored. */
    METHOD tile_fetcher(const gpu_tensor_arguments &arguments, const tile_place &tile)
        : arguments(arguments) {
        UNROLL for (int pass = 0; pass < Rows / PASS_ROWS; pass++) {
            int32_t row =
                min(tile.row + pass * PASS_ROWS + int(threadIdx.x) / 8, arguments.rows - 1);
            pixel_place &pixel = pixels[pass];
            pixel = {0, 0, row};
            if (has(GPU_PRODUCT_WINDOW)) {
                pixel.find(arguments, row);
            }
            left[pass] = tile.batch * arguments.left_batch + pixel.image * arguments.left_image +
                         pixel.y * arguments.left_y + pixel.x * arguments.left_x;
        }
        UNROLL for (int pass = 0; pass < Columns / PASS_ROWS; pass++) {
            int32_t column =
                min(tile.column + pass * PASS_ROWS + int(threadIdx.x) / 8, arguments.columns - 1);
            right[pass] = tile.batch * arguments.right_batch + column * arguments.right_column;
        }
    }

    METHOD void fetch(uint32_t stage, int32_t step) const {
        uint32_t target = stage + swizzled(threadIdx.x / 8, threadIdx.x % 8);
        int32_t tap = step * 8 + threadIdx.x % 8;
        int32_t channel = split(tap, arguments.tap_units) * 8;
        int bytes = tap < arguments.taps ? min(arguments.channels - channel, 8) * 2 : 0;
        int32_t y = tap;
        int32_t x = split(y, arguments.taps_x) * arguments.dilation_x;
        y *= arguments.dilation_y;
        int64_t offset =
            channel + (has(GPU_PRODUCT_WINDOW) ? y * arguments.left_y + x * arguments.left_x : 0);
        UNROLL for (int pass = 0; pass < Rows / PASS_ROWS; pass++) {
            bool inside = bytes > 0;
            if (has(GPU_PRODUCT_WINDOW)) {
                inside = inside && uint32_t(pixels[pass].x + x) < uint32_t(arguments.input_x) &&
                         uint32_t(pixels[pass].y + y) < uint32_t(arguments.input_y);
            }
            copy_unit(target + pass * PASS_ROWS * ROW_BYTES,
                      arguments.left + (inside ? left[pass] + offset : 0) * 2, inside ? bytes : 0);
        }
        offset = channel + tap * arguments.right_tap;
        UNROLL for (int pass = 0; pass < Columns / PASS_ROWS; pass++) {
            copy_unit(target + (Rows + pass * PASS_ROWS) * ROW_BYTES,
                      arguments.right + (bytes > 0 ? right[pass] + offset : 0) * 2, bytes);
        }
    }
};

/* As multiply, into f16 sums, two to a word. GeForce cards do this at twice the rate. */
DEVICE void multiply_halves(uint32_t *sums, const uint32_t (&left)[4], const uint32_t (&right)[4]) {
    UNROLL for (int block = 0; block < 4; block += 2) {
        asm("$$ampere mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, "
            "%5}, "
            "{%6, %7}, {%0, %1};\n"
            "$$turing mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%6}, "
            "{%0, %1};\n"
            "$$turing mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%4, %5}, {%7}, "
            "{%0, %1};\n"
            : "+r"(sums[block]), "+r"(sums[block + 1])
            : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[block]),
              "r"(right[block + 1]));
    }
}

template <int Strips, int ColumnWarps>
DEVICE void ampere_product(const gpu_tensor_arguments &arguments) {
    constexpr int ROWS = 64 * Strips;
    constexpr int COLUMNS = 64 * ColumnWarps;
    constexpr int STAGE_BYTES = (ROWS + COLUMNS) * ROW_BYTES;
    int32_t stages = constant<GPU_KIND>();
    tile_place tile(arguments, blockIdx.x, ROWS, COLUMNS);
    tile_fetcher<ROWS, COLUMNS, 128 * ColumnWarps> fetcher(arguments, tile);
    int warp = threadIdx.x / GPU_LANES;
    int own_row = warp % 4 * 16 * Strips;
    int own_column = warp / 4 * 64;
    float sums[Strips][32] = {};
    uint32_t half_sums[Strips][16] = {};
    await_inputs();
    NO_UNROLL for (int32_t step = 1 - stages; step < tile.steps; step++) {
        int32_t ahead = step + stages - 1;
        await_copies<1>();
        __syncthreads();
        if (ahead < tile.steps) {
            fetcher.fetch(shared_start() + uint32_t(ahead) % stages * STAGE_BYTES,
                          tile.first_step + ahead);
        }
        commit_copies();
        if (step < 0) {
            continue;
        }
        uint32_t stage = shared_start() + uint32_t(step) % stages * STAGE_BYTES;
        UNROLL for (int unit = 0; unit < 8; unit += 2) {
            uint32_t left[Strips][4];
            UNROLL for (int strip = 0; strip < Strips; strip++) {
                load_left(left[strip], stage, own_row + strip * 16, unit);
            }
            UNROLL for (int column = 0; column < 64; column += 16) {
                uint32_t right[4];
                load_right(right, stage, ROWS + own_column + column, unit);
                UNROLL for (int strip = 0; strip < Strips; strip++) {
                    if (has(GPU_PRODUCT_HALF_SUMS)) {
                        multiply_halves(half_sums[strip] + column / 4, left[strip], right);
                    } else {
                        multiply(sums[strip] + column / 2, left[strip], right);
                    }
                }
            }
        }
    }
    if (has(GPU_PRODUCT_HALF_SUMS)) {
        UNROLL for (int item = 0; item < Strips * 32; item++) {
            uint32_t pair = half_sums[item / 32][item % 32 / 2];
            sums[item / 32][item % 32] = f16_to_float(uint16_t(pair >> item % 2 * 16));
        }
    }
    __syncthreads();
    using writer = tile_writer<Strips, 64>;
    writer{arguments,
           tile,
           tile.row + own_row,
           16,
           tile.column + own_column,
           shared_memory + warp * writer::BYTES}
        .template write<false>(sums);
}

#define AMPERE_PRODUCT(name, strips, column_warps)                                                 \
    extern "C" __global__ __launch_bounds__(128 * column_warps, 2) void name(                      \
        ARGUMENTS(gpu_tensor_arguments) arguments, ARGUMENTS(gpu_program_words)) {                 \
        ampere_product<strips, column_warps>(arguments);                                           \
    }

AMPERE_PRODUCT(ampere_product_64x64, 1, 1)
AMPERE_PRODUCT(ampere_product_128x64, 2, 1)
AMPERE_PRODUCT(ampere_product_128x128, 2, 2)
