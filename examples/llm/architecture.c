#include "architecture.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensoryard/context.h>

enum { MOST_SIZE = 1 << 24, MOST_LAYERS = 4096, REQUIRED = -1 };

static const struct family {
    const char *name;
    bool interleaved;
    bool normalises_heads;
} families[] = {
    {"llama", true, false},
    {"qwen2", false, false},
    {"qwen3", false, true},
};

typedef struct reader {
    const gguf *file;
    const struct family *family;
    bool *used; /* for each of the file's tensors */
    char key[96];
    char prefix[32]; /* of the tensors' names */
    ty_error *error;
} reader;

static const char *key(reader *in, const char *suffix) {
    (void)snprintf(in->key, sizeof in->key, "%s.%s", in->family->name, suffix);
    return in->key;
}

static ty_status read_size(reader *in, const char *suffix, int64_t fallback, int64_t most,
                           int64_t *out_size) {
    *out_size = fallback;
    TRY(gguf_get_integer(in->file, key(in, suffix), 1, most, out_size, in->error));
    if (*out_size == REQUIRED) {
        return fail(in->error, TY_INVALID_FILE, "the key %s is missing", in->key);
    }
    return TY_OK;
}

static ty_status read_real(reader *in, const char *suffix, double fallback, double *out_value) {
    *out_value = fallback;
    return gguf_get_positive(in->file, key(in, suffix), out_value, in->error);
}

static ty_status read_heads(reader *in, architecture *model) {
    int64_t *counts = model->head_counts;
    int64_t *widths = model->head_widths;
    TRY(read_size(in, "attention.head_count", REQUIRED, MOST_SIZE, &counts[QUERY]));
    TRY(read_size(in, "attention.head_count_kv", counts[QUERY], MOST_SIZE, &counts[KEY]));
    if (counts[QUERY] % counts[KEY] != 0) {
        return fail(in->error, TY_INVALID_FILE,
                    "%" PRId64 " heads cannot share %" PRId64 " key heads evenly", counts[QUERY],
                    counts[KEY]);
    }
    int64_t share = model->width >= counts[QUERY] ? model->width / counts[QUERY] : REQUIRED;
    TRY(read_size(in, "attention.key_length", share, MOST_SIZE, &widths[KEY]));
    TRY(read_size(in, "attention.value_length", share, MOST_SIZE, &widths[VALUE]));
    counts[VALUE] = counts[KEY];
    widths[QUERY] = widths[KEY];
    return gguf_get_integer(in->file, key(in, "attention.sliding_window"), 0, INT32_MAX,
                            &model->window, in->error);
}

static ty_status read_sizes(reader *in, architecture *model) {
    int64_t experts = 0;
    TRY(gguf_get_integer(in->file, key(in, "expert_count"), 0, INT32_MAX, &experts, in->error));
    if (experts != 0) {
        return fail(in->error, TY_UNSUPPORTED,
                    "a mixture of experts (%s is %" PRId64 ") is not implemented", in->key,
                    experts);
    }
    bool causal = true;
    TRY(gguf_get_flag(in->file, key(in, "attention.causal"), &causal, in->error));
    if (!causal) {
        return fail(in->error, TY_UNSUPPORTED,
                    "attention in both directions (%s is false) is not implemented", in->key);
    }
    TRY(read_size(in, "block_count", REQUIRED, MOST_LAYERS, &model->layer_count));
    TRY(read_size(in, "embedding_length", REQUIRED, MOST_SIZE, &model->width));
    TRY(read_size(in, "feed_forward_length", REQUIRED, MOST_SIZE, &model->hidden_width));
    TRY(read_size(in, "context_length", REQUIRED, INT32_MAX, &model->trained_context));
    TRY(read_real(in, "attention.layer_norm_rms_epsilon", 0, &model->epsilon));
    if (model->epsilon == 0) {
        return fail(in->error, TY_INVALID_FILE, "the key %s is missing", in->key);
    }
    return read_heads(in, model);
}

