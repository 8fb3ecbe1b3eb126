#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 16, SMALLEST_BLOCK = 16 << 10, HUGE_PAGE = 2 << 20, LONG_ARRAY = 1 << 14 };

typedef struct ty_arena_block {
    struct ty_arena_block *previous;
    size_t mapped; /* the length of its mapping; 0 if it is on the heap */
    _Alignas(ALIGNMENT) char bytes[];
} ty_arena_block;

/* A zeroed block of at least `*capacity` bytes, which it updates. A large graph is walked many
   times, and on small pages the faults and TLB misses cost more than the work. */
static ty_arena_block *new_block(size_t *capacity) {
    size_t bytes = sizeof(ty_arena_block) + *capacity;
    if (bytes < HUGE_PAGE) {
        return calloc(1, bytes);
    }
    bytes = (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    char *mapping =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        return NULL;
    }
    size_t lead = -(uintptr_t)mapping % HUGE_PAGE;
    if (lead > 0) {
        munmap(mapping, lead);
    }
    munmap(mapping + lead + bytes, HUGE_PAGE - lead);
    (void)madvise(mapping + lead, bytes, MADV_HUGEPAGE);
    ty_arena_block *block = (ty_arena_block *)(void *)(mapping + lead);
    block->mapped = bytes;
    *capacity = bytes - sizeof *block;
    return block;
}

static void *out_of_memory(const ty_arena *arena) {
    if (arena->escape != NULL) {
        longjmp(*arena->escape, 1);
    }
    return NULL;
}

void *ty_arena_allocate(ty_arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) {
        return out_of_memory(arena);
    }
    bytes = bytes == 0 ? ALIGNMENT : (bytes + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    if (bytes > arena->left) {
        size_t usual = arena->total < SMALLEST_BLOCK ? SMALLEST_BLOCK : arena->total;
        /* Past a few pages' worth, whole huge pages; and never much more than is in use. */
        usual = usual > HUGE_PAGE / 8 ? HUGE_PAGE - sizeof(ty_arena_block) + usual / 16 : usual;
        size_t capacity = bytes > usual ? bytes : usual;
        ty_arena_block *block = new_block(&capacity);
        if (block == NULL) {
            return out_of_memory(arena);
        }
        block->previous = arena->blocks;
        arena->blocks = block;
        arena->total += capacity;
        if (capacity - bytes < arena->left) {
            return block->bytes;
        }
        arena->next = block->bytes;
        arena->left = capacity;
    }
    void *result = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    return result;
}

void *ty_arena_copy(ty_arena *arena, const void *items, size_t count, size_t size) {
    void *copy = ty_arena_allocate(arena, count, size);
    if (copy != NULL && count != 0) {
        memcpy(copy, items, count * size);
    }
    return copy;
}

char *ty_arena_printf(ty_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text =
        length < 0 ? out_of_memory(arena) : ty_arena_allocate(arena, (size_t)length + 1, 1);
    if (text != NULL) {
        va_start(arguments, format);
        (void)vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void *ty_arena_grow(ty_arena *arena, void *items, size_t count, size_t size) {
    /* Capacities are powers of two, so the count alone tells when one is used up. Long arrays grow
       fourfold, since their unused pages cost nothing and their old copies do. */
    bool is_long = count >= LONG_ARRAY;
    bool full = (count & (count - 1)) == 0 && (!is_long || __builtin_ctzll(count) % 2 == 0);
    if (!full) {
        return items;
    }
    void *larger = ty_arena_allocate(arena, count == 0 ? 1 : count * (is_long ? 4 : 2), size);
    if (larger != NULL && count != 0) {
        memcpy(larger, items, count * size);
    }
    return larger;
}

void ty_arena_release(ty_arena *arena) {
    while (arena->blocks != NULL) {
        ty_arena_block *block = arena->blocks;
        arena->blocks = block->previous;
        if (block->mapped != 0) {
            munmap(block, block->mapped);
        } else {
            free(block);
        }
    }
    *arena = (ty_arena){.escape = arena->escape};
}
