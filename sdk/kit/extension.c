#include <string.h>
#include <tensoryard/plugin_kit.h>

const void *ty_find_extension(const ty_offered_extension *offered, size_t count, const char *name,
                              uint32_t version) {
    for (size_t i = 0; i < count && version <= 1; i++) {
        if (strcmp(name, offered[i].name) == 0) {
            return offered[i].table;
        }
    }
    return NULL;
}
