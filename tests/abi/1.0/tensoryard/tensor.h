/* The inputs and outputs of runs: tensors on the host, on one device, or sharded over several. They
   are dense and row-major, unless they are borrowed with strides. Reading and writing one is the
   caller's to order against runs that use it. */
#ifndef TENSORYARD_TENSOR_H
#define TENSORYARD_TENSOR_H

#include <tensoryard/context.h>
#include <tensoryard/model.h>

TY_BEGIN_DECLS

/* On the host, zeroed. */
TY_EXPORT ty_status ty_tensor_create(ty_dtype dtype, uint32_t rank, const int64_t *shape,
                                     ty_tensor **out_tensor, ty_error *error);
/* On the caller's memory, which is aligned to its elements, and outlives the tensor and the runs
   that use it. */
TY_EXPORT ty_status ty_tensor_borrow(ty_dtype dtype, uint32_t rank, const int64_t *shape,
                                     void *data, ty_tensor **out_tensor, ty_error *error);

enum { TY_LOAN_READ_ONLY = 1 }; /* it is never an output, nor written */

/* The caller's own memory, on the host or on a device. */
typedef struct ty_loan {
    uint32_t struct_size;
    uint32_t flags;
    const char *device; /* NULL for the host */
    void *data; /* the first element; on a device, its native address, such as a CUdeviceptr */
    /* In elements; NULL for dense and row-major. An input's may be zero or negative. A run copies a
       strided tensor once where it lies, and so too one that lacks its device's alignment. That
       copy must fit one buffer of the device. */
    const int64_t *strides;
    /* If not NULL, called when the tensor and the runs that use it are gone, but never if borrowing
       fails. That may be inside a call of the session that ran it, so it uses no session. */
    void (*release)(void *user);
    void *user;
} ty_loan;

/* `context` may be NULL for the host. Borrowed memory counts in no budget. */
TY_EXPORT ty_status ty_tensor_borrow_from(ty_context *context, ty_dtype dtype, uint32_t rank,
                                          const int64_t *shape, const ty_loan *loan,
                                          ty_tensor **out_tensor, ty_error *error);

/* Consecutive ranges of one axis, each on a device. One shard is a tensor on one device. */
typedef struct ty_sharding {
    uint32_t struct_size;
    uint32_t shard_count;
    const char *const *devices; /* a name for each shard; "host" is the host */
    const int64_t *extents;     /* for each shard; NULL shares the axis evenly */
    uint32_t axis;
    uint32_t reserved;
} ty_sharding;

/* On devices, within their budgets, with undefined contents. A shard above its device's
   max_allocation spans buffers. */
TY_EXPORT ty_status ty_tensor_create_sharded(ty_context *context, ty_dtype dtype, uint32_t rank,
                                             const int64_t *shape, const ty_sharding *sharding,
                                             ty_tensor **out_tensor, ty_error *error);
TY_EXPORT ty_status ty_tensor_create_on(ty_context *context, const char *device, ty_dtype dtype,
                                        uint32_t rank, const int64_t *shape, ty_tensor **out_tensor,
                                        ty_error *error);
/* A shape and a place with no memory, for a dry run. With no `sharding` it stands for a host
   tensor, and `context` may be NULL. */
TY_EXPORT ty_status ty_tensor_placeholder(ty_context *context, ty_dtype dtype, uint32_t rank,
                                          const int64_t *shape, const ty_sharding *sharding,
                                          ty_tensor **out_tensor, ty_error *error);
TY_EXPORT void ty_tensor_release(ty_tensor *tensor);

TY_EXPORT ty_dtype ty_tensor_dtype(const ty_tensor *tensor);
TY_EXPORT uint32_t ty_tensor_rank(const ty_tensor *tensor);
/* Valid as long as the tensor. */
TY_EXPORT const int64_t *ty_tensor_shape(const ty_tensor *tensor);
/* Of its elements, were they dense. */
TY_EXPORT uint64_t ty_tensor_bytes(const ty_tensor *tensor);
/* NULL unless it is one dense piece of host memory. */
TY_EXPORT void *ty_tensor_data(const ty_tensor *tensor);

/* Copy the whole tensor, wherever it is, and return when that is done. `data` is dense. Writing a
   strided tensor on a device reads and writes back the gaps between its elements too. */
TY_EXPORT ty_status ty_tensor_write(ty_tensor *tensor, const void *data, uint64_t bytes,
                                    ty_error *error);
TY_EXPORT ty_status ty_tensor_read(const ty_tensor *tensor, void *data, uint64_t bytes,
                                   ty_error *error);

/* ---- Sharing a tensor that is one piece of memory ---- */

/* These are DLPack's numbers, as are any others. */
enum { TY_NATIVE_HOST = 1, TY_NATIVE_CUDA = 2, TY_NATIVE_ROCM = 10 };

typedef struct ty_native_memory {
    uint32_t struct_size;
    uint32_t flags;     /* as in a ty_loan */
    const char *device; /* "host", or a device's name */
    uint32_t device_type;
    int32_t device_ordinal;       /* in the native API */
    uint64_t address;             /* of the first element, for as long as the tensor lives */
    int64_t strides[TY_MAX_RANK]; /* in elements */
} ty_native_memory;

TY_EXPORT ty_status ty_tensor_native(const ty_tensor *tensor, ty_native_memory *memory,
                                     ty_error *error);

struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* Neither direction copies, or orders any stream. On success the new tensor owns `managed`, and
   calls its deleter. `context` may be NULL for host memory. */
TY_EXPORT ty_status ty_tensor_from_dlpack(ty_context *context,
                                          struct DLManagedTensorVersioned *managed,
                                          ty_tensor **out_tensor, ty_error *error);
/* The result keeps the tensor alive until its deleter is called, on any thread. */
TY_EXPORT ty_status ty_tensor_to_dlpack(ty_tensor *tensor,
                                        struct DLManagedTensorVersioned **out_managed,
                                        ty_error *error);
/* The same for the form from before DLPack 1.0. */
TY_EXPORT ty_status ty_tensor_from_dlpack_unversioned(ty_context *context,
                                                      struct DLManagedTensor *managed,
                                                      ty_tensor **out_tensor, ty_error *error);
TY_EXPORT ty_status ty_tensor_to_dlpack_unversioned(ty_tensor *tensor,
                                                    struct DLManagedTensor **out_managed,
                                                    ty_error *error);

TY_END_DECLS

#endif
