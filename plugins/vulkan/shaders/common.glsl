// The parameters, bindings and index space of every shader. A shader first defines OWN as the
// struct of its own parameters. A condition on specialisation constants alone has an `if` to itself
// where it guards much code, so that pruning.c can drop that code.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

#include "interface.h"

// The permanent numbers of tensoryard/types.h and tensoryard/ops.h.
const uint F32 = 1, F16 = 2, BF16 = 3, F64 = 4, I8 = 5, I16 = 6, I32 = 7, I64 = 8;
const uint U8 = 9, U16 = 10, U32 = 11, U64 = 12, BOOL = 13, C64 = 14;
const uint OP_CONV = 4, OP_CONV_TRANSPOSE = 5, OP_POOL = 6, OP_SCAN = 9, OP_GATHER = 10;
const uint OP_SCATTER = 12, OP_PAD = 13, OP_UPSAMPLE = 14, OP_TOP_K = 15;
const uint COMBINE_REPLACE = 0, COMBINE_SUM = 1, COMBINE_PRODUCT = 2, COMBINE_MAX = 3;
const uint COMBINE_MIN = 4, COMBINE_MEAN = 5, COMBINE_MEAN_PADDED = 6, COMBINE_SUM_SQUARES = 7;

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NOT_A_NUMBER uintBitsToFloat(0x7fc00000u)
const float LOWEST = -3.402823466e38;
const float LOG2_E = 1.4426950409;
const float PI = 3.14159265359;

layout(local_size_x_id = ID_THREADS) in;
#define THREADS gl_WorkGroupSize.x
#define THREAD gl_LocalInvocationID.x

layout(constant_id = ID_RANK) const uint RANK = 1;
layout(constant_id = ID_LANES) const uint LANES = 1;
layout(constant_id = ID_TYPES) const uint LOW_TYPES = 0;
layout(constant_id = ID_TYPES + 1) const uint HIGH_TYPES = 0;
layout(constant_id = ID_ACCESS) const uint ACCESS = 0;
layout(constant_id = ID_FIRST_INPUT) const uint FIRST_INPUT = 0;
layout(constant_id = ID_INPUT_END) const uint INPUT_END = 0;

layout(binding = 0, std140) uniform Parameters {
    vk_space space;
    vk_slot slots[SLOT_COUNT];
    OWN own;
};

// Each slot is a binding of its own, seen at every width. Slot numbers are constants once a shader
// is specialised, so a reader's tests cost nothing. (An array of bindings would hide the reads
// from the validation layer's synchronisation checks.)
#define EACH_INPUT(X, type, name)                                                                  \
    X(type, name, 0)                                                                               \
    X(type, name, 1)                                                                               \
    X(type, name, 2)                                                                               \
    X(type, name, 3)                                                                               \
    X(type, name, 4)                                                                               \
    X(type, name, 5)                                                                               \
    X(type, name, 6)                                                                               \
    X(type, name, 7) X(type, name, 8) X(type, name, 9) X(type, name, 10) X(type, name, 11)
#define DECLARE_INPUT(type, name, number)                                                          \
    layout(binding = 1 + number) readonly buffer name##block##number {                             \
        type at[];                                                                                 \
    }                                                                                              \
    name##number;
#define DECLARE_OUTPUT(type, name, slot)                                                           \
    layout(binding = 1 + slot) buffer name##_block {                                               \
        type at[];                                                                                 \
    }                                                                                              \
    name;
#define READ_CASE(type, name, number) \
    if (((number < 8 ? LOW_TYPES : HIGH_TYPES) >> number % 8 * 4 & 15) != 0) { \
        if (slot == number) { \
            value = type(name##number.at[index]); \
        } \
    }
#define DECLARE_WIDTH(stored, type, reader, input_name, output_name)                               \
    EACH_INPUT(DECLARE_INPUT, stored, input_name)                                                  \
    DECLARE_OUTPUT(stored, output_name, SLOT_OUTPUT)                                               \
    type reader(uint slot, uint index) {                                                           \
        type value = type(0); \
 EACH_INPUT(READ_CASE, type, input_name) \
 return value;                                                                            \
    }

DECLARE_WIDTH(uint8_t, uint, read8, input8_, output8)
DECLARE_WIDTH(uint16_t, uint, read16, input16_, output16)
DECLARE_WIDTH(uint, uint, read32, input32_, output32)
DECLARE_WIDTH(uvec2, uvec2, read64, input64_, output64)
DECLARE_WIDTH(uvec4, uvec4, read128, input128_, output128)

// Workgroups fill a rectangle, to stay within the device's counts, so the last few have no work.
uint group_number() {
    return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
}

// False for a thread past the last of `count` items.
bool item_number(uint count, out uint item) {
    item = group_number() * THREADS + THREAD;
    return group_number() < space.groups && item < count;
}

uint divide_up(uint count, uint size) {
    return (count + size - 1) / size;
}

uint type_of(uint slot) {
    return ((slot < 8 ? LOW_TYPES : HIGH_TYPES) >> (slot % 8 * 4)) & 15;
}

uint access_of(uint slot) {
    return (ACCESS >> (slot * 2)) & 3;
}

// Takes the position on the next axis, from the innermost, off `row`.
uint take_position(inout uint row, uint axis) {
    if (axis + 1 == RANK) {
        return row;
    }
    uint extent = space.extents[axis / 4][axis % 4];
    uint outer = row / extent;
    uint position = row - outer * extent;
    row = outer;
    return position;
}

uint row_offset(uint slot, uint row) {
    uint offset = slots[slot].offset;
    [[unroll]] for (uint axis = 0; axis < RANK; axis++) {
        offset += take_position(row, axis) * slots[slot].strides[axis / 4][axis % 4];
    }
    return offset;
}

uint column_offset(uint slot, uint column) {
    uint access = access_of(slot);
    return access == ACCESS_VECTOR      ? column
           : access == ACCESS_BROADCAST ? 0
                                        : column * slots[slot].step;
}

uint offset_of(uint slot, uint row, uint column) {
    return row_offset(slot, row) + column_offset(slot, column);
}
