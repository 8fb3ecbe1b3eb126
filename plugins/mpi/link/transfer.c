#include "link/transfer.h"

#include <stdlib.h>
#include <string.h>

enum { SMALL_BYTES = 32 << 10 };

/* The network's table holds transfers that wait for a message, and messages that came early. */
static uint64_t key_of(uint64_t number, bool sends, bool is_message) {
    return number << 2 | (uint64_t)sends << 1 | (uint64_t)is_message;
}

static void finish(void *argument) {
    transfer *self = argument;
    self->done = true;
    if (self->finished != NULL) {
        self->finished(self->user);
    }
}

static void send_head(network *net, const transfer *self, const ty_error *outcome) {
    wire_writer head = wire_begin(MESSAGE_HEAD);
    wire_put_u64(&head, self->number);
    wire_put_u64(&head, self->bytes);
    wire_put_outcome(&head, outcome);
    if (self->bytes <= SMALL_BYTES && (outcome == NULL || outcome->status == TY_OK)) {
        wire_put(&head, self->data, (size_t)self->bytes);
    }
    net_send(net, self->rank, &head);
}

void transfer_signal(network *net, int rank, uint64_t number, const ty_error *outcome) {
    send_head(net, &(transfer){.number = number, .rank = rank}, outcome);
}

/* The data follows its head, and its receiver is waiting, so MPI's own order matches the two. */
static void move_data(transfer *self, bool sends) {
    network *net = self->net;
    MPI_Request *request = net_track(net, finish, self);
    if (request == NULL) {
        return;
    }
    int bytes = (int)self->bytes;
    int code =
        sends ? MPI_Isend(self->data, bytes, MPI_BYTE, self->rank, TAG_DATA, net->all, request)
              : MPI_Irecv(self->data, bytes, MPI_BYTE, self->rank, TAG_DATA, net->all, request);
    net_check_call(net, code, "moving data");
}

static void take_ready(transfer *self, net_message *message) {
    bool refused = wire_get_u32(&message->reader) != 0;
    if (!net_check_message(self->net, message)) {
        return;
    }
    if (!refused) {
        send_head(self->net, self, self->outcome);
    }
    if (refused || self->outcome->status != TY_OK) {
        finish(self);
    } else {
        move_data(self, true);
    }
}

static void take_head(transfer *self, net_message *message) {
    wire_reader *reader = &message->reader;
    reader->failed |= wire_get_u64(reader) != self->bytes;
    ty_status status =
        wire_get_outcome(reader, self->outcome->status == TY_OK ? self->outcome : NULL);
    bool is_small = self->bytes <= SMALL_BYTES;
    const void *data = status == TY_OK && is_small ? wire_view(reader, self->bytes) : NULL;
    if (!net_check_message(self->net, message)) {
        return;
    }
    if (status == TY_OK && !is_small) {
        move_data(self, false);
        return;
    }
    if (data != NULL && self->data != NULL) {
        memcpy(self->data, data, (size_t)self->bytes);
    }
    finish(self);
}

static void meet(transfer *self, net_message *message) {
    message->reader.failed |= message->rank != self->rank;
    (message->kind == MESSAGE_READY ? take_ready : take_head)(self, message);
    free(message);
}

static bool keep(network *net, uint64_t key, void *value) {
    return net_check_memory(net, table_set(&net->transfers, key, value) ? value : NULL);
}

void transfer_start(network *net, transfer *self, bool sends) {
    self->net = net;
    self->done = false;
    if (net_has_failed(net)) {
        return;
    }
    if (sends && self->bytes <= SMALL_BYTES) {
        send_head(net, self, self->outcome);
        finish(self);
        return;
    }
    if (!sends && self->bytes > SMALL_BYTES) {
        wire_writer ready = wire_begin(MESSAGE_READY);
        wire_put_u64(&ready, self->number);
        wire_put_u32(&ready, self->data == NULL);
        net_send(net, self->rank, &ready);
        if (self->data == NULL) {
            finish(self);
            return;
        }
    }
    net_message *early = table_take(&net->transfers, key_of(self->number, sends, true));
    if (early != NULL) {
        meet(self, early);
    } else {
        (void)keep(net, key_of(self->number, sends, false), self);
    }
}

void transfer_all(network *net, route way, bool sends, void *data, uint64_t bytes,
                  ty_error *outcome) {
    enum { WINDOW = 4 };
    transfer window[WINDOW];
    uint64_t count = segment_count(bytes);
    for (uint64_t i = 0; i < count + WINDOW; i++) {
        transfer *segment = &window[i % WINDOW];
        if (i >= WINDOW && !net_await_flag(net, &segment->done)) {
            (void)net_status(net, outcome);
            return;
        }
        if (i < count) {
            bool moves = outcome->status == TY_OK && bytes != 0;
            *segment = (transfer){.number = way.first + i,
                                  .rank = way.rank,
                                  .data = moves ? (char *)data + i * SEGMENT_BYTES : NULL,
                                  .bytes = part_bytes(bytes, i, SEGMENT_BYTES),
                                  .outcome = outcome};
            transfer_start(net, segment, sends);
        }
    }
}

void transfer_deliver(network *net, net_message *message) {
    bool sends = message->kind == MESSAGE_READY;
    uint64_t number = wire_get_u64(&message->reader);
    transfer *waiting = table_take(&net->transfers, key_of(number, sends, false));
    if (waiting != NULL) {
        meet(waiting, message);
        return;
    }
    message->reader.failed |= table_find(&net->transfers, key_of(number, sends, true)) != NULL;
    if (message->reader.failed) {
        net_check_message(net, message);
    }
    if (message->reader.failed || !keep(net, key_of(number, sends, true), message)) {
        free(message);
    }
}
