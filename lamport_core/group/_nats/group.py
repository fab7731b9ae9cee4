"""Joins the ledger, which always follows the stream's head, to the outbox, locks and replay."""

import asyncio
import re
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import Any, Literal, SupportsIndex

from ..._backend import Stamp
from ..._clocks.accepted import Clock
from ..._common import checks
from ...errors import DecodeError, GroupError
from .._base import MESSAGE_COST, Group, Waiters, seconds, wake
from . import records
from .ledger import Ledger
from .records import Kind, Record

READ_AHEAD_BYTES = 2**21


class NatsGroup(Group):
    """Total-order broadcast and locks on one NATS JetStream stream. Needs the `nats` extra.

    Members come and go freely. Iterating replays the stream from its start, from
    `after` a stamp, or from "now". A lock is lost when its holder has been silent
    for `lease_s`. An outage longer than `timeout_s` raises GroupError.

    The first member creates the stream, with `replicas` copies. `connect_options`
    go to nats.connect: credentials and TLS, for example.
    """

    def __init__(
        self,
        node: SupportsIndex,
        servers: str | Iterable[str],
        name: str,
        *,
        after: Stamp | SupportsIndex | Literal["now"] = 0,
        clock: Clock | None = None,
        deliver: bool = True,
        replicas: SupportsIndex | None = None,
        lease_s: float = 10,
        timeout_s: float = 60,
        connect_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(node, clock, deliver, timeout_s)
        if not isinstance(name, str):
            raise checks.wrong_type("name", "str", name)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name):
            raise ValueError(f"name must be 1 to 100 ASCII letters, digits, _ or -, got {name!r}")
        listed = servers.split(",") if isinstance(servers, str) else list(servers)
        self._servers = [url for server in listed if (url := str.strip(server))]
        if not self._servers:
            raise ValueError('servers is empty: give a URL such as "nats://127.0.0.1:4222"')
        self._after = None if after == "now" else checks.time_of(after, "after")
        self._replicas = (
            None if replicas is None else checks.integer(replicas, "replicas", 5) or None
        )
        self._lease_s = seconds(lease_s, "lease_s")
        self._beat_s = min(0.25, lease_s / 16, timeout_s / 4)
        self._options = dict(connect_options or {})
        if taken := self._options.keys() & {"servers", "error_cb", "reconnected_cb", "closed_cb"}:
            raise ValueError(f"connect_options may not set {min(taken)}, which the group uses")
        if find_spec("nats") is None:
            raise ImportError("NatsGroup needs nats-py: install lamport-core with its `nats` extra")
        from .outbox import Outbox
        from .stream import Stream

        self._stream = Stream(name, timeout_s, self._fail)
        self._outbox = Outbox(self._stream, self._node, self._fail)
        self._replaces: int | None = None  # the node's session before this one
        self._stamps: list[Stamp] = []
        self._payloads: list[bytes] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._head_waiters: Waiters = set()
        self._drained = asyncio.Event()
        self._reading = False

    # Joining and leaving

    async def _join(self) -> None:
        from .locks import Locks
        from .replay import Replay

        stream = self._stream
        await stream.connect(self._servers, self._options)
        info = await stream.open(self._replicas)
        limits = stream.client.max_payload, info.config.max_msg_size or -1
        self._max_payload = min(limit for limit in limits if limit > 0) - records.OVERHEAD
        self._batch_bytes = min(2**18, self._max_payload)
        self._ledger = ledger = await stream.checkpoint() or Ledger()
        self._locks = Locks(ledger, self._outbox, self._lease_s)
        self._replay = Replay(stream, ledger)
        self._outbox.stored_at = info.state.last_seq
        self._start(self._follow_the_head, self._outbox.run, self._beat)
        await self._until(lambda: ledger.position >= info.state.last_seq)
        if self._after is not None and self._after > ledger.time:
            raise GroupError(
                f"after is at time {self._after}, but stream {stream.name} only reaches "
                f"{ledger.time}. It is another stream, or was replaced."
            )
        replaces = ledger.session_of(self._node)
        if replaces and await stream.is_running(self._node):
            raise GroupError(f"two members use node {self._node}: another one is running")
        await stream.answer_for(self._node, lambda: not self._failure and self._state != "left")
        self._replaces = replaces
        self._check_session()
        self._outbox.add(Kind.JOIN, replaces)
        await self._until(lambda: self._outbox.confirmed > 0)
        if self._after is None:
            self._after = ledger.time

    async def _leave(self) -> None:
        self._flush()
        self._outbox.add(Kind.LEAVE)
        await self._until(lambda: self._outbox.confirmed == self._outbox.sequence)

    async def _close(self) -> None:
        self._stream.closed = True  # nats-py can swallow a cancellation, so loops check this too
        try:
            while running := [task for task in self._tasks if task.cancel()]:
                await asyncio.wait(running, timeout=0.1)
        finally:
            await self._stream.close()

    def _start(self, *jobs: Callable[[], Coroutine[None, None, None]]) -> None:
        async def run(job: Callable[[], Coroutine[None, None, None]]) -> None:
            try:
                await job()
            except GroupError as error:
                self._fail(str(error))
            except Exception as error:  # the user's clock may be closed, or refuse a jump
                self._fail(f"node {self._node} failed: {error!r}")

        self._tasks += [asyncio.create_task(run(job)) for job in jobs]

    def _fail(self, reason: str) -> None:
        super()._fail(reason)
        for task in self._tasks:  # so that it sends nothing more, and its lease runs out
            task.cancel()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition() and not self._failure:
            await self._wait(self._head_waiters)
        if self._failure:
            raise GroupError(self._failure)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._beat_s)
            self._outbox.on_beat(self._beat_s, self._ledger.position)
            self._locks.on_beat(self._beat_s)

    # Sending

    def _enqueue(self, data: bytes) -> Stamp:
        stamp = self._clock.send()
        self._stamps.append(stamp)
        self._payloads.append(data)
        return stamp

    def _may_send(self) -> bool:
        return self._outbox.has_room()

    def _flush(self) -> None:
        if stamps := self._stamps:
            self._outbox.add(Kind.DATA, *records.data_fields(stamps, self._payloads), stamps)
            self._stamps, self._payloads = [], []

    @asynccontextmanager
    async def _hold(self, name: str) -> AsyncIterator[Stamp]:
        while True:  # a request that expires while it waits is made again
            self._flush()
            claim = self._locks.claim(name, self._clock.send().time)
            try:
                while claim.token is None and not claim.expired:
                    await self._wait(claim.waiters)
                    self._check_open()
                if claim.token is not None and not claim.expired:
                    yield claim.token
                    break
            finally:
                self._flush()  # what the holder broadcast comes before its release
                if self._state == "open":
                    self._locks.release(claim)
        # Only the stream can tell whether the release came before an expiry.
        while not claim.ended:
            self._check_open()
            await self._wait(claim.waiters)
        if claim.expired and self._state == "open":
            raise GroupError(
                f"node {self._node} lost the lock {name!r} while it held token {claim.token}: it "
                f"was silent for lease_s={self._lease_s}, and another member may have taken over"
            )

    # Receiving

    async def _follow_the_head(self) -> None:
        from .follower import Follower

        ledger = self._ledger
        advice = (
            "Every member needs the last checkpoint and all after it: raise the limits and join "
            "again. If that fails too, the stream must be deleted."
        )
        follower = Follower(self._stream, ledger.position, advice)
        self._clock.merge(ledger.time)
        while True:
            data, time = await follower.next(self._outbox.stored_at), ledger.time
            try:
                record = ledger.apply(data)
            except DecodeError as error:
                raise self._stream.corrupt(ledger.position + 1, error) from None
            if not self._unreadable:
                self._replay.keep(data)
            if record:
                self._on_record(record, time)
            wake(self._head_waiters)

    def _on_record(self, record: Record, time_before: int) -> None:
        self._clock.merge(self._ledger.time)
        if record.session == self._outbox.session:
            stamps = self._outbox.confirm()
            while stamps and self._unplaced and (sent := self._unplaced[0][0]) <= stamps[-1]:
                time = max(sent.time, time_before + bisect_left(stamps, sent) + 1)
                self._place(Stamp(time, self._node))
            if not self._ledger.weight:
                checkpoint = self._ledger.to_checkpoint()
                if len(checkpoint) <= self._max_payload:
                    self._outbox.add_checkpoint(checkpoint)
            wake(self._room_waiters)
        elif record.kind == Kind.JOIN:
            self._check_session()
        self._locks.on_record(record)

    def _check_session(self) -> None:
        session = self._ledger.session_of(self._node)
        if self._replaces is not None and session not in (self._replaces, self._outbox.session):
            raise GroupError(f"two members use node {self._node}: another one has taken its place")

    def _note_reading(self) -> None:
        if not self._ready:
            self._drained.set()
        if not (self._reading or self._unreadable or self._failure) and self._state == "open":
            self._reading = True
            self._start(self._read)

    async def _read(self) -> None:
        try:
            await self._replay.seek(self._after or 0)
            ahead = 0
            while True:
                messages, size = await self._replay.next()
                ahead += size + MESSAGE_COST * (len(messages) + 1)
                self._ready += messages
                wake(self._read_waiters)
                if ahead > READ_AHEAD_BYTES:
                    ahead = 0
                    await asyncio.sleep(0)
                    while self._ready:
                        self._drained.clear()
                        await self._drained.wait()
        except GroupError as error:  # sending and locks need no history, and go on
            self._unreadable = str(error)
            wake(self._read_waiters)
