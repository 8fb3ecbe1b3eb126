// Eight adjacent floats of any type, from an offset that is a multiple of eight.

// As they were loaded, so that converting can wait.
struct Octet {
    uvec4 low;
    uvec4 high; // only of f32
};

Octet fetch_octet(uint slot, uint offset) {
    return type_of(slot) == F32
               ? Octet(read128(slot, offset / 4), read128(slot, offset / 4 + 1))
               : Octet(read128(slot, offset / 8), uvec4(0));
}

vec4 widen_quad(uint type, uvec2 bits) {
    return type == F16 ? vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y))
                       : uintBitsToFloat(bits.xxyy << uvec4(16, 0, 16, 0) & 0xffff0000u);
}

mat2x4 widen_octet(uint slot, Octet octet) {
    uint type = type_of(slot);
    return type == F32 ? mat2x4(uintBitsToFloat(octet.low), uintBitsToFloat(octet.high))
                       : mat2x4(widen_quad(type, octet.low.xy), widen_quad(type, octet.low.zw));
}

mat2x4 load_octet(uint slot, uint offset) {
    return widen_octet(slot, fetch_octet(slot, offset));
}

float add_octet_products(float sum, mat2x4 left, mat2x4 right) {
    [[unroll]] for (uint i = 0; i < 8; i++) {
        sum = fma(left[i / 4][i % 4], right[i / 4][i % 4], sum);
    }
    return sum;
}
