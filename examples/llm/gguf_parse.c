/* Checks a file's header, and indexes it. Every count is held against the bytes that remain before
   anything is allocated for it. */
#include "gguf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they lie");

/* The limits keep the refusal of a huge, sparse file quick. Real headers are under 20 MiB. */
enum {
    MOST_HEADER_BYTES = 256 << 20,
    MOST_ENTRIES = 1 << 16,
    MOST_TENSORS = 1 << 16,
    MOST_NESTING = 8,
    DEFAULT_ALIGNMENT = 32,
    LEAST_ENTRY_BYTES = 13,
    LEAST_TENSOR_BYTES = 24
};

/* By their numbers in the file. A `dtype` of 0 is not implemented. */
static const struct {
    const char *name;
    ty_dtype dtype;
} tensor_types[] = {
    [0] = {"F32", TY_F32},    [1] = {"F16", TY_F16},    [2] = {"Q4_0", TY_Q4_0},
    [3] = {"Q4_1", 0},        [6] = {"Q5_0", TY_Q5_0},  [7] = {"Q5_1", TY_Q5_1},
    [8] = {"Q8_0", TY_Q8_0},  [9] = {"Q8_1", 0},        [10] = {"Q2_K", 0},
    [11] = {"Q3_K", 0},       [12] = {"Q4_K", TY_Q4_K}, [13] = {"Q5_K", TY_Q5_K},
    [14] = {"Q6_K", TY_Q6_K}, [15] = {"Q8_K", 0},       [16] = {"IQ2_XXS", 0},
    [17] = {"IQ2_XS", 0},     [18] = {"IQ3_XXS", 0},    [19] = {"IQ1_S", 0},
    [20] = {"IQ4_NL", 0},     [21] = {"IQ3_S", 0},      [22] = {"IQ2_S", 0},
    [23] = {"IQ4_XS", 0},     [24] = {"I8", 0},         [25] = {"I16", 0},
    [26] = {"I32", 0},        [27] = {"I64", 0},        [28] = {"F64", 0},
    [29] = {"IQ1_M", 0},      [30] = {"BF16", TY_BF16}, [34] = {"TQ1_0", 0},
    [35] = {"TQ2_0", 0},      [39] = {"MXFP4", 0},      [40] = {"NVFP4", 0},
    [41] = {"Q1_0", 0},
};

static const struct {
    uint64_t elements;
    uint64_t bytes;
} blocks[] = {
#define BLOCK(name, number, text, elements, bytes) [number] = {elements, bytes},
    TY_DTYPE_TABLE(BLOCK)
#undef BLOCK
};

typedef struct reader {
    span contents;
    span rest;
    ty_error *error;
} reader;

static ty_status expect_room(const reader *in, uint64_t count, uint64_t each, const char *what) {
    if (count <= in->rest.length / each) {
        return TY_OK;
    }
    bool capped = in->contents.length > MOST_HEADER_BYTES;
    return fail(in->error, TY_INVALID_FILE, "%" PRIu64 " %s at offset %td would pass %s", count,
                what, in->rest.data - in->contents.data,
                capped ? "the 256 MiB that a header may have" : "the end of the file");
}

static ty_status read_number(reader *in, size_t bytes, uint64_t *out_number) {
    TRY(expect_room(in, bytes, 1, "bytes"));
    *out_number = 0;
    memcpy(out_number, in->rest.data, bytes);
    in->rest = span_after(in->rest, bytes);
    return TY_OK;
}

static ty_status read_string(reader *in, span *out_text) {
    uint64_t length = 0;
    TRY(read_number(in, 8, &length));
    TRY(expect_room(in, length, 1, "bytes of text"));
    *out_text = (span){in->rest.data, length};
    in->rest = span_after(in->rest, length);
    return TY_OK;
}

