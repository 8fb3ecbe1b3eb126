/* Finding plugins by their manifests. */
#include "config/ini.h"
#include "config/value.h"
#include "loader/install.h"
#include "loader/loader.h"

#include <stdlib.h>
#include <tensoryard/host_kit.h>
#include <unistd.h>

ty_status ty_module_settle(ty_module *module, ty_plugin_state state, const char *reason,
                           ty_error *error) {
    module->state = state;
    module->reason = ty_arena_printf(&module->context->config.arena, "%s", reason);
    return module->reason == NULL ? ty_loader_out_of_memory(error) : TY_OK;
}

ty_module *ty_module_named(const ty_context *context, ty_word name) {
    for (uint32_t i = 0; i < context->module_count; i++) {
        ty_module *module = &context->modules[i];
        if (module->state != TY_PLUGIN_REPLACED && ty_word_is(name, module->name)) {
            return module;
        }
    }
    return NULL;
}

ty_module *ty_module_providing(const ty_context *context, const char *command) {
    for (uint32_t i = 0; i < context->module_count; i++) {
        ty_module *module = &context->modules[i];
        const char *list = module->state == TY_PLUGIN_REPLACED ? NULL : module->commands;
        ty_word item;
        while (list != NULL && ty_list_next(&list, TY_MANIFEST_SEPARATORS, &item)) {
            if (ty_word_is(item, command)) {
                return module;
            }
        }
    }
    return NULL;
}

static ty_status take_item(void *user, const ty_ini_item *item, ty_error *error) {
    ty_module *module = user;
    if (item->key == NULL || strcmp(item->section, "plugin") != 0 || item->value[0] == '\0') {
        return TY_OK;
    }
    ty_arena *arena = &module->context->config.arena;
    ty_word value = ty_word_of(item->value);
    char *text = strcmp(item->key, "library") == 0 ? ty_path_resolve(arena, module->manifest, value)
                                                   : ty_arena_printf(arena, "%s", item->value);
    if (text == NULL) {
        return ty_loader_out_of_memory(error);
    }
    if (strcmp(item->key, "name") == 0) {
        ty_lower_case(text);
        if (text[0] != '\0') {
            TY_TRY(ty_plugin_name_check(text, error));
        }
        module->name = text;
    } else if (strcmp(item->key, "library") == 0) {
        module->library = text;
    } else if (strcmp(item->key, "description") == 0) {
        module->description = text;
    } else if (strcmp(item->key, "probe") == 0) {
        module->isolated = !ty_word_is(value, "inline");
    } else if (strcmp(item->key, "load") == 0) {
        module->always = ty_word_is(value, "always");
    } else if (strcmp(item->key, "environment") == 0) {
        module->environment = text;
    } else if (strcmp(item->key, "commands") == 0) {
        module->commands = text;
    } else if (strcmp(item->key, "priority") == 0) {
        ty_option_value priority;
        TY_TRY(ty_value_parse(&(ty_option){.type = TY_OPTION_INTEGER}, text, &priority, error));
        module->priority = priority.integer;
    }
    return TY_OK;
}

/* A manifest that cannot be read still gets an entry, under its file's name. */
static ty_status read_manifest(ty_module *module, ty_error *error) {
    ty_error problem;
    ty_status status = ty_ini_read(module->manifest, take_item, module, &problem);
    if (status == TY_OK && (module->name == NULL || module->library == NULL)) {
        status = ty_fail(&problem, TY_INVALID_FILE, "%s has no %s in its [plugin] section",
                         module->manifest, module->name == NULL ? "name" : "library");
    }
    if (status == TY_OK || status == TY_OUT_OF_MEMORY) {
        return status == TY_OK ? TY_OK : ty_loader_out_of_memory(error);
    }
    if (module->name == NULL) {
        module->name = strrchr(module->manifest, '/') + 1;
    }
    return ty_module_settle(module, TY_PLUGIN_BROKEN, problem.message, error);
}

static ty_status add_manifest(void *user, const char *path, ty_error *error) {
    ty_context *context = user;
    ty_arena *arena = &context->config.arena;
    ty_module module = {.context = context, .description = "", .isolated = true};
    module.manifest = ty_arena_printf(arena, "%s", path);
    ty_module *modules =
        ty_arena_grow(arena, context->modules, context->module_count, sizeof module);
    if (module.manifest == NULL || modules == NULL) {
        return ty_loader_out_of_memory(error);
    }
    context->modules = modules;
    TY_TRY(read_manifest(&module, error));
    ty_module *earlier = ty_module_named(context, ty_word_of(module.name));
    if (earlier != NULL) {
        ty_error note;
        ty_error_format(&note, TY_OK, "%s has the same name, and was found later", path);
        TY_TRY(ty_module_settle(earlier, TY_PLUGIN_REPLACED, note.message, error));
    }
    modules[context->module_count++] = module;
    return TY_OK;
}

static ty_status add_folder(ty_context *context, const char *folder, ty_error *error) {
    ty_error problem;
    ty_status status = ty_folder_visit(folder, add_manifest, context, &problem);
    if (status != TY_OK && status != TY_OUT_OF_MEMORY) {
        ty_context_log(context, TY_LOG_WARNING, "%s", problem.message);
    }
    return status == TY_OUT_OF_MEMORY ? ty_loader_out_of_memory(error) : TY_OK;
}

static int compare_modules(const void *left_pointer, const void *right_pointer) {
    const ty_module *left = left_pointer;
    const ty_module *right = right_pointer;
    if (left->priority != right->priority) {
        return left->priority > right->priority ? -1 : 1;
    }
    int order = strcmp(left->name, right->name);
    return order != 0 ? order : strcmp(left->manifest, right->manifest);
}

ty_status ty_modules_find(ty_context *context, ty_error *error) {
    char own_folder[PATH_MAX];
    if (ty_install_plugin_folder(own_folder)) {
        TY_TRY(add_folder(context, own_folder, error));
    }
    const ty_setting *path = ty_config_find(&context->config, TY_SECTION_CORE, "", "plugin_path");
    const char *list = path == NULL ? "" : path->text;
    ty_word item;
    while (path != NULL && ty_list_next(&list, TY_PATH_SEPARATORS, &item)) {
        const char *folder = ty_path_resolve(&context->config.arena, path->file, item);
        if (folder == NULL) {
            return ty_loader_out_of_memory(error);
        }
        if (access(folder, F_OK) != 0) {
            ty_context_log(context, TY_LOG_WARNING, "core.plugin_path: there is no folder %s",
                           folder);
        }
        TY_TRY(add_folder(context, folder, error));
    }
    if (context->module_count > 1) {
        qsort(context->modules, context->module_count, sizeof(ty_module), compare_modules);
    }
    return TY_OK;
}
