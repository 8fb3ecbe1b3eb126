/* Devices, memory, streams and events. Device memory is the host's. */
#include "mock_runtime.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/system.h>

enum { MOST_STREAMS = 4096, ALIGNMENT = 256 };

typedef struct allocation {
    struct allocation *next;
    char *start;
    size_t bytes;
    int device;
} allocation;

struct ihipEvent_t {
    hipStream_t stream;
    uint64_t work, time;
    bool is_timed;
};

mock_state mock;
static _Thread_local int current_device;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;
/* Events outlive their streams, so these are never freed. */
static struct ihipStream_t streams[MOST_STREAMS];
static _Atomic unsigned stream_count;

hipError_t mock_fail(hipError_t result) {
    mock.last_error = result;
    return result;
}

hipError_t mock_misuse(const char *what) {
    fprintf(stderr, "mock HIP runtime: %s\n", what);
    mock.misuses++;
    return mock_fail(hipErrorInvalidValue);
}

void *mock_create(size_t bytes) {
    __atomic_add_fetch(&mock.alive, 1, __ATOMIC_RELAXED);
    return calloc(1, bytes);
}

hipError_t mock_destroy(void *object) {
    __atomic_sub_fetch(&mock.alive, 1, __ATOMIC_RELAXED);
    free(object);
    return hipSuccess;
}

hipError_t mock_enqueue(hipStream_t stream) {
    if (stream == NULL || stream->device != current_device) {
        return mock_misuse("work on a stream that is not the current device's");
    }
    stream->enqueued++;
    return hipSuccess;
}

bool mock_is_complete(hipStream_t stream, uint64_t work) {
    return !mock.is_held || stream == NULL || stream->completed >= work;
}

/* ---- Devices ---- */

hipError_t hipInit(unsigned flags) {
    MOCK_CALL();
    return flags != 0 ? mock_misuse("flags for hipInit") : mock_fail(mock.init_result);
}

const char *hipGetErrorName(hipError_t hip_error) {
    return hip_error == hipErrorOutOfMemory ? "hipErrorOutOfMemory" : "hipErrorMock";
}

hipError_t hipGetLastError(void) {
    hipError_t result = mock.last_error;
    mock.last_error = hipSuccess;
    return result;
}

hipError_t hipGetDeviceCount(int *count) {
    MOCK_CALL();
    *count = 1 + mock.extra_gpus;
    return hipSuccess;
}

hipError_t hipGetDevice(int *deviceId) {
    *deviceId = current_device;
    return hipSuccess;
}

hipError_t hipSetDevice(int deviceId) {
    current_device = deviceId;
    return deviceId > mock.extra_gpus ? mock_misuse("no such device") : hipSuccess;
}

hipError_t hipDeviceGetName(char *name, int len, hipDevice_t device) {
    MOCK_CALL();
    snprintf(name, len, "Mock Radeon %d", device);
    return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char *pciBusId, int len, int device) {
    MOCK_CALL();
    snprintf(pciBusId, len, "0000:%02x:00.0", 0xc1 + (mock.shares_pci_address ? 0 : device));
    return hipSuccess;
}

hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device) {
    MOCK_CALL();
    (void)device;
    *bytes = (size_t)(1 + mock.extra_gibibytes) << 30;
    return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *pi, hipDeviceAttribute_t attr, int deviceId) {
    MOCK_CALL();
    (void)deviceId;
    *pi = attr == hipDeviceAttributeMultiprocessorCount       ? 8
          : attr == hipDeviceAttributeMaxSharedMemoryPerBlock ? PRETEND_SHARED_BYTES
          : attr == hipDeviceAttributeIntegrated              ? 0
          : attr == hipDeviceAttributeMemoryBusWidth          ? 256
                                                              : 1000000;
    return hipSuccess;
}

hipError_t hipDeviceCanAccessPeer(int *canAccessPeer, int deviceId, int peerDeviceId) {
    *canAccessPeer = deviceId != peerDeviceId;
    return hipSuccess;
}

hipError_t hipDeviceEnablePeerAccess(int peerDeviceId, unsigned flags) {
    mock.peer_grants++;
    return peerDeviceId == current_device || flags != 0 ? mock_misuse("not a peer") : hipSuccess;
}

/* ---- Memory ---- */

hipError_t hipMemGetInfo(size_t *free, size_t *total) {
    *total = (size_t)(1 + mock.extra_gibibytes) << 30;
    *free = *total - ((size_t)current_device << 20);
    return hipSuccess;
}

hipError_t hipMalloc(void **ptr, size_t size) {
    MOCK_CALL();
    if (posix_memalign(ptr, ALIGNMENT, size) != 0) {
        return mock_fail(hipErrorOutOfMemory);
    }
    allocation *made = mock_create(sizeof *made);
    pthread_mutex_lock(&lock);
    *made = (allocation){allocations, *ptr, size, current_device};
    allocations = made;
    pthread_mutex_unlock(&lock);
    return hipSuccess;
}

