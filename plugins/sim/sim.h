/* Simulated devices. They compute real results with the scalar reference, in private memory, on a
   thread for each stream, and refuse whatever breaks the ABI or their declared limits.

   One lock, the plugin's, guards everything that changes. Work runs outside it. */
#ifndef SIM_H
#define SIM_H

#include <pthread.h>
#include <tensoryard/exchange.h>
#include <tensoryard/interop.h>
#include <tensoryard/op_rules.h>
#include <tensoryard/plugin_kit.h>

/* Fresh memory and scratch are filled with it: a NaN in every float type. */
enum { SIM_POISON = 0xff };

/* ---- Settings ---- */

/* X(name, text): what `fail` can name. */
#define SIM_CALL_TABLE(X)                                                                          \
    X(OPEN, "open")                                                                                \
    X(ALLOC, "alloc")                                                                              \
    X(STREAM, "stream")                                                                            \
    X(PREPARE, "prepare")                                                                          \
    X(SUBMIT, "submit")                                                                            \
    X(COPY, "copy")                                                                                \
    X(RUN, "run")                                                                                  \
    X(LOSE, "lose")

typedef enum sim_call {
#define SIM_CALL_ENUMERATOR(name, text) SIM_##name,
    SIM_CALL_TABLE(SIM_CALL_ENUMERATOR) SIM_CALL_COUNT
} sim_call;

typedef enum sim_peer { SIM_PEER_ON, SIM_PEER_OFF, SIM_PEER_CORRUPT } sim_peer;

typedef struct sim_op_set {
    bool has[TY_OP_CUSTOM];
} sim_op_set;

typedef struct sim_settings {
    ty_device_description description; /* `available` is what is free while it is closed */
    sim_op_set unsupported;
    sim_op_set rejected;
    uint64_t fail_at[SIM_CALL_COUNT]; /* 0 for never */
    sim_peer peer;
    double peer_bandwidth;
    uint64_t allocation_ceiling; /* 0 for none */
    uint64_t scratch_bytes;
    uint64_t code_bytes;
    double delay; /* seconds */
    double jitter;
    bool npu;
    bool dense_only;
    bool epilogues;
    bool packing;
    bool exchange;
    bool timestamps;
    bool log_work;
} sim_settings;

enum { SIM_OPTION_COUNT = 36 };
extern const ty_option sim_options[];

ty_status sim_settings_read(const ty_host *host, const char *id, sim_settings *out_settings,
                            ty_error *error);

static inline bool sim_op_set_has(const sim_op_set *set, ty_op op) {
    return op < TY_OP_CUSTOM && set->has[op];
}

/* ---- Devices ---- */

/* The figures of the counters extension, which start again when the device is opened. */
#define SIM_COUNTER_TABLE(X)                                                                       \
    X(bytes)                                                                                       \
    X(peak_bytes)                                                                                  \
    X(private_bytes)                                                                               \
    X(streams)                                                                                     \
    X(buffers)                                                                                     \
    X(executables)                                                                                 \
    X(pins)                                                                                        \
    X(allocations)                                                                                 \
    X(largest_allocation)                                                                          \
    X(largest_binding)                                                                             \
    X(streams_created)                                                                             \
    X(prepares)                                                                                    \
    X(retired_offers)                                                                              \
    X(submits)                                                                                     \
    X(uploaded_bytes)                                                                              \
    X(downloaded_bytes)                                                                            \
    X(peer_bytes)                                                                                  \
    X(exchanges)

typedef struct sim_counters {
#define SIM_COUNTER_FIELD(name) uint64_t name;
    SIM_COUNTER_TABLE(SIM_COUNTER_FIELD)
} sim_counters;

struct ty_device {
    ty_plugin *plugin;
    const char *id;
    sim_settings settings;
    sim_counters counters;

    /* Over the plugin's life. */
    uint64_t calls[SIM_CALL_COUNT];
    uint64_t opens;
    uint64_t closes;
    uint64_t faults;  /* injected */
    uint64_t misuses; /* calls that broke the ABI or a hard limit */
    uint64_t leaks;   /* things that were alive at a close */
    bool lost;
};

