/* Stands in for libFuzzer where the compiler has none, with the same arguments.

   fuzz-NAME [-runs=N] [-seed=N] FILE_OR_FOLDER...

   Gives each file to the target, and then N copies with bytes changed at random. Each is named on
   standard error first, so the last line tells which one ended the program. */
#include "fuzz.h"

#include <glob.h>
#include <limits.h>
#include <string.h>

enum { SECONDS_EACH = 60, MOST_BYTES = 1 << 20, MOST_CHANGES = 4 };

static uint64_t seed = 1;

static size_t below(size_t count) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(seed >> 33) % count;
}

static size_t change(uint8_t *data, size_t size) {
    size_t place = below(size);
    size_t other = below(size);
    size_t length = 1 + below(size - (place > other ? place : other));
    switch (below(8)) {
    case 0:
        memmove(data + place, data + place + length, size - place - length);
        return size - length;
    case 1:
        memmove(data + place, data + other, length);
        return size;
    case 2:
    case 3:
        data[place] += (uint8_t)(below(5) - 2);
        return size;
    case 4:
        data[place] = data[other];
        return size;
    default:
        data[place] = (uint8_t)below(256);
        return size;
    }
}

/* `run` is 0 for the file as it is. */
static void try_file(const char *path, long run) {
    static uint8_t data[MOST_BYTES];
    FILE *file = fopen(path, "rb");
    fuzz_require(file != NULL, path);
    size_t size = fread(data, 1, sizeof data, file);
    (void)fclose(file);
    for (size_t left = run == 0 ? 0 : 1 + below(MOST_CHANGES); left > 0 && size > 0; left--) {
        size = change(data, size);
    }
    (void)fprintf(stderr, "Running: %s, in run %ld\n", path, run);
    alarm(SECONDS_EACH);
    LLVMFuzzerTestOneInput(data, size);
}

int main(int count, char **arguments) {
    long runs = 0;
    glob_t found = {0};
    for (int i = 1; i < count; i++) {
        const char *value = strchr(arguments[i], '=');
        char pattern[PATH_MAX];
        (void)snprintf(pattern, sizeof pattern, "%s/*", arguments[i]);
        if (strncmp(arguments[i], "-runs=", 6) == 0) {
            runs = strtol(value + 1, NULL, 10);
        } else if (strncmp(arguments[i], "-seed=", 6) == 0) {
            seed = strtoull(value + 1, NULL, 10);
        } else if (arguments[i][0] != '-' && glob(pattern, GLOB_APPEND, NULL, &found) != 0) {
            (void)glob(arguments[i], GLOB_APPEND | GLOB_NOCHECK, NULL, &found);
        }
    }
    fuzz_require(found.gl_pathc > 0, "no file is named");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        try_file(found.gl_pathv[i], 0);
    }
    for (long run = 1; run <= runs; run++) {
        try_file(found.gl_pathv[below(found.gl_pathc)], run);
    }
    (void)fprintf(stderr, "Done %ld runs\n", (long)found.gl_pathc + runs);
    globfree(&found);
    return 0;
}
