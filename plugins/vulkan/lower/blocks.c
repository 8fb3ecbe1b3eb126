/* Block-quantised weights: binding them, expanding them, and packing them.

   Packed weights take the same bytes as GGUF's, but in planes that a shader loads in aligned
   vectors. Each plane has an entry for every group of 32 weights, or for every block of 256. Its
   order is by strip of eight columns, then along the depth, then by column within the strip.

   plane       bytes  types             holds
   low         16     all               nibbles: word j has weights 8j to 8j + 3 in its low ones,
                                        and the next four in its high ones. Q8_0: weights 0 to 15
   high        4      Q5_0, Q5_1, Q5_K  bit q of byte b is the fifth of weight 4q + b
               8      Q6_K              the same with two bits, and four quads to a word
               16     Q8_0              weights 16 to 31
   per group   2, 4   all but Q4_K, Q5_K  the scale, and Q5_1's minimum; Q6_K's two factors
   per block   16     Q4_K, Q5_K        scale and minimum; a byte for each group, with its scale's
                                        factor under the low two bits of its minimum's; and a
                                        nibble for each, with the other four
               2      Q6_K              the scale */
#include "ops.h"
#include "threads.h"

#include <stdatomic.h>
#include <string.h>

enum { EXPANDING_THREADS = 256 };

ty_operand vk_blocks_as(const ty_operand *operand, ty_dtype unit) {
    int64_t size = ty_dtype_bytes(unit, 1);
    int block_axis = ty_operand_block_axis(operand);
    ty_operand units = *operand;
    units.dtype = unit;
    units.offset = ty_dtype_bytes(operand->dtype, operand->offset) / size;
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        int64_t *count = (int)axis == block_axis ? &units.shape[axis] : &units.strides[axis];
        *count = ty_dtype_bytes(operand->dtype, *count) / size;
    }
    return units;
}

uint64_t vk_packed_block_bytes(ty_dtype dtype, int64_t depth, int64_t columns) {
    return (uint64_t)(ty_dtype_bytes(dtype, depth) * vk_divide_up(columns, STRIP) * STRIP);
}

void vk_kernel_bind_blocks(vk_kernel *kernel, uint32_t slot, const ty_operand *operand) {
    kernel->variant.constants[ID_BLOCK_TYPE] = operand->dtype;
    kernel->variant.constants[ID_BLOCKS_PACKED] = operand->packing != 0;
    if (!operand->packing) {
        ty_operand bytes = vk_blocks_as(operand, TY_U8);
        vk_kernel_bind(kernel, slot, &bytes);
        return;
    }
    int64_t depth = operand->shape[operand->rank - 2];
    int64_t columns = operand->shape[operand->rank - 1];
    kernel->views[slot] =
        (vk_view){.dtype = TY_U8,
                  .tensor = operand->tensor,
                  .end = (int64_t)vk_packed_block_bytes(operand->dtype, depth, columns)};
    kernel->parameters.space.packed_groups =
        (uint32_t)(depth / BLOCK_GROUP * vk_divide_up(columns, STRIP) * STRIP);
}

void vk_kernel_start_expanding(vk_kernel *kernel, const ty_operand *source,
                               const ty_operand *target) {
    vk_kernel_init(kernel, SHADER_EXPAND, target);
    kernel->variant.constants[ID_THREADS] = EXPANDING_THREADS;
    vk_kernel_bind_blocks(kernel, 0, source);
    vk_kernel_bind(kernel, SLOT_OUTPUT, target);
}

void vk_emit_expansion(vk_lowering *lowering, vk_kernel *kernel, uint32_t block_axis) {
    vk_kernel_take_columns(kernel, block_axis, kernel->extents[block_axis]);
    vk_kernel_merge(kernel);
    vk_kernel_choose_lanes(kernel);
    vk_emit(lowering, kernel,
            vk_divide_up(vk_kernel_rows(kernel), STRIP) *
                vk_divide_up(kernel->columns, 8 * EXPANDING_THREADS / STRIP));
}

