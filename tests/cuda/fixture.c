#include "fixture.h"

#include <dlfcn.h>
#include <string.h>

static void read_option(void *context, const char *device, const char *key,
                        ty_option_value *value) {
    const fixture *own = context;
    (void)device;
    value->text = "";
    value->integer = strcmp(key, "virtual_devices") == 0 ? own->virtual_devices
                     : strcmp(key, "graphs") == 0        ? own->graphs
                     : strcmp(key, "tuning") == 0        ? own->tuning
                                                         : strcmp(key, "generation") != 0;
}

int set_up(void **state) {
    static fixture own;
    void *library = dlopen(PLUGIN_PATH, RTLD_NOW);
    assert_non_null(library);
    void *symbol = dlsym(library, "ty_plugin_entry");
    ty_plugin_entry_function entry = NULL;
    memcpy(&entry, &symbol, sizeof entry);
    own = (fixture){
        .mock = mock_driver_state(), .api = entry(1, 1), .virtual_devices = 1, .graphs = 1};
    own.calls = own.api->device_api;
    own.host = (ty_host){.struct_size = sizeof own.host, .context = &own, .option = read_option};
    *own.mock = (mock_state){.architecture = 90, .version = 13000};
    *state = &own;
    return 0;
}

int tear_down(void **state) {
    fixture *own = *state;
    own->mock->fail_in = 0;
    if (own->executable != NULL) {
        own->calls->executable_release(own->device, own->executable);
    }
    for (int index = 0; index < BUFFERS; index++) {
        if (own->buffers[index] != NULL) {
            own->calls->release(own->device, own->buffers[index]);
        }
    }
    if (own->stream != NULL) {
        own->calls->stream_release(own->device, own->stream);
    }
    if (own->device != NULL) {
        own->calls->close(own->device);
    }
    if (own->plugin != NULL) {
        own->api->destroy(own->plugin);
    }
    memset(&own->plugin, 0, sizeof *own - offsetof(fixture, plugin));
    assert_int_equal(own->mock->alive, 0);
    assert_int_equal(own->mock->depth, 0);
    assert_int_equal(own->mock->misuses, 0);
    return 0;
}

ty_status create(fixture *own) {
    return own->api->create(&own->host, &own->plugin, &own->device_count, &own->error);
}

ty_status open_device(fixture *own) {
    TY_TRY(create(own));
    TY_TRY(own->api->open(own->plugin, 0, &own->device, &own->error));
    TY_TRY(own->calls->stream_create(own->device, &own->stream, &own->error));
    for (int index = 0; index < BUFFERS; index++) {
        TY_TRY(own->calls->allocate(own->device, BUFFER_BYTES, &own->buffers[index], &own->error));
    }
    return TY_OK;
}

uint64_t counter(const fixture *own, const char *name) {
    const ty_counters_extension *extension =
        own->api->extension(own->plugin, TY_EXTENSION_COUNTERS, 1);
    ty_counter counters[32];
    for (uint32_t index = extension->read(own->device, counters, TY_COUNT(counters));
         index-- > 0;) {
        if (strcmp(counters[index].name, name) == 0) {
            return counters[index].value;
        }
    }
    return UINT64_MAX;
}
