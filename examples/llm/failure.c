#include "failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void failure_describe(ty_error *error, ty_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error->status = status;
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

bool failure_from_errno(ty_error *error, const char *path) {
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    failure_describe(error, full ? TY_OVER_LIMIT : TY_IO_ERROR, "%s: %s", path, strerror(errno));
    return full;
}

ty_status failure_about(ty_status status, const char *subject, ty_error *error) {
    if (status != TY_OK) {
        ty_error cause = *error;
        failure_describe(error, status, "%s: %s", subject, cause.message);
    }
    return status;
}
