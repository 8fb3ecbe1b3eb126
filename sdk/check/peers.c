/* The contracts of the extensions that join two devices. */
#include "rig.h"

#include <tensoryard/exchange.h>

enum { BYTES = 1 << 18, HALF = BYTES / 2 };

/* Uploads to the peer, and after a wait copies from there to the device under test. */
static void copy_from_peer(subject *tested, subject *peer, const void *table, finding *found) {
    const ty_peer_extension *extension = table;
    rig source;
    rig target = {.tested = tested, .found = found};
    if (rig_open(&source, peer, found, REQUIRE_EXTENSIONS, 1, BYTES) &&
        rig_open(&target, tested, found, REQUIRE_EXTENSIONS, 1, BYTES) &&
        rig_copy(&source, 0, TY_COPY_TO_DEVICE, 0, 0, BYTES) &&
        rig_call(
            &target, "stream_wait for a peer",
            tested->api->stream_wait(target.streams[0], source.streams[0], 1, &target.error))) {
        rig_call(&target, "a peer copy",
                 extension->copy(target.streams[0], &(ty_address){target.buffer, 5}, peer->device,
                                 &(ty_address){source.buffer, 3}, BYTES - 5, &target.tickets[0],
                                 &target.error));
    }
    rig_copy(&target, 0, TY_COPY_TO_HOST, 0, 5, BYTES - 5);
    rig_sync(&target, 0);
    rig_sync(&source, 0);
    rig_expect(&target, 0, 3, BYTES - 5, "a peer copy");
    rig_close(&target);
    rig_close(&source);
}

/* Each device sends the first half of its buffer to the other's second, with no wait between the
   uploads and the exchange. */
static void exchange_with_peer(subject *tested, subject *peer, const void *table, finding *found) {
    const ty_exchange_extension *extension = table;
    subject *subjects[] = {peer->index == 0 ? peer : tested, peer->index == 0 ? tested : peer};
    rig members[2] = {{.tested = subjects[0], .found = found},
                      {.tested = subjects[1], .found = found}};
    for (size_t i = 0; i < 2 && rig_good(&members[i]); i++) {
        rig_open(&members[i], subjects[i], found, REQUIRE_EXTENSIONS, 1, BYTES);
        rig_copy(&members[i], 0, TY_COPY_TO_DEVICE, i * BYTES, 0, HALF);
    }
    ty_stream *streams[] = {members[0].streams[0], members[1].streams[0]};
    const ty_exchange_copy copies[] = {
        {0, 1, {members[0].buffer, 3}, {members[1].buffer, HALF + 3}, 1000},
        {1, 0, {members[1].buffer, 3}, {members[0].buffer, HALF + 3}, HALF - 3},
        {0, 1, {members[0].buffer, 1003}, {members[1].buffer, HALF + 1003}, HALF - 1003}};
    ty_exchange exchange = {sizeof exchange, 2, TY_COUNT(copies), 0, streams, copies};
    uint64_t tickets[2] = {0};
    uint32_t failed = 0;
    if (rig_good(&members[0]) &&
        rig_call(&members[0], "an exchange",
                 extension->exchange(&exchange, tickets, &failed, &members[0].error)) &&
        (tickets[0] != ++members[0].tickets[0] || tickets[1] != ++members[1].tickets[0])) {
        finding_fail(found, REQUIRE_STREAMS, "an exchange must give each stream its next ticket");
    }
    for (size_t i = 0; i < 2; i++) {
        rig_copy(&members[i], 0, TY_COPY_TO_HOST, 0, HALF + 3, HALF - 3);
        rig_sync(&members[i], 0);
        rig_expect(&members[i], 0, (1 - i) * BYTES + 3, HALF - 3, "an exchange");
    }
    rig_close(&members[0]);
    rig_close(&members[1]);
}

/* The peer is the first other device. */
static bool with_peer(subject *tested, const void *table,
                      void (*use)(subject *, subject *, const void *, finding *), finding *found) {
    const ty_hosted *hosted = tested->hosted;
    subject peer = {.hosted = hosted, .api = tested->api, .index = tested->index == 0};
    ty_error error = {0};
    if (!finding_call(found, REQUIRE_ACCEPTING, "open",
                      hosted->api.open(hosted->plugin, peer.index, &peer.device, &error), &error)) {
        return false;
    }
    use(tested, &peer, table, found);
    tested->spoiled |= peer.spoiled;
    if (!tested->spoiled) {
        tested->api->close(peer.device);
    }
    return found->verdict == NOT_RUN;
}

static bool has_peer(const subject *tested, ty_peer_extension *out_extension) {
    const ty_hosted *hosted = tested->hosted;
    return ty_hosted_extension(hosted, TY_EXTENSION_PEER, out_extension, sizeof *out_extension) &&
           hosted->device_count >= 2 &&
           out_extension->bandwidth(hosted->plugin, tested->index == 0, tested->index) != 0;
}

bool check_peers(subject *tested, finding *found) {
    ty_peer_extension extension;
    return has_peer(tested, &extension) ? with_peer(tested, &extension, copy_from_peer, found)
                                        : finding_unsupported(found, "the device has no peer");
}

bool check_exchange(subject *tested, finding *found) {
    ty_peer_extension peers;
    ty_exchange_extension extension;
    const uint32_t devices[] = {0, tested->index != 0 ? tested->index : 1};
    if (!has_peer(tested, &peers) ||
        !ty_hosted_extension(tested->hosted, TY_EXTENSION_EXCHANGE, &extension, sizeof extension) ||
        !extension.supports(tested->hosted->plugin, devices, 2)) {
        return finding_unsupported(found, "the device has no peer that it exchanges with");
    }
    return with_peer(tested, &extension, exchange_with_peer, found);
}
