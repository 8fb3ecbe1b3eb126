/* Packed quantised weights, whose layout plugins/gpu/weight_tiles.c describes, on their way from
   memory to the left operands of tensor cores. GPU_TYPE_1 is their type, GPU_WIDTH the bytes of a
   unit, and GPU_KIND the units in a warp's ring. */
#ifndef TENSORYARD_GPU_WEIGHT_TILES_CUH
#define TENSORYARD_GPU_WEIGHT_TILES_CUH

#include "../weight_arguments.h"
#include "fragments.cuh"

constexpr int MOST_QUARTERS = 4;
constexpr int QUARTER_STEPS = GPU_TENSOR_DEPTH / 16;

DEVICE bool weights_are(ty_dtype dtype) {
    return constant<GPU_TYPE_1>() == dtype;
}

/* A quarter is GPU_TENSOR_DEPTH deep. */
DEVICE int unit_quarters() {
    return weights_are(TY_Q4_K) || weights_are(TY_Q5_K) || weights_are(TY_Q6_K) ? 4 : 2;
}

/* ---- Pairs of f16 ---- */

DEVICE uint32_t pair_subtract(uint32_t left, uint32_t right) {
    uint32_t result;
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(left), "r"(right));
    return result;
}

DEVICE uint32_t pair_multiply(uint32_t left, uint32_t right) {
    uint32_t result;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(left), "r"(right));
    return result;
}

DEVICE uint32_t pair_multiply_add(uint32_t left, uint32_t right, uint32_t addend) {
    uint32_t result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
    return result;
}

/* One half in both places, which costs no instruction. */
DEVICE uint32_t pair_of(uint32_t pair, int half) {
    uint32_t low;
    uint32_t high;
    asm("{\n.reg .b16 %%low, %%high;\nmov.b32 {%%low, %%high}, %2;\n"
        "mov.b32 %0, {%%low, %%low};\nmov.b32 %1, {%%high, %%high};\n}"
        : "=r"(low), "=r"(high)
        : "r"(pair));
    return half == 0 ? low : high;
}

/* (bits & mask) | rest, with the mask in both halves. */
DEVICE uint32_t insert_bits(uint32_t bits, uint32_t mask, uint32_t rest) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;"
        : "=r"(result)
        : "r"(bits), "r"(mask * 0x10001), "r"(rest));
    return result;
}

/* Bits that are put at position 0 of 1024, or at position 4 of 64, add their value to it. */
constexpr uint32_t PAIR_1024 = 0x64006400;
constexpr uint32_t PAIR_64 = 0x54005400;

constexpr uint32_t PAIR_1 = 0x3c003c00;

/* A block's scale, and the factor of one of its groups. Only the K types have factors. */
struct scale_factors {
    uint32_t whole, own;

    METHOD uint32_t product() const {
        return unit_quarters() == 4 ? pair_multiply(whole, own) : whole;
    }
};

/* A unit, as one lane reads it. The halves of a scale word belong to the lane's
   two columns. */
struct weight_unit {
    const unsigned char *bytes;
    uint32_t fields[9] = {};

    METHOD explicit weight_unit(const unsigned char *bytes) : bytes(bytes) {
        const unsigned char *scales = scale_plane();
        uint32_t pair = threadIdx.x % GPU_LANES / 4;
        read_words(fields, scales + pair * 16);
        if (unit_quarters() == 4 || weights_are(TY_Q5_1)) {
            read_words(fields + 4, scales + 128 + pair * 16);
        }
        if (weights_are(TY_Q6_K)) {
            fields[8] = reinterpret_cast<const uint32_t *>(scales + 256)[pair];
        }
    }

    static METHOD void read_words(uint32_t *words, const unsigned char *address) {
        uint4 unit = *reinterpret_cast<const uint4 *>(address);
        words[0] = unit.x;
        words[1] = unit.y;
        words[2] = unit.z;
        words[3] = unit.w;
    }

