// How product.comp fetches block-quantised weights. Packed ones come a whole group to a thread, and
// stay as they were loaded until they are staged, so that the products need not wait for them.
#include "blocks.glsl"

const uint TILE_GROUPS = TILE_COLUMNS * TILE_DEPTH / 32;
const uint GROUP_FETCHES = (TILE_GROUPS + THREADS - 1) / THREADS;
Group b_groups[GROUP_FETCHES];

uvec4 pack_of(mat2x4 weights, uint quad) {
#ifdef MATRICES
    return uvec4(half_pair(weights[0].x, weights[0].y), half_pair(weights[0].z, weights[0].w),
                 half_pair(weights[1].x, weights[1].y), half_pair(weights[1].z, weights[1].w));
#else
    return floatBitsToUint(weights[quad]);
#endif
}

uvec4 fetch_gguf_pack(uint line, uint depth) {
#ifdef MATRICES
    return pack_of(load_gguf_octet(1, line, depth), 0);
#else
    return floatBitsToUint(load_gguf_quad(1, line, depth));
#endif
}

// Groups past the edges repeat the last one. The depth's meet zeros in the other operand.
void fetch_groups(uint first_column, uint depth) {
    [[unroll]] for (uint i = 0; i < GROUP_FETCHES; i++) {
        uint item = i * THREADS + THREAD;
        uint column = min(first_column + item % TILE_COLUMNS, space.columns - 1);
        uint number = min(depth / 32 + item / TILE_COLUMNS, own.depth / 32 - 1);
        if (TILE_GROUPS % THREADS == 0 || item < TILE_GROUPS) {
            b_groups[i] = load_group(1, group_place(column, number, own.depth / 32), space.packed_groups);
        }
    }
}

void stage_groups(uint stage, uint depth) {
    [[unroll]] for (uint i = 0; i < GROUP_FETCHES; i++) {
        uint item = i * THREADS + THREAD;
        uint within = item / TILE_COLUMNS;
        uint start = stage + (TILE_ROWS + item % TILE_COLUMNS) * PITCH + within * (32 / PACK);
        [[unroll]] for (uint pair = 0; pair < 4; pair++) {
            vec2 terms = group_terms(b_groups[i], depth / 32 + within, pair / 2);
            mat2x4 weights = mat2x4(weights_of(group_codes(b_groups[i], 2 * pair), terms),
                                    weights_of(group_codes(b_groups[i], 2 * pair + 1), terms));
            [[unroll]] for (uint quad = 0; quad < 8 / PACK; quad++) {
                if (TILE_GROUPS % THREADS == 0 || item < TILE_GROUPS) {
                    staged[start + pair * (8 / PACK) + quad] = pack_of(weights, quad);
                }
            }
        }
    }
}
