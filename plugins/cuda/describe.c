/* Finds and describes the GPUs, without a context. */
#include "calls.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_ARCHITECTURE = 75 };

#define MEBIBYTES(count) ((uint64_t)(count) << 20)

typedef struct gpu_facts {
    int major, minor, processors, shared_bytes, clock_khz, memory_khz, bus_bits, integrated,
        watchdog;
} gpu_facts;

static ty_status read_facts(const cuda_driver *driver, CUdevice handle, gpu_facts *facts,
                            ty_error *error) {
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } wanted[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &facts->major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &facts->minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &facts->processors},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &facts->shared_bytes},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, &facts->clock_khz},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, &facts->memory_khz},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, &facts->bus_bits},
        {CU_DEVICE_ATTRIBUTE_INTEGRATED, &facts->integrated},
        {CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, &facts->watchdog},
    };
    for (size_t index = 0; index < TY_COUNT(wanted); index++) {
        TY_TRY(CUDA_CALL(driver, error, cuDeviceGetAttribute, wanted[index].value,
                         wanted[index].attribute, handle));
    }
    return TY_OK;
}

/* Operations in a clock of one processor, as our kernels sustain them. The f16 figure for 9.0 was
 * measured; the others are estimates from their architecture's peak. */
static void estimate_speeds(gpu_hardware *gpu, const gpu_facts *facts) {
    ty_device_description *description = &gpu->description;
    double clocks = 1e3 * facts->clock_khz * facts->processors;
    double f32_per_clock = gpu->architecture <= 80 ? 50 : 100;
    double f16_per_clock = gpu->architecture == 90                         ? 2300
                           : gpu->architecture == 80 || facts->major == 10 ? 1200
                                                                           : 350;
    description->flops_f32 = clocks * f32_per_clock;
    description->flops_f16 = clocks * f16_per_clock;
    description->bandwidth = 0.85 * 2e3 * facts->memory_khz * facts->bus_bits / 8;
    description->link_bandwidth = gpu->architecture >= 90   ? 43e9
                                  : gpu->architecture >= 80 ? 22e9
                                                            : 11e9;
    description->link_latency = 10e-6;
    description->node_cost = 3e-6;
    description->partition_cost = 10e-6;
}

/* A newer GPU runs an older one's code, within the least shared memory of its generation. */
static void lower_capability(const ty_plugin *plugin, gpu_hardware *gpu, gpu_facts *facts) {
    static const struct {
        int architecture, shared_bytes;
    } choices[] = {{INT_MAX, 0}, {75, 64 << 10}, {80, 99 << 10}};
    size_t choice = (size_t)ty_host_option(plugin->host, NULL, "generation").integer;
    if (choice < TY_COUNT(choices) && choices[choice].architecture < gpu->architecture) {
        gpu->architecture = choices[choice].architecture;
        facts->shared_bytes = choices[choice].shared_bytes;
    }
}

static ty_status read_gpu(ty_plugin *plugin, int ordinal, gpu_hardware *gpu, ty_error *error) {
    const cuda_driver *driver = plugin->driver;
    ty_device_description *description = &gpu->description;
    gpu_facts facts = {0};
    CUuuid uuid;
    size_t memory = 0;
    TY_TRY(CUDA_CALL(driver, error, cuDeviceGet, &gpu->handle, ordinal));
    TY_TRY(read_facts(driver, gpu->handle, &facts, error));
    TY_TRY(CUDA_CALL(driver, error, cuDeviceGetName, description->product,
                     sizeof description->product, gpu->handle));
    TY_TRY(CUDA_CALL(driver, error, cuDeviceGetPCIBusId, description->pci_address,
                     sizeof description->pci_address, gpu->handle));
    TY_TRY(CUDA_CALL(driver, error, cuDeviceGetUuid, &uuid, gpu->handle));
    TY_TRY(CUDA_CALL(driver, error, cuDeviceTotalMem, &memory, gpu->handle));
    TY_TRY(CUDA_CALL(driver, error, cuDriverGetVersion, &gpu->driver_version));
    gpu->tuning = (gpu_tuning)ty_host_option(plugin->host, NULL, "tuning").integer;
    gpu->architecture = facts.major * 10 + facts.minor;
    lower_capability(plugin, gpu, &facts);
    gpu->target = (gpu_target){
        .processors = (uint32_t)facts.processors,
        .shared_bytes = (uint32_t)facts.shared_bytes,
        .units = gpu->architecture == 90   ? GPU_UNITS_HOPPER
                 : gpu->architecture >= 80 ? GPU_UNITS_AMPERE
                                           : GPU_UNITS_TURING,
        .has_bf16 = gpu->architecture >= 80,
        .allows_f16_sums = ty_host_option(plugin->host, NULL, "f16_accumulation").integer != 0,
    };
    memcpy(description->uuid, uuid.bytes, sizeof description->uuid);
    description->kind = facts.integrated != 0 ? TY_KIND_INTEGRATED : TY_KIND_DISCRETE;
    description->memory = memory;
    /* A context's own memory grows with the processors, whose threads' stacks it holds. */
    description->driver_bytes = MEBIBYTES(128) + MEBIBYTES(4) * (uint64_t)facts.processors;
    description->preferred_chunk = MEBIBYTES(1024);
    description->max_submission = facts.watchdog != 0 ? 0.5 : 0;
    estimate_speeds(gpu, &facts);
    return TY_OK;
}

ty_status cuda_find_gpus(ty_plugin *plugin, ty_error *error) {
    int count = 0;
    const cuda_driver *driver = plugin->driver;
    TY_TRY(CUDA_CALL(driver, error, cuDeviceGetCount, &count));
    plugin->gpus = calloc((size_t)count + 1, sizeof *plugin->gpus);
    if (plugin->gpus == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for %d GPUs", count);
    }
    char reason[256] = "the NVIDIA driver lists no GPU";
    for (int ordinal = 0; ordinal < count; ordinal++) {
        gpu_hardware *gpu = &plugin->gpus[plugin->gpu_count];
        TY_TRY(read_gpu(plugin, ordinal, gpu, error));
        if (gpu->architecture >= OLDEST_ARCHITECTURE) {
            plugin->gpu_count++;
            continue;
        }
        snprintf(reason, sizeof reason,
                 "%s has compute capability %d.%d, and 7.5 or later is needed",
                 gpu->description.product, gpu->architecture / 10, gpu->architecture % 10);
        ty_host_log(plugin->host, TY_LOG_INFO, "%s", reason);
    }
    return plugin->gpu_count > 0 ? TY_OK : ty_fail(error, TY_NOT_FOUND, "%s", reason);
}
