"""Finds an event by its name. Each index is built when it is first needed."""

import os
from collections.abc import Sequence
from functools import cached_property

from .._backend import LogLookup, LogPlaces
from ..errors import TraceError
from ._json_line import quote
from ._log import Log
from ._ordering import as_integer
from .formats.jsonl import encode_path

# A command names one event or two, and that many searches cost less than the index of all texts.
_SEARCHES_BEFORE_INDEX = 2


class Finder:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._sources: tuple[str, dict[str, list[int]]] = "", {}  # by full path, from one folder
        self._searches = 0

    def find(self, name: str) -> int:
        found = (
            self._with_stamp(name)
            or self._at_place(name)
            or self._with_label(name)
            or self._sending(name)
            or self._with_written_stamp(name)
        )
        if len(found) > 1:
            some = ", ".join(f"{self._log.stamp(it)} at {self._log.where(it)}" for it in found[:3])
            raise TraceError(f"{quote(name)} names {len(found)} events, such as {some}. Pick one.")
        if not found:
            raise TraceError(
                f'no event is {quote(name)}. Name one by TIME@NODE, FILE:LINE or its "event" text.'
            )
        return found[0]

    def _with_stamp(self, name: str) -> Sequence[int]:
        digits, is_stamp, node = name.partition("@")
        if not is_stamp or (time := self._time(digits)) is None:
            return ()
        row_at = self._log.table.row_at
        number = as_integer(node) if node[-1:].isdigit() else None
        rows = None if number is None else row_at(time, number), row_at(time, node)
        return [row for row in rows if row is not None]

    def _time(self, text: str) -> int | None:
        first, is_hybrid, second = text.partition(":")
        time, counter = as_integer(first), as_integer(second)
        if is_hybrid:
            time = None if time is None or counter is None else time << 16 | counter
        return time if time is not None and self._log.time_text(time) == text else None

    def _at_place(self, name: str) -> Sequence[int]:
        path, is_place, digits = name.rpartition(":")
        if not is_place or (line := as_integer(digits)) is None or line < 0:
            return ()
        folder, sources = self._sources
        if folder != os.getcwd():
            folder, sources = os.getcwd(), {}
            for number, source in enumerate(self._log.sources):
                sources.setdefault(os.path.abspath(source), []).append(number)
            self._sources = folder, sources
        numbers = sources.get(os.path.abspath(path), ())
        return [row for number in numbers for row in self._places.rows(number, line)]

    def _with_label(self, name: str) -> Sequence[int]:
        if self._searches >= _SEARCHES_BEFORE_INDEX:
            return self._labels.rows(name)
        self._searches += 1
        return self._lookup(self._log.fields.event, only=name).rows(name)

    def _sending(self, name: str) -> Sequence[int]:
        row = self._log.table.sender(name)
        if row is None and (number := as_integer(name)) is not None:
            row = self._log.table.sender(number)
        return () if row is None else (row,)

    def _with_written_stamp(self, name: str) -> Sequence[int]:
        """A line may have a stamp such as "15@3", and a name for its node as well."""
        return self._written_stamps.rows(name) if "@" in name and self._log.keeps_times else ()

    @cached_property
    def _places(self) -> LogPlaces:
        return LogPlaces(self._log.table)

    @cached_property
    def _labels(self) -> LogLookup:
        return self._lookup(self._log.fields.event)

    @cached_property
    def _written_stamps(self) -> LogLookup:
        return self._lookup(self._log.fields.lamport)

    def _lookup(self, path: str, only: str | None = None) -> LogLookup:
        log = self._log
        return LogLookup(log.table, encode_path(path), lambda row: log.field_text(row, path), only)
