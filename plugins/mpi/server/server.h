/* The server: a host for other plugins' devices, driven by rank 0's messages.

   Each stream has a worker, and each device one for calls and one for other servers' reads. All of
   them hold the network's lock, except while they wait or call a plugin.

   An `outcome` gathers the result of a piece of work. A function that is given one that has already
   failed touches no device, but still keeps up its side of every transfer. */
#ifndef TY_MPI_SERVER_H
#define TY_MPI_SERVER_H

#include "link/codec.h"
#include "link/transfer.h"
#include "server/worker.h"

typedef struct served_device served_device;

/* A stream of the device's own plugin, with the host memory that its copies pass through. */
typedef struct lane {
    served_device *device;
    ty_stream *stream;
    uint64_t last;   /* the plugin's last ticket */
    uint64_t synced; /* the last that is known to be complete */
    char *staging;
    size_t staging_bytes;
    bool pinned;
} lane;

struct served_device {
    struct server *owner;
    ty_lent_device lent;
    ty_device_description description;
    ty_plugin_api api;
    ty_device_api calls;
    ty_packing_extension packing;
    ty_peer_extension peer;
    ty_pinning_extension pinning;
    ty_timestamps_extension timestamps;
    ty_counters_extension counters;
    bool host_memory;
    pthread_mutex_t lock; /* for calls, unless it is concurrent; never with the network's */

    ty_device *handle;
    uint32_t opens; /* by rank 0's contexts */
    uint64_t allocated;
    uint64_t peer_bytes; /* that came through MPI from other devices */
    uint64_t exchanges;
    uint64_t collectives;
    worker caller;
    worker reader;
    lane reading;
};

typedef enum object_kind { OBJECT_EXECUTABLE, OBJECT_STREAM, OBJECT_BUFFER } object_kind;

/* The start of each thing that rank 0 has a number for. */
typedef struct served_object {
    object_kind kind;
    served_device *device;
} served_object;

typedef struct served_buffer {
    served_object object;
    ty_buffer *handle;
    uint64_t bytes;
} served_buffer;

typedef struct served_executable served_executable;

enum { PENDING_TICKETS = 1024, MOST_LOOSE_WAITS = 16, SIZE_CLASSES = 64 };

typedef struct stream_point {
    uint64_t stream;
    uint64_t ticket;
} stream_point;

/* Rank 0's tickets are counted here, since one may take any number of the plugin's. */
typedef struct served_stream {
    served_object object;
    lane lane;
    worker worker;
    uint64_t accepted;
    uint64_t issued; /* to the plugin, or dropped */
    uint64_t completed;
    uint64_t lane_tickets[PENDING_TICKETS]; /* that end those between, by ticket modulo its size */
    uint64_t failed_from;                   /* or 0 */
    ty_error failure;
    struct watch *watches;
    uint32_t users; /* other streams' workers */

    /* Waits that the plugin was given after `loose_after`, its ticket. No ticket covers them. */
    stream_point loose_waits[MOST_LOOSE_WAITS];
    uint32_t loose_count;
    uint64_t loose_after;

    /* A thread that waits for an asynchronous plugin. */
    bool has_finisher;
    bool closing;
    pthread_t finisher;
    pthread_cond_t issued_more;

    bool timing;
    bool lane_timing;
    uint64_t first_timed;
    struct ticket_times *times;
    size_t time_count;
    size_t time_capacity;
} served_stream;

typedef struct server {
    network *net;
    served_device *devices;
    uint32_t device_count;
    wire_link *links; /* by source, then target */
    table objects;
    worker measurer;
    void *sample; /* what it receives into */
    uint64_t turns_taken;
    uint8_t faster[SIZE_CLASSES]; /* COLLECTIVES_ALWAYS or _NEVER, once both have been timed */
} server;

static inline network *device_net(const served_device *device) {
    return device->owner->net;
}

static inline bool is_well(const ty_error *outcome) {
    return outcome->status == TY_OK;
}

/* ---- device.c ---- */

void device_init(served_device *device, server *owner, const ty_lent_device *lent);
/* Trade the network's lock for the right to call the plugin. Leaving records a failure, with the
   rank and the device, and says whether all is well. */
void device_enter(served_device *device);
bool device_leave(served_device *device, ty_status status, ty_error *outcome);
#define ON_DEVICE(device, outcome, call) (device_enter(device), device_leave(device, call, outcome))
/* The same for a call that touches two devices, which may be one. The first takes the blame. */
void device_enter_both(served_device *device, served_device *other);
bool device_leave_both(served_device *device, served_device *other, ty_status status,
                       ty_error *outcome);
