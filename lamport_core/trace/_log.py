"""A table of events, with all that is needed to show one of its rows."""

import json
from collections.abc import Generator, Sequence
from typing import Any

from .._backend import LogTable
from .._common import checks, hybrid
from ..errors import TraceError
from ._ahead import read_ahead
from ._json_line import last_value_at
from ._lines import fault
from ._output import BLOCK_BYTES
from .formats.jsonl import Fields, field_text

_ROWS_PER_BLOCK = 4096


class Log:
    def __init__(
        self, table: LogTable, sources: list[str], fields: Fields, keeps_times: bool
    ) -> None:
        self.table, self.sources, self.fields = table, sources, fields
        self.keeps_times = keeps_times  # whether the times are those in the lines
        self.time, self.node, self.number = table.time, table.node, table.number
        self.send, self.recv = table.send, table.recv

    def place(self, row: int) -> tuple[str, int]:
        source, line = self.table.place(row)
        return self.sources[source], line

    def text(self, row: int) -> str:
        return self.table.text(row).decode()

    def timed_text(self, row: int) -> str:
        """With the time that it has in this sorted log."""
        opening = None if self.keeps_times else self.fields.before_new_time
        return self.table.write(0, opening, 1, [row])[0].partition(b"\n")[0].decode()

    def where(self, row: int) -> str:
        return "{}:{}".format(*self.place(row))

    def stamp(self, row: int) -> str:
        return f"{self.time_text(self.time(row))}@{self.node(row)}"

    def is_hybrid(self, time: int) -> bool:
        """Where both kinds of stamp are mixed, a hybrid time is told by its size."""
        hybrids = self.keeps_times and self.table.hybrid_events
        return bool(hybrids) and (hybrids == self.table.events or time > checks.MAX_TIME)

    def time_text(self, time: int) -> str:
        """As in a stamp."""
        return hybrid.time_text(time) if self.is_hybrid(time) else str(time)

    def when(self, time: int) -> str:
        """A hybrid time as "2027-01-15 08:00:00.123", in UTC. It is empty for any other."""
        try:
            moment = self.is_hybrid(time) and hybrid.to_datetime(time >> 16)
        except OverflowError:
            return ""
        return moment.replace(tzinfo=None).isoformat(" ", "milliseconds") if moment else ""

    def checked_time(self, value: object, name: str) -> int:
        """An argument that is a time or a hybrid stamp, as a time of this sorted log."""
        if type(value) in hybrid.stamp_types:
            if self.table.events and not (self.keeps_times and self.table.hybrid_events):
                raise TraceError(f"{name} is a hybrid time, but these events have Lamport times")
            return hybrid.word_and_node(value)[0]
        time = checks.integer(value, name, checks.MAX_KEY)
        # Milliseconds without a counter would pass for a time before every event.
        is_small = 0 < time <= checks.MAX_TIME
        if is_small and self.is_hybrid(time) and not self.table.count_until(checks.MAX_TIME):
            example = self.time_text(self.time(0))
            raise TraceError(f"{name} is {time}, but these events have hybrid times, as {example}")
        return time

    def values(self, row: int) -> dict[str, Any]:
        values: dict[str, Any] = json.loads(self.text(row))
        return values

    def label(self, row: int) -> str:
        return self.field_text(row, self.fields.event)

    def field_text(self, row: int, path: str) -> str:
        return field_text({path: last_value_at(self.text(row), path)}, path)

    def fault(self, row: int, cause: str) -> TraceError:
        return fault(*self.place(row), cause)

    def blocks(self) -> Generator[bytes]:
        """The lines of a sorted table, each with its time."""
        return read_ahead(self._blocks(), 3)

    def blocks_of(self, rows: Sequence[int]) -> Generator[bytes]:
        """The same for some rows, with the strays that follow those."""
        return read_ahead(self._blocks_of(rows), 3)

    def _blocks_of(self, rows: Sequence[int]) -> Generator[bytes]:
        opening = None if self.keeps_times else self.fields.before_new_time
        position = 0
        while position < len(rows):
            some = rows[position : position + _ROWS_PER_BLOCK]
            block, count = self.table.write(0, opening, BLOCK_BYTES, some)
            position += count
            yield block

    def _blocks(self) -> Generator[bytes]:
        if leading := self.table.strays(None):
            yield leading
        position, opening = 0, None if self.keeps_times else self.fields.before_new_time
        while position < self.table.events:
            block, position = self.table.write(position, opening, BLOCK_BYTES)
            yield block
