"""The clocks that protocols, groups and services accept."""

from .._backend import FileClock, LamportClock
from .._common import checks

Clock = LamportClock | FileClock


def check_clock(clock: Clock) -> Clock:
    # Not isinstance, so that a clock of either backend passes.
    if not all(hasattr(type(clock), member) for member in ("node", "send", "merge")):
        raise checks.wrong_type("clock", "a LamportClock or FileClock", clock)
    return clock


def clock_for(node: int, clock: Clock | None) -> Clock:
    if clock is None:
        return LamportClock(node, max_jump=None)  # must accept any time that a peer has
    if check_clock(clock).node != node:
        raise ValueError(f"clock belongs to node {clock.node}, but this is node {node}")
    return clock
