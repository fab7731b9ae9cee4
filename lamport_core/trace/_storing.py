"""A trace's log as the state of a pickle, and back.

The state has the events themselves, as the first release stored them. Its other keys are newer, and
may be absent.
"""

from collections.abc import Sequence
from typing import Any

from .._backend import LogTable
from .._common.log_lines import ASK, RESTAMPED, STAMPED, Record
from ._events import Event
from ._log import Log
from .formats.jsonl import Fields, field_text


def store(log: Log, events: Sequence[Event], notes: Sequence[str]) -> dict[str, Any]:
    strays = enumerate(map(log.table.strays, [None, *log.table.rows()]))
    return {
        "_events": events,
        "_notes": notes,
        "_fields": log.fields.given,
        "_keeps_times": log.keeps_times,
        "_strays": {count: text for count, text in strays if text},  # by the events before them
    }


def restore(state: dict[str, Any]) -> Log:
    """Its rows are the state's events, in their order."""
    events: Sequence[Event] = state["_events"]
    fields, strays = Fields(state.get("_fields")), state.get("_strays", {})
    keeps_times = state.get(
        "_keeps_times", bool(events and events[0].fields.get("lamport") is not None)
    )
    table = LogTable()
    sources: dict[str, int] = {}
    for count in range(len(events) + 1):
        if count:
            event = events[count - 1]
            text, (source, line) = event._log.text(event._row), event._log.place(event._row)
            record = Record(text.encode(), event.time, event.node, event.send, event.recv)
            record.is_hybrid = event._log.is_hybrid(event.time)
            if not keeps_times:
                record.stamp_range = fields.stamp_range(text)
                has_stamp = record.stamp_range[1] and type(event.node) is int
                record.node_is_in_stamp = bool(has_stamp) and not field_text(
                    event.fields, fields.node
                )
            number = sources.setdefault(source, len(sources))
            table.add_event(record, line, (number, 0, STAMPED if keeps_times else RESTAMPED, ASK))
        if count in strays:
            table.add_stray(strays[count][:-1], 0)
    table.group()
    table.sort_and_check(None)
    return Log(table, list(sources), fields, keeps_times)
