/* A small host, for programs that drive one plugin without the core. */
#ifndef TENSORYARD_HOST_KIT_H
#define TENSORYARD_HOST_KIT_H

#include <tensoryard/kit.h>

TY_BEGIN_DECLS

/* Borrowed until the plugin is unloaded. */
typedef struct ty_hosting {
    const char *path; /* of the plugin's library */
    /* Each is "plugin.NAME.KEY=VALUE", "device.NAME:ID.KEY=VALUE", or "KEY=VALUE" for the plugin
       and all its devices. A later one wins. */
    const char *const *settings;
    uint32_t setting_count;
    const char *device_id;    /* optional: as if there were a section for this device */
    const char *cache_folder; /* optional */
    uint32_t thread_count;    /* 0 for 1 */
    void (*log)(void *context, ty_log_level level, const char *message); /* optional */
    void *log_context;
} ty_hosting;

/* The tables are copies, widened to this build's sizes, and have every required function. */
typedef struct ty_hosted {
    ty_plugin_entry_function entry;
    ty_plugin_api api;
    ty_device_api device_api;
    ty_host host;
    ty_plugin *plugin;
    uint32_t device_count;
} ty_hosted;

/* Loads a plugin, checks the settings against its options, and creates it. TY_NOT_FOUND means that
   it has no driver or no device, TY_INVALID_ARGUMENT a bad setting, TY_IO_ERROR a file that cannot
   be read, and TY_INVALID_FILE one that is no valid plugin. */
ty_status ty_hosted_load(const ty_hosting *hosting, ty_hosted **out_hosted, ty_error *error);
/* Takes NULL. The library stays mapped, since drivers leave threads and exit handlers behind. */
void ty_hosted_unload(ty_hosted *hosted);
/* Copies an extension's table, at version 1 or later; zeros and false if there is none. */
bool ty_hosted_extension(const ty_hosted *hosted, const char *name, void *out_table, size_t size);

/* These give TY_INVALID_FILE for what no host accepts from a plugin. */
ty_status ty_plugin_name_check(const char *name, ty_error *error);
/* Copies both tables, and checks their sizes, required functions and options' keys. */
ty_status ty_plugin_tables_take(const ty_plugin_api *given, ty_plugin_api *out_api,
                                ty_device_api *out_device_api, ty_error *error);
/* Copies an extension's table, at version 1 or later. TY_NOT_FOUND means that there is none. A
   failure zeroes the table. */
ty_status ty_extension_take(const ty_plugin_api *api, ty_plugin *plugin, const char *name,
                            void *out_table, size_t size, ty_error *error);
/* As ty_struct_copy, for an element of a plugin's array. It must state its size, which a later host
   could not guess. A failure zeroes the target. */
ty_status ty_struct_take(void *target, size_t target_size, const void *array, uint32_t stride,
                         uint32_t index, const char *type, ty_error *error);

/* Reads a value as the option's type, and checks its range. `out_value->text` is `text`. */
ty_status ty_option_parse(const ty_option *option, const char *text, ty_option_value *out_value,
                          ty_error *error);

TY_END_DECLS

#endif
