#include "lexicon.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* The slot that holds `text`, or else the free one where it belongs. */
static int32_t *slot_of(const lexicon *list, span text) {
    uint64_t hash = list->seed;
    for (size_t i = 0; i < text.length; i++) {
        hash = (hash ^ (uint8_t)text.data[i]) * 0x9e3779b97f4a7c15U;
        hash ^= hash >> 29;
    }
    for (;; hash++) {
        int32_t *slot = &list->slots[hash & list->mask];
        if (*slot == 0 || span_compare(list->words[*slot - 1], text) == 0) {
            return slot;
        }
    }
}

ty_status lexicon_create(const gguf_entry *strings, lexicon *out_lexicon, ty_error *error) {
    *out_lexicon = (lexicon){0};
    if (strings->count > MOST_WORDS) {
        return fail(error, TY_INVALID_FILE, "%.*s has %" PRIu64 " items, and the limit is %d",
                    SPAN_SHOWN(strings->key), strings->count, MOST_WORDS);
    }
    if (getentropy(&out_lexicon->seed, sizeof out_lexicon->seed) != 0) {
        return fail_file(error, "a random seed");
    }
    size_t slot_count = 1;
    while (slot_count <= 2 * strings->count) {
        slot_count *= 2;
    }
    out_lexicon->words = calloc(strings->count + 1, sizeof *out_lexicon->words);
    out_lexicon->slots = calloc(slot_count, sizeof *out_lexicon->slots);
    if (out_lexicon->words == NULL || out_lexicon->slots == NULL) {
        return fail_memory(error);
    }
    out_lexicon->count = (int32_t)strings->count;
    out_lexicon->mask = (uint32_t)slot_count - 1;
    const char *position = strings->data;
    for (int32_t i = 0; i < out_lexicon->count; i++) {
        out_lexicon->words[i] = gguf_next_string(&position);
        int32_t *slot = slot_of(out_lexicon, out_lexicon->words[i]);
        *slot = *slot != 0 ? *slot : i + 1;
    }
    return TY_OK;
}

void lexicon_release(lexicon *list) {
    free(list->words);
    free(list->slots);
    *list = (lexicon){0};
}

int32_t lexicon_find(const lexicon *list, span text) {
    return list->count != 0 ? *slot_of(list, text) - 1 : NO_TOKEN;
}
