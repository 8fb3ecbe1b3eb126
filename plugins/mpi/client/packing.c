/* Weights that a remote plugin packs. Only a window's own elements cross, and they cross once,
   unless the host wants the packed bytes back to stream them. */
#include "client/client.h"
#include "link/codec.h"
#include "link/transfer.h"

#include <stdlib.h>

/* Fills the weight, and the request's memory. */
static ty_status gather(const ty_operand *given, const void *data, codec_weight *weight,
                        copy_request *request, ty_error *error) {
    ty_operand source;
    ty_struct_copy(&source, sizeof source, given);
    source.packing = 0;
    weight->source = source;
    ty_operand *compact = &weight->source;
    request->bytes = (uint64_t)ty_dtype_bytes(source.dtype, ty_operand_compact(compact));
    ty_operand target = *compact;
    bool is_compact = true;
    for (uint32_t axis = 0; axis < source.rank; axis++) {
        is_compact &= source.shape[axis] == 1 || source.strides[axis] == compact->strides[axis];
        if (source.strides[axis] == 0) {
            source.shape[axis] = target.shape[axis] = 1;
        }
    }
    if (is_compact) {
        request->host = (char *)data + ty_dtype_bytes(source.dtype, source.offset);
        return TY_OK;
    }
    request->host = request->owned = malloc((size_t)request->bytes + 1);
    if (request->owned == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "no host memory to gather a weight of %s",
                       ty_bytes_text(request->bytes).text);
    }
    ty_operand_copy(&target, request->owned, &source, data);
    return TY_OK;
}

ty_status client_pack_upload(ty_stream *stream, const ty_packing *packing, const ty_operand *source,
                             const void *data, const ty_address *target, uint64_t *out_ticket,
                             ty_error *error) {
    TY_TRY(client_check_range(*target, packing->bytes, error));
    codec_weight weight = {.packing = *packing};
    copy_request request = {.stream = stream, .sends = true};
    TY_TRY(gather(source, data, &weight, &request, error));
    cluster *all = stream->device->all;
    net_lock(all->net);
    request.route = cluster_take_numbers(all, segment_count(request.bytes));
    wire_writer work = client_begin_work(stream, WORK_PACK);
    codec_put_weight(&work, &weight);
    client_put_address(&work, *target);
    wire_put_u64(&work, request.route);
    *out_ticket = request.ticket = client_issue(stream, &work);
    copies_add(&request);
    net_kick(all->net);
    return client_unlock(all, error);
}

ty_status client_pack(ty_device *device, const ty_packing *packing, const ty_operand *source,
                      const void *data, void *target, ty_error *error) {
    codec_weight weight = {.packing = *packing};
    copy_request request = {0};
    TY_TRY(gather(source, data, &weight, &request, error));
    cluster *all = device->all;
    net_lock(all->net);
    route there = {client_rank(device), cluster_take_numbers(all, segment_count(request.bytes))};
    route back = {there.rank, cluster_take_numbers(all, segment_count(packing->bytes))};
    remote_call call;
    call_begin_on(&call, all, device->remote, CALL_PACK);
    codec_put_weight(&call.request, &weight);
    wire_put_u64(&call.request, there.first);
    wire_put_u64(&call.request, back.first);
    call_send(&call);
    /* The reply says the same of any failure. */
    ty_error outcome = {0};
    transfer_all(all->net, there, true, request.host, request.bytes, &outcome);
    transfer_all(all->net, back, false, target, packing->bytes, &outcome);
    device->sent_bytes += request.bytes;
    device->received_bytes += packing->bytes;
    ty_status status = call_finish(&call, error);
    net_unlock(all->net);
    free(request.owned);
    return status;
}
