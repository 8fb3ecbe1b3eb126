/* Reads block-quantised weights in GGUF's layouts, which sdk/kit/dequantise.c spells out. */
#ifndef TENSORYARD_GPU_BLOCKS_CUH
#define TENSORYARD_GPU_BLOCKS_CUH

#include "common.cuh"
#include "weight_arguments.h"

/* Most blocks are aligned to two bytes only. */
template <int Count> DEVICE void load_words(uint32_t *words, uint64_t address) {
    const uint16_t *halves = global<uint16_t>(address);
    UNROLL for (int word = 0; word < Count; word++) {
        words[word] = halves[2 * word] | uint32_t(halves[2 * word + 1]) << 16;
    }
}

template <int Count> DEVICE void load_aligned_words(uint32_t *words, uint64_t address) {
    UNROLL for (int word = 0; word < Count; word += 4) {
        uint4 unit = global<uint4>(address)[word / 4];
        words[word] = unit.x;
        words[word + 1] = unit.y;
        words[word + 2] = unit.z;
        words[word + 3] = unit.w;
    }
}

DEVICE float load_f16(uint64_t address) {
    return f16_to_float(*global<uint16_t>(address));
}

/* GPU_RUN neighbouring elements. Each is its byte of `codes`, times the scale of its half of the
   run, plus that half's offset. */
struct block_run {
    static constexpr int WORDS = GPU_RUN / 4;
    static constexpr uint32_t NIBBLES = 0x0f0f0f0f;
    static constexpr uint32_t BITS = 0x01010101;
    uint32_t codes[WORDS];
    float scales[2], offsets[2];

    METHOD void read(ty_dtype dtype, uint64_t line, uint32_t run) {
        if (dtype == TY_Q6_K) {
            read_q6_k(line + uint64_t(run / 8) * 210, run % 8);
            return;
        }
        if (dtype == TY_Q4_K || dtype == TY_Q5_K) {
            read_grouped(line + uint64_t(run / 8) * (dtype == TY_Q5_K ? 176 : 144), run % 8,
                         dtype == TY_Q5_K);
        } else if (dtype == TY_Q8_0) {
            read_q8_0(line + uint64_t(run) * 34);
        } else {
            read_nibbles(dtype, line, run);
        }
        scales[1] = scales[0];
        offsets[1] = offsets[0];
    }

    METHOD float at(int element) const {
        constexpr uint32_t TWO_TO_THE_23 = 0x4b000000;
        uint32_t bits = __byte_perm(codes[element / 4], TWO_TO_THE_23, 0x7440 + element % 4);
        return fmaf(__uint_as_float(bits) - 0x1p23f, scales[element / 16], offsets[element / 16]);
    }

    /* Moves the elements down by a vector, so that a loop can take them from the front. */
    METHOD void drop_vector(int dropped) {
        UNROLL for (int word = 0; word + 2 < WORDS; word++) {
            codes[word] = codes[word + 2];
        }
        if (dropped > 0) {
            scales[0] = scales[1];
            offsets[0] = offsets[1];
        }
    }

    METHOD void read_q8_0(uint64_t block) {
        load_words<WORDS>(codes, block + 2);
        scales[0] = load_f16(block);
        offsets[0] = -128 * scales[0];
        UNROLL for (uint32_t &word : codes) {
            word ^= BITS << 7;
        }
    }

    METHOD void read_nibbles(ty_dtype dtype, uint64_t line, uint32_t run) {
        uint32_t header = dtype == TY_Q4_0 ? 2 : dtype == TY_Q5_0 ? 6 : 8;
        uint64_t block = line + uint64_t(run) * (header + 16);
        uint32_t nibbles[WORDS / 2];
        uint32_t fifth = 0;
        load_words<WORDS / 2>(nibbles, block + header);
        if (dtype != TY_Q4_0) {
            load_words<1>(&fifth, block + header - 4);
        }
        scales[0] = load_f16(block);
        offsets[0] =
            dtype == TY_Q5_1 ? load_f16(block + 2) : (dtype == TY_Q4_0 ? -8 : -16) * scales[0];
        UNROLL for (int word = 0; word < WORDS; word++) {
            /* The product moves each of four bits to a byte of its own. */
            uint32_t spread = (fifth >> 4 * word & 15) * 0x00204081 & BITS;
            codes[word] = (nibbles[word % 4] >> word / 4 * 4 & NIBBLES) | spread << 4;
        }
    }

    METHOD void read_grouped(uint64_t block, uint32_t group, bool five_bits) {
        uint32_t head[4];
        uint32_t fifth[WORDS] = {};
        load_aligned_words<4>(head, block);
        load_aligned_words<WORDS>(codes, block + (five_bits ? 48 : 16) + group / 2 * 32);
        if (five_bits) {
            load_aligned_words<WORDS>(fifth, block + 16);
        }
        UNROLL for (int word = 0; word < WORDS; word++) {
            codes[word] = (codes[word] >> group % 2 * 4 & NIBBLES) | (fifth[word] >> group & BITS)
                                                                         << 4;
        }
        uint32_t scale = head[1] >> group % 4 * 8;
        uint32_t minimum = head[2] >> group % 4 * 8;
        if (group >= 4) {
            uint32_t lows = head[3] >> group % 4 * 8;
            scale = (lows & 15) | (scale >> 2 & 48);
            minimum = (lows >> 4 & 15) | (minimum >> 2 & 48);
        }
        scales[0] = f16_to_float(uint16_t(head[0])) * float(scale & 63);
        offsets[0] = -f16_to_float(uint16_t(head[0] >> 16)) * float(minimum & 63);
    }

    METHOD void read_q6_k(uint64_t block, uint32_t row) {
        uint32_t tops[WORDS];
        load_words<WORDS>(codes, block + row / 4 * 64 + row % 2 * 32);
        load_words<WORDS>(tops, block + 128 + row / 4 * 32);
        uint32_t factors = global<uint16_t>(block + 192)[row];
        float scale = load_f16(block + 208);
        UNROLL for (int word = 0; word < WORDS; word++) {
            codes[word] = (codes[word] >> row % 4 / 2 * 4 & NIBBLES) |
                          (tops[word] >> row % 4 * 2 & 3 * BITS) << 4;
        }
        UNROLL for (int half = 0; half < 2; half++) {
            scales[half] = scale * float(int8_t(factors >> half * 8));
            offsets[half] = -32 * scales[half];
        }
    }
};

#endif
