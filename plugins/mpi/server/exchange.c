/* One member's part of an exchange, in rounds. A round is either a transfer with each other member,
   or one MPI_Ialltoallw. Which is faster depends on the MPI, the network and the size, so the first
   exchange of each size times both: repeating a round changes nothing. */
#include "server/server.h"

#include <math.h>
#include <stdlib.h>
#include <tensoryard/plugin_kit.h>

/* The first spare round passes on failures, and the trials have the next. */
enum { TRIALS = 5 };
_Static_assert(1 + TRIALS <= SPARE_ROUNDS, "each trial needs transfers of its own");

/* What goes to one member, or comes from it. */
typedef struct flow {
    wire_reader pieces;
    uint64_t total;
    uint64_t staging_offset;
    /* In this round. */
    char *data;
    uint64_t bytes;
    bool is_staged;
    transfer transfer;
} flow;

enum { OUT, IN };

typedef struct partner {
    int rank;
    flow flows[2];
} partner;

typedef struct exchange {
    exchange_header header;
    lane *own;
    network *net;
    partner *partners; /* by member; this one's own is empty */
    ty_error *outcome;
    uint64_t unfinished;
    bool failed_somewhere; /* as a collective has told all members */
} exchange;

/* Returns the staging memory that it needs. */
static uint64_t read_flow(const exchange *now, wire_reader *reader, flow *out_flow) {
    size_t bytes = wire_get_count(reader, sizeof(wire_piece)) * sizeof(wire_piece);
    out_flow->pieces = (wire_reader){.data = wire_view(reader, bytes), .left = bytes};
    for (wire_reader pieces = out_flow->pieces; pieces.left != 0 && !reader->failed;) {
        wire_piece piece;
        wire_get(&pieces, &piece, sizeof piece);
        ty_error problem = {0};
        (void)object_locate(now->own->device, piece.address, piece.bytes, &problem);
        reader->failed |=
            !is_well(&problem) || piece.bytes > now->header.largest_bytes - out_flow->total;
        out_flow->total += piece.bytes;
    }
    return part_bytes(out_flow->total, 0, now->header.round_bytes);
}

/* ---- A round's memory ---- */

/* Finds the round's bytes in the device's own memory if they are one run of host memory, and else
   in the staging memory. With `copies`, moves them between the two instead. */
static void visit_pieces(exchange *now, flow *along, uint64_t round, bool copies, bool to_device) {
    uint64_t skipped = round * now->header.round_bytes;
    uint64_t done = 0;
    for (wire_reader pieces = along->pieces; pieces.left != 0 && done < along->bytes;) {
        wire_piece piece;
        wire_get(&pieces, &piece, sizeof piece);
        if (skipped >= piece.bytes) {
            skipped -= piece.bytes;
            continue;
        }
        uint64_t bytes = part_bytes(piece.bytes - skipped, 0, along->bytes - done);
        piece.address.offset += skipped;
        ty_address address = object_locate(now->own->device, piece.address, bytes, now->outcome);
        if (!copies) {
            if (now->own->device->host_memory && bytes == along->bytes && is_well(now->outcome)) {
                along->data = ty_address_pointer(address);
                along->is_staged = false;
            }
            return;
        }
        lane_copy(now->own, to_device, along->data + done, address, bytes, now->outcome);
        done += bytes;
        skipped = 0;
    }
}

static void copy_staged(exchange *now, uint64_t round, int direction) {
    for (uint32_t i = 0; i < now->header.member_count; i++) {
        flow *along = &now->partners[i].flows[direction];
        if (along->is_staged) {
            visit_pieces(now, along, round, true, direction == IN);
        }
    }
    lane_sync(now->own, now->outcome);
}

static void gather(exchange *now, uint64_t round) {
    for (uint32_t i = 0; i < 2 * now->header.member_count; i++) {
        flow *along = &now->partners[i / 2].flows[i % 2];
        along->bytes = part_bytes(along->total, round, now->header.round_bytes);
        along->data = now->own->staging + along->staging_offset;
        along->is_staged = true;
        visit_pieces(now, along, round, false, false);
    }
    copy_staged(now, round, OUT);
}

