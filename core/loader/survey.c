/* What a context tells about its plugins and its settings. */
#include "base/record.h"
#include "loader/loader.h"

/* Warns if the plugin part of a name is not installed, but the name looks like a slip. A name that
   is far from all of ours is left alone: one file serves many machines. */
static void review_name(const ty_context *context, const ty_setting *setting, ty_word name,
                        bool device) {
    const char *colon = device ? memchr(name.text, ':', (size_t)name.length) : NULL;
    ty_word plugin = ty_word_trim(colon ? (ty_word){name.text, (int)(colon - name.text)} : name);
    ty_word id =
        colon ? (ty_word){colon + 1, (int)(name.text + name.length - colon - 1)} : (ty_word){"", 0};
    bool spaced = memchr(name.text, ' ', (size_t)name.length) != NULL;
    if (ty_word_is(plugin, "uuid") || (!spaced && ty_module_named(context, plugin) != NULL)) {
        return;
    }
    if (colon == NULL) {
        /* As in cuda0, cuda.0 and cuda_0. */
        while (plugin.length > 1 && strchr("0123456789", plugin.text[plugin.length - 1])) {
            plugin.length--;
        }
        id = (ty_word){plugin.text + plugin.length, name.length - plugin.length};
        while (plugin.length > 1 && strchr(".-_: ", plugin.text[plugin.length - 1])) {
            plugin.length--;
        }
    }
    ty_nearest nearest = {.word = plugin};
    for (uint32_t i = 0; i < context->module_count; i++) {
        ty_word rest = name;
        if (ty_word_skip(&rest, context->modules[i].name) && rest.length > 1 &&
            strchr(".: ", rest.text[0]) != NULL) {
            nearest = (ty_nearest){.name = context->modules[i].name};
            id = (ty_word){rest.text + 1, rest.length - 1};
            break;
        }
        ty_nearest_offer(&nearest, context->modules[i].name);
    }
    /* Short names with another first letter, such as npu beside cpu, are names of their own. */
    if (nearest.name != NULL && nearest.distance <= 1 &&
        (plugin.length > 3 || name.text[0] == nearest.name[0])) {
        plugin = ty_word_of(nearest.name);
    } else if (!device || colon != NULL || id.length == 0) {
        return;
    }
    id = device ? ty_word_trim(id) : (ty_word){"", 0};
    ty_error warning;
    ty_error_format(&warning, TY_OK,
                    "there is no %s \"%.*s\", so this has no effect; did you mean "
                    "\"%.*s%s%.*s\"?",
                    device ? "device" : "plugin", name.length, name.text, plugin.length,
                    plugin.text, id.length > 0 ? ":" : "", id.length, id.text);
    ty_setting_blame(setting, &warning);
    ty_context_log(context, TY_LOG_WARNING, "%s", warning.message);
}

void ty_sections_review(const ty_context *context) {
    const ty_config *config = &context->config;
    for (size_t i = 0; i < config->count; i++) {
        const ty_setting *setting = &config->settings[i];
        bool opens_section = setting->key[0] == '\0' || setting->file == NULL;
        if (setting->kind >= TY_SECTION_PLUGIN && opens_section) {
            review_name(context, setting, ty_word_of(setting->subject),
                        setting->kind == TY_SECTION_DEVICE);
        }
    }
    const ty_setting *exclude = ty_config_find(config, TY_SECTION_CORE, "", "exclude");
    const char *list = exclude == NULL ? "" : exclude->text;
    ty_word name;
    while (ty_list_next(&list, TY_DEVICE_SEPARATORS, &name)) {
        review_name(context, exclude, name, true);
    }
}

/* A section of the listing. */
typedef struct scope {
    ty_section_kind kind;
    const char *section;
    const ty_module *module;        /* of a plugin or a device */
    const ty_listed_device *device; /* of a device */
} scope;

static ty_status list_option(ty_context *context, const scope *where, const ty_option *option,
                             ty_error *error) {
    const char *subject = where->module == NULL ? "" : where->module->name;
    const ty_setting *setting =
        where->device != NULL ? ty_device_setting(where->device, option->key)
                              : ty_config_find(&context->config, where->kind, subject, option->key);
    ty_setting_info *settings = ty_arena_grow(&context->config.arena, context->settings,
                                              context->setting_count, sizeof *settings);
    if (settings == NULL || where->section == NULL) {
        return ty_loader_out_of_memory(error);
    }
    bool is_set = setting != NULL && setting->text[0] != '\0';
    context->settings = settings;
    settings[context->setting_count++] = (ty_setting_info){
        .struct_size = sizeof *settings,
        .is_default = !is_set,
        .section = where->section,
        .key = option->key,
        .value = is_set ? setting->text : option->default_value,
        .help = option->help == NULL ? "" : option->help,
        .choices = option->choices,
        .file = is_set ? setting->file : NULL,
        .line = is_set ? setting->line : 0,
    };
    return TY_OK;
}

