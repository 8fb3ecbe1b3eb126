/* The free memory of a GPU, from NVML, which needs no context. It stays started from the
   first question on, since every device asks. */
#include "calls.h"

#include <dlfcn.h>
#include <stdlib.h>

/* Its functions return 0 for success. Its header is not in every toolkit. */
typedef struct nvml_memory {
    unsigned long long total, free, used;
} nvml_memory;

struct cuda_nvml {
    void *library; /* NULL if it could not be started */
    int (*start)(void);
    int (*stop)(void);
    int (*find)(const char *pci_address, void **out_device);
    int (*memory)(void *device, nvml_memory *out_memory);
};

static cuda_nvml *start_nvml(void) {
    static const gpu_symbol symbols[] = {
        {"nvmlInit_v2", offsetof(cuda_nvml, start)},
        {"nvmlShutdown", offsetof(cuda_nvml, stop)},
        {"nvmlDeviceGetHandleByPciBusId_v2", offsetof(cuda_nvml, find)},
        {"nvmlDeviceGetMemoryInfo", offsetof(cuda_nvml, memory)},
    };
    cuda_nvml *nvml = calloc(1, sizeof *nvml);
    if (nvml == NULL) {
        return NULL;
    }
    nvml->library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (nvml->library != NULL &&
        (gpu_find_symbols(nvml->library, nvml, symbols, TY_COUNT(symbols)) != NULL ||
         nvml->start() != 0)) {
        dlclose(nvml->library);
        nvml->library = NULL;
    }
    return nvml;
}

uint64_t cuda_free_memory(const ty_plugin *plugin, const gpu_hardware *gpu) {
    cuda_driver *driver = plugin->driver;
    pthread_mutex_lock(&driver->lock);
    if (driver->nvml == NULL) {
        driver->nvml = start_nvml();
    }
    const cuda_nvml *nvml = driver->nvml;
    pthread_mutex_unlock(&driver->lock);
    void *device = NULL;
    nvml_memory memory = {0};
    bool is_known = nvml != NULL && nvml->library != NULL &&
                    nvml->find(gpu->description.pci_address, &device) == 0 &&
                    nvml->memory(device, &memory) == 0;
    return is_known ? memory.free : 0;
}

void cuda_nvml_stop(cuda_nvml *nvml) {
    if (nvml != NULL && nvml->library != NULL) {
        nvml->stop();
        dlclose(nvml->library);
    }
    free(nvml);
}
