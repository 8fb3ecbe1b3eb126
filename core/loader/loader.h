/* What the loader's files share. A context is built in the order of the declarations below. */
#ifndef TY_LOADER_LOADER_H
#define TY_LOADER_LOADER_H

#include "config/config.h"
#include "loader/context.h"

#include <string.h>
#include <tensoryard/vendor_ops.h>

enum { TY_UUID_DIGITS = 32 };
#define TY_MANIFEST_SEPARATORS ", "

/* A manifest that was found, and what became of its plugin. */
typedef struct ty_module {
    ty_context *context;
    const char *name;
    const char *manifest;
    const char *library;
    const char *description;
    int64_t priority;
    bool isolated; /* its manifest asks for a probe in another process */
    bool always;   /* loaded whatever the device list says */
    /* Lists from its manifest, or NULL. */
    const char *environment; /* it has no device unless one of these variables is set */
    const char *commands;

    /* 0 while it is still to be loaded. */
    ty_plugin_state state;
    const char *reason;
    /* Only its options are read: its probe ended in order with no device, or it runs a command. */
    bool driverless;

    void *handle;
    ty_option *options; /* widened, in place of backend.api.options */
    const char **configured_devices;
    uint32_t configured_count;
    ty_host host;
    ty_backend backend;
    uint32_t device_count;
} ty_module;

typedef struct ty_listed_device {
    ty_core_device core;           /* first, so that a pointer to it converts back */
    char uuid[TY_UUID_DIGITS + 1]; /* "" if it has none */
    bool excluded;
    bool selected;
    /* The first device in the list that is the same hardware; itself if there is no other. */
    const struct ty_listed_device *hardware;
} ty_listed_device;

typedef struct ty_listed_op {
    ty_vendor_op op;
    const char *plugin;
} ty_listed_op;

struct ty_context {
    atomic_uint references;
    ty_config config; /* its arena holds all that the context points to */
    uint32_t thread_count;
    unsigned fork_depth;
    ty_module *modules; /* by priority, then by name */
    uint32_t module_count;
    ty_listed_device *devices; /* the excluded ones last */
    uint32_t device_count;     /* not counting those */
    uint32_t found_count;
    ty_setting_info *settings;
    uint32_t setting_count;
    ty_listed_op *ops;
    uint32_t op_count;
};

static inline ty_status ty_loader_out_of_memory(ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while loading plugins");
}

/* ---- context.c ---- */

/* A context in which the plugin that provides `command` is loaded, but not created. */
ty_status ty_context_create_for(const ty_config *config, const char *command,
                                ty_context **out_context, ty_error *error);

/* ---- fork.c ---- */

ty_status ty_context_mark_process(ty_context *context, ty_error *error);

/* ---- manifest.c ---- */

ty_status ty_modules_find(ty_context *context, ty_error *error);
/* NULL if no manifest has that name. */
ty_module *ty_module_named(const ty_context *context, ty_word name);
/* The first plugin whose manifest lists the command; NULL if there is none. */
ty_module *ty_module_providing(const ty_context *context, const char *command);
/* Records why a plugin gives no device. Fails only when out of memory. */
ty_status ty_module_settle(ty_module *module, ty_plugin_state state, const char *reason,
                           ty_error *error);

/* ---- module.c ---- */

/* Loads the library, checks its settings and finds its devices. A plugin that cannot be used is
   settled with the reason; only a bad setting, or running out of memory, is a failure. A survey
   goes on if the memory was the plugin's. */
ty_status ty_module_load(ty_module *module, bool survey, ty_error *error);
/* Copies an extension's table; zeros if there is none. */
void ty_module_extension(const ty_module *module, const char *name, void *out_table, size_t size);
void ty_module_unload(ty_module *module);

/* ---- host.c ---- */

/* Checks the plugin's settings against its options, and fills `module->host`. */
ty_status ty_module_configure(ty_module *module, ty_error *error);

/* ---- devices.c ---- */

ty_status ty_devices_list(ty_context *context, ty_error *error);
/* Whether a device's name, a plugin's name or uuid:PREFIX names the device. */
bool ty_device_matches(const ty_listed_device *device, ty_word name);
/* The latest setting of a key in any section that names the device, or NULL. */
const ty_setting *ty_device_setting(const ty_listed_device *device, const char *key);

/* ---- select.c ---- */

/* Whether core.devices or core.exclude could name one of the plugin's devices. */
bool ty_module_is_wanted(const ty_module *module);
/* Whether it lacks the environment that its manifest asks for, and core.devices does not name it.
 */
bool ty_module_is_dormant(const ty_module *module);
/* Fills the devices of a zeroed selection, which the caller releases even after a failure. */
ty_status ty_devices_choose(const ty_context *context, const ty_config *overrides,
                            ty_selection *selection, ty_error *error);

/* ---- vendor_ops.c ---- */

ty_status ty_ops_gather(ty_context *context, ty_error *error);

/* ---- survey.c ---- */

/* Warns of sections that name nothing, and look like a mistake. */
void ty_sections_review(const ty_context *context);
ty_status ty_settings_list(ty_context *context, ty_error *error);

#endif
