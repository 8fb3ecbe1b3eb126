#include "config/keys.h"

#include "config/value.h"

#include <string.h>

static ty_status parse_device_list(const ty_option *option, const char *text,
                                   ty_option_value *out_value, ty_error *error) {
    if (strchr(text, ';') != NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "\"%s\" has a semicolon. Separate devices with commas, and put a space "
                       "before a comment",
                       text);
    }
    uint32_t count = 0;
    bool automatic = false;
    ty_word item;
    for (const char *list = text; ty_list_next(&list, TY_DEVICE_SEPARATORS, &item); count++) {
        automatic = automatic || ty_word_is(item, "auto");
    }
    if (automatic && count > 1) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "\"%s\" mixes auto with names of devices", text);
    }
    if (count == 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "\"%s\" names no device", text);
    }
    return ty_value_parse(option, text, out_value, error);
}

static ty_status parse_threads(const ty_option *option, const char *text,
                               ty_option_value *out_value, ty_error *error) {
    if (ty_word_is(ty_word_of(text), "auto")) {
        *out_value = (ty_option_value){.struct_size = sizeof *out_value, .is_set = 1, .text = text};
        return TY_OK;
    }
    return ty_value_parse(option, text, out_value, error);
}

static ty_status parse_timeout(const ty_option *option, const char *text,
                               ty_option_value *out_value, ty_error *error) {
    TY_TRY(ty_value_parse(option, text, out_value, error));
    if (out_value->real <= 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "\"%s\" must be above 0", text);
    }
    return TY_OK;
}

static ty_status parse_shares(const ty_option *option, const char *text, ty_option_value *out_value,
                              ty_error *error) {
    ty_word item;
    for (const char *list = text; ty_list_next(&list, TY_SHARE_SEPARATORS, &item);) {
        double share = 0;
        ty_word unit;
        if (ty_value_quantity(item, &share, &unit, NULL) != TY_OK || share <= 0 || share > 1e15 ||
            (unit.length != 0 && !ty_word_is(unit, "%"))) {
            return ty_fail(error, TY_INVALID_ARGUMENT,
                           "\"%s\" is not a list of numbers above 0, such as 3,1 or 0.75,0.25",
                           text);
        }
    }
    return ty_value_parse(option, text, out_value, error);
}

static ty_status parse_memory(const ty_option *option, const char *text, ty_option_value *out_value,
                              ty_error *error) {
    double percent = 0;
    ty_word unit;
    TY_TRY(ty_value_quantity(ty_word_of(text), &percent, &unit, error));
    if (!ty_word_is(unit, "%")) {
        return ty_value_parse(option, text, out_value, error);
    }
    if (percent <= 0 || percent > 100) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "\"%s\" must be above 0%% and at most 100%%",
                       text);
    }
    *out_value = (ty_option_value){
        .struct_size = sizeof *out_value, .is_set = 1, .real = percent / 100, .text = text};
    return TY_OK;
}

