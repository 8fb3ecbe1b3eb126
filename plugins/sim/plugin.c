/* The plugin's tables, and all that needs no open device. */
#include "sim.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Behaves as a broken driver would. An isolated probe contains it. */
static void act_out_probe_fault(const ty_host *host) {
    ty_option_value fault = ty_host_option(host, NULL, "probe_fault");
    if (!fault.is_set) {
        return;
    }
    if (fault.integer == 0) {
        (void)raise(SIGSEGV);
    }
    for (;;) {
        pause();
    }
}

static ty_status sim_create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                            ty_error *error) {
    act_out_probe_fault(host);
    uint32_t count = 0;
    while (host->configured_device(host->context, count) != NULL) {
        count++;
    }
    if (count == 0) {
        return ty_fail(error, TY_NOT_FOUND,
                       "no simulated device is configured; a [device.sim:NAME] section makes one");
    }
    ty_plugin *plugin = calloc(1, sizeof *plugin + count * sizeof(ty_device));
    if (plugin == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for %u devices", count);
    }
    plugin->host = host;
    plugin->device_count = count;
    for (uint32_t i = 0; i < count; i++) {
        ty_device *device = &plugin->devices[i];
        device->plugin = plugin;
        device->id = device->settings.description.id;
        ty_status status = sim_settings_read(host, host->configured_device(host->context, i),
                                             &device->settings, error);
        if (status != TY_OK) {
            free(plugin);
            return status;
        }
    }
    pthread_mutex_init(&plugin->lock, NULL);
    *out_plugin = plugin;
    *out_device_count = count;
    return TY_OK;
}

static void sim_destroy(ty_plugin *plugin) {
    for (uint32_t i = 0; i < plugin->device_count; i++) {
        const ty_device *device = &plugin->devices[i];
        ty_host_log(plugin->host, TY_LOG_DEBUG,
                    "%s: totals: opens=%" PRIu64 " closes=%" PRIu64 " streams=%" PRIu64
                    " faults=%" PRIu64 " misuses=%" PRIu64 " leaks=%" PRIu64,
                    device->id, device->opens, device->closes, device->calls[SIM_STREAM],
                    device->faults, device->misuses, device->leaks);
    }
    pthread_mutex_destroy(&plugin->lock);
    free(plugin->buffers);
    free(plugin);
}

static ty_status sim_describe(ty_plugin *plugin, uint32_t index, ty_device_description *description,
                              ty_error *error) {
    (void)error;
    const ty_device *device = &plugin->devices[index];
    ty_device_description now = device->settings.description;
    sim_lock(device);
    now.available = sim_available(device);
    sim_unlock(device);
    /* Zero would mean unknown. */
    now.available += now.available == 0;
    now.struct_size = description->struct_size;
    memcpy(description, &now, now.struct_size < sizeof now ? now.struct_size : sizeof now);
    return TY_OK;
}

static ty_status sim_supports(ty_plugin *plugin, uint32_t index, const ty_node *node,
                              ty_support *support, ty_error *error) {
    (void)error;
    sim_judge(&plugin->devices[index].settings, node, support);
    return TY_OK;
}

static double sim_peer_bandwidth(ty_plugin *plugin, uint32_t source, uint32_t target) {
    const ty_device *from = &plugin->devices[source];
    const ty_device *to = &plugin->devices[target];
    if (!sim_are_peers(from, to)) {
        return 0;
    }
    return from->settings.peer_bandwidth < to->settings.peer_bandwidth
               ? from->settings.peer_bandwidth
               : to->settings.peer_bandwidth;
}

static const void *sim_extension(ty_plugin *plugin, const char *name, uint32_t version) {
    static const ty_packing_extension packing = {.struct_size = sizeof packing, .pack = sim_pack};
    static const ty_peer_extension peer = {
        .struct_size = sizeof peer, .bandwidth = sim_peer_bandwidth, .copy = sim_copy_peer};
    static const ty_pinning_extension pinning = {
        .struct_size = sizeof pinning, .pin = sim_pin, .unpin = sim_unpin};
    static const ty_timestamps_extension timestamps = {
        .struct_size = sizeof timestamps, .enable = sim_times_enable, .read = sim_times_read};
    static const ty_counters_extension counters = {.struct_size = sizeof counters,
                                                   .read = sim_read_counters};
    static const ty_exchange_extension exchange = {.struct_size = sizeof exchange,
                                                   .supports = sim_exchange_supports,
                                                   .exchange = sim_exchange};
    static const ty_offered_extension extensions[] = {
        {TY_EXTENSION_PACKING, &packing},     {TY_EXTENSION_PEER, &peer},
        {TY_EXTENSION_PINNING, &pinning},     {TY_EXTENSION_TIMESTAMPS, &timestamps},
        {TY_EXTENSION_COUNTERS, &counters},   {TY_EXTENSION_EXCHANGE, &exchange},
        {TY_EXTENSION_INTEROP, &sim_interop},
    };
    (void)plugin;
    return ty_find_extension(extensions, TY_COUNT(extensions), name, version);
}

static const ty_device_api device_api = {
    .struct_size = sizeof device_api,
    .close = sim_close,
    .allocate = sim_allocate,
    .release = sim_release,
    .prepare = sim_prepare,
    .executable_release = sim_executable_release,
    .stream_create = sim_stream_create,
    .stream_release = sim_stream_release,
    .submit = sim_submit,
    .copy = sim_copy,
    .stream_wait = sim_stream_wait,
    .stream_sync = sim_stream_sync,
};

static const ty_plugin_api plugin_api = {
    .struct_size = sizeof plugin_api,
    .abi_version = TY_ABI_VERSION,
    .name = "sim",
    .version = TY_VERSION,
    .options = sim_options,
    .option_count = SIM_OPTION_COUNT,
    .option_stride = sizeof(ty_option),
    .create = sim_create,
    .destroy = sim_destroy,
    .describe = sim_describe,
    .supports = sim_supports,
    .open = sim_open,
    .device_api = &device_api,
    .extension = sim_extension,
};

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    (void)lowest_version;
    (void)highest_version;
    return &plugin_api;
}
