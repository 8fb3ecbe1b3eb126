/* Byte-level BPE. Patterns cut the text into words. Each byte of a word is spelt as one printable
   character, and those are joined in the order of the file's list of merges. */
#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Unicode's white space, for use inside a class. PCRE2's own \s also takes U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define SPACES "[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+"
#define SYMBOLS " ?[^" SPACE "\\p{L}\\p{N}]+"
#define SUFFIXES "'s|'t|'re|'ve|'m|'ll|'d"
#define GPT2_WORDS SUFFIXES "| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|" SPACES
#define WORDS_WITH(digits)                                                                         \
    "(?i:" SUFFIXES ")|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|[" SPACE      \
    "]*[\\r\\n]+|" SPACES

/* A file names its patterns, and does not hold them. Each cuts the pieces that the one before it
   left, into its matches and the gaps between them. */
static const struct splitting {
    const char *names[3];
    const char *patterns[MOST_PATTERNS];
    bool prefers_words; /* a word that is a token is not built from merges */
    bool begins;
} splittings[] = {
    {{"gpt-2"}, .patterns = {GPT2_WORDS}},
    {{"smollm"}, .patterns = {"\\p{N}", GPT2_WORDS}},
    {{"llama-bpe", "llama3", "llama-v3"}, {WORDS_WITH("\\p{N}{1,3}")}, true, true},
    {{"qwen2", "deepseek-r1-qwen"}, .patterns = {WORDS_WITH("\\p{N}")}},
};

/* A printable byte is spelt as itself. The others, 0 to 32, 127 to 160 and 173, are spelt in that
   order from U+0100. */
static uint32_t code_of(uint32_t byte) {
    if (byte <= 32) {
        return 256 + byte;
    }
    return byte >= 127 && byte <= 160 ? byte + 162 : byte == 173 ? 323 : byte;
}

/* Over 255 for a character that spells no byte. */
static uint32_t byte_of(uint32_t code) {
    if (code < 256 || code > 323) {
        return code;
    }
    return code <= 288 ? code - 256 : code < 323 ? code - 162 : 173;
}

static span spell(uint8_t byte, char storage[2]) {
    uint32_t code = code_of(byte);
    storage[0] = (char)(code < 0x80 ? code : 0xc0 | code >> 6);
    storage[1] = (char)(0x80 | (code & 0x3f));
    return (span){storage, code < 0x80 ? 1 : 2};
}

static ty_status pattern_failure(int code, ty_error *error) {
    PCRE2_UCHAR reason[128];
    (void)pcre2_get_error_message(code, reason, sizeof reason);
    return fail(error, TY_OVER_LIMIT, "cannot split the text into words: %s", (char *)reason);
}

static ty_status choose_splitting(tokenizer *coder, const gguf *file, ty_error *error) {
    span name = span_of("default");
    TRY(gguf_get_string(file, "tokenizer.ggml.pre", &name, error));
    for (const struct splitting *known = splittings; known < splittings + COUNT(splittings);
         known++) {
        for (size_t i = 0; i < COUNT(known->names) && known->names[i] != NULL; i++) {
            if (span_is(name, known->names[i])) {
                coder->splitting = known;
                return TY_OK;
            }
        }
    }
    return fail(error, TY_UNSUPPORTED,
                "the pre-tokenizer \"%.*s\" is not implemented; gpt-2, smollm, llama-bpe and qwen2 "
                "are. --token-ids needs none",
                SPAN_SHOWN(name));
}

/* What a text can be built from: never a control token, which would let plain text give orders. */
static int32_t find_piece(const tokenizer *coder, span text) {
    int32_t id = lexicon_find(&coder->pieces, text);
    return id != NO_TOKEN && tokenizer_kind(coder, id) != TOKEN_CONTROL ? id : NO_TOKEN;
}

static ty_status load(tokenizer *coder, const gguf *file, bool *out_begins, ty_error *error) {
    TRY(choose_splitting(coder, file, error));
    *out_begins = coder->splitting->begins;
    const gguf_entry *merges = NULL;
    TRY(gguf_get_array(file, "tokenizer.ggml.merges", GGUF_STRING, &merges, error));
    if (merges == NULL) {
        return fail(error, TY_INVALID_FILE, "the key tokenizer.ggml.merges is missing");
    }
    TRY(lexicon_create(merges, &coder->merges, error));
    for (int byte = 0; byte < 256; byte++) {
        char storage[2];
        coder->byte_tokens[byte] = find_piece(coder, spell((uint8_t)byte, storage));
    }
    for (size_t i = 0; i < MOST_PATTERNS && coder->splitting->patterns[i] != NULL; i++) {
        int code = 0;
        PCRE2_SIZE offset = 0;
        coder->patterns[i] =
            pcre2_compile((PCRE2_SPTR)coder->splitting->patterns[i], PCRE2_ZERO_TERMINATED,
                          PCRE2_UTF | PCRE2_UCP, &code, &offset, NULL);
        if (coder->patterns[i] == NULL) {
            return pattern_failure(code, error);
        }
        /* Where it cannot be compiled, it is interpreted. */
        (void)pcre2_jit_compile(coder->patterns[i], PCRE2_JIT_COMPLETE);
    }
    coder->match = pcre2_match_data_create(1, NULL);
    return coder->match != NULL ? TY_OK : fail_memory(error);
}

