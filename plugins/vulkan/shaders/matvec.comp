#version 450
// A product of few rows with weights that are contiguous along the depth: floats, or blocks in
// GGUF's layouts. The threads lie along the depth, eight weights each, and keep a sum for every row
// and column of the tile. Memory bound.
#extension GL_KHR_shader_subgroup_arithmetic : require
#define OWN vk_product
#include "common.glsl"
#include "values.glsl"
#include "program.glsl"
#include "blocks.glsl"
#include "matvec_tile.glsl"

const uint LINES = MATRICES * TILE_COLUMNS;
const uint SUMS = TILE_ROWS * LINES;
shared float partials[THREADS / 4 * SUMS];
float sums[SUMS];

uint line_start(uint line) {
    return row_offset(matrix_slot(line / TILE_COLUMNS), batch_row) +
           min(first_column + line % TILE_COLUMNS, COLUMNS - 1) * own.b_strides.w;
}

void multiply(uint element) {
    Octet fetched[LINES];
    [[unroll]] for (uint line = 0; BLOCK_TYPE == 0 && line < LINES; line++) {
        fetched[line] = fetch_octet(matrix_slot(line / TILE_COLUMNS), line_start(line) + element);
    }
    mat2x4 x[TILE_ROWS];
    [[unroll]] for (uint row = 0; row < TILE_ROWS; row++) {
        x[row] = scale_activations(row, fetch_activations(row, element), fetch_norm_scales(element));
    }
    [[unroll]] for (uint line = 0; line < LINES; line++) {
        uint slot = matrix_slot(line / TILE_COLUMNS);
        mat2x4 weights = BLOCK_TYPE == 0 ? widen_octet(slot, fetched[line])
                                         : load_gguf_octet(slot, line_start(line), element);
        [[unroll]] for (uint row = 0; row < TILE_ROWS; row++) {
            sums[row * LINES + line] = add_octet_products(sums[row * LINES + line], x[row], weights);
        }
    }
}

void main() {
    if (!find_tile()) {
        return;
    }
    fetch_arguments();
    [[unroll]] for (uint i = 0; i < SUMS; i++) {
        sums[i] = 0;
    }
    const uint step = THREADS * 8;
    uint element = THREAD * 8;
    if (STAGES > 1) {
[[dont_unroll]] for (uint i = 0; i < DEPTH / (step * STAGES); i++) {
        [[unroll]] for (uint stage = 0; stage < STAGES; stage++, element += step) {
            multiply(element);
        }
    }
}
    [[dont_unroll]] for (; element < DEPTH; element += step) {
        multiply(element);
    }

    [[unroll]] for (uint i = 0; i < SUMS; i++) {
        float total = subgroupAdd(sums[i]);
        if (subgroupElect()) {
            partials[gl_SubgroupID * SUMS + i] = total;
        }
    }
    share_squares();
    barrier();
    if (finishes()) {
        vec2 totals = vec2(0);
        uint first = THREAD / TILE_COLUMNS * LINES + THREAD % TILE_COLUMNS;
        for (uint i = 0; i < gl_NumSubgroups; i++) {
            totals += vec2(partials[i * SUMS + first],
                           partials[i * SUMS + first + LINES - TILE_COLUMNS]);
        }
        finish(totals);
    }
}
