#include "merging.h"

#include <stdlib.h>

/* At the first byte of a piece. Its length is 0 once it is joined to the one before it. */
typedef struct symbol {
    uint32_t length;
    uint32_t previous;
} symbol;

/* It is stale once the pieces at `start` no longer add up to `length`. */
typedef struct pair {
    double cost;
    uint32_t start;
    uint32_t length;
} pair;

static bool goes_before(const pair *a, const pair *b) {
    return a->cost < b->cost || (a->cost == b->cost && a->start < b->start);
}

static void push(merger *work, pair added) {
    size_t hole = work->pair_count++;
    for (; hole > 0 && goes_before(&added, &work->heap[(hole - 1) / 2]); hole = (hole - 1) / 2) {
        work->heap[hole] = work->heap[(hole - 1) / 2];
    }
    work->heap[hole] = added;
}

static pair pop(merger *work) {
    pair *heap = work->heap;
    pair first = heap[0];
    pair last = heap[--work->pair_count];
    size_t hole = 0;
    for (size_t child = 1; child < work->pair_count; child = 2 * hole + 1) {
        child += child + 1 < work->pair_count && goes_before(&heap[child + 1], &heap[child]);
        if (!goes_before(&heap[child], &last)) {
            break;
        }
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = last;
    return first;
}

span merger_piece(const merger *work, size_t offset) {
    return (span){work->text.data + offset, work->symbols[offset].length};
}

/* Offers the piece at `start` and the one after it. */
static void offer(merger *work, uint32_t start) {
    span left = merger_piece(work, start);
    span right = merger_piece(work, start + left.length);
    double cost = 0;
    if (right.length != 0 && work->cost(work->user, left, right, &cost)) {
        push(work, (pair){cost, start, (uint32_t)(left.length + right.length)});
    }
}

static void join(merger *work, pair best) {
    symbol *left = &work->symbols[best.start];
    symbol *right = left + left->length;
    if (left->length == 0 || right->length == 0 || left->length + right->length != best.length) {
        return;
    }
    left->length = best.length;
    right->length = 0;
    left[best.length].previous = best.start;
    if (best.start != 0) {
        offer(work, left->previous);
    }
    offer(work, best.start);
}

static ty_status reserve(merger *work, size_t bytes, ty_error *error) {
    if (bytes < work->capacity) {
        return TY_OK;
    }
    free(work->symbols);
    free(work->heap);
    /* Each join takes a pair from the heap and adds at most two. */
    work->symbols = calloc(bytes + 1, sizeof *work->symbols);
    work->heap = calloc(2 * bytes + 1, sizeof *work->heap);
    work->capacity = work->symbols != NULL && work->heap != NULL ? bytes + 1 : 0;
    return work->capacity != 0 ? TY_OK : fail_memory(error);
}

ty_status merger_run(merger *work, span text, pair_cost cost, void *user, ty_error *error) {
    TRY(reserve(work, text.length, error));
    work->text = text;
    work->cost = cost;
    work->user = user;
    uint32_t previous = 0;
    for (uint32_t start = 0; start < text.length; start += work->symbols[start].length) {
        uint32_t code = 0;
        work->symbols[start] =
            (symbol){(uint32_t)utf8_decode(span_after(text, start), &code), previous};
        previous = start;
    }
    work->symbols[text.length] = (symbol){0, previous};
    for (uint32_t start = 0; start < text.length; start += work->symbols[start].length) {
        offer(work, start);
    }
    while (work->pair_count != 0) {
        join(work, pop(work));
    }
    return TY_OK;
}

void merger_release(merger *work) {
    free(work->symbols);
    free(work->heap);
    *work = (merger){0};
}
