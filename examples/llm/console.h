/* The terminal: output, diagnostics, progress and signals. */
#ifndef LLM_CONSOLE_H
#define LLM_CONSOLE_H

#include "text.h"

/* Writes to standard output at once. On a terminal, control characters, which may come from a file,
   are shown escaped. */
ty_status console_print(span text, ty_error *error);
/* A line on standard error. Control characters are always escaped. */
void console_note(const char *format, ...) PRINTF_LIKE(1);
void console_warn(const char *format, ...) PRINTF_LIKE(1);
/* A message of the library's, or an error. A warning that repeats a recent one is dropped, since
   each of a model's plans gives the same warnings. */
void console_log(ty_log_level level, const char *message);
/* Shows nothing without a terminal. */
void console_progress(const char *title, uint64_t done, uint64_t total);
double console_seconds(void);

enum { EXIT_SIGNAL_BASE = 128 };

/* From now on, a signal to stop ends the program at once. */
void signals_install(void);
/* From now on, the first such signal is only noted, so that results so far can be finished. */
void signals_defer(void);
/* The signal that was noted; 0 for none. */
int signals_caught(void);

#endif
