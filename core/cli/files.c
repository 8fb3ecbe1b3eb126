#include "cli/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file that waits under a temporary name, beside the one that it is to replace. */
typedef struct staged_file {
    struct staged_file *next;
    char *target;
    char temporary[];
} staged_file;

static _Atomic(staged_file *) staged;
static bool holding;

void file_abandon(void) {
    for (const staged_file *file = atomic_load(&staged); file != NULL; file = file->next) {
        (void)unlink(file->temporary);
    }
}

void files_hold(void) {
    holding = true;
}

ty_status files_settle(ty_status status, ty_error *error) {
    holding = false;
    for (staged_file *file; (file = atomic_load(&staged)) != NULL; free(file)) {
        if (status == TY_OK && rename(file->temporary, file->target) != 0) {
            status = file_failure(file->target, errno, error);
        }
        if (status != TY_OK) {
            (void)unlink(file->temporary);
        }
        atomic_store(&staged, file->next);
    }
    return status;
}

ty_status file_failure(const char *path, int number, ty_error *error) {
    bool full = number == ENOSPC || number == EDQUOT || number == EFBIG;
    return ty_fail(error, full ? TY_OVER_LIMIT : TY_IO_ERROR, "cannot write %s: %s", path,
                   strerror(number));
}

/* This and the next two return an error number. */
static int write_all(int file, const char *data, size_t bytes) {
    while (bytes > 0) {
        ssize_t written = write(file, data, bytes);
        if (written < 0 && errno != EINTR) {
            return errno;
        }
        if (written > 0) {
            data += written;
            bytes -= (size_t)written;
        }
    }
    return 0;
}

static int fill_and_close(int file, const void *head, size_t head_bytes, const void *body,
                          size_t body_bytes) {
    if (file < 0) {
        return errno;
    }
    int failure = write_all(file, head, head_bytes);
    if (failure == 0) {
        failure = write_all(file, body, body_bytes);
    }
    if (failure == 0 && fsync(file) != 0 && errno != EINVAL) {
        failure = errno;
    }
    if (close(file) != 0 && failure == 0) {
        failure = errno;
    }
    return failure;
}

static int stage(const char *path, mode_t mode, const void *head, size_t head_bytes,
                 const void *body, size_t body_bytes) {
    static const char pattern[] = ".tensoryard-XXXXXX";
    const char *slash = strrchr(path, '/');
    size_t room = strlen(path) + sizeof pattern;
    staged_file *entry = malloc(sizeof *entry + 2 * room);
    if (entry == NULL) {
        return ENOMEM;
    }
    entry->target = entry->temporary + room;
    (void)snprintf(entry->target, room, "%s", path);
    (void)snprintf(entry->temporary, room, "%.*s%s", slash == NULL ? 0 : (int)(slash - path + 1),
                   path, pattern);
    int file = mkostemp(entry->temporary, O_CLOEXEC);
    if (file < 0) {
        int failure = errno;
        free(entry);
        return failure;
    }
    entry->next = atomic_load(&staged);
    atomic_store(&staged, entry);
    (void)fchmod(file, mode);
    return fill_and_close(file, head, head_bytes, body, body_bytes);
}

/* Standard output or error, if it leads to that file, as /dev/stdout does; or else -1. */
static int standard_stream_to(const struct stat *file) {
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        struct stat facts;
        if (fstat(stream, &facts) == 0 && facts.st_dev == file->st_dev &&
            facts.st_ino == file->st_ino) {
            return stream;
        }
    }
    return -1;
}

ty_status file_write(const char *path, const void *head, size_t head_bytes, const void *body,
                     size_t body_bytes, ty_error *error) {
    struct stat existing;
    char target[PATH_MAX];
    int failure = 0;
    if (stat(path, &existing) != 0) {
        mode_t mask = umask(0);
        (void)umask(mask);
        failure = stage(path, 0666 & ~mask, head, head_bytes, body, body_bytes);
    } else if (S_ISREG(existing.st_mode) && standard_stream_to(&existing) >= 0) {
        /* Replacing it would lose what it holds, and all that is printed later. */
        failure = fill_and_close(fcntl(standard_stream_to(&existing), F_DUPFD_CLOEXEC, 0), head,
                                 head_bytes, body, body_bytes);
    } else if (S_ISREG(existing.st_mode) && realpath(path, target) != NULL) {
        failure = stage(target, existing.st_mode & 0777, head, head_bytes, body, body_bytes);
    } else {
        /* A pipe or a device cannot be replaced. */
        failure =
            fill_and_close(open(path, O_WRONLY | O_CLOEXEC), head, head_bytes, body, body_bytes);
    }
    ty_status status = failure == 0 ? TY_OK : file_failure(path, failure, error);
    return holding ? status : files_settle(status, error);
}

ty_status file_write_text(const char *path, const char *text, ty_error *error) {
    return file_write(path, text, strlen(text), NULL, 0, error);
}

ty_status folder_create(const char *path, ty_error *error) {
    size_t length = strlen(path);
    if (length >= PATH_MAX) {
        return file_failure(path, ENAMETOOLONG, error);
    }
    char part[PATH_MAX];
    for (size_t end = 1; end <= length; end++) {
        if (path[end] != '/' && end != length) {
            continue;
        }
        (void)snprintf(part, sizeof part, "%.*s", (int)end, path);
        struct stat existing;
        if (mkdir(part, 0777) != 0 && errno != EEXIST) {
            return file_failure(path, errno, error);
        }
        if (stat(part, &existing) != 0 || !S_ISDIR(existing.st_mode)) {
            return file_failure(path, ENOTDIR, error);
        }
    }
    return TY_OK;
}
