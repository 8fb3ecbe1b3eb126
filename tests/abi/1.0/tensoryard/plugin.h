/* The plugin ABI: everything that passes between a host and a backend.

   A plugin exports ty_plugin_entry and links nothing of ours dynamically.

   - A struct that starts with `struct_size` only grows at its end, and zero is every field's
     default. Whoever allocates one zeroes it and sets its size; the other side touches no more than
     that. Arrays of such structs carry their stride. A field called `reserved` stays zero.
   - A call that fails returns a status other than TY_OK, fills `error` (never NULL), and leaves
     nothing behind. A plugin never aborts, exits, prints or installs a signal handler.
   - Arguments are borrowed for the call, unless a declaration says otherwise.
   - Sizes and offsets are in bytes, except within a ty_operand. A limit or speed of 0 is
     unknown. */
#ifndef TENSORYARD_PLUGIN_H
#define TENSORYARD_PLUGIN_H

#include <tensoryard/ops.h>
#include <tensoryard/types.h>

TY_BEGIN_DECLS

enum { TY_ABI_VERSION = 1 };

/* Handles. Each plugin defines these structs for itself. */
typedef struct ty_plugin ty_plugin;
typedef struct ty_device ty_device;
typedef struct ty_buffer ty_buffer;
typedef struct ty_stream ty_stream;
typedef struct ty_executable ty_executable;

/* ---- Nodes ---- */

enum {
    /* The contents are the same in every run. */
    TY_OPERAND_CONSTANT = 1
};

/* A strided window on a tensor. Element i is at offset + sum(i[k] * strides[k]), counted in
   elements from the tensor's start. Strides may be zero or negative in inputs, and are positive in
   outputs. The stride of an axis of extent 1 means nothing. A block-quantised operand has stride 1
   along its blocks, and its other strides and its offset are multiples of the block length. */
typedef struct ty_operand {
    uint32_t struct_size;
    ty_dtype dtype;
    uint32_t rank;
    uint32_t flags;
    int64_t shape[TY_MAX_RANK];
    int64_t strides[TY_MAX_RANK];
    int64_t offset;
    /* Where not 0, the axis's extent in a run is run-time scalar number extent_scalar - 1, from 1
       up to the bound in `shape`. The strides do not change. */
    uint16_t extent_scalar[TY_MAX_RANK];
    /* Where not 0, the tensor holds this operand in the plugin's own layout, as it asked in
       ty_support.packing, and strides and offset mean nothing. */
    uint64_t packing;
    uint32_t tensor; /* index into ty_partition.tensors; means nothing in a query */
    uint32_t reserved;
} ty_operand;

enum {
    /* Products of f32 may round their operands to TF32 or bf16. */
    TY_NODE_REDUCED_PRECISION = 1
};

/* A node's outputs have at least one element, and overlap none of its inputs. */
typedef struct ty_node {
    uint32_t struct_size;
    ty_op op;
    const char *name; /* for messages; never NULL */
    uint32_t flags;
    uint32_t input_count;
    uint32_t output_count;
    uint32_t operand_stride;
    const ty_operand *operands; /* the inputs, then the outputs */
    const ty_instruction *program;
    uint32_t program_length; /* 0 on an op with no epilogue */
    uint32_t custom_size;
    const char *custom_name; /* TY_OP_CUSTOM: "vendor.op" */
    const void *custom_data; /* TY_OP_CUSTOM: its attributes */
    ty_attributes attributes;
    /* TY_OP_CUSTOM: its definition, or NULL where that is in another process. */
    const struct ty_vendor_op *custom_rules;
} ty_node;

/* ---- Describing: none of this opens a device ---- */

enum {
    /* A ty_buffer pointer is a host address, and any host address is a valid buffer, aligned to
       its elements only. Such devices exchange tensors with the host without copies. */
    TY_DEVICE_HOST_MEMORY = 1,
    /* Calls on the device may come from several threads at once, each with its own streams and
       executables. */
    TY_DEVICE_CONCURRENT = 2,
    TY_DEVICE_SCALARS = 4, /* takes run-time scalars */
    TY_DEVICE_STATE = 8,   /* takes state: tensors that keep their contents between runs */
    /* Not real hardware, so used only when it is named. */
    TY_DEVICE_SIMULATED = 16,
    /* Each executable keeps its partition's constants and inner tensors to itself: they arrive with
       TY_TENSOR_PRIVATE. Its weights are never packed or streamed. */
    TY_DEVICE_COMPILES = 32,
    /* It wants a quantised model's products in 8-bit integers, with the scales in an epilogue, and
       not in floats between a dequantise and a quantise. */
    TY_DEVICE_INTEGER_PRODUCTS = 64
};

