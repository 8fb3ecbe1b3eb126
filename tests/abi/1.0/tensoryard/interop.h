/* The interop extension, version 1: sharing memory and streams with the program's own use of the
   device's native API, such as CUDA. Threading is as for ty_device_api. */
#ifndef TENSORYARD_INTEROP_H
#define TENSORYARD_INTEROP_H

#include <tensoryard/plugin.h>

TY_BEGIN_DECLS

#define TY_EXTENSION_INTEROP "tensoryard.interop"
typedef struct ty_interop_extension {
    uint32_t struct_size;
    uint32_t reserved;
    /* The device as DLPack names it: returns its DLDeviceType (2 for CUDA, 10 for ROCm) and gives
       its number in that API; or returns 0 if it shares nothing. A query: it opens nothing. */
    uint32_t (*identify)(ty_plugin *plugin, uint32_t device, int32_t *out_ordinal);

    /* A buffer on the program's own memory, at an address that has the device's alignment. It fails
       where it can tell that the range is not memory of this device. Letting go frees nothing. */
    ty_status (*borrow)(ty_device *device, uint64_t address, uint64_t bytes, ty_buffer **out_buffer,
                        ty_error *error);
    void (*let_go)(ty_device *device, ty_buffer *buffer);
    /* Where any buffer of the device starts, in the native API. */
    uint64_t (*address)(ty_device *device, ty_buffer *buffer);

    /* Neither of these blocks the host. `native` is a stream of the same device, such as a
       CUstream, and NULL is the default one. */
    /* Adds to `stream` a wait for all that `native` has been given so far, which gets a ticket. */
    ty_status (*wait)(ty_stream *stream, void *native, uint64_t *out_ticket, ty_error *error);
    /* Makes later work on `native` wait for all that `stream` has been given so far. */
    ty_status (*signal)(ty_stream *stream, void *native, ty_error *error);
} ty_interop_extension;

TY_END_DECLS

#endif
