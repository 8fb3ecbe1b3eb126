/* Exchanges: each member's server is told what it sends to each other member, and what it gets. */
#include "client/client.h"

#include <stdlib.h>

/* A member stages about this much in each direction, whatever the size of the exchange. */
enum { STAGED_BYTES = 32 << 20, LEAST_ROUND_BYTES = 256 << 10 };

/* An exchange would take devices that have a link of their own through the host. */
uint32_t client_exchange_supports(ty_plugin *plugin, const uint32_t *devices, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t k = 0; k < count; k++) {
            if (i != k && (client_peer_bandwidth(plugin, devices[i], devices[k]) == 0 ||
                           client_direct_link(&plugin->all->devices[devices[i]],
                                              &plugin->all->devices[devices[k]]) != NULL)) {
                return 0;
            }
        }
    }
    return 1;
}

/* The copies from one member to another. */
typedef struct pair {
    uint64_t bytes;
    uint32_t count;
    uint32_t first; /* a list through `next` */
} pair;

typedef struct sorted_copies {
    const ty_exchange *exchange;
    pair *pairs; /* by source, then target */
    uint32_t *next;
    uint64_t largest_bytes;
} sorted_copies;

static ty_status sort_copies(sorted_copies *sorted, uint32_t *out_failed_member, ty_error *error) {
    const ty_exchange *exchange = sorted->exchange;
    uint32_t members = exchange->member_count;
    for (uint32_t i = exchange->copy_count; i-- > 0;) {
        const ty_exchange_copy *copy = &exchange->copies[i];
        if (copy->source_member >= members || copy->target_member >= members ||
            copy->source_member == copy->target_member) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "copy %u is not between two members", i);
        }
        *out_failed_member = copy->source_member;
        TY_TRY(client_check_range(copy->source, copy->bytes, error));
        *out_failed_member = copy->target_member;
        TY_TRY(client_check_range(copy->target, copy->bytes, error));
        pair *between = &sorted->pairs[(size_t)copy->source_member * members + copy->target_member];
        sorted->next[i] = between->first;
        *between = (pair){between->bytes + copy->bytes, between->count + 1, i};
        if (between->bytes > sorted->largest_bytes) {
            sorted->largest_bytes = between->bytes;
        }
    }
    return TY_OK;
}

static void put_pieces(wire_writer *work, const sorted_copies *sorted, uint32_t source,
                       uint32_t target, bool sends) {
    const pair *between = &sorted->pairs[(size_t)source * sorted->exchange->member_count + target];
    wire_put_u32(work, between->count);
    for (uint32_t i = 0, at = between->first; i < between->count; i++, at = sorted->next[at]) {
        const ty_exchange_copy *copy = &sorted->exchange->copies[at];
        client_put_address(work, sends ? copy->source : copy->target);
        wire_put_u64(work, copy->bytes);
    }
}

static bool has_one_on_each_server(const cluster *all, const ty_exchange *exchange) {
    bool matches = exchange->member_count == all->server_count;
    for (uint32_t i = 0; matches && i < exchange->member_count; i++) {
        matches = client_rank(exchange->streams[i]->device) == all->servers[i].rank;
    }
    return matches;
}

static ty_status issue(const sorted_copies *sorted, uint64_t *out_tickets, ty_error *error) {
    const ty_exchange *exchange = sorted->exchange;
    const ty_plugin *plugin = exchange->streams[0]->device->plugin;
    cluster *all = plugin->all;
    uint32_t members = exchange->member_count;
    exchange_header header = {
        .member_count = members,
        .round_bytes = SEGMENT_BYTES,
        .largest_bytes = sorted->largest_bytes,
        .collectives = plugin->collectives,
    };
    while (header.round_bytes * members > STAGED_BYTES && header.round_bytes > LEAST_ROUND_BYTES) {
        header.round_bytes /= 2;
    }
    net_lock(all->net);
    header.route =
        cluster_take_numbers(all, (exchange_rounds(&header) + SPARE_ROUNDS) * members * members);
    if (plugin->collectives != COLLECTIVES_NEVER && has_one_on_each_server(all, exchange)) {
        header.turn = ++all->last_turn;
    }
    for (header.member = 0; header.member < members; header.member++) {
        ty_stream *stream = exchange->streams[header.member];
        wire_writer work = client_begin_work(stream, WORK_EXCHANGE);
        wire_put(&work, &header, sizeof header);
        for (uint32_t other = 0; other < members; other++) {
            wire_put_u32(&work, (uint32_t)client_rank(exchange->streams[other]->device));
            put_pieces(&work, sorted, header.member, other, true);
            put_pieces(&work, sorted, other, header.member, false);
        }
        out_tickets[header.member] = client_issue(stream, &work);
    }
    return client_unlock(all, error);
}

ty_status client_exchange(const ty_exchange *exchange, uint64_t *out_tickets,
                          uint32_t *out_failed_member, ty_error *error) {
    size_t members = exchange->member_count;
    *out_failed_member = 0;
    if (members == 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "an exchange needs members");
    }
    sorted_copies sorted = {
        .exchange = exchange,
        .pairs = calloc(members * members, sizeof *sorted.pairs),
        .next = calloc((size_t)exchange->copy_count + 1, sizeof *sorted.next),
    };
    ty_status status = sorted.pairs != NULL && sorted.next != NULL
                           ? sort_copies(&sorted, out_failed_member, error)
                           : ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for an exchange");
    if (status == TY_OK) {
        status = issue(&sorted, out_tickets, error);
    }
    free(sorted.pairs);
    free(sorted.next);
    return status;
}
