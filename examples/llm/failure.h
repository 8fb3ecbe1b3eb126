/* Reporting failures as the library does: a status, and a message in the caller's record. */
#ifndef LLM_FAILURE_H
#define LLM_FAILURE_H

#include <stdbool.h>
#include <tensoryard/types.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        ty_status try_status = (call);                                                             \
        if (try_status != TY_OK) {                                                                 \
            return try_status;                                                                     \
        }                                                                                          \
    } while (0)

void failure_describe(ty_error *error, ty_status status, const char *format, ...) PRINTF_LIKE(3);
/* Fills `error` and yields `status`. Macros, so that analysers see the value. */
#define fail(error, status, ...) (failure_describe((error), (status), __VA_ARGS__), (status))
#define fail_memory(error) fail(error, TY_OUT_OF_MEMORY, "out of host memory")
#define fail_file(error, path) (failure_from_errno((error), (path)) ? TY_OVER_LIMIT : TY_IO_ERROR)
/* Returns whether the disk is full, which is no fault of the user's file. */
bool failure_from_errno(ty_error *error, const char *path);
/* Puts "<subject>: " before the message unless `status`, which it returns, is TY_OK. */
ty_status failure_about(ty_status status, const char *subject, ty_error *error);

#endif
