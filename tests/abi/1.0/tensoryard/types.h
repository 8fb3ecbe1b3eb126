/* Statuses, errors and element types, shared by the application API and the plugin ABI.
   Every number in its lists is permanent, and they only grow: expect ones that you do not know. */
#ifndef TENSORYARD_TYPES_H
#define TENSORYARD_TYPES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TY_BEGIN_DECLS extern "C" {
#define TY_END_DECLS }
#else
#define TY_BEGIN_DECLS
#define TY_END_DECLS
#endif

/* The release that these headers belong to. ty_version gives the library's. */
#define TY_VERSION_MAJOR 1
#define TY_VERSION_MINOR 0

#if defined(__GNUC__)
#define TY_EXPORT __attribute__((visibility("default")))
#else
#define TY_EXPORT
#endif

/* X(name, number, description) */
#define TY_STATUS_TABLE(X)                                                                         \
    X(OK, 0, "success")                                                                            \
    X(INVALID_ARGUMENT, 1, "invalid argument")                                                     \
    X(INVALID_FILE, 2, "damaged or malformed file")                                                \
    X(NOT_FOUND, 3, "not found")                                                                   \
    X(UNSUPPORTED, 4, "valid, but not implemented")                                                \
    X(OUT_OF_MEMORY, 5, "out of memory")                                                           \
    X(OVER_LIMIT, 6, "over a hard limit")                                                          \
    X(NO_PLAN, 7, "no plan fits")                                                                  \
    X(CANCELLED, 8, "cancelled")                                                                   \
    X(TIMED_OUT, 9, "timed out")                                                                   \
    X(DEVICE_LOST, 10, "device lost")                                                              \
    X(DEVICE_ERROR, 11, "device or driver error")                                                  \
    X(IO_ERROR, 12, "input or output error")                                                       \
    X(INTERNAL, 13, "internal error")

typedef int32_t ty_status;
enum {
#define TY_STATUS_ENUMERATOR(name, number, description) TY_##name = (number),
    TY_STATUS_TABLE(TY_STATUS_ENUMERATOR)
#undef TY_STATUS_ENUMERATOR
};

/* Owned by the caller, and written only by a call that fails. The layout is frozen. */
typedef struct ty_error {
    ty_status status;
    char message[2044]; /* UTF-8, always terminated, no final newline */
} ty_error;

/* X(name, number, text, elements per block, bytes per block). The block-quantised types, from 32
   up, have GGUF's layouts. A bool is one byte, 0 or 1. A complex64 is two f32, real first. */
#define TY_DTYPE_TABLE(X)                                                                          \
    X(F32, 1, "f32", 1, 4)                                                                         \
    X(F16, 2, "f16", 1, 2)                                                                         \
    X(BF16, 3, "bf16", 1, 2)                                                                       \
    X(F64, 4, "f64", 1, 8)                                                                         \
    X(I8, 5, "i8", 1, 1)                                                                           \
    X(I16, 6, "i16", 1, 2)                                                                         \
    X(I32, 7, "i32", 1, 4)                                                                         \
    X(I64, 8, "i64", 1, 8)                                                                         \
    X(U8, 9, "u8", 1, 1)                                                                           \
    X(U16, 10, "u16", 1, 2)                                                                        \
    X(U32, 11, "u32", 1, 4)                                                                        \
    X(U64, 12, "u64", 1, 8)                                                                        \
    X(BOOL, 13, "bool", 1, 1)                                                                      \
    X(C64, 14, "complex64", 1, 8)                                                                  \
    X(Q4_0, 32, "q4_0", 32, 18)                                                                    \
    X(Q5_0, 33, "q5_0", 32, 22)                                                                    \
    X(Q5_1, 34, "q5_1", 32, 24)                                                                    \
    X(Q8_0, 35, "q8_0", 32, 34)                                                                    \
    X(Q4_K, 36, "q4_k", 256, 144)                                                                  \
    X(Q5_K, 37, "q5_k", 256, 176)                                                                  \
    X(Q6_K, 38, "q6_k", 256, 210)

typedef uint32_t ty_dtype;
enum {
#define TY_DTYPE_ENUMERATOR(name, number, text, block, bytes) TY_##name = (number),
    TY_DTYPE_TABLE(TY_DTYPE_ENUMERATOR)
#undef TY_DTYPE_ENUMERATOR
};

enum { TY_MAX_RANK = 8 };

typedef uint32_t ty_device_kind;
enum {
    TY_KIND_DISCRETE = 1,    /* a GPU with its own memory */
    TY_KIND_INTEGRATED = 2,  /* a GPU that shares the host's */
    TY_KIND_ACCELERATOR = 3, /* any other hardware, such as an NPU */
    TY_KIND_CPU = 4,
    TY_KIND_SOFTWARE = 5 /* a GPU that the CPU emulates; used only when it is named */
};

typedef uint32_t ty_log_level;
enum { TY_LOG_ERROR = 1, TY_LOG_WARNING = 2, TY_LOG_INFO = 3, TY_LOG_DEBUG = 4 };

/* Timeouts are in nanoseconds. */
#define TY_FOREVER UINT64_MAX

/* One figure that a plugin keeps about an open device, such as "peak_bytes". The layout is
   frozen. */
typedef struct ty_counter {
    char name[56];
    uint64_t value;
} ty_counter;

#endif
