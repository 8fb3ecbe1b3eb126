/* What a GPU plugin supplies to the shared runtime, and what it gets in return.

   The runtime implements the whole plugin ABI: devices, memory, streams and tickets, copies,
   timestamps, executables, graphs, counters and the support query. A vendor fills in one table of
   thin calls to its driver, and exports a ty_plugin_api made of the functions at the end. */
#ifndef TENSORYARD_GPU_VENDOR_H
#define TENSORYARD_GPU_VENDOR_H

#include "launch.h"

#include <pthread.h>

typedef struct gpu_vendor gpu_vendor;

/* The driver's own handles, which the vendor casts. */
typedef struct gpu_queue gpu_queue;
typedef struct gpu_event gpu_event;
typedef struct gpu_graph gpu_graph;
typedef struct gpu_graph_node gpu_graph_node;
typedef struct gpu_instance gpu_instance;
/* A node that a vendor's library runs. */
typedef struct gpu_library_call gpu_library_call;

typedef enum gpu_tuning { GPU_TUNING_OFF, GPU_TUNING_CACHED, GPU_TUNING_MEASURE } gpu_tuning;

/* What is known of a GPU without a context. */
typedef struct gpu_hardware {
    int handle;         /* the driver's */
    int architecture;   /* the vendor's own number */
    int driver_version; /* what was measured under another is not used */
    gpu_tuning tuning;
    gpu_target target;
    /* Of the whole GPU. The runtime adds the id, flags, alignment, stream count, the limits that
       follow from `memory`, and divides it among virtual devices. */
    ty_device_description description;
} gpu_hardware;

/* A loaded kernel. It lives as long as its device. */
typedef struct gpu_function {
    struct gpu_function *next;
    void *module, *handle; /* the vendor's */
    uint32_t shared_limit; /* the dynamic shared memory that it may use so far */
    bool is_loaded, is_wanted;
    struct gpu_function *next_wanted;
    gpu_kernel key;
} gpu_function;

/* A launch, ready for the driver. The grid, its clusters and its blocks have one axis. */
typedef struct gpu_command {
    gpu_function *function;
    uint32_t blocks, threads, shared_bytes;
    uint32_t first_block; /* as in gpu_launch */
    uint32_t cluster;     /* blocks in a cluster; 1 for none */
    gpu_arguments arguments;
    gpu_program_words words;
} gpu_command;

typedef struct gpu_pinned gpu_pinned;
typedef struct gpu_staging gpu_staging;

struct ty_plugin {
    const ty_host *host;
    const gpu_vendor *vendor;
    void *driver; /* the vendor's */
    gpu_hardware *gpus;
    uint32_t gpu_count;
    uint32_t shares; /* the devices that each GPU is shown as */
    bool uses_graphs;
    pthread_mutex_t lock; /* guards `pinned` */
    gpu_pinned *pinned;
};

typedef struct gpu_counters {
    uint64_t bytes, peak_bytes, streams;
    uint64_t kernels, launches, library_calls, staged_bytes;
    uint64_t graph_captures, graph_instantiations, graph_updates, graph_node_updates;
    uint64_t graph_update_failures, graph_cluster_changes, graph_launches;
    uint64_t measured_nodes, tuned_nodes;
} gpu_counters;

typedef struct gpu_choice gpu_choice;
typedef struct gpu_choices {
    gpu_choice *items;
    uint32_t count;
    bool is_read; /* from the file */
} gpu_choices;

enum { GPU_FUNCTION_BUCKETS = 256 };

struct ty_device {
    ty_plugin *plugin;
    const gpu_vendor *vendor;
    const gpu_hardware *gpu;
    gpu_target target; /* what prepare lowers for; it starts as the GPU's */
    bool uses_graphs;  /* it starts as the plugin's */
    void *context;     /* the vendor's */
    void *own;         /* the vendor's */
    gpu_staging *staging;
    uint64_t peers; /* bit i: access to GPU i has been asked for */
    gpu_counters counters;
    gpu_choices choices;
    gpu_function *functions[GPU_FUNCTION_BUCKETS];
};

/* Entries marked optional may be NULL. All that follow `leave` are called between `enter` and
   `leave`. `event_query` and `event_wait` may come from any thread beside other calls. A call that
   fails leaves its results untouched. `error` may be NULL. */
struct gpu_vendor {
    int32_t dlpack_type; /* a DLDeviceType */

