#version 450
// A product of few rows with packed block-quantised weights. The workgroup rounds its rows to
// integers in shared memory, with a scale for each group. They have two digits of a byte each, and
// are then as exact as halves, unless there is room for only one. A team of threads then shares each
// column, a group at a time, and keeps STAGES groups on their way from memory. With INTEGER_DOTS,
// one instruction multiplies a quad. Memory bound.
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#ifdef INTEGER_DOTS
#extension GL_EXT_integer_dot_product : require
#endif
#define OWN vk_product
#include "common.glsl"
#include "values.glsl"
#include "program.glsl"
#include "blocks.glsl"
#include "matvec_tile.glsl"

layout(constant_id = ID_DIGITS) const uint DIGITS = 2;
const int BASE = 252; // so that a rest of a half still rounds to a signed byte
const uint SIDES = BLOCK_TYPE == Q6_K ? 2 : 1; // of a group, that have scales of their own
const uint GROUPS = DEPTH / 32;
const uint TEAM = THREADS / TILE_COLUMNS;
const uint STEPS = (GROUPS + TEAM - 1) / TEAM;
const uint OCTETS = (DEPTH / 8 + THREADS - 1) / THREADS; // of a row, for each thread

shared uvec4 codes[TILE_ROWS * DIGITS * GROUPS * 2];
// The unit of the last digit, and the sum of the rounded values.
shared vec2 terms[TILE_ROWS * GROUPS * SIDES];
shared float partials[MATRICES * TILE_ROWS * THREADS];

int dot_bytes(uint left, uint right) {
#ifdef INTEGER_DOTS
    return dotPacked4x8EXT(int(left), int(right));
#else
    const ivec4 shifts = ivec4(24, 16, 8, 0);
    ivec4 products = (ivec4(left) << shifts >> 24) * (ivec4(right) << shifts >> 24);
    return products.x + products.y + products.z + products.w;
#endif
}