/* Records a status that is not TY_OK, whose message is in `outcome`. */
bool device_note(const served_device *device, ty_status status, ty_error *outcome);
/* The configured memory holds for all of rank 0's contexts together. */
bool device_has_room(const served_device *device, uint64_t bytes, ty_error *outcome);
/* Whether their plugin copies from one to the other itself. */
bool device_is_linked(const served_device *source, const served_device *target);

/* NULL unless there is one of that kind on the device, or with a NULL `device` on any. */
void *object_find(const server *owner, const served_device *device, object_kind kind,
                  uint64_t number);
bool object_add(served_device *device, uint64_t number, served_object *object, object_kind kind);
/* The address in the plugin's terms, if `bytes` there lie in one of the device's buffers. */
ty_address object_locate(const served_device *device, wire_address address, uint64_t bytes,
                         ty_error *outcome);
void object_release(served_object *object);
void device_close(served_device *device);

/* ---- calls.c ---- */

/* Starts the reply to a call. */
wire_writer reply_begin(uint64_t number, const ty_error *outcome);
void calls_handle(void *device, net_message *message);

/* ---- executable.c ---- */

/* Adds the outcome of preparing to `results`. */
void executable_prepare(served_device *device, net_message *message, wire_writer *results);
void executable_release(served_executable *executable);
void executable_submit(served_stream *stream, net_message *message, ty_error *outcome);

/* ---- lane.c ---- */

/* Waits for all that the plugin's stream was given. */
void lane_sync(lane *self, ty_error *outcome);
/* At least that much pinned memory, for a lane that has no copy pending; NULL after a failure. */
char *lane_stage(lane *self, uint64_t bytes, ty_error *outcome);
/* Only starts it, unless the device works in host memory. */
void lane_copy(lane *self, bool to_device, void *host, ty_address address, uint64_t bytes,
               ty_error *outcome);
/* Between the device and another rank; complete on return. A lane in host memory must be idle. */
void lane_move(lane *self, route way, bool sends, ty_address address, uint64_t bytes,
               ty_error *outcome);
void lane_release(lane *self);

/* ---- stream.c ---- */

void stream_create(served_device *device, uint64_t number, ty_error *outcome);
/* Ends its threads, once its work is done or the network has failed. */
void stream_stop(served_stream *stream);
void stream_release(served_stream *stream);
/* Takes a MESSAGE_WATCH, after the stream's number. */
void stream_watch(served_stream *stream, net_message *message);
/* Around the work of each ticket. Timed work that is one ticket of the plugin's says so. */
void stream_begin_ticket(served_stream *stream);
void stream_end_ticket(served_stream *stream, bool is_submission, const ty_error *outcome);
void stream_fail(served_stream *stream, uint64_t ticket, const ty_error *failure);
/* Orders later work after a ticket of another stream of this server. */
void stream_follow(served_stream *stream, stream_point point, ty_error *outcome);
/* Waits until all earlier work, and all that it waits for, is complete. */
void stream_drain(served_stream *stream, ty_error *outcome);
/* For a failure that came from elsewhere: that device may be lost, but this one is not. */
void stream_inherit(ty_error *outcome);

/* ---- times.c ---- */

void times_enable(served_stream *stream, bool enabled);
void times_begin(served_stream *stream);
void times_end(served_stream *stream, uint64_t ticket);
void times_link(served_stream *stream, uint64_t ticket, uint64_t lane_ticket);
void times_read(served_stream *stream, uint64_t ticket, wire_writer *results, ty_error *outcome);

/* ---- work.c ---- */

/* The handlers of a stream's worker, and of a device's reader. */
void work_handle(void *owner, net_message *message);
void work_handle_pull(void *owner, net_message *message);
/* Reads the rank of a server. */
int work_read_server(const network *net, wire_reader *reader);
/* Host memory aligned for packing, which `free` releases; NULL after a failure. */
void *work_allocate(const served_device *device, uint64_t bytes, ty_error *outcome);
/* Receives a weight's source, and packs it into memory that the caller frees. */
void *work_pack(served_device *device, const codec_weight *weight, uint64_t source_bytes,
                uint64_t first_transfer, ty_error *outcome);

/* ---- exchange.c ---- */

void exchange_run(served_stream *stream, net_message *message, ty_error *outcome);

#endif
