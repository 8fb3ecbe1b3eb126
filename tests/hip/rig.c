#include "rig.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/interop.h>

hip_rig rig;

static void give_option(void *context, const char *device, const char *key,
                        ty_option_value *value) {
    (void)context;
    (void)device;
    value->text = strcmp(key, "runtime") == 0 ? rig.runtime : "";
    value->integer = strcmp(key, "graphs") == 0         ? rig.graphs
                     : strcmp(key, "matrix_units") == 0 ? rig.matrix_units
                                                        : 1;
}

static void keep_warning(void *context, ty_log_level level, const char *message) {
    (void)context;
    if (level <= TY_LOG_WARNING) {
        snprintf(rig.warning, sizeof rig.warning, "%s", message);
    }
}

int rig_set_up(void **state) {
    (void)state;
    union {
        void *symbol;
        ty_plugin_entry_function function;
    } entry = {dlsym(dlopen(PLUGIN_PATH, RTLD_NOW), "ty_plugin_entry")};
    assert_non_null(entry.symbol);
    rig = (hip_rig){
        .runtime = MOCK_FOLDER "/libamdhip64.so.6",
        .graphs = true,
        .api = entry.function(TY_ABI_VERSION, TY_ABI_VERSION),
        .host = {.struct_size = sizeof rig.host, .option = give_option, .log = keep_warning},
    };
    rig.calls = rig.api->device_api;
    mock = (mock_state){0};
    return unsetenv("PRETEND_TARGET");
}

int rig_tear_down(void **state) {
    (void)state;
    rig_stop();
    return 0;
}

ty_status rig_start(void) {
    return rig.api->create(&rig.host, &rig.plugin, &rig.device_count, &rig.error);
}

ty_status rig_open(void) {
    TY_TRY(rig_start());
    TY_TRY(rig.api->open(rig.plugin, rig.device_count - 1, &rig.device, &rig.error));
    for (int index = 0; index < RIG_BUFFERS; index++) {
        TY_TRY(rig.calls->allocate(rig.device, RIG_BUFFER_BYTES, &rig.buffers[index], &rig.error));
        memset(rig_memory(index), 0, RIG_BUFFER_BYTES);
    }
    return rig.calls->stream_create(rig.device, &rig.stream, &rig.error);
}

static void release_executable(void) {
    if (rig.executable != NULL) {
        rig.calls->executable_release(rig.device, rig.executable);
        rig.executable = NULL;
    }
}

void rig_stop(void) {
    mock.fail_in = 0;
    release_executable();
    if (rig.stream != NULL) {
        rig.calls->stream_release(rig.device, rig.stream);
    }
    for (int index = 0; index < RIG_BUFFERS && rig.buffers[index] != NULL; index++) {
        rig.calls->release(rig.device, rig.buffers[index]);
    }
    if (rig.device != NULL) {
        rig.calls->close(rig.device);
    }
    if (rig.plugin != NULL) {
        rig.api->destroy(rig.plugin);
    }
    memset(&rig.plugin, 0, sizeof rig - offsetof(hip_rig, plugin));
    int current = -1;
    assert_int_equal(hipGetDevice(&current), hipSuccess);
    assert_int_equal(current, 0);
    assert_int_equal(mock.last_error, hipSuccess);
    assert_int_equal(mock.misuses, 0);
    assert_int_equal(mock.alive, 0);
}

ty_status rig_prepare(const ty_draft *nodes, uint32_t count) {
    ty_partition_node entries[RIG_MOST_NODES];
    ty_partition_tensor tensors[RIG_BUFFERS];
    for (uint32_t index = 0; index < count; index++) {
        entries[index] =
            (ty_partition_node){.struct_size = sizeof entries[0], .node = &nodes[index].node};
    }
    for (uint32_t slot = 0; slot < RIG_BUFFERS; slot++) {
        tensors[slot] = (ty_partition_tensor){
            .struct_size = sizeof tensors[0], .slot = slot, .bytes = RIG_BUFFER_BYTES};
    }
    ty_partition partition = {
        .struct_size = sizeof partition,
        .name = "rig",
        .nodes = entries,
        .node_count = count,
        .node_stride = sizeof entries[0],
        .tensors = tensors,
        .tensor_count = RIG_BUFFERS,
        .tensor_stride = sizeof tensors[0],
        .slot_count = RIG_BUFFERS,
        .scalar_count = 1,
    };
    release_executable();
    return rig.calls->prepare(rig.device, &partition, &rig.executable, &rig.error);
}

ty_status rig_submit(int64_t scalar) {
    ty_address slots[RIG_BUFFERS];
    for (int slot = 0; slot < RIG_BUFFERS; slot++) {
        slots[slot] = (ty_address){rig.buffers[slot], 0};
    }
    ty_submission submission = {sizeof submission, 1, slots, &scalar};
    return rig.calls->submit(rig.stream, rig.executable, &submission, &rig.ticket, &rig.error);
}

ty_status rig_wait(void) {
    return rig.calls->stream_sync(rig.stream, rig.ticket, TY_FOREVER, &rig.error);
}

void *rig_memory(int buffer) {
    const ty_interop_extension *interop = rig.api->extension(rig.plugin, TY_EXTENSION_INTEROP, 1);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return (void *)(uintptr_t)interop->address(rig.device, rig.buffers[buffer]);
}

ty_operand rig_operand(uint32_t tensor, ty_dtype dtype, int64_t rows, int64_t columns) {
    ty_operand operand = ty_operand_dense(dtype, 2, (int64_t[]){rows, columns});
    operand.tensor = tensor;
    return operand;
}

uint64_t rig_counter(const char *name) {
    const ty_counters_extension *counters =
        rig.api->extension(rig.plugin, TY_EXTENSION_COUNTERS, 1);
    ty_counter all[32];
    uint32_t count = counters->read(rig.device, all, TY_COUNT(all));
    while (count > 0 && strcmp(all[count - 1].name, name) != 0) {
        count--;
    }
    assert_int_not_equal(count, 0);
    return all[count - 1].value;
}

void rig_assert_mentions(const char *text, const char *part) {
    if (strstr(text, part) == NULL) {
        fail_msg("\"%s\" does not mention \"%s\"", text, part);
    }
}
