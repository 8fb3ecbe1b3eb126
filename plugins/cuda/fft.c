/* Fourier transforms by cuFFT, where it is installed and can take the strides. */
#include "axes.h"
#include "calls.h"

#include <dlfcn.h>
#include <stdlib.h>

/* From cufft.h, which a toolkit need not have. Its functions return 0 for success. */
enum { COMPLEX_TO_COMPLEX = 0x29, FORWARD = -1, INVERSE = 1 };
enum { MOST_CALLS = 4096, ELEMENT_BYTES = 8 };

/* It is opened by a device's first FFT, and kept in its `own`. */
typedef struct cuda_fft_library {
    void *library; /* NULL if it could not be opened */
    int (*create)(int *out_plan);
    int (*destroy)(int plan);
    int (*set_allocation)(int plan, int allocates);
    int (*make)(int plan, int rank, long long *lengths, long long *source_extents,
                long long source_stride, long long source_distance, long long *target_extents,
                long long target_stride, long long target_distance, int type, long long batches,
                size_t *out_work_bytes);
    int (*set_work_area)(int plan, CUdeviceptr area);
    int (*set_stream)(int plan, gpu_queue *queue);
    int (*run)(int plan, CUdeviceptr source, CUdeviceptr target, int direction);
} cuda_fft_library;

/* cuFFT takes one axis of batches. A second one is a loop of calls. */
struct gpu_library_call {
    int plan;
    int direction;
    bool uses_scratch;
    int64_t calls;
    uint64_t offsets[2], call_bytes[2]; /* in the input and the output */
};

/* The slowest axis comes first. */
typedef struct fft_layout {
    int rank;
    long long lengths[3];
    long long extents[2][3], strides[2], distances[2];
    long long batches;
} fft_layout;

