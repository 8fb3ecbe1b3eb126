/* Files in a plugin's cache folder. Each carries a checksum, and one that fails it is ignored. */
#ifndef TENSORYARD_CACHE_H
#define TENSORYARD_CACHE_H

#include <tensoryard/plugin.h>

TY_BEGIN_DECLS

/* Not cryptographic. A `seed` is 0, or the hash of what came before. */
uint64_t ty_hash(uint64_t seed, const void *data, size_t bytes);

/* The caller frees the data. NULL, with `out_bytes` untouched, if there is no sound file of up to
   256 MiB. */
void *ty_cache_read(const ty_host *host, const char *name, size_t *out_bytes);
/* Replaces the file in one step. A failure only costs the next start time, and is logged. */
void ty_cache_write(const ty_host *host, const char *name, const void *data, size_t bytes);

TY_END_DECLS

#endif
