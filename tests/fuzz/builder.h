/* Builder calls that are spelt by a fuzzer's bytes. */
#ifndef TY_TESTS_FUZZ_BUILDER_H
#define TY_TESTS_FUZZ_BUILDER_H

#include "fuzz.h"

#include <tensoryard/kit.h>

enum { CALL_BYTES = 16, MOST_CALLS = 24, SCALAR_BOUND = 3, MOST_STORED = 1 << 12 };

/* Data are small integers, so that many ops give the same result on every device. */
typedef struct known_value {
    ty_value value;
    double bound; /* on its magnitude; infinite if devices may differ on it */
} known_value;

typedef struct scene {
    ty_model *model;
    ty_graph *graph;
    ty_value scalar;
    known_value values[MOST_CALLS + 1];
    uint32_t count;
} scene;

/* Starts a model with one input, one run-time scalar and one state. */
void scene_begin(scene *made);
/* Makes the call that CALL_BYTES bytes spell. False if the graph refuses it. */
bool scene_call(scene *made, const uint8_t *bytes);
/* Writes integers from 0 to 2. */
void scene_fill(ty_dtype dtype, void *data, uint64_t bytes);

#endif