/* ---- Packing ---- */

/* Eight bytes are handled at once, and the host is little-endian, as the device is. */
#define EACH_BYTE UINT64_C(0x0101010101010101)

static uint64_t octet_at(const uint8_t *bytes) {
    uint64_t octet = 0;
    memcpy(&octet, bytes, sizeof octet);
    return octet;
}

/* Bit i of the argument becomes byte i. */
static uint64_t spread_bits(uint8_t bits) {
    return ((bits * EACH_BYTE & UINT64_C(0x8040201008040201)) + 0x7f * EACH_BYTE) >> 7 & EACH_BYTE;
}

/* The codes of weights 8 * `octet` on in a group of a block, a byte each. */
static uint64_t read_codes(ty_dtype dtype, const uint8_t *block, size_t group, size_t octet) {
    uint64_t low = 0;
    uint64_t high = 0;
    if (dtype == TY_Q6_K) {
        low = octet_at(block + group / 4 * 64 + group % 2 * 32 + 8 * octet) >> group % 4 / 2 * 4;
        high = octet_at(block + 128 + group / 4 * 32 + 8 * octet) >> group % 4 * 2 & 3 * EACH_BYTE;
    } else if (dtype == TY_Q4_K || dtype == TY_Q5_K) {
        const uint8_t *nibbles = block + (dtype == TY_Q5_K ? 48 : 16);
        low = octet_at(nibbles + group / 2 * 32 + 8 * octet) >> group % 2 * 4;
        high = dtype == TY_Q5_K ? octet_at(block + 16 + 8 * octet) >> group & EACH_BYTE : 0;
    } else {
        const uint8_t *nibbles = block + (dtype == TY_Q4_0 ? 2 : dtype == TY_Q5_0 ? 6 : 8);
        low = octet_at(nibbles + octet % 2 * 8) >> octet / 2 * 4;
        high = dtype == TY_Q4_0 ? 0 : spread_bits((nibbles - 4)[octet]);
    }
    return (low & 15 * EACH_BYTE) | high << 4;
}

static void pack_codes(ty_dtype dtype, const uint8_t *block, size_t group, uint8_t *low,
                       uint8_t *high) {
    if (dtype == TY_Q8_0) {
        memcpy(low, block + 2, 16);
        memcpy(high, block + 18, 16);
        return;
    }
    const uint32_t nibbles = 0x0f0f0f0f;
    uint32_t width = dtype == TY_Q6_K ? 2 : 1;
    uint32_t low_words[4];
    uint32_t high_words[2] = {0};
    for (size_t octet = 0; octet < 4; octet++) {
        uint64_t codes = read_codes(dtype, block, group, octet);
        uint32_t first = (uint32_t)codes;
        uint32_t second = (uint32_t)(codes >> 32);
        size_t bit = 2 * octet * width;
        low_words[octet] = (first & nibbles) | (second & nibbles) << 4;
        high_words[bit / 8] |= ((first >> 4 & nibbles) | (second >> 4 & nibbles) << width)
                               << bit % 8;
    }
    memcpy(low, low_words, 16);
    if (dtype == TY_Q6_K) {
        memcpy(high, high_words, 8);
    } else if (dtype != TY_Q4_0 && dtype != TY_Q4_K) {
        memcpy(high, high_words, 4);
    }
}

static void pack_factors(const uint8_t *block, uint8_t *target) {
    const uint8_t *factors = block + 4;
    memcpy(target, block, 4);
    memset(target + 12, 0, 4);
    for (size_t group = 0; group < 8; group++) {
        int scale = factors[group] & 63;
        int minimum = factors[group + 4] & 63;
        if (group >= 4) {
            scale = (factors[group + 4] & 15) | factors[group - 4] >> 6 << 4;
            minimum = factors[group + 4] >> 4 | factors[group] >> 6 << 4;
        }
        target[4 + group] = (uint8_t)(scale | minimum << 6);
        target[12 + group / 2] |= (uint8_t)(minimum >> 2 << group % 2 * 4);
    }
}

