/* Reads the bytes as settings, makes a context from them, and plans a small model under them. */
#include "fuzz.h"

#include <string.h>

static ty_model *shared_model(void) {
    static ty_model *model;
    if (model == NULL) {
        ty_error error = {0};
        fuzz_require(ty_model_create("fuzz", &model, &error) == TY_OK, error.message);
        ty_graph *graph = ty_graph_create(model, "main");
        ty_value x = ty_input(graph, "x", TY_F32, 2, (int64_t[]){8, 8});
        ty_output(graph, "y", ty_softmax(graph, ty_matmul(graph, x, x), -1));
        fuzz_require(ty_graph_finish(graph, &error) == TY_OK, error.message);
    }
    return model;
}

static void read_back(ty_context *context) {
    ty_error error = {0};
    ty_setting_info setting = {.struct_size = sizeof setting};
    ty_device_info device = {.struct_size = sizeof device};
    for (uint32_t i = 0; i < ty_context_setting_count(context); i++) {
        fuzz_require(ty_context_setting(context, i, &setting, &error) == TY_OK, error.message);
        fuzz_require(strlen(setting.section) > 0 && strlen(setting.key) > 0,
                     "a setting has no name");
    }
    for (uint32_t i = 0; i < ty_context_device_count(context); i++) {
        fuzz_require(ty_context_device(context, i, &device, &error) == TY_OK, error.message);
        fuzz_require(device.streams > 0, "a device has no stream");
    }
}

static void plan_model(ty_context *context) {
    ty_error error = {0};
    ty_session *session = NULL;
    ty_tensor *input = NULL;
    ty_plan *plan = NULL;
    (void)ty_tensor_placeholder(NULL, TY_F32, 2, (int64_t[]){8, 8}, NULL, &input, NULL);
    ty_call call = {
        .struct_size = sizeof call, .input_count = 1, .inputs = &input, .output_count = 1};
    if (fuzz_passed(ty_session_create(context, shared_model(), NULL, &session, &error), &error)) {
        (void)fuzz_passed(ty_session_plan(session, &call, &plan, &error), &error);
    }
    if (plan != NULL) {
        (void)fuzz_plan_is_small(plan);
    }
    ty_plan_release(plan);
    ty_session_release(session);
    ty_tensor_release(input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* Whatever the file says, no driver is loaded, and no folder of its choosing is searched. */
    static const char *const last_word[][2] = {
        {"core.plugin_path", ""},          {"core.probe", "inline"},
        {"plugin.sim.probe_fault", ""},    {"plugin.cuda.enabled", "false"},
        {"plugin.hip.enabled", "false"},   {"plugin.mpi.enabled", "false"},
        {"plugin.vulkan.enabled", "false"}};
    /* Keeps the plugins loaded, so that their coverage counters stay where they are. */
    static ty_context *keeper;
    if (keeper == NULL) {
        keeper = fuzz_context((const char *[]){FUZZ_VAST_DEVICE, "core.devices", "sim,cpu", NULL});
    }
    ty_error error = {0};
    ty_context *context = NULL;
    ty_config *config = fuzz_config((const char *[]){NULL});
    bool read = fuzz_passed(ty_config_load_file(config, fuzz_file(data, size), &error), &error);
    for (size_t i = 0; read && i < sizeof last_word / sizeof last_word[0]; i++) {
        fuzz_require(ty_config_set(config, last_word[i][0], last_word[i][1], &error) == TY_OK,
                     error.message);
    }
    if (read && fuzz_passed(ty_context_create(config, &context, &error), &error)) {
        read_back(context);
        plan_model(context);
    }
    ty_context_release(context);
    ty_config_release(config);
    return 0;
}