/* A matrix, or with no `rows` a vector. NULL if it is absent and optional. */
static ty_status take(reader *in, const char *role, const char *kind, int64_t rows, int64_t columns,
                      bool required, const gguf_tensor **out_tensor) {
    char name[GGUF_MAX_NAME + 1];
    (void)snprintf(name, sizeof name, "%s%s.%s", in->prefix, role, kind);
    const gguf_tensor *tensor = gguf_find_tensor(in->file, name);
    *out_tensor = tensor;
    if (tensor == NULL) {
        return required ? fail(in->error, TY_INVALID_FILE, "the tensor %s is missing", name)
                        : TY_OK;
    }
    uint32_t rank = rows != 0 ? 2 : 1;
    if (tensor->rank != rank) {
        return fail(in->error, TY_INVALID_FILE, "%s has %u axes, not %u", name, tensor->rank, rank);
    }
    int64_t found_rows = rows != 0 ? tensor->shape[0] : 1;
    if (tensor->shape[rank - 1] != columns || (rows != 0 && found_rows != rows)) {
        return fail(in->error, TY_INVALID_FILE,
                    "%s is %" PRId64 " by %" PRId64 ", but the metadata makes it %" PRId64
                    " by %" PRId64,
                    name, found_rows, tensor->shape[rank - 1], rows != 0 ? rows : 1, columns);
    }
    if (rows == 0 && tensor->dtype >= TY_Q4_0) {
        return fail(in->error, TY_UNSUPPORTED, "%s: a vector of type %s is not implemented", name,
                    ty_dtype_name(tensor->dtype));
    }
    in->used[tensor - in->file->tensors] = true;
    return TY_OK;
}

static ty_status take_norm(reader *in, const char *role, int64_t width,
                           const gguf_tensor **out_scale) {
    return take(in, role, "weight", 0, width, true, out_scale);
}

static ty_status take_projection(reader *in, const char *role, int64_t outputs, int64_t inputs,
                                 projection *out_projection) {
    TRY(take(in, role, "weight", outputs, inputs, true, &out_projection->weight));
    return take(in, role, "bias", 0, outputs, false, &out_projection->bias);
}

static ty_status read_layer(reader *in, const architecture *model, layer *block) {
    static const char *const roles[] = {"attn_q", "attn_k", "attn_v"};
    static const char *const norm_roles[] = {"attn_q_norm", "attn_k_norm"};
    const int64_t *widths = model->head_widths;
    TRY(take_norm(in, "attn_norm", model->width, &block->attention_norm));
    for (int kind = 0; kind < HEAD_KINDS; kind++) {
        TRY(take_projection(in, roles[kind], model->head_counts[kind] * widths[kind], model->width,
                            &block->heads[kind]));
        if (kind != VALUE && in->family->normalises_heads) {
            TRY(take_norm(in, norm_roles[kind], widths[kind], &block->head_norms[kind]));
        }
    }
    TRY(take_projection(in, "attn_output", model->width, model->head_counts[QUERY] * widths[VALUE],
                        &block->mix));
    TRY(take_norm(in, "ffn_norm", model->width, &block->feed_norm));
    TRY(take_projection(in, "ffn_gate", model->hidden_width, model->width, &block->gate));
    TRY(take_projection(in, "ffn_up", model->hidden_width, model->width, &block->up));
    return take_projection(in, "ffn_down", model->width, model->hidden_width, &block->down);
}

static ty_status read_ends(reader *in, architecture *model) {
    const gguf_tensor *embedding = gguf_find_tensor(in->file, "token_embd.weight");
    model->vocabulary = embedding != NULL && embedding->rank != 0 ? embedding->shape[0] : 1;
    if (model->vocabulary > MOST_SIZE) {
        return fail(in->error, TY_INVALID_FILE, "a vocabulary of %" PRId64 " is over the limit, %d",
                    model->vocabulary, MOST_SIZE);
    }
    TRY(take(in, "token_embd", "weight", model->vocabulary, model->width, true, &model->embedding));
    TRY(take_norm(in, "output_norm", model->width, &model->output_norm));
    if (gguf_find_tensor(in->file, "output.weight") == NULL) {
        model->output.weight = model->embedding;
        return TY_OK;
    }
    return take_projection(in, "output", model->vocabulary, model->width, &model->output);
}

