/* ROCm's HIP runtime, opened at run time.

   The functions listed here, and the structs and constants that they take, are the same in ROCm 5,
   6 and 7. So the plugin runs on each of them, whichever one's header it was built with. */
#ifndef TENSORYARD_HIP_ROCM_H
#define TENSORYARD_HIP_ROCM_H

#include "vendor.h"

#include <hip/hip_runtime_api.h>

#define HIP_FUNCTIONS(X)                                                                           \
    X(hipInit)                                                                                     \
    X(hipRuntimeGetVersion)                                                                        \
    X(hipGetErrorName)                                                                             \
    X(hipGetLastError)                                                                             \
    X(hipGetDeviceCount)                                                                           \
    X(hipGetDevice)                                                                                \
    X(hipSetDevice)                                                                                \
    X(hipDeviceGetName)                                                                            \
    X(hipDeviceGetPCIBusId)                                                                        \
    X(hipDeviceTotalMem)                                                                           \
    X(hipDeviceGetAttribute)                                                                       \
    X(hipDeviceCanAccessPeer)                                                                      \
    X(hipDeviceEnablePeerAccess)                                                                   \
    X(hipMemGetInfo)                                                                               \
    X(hipMalloc)                                                                                   \
    X(hipFree)                                                                                     \
    X(hipMemGetAddressRange)                                                                       \
    X(hipPointerGetAttribute)                                                                      \
    X(hipHostRegister)                                                                             \
    X(hipHostUnregister)                                                                           \
    X(hipMemcpyAsync)                                                                              \
    X(hipMemcpyPeerAsync)                                                                          \
    X(hipStreamCreateWithFlags)                                                                    \
    X(hipStreamDestroy)                                                                            \
    X(hipStreamSynchronize)                                                                        \
    X(hipStreamWaitEvent)                                                                          \
    X(hipEventCreateWithFlags)                                                                     \
    X(hipEventDestroy)                                                                             \
    X(hipEventRecord)                                                                              \
    X(hipEventQuery)                                                                               \
    X(hipEventSynchronize)                                                                         \
    X(hipEventElapsedTime)                                                                         \
    X(hipModuleLoadData)                                                                           \
    X(hipModuleUnload)                                                                             \
    X(hipModuleGetFunction)                                                                        \
    X(hipModuleLaunchKernel)                                                                       \
    X(hipGraphCreate)                                                                              \
    X(hipGraphDestroy)                                                                             \
    X(hipGraphAddKernelNode)                                                                       \
    X(hipGraphInstantiate)                                                                         \
    X(hipGraphExecKernelNodeSetParams)                                                             \
    X(hipGraphLaunch)                                                                              \
    X(hipGraphExecDestroy)

typedef struct hip_runtime {
    void *library;
#define HIP_POINTER(name) __typeof__(name) *(name);
    HIP_FUNCTIONS(HIP_POINTER)
#undef HIP_POINTER
    /* The one call whose struct differs between versions, with the place of the target in it. */
    hipError_t (*get_properties)(void *properties, int ordinal);
    size_t target_offset;
} hip_runtime;

typedef struct hip_target_name {
    char text[32]; /* such as "gfx90a" */
} hip_target_name;

/* An empty `path` finds the library. Returns TY_NOT_FOUND, with the reason, if none is usable. */
ty_status hip_runtime_open(hip_runtime *runtime, const char *path, ty_error *error);
void hip_runtime_close(hip_runtime *runtime);
ty_status hip_read_target(const hip_runtime *runtime, int ordinal, hip_target_name *out_name,
                          ty_error *error);
/* TY_OK for success, or else the status for a result, with `action` in the message. It clears the
   thread's last error, which the program's own HIP code would otherwise find. */
ty_status hip_check(const hip_runtime *runtime, hipError_t result, const char *action,
                    ty_error *error);

/* Calls a function of the runtime, and yields a status. `error` may be NULL. */
#define HIP_CALL(runtime, error, function, ...)                                                    \
    hip_check((runtime), (runtime)->function(__VA_ARGS__), #function, (error))

static inline const hip_runtime *hip_runtime_of(const ty_device *device) {
    return device->plugin->driver;
}

#define DEVICE_CALL(device, error, function, ...)                                                  \
    HIP_CALL(hip_runtime_of(device), error, function, __VA_ARGS__)

#endif
