/* Finds and describes the GPUs. */
#include "calls.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Operations in a clock of one processor: a third of the family's peak, since no AMD GPU has timed
   the kernels. HIP counts two of RDNA's compute units as one processor. */
typedef struct gpu_family {
    const char *prefix;
    double f32_per_clock;
    double matrix_per_clock; /* 0 without the instructions that kernels/amd/machine.cuh uses */
} gpu_family;

static const gpu_family families[] = {
    {"gfx90a", 43, 340}, {"gfx94", 43, 680}, {"gfx950", 43, 1360}, {"gfx9", 43, 0},
    {"gfx11", 85, 340},  {"gfx12", 85, 680}, {"", 85, 0},
};

typedef struct gpu_facts {
    int processors, shared_bytes, clock_khz, memory_khz, bus_bits, integrated;
} gpu_facts;

static ty_status read_facts(const hip_runtime *runtime, int ordinal, gpu_facts *facts,
                            ty_error *error) {
    const hipDeviceAttribute_t attributes[] = {
        hipDeviceAttributeMultiprocessorCount, hipDeviceAttributeMaxSharedMemoryPerBlock,
        hipDeviceAttributeClockRate,           hipDeviceAttributeMemoryClockRate,
        hipDeviceAttributeMemoryBusWidth,      hipDeviceAttributeIntegrated};
    int *const values[] = {&facts->processors, &facts->shared_bytes, &facts->clock_khz,
                           &facts->memory_khz, &facts->bus_bits,     &facts->integrated};
    for (size_t index = 0; index < TY_COUNT(attributes); index++) {
        TY_TRY(HIP_CALL(runtime, error, hipDeviceGetAttribute, values[index], attributes[index],
                        ordinal));
    }
    return TY_OK;
}

static void describe_speed(const ty_plugin *plugin, gpu_hardware *gpu, const gpu_facts *facts) {
    const char *name = hip_code_objects[gpu->architecture].target;
    const gpu_family *family = families;
    while (strncmp(name, family->prefix, strlen(family->prefix)) != 0) {
        family++;
    }
    gpu->target = (gpu_target){
        .processors = (uint32_t)facts->processors,
        .shared_bytes = (uint32_t)facts->shared_bytes,
        .has_wave_matrices = family->matrix_per_clock != 0 &&
                             ty_host_option(plugin->host, NULL, "matrix_units").integer != 0,
        .is_precompiled = true,
        .has_bf16 = true,
        .most_threads = UINT32_MAX,
    };
    ty_device_description *description = &gpu->description;
    double clocks = 1e3 * facts->clock_khz * facts->processors;
    description->flops_f32 = clocks * family->f32_per_clock;
    description->flops_f16 =
        gpu->target.has_wave_matrices ? clocks * family->matrix_per_clock : description->flops_f32;
    description->bandwidth = 0.7 * 2e3 * facts->memory_khz * facts->bus_bits / 8;
    description->link_bandwidth = 22e9;
    description->link_latency = 15e-6;
    description->node_cost = 6e-6;
    description->partition_cost = 20e-6;
}

/* HIP's own UUID is a serial number that many cards lack. Vulkan's drivers for AMD use the four
   parts of the PCI address, so the same GPU is recognised under both. Partitions of one GPU may
   share an address; the last byte tells them apart. */
static void derive_uuid(const ty_plugin *plugin, ty_device_description *description) {
    const char *text = description->pci_address;
    for (size_t part = 0; part < 4 && *text != '\0'; part++) {
        char *end = NULL;
        uint32_t number = (uint32_t)strtoul(text, &end, 16);
        memcpy(description->uuid + 4 * part, &number, sizeof number);
        text = *end != '\0' ? end + 1 : end;
    }
    for (uint32_t index = 0; index < plugin->gpu_count; index++) {
        if (strcmp(plugin->gpus[index].description.pci_address, description->pci_address) == 0) {
            description->uuid[sizeof description->uuid - 1]++;
        }
    }
}

