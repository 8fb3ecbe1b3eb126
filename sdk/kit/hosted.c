#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/host_kit.h>
#include <unistd.h>

typedef struct setting {
    char device[64]; /* "" for the plugin and all its devices */
    char key[64];
    const char *value;
} setting;

typedef struct hosted_state {
    ty_hosted hosted;
    ty_hosting hosting;
    setting settings[];
} hosted_state;

static bool find_option(const ty_plugin_api *api, const char *key, ty_option *out_option) {
    static const char *const sizes[] = {"memory", "max_allocation", "max_binding",
                                        "preferred_chunk"};
    for (uint32_t i = 0; i < api->option_count; i++) {
        ty_struct_copy(out_option, sizeof *out_option,
                       (const char *)api->options + (size_t)i * api->option_stride);
        if (strcmp(out_option->key, key) == 0) {
            return true;
        }
    }
    *out_option = (ty_option){.type = TY_OPTION_INTEGER, .key = key, .per_device = 1};
    for (size_t i = 0; i < TY_COUNT(sizes); i++) {
        if (strcmp(sizes[i], key) == 0) {
            out_option->type = TY_OPTION_BYTES;
            return true;
        }
    }
    return strcmp(key, "streams") == 0;
}

static void serve_option(void *context, const char *device_id, const char *key,
                         ty_option_value *out_value) {
    const hosted_state *state = context;
    ty_option_value value = {.text = ""};
    ty_option option;
    if (find_option(&state->hosted.api, key, &option)) {
        const char *text = option.default_value;
        for (uint32_t i = 0; i < state->hosting.setting_count; i++) {
            const setting *given = &state->settings[i];
            bool applies = given->device[0] == '\0' ||
                           (device_id != NULL && strcmp(given->device, device_id) == 0);
            text = applies && strcmp(given->key, key) == 0 ? given->value : text;
        }
        (void)ty_option_parse(&option, text, &value, NULL);
    }
    value.struct_size = out_value->struct_size;
    memcpy(out_value, &value, value.struct_size < sizeof value ? value.struct_size : sizeof value);
}

static const char *serve_configured_device(void *context, uint32_t index) {
    const hosted_state *state = context;
    const char *chosen = state->hosting.device_id;
    if (chosen != NULL && index-- == 0) {
        return chosen;
    }
    for (uint32_t i = 0; i < state->hosting.setting_count; i++) {
        const char *device = state->settings[i].device;
        bool fresh = device[0] != '\0' && (chosen == NULL || strcmp(device, chosen) != 0);
        for (uint32_t earlier = 0; earlier < i; earlier++) {
            fresh = fresh && strcmp(state->settings[earlier].device, device) != 0;
        }
        if (fresh && index-- == 0) {
            return device;
        }
    }
    return NULL;
}

static void serve_log(void *context, ty_log_level level, const char *message) {
    const hosted_state *state = context;
    if (state->hosting.log != NULL) {
        state->hosting.log(state->hosting.log_context, level, message);
    }
}

static ty_status read_setting(const ty_plugin_api *api, const char *text, setting *out_setting,
                              ty_error *error) {
    const char *equals = strchr(text, '=');
    if (equals == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the setting \"%s\" is not KEY=VALUE", text);
    }
    const char *key = equals;
    while (key > text && key[-1] != '.') {
        key--;
    }
    const char *colon = memchr(text, ':', (size_t)(key - text));
    if (colon != NULL) {
        (void)snprintf(out_setting->device, sizeof out_setting->device, "%.*s",
                       (int)(key - colon - 2), colon + 1);
    }
    (void)snprintf(out_setting->key, sizeof out_setting->key, "%.*s", (int)(equals - key), key);
    out_setting->value = equals + 1;
    ty_option option;
    ty_option_value value;
    if (!find_option(api, out_setting->key, &option)) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "the %s plugin has no option \"%s\"", api->name,
                       out_setting->key);
    }
    return ty_option_parse(&option, out_setting->value, &value, error);
}

static ty_status open_library(const char *path, ty_hosted *hosted, ty_error *error) {
    /* A bare file name would be looked for on the library path. */
    char file[4096];
    (void)snprintf(file, sizeof file, "%s%s", strchr(path, '/') != NULL ? "" : "./", path);
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        return ty_fail(error, access(file, R_OK) == 0 ? TY_INVALID_FILE : TY_IO_ERROR, "%s",
                       dlerror());
    }
    void *symbol = dlsym(library, "ty_plugin_entry");
    if (symbol == NULL) {
        return ty_fail(error, TY_INVALID_FILE, "%s does not export ty_plugin_entry", path);
    }
    memcpy((void *)&hosted->entry, (const void *)&symbol, sizeof symbol);
    const ty_plugin_api *api = hosted->entry(1, TY_ABI_VERSION);
    if (api != NULL && (api->abi_version < 1 || api->abi_version > TY_ABI_VERSION)) {
        return ty_fail(error, TY_INVALID_FILE, "%s wants ABI version %u; this host has 1 to %d",
                       path, api->abi_version, TY_ABI_VERSION);
    }
    TY_TRY(ty_plugin_tables_take(api, &hosted->api, &hosted->device_api, error));
    return ty_plugin_name_check(hosted->api.name, error);
}

static ty_status start(hosted_state *state, ty_error *error) {
    ty_hosted *hosted = &state->hosted;
    const ty_hosting *hosting = &state->hosting;
    TY_TRY(open_library(hosting->path, hosted, error));
    for (uint32_t i = 0; i < hosting->setting_count; i++) {
        TY_TRY(read_setting(&hosted->api, hosting->settings[i], &state->settings[i], error));
    }
    hosted->host = (ty_host){
        .struct_size = sizeof hosted->host,
        .thread_count = hosting->thread_count > 0 ? hosting->thread_count : 1,
        .context = state,
        .log = serve_log,
        .option = serve_option,
        .configured_device = serve_configured_device,
        .cache_folder = hosting->cache_folder,
        .named = 1,
    };
    ty_error own = {.message = "create failed, and did not fill the error"};
    ty_status status =
        hosted->api.create(&hosted->host, &hosted->plugin, &hosted->device_count, &own);
    return status == TY_OK ? TY_OK : ty_fail(error, status, "%s", own.message);
}

ty_status ty_hosted_load(const ty_hosting *hosting, ty_hosted **out_hosted, ty_error *error) {
    hosted_state *state = calloc(1, sizeof *state + hosting->setting_count * sizeof(setting));
    if (state == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "no host memory to load %s", hosting->path);
    }
    state->hosting = *hosting;
    ty_status status = start(state, error);
    if (status != TY_OK) {
        free(state);
        return status;
    }
    *out_hosted = &state->hosted;
    return TY_OK;
}

void ty_hosted_unload(ty_hosted *hosted) {
    if (hosted != NULL) {
        hosted->api.destroy(hosted->plugin);
        free(hosted);
    }
}

bool ty_hosted_extension(const ty_hosted *hosted, const char *name, void *out_table, size_t size) {
    return ty_extension_take(&hosted->api, hosted->plugin, name, out_table, size, NULL) == TY_OK;
}
