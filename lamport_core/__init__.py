"""Lamport clocks, sortable stamps and total-order delivery."""

import os as _os

from ._backend import (
    BACKEND,
    CausalOrder,
    FileClock,
    HybridClock,
    HybridFileClock,
    HybridStamp,
    IntClock,
    LamportClock,
    Stamp,
    TotalOrder,
    VectorClock,
    VectorStamp,
)
from ._backend import c_api as _c_api  # noqa: F401, compiled extensions call it by this name
from ._clocks.sharded import ShardedClock
from ._common.checks import MAX_NODE, MAX_TIME
from ._common.vectors import Causality
from .errors import (
    BacklogError,
    ClockFileError,
    ClockJumpError,
    ClockOverflowError,
    DecodeError,
    GroupError,
    LamportError,
    LockLostError,
    LockTimeoutError,
    OrderError,
    TraceError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._clocks.interface import Clock
else:

    def __getattr__(name: str) -> object:
        # Clock needs `typing`, which is slow to import.
        if name != "Clock":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._clocks.interface import Clock

        globals()[name] = Clock
        return Clock

    def __dir__() -> list[str]:
        return sorted({*globals(), "Clock"})


del TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "BACKEND",
    "MAX_NODE",
    "MAX_TIME",
    "BacklogError",
    "CausalOrder",
    "Causality",
    "Clock",
    "ClockFileError",
    "ClockJumpError",
    "ClockOverflowError",
    "DecodeError",
    "FileClock",
    "GroupError",
    "HybridClock",
    "HybridFileClock",
    "HybridStamp",
    "IntClock",
    "LamportClock",
    "LamportError",
    "LockLostError",
    "LockTimeoutError",
    "OrderError",
    "ShardedClock",
    "Stamp",
    "TotalOrder",
    "TraceError",
    "VectorClock",
    "VectorStamp",
    "get_include",
]


def get_include() -> str:
    """The folder of lamport.h, for compiling an extension that uses the C API."""
    return _os.path.join(_os.path.dirname(__file__), "include")