/* ---- Point to point ---- */

static void finish_one(void *argument) {
    ((exchange *)argument)->unfinished--;
}

static bool is_finished(const void *argument) {
    return ((const exchange *)argument)->unfinished == 0;
}

static void await_all(exchange *now) {
    if (!net_await(now->net, is_finished, now, TY_FOREVER)) {
        (void)net_status(now->net, now->outcome);
    }
}

/* With `all_pairs`, a pair that has no data still passes on its outcome. */
static void pass_in_pairs(exchange *now, uint64_t numbered_round, bool all_pairs) {
    const exchange_header *header = &now->header;
    uint64_t count = header->member_count;
    ty_error received = {0};
    for (int direction = IN; direction >= OUT; direction--) {
        for (uint64_t step = 1; step < count; step++) {
            uint64_t other = (header->member + step) % count;
            flow *along = &now->partners[other].flows[direction];
            if (along->bytes == 0 && !all_pairs) {
                continue;
            }
            uint64_t pair =
                direction == OUT ? header->member * count + other : other * count + header->member;
            along->transfer = (transfer){
                .number = header->route + numbered_round * count * count + pair,
                .rank = now->partners[other].rank,
                .data = along->data,
                .bytes = along->bytes,
                .outcome = direction == OUT ? now->outcome : &received,
                .finished = finish_one,
                .user = now,
            };
            now->unfinished++;
            transfer_start(now->net, &along->transfer, direction == OUT);
        }
    }
    await_all(now);
    if (is_well(now->outcome) && !is_well(&received)) {
        *now->outcome = received;
        stream_inherit(now->outcome);
    }
}

/* ---- Collectives ---- */

static void start_maximum(exchange *now, double *values, int count) {
    MPI_Request *request = net_track(now->net, finish_one, now);
    if (request != NULL) {
        now->unfinished++;
        int code = MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_MAX,
                                  now->net->servers, request);
        net_check_call(now->net, code, "exchanging");
    }
}

/* A type places each flow, since MPI's own displacements are too narrow for addresses. */
static void start_all_to_all(exchange *now, int *counts, MPI_Datatype *types) {
    uint32_t members = now->header.member_count;
    char *bases[] = {now->own->staging, now->own->staging + 1};
    for (uint32_t i = 0; i < 2 * members; i++) {
        const flow *along = &now->partners[i % members].flows[i / members];
        MPI_Aint place = (MPI_Aint)((uintptr_t)along->data - (uintptr_t)bases[i / members]);
        counts[i] = along->bytes != 0;
        MPI_Type_create_hindexed_block(1, (int)along->bytes, &place, MPI_BYTE, &types[i]);
        MPI_Type_commit(&types[i]);
    }
    const int *zeros = counts + (size_t)2 * members;
    MPI_Request *request = net_track(now->net, finish_one, now);
    if (request != NULL) {
        now->unfinished++;
        int code = MPI_Ialltoallw(bases[OUT], counts, zeros, types, bases[IN], counts + members,
                                  zeros, types + members, now->net->servers, request);
        net_check_call(now->net, code, "exchanging");
    }
}

/* A member that has failed takes part all the same, and says so beside the data. */
static void pass_collectively(exchange *now) {
    size_t members = now->header.member_count;
    int *counts = calloc(3 * members, sizeof *counts);
    MPI_Datatype *types = calloc(2 * members, sizeof(MPI_Datatype));
    double failed = !is_well(now->outcome);
    if (counts == NULL || types == NULL) {
        net_check_memory(now->net, NULL);
    } else if (!net_has_failed(now->net)) {
        start_all_to_all(now, counts, types);
        start_maximum(now, &failed, 1);
        await_all(now);
        for (size_t i = 0; i < 2 * members && !net_has_failed(now->net); i++) {
            MPI_Type_free(&types[i]);
        }
    }
    now->failed_somewhere |= failed != 0;
    free(counts);
    free(types);
}

