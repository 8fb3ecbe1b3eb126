/* Fused attention, and its shaders for many queries. */
#include "attention.h"

#include "matrices.h"

enum { MAX_WIDTH = 256, HALF_VECTOR = 8, CLAMP_TO_CONSTANT = 1, STAGED_KEYS = 32, MANY_KEYS = 512 };

uint32_t vk_attention_bind(vk_kernel *kernel, uint32_t slot, const ty_operand *operand,
                           bool per_head) {
    vk_kernel_bind(kernel, slot, operand);
    vk_view *view = &kernel->views[slot];
    int64_t line_stride = view->strides[2];
    view->step = view->strides[3];
    view->strides[2] = per_head ? view->strides[1] : 0;
    view->strides[1] *= per_head ? kernel->extents[2] : 1;
    return (uint32_t)line_stride;
}

static const ty_operand *operand_in(const ty_node *node, uint32_t slot) {
    return slot == SLOT_OUTPUT ? ty_node_output(node, 0) : ty_node_input(node, slot);
}

bool vk_attention_has_vectors(const vk_lowering *lowering, const vk_kernel *kernel, uint32_t slot,
                              int64_t pack) {
    const ty_operand *operand = operand_in(lowering->node, slot);
    return operand->strides[3] == 1 && operand->shape[3] % pack == 0 &&
           (operand_in(lowering->declared, slot)->shape[2] == 1 ||
            operand->strides[2] % pack == 0) &&
           vk_kernel_rows_aligned(kernel, slot, pack);
}

/* The scalar, counted from 1, that is the count of keys and no other extent; 0 if there is none. */
static uint32_t key_scalar(const ty_node *node) {
    uint32_t scalar = ty_node_input(node, VALUES)->extent_scalar[2];
    for (uint32_t i = 0; i <= node->input_count; i++) {
        uint32_t key_axis = i == KEYS || i == VALUES             ? 2
                            : i == MASK && i < node->input_count ? 3
                                                                 : TY_MAX_RANK;
        for (uint32_t axis = 0; axis < 4; axis++) {
            if (axis != key_axis && ty_node_operand(node, i)->extent_scalar[axis] == scalar) {
                return 0;
            }
        }
    }
    return scalar;
}

int64_t vk_attention_follow_keys(vk_lowering *lowering, vk_kernel *kernel, int64_t lowest,
                                 int64_t highest) {
    const ty_node *declared = lowering->declared;
    const struct vk_attention *own = &kernel->parameters.own.attention;
    uint32_t scalar = key_scalar(declared);
    if (!scalar) {
        return own->keys;
    }
    for (uint32_t slot = KEYS; slot < declared->input_count; slot++) {
        vk_view *view = &kernel->views[slot];
        ty_operand_range(ty_node_input(declared, slot), &view->begin, &view->end);
    }
    vk_kernel_link(kernel, &own->keys, scalar, 0);
    vk_kernel_link(kernel, &own->causal_offset, scalar, own->causal_offset - (int64_t)own->keys);
    lowering->followed_extent = scalar;
    int64_t bound = ty_node_input(declared, VALUES)->shape[2];
    vk_narrow_scalar(lowering, scalar, lowest, highest);
    return bound < highest ? bound : highest;
}

static bool is_plane(const vk_lowering *lowering, const vk_kernel *kernel, uint32_t slot) {
    const ty_operand *operand = operand_in(lowering->node, slot);
    bool may_be_wide = slot == QUERIES || slot == SLOT_OUTPUT;
    return (operand->dtype == TY_F16 || (operand->dtype == TY_F32 && may_be_wide)) &&
           vk_attention_has_vectors(lowering, kernel, slot, HALF_VECTOR) && operand->shape[2] > 1 &&
           operand->strides[2] >= operand->shape[3];
}

static bool choose_nv2(vk_lowering *lowering, vk_kernel *kernel) {
    const vk_adapter *adapter = lowering->adapter;
    const struct vk_attention *own = &kernel->parameters.own.attention;
    uint32_t *constants = kernel->variant.constants;
    bool suits = adapter->matrices == MATRICES_NV2 && is_plane(lowering, kernel, SLOT_OUTPUT);
    for (uint32_t slot = QUERIES; slot <= VALUES; slot++) {
        suits &= is_plane(lowering, kernel, slot);
    }
    vk_tile tile = {.rows = 64, .columns = own->keys < MANY_KEYS ? 32 : 64, .threads = 128};
    if (adapter->settings->tile.rows) {
        tile = adapter->settings->tile;
    }
    if (!suits ||
        !vk_matrices_allow(adapter, tile.threads, tile.rows, tile.columns,
                           constants[ID_KEY_WIDTH]) ||
        !vk_matrices_allow(adapter, tile.threads, tile.rows, constants[ID_VALUE_WIDTH],
                           tile.columns)) {
        return false;
    }
    kernel->variant.shader = SHADER_ATTENTION_NV2;
    constants[ID_THREADS] = tile.threads;
    constants[ID_TILE_ROWS] = tile.rows;
    constants[ID_TILE_COLUMNS] = tile.columns;
    constants[ID_CLAMPS] =
        own->queries < tile.rows || own->keys < tile.columns ? CLAMP_TO_CONSTANT : 0;
    vk_attention_follow_keys(lowering, kernel, constants[ID_CLAMPS] ? 1 : tile.columns,
                             own->keys < tile.columns ? tile.columns - 1
                             : own->keys < MANY_KEYS  ? MANY_KEYS - 1
                                                      : INT64_MAX);
    return true;
}

