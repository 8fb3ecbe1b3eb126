#include "cli/console.h"

#include "base/writer.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/system.h>
#include <unistd.h>

enum { FIRST_PROGRESS_MS = 300, NEXT_PROGRESS_MS = 100 };

static atomic_uint shown_level = TY_LOG_WARNING;
static atomic_bool progress_shown;
static double next_progress_time;

double clock_ms(void) {
    return (double)ty_now() * 1e-6;
}

ty_log_level console_set_level(ty_log_level level) {
    return atomic_exchange(&shown_level, level);
}

void console_end_progress(void) {
    if (atomic_exchange(&progress_shown, false)) {
        (void)fputs("\r\033[K", stderr);
    }
}

void console_log(void *user, ty_log_level level, const char *message) {
    (void)user;
    if (level > atomic_load(&shown_level)) {
        return;
    }
    const char *label = level == TY_LOG_ERROR     ? "error: "
                        : level == TY_LOG_WARNING ? "warning: "
                                                  : "";
    ty_writer writer = {0};
    ty_writer_printf(&writer, "tensoryard: %s", label);
    /* Later lines are indented, so that none can pass for a message of its own. */
    while (*message != '\0') {
        char line[sizeof(ty_error)];
        size_t length = strcspn(message, "\n");
        (void)snprintf(line, sizeof line, "%.*s", (int)length, message);
        ty_writer_plain(&writer, line);
        message += length + strspn(message + length, "\n ");
        ty_writer_printf(&writer, "\n%s", *message == '\0' ? "" : "  ");
    }
    console_end_progress();
    (void)fputs(writer.failed ? "tensoryard: out of host memory\n" : writer.text, stderr);
    free(writer.text);
}

void console_warn(const char *format, ...) {
    char message[sizeof(ty_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    console_log(NULL, TY_LOG_WARNING, message);
}

void console_progress(void *user, ty_stage stage, uint64_t done_bytes, uint64_t total_bytes) {
    (void)user;
    if (stage != TY_STAGE_LOADING) {
        return;
    }
    double now = clock_ms();
    if (next_progress_time == 0) {
        next_progress_time = now + FIRST_PROGRESS_MS;
    }
    if (done_bytes >= total_bytes) {
        console_end_progress();
    } else if (now >= next_progress_time && isatty(STDERR_FILENO)) {
        next_progress_time = now + NEXT_PROGRESS_MS;
        atomic_store(&progress_shown, true);
        (void)fprintf(stderr, "\rLoading weights: %s of %s (%.0f%%)\033[K",
                      ty_bytes_text(done_bytes).text, ty_bytes_text(total_bytes).text,
                      100 * (double)done_bytes / (double)total_bytes);
    }
}
