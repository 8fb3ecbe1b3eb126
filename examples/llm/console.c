#include "console.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static const char erase_line[] = "\r\033[K";

static atomic_bool progress_shown;
static atomic_bool deferring;
static atomic_int caught;
static atomic_llong caught_at_ms;

static void end_progress(void) {
    if (atomic_exchange(&progress_shown, false)) {
        (void)!write(STDERR_FILENO, erase_line, sizeof erase_line - 1);
    }
}

static void write_escaped(span text, const char *newline, FILE *stream) {
    while (text.length != 0) {
        uint32_t code = 0;
        int length = utf8_decode(text, &code);
        if (length > 0 && code == '\n') {
            (void)fputs(newline, stream);
        } else if (length > 0 && (code == '\t' || !character_is_control(code))) {
            (void)fwrite(text.data, 1, (size_t)length, stream);
        } else {
            (void)fprintf(stream, "\\x%02x", (uint8_t)text.data[0]);
            length = 1;
        }
        text = span_after(text, (size_t)length);
    }
}

ty_status console_print(span text, ty_error *error) {
    end_progress();
    if (isatty(STDOUT_FILENO)) {
        write_escaped(text, "\n", stdout);
    } else {
        (void)fwrite(text.data, 1, text.length, stdout);
    }
    return fflush(stdout) != 0 || ferror(stdout) ? fail_file(error, "standard output") : TY_OK;
}

static void write_note(const char *prefix, const char *format, va_list arguments) {
    char message[sizeof(ty_error) + 64];
    (void)vsnprintf(message, sizeof message, format, arguments);
    end_progress();
    flockfile(stderr);
    (void)fputs(prefix, stderr);
    /* Later lines are indented, so that none can pass for a message of its own. */
    write_escaped(span_of(message), "\n  ", stderr);
    (void)fputc('\n', stderr);
    funlockfile(stderr);
}

void console_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_note("", format, arguments);
    va_end(arguments);
}

void console_warn(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_note("tensoryard-llm: warning: ", format, arguments);
    va_end(arguments);
}

static bool is_repeated(const char *message) {
    static atomic_uint_fast64_t recent[16];
    static atomic_uint next;
    uint64_t hash = 1;
    for (; *message != '\0'; message++) {
        hash = (hash ^ (uint8_t)*message) * 0x100000001b3U;
    }
    for (size_t i = 0; i < COUNT(recent); i++) {
        if (recent[i] == hash) {
            return true;
        }
    }
    recent[next++ % COUNT(recent)] = hash;
    return false;
}

void console_log(ty_log_level level, const char *message) {
    if (level != TY_LOG_WARNING) {
        console_note("tensoryard-llm: %s%s", level == TY_LOG_ERROR ? "error: " : "", message);
    } else if (!is_repeated(message)) {
        console_warn("%s", message);
    }
}

double console_seconds(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void console_progress(const char *title, uint64_t done, uint64_t total) {
    static double next_time;
    if (done >= total) {
        end_progress();
    } else if (console_seconds() >= next_time && isatty(STDERR_FILENO)) {
        next_time = console_seconds() + 0.1;
        atomic_store(&progress_shown, true);
        (void)fprintf(stderr, "%s%s: %.0f%%", erase_line, title,
                      100 * (double)done / (double)total);
    }
}

/* One request to stop may arrive twice: `timeout` signals its child, and then its whole group. */
static bool is_second_request(void) {
    const long long least_gap_ms = 200;
    long long now = (long long)(console_seconds() * 1e3);
    long long first = 0;
    return !atomic_compare_exchange_strong(&caught_at_ms, &first, now) &&
           now - first >= least_gap_ms;
}

static void stop(int number) {
    if (!atomic_load(&deferring) || is_second_request()) {
        end_progress();
        _exit(EXIT_SIGNAL_BASE + number);
    }
    atomic_store(&caught, number);
}

/* What reading a mapping gives when the file behind it has gone. */
static void report_lost_file(int number) {
    (void)number;
    static const char message[] = "tensoryard-llm: error: a mapped file, such as the model, was "
                                  "cut short or could not be read\n";
    end_progress();
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(2);
}

void signals_install(void) {
    struct sigaction action = {.sa_handler = stop, .sa_flags = SA_RESTART};
    (void)sigaction(SIGINT, &action, NULL);
    (void)sigaction(SIGTERM, &action, NULL);
    action.sa_handler = report_lost_file;
    (void)sigaction(SIGBUS, &action, NULL);
    /* A limit on file size is then a failed write like any other. */
    (void)signal(SIGXFSZ, SIG_IGN);
}

void signals_defer(void) {
    atomic_store(&deferring, true);
}

int signals_caught(void) {
    return atomic_load(&caught);
}
