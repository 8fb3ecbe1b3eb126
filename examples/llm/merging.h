/* What both kinds of tokenizer do: start from characters, and join the best pair of neighbours
   until none can be joined. It takes n log n time, however long a word is. */
#ifndef LLM_MERGING_H
#define LLM_MERGING_H

#include "text.h"

/* Whether two neighbours can be joined. The lowest cost goes first, and then the leftmost. */
typedef bool (*pair_cost)(void *user, span left, span right, double *out_cost);

/* Zeroed is ready, and keeps its memory from one text to the next. */
typedef struct merger {
    struct symbol *symbols; /* one for each byte */
    struct pair *heap;
    size_t capacity;
    size_t pair_count;
    span text;
    pair_cost cost;
    void *user;
} merger;

/* `text` is valid UTF-8, of under 2 GiB. */
ty_status merger_run(merger *work, span text, pair_cost cost, void *user, ty_error *error);
/* The piece that starts at `offset`: 0, or the end of another piece. */
span merger_piece(const merger *work, size_t offset);
void merger_release(merger *work);

#endif
