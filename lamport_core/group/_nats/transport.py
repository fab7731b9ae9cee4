"""Runs a Member over a real connection and a real clock. It decides nothing itself."""

import asyncio
import logging
import os
import warnings
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from ..._backend import Stamp
from ...errors import GroupError
from ...protocols._stream import events
from ...protocols._stream.exchange import server
from ...protocols._stream.history.opener import ServerFacts
from ...protocols._stream.member import Member, Settings
from ...protocols._stream.state import records
from ...protocols._stream.state.lock_queue import Turn
from .._engine import Engine
from .._locks.interface import LockEntry, LockRequest, lease_clock
from .._membership import log, wait_for_next
from .._transport import HURRIED_PATIENCE_S, TransportStatus
from . import jetstream
from .connection import NETWORK_ERRORS, Connection, stop
from .jetstream import JetStream
from .snapshots import SnapshotBucket

SENDS_PER_TURN = 512  # before other tasks get to run
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO}


class NatsTransport:
    """The group's Transport, LockService, LockTable and History."""

    max_payload: int
    batch_bytes: int
    _member: Member  # from when the connection is up

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        api: JetStream,
        servers: Sequence[str],
        options: Mapping[str, Any],
    ) -> None:
        self._engine, self._settings, self._api = engine, settings, api
        self._servers, self._options = servers, options
        self._inbox = self._node_inbox = ""
        self._node_subscription: Subscription | None = None
        self.is_read_from_start = settings.after == 0
        self.lease_s, self._lease_sure_until = settings.lease_s, 0.0
        self._bucket: SnapshotBucket | None = None
        self._is_running = self._has_joined = False
        self._task: asyncio.Task[None] | None = None
        self._unsent: deque[tuple[int, server.Request]] = deque()
        self._has_unsent = asyncio.Event()
        self._join_warnings: list[str] = []
        self._known_reconnects = 0  # that the member was told of
        self._purge_ids: deque[int] = deque(maxlen=64)

    # Joining and leaving

    async def join(self) -> None:
        engine = self._engine
        # Not before now, since forks of a group that was not yet entered must not share these.
        self._session = int.from_bytes(os.urandom(8)) >> 11 or 1  # 53 bits: exact as a JSON number
        self._connection = Connection(
            lambda: engine.who,
            on_reconnected=self._on_reconnected,
            on_denied=self._on_denied,
            on_closed=engine.fail,
        )
        self.client = client = self._connection.client
        await self._connection.open(self._servers, self._options, engine.timeout_s)
        self._inbox = client.new_inbox()
        self._node_inbox = f"{self._api.answers}{self._session:x}"
        await self._subscribe(f"{self._inbox}.*", self._on_message)
        await self._subscribe(f"{self._node_inbox}.*", self._on_message)
        clock = None if self._settings.node is None else engine.clock
        facts = self._server_facts()
        self._member = Member(self._settings, facts, clock, self._session, lease_clock())
        if self._connection.was_late:
            self._member.on_connection_was_late()
        self._is_running = engine.failure is None
        self._task = asyncio.create_task(self._run())
        self._take_outputs()
        await self._wait_for_phase("running")
        if engine.failure is None:
            self._on_joined()

    def _server_facts(self) -> ServerFacts:
        """nats-py gives only the version. A lone leaf node names a cluster after itself."""
        version, info = self.client.connected_server_version, self.client._server_info  # noqa: SLF001
        is_linked = bool(info.get("domain")) or info.get("cluster") == info["server_name"]
        return ServerFacts(
            (version.major, version.minor, version.patch), is_linked and bool(info.get("jetstream"))
        )

    def _on_joined(self) -> None:
        info = self._member.info
        self._engine.take_node(self._member.clock)
        self._has_joined = True
        self.max_payload = info.max_message_bytes - records.MAX_OVERHEAD_BYTES
        self.batch_bytes = min(2**18, self.max_payload)
        for text in self._join_warnings:
            warnings.warn(text, RuntimeWarning, stacklevel=5)  # the user's `async with`

    async def leave(self, *, hurried: bool) -> None:
        self.flush()
        self._input(self._member.leave, HURRIED_PATIENCE_S if hurried else None)
        await self._wait_for_phase("left")

    async def close(self) -> None:
        self._is_running = False
        try:
            await asyncio.sleep(0)  # the member's last requests go out
        finally:
            # nats-py can swallow a cancellation, so both loops also end by themselves.
            self._unsent.clear()
            self._has_unsent.set()
            if self._task:
                self._task.cancel()
            await self._connection.close()
        if self._task:
            await stop(self._task)

    def on_failure(self, reason: str) -> None:
        self._is_running = False  # so that this member sends nothing more, and its lease ends

    async def _wait_for_phase(self, phase: str) -> None:
        while self._member.phase != phase and not self._engine.failure:
            await wait_for_next(self._engine.progress)

    # From the engine

    def flush(self) -> None:
        if self._engine.unsent.stamps:
            stamps, payloads = self._engine.unsent.take()
            waits = self._engine.awaiting_order
            is_awaited = bool(waits) and waits[-1].stamp >= stamps[0]
            self._input(self._member.broadcast, stamps, payloads, is_awaited)

    def enqueue_fenced(self, data: bytes, token: Stamp) -> Stamp:
        self.flush()
        stamp = self._engine.clock.send()
        self._input(self._member.broadcast_fenced, stamp, data, token)
        return stamp

    def can_send(self) -> bool:
        return self._member.has_room()

    def status(self) -> TransportStatus:
        member = self._member
        return TransportStatus(
            connected=self.client.is_connected and not member.is_stream_silent,
            unconfirmed=len(self._engine.unsent.stamps) + member.unconfirmed_messages,
            undelivered=member.undelivered_messages,
        )

    async def members(self) -> dict[int, str]:
        return dict(await self._ask(self._member.find_members))

    async def _ask(self, method: Callable[..., None], *arguments: object) -> Any:
        engine, answers = self._engine, list[events.Answered]()
        self._input(method, answers, *arguments)
        while not answers:
            engine.check_open()
            await wait_for_next(engine.progress)
        if answers[0].failure:
            raise answers[0].failure
        return answers[0].answer

    def on_read_progress(self) -> None:
        if not self._engine.deliveries and self._engine.phase == "open":
            self._input(self._member.read_more)

    # Locks

    def request_lock(self, request: LockRequest) -> None:
        self.flush()
        # Not through _input, since an error of the clock is for the caller alone.
        self._member.request_lock(
            lease_clock(),
            request,
            request.name,
            request.tell_if_blocked,
            request.limit,
            request.key,
        )
        self._input(self._no_input)

    def release_lock(self, request: LockRequest) -> None:
        self.flush()  # the holder's messages must precede its release in the stream
        self._input(self._member.release_lock, request, request.has_succeeded)

    def lease_left_s(self) -> float:
        return self._lease_sure_until - lease_clock()

    async def locks(self, name: str | None) -> list[LockEntry]:
        if name is None:  # one lock is asked about only by a waiter that has just read its queue
            await self._ask(self._member.catch_up)
        return list(map(self._entry, self._member.turns(name)))

    def _entry(self, turn: Turn) -> LockEntry:
        token, lease = Stamp.from_key(turn.token_key), self._member.state.leases[turn.id.session]
        return LockEntry(
            name=turn.name,
            token=token if turn.is_held else None,
            node=int(token.node),
            label=lease.label,
            held=turn.is_held,
            since=datetime.fromtimestamp((turn.since_ms or lease.server_ms) / 1000, UTC),
        )

    async def revoke(self, token: Stamp) -> bool:
        self.flush()
        return isinstance(token.node, int) and bool(await self._ask(self._member.revoke, token))

    async def stored_bytes(self) -> int:
        return int(await self._ask(self._member.find_size))

    # History

    @property
    def stream_id(self) -> str | None:
        return self._member.stream_id if self._has_joined else None

    @property
    def time(self) -> int:
        return self._engine.clock.time

    @property
    def position(self) -> int:
        return self._member.state.position

    def outages(self) -> int:
        # Behind a leaf node, a server can restart while our own connection lasts.
        return self.client.stats["reconnects"] + self._member.troubles

    def read_from(self, after_time: int) -> None:
        self._engine.clock.merge(after_time)
        self._engine.restart_reading()
        self._input(self._member.read_from, after_time)
        self.on_read_progress()

    async def trim(self, before_time: int) -> None:
        await self._ask(self._member.trim, before_time)

    async def open_snapshots(self) -> SnapshotBucket:
        self._engine.has_snapshots = True
        self._bucket = SnapshotBucket(
            self._engine, self.client, self._api, lambda: self._member.state
        )
        await self._bucket.open(self._member.info.replicas)
        return self._bucket

    # From the connection

    async def _subscribe(self, subject: str, on_message: Callable[[Msg], Any]) -> Subscription:
        try:
            return await self.client.subscribe(subject, cb=on_message)
        except NETWORK_ERRORS as error:
            raise GroupError(f"cannot subscribe to {subject}: {error}") from None

    def _on_reconnected(self) -> None:
        self._known_reconnects = self.client.stats["reconnects"]
        self._input(self._member.on_reconnected)

    def _may_send(self) -> bool:
        """nats-py is connected again for a round trip before it says so."""
        client = self.client
        return client.is_connected and client.stats["reconnects"] == self._known_reconnects

    async def _on_message(self, message: Msg) -> None:
        self._input(self._pass_message, message)

    def _pass_message(self, now: float, message: Msg) -> None:
        if message.reply.startswith("$JS.ACK."):
            self._member.on_delivery(now, jetstream.delivery(message))
        else:
            reply = self._api.decode(message, self.client.max_payload)
            request_id = int(message.subject.rpartition(".")[2])
            self._connection.hidden_uploads.on_answered(request_id)
            self._member.on_reply(now, request_id, reply)

    async def _on_node_asked(self, message: Msg) -> None:
        if message.reply and self._is_running and self._member.has_node:
            await self.client.publish(message.reply, self._settings.label.encode())

    def _on_denied(self, is_subscription: bool, lower_subject: str) -> None:
        verb = "subscribe" if is_subscription else "publish"
        starts = [*self._api.subject_starts(), self._inbox]
        known = [start for start in starts if lower_subject.startswith(start.lower())]
        subject = known[0] + lower_subject[len(known[0]) :] if known else lower_subject
        problem = f"the NATS user may not {verb} to {subject}"
        if ".consumer.delete." in lower_subject:  # then it expires
            return
        if not known:  # such as the inbox of a member of an older release, which asks for our node
            log.warning("%s: %s", self._engine.who, problem)
            if self._bucket:
                self._bucket.on_denied(subject)
        elif ".STREAM.PURGE." in subject:  # only the trim or the cleaning fails
            refusal = server.Refusal(server.NOT_ALLOWED, problem)
            while self._purge_ids:
                self._input(self._member.on_reply, self._purge_ids.pop(), refusal)
        else:
            self._engine.fail(
                f"{problem}. Check the group's name and domain, or give the user the rights that "
                "the manual's page on groups lists."
            )

    # The member

    def _input(self, method: Callable[..., None], *arguments: object) -> None:
        if not self._is_running:
            return
        try:
            try:
                method(lease_clock(), *arguments)
            finally:
                self._take_outputs()
        except GroupError as error:
            self._engine.fail(error)
        except Exception as error:  # the user's clock may be closed, or its disk full
            self._engine.fail(f"{self._engine.who} failed: {error!r}")

    def _no_input(self, now: float) -> None:
        """For `_input`, when only the outputs are to be taken."""

    def _take_outputs(self) -> None:
        requests = self._member.take_requests()
        for event in self._member.take_events():
            self._on_event(event)
        if self._member.phase == "running":  # after the events, for the sake of other threads
            self._lease_sure_until = self._member.lease_sure_until
        if requests:
            self._unsent += requests
            self._has_unsent.set()
        if self._member.has_room():
            self._engine.space.set()

    def _on_event(self, event: events.Event) -> None:
        engine = self._engine
        match event:
            case events.Delivered(messages):
                engine.deliver(messages)
            case events.Ordered(sent, time_before):
                waits = engine.awaiting_order
                while waits and (stamp := waits[0].stamp) <= sent[-1]:
                    final = records.final_time(time_before, stamp.time, bisect_left(sent, stamp))
                    engine.resolve_oldest_wait(Stamp(final, stamp.node))
            case events.FencedOut():
                engine.resolve_oldest_wait(False)
            case events.Blocked(LockRequest() as request, is_blocked):
                request.blocked = is_blocked
                request.changed.set()
            case events.HeldBack(LockRequest() as request, until):
                request.held_back_until = until
                request.changed.set()
            case events.Answered(list() as answers):
                answers.append(event)
                engine.progress.set()
            case events.Granted(LockRequest() as request, token):
                request.token = token
                request.changed.set()
            case events.Done(LockRequest() as request):
                request.is_done = True
                request.changed.set()
            case events.Revoked(LockRequest() as request, lost):
                request.lost = lost
                request.changed.set()
            case events.Released(LockRequest() as request, lost):
                request.released, request.lost = True, lost
                request.changed.set()
            case events.ReadFailed(reason):
                engine.fail_reading(reason)
            case events.Notice(level, text):
                log.log(_LEVELS.get(level, logging.WARNING), "%s", text)
                if level == "misuse" and engine.phase == "joining":
                    self._join_warnings.append(text)
                elif level == "misuse":
                    warnings.warn(text, RuntimeWarning, stacklevel=1)
            case events.Joined() | events.Left():
                engine.progress.set()

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._tick())
                tasks.create_task(self._send())
        except* Exception as errors:
            self._engine.fail(f"{self._engine.who} failed: {errors.exceptions[0]!r}")

    async def _tick(self) -> None:
        while self._is_running:
            await asyncio.sleep(self._settings.tick_s)
            self._input(self._member.on_tick, self._connection.poll())

    async def _send(self) -> None:
        while self._unsent or self._is_running:
            for _ in range(SENDS_PER_TURN):
                if not self._unsent:
                    break
                await self._send_one(*self._unsent.popleft())
            if self._unsent:
                await asyncio.sleep(0)
            elif self._is_running:
                await wait_for_next(self._has_unsent)

    async def _send_one(self, request_id: int, request: server.Request) -> None:
        subject, payload = self._api.encode(request)
        if isinstance(request, server.Purge):
            self._purge_ids.append(request_id)
        if isinstance(request, server.AnswerForNode):
            if self._node_subscription:
                with suppress(*NETWORK_ERRORS):
                    await self._node_subscription.unsubscribe()
            self._node_subscription = await self._subscribe(subject, self._on_node_asked)
        elif self._may_send():  # or else the member sends it again when we reconnect
            inbox = self._node_inbox if isinstance(request, server.AskNode) else self._inbox
            self._connection.hidden_uploads.on_sent(request_id, len(payload))
            with suppress(*NETWORK_ERRORS):
                reply = f"{inbox}.{request_id}"
                await self.client.publish(subject, payload, reply, jetstream.headers(request))
