#include "builder.h"

#include <math.h>
#include <string.h>
#include <tensoryard/op_rules.h>

enum { SOURCE_CALLS = 6, VIEW_CALLS = 8, EXACT_CALLS = 16, OTHER_CALLS = 14, NUMBERS = 8 };

/* Everything that any call could need. */
typedef struct arguments {
    known_value x;
    known_value y;
    known_value z;
    ty_dtype dtype;
    uint32_t kind;
    int32_t axis;
    uint32_t rank;
    int64_t numbers[NUMBERS + TY_MAX_RANK];
} arguments;

void scene_fill(ty_dtype dtype, void *data, uint64_t bytes) {
    memset(data, 0, bytes);
    if (dtype == TY_C64 || ty_dtype_is_quantised(dtype)) {
        return;
    }
    ty_operand one = ty_operand_dense(TY_U8, 0, NULL);
    ty_operand element = ty_operand_dense(dtype, 0, NULL);
    for (; (uint64_t)ty_dtype_bytes(dtype, element.offset) < bytes; element.offset++) {
        uint8_t number = (uint8_t)((element.offset * element.offset / 3 + 1) % 3);
        ty_operand_copy(&element, data, &one, &number);
    }
}

static ty_status fill_weight(void *user, void *data, uint64_t bytes, ty_error *error) {
    if (bytes > 1 << 20) {
        return ty_fail(error, TY_IO_ERROR, "this weight is only for planning");
    }
    scene_fill((ty_dtype)(uintptr_t)user, data, bytes);
    return TY_OK;
}

static int64_t number_of(uint8_t byte) {
    static const int64_t usual[] = {1, 1, 1, 2, 2, 3, 3, 3, 3, 0, 0, 4, 6, 8, -1, 32};
    static const int64_t rare[] = {-2,        5,         17,        256,
                                   65536,     INT32_MAX, 1LL << 31, 1LL << 32,
                                   1LL << 47, 1LL << 62, INT64_MAX, INT64_MIN};
    size_t first_rare = 256 - TY_COUNT(rare);
    return byte < first_rare ? usual[byte % TY_COUNT(usual)] : rare[byte - first_rare];
}

static known_value pick(const scene *made, uint8_t byte) {
    return byte == 255 ? (known_value){0} : made->values[made->count - 1 - byte % made->count];
}

static arguments decode(const scene *made, const uint8_t *bytes) {
    static const ty_dtype usual[] = {TY_F32, TY_F32, TY_F32, TY_F16, TY_I32, TY_I8, TY_U8, TY_I64};
    arguments given = {.x = pick(made, bytes[0]),
                       .y = pick(made, bytes[1]),
                       .z = pick(made, bytes[2]),
                       .dtype =
                           bytes[3] < 216 ? usual[bytes[3] % TY_COUNT(usual)] : bytes[3] - 216U,
                       .kind = bytes[4],
                       .axis = bytes[5] < 240 ? bytes[5] % 5 - 2 : (int32_t)number_of(bytes[5]),
                       .rank = bytes[6] < 240 ? bytes[6] % 5U : bytes[6] - 240U};
    for (size_t i = 0; i < TY_COUNT(given.numbers); i++) {
        given.numbers[i] = number_of(bytes[7 + i % NUMBERS]);
    }
    return given;
}

static ty_value add_weight(scene *made, const arguments *a) {
    char name[16];
    (void)snprintf(name, sizeof name, "w%u", made->count);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    void *user = (void *)(uintptr_t)a->dtype;
    ty_weight_source source = {.struct_size = sizeof source, .fill = fill_weight, .user = user};
    (void)ty_model_add_weight(made->model, name, a->dtype, a->rank, a->numbers, &source, NULL);
    return ty_weight(made->graph, name);
}

static known_value call_source(scene *made, const arguments *a, uint32_t choice) {
    switch (choice) {
    case 0:
        return (known_value){ty_input(made->graph, NULL, a->dtype, a->rank, a->numbers), 2};
    case 1:
    case 2:
        return (known_value){add_weight(made, a), 2};
    case 3:
        return (known_value){ty_number(made->graph, a->dtype, a->kind % 3), 2};
    case 4:
        return (known_value){ty_iota(made->graph, a->numbers[0]), (double)a->numbers[0]};
    default:
        return (known_value){a->kind % 2 ? made->scalar : ty_state(made->graph, "s"), INFINITY};
    }
}

