/* The servers' devices as they look from rank 0, with the network in their costs. */
#include "client/client.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ty_status client_create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    cluster *all = NULL;
    TY_TRY(cluster_join(host, &all, error));
    ty_plugin *plugin = malloc(sizeof *plugin);
    if (plugin == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for the MPI plugin");
    }
    *plugin = (ty_plugin){
        .all = all,
        .link = {.bandwidth = (double)ty_host_option(host, NULL, "bandwidth").integer,
                 .latency = ty_host_option(host, NULL, "latency").real},
        .collectives = (uint32_t)ty_host_option(host, NULL, "collectives").integer,
    };
    for (uint32_t i = 0; i < all->server_count; i++) {
        const remote_server *server = &all->servers[i];
        ty_host_log(host, TY_LOG_INFO, "rank %d on %s: %.2f GB/s, %.1f us", server->rank,
                    all->net->ranks[server->rank].greeting.machine, server->link.bandwidth * 1e-9,
                    server->link.latency * 1e6);
    }
    *out_plugin = plugin;
    *out_device_count = all->device_count;
    return TY_OK;
}

void client_destroy(ty_plugin *plugin) {
    free(plugin);
}

ty_status client_find(const ty_plugin *plugin, uint32_t device, const remote_device **out_remote,
                      ty_error *error) {
    if (device >= plugin->all->device_count) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "there is no device %u: the servers have %u",
                       device, plugin->all->device_count);
    }
    *out_remote = &plugin->all->devices[device];
    return TY_OK;
}

/* ---- Links ---- */

static wire_link network_link(const ty_plugin *plugin, const remote_server *server) {
    return (wire_link){
        .bandwidth = plugin->link.bandwidth > 0 ? plugin->link.bandwidth : server->link.bandwidth,
        .latency = plugin->link.latency > 0 ? plugin->link.latency : server->link.latency,
    };
}

/* The link, followed by the step between the device and its own host. */
static wire_link extend(wire_link link, const remote_device *remote) {
    const ty_device_description *own = &client_facts(remote)->description;
    if ((own->flags & TY_DEVICE_HOST_MEMORY) == 0 && own->link_bandwidth > 0) {
        link.bandwidth = 1 / (1 / link.bandwidth + 1 / own->link_bandwidth);
        link.latency += own->link_latency;
    }
    return link;
}

const wire_link *client_direct_link(const remote_device *source, const remote_device *target) {
    const remote_server *server = source->server;
    if (server != target->server) {
        return NULL;
    }
    const wire_link *link = &server->links[source->index * server->device_count + target->index];
    return link->bandwidth > 0 ? link : NULL;
}

/* Two servers are taken to be as far apart as the farther is from rank 0. A copy takes three
   messages: the end of the source's work, the request and the data. */
static wire_link peer_link(const ty_plugin *plugin, uint32_t source_index, uint32_t target_index) {
    const remote_device *source = NULL;
    const remote_device *target = NULL;
    if (client_find(plugin, source_index, &source, NULL) != TY_OK ||
        client_find(plugin, target_index, &target, NULL) != TY_OK || source == target) {
        return (wire_link){0};
    }
    const wire_link *direct = client_direct_link(source, target);
    if (direct != NULL || !client_facts(source)->sends_to_peers) {
        return direct != NULL ? *direct : (wire_link){0};
    }
    wire_link from = network_link(plugin, source->server);
    wire_link to = network_link(plugin, target->server);
    wire_link between = {fmin(from.bandwidth, to.bandwidth), 3 * fmax(from.latency, to.latency)};
    return extend(extend(between, source), target);
}

double client_peer_bandwidth(ty_plugin *plugin, uint32_t source, uint32_t target) {
    return peer_link(plugin, source, target).bandwidth;
}

double client_peer_latency(ty_plugin *plugin, uint32_t source, uint32_t target) {
    return peer_link(plugin, source, target).latency;
}

/* ---- Descriptions ---- */

static ty_status ask_available(cluster *all, const remote_device *remote, uint64_t *out_bytes,
                               ty_error *error) {
    remote_call call;
    net_lock(all->net);
    call_begin_on(&call, all, remote, CALL_AVAILABLE);
    ty_status status = call_wait(&call, error);
    if (status == TY_OK) {
        *out_bytes = wire_get_u64(&call.reply->reader);
    }
    status = call_end(&call, status, error);
    net_unlock(all->net);
    return status;
}

ty_status client_describe(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error) {
    const remote_device *remote = NULL;
    TY_TRY(client_find(plugin, device, &remote, error));
    const ty_device_description *own = &client_facts(remote)->description;
    ty_device_description seen = *own;
    TY_TRY(ask_available(plugin->all, remote, &seen.available, error));

    int rank = remote->server->rank;
    const net_rank *ranks = plugin->all->net->ranks;
    const char *machine = ranks[rank].greeting.machine;
    (void)snprintf(seen.id, sizeof seen.id, "%d/%.50s", rank, own->id);
    (void)snprintf(seen.product, sizeof seen.product, "%.80s on %.40s", own->product, machine);
    (void)snprintf(seen.machine, sizeof seen.machine, "%s",
                   strcmp(machine, ranks[0].greeting.machine) == 0 ? "" : machine);
    seen.flags = (own->flags & ~(uint32_t)TY_DEVICE_HOST_MEMORY) | TY_DEVICE_CONCURRENT;

    /* A copy takes a message each way. */
    wire_link link = network_link(plugin, remote->server);
    seen.partition_cost += link.latency;
    link = extend((wire_link){link.bandwidth, 2 * link.latency}, remote);
    seen.link_bandwidth = link.bandwidth;
    seen.link_latency = link.latency;

    seen.struct_size = description->struct_size;
    memcpy(description, &seen, seen.struct_size < sizeof seen ? seen.struct_size : sizeof seen);
    return TY_OK;
}
