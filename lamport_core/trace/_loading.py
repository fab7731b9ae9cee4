"""Logs of any kind as a table in total order, with notes on what may mislead their reader."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice
from operator import index
from typing import Any

from .._backend import LogTable
from .._common import checks
from .._common.log_lines import RESTAMPED, STAMPED, UNDECIDED
from ..errors import TraceError
from ._blocks import Block, Piece, scan
from ._checking import Check
from ._events import Event
from ._input import Input
from ._lines import fault
from ._log import Log
from ._ordering import UNMATCHED, replay
from ._reader import Reader
from .formats import CONVERTERS
from .formats.jsonl import Fields

IN_MEMORY = "<events>"


def fill(logs: Input, reader: Reader, blocks: Iterable[tuple[int, Block]]) -> Log:
    """The events, grouped but not yet sorted."""
    streams: dict[tuple[int, bytes], int] = {}
    for number, block in blocks:
        reader.feed(block, streams.setdefault((number, block.piece.channel), len(streams)))
        logs.progress(reader.sink.events)
    assert isinstance(reader.sink, LogTable)
    reader.sink.group()
    return Log(reader.sink, logs.sources, logs.fields, reader.stamping == STAMPED)


def load_files(logs: Input, *, restamp: bool) -> tuple[Log, list[str]]:
    reader = Reader(logs, LogTable(), RESTAMPED if restamp else UNDECIDED)
    with closing(logs.all_blocks()) as blocks:
        log = fill(logs, reader, blocks)
    notes = reader.notes() + ([] if log.keeps_times else logs.notes_on_order())
    if not restamp:  # older lines change the answers to questions, but not the order of the rest
        notes += logs.notes_on_lone_files()
    return log, notes + _put_in_order(log, restamp=restamp)


def load_converted(
    logs: Input, format: str, pattern: str | None, run: int | None
) -> tuple[Log, list[str]]:
    table = LogTable()
    with closing(logs.all_blocks()) as blocks:
        pieces = (block.piece for _, block in blocks)
        notes = CONVERTERS[format](pieces, logs.sources, table, logs.progress, pattern, run)
    table.group()
    log = Log(table, logs.sources, logs.fields, keeps_times=False)
    replay(log)
    return log, notes


def load_mappings(
    events: Iterable[Mapping[str, Any] | Event], field: Mapping[str, str] | None
) -> tuple[Log, list[str]]:
    if isinstance(events, Mapping | str | bytes):
        raise checks.wrong_type("events", "an iterable of dicts, one for each event", events)
    first = list(islice(events := iter(events), 1))
    if field is None and first and isinstance(first[0], Event) and type(first[0]._log) is Log:
        field = first[0]._log.fields.given
    events = chain(first, events)
    logs = Input([IN_MEMORY], field, None, "fail", None)
    reader = Reader(logs, LogTable(), UNDECIDED)
    reader.stray_advice = ""
    pieces = _as_pieces(events, logs.fields)
    log = fill(logs, reader, ((0, scan(it, logs.fields.scanned)) for it in pieces))
    return log, reader.notes() + _put_in_order(log, restamp=False)


def _timed_text(event: Event, fields: Fields) -> str:
    text: str = event._log.timed_text(event._row)
    if type(event._log) is Log or fields.lamport in fields.values(text):
        return text
    # An event that was unpickled has only its line as it was read.
    return f"{text[:-1]}{fields.before_new_time.decode()}{event.time}}}"


def _as_pieces(events: Iterable[Mapping[str, Any] | Event], fields: Fields) -> Iterator[Piece]:
    numbered, encode = enumerate(events, 1), json.JSONEncoder(default=_as_json).encode
    while some := list(islice(numbered, 4096)):
        lines = []
        for number, event in some:
            if isinstance(event, Event):
                lines.append(_timed_text(event, fields))
                continue
            if not isinstance(event, Mapping):
                raise checks.wrong_type(f"event {number}", "a dict", event)
            try:
                lines.append(encode(event))
            except (ValueError, TypeError, RecursionError) as error:
                raise fault(IN_MEMORY, number, f"the event cannot be JSON: {error}") from None
        yield Piece(0, "\n".join([*lines, ""]).encode(), some[0][0])


def _as_json(value: Any) -> Any:
    """Dataframes hand out NumPy's numbers and arrays. Stamps, dates and the like become text."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__name__ in ("NAType", "NaTType"):  # the missing values of pandas
        return None
    return index(value) if hasattr(value, "__index__") else str(value)


def _put_in_order(log: Log, *, restamp: bool) -> list[str]:
    """Returns notes."""
    table, notes = log.table, []
    if log.keeps_times:
        check = Check(log, window=None)
        if refusal := check.refusal():
            raise TraceError(refusal)
        if check.unmatched:
            return [f"{UNMATCHED}, taken as local events: {check.unmatched}"]
    else:
        overruled = table.first_overruled() if restamp else None
        notes = replay(log)
        if overruled is not None:
            return [
                *notes,
                f"{log.where(overruled)}: its old stamp puts this event before an earlier line, "
                "but the new ones follow the lines. `lamport merge` follows the old ones.",
            ]
    if not restamp and not table.receives and len(table.cut(None)) > 1:
        return ['no event has a "recv" field, so the events of different nodes all look concurrent']
    return notes
