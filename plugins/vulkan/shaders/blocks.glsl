// Block-quantised weights, in GGUF's layouts or in the planes that lower/packing.c describes. Their
// slot holds bytes. A group is 32 weights, and a quad is four.
layout(constant_id = ID_BLOCK_TYPE) const uint BLOCK_TYPE = 0;
layout(constant_id = ID_BLOCKS_PACKED) const bool BLOCKS_PACKED = false;

// The permanent numbers of tensoryard/types.h.
const uint Q4_0 = 32, Q5_0 = 33, Q5_1 = 34, Q8_0 = 35, Q4_K = 36, Q5_K = 37, Q6_K = 38;

const bool HAS_FIFTH_BITS = BLOCK_TYPE == Q5_0 || BLOCK_TYPE == Q5_1 || BLOCK_TYPE == Q5_K;
const bool HAS_FACTORS = BLOCK_TYPE == Q4_K || BLOCK_TYPE == Q5_K;
// What the types with no minimum subtract from each code.
const float CODE_BIAS = BLOCK_TYPE == Q4_0 ? 8.0 : BLOCK_TYPE == Q5_0 ? 16.0 : 32.0;
const uint EACH_BYTE = 0x01010101;

// A weight is scale * code - minimum. Codes are the bytes of a word, and only Q8_0's are signed.
vec4 weights_of(uint codes, vec2 scale_and_minimum) {
    uint unsigned_codes = BLOCK_TYPE == Q8_0 ? codes ^ 0x80808080u : codes;
    // Putting each code in the mantissa of 2^23 is quicker than converting it.
    uvec4 bits = uvec4(unsigned_codes) >> uvec4(0, 8, 16, 24) & 255 | 0x4b000000u;
    precise vec4 values = uintBitsToFloat(bits) - (BLOCK_TYPE == Q8_0 ? 8388736.0 : 8388608.0);
    return values * scale_and_minimum.x - scale_and_minimum.y;
}

vec2 with_bias(float scale) {
    return vec2(scale, BLOCK_TYPE == Q8_0 ? 0 : scale * CODE_BIAS);
}

// ---- GGUF's layouts, whose blocks are aligned only to two bytes ----

float half_at(uint slot, uint byte) {
    return unpackHalf2x16(read16(slot, byte / 2)).x;
}

uint word_at(uint slot, uint byte) {
    return read16(slot, byte / 2) | read16(slot, byte / 2 + 1) << 16;
}

vec4 small_block_quad(uint slot, uint line, uint element) {
    const uint bytes = BLOCK_TYPE == Q4_0   ? 18
                       : BLOCK_TYPE == Q5_0 ? 22
                       : BLOCK_TYPE == Q5_1 ? 24
                                            : 34;
    uint block = line + element / 32 * bytes;
    uint within = element % 32;
    vec2 terms = with_bias(half_at(slot, block));
    if (BLOCK_TYPE == Q8_0) {
        return weights_of(word_at(slot, block + 2 + within), terms);
    }
    uint codes = word_at(slot, block + bytes - 16 + within % 16) >> within / 16 * 4;
    codes &= 15 * EACH_BYTE;
    if (HAS_FIFTH_BITS) {
        uint bits = read8(slot, block + bytes - 20 + within / 8) >> within % 8 & 15;
        codes |= (bits * 0x00204081 & EACH_BYTE) << 4; // the product puts bit i in byte i
    }
    return weights_of(codes, BLOCK_TYPE == Q5_1 ? vec2(terms.x, -half_at(slot, block + 2)) : terms);
}

vec4 factored_block_quad(uint slot, uint line, uint element) {
    const uint bytes = HAS_FIFTH_BITS ? 176 : 144;
    uint block = line + element / 256 * bytes;
    uint group = element / 32 % 8;
    uint within = element % 32;
    uint first = block + 4 + group % 4;
    uvec2 early = uvec2(read8(slot, first), read8(slot, first + 4));
    uvec2 late = uvec2(read8(slot, first + 8)) >> uvec2(0, 4) & 15 | early >> 6 << 4;
    uint codes = word_at(slot, block + bytes - 128 + group / 2 * 32 + within) >> group % 2 * 4;
    codes &= 15 * EACH_BYTE;
    if (HAS_FIFTH_BITS) {
        codes |= (word_at(slot, block + 16 + within) >> group & EACH_BYTE) << 4;
    }
    return weights_of(codes,
                      unpackHalf2x16(word_at(slot, block)) * vec2(group < 4 ? early & 63 : late));
}

vec4 six_bit_block_quad(uint slot, uint line, uint element) {
    uint block = line + element / 256 * 210;
    uint side = element / 128 % 2;
    uint quarter = element / 32 % 4;
    uint low = word_at(slot, block + side * 64 + element % 64) >> quarter / 2 * 4;
    uint high = word_at(slot, block + 128 + side * 32 + element % 32) >> quarter * 2;
    int factor = bitfieldExtract(int(read8(slot, block + 192 + element / 16 % 16)), 0, 8);
    return weights_of(low & 15 * EACH_BYTE | (high & 3 * EACH_BYTE) << 4,
                      with_bias(half_at(slot, block + 208) * factor));
}

