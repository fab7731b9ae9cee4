"""The pure-Python twins of the native classes, whichever backend is in use."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    # The twins take each other's stamps, so to a type checker they are one set of classes.
    from .._native import (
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
else:
    from .causal_order import CausalOrder
    from .clock import LamportClock
    from .file_clock import FileClock
    from .hybrid_clock import HybridClock
    from .hybrid_file_clock import HybridFileClock
    from .hybrid_stamp import HybridStamp
    from .int_clock import IntClock
    from .order import TotalOrder
    from .stamp import Stamp
    from .vector_clock import VectorClock
    from .vector_stamp import VectorStamp

__all__ = [
    "CausalOrder",
    "FileClock",
    "HybridClock",
    "HybridFileClock",
    "HybridStamp",
    "IntClock",
    "LamportClock",
    "Stamp",
    "TotalOrder",
    "VectorClock",
    "VectorStamp",
]