static void choose_staged(vk_lowering *lowering, vk_kernel *kernel) {
    const vk_adapter *adapter = lowering->adapter;
    uint32_t *constants = kernel->variant.constants;
    /* Wider heads outgrow shared memory, or take a software driver minutes to compile. */
    uint32_t widest = vk_is_software(adapter) ? 32 : 128;
    bool halves = adapter->matrices != MATRICES_NONE && constants[ID_KEY_WIDTH] <= widest &&
                  constants[ID_VALUE_WIDTH] <= widest;
    for (uint32_t slot = QUERIES; slot <= VALUES; slot++) {
        ty_dtype dtype = kernel->views[slot].dtype;
        halves &= dtype == TY_F16 || (dtype == TY_F32 && slot == QUERIES);
    }
    constants[ID_TILE_COLUMNS] = STAGED_KEYS;
    if (halves) {
        const uint32_t subgroups = 4;
        kernel->variant.shader = SHADER_ATTENTION_KHR;
        kernel->variant.subgroup_size = adapter->subgroup_size;
        constants[ID_THREADS] = subgroups * adapter->subgroup_size;
        constants[ID_TILE_ROWS] = subgroups * adapter->fragment;
        constants[ID_FRAGMENT] = adapter->fragment;
    } else {
        bool narrow =
            constants[ID_VALUE_WIDTH] <= 128 && kernel->parameters.own.attention.queries > 32;
        constants[ID_TILE_ROWS] = narrow ? 64 : 32;
    }
    for (uint32_t slot = QUERIES; slot <= VALUES; slot++) {
        constants[ID_ALIGNED] |=
            (uint32_t)vk_attention_has_vectors(lowering, kernel, slot, halves ? HALF_VECTOR : 4)
            << slot;
    }
    vk_attention_follow_keys(lowering, kernel, 1, INT64_MAX);
}

/* The strides of keys are kept even where this run has only one. */
static uint32_t bind_keyed(const vk_lowering *lowering, vk_kernel *kernel, uint32_t slot) {
    ty_operand operand = *ty_node_input(lowering->node, slot);
    uint32_t axis = slot == MASK ? 3 : 2;
    if (operand.shape[axis] == 1 && ty_node_input(lowering->declared, slot)->shape[axis] > 1) {
        operand.shape[axis] = 2;
    }
    return vk_attention_bind(kernel, slot, &operand, slot == MASK);
}

bool vk_attention_start(vk_lowering *lowering, vk_kernel *kernel) {
    const ty_node *node = lowering->node;
    const ty_attention_attributes *attention = &node->attributes.attention;
    const ty_operand *queries = ty_node_input(node, QUERIES);
    const ty_operand *values = ty_node_input(node, VALUES);
    if (!queries->shape[3] || queries->shape[3] > MAX_WIDTH || values->shape[3] > MAX_WIDTH) {
        vk_decline(lowering, "only heads of 1 to %d elements are fused", MAX_WIDTH);
        return false;
    }
    const int64_t heads[] = {queries->shape[0], values->shape[1],
                             queries->shape[1] / values->shape[1]};
    ty_operand space = ty_operand_dense(TY_F32, 3, heads);
    vk_kernel_init(kernel, SHADER_ATTENTION, &space);
    kernel->columns = values->shape[3];
    struct vk_attention *own = &kernel->parameters.own.attention;
    uint32_t *constants = kernel->variant.constants;
    own->queries = (uint32_t)queries->shape[2];
    own->keys = (uint32_t)values->shape[2];
    own->query_stride = vk_attention_bind(kernel, QUERIES, queries, true);
    own->key_stride = bind_keyed(lowering, kernel, KEYS);
    own->value_stride = bind_keyed(lowering, kernel, VALUES);
    own->output_stride = vk_attention_bind(kernel, SLOT_OUTPUT, ty_node_output(node, 0), true);
    own->scale = (float)attention->scale;
    /* Beyond these bounds every query sees all keys, or none. */
    int64_t offset = attention->causal_offset;
    int64_t most_keys = ty_node_input(lowering->declared, VALUES)->shape[2];
    offset = offset > own->queries ? own->queries : offset < -most_keys ? -most_keys : offset;
    own->causal_offset = (int32_t)(offset + values->shape[2] - queries->shape[2]);
    if (node->input_count > MASK) {
        own->mask_stride = bind_keyed(lowering, kernel, MASK);
        constants[ID_MASK] = own->mask_stride ? MASK_FULL : MASK_KEYS;
    }
    constants[ID_CAUSAL] = attention->causal != 0;
    constants[ID_KEY_WIDTH] = (uint32_t)queries->shape[3];
    constants[ID_VALUE_WIDTH] = (uint32_t)values->shape[3];
    return true;
}

void vk_lower_attention(vk_lowering *lowering) {
    vk_kernel kernel;
    if (!vk_attention_start(lowering, &kernel) || vk_try_decoding(lowering, &kernel)) {
        return;
    }
    vk_kernel_merge(&kernel);
    if (!choose_nv2(lowering, &kernel)) {
        choose_staged(lowering, &kernel);
    }
    vk_emit(lowering, &kernel,
            vk_kernel_rows(&kernel) * vk_divide_up(kernel.parameters.own.attention.queries,
                                                   kernel.variant.constants[ID_TILE_ROWS]));
}
