#version 450
// Fused attention with f16 keys and values, on workgroup-wide cooperative matrices. Scores and weights never leave
// registers. A figure of a row, such as its maximum, is a matrix that repeats it in every column.
// Arithmetic bound.
#include "matrices.glsl"
#extension GL_NV_cooperative_matrix2 : require
#define OWN vk_attention
#include "common.glsl"
#include "values.glsl"
#include "attention_tile.glsl"
#include "tensors_nv2.glsl"

#define Scores Matrix(float, TILE_ROWS, TILE_KEYS, Accumulator)
#define Sums Matrix(float, TILE_ROWS, VALUE_WIDTH, Accumulator)
#define ALONG_ROWS gl_CooperativeMatrixReduceRowNV

float reduce_larger(const in float x, const in float y) {
    return max(x, y);
}

float reduce_sum(const in float x, const in float y) {
    return x + y;
}

float reduce_either(const in float x, const in float y) {
    return x;
}

float element_larger(const in uint row, const in uint column, const in float x, const in float y) {
    return max(x, y);
}

float element_weight(const in uint row, const in uint column, const in float score,
                     const in float peak) {
    return exp(score - peak);
}

float element_inverse(const in uint row, const in uint column, const in float total) {
    return total == 0 ? 0 : 1 / total;
}

float element_score(const in uint row, const in uint column, const in float product,
                    const in uint mask_start, const in uint first_query, const in uint first_key) {
    uvec2 place = uvec2(first_query + row, first_key + column);
    if (CLAMPS != gl_CooperativeMatrixClampModeUndefinedNV) {
        place = min(place, uvec2(own.queries, own.keys) - 1);
    }
    return masked_score(product, mask_start, place.x, place.y);
}

float element_within(const in uint row, const in uint column, const in float score,
                     const in uint begin, const in uint end) {
    return column >= begin && column < end ? score : -INFINITY;
}

void main() {
    if (group_number() >= space.groups) {
        return;
    }
    uint head = head_number();
    uint first_query = tile_start(first_query_of_group(), TILE_ROWS, own.queries);
    uint key_start = aligned(row_offset(SLOT_KEYS, head));
    uint value_start = aligned(row_offset(SLOT_VALUES, head));
    uint mask_start = row_offset(SLOT_MASK, head);
    Plane query_plane = make_plane(own.queries, KEY_WIDTH, own.query_stride);
    Plane key_plane = make_plane(own.keys, KEY_WIDTH, own.key_stride);
    Plane value_plane = make_plane(own.keys, VALUE_WIDTH, own.value_stride);
    tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);

    Matrix(float16_t, TILE_ROWS, KEY_WIDTH, A) queries;
    uint query_start = aligned(row_offset(SLOT_QUERIES, head));
    query_plane = sliceTensorLayoutNV(query_plane, first_query, TILE_ROWS, 0, KEY_WIDTH);
    if (type_of(SLOT_QUERIES) == F16) {
        coopMatLoadTensorNV(queries, input_halves0.at, query_start, query_plane);
    } else {
        Matrix(float, TILE_ROWS, KEY_WIDTH, Accumulator) wide;
        coopMatLoadTensorNV(wide, input32_0.at, query_start, query_plane);
        queries = Matrix(float16_t, TILE_ROWS, KEY_WIDTH, A)(wide);
    }
    Sums sums = Sums(0);
    Scores peaks = Scores(LOWEST);
    Scores totals = Scores(0);
    uint end = keys_seen_before(first_query + TILE_ROWS);
    [[dont_unroll]] for (uint next_key = 0; next_key < end; next_key += TILE_KEYS) {
        uint first_key = tile_start(next_key, TILE_KEYS, own.keys);
        Matrix(float16_t, KEY_WIDTH, TILE_KEYS, B) keys;
        coopMatLoadTensorNV(keys, input_halves1.at, key_start,
                            sliceTensorLayoutNV(key_plane, first_key, TILE_KEYS, 0, KEY_WIDTH),
                            transposed);
        Scores scores = coopMatMulAdd(queries, keys, Scores(0));
        coopMatPerElementNV(scores, scores, element_score, mask_start, first_query, first_key);
        if (next_key + TILE_KEYS > own.keys) {
            coopMatPerElementNV(scores, scores, element_within, next_key - first_key,
                                own.keys - first_key);
        }

        Scores highest;
        Scores factors;
        Scores added;
        coopMatReduceNV(highest, scores, ALONG_ROWS, reduce_larger);
        coopMatPerElementNV(highest, highest, element_larger, peaks);
        coopMatPerElementNV(factors, peaks, element_weight, highest);
        coopMatPerElementNV(scores, scores, element_weight, highest);
        coopMatReduceNV(added, scores, ALONG_ROWS, reduce_sum);
        peaks = highest;
        totals = totals * factors + added;

        Sums wide_factors;
        coopMatReduceNV(wide_factors, factors, ALONG_ROWS, reduce_either);
        Matrix(float16_t, TILE_KEYS, VALUE_WIDTH, B) values;
        coopMatLoadTensorNV(values, input_halves2.at, value_start,
                            sliceTensorLayoutNV(value_plane, first_key, TILE_KEYS, 0, VALUE_WIDTH));
        sums = coopMatMulAdd(Matrix(float16_t, TILE_ROWS, TILE_KEYS, A)(scores), values,
                             sums * wide_factors);
    }

    Sums inverses;
    coopMatReduceNV(inverses, totals, ALONG_ROWS, reduce_either);
    coopMatPerElementNV(inverses, inverses, element_inverse);
    Plane output_plane = make_plane(own.queries, VALUE_WIDTH, own.output_stride);
    output_plane = sliceTensorLayoutNV(output_plane, first_query, TILE_ROWS, 0, VALUE_WIDTH);
    uint start = aligned(row_offset(SLOT_OUTPUT, head));
    sums = sums * inverses;
    if (type_of(SLOT_OUTPUT) == F16) {
        coopMatStoreTensorNV(Matrix(float16_t, TILE_ROWS, VALUE_WIDTH, Accumulator)(sums),
                             output_halves.at, start, output_plane);
    } else {
        coopMatStoreTensorNV(sums, output32.at, start, output_plane);
    }
}
