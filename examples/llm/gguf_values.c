/* Reading metadata as the type that the program wants. */
#include "gguf.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t bytes;
} types[GGUF_TYPE_COUNT] = {
    [GGUF_U8] = {"u8", 1},       [GGUF_I8] = {"i8", 1},     [GGUF_U16] = {"u16", 2},
    [GGUF_I16] = {"i16", 2},     [GGUF_U32] = {"u32", 4},   [GGUF_I32] = {"i32", 4},
    [GGUF_F32] = {"f32", 4},     [GGUF_BOOL] = {"bool", 1}, [GGUF_STRING] = {"string", 0},
    [GGUF_ARRAY] = {"array", 0}, [GGUF_U64] = {"u64", 8},   [GGUF_I64] = {"i64", 8},
    [GGUF_F64] = {"f64", 8},
};

size_t gguf_type_bytes(gguf_type type) {
    return types[type].bytes;
}

double gguf_number_at(const gguf_entry *entry, uint64_t index) {
    union {
        uint64_t u64;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } value = {0};
    memcpy(&value, entry->data + index * types[entry->type].bytes, types[entry->type].bytes);
    switch (entry->type) {
    case GGUF_I8:
        return value.i8;
    case GGUF_I16:
        return value.i16;
    case GGUF_I32:
        return value.i32;
    case GGUF_I64:
        return (double)value.i64;
    case GGUF_F32:
        return value.f32;
    case GGUF_F64:
        return value.f64;
    default:
        return (double)value.u64;
    }
}

span gguf_next_string(const char **position) {
    uint64_t length = 0;
    memcpy(&length, *position, sizeof length);
    span text = {*position + sizeof length, length};
    *position = text.data + length;
    return text;
}

static ty_status expect(const gguf_entry *entry, bool suits, const char *article, const char *kind,
                        ty_error *error) {
    if (suits) {
        return TY_OK;
    }
    return fail(error, TY_INVALID_FILE, "%.*s should be %s %s, but is %s%s", SPAN_SHOWN(entry->key),
                article, kind, entry->is_array ? "an array of " : "of type ",
                types[entry->type].name);
}

static bool is_real(const gguf_entry *entry) {
    return entry->type == GGUF_F32 || entry->type == GGUF_F64;
}

static bool is_integer(const gguf_entry *entry) {
    return types[entry->type].bytes != 0 && entry->type != GGUF_BOOL && !is_real(entry);
}

ty_status gguf_get_integer(const gguf *file, const char *key, int64_t least, int64_t most,
                           int64_t *value, ty_error *error) {
    const gguf_entry *entry = gguf_find(file, key);
    if (entry == NULL) {
        return TY_OK;
    }
    TRY(expect(entry, is_integer(entry) && entry->count != 0, "an", "integer", error));
    double number = gguf_number_at(entry, 0);
    for (uint64_t i = 1; i < entry->count; i++) {
        if (gguf_number_at(entry, i) != number) {
            return fail(error, TY_UNSUPPORTED, "a %s that varies is not implemented", key);
        }
    }
    if (number < (double)least || number > (double)most) {
        return fail(error, TY_INVALID_FILE, "%s is %.0f, not from %" PRId64 " to %" PRId64, key,
                    number, least, most);
    }
    *value = (int64_t)number;
    return TY_OK;
}

ty_status gguf_get_positive(const gguf *file, const char *key, double *value, ty_error *error) {
    const gguf_entry *entry = gguf_find(file, key);
    if (entry == NULL) {
        return TY_OK;
    }
    TRY(expect(entry, (is_real(entry) || is_integer(entry)) && !entry->is_array, "a", "number",
               error));
    double number = gguf_number_at(entry, 0);
    if (!isfinite(number) || number <= 0) {
        return fail(error, TY_INVALID_FILE, "%s is %g, not a finite positive number", key, number);
    }
    *value = number;
    return TY_OK;
}

ty_status gguf_get_flag(const gguf *file, const char *key, bool *value, ty_error *error) {
    const gguf_entry *entry = gguf_find(file, key);
    if (entry != NULL) {
        TRY(expect(entry, entry->type == GGUF_BOOL && !entry->is_array, "a", "bool", error));
        *value = gguf_number_at(entry, 0) != 0;
    }
    return TY_OK;
}

ty_status gguf_get_string(const gguf *file, const char *key, span *value, ty_error *error) {
    const gguf_entry *entry = gguf_find(file, key);
    if (entry != NULL) {
        TRY(expect(entry, entry->type == GGUF_STRING && !entry->is_array, "a", "string", error));
        const char *position = entry->data;
        *value = gguf_next_string(&position);
    }
    return TY_OK;
}

ty_status gguf_get_array(const gguf *file, const char *key, gguf_type type,
                         const gguf_entry **value, ty_error *error) {
    const gguf_entry *entry = gguf_find(file, key);
    if (entry != NULL) {
        TRY(expect(entry, entry->type == type && entry->is_array, "an array of", types[type].name,
                   error));
        *value = entry;
    }
    return TY_OK;
}
