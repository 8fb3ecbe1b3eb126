// The work of the nodes before attention_decode.comp in a decoding step: rotating the query and the
// new key, and storing that key and the new value in a cache of 16-bit floats. Every workgroup
// works them out for itself in shared memory, so none waits for the one that stores them.
DECLARE_OUTPUT(uint, key_cache, SLOT_KEYS)
DECLARE_OUTPUT(uint, value_cache, SLOT_VALUES)

shared vec4 new_queries[TILE_ROWS * KEY_WIDTH / 4];
shared uvec4 new_key[KEY_WIDTH / 8];
shared uvec4 new_value[VALUE_WIDTH / 8];

float element_of(uint slot, uint head, uint column) {
    return load_real(slot, offset_of(slot, head, column));
}

// The cosines are in the slot `angles`, and the sines in the next.
vec2 rotated_pair(uint slot, uint angles, uint head, uint first) {
    vec2 result;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        uint column = first + i;
        bool turns = column < 2 * own.pairs;
        bool is_second = own.interleaved != 0 ? i == 1 : column >= own.pairs;
        uint distance = own.interleaved != 0 ? 1 : own.pairs;
        uint pair = !turns ? 0 : own.interleaved != 0 ? column / 2 : column % own.pairs;
        float x = element_of(slot, head, column);
        float other = element_of(slot, head, is_second || !turns ? column - uint(turns) * distance
                                                                  : column + distance);
        float cosine = element_of(angles, head, pair);
        float sine = element_of(angles + 1, head, pair);
        result[i] = turns ? x * cosine + other * (is_second ? sine : -sine) : x;
    }
    return result;
}

uint cache_word(uint slot, vec2 pair) {
    return narrow(type_of(slot), from_real(pair.x)).x & 0xffff |
           narrow(type_of(slot), from_real(pair.y)).x << 16;
}

// A barrier must follow.
void stage_new_token(uint head, bool stores) {
    const uint key_words = KEY_WIDTH / 2;
    const uint value_words = VALUE_WIDTH / 2;
    for (uint item = THREAD; item < (TILE_ROWS + 1) * key_words + value_words; item += THREADS) {
        if (item < key_words) {
            uint word =
                cache_word(SLOT_KEYS, rotated_pair(SLOT_NEW_KEY, SLOT_KEY_ANGLES, head, 2 * item));
            new_key[item / 4][item % 4] = word;
            if (stores) {
                key_cache.at[(row_offset(SLOT_KEYS, head) + own.position * own.key_stride) / 2 +
                             item] = word;
            }
        } else if (item < key_words + value_words) {
            uint i = item - key_words;
            uint word = cache_word(SLOT_VALUES, vec2(element_of(SLOT_NEW_VALUE, head, 2 * i),
                                                     element_of(SLOT_NEW_VALUE, head, 2 * i + 1)));
            new_value[i / 4][i % 4] = word;
            if (stores) {
                value_cache
                    .at[(row_offset(SLOT_VALUES, head) + own.position * own.value_stride) / 2 + i] =
                    word;
            }
        } else {
            uint i = item - key_words - value_words;
            vec2 pair = rotated_pair(SLOT_QUERIES, SLOT_QUERY_ANGLES, head + i / key_words,
                                     i % key_words * 2);
            new_queries[i / 2][i % 2 * 2] = pair.x;
            new_queries[i / 2][i % 2 * 2 + 1] = pair.y;
        }
    }
}
