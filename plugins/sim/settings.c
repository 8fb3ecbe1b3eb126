/* The plugin's options, and one device's settings as they result. */
#include "sim.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_MEMORY (UINT64_C(16) << 30)
#define SEPARATORS ", \t"

#define OPTION(name, kind, initial, ...)                                                           \
    .struct_size = sizeof(ty_option), .key = (name), .type = TY_OPTION_##kind,                     \
    .default_value = (initial), __VA_ARGS__
#define KEY(name, kind, initial, ...)                                                              \
    { OPTION(name, kind, initial, .per_device = 1, __VA_ARGS__) }
#define NOT_NEGATIVE .minimum = 0, .maximum = INT64_MAX

/* Choices are in the order of their enumerations. */
const ty_option sim_options[] = {
    {OPTION("probe_fault", CHOICE, "", .choices = "crash|hang",
            .help = "what the driver does instead of listing its devices")},

    KEY("kind", CHOICE, "discrete", .choices = "discrete|integrated|accelerator|cpu|software",
        .help = "what kind of device it claims to be"),
    KEY("product", TEXT, "Simulated device", .help = "the name of its hardware"),
    KEY("uuid", TEXT, "", .help = "up to 32 hexadecimal digits"),
    KEY("gflops", REAL, "50000", NOT_NEGATIVE, .help = "its speed in f32"),
    KEY("gflops_f16", REAL, "", NOT_NEGATIVE, .help = "its speed in f16, if that differs"),
    KEY("bandwidth", BYTES, "900 GB", .help = "per second, to its own memory"),
    KEY("link_bandwidth", BYTES, "25 GB", .help = "per second, to and from the host"),
    KEY("peer_bandwidth", BYTES, "100 GB", .help = "per second, to and from its peers"),
    KEY("link_latency", DURATION, "0.01 ms", .help = "the fixed cost of a copy"),
    KEY("node_cost", DURATION, "0.002 ms", .help = "the fixed cost of a node"),
    KEY("partition_cost", DURATION, "0.005 ms", .help = "the fixed cost of a submission"),
    KEY("max_submission", DURATION, "", .help = "the longest submission that it is safe to make"),

    KEY("available", BYTES, "", .help = "what of its memory is free, if not all"),
    KEY("reserved", BYTES, "", .help = "what its driver takes once it is open"),
    KEY("alignment", BYTES, "64", .minimum = 1, .maximum = 1 << 20,
        .help = "of a tensor in a buffer; a power of two"),
    KEY("max_streams", INTEGER, "64", .minimum = 1, .maximum = 4096,
        .help = "how many streams it can have at once"),

    KEY("unsupported_ops", TEXT, "", .help = "ops that it declines, such as softmax, matmul"),
    KEY("dense_only", BOOL, "false", .help = "declines strided operands, except in copies"),
    KEY("epilogues", BOOL, "true", .help = "takes ops with an epilogue"),
    KEY("scalars", BOOL, "true", .help = "takes run-time scalars"),
    KEY("state", BOOL, "true", .help = "takes state"),
    KEY("packing", BOOL, "false", .help = "wants the weights of products in a layout of its own"),
    KEY("scratch", BYTES, "", .help = "the scratch memory that each node but a copy needs"),
    KEY("compiles", BOOL, "false", .help = "keeps constants and inner tensors in its executables"),
    KEY("code_size", BYTES, "", .maximum = 1 << 30,
        .help = "the private memory that each node's code takes"),
    KEY("npu", BOOL, "false",
        .help = "an accelerator that compiles, with one stream, static shapes, int8 and f16"),
    KEY("timestamps", BOOL, "true", .help = "tells when its work ran"),
    KEY("peer", CHOICE, "on", .choices = "on|off|corrupt",
        .help = "direct copies with other simulated devices"),
    KEY("exchange", BOOL, "false", .help = "takes many direct copies as one collective call"),

    KEY("fail", TEXT, "",
        .help = "CALL:N fails the Nth open, alloc, stream, prepare, submit, copy or run, once; "
                "lose:N loses the device in its Nth run"),
    KEY("rejected_ops", TEXT, "", .help = "ops that it accepts, then rejects when it prepares"),
    KEY("allocation_ceiling", BYTES, "", .help = "larger buffers fail, whatever it declares"),
    KEY("delay", DURATION, "", .help = "added to each submission and copy"),
    KEY("jitter", DURATION, "", .help = "the most that is added to each at random"),
    KEY("log_work", BOOL, "false", .help = "logs each submission as it begins and ends"),
};
_Static_assert(TY_COUNT(sim_options) == SIM_OPTION_COUNT, "SIM_OPTION_COUNT is out of date");

