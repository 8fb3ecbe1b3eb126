/* SentencePiece's BPE. Spaces become U+2581, and characters are joined into the pieces with the
   highest scores first. What has no piece is spelt in byte tokens, or else is the unknown token. */
#include "tokenizer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const span space_mark = {"\xe2\x96\x81", 3};

static int32_t find_of_kind(const tokenizer *coder, span text, token_kind kind) {
    int32_t id = lexicon_find(&coder->pieces, text);
    return id != NO_TOKEN && tokenizer_kind(coder, id) == kind ? id : NO_TOKEN;
}

static ty_status load(tokenizer *coder, const gguf *file, bool *out_begins, ty_error *error) {
    *out_begins = true;
    TRY(tokenizer_read_column(coder, file, "tokenizer.ggml.scores", GGUF_F32, &coder->scores,
                              error));
    if (coder->scores == NULL) {
        return fail(error, TY_INVALID_FILE, "the key tokenizer.ggml.scores is missing");
    }
    coder->unknown = NO_TOKEN;
    for (int32_t id = coder->pieces.count; id-- > 0;) {
        if (isnan(gguf_number_at(coder->scores, (uint64_t)id))) {
            return fail(error, TY_INVALID_FILE, "token %d has a score of NaN", id);
        }
        coder->unknown = tokenizer_kind(coder, id) == TOKEN_UNKNOWN ? id : coder->unknown;
    }
    TRY(tokenizer_read_id(coder, file, "tokenizer.ggml.unknown_token_id", &coder->unknown, error));
    for (unsigned byte = 0; byte < 256; byte++) {
        char name[8];
        (void)snprintf(name, sizeof name, "<0x%02X>", byte);
        coder->byte_tokens[byte] = find_of_kind(coder, span_of(name), TOKEN_BYTE);
    }
    coder->adds_space = true;
    TRY(gguf_get_flag(file, "tokenizer.ggml.add_space_prefix", &coder->adds_space, error));
    return gguf_get_flag(file, "tokenizer.ggml.remove_extra_whitespaces", &coder->squeezes_spaces,
                         error);
}

static bool cost_of(void *user, span left, span right, double *out_cost) {
    const tokenizer *coder = user;
    int32_t id = find_of_kind(coder, (span){left.data, left.length + right.length}, TOKEN_NORMAL);
    *out_cost = id != NO_TOKEN ? -gguf_number_at(coder->scores, (uint64_t)id) : 0;
    return id != NO_TOKEN;
}

/* False, with nothing emitted, if a byte has no token. */
static bool emit_bytes(tokenizer *coder, span character) {
    for (size_t i = 0; i < character.length; i++) {
        if (coder->byte_tokens[(uint8_t)character.data[i]] == NO_TOKEN) {
            return false;
        }
    }
    for (size_t i = 0; i < character.length; i++) {
        tokenizer_emit(coder, coder->byte_tokens[(uint8_t)character.data[i]]);
    }
    return true;
}

static ty_status encode_marked(tokenizer *coder, span text, ty_error *error) {
    TRY(merger_run(&coder->work, text, cost_of, coder, error));
    bool was_unknown = false;
    for (size_t offset = 0; offset < text.length;) {
        span piece = merger_piece(&coder->work, offset);
        int32_t id = find_of_kind(coder, piece, TOKEN_NORMAL);
        bool is_unknown = id == NO_TOKEN && !emit_bytes(coder, piece);
        if (id != NO_TOKEN) {
            tokenizer_emit(coder, id);
        } else if (is_unknown && coder->unknown == NO_TOKEN) {
            coder->dropped_bytes += piece.length;
        } else if (is_unknown && !was_unknown) {
            tokenizer_emit(coder, coder->unknown);
        }
        was_unknown = is_unknown;
        offset += piece.length;
    }
    return TY_OK;
}

static bool starts_with_mark(span text) {
    return text.length >= space_mark.length &&
           memcmp(text.data, space_mark.data, space_mark.length) == 0;
}

static ty_status encode(tokenizer *coder, span text, ty_error *error) {
    buffer *marked = &coder->word;
    marked->length = 0;
    buffer_add(marked, space_mark.data, coder->adds_space ? space_mark.length : 0);
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] != ' ') {
            buffer_add(marked, &text.data[i], 1);
        } else if (!coder->squeezes_spaces || (i > 0 && text.data[i - 1] != ' ')) {
            buffer_add(marked, space_mark.data, space_mark.length);
        }
    }
    TRY(buffer_status(marked, error));
    text = buffer_span(marked);
    while (coder->squeezes_spaces && text.length >= space_mark.length &&
           starts_with_mark(span_after(text, text.length - space_mark.length))) {
        text.length -= space_mark.length;
    }
    return tokenizer_split(coder, text, &coder->additions, encode_marked, error);
}

static void decode(const tokenizer *coder, int32_t id, buffer *bytes) {
    for (int byte = 0; byte < 256 && tokenizer_kind(coder, id) == TOKEN_BYTE; byte++) {
        if (coder->byte_tokens[byte] == id) {
            buffer_add(bytes, &(uint8_t){(uint8_t)byte}, 1);
            return;
        }
    }
    for (span piece = coder->pieces.words[id]; piece.length != 0;) {
        bool is_space = starts_with_mark(piece);
        buffer_add(bytes, is_space ? " " : piece.data, 1);
        piece = span_after(piece, is_space ? space_mark.length : 1);
    }
}

const tokenizer_scheme sentencepiece_scheme = {"llama", load, encode, decode, NULL};
