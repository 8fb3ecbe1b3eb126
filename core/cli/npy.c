#include "cli/npy.h"

#include "cli/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAGIC "\x93NUMPY"
#define NATIVE_ORDER (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>')

enum { MAGIC_BYTES = 6, LONGEST_HEADER = 1 << 20, HEADER_ALIGNMENT = 64 };

static const struct {
    const char *code;
    ty_dtype dtype;
} types[] = {{"f4", TY_F32}, {"f2", TY_F16},  {"f8", TY_F64}, {"i1", TY_I8},  {"i2", TY_I16},
             {"i4", TY_I32}, {"i8", TY_I64},  {"u1", TY_U8},  {"u2", TY_U16}, {"u4", TY_U32},
             {"u8", TY_U64}, {"b1", TY_BOOL}, {"c8", TY_C64}, {"V2", TY_BF16}};

typedef struct header {
    ty_dtype dtype;
    bool swapped;
    bool fortran_order;
    uint32_t rank;
    int64_t shape[TY_MAX_RANK];
} header;

static ty_status malformed(const char *what, ty_error *error) {
    return ty_fail(error, TY_INVALID_FILE, "its .npy header is damaged: %s", what);
}

static bool take(const char **cursor, const char *token) {
    *cursor += strspn(*cursor, " \t\r\n");
    bool found = strncmp(*cursor, token, strlen(token)) == 0;
    *cursor += found ? strlen(token) : 0;
    return found;
}

/* A Python string, cut to fit. */
static bool take_string(const char **cursor, char *text, size_t capacity) {
    (void)take(cursor, "u");
    if (!take(cursor, "'") && !take(cursor, "\"")) {
        return false;
    }
    const char *close = strchr(*cursor, (*cursor)[-1]);
    if (close == NULL) {
        return false;
    }
    (void)snprintf(text, capacity, "%.*s", (int)(close - *cursor), *cursor);
    *cursor = close + 1;
    return true;
}

static ty_status parse_type(const char **cursor, header *result, ty_error *error) {
    char code[32];
    if (take(cursor, "[")) {
        return ty_fail(error, TY_INVALID_FILE, "it holds a structured array; save one field of it");
    }
    if (!take_string(cursor, code, sizeof code)) {
        return malformed("descr is not a string", error);
    }
    bool has_order = code[0] != '\0' && strchr("<>|=", code[0]) != NULL;
    result->swapped = (code[0] == '<' || code[0] == '>') && code[0] != NATIVE_ORDER;
    for (size_t i = 0; i < TY_COUNT(types); i++) {
        if (strcmp(code + has_order, types[i].code) == 0) {
            result->dtype = types[i].dtype;
            return TY_OK;
        }
    }
    return ty_fail(error, TY_INVALID_FILE,
                   "it holds %s (\"%s\"), and a tensor is float16, 32 or 64, an integer type, bool "
                   "or complex64; convert it with astype",
                   code[has_order] == 'O' ? "pickled Python objects" : "another element type",
                   code);
}

static ty_status parse_shape(const char **cursor, header *result, ty_error *error) {
    if (!take(cursor, "(")) {
        return malformed("shape is not a tuple", error);
    }
    for (result->rank = 0; !take(cursor, ")"); result->rank++) {
        if (result->rank == TY_MAX_RANK) {
            return ty_fail(error, TY_INVALID_FILE, "it has more than %d axes", TY_MAX_RANK);
        }
        char *end = NULL;
        errno = 0;
        long long extent = strtoll(*cursor, &end, 10);
        if (end == *cursor || extent < 0 || errno != 0) {
            return malformed("an extent is not a count", error);
        }
        result->shape[result->rank] = extent;
        *cursor = end;
        (void)take(cursor, "L");
        if (!take(cursor, ",") && **cursor != ')') {
            return malformed("shape is not a tuple", error);
        }
    }
    return TY_OK;
}

