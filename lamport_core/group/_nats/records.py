"""The records in a stream, version 1. docs/wire-formats.md describes them.

Streams are stored data: every later release must read these bytes.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ..._backend import Stamp
from ...errors import DecodeError
from ...protocols._batches import pack_batch, unpack_batch

MAGIC, VERSION = b"\x89LMP", 1
MAX_OVERHEAD_BYTES = 64  # a record with one payload is at most this much larger than it
_HEADER = struct.Struct("<4sBBHQQQQ")


class Kind(IntEnum):
    JOIN = 1
    DATA = 2  # its body is a batch of messages
    REQUEST = 3  # asks for a lock
    RELEASE = 4  # gives up a lock, or cancels the request for it
    RENEW = 5  # only renews its sender's lease
    EXPIRE = 6  # ends the lease of another session, which has been silent
    LEAVE = 7
    CHECKPOINT = 8  # its body is a StreamState, as JSON


class Record(NamedTuple):
    """What `value1`, `value2` and `body` hold depends on the kind. The properties name them."""

    kind: int
    node: int
    session: int
    sequence: int
    value1: int = 0
    value2: int = 0
    body: bytes = b""

    def pack(self) -> bytes:
        return _HEADER.pack(MAGIC, VERSION, *self[:-1]) + self.body

    @property
    def replaced_session(self) -> int:
        """JOIN: the node's previous session, or 0."""
        return self.value1

    @property
    def sender_time(self) -> int:
        """DATA: the sender's time for the last message. REQUEST: its time for the request."""
        return self.value1

    @property
    def message_count(self) -> int:
        """DATA: how many messages the batch holds."""
        return self.value2

    @property
    def lease_ms(self) -> int:
        """REQUEST: how long the sender may be silent before it loses its locks."""
        return self.value2

    @property
    def request_sequence(self) -> int:
        """RELEASE: the sequence of the request that it ends."""
        return self.value1

    @property
    def expired_session(self) -> int:
        """EXPIRE: the session whose lease has run out."""
        return self.value1

    @property
    def last_position(self) -> int:
        """EXPIRE: the stream position of that session's last record."""
        return self.value2

    @property
    def lock_name(self) -> str:
        """REQUEST and RELEASE: the name of the lock."""
        return self.body.decode(errors="replace")


def unpack(data: bytes) -> Record | None:
    """Returns None for a message that some other program put on the subject."""
    if not data.startswith(MAGIC):
        return None
    if len(data) > 4 and data[4] > VERSION:
        raise DecodeError(f"it has format version {data[4]}: upgrade lamport-core")
    if len(data) < _HEADER.size or data[4] != VERSION or not 1 <= data[5] <= len(Kind):
        raise DecodeError("its header is corrupt")
    return Record._make((*_HEADER.unpack_from(data)[2:], data[_HEADER.size :]))


def data_fields(stamps: Sequence[Stamp], payloads: Sequence[bytes]) -> tuple[int, int, bytes]:
    return stamps[-1].time, len(stamps), pack_batch(stamps, payloads)


def messages(record: Record, time: int) -> list[tuple[Stamp, bytes]]:
    """The messages of a DATA record, with final stamps. `time` is the stream's time before it."""
    sent, payloads = unpack_batch(record.body, 0)
    node, end = record.node, max(record.sender_time, time + record.message_count)
    times = [time := own if (own := stamp.time) > time else time + 1 for stamp in sent]
    if time != end or len(times) != record.message_count:
        raise DecodeError("its stamps do not match its header")
    return list(zip(map(Stamp, times, [node] * len(times)), payloads, strict=True))
