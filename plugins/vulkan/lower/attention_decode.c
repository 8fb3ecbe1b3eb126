/* Attention for few queries, where reading the keys and values is all the work. */
#include "attention.h"

#include <string.h>

enum { MAX_QUERIES = 4, MAX_PARTS = 32, MAX_TEAMS = 32, MAX_TEAM_SUMS = 4096, OCTET = 8 };

/* Up to here, merging parts would cost more than splitting the keys saves. */
static int64_t most_unsplit_keys(const vk_adapter *adapter) {
    return vk_is_software(adapter) ? 128 : 768;
}

/* `rows` are heads, and `columns` the keys of one step. */
static vk_tile decoding_tile(const vk_lowering *lowering, const vk_kernel *kernel, bool many,
                             uint32_t *out_team) {
    const vk_adapter *adapter = lowering->adapter;
    const uint32_t *constants = kernel->variant.constants;
    int64_t sharing = ty_node_input(lowering->node, QUERIES)->shape[1] /
                      ty_node_input(lowering->node, VALUES)->shape[1];
    bool software = vk_is_software(adapter);
    vk_tile tile = {.rows = !many      ? 1
                            : software ? 2
                                       : 4,
                    .threads = software ? 32
                               : many   ? 256
                                        : 512,
                    .stages = software ? 2 : 4,
                    .parts = many ? MAX_PARTS : 1};
    if (adapter->settings->tile.rows && adapter->settings->tile.rows <= 8) {
        tile = adapter->settings->tile;
    }
    while (sharing % tile.rows) {
        tile.rows--;
    }
    uint32_t team = 1;
    while (team < adapter->least_subgroup_size && team < tile.threads &&
           (8 * team < constants[ID_KEY_WIDTH] || 8 * team < constants[ID_VALUE_WIDTH])) {
        team *= 2;
    }
    while (tile.threads > adapter->properties.limits.maxComputeWorkGroupSize[0] ||
           tile.threads / team > MAX_TEAMS ||
           tile.threads / team * constants[ID_VALUE_WIDTH] > MAX_TEAM_SUMS) {
        tile.threads /= 2;
    }
    tile.columns = tile.stages * tile.threads / team;
    *out_team = team;
    return tile;
}

static void emit_decoding(vk_lowering *lowering, vk_kernel *kernel) {
    struct vk_attention *own = &kernel->parameters.own.attention;
    uint32_t *constants = kernel->variant.constants;
    int64_t most_unsplit = most_unsplit_keys(lowering->adapter);
    bool many = own->keys > most_unsplit;
    int64_t keys = vk_attention_follow_keys(lowering, kernel, many ? most_unsplit + 1 : 1,
                                            many ? INT64_MAX : most_unsplit);
    vk_kernel_merge(kernel);
    vk_tile tile = decoding_tile(lowering, kernel, many, &constants[ID_TEAM]);
    int64_t lines = vk_kernel_rows(kernel) * own->queries;
    int64_t part_elements = kernel->columns + 2;
    const uint64_t limits[] = {
        (uint64_t)vk_divide_up(keys, tile.columns),
        (uint64_t)vk_divide_up(2 * (int64_t)lowering->adapter->units, lines / tile.rows),
        vk_scratch_room(lowering) / (uint64_t)(4 * lines * part_elements)};
    own->parts = tile.parts;
    for (size_t i = 0; i < TY_COUNT(limits); i++) {
        own->parts = limits[i] < own->parts ? (uint32_t)limits[i] : own->parts;
    }
    constants[ID_THREADS] = tile.threads;
    constants[ID_TILE_ROWS] = tile.rows;
    constants[ID_TILE_COLUMNS] = tile.columns;
    if (own->parts < 2) {
        vk_emit(lowering, kernel, lines / tile.rows);
        return;
    }
    vk_kernel merging = {.variant = {.shader = SHADER_ATTENTION_MERGE},
                         .parameters = kernel->parameters,
                         .rank = kernel->rank,
                         .columns = kernel->columns};
    memcpy(merging.extents, kernel->extents, sizeof merging.extents);
    merging.variant.constants[ID_THREADS] = DEFAULT_THREADS;
    merging.variant.constants[ID_LANES] = 1;
    merging.views[SLOT_OUTPUT] = kernel->views[SLOT_OUTPUT];
    ty_operand parts =
        vk_scratch_operand(lowering, TY_F32, 1, (int64_t[]){lines * own->parts * part_elements});
    vk_kernel_bind(&merging, 0, &parts);
    vk_kernel_bind(kernel, SLOT_OUTPUT, &parts);
    constants[ID_SPLITS_KEYS] = 1;
    vk_emit(lowering, kernel, lines / tile.rows * own->parts);
    vk_emit_items(lowering, &merging, lines * kernel->columns);
}

static bool has_octets(const vk_lowering *lowering, const vk_kernel *kernel) {
    bool aligned = true;
    for (uint32_t slot = QUERIES; slot <= VALUES; slot++) {
        aligned &= vk_attention_has_vectors(lowering, kernel, slot, OCTET);
    }
    return aligned;
}

bool vk_try_decoding(vk_lowering *lowering, const vk_kernel *started) {
    bool few = started->parameters.own.attention.queries <= MAX_QUERIES;
    /* A query also finds the scratch for a run that has few after all. */
    bool may_be_few =
        !lowering->dispatches && ty_node_input(lowering->node, QUERIES)->extent_scalar[2];
    if (!(few || may_be_few) || !has_octets(lowering, started)) {
        return false;
    }
    vk_kernel kernel = *started;
    kernel.variant.shader = SHADER_ATTENTION_DECODE;
    if (!few) {
        kernel.parameters.own.attention.queries = MAX_QUERIES;
    }
    emit_decoding(lowering, &kernel);
    return few;
}

bool vk_try_decoding_step(vk_lowering *lowering, const vk_new_token *token) {
    vk_kernel kernel;
    struct vk_attention *own = &kernel.parameters.own.attention;
    if (!vk_attention_start(lowering, &kernel) || own->queries != 1 ||
        !has_octets(lowering, &kernel) || !token->query[1].shape[3]) {
        return false;
    }
    for (uint32_t slot = KEYS; slot <= VALUES; slot++) {
        vk_view *view = &kernel.views[slot];
        if (ty_dtype_bytes(view->dtype, 1) != 2) {
            return false;
        }
        ty_operand_range(ty_node_input(lowering->declared, slot), &view->begin, &view->end);
        view->is_written = true;
    }
    vk_attention_bind(&kernel, QUERIES, &token->query[0], true);
    vk_attention_bind(&kernel, SLOT_NEW_KEY, &token->key[0], false);
    vk_attention_bind(&kernel, SLOT_NEW_VALUE, &token->value, false);
    for (uint32_t i = 0; i < 2; i++) {
        vk_attention_bind(&kernel, SLOT_QUERY_ANGLES + i, &token->query[1 + i], true);
        vk_attention_bind(&kernel, SLOT_KEY_ANGLES + i, &token->key[1 + i], false);
    }
    kernel.variant.shader = SHADER_ATTENTION_STEP;
    own->pairs = (uint32_t)token->query[1].shape[3];
    own->interleaved = token->interleaved;
    own->sharing = (uint32_t)kernel.extents[2];
    vk_kernel_link(&kernel, &own->position, token->position_scalar, 0);
    emit_decoding(lowering, &kernel);
    return true;
}
