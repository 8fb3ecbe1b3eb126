// Loading, storing and converting elements. A value is a uvec2: an f32 in x, an integer or bool
// extended to 64 bits, or a complex number. Types are constants, so only one branch of each
// function survives specialisation.

layout(constant_id = ID_PACKS_TO_EVEN) const bool PACKS_TO_EVEN = false;

#define real_of(value) uintBitsToFloat((value).x)
#define from_real(real) uvec2(floatBitsToUint(real), 0)
#define integer_of(value) packInt2x32(ivec2(value))
#define from_integer(integer) uvec2(unpackInt2x32(integer))
#define is_float(type) ((type) <= BF16)
// By the bits, which no fast-math rule folds away.
#define is_nan(real) ((floatBitsToUint(real) & 0x7fffffffu) > 0x7f800000u)

// What a product sums: floats, or with INTEGERS 32-bit integers.
#ifdef INTEGERS
#define Number int
#define Numbers ivec4
#define numbers_of(bits) ivec4(bits)
#define bits_of(numbers) uvec4(numbers)
#define from_number(number) uvec2(number, (number) >> 31)
#define load_number(slot, offset) int(load(slot, offset).x)
#else
#define Number float
#define Numbers vec4
#define numbers_of(bits) uintBitsToFloat(bits)
#define bits_of(numbers) floatBitsToUint(numbers)
#define from_number(number) from_real(number)
#define load_number(slot, offset) load_real(slot, offset)
#endif

struct Lanes {
    uvec2 at[MAX_LANES];
};

uint size_of(uint type) {
    const uint one = 1 << I8 | 1 << U8 | 1 << BOOL;
    const uint two = 1 << F16 | 1 << BF16 | 1 << I16 | 1 << U16;
    const uint four = 1 << F32 | 1 << I32 | 1 << U32;
    uint bit = 1u << type;
    return (bit & one) != 0 ? 1 : (bit & two) != 0 ? 2 : (bit & four) != 0 ? 4 : 8;
}

uint rounded_half_bits(float real) {
    uint bits = floatBitsToUint(real);
    uint magnitude = bits & 0x7fffffffu;
    uint normal = (magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13) & 1)) >> 13;
    uint subnormal = uint(roundEven(min(abs(real), 1.0) * 16777216.0));
    uint rounded = magnitude < 0x38800000u ? subnormal : min(normal, 0x7c00u);
    return (magnitude > 0x7f800000u ? 0x7e00u : rounded) | ((bits >> 16) & 0x8000u);
}

// packHalf2x16 truncates on some devices.
uint half_bits(float real) {
    return PACKS_TO_EVEN ? packHalf2x16(vec2(real, 0)) : rounded_half_bits(real);
}

uint half_pair(float low, float high) {
    return PACKS_TO_EVEN ? packHalf2x16(vec2(low, high)) : half_bits(low) | half_bits(high) << 16;
}

// From an element's bits, above which there may be others.
uvec2 widen(uint type, uvec2 bits) {
    if (is_float(type)) {
        return type == F16 ? from_real(unpackHalf2x16(bits.x).x)
                           : uvec2(bits.x << (type == BF16 ? 16 : 0), 0);
    }
    uint size = size_of(type);
    if (size == 8) {
        return bits;
    }
    uint spare = 32 - size * 8;
    int extended = int(bits.x << spare) >> spare;
    return type <= I32 ? uvec2(extended, extended >> 31) : uvec2(bits.x << spare >> spare, 0);
}

// To an element's bits, above which there may be others.
uvec2 narrow(uint type, uvec2 value) {
    if (type == F16) {
        return uvec2(half_bits(real_of(value)), 0);
    }
    if (type == BF16) {
        uint rounded = (value.x + 0x7fffu + ((value.x >> 16) & 1)) >> 16;
        return uvec2(is_nan(real_of(value)) ? 0x7fc0u : rounded, 0);
    }
    return value;
}

uvec2 load(uint slot, uint offset) {
    uint type = type_of(slot);
    uint size = size_of(type);
    uvec2 bits = uvec2(0);
    if (type == TYPE_POSITION) {
        uint carry;
        bits.x = uaddCarry(offset, slots[slot].bias_low, carry);
        bits.y = slots[slot].bias_high + carry;
    } else if (size == 1) {
        bits.x = read8(slot, offset);
    } else if (size == 2) {
        bits.x = read16(slot, offset);
    } else if (size == 4) {
        bits.x = read32(slot, offset);
    } else {
        bits = read64(slot, offset);
    }
    return widen(type, bits);
}

// For a slot of a float type.
float load_real(uint slot, uint offset) {
    uint type = type_of(slot);
    if (type == F32) {
        return uintBitsToFloat(read32(slot, offset));
    }
    uint bits = read16(slot, offset);
    return type == F16 ? unpackHalf2x16(bits).x : uintBitsToFloat(bits << 16);
}

void store(uint offset, uvec2 value) {
    uint size = size_of(type_of(SLOT_OUTPUT));
    uvec2 bits = narrow(type_of(SLOT_OUTPUT), value);
    if (size == 1) {
        output8.at[offset] = uint8_t(bits.x);
    } else if (size == 2) {
        output16.at[offset] = uint16_t(bits.x);
    } else if (size == 4) {
        output32.at[offset] = bits.x;
    } else {
        output64.at[offset] = bits;
    }
}

