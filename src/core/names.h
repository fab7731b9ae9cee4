/* The names of nodes and messages, and a table that gives each a small number.
 *
 * A name is a string or an integer. A string is held as a quotation mark and then its UTF-8, and
 * an integer as its decimal digits, so that most names are simply a piece of their line.
 */
#ifndef LC_NAMES_H
#define LC_NAMES_H

#include "memory.h"

#define LC_NONE UINT32_MAX

typedef struct {
    const char *at; /* NULL if there is no name */
    uint32_t size, hash;
} lc_name;

/* Set once, at random, so that no log can be written to make its names collide. */
static uint64_t lc_name_seed;

static inline uint64_t lc_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return hash ^ hash >> 32;
}

static inline lc_name lc_name_of(const char *at, size_t size) {
    uint64_t hash = lc_name_seed + size, word = 0;
    if (size >= 8) {
        for (size_t done = 0; done + 8 < size; done += 8) {
            memcpy(&word, at + done, 8);
            hash = lc_mix(hash, word);
        }
        memcpy(&word, at + size - 8, 8);
    } else if (size >= 4) {
        uint32_t first, last;
        memcpy(&first, at, 4), memcpy(&last, at + size - 4, 4);
        word = (uint64_t)first << 32 | last;
    } else {
        for (size_t i = 0; i < size; i++) word = word << 8 | (uint8_t)at[i];
    }
    return (lc_name){at, (uint32_t)size, (uint32_t)lc_mix(hash, word)};
}

/* Integers by value, then strings by code point. */
static inline int lc_compare_names(const char *a, size_t a_size, const char *b, size_t b_size) {
    int a_kind = (*a != '-') + (*a == '"'), b_kind = (*b != '-') + (*b == '"');
    if (a_kind != b_kind) return a_kind - b_kind;
    int by_size = (a_size > b_size) - (a_size < b_size), by_bytes = 0;
    for (size_t i = 0; i < a_size && i < b_size && !by_bytes; i++)
        by_bytes = (uint8_t)a[i] - (uint8_t)b[i];
    if (*a == '"') return by_bytes ? by_bytes : by_size;
    int by_magnitude = by_size ? by_size : by_bytes;
    return *a == '-' ? -by_magnitude : by_magnitude;
}

typedef struct {
    uint32_t hash, number; /* the number is the name's id plus one, or 0 in a free slot */
} lc_name_slot;

/* Ids count from 0, in the order in which the names were first seen. */
typedef struct {
    lc_buffer bytes;
    size_t *ends, count, capacity;
    lc_name_slot *slots;
    size_t mask;
} lc_names;

static inline lc_name lc_names_get(const lc_names *names, uint32_t id) {
    size_t start = id ? names->ends[id - 1] : 0;
    return (lc_name){names->bytes.at + start, (uint32_t)(names->ends[id] - start), 0};
}

/* For the usual sizes of a name, two comparisons that overlap are quicker than a call. */
static inline bool lc_same_bytes(const char *a, const char *b, size_t size) {
    if (size < 4 || size > 16) return !memcmp(a, b, size);
    if (size < 8) return !memcmp(a, b, 4) && !memcmp(a + size - 4, b + size - 4, 4);
    return !memcmp(a, b, 8) && !memcmp(a + size - 8, b + size - 8, 8);
}

/* The slot that has this name, or the free one where it belongs. */
static inline lc_name_slot *lc_names_slot(const lc_names *names, lc_name name) {
    for (size_t at = name.hash;; at++) {
        lc_name_slot *slot = &names->slots[at & names->mask];
        if (!slot->number) return slot;
        if (slot->hash != name.hash) continue;
        lc_name known = lc_names_get(names, slot->number - 1);
        if (known.size == name.size && lc_same_bytes(known.at, name.at, name.size)) return slot;
    }
}

static inline void lc_names_prefetch(const lc_names *names, lc_name name) {
    if (names->slots) LC_PREFETCH(&names->slots[name.hash & names->mask]);
}

static inline uint32_t lc_names_find(const lc_names *names, lc_name name) {
    return names->slots ? lc_names_slot(names, name)->number - 1 : LC_NONE;
}

static inline bool lc_names_grow(lc_names *names) {
    size_t mask = 2 * names->mask + 1 < 63 ? 63 : 2 * names->mask + 1;
    lc_name_slot *slots = lc_zeros(mask + 1, sizeof *slots);
    if (!slots) return false;
    for (size_t old = 0; names->slots && old <= names->mask; old++) {
        if (!names->slots[old].number) continue;
        size_t at = names->slots[old].hash;
        while (slots[at & mask].number) at++;
        slots[at & mask] = names->slots[old];
    }
    free(names->slots);
    names->slots = slots, names->mask = mask;
    return true;
}

/* The id of a name that is not empty, or LC_NONE if there is no room for it. */
static inline uint32_t lc_names_add(lc_names *names, lc_name name) {
    if (names->count >= names->mask / 4 * 3 && !lc_names_grow(names)) return LC_NONE;
    lc_name_slot *slot = lc_names_slot(names, name);
    if (!slot->number) {
        if (names->count == LC_NONE - 1 ||
            !LC_RESERVE(names->ends, names->capacity, names->count + 1) ||
            !lc_append(&names->bytes, name.at, name.size))
            return LC_NONE;
        names->ends[names->count++] = names->bytes.size;
        *slot = (lc_name_slot){name.hash, (uint32_t)names->count};
    }
    return slot->number - 1;
}

static inline void lc_names_free(lc_names *names) {
    free(names->bytes.at), free(names->ends), free(names->slots);
    *names = (lc_names){0};
}

#endif
