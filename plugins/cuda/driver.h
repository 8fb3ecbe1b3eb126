/* The CUDA driver, opened at run time. */
#ifndef TENSORYARD_CUDA_DRIVER_H
#define TENSORYARD_CUDA_DRIVER_H

#include "vendor.h"

#include <cuda.h>

/* cuda.h turns most of these names into their versioned symbols, here and wherever they are used.
 */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuGetErrorString)                                                                            \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetUuid)                                                                             \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuCtxDestroy)                                                                                \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxEnablePeerAccess)                                                                       \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuPointerGetAttributes)                                                                      \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyPeerAsync)                                                                           \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)                                                                           \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)                                                                                \
    X(cuEventSynchronize)                                                                          \
    X(cuModuleLoadDataEx)                                                                          \
    X(cuModuleUnload)                                                                              \
    X(cuModuleGetFunction)                                                                         \
    X(cuFuncSetAttribute)                                                                          \
    X(cuLaunchKernelEx)                                                                            \
    X(cuGraphCreate)                                                                               \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphAddKernelNode)                                                                        \
    X(cuGraphKernelNodeSetAttribute)                                                               \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphExecKernelNodeSetParams)                                                              \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphExecDestroy)                                                                          \
    X(cuTensorMapEncodeTiled)                                                                      \
    X(cuTensorMapEncodeIm2col)

typedef struct cuda_nvml cuda_nvml;

typedef struct cuda_driver {
    void *library;
#define CUDA_POINTER(name) __typeof__(name) *(name);
    CUDA_FUNCTIONS(CUDA_POINTER)
#undef CUDA_POINTER
    /* The headers of CUDA 12 and 13 give these names different symbols, so a version is named. */
    CUresult (*create_context)(CUcontext *out_context, unsigned flags, CUdevice device);
    CUresult (*time_between)(float *out_milliseconds, CUevent begin, CUevent end);
    CUresult (*add_edges)(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                          const CUgraphEdgeData *edges, size_t count);
    bool overlaps_kernels, uses_libraries; /* options */
    CUcontext *primary_contexts;           /* for each GPU; NULL until it is first opened */
    pthread_mutex_t lock;                  /* guards `nvml` */
    cuda_nvml *nvml;
} cuda_driver;

static inline const cuda_driver *cuda_driver_of(const ty_device *device) {
    return device->plugin->driver;
}

/* Returns TY_NOT_FOUND, with the reason, if there is no usable driver. */
ty_status cuda_driver_open(cuda_driver *driver, ty_error *error);
void cuda_driver_close(cuda_driver *driver);
/* TY_OK for success, or else the status for a result, with `action` in the message. */
ty_status cuda_check(const cuda_driver *driver, CUresult result, const char *action,
                     ty_error *error);

/* Calls a driver function, and yields a status. */
#define CUDA_CALL(driver, error, function, ...)                                                    \
    cuda_check((driver), (driver)->function(__VA_ARGS__), #function, (error))
/* The same, with a device's driver. */
#define CUDA_ON(device, error, function, ...)                                                      \
    cuda_check(cuda_driver_of(device), cuda_driver_of(device)->function(__VA_ARGS__), #function,   \
               (error))

#endif
