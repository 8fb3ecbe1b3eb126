/* Attention: chooses among the fused kernels. */
#include "attention.h"

#include <stdio.h>

enum {
    LONGEST_SEQUENCE = 1 << 29,
    PANEL_ROW_BYTES = 2 * GPU_TENSOR_DEPTH,
    TENSOR_HEAD_LIMIT = 128
};

gpu_attention_operand gpu_attention_operand_of(const gpu_view *view) {
    return (gpu_attention_operand){view->address, view->strides[0], view->strides[1],
                                   view->strides[2], view->strides[3]};
}

static int64_t block_count(const gpu_lowering *lowering, int64_t queries) {
    const int64_t *shape = lowering->outputs[0].shape;
    return shape[0] * shape[1] * gpu_ceiling(shape[2], queries);
}

static ty_status emit_blocks(gpu_lowering *lowering, gpu_launch *launch, int64_t queries) {
    launch->arguments.attention.tiles =
        gpu_divider_for(gpu_ceiling(launch->arguments.attention.queries, queries));
    launch->blocks = block_count(lowering, queries);
    return gpu_emit(lowering, launch);
}

static void name_kernel(gpu_launch *launch, const char *family, int queries, int size) {
    snprintf(launch->kernel.name, sizeof launch->kernel.name, "%s_attention_%dx%d", family, queries,
             size);
}

static bool has_tensor_rows(const gpu_view *view, ty_dtype dtype) {
    return view->dtype == dtype && gpu_view_has_lines(view, 3, GPU_VECTOR) &&
           view->shape[3] % GPU_VECTOR == 0 && view->shape[3] > 0 &&
           view->shape[3] <= TENSOR_HEAD_LIMIT;
}

bool gpu_suits_tensor_attention(const gpu_lowering *lowering) {
    ty_dtype dtype = lowering->inputs[GPU_KEY].dtype;
    /* Turing's shared memory holds the tiles of only one panel. */
    int64_t widest =
        gpu_most(lowering->inputs[GPU_KEY].shape[3], lowering->inputs[GPU_VALUE].shape[3]);
    return lowering->target->units >=
               (widest > GPU_TENSOR_DEPTH ? GPU_UNITS_AMPERE : GPU_UNITS_TURING) &&
           gpu_is_half(dtype) && !gpu_is_preferred(lowering->target, "plain_attention") &&
           has_tensor_rows(&lowering->inputs[GPU_KEY], dtype) &&
           has_tensor_rows(&lowering->inputs[GPU_VALUE], dtype);
}

/* Queries or outputs that are not like the keys pass through scratch. False if there is no room. */
static bool stage_like_keys(gpu_lowering *lowering, gpu_view *view) {
    ty_dtype dtype = lowering->inputs[GPU_KEY].dtype;
    if (has_tensor_rows(view, dtype)) {
        return true;
    }
    view->dtype = dtype;
    uint64_t bytes = gpu_view_make_dense(view, (uint32_t[]){3, 1, 2, 0}, GPU_VECTOR, 0);
    return gpu_take_scratch(lowering, bytes, &view->address);
}

/* Its large tiles and long start pay only for long sequences that fill the device. */
static bool suits_hopper(const gpu_lowering *lowering, const gpu_attention_arguments *arguments) {
    enum { FEWEST_QUERIES = 96, FEWEST_KEYS = 384 };
    const gpu_target *target = lowering->target;
    bool suits = target->units == GPU_UNITS_HOPPER && arguments->keys > 0 &&
                 !gpu_is_preferred(target, "ampere_attention");
    for (int index = GPU_QUERY; index <= GPU_VALUE; index++) {
        for (uint32_t axis = 0; axis < 3; axis++) {
            suits = suits && (lowering->inputs[index].strides[axis] > 0 ||
                              lowering->inputs[index].shape[axis] == 1);
        }
    }
    bool pays = arguments->queries >= FEWEST_QUERIES && arguments->keys >= FEWEST_KEYS &&
                2 * block_count(lowering, 128) >= target->processors;
    return suits && (pays || gpu_is_preferred(target, "hopper_attention"));
}

static ty_status emit_hopper(gpu_lowering *lowering, gpu_launch *launch, int size) {
    enum { SIDE = 128, BUFFERS = 5, BARRIER_BYTES = 128 };
    name_kernel(launch, "hopper", SIDE, size);
    launch->threads = 384;
    launch->shared_bytes = (uint32_t)(BUFFERS * SIDE * size * 2 + BARRIER_BYTES);
    launch->tile_count = 3;
    for (int index = GPU_QUERY; index <= GPU_VALUE; index++) {
        const gpu_view *view = &lowering->inputs[index];
        gpu_tiles *tiles = &launch->tiles[index];
        tiles->address = view->address;
        tiles->rows = SIDE;
        for (int axis = 0; axis < 4; axis++) {
            tiles->extents[axis] = view->shape[3 - axis];
            tiles->strides[axis] = view->strides[3 - axis];
        }
    }
    return emit_blocks(lowering, launch, SIDE);
}

