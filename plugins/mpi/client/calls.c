/* Calls to servers, and their replies. */
#include "client/cluster.h"

#include <stdlib.h>

void call_begin(remote_call *call, cluster *all, int rank, uint32_t kind) {
    *call = (remote_call){
        .all = all,
        .rank = rank,
        .number = cluster_take_numbers(all, 1),
        .request = wire_begin(kind),
    };
    wire_put_u64(&call->request, call->number);
}

void call_begin_on(remote_call *call, cluster *all, const remote_device *device, uint32_t kind) {
    call_begin(call, all, device->server->rank, kind);
    wire_put_u32(&call->request, device->index);
}

void call_send(remote_call *call) {
    if (call->request.data != NULL || call->request.failed) {
        network *net = call->all->net;
        net_check_memory(net, table_set(&call->all->calls, call->number, call) ? call : NULL);
        net_send(net, call->rank, &call->request);
    }
}

ty_status call_wait(remote_call *call, ty_error *error) {
    call_send(call);
    if (!net_await_flag(call->all->net, &call->answered)) {
        (void)net_status(call->all->net, error);
        return TY_DEVICE_LOST;
    }
    return wire_get_outcome(&call->reply->reader, error);
}

ty_status call_end(remote_call *call, ty_status status, ty_error *error) {
    network *net = call->all->net;
    (void)table_take(&call->all->calls, call->number);
    if (status == TY_OK && !net_check_message(net, call->reply)) {
        status = net_status(net, error);
    }
    free(call->reply);
    return status;
}

ty_status call_finish(remote_call *call, ty_error *error) {
    return call_end(call, call_wait(call, error), error);
}

void call_and_forget(cluster *all, const remote_device *device, uint32_t kind, uint64_t object) {
    wire_writer request = wire_begin(kind);
    wire_put_u64(&request, 0);
    wire_put_u32(&request, device->index);
    if (object != 0) {
        wire_put_u64(&request, object);
    }
    net_send(all->net, device->server->rank, &request);
}

void call_deliver(void *user, net_message *message) {
    cluster *all = user;
    remote_call *call = table_take(&all->calls, wire_get_u64(&message->reader));
    if (message->kind != MESSAGE_REPLY || call == NULL || call->rank != message->rank) {
        message->reader.failed = true;
        net_check_message(all->net, message);
        free(message);
        return;
    }
    call->reply = message;
    call->answered = true;
}
