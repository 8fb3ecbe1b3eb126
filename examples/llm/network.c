/* Activations are f32, since real models overflow f16, and the cache is f16. The arithmetic is
   written plainly: the core merges the projections of the heads, and fuses biases, activations and
   residual sums into the products. */
#include "network.h"

#include <stdio.h>

static const char angles_name[] = "rotary_angles";

typedef struct builder {
    ty_graph *graph;
    const architecture *source;
    ty_value scalars[SCALAR_KINDS];
    int64_t rows; /* the bound of the tokens in a run */
    ty_value cosines;
    ty_value sines;
    int layer;
} builder;

typedef struct name {
    char text[48];
} name;

const char *step_name(step kind) {
    static const char *const names[STEP_COUNT] = {"prefill", "score", "decode", "greedy"};
    return names[kind];
}

bool step_is_batched(step kind) {
    return kind == STEP_PREFILL || kind == STEP_SCORE;
}

static name layer_name(int index, const char *role) {
    name result;
    (void)snprintf(result.text, sizeof result.text, "blk.%d.%s", index, role);
    return result;
}

static name cache_name(int index, int kind) {
    return layer_name(index, kind == KEY ? "keys" : "values");
}

static void label(const builder *build, const char *role) {
    ty_graph_label(build->graph, layer_name(build->layer, role).text);
}

static ty_value weight(const builder *build, const gguf_tensor *tensor) {
    return tensor != NULL ? ty_weight(build->graph, tensor->name) : 0;
}

static ty_value normalise(const builder *build, ty_value x, const gguf_tensor *scale) {
    return ty_rms_norm(build->graph, x, weight(build, scale), build->source->epsilon);
}

static ty_value project(const builder *build, ty_value x, const projection *by) {
    return ty_linear(build->graph, x, weight(build, by->weight), weight(build, by->bias));
}

/* Keeps the rows that this run has tokens for. */
static ty_value present(const builder *build, ty_value x) {
    return build->rows > 1 ? ty_prefix(build->graph, x, 0, build->scalars[SCALAR_COUNT]) : x;
}

static void look_up_angles(builder *build) {
    ty_graph *graph = build->graph;
    ty_graph_label(graph, "positions");
    ty_value positions =
        ty_add(graph, present(build, ty_iota(graph, build->rows)), build->scalars[SCALAR_POSITION]);
    ty_graph_label(graph, "angles");
    ty_value angles = ty_gather(graph, ty_weight(graph, angles_name), positions, 0);
    build->cosines = ty_slice(graph, angles, 1, 0, 1, 1);
    build->sines = ty_slice(graph, angles, 1, 1, 1, 1);
}

/* Gives [rows, heads, width] for each kind. */
static void project_heads(const builder *build, ty_value x, const layer *block,
                          ty_value out_heads[HEAD_KINDS]) {
    const architecture *source = build->source;
    label(build, "attn_qkv");
    for (int kind = 0; kind < HEAD_KINDS; kind++) {
        int64_t shape[] = {build->rows, source->head_counts[kind], source->head_widths[kind]};
        ty_value flat = project(build, x, &block->heads[kind]);
        out_heads[kind] = ty_reshape(build->graph, flat, 3, shape);
    }
    for (int kind = 0; kind < VALUE && block->head_norms[kind] != NULL; kind++) {
        label(build, kind == QUERY ? "attn_q_norm" : "attn_k_norm");
        out_heads[kind] = normalise(build, out_heads[kind], block->head_norms[kind]);
    }
    for (int kind = 0; kind < VALUE; kind++) {
        label(build, kind == QUERY ? "rotate_q" : "rotate_k");
        out_heads[kind] = ty_rotary(build->graph, out_heads[kind], build->cosines, build->sines,
                                    source->rotary.interleaved);
    }
}

/* Gives [rows, heads * width]. */
static ty_value attend(const builder *build, ty_value x, const layer *block) {
    ty_graph *graph = build->graph;
    const architecture *source = build->source;
    ty_value heads[HEAD_KINDS];
    label(build, "attn_norm");
    project_heads(build, normalise(build, x, block->attention_norm), block, heads);
    for (int kind = 0; kind < HEAD_KINDS; kind++) {
        int64_t shape[] = {1, build->rows, source->head_counts[kind], source->head_widths[kind]};
        heads[kind] = ty_transpose(graph, ty_reshape(graph, heads[kind], 4, shape), 1, 2);
    }
    for (int kind = KEY; kind <= VALUE; kind++) {
        label(build, kind == KEY ? "store_k" : "store_v");
        ty_value cache = ty_state(graph, cache_name(build->layer, kind).text);
        cache = ty_update(graph, cache, heads[kind], 2, build->scalars[SCALAR_POSITION]);
        heads[kind] = ty_prefix(graph, cache, 2, build->scalars[SCALAR_LENGTH]);
    }
    label(build, "attention");
    ty_attention_attributes attributes = {.causal = build->rows > 1};
    ty_value result = ty_attention(graph, heads[QUERY], heads[KEY], heads[VALUE], 0, &attributes);
    int64_t merged[] = {build->rows, source->head_counts[QUERY] * source->head_widths[VALUE]};
    return ty_reshape(graph, ty_transpose(graph, result, 1, 2), 2, merged);
}