static ty_status emit_tensor(gpu_lowering *lowering, gpu_launch *launch) {
    enum { KEYS = 64, STAGES = 2 };
    const gpu_attention_arguments *arguments = &launch->arguments.attention;
    int64_t widest = gpu_most(arguments->key_size, arguments->value_size);
    int size = widest <= 32 ? 32 : widest <= 64 ? 64 : 128;
    if (lowering->node->input_count > GPU_MASK || !(arguments->scale > 0)) {
        launch->kernel.constants[GPU_VARIANT] |= GPU_ATTENTION_BIASED;
    }
    launch->kernel.constants[GPU_KIND] = arguments->mask.row != 0;
    if (size >= 64 && suits_hopper(lowering, arguments)) {
        return emit_hopper(lowering, launch, size);
    }
    bool fills_device = block_count(lowering, 128) >= 2 * (int64_t)lowering->target->processors;
    int queries =
        size == 128 && arguments->queries > 64 &&
                (fills_device || gpu_is_preferred(lowering->target, "ampere_attention_128x128"))
            ? 128
            : 64;
    name_kernel(launch, "ampere", queries, size);
    launch->shared_bytes = (uint32_t)((queries + 2 * STAGES * KEYS) *
                                      gpu_ceiling(size, GPU_TENSOR_DEPTH) * PANEL_ROW_BYTES);
    return emit_blocks(lowering, launch, queries);
}

static ty_status emit_tiled(gpu_lowering *lowering, bool on_tensor_cores) {
    const ty_attention_attributes *attention = &lowering->node->attributes.attention;
    const gpu_view *inputs = lowering->inputs;
    int64_t queries = inputs[GPU_QUERY].shape[2];
    int64_t keys = inputs[GPU_KEY].shape[2];
    int64_t key_size = inputs[GPU_KEY].shape[3];
    int64_t value_size = inputs[GPU_VALUE].shape[3];
    gpu_launch launch;
    gpu_launch_init(&launch, "plain_attention");
    uint32_t *constants = launch.kernel.constants;
    for (int index = GPU_QUERY; index <= GPU_MASK; index++) {
        constants[GPU_TYPE_0 + index] = inputs[index].dtype;
    }
    constants[GPU_TYPE_OUT] = lowering->outputs[0].dtype;
    constants[GPU_VARIANT] = attention->causal != 0 ? GPU_ATTENTION_CAUSAL : 0;
    launch.threads = 128;
    launch.arguments.attention = (gpu_attention_arguments){
        .query = gpu_attention_operand_of(&inputs[GPU_QUERY]),
        .key = gpu_attention_operand_of(&inputs[GPU_KEY]),
        .value = gpu_attention_operand_of(&inputs[GPU_VALUE]),
        .mask = gpu_attention_operand_of(&inputs[GPU_MASK]),
        .output = gpu_attention_operand_of(lowering->outputs),
        .heads = gpu_divider_for(inputs[GPU_QUERY].shape[1]),
        .group_heads = gpu_divider_for(inputs[GPU_QUERY].shape[1] / inputs[GPU_KEY].shape[1]),
        .queries = (int32_t)queries,
        .keys = (int32_t)keys,
        .key_size = (int32_t)key_size,
        .value_size = (int32_t)value_size,
        .diagonal = (int32_t)(keys - queries +
                              gpu_most(-keys, gpu_least(attention->causal_offset, queries))),
        .scale = (float)attention->scale,
    };
    if (on_tensor_cores) {
        return emit_tensor(lowering, &launch);
    }
    constants[GPU_KIND] = (uint32_t)gpu_ceiling(value_size, GPU_LANES);
    int64_t pitch = key_size + value_size > GPU_PLAIN_HEAD_LIMIT
                        ? gpu_most(key_size | 1, value_size)
                        : (key_size | 1) + value_size;
    launch.shared_bytes = (uint32_t)(4 * (GPU_PLAIN_QUERIES * key_size + GPU_LANES * pitch));
    return emit_blocks(lowering, &launch, GPU_PLAIN_QUERIES);
}

ty_status gpu_lower_attention(gpu_lowering *lowering) {
    gpu_view *inputs = lowering->inputs;
    if (gpu_most(inputs[GPU_KEY].shape[3], inputs[GPU_VALUE].shape[3]) > GPU_PLAIN_HEAD_LIMIT ||
        gpu_most(inputs[GPU_QUERY].shape[2], inputs[GPU_KEY].shape[2]) > LONGEST_SEQUENCE) {
        return gpu_decline(lowering,
                           "fused attention takes heads of up to %d, and up to 2^29 tokens",
                           GPU_PLAIN_HEAD_LIMIT);
    }
    for (int index = GPU_QUERY; index <= GPU_MASK; index++) {
        if (inputs[index].dtype == TY_F64) {
            return gpu_decline(lowering, "f64 has no fused kernel");
        }
    }
    if (gpu_suits_decode_attention(lowering)) {
        return gpu_emit_decode_attention(lowering, NULL);
    }
    const gpu_view given[] = {inputs[GPU_QUERY], lowering->outputs[0]};
    gpu_view used[] = {given[0], given[1]};
    if (!gpu_suits_tensor_attention(lowering) || !stage_like_keys(lowering, &used[0]) ||
        !stage_like_keys(lowering, &used[1])) {
        return emit_tiled(lowering, false);
    }
    if (!has_tensor_rows(&given[0], used[0].dtype)) {
        TY_TRY(gpu_emit_copy(lowering, &used[0], &given[0]));
    }
    inputs[GPU_QUERY] = used[0];
    lowering->outputs[0] = used[1];
    TY_TRY(emit_tiled(lowering, true));
    return has_tensor_rows(&given[1], used[1].dtype) ? TY_OK
                                                     : gpu_emit_copy(lowering, &given[1], &used[1]);
}
