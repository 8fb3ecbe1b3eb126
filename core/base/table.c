#include "base/table.h"

typedef struct ty_table_entry {
    ty_key key;
    uint32_t value_plus_one; /* 0 marks a free entry */
} ty_table_entry;

/* The entry that holds `key`, or the free one where it belongs. */
static ty_table_entry *probe(ty_table_entry *entries, size_t capacity, ty_key key) {
    size_t position = (size_t)key.high & (capacity - 1);
    while (entries[position].value_plus_one != 0 && !ty_key_equal(entries[position].key, key)) {
        position = (position + 1) & (capacity - 1);
    }
    return &entries[position];
}

uint32_t ty_table_find(const ty_table *table, ty_key key) {
    if (table->count == 0) {
        return TY_NONE;
    }
    return probe(table->entries, table->capacity, key)->value_plus_one - 1;
}

bool ty_table_set(ty_table *table, ty_arena *arena, ty_key key, uint32_t value) {
    if (table->count >= table->capacity / 4 * 3) {
        size_t capacity = table->capacity == 0 ? 4 : table->capacity * 2;
        ty_table_entry *entries = ty_arena_allocate(arena, capacity, sizeof *entries);
        if (entries == NULL) {
            return false;
        }
        for (size_t i = 0; i < table->capacity; i++) {
            if (table->entries[i].value_plus_one != 0) {
                *probe(entries, capacity, table->entries[i].key) = table->entries[i];
            }
        }
        table->entries = entries;
        table->capacity = capacity;
    }
    ty_table_entry *entry = probe(table->entries, table->capacity, key);
    table->count += entry->value_plus_one == 0;
    *entry = (ty_table_entry){.key = key, .value_plus_one = value + 1};
    return true;
}