static ty_status parse_header(const char *text, header *result, ty_error *error) {
    bool has_order = false;
    bool has_shape = false;
    if (!take(&text, "{")) {
        return malformed("it is not a dictionary", error);
    }
    while (!take(&text, "}")) {
        char key[32];
        if (!take_string(&text, key, sizeof key) || !take(&text, ":")) {
            return malformed("a key is missing", error);
        }
        if (strcmp(key, "descr") == 0) {
            TY_TRY(parse_type(&text, result, error));
        } else if (strcmp(key, "shape") == 0) {
            TY_TRY(parse_shape(&text, result, error));
            has_shape = true;
        } else if (strcmp(key, "fortran_order") == 0) {
            result->fortran_order = take(&text, "True");
            has_order = result->fortran_order || take(&text, "False");
        } else {
            return malformed("it has an unknown key", error);
        }
        (void)take(&text, ",");
    }
    if (result->dtype == 0 || !has_order || !has_shape) {
        return malformed("it needs descr, fortran_order and shape", error);
    }
    return TY_OK;
}

static ty_status read_exactly(FILE *file, void *data, size_t bytes, ty_error *error) {
    if (bytes == 0 || fread(data, 1, bytes, file) == bytes) {
        return TY_OK;
    }
    return ferror(file) ? ty_fail(error, TY_IO_ERROR, "cannot read it: %s", strerror(errno))
                        : ty_fail(error, TY_INVALID_FILE, "it is truncated");
}

static ty_status read_header(FILE *file, header *result, ty_error *error) {
    unsigned char start[MAGIC_BYTES + 2] = {0};
    ty_status status = read_exactly(file, start, sizeof start, error);
    if (status != TY_IO_ERROR && memcmp(start, MAGIC, MAGIC_BYTES) != 0) {
        return ty_fail(error, TY_INVALID_FILE, "%s",
                       memcmp(start, "PK", 2) == 0
                           ? "it is a zip archive, such as .npz; save one array with numpy.save"
                           : "it is not a .npy file, and its name does not end in .pb");
    }
    TY_TRY(status);
    unsigned version = start[MAGIC_BYTES];
    if (version < 1 || version > 3) {
        return ty_fail(error, TY_INVALID_FILE, "it has .npy version %u; 1 to 3 are known", version);
    }
    unsigned char digits[4] = {0};
    TY_TRY(read_exactly(file, digits, version == 1 ? 2 : 4, error));
    size_t length =
        digits[0] | (size_t)digits[1] << 8 | (size_t)digits[2] << 16 | (size_t)digits[3] << 24;
    if (length > LONGEST_HEADER) {
        return malformed("it is longer than 1 MiB", error);
    }
    char *text = calloc(length + 1, 1);
    status = text == NULL ? ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory")
                          : read_exactly(file, text, length, error);
    if (status == TY_OK) {
        status = parse_header(text, result, error);
    }
    free(text);
    return status;
}

/* Refuses a wrong size before anything of that size is allocated. */
static ty_status check_size(FILE *file, const header *facts, ty_error *error) {
    uint64_t bytes = ty_dtype_lookup(facts->dtype)->block_bytes;
    int64_t room = TY_MAX_ELEMENTS;
    for (uint32_t axis = 0; axis < facts->rank; axis++) {
        /* An empty array's other extents count too: they become strides. */
        room /= facts->shape[axis] > 0 ? facts->shape[axis] : 1;
        if (room == 0) {
            return ty_fail(error, TY_INVALID_FILE,
                           "its shape %s is over the limit of 2^48 elements",
                           ty_shape_text(facts->rank, facts->shape).text);
        }
        bytes *= (uint64_t)facts->shape[axis];
    }
    struct stat status;
    if (fstat(fileno(file), &status) != 0 || !S_ISREG(status.st_mode)) {
        return TY_OK;
    }
    uint64_t present = (uint64_t)(status.st_size - ftello(file));
    if (present != bytes) {
        return ty_fail(error, TY_INVALID_FILE,
                       "%s: %s %s takes %" PRIu64 " bytes, and %" PRIu64 " follow the header",
                       present < bytes ? "it is truncated" : "it holds more than one array",
                       ty_dtype_name(facts->dtype), ty_shape_text(facts->rank, facts->shape).text,
                       bytes, present);
    }
    return TY_OK;
}

static void normalise(const header *facts, unsigned char *data, size_t bytes) {
    size_t width = facts->dtype == TY_C64 ? 4 : ty_dtype_lookup(facts->dtype)->block_bytes;
    for (size_t start = 0; facts->swapped && start < bytes; start += width) {
        for (size_t low = start, high = start + width - 1; low < high; low++, high--) {
            unsigned char kept = data[low];
            data[low] = data[high];
            data[high] = kept;
        }
    }
    for (size_t i = 0; facts->dtype == TY_BOOL && i < bytes; i++) {
        data[i] = data[i] != 0;
    }
}

