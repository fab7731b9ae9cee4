"""Stamps the records of structlog and loguru. Neither is imported."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from ._accepted import AnyClock, check_clock, is_stamp, stamp_text
from ._context import context_fields, error_in
from ._logs import CONTEXT
from ._messages import message_being_logged

Fields = MutableMapping[str, Any]


def stamp_processor(clock: AnyClock) -> Callable[[Any, str, Fields], Fields]:
    """A structlog processor that adds `lamport`, and `task` and `trace_id` where they apply.

    Put it before `format_exc_info` and the renderer, and in `foreign_pre_chain` too.
    """
    check_clock(clock, ("tick",))

    def stamp(logger: Any, method_name: str, fields: Fields) -> Fields:
        record = fields.get("_record")  # one of the logging module, under a ProcessorFormatter
        known = message_being_logged(fields.get("event")) or getattr(record, "__dict__", {})
        _add_fields(fields, clock, known, error_in(fields.get("exc_info")))
        return fields

    return stamp


def stamp_patcher(clock: AnyClock) -> Callable[[Any], None]:
    """A loguru patcher that adds the same to each record's `extra`."""
    check_clock(clock, ("tick",))

    def stamp(record: Any) -> None:
        known = message_being_logged(record["message"]) or {}
        _add_fields(record["extra"], clock, known, error_in(record["exception"]))

    return stamp


def _add_fields(fields: Fields, clock: AnyClock, known: Mapping[str, Any], error: object) -> None:
    """`known` has what the event got on its way through the logging module."""
    stamp: Any = known.get("lamport", fields.get("lamport"))
    fields["lamport"] = stamp_text(stamp if is_stamp(stamp) else clock.tick())
    for name in "lamport_send", "lamport_recv", "lamport_refused":
        if known.get(name) is not None:
            fields[name] = known[name]
    context = known[CONTEXT] if CONTEXT in known else context_fields(error)
    if "task" in context:
        # The application's own value would split a request's lines, or join those of several.
        if fields.get("task", context["task"]) != context["task"]:
            fields["task_"] = fields["task"]
        fields["task"] = context["task"]
    if "trace_id" in context:
        fields.setdefault("trace_id", context["trace_id"])