typedef struct ty_device_description {
    uint32_t struct_size;
    ty_device_kind kind;
    char id[64];          /* follows "plugin:" in its name, such as "0"; no comma or space */
    char product[128];    /* such as "NVIDIA H100 80GB HBM3" */
    uint8_t uuid[16];     /* the same under every plugin that sees this hardware; zeros if none */
    char pci_address[16]; /* "0000:3b:00.0"; "" if none */
    uint32_t flags;
    uint32_t max_streams; /* alive at once */

    uint64_t memory;          /* hard: all allocations together */
    uint64_t driver_bytes;    /* what the driver takes of `memory` once the device is open */
    uint64_t available;       /* what of `memory` is free now */
    uint64_t max_allocation;  /* hard: one buffer */
    uint64_t max_binding;     /* hard: the byte span of one operand of one node */
    uint64_t preferred_chunk; /* soft: a good size for a buffer that small tensors share */
    uint64_t alignment;       /* of each tensor's start in its buffer; a power of two, or 0 */

    /* What a typical large node sustains, per second. */
    double flops_f32;
    double flops_f16;
    double bandwidth;      /* bytes, to its own memory */
    double link_bandwidth; /* bytes, to and from the host */
    /* Fixed costs, in seconds. */
    double link_latency;
    double node_cost;
    double partition_cost;
    /* Longer submissions risk a watchdog, so the host cuts partitions by predicted time. */
    double max_submission;

    /* The name of the machine that it is in; "" for this one. Some drivers make UUIDs from bus
       addresses, so equal UUIDs mean the same hardware only within a machine. */
    char machine[64];
} ty_device_description;

/* A bit of a layout, which promises that a matrix and its transpose pack to the same bytes. `pack`
   may then be given either. A table that is also a product's weights can so be held once. */
#define TY_PACKING_TRANSPOSABLE (UINT64_C(1) << 63)

typedef struct ty_packing {
    /* The plugin's own number for a layout; 0 for none. Operands of equal contents, type and
       shape with the same number pack to the same bytes, which nodes then share. */
    uint64_t layout;
    uint64_t bytes;
} ty_packing;

/* The answer for one node. It depends on nothing but the node and the device. */
typedef struct ty_support {
    uint32_t struct_size;
    uint32_t supported;
    char reason[160];       /* why not, as a phrase: "f64 is not supported" */
    uint64_t scratch_bytes; /* an upper bound, which prepare must respect */
    double seconds;         /* predicted time; 0 leaves it to the host's model */
    /* For inputs with TY_OPERAND_CONSTANT; needs the packing extension. */
    ty_packing packing[TY_MAX_INPUTS];
    /* An upper bound on the device memory that an executable takes for this node, beyond its
       tensors: code, descriptors, padding. The host keeps that much of the budget free. */
    uint64_t private_bytes;
} ty_support;

/* ---- Preparing and running ---- */

/* A place in memory. The layout is frozen. */
typedef struct ty_address {
    ty_buffer *buffer;
    uint64_t offset;
} ty_address;

enum {
    /* Nothing outside the partition reads it, so a plugin that fuses its nodes may leave it
       unwritten. */
    TY_TENSOR_INTERNAL = 1,
    TY_TENSOR_CONSTANT = 2,
    /* Its contents matter between runs: warming up or tuning must not write it. */
    TY_TENSOR_STATE = 4,
    /* A constant or an internal tensor that the executable holds, in any form. The host gives it no
       memory: its slot is `slot_count`, and its offset is a place for it within the partition's
       `private_bytes`, which the plugin is free to ignore. */
    TY_TENSOR_PRIVATE = 8
};

/* Tensors that are never alive at the same time share memory. So a plugin that fuses or reorders
   nodes checks that the byte ranges allow it. */
typedef struct ty_partition_tensor {
    uint32_t struct_size;
    uint32_t flags;
    uint32_t slot;
    uint32_t reserved;
    uint64_t offset; /* from the slot's address */
    uint64_t bytes;
    const void *data; /* a private constant's contents: on the host, and possibly unaligned */
} ty_partition_tensor;

typedef struct ty_partition_node {
    uint32_t struct_size;
    uint32_t scratch_tensor; /* 1 + its index; 0 if the node asked for no scratch */
    const ty_node *node;
} ty_partition_node;

