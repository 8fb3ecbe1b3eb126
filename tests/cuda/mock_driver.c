#include "mock_driver.h"

#pragma GCC visibility push(default)
#include <cuda.h>
/* The versions that the plugin names, whichever the header would choose. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent begin, CUevent end);
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);
CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edges, size_t count);
#pragma GCC visibility pop

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The driver's functions keep their own parameter names in cuda.h, and take addresses as numbers.
 */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { MOST_NODES = 2048, MOST_RANGES = 4096 };

struct CUfunc_st {
    char name[40];
    size_t parameter_bytes[2];
    unsigned shared_limit;
};

struct CUgraph_st {
    size_t count;
    mock_launch *nodes;
    CUgraph source; /* of an instance */
};

struct CUevent_st {
    CUstream stream;
    float time;
};

typedef struct memory_range {
    uintptr_t begin, end;
    CUmemorytype kind;
} memory_range;

static mock_state state = {.architecture = 90, .version = 13000};

mock_state *mock_driver_state(void) {
    return &state;
}

__attribute__((constructor)) static void read_environment(void) {
    const char *architecture = getenv("MOCK_CUDA_ARCHITECTURE");
    if (architecture != NULL) {
        state.architecture = (int)strtol(architecture, NULL, 10);
    }
    state.assembler = getenv("MOCK_CUDA_ASSEMBLER");
}

