/* The simulator's devices, passing for real ones so that `auto` considers them. One whose ID is
   NAME@MACHINE says that it is in that machine. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <tensoryard/kit.h>

static const ty_plugin_api *sim;

static ty_status describe(ty_plugin *plugin, uint32_t device, ty_device_description *description,
                          ty_error *error) {
    TY_TRY(sim->describe(plugin, device, description, error));
    description->flags &= ~TY_DEVICE_SIMULATED;
    const char *at = strchr(description->id, '@');
    (void)snprintf(description->machine, sizeof description->machine, "%.60s", at ? at + 1 : "");
    return TY_OK;
}

const ty_plugin_api *ty_plugin_entry(uint32_t lowest_version, uint32_t highest_version) {
    static ty_plugin_api api;
    void *library = dlopen(SIM_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        return NULL;
    }
    sim = ((ty_plugin_entry_function)dlsym(library, "ty_plugin_entry"))(lowest_version,
                                                                        highest_version);
    api = *sim;
    api.describe = describe;
    return &api;
}
