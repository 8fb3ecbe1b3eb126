/* A process's end of the job: its communicator, its messages, and waiting.

   One lock covers MPI, the network and all that the client or the server keeps. Every function here
   needs it, and every callback has it. MPI makes progress only while it is called, and its own
   waits spin. So one waiting thread polls, the others sleep, and the network's own thread stands in
   when none waits. Naps between polls grow with the silence, so that they stay a small part of a
   wait.

   A failure is final: nothing is sent, delivered or completed after it. */
#ifndef TY_MPI_NETWORK_H
#define TY_MPI_NETWORK_H

#include "link/protocol.h"
#include "link/table.h"
#include "link/wire.h"

#include <mpi.h>
#include <stdatomic.h>
#include <tensoryard/system.h>

enum { TAG_MESSAGE = 1, TAG_DATA = 2 };

typedef struct net_message {
    struct net_message *next;
    int rank; /* that sent it */
    bool arrived;
    uint32_t kind;
    wire_reader reader; /* after the kind */
    uint8_t data[];
} net_message;

/* What each rank says at the roll call. */
typedef struct net_greeting {
    char release[32];
    uint32_t layout; /* differs with the byte order, and with the ABI's structs */
    uint32_t serves;
    uint64_t timeout; /* of silence; 0 for none */
    uint32_t beats;   /* it has a thread that can send heartbeats */
    uint32_t reserved;
    char machine[64];
} net_greeting;

/* A transfer or a collective cannot be left half done. So a job ends in two steps, and servers go
   on answering each other until all have drained. */
typedef enum net_stage { STAGE_RUNNING, STAGE_DRAINING, STAGE_ENDING } net_stage;

typedef struct net_rank {
    net_greeting greeting;
    uint64_t heard;  /* when */
    net_stage stage; /* the last that it has told rank 0 of */
} net_rank;

typedef struct net_completion {
    void (*done)(void *argument);
    void *argument;
} net_completion;

typedef struct network {
    pthread_mutex_t lock;
    atomic_uint contenders;
    pthread_cond_t changed; /* what threads wait for may have come about */
    pthread_cond_t kick;    /* for the network's own thread */
    pthread_cond_t over;    /* the stage has changed, or the network has failed */
    bool polling;           /* a waiting thread does */

    MPI_Comm all;
    MPI_Comm servers; /* MPI_COMM_NULL on other ranks */
    int rank;
    int size;
    net_rank *ranks;
    bool serves;
    /* Takes the message, which `free` releases. */
    void (*deliver)(void *user, net_message *message);
    void *user;

    MPI_Request *requests;
    net_completion *completions;
    int *indices;
    int request_count;
    int request_capacity;
    net_message *arriving; /* oldest first */
    table transfers;       /* see transfer.c */

    /* In nanoseconds. */
    uint64_t spin;
    uint64_t timeout;
    uint64_t active;  /* when a message last came or went */
    uint64_t crowded; /* until when others are taken to need the core */
    uint64_t watched; /* when silent ranks were last looked for */

    net_stage stage; /* as rank 0 has announced it */
    ty_error failure;
} network;

void net_lock(network *net);
void net_unlock(network *net);

static inline bool net_has_failed(const network *net) {
    return net->failure.status != TY_OK;
}

/* The first failure stands. Its status is TY_DEVICE_LOST. */
void net_fail(network *net, const char *format, ...) TY_PRINTF(2, 3);
/* TY_OK, or else that failure. */
ty_status net_status(const network *net, ty_error *error);
/* Each of these fails the network unless all is well, and says whether it is. A rank that cannot
   keep up its side of the protocol would leave the others waiting. */
bool net_check_call(network *net, int code, const char *doing);
bool net_check_memory(network *net, const void *memory);
bool net_check_message(network *net, const net_message *message);

/* Takes the writer's data. Messages to one rank are delivered in order. */
void net_send(network *net, int rank, wire_writer *writer);
/* A message that is nothing but its kind. */
void net_send_bare(network *net, int rank, uint32_t kind);
/* Where to put a request, on whose completion `done` is called. NULL after a failure. */
MPI_Request *net_track(network *net, void (*done)(void *), void *argument);

/* Gives up the lock until `ready` holds. False if the network fails or the deadline comes first. */
bool net_await(network *net, bool (*ready)(const void *), const void *argument, uint64_t deadline);
bool net_await_flag(network *net, const bool *flag);
/* To be called after a change that another thread may be waiting for. */
void net_notify(network *net);
/* To be called by a thread that leaves transfers behind it, and does not wait for them. */
void net_kick(network *net);
/* The loop of the network's own thread, which returns after a failure. */
void net_stand_by(network *net);

#endif
