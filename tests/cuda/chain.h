/* Partitions for the fixture's executable. */
#ifndef TENSORYARD_TESTS_CUDA_CHAIN_H
#define TENSORYARD_TESTS_CUDA_CHAIN_H

#include "fixture.h"

enum { ELEMENTS = 1024, BYTES = ELEMENTS * 4, NODES = 4, COLUMNS = 512, DEPTH = 3072 };

/* Nodes that lead from the input to the output. Zeros are NODES copies of ELEMENTS. */
typedef struct chain {
    ty_op op;
    uint32_t nodes;
    int64_t rows;
    bool is_dynamic; /* the rows are scalar 0 */
    int fixed;       /* the buffer of the tensors in between */
} chain;

/* Replaces the fixture's executable, which is offered as retired. */
ty_status prepare_chain(fixture *own, chain shape);
/* Runs it on one of the fixture's buffers, and waits. */
ty_status submit(fixture *own, int input, uint64_t offset, int64_t extent);
/* The last launch is 1 back. */
const mock_launch *launch_back(const fixture *own, long count);

#endif