static ty_status read_stretch(reader *in, architecture *model) {
    rotation *rotary = &model->rotary;
    span kind = span_of("linear");
    TRY(gguf_get_string(in->file, key(in, "rope.scaling.type"), &kind, in->error));
    rotary->stretch = 1;
    if (span_is(kind, "none")) {
        return TY_OK;
    }
    rotary->yarn = span_is(kind, "yarn");
    if (!rotary->yarn && !span_is(kind, "linear")) {
        return fail(in->error, TY_UNSUPPORTED,
                    "the rotary scaling \"%.*s\" is not implemented; linear and yarn are",
                    SPAN_SHOWN(kind));
    }
    TRY(read_real(in, "rope.scale_linear", 1, &rotary->stretch));
    TRY(read_real(in, "rope.scaling.factor", rotary->stretch, &rotary->stretch));
    TRY(read_size(in, "rope.scaling.original_context_length", model->trained_context, INT32_MAX,
                  &rotary->original_context));
    TRY(read_real(in, "rope.scaling.yarn_beta_fast", 32, &rotary->fast_turns));
    return read_real(in, "rope.scaling.yarn_beta_slow", 1, &rotary->slow_turns);
}

static ty_status read_rotation(reader *in, architecture *model) {
    rotation *rotary = &model->rotary;
    int64_t head = model->head_widths[KEY];
    rotary->interleaved = in->family->interleaved;
    TRY(read_size(in, "rope.dimension_count", head, head, &rotary->width));
    if (rotary->width % 2 != 0) {
        return fail(in->error, TY_INVALID_FILE, "the rotary width %" PRId64 " is odd",
                    rotary->width);
    }
    TRY(read_real(in, "rope.freq_base", 10000, &rotary->base));
    TRY(read_real(in, "rope.scaling.attn_factor", 1, &rotary->amplitude));
    TRY(take(in, "rope_freqs", "weight", 0, rotary->width / 2, false, &rotary->divisors));
    if (rotary->divisors != NULL && rotary->divisors->dtype != TY_F32) {
        return fail(in->error, TY_INVALID_FILE, "%s should be f32, but is %s",
                    rotary->divisors->name, ty_dtype_name(rotary->divisors->dtype));
    }
    return read_stretch(in, model);
}

static ty_status read_model(reader *in, architecture *model) {
    TRY(read_sizes(in, model));
    TRY(read_ends(in, model));
    TRY(read_rotation(in, model));
    model->layers = calloc((size_t)model->layer_count, sizeof *model->layers);
    if (model->layers == NULL) {
        return fail_memory(in->error);
    }
    for (int i = 0; i < model->layer_count; i++) {
        (void)snprintf(in->prefix, sizeof in->prefix, "blk.%d.", i);
        TRY(read_layer(in, model, &model->layers[i]));
    }
    /* To pass over a tensor would be to compute some other model. */
    for (size_t i = 0; i < in->file->tensor_count; i++) {
        if (!in->used[i]) {
            return fail(in->error, TY_UNSUPPORTED,
                        "a %s model with the tensor %s is not implemented", model->name,
                        in->file->tensors[i].name);
        }
    }
    return TY_OK;
}

ty_status architecture_read(const gguf *file, architecture *out_model, ty_error *error) {
    *out_model = (architecture){0};
    span name = {0};
    TRY(gguf_get_string(file, "general.architecture", &name, error));
    if (name.data == NULL) {
        return fail(error, TY_INVALID_FILE, "the key general.architecture is missing");
    }
    reader in = {.file = file, .error = error};
    for (size_t i = 0; i < COUNT(families); i++) {
        in.family = span_is(name, families[i].name) ? &families[i] : in.family;
    }
    if (in.family == NULL) {
        return fail(error, TY_UNSUPPORTED,
                    "the architecture \"%.*s\" is not implemented; llama, qwen2 and qwen3 are",
                    SPAN_SHOWN(name));
    }
    out_model->file = file;
    out_model->name = in.family->name;
    in.used = calloc(file->tensor_count + 1, sizeof *in.used);
    ty_status status = in.used != NULL ? read_model(&in, out_model) : fail_memory(error);
    free(in.used);
    return status;
}

void architecture_release(architecture *model) {
    free(model->layers);
    *model = (architecture){0};
}