static ty_status read_type(reader *in, gguf_type *out_type) {
    uint64_t number = 0;
    TRY(read_number(in, 4, &number));
    if (number >= GGUF_TYPE_COUNT) {
        return fail(in->error, TY_INVALID_FILE, "%" PRIu64 " is no type of value", number);
    }
    *out_type = (gguf_type)number;
    return TY_OK;
}

static ty_status skip_values(reader *in, gguf_type type, uint64_t count, int depth) {
    size_t bytes = gguf_type_bytes(type);
    TRY(expect_room(in, count, bytes != 0 ? bytes : 8, "values"));
    in->rest = span_after(in->rest, count * bytes);
    for (uint64_t i = 0; type == GGUF_STRING && i < count; i++) {
        span text;
        TRY(read_string(in, &text));
    }
    for (uint64_t i = 0; type == GGUF_ARRAY && i < count; i++) {
        if (depth == MOST_NESTING) {
            return fail(in->error, TY_INVALID_FILE, "arrays are nested over %d deep", depth);
        }
        gguf_type inner_type = GGUF_U8;
        uint64_t inner_count = 0;
        TRY(read_type(in, &inner_type));
        TRY(read_number(in, 8, &inner_count));
        TRY(skip_values(in, inner_type, inner_count, depth + 1));
    }
    return TY_OK;
}

static ty_status read_value(reader *in, gguf_entry *entry) {
    TRY(read_type(in, &entry->type));
    entry->count = 1;
    entry->is_array = entry->type == GGUF_ARRAY;
    if (entry->is_array) {
        TRY(read_type(in, &entry->type));
        TRY(read_number(in, 8, &entry->count));
    }
    entry->data = in->rest.data;
    return skip_values(in, entry->type, entry->count, 1);
}

static int compare_keys(const void *a, const void *b) {
    return span_compare(((const gguf_entry *)a)->key, ((const gguf_entry *)b)->key);
}

static ty_status read_entries(reader *in, gguf *file) {
    for (size_t i = 0; i < file->entry_count; i++) {
        gguf_entry *entry = &file->entries[i];
        TRY(read_string(in, &entry->key));
        if (read_value(in, entry) != TY_OK) {
            ty_error cause = *in->error;
            return fail(in->error, TY_INVALID_FILE, "%.*s: %s", SPAN_SHOWN(entry->key),
                        cause.message);
        }
    }
    qsort(file->entries, file->entry_count, sizeof *file->entries, compare_keys);
    for (size_t i = 1; i < file->entry_count; i++) {
        if (compare_keys(&file->entries[i - 1], &file->entries[i]) == 0) {
            return fail(in->error, TY_INVALID_FILE, "the key %.*s appears twice",
                        SPAN_SHOWN(file->entries[i].key));
        }
    }
    return TY_OK;
}

static ty_status read_tensor_type(reader *in, gguf_tensor *tensor) {
    uint64_t type = 0;
    TRY(read_number(in, 4, &type));
    if (type >= COUNT(tensor_types) || tensor_types[type].name == NULL) {
        return fail(in->error, TY_UNSUPPORTED, "the type numbered %" PRIu64 " is unknown", type);
    }
    tensor->dtype = tensor_types[type].dtype;
    if (tensor->dtype == 0) {
        return fail(in->error, TY_UNSUPPORTED,
                    "the type %s is not implemented; these are: F32, F16, BF16, Q8_0, Q5_0, Q5_1, "
                    "Q4_0, Q4_K, Q5_K and Q6_K",
                    tensor_types[type].name);
    }
    return TY_OK;
}