    /* Opens the driver, and sets `driver`, `gpus` (from malloc) and `gpu_count`. TY_NOT_FOUND says
       what to install. `stop` follows even if it fails. */
    ty_status (*start)(ty_plugin *plugin, ty_error *error);
    void (*stop)(ty_plugin *plugin);
    /* These two create no context. The free bytes are 0 if they are not known. */
    uint64_t (*free_memory)(const ty_plugin *plugin, const gpu_hardware *gpu);
    bool (*can_reach)(const ty_plugin *plugin, const gpu_hardware *gpu, const gpu_hardware *peer);

    /* Both leave the thread's current context as they found it. */
    ty_status (*open)(ty_device *device, ty_error *error);
    void (*close)(ty_device *device);
    /* Follows `open`. It may use gpu_device_api, and change `target` and `uses_graphs`. Optional.
     */
    ty_status (*examine)(ty_device *device, ty_error *error);
    /* Fills up to `capacity` counters of its own, and returns how many. Optional. */
    uint32_t (*add_counters)(const ty_device *device, ty_counter *counters, uint32_t capacity);
    /* Makes the device current. `leave` gets what it put in `out_previous`, and undoes that. */
    ty_status (*enter)(const ty_device *device, intptr_t *out_previous, ty_error *error);
    void (*leave)(const ty_device *device, intptr_t previous);

    ty_status (*allocate)(const ty_device *device, uint64_t bytes, uint64_t *out_address,
                          ty_error *error);
    void (*release)(const ty_device *device, uint64_t address);
    /* Fails unless the range lies in memory that this device's kernels can use. Optional. */
    ty_status (*check_memory)(const ty_device *device, uint64_t address, uint64_t bytes,
                              ty_error *error);
    /* For every device of the plugin. */
    ty_status (*pin)(const ty_device *device, void *host, uint64_t bytes, ty_error *error);
    void (*unpin)(const ty_device *device, void *host);

    /* Whether nobody has pinned it. Optional: without it, the driver stages uploads itself. */
    bool (*is_pageable)(const ty_device *device, const void *host);

    /* No copy is empty, or crosses the edge of a pinned range. */
    ty_status (*upload)(const ty_device *device, gpu_queue *queue, uint64_t target,
                        const void *source, uint64_t bytes, ty_error *error);
    ty_status (*download)(const ty_device *device, gpu_queue *queue, void *target, uint64_t source,
                          uint64_t bytes, ty_error *error);
    /* Asked once for each other GPU. If it fails, the driver copies through the host. */
    void (*enable_peer)(const ty_device *device, const ty_device *peer);
    ty_status (*copy_from_peer)(const ty_device *device, gpu_queue *queue, uint64_t target,
                                const ty_device *peer, uint64_t source, uint64_t bytes,
                                ty_error *error);

    /* A queue does not wait for the driver's default stream. */
    ty_status (*queue_create)(const ty_device *device, gpu_queue **out_queue, ty_error *error);
    void (*queue_destroy)(const ty_device *device, gpu_queue *queue);
    void (*queue_drain)(const ty_device *device, gpu_queue *queue);
    /* This and `event_record` may be given a program's own stream, which may be NULL. */
    ty_status (*queue_wait)(const ty_device *device, gpu_queue *queue, gpu_event *event,
                            ty_error *error);

    ty_status (*event_create)(const ty_device *device, bool is_timed, gpu_event **out_event,
                              ty_error *error);
    void (*event_destroy)(const ty_device *device, gpu_event *event);
    ty_status (*event_record)(const ty_device *device, gpu_event *event, gpu_queue *queue,
                              ty_error *error);
    ty_status (*event_query)(const ty_device *device, gpu_event *event, bool *out_complete,
                             ty_error *error);
    ty_status (*event_wait)(const ty_device *device, gpu_event *event, ty_error *error);
    ty_status (*time_between)(const ty_device *device, gpu_event *begin, gpu_event *end,
                              float *out_milliseconds, ty_error *error);

    /* Fills in `function` for its key. Several threads may load different kernels at once. */
    ty_status (*load)(const ty_device *device, gpu_function *function, ty_error *error);
    void (*unload)(const ty_device *device, gpu_function *function);
    /* Raises a function's `shared_limit`. Optional. */
    ty_status (*allow_shared)(const ty_device *device, const gpu_function *function, uint32_t bytes,
                              ty_error *error);
    /* Optional, if the target's kernels use no copy engine. */
    ty_status (*encode_tiles)(const ty_device *device, const gpu_tiles *tiles,
                              gpu_tile_descriptor *out_descriptor, ty_error *error);
    /* With `follows_kernel`, it may start before the queue's last launch has ended. */
    ty_status (*launch)(const ty_device *device, gpu_queue *queue, gpu_command *command,
                        bool follows_kernel, ty_error *error);

