/* The plugin and its devices, and the tables of the ABI. */
#include "executable.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/plugin_kit.h>

enum { MOST_STREAMS = 32 };

const char *gpu_find_symbols(void *library, void *table, const gpu_symbol *symbols, size_t count) {
    for (size_t index = 0; index < count; index++) {
        void *address = dlsym(library, symbols[index].name);
        if (address == NULL) {
            return symbols[index].name;
        }
        memcpy((char *)table + symbols[index].offset, &address, sizeof address);
    }
    return NULL;
}

ty_status gpu_plugin_create(const gpu_vendor *vendor, const ty_host *host, ty_plugin **out_plugin,
                            uint32_t *out_device_count, ty_error *error) {
    ty_plugin *plugin = malloc(sizeof *plugin);
    if (plugin == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a plugin");
    }
    int64_t shares = ty_host_option(host, NULL, "virtual_devices").integer;
    *plugin = (ty_plugin){
        .host = host,
        .vendor = vendor,
        .shares = shares > 1 ? (uint32_t)shares : 1,
        .uses_graphs =
            vendor->graph_create != NULL && ty_host_option(host, NULL, "graphs").integer != 0,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    ty_status status = vendor->start(plugin, error);
    if (status != TY_OK) {
        gpu_plugin_destroy(plugin);
        return status;
    }
    for (uint32_t index = 0; index < plugin->gpu_count; index++) {
        plugin->gpus[index].target.preferred = ty_host_option(host, NULL, "prefer_kernel").text;
    }
    *out_plugin = plugin;
    *out_device_count = plugin->gpu_count * plugin->shares;
    return TY_OK;
}

void gpu_plugin_destroy(ty_plugin *plugin) {
    plugin->vendor->stop(plugin);
    pthread_mutex_destroy(&plugin->lock);
    free(plugin->gpus);
    free(plugin);
}

ty_status gpu_check_index(const ty_plugin *plugin, uint32_t index, ty_error *error) {
    uint32_t count = plugin->gpu_count * plugin->shares;
    return index < count ? TY_OK
                         : ty_fail(error, TY_INVALID_ARGUMENT,
                                   "there is no device %u, only %u devices", index, count);
}

ty_status gpu_plugin_describe(ty_plugin *plugin, uint32_t device,
                              ty_device_description *description, ty_error *error) {
    TY_TRY(gpu_check_index(plugin, device, error));
    const gpu_hardware *gpu = &plugin->gpus[device / plugin->shares];
    ty_device_description own = gpu->description;
    own.struct_size = description->struct_size;
    snprintf(own.id, sizeof own.id, "%u", device);
    /* The first share keeps the GPU's UUID. The others differ in its first byte, which prefixes
       that name a device start with. */
    own.uuid[0] = (uint8_t)(own.uuid[0] + device % plugin->shares);
    own.flags = TY_DEVICE_SCALARS | TY_DEVICE_STATE;
    own.max_streams = MOST_STREAMS;
    own.alignment = GPU_ALIGNMENT;
    own.memory /= plugin->shares;
    own.max_allocation = own.memory;
    own.max_binding = own.memory;
    uint64_t available = plugin->vendor->free_memory(plugin, gpu) / plugin->shares;
    own.available = available < own.memory ? available : own.memory;
    /* Shares of a GPU take turns at it. */
    own.flops_f32 /= plugin->shares;
    own.flops_f16 /= plugin->shares;
    own.bandwidth /= plugin->shares;
    memcpy(description, &own, own.struct_size < sizeof own ? own.struct_size : sizeof own);
    return TY_OK;
}

ty_status gpu_plugin_supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                              ty_support *support, ty_error *error) {
    TY_TRY(gpu_check_index(plugin, device, error));
    return gpu_supports(&plugin->gpus[device / plugin->shares].target, node, support);
}

ty_status gpu_plugin_open(ty_plugin *plugin, uint32_t device, ty_device **out_device,
                          ty_error *error) {
    TY_TRY(gpu_check_index(plugin, device, error));
    ty_device *own = calloc(1, sizeof *own);
    if (own == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a device");
    }
    own->plugin = plugin;
    own->vendor = plugin->vendor;
    own->gpu = &plugin->gpus[device / plugin->shares];
    own->target = own->gpu->target;
    own->uses_graphs = plugin->uses_graphs;
    ty_status status = own->vendor->open(own, error);
    if (status != TY_OK) {
        free(own);
        return status;
    }
    if (own->vendor->examine != NULL) {
        status = own->vendor->examine(own, error);
    }
    if (status != TY_OK) {
        gpu_device_api.close(own);
        return status;
    }
    *out_device = own;
    return TY_OK;
}

