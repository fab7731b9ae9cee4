"""The group's state: sessions, locks and time. It is computed from the stream's records alone, so
every member that has read the same records has the same state.

A session is one run of a member, from its join on. It has a random id, and numbers its records.

- A node has one session at a time. A join is accepted only if it names the node's current session
  (or 0 if there is none), which it then replaces.
- Any other record is accepted only if it is the next in sequence of its node's current session. So
  duplicates, records that follow a lost one, and records of a replaced member are ignored, and a
  sender can safely send anything again.
- A message or lock request gets the larger of its sender's time and the previous time + 1.
- A lock belongs to its oldest request. Every accepted record renews its session's lease. An EXPIRE
  record ends a lease only if that session has written nothing since the position that it names.
"""

import json
from dataclasses import astuple, dataclass, field
from typing import NamedTuple

from ..._common.checks import MAX_TIME
from ...errors import DecodeError
from . import records
from .records import Kind, Record

CHECKPOINT_EVERY_BYTES = 2**22
# A smaller record counts as this size, so that a checkpoint is also due after 256 records.
_MIN_RECORD_BYTES = CHECKPOINT_EVERY_BYTES // 256


# Checkpoints store each of the next three as a JSON list, so the order of their fields is fixed.


class Session(NamedTuple):
    id: int
    last_sequence: int


@dataclass
class Lease:
    """A session has a lease while it holds or waits for any lock."""

    duration_ms: int
    last_position: int  # of the session's latest record in the stream
    open_requests: int


class LockRequest(NamedTuple):
    session: int
    sequence: int
    token_key: int  # the fencing token, as a stamp's key


@dataclass
class StreamState:
    position: int = 0  # of the last record applied
    time: int = 0
    checkpoint_position: int = 0  # of the last checkpoint seen
    bytes_since_checkpoint: int = 0  # since one was last due, whether or not it was written
    sessions: dict[int, Session] = field(default_factory=dict)  # by node
    leases: dict[int, Lease] = field(default_factory=dict)  # by session id
    locks: dict[str, list[LockRequest]] = field(default_factory=dict)  # by name, oldest first

    def session_of(self, node: int) -> int:
        """The id of the node's current session, or 0 if it has never joined."""
        return self.sessions[node].id if node in self.sessions else 0

    def apply(self, data: bytes) -> Record | None:
        """Apply the stream's next message. Returns its record, or None if it is ignored.

        If `bytes_since_checkpoint` is then 0, the record's sender should write a checkpoint.
        """
        record = records.unpack(data)
        if (
            record
            and record.kind in (Kind.DATA, Kind.REQUEST)
            and self._time_after(record) > MAX_TIME
        ):
            raise DecodeError("its time is out of range")
        self.position += 1
        self.bytes_since_checkpoint += max(len(data), _MIN_RECORD_BYTES)
        if record is None or not self._accept(record):
            return None
        if self.bytes_since_checkpoint >= CHECKPOINT_EVERY_BYTES:
            self.bytes_since_checkpoint = 0
        kind, session = record.kind, record.session
        if lease := self.leases.get(session):
            lease.last_position = self.position
        if kind in (Kind.DATA, Kind.REQUEST):
            self.time = self._time_after(record)
        if kind == Kind.REQUEST:
            request = LockRequest(session, record.sequence, self.time << 16 | record.node)
            self.locks.setdefault(record.lock_name, []).append(request)
            open_requests = lease.open_requests if lease else 0
            self.leases[session] = Lease(record.lease_ms, self.position, open_requests + 1)
        elif kind == Kind.RELEASE:
            self._remove_requests(record.lock_name, session, record.request_sequence)
        elif kind == Kind.LEAVE:
            self._end_lease(session)
        elif kind == Kind.EXPIRE:
            expired = self.leases.get(record.expired_session)
            if expired and expired.last_position == record.last_position:
                self._end_lease(record.expired_session)
        return record

    def to_checkpoint(self) -> bytes:
        fields = {  # these keys are part of the stored format
            "position": self.position,
            "time": self.time,
            "checkpoint": self.checkpoint_position,
            "weight": self.bytes_since_checkpoint,
            "sessions": self.sessions,
            "leases": {session: astuple(lease) for session, lease in self.leases.items()},
            "locks": self.locks,
        }
        return Record(Kind.CHECKPOINT, 0, 0, 0, body=json.dumps(fields).encode()).pack()

    @classmethod
    def from_checkpoint(cls, data: bytes) -> "StreamState":
        record = records.unpack(data)
        try:
            fields = json.loads(record.body if record else b"")
            return cls(
                int(fields["position"]),
                int(fields["time"]),
                int(fields["checkpoint"]),
                int(fields["weight"]),
                {int(node): Session(*entry) for node, entry in fields["sessions"].items()},
                {int(session): Lease(*entry) for session, entry in fields["leases"].items()},
                {
                    name: [LockRequest(*entry) for entry in queue]
                    for name, queue in fields["locks"].items()
                },
            )
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            raise DecodeError("it is not a checkpoint") from None

    def _time_after(self, record: Record) -> int:
        # Each time in a batch is at least 1 above the one before. So applying the rule to each
        # message in turn gives a result that depends only on the last time and the count.
        events = record.message_count if record.kind == Kind.DATA else 1
        return max(record.sender_time, self.time + events)

    def _accept(self, record: Record) -> bool:
        if record.kind == Kind.CHECKPOINT:
            self.checkpoint_position = self.position
            return False
        if record.kind == Kind.JOIN:
            accepted = self.session_of(record.node) == record.replaced_session
        else:
            accepted = self.sessions.get(record.node) == (record.session, record.sequence - 1)
        if accepted:
            self.sessions[record.node] = Session(record.session, record.sequence)
        return accepted

    def _remove_requests(self, name: str, session: int, sequence: int | None = None) -> None:
        """Remove a session's requests for one lock: the one with this sequence, or else all."""
        queue = self.locks.get(name, [])
        kept = [
            request
            for request in queue
            if request.session != session or sequence not in (None, request.sequence)
        ]
        if len(kept) < len(queue):
            lease = self.leases[session]
            lease.open_requests -= len(queue) - len(kept)
            if not lease.open_requests:
                del self.leases[session]
            if kept:
                self.locks[name] = kept
            else:
                del self.locks[name]

    def _end_lease(self, session: int) -> None:
        for name in list(self.locks):
            self._remove_requests(name, session)
