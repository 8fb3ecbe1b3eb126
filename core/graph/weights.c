/* A model's weights and state, and the files that it maps. */
#include "base/record.h"
#include "graph/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct ty_mapping {
    void *data;
    uint64_t bytes;
} ty_mapping;

ty_status ty_check_shape(ty_dtype dtype, uint32_t rank, const int64_t *shape, ty_error *error) {
    const ty_dtype_traits *traits = ty_dtype_lookup(dtype);
    if (traits == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "%u is not an element type", dtype);
    }
    if (rank > TY_MAX_RANK) {
        return ty_fail(error, TY_UNSUPPORTED, "rank %u is above the limit of %d", rank,
                       TY_MAX_RANK);
    }
    if (rank != 0 && shape == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "rank %u needs a shape", rank);
    }
    /* Zeros are passed over, so that the strides of an empty tensor are in range too. */
    int64_t product = 1;
    for (uint32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "the shape %s has a negative extent",
                           ty_shape_text(rank, shape).text);
        }
        if (shape[axis] != 0 &&
            (__builtin_mul_overflow(product, shape[axis], &product) || product > TY_MAX_ELEMENTS)) {
            return ty_fail(error, TY_OVER_LIMIT, "the shape %s is above the limit of 2^48 elements",
                           ty_shape_text(rank, shape).text);
        }
    }
    if (traits->block_elements > 1 &&
        (rank == 0 || shape[rank - 1] % traits->block_elements != 0)) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "%s needs a last extent that is a multiple of %u, but the shape is %s",
                       traits->name, traits->block_elements, ty_shape_text(rank, shape).text);
    }
    return TY_OK;
}

static ty_status file_error(const char *verb, const char *path, ty_error *error) {
    int code = errno;
    char text[128];
    ty_status status = code == ENOENT ? TY_NOT_FOUND : TY_IO_ERROR;
    status = code == ENOMEM ? TY_OUT_OF_MEMORY : status;
    return ty_fail(error, status, "cannot %s %s: %s", verb, path,
                   strerror_r(code, text, sizeof text));
}

static ty_status map_descriptor(ty_model *model, int descriptor, const char *path,
                                ty_mapping *out_mapping, ty_error *error) {
    struct stat file;
    if (fstat(descriptor, &file) != 0) {
        return file_error("examine", path, error);
    }
    if (!S_ISREG(file.st_mode)) {
        return ty_fail(error, TY_INVALID_FILE, "%s is not a regular file", path);
    }
    ty_key key = {0};
    ty_key_add(&key, file.st_dev);
    ty_key_add(&key, file.st_ino);
    ty_key_add(&key, (uint64_t)file.st_size);
    uint32_t known = ty_table_find(&model->mapped_files, key);
    if (known != TY_NONE) {
        *out_mapping = model->mappings[known];
        return TY_OK;
    }
    *out_mapping = (ty_mapping){.bytes = (uint64_t)file.st_size};
    if (file.st_size == 0) {
        return TY_OK;
    }
    ty_mapping *mappings =
        ty_arena_grow(&model->arena, model->mappings, model->mapping_count, sizeof *mappings);
    if (mappings == NULL) {
        return ty_model_out_of_memory(error);
    }
    model->mappings = mappings;
    out_mapping->data = mmap(NULL, out_mapping->bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (out_mapping->data == MAP_FAILED) {
        return file_error("map", path, error);
    }
    mappings[model->mapping_count++] = *out_mapping;
    if (!ty_table_set(&model->mapped_files, &model->arena, key, model->mapping_count - 1)) {
        return ty_model_out_of_memory(error);
    }
    return TY_OK;
}

static ty_status map_weight(ty_model *model, const ty_weight_source *source, ty_stored *weight,
                            ty_error *error) {
    /* Without O_NONBLOCK, opening a pipe would wait for ever. */
    int descriptor = open(source->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return file_error("open", source->path, error);
    }
    ty_mapping mapping = {0};
    ty_status status = map_descriptor(model, descriptor, source->path, &mapping, error);
    (void)close(descriptor);
    TY_TRY(status);
    if (source->file_offset > mapping.bytes ||
        weight->bytes > mapping.bytes - source->file_offset) {
        return ty_fail(error, TY_INVALID_FILE,
                       "%" PRIu64 " bytes at offset %" PRIu64
                       " lie past the end of %s, which has %" PRIu64,
                       weight->bytes, source->file_offset, source->path, mapping.bytes);
    }
    if (weight->bytes != 0) {
        weight->data = (const char *)mapping.data + source->file_offset;
        weight->mapped = true;
    }
    return TY_OK;
}

void ty_model_release_contents(ty_model *model) {
    for (uint32_t i = 0; i < model->weights.count; i++) {
        free(model->weights.items[i]->owned);
    }
    for (uint32_t i = 0; i < model->mapping_count; i++) {
        (void)munmap(model->mappings[i].data, model->mappings[i].bytes);
    }
}

ty_status ty_weight_source_read(const ty_weight_source *source, ty_weight_source *out_known,
                                ty_error *error) {
    TY_TRY(ty_record_take("ty_weight_source", out_known, sizeof *out_known, source, error));
    return ty_record_known("ty_weight_source",
                           out_known->flags & ~(uint32_t)(TY_WEIGHT_COPY | TY_WEIGHT_MAPPED),
                           error);
}

ty_status ty_weight_take_source(ty_model *model, const ty_weight_source *source, ty_stored *weight,
                                ty_error *error) {
    int given = (source->data != NULL) + (source->path != NULL) + (source->fill != NULL);
    if (given > 1 || (given == 0 && weight->bytes != 0)) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "give exactly one of data, path and fill, not %d", given);
    }
    if (source->path != NULL) {
        return map_weight(model, source, weight, error);
    }
    if (source->data != NULL && (source->flags & TY_WEIGHT_COPY) != 0) {
        weight->data = ty_arena_copy(&model->arena, source->data, weight->bytes, 1);
        return weight->data != NULL ? TY_OK : ty_model_out_of_memory(error);
    }
    weight->data = source->data;
    weight->mapped = source->data != NULL && (source->flags & TY_WEIGHT_MAPPED) != 0;
    weight->fill = source->fill;
    weight->user = source->user;
    return TY_OK;
}

