#include "tokenizer.h"

#include <inttypes.h>
#include <stdlib.h>

/* A scheme may spell a byte in three, and the merger counts in 32 bits. */
enum { MOST_TEXT_BYTES = 1 << 29 };

token_kind tokenizer_kind(const tokenizer *coder, int32_t id) {
    double kind = coder->kinds != NULL ? gguf_number_at(coder->kinds, (uint64_t)id) : 0;
    return kind >= TOKEN_NORMAL && kind <= TOKEN_BYTE ? (token_kind)kind : TOKEN_NORMAL;
}

ty_status tokenizer_read_id(const tokenizer *coder, const gguf *file, const char *key, int32_t *id,
                            ty_error *error) {
    int64_t number = *id;
    TRY(gguf_get_integer(file, key, 0, coder->pieces.count - 1, &number, error));
    *id = (int32_t)number;
    return TY_OK;
}

ty_status tokenizer_read_column(const tokenizer *coder, const gguf *file, const char *key,
                                gguf_type type, const gguf_entry **out_column, ty_error *error) {
    *out_column = NULL;
    TRY(gguf_get_array(file, key, type, out_column, error));
    if (*out_column != NULL && (*out_column)->count != (uint64_t)coder->pieces.count) {
        return fail(error, TY_INVALID_FILE, "%s has %" PRIu64 " items for %d tokens", key,
                    (*out_column)->count, coder->pieces.count);
    }
    return TY_OK;
}

static int compare_markers(const void *a, const void *b) {
    return span_compare(((const marker *)a)->text, ((const marker *)b)->text);
}

static bool is_utf8(span text, size_t *out_offset) {
    for (*out_offset = 0; *out_offset < text.length;) {
        uint32_t code = 0;
        int length = utf8_decode(span_after(text, *out_offset), &code);
        if (length <= 0) {
            return false;
        }
        *out_offset += (size_t)length;
    }
    return true;
}

/* A marker is whole characters, so that what lies between markers is too. */
static ty_status collect_markers(const tokenizer *coder, token_kind kind, token_kind other_kind,
                                 marker_set *out_markers, ty_error *error) {
    buffer found = {0};
    for (int32_t id = 0; id < coder->pieces.count; id++) {
        span text = coder->pieces.words[id];
        size_t offset = 0;
        if ((tokenizer_kind(coder, id) == kind || tokenizer_kind(coder, id) == other_kind) &&
            text.length != 0 && is_utf8(text, &offset) &&
            lexicon_find(&coder->pieces, text) == id) {
            buffer_add(&found, &(marker){text, id}, sizeof(marker));
        }
    }
    *out_markers = (marker_set){(void *)found.data, found.length / sizeof(marker)};
    if (out_markers->count != 0) {
        qsort(out_markers->items, out_markers->count, sizeof(marker), compare_markers);
    }
    return buffer_status(&found, error);
}

/* Chat models end a turn with a token that files do not always declare. */
static ty_status read_ends(tokenizer *coder, const gguf *file, ty_error *error) {
    static const char *const keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id"};
    static const char *const names[] = {"<|endoftext|>", "<|im_end|>", "<|end_of_text|>",
                                        "<|eot_id|>", "<|eom_id|>"};
    _Static_assert(COUNT(keys) + COUNT(names) == MOST_ENDS, "each has a place");
    for (size_t i = 0; i < COUNT(keys); i++) {
        coder->ends[i] = NO_TOKEN;
        TRY(tokenizer_read_id(coder, file, keys[i], &coder->ends[i], error));
    }
    for (size_t i = 0; i < COUNT(names); i++) {
        int32_t id = lexicon_find(&coder->pieces, span_of(names[i]));
        bool controls = id != NO_TOKEN && tokenizer_kind(coder, id) == TOKEN_CONTROL;
        coder->ends[COUNT(keys) + i] = controls ? id : NO_TOKEN;
    }
    return TY_OK;
}

static ty_status read_frame(tokenizer *coder, const gguf *file, bool begins, ty_error *error) {
    bool finishes = false;
    TRY(gguf_get_flag(file, "tokenizer.ggml.add_bos_token", &begins, error));
    TRY(gguf_get_flag(file, "tokenizer.ggml.add_eos_token", &finishes, error));
    coder->begin = NO_TOKEN;
    coder->finish = finishes ? coder->ends[0] : NO_TOKEN;
    if (begins) {
        TRY(tokenizer_read_id(coder, file, "tokenizer.ggml.bos_token_id", &coder->begin, error));
    }
    if ((begins && coder->begin == NO_TOKEN) || (finishes && coder->finish == NO_TOKEN)) {
        return fail(error, TY_INVALID_FILE, "the key tokenizer.ggml.%s_token_id is missing",
                    begins && coder->begin == NO_TOKEN ? "bos" : "eos");
    }
    return TY_OK;
}

static ty_status choose_scheme(tokenizer *coder, const gguf *file, ty_error *error) {
    static const tokenizer_scheme *const schemes[] = {&byte_pair_scheme, &sentencepiece_scheme};
    span name = span_of("none");
    TRY(gguf_get_string(file, "tokenizer.ggml.model", &name, error));
    for (size_t i = 0; i < COUNT(schemes); i++) {
        if (span_is(name, schemes[i]->name)) {
            coder->scheme = schemes[i];
            return TY_OK;
        }
    }
    if (span_is(name, "none") || span_is(name, "no_vocab")) {
        return fail(error, TY_INVALID_ARGUMENT, "the model has no tokenizer; use --token-ids");
    }
    return fail(error, TY_UNSUPPORTED,
                "the tokenizer \"%.*s\" is not implemented; gpt2 (byte-level BPE) and llama "
                "(SentencePiece) are",
                SPAN_SHOWN(name));
}

