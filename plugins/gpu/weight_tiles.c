/* Rearranges quantised weights, at the same size, into the order in which tensor cores read them.

   A tile is 16 columns, and is a run of units of 128 of depth, or 256 for the K types. A unit has
   three planes. In the first two, each quarter (64 of depth) has the words of 32 lanes in turn.
   Lane l has the columns l / 4 and l / 4 + 8, and of every 8 elements the pair l % 4, whose two
   elements are in the two halves of a word.

   | plane  | holds                                                                              |
   | low    | 4 words a lane, with 4 bits of each element; of Q8_0, the first 32 elements whole  |
   | high   | the other 1 or 2 bits of each element; of Q8_0, the other 32 elements              |
   | scales | 4 words for each pair of columns, whose halves are one column's each; then 4 more, |
   |        | and for Q6_K one more                                                              |

   kernels/nvidia/weight_tiles.cuh reads it. Padding has scales of zero. */
#include "weights.h"

#include <string.h>

enum { LONGEST_UNIT = 256, MOST_FIELDS = 9, PAIRS = GPU_TILE_COLUMNS / 2 };

/* One column of a unit. */
typedef struct unit_column {
    uint8_t codes[LONGEST_UNIT];
    uint16_t fields[MOST_FIELDS];
} unit_column;

int64_t gpu_unit_depth(ty_dtype dtype) {
    return gpu_most(ty_dtype_lookup(dtype)->block_elements, LONGEST_UNIT / 2);
}

int64_t gpu_unit_bytes(ty_dtype dtype) {
    return GPU_TILE_COLUMNS * ty_dtype_bytes(dtype, gpu_unit_depth(dtype));
}

uint64_t gpu_tiles_bytes(ty_dtype dtype, int64_t depth, int64_t columns) {
    return (uint64_t)(gpu_ceiling(columns, GPU_TILE_COLUMNS) *
                      gpu_ceiling(depth, gpu_unit_depth(dtype)) * gpu_unit_bytes(dtype));
}

/* ---- From GGUF's blocks, eight bytes at a time ---- */

static const uint64_t each_byte = UINT64_C(0x0101010101010101);

static uint64_t eight_at(const uint8_t *bytes) {
    uint64_t eight;
    memcpy(&eight, bytes, sizeof eight);
    return eight;
}

static void put_eight(uint8_t *bytes, uint64_t eight) {
    memcpy(bytes, &eight, sizeof eight);
}

