/* Support queries, and the cost model: a node takes the longer of its arithmetic and its memory
   traffic, and a transfer takes a latency plus its bytes over the link. */
#include "plan/planner.h"

#include <stdio.h>

bool ty_ask(const ty_site *site, const ty_node *node, ty_support *out_support) {
    *out_support = (ty_support){.struct_size = sizeof *out_support};
    if (site->device == NULL) {
        out_support->supported = node->op == TY_OP_COPY;
        return out_support->supported != 0;
    }
    const ty_backend *backend = site->device->backend;
    ty_error error;
    error.message[0] = '\0';
    if (backend->api.supports(backend->plugin, site->device->index, node, out_support, &error) !=
        TY_OK) {
        out_support->supported = 0;
        (void)snprintf(out_support->reason, sizeof out_support->reason, "%.150s", error.message);
    }
    out_support->reason[sizeof out_support->reason - 1] = '\0';
    if (backend->packing.pack == NULL ||
        (site->device->description.flags & TY_DEVICE_COMPILES) != 0) {
        memset(out_support->packing, 0, sizeof out_support->packing);
    }
    return out_support->supported != 0;
}

double ty_node_seconds(const ty_site *site, const ty_node *node, const ty_support *support) {
    if (support->seconds > 0) {
        return support->seconds;
    }
    const ty_device_description *traits = &site->traits;
    ty_op_work work = ty_op_measure(node);
    ty_dtype type = node->input_count > 0 ? ty_node_input(node, 0)->dtype : TY_F32;
    double rate = type == TY_F16 || type == TY_BF16 ? traits->flops_f16 : traits->flops_f32;
    double arithmetic = work.flops / rate + work.other_flops / traits->flops_f32;
    double traffic = work.bytes / traits->bandwidth;
    return traits->node_cost + TY_MAX(arithmetic, traffic);
}

bool ty_are_peers(const ty_planner *planner, uint32_t from, uint32_t to) {
    return planner->peer_bandwidth[from * planner->site_count + to] > 0;
}

static double link_seconds(const ty_site *site, uint64_t bytes) {
    if (site->space == TY_HOST) {
        return 0;
    }
    return site->traits.link_latency + (double)bytes / site->traits.link_bandwidth;
}

static double peer_latency(const ty_site *source, const ty_site *target) {
    const ty_backend *backend = target->device->backend;
    return backend->peer.latency != NULL
               ? backend->peer.latency(backend->plugin, source->device->index,
                                       target->device->index)
               : target->traits.link_latency;
}

double ty_transfer_seconds(const ty_planner *planner, uint32_t from, uint32_t to, uint64_t bytes) {
    const ty_site *source = &planner->sites[from];
    const ty_site *target = &planner->sites[to];
    if (source->space == target->space) {
        return 0;
    }
    if (ty_are_peers(planner, from, to)) {
        return peer_latency(source, target) +
               (double)bytes / planner->peer_bandwidth[from * planner->site_count + to];
    }
    return link_seconds(source, bytes) + link_seconds(target, bytes);
}