// LANES is 1, 4 or 8, and is 8 only where no element is wider than four bytes.
Lanes load_lanes(uint slot, uint offset) {
    Lanes lanes;
    if (LANES == 1 || access_of(slot) != ACCESS_VECTOR) {
        [[unroll]] for (uint lane = 0; lane < LANES; lane++) {
            lanes.at[lane] = load(slot, offset + column_offset(slot, lane));
        }
        return lanes;
    }
    uint size = size_of(type_of(slot));
    uvec4 low = uvec4(0);
    uvec4 high = uvec4(0);
    if (size * LANES == 4) {
        low.x = read32(slot, offset / 4);
    } else if (size * LANES == 8) {
        low.xy = read64(slot, offset / LANES);
    } else {
        low = read128(slot, offset / (16 / size));
        if (size * LANES == 32) {
            high = read128(slot, offset / (16 / size) + 1);
        }
    }
    [[unroll]] for (uint lane = 0; lane < LANES; lane++) {
        uint word = lane * size / 4;
        uvec4 words = word < 4 ? low : high;
        uvec2 bits = uvec2(words[word % 4] >> (lane * size % 4 * 8), words[(word + 1) % 4]);
        lanes.at[lane] = widen(type_of(slot), bits);
    }
    return lanes;
}

void store_lanes(uint offset, Lanes lanes) {
    if (LANES == 1 || access_of(SLOT_OUTPUT) != ACCESS_VECTOR) {
        [[unroll]] for (uint lane = 0; lane < LANES; lane++) {
            store(offset + column_offset(SLOT_OUTPUT, lane), lanes.at[lane]);
        }
        return;
    }
    uint type = type_of(SLOT_OUTPUT);
    uint size = size_of(type);
    uint words[8] = uint[](0, 0, 0, 0, 0, 0, 0, 0);
    if (type == F16) {
        [[unroll]] for (uint pair = 0; pair < LANES / 2; pair++) {
            words[pair] = half_pair(real_of(lanes.at[2 * pair]), real_of(lanes.at[2 * pair + 1]));
        }
    } else {
        [[unroll]] for (uint lane = 0; lane < LANES; lane++) {
            uvec2 bits = narrow(type, lanes.at[lane]);
            uint mask = size >= 4 ? ~0u : (1u << size * 8) - 1;
            words[lane * size / 4 % 8] |= (bits.x & mask) << (lane * size % 4 * 8);
            words[(lane * 2 + 1) % 8] |= size == 8 ? bits.y : 0;
        }
    }
    if (size * LANES == 4) {
        output32.at[offset / 4] = words[0];
    } else if (size * LANES == 8) {
        output64.at[offset / LANES] = uvec2(words[0], words[1]);
    } else {
        uint vector = offset / (16 / size);
        output128.at[vector] = uvec4(words[0], words[1], words[2], words[3]);
        if (size * LANES == 32) {
            output128.at[vector + 1] = uvec4(words[4], words[5], words[6], words[7]);
        }
    }
}

float larger(float left, float right) {
    return is_nan(left) || left > right && !is_nan(right) ? left : right;
}

float smaller(float left, float right) {
    return is_nan(left) || left < right && !is_nan(right) ? left : right;
}

bool integer_less(uint type, uvec2 left, uvec2 right) {
    return type == U64 ? packUint2x32(left) < packUint2x32(right)
                       : integer_of(left) < integer_of(right);
}

// A total order, in which NaN is largest.
bool ranks_below(uint type, uvec2 left, uvec2 right) {
    if (is_float(type)) {
        return !is_nan(real_of(left)) && (is_nan(real_of(right)) || real_of(left) < real_of(right));
    }
    return integer_less(type, left, right);
}

// The value that `combine` leaves its other argument unchanged with.
uvec2 identity(uint kind, uint type) {
    if (kind != COMBINE_MAX && kind != COMBINE_MIN) {
        uint one = is_float(type) ? floatBitsToUint(1.0) : 1;
        return uvec2(kind == COMBINE_PRODUCT ? one : 0, 0);
    }
    if (is_float(type)) {
        return from_real(kind == COMBINE_MAX ? -INFINITY : INFINITY);
    }
    uint bits = type == BOOL ? 1 : size_of(type) * 8 - (type <= I64 ? 1 : 0);
    uvec2 highest = unpackUint2x32(~0ul >> (64 - bits));
    return kind == COMBINE_MIN ? highest : type <= I64 ? ~highest : uvec2(0);
}

uvec2 combine(uint kind, uint type, uvec2 left, uvec2 right) {
    if (kind == COMBINE_REPLACE) {
        return right;
    }
    if (is_float(type)) {
        float x = real_of(left);
        float y = real_of(right);
        return from_real(kind == COMBINE_MAX       ? larger(x, y)
                         : kind == COMBINE_MIN     ? smaller(x, y)
                         : kind == COMBINE_PRODUCT ? x * y
                                                   : x + y);
    }
    if (kind == COMBINE_MAX || kind == COMBINE_MIN) {
        return integer_less(type, left, right) == (kind == COMBINE_MAX) ? right : left;
    }
    if (kind == COMBINE_PRODUCT) {
        return from_integer(integer_of(left) * integer_of(right));
    }
    return type == BOOL ? left | right : from_integer(integer_of(left) + integer_of(right));
}
