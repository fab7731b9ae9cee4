"""Pickles name a public class, so they load under either backend."""

from __future__ import annotations

import os
import sys

from ._common.checks import ANY_JUMP
from .errors import ClockFileError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def public_class(name: str) -> type:
    # Found at call time: importing the package from here would be a cycle.
    cls: type = getattr(sys.modules["lamport_core"], name)
    return cls


def reduce_int_clock(clock: object, twin: type, time: int, max_jump: int) -> tuple[Any, ...]:
    # The time is not part of the state, so a subclass's own __getstate__ cannot lose it.
    cls = public_class("IntClock") if type(clock) is twin else type(clock)
    arguments = cls, time, None if max_jump == ANY_JUMP else max_jump
    return restore_int_clock, arguments, clock.__getstate__()


def restore_int_clock(cls: Any, time: int, max_jump: int | None) -> object:
    """Stored pickles call this by its full name, so it can never move or change."""
    clock = cls.__new__(cls)
    clock._start_counter(time, max_jump)
    return clock


def reduce_file_clock(path: str, node: int, max_jump: int) -> tuple[Any, ...]:
    return restore_file_clock, (path, node, None if max_jump == ANY_JUMP else max_jump)


def restore_file_clock(path: str, node: int, max_jump: int | None) -> object:
    """Stored pickles call this by its full name, so it can never move or change."""
    return _reopen("FileClock", path, node, max_jump=max_jump)


def reduce_hybrid_file_clock(
    path: str, node: int, max_drift_ms: int, now_ms: object
) -> tuple[Any, ...]:
    drift_ms = None if max_drift_ms == ANY_JUMP else max_drift_ms
    return restore_hybrid_file_clock, (path, node, drift_ms, now_ms)


def restore_hybrid_file_clock(
    path: str, node: int, max_drift_ms: int | None, now_ms: object
) -> object:
    """Stored pickles call this by its full name, so it can never move or change."""
    return _reopen("HybridFileClock", path, node, max_drift_ms=max_drift_ms, now_ms=now_ms)


def _reopen(name: str, path: str, node: int, **options: object) -> object:
    if not os.path.exists(path):
        raise ClockFileError(
            f"cannot unpickle a {name}: {path} is not here, and a new file would repeat its "
            f"stamps. A {name} is shared only within one machine."
        )
    return public_class(name)(path, node, **options)