// Rounds to signed bytes, and leaves the rest in units of the next digit.
uint take_digits(inout vec4 x) {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    precise vec4 shifted = x + 12582912.0;
    precise vec4 rounded = shifted - 12582912.0;
    x = (x - rounded) * BASE;
    uvec4 bytes = (floatBitsToUint(shifted) & 255) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

// Four neighbours share a group.
void stage_octet(uint row, uint item, mat2x4 x) {
    // The bits of magnitudes are in their order, and a NaN's are highest, so it reaches the sums.
    uvec4 sizes = max(floatBitsToUint(x[0]) & 0x7fffffffu, floatBitsToUint(x[1]) & 0x7fffffffu);
    uint largest = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    largest = max(largest, subgroupShuffleXor(largest, 1));
    largest = max(largest, subgroupShuffleXor(largest, 2));
    float size = uintBitsToFloat(largest);
    float unit = size * (1.0 / 127);
    x *= size > 1e-35 ? 1 / unit : 0;
    int total = 0;
    [[unroll]] for (uint digit = 0; digit < DIGITS; digit++) {
        uvec2 bytes = uvec2(take_digits(x[0]), take_digits(x[1]));
        total = total * BASE + dot_bytes(bytes.x, EACH_BYTE) + dot_bytes(bytes.y, EACH_BYTE);
        unit *= digit == 0 ? 1 : 1.0 / BASE;
        uvec2 neighbour = subgroupShuffleXor(bytes, 1);
        if (item % 2 == 0) {
            codes[(row * DIGITS + digit) * GROUPS * 2 + item / 2] = uvec4(bytes, neighbour);
        }
    }
    total += subgroupShuffleXor(total, 1);
    total += BLOCK_TYPE == Q6_K ? 0 : subgroupShuffleXor(total, 2);
    if (item % (4 / SIDES) == 0) {
        terms[row * GROUPS * SIDES + item / (4 / SIDES)] = vec2(unit, unit * total);
    }
}

float multiply(Group group, uint number, uint row) {
    float sum = 0;
    [[unroll]] for (uint side = 0; side < SIDES; side++) {
        int dots = 0;
        [[unroll]] for (uint digit = 0; digit < DIGITS; digit++) {
            dots *= BASE;
            [[unroll]] for (uint vector = side; vector < side + 2 / SIDES; vector++) {
                uvec4 x = codes[((row * DIGITS + digit) * GROUPS + number) * 2 + vector];
                [[unroll]] for (uint i = 0; i < 4; i++) {
                    dots += dot_bytes(group_codes(group, vector * 4 + i), x[i]);
                }
            }
        }
        vec2 x = terms[(row * GROUPS + number) * SIDES + side];
        vec2 weight = group_terms(group, number, side);
        sum += weight.x * (x.x * dots) - weight.y * x.y;
    }
    return sum;
}

Group fetched[STAGES * MATRICES];

void fetch(uint stage, uint column, uint number) {
    [[unroll]] for (uint matrix = 0; matrix < MATRICES; matrix++) {
        if (number < GROUPS) {
            fetched[stage * MATRICES + matrix] =
                load_group(matrix_slot(matrix), group_place(column, number, GROUPS), (COLUMNS + STRIP - 1) / STRIP * STRIP * GROUPS);
        }
    }
}

void main() {
    if (!find_tile()) {
        return;
    }
    uint member = THREAD / STRIP % TEAM;
    uint within = THREAD / (STRIP * TEAM) * STRIP + THREAD % STRIP;
    uint column = min(first_column + within, COLUMNS - 1);
    // The first row is asked for ahead of the weights, and is rounded while they come.
    Octet scales[OCTETS];
    Octet activations[OCTETS];
    [[unroll]] for (uint row = 0; row < TILE_ROWS; row++) {
        [[unroll]] for (uint i = 0; i < OCTETS; i++) {
            uint element = min((i * THREADS + THREAD) * 8, DEPTH - 8);
            activations[i] = fetch_activations(row, element);
            scales[i] = row == 0 ? fetch_norm_scales(element) : scales[i];
        }
        [[unroll]] for (uint stage = 0; row == 0 && stage < STAGES; stage++) {
            fetch(stage, column, stage * TEAM + member);
        }
        [[unroll]] for (uint i = 0; i < OCTETS; i++) {
            uint item = i * THREADS + THREAD;
            if ((i + 1) * THREADS <= DEPTH / 8 || item < DEPTH / 8) {
                stage_octet(row, item, scale_activations(row, activations[i], scales[i]));
            }
        }
    }
    fetch_arguments();
    share_squares();
    barrier();

    float sums[MATRICES * TILE_ROWS];
    [[unroll]] for (uint i = 0; i < MATRICES * TILE_ROWS; i++) {
        sums[i] = 0;
    }
    [[dont_unroll]] for (uint step = 0; step < STEPS; step += STAGES) {
        [[unroll]] for (uint stage = 0; stage < STAGES; stage++) {
            uint number = (step + stage) * TEAM + member;
            [[unroll]] for (uint i = 0; i < MATRICES * TILE_ROWS; i++) {
                if (number < GROUPS) {
                    sums[i] +=
                        multiply(fetched[stage * MATRICES + i % MATRICES], number, i / MATRICES);
                }
            }
            if (STEPS > STAGES) {
                fetch(stage, column, number + STAGES * TEAM);
            }
        }
    }

    [[unroll]] for (uint i = 0; i < MATRICES * TILE_ROWS; i++) {
        partials[i * THREADS + member * TILE_COLUMNS + within] = sums[i];
    }
    barrier();
    if (finishes()) {
        vec2 totals = vec2(0);
        uint first = THREAD / TILE_COLUMNS * MATRICES * THREADS + THREAD % TILE_COLUMNS;
        [[unroll]] for (uint i = 0; i < THREADS; i += TILE_COLUMNS) {
            totals += vec2(partials[first + i], partials[first + i + (MATRICES - 1) * THREADS]);
        }
        finish(totals);
    }
}
