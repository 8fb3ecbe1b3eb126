// The sums of product.comp in plain registers. Threads form a grid, and each owns the rows and
// columns at its place in every repeat of that grid.
const uint GRID_COLUMNS = THREADS / GRID_ROWS;
const uint DOWN = TILE_ROWS / GRID_ROWS;
const uint ACROSS = TILE_COLUMNS / GRID_COLUMNS;
Number sums[DOWN * ACROSS];

void clear_sums() {
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) {
        sums[i] = 0;
    }
}

void multiply(uint stage) {
    uint a_start = stage + THREAD / GRID_COLUMNS * PITCH;
    uint b_start = stage + (TILE_ROWS + THREAD % GRID_COLUMNS) * PITCH;
    [[dont_unroll]] for (uint pack = 0; pack < LINE_PACKS; pack++) {
        Numbers right[ACROSS];
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            right[j] = numbers_of(staged[b_start + j * GRID_COLUMNS * PITCH + pack]);
        }
        [[unroll]] for (uint i = 0; i < DOWN; i++) {
            Numbers left = numbers_of(staged[a_start + i * GRID_ROWS * PITCH + pack]);
            [[unroll]] for (uint j = 0; j < ACROSS; j++) {
                sums[i * ACROSS + j] = add_products(sums[i * ACROSS + j], left, right[j]);
            }
        }
    }
}

// The row of the tile that a slice's row is.
uint slice_row(uint slice, uint row) {
    return slice * SLICE_ROWS + row;
}

void spill(uint slice) {
    const uint per_slice = SLICE_ROWS / GRID_ROWS;
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        if (i / per_slice == slice) {
            uint row = i % per_slice * GRID_ROWS + THREAD / GRID_COLUMNS;
            [[unroll]] for (uint j = 0; j < ACROSS; j++) {
                uint column = j * GRID_COLUMNS + THREAD % GRID_COLUMNS;
                staged[row * SLICE_PITCH + column / 4][column % 4] =
                    bits_of(Numbers(sums[i * ACROSS + j])).x;
            }
        }
    }
}
