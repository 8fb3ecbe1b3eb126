/* A context's life. */
#include "loader/probe.h"
#include "loader/threads.h"
#include "run/driver.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void ty_context_log(const ty_context *context, ty_log_level level, const char *format, ...) {
    if (context->config.log == NULL) {
        return;
    }
    char message[sizeof(ty_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    context->config.log(context->config.log_user, level, message);
}

static ty_status set_aside_modules(ty_context *context, bool survey, ty_error *error) {
    for (uint32_t i = 0; i < context->module_count; i++) {
        ty_module *module = &context->modules[i];
        if (module->state != 0) {
            continue;
        }
        const ty_setting *enabled =
            ty_config_find(&context->config, TY_SECTION_PLUGIN, module->name, "enabled");
        if (!ty_setting_value(enabled, TY_SECTION_PLUGIN, "enabled").integer) {
            ty_error note = {.message = "turned off"};
            ty_setting_blame(enabled, &note);
            TY_TRY(ty_module_settle(module, TY_PLUGIN_DISABLED, note.message, error));
        } else if (module->driverless || survey) {
            continue;
        } else if (ty_module_is_dormant(module)) {
            ty_error note;
            ty_error_format(&note, TY_OK, "not loaded, since the environment has none of %s",
                            module->environment);
            TY_TRY(ty_module_settle(module, TY_PLUGIN_NOT_NEEDED, note.message, error));
        } else if (!ty_module_is_wanted(module)) {
            TY_TRY(ty_module_settle(module, TY_PLUGIN_NOT_NEEDED,
                                    "not loaded, since the context's core.devices does not name it",
                                    error));
        }
    }
    return TY_OK;
}

static ty_status load_modules(ty_context *context, bool survey, const char *command,
                              ty_error *error) {
    TY_TRY(ty_modules_find(context, error));
    if (command != NULL) {
        ty_module *provider = ty_module_providing(context, command);
        if (provider == NULL) {
            return ty_fail(error, TY_NOT_FOUND,
                           "no installed plugin provides the command %s. See `tensoryard doctor`",
                           command);
        }
        provider->driverless = true;
    }
    TY_TRY(set_aside_modules(context, survey, error));
    TY_TRY(ty_modules_probe(context, error));
    for (uint32_t i = 0; i < context->module_count; i++) {
        ty_module *module = &context->modules[i];
        if (module->state == 0) {
            TY_TRY(ty_module_load(module, survey, error));
        }
        if (module->state == TY_PLUGIN_BROKEN && !survey) {
            ty_context_log(context, TY_LOG_WARNING, "plugin %s is skipped: %s", module->name,
                           module->reason);
        }
    }
    return TY_OK;
}

/* Finding nothing under `auto` is not an error yet: a session may name a simulated device. */
static ty_status mark_selected(ty_context *context, bool survey, ty_error *error) {
    ty_selection selection = {0};
    ty_error problem;
    ty_status status = ty_devices_choose(context, NULL, &selection, &problem);
    for (uint32_t i = 0; i < selection.device_count; i++) {
        context->devices[selection.devices[i]->number].selected = true;
    }
    bool tolerated = status != TY_OUT_OF_MEMORY && (survey || selection.automatic);
    ty_selection_release(&selection);
    return status == TY_OK || tolerated ? TY_OK : ty_fail(error, status, "%s", problem.message);
}

static ty_status build(ty_context *context, const ty_config *config, bool survey,
                       const char *command, ty_error *error) {
    TY_TRY(ty_context_mark_process(context, error));
    TY_TRY(config == NULL ? ty_config_load_machine(&context->config, error)
                          : ty_config_merge(&context->config, config, error));
    int64_t threads = ty_config_core(&context->config, "threads").integer;
    context->thread_count = threads == 0 ? ty_usable_threads() : (uint32_t)threads;
    TY_TRY(load_modules(context, survey, command, error));
    TY_TRY(ty_devices_list(context, error));
    TY_TRY(ty_ops_gather(context, error));
    ty_sections_review(context);
    TY_TRY(ty_settings_list(context, error));
    TY_TRY(mark_selected(context, survey, error));
    for (uint32_t i = 0; i < context->device_count; i++) {
        TY_TRY(ty_driver_create(&context->devices[i].core, error));
    }
    return TY_OK;
}

static ty_status create(const ty_config *config, bool survey, const char *command,
                        ty_context **out_context, ty_error *error) {
    if (out_context == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "out_context is NULL");
    }
    *out_context = NULL;
    ty_context *context = calloc(1, sizeof *context);
    if (context == NULL) {
        return ty_loader_out_of_memory(error);
    }
    atomic_init(&context->references, 1);
    ty_status status = build(context, config, survey, command, error);
    if (status != TY_OK) {
        ty_context_release(context);
        return status;
    }
    *out_context = context;
    return TY_OK;
}

ty_status ty_context_create(const ty_config *config, ty_context **out_context, ty_error *error) {
    return create(config, false, NULL, out_context, error);
}

ty_status ty_context_survey(const ty_config *config, ty_context **out_context, ty_error *error) {
    return create(config, true, NULL, out_context, error);
}

ty_status ty_context_create_for(const ty_config *config, const char *command,
                                ty_context **out_context, ty_error *error) {
    return create(config, false, command, out_context, error);
}

ty_status ty_context_check(const ty_context *context, ty_error *error) {
    if (context == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ty_context_check: context is NULL");
    }
    ty_selection selection;
    TY_TRY(ty_context_select(context, NULL, &selection, error));
    ty_selection_release(&selection);
    return TY_OK;
}

void ty_context_retain(ty_context *context) {
    atomic_fetch_add(&context->references, 1);
}

void ty_context_release(ty_context *context) {
    if (context == NULL || ty_context_is_inherited(context) ||
        atomic_fetch_sub(&context->references, 1) != 1) {
        return;
    }
    for (uint32_t i = context->device_count; i-- > 0;) {
        ty_driver_destroy(&context->devices[i].core);
    }
    for (uint32_t i = context->module_count; i-- > 0;) {
        ty_module_unload(&context->modules[i]);
    }
    ty_arena_release(&context->config.arena);
    free(context);
}

ty_core_device *ty_context_device_at(const ty_context *context, uint32_t index) {
    return index < context->device_count ? &context->devices[index].core : NULL;
}
