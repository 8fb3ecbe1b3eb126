/* From a device list and the [plan] keys to what a session plans with. */
#include "config/value.h"
#include "loader/loader.h"

#include <stdio.h>
#include <stdlib.h>

static ty_word plugin_part(ty_word name) {
    const char *colon = memchr(name.text, ':', (size_t)name.length);
    return colon == NULL ? name : (ty_word){name.text, (int)(colon - name.text)};
}

static bool list_reaches(const char *list, const ty_module *module) {
    ty_word name;
    while (ty_list_next(&list, TY_DEVICE_SEPARATORS, &name)) {
        if (ty_word_is(name, "auto") || ty_word_is(plugin_part(name), "uuid") ||
            ty_word_is(plugin_part(name), module->name)) {
            return true;
        }
    }
    return false;
}

/* Only its own plugin can tell which hardware an excluded name stands for. */
bool ty_module_is_wanted(const ty_module *module) {
    const ty_config *config = &module->context->config;
    return module->always || list_reaches(ty_config_core(config, "devices").text, module) ||
           list_reaches(ty_config_core(config, "exclude").text, module);
}

static bool is_in_environment(ty_word variable) {
    char name[256];
    (void)snprintf(name, sizeof name, "%.*s", variable.length, variable.text);
    return secure_getenv(name) != NULL;
}

bool ty_module_is_dormant(const ty_module *module) {
    if (module->environment == NULL) {
        return false;
    }
    ty_word item;
    const char *list = module->environment;
    while (ty_list_next(&list, TY_MANIFEST_SEPARATORS, &item)) {
        if (is_in_environment(item)) {
            return false;
        }
    }
    list = ty_config_core(&module->context->config, "devices").text;
    while (ty_list_next(&list, TY_DEVICE_SEPARATORS, &item)) {
        if (ty_word_is(plugin_part(item), module->name)) {
            return false;
        }
    }
    return true;
}

static ty_status refuse_name(const ty_context *context, ty_word name, ty_error *error) {
    for (uint32_t i = context->device_count; i < context->found_count; i++) {
        if (ty_device_matches(&context->devices[i], name)) {
            return ty_fail(error, TY_NOT_FOUND, "%.*s is left out by core.exclude = %s",
                           name.length, name.text,
                           ty_config_core(&context->config, "exclude").text);
        }
    }
    char present[640] = "none";
    size_t length = 0;
    for (uint32_t i = 0; i < context->device_count && length < sizeof present; i++) {
        length += (size_t)snprintf(present + length, sizeof present - length, "%s%s",
                                   i == 0 ? "" : ", ", context->devices[i].core.name);
    }
    ty_word plugin = plugin_part(name);
    const ty_module *module = ty_module_named(context, plugin);
    char cause[1100] = "";
    if (module != NULL && module->reason != NULL) {
        (void)snprintf(cause, sizeof cause, " (plugin %s: %s)", module->name, module->reason);
    } else if (module == NULL && !ty_word_is(plugin, "uuid")) {
        (void)snprintf(cause, sizeof cause, " (no plugin named %.*s is installed)", plugin.length,
                       plugin.text);
    }
    return ty_fail(error, TY_NOT_FOUND,
                   "there is no device %.*s%s. Devices found: %s. See `tensoryard doctor`",
                   name.length, name.text, cause, present);
}

static ty_status find_one(const ty_context *context, ty_word name, ty_listed_device **out_device,
                          ty_error *error) {
    ty_listed_device *devices = context->devices;
    uint32_t first = 0;
    while (first < context->device_count && !ty_device_matches(&devices[first], name)) {
        first++;
    }
    if (first >= context->device_count) {
        (void)refuse_name(context, name, error);
        return TY_NOT_FOUND;
    }
    for (uint32_t i = first + 1; i < context->device_count; i++) {
        if (ty_device_matches(&devices[i], name) &&
            devices[i].hardware != devices[first].hardware) {
            return ty_fail(error, TY_INVALID_ARGUMENT, "%.*s is ambiguous: it fits %s and %s",
                           name.length, name.text, devices[first].core.name, devices[i].core.name);
        }
    }
    *out_device = &devices[first];
    return TY_OK;
}

