# Arguments to C values. Only plain, valid ones are converted here; the rest go to checks.

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy

cdef extern from *:
    """
    #define LC_MAX_COUNT ((uint64_t)INT64_MAX)

    /* The value of an exact int from 0 to LC_MAX_COUNT; anything else gives more than that. */
    static inline uint64_t lc_plain_int(PyObject *value) {
        int overflow;
        if (!PyLong_CheckExact(value)) return UINT64_MAX;
    #if PY_VERSION_HEX >= 0x030C0000
        if (PyUnstable_Long_IsCompact((PyLongObject *)value))
            return (uint64_t)PyUnstable_Long_CompactValue((PyLongObject *)value);
    #else
        if (Py_SIZE(value) == 1) return ((PyLongObject *)value)->ob_digit[0];
    #endif
        return (uint64_t)PyLong_AsLongLongAndOverflow(value, &overflow);
    }
    """
    const uint64_t LC_MAX_COUNT
    uint64_t lc_plain_int(object value)


cdef inline uint64_t as_integer(value, name, uint64_t highest) except? 0xffffffffffffffff:
    cdef uint64_t number = lc_plain_int(value)
    if number <= highest and number <= LC_MAX_COUNT:
        return number
    return checks.integer(value, name, highest)


cdef inline int as_node(value) except -1:
    cdef uint64_t number = lc_plain_int(value)
    if number <= LC_MAX_NODE:
        return <int>number
    return checks.node(value)


cdef inline int copy_from_buffer(data, uint64_t start, size_t size, uint8_t *out) except -1:
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    size = min(size, <size_t>(view.len - start)) if start < <uint64_t>view.len else 0
    if size:
        memcpy(out, <uint8_t *>view.buf + start, size)
    PyBuffer_Release(&view)
    return <int>size


cdef inline int copy_window(data, uint64_t start, size_t size, uint8_t *out) except -1:
    """Copy at most `size` bytes from `start` on, and return how many."""
    if type(data) is bytes or type(data) is bytearray:
        return copy_from_buffer(data, start, size, out)
    if type(data) is memoryview and data.c_contiguous:
        return copy_from_buffer(data, start, size, out)
    return copy_from_buffer(checks.window(data, start, size), 0, size, out)