static const cuda_fft_library *open_library(ty_device *device) {
    static const char *const names[] = {"libcufft.so.12", "libcufft.so.11"};
    static const gpu_symbol symbols[] = {
        {"cufftCreate", offsetof(cuda_fft_library, create)},
        {"cufftDestroy", offsetof(cuda_fft_library, destroy)},
        {"cufftSetAutoAllocation", offsetof(cuda_fft_library, set_allocation)},
        {"cufftMakePlanMany64", offsetof(cuda_fft_library, make)},
        {"cufftSetWorkArea", offsetof(cuda_fft_library, set_work_area)},
        {"cufftSetStream", offsetof(cuda_fft_library, set_stream)},
        {"cufftExecC2C", offsetof(cuda_fft_library, run)},
    };
    if (device->own == NULL) {
        cuda_fft_library *own = calloc(1, sizeof *own);
        if (own == NULL) {
            return NULL;
        }
        for (size_t index = 0; index < TY_COUNT(names) && own->library == NULL; index++) {
            own->library = dlopen(names[index], RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
            if (own->library != NULL &&
                gpu_find_symbols(own->library, own, symbols, TY_COUNT(symbols)) != NULL) {
                dlclose(own->library);
                own->library = NULL;
            }
        }
        if (own->library == NULL) {
            ty_host_log(device->plugin->host, TY_LOG_INFO,
                        "%s is not installed, so FFTs use slower kernels", names[0]);
        }
        device->own = own;
    }
    const cuda_fft_library *cufft = device->own;
    return cufft->library != NULL ? cufft : NULL;
}

void cuda_fft_close(ty_device *device) {
    cuda_fft_library *cufft = device->own;
    if (cufft != NULL && cufft->library != NULL) {
        dlclose(cufft->library);
    }
    free(cufft);
}

/* The transformed axes must nest in the same order in the input and the output. */
static bool describe_axes(const gpu_view views[2], uint32_t axes, fft_layout *layout) {
    uint32_t order[GPU_VIEW_RANK];
    gpu_view_order(&views[1], order);
    for (uint32_t place = views[1].rank; place-- > 0;) {
        uint32_t axis = order[place];
        int64_t length = views[1].shape[axis];
        if ((axes >> axis & 1) == 0 || length == 1) {
            continue;
        }
        for (int side = 0; side < 2; side++) {
            int64_t stride = views[side].strides[axis];
            long long outer = layout->rank == 0 ? stride * length : layout->strides[side];
            if (stride <= 0 || outer % stride != 0 || outer / stride < length) {
                return false;
            }
            layout->extents[side][layout->rank] = outer / stride;
            layout->strides[side] = stride;
        }
        layout->lengths[layout->rank++] = length;
    }
    return layout->rank > 0;
}

static bool describe_batches(const gpu_view views[2], uint32_t axes, fft_layout *layout,
                             gpu_library_call *fft) {
    gpu_axes rest;
    gpu_axes_of(&rest, views, 2, axes);
    /* Neighbouring batches let cuFFT read whole lines of memory along a strided axis. */
    uint32_t batched = rest.count == 2 && rest.strides[0][1] > layout->strides[1] &&
                       rest.extents[1] > rest.extents[0];
    layout->batches = rest.extents[batched];
    fft->calls = rest.count == 2 ? rest.extents[1 - batched] : 1;
    for (int side = 0; side < 2; side++) {
        layout->distances[side] = layout->batches > 1 ? rest.strides[batched][side] : 1;
        fft->offsets[side] = views[side].address;
        fft->call_bytes[side] =
            rest.count == 2 ? (uint64_t)rest.strides[1 - batched][side] * ELEMENT_BYTES : 0;
    }
    return rest.count <= 2 && fft->calls <= MOST_CALLS && layout->distances[0] > 0;
}

gpu_library_call *cuda_fft_plan(ty_device *device, const ty_node *node, uint64_t scratch_bytes) {
    gpu_view views[2] = {gpu_view_of(ty_node_input(node, 0), 0),
                         gpu_view_of(ty_node_output(node, 0), 0)};
    fft_layout layout = {0};
    gpu_library_call own = {.direction = node->attributes.fft.inverse != 0 ? INVERSE : FORWARD};
    if (!cuda_driver_of(device)->uses_libraries || ty_operand_is_dynamic(ty_node_output(node, 0)) ||
        !describe_axes(views, node->attributes.fft.axes, &layout) ||
        !describe_batches(views, node->attributes.fft.axes, &layout, &own)) {
        return NULL;
    }
    const cuda_fft_library *cufft = open_library(device);
    if (cufft == NULL || cufft->create(&own.plan) != 0) {
        return NULL;
    }
    size_t work_bytes = 0;
    gpu_library_call *fft = NULL;
    if (cufft->set_allocation(own.plan, 0) == 0 &&
        cufft->make(own.plan, layout.rank, layout.lengths, layout.extents[0], layout.strides[0],
                    layout.distances[0], layout.extents[1], layout.strides[1], layout.distances[1],
                    COMPLEX_TO_COMPLEX, layout.batches, &work_bytes) == 0 &&
        work_bytes <= scratch_bytes) {
        fft = malloc(sizeof *fft);
    }
    if (fft == NULL) {
        cufft->destroy(own.plan);
        return NULL;
    }
    own.uses_scratch = work_bytes > 0;
    *fft = own;
    return fft;
}

ty_status cuda_fft_run(ty_device *device, const gpu_library_call *fft, gpu_queue *queue,
                       const uint64_t addresses[3], ty_error *error) {
    const cuda_fft_library *cufft = device->own;
    int result = cufft->set_stream(fft->plan, queue);
    if (result == 0 && fft->uses_scratch) {
        result = cufft->set_work_area(fft->plan, addresses[2]);
    }
    for (uint64_t call = 0; result == 0 && call < (uint64_t)fft->calls; call++) {
        result =
            cufft->run(fft->plan, addresses[0] + fft->offsets[0] + call * fft->call_bytes[0],
                       addresses[1] + fft->offsets[1] + call * fft->call_bytes[1], fft->direction);
        device->counters.library_calls++;
    }
    if (result != 0) {
        return ty_fail(error, TY_DEVICE_ERROR,
                       "cuFFT failed with status %d; plugin.cuda.libraries = false does without it",
                       result);
    }
    return TY_OK;
}

void cuda_fft_release(ty_device *device, gpu_library_call *fft) {
    const cuda_fft_library *cufft = device->own;
    cufft->destroy(fft->plan);
    free(fft);
}
