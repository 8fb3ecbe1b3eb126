/* The plugin's entry point, options and tables. */
#include "copy.h"
#include "executable.h"
#include "lower/lower.h"
#include "timestamps.h"

#include <stdio.h>
#include <stdlib.h>
#include <tensoryard/plugin_kit.h>

enum { MAX_ADAPTERS = 64 };

struct ty_plugin {
    const ty_host *host;
    vk_settings settings;
    vk_loader loader;
    uint32_t adapter_count;
    vk_adapter *adapters;
};

static const ty_option options[] = {
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_CHOICE,
     .key = "matrices",
     .default_value = "auto",
     .choices = "auto|khr|none",
     .help = "the cooperative matrices to use: the best there are, only KHR's, or none"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_BOOL,
     .key = "integer_dots",
     .default_value = "true",
     .help = "multiply quantised weights with the device's 8-bit dot products, if it has them"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_BOOL,
     .key = "zero_copy",
     .default_value = "true",
     .help = "read and write unified memory in place, with no staging"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_DURATION,
     .key = "max_submission",
     .help = "the longest predicted submission; by default 250 ms on a GPU"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_PATH,
     .key = "loader",
     .help = "the Vulkan loader, in place of the system's libvulkan.so.1"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_PATH,
     .key = "profile",
     .help = "a file to which each kernel's time in the last run is appended"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_TEXT,
     .key = "tile",
     .help = "for tuning: rows,columns,depth,threads,stages,parts for products and attention"},
};

static ty_status parse_tile(const char *text, vk_tile *tile, ty_error *error) {
    uint32_t *fields[] = {&tile->rows,    &tile->columns, &tile->depth,
                          &tile->threads, &tile->stages,  &tile->parts};
    const char *cursor = text;
    for (size_t i = 0; i < TY_COUNT(fields); i++) {
        char *end = NULL;
        unsigned long value = strtoul(cursor, &end, 10);
        bool is_power = value && value <= 1024 && (value & (value - 1)) == 0;
        if (!is_power || *end != (i + 1 < TY_COUNT(fields) ? ',' : '\0')) {
            return ty_fail(
                error, TY_INVALID_ARGUMENT,
                "plugin.vulkan.tile is \"%s\"; it takes six powers of two up to 1024, as "
                "in 128,128,32,256,2,1",
                text);
        }
        *fields[i] = (uint32_t)value;
        cursor = end + 1;
    }
    return TY_OK;
}

/* NULL if the option is empty. */
static const char *option_text(const ty_host *host, const char *key) {
    const char *text = ty_host_option(host, NULL, key).text;
    return text && *text ? text : NULL;
}

static ty_status read_settings(const ty_host *host, vk_settings *settings, ty_error *error) {
    ty_option_value max_submission = ty_host_option(host, NULL, "max_submission");
    settings->max_submission = max_submission.is_set ? max_submission.real : -1;
    settings->matrices = (vk_matrices)ty_host_option(host, NULL, "matrices").integer;
    settings->integer_dots = ty_host_option(host, NULL, "integer_dots").integer != 0;
    settings->zero_copy = ty_host_option(host, NULL, "zero_copy").integer != 0;
    settings->profile = option_text(host, "profile");
    const char *tile = option_text(host, "tile");
    return tile ? parse_tile(tile, &settings->tile, error) : TY_OK;
}

static ty_status find_adapters(ty_plugin *plugin, ty_error *error) {
    VkPhysicalDevice handles[MAX_ADAPTERS];
    uint32_t count = MAX_ADAPTERS;
    VkResult result =
        plugin->loader.EnumeratePhysicalDevices(plugin->loader.instance, &count, handles);
    if (result == VK_ERROR_INITIALIZATION_FAILED || (result == VK_SUCCESS && count == 0)) {
        return ty_fail(error, TY_NOT_FOUND,
                       "the Vulkan drivers found no device; install your GPU's (on Debian: "
                       "mesa-vulkan-drivers or nvidia-vulkan-icd)");
    }
    TY_TRY(vk_check(result == VK_INCOMPLETE ? VK_SUCCESS : result, "list Vulkan devices", error));
    plugin->adapters = calloc(count, sizeof *plugin->adapters);
    if (!plugin->adapters) {
        return vk_no_host_memory(error, "the list of devices");
    }
    ty_error refusal = {0};
    for (uint32_t i = 0; i < count; i++) {
        vk_adapter *adapter = &plugin->adapters[plugin->adapter_count];
        *adapter = (vk_adapter){
            .loader = &plugin->loader, .settings = &plugin->settings, .handle = handles[i]};
        ty_status status = vk_adapter_examine(adapter, &refusal);
        if (status == TY_OK) {
            plugin->adapter_count++;
        } else if (status == TY_UNSUPPORTED) {
            ty_host_log(plugin->host, TY_LOG_INFO, "%s", refusal.message);
        } else {
            return ty_fail(error, status, "%s", refusal.message);
        }
    }
    return plugin->adapter_count ? TY_OK : ty_fail(error, TY_NOT_FOUND, "%s", refusal.message);
}

