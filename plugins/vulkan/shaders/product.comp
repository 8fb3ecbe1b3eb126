#version 450
// Matmul, and convolution as an implicit product whose depth runs over taps and then channels.
// A workgroup owns TILE_ROWS x TILE_COLUMNS sums. It fetches the next TILE_DEPTH of both operands
// into registers while it multiplies the current ones out of shared memory: on cooperative
// matrices with MATRICES, and else in a block of registers per thread. With BLOCKS, the second
// operand is block-quantised. Arithmetic bound.
#ifdef MATRICES
#include "matrices.glsl"
#endif
#define OWN vk_product
#include "common.glsl"
#include "values.glsl"
#include "program.glsl"
#include "packs.glsl"
#include "geometry.glsl"
#include "product_tile.glsl"

layout(constant_id = ID_GRID_ROWS) const uint GRID_ROWS = 1;
layout(constant_id = ID_A_LAYOUT) const uint A_LAYOUT = LAYOUT_DEPTH_VECTORS;
layout(constant_id = ID_SLICE_ROWS) const uint SLICE_ROWS = 16;

// Sums reach the epilogue a slice of rows at a time, through shared memory, in vectors of four.
const uint SLICE_PITCH = TILE_COLUMNS / 4 + 1;

// A stage holds a line of packs for each row, then for each column. The odd pitch spreads lines
// over the banks.
const uint LINE_PACKS = TILE_DEPTH / PACK;
const uint PITCH = LINE_PACKS + 1;
const uint STAGE_PACKS = (TILE_ROWS + TILE_COLUMNS) * PITCH;
const uint SLICE_PACKS = SLICE_ROWS * SLICE_PITCH;
shared uvec4 staged[STAGES * STAGE_PACKS > SLICE_PACKS ? STAGES *STAGE_PACKS : SLICE_PACKS];

#ifdef MATRICES
#include "product_khr.glsl"
#else
#include "product_scalar.glsl"
#endif

#ifdef BLOCKS
#include "product_blocks.glsl"
#endif

const uint A_FETCHES = TILE_ROWS * LINE_PACKS / THREADS;
const uint B_FETCHES = TILE_COLUMNS * LINE_PACKS / THREADS;
uint a_offsets[A_FETCHES];
uvec3 a_origins[A_FETCHES];
uint b_offsets[B_FETCHES];
uvec4 a_packs[A_FETCHES];
uvec4 b_packs[B_FETCHES];

// The line and the pack within it that a thread fetches. Adjacent threads follow memory.
uvec2 place_of(uint fetch, uint operand_layout, uint lines) {
    if (operand_layout == LAYOUT_DEPTH_LAST) {
        uint item = fetch * THREADS + THREAD;
        return uvec2(item % lines, item / lines);
    }
    return uvec2(fetch * (THREADS / LINE_PACKS) + THREAD / LINE_PACKS, THREAD % LINE_PACKS);
}

// Lines past the edge repeat the last one. Their sums are never stored.
void locate_lines(Tile tile) {
    uint a_start = row_offset(0, tile.batch_row);
    [[unroll]] for (uint i = 0; i < A_FETCHES; i++) {
        uvec4 position =
            output_position(min(tile.row + place_of(i, A_LAYOUT, TILE_ROWS).x, own.rows - 1));
        a_origins[i] = position.xyz * own.strides.xyz - own.pads.xyz;
        a_offsets[i] = a_start + position.w * own.a_strides.w;
        a_offsets[i] += SPATIAL == 0 ? 0 : spatial_offset(a_origins[i], own.a_strides.xyz);
    }
    uint b_start = row_offset(1, tile.batch_row);
    [[unroll]] for (uint i = 0; i < B_FETCHES; i++) {
        uint column = min(tile.column + place_of(i, B_LAYOUT, TILE_COLUMNS).x, space.columns - 1);
        b_offsets[i] = b_start + column * own.b_strides.w;
    }
}

// False in the padding.
bool locate_a(uint fetch, uint depth, out uint offset) {
    uint stride = A_LAYOUT == LAYOUT_DEPTH_VECTORS ? 1 : own.a_depth_stride;
    if (SPATIAL == 0) {
        offset = a_offsets[fetch] + depth * stride;
        return true;
    }
    uvec3 reach = tap_position(depth / CHANNELS) * own.dilations.xyz;
    offset =
        a_offsets[fetch] + spatial_offset(reach, own.a_strides.xyz) + depth % CHANNELS * stride;
    return is_inside(a_origins[fetch] + reach, own.input_extents.xyz);
}

