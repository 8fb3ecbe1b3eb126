/* One row times packed weights in integers, which takes a third of the instructions of f16.

   Each group of the row, the elements that share a weight's scale, becomes 16-bit integers and a
   scale. A span is four groups. The eight columns of mma.sync's right operand are the two bytes of
   each of those, and zero outside it, so lane l ends a span with the exact products of group l % 4
   and applies that group's scales alone. */
#ifndef TENSORYARD_GPU_DIGIT_PRODUCT_CUH
#define TENSORYARD_GPU_DIGIT_PRODUCT_CUH

#include "weight_tiles.cuh"

struct digit_product {
    /* Shared memory has 16 bytes for each vector of the row, then each group's scale and sum. */
    uint4 *digits;
    float2 *groups;
    int32_t vectors;
    float sums[2] = {};

    METHOD digit_product(unsigned char *memory, int32_t, int32_t vectors)
        : digits(reinterpret_cast<uint4 *>(memory)),
          groups(reinterpret_cast<float2 *>(digits + vectors)), vectors(vectors) {
    }

    static METHOD int group_steps() {
        return weights_are(TY_Q6_K) ? 1 : 2;
    }

    METHOD void keep(int32_t, int32_t index, const vector<float> &values) const {
        constexpr float LARGEST = 127 * 256;
        constexpr float ROUNDER = 0x1.8p23f + 128; /* so that the low byte counts from -128 */
        float top = 0x1p-100f;
        float sum = 0;
        UNROLL for (float value : values.at) {
            top = fmaxf(top, fabsf(value));
            sum += value;
        }
        top = team_max(top, 2 * group_steps());
        sum = team_sum(sum, 2 * group_steps());
        float factor = LARGEST * fast_reciprocal(top);
        uint32_t pairs[4];
        UNROLL for (int pair = 0; pair < 4; pair++) {
            pairs[pair] = __byte_perm(
                __float_as_uint(fmaf(values.at[2 * pair], factor, ROUNDER)),
                __float_as_uint(fmaf(values.at[2 * pair + 1], factor, ROUNDER)), 0x5410);
        }
        /* Of the two threads of a step, the first stores the high bytes and the second the low. */
        bool second = index % 2 != 0;
        UNROLL for (uint32_t &pair : pairs) {
            pair = __byte_perm(pair, shuffle_xor(pair, 1), second ? 0x2604 : 0x7351) ^
                   (second ? 0x80808080 : 0);
        }
        uint32_t place = index;
        if (group_steps() == 2) {
            place = (place & ~14u) | (place & 2) << 2 | (place & 12) >> 1;
        }
        if (index < vectors) {
            digits[place] = {pairs[0], pairs[1], pairs[2], pairs[3]};
        }
        if (index < vectors && (index & (2 * group_steps() - 1)) == 0) {
            groups[index >> group_steps()] = {top * (1 / LARGEST), sum};
        }
    }

    /* Four codes of each column. With four bits, the second is left as 16 times itself plus the
       first. */
    static METHOD void read_codes(const uint32_t (&low)[4], const uint32_t (&high)[4], int step,
                                  uint32_t *codes) {
        constexpr uint32_t NIBBLES = 0x0f0f;
        int bits = weight_unit::high_bits();
        if (bits == 4) {
            const uint32_t *words = (step < 2 ? low : high) + step % 2 * 2;
            codes[0] = __byte_perm(words[0], words[1], 0x6240);
            codes[1] = __byte_perm(words[0], words[1], 0x7351);
        } else if (bits == 0) {
            codes[0] = low[step] & NIBBLES * 0x10001;
            codes[1] = low[step];
        } else {
            uint32_t tops = weight_unit::high_word(high, step);
            uint32_t mask = bits == 1 ? 0x10101010 : 0x30303030;
            UNROLL for (int column = 0; column < 2; column++) {
                codes[column] = insert_bits(
                    low[step] >> 4 * column, NIBBLES,
                    weight_unit::moved(tops, weight_unit::high_place(step) + 4 * column) & mask);
            }
        }
    }

