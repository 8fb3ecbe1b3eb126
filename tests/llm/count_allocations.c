/* Preloaded into a program, counts what it and all its libraries allocate, and prints the count at
   the end. The simulator is left out: it stands for hardware, and its kernels allocate. */
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <tensoryard/types.h>

static atomic_long allocations;

/* NOLINTBEGIN(bugprone-reserved-identifier): these are glibc's names. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

static void count_call(const void *caller) {
    Dl_info object;
    allocations += dladdr(caller, &object) == 0 || !strstr(object.dli_fname, "tensoryard-sim");
}

TY_EXPORT void *malloc(size_t size) {
    count_call(__builtin_return_address(0));
    return __libc_malloc(size);
}

TY_EXPORT void *calloc(size_t count, size_t size) {
    count_call(__builtin_return_address(0));
    return __libc_calloc(count, size);
}

TY_EXPORT void *realloc(void *old, size_t size) {
    count_call(__builtin_return_address(0));
    return __libc_realloc(old, size);
}

TY_EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    count_call(__builtin_return_address(0));
    return __libc_memalign(alignment, size);
}

TY_EXPORT int posix_memalign(void **out_memory, size_t alignment, size_t size) {
    count_call(__builtin_return_address(0));
    *out_memory = __libc_memalign(alignment, size);
    return *out_memory != NULL ? 0 : ENOMEM;
}

__attribute__((destructor)) static void report(void) {
    (void)fprintf(stderr, "allocations: %ld\n", (long)allocations);
}
