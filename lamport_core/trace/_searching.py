"""Finds events by what an alert gives, and lists several so that a user can pick one."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from .._backend import LogGraph
from ..errors import TraceError
from . import _lanes
from ._json_line import last_value_at, quote
from ._log import Log
from .formats.jsonl import whole

MAX_MATCHES = 1000  # a search stops past this many, since one is all that it can use
_LISTED = 3
_NEVER_ESCAPED = re.compile(r"[ !#-%(-*,-.0-;?-\[\]-_a-~]+")  # by the usual writers of JSON
# A float stands both as the line spells it and by its value: 19.90 and 19.9, or 17.0 and 17.
_decode = json.JSONDecoder(parse_float=lambda text: [text, whole(float(text))]).decode


def search(log: Log, text: str) -> list[int]:
    """The latest rows, in order, that have this FIELD=VALUE, or else this text within a value."""
    path, is_pair, value = text.partition("=")

    def has_pair(row: int) -> bool:
        pairs = _leaves(_decode(log.text(row)))
        return any(it == value and f".{key}".endswith(f".{path}") for key, it in pairs)

    def has_part(row: int) -> bool:
        line = log.text(row)
        in_strays = text in log.table.strays(row).decode(errors="replace")
        if in_strays or (text not in line and "\\" not in line):  # decoding costs far more
            return in_strays
        return any(text in it for _, it in _leaves(_decode(line)))

    if is_pair:
        rows = _candidates(log, value)
        if len(rows) > MAX_MATCHES:  # a short value is on most lines, but its key may not be
            rows = min(rows, _candidates(log, path.rpartition(".")[2]), key=len)
        if found := _latest(rows, has_pair):
            return found
    return _latest(_candidates(log, text), has_part)


def too_many(log: Log, what: str, rows: Sequence[int]) -> TraceError:
    latest = rows[-_LISTED:][::-1]
    texts = [_text(log, row) for row in latest]
    if len(set(texts)) < len(texts):
        texts = [f"{it}{_context(log, row, latest)}" for it, row in zip(texts, latest, strict=True)]
    some = "; ".join(
        f"{log.stamp(row)} at {log.where(row)}{it}" for it, row in zip(texts, latest, strict=True)
    )
    return TraceError(f"{what}. Pick one, such as the latest: {some}")


def describe(log: Log, row: int) -> str:
    return f"{log.stamp(row)} at {log.where(row)}{_text(log, row)}"


def _text(log: Log, row: int) -> str:
    return f" {quote(text)}" if (text := log.label(row).strip()) else ""


def _context(log: Log, row: int, others: Sequence[int]) -> str:
    """The start of a row's task, which names the request, or else a field that sets it apart."""
    for path in _lanes.paths_to_try(log, "task"):
        if type(task := last_value_at(log.text(row), path)) is str:
            for first in _candidates(log, task):
                if log.node(first) == log.node(row) and log.field_text(first, path) == task:
                    if log.label(first) != log.label(row):
                        return f", in the task of{_text(log, first) or ' ' + log.stamp(first)}"
                    break
    fields = [dict(_leaves(log.values(other))) for other in others]
    for path, value in _leaves(log.values(row)):
        is_shown = path in (log.fields.lamport, log.fields.node, log.fields.event)
        if not is_shown and any(it.get(path) != value for it in fields):
            return f", {path}={quote(value)}"
    return ""


def _candidates(log: Log, text: str) -> Sequence[int]:
    """The rows that may have the text, however the rest of it is escaped."""
    plain = max(_NEVER_ESCAPED.findall(text), key=len, default="")
    return LogGraph(log.table).containing(plain.encode())


def _latest(rows: Sequence[int], matches: Callable[[int], bool]) -> list[int]:
    return list(islice(filter(matches, reversed(rows)), MAX_MATCHES + 1))[::-1]


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """The path and text of each plain value."""
    if type(value) is dict:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif type(value) is list:
        for inner in value:
            yield from _leaves(inner, path)
    elif value is not None:
        yield path, value if type(value) is str else json.dumps(value)
