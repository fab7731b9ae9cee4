# cython: language_level=3, freethreading_compatible=True
"""An extension in Cython that stamps events on a LamportClock."""

from libc.stdint cimport uint64_t

from lamport_core.capi cimport (
    lamport_clock, lamport_clock_from, lamport_import, lamport_recv, lamport_tick
)

lamport_import()


cdef int check(int code) except -1:
    if code:
        raise RuntimeError(f"the clock refused with code {code}")
    return 0


def ticks(clock, int count):
    """That many keys, as 64-bit words."""
    cdef lamport_clock *held = lamport_clock_from(clock)
    cdef int i, code = 0
    keys = bytearray(8 * count)
    cdef uint64_t *key = <uint64_t *><char *>keys
    with nogil:
        for i in range(count):
            code = code or lamport_tick(held, &key[i])
    check(code)
    return keys


def recv(clock, uint64_t time):
    """The receipt's key."""
    cdef uint64_t key = 0
    check(lamport_recv(lamport_clock_from(clock), time, &key))
    return key