    /* A graph is a chain of kernels; `previous` is NULL for the first. Optional, all together. */
    ty_status (*graph_create)(const ty_device *device, gpu_graph **out_graph, ty_error *error);
    void (*graph_destroy)(const ty_device *device, gpu_graph *graph);
    ty_status (*graph_append)(const ty_device *device, gpu_graph *graph, gpu_graph_node *previous,
                              gpu_command *command, gpu_graph_node **out_node, ty_error *error);
    ty_status (*instantiate)(const ty_device *device, gpu_graph *graph, gpu_instance **out_instance,
                             ty_error *error);
    /* Gives a node another function, grid or arguments, but never another cluster. Neither this
       nor `instance_destroy` may affect launches that are pending. If it fails, the runtime
       instantiates the graph again. */
    ty_status (*instance_update)(const ty_device *device, gpu_instance *instance,
                                 gpu_graph_node *node, gpu_command *command, ty_error *error);
    ty_status (*instance_launch)(const ty_device *device, gpu_instance *instance, gpu_queue *queue,
                                 ty_error *error);
    /* For a driver that cannot change an instance while a launch of it is pending. The commands are
       then launched one by one, and the instance is brought up to date later. Optional. */
    bool (*instance_is_busy)(const ty_device *device, gpu_instance *instance);
    void (*instance_destroy)(const ty_device *device, gpu_instance *instance);

    /* An FFT by a library, without its scale, between graphs. Optional, all together. The plan is
       NULL if our own kernels must do the node. `addresses` has the input's tensor, the output's
       and the scratch, which is all the memory that it gets. */
    gpu_library_call *(*fft_plan)(ty_device *device, const ty_node *node, uint64_t scratch_bytes);
    ty_status (*fft_run)(ty_device *device, const gpu_library_call *plan, gpu_queue *queue,
                         const uint64_t addresses[3], ty_error *error);
    void (*fft_release)(ty_device *device, gpu_library_call *plan);
};

/* ---- The parts of a plugin ---- */

/* The entries of ty_plugin_api.options that the runtime reads. */
#define GPU_OPTIONS                                                                                \
    {.struct_size = sizeof(ty_option),                                                             \
     .type = TY_OPTION_BOOL,                                                                       \
     .key = "graphs",                                                                              \
     .default_value = "true",                                                                      \
     .help = "Replay partitions as graphs"},                                                       \
        {.struct_size = sizeof(ty_option),                                                         \
         .type = TY_OPTION_INTEGER,                                                                \
         .key = "virtual_devices",                                                                 \
         .default_value = "1",                                                                     \
         .help = "Show each GPU as this many devices, each with its own share of memory",          \
         .minimum = 1,                                                                             \
         .maximum = 16},                                                                           \
    {                                                                                              \
        .struct_size = sizeof(ty_option), .type = TY_OPTION_TEXT, .key = "prefer_kernel",          \
        .help = "For tuning and tests: use products and attention whose names start with this"     \
    }

/* A plugin's `create` calls this with its table. */
ty_status gpu_plugin_create(const gpu_vendor *vendor, const ty_host *host, ty_plugin **out_plugin,
                            uint32_t *out_device_count, ty_error *error);
void gpu_plugin_destroy(ty_plugin *plugin);
ty_status gpu_plugin_describe(ty_plugin *plugin, uint32_t device,
                              ty_device_description *description, ty_error *error);
ty_status gpu_plugin_supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                              ty_support *support, ty_error *error);
ty_status gpu_plugin_open(ty_plugin *plugin, uint32_t device, ty_device **out_device,
                          ty_error *error);
const void *gpu_plugin_extension(ty_plugin *plugin, const char *name, uint32_t version);
extern const ty_device_api gpu_device_api;

typedef struct gpu_symbol {
    const char *name;
    size_t offset; /* of its pointer in a table */
} gpu_symbol;

/* Fills a table of function pointers from a library that dlopen gave. Returns the name of the first
   that is missing, or NULL. */
const char *gpu_find_symbols(void *library, void *table, const gpu_symbol *symbols, size_t count);

#endif