/* A copy of the allocation that holds an address; its device is -1 if there is none. */
static allocation find_allocation(const char *address, bool removes) {
    allocation found = {.device = -1};
    pthread_mutex_lock(&lock);
    for (allocation **link = &allocations; *link != NULL; link = &(*link)->next) {
        if ((uintptr_t)address - (uintptr_t)(*link)->start < (*link)->bytes) {
            found = **link;
            if (removes) {
                mock_destroy(*link);
                *link = found.next;
            }
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static bool is_on_device(const char *address, size_t bytes, int device) {
    allocation found = find_allocation(address, false);
    return found.device == device && bytes <= (size_t)(found.start + found.bytes - address);
}

hipError_t hipFree(void *ptr) {
    if (find_allocation(ptr, true).start != ptr) {
        return mock_misuse("hipFree of what hipMalloc did not give");
    }
    free(ptr);
    return hipSuccess;
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t *pbase, size_t *psize, hipDeviceptr_t dptr) {
    allocation found = find_allocation(dptr, false);
    *pbase = found.start;
    *psize = found.bytes;
    return found.device < 0 ? mock_fail(hipErrorNotFound) : hipSuccess;
}

hipError_t hipPointerGetAttribute(void *data, hipPointer_attribute attribute, hipDeviceptr_t ptr) {
    *(int *)data = find_allocation(ptr, false).device;
    return attribute != HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? mock_misuse("unknown attribute")
                                                             : hipSuccess;
}

hipError_t hipHostRegister(void *hostPtr, size_t sizeBytes, unsigned flags) {
    MOCK_CALL();
    if (hostPtr == NULL || sizeBytes == 0 || flags != hipHostRegisterPortable) {
        return mock_misuse("memory pinned for one device only, or none");
    }
    __atomic_add_fetch(&mock.alive, 1, __ATOMIC_RELAXED);
    return hipSuccess;
}

hipError_t hipHostUnregister(void *hostPtr) {
    (void)hostPtr;
    return mock_destroy(NULL);
}

hipError_t hipMemcpyAsync(void *dst, const void *src, size_t sizeBytes, hipMemcpyKind kind,
                          hipStream_t stream) {
    MOCK_CALL();
    if (!is_on_device(kind == hipMemcpyHostToDevice ? dst : src, sizeBytes, current_device)) {
        return mock_misuse("a copy outside the device's memory");
    }
    memcpy(dst, src, sizeBytes);
    return mock_enqueue(stream);
}

hipError_t hipMemcpyPeerAsync(void *dst, int dstDeviceId, const void *src, int srcDevice,
                              size_t sizeBytes, hipStream_t stream) {
    MOCK_CALL();
    if (!is_on_device(dst, sizeBytes, dstDeviceId) || !is_on_device(src, sizeBytes, srcDevice)) {
        return mock_misuse("a peer copy outside its devices' memory");
    }
    memcpy(dst, src, sizeBytes);
    mock.peer_copies++;
    return mock_enqueue(stream);
}

/* ---- Streams and events ---- */

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    MOCK_CALL();
    *stream = &streams[stream_count++ % MOST_STREAMS];
    **stream = (struct ihipStream_t){.device = current_device};
    __atomic_add_fetch(&mock.alive, 1, __ATOMIC_RELAXED);
    return flags != hipStreamNonBlocking ? mock_misuse("a blocking stream") : hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    stream->completed = stream->enqueued;
    return mock_destroy(NULL);
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    stream->completed = stream->enqueued;
    MOCK_CALL();
    return hipSuccess;
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    MOCK_CALL();
    (void)stream;
    return event->time == 0 || flags != 0 ? mock_misuse("a wait for no record") : hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    MOCK_CALL();
    *event = mock_create(sizeof **event);
    (*event)->is_timed = (flags & hipEventDisableTiming) == 0;
    return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) {
    return mock_destroy(event);
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    MOCK_CALL();
    event->stream = stream;
    event->work = stream != NULL ? stream->enqueued : 0;
    event->time = ty_now();
    return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t event) {
    MOCK_CALL();
    return mock_is_complete(event->stream, event->work) ? hipSuccess : mock_fail(hipErrorNotReady);
}

hipError_t hipEventSynchronize(hipEvent_t event) {
    if (!mock_is_complete(event->stream, event->work)) {
        event->stream->completed = event->work;
    }
    MOCK_CALL();
    return hipSuccess;
}

hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop) {
    MOCK_CALL();
    *ms = (float)(stop->time - start->time) * 1e-6F;
    return start->is_timed && stop->is_timed ? hipSuccess : mock_misuse("an event with no time");
}
