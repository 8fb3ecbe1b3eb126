#include "link/table.h"

#include <stdlib.h>

static size_t home_of(const table *self, uint64_t key) {
    return (size_t)((key * UINT64_C(0x9e3779b97f4a7c15)) >> 32) & (self->capacity - 1);
}

static table_entry *entry_for(const table *self, uint64_t key) {
    size_t at = home_of(self, key);
    while (self->entries[at].value != NULL && self->entries[at].key != key) {
        at = (at + 1) & (self->capacity - 1);
    }
    return &self->entries[at];
}

static bool grow(table *self) {
    table grown = {.capacity = self->capacity == 0 ? 64 : 2 * self->capacity, .count = self->count};
    grown.entries = calloc(grown.capacity, sizeof *grown.entries);
    if (grown.entries == NULL) {
        return false;
    }
    for (size_t i = 0; i < self->capacity; i++) {
        if (self->entries[i].value != NULL) {
            *entry_for(&grown, self->entries[i].key) = self->entries[i];
        }
    }
    free(self->entries);
    *self = grown;
    return true;
}

bool table_set(table *self, uint64_t key, void *value) {
    if (2 * self->count >= self->capacity && !grow(self)) {
        return false;
    }
    table_entry *entry = entry_for(self, key);
    self->count += entry->value == NULL;
    *entry = (table_entry){key, value};
    return true;
}

void *table_find(const table *self, uint64_t key) {
    return self->count == 0 ? NULL : entry_for(self, key)->value;
}

/* The entries after the gap are put in again, so that no search stops short. */
void *table_take(table *self, uint64_t key) {
    void *value = table_find(self, key);
    if (value == NULL) {
        return NULL;
    }
    size_t at = (size_t)(entry_for(self, key) - self->entries);
    self->entries[at].value = NULL;
    self->count--;
    size_t mask = self->capacity - 1;
    for (at = (at + 1) & mask; self->entries[at].value != NULL; at = (at + 1) & mask) {
        table_entry moved = self->entries[at];
        self->entries[at].value = NULL;
        *entry_for(self, moved.key) = moved;
    }
    return value;
}
