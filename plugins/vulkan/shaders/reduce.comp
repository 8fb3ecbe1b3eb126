#version 450
// Reductions over any axes, and the position of a maximum or minimum. A team of threads shares an
// output, or a part of one, and is laid out so that adjacent threads follow the input's memory.
// Memory bound.
#define OWN vk_reduce
#include "common.glsl"
#include "values.glsl"

layout(constant_id = ID_COMBINE) const uint KIND = COMBINE_SUM;
layout(constant_id = ID_REDUCED_RANK) const uint REDUCED_RANK = 1;
layout(constant_id = ID_FINDS) const uint FINDS = FIND_VALUE;
layout(constant_id = ID_HAS_CANDIDATES) const bool HAS_CANDIDATES = false;

const uint NOWHERE = ~0u;

// A value, and its position if that is wanted.
shared uvec3 partials[THREADS];

uint reduced_offset(uint index) {
    uint offset = 0;
    [[unroll]] for (uint axis = 0; axis < REDUCED_RANK; axis++) {
        uint extent = own.extents[axis / 4][axis % 4];
        offset +=
            (axis + 1 == REDUCED_RANK ? index : index % extent) * own.strides[axis / 4][axis % 4];
        index /= extent;
    }
    return offset;
}

// A NaN beats every number, for the minimum too.
bool beats(uvec2 challenger, uvec2 holder) {
    uint type = type_of(0);
    if (KIND == COMBINE_MAX) {
        return ranks_below(type, holder, challenger);
    }
    uvec2 sign = uvec2(0x80000000u, 0);
    return is_float(type) ? ranks_below(type, holder ^ sign, challenger ^ sign)
                          : ranks_below(type, challenger, holder);
}

uvec3 merge(uvec3 left, uvec3 right) {
    if (FINDS == FIND_VALUE) {
        return uvec3(combine(KIND, type_of(0), left.xy, right.xy), 0);
    }
    if (left.z == NOWHERE || right.z == NOWHERE) {
        return left.z == NOWHERE ? right : left;
    }
    bool wins_tie = (right.z > left.z) == (FINDS == FIND_LAST);
    return beats(right.xy, left.xy) || (wins_tie && !beats(left.xy, right.xy)) ? right : left;
}

void main() {
    uint group = group_number();
    if (group >= space.groups) {
        return;
    }
    uint teams = THREADS / own.team;
    bool adjacent = own.team_is_adjacent != 0;
    uint member = adjacent ? THREAD % own.team : THREAD / teams;
    uint row = group / own.parts * teams + (adjacent ? THREAD / own.team : THREAD % teams);
    uint part = group % own.parts;

    uvec3 total = uvec3(identity(KIND, type_of(0)), NOWHERE);
    if (row < space.rows) {
        uint start = row_offset(0, row);
        uint first = part * own.part_count;
        uint count = min(own.part_count, own.count - first);
        for (uint i = member; i < count; i += own.team) {
            uint position = HAS_CANDIDATES ? load(1, row_offset(1, row) + i).x : first + i;
            uvec2 value = load(0, start + reduced_offset(position));
            if (KIND == COMBINE_SUM_SQUARES) {
                value = combine(COMBINE_PRODUCT, type_of(0), value, value);
            }
            total = merge(total, uvec3(value, position));
        }
    }
    for (uint distance = own.team / 2; distance > 0; distance /= 2) {
        if (member >= distance && member < 2 * distance) {
            partials[THREAD] = total;
        }
        barrier();
        if (member < distance) {
            total = merge(total, partials[THREAD + distance * (adjacent ? 1 : teams)]);
        }
    }
    if (member == 0 && row < space.rows) {
        uvec2 value = FINDS != FIND_VALUE    ? uvec2(total.z, 0)
                      : is_float(type_of(0)) ? from_real(real_of(total) * own.scale)
                                             : total.xy;
        store(row_offset(SLOT_OUTPUT, row) + part * own.part_stride, value);
    }
}
