"""Tells which kind of clock an argument is, and whether it has what will be called on it."""

from .._backend import HybridStamp, Stamp
from .._common import checks

_STAMP_TYPES: dict[str, type[Stamp] | type[HybridStamp]] = {
    "LamportClock": Stamp,
    "FileClock": Stamp,
    "HybridClock": HybridStamp,
    "HybridFileClock": HybridStamp,
}

_WAYS_OUT = {
    "IntClock": "Its times have no node to break ties. Use a LamportClock.",
    "kombu.LamportClock": "It is kombu's interface, whose times have no node to break ties. Use "
    "lamport_core.LamportClock.",
    "ShardedClock": "It is one clock for each thread. Use one LamportClock for all of them.",
}


def library_class(clock: object) -> str | None:
    """The name of our class that `clock` belongs to. Names let either twin pass."""
    ours = (it for it in type(clock).__mro__ if it.__module__.split(".")[0] == "lamport_core")
    cls = next((it for it in ours if it.__name__ != "Clock"), None)
    if cls is None:
        return None
    return f"kombu.{cls.__name__}" if cls.__module__ == "lamport_core.kombu" else cls.__name__


def stamp_type(clock: object) -> type[Stamp] | type[HybridStamp] | None:
    """The type of a Lamport or hybrid clock's stamps. A user's own clock gives None."""
    return _STAMP_TYPES.get(library_class(clock) or "")


def check(clock: object, expected: str, members: tuple[str, ...], reasons: dict[str, str]) -> None:
    """Refuse the classes that `reasons` names, and any object that lacks one of `members`."""
    name = library_class(clock) or ""
    if reason := reasons.get(name) or _WAYS_OUT.get(name):
        raise checks.wrong_type("clock", expected, clock, f" {reason}")
    if isinstance(clock, type):
        raise TypeError(f"clock must be {expected}, got the class {clock.__name__}. Call it.")
    # The class first, so that no property of a closed clock runs.
    lacking = [it for it in members if not hasattr(type(clock), it) and not hasattr(clock, it)]
    if lacking:
        hint = (
            f" A clock of your own needs {', '.join(members)}, and it lacks {', '.join(lacking)}."
        )
        raise checks.wrong_type("clock", expected, clock, hint)
