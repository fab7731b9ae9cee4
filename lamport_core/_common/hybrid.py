"""The slow paths of the hybrid clock and its stamps, for both backends.

The clock keeps its time in one 64-bit integer, called `word` here: wall_ms << 16 | counter. When
the counter overflows, it therefore carries into the milliseconds.
"""

from __future__ import annotations

from time import time_ns

from ..errors import ClockJumpError, ClockOverflowError, DecodeError
from . import checks, error_messages
from .checks import ANY_JUMP, MAX_COUNT, MAX_NODE, MAX_TIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from datetime import datetime
    from typing import Any

MAX_WORD = 2**64 - 2  # so that adding one cannot wrap

# A clock warns when it is this much further ahead than its peers allow. A smaller lead, as from a
# leap second, is gone before anyone could act on a warning.
_PASSING_LEAD_MS = 10_000

stamp_types: list[type] = []  # each backend adds its HybridStamp


def checked(wall_ms: object, counter: object, node: object) -> tuple[int, int]:
    word = checks.integer(wall_ms, "wall_ms", MAX_TIME) << 16
    return word | checks.integer(counter, "counter", MAX_NODE), checks.node(node)


def word_and_node(stamp: Any, name: str = "stamp") -> tuple[int, int]:
    if type(stamp) not in stamp_types:
        hint = " Read text with HybridStamp.parse." if isinstance(stamp, str | bytes) else ""
        raise checks.wrong_type(name, "a HybridStamp", stamp, hint)
    return checked(*stamp)


def initial_word(stamp: object) -> int:
    word = 0 if stamp is None else word_and_node(stamp, "initial")[0]
    if word > MAX_WORD:
        raise overflow()
    return word


def to_datetime(wall_ms: int) -> datetime:
    from datetime import UTC, datetime, timedelta  # seldom needed, so not at every import

    try:
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=wall_ms)
    except OverflowError:
        raise OverflowError(
            f"wall_ms {wall_ms} is past the year 9999, the last that a datetime holds. "
            "Use wall_ms itself."
        ) from None


def parse(text: object) -> tuple[int, int]:
    encoded = checks.text(text)
    wall_ms, _, rest = encoded.strip().partition(b":")
    counter, _, node = rest.partition(b"@")
    try:
        if all(part.isdigit() and len(part) < 20 for part in (wall_ms, counter, node)):
            return checked(int(wall_ms), int(counter), int(node))
    except ValueError:
        pass
    raise DecodeError(
        f"expected a hybrid stamp such as '1800000000000:3@7', got {repr(encoded[:60])[1:]}"
    )


def from_bytes(data: object) -> tuple[int, int]:
    window = checks.window(data, 0, 11)
    if len(window) != 10:
        raise error_messages.bad_bytes(len(window), 10, "a hybrid stamp")
    return int.from_bytes(window[:8]), int.from_bytes(window[8:])


def checked_options(max_drift_ms: object, now_ms: object) -> tuple[int, int]:
    """How far ahead of the wall clock a remote stamp may be, and the clock without a warning."""
    if now_ms is not None and not callable(now_ms):
        raise checks.wrong_type("now_ms", "a function that returns milliseconds", now_ms)
    if max_drift_ms is None:
        return ANY_JUMP, ANY_JUMP
    drift_ms = checks.integer(max_drift_ms, "max_drift_ms", MAX_COUNT, " None turns the check off.")
    return drift_ms, drift_ms + _PASSING_LEAD_MS


def checked_now(value: object) -> int:
    hint = " Use whole milliseconds, such as time.time_ns() // 1_000_000."
    return checks.integer(value, "the result of now_ms", MAX_TIME, hint)


def wall_ms(now_ms: Callable[[], object] | None) -> int:
    return time_ns() // 1_000_000 if now_ms is None else checked_now(now_ms())


def time_text(word: int) -> str:
    return f"{word >> 16}:{word & 0xFFFF}"


def drift(remote_ms: int, now_ms: int, max_drift_ms: int) -> ClockJumpError:
    return ClockJumpError(
        f"the remote wall time {remote_ms} is {remote_ms - now_ms} ms ahead of this machine's "
        f"wall clock ({now_ms}), past max_drift_ms={max_drift_ms}. Check both machines' clocks, "
        "or raise max_drift_ms."
    )


def far_ahead(own_ms: int, now_ms: int) -> str:
    from datetime import timedelta

    lead_ms = own_ms - now_ms
    return (
        f"this hybrid clock ({own_ms}) is {lead_ms} ms ahead of the wall clock ({now_ms}), so "
        f"peers may refuse its stamps for {timedelta(seconds=lead_ms // 1000)}. If the wall clock "
        "is wrong now, set it. If it was wrong before, discard the stamps from that time and "
        "start a new clock, without this one's file or last stamp."
    )


def overflow() -> ClockOverflowError:
    return ClockOverflowError(
        f"this clock would reach the highest stamp, at wall_ms {MAX_TIME}. Look for a wrong "
        "wall clock or remote stamp."
    )
