/* The entry point, and the answers that need no open device. */
#include "device.h"
#include "machine.h"
#include "ops/weights.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/op_rules.h>
#include <tensoryard/plugin_kit.h>

enum { MAX_THREADS = 1024, MAX_STREAMS = 64 };

struct ty_plugin {
    cpu_engine engine;
    cpu_processor processor;
};

static ty_status create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    ty_option_value isa = ty_host_option(host, NULL, "isa");
    const cpu_kernels *kernels = cpu_machine_kernels((cpu_isa)isa.integer);
    if (!kernels) {
        return ty_fail(error, TY_NOT_FOUND,
                       "plugin.cpu.isa is %s, which this processor cannot run; its best is %s",
                       isa.text, cpu_machine_kernels(CPU_ISA_AUTO)->name);
    }
    ty_plugin *plugin = malloc(sizeof *plugin);
    if (!plugin) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "no memory for the CPU plugin");
    }
    plugin->engine = (cpu_engine){
        .kernels = kernels,
        .threads = (uint32_t)cpu_clamp(host->thread_count, 1, MAX_THREADS),
        .activation_bytes = 1 + (uint32_t)ty_host_option(host, NULL, "activations").integer};
    plugin->processor = cpu_machine_processor();
    plugin->engine.speeds = cpu_speeds_of(kernels, plugin->processor.hertz, plugin->engine.threads);
    *out_plugin = plugin;
    *out_device_count = 1;
    return TY_OK;
}

static void destroy(ty_plugin *plugin) {
    free(plugin);
}

static ty_status check_device(uint32_t device, ty_error *error) {
    if (device != 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "there is no cpu:%u, only cpu:0", device);
    }
    return TY_OK;
}

static ty_status describe(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error) {
    TY_TRY(check_device(device, error));
    const cpu_speeds speeds = plugin->engine.speeds;
    ty_device_description full = {
        .struct_size = description->struct_size,
        .kind = TY_KIND_CPU,
        .id = "0",
        .flags = TY_DEVICE_HOST_MEMORY | TY_DEVICE_CONCURRENT | TY_DEVICE_SCALARS | TY_DEVICE_STATE,
        .max_streams = MAX_STREAMS,
        .preferred_chunk = 256 << 20,
        .alignment = CPU_CACHE_LINE,
        .flops_f32 = speeds.flops,
        .flops_f16 = speeds.flops,
        .bandwidth = speeds.bandwidth,
        .link_bandwidth = speeds.bandwidth,
        .node_cost = CPU_NODE_SECONDS,
        .partition_cost = 5e-8,
    };
    (void)snprintf(full.product, sizeof full.product, "%s (%s, %u thread%s)",
                   plugin->processor.name, plugin->engine.kernels->name, plugin->engine.threads,
                   plugin->engine.threads == 1 ? "" : "s");
    cpu_machine_memory(&full.memory, &full.available);
    memcpy(description, &full, (size_t)cpu_min(description->struct_size, sizeof full));
    return TY_OK;
}

static ty_status supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                          ty_support *support, ty_error *error) {
    TY_TRY(check_device(device, error));
    if (!cpu_operation_is_known(node)) {
        return ty_decline(support, "the op is not one of Tensoryard's own");
    }
    ty_error reason;
    if (ty_op_validate(node, &reason) != TY_OK) {
        return ty_decline(support, "%s", reason.message);
    }
    ty_draft draft;
    ty_draft_copy(&draft, node);
    const cpu_operation *operation = cpu_operation_choose(&draft.node);
    support->supported = 1;
    support->seconds = cpu_predict(&plugin->engine, &draft.node, 1);
    if (operation->require) {
        operation->require(&plugin->engine, &draft.node, support);
    }
    return TY_OK;
}

static ty_status open_device(ty_plugin *plugin, uint32_t device, ty_device **out_device,
                             ty_error *error) {
    TY_TRY(check_device(device, error));
    return cpu_device_open(plugin->engine, out_device, error);
}

static ty_status pack(ty_device *device, const ty_packing *packing, const ty_operand *source,
                      const void *data, void *target, ty_error *error) {
    return cpu_weights_pack(&device->engine, packing, source, data, target, error);
}

static const ty_packing_extension packing = {.struct_size = sizeof packing, .pack = pack};

static const void *extension(ty_plugin *plugin, const char *name, uint32_t version) {
    (void)plugin;
    static const ty_offered_extension offered[] = {{TY_EXTENSION_PACKING, &packing},
                                                   {TY_EXTENSION_COUNTERS, &cpu_counters},
                                                   {TY_EXTENSION_TIMESTAMPS, &cpu_timestamps}};
    return ty_find_extension(offered, TY_COUNT(offered), name, version);
}

static const ty_option options[] = {
    {
        .struct_size = sizeof(ty_option),
        .type = TY_OPTION_CHOICE,
        .key = "isa",
        .default_value = "auto",
        .help = "The instruction set of the kernels; auto is the best that the processor has",
        .choices = "auto|portable|avx2|avx2-vnni|avx512|avx512-vnni|amx|neon|neon-dot",
    },
    {
        .struct_size = sizeof(ty_option),
        .type = TY_OPTION_CHOICE,
        .key = "activations",
        .default_value = "int16",
        .help = "The precision of activations under block-quantised weights; int8 is half the work",
        .choices = "int8|int16",
    },
};

static const ty_plugin_api plugin_api = {
    .struct_size = sizeof plugin_api,
    .abi_version = TY_ABI_VERSION,
    .name = "cpu",
    .version = TY_VERSION,
    .options = options,
    .option_count = TY_COUNT(options),
    .option_stride = sizeof(ty_option),
    .create = create,
    .destroy = destroy,
    .describe = describe,
    .supports = supports,
    .open = open_device,
    .device_api = &cpu_device_api,
    .extension = extension,
};

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    (void)lowest_version;
    (void)highest_version;
    return &plugin_api;
}