static ty_status copy_as(const ty_tensor *source, bool fortran_order, ty_dtype dtype,
                         ty_tensor **out_tensor, ty_error *error) {
    uint32_t rank = ty_tensor_rank(source);
    const int64_t *shape = ty_tensor_shape(source);
    TY_TRY(ty_tensor_create(dtype, rank, shape, out_tensor, error));
    if (ty_tensor_bytes(source) == 0) {
        return TY_OK;
    }
    ty_operand target = ty_operand_dense(dtype, rank, shape);
    ty_operand window = ty_operand_dense(ty_tensor_dtype(source), rank, shape);
    for (uint32_t axis = 0; fortran_order && axis < rank; axis++) {
        window.strides[axis] = axis == 0 ? 1 : window.strides[axis - 1] * shape[axis - 1];
    }
    ty_operand_copy(&target, ty_tensor_data(*out_tensor), &window, ty_tensor_data(source));
    return TY_OK;
}

ty_status tensor_convert(const ty_tensor *source, ty_dtype dtype, ty_tensor **out_tensor,
                         ty_error *error) {
    return copy_as(source, false, dtype, out_tensor, error);
}

static ty_status read_stored(FILE *file, header *facts, ty_tensor **out_tensor, ty_error *error) {
    TY_TRY(read_header(file, facts, error));
    TY_TRY(check_size(file, facts, error));
    TY_TRY(ty_tensor_create(facts->dtype, facts->rank, facts->shape, out_tensor, error));
    size_t bytes = (size_t)ty_tensor_bytes(*out_tensor);
    TY_TRY(read_exactly(file, ty_tensor_data(*out_tensor), bytes, error));
    normalise(facts, ty_tensor_data(*out_tensor), bytes);
    return TY_OK;
}

ty_status npy_read(const char *path, ty_tensor **out_tensor, ty_error *error) {
    *out_tensor = NULL;
    FILE *file = fopen(path, "rbe");
    if (file == NULL) {
        return ty_fail(error, TY_IO_ERROR, "cannot open %s: %s", path, strerror(errno));
    }
    header facts = {0};
    ty_tensor *stored = NULL;
    ty_status status = read_stored(file, &facts, &stored, error);
    (void)fclose(file);
    if (status == TY_OK && !facts.fortran_order) {
        *out_tensor = stored;
        return TY_OK;
    }
    if (status == TY_OK) {
        status = copy_as(stored, true, facts.dtype, out_tensor, error);
    }
    if (status != TY_OK) {
        ty_error_prefix(error, "%s", path);
    }
    ty_tensor_release(stored);
    return status;
}

static ty_status write_stored(const char *path, const char *code, const ty_tensor *tensor,
                              ty_error *error) {
    enum { TEXT_START = MAGIC_BYTES + 4 };
    char head[6 * HEADER_ALIGNMENT] = MAGIC "\x01";
    uint32_t rank = ty_tensor_rank(tensor);
    ty_text shape = ty_shape_text(rank, ty_tensor_shape(tensor));
    size_t length = TEXT_START;
    length += (size_t)snprintf(head + length, sizeof head - length,
                               "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                               code[1] == '1' ? '|' : NATIVE_ORDER, code,
                               (int)strlen(shape.text) - 2, shape.text + 1, rank == 1 ? "," : "");
    size_t total = (length / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT;
    memset(head + length, ' ', total - length);
    head[total - 1] = '\n';
    head[MAGIC_BYTES + 2] = (char)((total - TEXT_START) & 0xff);
    head[MAGIC_BYTES + 3] = (char)((total - TEXT_START) >> 8);
    return file_write(path, head, total, ty_tensor_data(tensor), (size_t)ty_tensor_bytes(tensor),
                      error);
}

ty_status npy_write(const char *path, const ty_tensor *tensor, ty_error *error) {
    for (size_t i = 0; i < TY_COUNT(types); i++) {
        if (types[i].dtype == ty_tensor_dtype(tensor) && types[i].dtype != TY_BF16) {
            return write_stored(path, types[i].code, tensor, error);
        }
    }
    ty_tensor *widened = NULL;
    TY_TRY(tensor_convert(tensor, TY_F32, &widened, error));
    ty_status status = write_stored(path, "f4", widened, error);
    ty_tensor_release(widened);
    return status;
}
