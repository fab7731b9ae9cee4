/* A binary min-heap of 64-bit keys. Its owner provides the storage. */
#ifndef LC_HEAP_H
#define LC_HEAP_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t *keys;
    size_t size;
} lc_heap;

static inline void lc_heap_push(lc_heap *heap, uint64_t key) {
    uint64_t *keys = heap->keys;
    size_t at = heap->size++;
    for (; at > 0 && key < keys[(at - 1) / 2]; at = (at - 1) / 2) keys[at] = keys[(at - 1) / 2];
    keys[at] = key;
}

/* Replaces the key at `at` with one that is no smaller.
 *
 * The CPU cannot predict which child is smaller, or where the key stops. So this walks all the way
 * to a leaf without branching on either. Once the key is in place, the rest of the walk writes back
 * the values that were already there. */
static inline void lc_heap_raise(lc_heap *heap, size_t at, uint64_t key) {
    uint64_t *keys = heap->keys;
    size_t size = heap->size;
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        uint64_t left = keys[child], right = keys[child + (child + 1 < size)];
        uint64_t least = right < left ? right : left;
        child += right < left;
        keys[at] = key < least ? key : least;
        key = key < least ? least : key;
    }
    keys[at] = key;
}

static inline void lc_heap_pop(lc_heap *heap) {
    uint64_t last = heap->keys[--heap->size];
    lc_heap_raise(heap, 0, last);
}

#endif
