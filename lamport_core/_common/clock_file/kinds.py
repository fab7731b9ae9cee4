"""What differs between the file of a Lamport clock and that of a hybrid clock."""

from __future__ import annotations

from ...errors import ClockOverflowError
from .. import error_messages, hybrid
from ..checks import MAX_TIME

# A restart skips the rest of a stride. Starting small keeps that in proportion to real use.
FIRST_STRIDE, _GROWTH, _LONGEST_STRIDE = 2**10, 4, 2**26

# How far a hybrid clock's bound is set ahead of the wall clock. It is below the default drift
# limit of 500, and gives 2.5 raises a second.
BOUND_AHEAD_MS = 400
_NEAR_WALL_MS = 50


class Kind:
    """That of a Lamport clock, which the hybrid kind amends."""

    clock_name = "FileClock"
    magic = b"\x89LAMPORT"
    max_time = MAX_TIME
    restart_advice = "pass an initial time above every time that its node has issued"

    def next_bound(self, time: int, stride: int, now: int) -> tuple[int, int]:
        """A bound that covers `time`, and the stride for the next. `now` is the wall time."""
        return min(time + stride, MAX_TIME), min(stride * _GROWTH, _LONGEST_STRIDE)

    def overflow(self, time: int) -> ClockOverflowError:
        return error_messages.overflow(time, MAX_TIME)


class _HybridKind(Kind):
    """Its times are words: wall_ms << 16 | counter."""

    clock_name = "HybridFileClock"
    magic = b"\x89HYBRIDC"
    max_time = hybrid.MAX_WORD
    restart_advice = "wait until the wall clock has passed every stamp that its node has issued"

    def next_bound(self, time: int, stride: int, now: int) -> tuple[int, int]:
        # The bound follows the wall clock and not the time, or else each restart would add to the
        # lead of the one before. But a clock that a peer keeps ahead would then sync at every
        # message, so its stride grows for as long as it stays ahead.
        ahead = BOUND_AHEAD_MS << 16
        bound = min(max(now + ahead, time + stride), self.max_time)
        is_near_wall = time - now <= _NEAR_WALL_MS << 16
        return bound, FIRST_STRIDE if is_near_wall else min(stride * _GROWTH, ahead)

    def overflow(self, time: int) -> ClockOverflowError:
        return hybrid.overflow()


LAMPORT, HYBRID = Kind(), _HybridKind()
