/* Runs a kernel on the CPU, one block at a time. A thread runs until it must wait for others. */
#ifndef TENSORYARD_TESTS_HIP_HOST_THREADS_H
#define TENSORYARD_TESTS_HIP_HOST_THREADS_H

#include <stdbool.h>
#include <tensoryard/types.h>

TY_BEGIN_DECLS

enum { HOST_SHARED_BYTES = 64 << 10, HOST_MOST_THREADS = 1024 };

typedef void (*host_kernel)(const void *first, const void *second);

typedef struct host_thread_place {
    const void *parameters;
    uint32_t lanes, block, thread;
} host_thread_place;

extern host_thread_place host_place;
/* Makes the matrix instructions give their sums in another layout than the kernels expect. */
extern bool host_misplaces_sums;
extern unsigned char shared_memory[HOST_SHARED_BYTES];

/* `parameters` is an amd_parameters. False if threads wait for each other for ever, or read a lane
   of another team. One call at a time. */
bool host_run_kernel(host_kernel kernel, const void *parameters, uint32_t lanes, uint32_t blocks,
                     uint32_t threads);

/* For kernels. A team is 32 neighbouring threads. */
void host_meet_block(void);
void host_meet_team(void);
uint32_t host_wave_read(uint32_t value, uint32_t lane);

TY_END_DECLS

#endif