/* With the lock held. State has no source. */
static ty_status shelve(ty_model *model, ty_shelf *shelf, const char *name, ty_dtype dtype,
                        uint32_t rank, const int64_t *shape, const ty_weight_source *source,
                        ty_error *error) {
    TY_TRY(ty_check_shape(dtype, rank, shape, error));
    ty_key key = ty_name_key(name);
    if (ty_table_find(&shelf->names, key) != TY_NONE) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the model has one of that name already");
    }
    ty_stored *item = ty_arena_allocate(&model->arena, 1, sizeof *item);
    const char *copy = ty_arena_printf(&model->arena, "%s", name);
    ty_stored **items = ty_arena_grow(&model->arena, shelf->items, shelf->count, sizeof *items);
    if (item == NULL || copy == NULL || items == NULL) {
        return ty_model_out_of_memory(error);
    }
    shelf->items = items;
    *item = (ty_stored){.name = copy, .index = shelf->count, .dtype = dtype, .rank = rank};
    int64_t elements = 1;
    for (uint32_t axis = 0; axis < rank; axis++) {
        item->shape[axis] = shape[axis];
        elements *= shape[axis];
    }
    item->bytes = (uint64_t)ty_dtype_bytes(dtype, elements);
    if (source != NULL) {
        TY_TRY(ty_weight_take_source(model, source, item, error));
    }
    if (!ty_table_set(&shelf->names, &model->arena, key, shelf->count)) {
        return ty_model_out_of_memory(error);
    }
    items[shelf->count++] = item;
    return TY_OK;
}

ty_status ty_model_add_weight(ty_model *model, const char *name, ty_dtype dtype, uint32_t rank,
                              const int64_t *shape, const ty_weight_source *source,
                              ty_error *error) {
    if (model == NULL || name == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "a weight needs a model and a name");
    }
    ty_weight_source known;
    TY_TRY(ty_weight_source_read(source, &known, error));
    ty_model_lock(model);
    ty_status status = shelve(model, &model->weights, name, dtype, rank, shape, &known, error);
    ty_model_unlock(model);
    if (status != TY_OK) {
        ty_error_prefix(error, "weight '%s'", name);
    }
    return status;
}

ty_status ty_model_add_state(ty_model *model, const char *name, ty_dtype dtype, uint32_t rank,
                             const int64_t *shape, ty_error *error) {
    if (model == NULL || name == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "state needs a model and a name");
    }
    ty_model_lock(model);
    ty_status status = shelve(model, &model->states, name, dtype, rank, shape, NULL, error);
    ty_model_unlock(model);
    if (status != TY_OK) {
        ty_error_prefix(error, "state '%s'", name);
    }
    return status;
}

const ty_stored *ty_model_find(const ty_model *model, const ty_shelf *shelf, const char *name) {
    ty_key key = ty_name_key(name);
    ty_model_lock(model);
    uint32_t index = ty_table_find(&shelf->names, key);
    const ty_stored *item = index != TY_NONE ? shelf->items[index] : NULL;
    ty_model_unlock(model);
    return item;
}

ty_status ty_weight_fill(const ty_stored *weight, void *data, ty_error *error) {
    ty_error cause = {.message = "its fill function failed"};
    ty_status status = weight->fill(weight->user, data, weight->bytes, &cause);
    if (status != TY_OK) {
        return ty_fail(error, status, "weight '%s': %s", weight->name, cause.message);
    }
    return TY_OK;
}

void ty_weight_drop(const ty_stored *weight, uint64_t offset, uint64_t bytes) {
    if (!weight->mapped || offset >= weight->bytes || bytes == 0) {
        return;
    }
    bytes = bytes < weight->bytes - offset ? bytes : weight->bytes - offset;
    /* A page that a neighbour shares goes too, and is simply read again. */
    char *begin = (char *)weight->data + offset;
    uint64_t lead = (uintptr_t)begin % (uint64_t)sysconf(_SC_PAGESIZE);
    (void)madvise(begin - lead, lead + bytes, MADV_DONTNEED);
}