struct ty_plugin {
    const ty_host *host;
    pthread_mutex_t lock;
    /* The live buffers of all devices, by rising serial number. */
    struct sim_buffer **buffers;
    size_t buffer_count;
    size_t buffer_capacity;
    uintptr_t last_serial;
    uint32_t device_count;
    ty_device devices[];
};

static inline void sim_lock(const ty_device *device) {
    pthread_mutex_lock(&device->plugin->lock);
}

static inline void sim_unlock(const ty_device *device) {
    pthread_mutex_unlock(&device->plugin->lock);
}

/* These three need the lock. */

/* Counts a call, and says whether `fail` names it. */
bool sim_fault_is_due(ty_device *device, sim_call call);
/* Fails if the device is lost, or if `fail` names this call. */
ty_status sim_admit(ty_device *device, sim_call call, ty_error *error);
/* Counts a call that breaks the ABI or a hard limit. With no `error` to fill, it is logged. */
void sim_report_misuse(ty_device *device, ty_error *error, ty_status status, const char *format,
                       ...) TY_PRINTF(4, 5);
#define sim_refuse(device, error, status, ...)                                                     \
    (sim_report_misuse((device), (error), (status), __VA_ARGS__), (status))

ty_status sim_open(ty_plugin *plugin, uint32_t index, ty_device **out_device, ty_error *error);
void sim_close(ty_device *device);
uint32_t sim_read_counters(ty_device *device, ty_counter *counters, uint32_t capacity);
bool sim_are_peers(const ty_device *a, const ty_device *b);

/* ---- Support and packing ---- */

void sim_judge(const sim_settings *settings, const ty_node *node, ty_support *support);
/* The type of an operand that an NPU cannot take; 0 if there is none. */
ty_dtype sim_npu_foreign_type(const ty_node *node);
/* Where the elements of a packed operand lie in its tensor. */
ty_operand sim_packed_window(const ty_operand *operand);
ty_status sim_pack(ty_device *device, const ty_packing *packing, const ty_operand *source,
                   const void *data, void *target, ty_error *error);

/* ---- Memory ---- */

/* A ty_buffer pointer is a serial number, so a stale or foreign one is always told apart. */
typedef struct sim_buffer {
    uintptr_t serial;
    ty_device *device;
    uint64_t bytes;
    uint64_t references; /* its handle's, and one for each use by pending work */
    char *data;
    bool borrowed;
} sim_buffer;

ty_status sim_allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer, ty_error *error);
ty_status sim_borrow(ty_device *device, uint64_t address, uint64_t bytes, ty_buffer **out_buffer,
                     ty_error *error);
void sim_release(ty_device *device, ty_buffer *handle);
ty_status sim_pin(ty_device *device, void *host, uint64_t bytes, ty_error *error);
void sim_unpin(ty_device *device, void *host);

/* These need the lock. */

/* Whether that many more bytes fit the device's memory. */
ty_status sim_check_room(ty_device *device, uint64_t bytes, ty_error *error);
void sim_count_bytes(ty_device *device, uint64_t bytes);
/* The live buffer of this device that holds `bytes` at an address. */
ty_status sim_buffer_find(ty_device *device, ty_address address, uint64_t bytes,
                          sim_buffer **out_buffer, ty_error *error);
void sim_buffer_unreference(sim_buffer *buffer);
uint64_t sim_available(const ty_device *device);

/* ---- Executables ---- */

struct ty_executable {
    ty_device *device;
    ty_partition *partition; /* with packed operands turned into plain windows */
    uint64_t references;     /* its handle's, and one for each pending submission */
    char *private_memory;    /* stands for the slot after the partition's last */
    bool retired;
};

ty_status sim_prepare(ty_device *device, const ty_partition *partition,
                      ty_executable **out_executable, ty_error *error);
void sim_executable_release(ty_device *device, ty_executable *executable);
/* These three need the lock. The first makes and fills the executable's private memory. */
ty_status sim_compile(ty_executable *executable, ty_error *error);
ty_status sim_check_submission(ty_device *device, const ty_executable *executable,
                               const ty_submission *submission, ty_error *error);
void sim_executable_unreference(ty_executable *executable);

/* ---- Streams and their work ---- */