bool locate_b(uint fetch, uint depth, out uint offset) {
    offset = b_offsets[fetch];
    if (B_LAYOUT == LAYOUT_DEPTH_VECTORS) {
        offset += depth;
    } else if (SPATIAL == 0) {
        offset += depth * own.b_depth_stride;
    } else {
        offset += spatial_offset(tap_position(depth / CHANNELS), own.b_strides.xyz) +
                  depth % CHANNELS * own.b_depth_stride;
    }
    return true;
}

uvec4 fetch_pack(uint slot, uint operand_layout, uint fetch, uint depth, uint end) {
    uint offset;
    if (operand_layout == LAYOUT_DEPTH_VECTORS) {
        bool inside = slot == 0 ? locate_a(fetch, depth, offset) : locate_b(fetch, depth, offset);
        return inside && depth < end ? load_pack(slot, offset) : uvec4(0);
    }
    Number elements[PACK];
    [[unroll]] for (uint i = 0; i < PACK; i++) {
        bool inside =
            slot == 0 ? locate_a(fetch, depth + i, offset) : locate_b(fetch, depth + i, offset);
        elements[i] = inside && depth + i < end ? load_number(slot, offset) : 0;
    }
    return make_pack(elements);
}

void fetch_operands(Tile tile, uint depth) {
    uint end = tile.depth_end;
    [[unroll]] for (uint i = 0; i < A_FETCHES; i++) {
        a_packs[i] =
            fetch_pack(0, A_LAYOUT, i, depth + place_of(i, A_LAYOUT, TILE_ROWS).y * PACK, end);
    }
#ifdef BLOCKS
    if (BLOCKS_PACKED) {
        fetch_groups(tile.column, depth);
        return;
    }
#endif
    [[unroll]] for (uint i = 0; i < B_FETCHES; i++) {
        uint first = depth + place_of(i, B_LAYOUT, TILE_COLUMNS).y * PACK;
#ifdef BLOCKS
        b_packs[i] = first < end ? fetch_gguf_pack(b_offsets[i], first) : uvec4(0);
#else
        b_packs[i] = fetch_pack(1, B_LAYOUT, i, first, end);
#endif
    }
}

void stage_operands(uint stage, uint depth) {
    [[unroll]] for (uint i = 0; i < A_FETCHES; i++) {
        uvec2 place = place_of(i, A_LAYOUT, TILE_ROWS);
        staged[stage + place.x * PITCH + place.y] = a_packs[i];
    }
#ifdef BLOCKS
    if (BLOCKS_PACKED) {
        stage_groups(stage, depth);
        return;
    }
#endif
    [[unroll]] for (uint i = 0; i < B_FETCHES; i++) {
        uvec2 place = place_of(i, B_LAYOUT, TILE_COLUMNS);
        staged[stage + (TILE_ROWS + place.x) * PITCH + place.y] = b_packs[i];
    }
}

void finish_slice(Tile tile, uint slice) {
    const uint per_row = TILE_COLUMNS / LANES;
    [[dont_unroll]] for (uint item = THREAD; item < SLICE_ROWS * per_row; item += THREADS) {
        uint row = tile.row + slice_row(slice, item / per_row);
        uint within = item % per_row * LANES;
        uint column = tile.column + within;
        if (row < own.rows && column < space.columns) {
            uint vector = item / per_row * SLICE_PITCH + within / 4;
            Numbers low = numbers_of(staged[vector]);
            Numbers high = LANES == 8 ? numbers_of(staged[vector + 1]) : Numbers(0);
            Number first = LANES == 1 ? low[within % 4] : low.x;
            Number results[MAX_LANES] =
                Number[](first, low.y, low.z, low.w, high.x, high.y, high.z, high.w);
            row += tile.batch_row;
            store_lanes(offset_of(SLOT_OUTPUT, row, column) + tile.part * own.part_stride,
                        evaluate_lanes(row, column, results));
        }
    }
}

void main() {
    if (group_number() >= space.groups) {
        return;
    }
    Tile tile = find_tile();
    locate_lines(tile);
    clear_sums();
    fetch_operands(tile, tile.depth_begin);
    uint stage = 0;
    [[dont_unroll]] for (uint depth = tile.depth_begin; depth < tile.depth_end;
                         depth += TILE_DEPTH) {
        stage_operands(stage, depth);
        barrier();
        fetch_operands(tile, depth + TILE_DEPTH);
        multiply(stage);
        if (STAGES == 1) {
            barrier();
        } else {
            stage = STAGE_PACKS - stage;
        }
    }
    [[dont_unroll]] for (uint slice = 0; slice < TILE_ROWS / SLICE_ROWS; slice++) {
        barrier();
        spill(slice);
        barrier();
        finish_slice(tile, slice);
    }
}