/* Nodes that run in order, as one submission.

   Tensors lie in slots. The first `fixed_slot_count` slots have their addresses here, valid and
   unchanged for as long as the executable can be submitted; constants in them are already in
   place. The addresses of the others (the caller's inputs and outputs) arrive with each submit.
   Prepare writes to no slot: other work may be using them. */
typedef struct ty_partition {
    uint32_t struct_size;
    uint32_t node_count;
    uint32_t node_stride;
    uint32_t tensor_count;
    uint32_t tensor_stride;
    uint32_t slot_count;
    uint32_t fixed_slot_count;
    uint32_t scalar_count;
    const ty_partition_node *nodes;
    const ty_partition_tensor *tensors;
    const ty_address *fixed_slots;
    const char *name;
    /* An idle executable of this device that will not be submitted again, or NULL. Prepare may
       take what it likes from it. The host still releases it afterwards. */
    ty_executable *retired;
    /* `node_count` zeroed bytes. A prepare that returns TY_UNSUPPORTED sets those of the nodes that
       it rejects after all, and the host plans again without them. */
    uint8_t *out_rejected;
    /* The device memory that the executable may take for itself: room for its private tensors, and
       after that the `private_bytes` of its nodes. */
    uint64_t private_bytes;
} ty_partition;

typedef struct ty_submission {
    uint32_t struct_size;
    uint32_t scalar_count;
    const ty_address *slots; /* all `slot_count` of them, the fixed ones included */
    const int64_t *scalars;
} ty_submission;

enum { TY_COPY_TO_DEVICE = 1, TY_COPY_TO_HOST = 2 };

typedef struct ty_copy {
    uint32_t struct_size;
    uint32_t direction;
    void *host; /* any memory, pinned or not; borrowed until the copy completes */
    ty_address device;
    uint64_t bytes; /* any count at any offset */
} ty_copy;

/* An open device. The host serialises all calls on one device but `stream_sync`, unless it declares
   TY_DEVICE_CONCURRENT; they may come from any thread. It releases only what no pending work uses,
   and everything before it closes the device.

   Work on a stream runs in order. Each accepted submission or copy gets a ticket, counted from 1
   on each stream. Either may complete before its call returns, and may report its failure there.
   A failure found later sticks to the stream: its later work, and work that waits for it, is
   dropped, and `stream_sync` returns that failure once nothing more will run. The host then
   replaces the stream. */
typedef struct ty_device_api {
    uint32_t struct_size;
    uint32_t reserved;
    void (*close)(ty_device *device);

    /* The contents are undefined. TY_OUT_OF_MEMORY makes the host try smaller buffers. */
    ty_status (*allocate)(ty_device *device, uint64_t bytes, ty_buffer **out_buffer,
                          ty_error *error);
    void (*release)(ty_device *device, ty_buffer *buffer);

    ty_status (*prepare)(ty_device *device, const ty_partition *partition,
                         ty_executable **out_executable, ty_error *error);
    void (*executable_release)(ty_device *device, ty_executable *executable);

    ty_status (*stream_create)(ty_device *device, ty_stream **out_stream, ty_error *error);
    void (*stream_release)(ty_device *device, ty_stream *stream);

    /* An executable is always submitted to one stream, or its replacement, and may be submitted
       again, with other addresses and scalars, while earlier submissions are pending. */
    ty_status (*submit)(ty_stream *stream, ty_executable *executable,
                        const ty_submission *submission, uint64_t *out_ticket, ty_error *error);
    ty_status (*copy)(ty_stream *stream, const ty_copy *copy, uint64_t *out_ticket,
                      ty_error *error);

    /* Makes later work on `stream` wait for a ticket already given out by `other`, a stream of the
       same device, or of a peer (see ty_peer_extension). A wait has no ticket, so the host cannot
       tell when one with no work after it has passed: once that ticket of `other` is complete, it
       may release the two streams, in either order. */
    ty_status (*stream_wait)(ty_stream *stream, ty_stream *other, uint64_t ticket, ty_error *error);
    /* Blocks until a ticket already given out is complete, or returns TY_TIMED_OUT. Callable from
       any thread at any time, beside other calls. */
    ty_status (*stream_sync)(ty_stream *stream, uint64_t ticket, uint64_t timeout, ty_error *error);
} ty_device_api;

/* ---- The plugin and its host ---- */

