"""One run of a NATS member, from its join to its leave.

Its inputs are the application's calls, the server's replies, and a tick every `tick_s`. Each comes
with the time of a monotonic clock. After each, send `take_requests()` to the server and act on
`take_events()`. An input that raises has failed the member: send its last requests, and stop.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..._backend import Stamp, pack_batch
from ..._clocks.accepted import AcceptedClock, clock_for
from ..._common.checks import DEFAULT_MAX_JUMP
from ...errors import ClockJumpError, GroupError
from .events import Answered, Event, FencedOut, Joined, Left, Notice, Ordered
from .exchange.link import Call, Link, fail_member
from .exchange.outbox import Outbox
from .exchange.reader import Reader
from .exchange.server import Delivery, GetInfo, Info, Reply, Request, Stored
from .history.deliveries import Deliveries
from .history.opener import Opener, ServerFacts, other_stream
from .history.state_tracker import StateTracker
from .history.trim import Trim
from .session.leases import RENEWALS_PER_LEASE
from .session.locks import Locks
from .session.nodes import FreeNode, GivenNode, replaced
from .session.roll_call import RollCall
from .state import records, stream_ids
from .state.lock_queue import Turn
from .state.records import Batch, Kind, Record, Terms
from .state.stream_state import MAX_STARTS, StreamState

# How long leaving waits without progress when no message is at stake. A lease ends by itself.
LEAVE_PATIENCE_S = 2.0

Phase = Literal["opening", "catching up", "joining", "running", "leaving", "left"]


@dataclass(frozen=True)
class Settings:
    node: int | None  # None to take a free one
    stream_name: str
    label: str = ""
    after: int | None = 0  # None for the time of the join
    after_node: int | None = None  # whose event is at that time, if that is to be checked
    stream_id: str | None = None
    domain: str | None = None
    deliver: bool = True
    replicas: int | None = None
    lease_s: float = 10
    timeout_s: float = 60

    @property
    def tick_s(self) -> float:
        return min(0.1, self.lease_s / 16, self.timeout_s / 4)


class Member:
    # These are there once the stream is open.
    info: Info
    _tracker: StateTracker
    _locks: Locks

    def __init__(
        self,
        settings: Settings,
        server: ServerFacts,
        clock: AcceptedClock | None,
        session: int,
        now: float,
    ) -> None:
        """`session` is random, and above 0. A member that takes a free node has no clock yet."""
        self._settings, self.clock = settings, clock or clock_for(0, None)
        self._link = link = Link(settings.node or 0, settings.stream_name, settings.timeout_s, now)
        link.domain = settings.domain
        if settings.node is None:
            link.who = "a joining member"
        self._outbox = Outbox(link, session, min(0.5, settings.lease_s / RENEWALS_PER_LEASE))
        self.phase: Phase = "opening"
        self._joining: GivenNode | FreeNode | None = None
        self._deliveries: Deliveries | None = None
        self._roll_calls: list[RollCall] = []
        # The sequence of a record, and the key and answer to give once it has been read back.
        self._questions: deque[tuple[int, object, Callable[[], object]]] = deque()
        self._after = settings.after  # None until we have joined, if it is "now"
        self._after_node = settings.after_node
        self._hurried_patience_s: float | None = None
        self._leave_progress, self._leave_progress_at = 0, 0.0
        self._warned_of_jump = False
        self._server = server
        self._open()

    # Outputs

    def take_requests(self) -> list[tuple[int, Request]]:
        """Each with the id that its replies must be given with."""
        requests, self._link.outgoing = self._link.outgoing, []
        return requests

    def take_events(self) -> list[Event]:
        events, self._link.events = self._link.events, []
        return events

    def has_room(self) -> bool:
        """Whether the application may broadcast more."""
        return self._outbox.has_room()

    @property
    def state(self) -> StreamState:
        return self._tracker.state

    @property
    def node(self) -> int:
        return self._link.node

    @property
    def stream_id(self) -> str:
        return stream_ids.with_start(self._tracker.stream_id, self.state)

    @property
    def has_node(self) -> bool:
        """Whether to answer an AskNode. A free node is not ours until our claim is accepted."""
        outbox = self._outbox
        return bool(outbox.confirmed if self._settings.node is None else outbox.sequence)

    @property
    def lease_sure_until(self) -> float:
        """Until when no other member can be granted a lock that we hold."""
        return self._locks.lease_sure_until

    @property
    def troubles(self) -> int:
        """How many refusals, losses and reconnects there have been."""
        return self._link.troubles

    @property
    def is_stream_silent(self) -> bool:
        return self._link.is_silent()

    @property
    def unconfirmed_messages(self) -> int:
        return self._outbox.unconfirmed_messages

    @property
    def undelivered_messages(self) -> int:
        return self._deliveries.undelivered_messages if self._deliveries else 0

    def turns(self, name: str | None) -> list[Turn]:
        """The holders and waiters of one lock or of all, as far as we have read."""
        names = sorted(self.state.locks) if name is None else [name]
        return [turn for it in names for turn in self._locks.live_turns(it)]

    # Inputs from the application, once it has joined

    def broadcast(
        self, now: float, stamps: Sequence[Stamp], payloads: Sequence[bytes], is_awaited: bool
    ) -> None:
        self._link.advance(now)
        self._warn_of_jump(stamps[-1].time)
        fields = records.data_fields(stamps, payloads)
        self._outbox.add(Kind.DATA, *fields, stamps=stamps, needs_outcome=is_awaited)

    def broadcast_fenced(self, now: float, stamp: Stamp, payload: bytes, token: Stamp) -> None:
        self._link.advance(now)
        body = pack_batch([stamp], [payload])
        self._outbox.add(
            Kind.FENCED, stamp.time, token.key, body, stamps=[stamp], needs_outcome=True
        )

    def request_lock(
        self,
        now: float,
        key: object,
        name: str,
        tell_if_blocked: bool,
        limit: int = 1,
        once_key: str | None = None,
    ) -> None:
        """`key` names the request in events."""
        self._link.advance(now)
        terms = Terms(name, limit, records.once_hash(once_key), self._settings.label)
        self._locks.request(key, terms, tell_if_blocked)

    def release_lock(self, now: float, key: object, has_succeeded: bool = False) -> None:
        self._link.advance(now)
        self._locks.release(key, has_succeeded)

    def revoke(self, now: float, key: object, token: Stamp) -> None:
        """The answer is whether the token held a lock."""
        self._link.advance(now)
        own = self._outbox.session, self._outbox.add(Kind.REVOKE, 0, token.key)
        self._questions.append((own[1], key, lambda: self.state.revocations.get(token.key) == own))

    def catch_up(self, now: float, key: object) -> None:
        """The answer comes once the state has all that was stored before this call."""
        self._link.advance(now)
        self._questions.append((self._outbox.add(Kind.RENEW), key, lambda: None))

    def find_size(self, now: float, key: object) -> None:
        """The answer is the stream's size in bytes."""

        def on_info(info: Reply) -> None:
            assert isinstance(info, Info)
            self._link.events.append(Answered(key, info.size_bytes))

        self._link.advance(now)
        Call(self._link, GetInfo(), on_info)

    def read_more(self, now: float) -> None:
        """The application has taken every delivery, and wants more."""
        self._link.advance(now)
        if self._deliveries:
            self._deliveries.read_more(self._after or 0, self._after_node)

    def read_from(self, now: float, after: int) -> None:
        """The next deliveries are those after this time."""
        self._link.advance(now)
        self._after, self._after_node = after, None
        if self._deliveries:
            self._deliveries.restart()

    def find_members(self, now: float, key: object) -> None:
        """The answer is the label of each running member, by its node."""
        self._link.advance(now)
        self._roll_calls.append(RollCall(self._link, key, self._settings.label))

    def trim(self, now: float, key: object, before_time: int) -> None:
        self._link.advance(now)
        if self.state.time + DEFAULT_MAX_JUMP < before_time <= self.state.token_time:
            problem = "before is a token, which is later than every message: give a message's stamp"
            self._link.events.append(Answered(key, failure=GroupError(problem)))
        else:
            Trim(self._link, key, before_time)

    def leave(self, now: float, hurried_patience_s: float | None = None) -> None:
        """With a patience, give up on our last messages once that long passes without progress."""
        self._link.advance(now)
        self.phase, self._hurried_patience_s = "leaving", hurried_patience_s
        self._leave_progress_at = self._link.now
        self._locks.abandon()
        self._outbox.add(Kind.LEAVE)

    # Inputs from the connection

    def on_reply(self, now: float, request_id: int, reply: Reply) -> None:
        self._link.advance(now)
        self._link.on_reply(request_id, reply)
        self._move_on()

    def on_delivery(self, now: float, delivery: Delivery) -> None:
        self._link.advance(now)
        if self.phase != "opening":
            for reader in self._readers():
                reader.on_delivery(delivery)
            self._move_on()

    def on_connection_was_late(self) -> None:
        """No server took our first connection at once."""
        self._link.troubles += 1

    def on_reconnected(self, now: float) -> None:
        """Whatever was on its way, in either direction, may be lost."""
        self._link.advance(now)
        self._link.troubles += 1
        self._link.may_have_restarted = True
        for call in self._link.calls:
            call.send()
        if self.phase == "opening":
            return
        # Among several copies, the witness can take longer to answer than a lease allows.
        has_lease = self._outbox.session in self.state.leases
        self._outbox.on_reconnected(may_pause=self.info.replicas == 1 or not has_lease)
        for reader in self._readers():
            reader.try_again()

    def on_tick(self, now: float, is_transferring: bool = False) -> None:
        """`is_transferring`: since the last tick, part of a large message was sent or received."""
        link, deliveries = self._link, self._deliveries
        link.advance(now)
        if is_transferring:
            link.heard()
            self._leave_progress_at = link.now
        link.on_tick()
        if self.phase == "opening":
            self._opener.on_tick()
            return
        if is_transferring:
            self._locks.on_stream_working()
        for reader in self._readers():
            reader.on_tick()
        self._tracker.on_tick(may_skip=not (deliveries and deliveries.is_started))
        # If the pause is for the reader, that has its own time limit, and knows the cause.
        if not self._outbox.is_paused() or self._tracker.witness.is_asking:
            self._outbox.on_tick(self.state.position)
        for roll_call in self._roll_calls:
            roll_call.on_tick()
        if self._joining:
            self._joining.on_tick()
        elif self.phase in ("joining", "running"):
            self._locks.on_tick()
        self._move_on()

    def _readers(self) -> list[Reader]:
        past = self._deliveries and self._deliveries.reader
        return [*self._tracker.readers, past] if past else self._tracker.readers

    # Joining and leaving

    def _open(self) -> None:
        self.phase = "opening"
        replicas, may_create = self._settings.replicas, self._settings.stream_id is None
        self._opener = Opener(self._link, self._server, replicas, may_create, self._on_opened)

    def _on_state_in_doubt(self) -> None:
        """Until we have caught up, nothing rests on what we read: we have sent no record of our
        session, delivered nothing and left the clock alone. So we can begin again as a new member
        would. `after` and `stream_id` are then checked against what the stream has now."""
        if self.phase != "catching up":
            fail_member(self._link.changed(self.state.position))
        self._link.inform("cannot check the records that it has read, and begins its join again")
        self._tracker.stop_reading()
        self._open()

    def _on_opened(self, info: Info, state: StreamState, checkpoint: Stored | None) -> None:
        link, self.info, self.phase = self._link, info, "catching up"
        link.known_end = info.last_position
        self._tracker = StateTracker(
            link,
            self._outbox,
            info,
            state,
            checkpoint,
            on_applied=self._on_applied,
            on_skipped=self._on_skipped,
            on_idle=self._on_idle,
        )
        if info.replicas == 1:
            self._outbox.check_for_restart = self._tracker.check_for_restart
        self._locks = Locks(
            link,
            self._outbox,
            state,
            self._settings.lease_s,
            next_time=lambda: self.clock.send().time,
            is_settled=lambda: self._tracker.witness.is_settled,
        )
        if self._settings.deliver:
            self._deliveries = Deliveries(link, lambda: self.state)

    def _move_on(self) -> None:
        if self.phase == "opening":
            return
        self._tracker.check_witness()
        if self._tracker.is_in_doubt:
            self._on_state_in_doubt()
            return
        self._outbox.move_on()
        self._locks.move_on()
        while self._questions and self._questions[0][0] <= self._outbox.confirmed:
            _, key, answer = self._questions.popleft()
            self._link.events.append(Answered(key, answer()))
        end = min(self.info.last_position, self._link.known_end)  # the server may have lost records
        if self.phase == "catching up" and self.state.position >= end:
            self._on_caught_up()
        elif self.phase == "joining" and self._outbox.confirmed:
            self._joining = None
            if self._tracker.witness.is_settled and not self._locks.is_asking_holders:
                self._on_joined()
        elif self._joining:
            self._joining.check(self.state)
        elif self.phase == "leaving":
            self._check_leave()
        if self._roll_calls:
            for roll_call in self._roll_calls:
                roll_call.on_state(self.state)
            self._roll_calls = [call for call in self._roll_calls if not call.is_done]

    def _on_caught_up(self) -> None:
        link, state = self._link, self.state
        expected, found = self._settings.stream_id, self._tracker.stream_id
        if expected is not None and not stream_ids.match(expected, found):
            fail_member(other_stream(link.stream_name, f"has the id {found!r}"))
        self._follow_time()
        self._warn_of_jump(self.clock.time)
        self.phase = "joining"
        if self._settings.node is None:
            self._joining = FreeNode(link, self._outbox, state, self._settings.lease_s)
        else:
            self._joining = GivenNode(link, self._outbox, state)

    def _on_joined(self) -> None:
        link, time, stream_id = self._link, self.state.time, self._settings.stream_id
        if self._after is None:
            self._after = time
        elif self._after > time:
            fail_member(
                f"after is at time {self._after}, but stream {link.stream_name} only reaches "
                f"{time}. It is another stream, was replaced, or has lost writes. So your state "
                "has messages that the stream lacks: rebuild it."
            )
        elif stream_id and self._after:
            self._check_nothing_was_lost(stream_id, self._after)
        if self._settings.node is None:
            link.who, self.clock = f"node {link.node}", clock_for(link.node, None)
            self._follow_time()
        self.phase, link.has_joined = "running", True
        link.events.append(Joined())

    def _check_nothing_was_lost(self, stream_id: str, after: int) -> None:
        shared = stream_ids.last_shared_time(stream_id, self.state)
        server = f"the server of stream {self._link.stream_name}"
        if shared is None:
            fail_member(
                f"{server} has restarted {MAX_STARTS} times or more since stream_id was read, so "
                "it is no longer known whether it lost writes. Rebuild your state or, if you know "
                "that it lost none, resume once without stream_id."
            )
        if after > shared:
            fail_member(
                f"after is at time {after}, but {server} has restarted since stream_id was read, "
                f"with the messages up to time {shared}. It has lost writes, so your state has "
                "messages that the stream lacks: rebuild it. Or else stream_id is older than that "
                "stamp: read it anew for each that you store."
            )

    def _check_leave(self) -> None:
        link, outbox, patience_s = self._link, self._outbox, self._hurried_patience_s
        if self._leave_progress != (progress := outbox.stored + outbox.confirmed):
            self._leave_progress, self._leave_progress_at = progress, link.now
        if patience_s is None:
            is_done = outbox.confirmed == outbox.sequence and not outbox.awaits_checkpoint_ack(
                LEAVE_PATIENCE_S
            )
            if outbox.unconfirmed_messages:
                return
        else:
            is_done = outbox.stored == outbox.sequence
        if not is_done:
            if link.now - self._leave_progress_at < (patience_s or LEAVE_PATIENCE_S):
                return
            if outbox.stored < outbox.sequence:
                link.warn(
                    f"left without word from stream {link.stream_name} ({link.last_error}). "
                    f"{outbox.unconfirmed_messages} of its messages may be lost, and any locks of "
                    "its own come free when its lease ends."
                )
        self._on_left()

    def _on_left(self) -> None:
        for reader in self._readers():
            reader.close()
        self.phase = "left"
        self._link.events.append(Left())

    # Following the stream

    def _on_applied(self, delivery: Delivery, record: Record | None, time_before: int) -> None:
        self._locks.on_stream_working()
        if not record:
            self._locks.note_start()
            return
        time, batch = self.state.time, None
        if time > time_before:
            if self.phase != "catching up":
                self._follow_time()
            batch = Batch(record, time_before, time) if record.message_count else None
        is_own = record.session == self._outbox.session
        if is_own:
            self._confirm(batch)
        elif record.node == self._link.node:
            self._check_session()
        self._locks.on_record(record)
        if is_own and record.sequence == 1:
            self._locks.on_joined(delivery.server_ms)
        if self._deliveries and batch:
            after = time if self._after is None else max(time_before, self._after)
            self._deliveries.add(batch, min(record.message_count, time - after))

    def _on_skipped(self, time_before: int, own: dict[int, Batch]) -> None:
        state, outbox = self.state, self._outbox
        if self.phase != "catching up":
            self._follow_time()
        has_node = state.session_of(self.node) == outbox.session
        accepted = state.sessions[self.node].last_sequence if has_node else max(own, default=0)
        while outbox.confirmed < accepted:
            self._confirm(own.get(outbox.confirmed + 1))
        if self.phase == "leaving" and not has_node and not outbox.unconfirmed_messages:
            self._on_left()  # our node was free for the next member
            return
        self._check_session()
        self._locks.use_state(state)
        if self._deliveries and state.time != time_before:
            self._deliveries.on_skipped()

    def _on_idle(self) -> None:
        # A consumer goes on with its heartbeats while the stream has no leader.
        if not self._outbox.is_late():
            self._locks.on_stream_working()
        else:
            self._link.troubles += 1

    def _confirm(self, batch: Batch | None) -> None:
        record = self._outbox.confirm(self.state.position)
        self._locks.on_confirmed(record)
        if record.needs_outcome:
            outcome = Ordered(record.stamps, batch.before) if batch else FencedOut(record.stamps[0])
            self._link.events.append(outcome)

    def _check_session(self) -> None:
        if self._outbox.confirmed and self.state.session_of(self.node) != self._outbox.session:
            fail_member(replaced(self.node))

    def _follow_time(self) -> None:
        try:
            self.clock.merge(self.state.time)
        except ClockJumpError as error:
            jump = self.state.largest_jump
            cause = "A member's clock was far ahead"
            if jump and jump.after - jump.before > self.state.time // 2:
                cause = f"The clock of node {jump.node} moved it from {jump.before} to {jump.after}"
            fail_member(
                f"node {self.node} failed to follow the group's time. {cause}, and it "
                "cannot go back. Give every member a clock with a higher max_jump or "
                "max_jump=None, or correct that clock and start a group with a new name. "
                f"({error})"
            )

    def _warn_of_jump(self, time: int) -> None:
        if time - self.state.time > DEFAULT_MAX_JUMP and not self._warned_of_jump:
            self._warned_of_jump = True
            text = (
                f"the clock of node {self.node} is at {time}, and the group at only "
                f"{self.state.time}. Once this member sends, no member whose clock has "
                f"the default max_jump={DEFAULT_MAX_JUMP} can be in this group again. Was the "
                "clock started from a wall-clock timestamp?"
            )
            self._link.events.append(Notice("misuse", text))
