#version 450
// Fused attention through shared memory. The two products run on cooperative matrices with
// MATRICES, and else in registers. In between, a team of threads turns each row of scores into
// weights. Arithmetic bound.
#ifdef MATRICES
#include "matrices.glsl"
#endif
#define OWN vk_attention
#include "common.glsl"
#include "values.glsl"
#include "packs.glsl"
#include "attention_tile.glsl"

layout(constant_id = ID_ALIGNED) const uint ALIGNED = 0;

// Operands are staged a band of BAND columns at a time, with zeros past their edges.
const uint BAND = 32;
const uint PITCH = BAND / PACK + 1;
const uint KEY_BANDS = (KEY_WIDTH + BAND - 1) / BAND;
const uint VALUE_BANDS = (VALUE_WIDTH + BAND - 1) / BAND;
#ifdef MATRICES
const uint RIGHT_BANDS = KEY_BANDS > VALUE_BANDS ? KEY_BANDS : VALUE_BANDS;
#else
const uint RIGHT_BANDS = 1;
#endif
const uint SCORE_PITCH = TILE_KEYS / 4 + 1;
const uint TEAM = THREADS / TILE_ROWS;
const uint SHARE = TILE_KEYS / TEAM;

// `left` holds a band of queries or the weights, so TILE_KEYS equals BAND.
shared uvec4 left[TILE_ROWS * PITCH];
shared uvec4 right[RIGHT_BANDS * TILE_KEYS * PITCH];
shared vec4 scores[TILE_ROWS * SCORE_PITCH];
shared float partials[THREADS];

uint head;
uint first_query;

uvec4 fetch_pack(uint slot, uint line, uint column) {
    uint lines = slot == SLOT_QUERIES ? own.queries : own.keys;
    uint width = slot == SLOT_VALUES ? VALUE_WIDTH : KEY_WIDTH;
    uint stride = slot == SLOT_QUERIES ? own.query_stride
                  : slot == SLOT_KEYS  ? own.key_stride
                                       : own.value_stride;
    uint start = row_offset(slot, head) + line * stride;
    if ((ALIGNED >> slot & 1) != 0) {
        return line < lines && column < width ? load_pack(slot, start + column) : uvec4(0);
    }
    float elements[PACK];
    [[unroll]] for (uint i = 0; i < PACK; i++) {
        bool inside = line < lines && column + i < width;
        elements[i] = inside ? load_real(slot, start + (column + i) * slots[slot].step) : 0;
    }
    return make_pack(elements);
}

void stage_queries(uint band) {
    for (uint item = THREAD; item < TILE_ROWS * (BAND / PACK); item += THREADS) {
        uint line = item / (BAND / PACK);
        uint pack = item % (BAND / PACK);
        left[line * PITCH + pack] =
            fetch_pack(SLOT_QUERIES, first_query + line, band * BAND + pack * PACK);
    }
}

void stage_right(uint slot, uint first_key, uint band) {
    for (uint item = THREAD; item < TILE_KEYS * (BAND / PACK); item += THREADS) {
        uint line = item / (BAND / PACK);
        uint pack = item % (BAND / PACK);
        right[(band % RIGHT_BANDS * TILE_KEYS + line) * PITCH + pack] =
            fetch_pack(slot, first_key + line, band * BAND + pack * PACK);
    }
}

#ifdef MATRICES
#include "attention_khr.glsl"
#else
#include "attention_scalar.glsl"
#endif

// Turns the scores into weights in `left`, and sets each row's factor for the earlier sums.
void weigh(uint first_key, inout float peak, inout float total) {
    uint row = THREAD / TEAM;
    uint first = THREAD % TEAM * SHARE;
    uint query = min(first_query + row, own.queries - 1);
    uint mask_start = row_offset(SLOT_MASK, head);
    float mine[SHARE];
    float highest = peak;
    [[unroll]] for (uint i = 0; i < SHARE; i++) {
        uint key = first_key + first + i;
        float product = scores[row * SCORE_PITCH + first / 4 + i / 4][i % 4];
        mine[i] = key < own.keys ? masked_score(product, mask_start, query, key) : -INFINITY;
        highest = max(highest, mine[i]);
    }
    partials[THREAD] = highest;
    barrier();
    [[unroll]] for (uint i = 0; i < TEAM; i++) {
        highest = max(highest, partials[row * TEAM + i]);
    }
    float factor = exp(peak - highest);
    peak = highest;
    total *= factor;
    [[unroll]] for (uint pack = 0; pack < SHARE / PACK; pack++) {
        float weights[PACK];
        [[unroll]] for (uint i = 0; i < PACK; i++) {
            weights[i] = exp(mine[pack * PACK + i] - peak);
            total += weights[i];
        }
        left[row * PITCH + first / PACK + pack] = make_pack(weights);
    }
    if (first == 0) {
        set_factor(row, factor);
    }
}

// Stores the band of sums that is in `scores`.
void store_band(uint band) {
    for (uint item = THREAD; item < TILE_ROWS * BAND; item += THREADS) {
        uint row = item / BAND;
        uint within = item % BAND;
        uint column = band * BAND + within;
        float total = 0;
        [[unroll]] for (uint i = 0; i < TEAM; i++) {
            total += partials[row * TEAM + i];
        }
        if (first_query + row < own.queries && column < VALUE_WIDTH) {
            float sum = scores[row * SCORE_PITCH + within / 4][within % 4];
            uint offset =
                offset_of(SLOT_OUTPUT, head, column) + (first_query + row) * own.output_stride;
            store(offset, from_real(total == 0 ? 0 : sum / total));
        }
    }
}

void main() {
    if (group_number() >= space.groups) {
        return;
    }
    head = head_number();
    first_query = first_query_of_group();
    begin();
    float peak = LOWEST;
    float total = 0;
    uint end = keys_seen_before(first_query + TILE_ROWS);
    [[dont_unroll]] for (uint first_key = 0; first_key < end; first_key += TILE_KEYS) {
        score(first_key);
        barrier();
        weigh(first_key, peak, total);
        accumulate(first_key);
    }
    partials[THREAD] = total;
    [[dont_unroll]] for (uint band = 0; band < VALUE_BANDS; band++) {
        spill(band);
        barrier();
        store_band(band);
        barrier();
    }
}