static CUresult require(bool condition) {
    state.misuses += !condition;
    return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* A call that needs a context, and may be the one that fails. */
static CUresult fallible(void) {
    return state.fail_in > 0 && --state.fail_in == 0 ? CUDA_ERROR_OUT_OF_MEMORY
                                                     : require(state.depth > 0);
}

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried != CUDA_SUCCESS) {                                                               \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

static CUresult make(void *out_handle, size_t bytes) {
    TRY(fallible());
    void *object = aligned_alloc(256, (bytes + 255) / 256 * 256);
    if (object == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    memcpy(out_handle, &object, sizeof object);
    state.alive++;
    return CUDA_SUCCESS;
}

static CUresult destroy(void *object) {
    free(object);
    state.alive--;
    return require(object != NULL && state.depth > 0);
}

/* ---- Devices and contexts ---- */

CUresult cuInit(unsigned flags) {
    return (CUresult)state.init_result;
}

CUresult cuDriverGetVersion(int *version) {
    *version = state.version;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **text) {
    *text = result == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_OTHER";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char **text) {
    *text = "reported by the mock driver";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    snprintf(name, (size_t)length, state.architecture == 90 ? "Mock H100" : "Mock GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int length, CUdevice device) {
    snprintf(address, (size_t)length, "ffff:ff:1f.0");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    memset(uuid, 0x5a, sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    *bytes = (size_t)8 << 30;
    return CUDA_SUCCESS;
}

static int shared_limit(void) {
    return state.architecture == 90 ? 232448 : state.architecture >= 80 ? 101376 : 65536;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = state.architecture / 10,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = state.architecture % 10,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = shared_limit(),
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1980000,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 2619000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
    };
    *value = values[attribute];
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    *can = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = (CUcontext)(uintptr_t)++state.contexts;
    state.alive++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return require(state.alive-- > 0);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    state.depth++;
    return cuDevicePrimaryCtxRetain(context, device);
}

CUresult cuCtxDestroy(CUcontext context) {
    return cuDevicePrimaryCtxRelease(0);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    state.depth++;
    return require(context != NULL);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    return require(state.depth-- > 0);
}

/* There is one GPU, which is not its own peer. */
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    return require(false);
}

/* ---- Memory, streams and events ---- */

static memory_range ranges[MOST_RANGES];
static size_t range_count;

static memory_range *range_at(uintptr_t address) {
    for (memory_range *range = ranges; range < ranges + range_count; range++) {
        if (range->begin <= address && address < range->end) {
            return range;
        }
    }
    return NULL;
}

static CUresult add_range(uintptr_t begin, size_t bytes, CUmemorytype kind) {
    TRY(require(range_count < MOST_RANGES));
    ranges[range_count++] = (memory_range){begin, begin + bytes, kind};
    return CUDA_SUCCESS;
}

static CUresult remove_range(uintptr_t begin) {
    memory_range *range = range_at(begin);
    TRY(require(range != NULL && range->begin == begin));
    *range = ranges[--range_count];
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    TRY(require(bytes > 0));
    TRY(make(address, bytes));
    return add_range(*address, bytes, CU_MEMORYTYPE_DEVICE);
}

CUresult cuMemFree(CUdeviceptr address) {
    TRY(remove_range(address));
    return destroy((void *)address);
}

CUresult cuMemHostRegister(void *host, size_t bytes, unsigned flags) {
    TRY(fallible());
    state.alive++;
    return add_range((uintptr_t)host, bytes, CU_MEMORYTYPE_HOST);
}

CUresult cuMemHostUnregister(void *host) {
    state.alive--;
    return remove_range((uintptr_t)host);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *wanted, void **values,
                                CUdeviceptr address) {
    const memory_range *range = range_at(address);
    for (unsigned index = 0; index < count; index++) {
        bool is_kind = wanted[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && range != NULL;
        *(unsigned *)values[index] = is_kind ? range->kind : 0;
    }
    return require(state.depth > 0);
}

static CUresult copy(void *target, const void *source, size_t bytes, const char *host) {
    TRY(fallible());
    uintptr_t begin = (uintptr_t)host;
    for (const memory_range *range = ranges; range < ranges + range_count; range++) {
        bool is_inside = range->begin <= begin && begin + bytes <= range->end;
        TRY(require(is_inside || range->end <= begin || begin + bytes <= range->begin));
    }
    memcpy(target, source, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *host, size_t bytes, CUstream stream) {
    return copy((void *)target, host, bytes, host);
}

CUresult cuMemcpyDtoHAsync(void *host, CUdeviceptr source, size_t bytes, CUstream stream) {
    return copy(host, (void *)source, bytes, host);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr target, CUcontext to, CUdeviceptr source, CUcontext from,
                           size_t bytes, CUstream stream) {
    return copy((void *)target, (void *)source, bytes, (char *)source);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return make(stream, 1);
}

CUresult cuStreamDestroy(CUstream stream) {
    return destroy(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
    state.blocking_calls++;
    return require(stream != NULL);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    state.waiting_stream = stream;
    state.awaited_stream = event->stream;
    return fallible();
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    return make(event, sizeof **event);
}

CUresult cuEventDestroy(CUevent event) {
    return destroy(event);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    event->stream = stream;
    event->time = state.clock;
    return fallible();
}

CUresult cuEventQuery(CUevent event) {
    return state.is_stalled ? CUDA_ERROR_NOT_READY : fallible();
}

CUresult cuEventSynchronize(CUevent event) {
    state.blocking_calls++;
    return fallible();
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent begin, CUevent end) {
    *milliseconds = end->time - begin->time;
    return fallible();
}

/* ---- Kernels and graphs ---- */

static bool assembles(const char *text) {
    char path[] = P_tmpdir "/tensoryard-ptx-XXXXXX";
    int file = mkstemp(path);
    if (file < 0) {
        return false;
    }
    bool written = write(file, text, strlen(text)) == (ssize_t)strlen(text);
    close(file);
    char command[1024];
    snprintf(command, sizeof command, "%s -arch=sm_%d%s -o %s.cubin %s", state.assembler,
             state.architecture, strstr(text, ".target sm_90a") != NULL ? "a" : "", path, path);
    bool accepted = written && system(command) == 0;
    /* What it refuses stays, for the line numbers in its messages. */
    if (accepted) {
        unlink(path);
        snprintf(command, sizeof command, "%s.cubin", path);
        unlink(command);
    }
    return accepted;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
    if (strstr(image, "$$") != NULL || (state.assembler != NULL && !assembles(image))) {
        return CUDA_ERROR_INVALID_PTX;
    }
    struct CUfunc_st own = {.shared_limit = 48 << 10};
    const char *entry = strstr(image, ".entry ");
    TRY(require(entry != NULL && sscanf(entry, ".entry %39[^(]", own.name) == 1));
    const char *size = strchr(entry, '[');
    for (int index = 0; index < 2 && size != NULL && size < strchr(entry, ')'); index++) {
        own.parameter_bytes[index] = strtoul(size + 1, NULL, 10);
        size = strchr(size + 1, '[');
    }
    TRY(make(module, sizeof own));
    memcpy(*module, &own, sizeof own);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    return destroy(module);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = (CUfunction)module;
    TRY(require(strcmp((*function)->name, name) == 0));
    return fallible();
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    bool is_limit = attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    TRY(require(value <= (is_limit ? shared_limit() : CU_SHAREDMEM_CARVEOUT_MAX_SHARED)));
    TRY(fallible());
    function->shared_limit = is_limit ? (unsigned)value : function->shared_limit;
    return CUDA_SUCCESS;
}

static CUresult capture(mock_launch *launch, const CUDA_KERNEL_NODE_PARAMS *node, bool in_graph) {
    const struct CUfunc_st *function = node->func;
    TRY(fallible());
    TRY(require(node->gridDimX > 0 && node->gridDimX <= INT32_MAX && node->blockDimX <= 1024 &&
                node->sharedMemBytes <= function->shared_limit));
    *launch = (mock_launch){.blocks = node->gridDimX, .cluster = 1, .in_graph = in_graph};
    memcpy(launch->kernel, function->name, sizeof launch->kernel);
    memcpy(launch->parameters, node->kernelParams[0], function->parameter_bytes[0]);
    memcpy((char *)launch->parameters + function->parameter_bytes[0], node->kernelParams[1],
           function->parameter_bytes[1]);
    return CUDA_SUCCESS;
}

static CUresult set_cluster(mock_launch *launch, const CUlaunchAttributeValue *value) {
    launch->cluster = value->clusterDim.x;
    return require(state.architecture >= 90 && launch->cluster <= 8 && value->clusterDim.y == 1 &&
                   value->clusterDim.z == 1 && launch->blocks % launch->cluster == 0);
}

static void run(const mock_launch *launch) {
    state.launches[state.launch_count++ % MOCK_LAUNCHES] = *launch;
    state.clock += state.duration != NULL ? state.duration(launch) : 0;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *configuration, CUfunction function,
                          void **parameters, void **extra) {
    CUDA_KERNEL_NODE_PARAMS node = {.func = function,
                                    .gridDimX = configuration->gridDimX,
                                    .blockDimX = configuration->blockDimX,
                                    .sharedMemBytes = configuration->sharedMemBytes,
                                    .kernelParams = parameters};
    mock_launch launch;
    TRY(capture(&launch, &node, false));
    for (unsigned index = 0; index < configuration->numAttrs; index++) {
        if (configuration->attrs[index].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
            TRY(set_cluster(&launch, &configuration->attrs[index].value));
        }
    }
    run(&launch);
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    TRY(make(graph, sizeof **graph + MOST_NODES * sizeof(mock_launch)));
    **graph = (struct CUgraph_st){.nodes = (mock_launch *)(*graph + 1)};
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    return destroy(graph);
}

/* A node is its launch in the graph. */
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *parameters) {
    TRY(require(graph->count < MOST_NODES));
    TRY(capture(&graph->nodes[graph->count], parameters, true));
    *node = (CUgraphNode)&graph->nodes[graph->count++];
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                       const CUkernelNodeAttrValue *value) {
    TRY(require(attribute == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION));
    TRY(fallible());
    return set_cluster((mock_launch *)node, value);
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edges, size_t count) {
    TRY(require((mock_launch *)*from + 1 == (mock_launch *)*to &&
                (edges->type == 0 || state.architecture >= 90)));
    return fallible();
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph,
                                     unsigned long long flags) {
    CUgraph own = NULL;
    TRY(cuGraphCreate(&own, 0));
    own->count = graph->count;
    own->source = graph;
    memcpy(own->nodes, graph->nodes, graph->count * sizeof(mock_launch));
    *instance = (CUgraphExec)own;
    return CUDA_SUCCESS;
}

/* As with the real driver, the node keeps its cluster dimensions, and the call succeeds. */
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *parameters) {
    CUgraph graph = (CUgraph)instance;
    size_t index = (size_t)((mock_launch *)node - graph->source->nodes);
    TRY(require(index < graph->count));
    if (state.refuses_updates) {
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    }
    unsigned cluster = graph->nodes[index].cluster;
    TRY(capture(&graph->nodes[index], parameters, true));
    graph->nodes[index].cluster = cluster;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
    CUgraph graph = (CUgraph)instance;
    TRY(fallible());
    for (size_t index = 0; index < graph->count; index++) {
        run(&graph->nodes[index]);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
    return destroy(instance);
}

/* A map is its address, once the documented limits hold. */
static CUresult encode(CUtensorMap *map, cuuint32_t rank, void *address, const cuuint64_t *extents,
                       const cuuint64_t *strides, cuuint32_t rows) {
    bool valid =
        (uintptr_t)map % 64 == 0 && address != NULL && (uintptr_t)address % 16 == 0 && rows <= 256;
    for (cuuint32_t axis = 0; axis < rank; axis++) {
        valid = valid && extents[axis] > 0 && extents[axis] <= UINT32_MAX &&
                (axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] > 0 &&
                               strides[axis - 1] >> 40 == 0));
    }
    *map = (CUtensorMap){{(uintptr_t)address}};
    TRY(require(valid));
    return fallible();
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    return encode(map, rank, address, extents, strides, box[1]);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                 void *address, const cuuint64_t *extents,
                                 const cuuint64_t *strides, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    for (int axis = 0; axis < 2; axis++) {
        TRY(require((int64_t)extents[axis + 1] + upper[axis] > lower[axis] &&
                    steps[axis + 1] <= 8));
    }
    return encode(map, rank, address, extents, strides, pixels);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