static void release(tokenizer *coder) {
    for (size_t i = 0; i < MOST_PATTERNS; i++) {
        pcre2_code_free(coder->patterns[i]);
    }
    pcre2_match_data_free(coder->match);
    lexicon_release(&coder->merges);
}

static bool rank_of(void *user, span left, span right, double *out_cost) {
    tokenizer *coder = user;
    coder->scratch.length = 0;
    buffer_add(&coder->scratch, left.data, left.length);
    buffer_add(&coder->scratch, " ", 1);
    buffer_add(&coder->scratch, right.data, right.length);
    *out_cost = lexicon_find(&coder->merges, buffer_span(&coder->scratch));
    return *out_cost != NO_TOKEN &&
           find_piece(coder, (span){left.data, left.length + right.length}) != NO_TOKEN;
}

static ty_status encode_word(tokenizer *coder, span text, ty_error *error) {
    coder->word.length = 0;
    for (size_t i = 0; i < text.length; i++) {
        char storage[2];
        span spelt = spell((uint8_t)text.data[i], storage);
        bool known = coder->byte_tokens[(uint8_t)text.data[i]] != NO_TOKEN;
        buffer_add(&coder->word, spelt.data, known ? spelt.length : 0);
        coder->dropped_bytes += !known;
    }
    TRY(buffer_status(&coder->word, error));
    span word = buffer_span(&coder->word);
    int32_t whole = coder->splitting->prefers_words ? find_piece(coder, word) : NO_TOKEN;
    if (whole != NO_TOKEN) {
        tokenizer_emit(coder, whole);
        return TY_OK;
    }
    TRY(merger_run(&coder->work, word, rank_of, coder, error));
    for (size_t offset = 0; offset < word.length;) {
        span piece = merger_piece(&coder->work, offset);
        tokenizer_emit(coder, find_piece(coder, piece));
        offset += piece.length;
    }
    return TY_OK;
}

static ty_status cut(tokenizer *coder, span text, size_t level, ty_error *error) {
    if (level >= MOST_PATTERNS || coder->patterns[level] == NULL) {
        return text.length != 0 ? encode_word(coder, text, error) : TY_OK;
    }
    while (text.length != 0) {
        int found = pcre2_match(coder->patterns[level], (PCRE2_SPTR)text.data, text.length, 0,
                                PCRE2_NO_UTF_CHECK, coder->match, NULL);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH) {
            return pattern_failure(found, error);
        }
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(coder->match);
        size_t begin = found >= 0 ? bounds[0] : text.length;
        size_t end = found >= 0 ? bounds[1] : text.length;
        TRY(cut(coder, (span){text.data, begin}, level + 1, error));
        TRY(cut(coder, (span){text.data + begin, end - begin}, level + 1, error));
        text = span_after(text, end);
    }
    return TY_OK;
}

static ty_status encode_words(tokenizer *coder, span text, ty_error *error) {
    return cut(coder, text, 0, error);
}

static ty_status encode(tokenizer *coder, span text, ty_error *error) {
    return tokenizer_split(coder, text, &coder->additions, encode_words, error);
}

static void decode(const tokenizer *coder, int32_t id, buffer *bytes) {
    span piece = coder->pieces.words[id];
    bool spelt = tokenizer_kind(coder, id) != TOKEN_USER_DEFINED;
    while (piece.length != 0) {
        uint32_t code = 0;
        int length = utf8_decode(piece, &code);
        size_t taken = length > 0 ? (size_t)length : 1;
        if (spelt && length > 0 && byte_of(code) < 256) {
            buffer_add(bytes, &(uint8_t){(uint8_t)byte_of(code)}, 1);
        } else {
            buffer_add(bytes, piece.data, taken);
        }
        piece = span_after(piece, taken);
    }
}

const tokenizer_scheme byte_pair_scheme = {"gpt2", load, encode, decode, release};
