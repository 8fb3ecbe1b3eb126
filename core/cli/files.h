/* Output files, which appear whole or not at all. */
#ifndef TY_CLI_FILES_H
#define TY_CLI_FILES_H

#include <tensoryard/kit.h>

/* Writes `head` and then `body`. A full disk is TY_OVER_LIMIT. */
ty_status file_write(const char *path, const void *head, size_t head_bytes, const void *body,
                     size_t body_bytes, ty_error *error);
ty_status file_write_text(const char *path, const char *text, ty_error *error);
/* Files written between these two appear together at the second, and only if `status` is TY_OK. It
   returns `status`, or its own failure. */
void files_hold(void);
ty_status files_settle(ty_status status, ty_error *error);
/* Removes the files that have not appeared yet. Safe in a signal handler. */
void file_abandon(void);
/* Makes a folder and its parents, unless they exist. */
ty_status folder_create(const char *path, ty_error *error);
/* The failure to write to `path` with this error number. */
ty_status file_failure(const char *path, int number, ty_error *error);

#endif
