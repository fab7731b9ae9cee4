"""The group's state: sessions, locks and time. It is computed from the stream's records alone, so
every member that has read the same records has the same state.

A session is one run of a member, from its join on. It has a random id, and numbers its records.

- A node has one session at a time. A join is accepted only if it names the node's current session
  (or 0 if there is none), which it then replaces.
- Any other record is accepted only if it is the next in sequence of its node's current session. So
  duplicates, records that follow a lost one, and records of a replaced member are ignored, and a
  sender can safely send anything again.
- A message gets the larger of its sender's time and the previous time + 1.
- A lock request gets a token that is above the previous one, and no lower than the server's wall
  time. One that an earlier release wrote before the first start got its time as a message does.
- A lock belongs to its oldest requests, as many as their limits allow. A request whose key is done
  leaves the queue instead. A revoked holder keeps its place, but its token counts for nothing.
- Every accepted record renews its session's lease. An EXPIRE record ends a lease only if that
  session has written nothing since the position that it names.
- Every member reads every record, so few may renew at a time. A lease rests while its requests are
  far back in their queues, and a claimed node is renewed only when a later claim calls on it.
- A fenced message counts only if its token holds a lock.
- A claim is a join that takes a free node: one that never had a session, or whose session came from
  a claim too and has written nothing since the position that this claim names.
"""

from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import islice
from typing import NamedTuple
from zlib import crc32

from ...._common.checks import MAX_NODE, MAX_TIME
from ....errors import DecodeError
from ..._tokens import token_floor
from . import records
from .lock_queue import LockQueue, RequestId, Turn
from .records import Kind, Record

CHECKPOINT_EVERY_BYTES = 2**22
# A smaller record counts as this size, so that a checkpoint is also due after 256 records.
MIN_RECORD_BYTES = CHECKPOINT_EVERY_BYTES // 256
CLEAN_EVERY_BYTES = 2**19  # of the records that hold no messages
STORED_OVERHEAD_BYTES = 64  # about what the server adds to each
MAX_STARTS = 32
# Each lock's longest lease is kept, for 30 days after its last use. There may be any number of
# locks, so they share a few slots by the hashes of their names.
LEASE_SLOTS, LEASE_KEPT_MS = 64, 30 * 86_400_000
# A start moves tokens this far ahead of the server's clock, and no grant comes sooner. So they rise
# even if a burst of 10,000 requests ran ahead of that clock and was then lost.
START_MARGIN_MS = 1000
AWAKE_PLACES = 3  # in each queue, behind its holders
# Waiters often die with their holder. Waking this many at an expiry finds the dead ones together.
PLACES_WOKEN_BY_EXPIRY = 64
NODES_CALLED_BY_CLAIM = 2  # more than one, so that dead nodes are found faster than they are made
DONE_KEYS_KEPT = 100  # for each name
REVOCATIONS_KEPT = 100


class Session(NamedTuple):
    id: int
    last_sequence: int


@dataclass
class Lease:
    """A session has a lease while it holds or waits for any lock."""

    duration_ms: int
    last_position: int  # of the session's latest record in the stream
    server_ms: int = 0  # the server's clock at that record or later, or 0 if it is not known
    lock_names: dict[int, str] = field(default_factory=dict)  # by the sequence of each request
    is_resting: bool = False  # it need not be renewed
    label: str = ""  # of its member


@dataclass
class NodeLease:
    """Of a node that was claimed. Anybody may take it once a call has long gone unanswered."""

    duration_ms: int  # 0 once its member has left
    last_position: int
    server_ms: int
    called_ms: int = 0  # the server's clock when it was called on to renew, or 0


class Jump(NamedTuple):
    """A record of this node took the time from `before` to `after`."""

    node: int
    before: int
    after: int


class Start(NamedTuple):
    witness_ms: int
    position: int
    time: int
    server_ms: int  # rises from each to the next, even if the server's clock does not
    same_time_since_ms: int = 0  # the `server_ms` of the last start that had an earlier time


def _lease_slot(name: str) -> int:
    return crc32(name.encode()) % LEASE_SLOTS


