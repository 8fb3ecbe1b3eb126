/* A HIP runtime that forwards to the CUDA driver, so that the plugin's host code and kernel sources
   can run on an NVIDIA GPU. It takes the AMD code object, and loads in its place forwarded.cubin
   from its own folder: the same kernels, compiled for machines/nvidia.cuh. HIP numbers its results
   and flags as CUDA does. */
#include "pretend.h"

#include <cuda.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct ihipModuleSymbol_t {
    hipFunction_t next;
    CUfunction handle;
    pretend_kernel kernel;
};

struct ihipModule_t {
    CUmodule handle;
    const void *image;
    hipFunction_t functions;
};

static _Atomic(CUcontext) context;
static char kernels_path[PATH_MAX];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A context is slow to make, so it waits for the first call that needs one. */
static void enter_context(void) {
    CUcontext primary = NULL;
    if (context == NULL && cuDevicePrimaryCtxRetain(&primary, 0) == CUDA_SUCCESS) {
        context = primary;
    }
    cuCtxSetCurrent(context);
}

#define FORWARD(call) (enter_context(), (hipError_t)(call))
#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))

hipError_t hipInit(unsigned flags) {
    Dl_info own;
    dladdr(kernels_path, &own);
    snprintf(kernels_path, sizeof kernels_path, "%.*sforwarded.cubin",
             (int)(basename(own.dli_fname) - own.dli_fname), own.dli_fname);
    if (cuInit(flags) != CUDA_SUCCESS) {
        return hipErrorNoDevice;
    }
    if (access(kernels_path, R_OK) != 0) {
        fprintf(stderr, "There is no %s: build hip-forwarded-kernels.\n", kernels_path);
        return hipErrorNoDevice;
    }
    return hipSuccess;
}

const char *hipGetErrorName(hipError_t hip_error) {
    const char *name = NULL;
    cuGetErrorName((CUresult)hip_error, &name);
    return name;
}

hipError_t hipGetLastError(void) {
    return hipSuccess;
}

/* ---- The one device ---- */

hipError_t hipGetDeviceCount(int *count) {
    *count = 1;
    return hipSuccess;
}

hipError_t hipGetDevice(int *deviceId) {
    *deviceId = 0;
    return hipSuccess;
}

hipError_t hipSetDevice(int deviceId) {
    return deviceId == 0 ? hipSuccess : hipErrorInvalidDevice;
}

hipError_t hipDeviceGetName(char *name, int len, hipDevice_t device) {
    return (hipError_t)cuDeviceGetName(name, len, device);
}

hipError_t hipDeviceGetPCIBusId(char *pciBusId, int len, int device) {
    return (hipError_t)cuDeviceGetPCIBusId(pciBusId, len, device);
}

hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device) {
    return (hipError_t)cuDeviceTotalMem(bytes, device);
}

