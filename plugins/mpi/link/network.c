/* Sending and receiving messages, and noticing ranks that have gone silent. */
#include "link/network.h"

#include "link/poll.h"
#include "link/transfer.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void net_fail(network *net, const char *format, ...) {
    if (net_has_failed(net)) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(net->failure.message, sizeof net->failure.message, format, arguments);
    va_end(arguments);
    net->failure.status = TY_DEVICE_LOST;
    net_notify(net);
    pthread_cond_signal(&net->kick);
    pthread_cond_signal(&net->over);
}

ty_status net_status(const network *net, ty_error *error) {
    return net_has_failed(net) ? ty_fail(error, TY_DEVICE_LOST, "%s", net->failure.message) : TY_OK;
}

bool net_check_call(network *net, int code, const char *doing) {
    if (code != MPI_SUCCESS) {
        char text[MPI_MAX_ERROR_STRING] = "";
        int length = 0;
        MPI_Error_string(code, text, &length);
        net_fail(net, "MPI failed on rank %d while %s: %s", net->rank, doing, text);
    }
    return code == MPI_SUCCESS;
}

bool net_check_memory(network *net, const void *memory) {
    if (memory == NULL) {
        net_fail(net, "rank %d has no host memory left for its messages", net->rank);
    }
    return memory != NULL;
}

bool net_check_message(network *net, const net_message *message) {
    bool sound = wire_is_spent(&message->reader);
    if (!sound) {
        net_fail(net, "rank %d sent rank %d a malformed message of kind %u", message->rank,
                 net->rank, message->kind);
    }
    return sound;
}

/* ---- Requests ---- */

static bool grow_requests(network *net) {
    size_t capacity = 2 * (size_t)net->request_capacity + 16;
    MPI_Request *requests = realloc(net->requests, capacity * sizeof(MPI_Request));
    net->requests = requests != NULL ? requests : net->requests;
    net_completion *completions = realloc(net->completions, capacity * sizeof *completions);
    net->completions = completions != NULL ? completions : net->completions;
    int *indices = realloc(net->indices, capacity * sizeof *indices);
    net->indices = indices != NULL ? indices : net->indices;
    if (requests == NULL || completions == NULL || indices == NULL) {
        return net_check_memory(net, NULL);
    }
    net->request_capacity = (int)capacity;
    return true;
}

MPI_Request *net_track(network *net, void (*done)(void *), void *argument) {
    if (net_has_failed(net) ||
        (net->request_count == net->request_capacity && !grow_requests(net))) {
        return NULL;
    }
    net->active = ty_now();
    net->completions[net->request_count] = (net_completion){done, argument};
    net->requests[net->request_count] = MPI_REQUEST_NULL;
    return &net->requests[net->request_count++];
}

static bool complete_requests(network *net) {
    int count = 0;
    if (net->request_count == 0 ||
        !net_check_call(net,
                        MPI_Testsome(net->request_count, net->requests, &count, net->indices,
                                     MPI_STATUSES_IGNORE),
                        "passing messages")) {
        return false;
    }
    for (int i = 0; i < net->request_count && !net_has_failed(net);) {
        if (net->requests[i] != MPI_REQUEST_NULL) {
            i++;
            continue;
        }
        net_completion completion = net->completions[i];
        net->request_count--;
        net->requests[i] = net->requests[net->request_count];
        net->completions[i] = net->completions[net->request_count];
        completion.done(completion.argument);
    }
    return count != 0;
}

/* ---- Messages ---- */

void net_send(network *net, int rank, wire_writer *writer) {
    void *data = writer->data;
    bool whole = !writer->failed && writer->size <= INT_MAX;
    /* The program's other threads may go on while it exits, and no server would receive. */
    bool is_heard = net->serves || net->stage != STAGE_ENDING;
    MPI_Request *request =
        is_heard && net_check_memory(net, whole ? data : NULL) ? net_track(net, free, data) : NULL;
    int size = (int)writer->size;
    *writer = (wire_writer){0};
    if (request == NULL) {
        free(data);
        return;
    }
    int sent = 0;
    int code = MPI_Isend(data, size, MPI_BYTE, rank, TAG_MESSAGE, net->all, request);
    code = code == MPI_SUCCESS ? MPI_Test(request, &sent, MPI_STATUS_IGNORE) : code;
    if (net_check_call(net, code, "sending") && sent) {
        net->request_count--;
        free(data);
    } else {
        net_kick(net);
    }
}

void net_send_bare(network *net, int rank, uint32_t kind) {
    wire_writer writer = wire_begin(kind);
    net_send(net, rank, &writer);
}

static void mark_arrived(void *message) {
    ((net_message *)message)->arrived = true;
}

