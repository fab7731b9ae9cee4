"""One call for a send or a receipt: it moves the clock, handles the header and logs the event.

A message's id is the stamp of its send, which both ends know.
"""

import logging

from .._backend import Stamp
from .._clocks.accepted import Clock, check_clock
from ..errors import ClockJumpError, ClockOverflowError, DecodeError
from ._headers import extract, set_header, stamp_text, writable_pairs


def _logger() -> logging.Logger:
    # Not made at import, because dictConfig disables the loggers that exist by then.
    return logging.getLogger("lamport_core")


def log_send(clock: Clock, headers: object, event: str, *, as_bytes: bool = False) -> Stamp:
    """Count a send, `inject` its stamp into `headers`, and log `event` at INFO as that send."""
    pairs = writable_pairs(headers)
    stamp = check_clock(clock).send()
    text = stamp_text(stamp)
    set_header(text, headers, pairs, as_bytes=as_bytes)
    _logger().info("%s", event, extra={"lamport": stamp, "lamport_send": text})
    return stamp


def log_recv(clock: Clock, headers: object, event: str) -> Stamp:
    """Count the receipt of the stamp in `headers`, and log `event` at INFO as that receipt.

    If there is no stamp, this counts a local event. A bad stamp is logged as a
    warning and then treated as missing.
    """
    check_clock(clock)
    stamp = None
    try:
        if (remote := extract(headers)) is not None:
            stamp = clock.recv(remote)
    except (DecodeError, ClockJumpError, ClockOverflowError) as error:
        _logger().warning("ignored a Lamport-Stamp header: %s", error)
    message = None if stamp is None else str(remote)
    stamp = stamp or clock.tick()
    _logger().info("%s", event, extra={"lamport": stamp, "lamport_recv": message})
    return stamp