ty_status tokenizer_create(const gguf *file, int64_t vocabulary, tokenizer *out_tokenizer,
                           ty_error *error) {
    tokenizer *coder = out_tokenizer;
    *coder = (tokenizer){0};
    TRY(choose_scheme(coder, file, error));
    const gguf_entry *tokens = NULL;
    TRY(gguf_get_array(file, "tokenizer.ggml.tokens", GGUF_STRING, &tokens, error));
    uint64_t count = tokens != NULL ? tokens->count : 0;
    if (count == 0 || count > (uint64_t)vocabulary) {
        return fail(error, TY_INVALID_FILE,
                    "tokenizer.ggml.tokens has %" PRIu64 " tokens, but the model has %" PRId64,
                    count, vocabulary);
    }
    TRY(lexicon_create(tokens, &coder->pieces, error));
    TRY(tokenizer_read_column(coder, file, "tokenizer.ggml.token_type", GGUF_I32, &coder->kinds,
                              error));
    TRY(collect_markers(coder, TOKEN_CONTROL, TOKEN_UNKNOWN, &coder->controls, error));
    TRY(collect_markers(coder, TOKEN_USER_DEFINED, TOKEN_USER_DEFINED, &coder->additions, error));
    TRY(read_ends(coder, file, error));
    bool begins = false;
    TRY(coder->scheme->load(coder, file, &begins, error));
    return read_frame(coder, file, begins, error);
}

void tokenizer_release(tokenizer *coder) {
    if (coder->scheme != NULL && coder->scheme->release != NULL) {
        coder->scheme->release(coder);
    }
    lexicon_release(&coder->pieces);
    merger_release(&coder->work);
    free(coder->controls.items);
    free(coder->additions.items);
    free(coder->word.data);
    free(coder->scratch.data);
    *coder = (tokenizer){0};
}

void tokenizer_emit(tokenizer *coder, int32_t id) {
    buffer_add(coder->ids, &id, sizeof id);
}

/* Of sorted markers that are all longer than `depth`, the first whose byte there is at least this.
 */
static const marker *first_from(const marker *low, const marker *high, size_t depth, int byte) {
    while (low < high) {
        const marker *middle = low + (high - low) / 2;
        if ((uint8_t)middle->text.data[depth] < byte) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* The longest that the text starts with; NULL for none. */
static const marker *marker_at(const marker_set *markers, span text) {
    const marker *found = NULL;
    const marker *low = markers->items;
    const marker *high = low + markers->count;
    for (size_t depth = 0; depth < text.length && low < high; depth++) {
        low = first_from(low, high, depth, (uint8_t)text.data[depth]);
        high = first_from(low, high, depth, (uint8_t)text.data[depth] + 1);
        if (low < high && low->text.length == depth + 1) {
            found = low++;
        }
    }
    return found;
}

ty_status tokenizer_split(tokenizer *coder, span text, const marker_set *markers,
                          text_encoder encode, ty_error *error) {
    size_t plain = 0;
    while (markers->count != 0 && plain < text.length) {
        const marker *found = marker_at(markers, span_after(text, plain));
        if (found == NULL) {
            plain++;
            continue;
        }
        if (plain != 0) {
            TRY(encode(coder, (span){text.data, plain}, error));
        }
        tokenizer_emit(coder, found->id);
        text = span_after(text, plain + found->text.length);
        plain = 0;
    }
    return text.length != 0 ? encode(coder, text, error) : TY_OK;
}

ty_status tokenizer_encode(tokenizer *coder, span text, bool literal, buffer *ids,
                           ty_error *error) {
    size_t offset = 0;
    if (text.length > MOST_TEXT_BYTES) {
        return fail(error, TY_INVALID_ARGUMENT, "the text is over 512 MiB");
    }
    if (!is_utf8(text, &offset)) {
        return fail(error, TY_INVALID_ARGUMENT, "the text is not UTF-8 at byte %zu", offset);
    }
    coder->ids = ids;
    coder->dropped_bytes = 0;
    const marker_set *controls = literal ? &(marker_set){0} : &coder->controls;
    /* A chat template may have spelt the first token out already. */
    const marker *first = controls->count != 0 ? marker_at(controls, text) : NULL;
    if (coder->begin != NO_TOKEN && (first == NULL || first->id != coder->begin)) {
        tokenizer_emit(coder, coder->begin);
    }
    TRY(tokenizer_split(coder, text, controls, coder->scheme->encode, error));
    if (coder->finish != NO_TOKEN) {
        tokenizer_emit(coder, coder->finish);
    }
    TRY(buffer_status(&coder->scratch, error));
    return buffer_status(ids, error);
}

void tokenizer_decode(const tokenizer *coder, int32_t id, buffer *bytes) {
    token_kind kind = id < coder->pieces.count ? tokenizer_kind(coder, id) : TOKEN_UNUSED;
    if (kind == TOKEN_UNKNOWN) {
        buffer_add(bytes, UTF8_REPLACEMENT, sizeof UTF8_REPLACEMENT - 1);
    } else if (kind != TOKEN_CONTROL && kind != TOKEN_UNUSED) {
        coder->scheme->decode(coder, id, bytes);
    }
}

bool tokenizer_is_end(const tokenizer *coder, int32_t id) {
    for (size_t i = 0; i < MOST_ENDS; i++) {
        if (coder->ends[i] == id) {
            return true;
        }
    }
    return false;
}
