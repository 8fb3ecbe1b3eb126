/* What the fuzz targets share. */
#ifndef TY_TESTS_FUZZ_H
#define TY_TESTS_FUZZ_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <tensoryard/tensoryard.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void fuzz_require(bool holds, const char *what) {
    if (!holds) {
        (void)fprintf(stderr, "finding: %s\n", what);
        abort();
    }
}

/* Bad input may be refused, but with a message, and never as our own mistake or a device's. */
static inline bool fuzz_passed(ty_status status, const ty_error *error) {
    if (status != TY_OK) {
        fuzz_require(error->message[0] != '\0', "a failure has no message");
        fuzz_require(status != TY_INTERNAL && status != TY_DEVICE_ERROR, error->message);
    }
    return status == TY_OK;
}

/* The path of a file in memory that holds the bytes until the next call. */
static inline const char *fuzz_file(const uint8_t *data, size_t size) {
    static int descriptor = -1;
    static char path[64];
    if (descriptor < 0) {
        descriptor = memfd_create("fuzz", MFD_CLOEXEC);
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    fuzz_require(ftruncate(descriptor, (off_t)size) == 0 &&
                     pwrite(descriptor, data, size, 0) == (ssize_t)size,
                 "the input cannot be stored");
    return path;
}

/* From pairs of key and value, which end in NULL. */
static inline ty_config *fuzz_config(const char *const *settings) {
    ty_error error = {0};
    ty_config *config = NULL;
    fuzz_require(ty_config_create(&config, &error) == TY_OK, error.message);
    for (; settings[0] != NULL; settings += 2) {
        fuzz_require(ty_config_set(config, settings[0], settings[1], &error) == TY_OK,
                     error.message);
    }
    return config;
}

static inline ty_context *fuzz_context(const char *const *settings) {
    ty_error error = {0};
    ty_config *config = fuzz_config(settings);
    ty_context *context = NULL;
    fuzz_require(ty_context_create(config, &context, &error) == TY_OK, error.message);
    ty_config_release(config);
    return context;
}

/* Writes every report of a plan, and says whether running it would take only a moment. */
static inline bool fuzz_plan_is_small(const ty_plan *plan) {
    for (ty_plan_format format = TY_PLAN_TEXT; format <= TY_PLAN_DOT; format++) {
        char *text = NULL;
        (void)ty_plan_report(plan, format, &text, NULL);
        ty_text_release(text);
    }
    ty_plan_summary summary = {.struct_size = sizeof summary};
    ty_plan_device device = {.struct_size = sizeof device};
    bool small = ty_plan_get_summary(plan, &summary, NULL) == TY_OK && summary.strategy != NULL &&
                 summary.predicted_ms < 1;
    for (uint32_t i = 0; small && ty_plan_get_device(plan, i, &device, NULL) == TY_OK; i++) {
        small = device.peak_bytes < 1 << 20;
    }
    return small;
}

/* Settings for a device that chunks nothing, and is slow enough for its predictions to tell what
   is quick under the sanitizers. */
#define FUZZ_VAST_DEVICE                                                                           \
    "device.sim:vast.memory", "4000000 TiB", "device.sim:vast.gflops", "1",                        \
        "device.sim:vast.bandwidth", "1 GB"

#endif
