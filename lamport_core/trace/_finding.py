"""Finds an event by its name. Each index is built when it is first needed."""

import os
import re
from collections.abc import Sequence
from functools import cached_property

from .._backend import LogLookup, LogPlaces
from ..errors import TraceError
from . import _searching
from ._json_line import quote
from ._log import Log
from ._ordering import as_integer
from .formats.jsonl import encode_path

# A command names one event or two, and that many searches cost less than the index of all texts.
_SEARCHES_BEFORE_INDEX = 2
_STAMP = re.compile(r"[0-9]+(:[0-9]+)?@[^\s.]+")


class Finder:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._sources: tuple[str, dict[str, list[int]]] = "", {}  # by full path, from one folder
        self._searches = 0

    def find(self, name: str) -> int:
        if (row := self._exactly(name)) is None:
            raise self._not_found(name, 'or its "event" text')
        return row

    def search(self, name: str) -> tuple[int, str | None]:
        """As `find`, or else by a part of a line or FIELD=VALUE. That comes with a note."""
        if (row := self._exactly(name)) is not None:
            return row, None
        # A wrong stamp or place must not pass for a part of another: 42@1 of 142@1.
        is_text = name and not _STAMP.fullmatch(name) and not self._is_place(name)
        found = _searching.search(self._log, name) if is_text else []
        if not found:
            raise self._not_found(name, "a part of its text, or FIELD=VALUE")
        if len(found) > 1:
            limit = _searching.MAX_MATCHES
            count = f"over {limit}" if len(found) > limit else len(found)
            raise _searching.too_many(self._log, f"{quote(name)} is in {count} events", found)
        return found[0], f"{quote(name)} is in {_searching.describe(self._log, found[0])}"

    def _exactly(self, name: str) -> int | None:
        found = (
            self._with_stamp(name)
            or self._at_place(name)
            or self._with_label(name)
            or self._sending(name)
            or self._with_written_stamp(name)
        )
        if len(found) > 1:
            raise _searching.too_many(self._log, f"{quote(name)} names {len(found)} events", found)
        return found[0] if found else None

    def _not_found(self, name: str, ways: str) -> TraceError:
        if not self._log.table.events:
            return TraceError(f"no event is {quote(name)}: the log is empty")
        return TraceError(f"no event is {quote(name)}. Name one by TIME@NODE, FILE:LINE, {ways}.")

    def _is_place(self, name: str) -> bool:
        path, _, digits = name.rpartition(":")
        return digits.isdigit() and os.path.abspath(path) in map(os.path.abspath, self._log.sources)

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