static ty_status read_layout(reader *in, gguf_tensor *tensor) {
    const uint64_t most_elements = UINT64_C(1) << 48;
    uint64_t rank = 0;
    TRY(read_number(in, 4, &rank));
    if (rank > GGUF_MAX_RANK) {
        return fail(in->error, TY_INVALID_FILE, "it has %" PRIu64 " axes, and %d is the most", rank,
                    GGUF_MAX_RANK);
    }
    tensor->rank = (uint32_t)rank;
    uint64_t elements = 1;
    for (uint32_t axis = tensor->rank; axis-- > 0;) {
        uint64_t extent = 0;
        TRY(read_number(in, 8, &extent));
        if (extent == 0 || extent > most_elements / elements) {
            return fail(in->error, TY_INVALID_FILE, "its extent %" PRIu64 " makes it %s", extent,
                        extent == 0 ? "empty" : "larger than 2^48 elements");
        }
        elements *= extent;
        tensor->shape[axis] = (int64_t)extent;
    }
    TRY(read_tensor_type(in, tensor));
    uint64_t block = blocks[tensor->dtype].elements;
    uint64_t row = rank != 0 ? (uint64_t)tensor->shape[rank - 1] : 1;
    if (row % block != 0) {
        return fail(in->error, TY_INVALID_FILE,
                    "its rows of %" PRIu64 " elements are not whole blocks of %" PRIu64, row,
                    block);
    }
    tensor->bytes = elements / block * blocks[tensor->dtype].bytes;
    return read_number(in, 8, &tensor->offset);
}

static ty_status read_tensor(reader *in, gguf_tensor *tensor) {
    span name;
    TRY(read_string(in, &name));
    if (name.length == 0 || name.length > GGUF_MAX_NAME ||
        memchr(name.data, '\0', name.length) != NULL) {
        return fail(in->error, TY_INVALID_FILE,
                    "the tensor name \"%.*s\" is not 1 to %d bytes of text", SPAN_SHOWN(name),
                    GGUF_MAX_NAME);
    }
    memcpy(tensor->name, name.data, name.length);
    return failure_about(read_layout(in, tensor), tensor->name, in->error);
}

static int compare_offsets(const void *a, const void *b) {
    uint64_t left = ((const gguf_tensor *)a)->offset;
    uint64_t right = ((const gguf_tensor *)b)->offset;
    return (left > right) - (left < right);
}

/* Tensors that shared bytes would let a small file ask for any amount of memory. */
static ty_status locate_tensors(const reader *in, gguf *file) {
    int64_t wanted = DEFAULT_ALIGNMENT;
    TRY(gguf_get_integer(file, "general.alignment", 1, 1 << 30, &wanted, in->error));
    uint64_t alignment = (uint64_t)wanted;
    uint64_t start = (uint64_t)(in->rest.data - in->contents.data);
    start += (alignment - start % alignment) % alignment;
    uint64_t room = in->contents.length > start ? in->contents.length - start : 0;
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, compare_offsets);
    for (size_t i = 0; i < file->tensor_count; i++) {
        gguf_tensor *tensor = &file->tensors[i];
        if (tensor->offset > room || tensor->bytes > room - tensor->offset) {
            return fail(in->error, TY_INVALID_FILE,
                        "%s: its %" PRIu64 " bytes at offset %" PRIu64
                        " pass the end of the file's %" PRIu64
                        " bytes of data; is the file cut short?",
                        tensor->name, tensor->bytes, tensor->offset, room);
        }
        if (tensor->offset % alignment != 0) {
            return fail(in->error, TY_INVALID_FILE,
                        "%s: its offset %" PRIu64 " is no multiple of the alignment, %" PRIu64,
                        tensor->name, tensor->offset, alignment);
        }
        if (i > 0 && tensor[-1].offset + tensor[-1].bytes > tensor->offset) {
            return fail(in->error, TY_INVALID_FILE, "%s overlaps %s", tensor->name,
                        tensor[-1].name);
        }
        tensor->data = in->contents.data + start + tensor->offset;
    }
    return TY_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const gguf_tensor *)a)->name, ((const gguf_tensor *)b)->name);
}

