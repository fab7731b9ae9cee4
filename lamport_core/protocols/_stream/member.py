"""One run of a NATS member, from its join to its leave.

Its inputs are the application's calls, the server's replies, and a tick every `tick_s`. Each comes
with the time of a monotonic clock. After each, send `take_requests()` to the server and act on
`take_events()`. An input that raises has failed the member: send its last requests, and stop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..._backend import Stamp
from ..._clocks.accepted import Clock
from ...errors import ClockJumpError
from . import records
from .deliveries import Deliveries
from .events import Event, Joined, Left, Notice, Ordered
from .link import Link, Wait, fail_member
from .locks import RENEWALS_PER_LEASE, Locks
from .opening import Opening, other_stream
from .outbox import Outbox
from .records import Kind, Record
from .server import AnswerForNode, AskNode, Delivery, Info, NodeRuns, Reply, Request
from .state import StreamState
from .state_tracker import StateTracker

DEFAULT_MAX_JUMP = 2**40  # of a LamportClock or FileClock
ASK_NODE_S = 2.0
# How long leaving waits without progress when no message is at stake. A lease ends by itself.
LEAVE_PATIENCE_S = 2.0

Phase = Literal["opening", "catching up", "asking", "joining", "running", "leaving", "left"]


@dataclass(frozen=True)
class Settings:
    node: int
    stream_name: str
    after: int | None = 0  # None for the time of the join
    stream_id: str | None = None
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

    def __init__(self, settings: Settings, clock: Clock, session: int, now: float) -> None:
        """`session` is random, and above 0."""
        self._settings, self._clock = settings, clock
        self._link = link = Link(settings.node, settings.stream_name, settings.timeout_s, now)
        self._outbox = Outbox(link, session, min(0.5, settings.lease_s / RENEWALS_PER_LEASE))
        self.phase: Phase = "opening"
        self._deliveries: Deliveries | None = None
        self._after = settings.after or 0
        self._previous_session: int | None = None  # the node's session before this one
        self._asked_at, self._ask_wait = 0.0, Wait(link, ASK_NODE_S)
        self._hurried_patience_s: float | None = None
        self._leave_progress, self._leave_progress_at = 0, 0.0
        self._warned_of_jump = False
        may_create = settings.stream_id is None
        self._opening = Opening(link, settings.replicas, may_create, self._on_opened)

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

    # Inputs from the application, once it has joined

    def broadcast(
        self, now: float, stamps: Sequence[Stamp], payloads: Sequence[bytes], is_awaited: bool
    ) -> None:
        self._link.advance(now)
        self._warn_of_jump(stamps[-1].time)
        fields = records.data_fields(stamps, payloads)
        self._outbox.add(Kind.DATA, *fields, stamps=stamps, needs_outcome=is_awaited)

    def request_lock(self, now: float, key: object, name: str) -> None:
        """`key` names the request in events."""
        self._link.advance(now)
        self._warn_of_jump(self._clock.time)
        self._locks.request(key, name)

    def release_lock(self, now: float, key: object) -> None:
        self._link.advance(now)
        self._locks.release(key)

    def read_more(self, now: float) -> None:
        """The application has taken every delivery, and wants more."""
        self._link.advance(now)
        if self._deliveries:
            self._deliveries.read_more(self._after)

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
            self._tracker.reader.on_delivery(delivery)
            if self._deliveries and self._deliveries.reader:
                self._deliveries.reader.on_delivery(delivery)
            self._move_on()

    def on_announcement(self, now: float, data: bytes) -> None:
        self._link.advance(now)
        if self.phase != "opening":
            self._tracker.comparer.on_announcement(data, self.state)

    def on_reconnected(self, now: float) -> None:
        """Whatever was on its way, in either direction, may be lost."""
        self._link.advance(now)
        for call in self._link.calls:
            call.send()
        if self.phase == "opening":
            return
        self._outbox.resend()
        self._tracker.reader.replace_consumer()
        if self._deliveries and self._deliveries.reader:
            self._deliveries.reader.replace_consumer()

    def on_tick(self, now: float, is_transferring: bool = False) -> None:
        """`is_transferring`: since the last tick, part of a large message was sent or received."""
        link, deliveries = self._link, self._deliveries
        link.advance(now)
        if is_transferring:
            link.heard()
            self._leave_progress_at = link.now
        link.on_tick()
        if self.phase == "opening":
            self._opening.on_tick()
            return
        if is_transferring:
            self._locks.on_stream_working()
        self._tracker.on_tick(may_skip=not (deliveries and deliveries.is_started))
        self._outbox.on_tick(self.state.position)
        if deliveries and deliveries.reader:
            deliveries.reader.on_tick()
        if self.phase == "asking" and self._ask_wait.is_over():  # it is frozen or cut off
            self._on_node_reply(None)
        elif self.phase == "asking" and link.now >= self._asked_at + ASK_NODE_S / 4:
            self._ask_node()
        elif self.phase == "running":
            self._locks.on_tick()
        self._move_on()

    # Joining and leaving

    def _on_opened(self, info: Info, state: StreamState) -> None:
        link, self.info, self.phase = self._link, info, "catching up"
        self._locks = Locks(link, self._outbox, state, self._clock, self._settings.lease_s)
        self._tracker = StateTracker(
            link,
            self._outbox,
            info,
            state,
            on_applied=self._on_applied,
            on_skipped=self._on_skipped,
            on_idle=self._on_idle,
        )
        if self._settings.deliver:
            self._deliveries = Deliveries(link, state.position, self._tracker.comparer.checksums)

    def _move_on(self) -> None:
        if self.phase == "catching up" and self.state.position >= self.info.last_position:
            self._on_caught_up()
        elif self.phase == "joining" and self._outbox.confirmed:
            self._on_joined()
        elif self.phase == "leaving":
            self._check_leave()

    def _on_caught_up(self) -> None:
        state, node = self.state, self._settings.node
        if self._settings.stream_id not in (None, state.stream_id):
            problem = f"has the id {state.stream_id!r}" if state.stream_id else "is empty"
            fail_member(other_stream(self._link.stream_name, problem))
        self._follow_time()
        self._warn_of_jump(self._clock.time)
        self._previous_session = state.session_of(node)
        if self._previous_session:
            self.phase = "asking"
            self._ask_node()
            self._ask_wait.restart()
        else:
            self._send_join()

    def _ask_node(self) -> None:
        self._asked_at = self._link.now
        self._link.send(AskNode(self._settings.node), self._on_node_reply)

    def _on_node_reply(self, reply: Reply | None) -> None:
        if self.phase != "asking":
            return
        if isinstance(reply, NodeRuns):
            fail_member(f"two members use node {self._settings.node}: another one is running")
        if reply is None:
            self._link.warn("replaces a member with the same node, which does not answer")
        self._send_join()

    def _send_join(self) -> None:
        self.phase = "joining"
        self._link.send(AnswerForNode(self._settings.node))
        self._outbox.add(Kind.JOIN, self._previous_session or 0)

    def _on_joined(self) -> None:
        time = self.state.time
        if self._after > time:
            fail_member(
                f"after is at time {self._after}, but stream {self._link.stream_name} only reaches "
                f"{time}. It is another stream, or was replaced."
            )
        if self._settings.after is None:
            self._after = time
        self.phase = "running"
        self._link.events.append(Joined())

    def _check_leave(self) -> None:
        link, outbox, patience_s = self._link, self._outbox, self._hurried_patience_s
        if self._leave_progress != (progress := outbox.stored + outbox.confirmed):
            self._leave_progress, self._leave_progress_at = progress, link.now
        if patience_s is None:
            is_done = outbox.confirmed == outbox.sequence and not outbox.awaits_checkpoint_ack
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
        self.phase = "left"
        link.events.append(Left())

    # Following the stream

    def _on_applied(self, delivery: Delivery, record: Record | None, time_before: int) -> None:
        self._locks.on_stream_working()
        if record:
            if self.phase != "catching up":
                self._follow_time()
            if record.session == self._outbox.session:
                self._confirm(time_before)
            elif record.kind == Kind.JOIN:
                self._check_session()
            self._locks.on_record(record)
            if record.session == self._outbox.session and record.kind == Kind.JOIN:
                self._locks.on_joined(delivery.server_ms)
        if self._deliveries:
            self._deliveries.cache(delivery.data)

    def _on_skipped(self) -> None:
        state, outbox = self.state, self._outbox
        self._follow_time()
        self._check_session()
        if state.session_of(self._settings.node) == outbox.session:
            while outbox.confirmed < state.sessions[self._settings.node].last_sequence:
                self._confirm(None)
        self._locks.use_state(state)
        if self._deliveries:
            self._deliveries.skip_to(state.position)

    def _on_idle(self) -> None:
        # A consumer goes on with its heartbeats while the stream has no leader.
        if not self._outbox.is_late():
            self._locks.on_stream_working()

    def _confirm(self, time_before: int | None) -> None:
        record = self._outbox.confirm(self.state.position)
        self._locks.on_confirmed(record)
        if record.stamps and time_before is not None:
            self._link.events.append(Ordered(record.stamps, time_before))

    def _check_session(self) -> None:
        node, previous = self._settings.node, self._previous_session
        if previous is not None and self.state.session_of(node) not in (
            previous,
            self._outbox.session,
        ):
            fail_member(f"two members use node {node}: another one has taken its place")

    def _follow_time(self) -> None:
        try:
            self._clock.merge(self.state.time)
        except ClockJumpError as error:
            jump = self.state.largest_jump
            cause = "A member's clock was far ahead"
            if jump and jump.after - jump.before > self.state.time // 2:
                cause = f"The clock of node {jump.node} moved it from {jump.before} to {jump.after}"
            fail_member(
                f"node {self._settings.node} failed to follow the group's time. {cause}, and it "
                "cannot go back. Give every member a clock with a higher max_jump or "
                "max_jump=None, or correct that clock and start a group with a new name. "
                f"({error})"
            )

    def _warn_of_jump(self, time: int) -> None:
        if time - self.state.time > DEFAULT_MAX_JUMP and not self._warned_of_jump:
            self._warned_of_jump = True
            text = (
                f"the clock of node {self._settings.node} is at {time}, and the group at only "
                f"{self.state.time}. Once this member sends or locks, no member whose clock has "
                f"the default max_jump={DEFAULT_MAX_JUMP} can be in this group again. Was the "
                "clock started from a wall-clock timestamp?"
            )
            self._link.events.append(Notice("misuse", text))
