/* Reading and writing whole files. */
#ifndef LLM_FILES_H
#define LLM_FILES_H

#include "text.h"

/* Adds the contents to `text`. A pipe will do. */
ty_status file_read(const char *path, buffer *text, ty_error *error);
/* A regular file is replaced only once the new contents are complete. */
ty_status file_write(const char *path, span contents, ty_error *error);
/* Writes a vector as a NumPy file. */
ty_status file_write_npy(const char *path, const float *values, int64_t count, ty_error *error);

#endif
