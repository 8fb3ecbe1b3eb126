/* Mapping a model's files. The parts of a split model are NAME-00001-of-00003.gguf and so on; the
   first has the metadata, and each has some of the tensors. */
#include "gguf.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_PARTS = 4096 };

#define PART_SUFFIX "-%05d-of-%05d.gguf"

typedef struct part_number {
    int64_t index;
    int64_t count;
} part_number;

static ty_status map_descriptor(int descriptor, const char *path, span *out_mapping,
                                ty_error *error) {
    struct stat about;
    if (fstat(descriptor, &about) != 0) {
        return fail_file(error, path);
    }
    if (!S_ISREG(about.st_mode) || about.st_size == 0) {
        return fail(error, TY_INVALID_FILE, "%s is %s", path,
                    S_ISREG(about.st_mode) ? "empty" : "not a regular file");
    }
    void *data = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) {
        return fail_file(error, path);
    }
    *out_mapping = (span){data, (size_t)about.st_size};
    return TY_OK;
}

/* The mapping goes to `owner`. */
static ty_status map_file(const char *path, gguf *owner, span *out_contents, ty_error *error) {
    span *mappings = realloc(owner->mappings, (owner->mapping_count + 1) * sizeof *mappings);
    if (mappings == NULL) {
        return fail_memory(error);
    }
    owner->mappings = mappings;
    /* Without O_NONBLOCK, opening a pipe would wait for ever. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return fail_file(error, path);
    }
    ty_status status = map_descriptor(descriptor, path, out_contents, error);
    (void)close(descriptor);
    if (status == TY_OK) {
        mappings[owner->mapping_count++] = *out_contents;
    }
    return status;
}

static ty_status read_part(span contents, gguf *out_part, part_number *out_number,
                           ty_error *error) {
    *out_number = (part_number){0, 1};
    TRY(gguf_parse(contents, out_part, error));
    TRY(gguf_get_integer(out_part, "split.count", 0, MOST_PARTS, &out_number->count, error));
    /* A model that was merged again keeps these keys, with a count of 0. */
    out_number->count += out_number->count == 0;
    return gguf_get_integer(out_part, "split.no", 0, out_number->count - 1, &out_number->index,
                            error);
}

/* Takes a part's tensors, and the first part's metadata. */
static ty_status add_part(const char *path, gguf *file, part_number *out_number, ty_error *error) {
    span contents;
    TRY(map_file(path, file, &contents, error));
    gguf part;
    ty_status status = read_part(contents, &part, out_number, error);
    if (status == TY_OK) {
        status = gguf_take_tensors(file, &part, error);
    }
    if (status == TY_OK && out_number->index == 0 && file->entries == NULL) {
        file->entries = part.entries;
        file->entry_count = part.entry_count;
        part.entries = NULL;
    }
    gguf_close(&part);
    return failure_about(status, path, error);
}

static ty_status add_other_parts(const char *path, part_number given, gguf *file, ty_error *error) {
    char suffix[32];
    int count = (int)given.count;
    int stem = (int)strlen(path) -
               snprintf(suffix, sizeof suffix, PART_SUFFIX, (int)given.index + 1, count);
    if (stem < 0 || strcmp(path + stem, suffix) != 0) {
        return fail(error, TY_INVALID_FILE,
                    "%s is part %d of %d, so its name must end in %s for the others to be found",
                    path, (int)given.index + 1, count, suffix);
    }
    for (int index = 0; index < count; index++) {
        if (index == given.index) {
            continue;
        }
        char other[PATH_MAX];
        (void)snprintf(other, sizeof other, "%.*s" PART_SUFFIX, stem, path, index + 1, count);
        part_number found;
        TRY(add_part(other, file, &found, error));
        if (found.index != index || found.count != count) {
            return fail(error, TY_INVALID_FILE, "%s says that it is part %d of %d", other,
                        (int)found.index + 1, (int)found.count);
        }
    }
    int64_t expected = (int64_t)file->tensor_count;
    TRY(gguf_get_integer(file, "split.tensors.count", 0, INT32_MAX, &expected, error));
    if (expected != (int64_t)file->tensor_count) {
        return fail(error, TY_INVALID_FILE,
                    "%s: the parts should hold %" PRId64 " tensors, but hold %zu", path, expected,
                    file->tensor_count);
    }
    return TY_OK;
}

ty_status gguf_open(const char *path, gguf *out_file, ty_error *error) {
    *out_file = (gguf){0};
    part_number given;
    TRY(add_part(path, out_file, &given, error));
    return given.count > 1 ? add_other_parts(path, given, out_file, error) : TY_OK;
}

void gguf_close(gguf *file) {
    for (size_t i = 0; i < file->mapping_count; i++) {
        (void)munmap((void *)file->mappings[i].data, file->mappings[i].length);
    }
    free(file->mappings);
    free(file->entries);
    free(file->tensors);
    *file = (gguf){0};
}
