/* The messages between ranks. Each starts with its kind.

   Rank 0 numbers every buffer, stream, executable, call and transfer from one counter, so it never
   waits to learn a name. An address is a buffer's number and an offset. A `route` is the number of
   the first of a range of transfers, one for each segment of the data. */
#ifndef TY_MPI_PROTOCOL_H
#define TY_MPI_PROTOCOL_H

#include <tensoryard/plugin.h>

/* Data moves in segments, which bounds staging memory and keeps MPI's counts within an int. */
enum { SEGMENT_BYTES = 4 << 20 };

static inline uint64_t segment_count(uint64_t bytes) {
    return bytes == 0 ? 1 : (bytes - 1) / SEGMENT_BYTES + 1;
}

/* How much of `bytes` lies in the index-th of its parts of `size`. */
static inline uint64_t part_bytes(uint64_t bytes, uint64_t index, uint64_t size) {
    uint64_t left = bytes > index * size ? bytes - index * size : 0;
    return left < size ? left : size;
}

enum {
    /* The network's own. */
    MESSAGE_PING = 1,
    MESSAGE_PONG,
    MESSAGE_READY,   /* transfer, whether it is refused */
    MESSAGE_HEAD,    /* transfer, outcome, bytes, and the data if it is small */
    MESSAGE_DRAIN,   /* rank 0 is ending: drop the work that is queued, and take no more */
    MESSAGE_DRAINED, /* the answer, once no other rank waits for that work */
    MESSAGE_END,     /* all servers have drained; rank 0's last message */
    MESSAGE_ENDED,   /* the answer */
    MESSAGE_ABANDON, /* why the job cannot go on */

    /* To rank 0: the call's number, an outcome, and if that is TY_OK what follows "->" below. */
    MESSAGE_REPLY,

    /* Calls to a server, after the call's number. Nothing answers call 0. */
    CALL_LIST,     /* -> a list of wire_device, then a wire_link for each pair of them */
    CALL_CLOCK,    /* -> the time */
    CALL_MEASURE,  /* a transfer of one segment -> */
    CALL_SUPPORTS, /* a node -> a ty_support for each device */

    /* Calls to a device, after the call's number and the device's. */
    CALL_AVAILABLE, /* -> bytes */
    CALL_OPEN,
    CALL_CLOSE,
    CALL_ALLOCATE,      /* buffer, bytes */
    CALL_STREAM_CREATE, /* stream */
    /* Executable, the retired one, a route, the sizes of the private constants that follow it, a
       partition, its fixed addresses -> outcome, rejected nodes. */
    CALL_PREPARE,
    CALL_RELEASE,  /* buffer, stream or executable */
    CALL_PACK,     /* a weight, a route for its source, a route for the result */
    CALL_COUNTERS, /* -> a list of ty_counter */
    CALL_TIMING,   /* stream, whether to keep times */
    CALL_TIMES,    /* stream, ticket -> begin, end */

    /* Stream, ticket, rank, transfer: an empty transfer that tells the rank how the ticket ended.
     */
    MESSAGE_WATCH,
    /* From another server: device, address, bytes, route. */
    MESSAGE_PULL,

    /* Work for a stream, after its number. From WORK_SUBMIT on, each takes a ticket. */
    WORK_FOLLOW,   /* another stream of this server, ticket */
    WORK_AWAIT,    /* rank, the transfer of a watch */
    WORK_SUBMIT,   /* executable, scalars, the addresses that are not fixed */
    WORK_UPLOAD,   /* address, bytes, route */
    WORK_DOWNLOAD, /* address, bytes, route */
    WORK_PACK,     /* a weight, address, route */
    WORK_FETCH,    /* address, bytes, route; the source's rank, device and address */
    WORK_EXCHANGE  /* an exchange_header; for each member its rank and pieces to send and receive */
};

typedef struct wire_device {
    ty_device_description description; /* whose id is the device's whole name there */
    uint32_t sends_to_peers;
    uint32_t reserved;
} wire_device;

/* A bandwidth of 0 where the devices' own plugin cannot copy from one to the other. */
typedef struct wire_link {
    double bandwidth;
    double latency;
} wire_link;

typedef struct wire_address {
    uint64_t buffer;
    uint64_t offset;
} wire_address;

typedef struct wire_piece {
    wire_address address;
    uint64_t bytes;
} wire_piece;

/* Choices of plugin.mpi.collectives. */
enum { COLLECTIVES_AUTO, COLLECTIVES_ALWAYS, COLLECTIVES_NEVER };

/* Beside its own rounds, an exchange may use this many for trials and for passing on a failure. */
enum { SPARE_ROUNDS = 8 };

/* What one member sends another is its pieces end to end. Each round moves the next `round_bytes`
   of that between every pair. */
typedef struct exchange_header {
    uint32_t member;
    uint32_t member_count;
    uint64_t route; /* of (rounds + SPARE_ROUNDS) x members x members transfers */
    uint64_t round_bytes;
    uint64_t largest_bytes; /* between any pair */
    /* Counts, from 1, the exchanges that can be collectives: those with one member on each server,
       in the order of their ranks. 0 for the others. */
    uint64_t turn;
    uint64_t collectives;
} exchange_header;

static inline uint64_t exchange_rounds(const exchange_header *header) {
    return header->largest_bytes == 0 ? 1 : (header->largest_bytes - 1) / header->round_bytes + 1;
}

#endif