static ty_status list_section(ty_context *context, const scope *where, ty_error *error) {
    const ty_core_key *key = NULL;
    for (size_t i = 0; (key = ty_core_key_at(i)) != NULL; i++) {
        if (key->section == where->kind) {
            TY_TRY(list_option(context, where, &key->option, error));
        }
    }
    const ty_module *module = where->module;
    if (module == NULL || module->options == NULL) {
        return TY_OK;
    }
    for (uint32_t i = 0; i < module->backend.api.option_count; i++) {
        const ty_option *option = &module->options[i];
        if ((option->per_device != 0) == (where->device != NULL)) {
            TY_TRY(list_option(context, where, option, error));
        }
    }
    return TY_OK;
}

ty_status ty_settings_list(ty_context *context, ty_error *error) {
    ty_arena *arena = &context->config.arena;
    TY_TRY(list_section(context, &(scope){.kind = TY_SECTION_CORE, .section = "core"}, error));
    TY_TRY(list_section(context, &(scope){.kind = TY_SECTION_PLAN, .section = "plan"}, error));
    for (uint32_t i = 0; i < context->module_count; i++) {
        const ty_module *module = &context->modules[i];
        if (module->state == TY_PLUGIN_REPLACED) {
            continue;
        }
        scope where = {TY_SECTION_PLUGIN, ty_arena_printf(arena, "plugin.%s", module->name), module,
                       NULL};
        TY_TRY(list_section(context, &where, error));
        for (uint32_t j = 0; j < context->device_count; j++) {
            const ty_listed_device *device = &context->devices[j];
            if (device->core.backend == &module->backend) {
                const char *section = ty_arena_printf(arena, "device.%s", device->core.name);
                where = (scope){TY_SECTION_DEVICE, section, module, device};
                TY_TRY(list_section(context, &where, error));
            }
        }
    }
    return TY_OK;
}

uint32_t ty_context_setting_count(const ty_context *context) {
    return context == NULL ? 0 : context->setting_count;
}

ty_status ty_context_setting(const ty_context *context, uint32_t index, ty_setting_info *info,
                             ty_error *error) {
    TY_TRY(ty_record_check("setting", index, ty_context_setting_count(context), info, error));
    ty_struct_copy(info, info->struct_size, &context->settings[index]);
    return TY_OK;
}

uint32_t ty_context_plugin_count(const ty_context *context) {
    return context == NULL ? 0 : context->module_count;
}

ty_status ty_context_plugin(const ty_context *context, uint32_t index, ty_plugin_info *info,
                            ty_error *error) {
    TY_TRY(ty_record_check("plugin", index, ty_context_plugin_count(context), info, error));
    const ty_module *module = &context->modules[index];
    ty_plugin_info full = {.struct_size = sizeof full,
                           .state = module->state,
                           .name = module->name,
                           .description = module->description,
                           .manifest = module->manifest,
                           .library = module->library,
                           .version = module->backend.api.version,
                           .reason = module->reason,
                           .device_count = module->device_count};
    ty_struct_copy(info, info->struct_size, &full);
    return TY_OK;
}

uint32_t ty_context_device_count(const ty_context *context) {
    return context == NULL ? 0 : context->device_count;
}

ty_status ty_context_device(ty_context *context, uint32_t index, ty_device_info *info,
                            ty_error *error) {
    TY_TRY(ty_record_check("device", index, ty_context_device_count(context), info, error));
    TY_TRY(ty_context_check_process(context, error));
    const ty_listed_device *device = &context->devices[index];
    const ty_device_description *description = &device->core.description;
    ty_device_info full = {
        .struct_size = sizeof full,
        .kind = description->kind,
        .name = device->core.name,
        .product = description->product,
        .uuid = device->uuid[0] == '\0' ? NULL : device->uuid,
        .memory = description->memory,
        .available = ty_core_device_available(&device->core),
        .max_allocation = description->max_allocation,
        .max_binding = description->max_binding,
        .preferred_chunk = description->preferred_chunk,
        .streams = device->core.streams,
        .selected = device->selected,
        .flops_f32 = description->flops_f32,
        .flops_f16 = description->flops_f16,
        .bandwidth = description->bandwidth,
        .link_bandwidth = description->link_bandwidth,
        .same_as = device->hardware == device ? NULL : device->hardware->core.name,
        .simulated = (description->flags & TY_DEVICE_SIMULATED) != 0,
    };
    ty_struct_copy(info, info->struct_size, &full);
    return TY_OK;
}
