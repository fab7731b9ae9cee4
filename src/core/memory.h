/* Growing arrays, a byte buffer, and an arena for text that never moves.
 *
 * A function that returns false or NULL here has run out of memory and changed nothing.
 */
#ifndef LC_MEMORY_H
#define LC_MEMORY_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

#if defined(__GNUC__)
#define LC_PREFETCH(address) __builtin_prefetch(address)
#else
#define LC_PREFETCH(address) ((void)(address))
#endif

/* An array of zeros. Even an empty one is not NULL. */
static inline void *lc_zeros(size_t count, size_t item_size) {
    return calloc(count + 1, item_size);
}

/* `array` is the address of a pointer of any type. */
static inline bool lc_resize(void *array, size_t count, size_t item_size) {
    void *items;
    if (count > SIZE_MAX / 2 / item_size) return false;
    memcpy(&items, array, sizeof items);
    if (!(items = realloc(items, count * item_size))) return false;
    memcpy(array, &items, sizeof items);
    return true;
}

static inline bool lc_grow(void *array, size_t *capacity, size_t needed, size_t item_size) {
    size_t larger = needed + needed / 2 + 16;
    if (!lc_resize(array, larger, item_size)) return false;
    *capacity = larger;
    return true;
}

#define LC_RESIZE(array, count) lc_resize(&(array), count, sizeof *(array))
#define LC_RESERVE(array, capacity, needed)                                                        \
    ((needed) <= (capacity) || lc_grow(&(array), &(capacity), needed, sizeof *(array)))

typedef struct {
    char *at;
    size_t size, capacity;
} lc_buffer;

static inline bool lc_append(lc_buffer *buffer, const char *bytes, size_t size) {
    if (!size) return true;
    if (!LC_RESERVE(buffer->at, buffer->capacity, buffer->size + size)) return false;
    memcpy(buffer->at + buffer->size, bytes, size);
    buffer->size += size;
    return true;
}

#define LC_APPEND_LITERAL(buffer, text) lc_append(buffer, text, sizeof(text) - 1)

static inline bool lc_append_line(lc_buffer *buffer, const char *bytes, size_t size) {
    if (!LC_RESERVE(buffer->at, buffer->capacity, buffer->size + size + 1)) return false;
    memcpy(buffer->at + buffer->size, bytes, size);
    buffer->size += size;
    buffer->at[buffer->size++] = '\n';
    return true;
}

typedef struct lc_slab {
    struct lc_slab *earlier;
    size_t used, size;
    char bytes[];
} lc_slab;

typedef struct {
    lc_slab *latest;
} lc_arena;

enum { LC_FIRST_SLAB_SIZE = 1 << 12, LC_LARGEST_SLAB_SIZE = 1 << 25 };

/* Asking for the next pages all at once costs a third less than faulting in each. Huge pages would
 * cost less again, except on a virtual machine that hands free memory back, where they cost more.
 */
static inline void lc_prepare_pages(lc_slab *slab, size_t size) {
#ifdef MADV_POPULATE_WRITE
    uintptr_t step = 1 << 18, at = (uintptr_t)(slab->bytes + slab->used),
              next = (at | (step - 1)) + 1;
    if (at + size >= next && next + step <= (uintptr_t)(slab->bytes + slab->size))
        madvise((void *)next, step, MADV_POPULATE_WRITE);
#endif
    (void)slab, (void)size;
}

static inline const char *lc_arena_copy(lc_arena *arena, const char *bytes, size_t size) {
    lc_slab *slab = arena->latest;
    if (!slab || slab->size - slab->used < size) {
        size_t room = slab ? 2 * slab->size : LC_FIRST_SLAB_SIZE;
        if (room > LC_LARGEST_SLAB_SIZE) room = LC_LARGEST_SLAB_SIZE;
        if (room < size) room = size;
        if (!(slab = malloc(sizeof *slab + room))) return NULL;
        slab->earlier = arena->latest, slab->used = 0, slab->size = room;
        arena->latest = slab;
    }
    lc_prepare_pages(slab, size);
    char *copy = memcpy(slab->bytes + slab->used, bytes, size);
    slab->used += size;
    return copy;
}

static inline void lc_arena_free(lc_arena *arena) {
    for (lc_slab *slab; (slab = arena->latest); free(slab)) arena->latest = slab->earlier;
}

#endif
