/* A thread that handles messages in order, so that the network never waits for a device. Like the
   handler, these functions have the network's lock. */
#ifndef TY_MPI_WORKER_H
#define TY_MPI_WORKER_H

#include "link/network.h"

/* The thread starts with the first message. Set `handle` and `owner`, and zero the rest. */
typedef struct worker {
    void (*handle)(void *owner, net_message *message); /* borrows the message */
    void *owner;

    network *net;
    net_message *first;
    net_message *last;
    bool started;
    bool stopping;
    pthread_t thread;
    pthread_cond_t wake;
} worker;

/* Takes the message. After the network has failed, messages are dropped. */
void worker_post(worker *self, network *net, net_message *message);
/* Gives up the lock until all its messages are handled. It can be given more afterwards. */
void worker_stop(worker *self);

/* Fails the network if there is no thread to be had. */
bool worker_start_thread(network *net, pthread_t *out_thread, void *(*function)(void *),
                         void *argument);

#endif
