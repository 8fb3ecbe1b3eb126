#version 450
// An f16 matmul on workgroup-wide cooperative matrices. A workgroup owns TILE_ROWS x TILE_COLUMNS
// sums, and the driver stages the operands. It overlaps loads with products only within straight
// code, so STAGES steps are unrolled. The epilogue runs on the sums in place. Arithmetic bound.
#include "matrices.glsl"
#extension GL_NV_cooperative_matrix2 : require
#define OWN vk_product
#include "common.glsl"
#include "values.glsl"
#include "program.glsl"
#include "product_tile.glsl"
#include "tensors_nv2.glsl"

// The pitches of a and b, where they are fixed; else 0.
layout(constant_id = ID_A_PITCH) const uint A_PITCH = 0;
layout(constant_id = ID_B_PITCH) const uint B_PITCH = 0;
// An input of the epilogue that is loaded as a matrix, such as a residual; else 0.
layout(constant_id = ID_MATRIX_SLOT) const uint MATRIX_SLOT = 0;
// A bit for each input of the epilogue that is the same in every row of a product.
layout(constant_id = ID_ROW_INVARIANT) const uint ROW_INVARIANT = 0;

#define Sums Matrix(float, TILE_ROWS, TILE_COLUMNS, Accumulator)
#define Halves Matrix(float16_t, TILE_ROWS, TILE_COLUMNS, Accumulator)
#define tile_of(slot)                                                                              \
    sliceTensorLayoutNV(make_plane(own.rows, aligned(space.columns), slots[slot].strides[0].x),    \
                        tile.row, TILE_ROWS, tile.column, TILE_COLUMNS)

#define LOAD_MATRIX(target, name, number)                                                          \
    if (number != 0 && MATRIX_SLOT == number) {                                                    \
        coopMatLoadTensorNV(target, name##number.at, aligned(row_offset(number, tile.batch_row)),  \
                            tile_of(number));                                                      \
    }

float finish_element(const in uint row, const in uint column, const in float sum,
                     const in float matrix_element, const in uint batch_row,
                     const in uint first_row, const in uint first_column) {
    uvec2 place = uvec2(first_row + row, first_column + column);
    if (CLAMPS != gl_CooperativeMatrixClampModeUndefinedNV) {
        place = min(place, uvec2(own.rows, space.columns) - 1);
    }
    [[unroll]] for (uint slot = FIRST_INPUT; slot < INPUT_END; slot++) {
        uint offset = offset_of(slot, batch_row, place.y);
        offset += (ROW_INVARIANT >> slot & 1) != 0 ? 0 : place.x * slots[slot].strides[0].x;
        arguments[slot] = slot == MATRIX_SLOT ? from_real(matrix_element) : load(slot, offset);
    }
    return real_of(evaluate(sum));
}

#define MULTIPLY_NEXT_STEP                                                                         \
    Matrix(float16_t, TILE_ROWS, TILE_DEPTH, A) left;                                              \
    Matrix(float16_t, TILE_DEPTH, TILE_COLUMNS, B) right;                                          \
    coopMatLoadTensorNV(left, input_halves0.at, a_start,                                           \
                        sliceTensorLayoutNV(a, tile.row, TILE_ROWS, depth, TILE_DEPTH));           \
    if (B_LAYOUT == LAYOUT_DEPTH_VECTORS) {                                                        \
        coopMatLoadTensorNV(right, input_halves1.at, b_start,                                      \
                            sliceTensorLayoutNV(b, tile.column, TILE_COLUMNS, depth, TILE_DEPTH),  \
                            transposed);                                                           \
    } else {                                                                                       \
        coopMatLoadTensorNV(right, input_halves1.at, b_start,                                      \
                            sliceTensorLayoutNV(b, depth, TILE_DEPTH, tile.column, TILE_COLUMNS)); \
    }                                                                                              \
    sums = coopMatMulAdd(left, right, sums);                                                       \
    depth += TILE_DEPTH;

void main() {
    if (group_number() >= space.groups) {
        return;
    }
    Tile tile = find_tile();
    tile.row = tile_start(tile.row, TILE_ROWS, own.rows);
    tile.column = aligned(tile_start(tile.column, TILE_COLUMNS, space.columns));
    uint a_start = aligned(row_offset(0, tile.batch_row));
    uint b_start = aligned(row_offset(1, tile.batch_row));
    Plane a = make_plane(own.rows, aligned(own.depth), A_PITCH != 0 ? A_PITCH : own.a_strides.w);
    Plane b;
    if (B_LAYOUT == LAYOUT_DEPTH_VECTORS) {
        b = make_plane(space.columns, aligned(own.depth), B_PITCH != 0 ? B_PITCH : own.b_strides.w);
    } else {
        b = make_plane(own.depth, aligned(space.columns), own.b_depth_stride);
    }
    tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);

    Sums sums = Sums(0);
    uint depth = aligned(tile.depth_begin);
    uint steps = divide_up(tile.depth_end - depth, TILE_DEPTH);
    [[dont_unroll]] for (uint i = 0; i < steps / STAGES; i++) {
        [[unroll]] for (uint j = 0; j < STAGES; j++) {
            MULTIPLY_NEXT_STEP
        }
    }
    [[dont_unroll]] for (uint i = 0; i < steps % STAGES; i++){MULTIPLY_NEXT_STEP}

    Sums matrix = Sums(0);
    if (type_of(MATRIX_SLOT) == F16) {
        Halves halves = Halves(0);
        EACH_INPUT(LOAD_MATRIX, halves, input_halves)
        matrix = Sums(halves);
    } else {
        EACH_INPUT(LOAD_MATRIX, matrix, input32_)
    }
    coopMatPerElementNV(sums, sums, finish_element, matrix, tile.batch_row, tile.row, tile.column);
    uint start = aligned(row_offset(SLOT_OUTPUT, tile.batch_row) + tile.part * own.part_stride);
    if (type_of(SLOT_OUTPUT) == F16) {
        coopMatStoreTensorNV(Halves(sums), output_halves.at, start, tile_of(SLOT_OUTPUT));
    } else {
        coopMatStoreTensorNV(sums, output32.at, start, tile_of(SLOT_OUTPUT));
    }
}
