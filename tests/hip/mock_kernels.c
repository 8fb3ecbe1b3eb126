/* Modules, launches and graphs. A kernel must be in the real code object, which says how many bytes
   of parameters it takes. What runs is the same source, compiled for machines/host.cuh. */
#include "amd/call.h"
#include "machines/host_threads.h"
#include "mock_runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct ihipModuleSymbol_t {
    struct ihipModuleSymbol_t *next;
    pretend_kernel kernel;
};

struct ihipModule_t {
    const void *image;
    hipFunction_t functions;
};

typedef struct kept_launch {
    _Alignas(64) amd_parameters parameters;
    hipKernelNodeParams launch;
} kept_launch;

/* A node's handle is its number, from 1. */
struct ihipGraph {
    kept_launch *nodes;
    size_t count;
};

struct hipGraphExec {
    struct ihipGraph graph;
    hipStream_t stream; /* of its last launch */
    uint64_t work;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    MOCK_CALL();
    if (!pretend_accepts(image)) {
        return mock_misuse("a code object that is unsound, or for another GPU");
    }
    *module = mock_create(sizeof **module);
    (*module)->image = image;
    return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) {
    while (module->functions != NULL) {
        hipFunction_t function = module->functions;
        module->functions = function->next;
        free(function);
    }
    return mock_destroy(module);
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *kname) {
    MOCK_CALL();
    pretend_kernel kernel;
    if (!pretend_find_kernel(module->image, kname, &kernel)) {
        return mock_fail(hipErrorNotFound);
    }
    *function = malloc(sizeof **function);
    pthread_mutex_lock(&lock);
    **function = (struct ihipModuleSymbol_t){module->functions, kernel};
    module->functions = *function;
    pthread_mutex_unlock(&lock);
    return hipSuccess;
}

static const pretend_kernel *kernel_of(const hipKernelNodeParams *launch) {
    return &((hipFunction_t)launch->func)->kernel;
}

static hipError_t keep(kept_launch *kept, const hipKernelNodeParams *launch) {
    kept->launch = *launch;
    if (!pretend_can_launch(kernel_of(launch), launch)) {
        return mock_misuse("a launch that the hardware cannot start");
    }
    memset(&kept->parameters, 0xee, sizeof kept->parameters);
    memcpy(&kept->parameters.call, launch->kernelParams[0], sizeof(amd_call));
    if (kernel_of(launch)->parameter_bytes >= sizeof(amd_parameters)) {
        memcpy(&kept->parameters.program, launch->kernelParams[1], sizeof(amd_program));
    }
    return hipSuccess;
}

static hipError_t run(const kept_launch *kept) {
    const hipKernelNodeParams *launch = &kept->launch;
    const char *name = kernel_of(launch)->emulated_name;
    bool is_idle = (mock.idle_kernel != NULL && strcmp(name, mock.idle_kernel) == 0) ||
                   (mock.most_blocks != 0 && launch->gridDim.x > mock.most_blocks);
    void *symbol = dlsym(RTLD_DEFAULT, name);
    host_kernel kernel = NULL;
    memcpy(&kernel, &symbol, sizeof kernel);
    pthread_mutex_lock(&lock);
    mock.kernels++;
    mock.matrix_kernels += strncmp(name, "wave_", 5) == 0;
    mock.blocks += launch->gridDim.x;
    memset(shared_memory, 0xff, launch->sharedMemBytes);
    host_misplaces_sums = mock.misplaces_sums;
    bool ran = is_idle || (kernel != NULL &&
                           host_run_kernel(kernel, &kept->parameters, kernel_of(launch)->lanes,
                                           launch->gridDim.x, launch->blockDim.x));
    pthread_mutex_unlock(&lock);
    return ran ? hipSuccess : mock_fail(hipErrorLaunchFailure);
}

hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned gridDimX, unsigned gridDimY,
                                 unsigned gridDimZ, unsigned blockDimX, unsigned blockDimY,
                                 unsigned blockDimZ, unsigned sharedMemBytes, hipStream_t stream,
                                 void **kernelParams, void **extra) {
    MOCK_CALL();
    kept_launch kept;
    hipError_t result = keep(&kept, &(hipKernelNodeParams){{blockDimX, blockDimY, blockDimZ},
                                                           extra,
                                                           f,
                                                           {gridDimX, gridDimY, gridDimZ},
                                                           kernelParams,
                                                           sharedMemBytes});
    result = result == hipSuccess ? mock_enqueue(stream) : result;
    return result == hipSuccess ? run(&kept) : result;
}

/* ---- Graphs ---- */

static kept_launch *copy_nodes(const struct ihipGraph *graph) {
    kept_launch *nodes = aligned_alloc(_Alignof(kept_launch), (graph->count + 1) * sizeof *nodes);
    for (size_t index = 0; index < graph->count; index++) {
        nodes[index] = graph->nodes[index];
    }
    return nodes;
}

hipError_t hipGraphCreate(hipGraph_t *pGraph, unsigned flags) {
    MOCK_CALL();
    (void)flags;
    *pGraph = mock_create(sizeof **pGraph);
    return hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
    free(graph->nodes);
    return mock_destroy(graph);
}

hipError_t hipGraphAddKernelNode(hipGraphNode_t *pGraphNode, hipGraph_t graph,
                                 const hipGraphNode_t *pDependencies, size_t numDependencies,
                                 const hipKernelNodeParams *pNodeParams) {
    MOCK_CALL();
    if (mock.refuses_graphs) {
        return mock_fail(hipErrorInvalidDeviceFunction);
    }
    if ((numDependencies == 1 ? (uintptr_t)pDependencies[0] : 0) != graph->count) {
        return mock_misuse("a node that does not follow the one before it");
    }
    kept_launch *nodes = copy_nodes(graph);
    free(graph->nodes);
    graph->nodes = nodes;
    *pGraphNode = (hipGraphNode_t)++graph->count; // NOLINT(performance-no-int-to-ptr)
    return keep(&nodes[graph->count - 1], pNodeParams);
}

hipError_t hipGraphInstantiate(hipGraphExec_t *pGraphExec, hipGraph_t graph,
                               hipGraphNode_t *pErrorNode, char *pLogBuffer, size_t bufferSize) {
    MOCK_CALL();
    (void)pErrorNode;
    snprintf(pLogBuffer, bufferSize, "%s", "");
    *pGraphExec = mock_create(sizeof **pGraphExec);
    (*pGraphExec)->graph = (struct ihipGraph){copy_nodes(graph), graph->count};
    mock.instantiations++;
    return hipSuccess;
}

hipError_t hipGraphExecKernelNodeSetParams(hipGraphExec_t hGraphExec, hipGraphNode_t node,
                                           const hipKernelNodeParams *pNodeParams) {
    MOCK_CALL();
    if (!mock_is_complete(hGraphExec->stream, hGraphExec->work)) {
        return mock_misuse("an update of a graph whose launch is pending");
    }
    if (mock.refuses_updates) {
        return mock_fail(hipErrorInvalidValue);
    }
    mock.updates++;
    return mock.ignores_updates ? hipSuccess
                                : keep(&hGraphExec->graph.nodes[(uintptr_t)node - 1], pNodeParams);
}

hipError_t hipGraphLaunch(hipGraphExec_t graphExec, hipStream_t stream) {
    MOCK_CALL();
    hipError_t result = mock_enqueue(stream);
    for (size_t index = 0; result == hipSuccess && index < graphExec->graph.count; index++) {
        result = run(&graphExec->graph.nodes[index]);
    }
    graphExec->stream = stream;
    graphExec->work = stream->enqueued;
    mock.graph_launches++;
    return result;
}

hipError_t hipGraphExecDestroy(hipGraphExec_t graphExec) {
    if (!mock_is_complete(graphExec->stream, graphExec->work)) {
        mock_misuse("the end of a graph whose launch is pending");
    }
    free(graphExec->graph.nodes);
    return mock_destroy(graphExec);
}
