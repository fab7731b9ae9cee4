"""The records in a stream. docs/reference/wire-formats.md describes them.

Streams are stored data: every later release must read these bytes.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from hashlib import sha256
from typing import NamedTuple

from ...._backend import Stamp, pack_batch, unpack_messages
from ....errors import DecodeError

MAGIC = b"\x89LMP"
# Of every record that we write. A member stops at a later version, and says to upgrade.
VERSION = 3
MAX_OVERHEAD_BYTES = 64  # a record with one payload is at most this much larger than it
_HEADER = struct.Struct("<4sBBHQQQQ")
_TERMS = struct.Struct("<HQH")


class Kind(IntEnum):
    JOIN = 1
    DATA = 2  # its body is a batch of messages
    REQUEST = 3  # asks for a lock, as earlier releases did
    RELEASE = 4  # gives up a lock, or cancels the request for it
    RENEW = 5  # only renews its sender's lease
    EXPIRE = 6  # ends the lease of another session, which has been silent
    LEAVE = 7
    CHECKPOINT = 8  # its body is a StreamState, as JSON
    CLAIM = 9  # joins with a free node, which it keeps only for as long as it renews
    FENCED = 10  # one message, which counts only if a token holds its lock
    START = 11  # the stream is new or its server has restarted, so records may have been lost
    INDEX = 12  # which records hold the messages that count, up to a position
    WANTED = 13  # asks the running members for a checkpoint
    RESET = 14  # nobody had one. Its body is the StreamState to go on from
    FULL_REQUEST = 15  # asks for a lock. Its body is Terms
    REVOKE = 16  # ends a token's hold


_KINDS = frozenset(Kind)
REQUESTS = frozenset({Kind.REQUEST, Kind.FULL_REQUEST})
# These take no place in a session's sequence.
SESSIONLESS = frozenset({Kind.CHECKPOINT, Kind.START, Kind.INDEX, Kind.WANTED, Kind.RESET})


class Terms(NamedTuple):
    """What a request asks for, and the label of the member that asks."""

    name: str
    limit: int = 1
    once_hash: int = 0
    label: str = ""

    def pack(self) -> bytes:
        name = self.name.encode()
        return _TERMS.pack(self.limit, self.once_hash, len(name)) + name + self.label.encode()


def once_hash(key: str | None) -> int:
    """Every checkpoint has all the keys that are done, so they are kept short. 0 is for no key."""
    return 0 if key is None else int.from_bytes(sha256(key.encode()).digest()[:8], "little") or 1


class Record(NamedTuple):
    """What `value1`, `value2` and `body` hold depends on the kind. The properties name them.

    What they say of a REQUEST goes for a FULL_REQUEST too.
    """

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
        """JOIN and CLAIM: the node's previous session, or 0."""
        return self.value1

    @property
    def sender_time(self) -> int:
        """DATA and FENCED: the sender's time for the last message. REQUEST: for the request."""
        return self.value1

    @property
    def message_count(self) -> int:
        """How many messages its batch holds."""
        return self.value2 if self.kind == Kind.DATA else int(self.kind == Kind.FENCED)

    @property
    def token_key(self) -> int:
        """FENCED and REVOKE: the token, as a stamp's key."""
        return self.value2

    @property
    def lease_ms(self) -> int:
        """REQUEST and CLAIM: how long the sender may be silent before it loses what it has."""
        return int.from_bytes(self.body[:8], "little") if self.kind == Kind.CLAIM else self.value2

    @property
    def request_sequence(self) -> int:
        """RELEASE: the sequence of the request that it ends."""
        return self.value1

    @property
    def has_succeeded(self) -> bool:
        """RELEASE: whether it makes the request's key done."""
        return bool(self.value2)

    @property
    def expired_session(self) -> int:
        """EXPIRE: the session whose lease has run out."""
        return self.value1

    @property
    def last_position(self) -> int:
        """EXPIRE and CLAIM: the stream position of the other session's last record."""
        return self.value2

    @property
    def witness_ms(self) -> int:
        """START: what the stream's witness said, or 0 for a record that only feeds the witness."""
        return self.value1

    @property
    def described_position(self) -> int:
        """CHECKPOINT and INDEX: of the last record that its writer had read. RESET: its own."""
        return self.value1

    @property
    def described_time(self) -> int:
        """CHECKPOINT, INDEX and RESET: the group's time there."""
        return self.value2

    @property
    def lock_name(self) -> str:
        """RELEASE: the name of the lock."""
        return self.body.decode(errors="replace")

    @property
    def terms(self) -> Terms:
        """REQUEST."""
        if self.kind == Kind.REQUEST:
            return Terms(self.lock_name)
        limit, key_hash, size = _TERMS.unpack_from(self.body)
        name, label = self.body[_TERMS.size :][:size], self.body[_TERMS.size + size :]
        return Terms(
            name.decode(errors="replace"), limit or 1, key_hash, label.decode(errors="replace")
        )


def unpack(data: bytes) -> Record | None:
    """Returns None for a message that is no record, which every member skips."""
    if not data.startswith(MAGIC):
        return None
    if len(data) > 4 and data[4] > VERSION:
        raise DecodeError(f"it has format version {data[4]}: upgrade lamport-core")
    if len(data) < _HEADER.size or not data[4] or data[5] not in _KINDS:
        raise DecodeError("its header is corrupt")
    if data[5] == Kind.FULL_REQUEST and len(data) < _HEADER.size + _TERMS.size:
        raise DecodeError("its body is cut short")
    return Record._make((*_HEADER.unpack_from(data)[2:], data[_HEADER.size :]))


def kind_of(data: bytes) -> int | None:
    return data[5] if data.startswith(MAGIC) and len(data) > 5 else None


def final_time(before: int, sent_time: int, index: int = 0) -> int:
    """The time of the event at this index in a record, without looking at the earlier ones.

    An event keeps its sender's time, unless that is not above the time of the event before it in
    the stream. Then it gets that time + 1. A sender's times rise, so the earlier events in its
    record matter only by their number.
    """
    return max(sent_time, before + index + 1)


def data_fields(stamps: Sequence[Stamp], payloads: Sequence[bytes]) -> tuple[int, int, bytes]:
    return stamps[-1].time, len(stamps), pack_batch(stamps, payloads)


class Batch(NamedTuple):
    """A record whose messages count. It took the group's time from `before` to `after`."""

    record: Record
    before: int
    after: int

    @classmethod
    def following(cls, before: int, record: Record) -> "Batch":
        return cls(record, before, final_time(before, record.sender_time, record.message_count - 1))

    def messages(self) -> list[tuple[Stamp, bytes]]:
        """With their final stamps."""
        record, before, after = self
        batch = unpack_messages(record.body, record.node, before)
        if len(batch) != record.message_count or (batch[-1][0].time if batch else before) != after:
            raise DecodeError("its stamps do not match its header")
        return batch