#define OPTION(name, kind, initial, ...)                                                           \
    .option = {.key = (name), .type = TY_OPTION_##kind, .default_value = (initial), __VA_ARGS__}
#define SIZE(name, text) OPTION(name, BYTES, "", .help = (text), .minimum = 1, .maximum = INT64_MAX)
#define PRECISIONS "f32|f16|bf16"

enum { MOST_STREAMS = 1024, MOST_THREADS = 4096, MOST_CACHED_PLANS = 65536 };

/* Choices are in the order of their enumerations in loader/context.h. */
static const ty_core_key keys[] = {
    {TY_SECTION_CORE, .per_session = true, .parse = parse_device_list,
     OPTION("devices", TEXT, "auto", .help = "auto, or devices in order of preference")},
    {TY_SECTION_CORE, .parse = parse_device_list,
     OPTION("exclude", TEXT, "", .help = "devices to leave out, under every plugin")},
    {TY_SECTION_CORE, .per_session = true,
     OPTION("fallback", CHOICE, "warn", .choices = "allow|warn|forbid",
            .help = "whether a node that no listed device can run goes to the CPU")},
    {TY_SECTION_CORE, OPTION("streams", INTEGER, "2", .minimum = 1, .maximum = MOST_STREAMS,
                             .help = "the size of every device's stream pool")},
    {TY_SECTION_CORE, .parse = parse_threads,
     OPTION("threads", INTEGER, "auto", .minimum = 1, .maximum = MOST_THREADS,
            .help = "CPU threads; auto follows the affinity mask and the cgroup quota")},
    {TY_SECTION_CORE, OPTION("plugin_path", TEXT, "", .help = "further folders of manifests")},
    {TY_SECTION_CORE, OPTION("probe", CHOICE, "isolated", .choices = "isolated|inline",
                             .help = "whether drivers are first tried in a process of their own")},
    {TY_SECTION_CORE, .parse = parse_timeout,
     OPTION("probe_timeout", DURATION, "10 s", .help = "how long a driver may take to answer")},

    {TY_SECTION_PLAN, .per_session = true,
     OPTION("strategy", CHOICE, "auto", .choices = "auto|tensor|layer|single",
            .help = "the first strategy to try")},
    {TY_SECTION_PLAN, .per_session = true, .parse = parse_shares,
     OPTION("split", TEXT, "", .help = "each listed device's share, such as 3,1")},
    {TY_SECTION_PLAN, .per_session = true,
     OPTION("precision", CHOICE, "f32", .choices = PRECISIONS,
            .help = "what f32 tensors are computed in")},
    {TY_SECTION_PLAN, .per_session = true,
     OPTION("tf32", BOOL, "false", .help = "lets products of f32 round their operands")},
    {TY_SECTION_PLAN, .per_session = true,
     OPTION("weights", CHOICE, "auto", .choices = "auto|resident|stream",
            .help = "whether weights stay on the device or are loaded in every run")},
    {TY_SECTION_PLAN, .per_session = true,
     OPTION("cache", INTEGER, "8", .minimum = 1, .maximum = MOST_CACHED_PLANS,
            .help = "how many plans a session keeps")},
    {TY_SECTION_PLAN, .per_session = true,
     OPTION("cancel_latency", DURATION, "100 ms",
            .help = "how much work is under way at once, in a session that can be cancelled")},

    {TY_SECTION_PLUGIN, OPTION("enabled", BOOL, "true", .help = "whether the plugin is loaded")},

    {TY_SECTION_DEVICE, .parse = parse_memory, SIZE("memory", "all allocations together")},
    {TY_SECTION_DEVICE, SIZE("max_allocation", "the largest buffer")},
    {TY_SECTION_DEVICE, SIZE("max_binding", "the largest operand of one kernel")},
    {TY_SECTION_DEVICE, SIZE("preferred_chunk", "the size of blocks that small tensors share")},
    {TY_SECTION_DEVICE, OPTION("streams", INTEGER, "", .minimum = 1, .maximum = MOST_STREAMS,
                               .help = "the size of this device's stream pool")},
    {TY_SECTION_DEVICE, OPTION("precision", CHOICE, "", .choices = PRECISIONS,
                               .help = "what this device computes f32 tensors in")},
};

const ty_core_key *ty_core_key_at(size_t index) {
    return index < TY_COUNT(keys) ? &keys[index] : NULL;
}

const ty_core_key *ty_core_key_find(ty_section_kind section, const char *key) {
    for (size_t i = 0; i < TY_COUNT(keys); i++) {
        if (keys[i].section == section && strcmp(keys[i].option.key, key) == 0) {
            return &keys[i];
        }
    }
    return NULL;
}

ty_status ty_core_key_parse(const ty_core_key *key, const char *text, ty_option_value *out_value,
                            ty_error *error) {
    if (key->parse != NULL && text[0] != '\0') {
        return key->parse(&key->option, text, out_value, error);
    }
    return ty_value_parse(&key->option, text, out_value, error);
}

ty_status ty_core_key_unknown(ty_section_kind kind, const char *section, ty_nearest *nearest,
                              ty_error *error) {
    static const char *const headings[] = {"core", "plan", "plugin.NAME", "device.NAME"};
    ty_word key = nearest->word;
    for (size_t i = 0; i < TY_COUNT(keys); i++) {
        if (keys[i].section == kind) {
            ty_nearest_offer(nearest, keys[i].option.key);
        } else if (ty_word_is(key, keys[i].option.key)) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "\"%.*s\" belongs in [%s], not in [%s]",
                           key.length, key.text, headings[keys[i].section], section);
        }
    }
    return ty_fail(error, TY_INVALID_ARGUMENT,
                   "unknown key \"%.*s\" in [%s]; the nearest is \"%s\"", key.length, key.text,
                   section, nearest->name);
}

ty_dtype ty_precision_dtype(const ty_option_value *value) {
    static const ty_dtype types[] = {TY_F32, TY_F16, TY_BF16};
    return types[value->integer];
}