    static METHOD int high_bits() {
        return weights_are(TY_Q8_0)                           ? 4
               : weights_are(TY_Q6_K)                         ? 2
               : weights_are(TY_Q4_0) || weights_are(TY_Q4_K) ? 0
                                                              : 1;
    }

    static METHOD bool has_minima() {
        return weights_are(TY_Q4_K) || weights_are(TY_Q5_K) || weights_are(TY_Q5_1);
    }

    METHOD const unsigned char *high_plane() const {
        return bytes + unit_quarters() * 512;
    }

    METHOD const unsigned char *scale_plane() const {
        return high_plane() + unit_quarters() * high_bits() * 128;
    }

    /* Of Q4_K and Q5_K: the scales' factors, then the minima's. */
    METHOD uint32_t factor(int index) const {
        uint32_t bits;
        if (index < 12) {
            bits = insert_bits(fields[2 + index / 2] >> index % 2 * 6, 63, PAIR_1024);
        } else {
            bits =
                insert_bits(fields[2 + index % 4] >> 12, 15,
                            insert_bits(fields[index / 2] >> (8 + index % 2 * 2), 48, PAIR_1024));
        }
        return pair_subtract(bits, PAIR_1024);
    }

    static METHOD uint32_t byte_of(uint32_t word, int byte) {
        constexpr uint32_t PAIR_1152 = PAIR_1024 + 0x00800080;
        return pair_subtract(__byte_perm(word, PAIR_1024, byte == 0 ? 0x5250 : 0x5351), PAIR_1152);
    }

    /* For a step of 16. */
    METHOD scale_factors scale_at(int step) const {
        if (weights_are(TY_Q6_K)) {
            return {fields[8], byte_of(fields[step / 2], step % 2)};
        }
        return unit_quarters() == 4 ? scale_factors{fields[0], factor(step / 2)}
                                    : scale_factors{fields[step / 2 % 4], PAIR_1};
    }

    METHOD scale_factors minimum_at(int step) const {
        return unit_quarters() == 4 ? scale_factors{fields[1], factor(8 + step / 2)}
                                    : scale_factors{fields[4 + step / 2 % 4], PAIR_1};
    }

    /* Where the high bits of a step's first column start. The second's are 4 places up. */
    static METHOD uint32_t high_word(const uint32_t (&high)[4], int step) {
        return high_bits() == 1 ? high[0] : high[step / 2];
    }

    static METHOD int high_place(int step) {
        return high_bits() == 1 ? step : step % 2 * 2;
    }

    /* Brings the bit at `position` to position 4. */
    static METHOD uint32_t moved(uint32_t word, int position) {
        return position < 4 ? word << (4 - position) : word >> (position - 4);
    }

    /* The whole numbers of an eighth of a quarter, for both columns. */
    static METHOD void read_codes(const uint32_t (&low)[4], const uint32_t (&high)[4], int eighth,
                                  uint32_t (&codes)[2]) {
        if (weights_are(TY_Q8_0)) {
            uint32_t word = eighth < 4 ? low[eighth % 4] : high[eighth % 4];
            codes[0] = byte_of(word, 0);
            codes[1] = byte_of(word, 1);
            return;
        }
        uint32_t rests[] = {PAIR_1024, PAIR_64};
        if (high_bits() != 0) {
            uint32_t tops =
                moved(high_word(high, eighth / 2), high_place(eighth / 2) + eighth % 2 * 8);
            uint32_t mask = high_bits() == 1 ? 0x10 : 0x30;
            rests[0] = insert_bits(tops, mask, PAIR_1024);
            rests[1] = insert_bits(tops, mask << 4, PAIR_64);
        }
        uint32_t middle = (has_minima() ? 0 : 8 << high_bits()) * 0x10001;
        uint32_t nibbles = low[eighth / 2] >> eighth % 2 * 8;
        codes[0] = pair_subtract(insert_bits(nibbles, 0x0f, rests[0]), PAIR_1024 + middle);
        codes[1] = pair_subtract(insert_bits(nibbles, 0xf0, rests[1]), PAIR_64 + middle * 16);
    }

