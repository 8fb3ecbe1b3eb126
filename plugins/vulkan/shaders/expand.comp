#version 450
// Turns block-quantised weights into floats, for a copy or a gather. The columns lie
// along the blocks. A workgroup takes a strip of rows, and a thread eight weights. Memory bound.
#define OWN vk_indexing
#include "common.glsl"
#include "values.glsl"
#include "blocks.glsl"

layout(constant_id = ID_INDEXING_OP) const uint OP = 0;

void main() {
    const uint per_row = THREADS / STRIP;
    uint across = divide_up(space.columns / 8, per_row);
    uint row = group_number() / across * STRIP + THREAD / per_row;
    uint column = (group_number() % across * per_row + THREAD % per_row) * 8;
    if (group_number() >= space.groups || row >= space.rows || column >= space.columns) {
        return;
    }
    uint line = row_offset(0, row);
    bool inside = true;
    if (OP == OP_GATHER) {
        int64_t index = integer_of(load(1, row_offset(1, row)));
        index += index < 0 ? int64_t(own.extent) : 0;
        line = BLOCKS_PACKED ? uint(index) : line + uint(index) * own.stride;
        inside = uint64_t(index) < own.extent;
    }
    mat2x4 weights = !inside ? mat2x4(0) : BLOCKS_PACKED ? load_packed_octet(0, line, column, space.columns) : load_gguf_octet(0, line, column);
    [[unroll]] for (uint first = 0; first < 8; first += LANES) {
        Lanes lanes;
        [[unroll]] for (uint lane = 0; lane < LANES; lane++) {
            lanes.at[lane] = from_real(weights[(first + lane) / 4][(first + lane) % 4]);
        }
        store_lanes(offset_of(SLOT_OUTPUT, row, column + first), lanes);
    }
}
