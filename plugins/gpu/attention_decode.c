/* Attention for few queries: how kernels/decode_attention.cu shares out heads and keys. */
#include "attention.h"
#include "weights.h"

enum {
    MOST_QUERIES = 4,
    /* Up to this many keys, a second kernel that merges splits costs more than it saves. */
    MOST_UNSPLIT_KEYS = 640,
    MOST_SPLITS = 32,
    FEWEST_LANES = 4,
    TENSOR_TILE_ROWS = 2 * 16 * GPU_DECODE_THREADS / GPU_LANES,
    FARTHEST_DIAGONAL = 1 << 30
};

/* A view has no stride along an axis of extent 1, but its launches may serve later, longer runs. */
static int64_t bounded_stride(const gpu_lowering *lowering, uint32_t input, uint32_t axis) {
    const ty_operand *bounds = ty_node_input(lowering->request->bounds, input);
    return bounds->shape[axis] > 1 ? bounds->strides[axis] : 0;
}

bool gpu_suits_decode_attention(const gpu_lowering *lowering) {
    const gpu_target *target = lowering->target;
    bool other_is_preferred = gpu_is_preferred(target, "plain_attention") ||
                              gpu_is_preferred(target, "ampere_attention_128x128") ||
                              gpu_is_preferred(target, "hopper_attention");
    bool suits = !other_is_preferred && (lowering->outputs[0].shape[2] <= MOST_QUERIES ||
                                         gpu_is_preferred(target, "decode_attention"));
    for (uint32_t index = GPU_QUERY; index <= GPU_VALUE; index++) {
        const gpu_view *view = &lowering->inputs[index];
        suits = suits && bounded_stride(lowering, index, 2) % GPU_VECTOR == 0;
        suits = suits && gpu_view_has_lines(view, 3, GPU_VECTOR) && view->shape[3] > 0 &&
                view->shape[3] % GPU_VECTOR == 0 && view->shape[3] <= GPU_PLAIN_HEAD_LIMIT &&
                view->dtype != TY_F64;
    }
    return suits;
}

/* Whether a scalar is no extent of the node's but the count of its keys. */
static bool counts_only_keys(const ty_node *bounds, uint32_t scalar) {
    bool only = true;
    for (uint32_t index = 0; index < bounds->input_count + bounds->output_count; index++) {
        const ty_operand *operand = ty_node_operand(bounds, index);
        uint32_t key_axis = index == GPU_KEY || index == GPU_VALUE             ? 2
                            : index == GPU_MASK && index < bounds->input_count ? 3
                                                                               : TY_MAX_RANK;
        for (uint32_t axis = 0; axis < operand->rank; axis++) {
            only = only && (axis == key_axis || operand->extent_scalar[axis] != scalar);
        }
    }
    return only;
}

/* A run-time count of keys is read on the device, so that the launches change only when it passes
   MOST_UNSPLIT_KEYS. */
static gpu_count count_keys(gpu_lowering *lowering) {
    const ty_node *bounds = lowering->request->bounds;
    uint32_t scalar = ty_node_input(bounds, GPU_KEY)->extent_scalar[2];
    int64_t keys = lowering->inputs[GPU_KEY].shape[2];
    if (scalar == 0 || !counts_only_keys(bounds, scalar)) {
        return (gpu_count){.value = keys};
    }
    gpu_scalar_use *use = lowering->request->scalar_use;
    if (use != NULL) {
        bool is_long = keys > MOST_UNSPLIT_KEYS;
        use->range.scalar = scalar - 1;
        use->range.least = is_long ? MOST_UNSPLIT_KEYS + 1 : 0;
        use->range.most = is_long ? INT64_MAX : MOST_UNSPLIT_KEYS;
    }
    return (gpu_count){.address = gpu_scalar_address(lowering, scalar - 1)};
}

static void add_extras(gpu_lowering *lowering, const gpu_decode_extras *extras,
                       gpu_launch *launch) {
    gpu_decode_arguments *arguments = &launch->arguments.decode;
    uint32_t *variant = &launch->kernel.constants[GPU_VARIANT];
    *variant |= GPU_DECODE_APPENDS;
    arguments->new_key = gpu_attention_operand_of(extras->new_key);
    arguments->new_value = gpu_attention_operand_of(extras->new_value);
    arguments->position.address = gpu_scalar_address(lowering, extras->position_scalar);
    if (extras->cosines != NULL) {
        *variant |= GPU_DECODE_ROTATES | (extras->interleaved ? GPU_DECODE_INTERLEAVED : 0);
        arguments->cosines = gpu_attention_operand_of(extras->cosines);
        arguments->sines = gpu_attention_operand_of(extras->sines);
        arguments->pairs = (int32_t)extras->cosines->shape[3];
    }
}

static bool uses_tensor_cores(const gpu_lowering *lowering) {
    return gpu_suits_tensor_attention(lowering) && lowering->node->input_count <= GPU_MASK &&
           !gpu_is_preferred(lowering->target, "decode_attention");
}