    METHOD void read_quarter(int quarter, uint32_t (&low)[4], uint32_t (&high)[4]) const {
        uint32_t place = quarter * GPU_LANES + threadIdx.x % GPU_LANES;
        read_words(low, bytes + place * 16);
        if (high_bits() == 4) {
            read_words(high, high_plane() + place * 16);
        } else if (high_bits() == 2) {
            uint2 words = reinterpret_cast<const uint2 *>(high_plane())[place];
            high[0] = words.x;
            high[1] = words.y;
        } else if (high_bits() == 1) {
            high[0] = reinterpret_cast<const uint32_t *>(high_plane())[place];
        }
    }

    METHOD void expand(int quarter, uint32_t (&weights)[QUARTER_STEPS][4]) const {
        uint32_t low[4];
        uint32_t high[4] = {};
        read_quarter(quarter, low, high);
        UNROLL for (int step = 0; step < QUARTER_STEPS; step++) {
            uint32_t scale = scale_at(quarter * QUARTER_STEPS + step).product();
            uint32_t minimum = minimum_at(quarter * QUARTER_STEPS + step).product();
            uint32_t codes[2][2];
            read_codes(low, high, 2 * step, codes[0]);
            read_codes(low, high, 2 * step + 1, codes[1]);
            UNROLL for (int item = 0; item < 4; item++) {
                uint32_t code = codes[item / 2][item % 2];
                weights[step][item] = has_minima()
                                          ? pair_multiply_add(code, pair_of(scale, item % 2),
                                                              pair_of(minimum, item % 2))
                                          : pair_multiply(code, pair_of(scale, item % 2));
            }
        }
    }
};

/* A warp's own ring of units in shared memory. Once it is full, each `take` is followed by a
   `fetch`, which reuses that unit's place. */
struct unit_ring {
    static constexpr int MOST_STAGES = 8;
    static constexpr int MOST_COPIES = 7;
    uint32_t own; /* a lane's offset in each run of 512 bytes */
    uint32_t place, end;

    METHOD unit_ring(uint32_t first_byte, int warp) : own(threadIdx.x % GPU_LANES * 16) {
        /* The shuffle hides that most of the address is the same in every lane. ptxas 13.0 makes an
           illegal instruction of a copy with both a uniform offset and a cache policy. */
        place = shuffle_xor(
            shared_start() + first_byte + warp * stages() * unit_bytes() + (own ^ 16), 1);
        end = place + stages() * unit_bytes();
    }

    static METHOD int stages() {
        return constant<GPU_KIND>();
    }

    static METHOD uint32_t unit_bytes() {
        return constant<GPU_WIDTH>();
    }

    /* `address` includes `own`. Weights that are read Once push nothing else out of the cache. */
    template <bool Once> METHOD void fetch(uint64_t address, bool exists) {
        uint64_t policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        __syncwarp();
        UNROLL for (uint32_t done = 0; done < MOST_COPIES * 512; done += 512) {
            bool inside =
                done + 512 <= unit_bytes() || (done < unit_bytes() && own < unit_bytes() - done);
            if (Once && exists && inside) {
                asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(
                                 place + done),
                             "l"(address + done), "l"(policy)
                             : "memory");
            } else if (exists && inside) {
                copy_unit(place + done, address + done, 16);
            }
        }
        commit_copies();
        place += unit_bytes();
        place -= place == end ? stages() * unit_bytes() : 0;
    }

    template <int Stages = MOST_STAGES> static METHOD void await_oldest() {
        if (stages() == Stages) {
            await_copies<Stages - 1>();
        } else if constexpr (Stages > 1) {
            await_oldest<Stages - 1>();
        }
    }

    METHOD weight_unit take() const {
        await_oldest();
        __syncwarp();
        return weight_unit(shared_memory + (place - shared_start() - own));
    }
};

#endif
