/* One row times a packed panel of f32, f16 or bf16. Weights go from memory to registers in the
   order in which they lie. Bound by memory. */
#include "vector.h"

enum { AHEAD_BYTES = 4096, LINE_BYTES = 64 };

INLINE vector read_weights(const ty_dtype dtype, const char *source) {
    if (dtype == TY_F32) {
        return vector_load(source);
    }
    vector_halves halves;
    memcpy(&halves, source, sizeof halves);
    return dtype == TY_F16 ? vector_from_f16(halves) : vector_from_bf16(halves);
}

/* `vectors` of the panel's columns, from its first. Even and odd steps have sums of their own. */
INLINE void multiply(const ty_dtype dtype, const int vectors, float *out, const float *left,
                     const cpu_block *panel) {
    const int bytes = LANES * (dtype == TY_F32 ? 4 : 2);
    const int64_t stride = panel->row_stride / LANES * bytes;
    const char *right = panel->data;
    vector sums[2][PANEL_VECTORS];
    FOR_EACH_SUM(2, vectors, sums[row][part] = vector_splat(0))
    const float *end = left + panel->rows;
    for (; left + 1 < end; left += 2, right += 2 * stride) {
        UNROLL
        for (int line = 0; line < 2 * vectors * bytes; line += LINE_BYTES) {
            __builtin_prefetch(right + AHEAD_BYTES + line);
        }
        FOR_EACH_SUM(2, vectors,
                     sums[row][part] +=
                     left[row] * read_weights(dtype, right + row * stride + part * bytes))
    }
    if (left < end) {
        FOR_EACH_SUM(1, vectors, sums[0][part] += *left * read_weights(dtype, right + part * bytes))
    }
    FOR_EACH_SUM(1, vectors,
                 vector_store(out + part * LANES,
                              vector_load(out + part * LANES) + (sums[0][part] + sums[1][part])))
}

INLINE void multiply_panel(const ty_dtype dtype, float *sums, const float *left, cpu_block panel) {
    if (panel.columns == PANEL_VECTORS * LANES) {
        multiply(dtype, PANEL_VECTORS, sums, left, &panel);
        return;
    }
    for (int64_t column = 0; column < panel.columns; column += LANES) {
        multiply(dtype, 1, sums + column, left, &panel);
        panel.data = (char *)panel.data + LANES * (dtype == TY_F32 ? 4 : 2);
    }
}

void KERNEL(multiply_floats_row)(float *sums, const float *left, const cpu_block *panel) {
    if (panel->dtype == TY_F32) {
        multiply_panel(TY_F32, sums, left, *panel);
    } else if (panel->dtype == TY_F16) {
        multiply_panel(TY_F16, sums, left, *panel);
    } else {
        multiply_panel(TY_BF16, sums, left, *panel);
    }
}
