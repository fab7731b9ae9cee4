"""This member's lock requests and its own lease. A lock is granted only when all of these hold:

- The request is among its lock's holders, and was stored after the stream's latest start. A token
  from before that may be lower than one which was granted and then lost.
- That start is the one of the server's present run, and is a whole lease ago: our own, or a longer
  one that the lock has had. So any holder that the server has forgotten has stopped.
- Our own lease is sure. A member whose replies are too slow for that gives up its turns.

Only its own member releases a revoked lock: when the holder has stopped, or a lease after telling
it to. If that member is silent instead, its lease ends like any other.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from math import inf

from ...._backend import Stamp
from ...._common.checks import MAX_NODE
from ..events import Blocked, Done, Granted, HeldBack, Notice, Released, Revoked
from ..exchange.link import Link
from ..exchange.outbox import Outbox, Unconfirmed
from ..state.lock_queue import LockQueue, Turn
from ..state.records import REQUESTS, Kind, Record, Terms
from ..state.stream_state import START_MARGIN_MS, Start, StreamState
from .leases import RENEWALS_PER_LEASE, Leases

# The part of its lease that a member counts on. The rest is for a leader to stop in, and allows for
# clocks that run at other rates.
TRUSTED_PART = 3 / 4
# With slower replies than this, the lease is in doubt before the next renewal is back.
SLOWEST_REPLY_PART = TRUSTED_PART - 1 / RENEWALS_PER_LEASE
REVOKED = "it was revoked"


@dataclass(eq=False)
class _Request:
    key: object
    name: str
    body: bytes  # of its record
    tell_if_blocked: bool
    sequence: int = 0  # while it is in the stream's queue, or on its way there
    is_blocked: bool = False  # as it was told
    token: Stamp | None = None
    is_released: bool = False
    is_revoked: bool = False


class Locks:
    def __init__(
        self,
        link: Link,
        outbox: Outbox,
        state: StreamState,
        lease_s: float,
        *,
        next_time: Callable[[], int],
        is_settled: Callable[[], bool],
    ) -> None:
        """`is_settled`: whether the state has the start of the server's present run."""
        self._link, self._outbox, self._state, self._lease_s = link, outbox, state, lease_s
        self._next_time, self._is_settled = next_time, is_settled
        self._leases = Leases(link, outbox, state)
        self.on_stream_working = self._leases.on_stream_working
        self._by_key: dict[object, _Request] = {}
        self._by_sequence: dict[int, _Request] = {}
        # Our requests that have no token are in the first or the second.
        self._withdrawn: dict[_Request, None] = {}  # until replies are quick enough
        self._waiting: Counter[str] = Counter()  # by name
        self._first: dict[_Request, Turn] = {}  # their turn has come
        self._to_tell: dict[str, OrderedDict[_Request, None]] = {}  # if they are blocked, by name
        self._ended: list[_Request] = []  # released in order, unless a restart comes to light
        self._revoked: deque[tuple[float, _Request]] = deque()  # with when we release each
        # Until when nobody can have ended our lease, by the real clock. The second is what our
        # records show, which is too much if the server has lost an expiry.
        self.lease_sure_until = self._renewed_until = link.real_now
        self._is_slow = self._was_silent = self._is_wait_logged = self._warned_of_lease = False
        self._is_leaving = False
        self._start: Start | None = None  # the latest
        self._is_start_new = False  # it may yet have cost us our locks
        self._started_at = inf  # by the real clock
        self.note_start()

    @property
    def is_asking_holders(self) -> bool:
        return self._leases.is_asking_holders

    def live_turns(self, name: str) -> list[Turn]:
        """Without those of members that seem dead, which stay until somebody waits behind them."""
        queue = self._state.locks.get(name, ())
        return [turn for turn in queue if not self._leases.is_overdue(turn.id.session)]

    # From the application

    def request(self, key: object, terms: Terms, tell_if_blocked: bool) -> None:
        request = _Request(key, terms.name, terms.pack(), tell_if_blocked)
        self._send(request)
        if not self._by_key:  # no earlier request can have expired unseen
            self._trust_lease_from(self._link.real_now)
            self._is_slow = False
        self._by_key[key] = request
        self._tell_held_back(request)

    def release(self, key: object, has_succeeded: bool = False) -> None:
        if not (request := self._by_key.get(key)):
            return
        if request.token is None:
            self._withdraw(request)
            del self._by_key[key], self._withdrawn[request]
        elif not request.is_released:  # only the stream can tell if this comes before an expiry
            request.is_released = True
            self._send_release(request, has_succeeded)

    def abandon(self) -> None:
        """We are leaving, which ends every request."""
        self._is_leaving = True
        for request in [*self._waiting_requests(), *self._withdrawn]:
            if request.sequence:
                self._leave_queue(request)
            del self._by_key[request.key]
        self._withdrawn.clear()

    # From the stream

    def on_confirmed(self, record: Unconfirmed) -> None:
        """A record of ours is in the stream. Nobody ends our lease until a whole lease after it."""
        self._trust_lease_from(record.added_at)
        self._is_slow = self._link.real_now - record.added_at >= SLOWEST_REPLY_PART * self._lease_s

    def on_joined(self, server_ms: int) -> None:
        self._leases.on_joined(server_ms)
        if self._start:
            age_s = max(0, server_ms - self._start.server_ms) / 1000
            self._started_at = min(self._started_at, self._link.real_now - age_s)

    def note_start(self) -> None:
        if self._state.starts and self._state.starts[-1] != self._start:
            self._start, self._is_start_new = self._state.starts[-1], True
            self._started_at, self._is_wait_logged = self._link.real_now, False
            self._leases.on_start()
            for request in self._waiting_requests():
                if request.sequence <= self._outbox.confirmed:
                    self._withdraw(request)
            for request in [*self._waiting_requests(), *self._withdrawn]:
                self._tell_held_back(request)

    def on_record(self, record: Record) -> None:
        state, own_session = self._state, self._outbox.session
        for session in record.session, *state.woken:
            self._leases.note(session)
        if record.kind == Kind.EXPIRE and state.changed_locks:
            self._leases.note(record.expired_session)
            if record.expired_session == own_session:
                self._drop_missing_requests()
            elif self._outbox.confirmed:  # or else it is old news, which we read in joining
                self._report_expiry(record)
        is_own_release = record.kind == Kind.RELEASE and record.session == own_session
        if is_own_release and (request := self._by_sequence.pop(record.request_sequence, None)):
            self._ended.append(request)
        for turn in state.changed_turns:
            if turn.is_done:  # its lease may have ended with it
                self._leases.note(turn.id.session)
            self._check_turn(turn)
        for name in state.changed_locks:
            self._check_lock(name)
        is_own_request = record.kind in REQUESTS and record.session == own_session
        if is_own_request and not state.changed_turns:
            holder = next(iter(state.locks[name := record.terms.name]))
            node = holder.token_key & MAX_NODE
            text = f"node {record.node} waits for the lock {name!r}, which node {node} holds"
            self._link.events.append(Notice("debug", text))
            self._warn_of_longer_lease(holder)
        if own_session in state.woken:
            self._renew_if_due()

    def use_state(self, state: StreamState) -> None:
        """We have skipped ahead to a checkpoint."""
        self._state = state
        self._leases.use_state(state)
        self._drop_missing_requests()
        self._release_unknown_requests()
        self.note_start()
        for turn in state.turns.values():
            self._check_turn(turn)
        for name in list(self._waiting):
            self._check_lock(name)

    def on_tick(self) -> None:
        self._leases.on_tick()
        self._is_slow |= self._outbox.lag_s() >= SLOWEST_REPLY_PART * self._lease_s
        while self._revoked and self._revoked[0][0] <= self._link.real_now:
            self.release(self._revoked.popleft()[1].key)
        self._renew_if_due()
        if self._link.is_silent() and not self._was_silent:
            self._to_tell.clear()  # so that they stay in order
            for request in self._waiting_requests():
                self._start_telling(request)
        self._was_silent = self._link.is_silent()
        names = set(self._to_tell)
        for session in self._leases.awake if self._waiting else ():
            if self._leases.is_overdue(session):
                names.update(self._state.leases[session].lock_names.values())
        for name in sorted(names):
            self._check_lock(name)

    def move_on(self) -> None:
        """Call this after every input from the connection."""
        if not self._by_key:
            self._is_start_new = False
            return
        link, is_settled = self._link, self._is_settled()
        if is_settled:
            if self._is_start_new and link.real_now >= self.lease_sure_until:
                self._lose_all()
            self._is_start_new = False
            self.lease_sure_until = self._renewed_until
        if is_settled or link.real_now < self.lease_sure_until:
            while self._ended:
                self._end(self._ended.pop(), None)
        if self._is_slow and self._waiting:
            link.warn(
                f"gives up its turn for the lock {min(self._waiting)!r} until it can be sure of "
                f"its lease: replies are missing, or take too long for lease_s={self._lease_s}"
            )
            for request in self._waiting_requests():
                self._withdraw(request)
        if self._withdrawn and not self._is_slow:
            withdrawn, self._withdrawn = self._withdrawn, {}
            for request in withdrawn:
                self._send(request)
        is_sure = self.lease_sure_until - link.real_now >= self._lease_s / RENEWALS_PER_LEASE
        has_waited = link.real_now >= self._started_at + self._lease_s  # or else no request has
        if self._first and is_settled and is_sure and has_waited:
            for request in list(self._first):
                if link.real_now >= self._held_back_until(request.name):
                    self._grant(request)

    # Our lease

    def _trust_lease_from(self, start: float) -> None:
        """If it was ever in doubt, only a server that has lost nothing can say that it lasted."""
        self._renewed_until = max(self._renewed_until, start + TRUSTED_PART * self._lease_s)
        if self._link.real_now < self.lease_sure_until or not self._by_key:
            self.lease_sure_until = self._renewed_until

    def _renew_if_due(self) -> None:
        """Whether or not the last renewal was read back: we may just be reading slowly."""
        outbox, state = self._outbox, self._state
        if self._link.real_now - outbox.added_at < self._lease_s / RENEWALS_PER_LEASE:
            return
        lease, node_lease = state.leases.get(outbox.session), state.node_leases.get(self._link.node)
        is_resting = lease and lease.is_resting
        if (self._by_key and not is_resting) or (node_lease and node_lease.called_ms):
            outbox.add(Kind.RENEW)

    def _held_back_until(self, name: str) -> float:
        longest_ms = max(self._state.forgotten_lease_ms(name), START_MARGIN_MS)
        return self._started_at + max(self._lease_s, longest_ms / 1000)

    def _lose_all(self) -> None:
        cause = "the server restarted while its lease was in doubt, and may have forgotten a holder"
        for request in [request for request in self._by_key.values() if request.token]:
            if not request.is_released:
                self._send_release(request)
            self._end(request, cause)
        self._ended.clear()

    def _drop_missing_requests(self) -> None:
        """Our lease has ended, or we have skipped records."""
        state, confirmed = self._state, self._outbox.confirmed
        lease, expired_at = (
            state.leases.get(self._outbox.session),
            state.expiries.get(self._link.node, 0),
        )
        for sequence, request in list(self._by_sequence.items()):
            if sequence > confirmed or (lease and sequence in lease.lock_names):
                continue
            if request.token is None:  # it asks again, at the back of the queue
                self._leave_queue(request)
                self._withdrawn[request] = None
            elif sequence > expired_at:
                self._ended.append(self._by_sequence.pop(sequence))
            else:
                cause = f"it was silent for lease_s={self._lease_s}"
                self._end(request, f"{cause}, and another member may have taken over")

    def _release_unknown_requests(self) -> None:
        """The server may have lost the record that ended them, and our renewals would keep them."""
        lease = self._state.leases.get(self._outbox.session)
        for sequence, name in lease.lock_names.items() if lease and not self._is_leaving else ():
            if sequence not in self._by_sequence:
                self._outbox.add(Kind.RELEASE, sequence, False, name.encode())

    def _end(self, request: _Request, cause_of_loss: str | None) -> None:
        del self._by_key[request.key]
        self._by_sequence.pop(request.sequence, None)
        if request.is_revoked or (request.token and request.token.key in self._state.revocations):
            cause_of_loss = REVOKED
        lost = cause_of_loss and self._report_loss(request, cause_of_loss)
        self._link.events.append(Released(request.key, lost))

    def _report_loss(self, request: _Request, cause: str) -> str:
        loss = f"lost the lock {request.name!r} while it held token {request.token}: {cause}"
        if not request.is_revoked:  # or else that is in the log already
            self._link.warn(loss)
        return f"node {self._link.node} {loss}"

    def _report_expiry(self, record: Record) -> None:
        sessions, names = self._state.sessions.items(), set(self._state.changed_locks)
        nodes = [f"node {node}" for node, it in sessions if it.id == record.expired_session]
        who = nodes[0] if nodes else "a replaced member"
        self._link.warn(
            f"notes that the lease of {who} has ended, as it was silent. It held or waited for "
            f"{len(names)} lock(s), such as {min(names)!r}."
        )

    def _warn_of_longer_lease(self, holder: Turn) -> None:
        lease_ms = self._state.leases[holder.id.session].duration_ms
        if lease_ms > round(self._lease_s * 1000) and not self._warned_of_lease:
            self._warned_of_lease = True
            self._link.warn(
                f"has lease_s={self._lease_s:g}, and the holder of the lock {holder.name!r} has "
                f"{lease_ms / 1000:g}. If the stream is ever lost, this member cannot know how "
                "long to wait for that one. Give them the same lease."
            )

    # Our places in the queues

    def _waiting_requests(self) -> list[_Request]:
        return [request for request in self._by_sequence.values() if request.token is None]

    def _send(self, request: _Request) -> None:
        time, lease_ms = self._next_time(), round(self._lease_s * 1000)
        request.sequence = self._outbox.add(Kind.FULL_REQUEST, time, lease_ms, request.body)
        self._by_sequence[request.sequence] = request
        self._waiting[request.name] += 1
        self._start_telling(request)

    def _send_release(self, request: _Request, has_succeeded: bool = False) -> None:
        self._outbox.add(Kind.RELEASE, request.sequence, has_succeeded, request.name.encode())

    def _withdraw(self, request: _Request) -> None:
        if request.sequence:
            self._send_release(request)
            self._leave_queue(request)
            self._withdrawn[request] = None

    def _leave_queue(self, request: _Request) -> None:
        self._stop_waiting(request)
        self._set_blocked(request, False)
        del self._by_sequence[request.sequence]
        request.sequence = 0

    def _stop_waiting(self, request: _Request) -> None:
        self._waiting[request.name] -= 1
        if not self._waiting[request.name]:
            del self._waiting[request.name]
        self._first.pop(request, None)
        self._stop_telling(request)

    def _grant(self, request: _Request) -> None:
        request.token = Stamp.from_key(self._first[request].token_key)
        self._stop_waiting(request)
        self._link.events.append(Granted(request.key, request.token))

    def _check_turn(self, turn: Turn) -> None:
        """If it is ours, act on what the state says of it."""
        session, sequence = turn.id
        if session != self._outbox.session or not (request := self._by_sequence.get(sequence)):
            return
        if request.token is not None:
            if turn.is_revoked and not request.is_revoked:
                self._link.events.append(Revoked(request.key, self._report_loss(request, REVOKED)))
                request.is_revoked = True
                self._revoked.append((self._link.real_now + self._lease_s, request))
        elif turn.is_done:
            self._leave_queue(request)
            del self._by_key[request.key]
            self._link.events.append(Done(request.key))
        elif turn.is_revoked:  # before the application had it, so it asks again
            self._withdraw(request)
        elif turn.is_held:
            self._first[request] = turn
            self._stop_telling(request)
            self._set_blocked(request, False)

    def _check_lock(self, name: str) -> None:
        """If we wait for this lock, end the lease of any member in our way that is silent."""
        if name not in self._waiting or not (queue := self._state.locks.get(name)):
            return
        if not queue.waiters:
            return
        leases, own_session = self._leases, self._outbox.session
        others = [session for session in queue.sessions_in_the_way() if session != own_session]
        overdue = list(filter(leases.is_overdue, others))
        if overdue and not self._outbox.is_failing():
            ahead = list(takewhile(lambda it: it.session != own_session, queue.waiters))
            # If our own request has not got through, the holder's renewals may not have either.
            if len(ahead) < len(queue.waiters):
                alive_ahead = sum(not leases.is_overdue(it.session) for it in ahead)
                for session in overdue:
                    leases.expire(session, alive_ahead)
        may_tell = name in self._to_tell and not any(map(leases.is_being_expired, others))
        if may_tell and not self._has_withdrawn_holder(queue):
            self._tell_blocked(name, others)

    def _has_withdrawn_holder(self, queue: LockQueue) -> bool:
        own = self._outbox.session
        return own in queue.sessions and any(
            it.session == own and it.sequence not in self._by_sequence for it in queue.holders
        )

    # Telling a request with a limit on its wait why it waits

    def _start_telling(self, request: _Request) -> None:
        if request.tell_if_blocked and request not in self._first:
            self._set_blocked(request, False)
            self._to_tell.setdefault(request.name, OrderedDict())[request] = None

    def _stop_telling(self, request: _Request) -> None:
        if requests := self._to_tell.get(request.name):
            requests.pop(request, None)
            if not requests:
                del self._to_tell[request.name]

    def _set_blocked(self, request: _Request, is_blocked: bool) -> None:
        if request.is_blocked != is_blocked:
            request.is_blocked = is_blocked
            self._link.events.append(Blocked(request.key, is_blocked))

    def _tell_blocked(self, name: str, sessions: list[int]) -> None:
        link, confirmed = self._link, self._outbox.confirmed
        if link.is_silent() or link.real_now < self._held_back_until(name):
            return
        doubts_s = [self._leases.left_s(it) for it in sessions if self._leases.is_in_doubt(it)]
        for request in list(takewhile(lambda it: it.sequence <= confirmed, self._to_tell[name])):
            if doubts_s:
                link.events.append(HeldBack(request.key, link.real_now + max(0, *doubts_s)))
            else:
                self._stop_telling(request)
                self._set_blocked(request, True)

    def _tell_held_back(self, request: _Request) -> None:
        until = self._held_back_until(request.name)
        if (left_s := until - self._link.real_now) <= 0:
            return
        self._link.events.append(HeldBack(request.key, until))
        if not self._is_wait_logged:
            self._is_wait_logged = True
            self._link.warn(
                f"takes no lock for {left_s:.1f} s more: stream {self._link.stream_name} is new or "
                "its server has restarted, so a lease that it has forgotten may still be running"
            )
