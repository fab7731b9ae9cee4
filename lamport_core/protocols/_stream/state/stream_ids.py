"""Tells a stream from one that was made again under its name, or that has lost its last records.

An id has three parts. The first is the session that wrote the first record, which is random.
Checkpoints carry it on. Nothing in the stream's configuration would do, since a new stream may be
given a copy of that. The second is a checksum of the stream's creation time. It must do alone if
the first record is gone and the latest checkpoint has no id, as in the first release.
The third names the latest start, which earlier releases did not give.
"""

from zlib import crc32

from . import records
from .stream_state import StreamState

_NO_SESSION = "0"


def make(created: str, first_message: bytes = b"") -> str:
    record = records.unpack(first_message)
    session = f"{record.session:x}" if record else _NO_SESSION
    return f"{session}-{crc32(created.encode()):08x}"


def with_start(stream_id: str, state: StreamState) -> str:
    return f"{stream_id}-{state.starts[-1].server_ms:x}"


def match(one: str, other: str) -> bool:
    """Whether they name one stream, at any of its starts."""
    (session, created, _), (other_session, other_created, _) = _split(one), _split(other)
    if _NO_SESSION in (session, other_session):
        return created == other_created
    return session == other_session


def last_shared_time(stream_id: str, state: StreamState) -> int | None:
    """Up to which time the stream surely has what was read from it under this id.

    The messages after a later start may have taken the times of others that were lost. Returns None
    if the state no longer has the start that followed.
    """
    try:
        start_ms = int(_split(stream_id)[2] or "0", 16)
    except ValueError:
        return 0
    for start in state.starts:
        if start.server_ms > start_ms:
            return start.time if start.same_time_since_ms <= start_ms else None
    return state.time if state.starts[-1].server_ms == start_ms else 0


def _split(stream_id: str) -> list[str]:
    return [*stream_id.split("-"), "", ""][:3]
