# The C API for Cython: `from lamport_core.capi cimport lamport_tick`. include/lamport.h explains it.

from libc.stdint cimport uint16_t, uint64_t


cdef extern from "lamport.h":
    enum:
        LAMPORT_API_VERSION
        LAMPORT_JUMP, LAMPORT_OVERFLOW, LAMPORT_BAD_TIME, LAMPORT_FORKED, LAMPORT_NOT_IMPORTED

    ctypedef struct lamport_clock:
        pass

    int lamport_import() except -1
    lamport_clock *lamport_clock_from(object clock) except NULL
    int lamport_tick(lamport_clock *clock, uint64_t *key) noexcept nogil
    int lamport_recv(lamport_clock *clock, uint64_t time, uint64_t *key) noexcept nogil
    uint64_t LAMPORT_KEY_TIME(uint64_t key) noexcept nogil
    uint16_t LAMPORT_KEY_NODE(uint64_t key) noexcept nogil