/* Every member comes to the same answer. */
static bool prefers_collective(exchange *now) {
    const exchange_header *header = &now->header;
    if (header->turn == 0 || header->collectives != COLLECTIVES_AUTO) {
        return header->turn != 0;
    }
    int size_class = __builtin_clzll(part_bytes(header->largest_bytes, 0, header->round_bytes) | 1);
    uint8_t *faster = &now->own->device->owner->faster[size_class];
    if (*faster == COLLECTIVES_AUTO) {
        double best[] = {INFINITY, INFINITY};
        gather(now, 0);
        for (uint64_t trial = 0; trial < TRIALS; trial++) {
            uint64_t start = ty_now();
            pass_in_pairs(now, exchange_rounds(header) + 1 + trial, true);
            uint64_t middle = ty_now();
            pass_collectively(now);
            best[0] = fmin(best[0], (double)(middle - start));
            best[1] = fmin(best[1], (double)(ty_now() - middle));
        }
        start_maximum(now, best, 2);
        await_all(now);
        if (!now->failed_somewhere) {
            *faster = best[1] < best[0] ? COLLECTIVES_ALWAYS : COLLECTIVES_NEVER;
        }
    }
    return *faster == COLLECTIVES_ALWAYS;
}

/* ---- The whole ---- */

static void run_rounds(exchange *now) {
    served_device *device = now->own->device;
    bool collective = prefers_collective(now);
    uint64_t rounds = exchange_rounds(&now->header);
    for (uint64_t round = 0; round < rounds && !net_has_failed(now->net); round++) {
        gather(now, round);
        if (collective) {
            pass_collectively(now);
        } else {
            pass_in_pairs(now, round, round == 0);
        }
        copy_staged(now, round, IN);
    }
    for (uint32_t i = 0; i < now->header.member_count; i++) {
        device->peer_bytes += now->partners[i].flows[IN].total;
        now->partners[i].flows[IN].bytes = 0;
        now->partners[i].flows[OUT].bytes = 0;
    }
    if (now->failed_somewhere) {
        pass_in_pairs(now, rounds, true);
    }
    device->exchanges++;
    device->collectives += collective;
}

/* MPI matches collectives by their order, and streams run side by side. */
static bool has_turn(const void *argument) {
    const exchange *now = argument;
    return now->header.turn == 0 || now->own->device->owner->turns_taken + 1 == now->header.turn;
}

static uint64_t read_partners(exchange *now, wire_reader *reader) {
    uint64_t staged = 0;
    for (uint32_t i = 0; i < now->header.member_count && !reader->failed; i++) {
        partner *other = &now->partners[i];
        other->rank = work_read_server(now->net, reader);
        for (int direction = OUT; direction <= IN; direction++) {
            other->flows[direction].staging_offset = staged;
            staged += read_flow(now, reader, &other->flows[direction]);
        }
    }
    return staged;
}

void exchange_run(served_stream *stream, net_message *message, ty_error *outcome) {
    wire_reader *reader = &message->reader;
    exchange now = {
        .own = &stream->lane, .net = device_net(stream->lane.device), .outcome = outcome};
    exchange_header *header = &now.header;
    wire_get(reader, header, sizeof *header);
    int servers = 0;
    MPI_Comm_size(now.net->servers, &servers);
    reader->failed |= header->member >= header->member_count ||
                      header->member_count > reader->left || header->round_bytes == 0 ||
                      header->round_bytes > SEGMENT_BYTES ||
                      (header->turn != 0 && header->member_count != (uint32_t)servers);
    now.partners = calloc(reader->failed ? 1 : header->member_count, sizeof *now.partners);
    if (now.partners == NULL) {
        net_check_memory(now.net, NULL);
        return;
    }
    uint64_t staged = read_partners(&now, reader);
    if (net_check_message(now.net, message)) {
        stream_drain(stream, outcome);
        ty_error ignored = {0};
        if (net_check_memory(now.net, lane_stage(now.own, staged + 1, &ignored)) &&
            net_await(now.net, has_turn, &now, TY_FOREVER)) {
            run_rounds(&now);
            now.own->device->owner->turns_taken += header->turn != 0;
            net_notify(now.net);
        }
    }
    free(now.partners);
}
