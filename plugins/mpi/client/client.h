/* The plugin on rank 0: each of its objects stands for one on a server. */
#ifndef TY_MPI_CLIENT_H
#define TY_MPI_CLIENT_H

#include "client/cluster.h"

#include <tensoryard/exchange.h>

struct ty_plugin {
    cluster *all;
    wire_link link; /* as configured; 0 leaves a figure as it was measured */
    uint32_t collectives;
};

struct ty_device {
    const ty_plugin *plugin;
    cluster *all;
    const remote_device *remote;
    /* Of data between the device and this rank. */
    uint64_t sent_bytes;
    uint64_t received_bytes;
};

struct ty_buffer {
    uint64_t number;
    uint64_t bytes;
};

struct ty_executable {
    uint64_t number;
    uint32_t slot_count;
    uint32_t fixed_slot_count;
};

/* A server tells how a ticket ended only when it is asked, or when it sends a download. */
struct ty_stream {
    ty_device *device;
    uint64_t number;
    uint64_t issued;
    uint64_t sound_until; /* the last ticket known to have succeeded */
    uint64_t failed_from; /* the first known to have failed; or 0 */
    ty_error failure;
};

static inline int client_rank(const ty_device *device) {
    return device->remote->server->rank;
}

static inline const wire_device *client_facts(const remote_device *remote) {
    return &remote->server->devices[remote->index];
}

/* ---- describe.c ---- */

ty_status client_create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error);
void client_destroy(ty_plugin *plugin);
ty_status client_find(const ty_plugin *plugin, uint32_t device, const remote_device **out_remote,
                      ty_error *error);
ty_status client_describe(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error);
/* NULL unless they are on one server, whose plugin copies between them itself. */
const wire_link *client_direct_link(const remote_device *source, const remote_device *target);
double client_peer_bandwidth(ty_plugin *plugin, uint32_t source, uint32_t target);
double client_peer_latency(ty_plugin *plugin, uint32_t source, uint32_t target);

/* ---- queries.c ---- */

ty_status client_supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                          ty_support *support, ty_error *error);

/* ---- device.c ---- */

ty_status client_open(ty_plugin *plugin, uint32_t index, ty_device **out_device, ty_error *error);
void client_close(ty_device *device);
ty_status client_allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer,
                          ty_error *error);
void client_release(ty_device *device, ty_buffer *buffer);
ty_status client_prepare(ty_device *device, const ty_partition *given,
                         ty_executable **out_executable, ty_error *error);
void client_executable_release(ty_device *device, ty_executable *executable);
uint32_t client_counters(ty_device *device, ty_counter *counters, uint32_t capacity);
void client_put_address(wire_writer *writer, ty_address address);
ty_status client_check_range(ty_address address, uint64_t bytes, ty_error *error);

/* ---- stream.c ---- */

ty_status client_stream_create(ty_device *device, ty_stream **out_stream, ty_error *error);
void client_stream_release(ty_device *device, ty_stream *stream);
ty_status client_submit(ty_stream *stream, ty_executable *executable,
                        const ty_submission *submission, uint64_t *out_ticket, ty_error *error);
ty_status client_peer_copy(ty_stream *stream, const ty_address *target, ty_device *source_device,
                           const ty_address *source, uint64_t bytes, uint64_t *out_ticket,
                           ty_error *error);
ty_status client_stream_wait(ty_stream *stream, ty_stream *other, uint64_t ticket, ty_error *error);
ty_status client_stream_sync(ty_stream *stream, uint64_t ticket, uint64_t timeout, ty_error *error);
ty_status client_enable_times(ty_stream *stream, uint32_t enabled, ty_error *error);
ty_status client_read_times(ty_stream *stream, uint64_t ticket, uint64_t *out_begin,
                            uint64_t *out_end, ty_error *error);
wire_writer client_begin_work(const ty_stream *stream, uint32_t kind);
/* These two need the lock. The first sends work, and returns its ticket. */
uint64_t client_issue(ty_stream *stream, wire_writer *work);
/* Has the stream's server signal `rank` when the ticket ends. Returns the transfer's number. */
uint64_t client_watch(const ty_stream *stream, uint64_t ticket, int rank);
/* Gives up the lock, and returns the network's failure if it has one. */
ty_status client_unlock(const cluster *all, ty_error *error);

/* ---- copies.c. All but the first need the lock. ---- */

ty_status client_copy(ty_stream *stream, const ty_copy *copy, uint64_t *out_ticket,
                      ty_error *error);

/* This rank's side of a ticket: data that goes, or comes, or with no bytes only its outcome. */
typedef struct copy_request {
    ty_stream *stream;
    uint64_t ticket;
    uint64_t route;
    bool sends;
    void *host;
    uint64_t bytes;
    void *owned; /* freed at the end */
} copy_request;

void copies_add(const copy_request *request);
/* Whether the ticket's outcome is on its way. */
bool copies_will_tell(const ty_stream *stream, uint64_t ticket);
/* Whether any up to that ticket is unfinished. */
bool copies_are_pending(const ty_stream *stream, uint64_t ticket);

/* ---- packing.c ---- */

ty_status client_pack(ty_device *device, const ty_packing *packing, const ty_operand *source,
                      const void *data, void *target, ty_error *error);
ty_status client_pack_upload(ty_stream *stream, const ty_packing *packing, const ty_operand *source,
                             const void *data, const ty_address *target, uint64_t *out_ticket,
                             ty_error *error);

/* ---- exchange.c ---- */

uint32_t client_exchange_supports(ty_plugin *plugin, const uint32_t *devices, uint32_t count);
ty_status client_exchange(const ty_exchange *exchange, uint64_t *out_tickets,
                          uint32_t *out_failed_member, ty_error *error);

#endif