static ty_status read_gpu(const ty_plugin *plugin, gpu_hardware *gpu, ty_error *error) {
    const hip_runtime *runtime = plugin->driver;
    ty_device_description *description = &gpu->description;
    gpu_facts facts = {0};
    size_t memory = 0;
    TY_TRY(read_facts(runtime, gpu->handle, &facts, error));
    TY_TRY(HIP_CALL(runtime, error, hipDeviceGetName, description->product,
                    sizeof description->product - 1, gpu->handle));
    TY_TRY(HIP_CALL(runtime, error, hipDeviceGetPCIBusId, description->pci_address,
                    sizeof description->pci_address - 1, gpu->handle));
    TY_TRY(HIP_CALL(runtime, error, hipDeviceTotalMem, &memory, gpu->handle));
    size_t length = strlen(description->product);
    snprintf(description->product + length, sizeof description->product - length, "%s(%s)",
             length > 0 ? " " : "AMD GPU ", hip_code_objects[gpu->architecture].target);
    derive_uuid(plugin, description);
    description->kind = facts.integrated != 0 ? TY_KIND_INTEGRATED : TY_KIND_DISCRETE;
    description->memory = memory;
    /* The queues, and the private memory of the waves that each processor can hold. */
    description->driver_bytes = (UINT64_C(128) + 2 * (uint64_t)facts.processors) << 20;
    description->preferred_chunk = UINT64_C(1) << 30;
    describe_speed(plugin, gpu, &facts);
    return TY_OK;
}

/* The target's index in hip_code_objects, or -1 with the reason. */
static int find_code_object(const char *target, int ordinal, ty_error *reason) {
    char built[256] = "";
    for (int index = 0; hip_code_objects[index].target != NULL; index++) {
        if (strcmp(hip_code_objects[index].target, target) == 0) {
            return index;
        }
        size_t length = strlen(built);
        snprintf(built + length, sizeof built - length, " %s", hip_code_objects[index].target);
    }
    ty_error_format(reason, TY_NOT_FOUND,
                    "GPU %d is a %s, and the plugin has kernels for%s. Build it with %s in "
                    "TENSORYARD_HIP_TARGETS",
                    ordinal, target, built, target);
    return -1;
}

ty_status hip_start(ty_plugin *plugin, ty_error *error) {
    hip_runtime *runtime = calloc(1, sizeof *runtime);
    if (runtime == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for the HIP runtime");
    }
    plugin->driver = runtime;
    int count = 0;
    TY_TRY(hip_runtime_open(runtime, ty_host_option(plugin->host, NULL, "runtime").text, error));
    TY_TRY(HIP_CALL(runtime, error, hipGetDeviceCount, &count));
    plugin->gpus = calloc((size_t)count + 1, sizeof *plugin->gpus);
    if (plugin->gpus == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for %d GPUs", count);
    }
    ty_error reason = {.message = "the HIP runtime lists no GPU"};
    for (int ordinal = 0; ordinal < count; ordinal++) {
        hip_target_name target;
        TY_TRY(hip_read_target(runtime, ordinal, &target, error));
        gpu_hardware *gpu = &plugin->gpus[plugin->gpu_count];
        gpu->handle = ordinal;
        gpu->architecture = find_code_object(target.text, ordinal, &reason);
        if (gpu->architecture < 0) {
            ty_host_log(plugin->host, TY_LOG_INFO, "%s", reason.message);
            continue;
        }
        TY_TRY(read_gpu(plugin, gpu, error));
        plugin->gpu_count++;
    }
    return plugin->gpu_count > 0 ? TY_OK : ty_fail(error, TY_NOT_FOUND, "%s", reason.message);
}

void hip_stop(ty_plugin *plugin) {
    if (plugin->driver != NULL) {
        hip_runtime_close(plugin->driver);
        free(plugin->driver);
    }
}

uint64_t hip_free_memory(const ty_plugin *plugin, const gpu_hardware *gpu) {
    const hip_runtime *runtime = plugin->driver;
    int previous = 0;
    size_t available = 0;
    size_t total = 0;
    if (HIP_CALL(runtime, NULL, hipGetDevice, &previous) != TY_OK ||
        HIP_CALL(runtime, NULL, hipSetDevice, gpu->handle) != TY_OK) {
        return 0;
    }
    ty_status status = HIP_CALL(runtime, NULL, hipMemGetInfo, &available, &total);
    HIP_CALL(runtime, NULL, hipSetDevice, previous);
    return status == TY_OK ? available : 0;
}

bool hip_can_reach(const ty_plugin *plugin, const gpu_hardware *gpu, const gpu_hardware *peer) {
    const hip_runtime *runtime = plugin->driver;
    int reaches = 0;
    HIP_CALL(runtime, NULL, hipDeviceCanAccessPeer, &reaches, gpu->handle, peer->handle);
    return reaches != 0;
}
