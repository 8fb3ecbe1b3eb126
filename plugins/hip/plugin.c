/* The HIP plugin's entry point and options. The rest of the ABI is the shared runtime's. */
#include "calls.h"

static const ty_option options[] = {
    GPU_OPTIONS,
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_BOOL,
     .key = "matrix_units",
     .default_value = "true",
     .help = "Use MFMA or WMMA for half-precision products, if they pass their self-check"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_TEXT,
     .key = "runtime",
     .help = "The path of libamdhip64.so, if it is not found or not the one that is wanted"},
};

static ty_status create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    return gpu_plugin_create(&hip_vendor, host, out_plugin, out_device_count, error);
}

static const ty_plugin_api plugin_api = {
    .struct_size = sizeof plugin_api,
    .abi_version = TY_ABI_VERSION,
    .name = "hip",
    .version = TY_VERSION,
    .options = options,
    .option_count = TY_COUNT(options),
    .option_stride = sizeof(ty_option),
    .create = create,
    .destroy = gpu_plugin_destroy,
    .describe = gpu_plugin_describe,
    .supports = gpu_plugin_supports,
    .open = gpu_plugin_open,
    .device_api = &gpu_device_api,
    .extension = gpu_plugin_extension,
};

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    (void)lowest_version;
    (void)highest_version;
    return &plugin_api;
}