typedef uint32_t ty_option_type;
enum {
    TY_OPTION_BOOL = 1,     /* `integer` is 0 or 1 */
    TY_OPTION_INTEGER = 2,  /* `integer` */
    TY_OPTION_REAL = 3,     /* `real` */
    TY_OPTION_BYTES = 4,    /* `integer` */
    TY_OPTION_DURATION = 5, /* `real`, in seconds */
    TY_OPTION_CHOICE = 6,   /* `integer` is the position among the choices */
    TY_OPTION_TEXT = 7,
    TY_OPTION_PATH = 8 /* `text`, resolved against the file that set it */
};

/* A key of [plugin.NAME] or, with `per_device`, of [device.NAME:ID]: letters, digits, _ and -. The
   host's own are `enabled` in the first; memory, max_allocation, max_binding, preferred_chunk,
   streams and precision in the second; and in later releases, only keys that start with core_. */
typedef struct ty_option {
    uint32_t struct_size;
    ty_option_type type;
    const char *key;
    const char *default_value; /* as a user would type it; NULL or "" for none */
    const char *help;
    const char *choices; /* "crash|hang" */
    uint32_t per_device;
    uint32_t reserved;
    int64_t minimum; /* of `integer` or `real`; no range is checked if both are 0 */
    int64_t maximum;
} ty_option;

typedef struct ty_option_value {
    uint32_t struct_size;
    uint32_t is_set; /* 0: neither a value nor a default, and the rest is zero or "" */
    int64_t integer;
    double real;
    const char *text; /* for every type; valid until the plugin is destroyed */
} ty_option_value;

/* The host's services. Valid, from any thread, until the plugin is destroyed. */
typedef struct ty_host {
    uint32_t struct_size;
    /* The CPU threads that the plugin may keep busy, the calling one included. */
    uint32_t thread_count;
    void *context;
    void (*log)(void *context, ty_log_level level, const char *message);
    /* Reads a declared option, already validated: the plugin's with `device_id` NULL, or else that
       device's. Every device also has memory, max_allocation, max_binding, preferred_chunk and
       streams, which the host applies itself. */
    void (*option)(void *context, const char *device_id, const char *key,
                   ty_option_value *out_value);
    /* The ID of the index-th [device.NAME:ID] section of this plugin; NULL past the last. */
    const char *(*configured_device)(void *context, uint32_t index);
    /* A folder for this plugin's caches, which may not exist yet; NULL if there is none. */
    const char *cache_folder;
    /* Whether the user asked for this plugin's devices by name. */
    uint32_t named;
    uint32_t reserved;
} ty_host;

/* A device of another plugin, which the host has created and lends to a command. The command takes
   the host's part: it opens the device, and closes it before it returns. */
typedef struct ty_lent_device {
    uint32_t struct_size;
    uint32_t index;   /* in its plugin */
    const char *name; /* "cuda:0" */
    const struct ty_plugin_api *api;
    ty_plugin *plugin;
    const ty_device_description *description; /* with the configured limits applied */
} ty_lent_device;

/* One of the `commands` in the plugin's manifest, as a user asked for it. */
typedef struct ty_command {
    uint32_t struct_size;
    uint32_t device_count;
    uint32_t device_stride;
    uint32_t reserved;
    const char *name;
    const ty_lent_device *devices;
} ty_command;

/* Devices are numbered from 0. `describe`, `supports` and `extension` may be called from several
   threads at once, and create no context, stream or device allocation. */
typedef struct ty_plugin_api {
    uint32_t struct_size;
    uint32_t abi_version;
    const char *name;    /* as in its manifest, by which the host goes */
    const char *version; /* its own, for people */
    const ty_option *options;
    uint32_t option_count;
    uint32_t option_stride;

    /* Finds the devices. With no driver or no device it returns TY_NOT_FOUND, and the message says
       why and what to install. TY_INVALID_ARGUMENT, for a bad setting, and TY_OUT_OF_MEMORY fail
       the host's whole context, though a survey goes on after the second; any other failure costs
       only this plugin. One process may create a plugin many times. */
    ty_status (*create)(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error);
    void (*destroy)(ty_plugin *plugin);

    /* May be called again, to refresh `available`. */
    ty_status (*describe)(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error);
    /* Declining is an answer, not a failure. The host applies the memory limits itself. It works
       around a refusal where it can: it offers dense row-major operands, the op without its
       epilogue, shorter programs and a composite op's parts. It needs TY_OP_COPY for that, and to
       split ops. */
    ty_status (*supports)(ty_plugin *plugin, uint32_t device, const ty_node *node,
                          ty_support *support, ty_error *error);

    /* The host closes a device when nothing uses it, and opens it again later. Another ty_plugin in
       the process may have the same device open meanwhile. */
    ty_status (*open)(ty_plugin *plugin, uint32_t device, ty_device **out_device, ty_error *error);
    const ty_device_api *device_api;

    /* Optional. The table of an extension, at `version` or later; NULL if there is none. */
    const void *(*extension)(ty_plugin *plugin, const char *name, uint32_t version);

    /* Optional. Runs a command to its end, with no `create` before it. */
    ty_status (*command)(const ty_host *host, const ty_command *command, ty_error *error);
} ty_plugin_api;

