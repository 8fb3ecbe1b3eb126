/* Compiles kernels, and gives commands to the driver: one by one, or as the nodes of a graph. */
#include "calls.h"
#include "ptx.h"

#include <stdlib.h>
#include <string.h>

/* The driver keeps the machine code in its own cache on disk. */
ty_status cuda_load(const ty_device *device, gpu_function *function, ty_error *error) {
    const char *name = function->key.name;
    ptx_text text;
    TY_TRY(ptx_specialise(&function->key, device->gpu->architecture, &text, error));
    char log[1024] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    /* The driver takes a size in place of a pointer. */
    void *values[] = {log, (void *)(sizeof log - 1)}; // NOLINT(performance-no-int-to-ptr)
    CUmodule module = NULL;
    ty_status status = CUDA_ON(device, error, cuModuleLoadDataEx, &module, text.data,
                               TY_COUNT(options), options, values);
    free(text.data);
    if (status != TY_OK) {
        ty_error_prefix(error, "compiling %s%s%s", name, log[0] != '\0' ? ": " : "", log);
        return status;
    }
    CUfunction handle = NULL;
    status = CUDA_ON(device, error, cuModuleGetFunction, &handle, module, name);
    if (status == TY_OK && function->key.wants_all_shared != 0) {
        status = CUDA_ON(device, error, cuFuncSetAttribute, handle,
                         CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                         CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
    }
    if (status != TY_OK) {
        cuda_driver_of(device)->cuModuleUnload(module);
        return status;
    }
    function->module = module;
    function->handle = handle;
    return TY_OK;
}

ty_status cuda_encode_tiles(const ty_device *device, const gpu_tiles *tiles,
                            gpu_tile_descriptor *out_descriptor, ty_error *error) {
    enum { RANK = 4, ELEMENT_BYTES = 2, UNIT_BYTES = 16 };
    _Static_assert(sizeof(CUtensorMap) == sizeof *out_descriptor, "a descriptor is a tensor map");
    _Alignas(128) CUtensorMap map;
    cuuint64_t extents[RANK];
    cuuint64_t strides[RANK];
    for (int axis = 0; axis < RANK; axis++) {
        extents[axis] = (cuuint64_t)tiles->extents[axis];
        strides[axis] =
            extents[axis] > 1 ? (cuuint64_t)tiles->strides[axis] * ELEMENT_BYTES : UNIT_BYTES;
    }
    void *address = (void *)(uintptr_t)tiles->address; // NOLINT(performance-no-int-to-ptr)
    if (tiles->pixels) {
        cuuint32_t steps[RANK] = {1, tiles->steps[0], tiles->steps[1], 1};
        TY_TRY(CUDA_ON(device, error, cuTensorMapEncodeIm2col, &map, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                       RANK, address, extents, strides + 1, tiles->lower, tiles->upper,
                       GPU_TENSOR_DEPTH, tiles->rows, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                       CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                       CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    } else {
        cuuint32_t box[RANK] = {GPU_TENSOR_DEPTH, tiles->rows, 1, 1};
        cuuint32_t steps[RANK] = {1, 1, 1, 1};
        TY_TRY(CUDA_ON(device, error, cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                       RANK, address, extents, strides + 1, box, steps,
                       CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    }
    memcpy(out_descriptor, &map, sizeof map);
    return TY_OK;
}

/* Whether a kernel may start before the one before it ends. Each waits before it touches memory. */
static bool overlaps(const ty_device *device) {
    return cuda_driver_of(device)->overlaps_kernels && device->gpu->architecture >= 90;
}

static CUlaunchAttribute cluster_attribute(const gpu_command *command) {
    return (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                               .value.clusterDim = {command->cluster, 1, 1}};
}

ty_status cuda_launch(const ty_device *device, gpu_queue *queue, gpu_command *command,
                      bool follows_kernel, ty_error *error) {
    CUlaunchAttribute attributes[2];
    CUlaunchConfig configuration = {
        .gridDimX = command->blocks,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = command->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = command->shared_bytes,
        .hStream = (CUstream)queue,
        .attrs = attributes,
    };
    if (follows_kernel && overlaps(device)) {
        attributes[configuration.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    }
    if (command->cluster > 1) {
        attributes[configuration.numAttrs++] = cluster_attribute(command);
    }
    void *arguments[] = {&command->arguments, &command->words};
    return CUDA_ON(device, error, cuLaunchKernelEx, &configuration, command->function->handle,
                   arguments, NULL);
}

static CUDA_KERNEL_NODE_PARAMS node_parameters(gpu_command *command, void *arguments[2]) {
    arguments[0] = &command->arguments;
    arguments[1] = &command->words;
    return (CUDA_KERNEL_NODE_PARAMS){
        .func = command->function->handle,
        .gridDimX = command->blocks,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = command->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = command->shared_bytes,
        .kernelParams = arguments,
    };
}

ty_status cuda_graph_append(const ty_device *device, gpu_graph *graph, gpu_graph_node *previous,
                            gpu_command *command, gpu_graph_node **out_node, ty_error *error) {
    void *arguments[2];
    CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(command, arguments);
    CUgraphNode node = NULL;
    TY_TRY(
        CUDA_ON(device, error, cuGraphAddKernelNode, &node, (CUgraph)graph, NULL, 0, &parameters));
    if (command->cluster > 1) {
        CUlaunchAttribute cluster = cluster_attribute(command);
        TY_TRY(CUDA_ON(device, error, cuGraphKernelNodeSetAttribute, node, cluster.id,
                       &cluster.value));
    }
    if (previous != NULL) {
        CUgraphNode before = (CUgraphNode)previous;
        CUgraphEdgeData edge = {0};
        if (overlaps(device)) {
            edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
            edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
        }
        const cuda_driver *driver = cuda_driver_of(device);
        TY_TRY(cuda_check(driver, driver->add_edges((CUgraph)graph, &before, &node, &edge, 1),
                          "cuGraphAddDependencies", error));
    }
    *out_node = (gpu_graph_node *)node;
    return TY_OK;
}

ty_status cuda_instance_update(const ty_device *device, gpu_instance *instance,
                               gpu_graph_node *node, gpu_command *command, ty_error *error) {
    void *arguments[2];
    CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(command, arguments);
    return CUDA_ON(device, error, cuGraphExecKernelNodeSetParams, (CUgraphExec)instance,
                   (CUgraphNode)node, &parameters);
}