    /* The scales and minima of this lane's group of a span, as pairs of f16. */
    static METHOD void read_scales(const weight_unit &unit, int span, uint32_t &scale,
                                   uint32_t &minimum) {
        uint32_t lane = threadIdx.x % GPU_LANES;
        const uint32_t *words = reinterpret_cast<const uint32_t *>(unit.scale_plane());
        auto field = [&](uint32_t index) {
            return words[index / 4 * GPU_LANES + lane / 4 * 4 + index % 4];
        };
        uint32_t group = lane % 4;
        minimum = 0;
        if (unit_quarters() == 2) {
            scale = words[lane];
            minimum = weights_are(TY_Q5_1) ? words[GPU_LANES + lane] : 0;
        } else if (weights_are(TY_Q6_K)) {
            uint32_t factors = field(2 * span + group / 2) >> group % 2 * 8;
            scale = pair_multiply(weight_unit::byte_of(factors, 0), unit.fields[8]);
        } else {
            uint32_t last = field(6 + group / 2);
            uint32_t bits[] = {
                insert_bits(field(2 + 2 * span + group / 2) >> group % 2 * 6, 63, PAIR_1024),
                span == 0 ? insert_bits(last >> group % 2 * 6, 63, PAIR_1024)
                          : insert_bits(field(2 + group) >> 12, 15,
                                        insert_bits(last >> (8 + group % 2 * 2), 48, PAIR_1024))};
            scale = pair_multiply(pair_subtract(bits[0], PAIR_1024), unit.fields[0]);
            minimum = pair_multiply(pair_subtract(bits[1], PAIR_1024), unit.fields[1]);
        }
    }

    METHOD void add_span(const weight_unit &unit, int span, float2 group,
                         const int32_t (&products)[4]) {
        int32_t whole[] = {products[0] * 256 + products[1], products[2] * 256 + products[3]};
        float factors[] = {group.x, group.x};
        if (weight_unit::high_bits() == 0) {
            whole[1] -= whole[0];
            factors[1] /= 16;
        }
        uint32_t scale;
        uint32_t minimum;
        read_scales(unit, span, scale, minimum);
        float middle = weight_unit::has_minima() ? 0 : float(8 << weight_unit::high_bits());
        UNROLL for (int column = 0; column < 2; column++) {
            float product = weight_unit::has_minima()
                                ? float(whole[column]) * factors[column]
                                : fmaf(float(whole[column]), factors[column], -middle * group.y);
            sums[column] += f16_to_float(uint16_t(scale >> 16 * column)) * product;
            if (weight_unit::has_minima()) {
                sums[column] += f16_to_float(uint16_t(minimum >> 16 * column)) * group.y;
            }
        }
    }

    template <int GroupSteps>
    METHOD void multiply_span(const weight_unit &unit, int span, int32_t first) {
        uint32_t lane = threadIdx.x % GPU_LANES;
        const uint32_t *words =
            reinterpret_cast<const uint32_t *>(digits) + (first + span) * GroupSteps * GPU_LANES;
        uint32_t own[] = {words[lane], words[(GroupSteps - 1) * GPU_LANES + lane]};
        int32_t products[4] = {};
        UNROLL for (int quarter = 0; quarter < GroupSteps; quarter++) {
            uint32_t low[4];
            uint32_t high[4] = {};
            unit.read_quarter(span * GroupSteps + quarter, low, high);
            UNROLL for (int step = 0; step < QUARTER_STEPS; step += 2) {
                uint32_t codes[4];
                uint32_t right[2];
                UNROLL for (int half = 0; half < 2; half++) {
                    read_codes(low, high, step + half, codes + 2 * half);
                    right[half] = lane / 8 == (quarter * QUARTER_STEPS + step + half) / GroupSteps
                                      ? own[half]
                                      : 0;
                }
                asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, "
                    "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                    : "+r"(products[0]), "+r"(products[1]), "+r"(products[2]), "+r"(products[3])
                    : "r"(codes[0]), "r"(codes[1]), "r"(codes[2]), "r"(codes[3]), "r"(right[0]),
                      "r"(right[1]));
            }
        }
        add_span(unit, span, groups[(first + span) * 4 + lane % 4], products);
    }

    METHOD void multiply(const weight_unit &unit, int32_t within) {
        if (group_steps() == 1) {
            UNROLL for (int span = 0; span < MOST_QUARTERS; span++) {
                multiply_span<1>(unit, span, within * MOST_QUARTERS);
            }
            return;
        }
        multiply_span<2>(unit, 0, within * (unit_quarters() / 2));
        if (unit_quarters() == MOST_QUARTERS) {
            multiply_span<2>(unit, 1, within * 2);
        }
    }

    METHOD void flush(float *slot) {
        uint32_t lane = threadIdx.x % GPU_LANES;
        float sum =
            (lane % 2 == 0 ? sums[0] : sums[1]) + shuffle_xor(lane % 2 == 0 ? sums[1] : sums[0], 1);
        sum += shuffle_xor(sum, 2);
        if (lane % 4 < 2) {
            slot[lane / 4 + lane % 2 * 8] += sum;
        }
        sums[0] = 0;
        sums[1] = 0;
    }
};

#endif
