/* The exchange extension, version 1: many copies among peers in one call, which a plugin can turn
   into a collective. Partial sums, the gathering of shards and FFT transposes arrive this way. It
   needs the peer extension, and without it they arrive as that extension's copies. */
#ifndef TENSORYARD_EXCHANGE_H
#define TENSORYARD_EXCHANGE_H

#include <tensoryard/plugin.h>

TY_BEGIN_DECLS

/* Between two different members that are peers. The layout is frozen. */
typedef struct ty_exchange_copy {
    uint32_t source_member;
    uint32_t target_member;
    ty_address source;
    ty_address target;
    uint64_t bytes;
} ty_exchange_copy;

/* No copy's target overlaps another's source or target. Sources may overlap, and a pair of members
   may have any number of copies. */
typedef struct ty_exchange {
    uint32_t struct_size;
    uint32_t member_count;
    uint32_t copy_count;
    uint32_t reserved;
    ty_stream *const *streams; /* one for each member, on different devices, by rising number */
    const ty_exchange_copy *copies;
} ty_exchange;

#define TY_EXTENSION_EXCHANGE "tensoryard.exchange"
typedef struct ty_exchange_extension {
    uint32_t struct_size;
    uint32_t reserved;
    /* Whether these devices, by rising number, take exchanges. A query: it opens nothing. */
    uint32_t (*supports)(ty_plugin *plugin, const uint32_t *devices, uint32_t count);
    /* Adds work to every member's stream, or to none, and fills a ticket for each. It counts as a
       call on every member's device. A copy starts once both its streams have reached the exchange,
       and a ticket is complete once the member's sources are read and its targets written. A
       failure on one of the streams, before the exchange or in it, sticks to all of them. A call
       that fails because of one member says which. */
    ty_status (*exchange)(const ty_exchange *exchange, uint64_t *out_tickets,
                          uint32_t *out_failed_member, ty_error *error);
} ty_exchange_extension;

TY_END_DECLS

#endif