/* Starts receiving one message. False if there is none. */
static bool accept_message(network *net) {
    int found = 0;
    int size = 0;
    MPI_Message handle;
    MPI_Status status;
    int code = MPI_Improbe(MPI_ANY_SOURCE, TAG_MESSAGE, net->all, &found, &handle, &status);
    if (!net_check_call(net, code, "looking for messages") || !found) {
        return false;
    }
    MPI_Get_count(&status, MPI_BYTE, &size);
    net_message *message = size >= 0 ? malloc(sizeof *message + (size_t)size) : NULL;
    MPI_Request *request =
        net_check_memory(net, message) ? net_track(net, mark_arrived, message) : NULL;
    if (request == NULL || message == NULL) {
        free(message);
        return false;
    }
    *message = (net_message){.rank = status.MPI_SOURCE,
                             .reader = {.data = message->data, .left = (size_t)size}};
    net->ranks[message->rank].heard = net->active;
    net_message **last = &net->arriving;
    while (*last != NULL) {
        last = &(*last)->next;
    }
    *last = message;
    return net_check_call(net, MPI_Imrecv(message->data, size, MPI_BYTE, &handle, request),
                          "receiving");
}

static void dispatch(network *net, net_message *message) {
    message->kind = wire_get_u32(&message->reader);
    switch (message->kind) {
    case MESSAGE_READY:
    case MESSAGE_HEAD:
        transfer_deliver(net, message);
        return;
    case MESSAGE_PING:
        net_send_bare(net, message->rank, MESSAGE_PONG);
        break;
    case MESSAGE_PONG:
        break;
    case MESSAGE_DRAIN:
        net->stage = STAGE_DRAINING;
        pthread_cond_signal(&net->over);
        break;
    case MESSAGE_DRAINED:
        net->ranks[message->rank].stage = STAGE_DRAINING;
        break;
    case MESSAGE_END:
        net->stage = STAGE_ENDING;
        pthread_cond_signal(&net->over);
        net_send_bare(net, message->rank, MESSAGE_ENDED);
        break;
    case MESSAGE_ENDED:
        net->ranks[message->rank].stage = STAGE_ENDING;
        break;
    case MESSAGE_ABANDON:
        net_fail(net, "rank %d gave up: %s", message->rank, wire_get_text(&message->reader));
        break;
    default:
        net->deliver(net->user, message);
        return;
    }
    net_check_message(net, message);
    free(message);
}

/* A long message holds back only those of its own rank. */
static void dispatch_arrived(network *net) {
    for (net_message **link = &net->arriving; *link != NULL && !net_has_failed(net);) {
        net_message *message = *link;
        const net_message *first = net->arriving;
        while (first->rank != message->rank) {
            first = first->next;
        }
        if (first == message && message->arrived) {
            *link = message->next;
            message->next = NULL;
            dispatch(net, message);
        } else {
            link = &message->next;
        }
    }
}

/* ---- Heartbeats. Rank 0 sends them, and the servers answer. ---- */

static void watch_ranks(network *net, uint64_t now) {
    /* Silence proves nothing about a time in which this rank did not listen, or did not ask. */
    bool was_away = now - net->watched > net->timeout / 2;
    net->watched = now;
    for (int rank = 0; rank < net->size; rank++) {
        net_rank *other = &net->ranks[rank];
        bool watched =
            net->serves ? rank == 0 && other->greeting.beats && net->stage != STAGE_ENDING
                        : net->rank == 0 && other->greeting.serves && other->stage != STAGE_ENDING;
        if (!watched) {
            continue;
        }
        other->heard = was_away ? now : other->heard;
        if (other->heard + net->timeout < now) {
            net_fail(net,
                     "rank %d on %s has been silent for %g s, so it is taken for dead "
                     "(plugin.mpi.timeout)",
                     rank, other->greeting.machine, (double)net->timeout * 1e-9);
        } else if (!net->serves) {
            net_send_bare(net, rank, MESSAGE_PING);
        }
    }
}

bool net_poll(network *net) {
    enum { BURST = 64 };
    int accepted = 0;
    while (accepted < BURST && !net_has_failed(net) && accept_message(net)) {
        accepted++;
    }
    /* A probe that finds nothing may still have brought a message in for the next one. */
    accepted += accepted == 0 && !net_has_failed(net) && accept_message(net);
    bool active = !net_has_failed(net) && (complete_requests(net) || accepted != 0);
    dispatch_arrived(net);
    uint64_t now = ty_now();
    if (net->timeout != 0 && now - net->watched > net->timeout / BEATS_PER_TIMEOUT) {
        watch_ranks(net, now);
    }
    if (active) {
        net->active = now;
        net_notify(net);
    }
    return active;
}
