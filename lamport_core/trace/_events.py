"""An event, as a view of one row of a log. Stored pickles name this module."""

import json
from typing import Any

from .._common import hybrid
from .._common.log_lines import Name
from ._json_line import quote
from ._lines import one_line
from ._log import Log
from .formats.jsonl import field_text


class _StoredRow:
    """Stands in for the log of an event that was unpickled."""

    __slots__ = ("state",)

    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state

    def place(self, row: int) -> Any:
        return self.state["_source"], self.state["_line"]

    def text(self, row: int) -> Any:
        return self.state["_text"]

    timed_text = text

    def label(self, row: int) -> str:
        return field_text(json.loads(self.text(row)), "event")

    def is_hybrid(self, time: int) -> bool:
        return "_is_hybrid" in self.state

    def stamp(self, row: int) -> str:
        time = self.state["time"]
        return f"{hybrid.time_text(time) if self.is_hybrid(time) else time}@{self.state['node']}"

    def __getattr__(self, column: str) -> Any:
        return lambda row: self.state[column]


class Event:
    """One line of a log. Only a Trace makes one, and its attributes are for reading only."""

    __slots__ = ("_log", "_row")

    def __init__(self, log: Log, row: int) -> None:
        self._log: Log | _StoredRow = log
        self._row = row

    @property
    def node(self) -> Name:
        """Where it happened."""
        return self._log.node(self._row)

    @property
    def time(self) -> int:
        """Its Lamport time. That of a hybrid stamp is wall_ms << 16 | counter."""
        return self._log.time(self._row)

    @property
    def number(self) -> int:
        """Its place among its node's events, from 1."""
        return self._log.number(self._row)

    @property
    def send(self) -> Name | None:
        """The id of the message that it sends."""
        return self._log.send(self._row)

    @property
    def recv(self) -> tuple[Name, ...]:
        """The ids of the messages that it receives."""
        return self._log.recv(self._row)

    @property
    def place(self) -> str:
        """Its file and line, as FILE:LINE."""
        return "{}:{}".format(*self._log.place(self._row))

    @property
    def fields(self) -> dict[str, Any]:
        """All that its line says, as a new dict."""
        fields: dict[str, Any] = json.loads(self._log.text(self._row))
        return fields

    def __str__(self) -> str:
        return self._log.stamp(self._row)

    def __repr__(self) -> str:
        text = self._log.label(self._row)
        return f"<Event {self}{text and ' ' + one_line(quote(text))} at {self.place}>"

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """Only its own row, in the form that every release reads."""
        source, line = self._log.place(self._row)
        state = {name: getattr(self, name) for name in ("node", "time", "number", "send", "recv")}
        if self._log.is_hybrid(self.time):
            state["_is_hybrid"] = True
        return None, {"_source": source, "_line": line, "_text": self._log.text(self._row), **state}

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        self._log, self._row = _StoredRow(state[1]), 0
