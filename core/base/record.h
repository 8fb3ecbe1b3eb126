/* The structs that cross the API, whose struct_size the caller sets. */
#ifndef TY_BASE_RECORD_H
#define TY_BASE_RECORD_H

#include <tensoryard/kit.h>

/* Whether `record` can take the `index`-th of `count` things that are called `noun`. */
ty_status ty_record_check(const char *noun, uint32_t index, uint32_t count, const void *record,
                          ty_error *error);

/* These refuse what only a later release could mean, so that no request is silently ignored. */
ty_status ty_record_known(const char *type, uint32_t unknown_bits, ty_error *error);
/* The bytes from `known_size` up to `size` must be zero. */
ty_status ty_record_tail(const char *type, const void *record, size_t known_size, size_t size,
                         ty_error *error);
/* Copies a caller's struct, which may be NULL, into this build's version of it. */
ty_status ty_record_take(const char *type, void *target, size_t target_size, const void *record,
                         ty_error *error);

#endif
