"""One call for a send or a receipt: it moves the clock, handles the header and logs the event.

A message's id is the stamp of its send, which both ends know.
"""

import logging
import re
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from .._clocks import kinds
from .._clocks.interface import Clock
from ..errors import ClockJumpError, ClockOverflowError, DecodeError
from ._accepted import StampT, check_clock, stamp_text
from ._headers import read_header, set_header, stamp_texts, writable_pairs

_MAX_REFUSED_BYTES = 100  # the longest stamp has 27

_being_logged: ContextVar[tuple[str, dict[str, Any]] | None] = ContextVar(
    "lamport_core.message", default=None
)


def _logger() -> logging.Logger:
    # Not made at import, because dictConfig disables the loggers that exist by then.
    return logging.getLogger("lamport_core")


def _log(event: str, extra: dict[str, Any], level: int = logging.INFO) -> None:
    token = _being_logged.set((event, extra))
    try:
        _logger().log(level, "%s", event, extra=extra, stacklevel=2)
    finally:
        _being_logged.reset(token)


def message_being_logged(text: object) -> dict[str, Any] | None:
    """The added fields of our record with this text, while the handlers have it.

    The usual handler that forwards records to loguru passes on only their text.
    """
    found = _being_logged.get()
    return found[1] if found is not None and isinstance(text, str) and text == found[0] else None


def log_local(clock: Clock[Any], event: str) -> None:
    _log(event, {"lamport": clock.tick()})


def log_send(
    clock: Clock[StampT], headers: object, event: str, *, as_bytes: bool = False
) -> StampT:
    """Count a send, `inject` its stamp into `headers`, and log `event` at INFO as that send."""
    pairs = writable_pairs(headers)
    stamp = check_clock(clock, ("send",)).send()
    text = stamp_text(stamp)
    set_header(text, headers, pairs, as_bytes=as_bytes)
    _log(event, {"lamport": stamp, "lamport_send": text})
    return stamp


def log_recv(clock: Clock[StampT], headers: object, event: str) -> StampT:
    """Count the receipt of the stamp in `headers`, and log `event` at INFO as that receipt.

    If there is no stamp, this counts a local event. A bad stamp is logged as a
    warning, with its text as `lamport_refused`, and then treated as missing.
    """
    kind = kinds.stamp_type(check_clock(clock, ("tick", "recv")))
    stamp = None
    try:
        if (remote := read_header(headers, kind)) is not None:
            stamp = clock.recv(remote) if kind else _offer(clock, remote)
    except (DecodeError, ClockJumpError, ClockOverflowError) as error:
        _log_refusal(headers, error)
    message = None if stamp is None else str(remote)
    stamp = stamp or clock.tick()
    _log(event, {"lamport": stamp, "lamport_recv": message})
    return stamp


def log_after(clock: Clock[Any], headers: object, event: str) -> None:
    """A local event after a receipt that another process has logged, maybe with another clock."""
    with suppress(DecodeError, ClockJumpError, ClockOverflowError):  # the receipt has said so
        if (remote := read_header(headers, kinds.stamp_type(clock))) is not None:
            _offer(clock, remote)
    log_local(clock, event)


def _log_refusal(headers: object, error: Exception) -> None:
    header = b",".join(stamp_texts(headers))
    text = header[:_MAX_REFUSED_BYTES].decode("ascii", "replace")
    text += "..." * (len(header) > _MAX_REFUSED_BYTES)
    nodes = " or ".join(dict.fromkeys(re.findall(r"\d@(\d{1,5})\s*(?:,|$)", text)))
    sender = f" from node {nodes}" if nodes else ""
    event = f"ignored a Lamport-Stamp header{sender}, so this message is not ordered: {error}"
    _log(event, {"lamport_refused": text}, logging.WARNING)


def log_untrusted(caller: object, *, is_first: bool) -> None:
    """Anyone can cause this line, so only the first is a warning, and none counts as refused."""
    _logger().log(
        logging.WARNING if is_first else logging.DEBUG,
        "dropped the Lamport-Stamp header of an untrusted caller at %.60r. If that is a service "
        "of yours, correct the middleware's `trust`. Further ones are logged at DEBUG.",
        caller,
    )


def _offer(clock: Clock[StampT], remote: StampT) -> StampT:
    """A user's own clock does not say which kind it is, so the sender may have the other."""
    try:
        return clock.recv(remote)
    except TypeError as error:
        raise DecodeError(f"the clock does not take the stamp {remote}: {error}") from error
