/* Text to token ids and back, by the vocabulary in a model's file. One thread at a time. */
#ifndef LLM_TOKENIZER_H
#define LLM_TOKENIZER_H

#include "lexicon.h"
#include "merging.h"

/* As GGUF numbers them. */
typedef enum token_kind {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE
} token_kind;

/* Tokens that are found whole in a text, before it is merged. */
typedef struct marker {
    span text;
    int32_t id;
} marker;

typedef struct marker_set {
    marker *items; /* by text */
    size_t count;
} marker_set;

enum { MOST_ENDS = 8, MOST_PATTERNS = 2 };

typedef struct tokenizer {
    const struct tokenizer_scheme *scheme;
    lexicon pieces;
    const gguf_entry *kinds; /* or NULL, if all are normal */
    marker_set controls;
    marker_set additions; /* the user-defined tokens */
    int32_t begin;        /* what starts every text, or NO_TOKEN */
    int32_t finish;       /* what follows every text, or NO_TOKEN */
    int32_t ends[MOST_ENDS];
    int32_t byte_tokens[256];

    /* Byte-level BPE. */
    lexicon merges;
    const struct splitting *splitting;
    void *patterns[MOST_PATTERNS];
    void *match;

    /* SentencePiece. */
    const gguf_entry *scores;
    int32_t unknown;
    bool adds_space;
    bool squeezes_spaces;

    /* While encoding. */
    buffer *ids;
    size_t dropped_bytes; /* of the latest text: those that the vocabulary cannot spell */
    merger work;
    buffer word;
    buffer scratch;
} tokenizer;

/* Borrows the file, whose model has `vocabulary` tokens. Release the result even after a failure.
 */
ty_status tokenizer_create(const gguf *file, int64_t vocabulary, tokenizer *out_tokenizer,
                           ty_error *error);
void tokenizer_release(tokenizer *coder);

/* Adds int32_t ids to `ids`. In `literal` text, a control token's name is ordinary text. */
ty_status tokenizer_encode(tokenizer *coder, span text, bool literal, buffer *ids, ty_error *error);
/* Adds a token's bytes, which may be part of a character. A control token has none. */
void tokenizer_decode(const tokenizer *coder, int32_t id, buffer *bytes);
/* Whether a model ends its text with this token. */
bool tokenizer_is_end(const tokenizer *coder, int32_t id);

/* ---- Between the tokenizer and its schemes ---- */

typedef ty_status (*text_encoder)(tokenizer *coder, span text, ty_error *error);

typedef struct tokenizer_scheme {
    const char *name;
    /* `out_begins` is whether texts start with a token where the file does not say. */
    ty_status (*load)(tokenizer *coder, const gguf *file, bool *out_begins, ty_error *error);
    text_encoder encode; /* non-empty text between control tokens */
    void (*decode)(const tokenizer *coder, int32_t id, buffer *bytes);
    void (*release)(tokenizer *coder); /* or NULL */
} tokenizer_scheme;

extern const tokenizer_scheme byte_pair_scheme;
extern const tokenizer_scheme sentencepiece_scheme;

token_kind tokenizer_kind(const tokenizer *coder, int32_t id);
void tokenizer_emit(tokenizer *coder, int32_t id);
/* Emits the markers in a text, leftmost and then longest first, and encodes what lies between. */
ty_status tokenizer_split(tokenizer *coder, span text, const marker_set *markers,
                          text_encoder encode, ty_error *error);
/* Leaves `*id` as it is if the key is absent. */
ty_status tokenizer_read_id(const tokenizer *coder, const gguf *file, const char *key, int32_t *id,
                            ty_error *error);
/* An array with an item for each token; NULL if the key is absent. */
ty_status tokenizer_read_column(const tokenizer *coder, const gguf *file, const char *key,
                                gguf_type type, const gguf_entry **out_column, ty_error *error);

#endif