static void close_device(ty_device *device) {
    gpu_visit visit;
    gpu_enter(device, &visit, NULL);
    gpu_release_staging(device);
    gpu_release_functions(device);
    gpu_leave(&visit);
    device->vendor->close(device);
    free(device->choices.items);
    free(device);
}

ty_status gpu_enter(const ty_device *device, gpu_visit *visit, ty_error *error) {
    *visit = (gpu_visit){0};
    TY_TRY(device->vendor->enter(device, &visit->previous, error));
    visit->device = device;
    return TY_OK;
}

void gpu_leave(const gpu_visit *visit) {
    if (visit->device != NULL) {
        visit->device->vendor->leave(visit->device, visit->previous);
    }
}

static double peer_bandwidth(ty_plugin *plugin, uint32_t source_device, uint32_t target_device) {
    if (gpu_check_index(plugin, source_device, NULL) != TY_OK ||
        gpu_check_index(plugin, target_device, NULL) != TY_OK) {
        return 0;
    }
    const gpu_hardware *source = &plugin->gpus[source_device / plugin->shares];
    const gpu_hardware *target = &plugin->gpus[target_device / plugin->shares];
    if (source == target) {
        return target->description.bandwidth / 2;
    }
    return plugin->vendor->can_reach(plugin, target, source) ? target->description.link_bandwidth
                                                             : 0;
}

static ty_status pack(ty_device *device, const ty_packing *packing, const ty_operand *source,
                      const void *data, void *target, ty_error *error) {
    return gpu_pack(packing, source, data, target, device->plugin->host->thread_count, error);
}

static uint32_t read_counters(ty_device *device, ty_counter *counters, uint32_t capacity) {
    const gpu_counters *own = &device->counters;
    const ty_counter all[] = {
        {"bytes", own->bytes},
        {"peak_bytes", own->peak_bytes},
        {"streams", own->streams},
        {"kernels", own->kernels},
        {"launches", own->launches},
        {"library_calls", own->library_calls},
        {"staged_bytes", own->staged_bytes},
        {"graph_captures", own->graph_captures},
        {"graph_instantiations", own->graph_instantiations},
        {"graph_updates", own->graph_updates},
        {"graph_node_updates", own->graph_node_updates},
        {"graph_update_failures", own->graph_update_failures},
        {"graph_cluster_changes", own->graph_cluster_changes},
        {"graph_launches", own->graph_launches},
        {"measured_nodes", own->measured_nodes},
        {"tuned_nodes", own->tuned_nodes},
    };
    uint32_t count = 0;
    for (; count < capacity && count < TY_COUNT(all); count++) {
        counters[count] = all[count];
    }
    if (device->vendor->add_counters != NULL) {
        count += device->vendor->add_counters(device, counters + count, capacity - count);
    }
    return count;
}

const void *gpu_plugin_extension(ty_plugin *plugin, const char *name, uint32_t version) {
    static const ty_packing_extension packing = {.struct_size = sizeof packing, .pack = pack};
    static const ty_peer_extension peer = {
        .struct_size = sizeof peer, .bandwidth = peer_bandwidth, .copy = gpu_api_peer_copy};
    static const ty_pinning_extension pinning = {
        .struct_size = sizeof pinning, .pin = gpu_api_pin, .unpin = gpu_api_unpin};
    static const ty_timestamps_extension timestamps = {.struct_size = sizeof timestamps,
                                                       .enable = gpu_api_enable_times,
                                                       .read = gpu_api_read_times};
    static const ty_counters_extension counters = {.struct_size = sizeof counters,
                                                   .read = read_counters};
    static const ty_offered_extension extensions[] = {
        {TY_EXTENSION_PACKING, &packing},   {TY_EXTENSION_PEER, &peer},
        {TY_EXTENSION_PINNING, &pinning},   {TY_EXTENSION_TIMESTAMPS, &timestamps},
        {TY_EXTENSION_COUNTERS, &counters}, {TY_EXTENSION_INTEROP, &gpu_interop},
    };
    (void)plugin;
    return ty_find_extension(extensions, TY_COUNT(extensions), name, version);
}

const ty_device_api gpu_device_api = {
    .struct_size = sizeof gpu_device_api,
    .close = close_device,
    .allocate = gpu_api_allocate,
    .release = gpu_api_release,
    .prepare = gpu_api_prepare,
    .executable_release = gpu_api_executable_release,
    .stream_create = gpu_api_stream_create,
    .stream_release = gpu_api_stream_release,
    .submit = gpu_api_submit,
    .copy = gpu_api_copy,
    .stream_wait = gpu_api_stream_wait,
    .stream_sync = gpu_api_stream_sync,
};
