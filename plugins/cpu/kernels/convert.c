/* Moves blocks between any layout and f32 rows: along rows where they are contiguous, through
   transposes of LANES x LANES where columns are, and otherwise one by one. Bound by memory. */
#include "vector.h"

INLINE char *element(const cpu_block *block, int64_t row, int64_t column) {
    int64_t offset = row * block->row_stride + column * block->column_stride;
    return (char *)block->data + offset * (block->dtype == TY_F32 ? 4 : 2);
}

INLINE vector read_vector(const char *source, ty_dtype dtype, int64_t count) {
    if (dtype == TY_F32) {
        return vector_load_part(source, count);
    }
    vector_halves halves = {0};
    if (count >= LANES) {
        memcpy(&halves, source, sizeof halves);
    } else {
        vector_halves part = {0};
        memcpy(&part, source, (size_t)count * 2);
        halves = part;
    }
    return dtype == TY_F16 ? vector_from_f16(halves) : vector_from_bf16(halves);
}

INLINE void write_vector(char *target, ty_dtype dtype, vector value, int64_t count) {
    if (dtype == TY_F32) {
        vector_store_part(target, value, count);
        return;
    }
    vector_halves halves = dtype == TY_F16 ? vector_to_f16(value) : vector_to_bf16(value);
    if (count >= LANES) {
        memcpy(target, &halves, sizeof halves);
    } else {
        vector_halves part = halves;
        memcpy(target, &part, (size_t)count * 2);
    }
}

INLINE float read_scalar(const char *source, ty_dtype dtype) {
    if (dtype == TY_F32) {
        float value;
        memcpy(&value, source, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, source, sizeof bits);
    return dtype == TY_F16 ? ty_f16_to_f32(bits) : ty_bf16_to_f32(bits);
}

INLINE void write_scalar(char *target, ty_dtype dtype, float value) {
    if (dtype == TY_F32) {
        memcpy(target, &value, sizeof value);
        return;
    }
    uint16_t bits = dtype == TY_F16 ? ty_f32_to_f16(value) : ty_f32_to_bf16(value);
    memcpy(target, &bits, sizeof bits);
}

/* Both blocks have contiguous rows. */
INLINE void copy_rows(cpu_block target, ty_dtype target_type, cpu_block source,
                      ty_dtype source_type) {
    target.dtype = target_type;
    source.dtype = source_type;
    target.column_stride = 1;
    source.column_stride = 1;
    for (int64_t row = 0; row < source.rows; row++) {
        int64_t column = 0;
        for (; column + LANES <= source.columns; column += LANES) {
            vector value = read_vector(element(&source, row, column), source_type, LANES);
            write_vector(element(&target, row, column), target_type, value, LANES);
        }
        int64_t rest = source.columns - column;
        if (rest > 0) {
            vector value = read_vector(element(&source, row, column), source_type, rest);
            write_vector(element(&target, row, column), target_type, value, rest);
        }
    }
}

INLINE void transpose_square(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                             const ty_dtype source_type) {
    vector square[LANES];
    UNROLL
    for (int line = 0; line < LANES; line++) {
        square[line] = read_vector(from + line * from_stride, source_type, LANES);
    }
    vector_transpose(square);
    UNROLL
    for (int line = 0; line < LANES; line++) {
        vector_store(to + line * to_stride, square[line]);
    }
}

/* Both blocks have contiguous rows, and the target has the transposed shape. */
static void transpose(cpu_block target, cpu_block source) {
    for (int64_t row = 0; row < source.rows; row += LANES) {
        int64_t rows = source.rows - row;
        for (int64_t column = 0; column < source.columns; column += LANES) {
            int64_t columns = source.columns - column;
            const char *from = element(&source, row, column);
            char *to = element(&target, column, row);
            const bool whole = target.dtype == TY_F32 && rows >= LANES && columns >= LANES;
            if (whole && source.dtype == TY_F32) {
                transpose_square(to, target.row_stride * 4, from, source.row_stride * 4, TY_F32);
                continue;
            }
            if (whole && source.dtype == TY_F16) {
                transpose_square(to, target.row_stride * 4, from, source.row_stride * 2, TY_F16);
                continue;
            }
            vector edge[LANES];
            for (int line = 0; line < LANES; line++) {
                edge[line] = line < rows ? read_vector(element(&source, row + line, column),
                                                       source.dtype, columns)
                                         : vector_splat(0);
            }
            vector_transpose(edge);
            for (int line = 0; line < LANES && line < columns; line++) {
                write_vector(element(&target, column + line, row), target.dtype, edge[line], rows);
            }
        }
    }
}

INLINE cpu_block transposed(cpu_block block) {
    return (cpu_block){block.data, block.dtype,         block.columns,
                       block.rows, block.column_stride, block.row_stride};
}

/* Below this, a transpose's shuffles cost more than moving the elements one by one. */
INLINE bool suits_transpose(const cpu_block *block) {
    return block->row_stride == 1 && block->rows >= 3 && block->columns >= 3;
}

void KERNEL(load)(float *target, int64_t target_stride, const cpu_block *source) {
    const cpu_block from = *source;
    const cpu_block to = {target, TY_F32, from.rows, from.columns, target_stride, 1};
    if (from.column_stride == 1 && from.dtype == TY_F32) {
        copy_rows(to, TY_F32, from, TY_F32);
    } else if (from.column_stride == 1 && from.dtype == TY_F16) {
        copy_rows(to, TY_F32, from, TY_F16);
    } else if (from.column_stride == 1) {
        copy_rows(to, TY_F32, from, TY_BF16);
    } else if (from.column_stride == 0) {
        for (int64_t row = 0; row < from.rows; row++) {
            vector value = vector_splat(read_scalar(element(&from, row, 0), from.dtype));
            for (int64_t column = 0; column < from.columns; column += LANES) {
                vector_store_part(element(&to, row, column), value, from.columns - column);
            }
        }
    } else if (suits_transpose(&from)) {
        transpose(to, transposed(from));
    } else {
        for (int64_t row = 0; row < from.rows; row++) {
            for (int64_t column = 0; column < from.columns; column++) {
                target[row * target_stride + column] =
                    read_scalar(element(&from, row, column), from.dtype);
            }
        }
    }
}

void KERNEL(store)(const cpu_block *target, const float *source, int64_t source_stride) {
    const cpu_block to = *target;
    const cpu_block from = {(void *)source, TY_F32, to.rows, to.columns, source_stride, 1};
    if (to.column_stride == 1 && to.dtype == TY_F32) {
        copy_rows(to, TY_F32, from, TY_F32);
    } else if (to.column_stride == 1 && to.dtype == TY_F16) {
        copy_rows(to, TY_F16, from, TY_F32);
    } else if (to.column_stride == 1) {
        copy_rows(to, TY_BF16, from, TY_F32);
    } else if (suits_transpose(&to)) {
        transpose(transposed(to), from);
    } else {
        for (int64_t row = 0; row < to.rows; row++) {
            for (int64_t column = 0; column < to.columns; column++) {
                write_scalar(element(&to, row, column), to.dtype,
                             source[row * source_stride + column]);
            }
        }
    }
}
