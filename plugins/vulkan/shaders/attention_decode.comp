#version 450
// Attention for few queries. A workgroup owns one query of TILE_ROWS heads that share their keys,
// and one part of those keys. A team of neighbouring threads takes a key at a time, and keeps a
// running softmax of its own; the teams are merged at the end. With several parts, the results go
// to scratch for attention_merge.comp. With STORES, it also takes in a new token. Memory bound.
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#define OWN vk_attention
#include "common.glsl"
#include "values.glsl"
#include "octets.glsl"
#include "attention_tile.glsl"

layout(constant_id = ID_TEAM) const uint TEAM = 4;
layout(constant_id = ID_SPLITS_KEYS) const bool SPLITS_KEYS = false;
const uint TEAMS = THREADS / TEAM;
const uint STAGES = TILE_KEYS / TEAMS;
const uint KEY_OCTETS = (KEY_WIDTH / 8 + TEAM - 1) / TEAM;
const uint VALUE_OCTETS = (VALUE_WIDTH / 8 + TEAM - 1) / TEAM;

#ifdef STORES
#include "attention_store.glsl"
#endif

shared vec4 team_sums[TEAMS * VALUE_WIDTH / 4];
shared vec2 team_figures[TEAMS];

uint first_head;
uint query;
mat2x4 queries[TILE_ROWS * KEY_OCTETS];
mat2x4 sums[TILE_ROWS * VALUE_OCTETS];
Octet keys[STAGES * KEY_OCTETS];
Octet values[STAGES * VALUE_OCTETS];
float peaks[TILE_ROWS];
float totals[TILE_ROWS];

uint owned_column(uint octet) {
    return (octet * TEAM + THREAD % TEAM) * 8;
}

mat2x4 query_octet(uint row, uint column) {
#ifdef STORES
    uint vector = (row * KEY_WIDTH + column) / 4;
    return mat2x4(new_queries[vector], new_queries[vector + 1]);
#else
    return load_octet(SLOT_QUERIES, row_offset(SLOT_QUERIES, first_head + row) +
                                        query * own.query_stride + column);
#endif
}

void load_queries() {
    [[unroll]] for (uint i = 0; i < TILE_ROWS * KEY_OCTETS; i++) {
        uint column = owned_column(i % KEY_OCTETS);
        bool inside = KEY_WIDTH % (8 * TEAM) == 0 || column < KEY_WIDTH;
        queries[i] = inside ? query_octet(i / KEY_OCTETS, column) : mat2x4(0);
    }
}

void clear_sums() {
    [[unroll]] for (uint row = 0; row < TILE_ROWS; row++) {
        [[unroll]] for (uint i = 0; i < VALUE_OCTETS; i++) {
            sums[row * VALUE_OCTETS + i] = mat2x4(0);
        }
        peaks[row] = LOWEST;
        totals[row] = 0;
    }
}

// Keys past the end repeat the last one, with no weight. So do columns past the width.
uint key_of(uint first_key, uint stage, uint end) {
    return min(first_key + stage * TEAMS, end - 1);
}

void fetch(uint first_key, uint end) {
    [[unroll]] for (uint stage = 0; stage < STAGES; stage++) {
        uint key = key_of(first_key, stage, end);
#ifdef STORES
        if (key == own.position) {
            continue;
        }
#endif
        uint key_start = row_offset(SLOT_KEYS, first_head) + key * own.key_stride;
        uint value_start = row_offset(SLOT_VALUES, first_head) + key * own.value_stride;
        [[unroll]] for (uint i = 0; i < KEY_OCTETS; i++) {
            keys[stage * KEY_OCTETS + i] =
                fetch_octet(SLOT_KEYS, key_start + min(owned_column(i), KEY_WIDTH - 8));
        }
        [[unroll]] for (uint i = 0; i < VALUE_OCTETS; i++) {
            values[stage * VALUE_OCTETS + i] =
                fetch_octet(SLOT_VALUES, value_start + min(owned_column(i), VALUE_WIDTH - 8));
        }
    }
}

