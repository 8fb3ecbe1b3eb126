/* Turns packed quantised weights back into floats, a unit in each warp. Bound by memory. */
#include "weight_tiles.cuh"

/* Writes f16 [columns][depth]. */
KERNEL(GPU_BLOCK) expand_tiles(ARGUMENTS(gpu_expand_arguments) arguments) {
    int lane = threadIdx.x % GPU_LANES;
    int32_t tile = int32_t(thread_index() / GPU_LANES);
    uint64_t source = arguments.source + uint64_t(tile) * unit_ring::unit_bytes();
    int32_t first = split(tile, arguments.runs) * unit_quarters() * GPU_TENSOR_DEPTH;
    await_inputs();
    if (tile * GPU_TILE_COLUMNS >= arguments.columns) {
        return;
    }
    weight_unit unit(global<unsigned char>(source));
    UNROLL for (int quarter = 0; quarter < MOST_QUARTERS; quarter++) {
        if (quarter < unit_quarters()) {
            uint32_t weights[QUARTER_STEPS][4];
            unit.expand(quarter, weights);
            UNROLL for (int item = 0; item < 4 * QUARTER_STEPS; item++) {
                int32_t column = tile * GPU_TILE_COLUMNS + lane / 4 + item % 2 * 8;
                int32_t position = first + quarter * GPU_TENSOR_DEPTH + item / 2 * 8 + lane % 4 * 2;
                if (column < arguments.columns && position < arguments.depth) {
                    *global<uint32_t>(arguments.target +
                                      (int64_t(column) * arguments.depth + position) * 2) =
                        weights[item / 4][item % 4];
                }
            }
        }
    }
}

/* Writes the columns that indices of GPU_TYPE_0 pick. Scales stay in f32, so the values are exact.
 */
KERNEL(GPU_BLOCK) gather_tiles(ARGUMENTS(gpu_expand_arguments) arguments) {
    int lane = threadIdx.x % GPU_LANES;
    int64_t line = thread_index() / GPU_LANES;
    int32_t own_unit = int32_t(split(line, arguments.runs));
    await_inputs();
    if (line >= arguments.lines.count) {
        return;
    }
    int64_t index = load<int64_t>(arguments.indices, constant<GPU_TYPE_0>(),
                                  line * arguments.lines.strides[0][1]);
    index += index < 0 ? arguments.table_extent : 0;
    bool exists = index >= 0 && index < arguments.table_extent;
    index = exists ? index : 0;
    if (lane / 4 != index % 8) {
        return;
    }
    bool second = index % GPU_TILE_COLUMNS >= 8;
    auto own = [&](uint32_t pair) { return f16_to_float(uint16_t(second ? pair >> 16 : pair)); };
    weight_unit unit(global<unsigned char>(
        arguments.source +
        (index / GPU_TILE_COLUMNS * arguments.runs.extent + own_unit) * unit_ring::unit_bytes()));
    UNROLL for (int quarter = 0; quarter < MOST_QUARTERS && quarter < unit_quarters(); quarter++) {
        uint32_t low[4];
        uint32_t high[4] = {};
        unit.read_quarter(quarter, low, high);
        UNROLL for (int eighth = 0; eighth < 8; eighth++) {
            int step = quarter * QUARTER_STEPS + eighth / 2;
            auto product = [&](scale_factors factors) {
                return own(factors.whole) * own(factors.own);
            };
            float scale = product(unit.scale_at(step));
            float minimum = weight_unit::has_minima() ? product(unit.minimum_at(step)) : 0;
            uint32_t codes[2];
            weight_unit::read_codes(low, high, eighth, codes);
            int32_t position = (own_unit * unit_quarters() + quarter) * GPU_TENSOR_DEPTH +
                               eighth * 8 + lane % 4 * 2;
            UNROLL for (int half = 0; half < 2 && position < arguments.depth; half++) {
                float code = f16_to_float(uint16_t((second ? codes[1] : codes[0]) >> 16 * half));
                store(arguments.target, constant<GPU_TYPE_OUT>(),
                      line * arguments.lines.strides[0][0] +
                          (position + half) * arguments.target_step,
                      exists ? fmaf(code, scale, minimum) : 0.f);
            }
        }
    }
}