static ty_status index_tensors(gguf *file, ty_error *error) {
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, compare_names);
    for (size_t i = 1; i < file->tensor_count; i++) {
        if (compare_names(&file->tensors[i - 1], &file->tensors[i]) == 0) {
            return fail(error, TY_INVALID_FILE, "the tensor %s appears twice",
                        file->tensors[i].name);
        }
    }
    return TY_OK;
}

static ty_status read_version(reader *in) {
    if (in->rest.length < 4 || memcmp(in->rest.data, "GGUF", 4) != 0) {
        return fail(in->error, TY_INVALID_FILE,
                    "this is no GGUF file: it does not start with GGUF");
    }
    in->rest = span_after(in->rest, 4);
    uint64_t version = 0;
    TRY(read_number(in, 4, &version));
    if (version == 2U << 24 || version == 3U << 24) {
        return fail(in->error, TY_UNSUPPORTED, "big-endian GGUF is not implemented");
    }
    if (version != 2 && version != 3) {
        return fail(in->error, TY_UNSUPPORTED,
                    "GGUF version %" PRIu64 " is not implemented; 2 and 3 are", version);
    }
    return TY_OK;
}

ty_status gguf_parse(span contents, gguf *out_file, ty_error *error) {
    *out_file = (gguf){0};
    reader in = {contents, contents, error};
    in.rest.length = contents.length < MOST_HEADER_BYTES ? contents.length : MOST_HEADER_BYTES;
    uint64_t tensors = 0;
    uint64_t entries = 0;
    TRY(read_version(&in));
    TRY(read_number(&in, 8, &tensors));
    TRY(read_number(&in, 8, &entries));
    if (tensors > MOST_TENSORS || entries > MOST_ENTRIES) {
        return fail(error, TY_INVALID_FILE,
                    "it claims %" PRIu64 " tensors and %" PRIu64 " keys; the limits are %d and %d",
                    tensors, entries, MOST_TENSORS, MOST_ENTRIES);
    }
    TRY(expect_room(&in, tensors, LEAST_TENSOR_BYTES, "tensors"));
    TRY(expect_room(&in, entries, LEAST_ENTRY_BYTES, "keys"));
    out_file->entries = calloc(entries + 1, sizeof *out_file->entries);
    out_file->tensors = calloc(tensors + 1, sizeof *out_file->tensors);
    if (out_file->entries == NULL || out_file->tensors == NULL) {
        return fail_memory(error);
    }
    out_file->entry_count = entries;
    out_file->tensor_count = tensors;
    TRY(read_entries(&in, out_file));
    for (size_t i = 0; i < tensors; i++) {
        TRY(read_tensor(&in, &out_file->tensors[i]));
    }
    TRY(locate_tensors(&in, out_file));
    return index_tensors(out_file, error);
}

ty_status gguf_take_tensors(gguf *file, const gguf *part, ty_error *error) {
    size_t count = file->tensor_count + part->tensor_count;
    if (count > MOST_TENSORS) {
        return fail(error, TY_INVALID_FILE, "the parts hold over %d tensors", MOST_TENSORS);
    }
    gguf_tensor *tensors = realloc(file->tensors, (count + 1) * sizeof *tensors);
    if (tensors == NULL) {
        return fail_memory(error);
    }
    memcpy(tensors + file->tensor_count, part->tensors, part->tensor_count * sizeof *tensors);
    file->tensors = tensors;
    file->tensor_count = count;
    return index_tensors(file, error);
}

const gguf_entry *gguf_find(const gguf *file, const char *key) {
    gguf_entry wanted = {.key = span_of(key)};
    return bsearch(&wanted, file->entries, file->entry_count, sizeof wanted, compare_keys);
}

const gguf_tensor *gguf_find_tensor(const gguf *file, const char *name) {
    gguf_tensor wanted = {0};
    strncpy(wanted.name, name, GGUF_MAX_NAME);
    return bsearch(&wanted, file->tensors, file->tensor_count, sizeof wanted, compare_names);
}