typedef enum sim_work_kind {
    SIM_WORK_LAUNCH,
    SIM_WORK_COPY,
    SIM_WORK_WAIT,
    SIM_WORK_EXCHANGE,
    SIM_WORK_AWAIT_NATIVE,
    SIM_WORK_SIGNAL_NATIVE
} sim_work_kind;

/* One allocation, with its arrays. It holds a reference to everything that it points to. */
typedef struct sim_work {
    struct sim_work *next;
    sim_work_kind kind;
    uint32_t buffer_count;
    sim_buffer **buffers;

    ty_executable *executable;
    ty_address *slots; /* as host addresses */
    int64_t *scalars;
    uint64_t number; /* among the device's submissions */
    ty_status fault; /* what it is to fail with */

    void *target;
    const void *source;
    uint64_t bytes;
    bool corrupt;

    ty_stream *other;
    uint64_t other_ticket;

    struct sim_meeting *meeting;
    struct sim_work *copies; /* those that this member receives */
} sim_work;

struct ty_stream {
    ty_device *device;
    pthread_t thread;
    pthread_cond_t changed;
    uint64_t references; /* its handle's, and one for each pending wait on it */
    sim_work *first;
    sim_work *last;
    uint64_t issued;
    uint64_t completed; /* or dropped */
    bool stopping;
    uint64_t failed_from; /* the first ticket that did not complete; 0 if all is well */
    ty_error failure;

    bool timed;
    uint64_t untimed; /* times[0] and times[1] are those of the ticket after this one */
    uint64_t *times;
    uint64_t time_capacity; /* in tickets */
};

ty_status sim_stream_create(ty_device *device, ty_stream **out_stream, ty_error *error);
void sim_stream_release(ty_device *device, ty_stream *stream);
ty_status sim_stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout, ty_error *error);
ty_status sim_times_enable(ty_stream *stream, uint32_t enabled, ty_error *error);
ty_status sim_times_read(ty_stream *stream, uint64_t ticket, uint64_t *out_begin, uint64_t *out_end,
                         ty_error *error);
/* These four need the lock. The stream takes over the work, once it has room. A wait for a
   stream has no ticket, and nor has a signal. */
ty_status sim_stream_make_room(ty_stream *stream, ty_error *error);
void sim_stream_enqueue(ty_stream *stream, sim_work *work, uint64_t *out_ticket);
void sim_stream_inherit_failure(ty_stream *stream, const ty_device *origin,
                                const ty_error *failure);
void sim_stream_unreference(ty_stream *stream);

ty_status sim_submit(ty_stream *stream, ty_executable *executable, const ty_submission *submission,
                     uint64_t *out_ticket, ty_error *error);
ty_status sim_copy(ty_stream *stream, const ty_copy *copy, uint64_t *out_ticket, ty_error *error);
ty_status sim_copy_peer(ty_stream *stream, const ty_address *target, ty_device *source_device,
                        const ty_address *source, uint64_t bytes, uint64_t *out_ticket,
                        ty_error *error);
ty_status sim_stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket, ty_error *error);
sim_work *sim_work_create(sim_work_kind kind, size_t buffer_count, size_t scalar_count);
/* Needs the lock, and gives it up. Hands the work to the stream if `status` is TY_OK, and otherwise
   releases it. */
ty_status sim_work_conclude(ty_stream *stream, sim_work *work, ty_status status,
                            uint64_t *out_ticket, ty_error *error);
/* Runs any work that has a ticket, without the lock. */
ty_status sim_work_run(const ty_device *device, const sim_work *work, ty_error *error);
/* These two need the lock. */
ty_status sim_accept_peer_copy(sim_work *work, ty_device *device, ty_address target,
                               ty_device *source_device, ty_address source, uint64_t bytes,
                               ty_error *error);
void sim_work_release(sim_work *work);

extern const ty_interop_extension sim_interop;

/* ---- Exchanges ---- */

uint32_t sim_exchange_supports(ty_plugin *plugin, const uint32_t *devices, uint32_t count);
ty_status sim_exchange(const ty_exchange *exchange, uint64_t *out_tickets,
                       uint32_t *out_failed_member, ty_error *error);
/* These two need the lock. Meeting returns when all members have come, and shares any failure. */
void sim_meet(ty_stream *stream, struct sim_meeting *meeting);
void sim_meeting_unreference(struct sim_meeting *meeting);

#endif