static ty_value call_view(scene *made, const arguments *a, uint32_t choice) {
    ty_graph *graph = made->graph;
    ty_value x = a->x.value;
    int32_t order[TY_MAX_RANK];
    for (uint32_t i = 0; i < TY_MAX_RANK; i++) {
        order[i] = (int32_t)((i + a->kind) % (a->rank + 1));
    }
    ty_pad_attributes pad = {.mode = a->kind % 5};
    memcpy(pad.begin + a->rank % 4, a->numbers, 2 * sizeof(int64_t));
    memcpy(pad.end + a->rank % 4, a->numbers + 2, 2 * sizeof(int64_t));
    switch (choice) {
    case 0:
        return ty_reshape(graph, x, a->rank, a->numbers);
    case 1:
        return ty_transpose(graph, x, a->axis, (int32_t)a->rank);
    case 2:
        return ty_permute(graph, x, order);
    case 3:
        return ty_slice(graph, x, a->axis, a->numbers[0], a->numbers[1], a->numbers[2]);
    case 4:
        return ty_broadcast(graph, x, a->rank, a->numbers);
    case 5:
        return ty_pad(graph, x, &pad);
    case 6:
        return ty_upsample(graph, x, a->numbers);
    default:
        return ty_relu(graph, x);
    }
}

static double elements_of(const ty_graph *graph, ty_value value) {
    double count = 1;
    for (uint32_t axis = 0; axis < ty_value_rank(graph, value); axis++) {
        count *= (double)ty_value_shape(graph, value)[axis];
    }
    return count;
}

static ty_window_attributes window_of(const arguments *a) {
    const int64_t *n = a->numbers;
    return (ty_window_attributes){.kernel = {n[0], n[1], 1},
                                  .stride = {n[2], n[3]},
                                  .dilation = {n[4]},
                                  .pad_begin = {n[5], n[6]},
                                  .pad_end = {n[6], n[5]},
                                  .groups = n[7],
                                  .kind = a->kind % 8,
                                  .ceil_mode = a->kind / 8 % 2};
}

static known_value call_exact(scene *made, const arguments *a, uint32_t choice) {
    ty_graph *graph = made->graph;
    ty_value x = a->x.value;
    ty_value y = a->y.value;
    double sum = a->x.bound + a->y.bound + a->z.bound;
    double terms = elements_of(graph, x) + 1;
    double product = (a->x.bound + 1) * (a->y.bound + 1) * terms + a->z.bound;
    ty_value bias = a->rank == 0 ? a->z.value : 0;
    ty_window_attributes window = window_of(a);
    switch (choice) {
    case 0:
        return (known_value){ty_add(graph, x, y), sum};
    case 1:
        return (known_value){ty_mul(graph, x, y), product};
    case 2:
        return (known_value){ty_select(graph, y, x, a->z.value), sum};
    case 3:
        return (known_value){ty_binary(graph, TY_EXPR_EQUAL + a->kind % 3, x, y), sum + 1};
    case 4:
        return (known_value){ty_cast(graph, x, a->dtype), a->x.bound};
    case 5:
        return (known_value){ty_matmul(graph, x, y), product};
    case 6:
        return (known_value){ty_linear(graph, x, y, bias), product};
    case 7:
        return (known_value){ty_conv(graph, x, y, bias, &window), product};
    case 8:
        return (known_value){ty_conv_transpose(graph, x, y, bias, &window), product};
    case 9:
        return (known_value){ty_reduce(graph, TY_COMBINE_SUM, x, a->kind % 16), a->x.bound * terms};
    case 10:
        return (known_value){ty_scan(graph, TY_COMBINE_SUM, x, a->axis, a->kind & 6),
                             a->x.bound * terms};
    case 11:
        return (known_value){ty_arg_reduce(graph, 2 + a->rank, x, a->axis, a->kind & 4),
                             a->x.bound + terms};
    case 12:
        return (known_value){ty_top_k(graph, 2 + a->rank, x, a->axis, a->numbers[0], NULL), sum};
    case 13:
        return (known_value){ty_concat(graph, 2, (ty_value[]){x, y}, a->axis), sum};
    case 14:
        return (known_value){ty_gather(graph, x, y, a->axis), sum};
    default:
        return (known_value){ty_gather_elements(graph, x, y, a->axis), sum};
    }
}

