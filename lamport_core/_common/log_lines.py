"""What the reader of a log tells the engine of either backend. log_scan.h has the same numbers."""

from __future__ import annotations

Name = str | int  # of a node or a message
Place = tuple[int, int]  # the number of a source, and a line in it

# What the reader expects of events
UNDECIDED = 0  # the first event will say which of the next two
STAMPED = 1  # each has a time, and keeps it
UNSTAMPED = 2  # none has a time
RESTAMPED = 3  # each gets a new time, whether or not it has one

# What the engine does with a line that is plainly no event
ASK, SKIP, KEEP = range(3)  # with ASK it leaves the line to the reader

Reading = tuple[int, int, int, int]  # the source, the stream, and one of each of the above

# Violations of the clock condition. log_check.h has the same numbers.
REPEATED, WENT_BACK, SENT_TWICE, NOT_ABOVE_SEND = range(4)

# A longer time is still compared exactly, but counts as this one in a promise or as an old stamp.
END_OF_TIME = 2**64 - 1


class Record:
    """An event as Python has read it."""

    __slots__ = ("node", "node_is_in_stamp", "recv", "send", "stamp_range", "text", "time")

    def __init__(
        self, text: bytes, time: int | None, node: Name, send: Name | None, recv: tuple[Name, ...]
    ) -> None:
        self.text, self.time, self.node, self.send, self.recv = text, time, node, send, recv
        self.stamp_range = 0, 0  # the start and size in `text` of a value that a new time replaces
        self.node_is_in_stamp = False


def node_order(node: Name) -> tuple[bool, Name]:
    """Integers by value, then strings by code point."""
    return type(node) is str, node
