#version 450
// Rotary embedding. A thread turns one pair, or copies one element past the pairs. Memory bound.
#define OWN vk_rotary
#include "common.glsl"
#include "values.glsl"

void main() {
    uint per_row = space.columns - own.pairs;
    uint item;
    if (!item_number(space.rows * per_row, item)) {
        return;
    }
    uint row = item / per_row;
    uint pair = item - row * per_row;
    if (pair >= own.pairs) {
        uint column = pair + own.pairs;
        store(offset_of(SLOT_OUTPUT, row, column), load(0, offset_of(0, row, column)));
        return;
    }
    uint first = own.interleaved != 0 ? 2 * pair : pair;
    uint second = first + (own.interleaved != 0 ? 1 : own.pairs);
    float x = load_real(0, offset_of(0, row, first));
    float y = load_real(0, offset_of(0, row, second));
    float cosine = load_real(1, offset_of(1, row, pair));
    float sine = load_real(2, offset_of(2, row, pair));
    store(offset_of(SLOT_OUTPUT, row, first), from_real(x * cosine - y * sine));
    store(offset_of(SLOT_OUTPUT, row, second), from_real(x * sine + y * cosine));
}
