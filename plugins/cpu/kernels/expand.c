/* Widens packed weights to a byte each, once for all the rows that use them. Bound by stores. */
#include "blocks.h"

INLINE void expand(const ty_dtype dtype, const cpu_blocks *product) {
    const cpu_format format = cpu_format_of(dtype);
    const unsigned groups = (unsigned)(format.block_length / format.group_length);
    const unsigned steps = (unsigned)format.group_length / 4;
    const char *block = product->right;
    float *target = product->buffer;
    for (int64_t left = product->depth; left > 0; left -= format.block_length) {
        for (int part = 0; part < PANEL_VECTORS; part++) {
            const columns source = columns_at(dtype, block, part);
            float *row = target + part * LANES;
            for (unsigned group = 0; group < groups; group++) {
                const factors both = group_factors(dtype, source, group);
                vector_store(row, both.scale);
                vector_store(row + WIDTH, both.offset);
                row += EXPANDED_HEADER * WIDTH;
                UNROLL
                for (unsigned step = 0; step < steps; step++) {
                    vector_store(row, (vector)group_bytes(dtype, source, group, step));
                    row += WIDTH;
                }
            }
        }
        block += format.block_bytes * WIDTH;
        target += groups * (EXPANDED_HEADER + steps) * WIDTH;
    }
}

void KERNEL(expand)(const cpu_blocks *product) {
    WITH_BLOCK_TYPE(product->dtype, expand, product)
}
