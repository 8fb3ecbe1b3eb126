/* What a GPU plugin sees of the shared host logic: a node goes in, and kernel launches come out.
   Nothing here touches a device or allocates, and all of it is thread-safe. */
#ifndef TENSORYARD_GPU_LAUNCH_H
#define TENSORYARD_GPU_LAUNCH_H

#include "kernels/weight_arguments.h"

#include <tensoryard/kit.h>

enum { GPU_ALIGNMENT = 256 };

typedef enum gpu_matrix_units {
    GPU_UNITS_NONE,
    GPU_UNITS_TURING, /* the ampere_ products and attention, in f16 and 64 KiB */
    GPU_UNITS_AMPERE,
    GPU_UNITS_HOPPER
} gpu_matrix_units;

typedef struct gpu_target {
    uint32_t processors;
    uint32_t shared_bytes; /* the most that one block can have */
    gpu_matrix_units units;
    bool has_wave_matrices; /* AMD's MFMA or WMMA; `units` is then none */
    bool is_precompiled;    /* kernels are not specialised, and have GPU_PRECOMPILED */
    bool has_bf16;
    bool allows_f16_sums;  /* products of f16 may accumulate in f16, where that is faster */
    uint32_t most_threads; /* in one launch; 0 if only blocks are limited */
    /* Products and attention use a kernel whose name starts with this, if one can do the work. */
    const char *preferred;
} gpu_target;

/* ---- Programs, as a vendor's code generator gets them ---- */

enum { GPU_PROGRAM_OPERANDS = 24, GPU_PROGRAM_LENGTH = TY_MAX_INSTRUCTIONS + 8 };

/* How a thread reaches the `width` neighbouring columns of an operand. */
enum {
    GPU_ACCESS_VECTOR,    /* contiguous, and aligned to its size or to 16 bytes */
    GPU_ACCESS_BROADCAST, /* one element */
    GPU_ACCESS_STRIDED,
    GPU_ACCESS_COUNTER /* no memory: the "address" is the value, an i64 */
};

typedef struct gpu_program_operand {
    uint8_t dtype;
    uint8_t access;
    uint8_t axes; /* bit i is set if it moves along axis i */
} gpu_program_operand;

/* Axis 0 is the column, and a row counts through the others. Operand 0 is the output, and every
   instruction that reads one is a TY_EXPR_INPUT. Shapes, strides and addresses are left to
   gpu_program_words, so that one kernel serves them all:
   - the extent of axis 0;
   - a gpu_divider for each of the axes 1 to rank - 2;
   - for each operand its address, then its stride in bytes along each axis that it moves along. */
typedef struct gpu_program {
    uint8_t length; /* 0 if the kernel has no program */
    uint8_t operand_count;
    uint8_t rank;
    uint8_t width;
    uint8_t groups; /* placeholders of later groups are dropped */
    uint8_t ragged; /* the last vector of a row may be partial */
    uint8_t wide;   /* rows may not fit 31 bits */
    uint8_t result; /* the type in which the kernel passes its results */
    gpu_program_operand operands[GPU_PROGRAM_OPERANDS];
    ty_instruction code[GPU_PROGRAM_LENGTH];
} gpu_program;

/* Everything that a compiled kernel depends on. Unused bytes are zero. */
typedef struct gpu_kernel {
    char name[32];
    uint32_t constants[GPU_CONSTANT_COUNT];
    /* Whether it wants a processor to keep the most shared memory, and so the least cache. That
       cannot change under a running block, so it decides whether the next kernel fits beside it. */
    uint64_t wants_all_shared;
    gpu_program program;
} gpu_kernel;

/* ---- Launches ---- */

/* A tensor of half floats for the copy engine, which fetches 64 elements of axis 0 by `rows`. */
typedef struct gpu_tiles {
    uint64_t address;
    int64_t extents[4];
    int64_t strides[4];
    uint32_t rows;
    /* With `pixels`, the axes are channel, x, y and image, and the rows are the corners of windows,
       from `lower` to the extent plus `upper` in steps of `steps`. */
    bool pixels;
    int lower[2], upper[2];
    uint32_t steps[2];
} gpu_tiles;