ty_status ty_context_find_device(const ty_context *context, const char *name,
                                 ty_core_device **out_device, ty_error *error) {
    ty_listed_device *device = NULL;
    TY_TRY(find_one(context, ty_word_of(name), &device, error));
    *out_device = &device->core;
    return TY_OK;
}

/* Adds a device once. Unless it was named itself, hardware that is already there is not added. */
static void choose(ty_selection *selection, ty_listed_device *device, bool named) {
    for (uint32_t i = 0; i < selection->device_count; i++) {
        const ty_listed_device *chosen = (const ty_listed_device *)selection->devices[i];
        if (chosen == device || (!named && chosen->hardware == device->hardware)) {
            return;
        }
    }
    selection->devices[selection->device_count++] = &device->core;
}

static ty_status choose_named(const ty_context *context, ty_word name, ty_selection *selection,
                              ty_error *error) {
    if (plugin_part(name).length != name.length) {
        ty_listed_device *device = NULL;
        TY_TRY(find_one(context, name, &device, error));
        choose(selection, device, !ty_word_is(plugin_part(name), "uuid"));
        return TY_OK;
    }
    bool found = false;
    for (uint32_t i = 0; i < context->device_count; i++) {
        if (ty_device_matches(&context->devices[i], name)) {
            choose(selection, &context->devices[i], false);
            found = true;
        }
    }
    return found ? TY_OK : refuse_name(context, name, error);
}

static bool is_real(const ty_core_device *device, ty_device_kind kind) {
    return device->description.kind == kind && !atomic_load(&device->lost) &&
           (device->description.flags & TY_DEVICE_SIMULATED) == 0;
}

/* One that works in this process's memory is preferred. */
static ty_listed_device *find_cpu(const ty_context *context) {
    ty_listed_device *found = NULL;
    for (uint32_t i = 0; i < context->device_count; i++) {
        ty_listed_device *device = &context->devices[i];
        if (is_real(&device->core, TY_KIND_CPU)) {
            if ((device->core.description.flags & TY_DEVICE_HOST_MEMORY) != 0) {
                return device;
            }
            found = found == NULL ? device : found;
        }
    }
    return found;
}

static ty_status choose_automatically(const ty_context *context, ty_selection *selection,
                                      ty_error *error) {
    static const ty_device_kind kinds[] = {TY_KIND_DISCRETE, TY_KIND_ACCELERATOR,
                                           TY_KIND_INTEGRATED};
    selection->automatic = true;
    for (size_t kind = 0; kind < TY_COUNT(kinds); kind++) {
        for (uint32_t i = 0; i < context->device_count; i++) {
            if (is_real(&context->devices[i].core, kinds[kind])) {
                choose(selection, &context->devices[i], false);
            }
        }
    }
    ty_listed_device *cpu = find_cpu(context);
    if (selection->device_count == 0 && cpu != NULL) {
        choose(selection, cpu, false);
    }
    if (selection->device_count == 0 && context->found_count > context->device_count) {
        return ty_fail(error, TY_NOT_FOUND,
                       "there is no device to run on: core.exclude = %s leaves no CPU and no "
                       "accelerator, and simulated or software devices must be named",
                       ty_config_core(&context->config, "exclude").text);
    }
    if (selection->device_count == 0) {
        return ty_fail(error, TY_NOT_FOUND,
                       "there is no device to run on: no CPU and no accelerator was found, and "
                       "simulated or software devices must be named. See `tensoryard doctor`");
    }
    return TY_OK;
}

static const ty_setting *setting_of(const ty_context *context, const ty_config *overrides,
                                    ty_section_kind kind, const char *key) {
    const ty_setting *setting = ty_config_find(overrides, kind, "", key);
    return setting != NULL ? setting : ty_config_find(&context->config, kind, "", key);
}

static ty_option_value value_of(const ty_context *context, const ty_config *overrides,
                                ty_section_kind kind, const char *key) {
    return ty_setting_value(setting_of(context, overrides, kind, key), kind, key);
}

