/* The CUDA plugin's entry point and options. The rest of the ABI is the shared runtime's. */
#include "calls.h"

static const ty_option options[] = {
    GPU_OPTIONS,
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_BOOL,
     .key = "libraries",
     .default_value = "true",
     .help = "Use NVIDIA's libraries (cuFFT) where they are installed"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_BOOL,
     .key = "overlap_kernels",
     .default_value = "true",
     .help = "Start each kernel while the one before it ends (compute capability 9.0 and later)"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_BOOL,
     .key = "f16_accumulation",
     .default_value = "false",
     .help = "Allow f16 products to keep their sums in f16, which GeForce cards do faster"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_CHOICE,
     .key = "tuning",
     .default_value = "cached",
     .choices = "off|cached|measure",
     .help = "Use the kernels that were measured to be fastest; measure also times new products"},
    {.struct_size = sizeof(ty_option),
     .type = TY_OPTION_CHOICE,
     .key = "generation",
     .default_value = "native",
     .choices = "native|turing|ampere",
     .help = "Run the kernels of an older generation of GPU than this one"},
};

static ty_status create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    return gpu_plugin_create(&cuda_vendor, host, out_plugin, out_device_count, error);
}

static const ty_plugin_api plugin_api = {
    .struct_size = sizeof plugin_api,
    .abi_version = TY_ABI_VERSION,
    .name = "cuda",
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
