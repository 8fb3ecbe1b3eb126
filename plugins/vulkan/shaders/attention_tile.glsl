// What the attention shaders share. A workgroup owns TILE_ROWS queries of one head, and visits the
// keys TILE_KEYS at a time, with a running maximum and sum, so that no score matrix is stored.
layout(constant_id = ID_TILE_ROWS) const uint TILE_ROWS = 64;
layout(constant_id = ID_TILE_COLUMNS) const uint TILE_KEYS = 32;
layout(constant_id = ID_KEY_WIDTH) const uint KEY_WIDTH = 64;
layout(constant_id = ID_VALUE_WIDTH) const uint VALUE_WIDTH = 64;
layout(constant_id = ID_MASK) const uint MASK = MASK_NONE;
layout(constant_id = ID_CAUSAL) const bool CAUSAL = false;

const uint SLOT_QUERIES = 0, SLOT_KEYS = 1, SLOT_VALUES = 2, SLOT_MASK = 3;

uint head_number() {
    return group_number() / divide_up(own.queries, TILE_ROWS);
}

uint first_query_of_group() {
    return group_number() % divide_up(own.queries, TILE_ROWS) * TILE_ROWS;
}

// One past the last key that any earlier query sees.
uint keys_seen_before(uint query) {
    return CAUSAL ? uint(clamp(int(query) + own.causal_offset, 0, int(own.keys))) : own.keys;
}

// The query and the key are in range.
float masked_score(float product, uint mask_start, uint query, uint key) {
    float score = product * own.scale;
    if (MASK != MASK_NONE) {
        uint line = MASK == MASK_FULL ? query * own.mask_stride : 0;
        score += load_real(SLOT_MASK, mask_start + line + column_offset(SLOT_MASK, key));
    }
    return CAUSAL && int(key) > int(query) + own.causal_offset ? -INFINITY : score;
}
