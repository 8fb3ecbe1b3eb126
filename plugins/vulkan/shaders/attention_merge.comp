#version 450
// Merges the parts of attention_decode.comp. Each has its weighted sums of values, and then its
// highest score and the total of its weights. A thread takes one output. Latency bound.
#define OWN vk_attention
#include "common.glsl"
#include "values.glsl"

const uint UNROLLED = 8;

void main() {
    uint width = space.columns;
    uint item;
    if (!item_number(space.rows * own.queries * width, item)) {
        return;
    }
    uint line = item / width;
    uint column = item - line * width;
    float peak = LOWEST;
    vec2 merged = vec2(0); // the sum, and the total
    for (uint first = 0; first < own.parts; first += UNROLLED) {
        vec3 parts[UNROLLED];
        float highest = peak;
        [[unroll]] for (uint i = 0; i < UNROLLED; i++) {
            uint part = line * own.parts + min(first + i, own.parts - 1);
            uint start = slots[0].offset + part * (width + 2);
            parts[i] = vec3(load_real(0, start + column), load_real(0, start + width + 1),
                            load_real(0, start + width));
            highest = max(highest, parts[i].z);
        }
        merged *= exp(peak - highest);
        peak = highest;
        [[unroll]] for (uint i = 0; i < UNROLLED; i++) {
            merged += first + i < own.parts ? parts[i].xy * exp(parts[i].z - peak) : vec2(0);
        }
    }
    store(offset_of(SLOT_OUTPUT, line / own.queries, column) +
              line % own.queries * own.output_stride,
          from_real(merged.y == 0 ? 0 : merged.x / merged.y));
}
