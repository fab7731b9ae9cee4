# The Lamport rule, with the wall clock as one more remote time.
#
# Uses: arguments, counter, fork, hybrid_stamp, internals

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from cpython.time cimport time_ns
from libc.stdint cimport uint64_t

from lamport_core._common import error_messages, hybrid, signatures

cdef uint64_t max_word = hybrid.MAX_WORD


@cython.final
cdef class HybridClock:
    """HybridClock(node, *, max_drift_ms=500, now_ms=None)\n--\n
    A thread-safe Lamport clock whose stamps stay close to the wall clock.

    A remote stamp more than `max_drift_ms` in the future raises ClockJumpError;
    None turns that check off. `now_ms` replaces the system's wall clock.
    """

    cdef lc_atomic word, born_at_depth
    cdef uint64_t own_node, max_drift_ms
    cdef object now_ms
    cdef object __weakref__

    def __cinit__(self, *arguments, **options):
        node, max_drift_ms, now_ms = signatures.HybridClock(*arguments, **options)
        self.own_node = as_node(node)
        self.max_drift_ms, self.now_ms = hybrid.checked_options(max_drift_ms, now_ms), now_ms
        lc_store(&self.born_at_depth, fork_depth)

    @property
    def node(self):
        """The node in every stamp that this clock issues."""
        return self.own_node

    def tick(self):
        """Count a local event and return its stamp."""
        return stamp_hybrid_event(self, 0)

    def send(self):
        """Count the sending of a message and return the stamp for it to carry."""
        return stamp_hybrid_event(self, 0)

    def recv(self, stamp):
        """Count the receipt of a message with this stamp, and return the receipt's."""
        return stamp_hybrid_event(self, (<HybridStamp>as_hybrid_stamp(stamp)).word)

    def __repr__(self):
        return f"<HybridClock at {new_hybrid_stamp(lc_load(&self.word), self.own_node)}>"

    def __reduce__(self):
        raise error_messages.clock_copy("HybridClock")


lc_set_public_name(HybridClock, "lamport_core.HybridClock")


cdef inline object stamp_hybrid_event(HybridClock clock, uint64_t remote):
    check_fork(&clock.born_at_depth)
    cdef uint64_t now
    if clock.now_ms is None:
        now = <uint64_t>max(time_ns(), 0) // 1_000_000
    else:
        now = hybrid.checked_now(clock.now_ms())
    if cython.unlikely(remote >> 16 > now and (remote >> 16) - now > clock.max_drift_ms):
        if remote > lc_load(&clock.word):  # or else the wall has stepped back, and this is the past
            raise hybrid.drift(remote >> 16, now, clock.max_drift_ms)
    # One below the wall time, so that the first event of a millisecond gets the counter 0.
    remote = min(max(remote, (now << 16) - (now > 0)), max_word)
    cdef PyObject *stamp = blank_hybrid_stamp()
    cdef lc_step step
    if cython.unlikely(lc_advance(&clock.word, remote, 1, LC_ANY_JUMP, max_word, &step)):
        Py_XDECREF(stamp)
        raise hybrid.overflow()
    return finish_hybrid_stamp(stamp, step.after, clock.own_node)
