/* What every host requires of a plugin's tables. */
#include <string.h>
#include <strings.h>
#include <tensoryard/host_kit.h>

enum { MOST_OPTIONS = 4096 };

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* Whether the text is a word, and none of those in `taken`, which ends at an empty one. */
static bool is_free_word(const char *text, const char *taken) {
    if (text == NULL || text[0] == '\0' || text[strspn(text, WORD_CHARACTERS)] != '\0') {
        return false;
    }
    while (taken[0] != '\0' && strcasecmp(text, taken) != 0) {
        taken += strlen(taken) + 1;
    }
    return taken[0] == '\0';
}

ty_status ty_plugin_name_check(const char *name, ty_error *error) {
    if (is_free_word(name, "auto\0host\0uuid\0")) {
        return TY_OK;
    }
    return ty_fail(error, TY_INVALID_FILE,
                   "a plugin's name has only letters, digits, _ and -, and is not auto, host or "
                   "uuid; this one is \"%.100s\"",
                   name != NULL ? name : "");
}

ty_status ty_struct_take(void *target, size_t target_size, const void *array, uint32_t stride,
                         uint32_t index, const char *type, ty_error *error) {
    uint32_t size = 0;
    const char *source = array != NULL ? (const char *)array + (size_t)index * stride : NULL;
    if (source != NULL) {
        memcpy(&size, source, sizeof size);
    }
    if (size == 0 || size > stride) {
        memset(target, 0, target_size);
        return ty_fail(error, TY_INVALID_FILE, "its %s %s", type,
                       source == NULL ? "is missing"
                       : size == 0    ? "has no struct_size"
                                      : "is longer than its array's stride");
    }
    ty_struct_copy(target, target_size, source);
    return TY_OK;
}

static ty_status take_lone(void *target, size_t target_size, const void *source, const char *type,
                           ty_error *error) {
    return ty_struct_take(target, target_size, source, UINT32_MAX, 0, type, error);
}

ty_status ty_extension_take(const ty_plugin_api *api, ty_plugin *plugin, const char *name,
                            void *out_table, size_t size, ty_error *error) {
    const void *offered = api->extension != NULL ? api->extension(plugin, name, 1) : NULL;
    if (offered == NULL) {
        memset(out_table, 0, size);
        return ty_fail(error, TY_NOT_FOUND, "it has no %s", name);
    }
    return take_lone(out_table, size, offered, name, error);
}

static ty_status check_functions(const ty_plugin_api *api, const ty_device_api *device,
                                 ty_error *error) {
#define FUNCTION(table, name)                                                                      \
    { #name, (table)->name != NULL }
    const struct {
        const char *name;
        bool present;
    } functions[] = {
        FUNCTION(api, create),
        FUNCTION(api, destroy),
        FUNCTION(api, describe),
        FUNCTION(api, supports),
        FUNCTION(api, open),
        FUNCTION(device, close),
        FUNCTION(device, allocate),
        FUNCTION(device, release),
        FUNCTION(device, prepare),
        FUNCTION(device, executable_release),
        FUNCTION(device, stream_create),
        FUNCTION(device, stream_release),
        FUNCTION(device, submit),
        FUNCTION(device, copy),
        FUNCTION(device, stream_wait),
        FUNCTION(device, stream_sync),
    };
    for (size_t i = 0; i < TY_COUNT(functions); i++) {
        if (!functions[i].present) {
            return ty_fail(error, TY_INVALID_FILE, "its table lacks the required function %s",
                           functions[i].name);
        }
    }
    return TY_OK;
}

static ty_status check_option(const ty_plugin_api *api, uint32_t index, ty_error *error) {
    ty_option option;
    TY_TRY(ty_struct_take(&option, sizeof option, api->options, api->option_stride, index,
                          "ty_option", error));
    const char *hosts = option.per_device ? "memory\0max_allocation\0max_binding\0"
                                            "preferred_chunk\0streams\0precision\0"
                                          : "enabled\0";
    if (!is_free_word(option.key, hosts) || strncasecmp(option.key, "core_", 5) == 0) {
        return ty_fail(error, TY_INVALID_FILE,
                       "its option \"%.100s\" needs a key of letters, digits, _ and -, which is "
                       "not one of the host's and does not start with core_",
                       option.key != NULL ? option.key : "");
    }
    return TY_OK;
}

ty_status ty_plugin_tables_take(const ty_plugin_api *given, ty_plugin_api *out_api,
                                ty_device_api *out_device_api, ty_error *error) {
    TY_TRY(take_lone(out_api, sizeof *out_api, given, "ty_plugin_api", error));
    *out_device_api = (ty_device_api){0};
    if (out_api->device_api != NULL) {
        TY_TRY(take_lone(out_device_api, sizeof *out_device_api, out_api->device_api,
                         "ty_device_api", error));
    }
    TY_TRY(check_functions(out_api, out_device_api, error));
    if (out_api->option_count > MOST_OPTIONS) {
        return ty_fail(error, TY_INVALID_FILE, "it has over %d options", MOST_OPTIONS);
    }
    for (uint32_t i = 0; i < out_api->option_count; i++) {
        TY_TRY(check_option(out_api, i, error));
    }
    return TY_OK;
}
