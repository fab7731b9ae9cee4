/* One 64-bit atomic word, and the only place that knows the platform.
 *
 * Operations on a counter use relaxed ordering, because no other memory is handed between threads
 * through it. A clock needs only two things: all writes to the word form a single order, and a
 * thread never reads a value older than a write that happened before the read. Cache coherence
 * gives both at any memory order. The one exception is a file clock's limit, which tells other
 * threads that the counter is ready, and so uses acquire and release.
 */
#ifndef LC_ATOMICS_H
#define LC_ATOMICS_H

#include <stdbool.h>
#include <stdint.h>

/* Whether one function can be compiled for a newer x86, and chosen at run time. */
#if defined(__x86_64__) && defined(__GNUC__) && !defined(_MSC_VER)
#define LC_X86_VECTORS 1
#else
#define LC_X86_VECTORS 0
#endif

#if defined(_MSC_VER)

/* MSVC's <stdatomic.h> is experimental, so use its intrinsics. */
#include <intrin.h>

#define LC_LIKELY(condition) (condition)
#define LC_UNLIKELY(condition) (condition)

typedef volatile __int64 lc_atomic;

static inline uint64_t lc_load(lc_atomic *word) { return (uint64_t)__iso_volatile_load64(word); }

static inline void lc_store(lc_atomic *word, uint64_t value) {
    __iso_volatile_store64(word, (__int64)value);
}

static inline uint64_t lc_load_acquire(lc_atomic *word) {
    uint64_t value = lc_load(word);
#if defined(_M_ARM64)
    __dmb(_ARM64_BARRIER_ISH);
#else
    _ReadWriteBarrier();
#endif
    return value;
}

static inline void lc_store_release(lc_atomic *word, uint64_t value) {
    _InterlockedExchange64(word, (__int64)value);
}

static inline uint64_t lc_fetch_add(lc_atomic *word, uint64_t amount) {
    return (uint64_t)_InterlockedExchangeAdd64(word, (__int64)amount);
}

static inline bool lc_compare_swap(lc_atomic *word, uint64_t *expected, uint64_t desired) {
    uint64_t wanted = *expected;
    *expected = (uint64_t)_InterlockedCompareExchange64(word, (__int64)desired, (__int64)wanted);
    return *expected == wanted;
}

#else

#include <stdatomic.h>

#if ATOMIC_LLONG_LOCK_FREE != 2
#error "no lock-free 64-bit atomics here: set LAMPORT_CORE_NO_EXTENSIONS=1"
#endif

#define LC_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define LC_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

typedef _Atomic uint64_t lc_atomic;

static inline uint64_t lc_load(lc_atomic *word) {
    return atomic_load_explicit(word, memory_order_relaxed);
}

static inline void lc_store(lc_atomic *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_relaxed);
}

static inline uint64_t lc_load_acquire(lc_atomic *word) {
    return atomic_load_explicit(word, memory_order_acquire);
}

static inline void lc_store_release(lc_atomic *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_release);
}

static inline uint64_t lc_fetch_add(lc_atomic *word, uint64_t amount) {
    return atomic_fetch_add_explicit(word, amount, memory_order_relaxed);
}

/* May fail spuriously. On failure, *expected becomes the value found. */
static inline bool lc_compare_swap(lc_atomic *word, uint64_t *expected, uint64_t desired) {
    return atomic_compare_exchange_weak_explicit(word, expected, desired, memory_order_relaxed,
                                                 memory_order_relaxed);
}

#endif
#endif
