/* A hash table from numbers to pointers. */
#ifndef TY_MPI_TABLE_H
#define TY_MPI_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct table_entry {
    uint64_t key;
    void *value; /* NULL in an empty entry */
} table_entry;

/* Starts zeroed. `free` releases its entries. */
typedef struct table {
    table_entry *entries;
    size_t capacity;
    size_t count;
} table;

/* Replaces any earlier value. False when out of memory. */
bool table_set(table *self, uint64_t key, void *value);
/* Each is NULL for an absent key. */
void *table_find(const table *self, uint64_t key);
void *table_take(table *self, uint64_t key);

#endif