/* Returns a static table for the highest version in the range that the plugin implements, or for
   its own lowest if there is none, so that the host can say what it wants. Has no side effects. */
TY_EXPORT const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version);
typedef const ty_plugin_api *(*ty_plugin_entry_function)(uint32_t, uint32_t);

/* ---- Extensions, all at version 1. Threading is as for ty_device_api. ---- */

#define TY_EXTENSION_PACKING "tensoryard.packing"
typedef struct ty_packing_extension {
    uint32_t struct_size;
    uint32_t reserved;
    /* Writes `packing->bytes` to `target`, from `source`: a window, with any strides, on the host
       memory at `data`, which may be unaligned. `target` is host memory, aligned to 64 bytes. */
    ty_status (*pack)(ty_device *device, const ty_packing *packing, const ty_operand *source,
                      const void *data, void *target, ty_error *error);
    /* Optional. As `pack` followed by a copy to the device, for a plugin that packs at the far end
       of a link. `data` is borrowed until the ticket completes. */
    ty_status (*upload)(ty_stream *stream, const ty_packing *packing, const ty_operand *source,
                        const void *data, const ty_address *target, uint64_t *out_ticket,
                        ty_error *error);
} ty_packing_extension;

/* Copies and waits between two devices of one plugin. */
#define TY_EXTENSION_PEER "tensoryard.peer"
typedef struct ty_peer_extension {
    uint32_t struct_size;
    uint32_t reserved;
    /* Bytes per second, or 0 if the two are not peers. A query: it opens nothing. */
    double (*bandwidth)(ty_plugin *plugin, uint32_t source_device, uint32_t target_device);
    /* `stream` belongs to the target's device. */
    ty_status (*copy)(ty_stream *stream, const ty_address *target, ty_device *source_device,
                      const ty_address *source, uint64_t bytes, uint64_t *out_ticket,
                      ty_error *error);
    /* Optional. The fixed cost of a copy between two peers, in seconds; a query. Without it, the
       target's `link_latency` is assumed. */
    double (*latency)(ty_plugin *plugin, uint32_t source_device, uint32_t target_device);
} ty_peer_extension;

/* Makes copies to and from a page-aligned range of host memory fast and asynchronous, for all of
   the plugin's devices. A failure only costs speed. */
#define TY_EXTENSION_PINNING "tensoryard.pinning"
typedef struct ty_pinning_extension {
    uint32_t struct_size;
    uint32_t reserved;
    ty_status (*pin)(ty_device *device, void *host, uint64_t bytes, ty_error *error);
    void (*unpin)(ty_device *device, void *host);
} ty_pinning_extension;

#define TY_EXTENSION_TIMESTAMPS "tensoryard.timestamps"
typedef struct ty_timestamps_extension {
    uint32_t struct_size;
    uint32_t reserved;
    /* Starts timing the work given to an idle stream, forgetting earlier times, or stops. */
    ty_status (*enable)(ty_stream *stream, uint32_t enabled, ty_error *error);
    /* When a completed ticket ran, in nanoseconds of the host's CLOCK_MONOTONIC. */
    ty_status (*read)(ty_stream *stream, uint64_t ticket, uint64_t *out_begin, uint64_t *out_end,
                      ty_error *error);
} ty_timestamps_extension;

/* Figures since the device was opened. Every plugin that offers this gives "bytes" (allocated now),
   "peak_bytes" and "streams" (alive now). */
#define TY_EXTENSION_COUNTERS "tensoryard.counters"
typedef struct ty_counters_extension {
    uint32_t struct_size;
    uint32_t reserved;
    /* Fills up to `capacity` counters, and returns how many it filled. */
    uint32_t (*read)(ty_device *device, ty_counter *counters, uint32_t capacity);
} ty_counters_extension;

TY_END_DECLS

#endif
