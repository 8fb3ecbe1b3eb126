/* Ready-made parts of a plugin: a lasting copy of a partition, and the device functions of one
   that works in host memory and finishes each call before it returns. */
#ifndef TENSORYARD_PLUGIN_KIT_H
#define TENSORYARD_PLUGIN_KIT_H

#include <tensoryard/kit.h>

TY_BEGIN_DECLS

/* ---- Partitions ---- */

/* A deep copy in one allocation, which `free` releases. Its arrays have this build's strides, so
   they can be indexed directly. `retired` and `out_rejected` are NULL, and a private constant's
   `data` stays borrowed. */
ty_status ty_partition_clone(const ty_partition *partition, ty_partition **out_clone,
                             ty_error *error);
/* Where a tensor starts, given the slots of a submission. For a private tensor, this and
   ty_host_call_init need one more slot after those: the executable's own memory. */
ty_address ty_partition_address(const ty_partition *partition, const ty_address *slots,
                                uint32_t tensor);

/* For buffers that are host addresses. */
static inline void *ty_address_pointer(ty_address address) {
    return (char *)address.buffer + address.offset;
}

/* One node of a submission on host memory. */
typedef struct ty_host_call {
    ty_draft draft;                             /* the node, with this run's extents */
    void *data[TY_MAX_INPUTS + TY_MAX_OUTPUTS]; /* the start of each operand's tensor */
    void *scratch;                              /* NULL if it asked for none */
} ty_host_call;

void ty_host_call_init(ty_host_call *call, const ty_partition *partition, uint32_t node,
                       const ty_submission *submission);

/* ---- Extensions ---- */

typedef struct ty_offered_extension {
    const char *name;
    const void *table; /* at version 1 */
} ty_offered_extension;

/* The answer for ty_plugin_api.extension. */
const void *ty_find_extension(const ty_offered_extension *offered, size_t count, const char *name,
                              uint32_t version);

/* ---- Entries for ty_device_api. None of them looks at `device`. ---- */

/* Buffers that are host addresses, aligned to 64 bytes. */
ty_status ty_host_memory_allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer,
                                  ty_error *error);
void ty_host_memory_release(ty_device *device, ty_buffer *buffer);
/* Needs a synchronous stream. */
ty_status ty_host_memory_copy(ty_stream *stream, const ty_copy *copy, uint64_t *out_ticket,
                              ty_error *error);

/* Executables that are clones of their partitions: cast one to `const ty_partition *`. */
ty_status ty_clone_prepare(ty_device *device, const ty_partition *partition,
                           ty_executable **out_executable, ty_error *error);
void ty_clone_release(ty_device *device, ty_executable *executable);

/* Streams whose work is complete, or has failed, when its call returns. */
ty_status ty_synchronous_create(ty_device *device, ty_stream **out_stream, ty_error *error);
void ty_synchronous_release(ty_device *device, ty_stream *stream);
ty_status ty_synchronous_wait(ty_stream *stream, ty_stream *other, uint64_t ticket,
                              ty_error *error);
ty_status ty_synchronous_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout,
                              ty_error *error);
/* For the plugin's own `submit`: the stream's device, and the ticket of work just finished. */
ty_device *ty_synchronous_device(const ty_stream *stream);
uint64_t ty_synchronous_ticket(ty_stream *stream);

TY_END_DECLS

#endif
