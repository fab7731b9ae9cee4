"""Event logs: their total order, what caused what, consistent cuts and diagrams."""

from ._checking import Violations
from ._commands import check, from_events, merge_files, read
from ._events import Event
from ._merging import merge
from ._output import Lines
from ._trace import Trace
from .formats import FORMATS, WRAPPINGS

__all__ = [
    "FORMATS",
    "WRAPPINGS",
    "Event",
    "Lines",
    "Trace",
    "Violations",
    "check",
    "from_events",
    "merge",
    "merge_files",
    "read",
]
