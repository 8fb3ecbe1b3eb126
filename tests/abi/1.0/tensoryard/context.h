/* Settings, plugins and devices. */
#ifndef TENSORYARD_CONTEXT_H
#define TENSORYARD_CONTEXT_H

#include <tensoryard/types.h>

TY_BEGIN_DECLS

/* Static strings; "unknown" for a number that this release does not know. */
TY_EXPORT const char *ty_version(void);
TY_EXPORT const char *ty_status_name(ty_status status);
TY_EXPORT const char *ty_dtype_name(ty_dtype dtype);
TY_EXPORT const char *ty_device_kind_name(ty_device_kind kind);

/* Frees text that the library returned to the caller. */
TY_EXPORT void ty_text_release(char *text);

/* ---- Settings. One thread at a time may use a configuration. Later sources win. ---- */

typedef struct ty_config ty_config;

/* Starts from the defaults, reading no file. */
TY_EXPORT ty_status ty_config_create(ty_config **out_config, ty_error *error);
TY_EXPORT void ty_config_release(ty_config *config);
/* Reads the system's files, the user's, and TENSORYARD_CONFIG. */
TY_EXPORT ty_status ty_config_load_machine(ty_config *config, ty_error *error);
TY_EXPORT ty_status ty_config_load_file(ty_config *config, const char *path, ty_error *error);
/* `key` is SECTION.KEY, such as "device.cuda:0.memory". A plugin's own keys are checked when a
   context is created. */
TY_EXPORT ty_status ty_config_set(ty_config *config, const char *key, const char *value,
                                  ty_error *error);

/* May be called from any thread. */
typedef void (*ty_log_function)(void *user, ty_log_level level, const char *message);
/* Receives the warnings, such as a fallback to the CPU, of contexts made from this configuration.
   Without one they are found only in plans. `user` must outlive those contexts, and all that keeps
   them alive. */
TY_EXPORT void ty_config_set_log(ty_config *config, ty_log_function log, void *user);

/* ---- Contexts. Thread-safe. ---- */

typedef struct ty_context ty_context;

/* Loads the plugins and lists their devices, opening none. It copies `config`, and NULL is the
   machine's. */
TY_EXPORT ty_status ty_context_create(const ty_config *config, ty_context **out_context,
                                      ty_error *error);
TY_EXPORT void ty_context_release(ty_context *context);

/* Limits are as configured, in bytes, and 0 if unknown. Strings live as long as the context. */
typedef struct ty_device_info {
    uint32_t struct_size;
    ty_device_kind kind;
    const char *name; /* "cuda:0" */
    const char *product;
    const char *uuid;         /* hexadecimal; NULL if it has none */
    uint64_t memory;          /* all buffers together */
    uint64_t available;       /* what of that is free now */
    uint64_t max_allocation;  /* one buffer */
    uint64_t max_binding;     /* one operand of one node */
    uint64_t preferred_chunk; /* no limit: the size of the buffers that small tensors share */
    uint32_t streams;         /* the size of its pool */
    uint32_t selected;        /* whether core.devices picks it */
    double flops_f32;         /* per second */
    double flops_f16;
    double bandwidth;      /* bytes per second, to its own memory */
    double link_bandwidth; /* the same, to and from the host */
    const char *same_as;   /* an earlier device that is the same hardware; or NULL */
    uint32_t simulated;
    uint32_t reserved;
} ty_device_info;

/* Those left out by core.exclude are not listed. */
TY_EXPORT uint32_t ty_context_device_count(const ty_context *context);
TY_EXPORT ty_status ty_context_device(ty_context *context, uint32_t index, ty_device_info *info,
                                      ty_error *error);
/* What the plugin has counted on a device: fills up to `capacity`, and returns how many it filled.
   None if the device is not open. */
TY_EXPORT uint32_t ty_context_device_counters(ty_context *context, uint32_t index,
                                              ty_counter *counters, uint32_t capacity);

/* Runs a command that a plugin provides, such as "serve", and returns when it ends. The command is
   lent the devices that core.devices names; under `auto`, each piece of hardware once, and the
   simulated devices. A NULL `config` is the machine's. */
TY_EXPORT ty_status ty_command_run(const ty_config *config, const char *name, ty_error *error);

/* ---- Diagnosis. Strings live as long as the context. ---- */

/* As ty_context_create, but loads every enabled plugin, and succeeds even if core.devices names a
   device that is absent. */
TY_EXPORT ty_status ty_context_survey(const ty_config *config, ty_context **out_context,
                                      ty_error *error);
/* Fails as creating a session would, if the settings cannot be met on this machine. */
TY_EXPORT ty_status ty_context_check(const ty_context *context, ty_error *error);

typedef uint32_t ty_plugin_state;
enum {
    TY_PLUGIN_LOADED = 1,
    TY_PLUGIN_NO_DEVICE = 2, /* it works, but found no driver or no device */
    TY_PLUGIN_BROKEN = 3,    /* it cannot be loaded, or its driver failed, crashed or hung */
    TY_PLUGIN_DISABLED = 4,
    TY_PLUGIN_NOT_NEEDED = 5, /* core.devices cannot select it */
    TY_PLUGIN_REPLACED = 6    /* by another manifest of the same name */
};

typedef struct ty_plugin_info {
    uint32_t struct_size;
    ty_plugin_state state;
    const char *name;
    const char *description;
    const char *manifest;
    const char *library;   /* NULL if the manifest names none */
    const char *version;   /* NULL if the library was not opened */
    const char *reason;    /* what is wrong, and what to do; NULL if nothing is */
    uint32_t device_count; /* the excluded ones too */
    uint32_t reserved;
} ty_plugin_info;

/* Every manifest that was found. */
TY_EXPORT uint32_t ty_context_plugin_count(const ty_context *context);
TY_EXPORT ty_status ty_context_plugin(const ty_context *context, uint32_t index,
                                      ty_plugin_info *info, ty_error *error);

typedef struct ty_setting_info {
    uint32_t struct_size;
    uint32_t is_default;
    const char *section;
    const char *key;
    const char *value; /* as it was typed; "" for none */
    const char *help;
    const char *choices; /* "allow|warn|forbid"; NULL unless it is a choice */
    const char *file;    /* NULL for a default, and for what ty_config_set gave */
    uint32_t line;
    uint32_t reserved;
} ty_setting_info;

/* The settings in force: every key of the core, of each plugin and of each device, by section. */
TY_EXPORT uint32_t ty_context_setting_count(const ty_context *context);
TY_EXPORT ty_status ty_context_setting(const ty_context *context, uint32_t index,
                                       ty_setting_info *info, ty_error *error);

TY_END_DECLS

#endif
