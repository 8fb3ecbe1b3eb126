/* What rank 0 knows of the servers, and calls to them. There is one cluster in a process, which all
   of its contexts share. Everything but cluster_join needs the network's lock. */
#ifndef TY_MPI_CLUSTER_H
#define TY_MPI_CLUSTER_H

#include "link/network.h"

typedef struct remote_server {
    int rank;
    wire_link link;       /* to rank 0, as measured */
    int64_t clock_offset; /* of its clock over ours */
    uint32_t device_count;
    wire_device *devices;
    wire_link *links; /* by source, then target */
    uint32_t first;   /* where its devices start, with all of them listed by rank */
} remote_server;

typedef struct remote_device {
    const remote_server *server;
    uint32_t index; /* there */
} remote_device;

typedef struct cluster {
    network *net;
    remote_server *servers; /* by rank; fixed once joined, as are the devices */
    uint32_t server_count;
    remote_device *devices; /* the CPUs last */
    uint32_t device_count;

    uint64_t last_number;
    uint64_t last_turn;
    table calls;
    table answers; /* see queries.c */
    uint64_t queries;
    uint64_t queries_sent;
    struct host_copy *copies; /* see copies.c */
    uint32_t held_copies;
} cluster;

/* TY_NOT_FOUND says why this process has no servers. */
ty_status cluster_join(const ty_host *host, cluster **out_cluster, ty_error *error);

/* The first of `count` numbers that nothing has had. */
static inline uint64_t cluster_take_numbers(cluster *all, uint64_t count) {
    all->last_number += count;
    return all->last_number - count + 1;
}

/* ---- calls.c ---- */

typedef struct remote_call {
    cluster *all;
    int rank;
    uint64_t number;
    wire_writer request; /* for the caller to add to */
    bool answered;
    net_message *reply;
} remote_call;

void call_begin(remote_call *call, cluster *all, int rank, uint32_t kind);
void call_begin_on(remote_call *call, cluster *all, const remote_device *device, uint32_t kind);
/* Sends the call unless that is done, and waits. After TY_OK, the caller reads `reply`. */
ty_status call_wait(remote_call *call, ty_error *error);
/* For calls that are made side by side. */
void call_send(remote_call *call);
/* Checks that a reply was read to its end, releases it, and passes on `status`. */
ty_status call_end(remote_call *call, ty_status status, ty_error *error);
/* Both, for a call that has no results. */
ty_status call_finish(remote_call *call, ty_error *error);
/* A call that nothing waits for. `object` is left out if it is 0. */
void call_and_forget(cluster *all, const remote_device *device, uint32_t kind, uint64_t object);
void call_deliver(void *user, net_message *message);

#endif
