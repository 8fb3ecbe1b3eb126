/* A HIP runtime with no GPU. It runs the plugin's kernels on the CPU as soon as they are enqueued,
   counts what is alive, notices misuse, and fails where a test tells it to. */
#ifndef TENSORYARD_TESTS_HIP_MOCK_RUNTIME_H
#define TENSORYARD_TESTS_HIP_MOCK_RUNTIME_H

#include "pretend.h"

typedef struct mock_state {
    /* Set by a test. */
    hipError_t init_result;
    int extra_gpus;      /* beside the first */
    int extra_gibibytes; /* of memory, beside the first */
    bool shares_pci_address;
    int fail_in; /* the call with this number fails, counting from 1 */
    hipError_t failure;
    bool is_held;            /* events stay incomplete until they are waited for */
    const char *idle_kernel; /* the emulated name of one that does nothing */
    uint32_t most_blocks;    /* unless it is 0, a larger launch does nothing */
    bool misplaces_sums;     /* as host_misplaces_sums */
    bool refuses_graphs, ignores_updates, refuses_updates;

    /* Read by a test. */
    int alive, misuses;
    int instantiations, updates, graph_launches, peer_copies, peer_grants;
    uint64_t kernels, matrix_kernels, blocks;
    hipError_t last_error;
} mock_state;

extern mock_state mock;

/* For the mock's own files. Every call starts with this, which fails it when its turn has come. */
#define MOCK_CALL()                                                                                \
    if (mock.fail_in > 0 && --mock.fail_in == 0) {                                                 \
        return mock_fail(mock.failure);                                                            \
    }

struct ihipStream_t {
    int device;
    uint64_t enqueued, completed;
};

hipError_t mock_fail(hipError_t result);
hipError_t mock_misuse(const char *what);
void *mock_create(size_t bytes);
hipError_t mock_destroy(void *object);
/* Checks that the stream is the current device's, and counts one piece of work on it. */
hipError_t mock_enqueue(hipStream_t stream);
bool mock_is_complete(hipStream_t stream, uint64_t work);

#endif
