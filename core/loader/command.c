/* Running a command that a plugin provides, on the other plugins' devices. */
#include "loader/loader.h"

static void lend(const ty_core_device *device, ty_lent_device *lent, uint32_t *count) {
    lent[(*count)++] = (ty_lent_device){
        .struct_size = sizeof *lent,
        .index = device->index,
        .name = device->name,
        .api = &device->backend->api,
        .plugin = device->backend->plugin,
        .description = &device->description,
    };
}

/* Under `auto` the choice is left to whoever uses the command. */
static uint32_t list_devices(const ty_context *context, ty_lent_device *lent) {
    bool automatic =
        ty_word_is(ty_word_of(ty_config_core(&context->config, "devices").text), "auto");
    uint32_t count = 0;
    for (uint32_t i = 0; i < context->device_count; i++) {
        const ty_listed_device *device = &context->devices[i];
        bool usable =
            device->hardware == device && device->core.description.kind != TY_KIND_SOFTWARE;
        if (automatic ? usable : device->selected) {
            lend(&device->core, lent, &count);
        }
    }
    return count;
}

static ty_status run(ty_context *context, const char *name, ty_error *error) {
    const ty_module *module = ty_module_providing(context, name);
    if (module->state != TY_PLUGIN_NO_DEVICE || module->backend.api.command == NULL) {
        return ty_fail(error, TY_NOT_FOUND, "plugin %s cannot run the command %s: %s", module->name,
                       name, module->reason != NULL ? module->reason : "its library has none");
    }
    ty_lent_device *lent =
        ty_arena_allocate(&context->config.arena, context->device_count, sizeof *lent);
    if (lent == NULL) {
        return ty_loader_out_of_memory(error);
    }
    ty_command command = {
        .struct_size = sizeof command,
        .device_count = list_devices(context, lent),
        .device_stride = sizeof *lent,
        .name = name,
        .devices = lent,
    };
    ty_error problem = {.message = "it failed, and gave no reason"};
    ty_status status = module->backend.api.command(&module->host, &command, &problem);
    problem.message[sizeof problem.message - 1] = '\0';
    return status == TY_OK ? TY_OK : ty_fail(error, status, "%s: %s", name, problem.message);
}

ty_status ty_command_run(const ty_config *config, const char *name, ty_error *error) {
    if (name == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "ty_command_run: name is NULL");
    }
    ty_context *context = NULL;
    TY_TRY(ty_context_create_for(config, name, &context, error));
    ty_status status = run(context, name, error);
    ty_context_release(context);
    return status;
}