static ty_value call_other(scene *made, const arguments *a, uint32_t choice) {
    ty_graph *graph = made->graph;
    ty_value x = a->x.value;
    ty_value y = a->y.value;
    ty_value z = a->z.value;
    ty_value maybe_z = a->rank == 0 ? z : 0;
    ty_window_attributes window = window_of(a);
    ty_attention_attributes attention = {.causal = a->kind % 2, .causal_offset = a->numbers[0]};
    switch (choice) {
    case 0:
        return ty_opcode_arity(a->kind % 100) == 1 ? ty_unary(graph, a->kind % 100, x)
                                                   : ty_binary(graph, a->kind % 100, x, y);
    case 1:
        return ty_pool(graph, x, &window);
    case 2:
        return a->kind % 2 ? ty_reduce(graph, a->kind / 2 % 9, x, (uint32_t)a->numbers[0])
                           : ty_scan(graph, a->kind / 2 % 9, x, a->axis, (uint32_t)a->numbers[0]);
    case 3:
        return a->kind % 2 ? ty_softmax(graph, x, a->axis) : ty_log_softmax(graph, x, a->axis);
    case 4:
        return a->kind % 2 ? ty_layer_norm(graph, x, y, maybe_z, 0.1)
                           : ty_rms_norm(graph, x, maybe_z, 0.1);
    case 5:
        return ty_group_norm(graph, x, a->numbers[0], maybe_z, maybe_z, 0.1);
    case 6:
        return ty_attention(graph, x, y, y, maybe_z, &attention);
    case 7:
        return ty_rotary(graph, x, y, y, a->kind % 2);
    case 8:
        return ty_scatter(graph, a->kind % 6, x, y, z, a->axis);
    case 9:
        return ty_fft(graph, x, a->kind % 16, a->rank % 2);
    case 10:
        return ty_quantize(graph, x, y, maybe_z);
    case 11:
        return ty_dequantize(graph, x, y, maybe_z);
    case 12:
        return ty_prefix(graph, x, a->axis, made->scalar);
    default:
        return ty_update(graph, ty_state(graph, "s"), x, a->axis, a->kind % 2 ? made->scalar : 0);
    }
}

void scene_begin(scene *made) {
    static const int64_t shape[] = {SCALAR_BOUND, SCALAR_BOUND};
    *made = (scene){.count = 1};
    fuzz_require(ty_model_create("fuzz", &made->model, NULL) == TY_OK &&
                     ty_model_add_state(made->model, "s", TY_F32, 2, shape, NULL) == TY_OK,
                 "there is no model");
    made->graph = ty_graph_create(made->model, "main");
    made->scalar = ty_scalar(made->graph, "n", SCALAR_BOUND);
    made->values[0] = (known_value){ty_input(made->graph, NULL, TY_F32, 2, shape), 2};
}

bool scene_call(scene *made, const uint8_t *bytes) {
    enum { VIEWS = SOURCE_CALLS, EXACT = VIEWS + VIEW_CALLS, OTHER = EXACT + EXACT_CALLS };
    arguments given = decode(made, bytes + 1);
    uint32_t choice = bytes[0] % (OTHER + OTHER_CALLS);
    known_value result = {.bound = INFINITY};
    if (choice < VIEWS) {
        result = call_source(made, &given, choice);
    } else if (choice < EXACT) {
        result = (known_value){call_view(made, &given, choice - VIEWS), given.x.bound};
    } else if (choice < OTHER) {
        result = call_exact(made, &given, choice - EXACT);
    } else {
        result.value = call_other(made, &given, choice - OTHER);
    }
    ty_error error = {0};
    bool taken = fuzz_passed(ty_graph_status(made->graph, &error), &error);
    fuzz_require(taken == (result.value != 0), "a value and the graph's status disagree");
    /* Beyond these, a narrow type rounds or wraps, and a fused program need not. */
    ty_dtype dtype = ty_value_dtype(made->graph, result.value);
    double exact = taken && ty_dtype_lookup(dtype)->block_bytes <= 2 ? 127 : 1 << 20;
    result.bound = result.bound <= exact ? result.bound : INFINITY;
    made->values[made->count++] = result;
    return taken;
}
