/* A list of strings from a file, and the way back from a string to its number. */
#ifndef LLM_LEXICON_H
#define LLM_LEXICON_H

#include "gguf.h"

enum { NO_TOKEN = -1, MOST_WORDS = 1 << 24 };

/* Zeroed is empty. */
typedef struct lexicon {
    span *words;
    int32_t count;
    uint32_t mask;
    int32_t *slots; /* 1 + a word's number; 0 if free */
    uint64_t seed;  /* random, so that no file can choose its collisions */
} lexicon;

/* Borrows an array of strings. Release the result even after a failure. */
ty_status lexicon_create(const gguf_entry *strings, lexicon *out_lexicon, ty_error *error);
void lexicon_release(lexicon *list);
/* The first word that equals `text`, or NO_TOKEN. */
int32_t lexicon_find(const lexicon *list, span text);

#endif
