/* Moving one segment of host memory between two ranks, with the sender's outcome.

   Both ends know the transfer's number and size, and start in either order. A small transfer goes
   at once. A large one goes when the receiver says that it is ready, so MPI holds only requests
   that can make progress, and no copy is kept anywhere. An empty transfer is a signal. */
#ifndef TY_MPI_TRANSFER_H
#define TY_MPI_TRANSFER_H

#include "link/network.h"

typedef struct transfer {
    uint64_t number;
    int rank;
    void *data; /* a receiver with none refuses the transfer */
    uint64_t bytes;
    /* Borrowed. A sender whose outcome is a failure sends that in place of the data. A receiver's
       takes that failure, unless it has one. */
    ty_error *outcome;
    void (*finished)(void *user); /* optional; may be called before the start returns */
    void *user;

    bool done;
    network *net;
} transfer;

/* The transfer is borrowed until it is done, or the network fails. */
void transfer_start(network *net, transfer *self, bool sends);
/* Sends an empty transfer. */
void transfer_signal(network *net, int rank, uint64_t number, const ty_error *outcome);

/* The transfers of data of any size, one for each segment. */
typedef struct route {
    int rank;
    uint64_t first;
} route;

/* Moves all the segments, and returns when they are done or the network has failed. After a failure
   in `outcome`, `data` is not used. */
void transfer_all(network *net, route way, bool sends, void *data, uint64_t bytes,
                  ty_error *outcome);

/* Takes a MESSAGE_READY or a MESSAGE_HEAD. */
void transfer_deliver(network *net, net_message *message);

#endif
