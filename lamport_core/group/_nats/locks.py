"""This member's lock requests. While one waits, we also expire the leases of silent members."""

from dataclasses import dataclass, field

from ..._backend import Stamp
from .._base import Waiters, wake
from .outbox import Outbox
from .records import Kind, Record
from .stream_state import StreamState


@dataclass(eq=False)
class LocalRequest:
    """One task's request for a lock. `token` is set when it is granted."""

    name: str
    sequence: int
    token: Stamp | None = None
    expired: bool = False
    ended: bool = False  # its release or expiry has been read from the stream
    waiters: Waiters = field(default_factory=set)


class Locks:
    def __init__(self, stream_state: StreamState, outbox: Outbox, lease_s: float) -> None:
        self._stream_state, self._outbox, self._lease_s = stream_state, outbox, lease_s
        self._requests: dict[int, LocalRequest] = {}
        self._idle_s = 0.0
        self._sequence_seen = 0
        # How many seconds each lease has gone unrenewed, by (session, its last position).
        self._silences: dict[tuple[int, int], float] = {}

    def request(self, name: str, time: int) -> LocalRequest:
        sequence = self._outbox.add(Kind.REQUEST, time, round(self._lease_s * 1000), name.encode())
        request = self._requests[sequence] = LocalRequest(name, sequence)
        return request

    def release(self, request: LocalRequest) -> None:
        if not request.ended:
            self._outbox.add(Kind.RELEASE, request.sequence, 0, request.name.encode())

    def on_record(self, record: Record) -> None:
        is_own = record.session == self._outbox.session
        if is_own and record.kind == Kind.RELEASE and record.request_sequence in self._requests:
            self._end(self._requests[record.request_sequence])
        if record.kind in (Kind.REQUEST, Kind.RELEASE):
            self._grant(record.lock_name)
        elif record.kind in (Kind.EXPIRE, Kind.LEAVE):
            has_lease = self._outbox.session in self._stream_state.leases
            for request in list(self._requests.values()):
                if not has_lease and request.sequence <= self._outbox.confirmed:
                    request.expired = True
                    self._end(request)
                self._grant(request.name)

    def on_timer(self, elapsed_s: float) -> None:
        outbox = self._outbox
        self._idle_s = self._idle_s + elapsed_s if outbox.sequence == self._sequence_seen else 0.0
        self._sequence_seen = outbox.sequence
        if self._requests and self._idle_s >= self._lease_s / 8 and not outbox.stalled_s:
            outbox.add(Kind.RENEW)
        if all(request.token is not None for request in self._requests.values()):
            self._silences = {}
        # If our own records are not getting through, the holder's may not be either, so that time
        # does not count against its lease.
        elif outbox.stalled_s <= elapsed_s:
            self._expire_silent_sessions(elapsed_s)

    def _end(self, request: LocalRequest) -> None:
        del self._requests[request.sequence]
        request.ended = True
        wake(request.waiters)

    def _expire_silent_sessions(self, elapsed_s: float) -> None:
        before, self._silences = self._silences, {}
        for session, lease in self._stream_state.leases.items():
            position = lease.last_position
            silence_s = before.get((session, position), -elapsed_s) + elapsed_s
            if silence_s * 1000 < lease.duration_ms:
                self._silences[session, position] = silence_s
            elif session != self._outbox.session:
                self._outbox.add(Kind.EXPIRE, session, position)

    def _grant(self, name: str) -> None:
        if queue := self._stream_state.locks.get(name):
            session, sequence, token_key = queue[0]
            if session == self._outbox.session and (request := self._requests.get(sequence)):
                request.token = Stamp.from_key(token_key)
                wake(request.waiters)
