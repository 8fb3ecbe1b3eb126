/* A remote device, its buffers and its executables. What can fail waits for the server's answer;
   releases do not. */
#include "client/client.h"
#include "link/codec.h"
#include "link/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

static ty_status out_of_memory(ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory on rank 0");
}

static void forget(const ty_device *device, uint32_t kind, uint64_t object) {
    net_lock(device->all->net);
    call_and_forget(device->all, device->remote, kind, object);
    net_unlock(device->all->net);
}

ty_status client_open(ty_plugin *plugin, uint32_t index, ty_device **out_device, ty_error *error) {
    const remote_device *remote = NULL;
    TY_TRY(client_find(plugin, index, &remote, error));
    ty_device *device = malloc(sizeof *device);
    if (device == NULL) {
        return out_of_memory(error);
    }
    *device = (ty_device){.plugin = plugin, .all = plugin->all, .remote = remote};
    remote_call call;
    net_lock(device->all->net);
    call_begin_on(&call, device->all, remote, CALL_OPEN);
    ty_status status = call_finish(&call, error);
    net_unlock(device->all->net);
    if (status != TY_OK) {
        free(device);
        return status;
    }
    *out_device = device;
    return TY_OK;
}

void client_close(ty_device *device) {
    forget(device, CALL_CLOSE, 0);
    free(device);
}

/* ---- Buffers ---- */

ty_status client_allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer,
                          ty_error *error) {
    ty_buffer *buffer = malloc(sizeof *buffer);
    if (buffer == NULL) {
        return out_of_memory(error);
    }
    remote_call call;
    net_lock(device->all->net);
    *buffer = (ty_buffer){cluster_take_numbers(device->all, 1), bytes};
    call_begin_on(&call, device->all, device->remote, CALL_ALLOCATE);
    wire_put_u64(&call.request, buffer->number);
    wire_put_u64(&call.request, bytes);
    ty_status status = call_finish(&call, error);
    net_unlock(device->all->net);
    if (status != TY_OK) {
        free(buffer);
        return status;
    }
    *out_buffer = buffer;
    return TY_OK;
}

void client_release(ty_device *device, ty_buffer *buffer) {
    forget(device, CALL_RELEASE, buffer->number);
    free(buffer);
}

void client_put_address(wire_writer *writer, ty_address address) {
    wire_put_u64(writer, address.buffer != NULL ? address.buffer->number : 0);
    wire_put_u64(writer, address.offset);
}

ty_status client_check_range(ty_address address, uint64_t bytes, ty_error *error) {
    uint64_t size = address.buffer != NULL ? address.buffer->bytes : 0;
    if (address.offset > size || bytes > size - address.offset) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "a buffer of %" PRIu64 " bytes has no %" PRIu64 " at offset %" PRIu64, size,
                       bytes, address.offset);
    }
    return TY_OK;
}

/* ---- Executables ---- */

static ty_status read_prepared(wire_reader *reader, const ty_partition *partition,
                               ty_error *error) {
    ty_status status = wire_get_outcome(reader, error);
    const uint8_t *rejected =
        status == TY_UNSUPPORTED ? wire_view(reader, partition->node_count) : NULL;
    for (uint32_t i = 0;
         rejected != NULL && partition->out_rejected != NULL && i < partition->node_count; i++) {
        partition->out_rejected[i] = rejected[i];
    }
    return status;
}

/* Returns the first of the transfers that will carry them, one constant after another. */
static uint64_t announce_constants(remote_call *call, const ty_partition *partition) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        count += codec_is_private_constant(ty_partition_tensor_at(partition, i));
    }
    uint64_t first = call->all->last_number + 1;
    wire_put_u64(&call->request, first);
    wire_put_u32(&call->request, count);
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        const ty_partition_tensor *tensor = ty_partition_tensor_at(partition, i);
        if (codec_is_private_constant(tensor)) {
            wire_put_u64(&call->request, tensor->bytes);
            (void)cluster_take_numbers(call->all, segment_count(tensor->bytes));
        }
    }
    return first;
}

static void send_constants(ty_device *device, const ty_partition *partition, uint64_t first) {
    ty_error outcome = {0};
    for (uint32_t i = 0; i < partition->tensor_count; i++) {
        const ty_partition_tensor *tensor = ty_partition_tensor_at(partition, i);
        if (codec_is_private_constant(tensor)) {
            transfer_all(device->all->net, (route){client_rank(device), first}, true,
                         (void *)tensor->data, tensor->bytes, &outcome);
            first += segment_count(tensor->bytes);
            device->sent_bytes += tensor->bytes;
        }
    }
}

ty_status client_prepare(ty_device *device, const ty_partition *given,
                         ty_executable **out_executable, ty_error *error) {
    ty_partition widened;
    ty_struct_copy(&widened, sizeof widened, given);
    const ty_partition *partition = &widened;
    ty_executable *executable = malloc(sizeof *executable);
    if (executable == NULL) {
        return out_of_memory(error);
    }
    remote_call call;
    net_lock(device->all->net);
    *executable = (ty_executable){cluster_take_numbers(device->all, 1), partition->slot_count,
                                  partition->fixed_slot_count};
    call_begin_on(&call, device->all, device->remote, CALL_PREPARE);
    wire_put_u64(&call.request, executable->number);
    wire_put_u64(&call.request, partition->retired != NULL ? partition->retired->number : 0);
    uint64_t first = announce_constants(&call, partition);
    codec_put_partition(&call.request, partition);
    for (uint32_t i = 0; i < partition->fixed_slot_count; i++) {
        client_put_address(&call.request, partition->fixed_slots[i]);
    }
    call_send(&call);
    send_constants(device, partition, first);
    ty_status status = call_wait(&call, error);
    if (status == TY_OK) {
        status = read_prepared(&call.reply->reader, partition, error);
    }
    status = call_end(&call, status, error);
    net_unlock(device->all->net);
    if (status != TY_OK) {
        free(executable);
        return status;
    }
    *out_executable = executable;
    return TY_OK;
}

void client_executable_release(ty_device *device, ty_executable *executable) {
    forget(device, CALL_RELEASE, executable->number);
    free(executable);
}

/* ---- Counters ---- */

uint32_t client_counters(ty_device *device, ty_counter *counters, uint32_t capacity) {
    uint32_t count = 0;
    remote_call call;
    net_lock(device->all->net);
    call_begin_on(&call, device->all, device->remote, CALL_COUNTERS);
    ty_status status = call_wait(&call, NULL);
    uint32_t given = status == TY_OK ? wire_get_count(&call.reply->reader, sizeof *counters) : 0;
    for (uint32_t i = 0; i < given; i++) {
        ty_counter spare;
        wire_get(&call.reply->reader, count < capacity ? &counters[count++] : &spare, sizeof spare);
    }
    (void)call_end(&call, status, NULL);
    const ty_counter own[] = {
        {"bytes_from_rank_0", device->sent_bytes},
        {"bytes_to_rank_0", device->received_bytes},
        {"queries", device->all->queries},
        {"queries_sent", device->all->queries_sent},
    };
    net_unlock(device->all->net);
    for (size_t i = 0; i < TY_COUNT(own) && count < capacity; i++) {
        counters[count++] = own[i];
    }
    return count;
}
