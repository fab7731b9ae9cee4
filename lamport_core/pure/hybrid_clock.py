"""HybridClock in pure Python: the Lamport rule, treating the wall clock as one more remote time."""

from __future__ import annotations

from collections.abc import Callable
from time import time_ns

from .._common import checks, error_messages, hints, hybrid
from .._common.checks import ANY_JUMP
from ..errors import ClockOverflowError
from ._final import Final
from .counter import Counter
from .hybrid_stamp import HybridStamp, key_of, new_hybrid_stamp
from .stamp import allocate


class HybridClock(Final):
    """A thread-safe Lamport clock whose stamps stay close to the wall clock.

    A remote stamp more than `max_drift_ms` in the future raises ClockJumpError;
    None turns that check off. `now_ms` replaces the system's wall clock.
    """

    __slots__ = ("__weakref__", "_counter", "_max_drift_ms", "_node", "_now_ms")

    _counter: Counter
    _max_drift_ms: int
    _node: int
    _now_ms: Callable[[], hints.SupportsIndex] | None

    def __new__(
        cls,
        node: hints.SupportsIndex,
        *,
        max_drift_ms: hints.SupportsIndex | None = 500,
        now_ms: Callable[[], hints.SupportsIndex] | None = None,
    ) -> HybridClock:
        self = allocate(cls)
        self._node = checks.node(node)
        self._max_drift_ms, self._now_ms = hybrid.checked_options(max_drift_ms, now_ms), now_ms
        self._counter = Counter(0, ANY_JUMP, hybrid.MAX_WORD)
        return self

    @property
    def node(self) -> int:
        """The node in every stamp that this clock issues."""
        return self._node

    def tick(self) -> HybridStamp:
        """Count a local event and return its stamp."""
        return self._stamp_event(0)

    def send(self) -> HybridStamp:
        """Count the sending of a message and return the stamp for it to carry."""
        return self._stamp_event(0)

    def recv(self, stamp: HybridStamp) -> HybridStamp:
        """Count the receipt of a message with this stamp, and return the receipt's."""
        return self._stamp_event(key_of(stamp) >> 16)

    def __repr__(self) -> str:
        return f"<HybridClock at {new_hybrid_stamp(self._counter.time, self._node)}>"

    def __reduce__(self) -> hints.NoReturn:
        raise error_messages.clock_copy("HybridClock")

    def _stamp_event(self, remote: int) -> HybridStamp:
        if self._counter.forked:
            self._counter.warn_of_fork(stacklevel=4)
        source = self._now_ms
        now = time_ns() // 1_000_000 if source is None else hybrid.checked_now(source())
        # If the wall clock has stepped back, a stamp can be far ahead of it and still not be ahead
        # of this clock. Such a stamp is accepted.
        if (remote >> 16) - now > self._max_drift_ms and remote > self._counter.time:
            raise hybrid.drift(remote >> 16, now, self._max_drift_ms)
        try:
            word = self._counter.advance(max(remote, (now << 16) - 1), 1)
        except ClockOverflowError:
            raise hybrid.overflow() from None
        return new_hybrid_stamp(word, self._node)
