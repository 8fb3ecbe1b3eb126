// What the products of few rows share. A workgroup owns TILE_ROWS x TILE_COLUMNS sums over the
// whole depth, and its first threads each finish one. It may also do the work of two earlier nodes:
// an RMS norm of the rows, whose factor is applied to the sums, and a product of the same rows with
// other weights, which the epilogue reads.
#include "octets.glsl"

layout(constant_id = ID_TILE_ROWS) const uint TILE_ROWS = 1;
layout(constant_id = ID_TILE_COLUMNS) const uint TILE_COLUMNS = 8;
// The sizes are constants, so that the first loads of weights wait for no parameter.
layout(constant_id = ID_COLUMNS) const uint COLUMNS = 1;
layout(constant_id = ID_DEPTH) const uint DEPTH = 256;
layout(constant_id = ID_STAGES) const uint STAGES = 1;
layout(constant_id = ID_NORMALISES) const bool NORMALISES = false;
layout(constant_id = ID_TWIN_ARGUMENT) const uint TWIN_ARGUMENT = 0;
const uint MATRICES = TWIN_ARGUMENT != 0 ? 2 : 1;

uint batch_row; // the row number of the product's first row
uint first_row;
uint first_column;
float squares[TILE_ROWS];
shared float subgroup_squares[THREADS / 4 * TILE_ROWS];

uint matrix_slot(uint matrix) {
    return matrix == 0 ? 1 : SLOT_TWIN;
}

bool finishes() {
    return THREAD < TILE_ROWS * TILE_COLUMNS && first_row + THREAD / TILE_COLUMNS < own.rows &&
           first_column + THREAD % TILE_COLUMNS < COLUMNS;
}

uint finished_offset(uint slot) {
    return offset_of(slot, batch_row + first_row + THREAD / TILE_COLUMNS,
                     first_column + THREAD % TILE_COLUMNS);
}

// Workgroups that share weights are neighbours, and find them in the cache. False for one with no
// work.
bool find_tile() {
    uint down = divide_up(own.rows, TILE_ROWS);
    uint across = divide_up(COLUMNS, TILE_COLUMNS);
    uint number = RANK == 0 ? group_number() : group_number() / down;
    uint product = RANK == 0 ? 0 : number / across;
    batch_row = product * own.rows;
    first_row = RANK == 0 ? 0 : (group_number() - number * down) * TILE_ROWS;
    first_column = (number - product * across) * TILE_COLUMNS;
    [[unroll]] for (uint row = 0; row < TILE_ROWS; row++) {
        squares[row] = 0;
    }
    return RANK == 0 ? number < across : group_number() < space.groups;
}

// Called early, so that the epilogue does not wait for memory.
void fetch_arguments() {
    [[unroll]] for (uint slot = FIRST_INPUT; slot < INPUT_END; slot++) {
        if (slot != TWIN_ARGUMENT && finishes()) {
            arguments[slot] = load(slot, finished_offset(slot));
        }
    }
}

// Rows past the edge repeat the last one.
Octet fetch_activations(uint row, uint element) {
    uint start = row_offset(0, batch_row) + min(first_row + row, own.rows - 1) * own.a_strides.w;
    return fetch_octet(0, start + element);
}

Octet fetch_norm_scales(uint element) {
    return NORMALISES ? fetch_octet(SLOT_NORM_SCALE, slots[SLOT_NORM_SCALE].offset + element)
                      : Octet(uvec4(0), uvec4(0));
}

mat2x4 scale_activations(uint row, Octet activations, Octet scales) {
    mat2x4 x = widen_octet(0, activations);
    if (NORMALISES) {
        squares[row] = add_octet_products(squares[row], x, x);
        x = matrixCompMult(x, widen_octet(SLOT_NORM_SCALE, scales));
    }
    return x;
}

// A barrier follows, and then `finish`.
void share_squares() {
    [[unroll]] for (uint row = 0; NORMALISES && row < TILE_ROWS; row++) {
        float total = subgroupAdd(squares[row]);
        if (subgroupElect()) {
            subgroup_squares[gl_SubgroupID * TILE_ROWS + row] = total;
        }
    }
}

// The sum with the weights is in x, and the twin's in y.
void finish(vec2 sums) {
    if (NORMALISES) {
        float total = 0;
        for (uint i = 0; i < gl_NumSubgroups; i++) {
            total += subgroup_squares[i * TILE_ROWS + THREAD / TILE_COLUMNS];
        }
        sums *= inversesqrt(total / DEPTH + own.epsilon);
    }
    if (TWIN_ARGUMENT != 0) {
        arguments[TWIN_ARGUMENT] = from_real(sums.y);
    }
    store(finished_offset(SLOT_OUTPUT), evaluate(sums.x));
}