/* The bytes of an entry in each plane but the first. */
typedef struct plane_sizes {
    size_t high;
    size_t per_group;
    size_t per_block;
} plane_sizes;

static const plane_sizes sizes_by_type[] = {
    [TY_Q4_0 - TY_Q4_0] = {0, 2, 0},  [TY_Q5_0 - TY_Q4_0] = {4, 2, 0},
    [TY_Q5_1 - TY_Q4_0] = {4, 4, 0},  [TY_Q8_0 - TY_Q4_0] = {16, 2, 0},
    [TY_Q4_K - TY_Q4_0] = {0, 0, 16}, [TY_Q5_K - TY_Q4_0] = {4, 0, 16},
    [TY_Q6_K - TY_Q4_0] = {8, 2, 2},
};

/* `number` is the block's place among blocks, and `count` that of groups in a plane. */
static void pack_block(ty_dtype dtype, const uint8_t *block, size_t number, size_t count,
                       uint8_t *target) {
    const plane_sizes *sizes = &sizes_by_type[dtype - TY_Q4_0];
    size_t groups = sizes->per_block ? 8 : 1;
    uint8_t *high = target + 16 * count;
    uint8_t *per_group = high + sizes->high * count;
    uint8_t *per_block = per_group + sizes->per_group * count + sizes->per_block * number;
    for (size_t group = 0; group < groups; group++) {
        size_t place = (number / STRIP * groups + group) * STRIP + number % STRIP;
        pack_codes(dtype, block, group, target + 16 * place, high + sizes->high * place);
        if (dtype == TY_Q5_1) {
            memcpy(per_group + 4 * place, block, 4);
        } else if (sizes->per_group) {
            memcpy(per_group + 2 * place, dtype == TY_Q6_K ? block + 192 + 2 * group : block, 2);
        }
    }
    if (dtype == TY_Q6_K) {
        memcpy(per_block, block + 208, 2);
    } else if (sizes->per_block) {
        pack_factors(block, per_block);
    }
}

typedef struct packer {
    const ty_operand *source;
    const uint8_t *start;
    uint8_t *target;
    _Atomic int64_t next_column;
} packer;

static void *pack_strips(void *argument) {
    static const uint8_t zeros[256];
    packer *self = argument;
    const ty_operand *source = self->source;
    const ty_dtype_traits *traits = ty_dtype_lookup(source->dtype);
    int64_t depth = source->shape[source->rank - 2];
    int64_t columns = source->shape[source->rank - 1];
    int64_t blocks = depth / traits->block_elements;
    int64_t pitch = ty_dtype_bytes(source->dtype, source->strides[source->rank - 1]);
    size_t count = (size_t)(depth / BLOCK_GROUP * vk_divide_up(columns, STRIP) * STRIP);
    for (int64_t first = 0; (first = atomic_fetch_add(&self->next_column, STRIP)) < columns;) {
        size_t number = (size_t)(first * blocks);
        for (int64_t block = 0; block < blocks; block++) {
            const uint8_t *line = self->start + block * traits->block_bytes;
            for (int64_t column = first; column < first + STRIP; column++) {
                pack_block(source->dtype, column < columns ? line + column * pitch : zeros,
                           number++, count, self->target);
            }
        }
    }
    return NULL;
}

void vk_pack_blocks(const ty_operand *source, const void *data, void *target, uint32_t threads) {
    const uint64_t bytes_per_thread = 1 << 20;
    packer self = {.source = source,
                   .start = (const uint8_t *)data + ty_dtype_bytes(source->dtype, source->offset),
                   .target = target};
    uint64_t useful = ty_operand_span(source) / bytes_per_thread;
    vk_run_on_threads(pack_strips, &self, useful < threads ? (uint32_t)useful : threads);
}
