/* Builds a graph from the bytes, and plans it. If it is small, runs it on the scalar reference and
   on other devices, under limits and splits, and compares what must be exact. */
#include "builder.h"

#include <math.h>

enum { OUTPUTS = 2, SETUPS = 6 };

static const char composites[] = "softmax, layer_norm, group_norm, attention, rotary, conv, "
                                 "conv_transpose, upsample, quantize, dequantize";

static const char *const machine[] = {FUZZ_VAST_DEVICE,
                                      "device.sim:a.memory",
                                      "1 MiB",
                                      "device.sim:a.compiles",
                                      "on",
                                      "device.sim:b.memory",
                                      "1 MiB",
                                      "device.sim:b.packing",
                                      "on",
                                      "device.sim:tight.max_allocation",
                                      "256",
                                      "device.sim:tight.max_binding",
                                      "128",
                                      "device.sim:plain.dense_only",
                                      "on",
                                      "device.sim:plain.epilogues",
                                      "off",
                                      "device.sim:plain.unsupported_ops",
                                      composites,
                                      "core.devices",
                                      "sim,cpu",
                                      "core.threads",
                                      "1",
                                      "core.streams",
                                      "1",
                                      NULL};

/* The first is the reference. */
static const char *const setups[SETUPS][7] = {
    {"core.devices", "sim:vast"},
    {"core.devices", "cpu:0"},
    {"core.devices", "sim:tight"},
    {"core.devices", "sim:plain"},
    {"core.devices", "sim:a,sim:b", "plan.strategy", "tensor", "plan.split", "1,2"},
    {"core.devices", "sim:b,cpu:0", "plan.strategy", "layer", "plan.split", "1,1"}};

/* A mistake sticks, so the graph is built again without each call that it refuses. */
static void build(scene *made, const uint8_t *data, size_t size) {
    const uint8_t *taken[MOST_CALLS];
    uint32_t count = 0;
    scene_begin(made);
    for (size_t call = 0; call < MOST_CALLS && (call + 1) * CALL_BYTES <= size; call++) {
        taken[count] = data + call * CALL_BYTES;
        if (scene_call(made, taken[count])) {
            count++;
            continue;
        }
        ty_graph_discard(made->graph);
        ty_model_release(made->model);
        scene_begin(made);
        for (uint32_t i = 0; i < count; i++) {
            fuzz_require(scene_call(made, taken[i]), "a call was taken once and refused later");
        }
    }
}

/* False if one is too large to have contents. */
static bool make_inputs(const ty_model *model, ty_tensor **inputs) {
    bool filled = true;
    for (uint32_t i = 0; i < ty_model_input_count(model, 0); i++) {
        ty_port port = {.struct_size = sizeof port};
        ty_error error = {0};
        fuzz_require(ty_model_input(model, 0, i, &port, &error) == TY_OK &&
                         ty_tensor_placeholder(NULL, port.dtype, port.rank, port.shape, NULL,
                                               &inputs[i], &error) == TY_OK,
                     error.message);
        if (ty_tensor_bytes(inputs[i]) > MOST_STORED) {
            filled = false;
            continue;
        }
        ty_tensor_release(inputs[i]);
        fuzz_require(ty_tensor_create(port.dtype, port.rank, port.shape, &inputs[i], &error) == 0,
                     error.message);
        if (ty_tensor_bytes(inputs[i]) > 0) {
            scene_fill(port.dtype, ty_tensor_data(inputs[i]), ty_tensor_bytes(inputs[i]));
        }
    }
    return filled;
}

static ty_session *open_session(ty_model *model, uint32_t setup) {
    static ty_context *context;
    context = context != NULL ? context : fuzz_context(machine);
    ty_config *overrides = fuzz_config(setups[setup]);
    ty_session *session = NULL;
    ty_error error = {0};
    fuzz_require(ty_session_create(context, model, overrides, &session, &error) == TY_OK,
                 error.message);
    ty_config_release(overrides);
    return session;
}

static bool plans_small(ty_model *model, const ty_call *call) {
    ty_session *session = open_session(model, 0);
    ty_plan *plan = NULL;
    ty_error error = {0};
    bool small = fuzz_passed(ty_session_plan(session, call, &plan, &error), &error) &&
                 fuzz_plan_is_small(plan);
    ty_plan_device device = {.struct_size = sizeof device};
    small = small &&
            (ty_plan_get_device(plan, 0, &device, NULL) != TY_OK || device.peak_bytes < 1 << 14);
    ty_plan_release(plan);
    ty_session_release(session);
    return small;
}

static bool run(ty_model *model, uint32_t setup, ty_call call, ty_tensor **outputs) {
    ty_session *session = open_session(model, setup);
    ty_error error = {0};
    call.outputs = outputs;
    bool passed = fuzz_passed(ty_session_call(session, &call, &error), &error);
    ty_session_release(session);
    return passed;
}

static double element_of(const ty_tensor *tensor, int64_t index) {
    ty_operand source = ty_operand_dense(ty_tensor_dtype(tensor), 0, NULL);
    ty_operand target = ty_operand_dense(TY_F64, 0, NULL);
    double number = 0;
    source.offset = index;
    ty_operand_copy(&target, &number, &source, ty_tensor_data(tensor));
    return number;
}

static void compare(const ty_tensor *found, const ty_tensor *expected) {
    ty_dtype dtype = ty_tensor_dtype(expected);
    fuzz_require(ty_tensor_bytes(found) == ty_tensor_bytes(expected), "the sizes differ");
    if (dtype == TY_C64 || ty_dtype_is_quantised(dtype)) {
        return;
    }
    for (int64_t i = 0; (uint64_t)ty_dtype_bytes(dtype, i) < ty_tensor_bytes(expected); i++) {
        fuzz_require(fabs(element_of(found, i) - element_of(expected, i)) < 0.1,
                     "a device differs from the reference");
    }
}

static void try_model(ty_model *model, const known_value *results, uint32_t setup) {
    ty_tensor *inputs[MOST_CALLS + 1] = {0};
    ty_tensor *outputs[2][OUTPUTS] = {0};
    ty_call call = {.struct_size = sizeof call,
                    .input_count = ty_model_input_count(model, 0),
                    .inputs = inputs,
                    .output_count = OUTPUTS,
                    .scalars = (int64_t[]){2},
                    .scalar_count = 1};
    bool filled = make_inputs(model, inputs);
    bool ran = plans_small(model, &call) && filled && run(model, 0, call, outputs[0]) &&
               run(model, setup, call, outputs[1]);
    for (uint32_t i = 0; i < OUTPUTS; i++) {
        if (ran && isfinite(results[i].bound)) {
            compare(outputs[1][i], outputs[0][i]);
        }
        ty_tensor_release(outputs[0][i]);
        ty_tensor_release(outputs[1][i]);
    }
    for (uint32_t i = 0; i < call.input_count; i++) {
        ty_tensor_release(inputs[i]);
    }
}

/* Two bytes choose the devices and the second output, and the rest are calls. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2) {
        return 0;
    }
    scene made;
    build(&made, data + 2, size - 2);
    known_value results[OUTPUTS] = {made.values[made.count - 1], made.values[data[1] % made.count]};
    for (uint32_t i = 0; i < OUTPUTS; i++) {
        ty_output(made.graph, NULL, results[i].value);
    }
    ty_error error = {0};
    if (fuzz_passed(ty_graph_finish(made.graph, &error), &error)) {
        try_model(made.model, results, 1 + data[0] % (SETUPS - 1));
    }
    ty_model_release(made.model);
    return 0;
}
