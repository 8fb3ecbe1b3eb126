/* Function calls, and control flow that is settled while planning: one branch of an If is lowered,
   and loops are unrolled. */
#include "values.h"

static void expect_outputs(onnx_call *call, uint32_t available) {
    if (output_count(call) > available) {
        fail_invalid(call, "it has %u outputs, and its body gives %u", output_count(call),
                     available);
    }
}

static ty_value give_outputs(onnx_call *call, const onnx_item *results) {
    for (uint32_t i = 0; i < output_count(call); i++) {
        set_output_item(call, i, results[i]);
    }
    return 0;
}

static ty_value lower_in_place(onnx_call *call, const onnx_block *body) {
    expect_count(call, "the body's list of inputs", body->inputs.count, 0);
    expect_outputs(call, body->outputs.count);
    return give_outputs(call, lower_body(call, body, NULL));
}

static ty_value lower_function_call(onnx_call *call) {
    return lower_in_place(call, call->step->bodies[0]);
}

static ty_value lower_if(onnx_call *call) {
    bool condition = read_integer(call, input(call, 0)) != 0;
    return lower_in_place(call, call->step->bodies[condition ? 0 : 1]);
}

/* The values that one output of a body had, step by step. */
typedef struct history {
    ty_value *values;
    uint32_t count;
} history;

static void record(onnx_call *call, history *histories, uint32_t count, const onnx_item *results) {
    for (uint32_t i = 0; i < count; i++) {
        ty_value value = tensor_of(call, results[i]);
        *APPEND(call->task, histories[i].values, histories[i].count) = value;
    }
}

/* The body takes the step's number, the condition and the state. It gives the condition, the state,
   and what is to be stacked. */
static ty_value lower_loop(onnx_call *call) {
    const onnx_block *body = call->step->bodies[0];
    if (body->inputs.count < 2 || body->outputs.count + 1 < body->inputs.count) {
        fail_invalid(call, "its body has %u inputs and %u outputs", body->inputs.count,
                     body->outputs.count);
    }
    expect_outputs(call, body->outputs.count - 1);
    uint32_t states = body->inputs.count - 2;
    uint32_t stacked = body->outputs.count - 1 - states;
    onnx_item *carried = scratch(call, 2 + states + stacked, sizeof *carried);
    history *histories = scratch(call, stacked, sizeof *histories);
    for (uint32_t i = 2; i < body->inputs.count; i++) {
        carried[i] = input_item(call, i);
    }
    ty_value limit = optional_input(call, 0);
    int64_t steps = limit != 0 ? read_integer(call, limit) : INT64_MAX;
    bool conditional = optional_input(call, 1) != 0;
    bool goes_on = !conditional || read_integer(call, input(call, 1)) != 0;
    for (int64_t step = 0; step < steps && goes_on; step++) {
        carried[0].tensor = ty_constant(call->graph, TY_I64, 0, NULL, &step);
        carried[1].tensor = ty_number(call->graph, TY_BOOL, 1);
        const onnx_item *results = lower_body(call, body, carried);
        memcpy(carried + 2, results + 1, states * sizeof *carried);
        record(call, histories, stacked, results + 1 + states);
        goes_on = !conditional || read_integer(call, tensor_of(call, results[0])) != 0;
    }
    for (uint32_t i = 0; i < stacked; i++) {
        if (wants_output(call, states + i)) {
            carried[2 + states + i].tensor =
                stack(call, histories[i].values, histories[i].count, 0);
        }
    }
    return give_outputs(call, carried + 2);
}

static int64_t scan_option(onnx_call *call, const char *name, uint32_t index) {
    onnx_integers list = integers_attribute(call, name);
    return index < list.count ? list.items[index] : 0;
}

static ty_value reversed(onnx_call *call, ty_value x, int32_t axis) {
    int64_t extent = extent_of(call, x, axis);
    return extent > 1 ? ty_slice(call->graph, x, axis, extent - 1, extent, -1) : x;
}

/* With the scanned axis first, in the order of the steps. */
static ty_value scanned_input(onnx_call *call, ty_value x, uint32_t index) {
    int32_t axis = axis_within(call, scan_option(call, "scan_input_axes", index), rank_of(call, x));
    x = move_axis(call, x, axis, 0);
    return scan_option(call, "scan_input_directions", index) != 0 ? reversed(call, x, 0) : x;
}

static ty_value scanned_output(onnx_call *call, const history *steps, uint32_t index) {
    ty_value x = stack(call, steps->values, steps->count, 0);
    x = scan_option(call, "scan_output_directions", index) != 0 ? reversed(call, x, 0) : x;
    int32_t axis =
        axis_within(call, scan_option(call, "scan_output_axes", index), rank_of(call, x));
    return move_axis(call, x, 0, axis);
}

static ty_value lower_scan(onnx_call *call) {
    if (call->opset < 9) {
        fail_unsupported(call, "its form of opset 8 is not implemented");
    }
    const onnx_block *body = call->step->bodies[0];
    uint32_t scanned = (uint32_t)count_attribute(call, "num_scan_inputs");
    expect_count(call, "the body's list of inputs", body->inputs.count, input_count(call));
    if (scanned > input_count(call) || input_count(call) - scanned > body->outputs.count) {
        fail_invalid(call, "num_scan_inputs = %u does not fit its inputs and its body", scanned);
    }
    expect_outputs(call, body->outputs.count);
    uint32_t states = input_count(call) - scanned;
    uint32_t stacked = body->outputs.count - states;
    onnx_item *carried = scratch(call, states + scanned + stacked, sizeof *carried);
    ty_value *sequences = scratch(call, scanned, sizeof *sequences);
    history *histories = scratch(call, stacked, sizeof *histories);
    for (uint32_t i = 0; i < states; i++) {
        carried[i] = input_item(call, i);
    }
    int64_t steps = 0;
    for (uint32_t i = 0; i < scanned; i++) {
        sequences[i] = scanned_input(call, input(call, states + i), i);
        steps = extent_of(call, sequences[0], 0);
        if (extent_of(call, sequences[i], 0) != steps) {
            fail_invalid(call, "the scanned inputs differ in length");
        }
    }
    for (int64_t step = 0; step < steps; step++) {
        spend_steps(call, scanned);
        for (uint32_t i = 0; i < scanned; i++) {
            carried[states + i].tensor = take(call, sequences[i], 0, step);
        }
        const onnx_item *results = lower_body(call, body, carried);
        memcpy(carried, results, states * sizeof *carried);
        record(call, histories, stacked, results + states);
    }
    for (uint32_t i = 0; i < stacked; i++) {
        carried[states + i].tensor = scanned_output(call, &histories[i], i);
    }
    return give_outputs(call, carried);
}

const onnx_op function_call_op = {"a function", lower_function_call, .form = FORM_CALL};

const onnx_op control_ops[] = {
    {"If", lower_if, .reads = INPUT(0), .form = FORM_BRANCH},
    {"Loop", lower_loop, .reads = INPUT(0) | INPUT(1), .form = FORM_LOOP},
    {"Scan", lower_scan, .form = FORM_SCAN},
    {0}};
