"""The clocks and stamps that services accept: Lamport and hybrid ones, of either twin."""

from typing import TypeVar

from .._backend import HybridStamp, Stamp
from .._clocks import kinds
from .._clocks.interface import Clock
from .._common import checks, hybrid

AnyStamp = Stamp | HybridStamp
AnyClock = Clock[Stamp] | Clock[HybridStamp]
StampT = TypeVar("StampT", Stamp, HybridStamp)

_ClockT = TypeVar("_ClockT")

_EXPECTED = "a LamportClock or FileClock, or a HybridClock or HybridFileClock"
_REASONS = {
    "VectorClock": "Its stamps grow with the nodes, and give logs no single order. Use one of "
    "those here, and put vector stamps in the message itself."
}


def check_clock(clock: _ClockT, calls: tuple[str, ...] = ("tick", "send", "recv")) -> _ClockT:
    """`calls` are the methods that will be called on it."""
    kinds.check(clock, _EXPECTED, calls, _REASONS)
    return clock


def is_stamp(value: object) -> bool:
    return type(value) in checks.stamp_types or type(value) in hybrid.stamp_types


def stamp_text(stamp: AnyStamp) -> str:
    """Only digits, "@" and ":", whatever was done to the stamp."""
    if type(stamp) in hybrid.stamp_types:
        return str(HybridStamp(*stamp))
    return str(Stamp.from_key(checks.stamp_key(stamp, "a Stamp or a HybridStamp")))


def logged_time(stamp: AnyStamp) -> int | str:
    """A hybrid time is text: it would pass 2**53, above which many JSON readers round numbers."""
    return stamp_text(stamp) if type(stamp) in hybrid.stamp_types else next(iter(stamp))
