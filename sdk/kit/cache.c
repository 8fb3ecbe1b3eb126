#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <tensoryard/cache.h>
#include <tensoryard/kit.h>
#include <unistd.h>

/* A cache only grows, so one beyond this is started afresh. */
enum { MAX_BYTES = 256 << 20 };

typedef struct file_header {
    uint64_t bytes;
    uint64_t checksum;
} file_header;

uint64_t ty_hash(uint64_t seed, const void *data, size_t bytes) {
    uint64_t hash = seed + bytes;
    for (size_t done = 0; done < bytes; done += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + done, bytes - done < 8 ? bytes - done : 8);
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 29;
    }
    return hash;
}

static bool make_path(const ty_host *host, const char *name, const char *suffix,
                      char path[PATH_MAX]) {
    if (!host->cache_folder) {
        return false;
    }
    int length = snprintf(path, PATH_MAX, "%s/%s%s", host->cache_folder, name, suffix);
    return length > 0 && length < PATH_MAX;
}

void *ty_cache_read(const ty_host *host, const char *name, size_t *out_bytes) {
    char path[PATH_MAX];
    FILE *file = make_path(host, name, "", path) ? fopen(path, "rbe") : NULL;
    if (!file) {
        return NULL;
    }
    file_header header = {0};
    bool sized =
        fread(&header, sizeof header, 1, file) == 1 && header.bytes && header.bytes <= MAX_BYTES;
    void *data = sized ? malloc(header.bytes) : NULL;
    bool sound = data && fread(data, header.bytes, 1, file) == 1 &&
                 ty_hash(0, data, header.bytes) == header.checksum;
    fclose(file);
    if (!sound) {
        ty_host_log(host, TY_LOG_INFO, "ignoring the damaged or oversized cache %s", path);
        free(data);
        return NULL;
    }
    *out_bytes = header.bytes;
    return data;
}

static void make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static bool write_all(int descriptor, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(descriptor, (const char *)data + done, bytes - done);
        if (written < 0 && errno != EINTR) {
            return false;
        }
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

void ty_cache_write(const ty_host *host, const char *name, const void *data, size_t bytes) {
    char path[PATH_MAX];
    char temporary[PATH_MAX];
    if (!make_path(host, name, "", path) || !make_path(host, name, ".XXXXXX", temporary)) {
        return;
    }
    make_parents(temporary);
    int descriptor = mkostemp(temporary, O_CLOEXEC);
    bool saved = false;
    if (descriptor >= 0) {
        file_header header = {.bytes = bytes, .checksum = ty_hash(0, data, bytes)};
        saved = write_all(descriptor, &header, sizeof header) && write_all(descriptor, data, bytes);
        saved = close(descriptor) == 0 && saved && rename(temporary, path) == 0;
        if (!saved) {
            unlink(temporary);
        }
    }
    if (!saved) {
        ty_host_log(host, TY_LOG_INFO, "cannot write the cache %s", path);
    }
}
