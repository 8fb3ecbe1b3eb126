/* GGUF files: typed metadata, and tensors whose contents stay where they are mapped. Nothing in a
   file is trusted. Once it is read, every span and tensor here lies within it. */
#ifndef LLM_GGUF_H
#define LLM_GGUF_H

#include "text.h"

typedef enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT
} gguf_type;

enum { GGUF_MAX_RANK = 4, GGUF_MAX_NAME = 64 };

typedef struct gguf_entry {
    span key;
    gguf_type type; /* of the elements, in an array */
    bool is_array;
    uint64_t count;
    const char *data; /* unaligned */
} gguf_entry;

typedef struct gguf_tensor {
    char name[GGUF_MAX_NAME + 1];
    ty_dtype dtype;
    uint32_t rank;
    int64_t shape[GGUF_MAX_RANK]; /* outermost first: the reverse of the file's order */
    uint64_t offset;
    uint64_t bytes;
    const char *data;
} gguf_tensor;

/* Zeroed is empty. */
typedef struct gguf {
    gguf_entry *entries; /* by key */
    size_t entry_count;
    gguf_tensor *tensors; /* by name */
    size_t tensor_count;
    span *mappings;
    size_t mapping_count;
} gguf;

/* Reads one file's contents, which it borrows. Close `out_file` even after a failure, here and in
   gguf_open. */
ty_status gguf_parse(span contents, gguf *out_file, ty_error *error);
/* Maps a model's file, or all of its parts given any of them. */
ty_status gguf_open(const char *path, gguf *out_file, ty_error *error);
void gguf_close(gguf *file);
/* Adds the tensors of another part of a split model. */
ty_status gguf_take_tensors(gguf *file, const gguf *part, ty_error *error);

/* NULL if there is none. */
const gguf_entry *gguf_find(const gguf *file, const char *key);
const gguf_tensor *gguf_find_tensor(const gguf *file, const char *name);

/* Each of these leaves the value as it is if the key is absent, and fails if the entry is of
   another kind or out of range. An integer may also be an array of equal ones. */
ty_status gguf_get_integer(const gguf *file, const char *key, int64_t least, int64_t most,
                           int64_t *value, ty_error *error);
ty_status gguf_get_positive(const gguf *file, const char *key, double *value, ty_error *error);
ty_status gguf_get_flag(const gguf *file, const char *key, bool *value, ty_error *error);
ty_status gguf_get_string(const gguf *file, const char *key, span *value, ty_error *error);
ty_status gguf_get_array(const gguf *file, const char *key, gguf_type type,
                         const gguf_entry **value, ty_error *error);

/* The bytes in one value of a type; 0 for a string or an array. */
size_t gguf_type_bytes(gguf_type type);
/* An element of an entry of numbers. */
double gguf_number_at(const gguf_entry *entry, uint64_t index);
/* The string at `*position`, which starts as an entry's data and is moved past it. */
span gguf_next_string(const char **position);

#endif
