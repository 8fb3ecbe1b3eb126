#include "files.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_TEXT_BYTES = 1 << 28 };

ty_status file_read(const char *path, buffer *text, ty_error *error) {
    FILE *file = fopen(path, "rbe");
    if (file == NULL) {
        return fail_file(error, path);
    }
    while (!feof(file) && !ferror(file) && !text->failed && text->length <= MOST_TEXT_BYTES) {
        char block[1 << 14];
        buffer_add(text, block, fread(block, 1, sizeof block, file));
    }
    ty_status status = ferror(file) ? fail_file(error, path) : buffer_status(text, error);
    (void)fclose(file);
    if (status == TY_OK && text->length > MOST_TEXT_BYTES) {
        return fail(error, TY_INVALID_FILE, "%s is over the 256 MiB that a text may have", path);
    }
    return status;
}

static bool write_whole(const char *path, const char *mode, span contents) {
    FILE *file = fopen(path, mode);
    if (file == NULL) {
        return false;
    }
    bool written = fwrite(contents.data, 1, contents.length, file) == contents.length;
    return fclose(file) == 0 && written;
}

ty_status file_write(const char *path, span contents, ty_error *error) {
    struct stat existing;
    if (lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode)) {
        return write_whole(path, "wbe", contents) ? TY_OK : fail_file(error, path);
    }
    char unfinished[PATH_MAX + 32];
    (void)snprintf(unfinished, sizeof unfinished, "%s.%d.part", path, (int)getpid());
    if (write_whole(unfinished, "wbxe", contents) && rename(unfinished, path) == 0) {
        return TY_OK;
    }
    ty_status status = fail_file(error, path);
    (void)unlink(unfinished);
    return status;
}

ty_status file_write_npy(const char *path, const float *values, int64_t count, ty_error *error) {
    /* The version, 1.0, and the length of the text that brings the header to 128 bytes. */
    static const char start[] = "\x93NUMPY\x01\x00\x76\x00";
    buffer file = {0};
    buffer_add(&file, start, sizeof start - 1);
    buffer_printf(&file, "{'descr': '<f4', 'fortran_order': False, 'shape': (%" PRId64 ",)}",
                  count);
    buffer_printf(&file, "%*s\n", 127 - (int)file.length, "");
    buffer_add(&file, values, (size_t)count * sizeof *values);
    ty_status status =
        file.failed ? fail_memory(error) : file_write(path, buffer_span(&file), error);
    free(file.data);
    return status;
}
