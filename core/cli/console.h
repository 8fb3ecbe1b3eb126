/* Standard error: diagnostics, and progress on a terminal. */
#ifndef TY_CLI_CONSOLE_H
#define TY_CLI_CONSOLE_H

#include <tensoryard/kit.h>
#include <tensoryard/session.h>

/* Messages above this level are dropped. It starts as TY_LOG_WARNING. Returns the previous one. */
ty_log_level console_set_level(ty_log_level level);
/* A ty_log_function. */
void console_log(void *user, ty_log_level level, const char *message);
void console_warn(const char *format, ...) TY_PRINTF(1, 2);
/* A ty_progress_function. It shows nothing for a short load, or without a terminal. */
void console_progress(void *user, ty_stage stage, uint64_t done_bytes, uint64_t total_bytes);
void console_end_progress(void);

/* Milliseconds on the monotonic clock. */
double clock_ms(void);

#endif