typedef struct reader {
    const ty_host *host;
    const char *id;
    ty_error *error;
} reader;

static ty_option_value value_of(const reader *from, const char *key) {
    return ty_host_option(from->host, from->id, key);
}

static uint64_t count_of(const reader *from, const char *key) {
    return (uint64_t)value_of(from, key).integer;
}

#define refuse_value(from, key, format, ...)                                                       \
    ty_fail((from)->error, TY_INVALID_ARGUMENT, "device.sim:%s.%s: " format, (from)->id, (key),    \
            __VA_ARGS__)

/* Takes the next item of a list, in lower case. A long one is cut, and then matches nothing. */
static bool next_item(const char **list, ty_text *out_item) {
    *list += strspn(*list, SEPARATORS);
    size_t length = strcspn(*list, SEPARATORS);
    *out_item = (ty_text){{0}};
    for (size_t i = 0; i < length && i + 1 < sizeof out_item->text; i++) {
        out_item->text[i] = (char)tolower((unsigned char)(*list)[i]);
    }
    *list += length;
    return length != 0;
}

static ty_status read_ops(const reader *from, const char *key, sim_op_set *set) {
    ty_text item;
    for (const char *list = value_of(from, key).text; next_item(&list, &item);) {
        ty_op op = ty_op_from_name(item.text);
        if (op != 0 && op < TY_OP_CUSTOM) {
            set->has[op] = true;
            continue;
        }
        char names[1024] = "";
        for (ty_op known = 1; known < TY_OP_CUSTOM; known++) {
            size_t used = strlen(names);
            if (ty_op_name(known) != NULL) {
                (void)snprintf(names + used, sizeof names - used, "%s%s", used != 0 ? ", " : "",
                               ty_op_name(known));
            }
        }
        return refuse_value(from, key, "\"%s\" is not an op. The ops are %s", item.text, names);
    }
    return TY_OK;
}

static ty_status read_faults(const reader *from, uint64_t *fail_at) {
#define SIM_CALL_PREFIX(name, text) text ":",
    static const char *const prefixes[] = {SIM_CALL_TABLE(SIM_CALL_PREFIX)};
    ty_text item;
    for (const char *list = value_of(from, "fail").text; next_item(&list, &item);) {
        size_t call = 0;
        while (call < SIM_CALL_COUNT &&
               strncmp(item.text, prefixes[call], strlen(prefixes[call])) != 0) {
            call++;
        }
        const char *digits = call < SIM_CALL_COUNT ? item.text + strlen(prefixes[call]) : "";
        errno = 0;
        uint64_t number = strtoull(digits, NULL, 10);
        if (number == 0 || errno != 0 || digits[strspn(digits, "0123456789")] != '\0') {
            return refuse_value(
                from, "fail",
                "\"%s\" is not CALL:N, such as alloc:3. CALL is open, alloc, stream, "
                "prepare, submit, copy, run or lose, and N counts from 1",
                item.text);
        }
        if (fail_at[call] != 0) {
            return refuse_value(from, "fail", "\"%s\" names a call for the second time", item.text);
        }
        fail_at[call] = number;
    }
    return TY_OK;
}

/* Hyphens are ignored, and missing digits are zeros. */
static ty_status read_uuid(const reader *from, uint8_t uuid[16]) {
    static const char digits[] = "0123456789abcdef";
    const char *text = value_of(from, "uuid").text;
    size_t count = 0;
    for (const char *next = text; *next != '\0'; next++) {
        if (*next == '-') {
            continue;
        }
        const char *digit = strchr(digits, tolower((unsigned char)*next));
        if (digit == NULL || count == 32) {
            return refuse_value(from, "uuid", "\"%s\" is not up to 32 hexadecimal digits", text);
        }
        uuid[count / 2] |= (uint8_t)((digit - digits) << (count % 2 == 0 ? 4 : 0));
        count++;
    }
    return TY_OK;
}

