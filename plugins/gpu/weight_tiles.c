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
#include <tensoryard/system.h>

enum { LONGEST_UNIT = 256, MOST_FIELDS = 9, PAIRS = GPU_TILE_COLUMNS / 2 };
enum { MOST_THREADS = 8, LEAST_BAND_BYTES = 256 << 10 };

/* Loading a model waits for this file, so its loops are unrolled, and compiled for each type. */
#define SPECIALISED static inline __attribute__((always_inline)) void
#define UNROLL _Pragma("GCC unroll 8")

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

SPECIALISED read_small_block(ty_dtype dtype, const uint8_t *block, int64_t index,
                             unit_column *column) {
    uint8_t *codes = column->codes + index * GPU_RUN;
    const uint8_t *body = block + (dtype == TY_Q5_1 ? 8 : dtype == TY_Q5_0 ? 6 : 2);
    column->fields[index] = half_at(block);
    column->fields[4 + index] = half_at(block + 2); /* a minimum in Q5_1 alone */
    UNROLL for (int64_t part = 0; part < 4; part++) {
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
SPECIALISED read_grouped_block(bool five_bits, const uint8_t *block, unit_column *column) {
    const uint8_t *packed = block + 4;
    unsigned factors[16];
    UNROLL for (int group = 0; group < 4; group++) {
        factors[group] = packed[group] & 63U;
        factors[8 + group] = packed[4 + group] & 63U;
        factors[4 + group] = (packed[8 + group] & 15U) | (packed[group] >> 2 & 48U);
        factors[12 + group] = (unsigned)(packed[8 + group] >> 4) | (packed[4 + group] >> 2 & 48U);
    }
    column->fields[0] = half_at(block);
    column->fields[1] = half_at(block + 2) ^ 0x8000U;
    UNROLL for (int64_t word = 0; word < 6; word++) {
        unsigned spare = word < 4 ? factors[12 + word] & 15
                                  : factors[2 * word + 4] >> 4 | factors[2 * word + 5] >> 4 << 2;
        column->fields[2 + word] =
            (uint16_t)(factors[2 * word] | factors[2 * word + 1] << 6 | spare << 12);
    }
    const uint8_t *nibbles = block + (five_bits ? 48 : 16);
    UNROLL for (uint64_t part = 0; part < 32; part++) {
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
    UNROLL for (int64_t word = 0; word < 8; word++) {
        column->fields[word] = half_at(block + 192 + 2 * word) ^ 0x8080U;
    }
    column->fields[8] = half_at(block + 208);
    UNROLL for (uint64_t part = 0; part < 32; part++) {
        uint64_t row = part / 4;
        const uint8_t *start = block + part % 4 * 8;
        uint64_t low = eight_at(start + row / 4 * 64 + row % 2 * 32) >> row % 4 / 2 * 4;
        uint64_t high = eight_at(start + 128 + row / 4 * 32) >> row % 4 * 2;
        put_eight(column->codes + part * 8, (low & 15 * each_byte) | (high & 3 * each_byte) << 4);
    }
}

SPECIALISED read_column(ty_dtype dtype, const uint8_t *blocks, int64_t block_bytes, int64_t depth,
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
SPECIALISED put_lanes(uint8_t *target, const halves *vectors, size_t count) {
    UNROLL for (size_t lane = 0; lane < 4; lane++) {
        UNROLL for (size_t word = 0; word < count; word++) {
            uint32_t bits = ((lane_words)vectors[word])[lane];
            memcpy(target + (lane * count + word) * sizeof bits, &bits, sizeof bits);
        }
    }
}

SPECIALISED write_quarter(const unit_column pair[2], int64_t first, int64_t high_bits,
                          uint8_t *low_plane, uint8_t *high_plane) {
    halves words[8] = {0};
    UNROLL for (int64_t eighth = 0; eighth < 8; eighth++) {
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

SPECIALISED write_pair(ty_dtype dtype, const unit_column pair[2], int64_t index, int64_t quarters,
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
    UNROLL for (int64_t field = 0; field < fields; field++) {
        uint16_t both[] = {pair[0].fields[field], pair[1].fields[field]};
        int64_t word = field / 4 * 32 + (field < 8 ? index * 4 + field % 4 : index);
        memcpy(scales + word * 4, both, sizeof both);
    }
}

/* The blocks of a unit. It has fewer columns or less depth at the edges of a matrix. */
typedef struct unit_source {
    const uint8_t *blocks;
    int64_t block_bytes, column_bytes;
    int64_t columns, depth;
} unit_source;

SPECIALISED pack_unit(ty_dtype dtype, int64_t quarters, const unit_source *source, uint8_t *unit) {
    for (int64_t index = 0; index < PAIRS; index++) {
        unit_column pair[2];
        for (int64_t half = 0; half < 2; half++) {
            int64_t column = index + half * PAIRS;
            if (column >= source->columns || source->depth < quarters * GPU_TENSOR_DEPTH) {
                memset(&pair[half], 0, sizeof *pair);
            }
            if (column < source->columns) {
                read_column(dtype, source->blocks + column * source->column_bytes,
                            source->block_bytes, source->depth, &pair[half]);
            }
        }
        write_pair(dtype, pair, index, quarters, unit);
    }
}

static void pack_any_unit(ty_dtype dtype, const unit_source *source, uint8_t *unit) {
    switch (dtype) {
    case TY_Q4_0:
        pack_unit(TY_Q4_0, 2, source, unit);
        break;
    case TY_Q5_0:
        pack_unit(TY_Q5_0, 2, source, unit);
        break;
    case TY_Q5_1:
        pack_unit(TY_Q5_1, 2, source, unit);
        break;
    case TY_Q8_0:
        pack_unit(TY_Q8_0, 2, source, unit);
        break;
    case TY_Q4_K:
        pack_unit(TY_Q4_K, 4, source, unit);
        break;
    case TY_Q5_K:
        pack_unit(TY_Q5_K, 4, source, unit);
        break;
    default:
        pack_unit(TY_Q6_K, 4, source, unit);
        break;
    }
}

/* Whole tiles of a matrix, which one thread packs. */
typedef struct band {
    ty_dtype dtype;
    unit_source whole;
    uint8_t *target;
} band;

static void *pack_band(void *argument) {
    const band *own = argument;
    int64_t unit_depth = gpu_unit_depth(own->dtype);
    int64_t unit_bytes = gpu_unit_bytes(own->dtype);
    uint8_t *unit = own->target;
    for (int64_t tile = 0; tile < own->whole.columns; tile += GPU_TILE_COLUMNS) {
        unit_source source = own->whole;
        source.blocks += tile * source.column_bytes;
        source.columns -= tile;
        for (int64_t left = own->whole.depth; left > 0; left -= unit_depth, unit += unit_bytes) {
            source.depth = gpu_least(unit_depth, left);
            pack_any_unit(own->dtype, &source, unit);
            source.blocks += left > unit_depth ? unit_bytes / GPU_TILE_COLUMNS : 0;
        }
    }
    return NULL;
}

static void pack_in_bands(const band *matrix, int64_t count) {
    band bands[MOST_THREADS];
    pthread_t helpers[MOST_THREADS];
    int started = 0;
    int64_t columns = matrix->whole.columns;
    int64_t width = gpu_round_up(gpu_ceiling(columns, count), GPU_TILE_COLUMNS);
    band *next = bands;
    for (int64_t first = 0; first < columns; first += width, next++) {
        *next = *matrix;
        next->whole.blocks += first * matrix->whole.column_bytes;
        next->whole.columns = gpu_least(width, columns - first);
        next->target += gpu_tiles_bytes(matrix->dtype, matrix->whole.depth, first);
        if (first + width < columns && ty_thread_start(&helpers[started], pack_band, next)) {
            started++;
        } else {
            pack_band(next);
        }
    }
    while (started > 0) {
        pthread_join(helpers[--started], NULL);
    }
}

bool gpu_pack_tiles(const ty_operand *source, const void *data, void *target, uint64_t bytes,
                    uint32_t threads) {
    int depth_axis = ty_operand_block_axis(source);
    if (!ty_dtype_is_quantised(source->dtype) || source->rank < 2 ||
        depth_axis < (int)source->rank - 2) {
        return false;
    }
    int column_axis = 2 * (int)source->rank - 3 - depth_axis;
    const ty_dtype_traits *traits = ty_dtype_lookup(source->dtype);
    unit_source whole = {
        .blocks = (const uint8_t *)data + ty_dtype_bytes(source->dtype, source->offset),
        .block_bytes = traits->block_bytes,
        .column_bytes = source->strides[column_axis] / traits->block_elements * traits->block_bytes,
        .columns = source->shape[column_axis],
        .depth = source->shape[depth_axis],
    };
    if (bytes != gpu_tiles_bytes(source->dtype, whole.depth, whole.columns)) {
        return false;
    }
    int64_t count = gpu_least(gpu_least(threads, MOST_THREADS), (int64_t)bytes / LEAST_BAND_BYTES);
    pack_in_bands(&(band){source->dtype, whole, target}, gpu_most(count, 1));
    return true;
}
