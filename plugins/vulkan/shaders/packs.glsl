// Products stage their operands in shared memory in packs of sixteen bytes: eight halves for
// cooperative matrices, or else four numbers.
#ifdef MATRICES
const uint PACK = 8;
layout(constant_id = ID_FRAGMENT) const uint FRAGMENT = 16;
layout(constant_id = ID_SUBGROUPS) const uint SUBGROUPS = 1;
#define LeftFragment coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseA>
#define RightFragment coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseB>
#define SumFragment coopmat<float, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor

uvec4 make_pack(float elements[PACK]) {
    return uvec4(half_pair(elements[0], elements[1]), half_pair(elements[2], elements[3]),
                 half_pair(elements[4], elements[5]), half_pair(elements[6], elements[7]));
}

// From contiguous elements, at an offset that is a multiple of PACK.
uvec4 load_pack(uint slot, uint offset) {
    if (type_of(slot) == F16) {
        return read128(slot, offset / 8);
    }
    vec4 low = uintBitsToFloat(read128(slot, offset / 4));
    vec4 high = uintBitsToFloat(read128(slot, offset / 4 + 1));
    return make_pack(float[](low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w));
}
#else
const uint PACK = 4;

uvec4 make_pack(Number elements[PACK]) {
    return bits_of(Numbers(elements[0], elements[1], elements[2], elements[3]));
}

uvec4 load_pack(uint slot, uint offset) {
    if (type_of(slot) == F32 || type_of(slot) == I32) {
        return read128(slot, offset / 4);
    }
    uvec2 bits = read64(slot, offset / 4);
    if (type_of(slot) == F16) {
        return floatBitsToUint(vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)));
    }
    return uvec4(bits.x << 16, bits.x & 0xffff0000u, bits.y << 16, bits.y & 0xffff0000u);
}

Number add_products(Number sum, Numbers left, Numbers right) {
#ifdef INTEGERS
    return sum + left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
#else
    return fma(left.w, right.w,
               fma(left.z, right.z, fma(left.y, right.y, fma(left.x, right.x, sum))));
#endif
}
#endif