static ty_status read_description(const reader *from, ty_device_description *description) {
    ty_option_value half_speed = value_of(from, "gflops_f16");
    uint64_t memory = count_of(from, "memory") != 0 ? count_of(from, "memory") : DEFAULT_MEMORY;
    *description = (ty_device_description){
        .struct_size = sizeof *description,
        .kind = TY_KIND_DISCRETE + (ty_device_kind)count_of(from, "kind"),
        .flags = TY_DEVICE_SIMULATED | (count_of(from, "scalars") ? TY_DEVICE_SCALARS : 0U) |
                 (count_of(from, "state") ? TY_DEVICE_STATE : 0U),
        .max_streams = (uint32_t)count_of(from, "max_streams"),
        .memory = memory,
        .driver_bytes = count_of(from, "reserved"),
        .available = value_of(from, "available").is_set ? count_of(from, "available") : memory,
        .max_allocation = count_of(from, "max_allocation"),
        .max_binding = count_of(from, "max_binding"),
        .preferred_chunk = count_of(from, "preferred_chunk"),
        .alignment = count_of(from, "alignment"),
        .flops_f32 = 1e9 * value_of(from, "gflops").real,
        .flops_f16 = 1e9 * (half_speed.is_set ? half_speed : value_of(from, "gflops")).real,
        .bandwidth = (double)count_of(from, "bandwidth"),
        .link_bandwidth = (double)count_of(from, "link_bandwidth"),
        .link_latency = value_of(from, "link_latency").real,
        .node_cost = value_of(from, "node_cost").real,
        .partition_cost = value_of(from, "partition_cost").real,
        .max_submission = value_of(from, "max_submission").real,
    };
    if (strlen(from->id) >= sizeof description->id) {
        return ty_fail(from->error, TY_INVALID_ARGUMENT,
                       "device.sim:%s: a simulated device's name has at most %zu bytes", from->id,
                       sizeof description->id - 1);
    }
    (void)snprintf(description->id, sizeof description->id, "%s", from->id);
    (void)snprintf(description->product, sizeof description->product, "%s",
                   value_of(from, "product").text);
    if (description->alignment == 0 ||
        (description->alignment & (description->alignment - 1)) != 0) {
        return refuse_value(from, "alignment", "\"%s\" is not a power of two",
                            value_of(from, "alignment").text);
    }
    return read_uuid(from, description->uuid);
}

static void take_mode(const reader *from, sim_settings *settings) {
    enum { NPU_CODE_BYTES = 4096 };
    ty_device_description *description = &settings->description;
    if (settings->npu) {
        description->kind = TY_KIND_ACCELERATOR;
        description->flags = TY_DEVICE_SIMULATED | TY_DEVICE_INTEGER_PRODUCTS;
        description->max_streams = 1;
        settings->peer = SIM_PEER_OFF;
        settings->code_bytes =
            value_of(from, "code_size").is_set ? settings->code_bytes : NPU_CODE_BYTES;
    }
    if (settings->npu || count_of(from, "compiles")) {
        description->flags |= TY_DEVICE_COMPILES;
        settings->packing = false;
    }
}

ty_status sim_settings_read(const ty_host *host, const char *id, sim_settings *out_settings,
                            ty_error *error) {
    const reader from = {host, id, error};
    *out_settings = (sim_settings){
        .peer = (sim_peer)count_of(&from, "peer"),
        .peer_bandwidth = (double)count_of(&from, "peer_bandwidth"),
        .allocation_ceiling = count_of(&from, "allocation_ceiling"),
        .scratch_bytes = count_of(&from, "scratch"),
        .delay = value_of(&from, "delay").real,
        .jitter = value_of(&from, "jitter").real,
        .code_bytes = count_of(&from, "code_size"),
        .npu = count_of(&from, "npu"),
        .dense_only = count_of(&from, "dense_only"),
        .epilogues = count_of(&from, "epilogues"),
        .packing = count_of(&from, "packing"),
        .exchange = count_of(&from, "exchange"),
        .timestamps = count_of(&from, "timestamps"),
        .log_work = count_of(&from, "log_work"),
    };
    TY_TRY(read_description(&from, &out_settings->description));
    take_mode(&from, out_settings);
    TY_TRY(read_ops(&from, "unsupported_ops", &out_settings->unsupported));
    TY_TRY(read_ops(&from, "rejected_ops", &out_settings->rejected));
    return read_faults(&from, out_settings->fail_at);
}
