"""Lamport clocks, sortable stamps and total-order delivery."""

from ._backend import (
    BACKEND,
    FileClock,
    HybridClock,
    HybridStamp,
    IntClock,
    LamportClock,
    Stamp,
    TotalOrder,
)
from ._clocks.sharded import ShardedClock
from ._clocks.vector import Causality, VectorClock, VectorStamp
from ._common.checks import MAX_NODE, MAX_TIME
from .errors import (
    BacklogError,
    ClockFileError,
    ClockJumpError,
    ClockOverflowError,
    DecodeError,
    GroupError,
    LamportError,
    OrderError,
    TraceError,
)

__version__ = "0.1.0"

__all__ = [
    "BACKEND",
    "MAX_NODE",
    "MAX_TIME",
    "BacklogError",
    "Causality",
    "ClockFileError",
    "ClockJumpError",
    "ClockOverflowError",
    "DecodeError",
    "FileClock",
    "GroupError",
    "HybridClock",
    "HybridStamp",
    "IntClock",
    "LamportClock",
    "LamportError",
    "OrderError",
    "ShardedClock",
    "Stamp",
    "TotalOrder",
    "TraceError",
    "VectorClock",
    "VectorStamp",
]
