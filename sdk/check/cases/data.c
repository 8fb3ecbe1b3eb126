#include "case.h"

#include <math.h>
#include <string.h>
#include <tensoryard/values.h>

static uint64_t next_bits(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    uint64_t mixed = (*state ^ *state >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return mixed ^ mixed >> 29;
}

static double next_between(uint64_t *state, double low, double high) {
    return low + (high - low) * (double)(next_bits(state) >> 11) * 0x1p-53;
}

static double next_whole(uint64_t *state, double low, double high) {
    return floor(next_between(state, low, high + 1));
}

static double next_real(const ty_case_tensor *tensor, uint64_t *state, int64_t row) {
    static const double extremes[] = {NAN,    INFINITY, -INFINITY, -0.0, 300.5,
                                      -300.5, 7e4,      5e9,       -1e20};
    if (tensor->fill == TY_FILL_MASK) {
        return row % 7 == 3 || next_bits(state) % 4 == 0 ? -INFINITY : next_between(state, -1, 1);
    }
    if (tensor->fill == TY_FILL_EXTREMES && next_bits(state) % 6 == 0) {
        return extremes[next_bits(state) % TY_COUNT(extremes)];
    }
    if (tensor->fill == TY_FILL_UNIFORM) {
        return next_between(state, tensor->low, tensor->high);
    }
    return next_whole(state, 4 * tensor->low, 4 * tensor->high) / 4;
}

static int64_t next_integer(const ty_case_tensor *tensor, uint64_t *state, int64_t index) {
    if (tensor->fill == TY_FILL_DISTINCT) {
        return (index * 7 + 3) % (int64_t)tensor->high;
    }
    if (tensor->fill == TY_FILL_EXTREMES && next_bits(state) % 3 == 0) {
        uint64_t top = UINT64_C(1) << (8 * ty_dtype_bytes(tensor->window.dtype, 1) - 1);
        const uint64_t extremes[] = {top, top - 1, UINT64_MAX, next_bits(state), next_bits(state)};
        return (int64_t)extremes[next_bits(state) % TY_COUNT(extremes)];
    }
    return (int64_t)next_whole(state, tensor->low, tensor->high);
}

/* Random bits, under scales that keep the values near 1. */
static void fill_blocks(const ty_case_tensor *tensor, uint64_t *state, uint8_t *data) {
    ty_dtype dtype = tensor->window.dtype;
    const ty_dtype_traits *traits = ty_dtype_lookup(dtype);
    size_t bytes = ty_case_tensor_bytes(tensor);
    for (size_t i = 0; i < bytes; i++) {
        data[i] = (uint8_t)next_bits(state);
    }
    double scale = traits->block_elements > 32 ? 0.001 : dtype == TY_Q8_0 ? 0.008 : 0.08;
    for (size_t block = 0; block < bytes; block += traits->block_bytes) {
        double factor = next_between(state, 0.5, 1) * scale;
        /* The minimum brings the mean of a block near 0. */
        double minimum = factor * (dtype == TY_Q5_1 ? -15.5 : dtype == TY_Q5_K ? 15.5 : 7.5);
        uint16_t fields[] = {ty_f32_to_f16((float)factor), ty_f32_to_f16((float)minimum)};
        bool has_minimum = dtype == TY_Q5_1 || dtype == TY_Q4_K || dtype == TY_Q5_K;
        memcpy(data + block + (dtype == TY_Q6_K ? 208 : 0), fields, has_minimum ? 4 : 2);
    }
}

static void fill_window(const ty_case_tensor *tensor, ty_operand window, uint64_t *state,
                        char *data) {
    enum { RUN = 256 };
    ty_dtype dtype = window.dtype;
    if (window.rank == 0) {
        window = ty_operand_dense(dtype, 1, (int64_t[]){1});
    }
    for (uint32_t axis = 0; axis < window.rank; axis++) {
        window.shape[axis] = window.strides[axis] != 0 ? window.shape[axis] : 1;
    }
    uint32_t last = window.rank - 1;
    int64_t length = window.shape[last];
    ty_dtype from = ty_dtype_is_float(dtype) ? TY_F64 : dtype == TY_C64 ? TY_C64 : TY_I64;
    for (int64_t row = 0; row * length < ty_operand_elements(&window); row++) {
        int64_t place = window.offset;
        int64_t rest = row;
        for (uint32_t axis = last; axis-- > 0; rest /= window.shape[axis]) {
            place += rest % window.shape[axis] * window.strides[axis];
        }
        for (int64_t first = 0; first < length; first += RUN) {
            ty_value values[RUN];
            int64_t count = length - first < RUN ? length - first : RUN;
            for (int64_t i = 0; i < count; i++) {
                if (from == TY_F64) {
                    values[i].real = next_real(tensor, state, row);
                } else if (from == TY_I64) {
                    values[i].integer = next_integer(tensor, state, row * length + first + i);
                } else {
                    values[i].parts[0] = (float)next_real(tensor, state, row);
                    values[i].parts[1] = (float)next_real(tensor, state, row);
                }
            }
            ty_values_store(dtype,
                            data + ty_dtype_bytes(dtype, place + first * window.strides[last]),
                            window.strides[last], from, values, count);
        }
    }
}

size_t ty_case_tensor_bytes(const ty_case_tensor *tensor) {
    return (size_t)ty_dtype_bytes(tensor->window.dtype, tensor->elements);
}

void ty_case_poison(ty_dtype dtype, uint32_t run, void *data, size_t bytes) {
    memset(data, TY_OUTPUT_POISON, bytes);
    if (run == 0 && ty_dtype_is_float(dtype)) {
        size_t size = (size_t)ty_dtype_bytes(dtype, 1);
        for (size_t top = size - 1; top < bytes; top += size) {
            ((uint8_t *)data)[top] = 0xff;
        }
    }
}

void ty_case_fill(const ty_case *filled, uint32_t tensor, uint32_t run, void *data) {
    const ty_case_tensor *described = &filled->tensors[tensor];
    bool written = described->role == TY_ROLE_OUTPUT || described->role == TY_ROLE_INTERNAL;
    if (written) {
        ty_case_poison(described->window.dtype, run, data, ty_case_tensor_bytes(described));
        return;
    }
    memset(data, TY_INPUT_POISON, ty_case_tensor_bytes(described));
    uint64_t state = tensor * TY_CASE_RUNS + (described->role == TY_ROLE_CONSTANT ? 0 : run);
    for (const char *letter = filled->name; *letter != '\0'; letter++) {
        state = next_bits(&state) + (uint8_t)*letter;
    }
    if (ty_dtype_is_quantised(described->window.dtype)) {
        fill_blocks(described, &state, data);
    } else {
        ty_operand window = described->window;
        ty_operand_resolve(&window, filled->scalars[run]);
        fill_window(described, window, &state, data);
    }
}

ty_status ty_case_reference(const ty_case *computed, uint32_t run, void *const *tensors,
                            ty_error *error) {
    for (uint32_t index = 0; index < computed->node_count; index++) {
        const ty_node *node = &computed->nodes[index].node;
        void *data[TY_MAX_INPUTS + TY_MAX_OUTPUTS];
        for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
            data[i] = tensors[node->operands[i].tensor];
        }
        ty_status status = ty_op_reference(node, data, computed->scalars[run], error);
        if (status != TY_OK && !(computed->may_fail && status == TY_INVALID_ARGUMENT)) {
            return status;
        }
    }
    return TY_OK;
}
