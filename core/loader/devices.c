/* The device list: descriptions with the settings applied, identity across plugins, exclusion. */
#include "loader/loader.h"

#include <math.h>
#include <stdio.h>

enum { DEFAULT_ALIGNMENT = 64 };

static uint64_t least(uint64_t left, uint64_t right) {
    return left < right ? left : right;
}

/* Hyphens, and the "GPU-" that NVIDIA's tools print, are ignored. */
static bool has_uuid_prefix(const char *uuid, ty_word prefix) {
    (void)ty_word_skip(&prefix, "gpu-");
    int matched = 0;
    for (int i = 0; i < prefix.length; i++) {
        if (prefix.text[i] == '-') {
            continue;
        }
        char digit[] = {uuid[matched++], '\0'};
        if (digit[0] == '\0' || !ty_word_is((ty_word){prefix.text + i, 1}, digit)) {
            return false;
        }
    }
    return matched > 0;
}

bool ty_device_matches(const ty_listed_device *device, ty_word name) {
    if (ty_word_skip(&name, "uuid:")) {
        return has_uuid_prefix(device->uuid, name);
    }
    return ty_word_is(name, device->core.name) || ty_word_is(name, device->core.backend->name);
}

const ty_setting *ty_device_setting(const ty_listed_device *device, const char *key) {
    const ty_config *config = &device->core.context->config;
    for (size_t i = config->count; i-- > 0;) {
        const ty_setting *setting = &config->settings[i];
        if (setting->kind == TY_SECTION_DEVICE && strcmp(setting->key, key) == 0 &&
            ty_device_matches(device, ty_word_of(setting->subject))) {
            return setting->text[0] == '\0' ? NULL : setting;
        }
    }
    return NULL;
}

static ty_status lower_limit(const ty_listed_device *device, const char *key, uint64_t *limit,
                             ty_error *error) {
    const ty_setting *setting = ty_device_setting(device, key);
    if (setting == NULL) {
        return TY_OK;
    }
    uint64_t wanted = (uint64_t)setting->value.integer;
    if (wanted == 0 && *limit == 0) {
        ty_error_format(error, TY_INVALID_ARGUMENT,
                        "%s does not know its total memory, so give a size, not a percentage",
                        device->core.name);
        ty_setting_blame(setting, error);
        return TY_INVALID_ARGUMENT;
    }
    if (wanted == 0) {
        double share = ceil((double)*limit * setting->value.real);
        wanted = share < (double)*limit ? (uint64_t)share : *limit;
    }
    if (*limit != 0 && wanted > *limit) {
        ty_error warning;
        ty_error_format(&warning, TY_OK, "%s allows %s, and a limit cannot be raised to %s",
                        device->core.name, ty_bytes_text(*limit).text, ty_bytes_text(wanted).text);
        ty_setting_blame(setting, &warning);
        ty_context_log(device->core.context, TY_LOG_WARNING, "%s", warning.message);
        return TY_OK;
    }
    *limit = wanted;
    return TY_OK;
}

static ty_status limit_memory(ty_listed_device *device, ty_error *error) {
    ty_device_description *description = &device->core.description;
    uint64_t total = description->memory;
    if (total != 0 && description->available > total) {
        ty_context_log(device->core.context, TY_LOG_WARNING,
                       "%s reports %s free of %s in all; the total is used", device->core.name,
                       ty_bytes_text(description->available).text, ty_bytes_text(total).text);
        description->available = total;
    }
    TY_TRY(lower_limit(device, "memory", &description->memory, error));
    if (description->memory == total) {
        return TY_OK;
    }
    /* A cap is on our own allocations, so the driver's reserve comes first out of what lies above
       it. That part is still not available. */
    uint64_t above = total == 0 ? description->driver_bytes
                                : least(description->driver_bytes, total - description->memory);
    description->driver_bytes -= above;
    if (description->available != 0) {
        description->available -= least(above, description->available - 1);
        description->available = least(description->available, description->memory);
    }
    return TY_OK;
}

static ty_status apply_settings(ty_listed_device *device, ty_error *error) {
    ty_core_device *core = &device->core;
    ty_device_description *description = &core->description;
    TY_TRY(limit_memory(device, error));
    TY_TRY(lower_limit(device, "max_allocation", &description->max_allocation, error));
    TY_TRY(lower_limit(device, "max_binding", &description->max_binding, error));
    const ty_setting *chunk = ty_device_setting(device, "preferred_chunk");
    if (chunk != NULL) {
        description->preferred_chunk = (uint64_t)chunk->value.integer;
    }
    const ty_setting *streams = ty_device_setting(device, "streams");
    core->streams =
        (uint32_t)(streams != NULL ? streams->value.integer
                                   : ty_config_core(&core->context->config, "streams").integer);
    if (description->max_streams != 0 && core->streams > description->max_streams) {
        core->streams = description->max_streams;
    }
    const ty_setting *precision = ty_device_setting(device, "precision");
    core->precision = precision == NULL ? 0 : ty_precision_dtype(&precision->value);
    return TY_OK;
}

