/* A block-quantised product with very few rows, as in decoding. Weights go from memory to registers
   in the order in which they lie, and are never stored. Bound by memory. */
#include "blocks.h"
#include "dot.h"

/* How far ahead weights are prefetched: past the longest block of a vector of columns, and a
   memory latency more. */
enum { AHEAD_BYTES = 5120, LINE_BYTES = 64 };

INLINE vector add_group(const ty_dtype dtype, const dot_method how, vector total, columns source,
                        unsigned group, const float *left) {
    const cpu_format format = cpu_format_of(dtype);
    vector_mask sum = dot_begin(how, left);
    UNROLL
    for (unsigned step = 0; step < (unsigned)format.group_length / 4; step++) {
        sum = dot_add(how, sum, (vector_mask)group_bytes(dtype, source, group, step),
                      dot_splat(left + CPU_GROUP_HEADER + step));
    }
    const factors both = group_factors(dtype, source, group);
    vector term = dot_end(how, sum, left) * (both.scale * left[CPU_GROUP_SCALE]);
    if (format.zero == 0) {
        term += both.offset * left[CPU_GROUP_TOTAL];
    }
    return total + term;
}

/* Returns the end of the left row. */
INLINE const float *multiply_row(const ty_dtype dtype, const dot_method how,
                                 const cpu_blocks *product, const float *left, float *sums) {
    const cpu_format format = cpu_format_of(dtype);
    const unsigned groups = (unsigned)(format.block_length / format.group_length);
    /* Neighbouring groups of a long block share their loads or their shifts. */
    const unsigned together = groups > 1 ? 2 : 1;
    const int stride = format.block_bytes * LANES / (int)(groups / together);
    const size_t group_words = CPU_GROUP_HEADER + (size_t)format.group_length / 4;
    const char *block = product->right;
    for (int64_t rest = product->depth; rest > 0; rest -= format.block_length) {
        const char *ahead = block + AHEAD_BYTES;
        for (int part = 0; part < PANEL_VECTORS; part++) {
            const columns source = columns_at(dtype, block, part);
            vector total = vector_load(sums + part * LANES);
            for (unsigned pair = 0; pair < groups / together; pair++) {
                UNROLL
                for (int line = 0; line < stride; line += LINE_BYTES) {
                    __builtin_prefetch(ahead + line);
                }
                ahead += stride;
                UNROLL
                for (unsigned member = 0; member < together; member++) {
                    const unsigned group = pair * together + member;
                    total = add_group(dtype, how, total, source, group, left + group * group_words);
                }
            }
            vector_store(sums + part * LANES, total);
        }
        block += format.block_bytes * WIDTH;
        left += groups * group_words;
    }
    return left;
}

INLINE void multiply_rows(const ty_dtype dtype, const cpu_blocks *product) {
    const float *left = product->left;
    for (int64_t row = 0; row < product->rows; row++) {
        float *sums = product->sums + row * CPU_SUMS_STRIDE;
        left = DOT_CAN_FUSE && product->fused_dots
                   ? multiply_row(dtype, dot_fused(dtype), product, left, sums)
                   : multiply_row(dtype, dot_paired(dtype), product, left, sums);
    }
}

void KERNEL(multiply_row)(const cpu_blocks *product) {
    WITH_BLOCK_TYPE(product->dtype, multiply_rows, product)
}