@dataclass
class StreamState:
    position: int = 0  # of the last record applied
    time: int = 0
    token_time: int = 0
    starts: list[Start] = field(default_factory=list)  # the latest, oldest first
    sessions: dict[int, Session] = field(default_factory=dict)  # by node
    leases: dict[int, Lease] = field(default_factory=dict)  # by session id
    locks: dict[str, LockQueue] = field(default_factory=dict)  # by name
    turns: dict[int, Turn] = field(default_factory=dict)  # all in those, by the token's key
    done_keys: dict[str, list[int]] = field(default_factory=dict)  # hashes by name, oldest first
    # The record that revoked each of the latest tokens, for members that skip past it.
    revocations: dict[int, RequestId] = field(default_factory=dict)
    node_leases: dict[int, NodeLease] = field(default_factory=dict)  # by node
    # By node, the sequence that its session had reached when its lease was last ended.
    expiries: dict[int, int] = field(default_factory=dict)
    # By slot: the longest lease in ms, and the server's clock at its last use.
    longest_leases: dict[int, tuple[int, int]] = field(default_factory=dict)
    leases_before_start: dict[int, int] = field(default_factory=dict)  # likewise, in ms

    # The positions of the messages that no index lists yet, and the time before the first.
    unindexed: list[int] = field(default_factory=list)
    indexed_time: int = 0
    index_position: int = 0  # of the last index, or checkpoint of an earlier release
    reset_position: int = 0  # where the group last began anew
    was_empty_at_restart: bool = False  # that was why, as a power cut can leave it
    checkpointed_position: int = 0  # the latest that a stored checkpoint describes
    bytes_since_checkpoint: int = 0  # since one was last due, whether or not it was written
    bytes_since_cleaning: int = 0
    cleanings: int = 0  # that have been due
    # The latest of those may drop records up to the first position, and the next up to the second.
    cleanable: tuple[int, int] = (0, 0)

    # No rule depends on the rest, and a checkpoint may lack them.
    stream_id: str | None = None
    largest_jump: Jump | None = None
    has_undated_leases: bool = False
    latest_ms: int = 0  # the highest that the server's clock has been at any record
    server_ms: int = field(default=0, compare=False)  # the server's clock at the last record
    record_crc: int = field(default=0, compare=False)  # of that record, only in a checkpoint
    # The locks whose requests the last record changed, and the sessions whose rest it ended.
    changed_locks: list[str] = field(default_factory=list, compare=False)
    woken: list[int] = field(default_factory=list, compare=False)
    # The requests that it made holders, revoked, or found done.
    changed_turns: list[Turn] = field(default_factory=list, compare=False)

    def session_of(self, node: int) -> int:
        """The id of the node's current session, or 0 if it has never joined."""
        return self.sessions[node].id if node in self.sessions else 0

    def is_held_by(self, token_key: int) -> bool:
        turn = self.turns.get(token_key)
        return turn is not None and turn.is_held and not turn.is_revoked

    def forgotten_lease_ms(self, name: str) -> int:
        """The longest that a holder of this lock is known to have had, before the latest start."""
        return self.leases_before_start.get(_lease_slot(name), 0)

    def can_claim(self, node: int, replaced_session: int, last_position: int) -> bool:
        if node not in self.sessions:
            return not replaced_session
        lease = self.node_leases.get(node)
        is_unchanged = lease is not None and lease.last_position == last_position
        return is_unchanged and self.session_of(node) == replaced_session

    def apply(self, data: bytes, server_ms: int = 0) -> Record | None:
        """Apply the stream's next message. Returns it if it is a session's record, and counts.

        If `bytes_since_checkpoint` is then 0, the record's sender should write a checkpoint.
        """
        record = records.unpack(data)
        time = self._time_after(record) if record else self.time
        is_request = record is not None and record.kind in records.REQUESTS
        token_time = self._next_token_time(record, server_ms) if record and is_request else 0
        if max(time, token_time) > MAX_TIME:
            raise DecodeError("its time is out of range")
        self._count(data, record, server_ms)
        if record is None:
            return None
        if record.kind in records.SESSIONLESS:
            self._apply_sessionless(record)
            return None
        if not self._accept(record):
            return None
        if self.bytes_since_checkpoint >= CHECKPOINT_EVERY_BYTES:
            self._on_checkpoint_due()
        if time > self.time:
            self._advance_time(record.node, time)
        self._update_node_lease(record)
        if is_request:
            self._add_request(record, token_time)
        if lease := self.leases.get(record.session):
            lease.last_position, lease.server_ms = self.position, server_ms
            if record.kind == Kind.RENEW or (is_request and len(lease.lock_names) == 1):
                lease.is_resting = not self._is_near_a_front(record.session)
        if record.kind == Kind.RELEASE:
            if lease and lease.lock_names.get(record.request_sequence) == record.lock_name:
                self._release(record)
        elif record.kind == Kind.REVOKE:
            self._revoke(record)
        elif record.kind == Kind.LEAVE:
            self._end_lease(record.session, AWAKE_PLACES)
        elif record.kind == Kind.EXPIRE:
            expired = self.leases.get(record.expired_session)
            if expired and expired.last_position == record.last_position:
                self._expire(record.expired_session)
        return record

    def _time_after(self, record: Record) -> int:
        if record.kind == Kind.DATA:
            time = records.final_time(self.time, record.sender_time, record.message_count - 1)
            return time if record.message_count else self.time
        is_let_through = record.kind == Kind.FENCED and self.is_held_by(record.token_key)
        if is_let_through or self._is_from_earlier_release(record):
            return records.final_time(self.time, record.sender_time)
        return self.time

    def _is_from_earlier_release(self, record: Record) -> bool:
        return record.kind == Kind.REQUEST and not self.starts

    def _next_token_time(self, record: Record, server_ms: int) -> int:
        time = records.final_time(self.time, record.sender_time)
        if self._is_from_earlier_release(record):
            return time
        return max(time, self.token_time + 1, token_floor(server_ms * 10**6))

    def _count(self, data: bytes, record: Record | None, server_ms: int) -> None:
        """What every message changes, even one that is ignored."""
        self.position, self.server_ms = self.position + 1, server_ms
        self.latest_ms = max(self.latest_ms, server_ms)
        self.bytes_since_checkpoint += max(len(data), MIN_RECORD_BYTES)
        if record and not record.message_count:
            self.bytes_since_cleaning += len(data) + STORED_OVERHEAD_BYTES
        self.changed_locks.clear()
        self.woken.clear()
        self.changed_turns.clear()
        if self.has_undated_leases:
            self.has_undated_leases = False
            for lease in self.leases.values():
                lease.server_ms = lease.server_ms or server_ms

    def _apply_sessionless(self, record: Record) -> None:
        described = record.described_position
        # It may have been on its way while the records that it describes were lost.
        is_ours = self.reset_position <= described < self.position and self._has_records_of(record)
        if record.kind == Kind.START:
            self._start(record.witness_ms)
        elif record.kind == Kind.CHECKPOINT and not described:  # of an earlier release
            self.index_position = self.position
        elif record.kind == Kind.CHECKPOINT and is_ours:
            self.checkpointed_position = max(self.checkpointed_position, described)
        elif record.kind == Kind.INDEX and is_ours:
            self.index_position = self.position
            self.unindexed = [position for position in self.unindexed if position > described]
            self.indexed_time = max(self.indexed_time, record.described_time)

    def _has_records_of(self, writer: Record) -> bool:
        session, last_sequence = self.sessions.get(writer.node, (0, 0))
        return not writer.sequence or (
            session == writer.session and last_sequence >= writer.sequence
        )

    def _start(self, witness_ms: int) -> None:
        if not witness_ms or any(start.witness_ms == witness_ms for start in self.starts):
            return
        self.add_start(witness_ms, self.position)
        floor = token_floor((self.server_ms + START_MARGIN_MS) * 10**6)
        self.token_time = max(self.token_time, floor)
        self.leases_before_start = {
            slot: lease_ms
            for slot, (lease_ms, used_ms) in self.longest_leases.items()
            if self.server_ms < used_ms + LEASE_KEPT_MS
        }

    def add_start(self, witness_ms: int, position: int) -> None:
        if self.starts:
            last = self.starts[-1]
            server_ms = max(self.server_ms, last.server_ms + 1)
            since_ms = last.same_time_since_ms if last.time == self.time else last.server_ms
        else:
            self.indexed_time, server_ms, since_ms = self.time, self.server_ms, 0
        start = Start(witness_ms, position, self.time, server_ms, since_ms)
        self.starts = [*self.starts, start][-MAX_STARTS:]

    def _on_checkpoint_due(self) -> None:
        self.bytes_since_checkpoint = 0
        if self.bytes_since_cleaning >= CLEAN_EVERY_BYTES:
            self.bytes_since_cleaning, self.cleanings = 0, self.cleanings + 1
            self.cleanable = self.cleanable[1], self.checkpointed_position

    def _advance_time(self, node: int, time: int) -> None:
        jump = self.largest_jump
        if time - self.time > (jump.after - jump.before if jump else 0):
            self.largest_jump = Jump(node, self.time, time)
        self.time = time
        if self.starts:
            self.unindexed.append(self.position)

    def _accept(self, record: Record) -> bool:
        if record.kind == Kind.JOIN:
            accepted = self.session_of(record.node) == record.replaced_session
        elif record.kind == Kind.CLAIM:
            accepted = self.can_claim(record.node, record.replaced_session, record.last_position)
        else:
            accepted = self.sessions.get(record.node) == (record.session, record.sequence - 1)
        if accepted:
            self.sessions[record.node] = Session(record.session, record.sequence)
        return accepted

    def _update_node_lease(self, record: Record) -> None:
        if record.kind == Kind.CLAIM:
            self.node_leases[record.node] = NodeLease(max(1, record.lease_ms), 0, self.server_ms)
            self.expiries.pop(record.node, None)
            self._call_on_silent_nodes()
        elif record.kind == Kind.JOIN:
            self.node_leases.pop(record.node, None)
            self.expiries.pop(record.node, None)
        if lease := self.node_leases.get(record.node):
            lease.last_position, lease.server_ms, lease.called_ms = self.position, self.server_ms, 0
            if record.kind == Kind.LEAVE:
                lease.duration_ms = 0

    def _call_on_silent_nodes(self) -> None:
        silent = [
            lease
            for lease in self.node_leases.values()
            if not lease.called_ms and 0 < lease.duration_ms <= self.server_ms - lease.server_ms
        ]
        for lease in nsmallest(NODES_CALLED_BY_CLAIM, silent, key=lambda it: it.last_position):
            lease.called_ms = self.server_ms

    def _is_near_a_front(self, session: int) -> bool:
        queues = (self.locks[name] for name in self.leases[session].lock_names.values())
        return any(
            session in queue.sessions
            or any(request.session == session for request in islice(queue.waiters, AWAKE_PLACES))
            for queue in queues
        )

    def _wake(self, session: int) -> None:
        if (lease := self.leases[session]).is_resting:
            lease.is_resting = False
            self.woken.append(session)

    def _add_request(self, record: Record, token_time: int) -> None:
        name, limit, once_hash, label = record.terms
        self.token_time, token_key = token_time, token_time << 16 | record.node
        request = RequestId(record.session, record.sequence)
        turn = Turn(request, name, token_key, limit, once_hash, self.server_ms)
        if self._mark_if_done(turn):
            return
        if name not in self.locks:
            self.locks[name] = LockQueue()
        self.locks[name].waiters[request] = self.turns[token_key] = turn
        lease = self.leases.setdefault(record.session, Lease(0, 0))
        lease.duration_ms, lease.lock_names[record.sequence] = record.lease_ms, name
        lease.is_resting, lease.label = False, label
        lease_ms, used_ms = self.longest_leases.get(slot := _lease_slot(name), (0, 0))
        if record.lease_ms >= lease_ms or self.server_ms >= used_ms + LEASE_KEPT_MS:
            self.longest_leases[slot] = record.lease_ms, self.server_ms
        self._move_up(name, 0)

    def _mark_if_done(self, turn: Turn) -> bool:
        if turn.once_hash in self.done_keys.get(turn.name, ()):
            turn.is_done = True
            self.changed_turns.append(turn)
        return turn.is_done

    def _move_up(self, name: str, places_to_wake: int) -> None:
        """Call this after each change to a queue."""
        queue = self.locks[name]
        while turn := queue.next_holder():
            if self._mark_if_done(turn):
                self._remove_request(turn.id)
            else:
                queue.admit(turn)
                turn.since_ms = self.server_ms
                self.changed_turns.append(turn)
                self._wake(turn.id.session)
        for request in islice(queue.waiters, places_to_wake):
            self._wake(request.session)
        if not queue:
            del self.locks[name]
        self.changed_locks.append(name)

    def _remove_request(self, request: RequestId) -> Turn:
        lock_names = self.leases[request.session].lock_names
        turn = self.locks[lock_names.pop(request.sequence)].remove(request)
        self.turns.pop(turn.token_key, None)
        if not lock_names:
            del self.leases[request.session]
        return turn

    def _release(self, record: Record) -> None:
        turn = self._remove_request(RequestId(record.session, record.request_sequence))
        if record.has_succeeded and turn.once_hash and turn.is_held and not turn.is_revoked:
            keys = self.done_keys.setdefault(turn.name, [])
            keys.append(turn.once_hash)
            del keys[:-DONE_KEYS_KEPT]
        self._move_up(turn.name, AWAKE_PLACES)

    def _revoke(self, record: Record) -> None:
        if self.is_held_by(record.token_key):
            turn = self.turns[record.token_key]
            turn.is_revoked = True
            self.changed_turns.append(turn)
            self.revocations[turn.token_key] = RequestId(record.session, record.sequence)
            if len(self.revocations) > REVOCATIONS_KEPT:
                del self.revocations[next(iter(self.revocations))]

    def _expire(self, session: int) -> None:
        node = self._end_lease(session, PLACES_WOKEN_BY_EXPIRY)[0].token_key & MAX_NODE
        if self.session_of(node) == session:
            self.expiries[node] = self.sessions[node].last_sequence

    def _end_lease(self, session: int, places_to_wake: int) -> list[Turn]:
        sequences = list(self.leases[session].lock_names) if session in self.leases else []
        turns = [self._remove_request(RequestId(session, sequence)) for sequence in sequences]
        for name in dict.fromkeys(turn.name for turn in turns):
            self._move_up(name, places_to_wake)
        return turns
