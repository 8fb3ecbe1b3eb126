/* A stand-in for libcuda.so.1. It keeps memory on the host, counts what is alive, records launches
   and runs no kernel. A test links it, so that the plugin finds it already loaded. */
#ifndef TENSORYARD_TESTS_MOCK_DRIVER_H
#define TENSORYARD_TESTS_MOCK_DRIVER_H

#include <stdbool.h>
#include <stdint.h>
#include <tensoryard/types.h>

enum { MOCK_PARAMETER_BYTES = 2560, MOCK_LAUNCHES = 64 };

typedef struct mock_launch {
    char kernel[40];
    unsigned blocks, cluster;
    bool in_graph;
    uint64_t parameters[MOCK_PARAMETER_BYTES / 8]; /* as the kernel would get them, end to end */
} mock_launch;

typedef struct mock_state {
    /* Settings. The first two start from MOCK_CUDA_ARCHITECTURE and MOCK_CUDA_ASSEMBLER. */
    int architecture;
    const char *assembler; /* a command that must accept each module, given -arch and a file */
    int init_result;
    int version;
    long fail_in;         /* the call, of those that can fail, that does; 0 for none */
    bool is_stalled;      /* no event completes */
    bool refuses_updates; /* of an instantiated graph */
    float (*duration)(const mock_launch *launch); /* in milliseconds; NULL for none */

    /* What it saw. */
    _Atomic long alive;   /* contexts, memory, streams, events, modules, graphs and pinned ranges */
    long contexts;        /* ever made or retained */
    _Atomic long depth;   /* of the context stack */
    _Atomic long misuses; /* calls that the real driver would refuse */
    long blocking_calls;  /* in which the host waits for the GPU */
    /* The stream of the last wait, and where its event was recorded. */
    void *waiting_stream, *awaited_stream;
    long launch_count;
    float clock;                         /* the sum of their durations */
    mock_launch launches[MOCK_LAUNCHES]; /* a ring */
} mock_state;

TY_EXPORT mock_state *mock_driver_state(void);

#endif
