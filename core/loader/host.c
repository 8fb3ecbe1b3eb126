/* The services that a plugin gets, and the checking of its settings. */
#include "config/value.h"
#include "loader/loader.h"

#include <limits.h>

/* Whether a setting is in the plugin's section, or in a device section that starts with its name.
   If so, gives the device's ID, which is empty where the section names no single device. */
static bool belongs_to(const ty_module *module, const ty_setting *setting, const char **out_id) {
    ty_word rest = ty_word_of(setting->subject);
    if (!ty_word_skip(&rest, module->name) ||
        (rest.length > 0 && (setting->kind != TY_SECTION_DEVICE || !ty_word_skip(&rest, ":")))) {
        return false;
    }
    *out_id = rest.text;
    return true;
}

static const ty_option *declared_option(const ty_module *module, ty_section_kind kind,
                                        const char *key) {
    for (uint32_t i = 0; i < module->backend.api.option_count; i++) {
        const ty_option *option = &module->options[i];
        if ((option->per_device != 0) == (kind == TY_SECTION_DEVICE) &&
            ty_word_is(ty_word_of(key), option->key)) {
            return option;
        }
    }
    return NULL;
}

static ty_status refuse_key(const ty_module *module, const ty_setting *setting, ty_error *error) {
    ty_nearest nearest = {.word = ty_word_of(setting->key)};
    for (uint32_t i = 0; i < module->backend.api.option_count; i++) {
        if ((module->options[i].per_device != 0) == (setting->kind == TY_SECTION_DEVICE)) {
            ty_nearest_offer(&nearest, module->options[i].key);
        }
    }
    ty_status status = ty_core_key_unknown(setting->kind, setting->section, &nearest, error);
    ty_setting_blame(&(ty_setting){.key = "", .file = setting->file, .line = setting->line}, error);
    return status;
}

static ty_status check_setting(ty_module *module, ty_setting *setting, ty_error *error) {
    const ty_option *option = declared_option(module, setting->kind, setting->key);
    if (option == NULL) {
        return refuse_key(module, setting, error);
    }
    ty_status status = ty_value_parse(option, setting->text, &setting->value, error);
    if (status != TY_OK) {
        ty_setting_blame(setting, error);
        return status;
    }
    ty_arena *arena = &module->context->config.arena;
    if (setting->value.is_set && option->type == TY_OPTION_PATH) {
        setting->value.text = ty_path_resolve(arena, setting->file, ty_word_of(setting->text));
    } else if (setting->value.is_set && option->type == TY_OPTION_CHOICE) {
        ty_word choice = ty_value_choice(option, setting->value.integer);
        setting->value.text = ty_arena_printf(arena, "%.*s", choice.length, choice.text);
    }
    return setting->value.text == NULL ? ty_loader_out_of_memory(error) : TY_OK;
}

static void host_log(void *user, ty_log_level level, const char *message) {
    const ty_module *module = user;
    ty_context_log(module->context, level, "%s: %s", module->name, message);
}

static void host_option(void *user, const char *device_id, const char *key,
                        ty_option_value *out_value) {
    const ty_module *module = user;
    const ty_config *config = &module->context->config;
    ty_section_kind kind = device_id == NULL ? TY_SECTION_PLUGIN : TY_SECTION_DEVICE;
    ty_option_value value = {.struct_size = sizeof value, .text = ""};
    for (size_t i = config->count; i-- > 0;) {
        const ty_setting *setting = &config->settings[i];
        const char *id = NULL;
        if (setting->kind == kind && ty_word_is(ty_word_of(key), setting->key) &&
            belongs_to(module, setting, &id) &&
            (device_id == NULL || id[0] == '\0' || ty_word_is(ty_word_of(device_id), id))) {
            value = setting->value.is_set ? setting->value : value;
            break;
        }
    }
    const ty_option *option = declared_option(module, kind, key);
    if (!value.is_set && option != NULL) {
        (void)ty_value_parse(option, option->default_value, &value, NULL);
    }
    ty_struct_copy(out_value, out_value->struct_size, &value);
}

static const char *host_configured_device(void *user, uint32_t index) {
    const ty_module *module = user;
    return index < module->configured_count ? module->configured_devices[index] : NULL;
}

static ty_status note_device(ty_module *module, const char *id, ty_error *error) {
    for (uint32_t i = module->configured_count; i-- > 0;) {
        if (strcmp(module->configured_devices[i], id) == 0) {
            return TY_OK;
        }
    }
    const char **ids = ty_arena_grow(&module->context->config.arena, module->configured_devices,
                                     module->configured_count, sizeof *ids);
    if (ids == NULL) {
        return ty_loader_out_of_memory(error);
    }
    module->configured_devices = ids;
    ids[module->configured_count++] = id;
    return TY_OK;
}

static bool is_named(const ty_module *module) {
    const char *list = ty_config_core(&module->context->config, "devices").text;
    ty_word name;
    while (ty_list_next(&list, TY_DEVICE_SEPARATORS, &name)) {
        if (ty_word_skip(&name, module->name) && (name.length == 0 || name.text[0] == ':')) {
            return true;
        }
    }
    return false;
}

ty_status ty_module_configure(ty_module *module, ty_error *error) {
    ty_config *config = &module->context->config;
    for (size_t i = 0; i < config->count; i++) {
        ty_setting *setting = &config->settings[i];
        const char *id = NULL;
        if (!belongs_to(module, setting, &id)) {
            continue;
        }
        if (id[0] != '\0') {
            TY_TRY(note_device(module, id, error));
        }
        if (setting->key[0] != '\0' && ty_core_key_find(setting->kind, setting->key) == NULL) {
            TY_TRY(check_setting(module, setting, error));
        }
    }
    module->host = (ty_host){.struct_size = sizeof module->host,
                             .thread_count = module->context->thread_count,
                             .context = module,
                             .named = is_named(module),
                             .log = host_log,
                             .option = host_option,
                             .configured_device = host_configured_device};
    char folder[PATH_MAX];
    if (ty_user_path("XDG_CACHE_HOME", ".cache", "tensoryard", folder, sizeof folder)) {
        module->host.cache_folder = ty_arena_printf(&config->arena, "%s/%s", folder, module->name);
        if (module->host.cache_folder == NULL) {
            return ty_loader_out_of_memory(error);
        }
    }
    return TY_OK;
}
