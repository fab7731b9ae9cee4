"""A table of events, with all that is needed to show one of its rows."""

import json
from collections.abc import Generator
from typing import Any

from .._backend import LogTable
from ..errors import TraceError
from ._ahead import read_ahead
from ._lines import fault
from ._output import BLOCK_BYTES
from .formats.jsonl import Fields, field_text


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

    def where(self, row: int) -> str:
        return "{}:{}".format(*self.place(row))

    def stamp(self, row: int) -> str:
        return f"{self.time(row)}@{self.node(row)}"

    def values(self, row: int) -> dict[str, Any]:
        values: dict[str, Any] = json.loads(self.text(row))
        return values

    def label(self, row: int) -> str:
        return field_text(self.values(row), self.fields.event)

    def fault(self, row: int, cause: str) -> TraceError:
        return fault(*self.place(row), cause)

    def blocks(self) -> Generator[bytes]:
        """The lines of a sorted table, each with its time."""
        return read_ahead(self._blocks(), 3)

    def _blocks(self) -> Generator[bytes]:
        if leading := self.table.strays(None):
            yield leading
        position, opening = 0, None if self.keeps_times else self.fields.before_new_time
        while position < self.table.events:
            block, position = self.table.write(position, opening, BLOCK_BYTES)
            yield block