void visit(uint first_key, uint end) {
#ifdef STORES
    [[unroll]] for (uint stage = 0; stage < STAGES; stage++) {
        if (key_of(first_key, stage, end) == own.position) {
            [[unroll]] for (uint i = 0; i < KEY_OCTETS; i++) {
                keys[stage * KEY_OCTETS + i].low = new_key[min(owned_column(i), KEY_WIDTH - 8) / 8];
            }
            [[unroll]] for (uint i = 0; i < VALUE_OCTETS; i++) {
                values[stage * VALUE_OCTETS + i].low =
                    new_value[min(owned_column(i), VALUE_WIDTH - 8) / 8];
            }
        }
    }
#endif
    [[unroll]] for (uint row = 0; row < TILE_ROWS; row++) {
        uint mask_start = row_offset(SLOT_MASK, first_head + row);
        float scores[STAGES];
        float highest = peaks[row];
        [[unroll]] for (uint stage = 0; stage < STAGES; stage++) {
            float product = 0;
            [[unroll]] for (uint i = 0; i < KEY_OCTETS; i++) {
                product = add_octet_products(product, queries[row * KEY_OCTETS + i],
                                             widen_octet(SLOT_KEYS, keys[stage * KEY_OCTETS + i]));
            }
            [[unroll]] for (uint distance = 1; distance < TEAM; distance *= 2) {
                product += subgroupShuffleXor(product, distance);
            }
            uint key = first_key + stage * TEAMS;
            scores[stage] = key < end ? masked_score(product, mask_start, query, key) : -INFINITY;
            highest = max(highest, scores[stage]);
        }
        float factor = exp(peaks[row] - highest);
        peaks[row] = highest;
        totals[row] *= factor;
        [[unroll]] for (uint i = 0; i < VALUE_OCTETS; i++) {
            sums[row * VALUE_OCTETS + i] *= factor;
        }
        [[unroll]] for (uint stage = 0; stage < STAGES; stage++) {
            float weight = exp(scores[stage] - highest);
            totals[row] += weight;
            [[unroll]] for (uint i = 0; i < VALUE_OCTETS; i++) {
                sums[row * VALUE_OCTETS + i] +=
                    weight * widen_octet(SLOT_VALUES, values[stage * VALUE_OCTETS + i]);
            }
        }
    }
}

void merge_teams(uint row, uint part) {
    uint team = THREAD / TEAM;
    [[unroll]] for (uint i = 0; i < VALUE_OCTETS; i++) {
        if (owned_column(i) < VALUE_WIDTH) {
            uint vector = (team * VALUE_WIDTH + owned_column(i)) / 4;
            team_sums[vector] = sums[row * VALUE_OCTETS + i][0];
            team_sums[vector + 1] = sums[row * VALUE_OCTETS + i][1];
        }
    }
    if (THREAD % TEAM == 0) {
        team_figures[team] = vec2(peaks[row], totals[row]);
    }
    barrier();
    for (uint column = THREAD; column < VALUE_WIDTH; column += THREADS) {
        float peak = LOWEST;
        [[unroll]] for (uint i = 0; i < TEAMS; i++) {
            peak = max(peak, team_figures[i].x);
        }
        float total = 0;
        float sum = 0;
        [[unroll]] for (uint i = 0; i < TEAMS; i++) {
            float factor = exp(team_figures[i].x - peak);
            total += factor * team_figures[i].y;
            sum += factor * team_sums[(i * VALUE_WIDTH + column) / 4][column % 4];
        }
        uint head = first_head + row;
        // No continue here: older validation layers misjudge one under a specialisation constant.
        if (!SPLITS_KEYS) {
            store(offset_of(SLOT_OUTPUT, head, column) + query * own.output_stride,
                  from_real(total == 0 ? 0 : sum / total));
        } else {
            uint start = slots[SLOT_OUTPUT].offset +
                         ((head * own.queries + query) * own.parts + part) * (VALUE_WIDTH + 2);
            output32.at[start + column] = floatBitsToUint(sum);
            if (column < 2) {
                output32.at[start + VALUE_WIDTH + column] =
                    floatBitsToUint(column == 0 ? peak : total);
            }
        }
    }
}

void main() {
    if (group_number() >= space.groups) {
        return;
    }
    uint parts = SPLITS_KEYS ? own.parts : 1;
    uint part = group_number() % parts;
    query = group_number() / parts % own.queries;
    first_head = group_number() / parts / own.queries * TILE_ROWS;
    uint end = keys_seen_before(query + 1);
    uint key = part * TILE_KEYS;
    if (key < end) {
        fetch(key + THREAD / TEAM, end);
    }
#ifdef STORES
    stage_new_token(first_head, part == 0 && first_head % own.sharing == 0);
    barrier();
#endif
    load_queries();
    clear_sums();
    [[dont_unroll]] while (key < end) {
        visit(key + THREAD / TEAM, end);
        key += parts * TILE_KEYS;
        if (key < end) {
            fetch(key + THREAD / TEAM, end);
        }
    }
    [[unroll]] for (uint row = 0; row < TILE_ROWS; row++) {
        if (row > 0) {
            barrier();
        }
        merge_teams(row, part);
    }
}
