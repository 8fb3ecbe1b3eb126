/* What the mock runtime and the forwarder share: the AMD GPU that they pretend to be, and the real
   code object's account of each kernel. */
#ifndef TENSORYARD_TESTS_HIP_PRETEND_H
#define TENSORYARD_TESTS_HIP_PRETEND_H

#include <hip/hip_runtime_api.h>
#include <stdbool.h>

enum { PRETEND_SHARED_BYTES = 64 << 10 };

typedef struct pretend_kernel {
    char emulated_name[64]; /* of the same kernel for another machine */
    uint32_t shared_bytes, private_bytes, parameter_bytes;
    uint32_t lanes;
} pretend_kernel;

/* The value of PRETEND_TARGET, or gfx90a. */
const char *pretend_target(void);
/* Whether this is a sound code object for that target, in a version that ROCm 5 loads. */
bool pretend_accepts(const void *image);
/* False if the code object has no such kernel. */
bool pretend_find_kernel(const void *image, const char *name, pretend_kernel *out_kernel);
/* Whether AMD's hardware could start this launch. */
bool pretend_can_launch(const pretend_kernel *kernel, const hipKernelNodeParams *launch);

#endif