static ty_value finish_layer(const builder *build, ty_value x, ty_value attended,
                             const layer *block) {
    ty_graph *graph = build->graph;
    label(build, "attn_output");
    x = ty_add(graph, x, project(build, attended, &block->mix));
    label(build, "ffn_norm");
    ty_value normal = normalise(build, x, block->feed_norm);
    label(build, "ffn_gate");
    ty_value gate = ty_unary(graph, TY_EXPR_SILU, project(build, normal, &block->gate));
    label(build, "ffn_up");
    ty_value hidden = ty_mul(graph, project(build, normal, &block->up), gate);
    label(build, "ffn_down");
    return ty_add(graph, x, project(build, hidden, &block->down));
}

/* Once the last layer's keys and values are stored, only the rows that are wanted go on. */
static ty_value logits_of(builder *build, ty_value ids, bool last_only) {
    ty_graph *graph = build->graph;
    const architecture *source = build->source;
    look_up_angles(build);
    ty_graph_label(graph, "token_embd");
    ty_value x = ty_cast(graph, ty_gather(graph, weight(build, source->embedding), ids, 0), TY_F32);
    for (build->layer = 0; build->layer < source->layer_count; build->layer++) {
        const layer *block = &source->layers[build->layer];
        ty_value attended = attend(build, x, block);
        if (last_only && build->rows > 1 && build->layer + 1 == source->layer_count) {
            ty_graph_label(graph, "last_row");
            ty_value one = ty_constant(graph, TY_I64, 1, (int64_t[]){1}, (int64_t[]){1});
            ty_value last = ty_sub(graph, build->scalars[SCALAR_COUNT], one);
            x = ty_gather(graph, x, last, 0);
            attended = ty_gather(graph, attended, last, 0);
        }
        x = finish_layer(build, x, attended, block);
    }
    ty_graph_label(graph, "output_norm");
    x = normalise(build, x, source->output_norm);
    ty_graph_label(graph, "output");
    return project(build, x, &source->output);
}

static ty_status add_function(ty_model *model, const architecture *source, capacity room, step kind,
                              ty_error *error) {
    ty_graph *graph = ty_graph_create(model, step_name(kind));
    builder build = {graph, source, .rows = step_is_batched(kind) ? room.batch : 1};
    build.scalars[SCALAR_POSITION] = ty_scalar(graph, "position", room.context - 1);
    build.scalars[SCALAR_LENGTH] = ty_scalar(graph, "length", room.context);
    if (step_is_batched(kind)) {
        build.scalars[SCALAR_COUNT] = ty_scalar(graph, "count", room.batch);
    }
    ty_value ids = present(&build, ty_input(graph, "ids", TY_I64, 1, &build.rows));
    ty_value logits = logits_of(&build, ids, kind != STEP_SCORE);
    ty_graph_label(graph, step_name(kind));
    if (kind == STEP_SCORE) {
        ty_value successors = ty_input(graph, "successors", TY_I64, 1, &build.rows);
        successors = present(&build, ty_reshape(graph, successors, 2, (int64_t[]){build.rows, 1}));
        ty_output(graph, "scores",
                  ty_gather_elements(graph, ty_log_softmax(graph, logits, 1), successors, 1));
    } else if (kind == STEP_GREEDY) {
        ty_value best = ty_arg_reduce(graph, TY_COMBINE_MAX, logits, 1, 0);
        best = ty_reshape(graph, best, 1, &build.rows);
        ty_output(graph, "next", best);
        ty_output(graph, "logit", ty_gather(graph, logits, best, 1));
    } else {
        ty_output(graph, "logits", logits);
    }
    return ty_graph_finish(graph, error);
}

static ty_status fill_angles(void *user, void *data, uint64_t bytes, ty_error *error) {
    (void)error;
    const rotation *rotary = user;
    rotation_tabulate(rotary, (int64_t)(bytes / sizeof(float)) / rotary->width, data);
    return TY_OK;
}

static ty_status add_tensors(ty_model *model, const architecture *source, int64_t context,
                             ty_error *error) {
    for (size_t i = 0; i < source->file->tensor_count; i++) {
        const gguf_tensor *tensor = &source->file->tensors[i];
        ty_weight_source contents = {.struct_size = sizeof contents,
                                     .flags =
                                         source->file->mapping_count != 0 ? TY_WEIGHT_MAPPED : 0,
                                     .data = tensor->data};
        TRY(ty_model_add_weight(model, tensor->name, tensor->dtype, tensor->rank, tensor->shape,
                                &contents, error));
    }
    ty_weight_source angles = {
        .struct_size = sizeof angles, .fill = fill_angles, .user = (void *)&source->rotary};
    TRY(ty_model_add_weight(model, angles_name, TY_F32, 3,
                            (int64_t[]){context, 2, source->rotary.width / 2}, &angles, error));
    for (int i = 0; i < source->layer_count; i++) {
        for (int kind = KEY; kind <= VALUE; kind++) {
            int64_t shape[] = {1, source->head_counts[kind], context, source->head_widths[kind]};
            TRY(ty_model_add_state(model, cache_name(i, kind).text, TY_F16, 4, shape, error));
        }
    }
    return TY_OK;
}

ty_status network_create(const architecture *source, capacity room, ty_model **out_model,
                         ty_error *error) {
    TRY(ty_model_create(source->name, out_model, error));
    TRY(add_tensors(*out_model, source, room.context, error));
    for (step kind = 0; kind < STEP_COUNT; kind++) {
        TRY(add_function(*out_model, source, room, kind, error));
    }
    return TY_OK;
}
