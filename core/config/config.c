#include "config/config.h"

#include <stdlib.h>
#include <string.h>

static ty_status out_of_memory(ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for the settings");
}

ty_status ty_config_create(ty_config **out_config, ty_error *error) {
    if (out_config == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ty_config_create: out_config is NULL");
    }
    *out_config = calloc(1, sizeof **out_config);
    return *out_config == NULL ? out_of_memory(error) : TY_OK;
}

void ty_config_release(ty_config *config) {
    if (config != NULL) {
        ty_arena_release(&config->arena);
        free(config);
    }
}

void ty_config_set_log(ty_config *config, ty_log_function log, void *user) {
    if (config != NULL) {
        config->log = log;
        config->log_user = user;
    }
}

static ty_status classify(ty_setting *setting, ty_error *error) {
    static const char *const starts[] = {"core", "plan", "plugin.", "device."};
    ty_nearest nearest = {.word = {setting->section, (int)strcspn(setting->section, ".: ")}};
    for (size_t kind = 0; kind < TY_COUNT(starts); kind++) {
        ty_word rest = ty_word_of(setting->section);
        if (ty_word_skip(&rest, starts[kind]) && (rest.length > 0) == (kind >= TY_SECTION_PLUGIN)) {
            setting->kind = (ty_section_kind)kind;
            setting->subject = rest.text + strspn(rest.text, " \t");
            return TY_OK;
        }
        ty_nearest_offer(&nearest, starts[kind]);
    }
    return ty_fail(error, TY_INVALID_ARGUMENT,
                   "unknown section [%s]; the nearest is [%s%s]. There are [core], [plan], "
                   "[plugin.NAME] and [device.NAME]",
                   setting->section, nearest.name, strchr(nearest.name, '.') ? "NAME" : "");
}

static ty_status check(ty_setting *setting, ty_error *error) {
    TY_TRY(classify(setting, error));
    const ty_core_key *key = ty_core_key_find(setting->kind, setting->key);
    if (key != NULL) {
        ty_status status = ty_core_key_parse(key, setting->text, &setting->value, error);
        if (status != TY_OK) {
            ty_error_prefix(error, "%s.%s", setting->section, setting->key);
        }
        return status;
    }
    /* A plugin checks its own keys, but a UUID belongs to no one plugin. */
    ty_word subject = ty_word_of(setting->subject);
    if (setting->key[0] != '\0' &&
        (setting->kind < TY_SECTION_PLUGIN || ty_word_skip(&subject, "uuid:"))) {
        ty_nearest nearest = {.word = ty_word_of(setting->key)};
        return ty_core_key_unknown(setting->kind, setting->section, &nearest, error);
    }
    return TY_OK;
}

ty_status ty_config_add(ty_config *config, const ty_setting *setting, ty_error *error) {
    ty_arena *arena = &config->arena;
    char *section = ty_arena_printf(arena, "%s", setting->section);
    char *key = ty_arena_printf(arena, "%s", setting->key);
    char *text = ty_arena_printf(arena, "%s", setting->text);
    char *file = setting->file == NULL ? NULL : ty_arena_printf(arena, "%s", setting->file);
    if (section == NULL || key == NULL || text == NULL || (setting->file != NULL && file == NULL)) {
        return out_of_memory(error);
    }
    ty_lower_case(section);
    ty_lower_case(key);
    ty_setting added = {
        .section = section, .key = key, .text = text, .file = file, .line = setting->line};
    TY_TRY(check(&added, error));
    ty_setting *settings = ty_arena_grow(arena, config->settings, config->count, sizeof added);
    if (settings == NULL) {
        return out_of_memory(error);
    }
    config->settings = settings;
    settings[config->count++] = added;
    return TY_OK;
}

ty_status ty_config_merge(ty_config *config, const ty_config *source, ty_error *error) {
    for (size_t i = 0; i < source->count; i++) {
        TY_TRY(ty_config_add(config, &source->settings[i], error));
    }
    ty_config_set_log(config, source->log, source->log_user);
    return TY_OK;
}

static const char *copy_trimmed(ty_arena *arena, ty_word word) {
    word = ty_word_trim(word);
    return ty_arena_printf(arena, "%.*s", word.length, word.text);
}

ty_status ty_config_set(ty_config *config, const char *key, const char *value, ty_error *error) {
    if (config == NULL || key == NULL || value == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ty_config_set: an argument is NULL");
    }
    const char *dot = strrchr(key, '.');
    if (dot == NULL || ty_word_trim(ty_word_of(dot + 1)).length == 0) {
        return ty_fail(error, TY_INVALID_ARGUMENT,
                       "\"%s\" is not SECTION.KEY, such as core.devices or device.cuda:0.memory",
                       key);
    }
    ty_setting setting = {
        .section = copy_trimmed(&config->arena, (ty_word){key, (int)(dot - key)}),
        .key = copy_trimmed(&config->arena, ty_word_of(dot + 1)),
        .text = copy_trimmed(&config->arena, ty_word_of(value)),
    };
    if (setting.section == NULL || setting.key == NULL || setting.text == NULL) {
        return out_of_memory(error);
    }
    return ty_config_add(config, &setting, error);
}

const ty_setting *ty_config_find(const ty_config *config, ty_section_kind kind, const char *subject,
                                 const char *key) {
    for (size_t i = config == NULL ? 0 : config->count; i-- > 0;) {
        const ty_setting *setting = &config->settings[i];
        if (setting->kind == kind && strcmp(setting->key, key) == 0 &&
            strcmp(setting->subject, subject) == 0) {
            return setting;
        }
    }
    return NULL;
}

ty_option_value ty_setting_value(const ty_setting *setting, ty_section_kind kind, const char *key) {
    if (setting != NULL && setting->value.is_set) {
        return setting->value;
    }
    const ty_core_key *definition = ty_core_key_find(kind, key);
    ty_option_value value = {.struct_size = sizeof value, .text = ""};
    (void)ty_core_key_parse(definition, definition->option.default_value, &value, NULL);
    return value;
}

ty_option_value ty_config_core(const ty_config *config, const char *key) {
    return ty_setting_value(ty_config_find(config, TY_SECTION_CORE, "", key), TY_SECTION_CORE, key);
}

void ty_setting_blame(const ty_setting *setting, ty_error *error) {
    if (setting == NULL) {
        return;
    }
    if (setting->key[0] != '\0') {
        ty_error_prefix(error, "%s.%s", setting->section, setting->key);
    }
    if (setting->file != NULL) {
        ty_error_prefix(error, "%s:%u", setting->file, setting->line);
    }
}