ty_status ty_devices_choose(const ty_context *context, const ty_config *overrides,
                            ty_selection *selection, ty_error *error) {
    selection->device_count = 0;
    selection->devices = calloc(context->device_count + 1, sizeof *selection->devices);
    if (selection->devices == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while choosing devices");
    }
    const char *list = value_of(context, overrides, TY_SECTION_CORE, "devices").text;
    ty_word name;
    while (ty_list_next(&list, TY_DEVICE_SEPARATORS, &name)) {
        ty_status status = ty_word_is(name, "auto")
                               ? choose_automatically(context, selection, error)
                               : choose_named(context, name, selection, error);
        if (status != TY_OK) {
            ty_setting_blame(setting_of(context, overrides, TY_SECTION_CORE, "devices"), error);
            return status;
        }
    }
    ty_listed_device *cpu = find_cpu(context);
    selection->fallback_device = cpu == NULL ? NULL : &cpu->core;
    for (uint32_t i = 0; i < selection->device_count; i++) {
        if (selection->devices[i] == selection->fallback_device) {
            selection->fallback_device = NULL;
        }
    }
    return TY_OK;
}

static ty_status read_shares(const ty_setting *split, ty_selection *selection, ty_error *error) {
    if (split == NULL || !split->value.is_set) {
        return TY_OK;
    }
    selection->shares = calloc(selection->device_count + 1, sizeof *selection->shares);
    if (selection->shares == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while choosing devices");
    }
    uint32_t count = 0;
    ty_word item;
    for (const char *list = split->text; ty_list_next(&list, TY_SHARE_SEPARATORS, &item); count++) {
        ty_word unit;
        if (count < selection->device_count) {
            TY_TRY(ty_value_quantity(item, &selection->shares[count], &unit, error));
        }
    }
    if (count != selection->device_count) {
        ty_error_format(error, TY_INVALID_ARGUMENT,
                        "\"%s\" needs one share for each chosen device: it has %u, for %u",
                        split->text, count, selection->device_count);
        ty_setting_blame(split, error);
        return TY_INVALID_ARGUMENT;
    }
    return TY_OK;
}

static ty_status check_overrides(const ty_config *overrides, ty_error *error) {
    for (size_t i = 0; overrides != NULL && i < overrides->count; i++) {
        const ty_setting *setting = &overrides->settings[i];
        const ty_core_key *key = ty_core_key_find(setting->kind, setting->key);
        if (setting->key[0] != '\0' && (key == NULL || !key->per_session)) {
            ty_error_format(error, TY_INVALID_ARGUMENT,
                            "a session can set only core.devices, core.fallback and [plan]; give "
                            "this to the context");
            ty_setting_blame(setting, error);
            return TY_INVALID_ARGUMENT;
        }
    }
    return TY_OK;
}

ty_status ty_context_select(const ty_context *context, const ty_config *overrides,
                            ty_selection *out_selection, ty_error *error) {
    *out_selection = (ty_selection){0};
    TY_TRY(ty_context_check_process(context, error));
    TY_TRY(check_overrides(overrides, error));
    ty_option_value precision = value_of(context, overrides, TY_SECTION_PLAN, "precision");
    *out_selection = (ty_selection){
        .fallback = (ty_fallback)value_of(context, overrides, TY_SECTION_CORE, "fallback").integer,
        .strategy = (ty_strategy)value_of(context, overrides, TY_SECTION_PLAN, "strategy").integer,
        .precision = ty_precision_dtype(&precision),
        .reduced_f32 = value_of(context, overrides, TY_SECTION_PLAN, "tf32").integer != 0,
        .weights = (ty_residence)value_of(context, overrides, TY_SECTION_PLAN, "weights").integer,
        .cached_plans = (uint32_t)value_of(context, overrides, TY_SECTION_PLAN, "cache").integer,
        .cancel_latency = value_of(context, overrides, TY_SECTION_PLAN, "cancel_latency").real,
    };
    ty_status status = ty_devices_choose(context, overrides, out_selection, error);
    if (status == TY_OK) {
        const ty_setting *split = setting_of(context, overrides, TY_SECTION_PLAN, "split");
        status = read_shares(split, out_selection, error);
    }
    if (status != TY_OK) {
        ty_selection_release(out_selection);
    }
    return status;
}

void ty_selection_release(ty_selection *selection) {
    free(selection->devices);
    free(selection->shares);
    *selection = (ty_selection){0};
}