hipError_t hipDeviceGetAttribute(int *pi, hipDeviceAttribute_t attr, int deviceId) {
    static const int pairs[][2] = {
        {hipDeviceAttributeMultiprocessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {hipDeviceAttributeClockRate, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
        {hipDeviceAttributeMemoryClockRate, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
        {hipDeviceAttributeMemoryBusWidth, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
        {hipDeviceAttributeIntegrated, CU_DEVICE_ATTRIBUTE_INTEGRATED},
    };
    for (size_t index = 0; index < sizeof pairs / sizeof pairs[0]; index++) {
        if (pairs[index][0] == (int)attr) {
            return (hipError_t)cuDeviceGetAttribute(pi, pairs[index][1], deviceId);
        }
    }
    *pi = PRETEND_SHARED_BYTES;
    return attr == hipDeviceAttributeMaxSharedMemoryPerBlock ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipDeviceCanAccessPeer(int *canAccessPeer, int deviceId, int peerDeviceId) {
    return (hipError_t)cuDeviceCanAccessPeer(canAccessPeer, deviceId, peerDeviceId);
}

hipError_t hipDeviceEnablePeerAccess(int peerDeviceId, unsigned flags) {
    (void)peerDeviceId;
    (void)flags;
    return hipErrorInvalidDevice;
}

/* ---- Memory ---- */

hipError_t hipMemGetInfo(size_t *free, size_t *total) {
    return context != NULL ? FORWARD(cuMemGetInfo(free, total)) : hipErrorInvalidContext;
}

hipError_t hipMalloc(void **ptr, size_t size) {
    return FORWARD(cuMemAlloc((CUdeviceptr *)ptr, size));
}

hipError_t hipFree(void *ptr) {
    return FORWARD(cuMemFree(ADDRESS(ptr)));
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t *pbase, size_t *psize, hipDeviceptr_t dptr) {
    return FORWARD(cuMemGetAddressRange((CUdeviceptr *)pbase, psize, ADDRESS(dptr)));
}

hipError_t hipPointerGetAttribute(void *data, hipPointer_attribute attribute, hipDeviceptr_t ptr) {
    return FORWARD(cuPointerGetAttribute(data, (CUpointer_attribute)attribute, ADDRESS(ptr)));
}

hipError_t hipHostRegister(void *hostPtr, size_t sizeBytes, unsigned flags) {
    return FORWARD(cuMemHostRegister(hostPtr, sizeBytes, flags));
}

hipError_t hipHostUnregister(void *hostPtr) {
    return FORWARD(cuMemHostUnregister(hostPtr));
}

hipError_t hipMemcpyAsync(void *dst, const void *src, size_t sizeBytes, hipMemcpyKind kind,
                          hipStream_t stream) {
    return FORWARD(kind == hipMemcpyHostToDevice
                       ? cuMemcpyHtoDAsync(ADDRESS(dst), src, sizeBytes, (CUstream)stream)
                       : cuMemcpyDtoHAsync(dst, ADDRESS(src), sizeBytes, (CUstream)stream));
}

hipError_t hipMemcpyPeerAsync(void *dst, int dstDeviceId, const void *src, int srcDevice,
                              size_t sizeBytes, hipStream_t stream) {
    return dstDeviceId != 0 || srcDevice != 0
               ? hipErrorInvalidDevice
               : FORWARD(
                     cuMemcpyDtoDAsync(ADDRESS(dst), ADDRESS(src), sizeBytes, (CUstream)stream));
}

/* ---- Streams and events ---- */

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    return FORWARD(cuStreamCreate((CUstream *)stream, flags));
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    return FORWARD(cuStreamDestroy((CUstream)stream));
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    return FORWARD(cuStreamSynchronize((CUstream)stream));
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    return FORWARD(cuStreamWaitEvent((CUstream)stream, (CUevent)event, flags));
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    return FORWARD(cuEventCreate((CUevent *)event, flags));
}

hipError_t hipEventDestroy(hipEvent_t event) {
    return FORWARD(cuEventDestroy((CUevent)event));
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    return FORWARD(cuEventRecord((CUevent)event, (CUstream)stream));
}

hipError_t hipEventQuery(hipEvent_t event) {
    return FORWARD(cuEventQuery((CUevent)event));
}

hipError_t hipEventSynchronize(hipEvent_t event) {
    return FORWARD(cuEventSynchronize((CUevent)event));
}

hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop) {
    return FORWARD(cuEventElapsedTime(ms, (CUevent)start, (CUevent)stop));
}

/* ---- Kernels ---- */

/* The emulated waves have the size that the AMD kernels were compiled for. */
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    pretend_kernel kernel;
    if (!pretend_accepts(image) || !pretend_find_kernel(image, "elementwise", &kernel)) {
        return hipErrorNoBinaryForGpu;
    }
    CUmodule handle = NULL;
    CUdeviceptr lanes = 0;
    hipError_t result = FORWARD(cuModuleLoad(&handle, kernels_path));
    if (result != hipSuccess) {
        return result;
    }
    cuModuleGetGlobal(&lanes, NULL, handle, "emulated_lanes");
    *module = malloc(sizeof **module);
    **module = (struct ihipModule_t){handle, image, NULL};
    result = FORWARD(cuMemcpyHtoD(lanes, &kernel.lanes, sizeof kernel.lanes));
    return result != hipSuccess ? result : FORWARD(cuStreamSynchronize(NULL));
}

hipError_t hipModuleUnload(hipModule_t module) {
    hipError_t result = FORWARD(cuModuleUnload(module->handle));
    for (hipFunction_t next = NULL; module->functions != NULL; module->functions = next) {
        next = module->functions->next;
        free(module->functions);
    }
    free(module);
    return result;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *kname) {
    struct ihipModuleSymbol_t found = {0};
    if (!pretend_find_kernel(module->image, kname, &found.kernel) ||
        FORWARD(cuModuleGetFunction(&found.handle, module->handle, found.kernel.emulated_name)) !=
            hipSuccess) {
        return hipErrorNotFound;
    }
    *function = malloc(sizeof found);
    pthread_mutex_lock(&lock);
    found.next = module->functions;
    **function = found;
    module->functions = *function;
    pthread_mutex_unlock(&lock);
    return FORWARD(cuFuncSetAttribute(found.handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      PRETEND_SHARED_BYTES - (int)found.kernel.shared_bytes));
}

/* A launch that AMD's hardware could not start gets no function, which CUDA refuses. */
static CUDA_KERNEL_NODE_PARAMS translate(const hipKernelNodeParams *launch) {
    hipFunction_t function = launch->func;
    return (CUDA_KERNEL_NODE_PARAMS){
        .func = pretend_can_launch(&function->kernel, launch) ? function->handle : NULL,
        .gridDimX = launch->gridDim.x,
        .gridDimY = launch->gridDim.y,
        .gridDimZ = launch->gridDim.z,
        .blockDimX = launch->blockDim.x,
        .blockDimY = launch->blockDim.y,
        .blockDimZ = launch->blockDim.z,
        .sharedMemBytes = launch->sharedMemBytes,
        .kernelParams = launch->kernelParams,
    };
}

hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned gridDimX, unsigned gridDimY,
                                 unsigned gridDimZ, unsigned blockDimX, unsigned blockDimY,
                                 unsigned blockDimZ, unsigned sharedMemBytes, hipStream_t stream,
                                 void **kernelParams, void **extra) {
    hipKernelNodeParams launch = {.func = f,
                                  .gridDim = {gridDimX, gridDimY, gridDimZ},
                                  .blockDim = {blockDimX, blockDimY, blockDimZ},
                                  .sharedMemBytes = sharedMemBytes,
                                  .kernelParams = kernelParams,
                                  .extra = extra};
    return FORWARD(cuLaunchKernel(translate(&launch).func, gridDimX, gridDimY, gridDimZ, blockDimX,
                                  blockDimY, blockDimZ, sharedMemBytes, (CUstream)stream,
                                  kernelParams, NULL));
}

/* ---- Graphs ---- */

hipError_t hipGraphCreate(hipGraph_t *pGraph, unsigned flags) {
    return FORWARD(cuGraphCreate((CUgraph *)pGraph, flags));
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
    return FORWARD(cuGraphDestroy((CUgraph)graph));
}

hipError_t hipGraphAddKernelNode(hipGraphNode_t *pGraphNode, hipGraph_t graph,
                                 const hipGraphNode_t *pDependencies, size_t numDependencies,
                                 const hipKernelNodeParams *pNodeParams) {
    CUDA_KERNEL_NODE_PARAMS launch = translate(pNodeParams);
    return FORWARD(cuGraphAddKernelNode((CUgraphNode *)pGraphNode, (CUgraph)graph,
                                        (const CUgraphNode *)pDependencies, numDependencies,
                                        &launch));
}

hipError_t hipGraphInstantiate(hipGraphExec_t *pGraphExec, hipGraph_t graph,
                               hipGraphNode_t *pErrorNode, char *pLogBuffer, size_t bufferSize) {
    (void)pErrorNode;
    snprintf(pLogBuffer, bufferSize, "%s", "");
    return FORWARD(cuGraphInstantiateWithFlags((CUgraphExec *)pGraphExec, (CUgraph)graph, 0));
}

hipError_t hipGraphExecKernelNodeSetParams(hipGraphExec_t hGraphExec, hipGraphNode_t node,
                                           const hipKernelNodeParams *pNodeParams) {
    CUDA_KERNEL_NODE_PARAMS launch = translate(pNodeParams);
    return FORWARD(
        cuGraphExecKernelNodeSetParams((CUgraphExec)hGraphExec, (CUgraphNode)node, &launch));
}

hipError_t hipGraphLaunch(hipGraphExec_t graphExec, hipStream_t stream) {
    return FORWARD(cuGraphLaunch((CUgraphExec)graphExec, (CUstream)stream));
}

hipError_t hipGraphExecDestroy(hipGraphExec_t graphExec) {
    return FORWARD(cuGraphExecDestroy((CUgraphExec)graphExec));
}