static ty_status describe(const ty_core_device *device, ty_device_description *description,
                          ty_error *error) {
    const ty_backend *backend = device->backend;
    *description = (ty_device_description){.struct_size = sizeof *description};
    ty_error_format(error, TY_OK, "no reason was given");
    TY_TRY(backend->api.describe(backend->plugin, device->index, description, error));
    description->id[sizeof description->id - 1] = '\0';
    description->product[sizeof description->product - 1] = '\0';
    description->pci_address[sizeof description->pci_address - 1] = '\0';
    description->machine[sizeof description->machine - 1] = '\0';
    if (description->id[0] == '\0') {
        (void)snprintf(description->id, sizeof description->id, "%u", device->index);
    }
    if (description->alignment == 0) {
        description->alignment = DEFAULT_ALIGNMENT;
    }
    if ((description->alignment & (description->alignment - 1)) != 0) {
        return ty_fail(error, TY_DEVICE_ERROR, "its alignment is not a power of two");
    }
    return TY_OK;
}

uint64_t ty_core_device_available(const ty_core_device *device) {
    ty_device_description now;
    ty_error ignored;
    if (describe(device, &now, &ignored) != TY_OK) {
        return 0;
    }
    uint64_t memory = device->description.memory;
    return memory == 0 ? now.available : least(now.available, memory);
}

static ty_status add_device(ty_module *module, uint32_t index, ty_error *error) {
    static const uint8_t no_uuid[TY_UUID_DIGITS / 2];
    ty_context *context = module->context;
    ty_listed_device *device = &context->devices[context->found_count];
    ty_core_device *core = &device->core;
    core->context = context;
    core->backend = &module->backend;
    core->index = index;
    ty_error problem;
    ty_status status = describe(core, &core->description, &problem);
    if (status == TY_OUT_OF_MEMORY || status == TY_INVALID_ARGUMENT) {
        return ty_fail(error, status, "plugin %s: %s", module->name, problem.message);
    }
    if (status != TY_OK) {
        ty_error_prefix(&problem, "device %u is left out", index);
        module->host.log(module, TY_LOG_WARNING, problem.message);
        return ty_module_settle(module, TY_PLUGIN_LOADED, problem.message, error);
    }
    core->name =
        ty_arena_printf(&context->config.arena, "%s:%s", module->name, core->description.id);
    if (core->name == NULL) {
        return ty_loader_out_of_memory(error);
    }
    if (memcmp(core->description.uuid, no_uuid, sizeof no_uuid) != 0) {
        for (size_t i = 0; i < sizeof no_uuid; i++) {
            (void)snprintf(device->uuid + 2 * i, 3, "%02x", core->description.uuid[i]);
        }
    }
    context->found_count++;
    return apply_settings(device, error);
}

static bool same_hardware(const ty_listed_device *left, const ty_listed_device *right) {
    return left == right ||
           (left->uuid[0] != '\0' && strcmp(left->uuid, right->uuid) == 0 &&
            strcmp(left->core.description.machine, right->core.description.machine) == 0);
}

static void mark_excluded(ty_context *context) {
    const char *list = ty_config_core(&context->config, "exclude").text;
    ty_word name;
    while (ty_list_next(&list, TY_DEVICE_SEPARATORS, &name)) {
        for (uint32_t i = 0; i < context->found_count; i++) {
            if (!ty_device_matches(&context->devices[i], name)) {
                continue;
            }
            for (uint32_t j = 0; j < context->found_count; j++) {
                ty_listed_device *other = &context->devices[j];
                other->excluded = other->excluded || same_hardware(&context->devices[i], other);
            }
        }
    }
}

/* Moves the excluded devices to the end, keeping the order of the others, and numbers them all. */
static void arrange(ty_context *context) {
    ty_listed_device *devices = context->devices;
    for (uint32_t i = 0; i < context->found_count; i++) {
        if (!devices[i].excluded) {
            ty_listed_device kept = devices[i];
            devices[i] = devices[context->device_count];
            devices[context->device_count++] = kept;
        }
    }
    for (uint32_t i = 0; i < context->found_count; i++) {
        devices[i].core.number = i;
        devices[i].hardware = devices;
        while (!same_hardware(devices[i].hardware, &devices[i])) {
            devices[i].hardware++;
        }
    }
}

ty_status ty_devices_list(ty_context *context, ty_error *error) {
    size_t count = 0;
    for (uint32_t i = 0; i < context->module_count; i++) {
        count += context->modules[i].device_count;
    }
    context->devices = ty_arena_allocate(&context->config.arena, count, sizeof *context->devices);
    if (context->devices == NULL) {
        return ty_loader_out_of_memory(error);
    }
    for (uint32_t i = 0; i < context->module_count; i++) {
        for (uint32_t index = 0; index < context->modules[i].device_count; index++) {
            TY_TRY(add_device(&context->modules[i], index, error));
        }
    }
    mark_excluded(context);
    arrange(context);
    return TY_OK;
}