static void destroy(ty_plugin *plugin) {
    vk_loader_close(&plugin->loader);
    free(plugin->adapters);
    free(plugin);
}

static ty_status create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    ty_plugin *plugin = calloc(1, sizeof *plugin);
    if (!plugin) {
        return vk_no_host_memory(error, "the Vulkan plugin");
    }
    plugin->host = host;
    const char *library = option_text(host, "loader");
    ty_status status = read_settings(host, &plugin->settings, error);
    if (status == TY_OK) {
        status = vk_loader_open(&plugin->loader, library ? library : "libvulkan.so.1", error);
    }
    if (status == TY_OK) {
        status = find_adapters(plugin, error);
    }
    if (status != TY_OK) {
        destroy(plugin);
        return status;
    }
    *out_plugin = plugin;
    *out_device_count = plugin->adapter_count;
    return TY_OK;
}

static ty_status check_number(const ty_plugin *plugin, uint32_t device, ty_error *error) {
    if (device >= plugin->adapter_count) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "there is no Vulkan device %u, only %u", device,
                       plugin->adapter_count);
    }
    return TY_OK;
}

static ty_status describe(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error) {
    TY_TRY(check_number(plugin, device, error));
    snprintf(description->id, sizeof description->id, "%u", device);
    vk_adapter_describe(&plugin->adapters[device], description);
    return TY_OK;
}

static ty_status supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                          ty_support *support, ty_error *error) {
    TY_TRY(check_number(plugin, device, error));
    vk_lower_query(&plugin->adapters[device], node, support);
    return TY_OK;
}

static ty_status open_device(ty_plugin *plugin, uint32_t device, ty_device **out_device,
                             ty_error *error) {
    TY_TRY(check_number(plugin, device, error));
    return vk_device_open(plugin->host, &plugin->adapters[device], out_device, error);
}

static const void *extension(ty_plugin *plugin, const char *name, uint32_t version) {
    static const ty_packing_extension packing = {.struct_size = sizeof packing, .pack = vk_pack};
    static const ty_pinning_extension pinning = {
        .struct_size = sizeof pinning, .pin = vk_pin, .unpin = vk_unpin};
    static const ty_timestamps_extension timestamps = {.struct_size = sizeof timestamps,
                                                       .enable = vk_timestamps_enable,
                                                       .read = vk_timestamps_read};
    static const ty_counters_extension counters = {.struct_size = sizeof counters,
                                                   .read = vk_device_read_counters};
    static const ty_offered_extension extensions[] = {
        {TY_EXTENSION_PACKING, &packing},
        {TY_EXTENSION_PINNING, &pinning},
        {TY_EXTENSION_TIMESTAMPS, &timestamps},
        {TY_EXTENSION_COUNTERS, &counters},
    };
    (void)plugin;
    return ty_find_extension(extensions, TY_COUNT(extensions), name, version);
}

static const ty_device_api device_api = {
    .struct_size = sizeof device_api,
    .close = vk_device_close,
    .allocate = vk_allocate,
    .release = vk_release,
    .prepare = vk_executable_prepare,
    .executable_release = vk_executable_release,
    .stream_create = vk_stream_create,
    .stream_release = vk_stream_release,
    .submit = vk_executable_submit,
    .copy = vk_copy,
    .stream_wait = vk_stream_wait,
    .stream_sync = vk_stream_sync,
};

#if WITH_NV2_MATRICES
#define BUILD_NOTE ""
#elif WITH_KHR_MATRICES
#define BUILD_NOTE ", built without NV2 cooperative matrices (needs a newer glslc)"
#else
#define BUILD_NOTE ", built without cooperative matrices (needs a newer glslc)"
#endif

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    static const ty_plugin_api api = {
        .struct_size = sizeof api,
        .abi_version = TY_ABI_VERSION,
        .name = "vulkan",
        .version = TY_VERSION BUILD_NOTE,
        .options = options,
        .option_count = TY_COUNT(options),
        .option_stride = sizeof options[0],
        .create = create,
        .destroy = destroy,
        .describe = describe,
        .supports = supports,
        .open = open_device,
        .device_api = &device_api,
        .extension = extension,
    };
    (void)lowest_version;
    (void)highest_version;
    return &api;
}