/* Long caches are read once for several heads, and split so that every processor has a part. */
static void share_keys(gpu_lowering *lowering, int64_t *out_heads, int64_t *out_splits,
                       uint64_t *out_partials) {
    const int64_t *shape = lowering->outputs[0].shape;
    int64_t processors = lowering->target->processors;
    int64_t lines = shape[0] * shape[1] * shape[2];
    int64_t group_heads = shape[1] / lowering->inputs[GPU_KEY].shape[1];
    bool is_long = lowering->inputs[GPU_KEY].shape[2] > MOST_UNSPLIT_KEYS;
    int64_t heads = uses_tensor_cores(lowering)         ? GPU_TENSOR_DECODE_HEADS
                    : is_long || lines > 2 * processors ? GPU_DECODE_HEADS
                                                        : 1;
    while (group_heads % heads != 0) {
        heads--;
    }
    int64_t part_bytes = lines * (shape[3] + 2) * (int64_t)sizeof(float);
    int64_t splits = gpu_least(gpu_least(processors * heads / lines, MOST_SPLITS),
                               (int64_t)(gpu_scratch_left(lowering) / (uint64_t)part_bytes));
    *out_heads = heads;
    *out_splits = is_long && splits > 1 ? splits : 1;
    if (*out_splits > 1) {
        gpu_take_scratch(lowering, (uint64_t)(splits * part_bytes), out_partials);
    }
}

static ty_status emit_in_turn(gpu_lowering *lowering, gpu_launch *launch) {
    launch->arguments.decode.blocks = (uint32_t)launch->blocks;
    gpu_take_turns(lowering->target, launch, false);
    return gpu_emit(lowering, launch);
}

ty_status gpu_emit_decode_attention(gpu_lowering *lowering, const gpu_decode_extras *extras) {
    const ty_attention_attributes *attention = &lowering->node->attributes.attention;
    gpu_view *inputs = lowering->inputs;
    inputs[GPU_KEY].strides[2] = bounded_stride(lowering, GPU_KEY, 2);
    inputs[GPU_VALUE].strides[2] = bounded_stride(lowering, GPU_VALUE, 2);
    if (lowering->node->input_count > GPU_MASK) {
        inputs[GPU_MASK].strides[3] = bounded_stride(lowering, GPU_MASK, 3);
    }
    const int64_t *shape = lowering->outputs[0].shape;
    int64_t heads = 0;
    int64_t splits = 0;
    uint64_t partials = 0;
    share_keys(lowering, &heads, &splits, &partials);
    bool on_tensor_cores = uses_tensor_cores(lowering);
    int64_t lanes = on_tensor_cores ? GPU_TENSOR_DEPTH / GPU_VECTOR : FEWEST_LANES;
    while (lanes * GPU_VECTOR < gpu_most(inputs[GPU_KEY].shape[3], shape[3])) {
        lanes *= 2;
    }
    gpu_launch launch;
    const char *tensor_kernel = lanes * GPU_VECTOR == 64 ? "ampere_decode_64" : "ampere_decode_128";
    gpu_launch_init(&launch, on_tensor_cores ? tensor_kernel : "decode_attention");
    launch.arguments.decode = (gpu_decode_arguments){
        .query = gpu_attention_operand_of(&inputs[GPU_QUERY]),
        .key = gpu_attention_operand_of(&inputs[GPU_KEY]),
        .value = gpu_attention_operand_of(&inputs[GPU_VALUE]),
        .mask = gpu_attention_operand_of(&inputs[GPU_MASK]),
        .output = gpu_attention_operand_of(lowering->outputs),
        .partials = partials,
        .keys = count_keys(lowering),
        .splits = gpu_divider_for(splits),
        .head_sets = gpu_divider_for(shape[1] / heads),
        .queries = gpu_divider_for(shape[2]),
        .group_heads = gpu_divider_for(shape[1] / inputs[GPU_KEY].shape[1]),
        .heads = (int32_t)shape[1],
        .key_size = (int32_t)inputs[GPU_KEY].shape[3],
        .value_size = (int32_t)shape[3],
        .diagonal =
            (int32_t)(gpu_most(-FARTHEST_DIAGONAL, gpu_least(attention->causal_offset, shape[2])) -
                      shape[2]),
        .scale = (float)attention->scale,
    };
    uint32_t *constants = launch.kernel.constants;
    constants[GPU_TYPE_0] = inputs[GPU_KEY].dtype;
    constants[GPU_TYPE_1] = inputs[GPU_QUERY].dtype;
    constants[GPU_TYPE_2] = inputs[GPU_VALUE].dtype;
    constants[GPU_TYPE_3] = inputs[GPU_MASK].dtype;
    constants[GPU_TYPE_OUT] = lowering->outputs[0].dtype;
    constants[GPU_WIDTH] = (uint32_t)lanes;
    constants[GPU_KIND] = (uint32_t)heads;
    constants[GPU_VARIANT] = attention->causal != 0 ? GPU_ATTENTION_CAUSAL : 0;
    if (extras != NULL) {
        add_extras(lowering, extras, &launch);
    }
    launch.threads = GPU_DECODE_THREADS;
    launch.blocks = shape[0] * shape[2] * splits * (shape[1] / heads);
    launch.shared_bytes =
        (uint32_t)(heads * (GPU_DECODE_THREADS * GPU_VECTOR + 2 * (GPU_DECODE_THREADS / lanes))) *
        (uint32_t)sizeof(float);
    if (on_tensor_cores) {
        launch.shared_bytes = (uint32_t)(16 * (TENSOR_TILE_ROWS * lanes +
                                               (GPU_TENSOR_DECODE_HEADS + 2) * (lanes + 1)));
    }
    TY_TRY(emit_in_turn(lowering, &launch));
    if (splits == 1) {
        return TY_OK;
    }
    gpu_decode_arguments arguments = launch.arguments.decode;
    gpu_launch_init(&launch, "merge_attention");
    launch.arguments.decode = arguments;
    launch.kernel.constants[GPU_TYPE_OUT] = lowering->outputs[0].dtype;
    launch.threads = (uint32_t)shape[3];
    launch.blocks = shape[0] * shape[1] * shape[2];
    return emit_in_turn(lowering, &launch);
}
