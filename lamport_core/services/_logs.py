"""Stamps log records, and formats them as the JSON lines that the `lamport` command reads."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal

from .._common import checks
from ._accepted import AnyClock, check_clock, is_stamp, logged_time
from ._context import context_fields, error_in

# A record's attribute for its task and trace id, which `extra` cannot be mistaken for. Other JSON
# formatters leave out names that start with an underscore.
CONTEXT = "_lamport_context"


class StampFilter(logging.Filter):
    """Gives each record one stamp, as `record.lamport`, however many handlers it reaches.

    Where they apply, it also sets `record.task` and `record.trace_id`, unless `extra` has.
    Add it to handlers: a logger's filters do not see its children's records.
    """

    def __init__(self, clock: AnyClock) -> None:
        super().__init__()
        self._clock = check_clock(clock, ("tick",))

    def filter(self, record: logging.LogRecord) -> bool:
        """Stamp the record if it has no stamp, and let it pass."""
        if not is_stamp(getattr(record, "lamport", None)):
            record.lamport = self._clock.tick()
        if not hasattr(record, CONTEXT):  # else it may have come from another thread or process
            setattr(record, CONTEXT, context := context_fields(error_in(record.exc_info)))
            for name, value in context.items():
                vars(record).setdefault(name, value)
        return True


_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_STANDARD_FIELDS |= {"lamport", "lamport_send", "lamport_recv", "lamport_refused", CONTEXT}


class JsonFormatter(logging.Formatter):
    """Writes a stamped record as one line of JSON, with what was passed in `extra`.

    `node` is a name to show in place of the clock's number. Give each clock its own.
    The other arguments are those that logging's configuration passes to any formatter.
    `datefmt` is the format of `wall`, and there can be no `fmt`.
    """

    def __init__(
        self,
        fmt: None = None,
        datefmt: str | None = None,
        style: Literal["%", "{", "$"] = "%",
        validate: bool = True,
        *,
        node: str | None = None,
    ) -> None:
        if fmt:
            raise ValueError(f"JsonFormatter has fixed fields, so leave out the format {fmt!r}")
        super().__init__(None, datefmt, style, validate)
        if node is not None and not isinstance(node, str):
            raise checks.wrong_type("node", "str", node)
        self._node = node

    def format(self, record: logging.LogRecord) -> str:
        """Return the line, which is ASCII and has no line break."""
        stamp = getattr(record, "lamport", None)
        if stamp is None or not is_stamp(stamp):
            raise ValueError("the record has no stamp: add a StampFilter to this handler")
        wall = datetime.fromtimestamp(record.created, UTC)
        context = getattr(record, CONTEXT, {})
        fields = {
            "lamport": logged_time(stamp),
            "node": stamp.node if self._node is None else self._node,
            "event": record.getMessage(),
            "level": record.levelname,
            "logger": record.name,
            "wall": wall.strftime(self.datefmt)
            if self.datefmt
            else wall.isoformat(timespec="microseconds"),
            **context,
        }
        for name in "send", "recv", "refused":
            if (message := getattr(record, f"lamport_{name}", None)) is not None:
                fields[name] = message
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        elif record.exc_text:  # all that is left of it after a SocketHandler
            fields["exception"] = record.exc_text
        if record.stack_info:
            fields["stack"] = record.stack_info
        extra = {
            str(name): value
            for name, value in vars(record).items()
            # By identity, since the application may pass an equal trace id of its own.
            if name not in _STANDARD_FIELDS and not (name in context and context[name] is value)
        }
        try:
            return json.dumps(
                fields | {"extra": extra} if extra else fields, default=repr, allow_nan=False
            )
        except (ValueError, TypeError):  # keep the line despite a cycle, NaN or non-JSON key
            return json.dumps(fields | {"extra": {name: repr(it) for name, it in extra.items()}})