typedef union gpu_arguments {
    /* The plugin fills the first `tile_count` of these from the launch's tiles. */
    gpu_tile_descriptor descriptors[3];
    gpu_elementwise_arguments elementwise;
    gpu_transpose_arguments transpose;
    gpu_index_arguments index;
    gpu_pad_arguments pad;
    gpu_line_arguments line;
    gpu_reduce_arguments reduce;
    gpu_group_arguments group;
    gpu_pool_arguments pool;
    gpu_product_arguments product;
    gpu_tensor_arguments tensor;
    gpu_attention_arguments attention;
    gpu_fft_arguments fft;
    gpu_scalar_arguments scalars;
    gpu_expand_arguments expand;
    gpu_matvec_arguments matvec;
    gpu_quantised_arguments quantised;
    gpu_decode_arguments decode;
    /* A kernel's view of a struct with descriptors is padded to their alignment. */
    char padded[sizeof(gpu_attention_arguments) + 64];
} gpu_arguments;

typedef struct gpu_launch {
    gpu_kernel kernel;
    int64_t blocks;       /* below 2^31 once it is emitted */
    uint32_t first_block; /* of this part, where `most_threads` has cut the launch */
    uint32_t threads;
    uint32_t shared_bytes;
    uint32_t cluster; /* blocks in a cluster, which divide the grid; 0 for none */
    uint32_t tile_count;
    gpu_tiles tiles[3];
    gpu_arguments arguments;
    gpu_program_words words;
} gpu_launch;

/* A scalar's bit in a set of them. The last bit stands for all the later scalars. */
static inline uint64_t gpu_scalar_bit(uint32_t scalar) {
    return UINT64_C(1) << (scalar < 63 ? scalar : 63);
}

typedef struct gpu_scalar_use {
    bool reads;      /* a launch reads the scalars in device memory */
    uint64_t served; /* the launches are right for every value of these */
    /* Unless `most` is 0, the node is lowered again when this served scalar leaves the range. */
    struct {
        uint32_t scalar;
        int64_t least, most;
    } range;
} gpu_scalar_use;

/* One node with this run's extents, and where its launches go. */
typedef struct gpu_request {
    const gpu_target *target;
    const ty_node *node;
    /* The start of each operand's tensor. These and the scratch are multiples of GPU_ALIGNMENT. */
    const uint64_t *addresses;
    /* The node as it was prepared, with the bounds of its extents and their `extent_scalar`. */
    const ty_node *bounds;
    const int64_t *scalars; /* NULL while the extents are their bounds */
    /* A copy of each run's scalars in device memory; see gpu_scalar_address. */
    uint64_t device_scalars;
    gpu_scalar_use *scalar_use; /* filled in, unless it is NULL */
    /* Where there are several likely ways to run the node, which: 0 is the one that is predicted to
       be fastest, and so is a number that it does not have. */
    uint32_t choice;
    uint32_t *choice_count; /* set where there is a choice, unless it is NULL */
    uint64_t scratch;
    uint64_t scratch_bytes;
    ty_status (*emit)(void *context, const gpu_launch *launch, ty_error *error);
    void *context;
} gpu_request;

/* Answers the support query. */
ty_status gpu_supports(const gpu_target *target, const ty_node *node, ty_support *support);
/* Emits the launches of a node, in order, or returns TY_UNSUPPORTED with the reason. */
ty_status gpu_lower(const gpu_request *request, ty_error *error);
enum { GPU_MOST_FUSED = 8 };
/* Finds runs of nodes to lower together, and may rewrite the nodes of a plugin's own copy of a
   partition to suit. Where a run starts, `out_spans` has its length. An FFT is a run by itself. */
ty_status gpu_fuse(const gpu_target *target, ty_partition *partition, uint8_t *out_spans,
                   ty_error *error);
/* Emits the launches of such a run. Its requests share `emit`, `context` and `scalar_use`. */
ty_status gpu_lower_fused(const gpu_request *requests, uint32_t count, ty_error *error);
/* Whether our own kernels do this FFT in one full-speed pass over memory for each axis. */
bool gpu_fft_needs_no_library(const ty_node *node);
/* Emits what scales the output of an FFT node that a library has transformed. */
ty_status gpu_lower_fft_scale(const gpu_request *request, ty_error *error);
/* The packing extension, which may use up to `threads` threads. */
ty_status gpu_pack(const ty_packing *packing, const ty_operand *source, const void *data,
                   void *target, uint32_t threads, ty_error *error);

#endif
