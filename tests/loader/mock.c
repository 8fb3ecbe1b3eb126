/* A plugin whose devices pass for real hardware, as its settings describe them. It runs nothing.
   MOCK_ABI_VERSION and MOCK_TABLE_SIZE make variants of it. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensoryard/plugin_kit.h>
#include <unistd.h>

#ifndef MOCK_ABI_VERSION
#define MOCK_ABI_VERSION TY_ABI_VERSION
#endif
#ifndef MOCK_TABLE_SIZE
#define MOCK_TABLE_SIZE sizeof(ty_plugin_api)
#endif

enum { FAULT_NONE, FAULT_CRASH, FAULT_HANG, FAULT_EXIT, FAULT_ABSENT, FAULT_FULL };

/* From the driver library that the plugin is linked to. */
const char *mock_driver_name(void);

static ty_status create(const ty_host *host, ty_plugin **out_plugin, uint32_t *out_device_count,
                        ty_error *error) {
    int64_t fault = ty_host_option(host, NULL, "fault").integer;
    if (fault == FAULT_CRASH) {
        (void)raise(SIGSEGV);
    } else if (fault == FAULT_HANG) {
        (void)sleep(3600);
    } else if (fault == FAULT_EXIT) {
        (void)puts("a driver's last words");
        exit(0);
    } else if (fault == FAULT_ABSENT) {
        return ty_fail(error, TY_NOT_FOUND, "no driver; install mock-driver");
    } else if (fault == FAULT_FULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "the driver is out of memory");
    }
    *out_plugin = (ty_plugin *)host;
    *out_device_count = 0;
    while (host->configured_device(host->context, *out_device_count) != NULL) {
        ++*out_device_count;
    }
    return TY_OK;
}

static void destroy(ty_plugin *plugin) {
    (void)plugin;
}

static ty_status describe(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error) {
    (void)error;
    const ty_host *host = (const ty_host *)plugin;
    const char *id = host->configured_device(host->context, device);
    (void)snprintf(description->id, sizeof description->id, "%s", id);
    (void)snprintf(description->product, sizeof description->product, "%s, %u threads%s",
                   mock_driver_name(), host->thread_count, ty_host_option(host, id, "file").text);
    description->kind = ty_host_option(host, id, "kind").integer + 1;
    description->uuid[0] = ty_host_option(host, id, "serial").integer;
    description->memory = ty_host_option(host, id, "total").integer;
    description->available = ty_host_option(host, id, "free").integer;
    description->driver_bytes = description->memory / 16;
    description->max_allocation = description->memory / 4;
    description->max_streams = 4;
    return TY_OK;
}

static ty_status supports(ty_plugin *plugin, uint32_t device, const ty_node *node,
                          ty_support *support, ty_error *error) {
    (void)plugin, (void)device, (void)node, (void)error;
    return ty_decline(support, "the mock runs nothing");
}

static ty_status open_device(ty_plugin *plugin, uint32_t device, ty_device **out_device,
                             ty_error *error) {
    (void)plugin, (void)device, (void)out_device;
    return ty_fail(error, TY_DEVICE_ERROR, "the mock cannot be opened");
}

static void close_device(ty_device *device) {
    (void)device;
}

static ty_status submit(ty_stream *stream, ty_executable *executable,
                        const ty_submission *submission, uint64_t *out_ticket, ty_error *error) {
    (void)stream, (void)executable, (void)submission, (void)out_ticket;
    return ty_fail(error, TY_DEVICE_ERROR, "the mock runs nothing");
}

static const ty_device_api device_api = {
    .struct_size = sizeof device_api,
    .close = close_device,
    .allocate = ty_host_memory_allocate,
    .release = ty_host_memory_release,
    .prepare = ty_clone_prepare,
    .executable_release = ty_clone_release,
    .stream_create = ty_synchronous_create,
    .stream_release = ty_synchronous_release,
    .submit = submit,
    .copy = ty_host_memory_copy,
    .stream_wait = ty_synchronous_wait,
    .stream_sync = ty_synchronous_sync,
};

#define OPTION(name, kind, ...)                                                                    \
    { .struct_size = sizeof(ty_option), .key = (name), .type = TY_OPTION_##kind, __VA_ARGS__ }

static const ty_option options[] = {
    OPTION("fault", CHOICE, .choices = "none|crash|hang|exit|absent|full"),
    OPTION("kind", CHOICE, .per_device = 1,
           .choices = "discrete|integrated|accelerator|cpu|software"),
    OPTION("serial", INTEGER, .per_device = 1, .maximum = 255),
    OPTION("total", BYTES, .per_device = 1, .default_value = "16 GiB"),
    OPTION("free", BYTES, .per_device = 1),
    OPTION("file", PATH, .per_device = 1),
};

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    (void)lowest_version, (void)highest_version;
    /* Followed by room for the fields of a later release. */
    static const struct {
        ty_plugin_api api;
        char later[64];
    } table = {.api = {.struct_size = MOCK_TABLE_SIZE,
                       .abi_version = MOCK_ABI_VERSION,
                       .name = "mock",
                       .version = "1.2.3",
                       .options = options,
                       .option_count = TY_COUNT(options),
                       .option_stride = sizeof options[0],
                       .create = create,
                       .destroy = destroy,
                       .describe = describe,
                       .supports = supports,
                       .open = open_device,
                       .device_api = &device_api},
               .later = "not zeros"};
    return &table.api;
}
