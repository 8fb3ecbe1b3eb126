/* The calls that differ between versions of ROCm, for the major version ROCM. The structs are laid
   out as far as the target's name, and everything else in them is filled with rubbish. */
#include "pretend.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>

#undef hipGetDeviceProperties

typedef struct properties_5 {
    char name[256];
    size_t total_memory, shared_per_block;
    int registers, wave, threads, threads_by_axis[3], grid[3], clock, memory_clock, bus_width;
    size_t constant_memory;
    int major, minor, processors, cache, threads_per_processor, compute_mode, instruction_clock;
    unsigned features;
    int concurrent_kernels, pci[3];
    size_t shared_per_processor;
    int is_multi_gpu_board, can_map_host, architecture;
    char target[256];
    char rest[140];
} properties_5;

typedef struct properties_6 {
    char name[256], uuid[16], luid[8];
    unsigned luid_mask;
    size_t total_memory;
    char as_in_cuda[484];
    int reserved[63], hip_reserved[32];
    char target[256];
    char rest[56];
} properties_6;

#if HIP_VERSION_MAJOR < 6
typedef properties_5 header_properties;
#else
typedef properties_6 header_properties;
#endif
_Static_assert(sizeof(header_properties) == sizeof(hipDeviceProp_t) &&
                   offsetof(header_properties, target) == offsetof(hipDeviceProp_t, gcnArchName),
               "the installed header agrees");

#define FILL(type, memory)                                                                         \
    memset(memory, 'x', sizeof(type));                                                             \
    snprintf(((type *)(memory))->target, 256, "%s:sramecc+:xnack-", pretend_target())

hipError_t hipRuntimeGetVersion(int *runtimeVersion) {
    *runtimeVersion = ROCM * 10000000 + 100000 + 12345;
    return hipSuccess;
}

/* Later versions keep this for old programs. Here it fails in them, to show which is used. */
hipError_t hipGetDeviceProperties(hipDeviceProp_t *prop, int deviceId) {
    (void)deviceId;
    FILL(properties_5, (void *)prop);
    return ROCM < 6 ? hipSuccess : hipErrorNotSupported;
}

#if ROCM >= 6
hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_t *prop, int deviceId) {
    (void)deviceId;
    FILL(properties_6, (void *)prop);
    return hipSuccess;
}
#endif