static uint16_t half_at(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

/* Bit i becomes byte i. */
static uint64_t spread_bits(uint8_t bits) {
    return ((bits * each_byte & UINT64_C(0x8040201008040201)) + 127 * each_byte) >> 7 & each_byte;
}

static void read_small_block(ty_dtype dtype, const uint8_t *block, int64_t index,
                             unit_column *column) {
    uint8_t *codes = column->codes + index * GPU_RUN;
    const uint8_t *body = block + (dtype == TY_Q5_1 ? 8 : dtype == TY_Q5_0 ? 6 : 2);
    column->fields[index] = half_at(block);
    column->fields[4 + index] = half_at(block + 2); /* a minimum in Q5_1 alone */
    for (int64_t part = 0; part < 4; part++) {
        uint64_t eight = dtype == TY_Q8_0
                             ? eight_at(body + part * 8) ^ 128 * each_byte
                             : eight_at(body + part % 2 * 8) >> part / 2 * 4 & 15 * each_byte;
        if (dtype == TY_Q5_0 || dtype == TY_Q5_1) {
            eight |= spread_bits(body[part - 4]) << 4;
        }
        put_eight(codes + part * 8, eight);
    }
}

/* Fields: the scale, the negated minimum, and six with two factors each. The last four factors are
   in the spare bits of those. */
static void read_grouped_block(bool five_bits, const uint8_t *block, unit_column *column) {
    const uint8_t *packed = block + 4;
    unsigned factors[16];
    for (int group = 0; group < 4; group++) {
        factors[group] = packed[group] & 63U;
        factors[8 + group] = packed[4 + group] & 63U;
        factors[4 + group] = (packed[8 + group] & 15U) | (packed[group] >> 2 & 48U);
        factors[12 + group] = (unsigned)(packed[8 + group] >> 4) | (packed[4 + group] >> 2 & 48U);
    }
    column->fields[0] = half_at(block);
    column->fields[1] = half_at(block + 2) ^ 0x8000U;
    for (int64_t word = 0; word < 6; word++) {
        unsigned spare = word < 4 ? factors[12 + word] & 15
                                  : factors[2 * word + 4] >> 4 | factors[2 * word + 5] >> 4 << 2;
        column->fields[2 + word] =
            (uint16_t)(factors[2 * word] | factors[2 * word + 1] << 6 | spare << 12);
    }
    const uint8_t *nibbles = block + (five_bits ? 48 : 16);
    for (uint64_t part = 0; part < 32; part++) {
        uint64_t group = part / 4;
        uint64_t eight =
            eight_at(nibbles + group / 2 * 32 + part % 4 * 8) >> group % 2 * 4 & 15 * each_byte;
        if (five_bits) {
            eight |= (eight_at(block + 16 + part % 4 * 8) >> group & each_byte) << 4;
        }
        put_eight(column->codes + part * 8, eight);
    }
}

/* Fields: eight with two factors each, plus 128, and the scale. */
static void read_q6_k_block(const uint8_t *block, unit_column *column) {
    for (int64_t word = 0; word < 8; word++) {
        column->fields[word] = half_at(block + 192 + 2 * word) ^ 0x8080U;
    }
    column->fields[8] = half_at(block + 208);
    for (uint64_t part = 0; part < 32; part++) {
        uint64_t row = part / 4;
        const uint8_t *start = block + part % 4 * 8;
        uint64_t low = eight_at(start + row / 4 * 64 + row % 2 * 32) >> row % 4 / 2 * 4;
        uint64_t high = eight_at(start + 128 + row / 4 * 32) >> row % 4 * 2;
        put_eight(column->codes + part * 8, (low & 15 * each_byte) | (high & 3 * each_byte) << 4);
    }
}

static void read_column(ty_dtype dtype, const uint8_t *blocks, int64_t block_bytes, int64_t depth,
                        unit_column *column) {
    if (dtype == TY_Q6_K) {
        read_q6_k_block(blocks, column);
    } else if (dtype == TY_Q4_K || dtype == TY_Q5_K) {
        read_grouped_block(dtype == TY_Q5_K, blocks, column);
    } else {
        for (int64_t index = 0; index * GPU_RUN < depth; index++) {
            read_small_block(dtype, blocks + index * block_bytes, index, column);
        }
    }
}

/* ---- To the planes ---- */

/* The words of four neighbouring lanes, and eight codes on their way there. */
typedef uint16_t halves __attribute__((vector_size(16)));
typedef uint32_t lane_words __attribute__((vector_size(16)));
typedef uint8_t eight_codes __attribute__((vector_size(8)));

static halves codes_at(const unit_column *column, int64_t position) {
    eight_codes codes;
    memcpy(&codes, column->codes + position, sizeof codes);
    return __builtin_convertvector(codes, halves);
}

/* Gives each of four lanes its word of each of `count` vectors. */
static void put_lanes(uint8_t *target, const halves *vectors, size_t count) {
    for (size_t lane = 0; lane < 4; lane++) {
        for (size_t word = 0; word < count; word++) {
            uint32_t bits = ((lane_words)vectors[word])[lane];
            memcpy(target + (lane * count + word) * sizeof bits, &bits, sizeof bits);
        }
    }
}

static void write_quarter(const unit_column pair[2], int64_t first, int64_t high_bits,
                          uint8_t *low_plane, uint8_t *high_plane) {
    halves words[8] = {0};
    for (int64_t eighth = 0; eighth < 8; eighth++) {
        halves upper = codes_at(&pair[0], first + eighth * 8);
        halves lower = codes_at(&pair[1], first + eighth * 8);
        if (high_bits == 4) {
            words[eighth] = upper | lower << 8;
            continue;
        }
        words[eighth / 2] |= ((upper & 15) | (lower & 15) << 4) << (int)(eighth % 2 * 8);
        halves tops = upper >> 4 | (lower >> 4) << 4;
        if (high_bits == 1) {
            words[4] |= tops << (int)(eighth / 2 + eighth % 2 * 8);
        } else if (high_bits == 2) {
            words[4 + eighth / 4] |= tops << (int)(eighth % 4 / 2 * 2 + eighth % 2 * 8);
        }
    }
    put_lanes(low_plane, words, 4);
    put_lanes(high_plane, words + 4, (size_t)high_bits);
}

static void write_pair(ty_dtype dtype, const unit_column pair[2], int64_t index, int64_t quarters,
                       uint8_t *unit) {
    int64_t high_bits = dtype == TY_Q8_0                       ? 4
                        : dtype == TY_Q6_K                     ? 2
                        : dtype == TY_Q4_0 || dtype == TY_Q4_K ? 0
                                                               : 1;
    uint8_t *high_plane = unit + quarters * 512;
    for (int64_t quarter = 0; quarter < quarters; quarter++) {
        int64_t lane = quarter * GPU_LANES + index * 4;
        write_quarter(pair, quarter * GPU_TENSOR_DEPTH, high_bits, unit + lane * 16,
                      high_plane + lane * high_bits * 4);
    }
    uint8_t *scales = high_plane + quarters * high_bits * 128;
    int64_t fields = dtype == TY_Q6_K ? 9 : quarters == 4 || dtype == TY_Q5_1 ? 8 : 4;
    for (int64_t field = 0; field < fields; field++) {
        uint16_t both[] = {pair[0].fields[field], pair[1].fields[field]};
        int64_t word = field / 4 * 32 + (field < 8 ? index * 4 + field % 4 : index);
        memcpy(scales + word * 4, both, sizeof both);
    }
}

void gpu_pack_tiles(const ty_operand *source, const void *data, void *target) {
    ty_dtype dtype = source->dtype;
    const ty_dtype_traits *traits = ty_dtype_lookup(dtype);
    int64_t block_bytes = traits->block_bytes;
    int64_t depth = source->shape[source->rank - 2];
    int64_t columns = source->shape[source->rank - 1];
    int64_t column_bytes = source->strides[source->rank - 1] / traits->block_elements * block_bytes;
    int64_t unit_depth = gpu_unit_depth(dtype);
    int64_t unit_bytes = gpu_unit_bytes(dtype);
    const uint8_t *start = (const uint8_t *)data + ty_dtype_bytes(dtype, source->offset);
    uint8_t *unit = target;
    for (int64_t tile = 0; tile < columns; tile += GPU_TILE_COLUMNS) {
        for (int64_t first = 0; first < depth; first += unit_depth, unit += unit_bytes) {
            const uint8_t *blocks = start + first / traits->block_elements * block_bytes;
            int64_t present = gpu_least(unit_depth, depth - first);
            for (int64_t index = 0; index < PAIRS; index++) {
                unit_column pair[2];
                for (int64_t half = 0; half < 2; half++) {
                    int64_t column = tile + index + half * PAIRS;
                    if (column >= columns || present < unit_depth) {
                        memset(&pair[half], 0, sizeof *pair);
                    }
                    if (column < columns) {
                        read_column(dtype, blocks + column * column_bytes, block_bytes, present,
                                    &pair[half]);
                    }
                }
                write_pair(dtype, pair, index, unit_depth / GPU_TENSOR_DEPTH, unit);
            }
        }
    }
}
