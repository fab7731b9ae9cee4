"""One call for a send or a receipt: it moves the clock, handles the header and logs the event.

A message's id is the stamp of its send, which both ends know.
"""

import logging
from contextvars import ContextVar
from typing import Any

from .._clocks import kinds
from .._clocks.interface import Clock
from ..errors import ClockJumpError, ClockOverflowError, DecodeError
from ._accepted import StampT, check_clock, stamp_text
from ._headers import read_header, set_header, writable_pairs

_being_logged: ContextVar[tuple[str, dict[str, Any]] | None] = ContextVar(
    "lamport_core.message", default=None
)


def _logger() -> logging.Logger:
    # Not made at import, because dictConfig disables the loggers that exist by then.
    return logging.getLogger("lamport_core")


def _log(event: str, extra: dict[str, Any]) -> None:
    token = _being_logged.set((event, extra))
    try:
        _logger().info("%s", event, extra=extra, stacklevel=2)
    finally:
        _being_logged.reset(token)


def message_being_logged(text: object) -> dict[str, Any] | None:
    """The stamp and message id of our record with this text, while the handlers have it.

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
    warning and then treated as missing.
    """
    kind = kinds.stamp_type(check_clock(clock, ("tick", "recv")))
    stamp = None
    try:
        if (remote := read_header(headers, kind)) is not None:
            stamp = clock.recv(remote) if kind else _offer(clock, remote)
    except (DecodeError, ClockJumpError, ClockOverflowError) as error:
        _logger().warning("ignored a Lamport-Stamp header: %s", error)
    message = None if stamp is None else str(remote)
    stamp = stamp or clock.tick()
    _log(event, {"lamport": stamp, "lamport_recv": message})
    return stamp


def _offer(clock: Clock[StampT], remote: StampT) -> StampT:
    """A user's own clock does not say which kind it is, so the sender may have the other."""
    try:
        return clock.recv(remote)
    except TypeError as error:
        raise DecodeError(f"the clock does not take the stamp {remote}: {error}") from error
