/* Finding the servers' devices, and measuring the links to them. */
#include "client/cluster.h"

#include "link/job.h"
#include "link/launch.h"
#include "link/transfer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The best of these many tries counts. */
enum { CLOCK_TRIES = 16, BANDWIDTH_TRIES = 3 };

static ty_status out_of_memory(ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while listing the servers");
}

static ty_status read_devices(remote_server *server, wire_reader *reader, ty_error *error) {
    size_t count = wire_get_count(reader, sizeof *server->devices);
    server->devices = calloc(count + 1, sizeof *server->devices);
    server->links = calloc(count * count + 1, sizeof *server->links);
    if (server->devices == NULL || server->links == NULL) {
        return out_of_memory(error);
    }
    server->device_count = (uint32_t)count;
    wire_get(reader, server->devices, count * sizeof *server->devices);
    wire_get(reader, server->links, count * count * sizeof *server->links);
    return TY_OK;
}

static ty_status list_devices(cluster *all, remote_server *server, ty_error *error) {
    remote_call call;
    call_begin(&call, all, server->rank, CALL_LIST);
    ty_status status = call_wait(&call, error);
    if (status == TY_OK) {
        status = read_devices(server, &call.reply->reader, error);
    }
    return call_end(&call, status, error);
}

static ty_status measure_latency(cluster *all, remote_server *server, ty_error *error) {
    uint64_t best = UINT64_MAX;
    for (int i = 0; i < CLOCK_TRIES; i++) {
        remote_call call;
        uint64_t start = ty_now();
        call_begin(&call, all, server->rank, CALL_CLOCK);
        ty_status status = call_wait(&call, error);
        uint64_t taken = ty_now() - start;
        uint64_t there = status == TY_OK ? wire_get_u64(&call.reply->reader) : 0;
        TY_TRY(call_end(&call, status, error));
        if (taken < best) {
            best = taken;
            server->clock_offset = (int64_t)(there - (start + taken / 2));
        }
    }
    server->link.latency = (double)best * 1e-9 / 2;
    return TY_OK;
}

static ty_status measure_bandwidth(cluster *all, remote_server *server, void *sample,
                                   ty_error *error) {
    for (int i = 0; i < BANDWIDTH_TRIES; i++) {
        ty_error outcome = {0};
        transfer sent = {.number = cluster_take_numbers(all, 1),
                         .rank = server->rank,
                         .data = sample,
                         .bytes = SEGMENT_BYTES,
                         .outcome = &outcome};
        remote_call call;
        uint64_t start = ty_now();
        call_begin(&call, all, server->rank, CALL_MEASURE);
        wire_put_u64(&call.request, sent.number);
        transfer_start(all->net, &sent, true);
        call_send(&call);
        (void)net_await_flag(all->net, &sent.done);
        TY_TRY(call_finish(&call, error));
        server->link.bandwidth =
            fmax(server->link.bandwidth, SEGMENT_BYTES * 1e9 / (double)(ty_now() - start));
    }
    return TY_OK;
}

static ty_status meet_servers(cluster *all, void *sample, ty_error *error) {
    const network *net = all->net;
    for (int rank = 1; rank < net->size; rank++) {
        if (net->ranks[rank].greeting.serves) {
            remote_server *server = &all->servers[all->server_count++];
            *server = (remote_server){.rank = rank, .first = all->device_count};
            TY_TRY(list_devices(all, server, error));
            TY_TRY(measure_latency(all, server, error));
            TY_TRY(measure_bandwidth(all, server, sample, error));
            all->device_count += server->device_count;
        }
    }
    return TY_OK;
}

/* A device list is an order of preference, and "mpi" stands for this one. */
static void order_devices(cluster *all) {
    remote_device *next = all->devices;
    for (int cpus = 0; cpus < 2; cpus++) {
        for (uint32_t i = 0; i < all->server_count; i++) {
            const remote_server *server = &all->servers[i];
            for (uint32_t index = 0; index < server->device_count; index++) {
                if ((server->devices[index].description.kind == TY_KIND_CPU) == (cpus != 0)) {
                    *next++ = (remote_device){server, index};
                }
            }
        }
    }
}

static ty_status survey(cluster *all, ty_error *error) {
    TY_TRY(job_check_size(error));
    if (all->net->rank != 0) {
        return ty_fail(error, TY_NOT_FOUND, "this is rank %d, and only rank 0 uses the servers",
                       all->net->rank);
    }
    all->servers = calloc((size_t)all->net->size, sizeof *all->servers);
    void *sample = malloc(SEGMENT_BYTES);
    ty_status status = all->servers != NULL && sample != NULL
                           ? meet_servers(all, memset(sample, 1, SEGMENT_BYTES), error)
                           : out_of_memory(error);
    free(sample);
    TY_TRY(status);
    if (all->device_count == 0) {
        return ty_fail(error, TY_NOT_FOUND, "none of the job's %d ranks runs `tensoryard serve`",
                       all->net->size);
    }
    all->devices = calloc(all->device_count, sizeof *all->devices);
    if (all->devices == NULL) {
        return out_of_memory(error);
    }
    order_devices(all);
    return TY_OK;
}

ty_status cluster_join(const ty_host *host, cluster **out_cluster, ty_error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static cluster all;
    static bool tried;
    static ty_error outcome;
    pthread_mutex_lock(&lock);
    bool named = host->struct_size >= offsetof(ty_host, named) + sizeof host->named && host->named;
    ty_status status = tried ? TY_OK : launch_check(named, error);
    if (status == TY_OK && !tried) {
        tried = true;
        if (job_join(host, false, call_deliver, &all, &all.net, &outcome) == TY_OK) {
            (void)survey(&all, &outcome);
            net_unlock(all.net);
        }
    }
    if (status == TY_OK && outcome.status != TY_OK) {
        status = ty_fail(error, outcome.status, "%s", outcome.message);
    }
    pthread_mutex_unlock(&lock);
    *out_cluster = &all;
    return status;
}
