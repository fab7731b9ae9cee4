"""The pure-Python twins of the native classes, whichever backend is in use."""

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