// The quad from `element` on, of the line of blocks that starts at the byte `line`.
vec4 load_gguf_quad(uint slot, uint line, uint element) {
    return BLOCK_TYPE == Q6_K ? six_bit_block_quad(slot, line, element)
           : HAS_FACTORS      ? factored_block_quad(slot, line, element)
                              : small_block_quad(slot, line, element);
}

mat2x4 load_gguf_octet(uint slot, uint line, uint element) {
    return mat2x4(load_gguf_quad(slot, line, element), load_gguf_quad(slot, line, element + 4));
}

// ---- Planes ----

// All that is stored of a group, as it was loaded, so that decoding can wait.
struct Group {
    uvec4 low;
    uvec4 high;
    uvec4 scales;
};

// The place of a column's group in the planes, where each column has `groups`.
uint group_place(uint column, uint group, uint groups) {
    return (column / STRIP * groups + group) * STRIP + column % STRIP;
}

// The scales of a group, and the high bits of all but Q8_0.
void load_group_extras(uint slot, uint place, uint count, inout Group group) {
    uint block = place / (8 * STRIP) * STRIP + place % STRIP;
    uint words = count * (BLOCK_TYPE == Q8_0 ? 8 : BLOCK_TYPE == Q6_K ? 6 : HAS_FIFTH_BITS ? 5 : 4);
    if (HAS_FIFTH_BITS) {
        group.high.x = read32(slot, count * 4 + place);
    } else if (BLOCK_TYPE == Q6_K) {
        group.high.xy = read64(slot, count * 2 + place);
        group.scales.y = read16(slot, words * 2 + count + block);
    }
    if (HAS_FACTORS) {
        group.scales = read128(slot, words / 4 + block);
    } else if (BLOCK_TYPE == Q5_1) {
        group.scales.x = read32(slot, words + place);
    } else {
        group.scales.x = read16(slot, words * 2 + place);
    }
}

// Each plane has `count` groups.
Group load_group(uint slot, uint place, uint count) {
    Group group = Group(read128(slot, place), uvec4(0), uvec4(0));
    if (BLOCK_TYPE == Q8_0) {
        group.high = read128(slot, count + place);
    }
    load_group_extras(slot, place, count, group);
    return group;
}

// `low` is the word that holds the quad's nibbles.
uint join_codes(uint low, uvec4 high, uint quad) {
    uint codes = low >> quad % 2 * 4 & 15 * EACH_BYTE;
    if (HAS_FIFTH_BITS) {
        codes |= (high.x >> quad & EACH_BYTE) << 4;
    } else if (BLOCK_TYPE == Q6_K) {
        codes |= ((quad < 4 ? high.x : high.y) >> quad % 4 * 2 & 3 * EACH_BYTE) << 4;
    }
    return codes;
}

uint group_codes(Group group, uint quad) {
    return BLOCK_TYPE == Q8_0 ? (quad < 4 ? group.low : group.high)[quad % 4]
                              : join_codes(group.low[quad / 2], group.high, quad);
}

// The scale and the minimum of the group of this number. Only in Q6_K do its two sides differ.
vec2 group_terms(Group group, uint number, uint side) {
    uvec4 scales = group.scales;
    if (HAS_FACTORS) {
        uint byte = ((number & 4) == 0 ? scales.y : scales.z) >> number % 4 * 8;
        uint minimum = byte >> 6 & 3 | (scales.w >> number % 8 * 4 & 15) << 2;
        return unpackHalf2x16(scales.x) * vec2(byte & 63, minimum);
    }
    if (BLOCK_TYPE == Q6_K) {
        int factor = bitfieldExtract(int(scales.x), int(side) * 8, 8);
        return with_bias(unpackHalf2x16(scales.y).x * factor);
    }
    vec2 halves = unpackHalf2x16(scales.x);
    return BLOCK_TYPE == Q5_1 ? vec2(halves.x, -halves.y) : with_bias(halves.x);
}

// The eight weights from `element` on, in a column of `length`.
mat2x4 load_packed_octet(uint slot, uint column, uint element, uint length) {
    uint place = group_place(column, element / 32, length / 32);
    uint pair = element / 8 % 4;
    Group group = Group(uvec4(0), uvec4(0), uvec4(0));
    load_group_extras(slot, place, space.packed_groups, group);
    uvec2 codes;
    if (BLOCK_TYPE == Q8_0) {
        codes = read64(slot, (pair / 2 * space.packed_groups + place) * 2 + pair % 2);
    } else {
        uint low = read32(slot, place * 4 + pair);
        codes = uvec2(join_codes(low, group.high, 2 * pair),
                      join_codes(low, group.high, 2 * pair + 1));
    }
    vec2 terms = group_terms(group, element / 32, pair / 2);
    return mat2x4(weights_of(codes.x, terms), weights_of(codes.y, terms));
}
