/* Rounds the left operand of a block-quantised product to int8 groups. Bound by the shuffles that
   find each group's largest element and its sum. */
#include "vector_math.h"

INLINE void store_low_bytes(char *target, vector_bits lanes) {
#if LANES == 16
    _mm_storeu_si128((__m128i_u *)target, _mm512_cvtepi32_epi8((__m512i)lanes));
#elif defined(NEON)
    const uint8x8_t bytes = vqtbl1_u8((uint8x16_t)lanes, (uint8x8_t){0, 4, 8, 12});
    memcpy(target, &bytes, LANES);
#else
    /* Joining neighbouring lanes twice leaves four lanes' bytes in each of the first. */
    lanes &= 255;
    lanes = SHUFFLE(lanes, lanes, LANE_EVEN) | SHUFFLE(lanes, lanes, LANE_ODD) << 8;
    lanes = SHUFFLE(lanes, lanes, LANE_EVEN) | SHUFFLE(lanes, lanes, LANE_ODD) << 16;
    memcpy(target, &lanes, LANES);
#endif
}

void KERNEL(round_groups)(float *groups, int64_t stride, const float *row, int64_t count,
                          ty_dtype weights) {
    const cpu_format format = cpu_format_of(weights);
    for (const float *end = row + count; row < end; row += format.group_length) {
        vector largest = vector_splat(0);
        vector sum = vector_splat(0); /* NaN if any element is not finite */
        for (int index = 0; index < format.group_length; index += LANES) {
            largest = vector_max(vector_abs(vector_load(row + index)), largest);
            sum += vector_load(row + index) * 0.0F;
        }
        const float scale = vector_largest(largest) * (1.0F / 127);
        const float inverse = scale > 1e-36F ? 1 / scale : 0;
        for (int index = 0; index < format.group_length; index += LANES) {
            vector shifted = vector_load(row + index) * inverse + ROUNDING_SHIFT;
            store_low_bytes((char *)(groups + CPU_GROUP_HEADER) + index, (vector_bits)shifted);
            sum += shifted - ROUNDING_SHIFT;
        }
        const float total = vector_total(sum);
        const bool finite = !isnan(total);
        const int32_t start = finite ? -format.zero * (int32_t)total : 0;
        groups[CPU_GROUP_SCALE] = finite ? scale : total;
        memcpy(groups + CPU_GROUP_START, &start, sizeof start);
        groups[CPU_GROUP_TOTAL] = scale * total;
        groups += stride;
    }
}
