"""What a stream says, as a function of its records alone, so that every member agrees.

- A node has one session. A join replaces the session that it names, and no other.
- A record counts only if it is the next of its node's session. So a repeat, a record that overtook
  a lost one, and a replaced member's records are ignored, and a sender may send anything again.
- A message or request gets the larger of its sender's time and the previous time + 1.
- A lock belongs to its oldest request. Any record renews its session's lease, and an expiry counts
  only if the session has written nothing since the record that it names.
"""

import json
from dataclasses import asdict, dataclass, field

from ..._common.checks import MAX_TIME
from ...errors import DecodeError
from . import records
from .records import Kind, Record

CHECKPOINT_EVERY = 2**22  # bytes
_LEAST_WEIGHT = CHECKPOINT_EVERY // 256


@dataclass
class Ledger:
    position: int = 0  # in the stream, of the last record applied
    time: int = 0
    checkpoint: int = 0  # the position of the last one seen
    weight: int = 0  # since a checkpoint was last due
    sessions: dict[int, list[int]] = field(default_factory=dict)  # node: [session, last sequence]
    leases: dict[int, list[int]] = field(default_factory=dict)  # session: [ms, position, requests]
    locks: dict[str, list[list[int]]] = field(default_factory=dict)  # [session, sequence, token]

    def session_of(self, node: int) -> int:
        return self.sessions.get(node, [0])[0]

    def apply(self, data: bytes) -> Record | None:
        """Take the stream's next message. Returns its record if that counts.

        If `weight` is then 0, the record's sender should write a checkpoint.
        """
        record = records.unpack(data)
        if (
            record
            and record.kind in (Kind.DATA, Kind.REQUEST)
            and self._time_after(record) > MAX_TIME
        ):
            raise DecodeError("its time is out of range")
        self.position += 1
        self.weight += max(len(data), _LEAST_WEIGHT)
        if record is None or not self._admit(record):
            return None
        if self.weight >= CHECKPOINT_EVERY:
            self.weight = 0
        kind, node, session, sequence, first, second, _ = record
        if session in self.leases:
            self.leases[session][1] = self.position
        if kind in (Kind.DATA, Kind.REQUEST):
            self.time = self._time_after(record)
        if kind == Kind.REQUEST:
            self.locks.setdefault(record.name, []).append(
                [session, sequence, self.time << 16 | node]
            )
            requests = self.leases[session][2] if session in self.leases else 0
            self.leases[session] = [second, self.position, requests + 1]
        elif kind == Kind.RELEASE:
            self._remove(record.name, [session, first])
        elif kind == Kind.LEAVE:
            self._end_lease(session)
        elif kind == Kind.EXPIRE and first in self.leases and self.leases[first][1] == second:
            self._end_lease(first)
        return record

    def to_checkpoint(self) -> bytes:
        return Record(Kind.CHECKPOINT, 0, 0, 0, body=json.dumps(asdict(self)).encode()).pack()

    @classmethod
    def from_checkpoint(cls, data: bytes) -> "Ledger":
        record = records.unpack(data)
        try:
            fields = json.loads(record.body if record else b"")
            return cls(
                int(fields["position"]),
                int(fields["time"]),
                int(fields["checkpoint"]),
                int(fields["weight"]),
                {int(node): list(entry) for node, entry in fields["sessions"].items()},
                {int(session): list(entry) for session, entry in fields["leases"].items()},
                dict(fields["locks"]),
            )
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            raise DecodeError("it is not a checkpoint") from None

    def _time_after(self, record: Record) -> int:
        # A sender's times rise by at least 1, so the rule needs only the last of a batch.
        return max(record.first, self.time + (record.second if record.kind == Kind.DATA else 1))

    def _admit(self, record: Record) -> bool:
        if record.kind == Kind.CHECKPOINT:
            self.checkpoint = self.position
            return False
        if record.kind == Kind.JOIN:
            counts = self.session_of(record.node) == record.first
        else:
            counts = self.sessions.get(record.node) == [record.session, record.sequence - 1]
        if counts:
            self.sessions[record.node] = [record.session, record.sequence]
        return counts

    def _remove(self, name: str, prefix: list[int]) -> None:
        queue = self.locks.get(name, [])
        kept = [request for request in queue if request[: len(prefix)] != prefix]
        if len(kept) < len(queue):
            self.leases[prefix[0]][2] -= len(queue) - len(kept)
            if not self.leases[prefix[0]][2]:
                del self.leases[prefix[0]]
            if kept:
                self.locks[name] = kept
            else:
                del self.locks[name]

    def _end_lease(self, session: int) -> None:
        for name in list(self.locks):
            self._remove(name, [session])
