/* The MPI plugin's entry point, options and tables. */
#include "client/client.h"
#include "server/serve.h"

#include <tensoryard/plugin_kit.h>

enum { LONGEST_SECONDS = 1000000 };

#define OPTION(name, kind, initial, ...)                                                           \
    {                                                                                              \
        .struct_size = sizeof(ty_option), .type = TY_OPTION_##kind, .key = (name),                 \
        .default_value = (initial), __VA_ARGS__                                                    \
    }

static const ty_option options[] = {
    OPTION("start_timeout", DURATION, "120 s", .maximum = LONGEST_SECONDS,
           .help = "How long a rank waits for the others to join; 0 for ever"),
    OPTION("timeout", DURATION, "60 s", .maximum = LONGEST_SECONDS,
           .help = "How long a rank may be silent before it is taken for dead; 0 for ever"),
    OPTION("spin", DURATION, "0.2 ms", .maximum = LONGEST_SECONDS,
           .help = "How long a waiting rank polls before it starts to nap"),
    OPTION("bandwidth", BYTES, "",
           .help = "Per second between ranks, for the planner; measured if it is not set"),
    OPTION("latency", DURATION, "",
           .help = "Of one message, for the planner; measured if it is not set"),
    OPTION("collectives", CHOICE, "auto", .choices = "auto|always|never",
           .help = "Whether exchanges use MPI's collectives; auto times both ways"),
};

static const void *extension(ty_plugin *plugin, const char *name, uint32_t version) {
    static const ty_packing_extension packing = {
        .struct_size = sizeof packing, .pack = client_pack, .upload = client_pack_upload};
    static const ty_peer_extension peer = {.struct_size = sizeof peer,
                                           .bandwidth = client_peer_bandwidth,
                                           .copy = client_peer_copy,
                                           .latency = client_peer_latency};
    static const ty_exchange_extension exchange = {.struct_size = sizeof exchange,
                                                   .supports = client_exchange_supports,
                                                   .exchange = client_exchange};
    static const ty_timestamps_extension timestamps = {
        .struct_size = sizeof timestamps, .enable = client_enable_times, .read = client_read_times};
    static const ty_counters_extension counters = {.struct_size = sizeof counters,
                                                   .read = client_counters};
    static const ty_offered_extension offered[] = {
        {TY_EXTENSION_PACKING, &packing},   {TY_EXTENSION_PEER, &peer},
        {TY_EXTENSION_EXCHANGE, &exchange}, {TY_EXTENSION_TIMESTAMPS, &timestamps},
        {TY_EXTENSION_COUNTERS, &counters},
    };
    (void)plugin;
    return ty_find_extension(offered, TY_COUNT(offered), name, version);
}

static const ty_device_api device_api = {
    .struct_size = sizeof device_api,
    .close = client_close,
    .allocate = client_allocate,
    .release = client_release,
    .prepare = client_prepare,
    .executable_release = client_executable_release,
    .stream_create = client_stream_create,
    .stream_release = client_stream_release,
    .submit = client_submit,
    .copy = client_copy,
    .stream_wait = client_stream_wait,
    .stream_sync = client_stream_sync,
};

static const ty_plugin_api plugin_api = {
    .struct_size = sizeof plugin_api,
    .abi_version = TY_ABI_VERSION,
    .name = "mpi",
    .version = TY_VERSION,
    .options = options,
    .option_count = TY_COUNT(options),
    .option_stride = sizeof(ty_option),
    .create = client_create,
    .destroy = client_destroy,
    .describe = client_describe,
    .supports = client_supports,
    .open = client_open,
    .device_api = &device_api,
    .extension = extension,
    .command = server_serve,
};

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    (void)lowest_version;
    (void)highest_version;
    return &plugin_api;
}
