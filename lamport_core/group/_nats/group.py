"""NatsGroup: applies each new record to the StreamState, and tells the outbox, the locks and the
delivery reader about it."""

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
from .._base import MESSAGE_OVERHEAD_BYTES, Group, Waiters, seconds, wake
from . import records
from .records import Kind, Record
from .stream_state import StreamState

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
        self._timer_interval_s = min(0.25, lease_s / 16, timeout_s / 4)
        self._options = dict(connect_options or {})
        if taken := self._options.keys() & {"servers", "error_cb", "reconnected_cb", "closed_cb"}:
            raise ValueError(f"connect_options may not set {min(taken)}, which the group uses")
        if find_spec("nats") is None:
            raise ImportError("NatsGroup needs nats-py: install lamport-core with its `nats` extra")
        from .outbox import Outbox
        from .stream import Stream

        self._stream = Stream(name, timeout_s, self._fail)
        self._outbox = Outbox(self._stream, self._node, self._fail)
        self._previous_session: int | None = None  # the node's session before this one
        self._stamps: list[Stamp] = []
        self._payloads: list[bytes] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._record_waiters: Waiters = set()
        self._drained = asyncio.Event()
        self._reading = False

    # Joining and leaving

    async def _join(self) -> None:
        from .delivery_reader import DeliveryReader
        from .locks import Locks

        stream = self._stream
        await stream.connect(self._servers, self._options)
        info = await stream.open(self._replicas)
        limits = stream.client.max_payload, info.config.max_msg_size or -1
        self._max_payload = min(limit for limit in limits if limit > 0) - records.MAX_OVERHEAD_BYTES
        self._batch_bytes = min(2**18, self._max_payload)
        self._stream_state = stream_state = await stream.read_checkpoint() or StreamState()
        self._locks = Locks(stream_state, self._outbox, self._lease_s)
        self._delivery_reader = DeliveryReader(stream, stream_state)
        self._outbox.known_end = info.state.last_seq
        self._start_tasks(self._apply_new_records, self._outbox.run, self._run_timers)
        await self._wait_until(lambda: stream_state.position >= info.state.last_seq)
        if self._after is not None and self._after > stream_state.time:
            raise GroupError(
                f"after is at time {self._after}, but stream {stream.name} only reaches "
                f"{stream_state.time}. It is another stream, or was replaced."
            )
        previous_session = stream_state.session_of(self._node)
        if previous_session and await stream.is_running(self._node):
            raise GroupError(f"two members use node {self._node}: another one is running")
        await stream.answer_pings(self._node, lambda: not self._failure and self._state != "left")
        self._previous_session = previous_session
        self._check_session()
        self._outbox.add(Kind.JOIN, previous_session)
        await self._wait_until(lambda: self._outbox.confirmed > 0)
        if self._after is None:
            self._after = stream_state.time

    async def _leave(self) -> None:
        self._flush()
        self._outbox.add(Kind.LEAVE)
        await self._wait_until(lambda: self._outbox.confirmed == self._outbox.sequence)

    async def _close(self) -> None:
        self._stream.closed = True  # nats-py can swallow a cancellation, so loops check this too
        try:
            while running := [task for task in self._tasks if task.cancel()]:
                await asyncio.wait(running, timeout=0.1)
        finally:
            await self._stream.close()

    def _start_tasks(self, *jobs: Callable[[], Coroutine[None, None, None]]) -> None:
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
        for task in self._tasks:  # so that this member sends nothing more, and its lease ends
            task.cancel()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition() and not self._failure:
            await self._wait(self._record_waiters)
        if self._failure:
            raise GroupError(self._failure)

    async def _run_timers(self) -> None:
        while True:
            await asyncio.sleep(self._timer_interval_s)
            self._outbox.on_timer(self._timer_interval_s, self._stream_state.position)
            self._locks.on_timer(self._timer_interval_s)

    # Sending

    def _enqueue(self, data: bytes) -> Stamp:
        stamp = self._clock.send()
        self._stamps.append(stamp)
        self._payloads.append(data)
        return stamp

    def _can_send(self) -> bool:
        return self._outbox.has_room()

    def _flush(self) -> None:
        if stamps := self._stamps:
            self._outbox.add(Kind.DATA, *records.data_fields(stamps, self._payloads), stamps)
            self._stamps, self._payloads = [], []

    @asynccontextmanager
    async def _hold_lock(self, name: str) -> AsyncIterator[Stamp]:
        while True:  # a request that expires while it waits is made again
            self._flush()
            request = self._locks.request(name, self._clock.send().time)
            try:
                while request.token is None and not request.expired:
                    await self._wait(request.waiters)
                    self._check_open()
                if request.token is not None and not request.expired:
                    yield request.token
                    break
            finally:
                self._flush()  # the holder's messages must precede its release in the stream
                if self._state == "open":
                    self._locks.release(request)
        # Only the stream can tell whether the release came before an expiry.
        while not request.ended:
            self._check_open()
            await self._wait(request.waiters)
        if request.expired and self._state == "open":
            raise GroupError(
                f"node {self._node} lost the lock {name!r} while it held token {request.token}: it "
                f"was silent for lease_s={self._lease_s}, and another member may have taken over"
            )

    # Receiving

    async def _apply_new_records(self) -> None:
        from .stream_reader import StreamReader

        stream_state = self._stream_state
        advice = (
            "Every member needs the last checkpoint and all after it: raise the limits and join "
            "again. If that fails too, the stream must be deleted."
        )
        reader = StreamReader(self._stream, stream_state.position, advice)
        self._clock.merge(stream_state.time)
        while True:
            data, time = await reader.next(self._outbox.known_end), stream_state.time
            try:
                record = stream_state.apply(data)
            except DecodeError as error:
                raise self._stream.corrupt_record_error(stream_state.position + 1, error) from None
            if not self._read_error:
                self._delivery_reader.cache(data)
            if record:
                self._on_record(record, time)
            wake(self._record_waiters)

    def _on_record(self, record: Record, time_before: int) -> None:
        self._clock.merge(self._stream_state.time)
        if record.session == self._outbox.session:
            stamps = self._outbox.confirm()
            while (
                stamps
                and self._awaiting_order
                and (sent := self._awaiting_order[0].stamp) <= stamps[-1]
            ):
                time = max(sent.time, time_before + bisect_left(stamps, sent) + 1)
                self._resolve_oldest_wait(Stamp(time, self._node))
            if not self._stream_state.bytes_since_checkpoint:
                checkpoint = self._stream_state.to_checkpoint()
                if len(checkpoint) <= self._max_payload:
                    self._outbox.add_checkpoint(checkpoint)
            wake(self._send_waiters)
        elif record.kind == Kind.JOIN:
            self._check_session()
        self._locks.on_record(record)

    def _check_session(self) -> None:
        session = self._stream_state.session_of(self._node)
        if self._previous_session is not None and session not in (
            self._previous_session,
            self._outbox.session,
        ):
            raise GroupError(f"two members use node {self._node}: another one has taken its place")

    def _on_read_progress(self) -> None:
        if not self._deliveries:
            self._drained.set()
        if not (self._reading or self._read_error or self._failure) and self._state == "open":
            self._reading = True
            self._start_tasks(self._read_deliveries)

    async def _read_deliveries(self) -> None:
        try:
            await self._delivery_reader.seek(self._after or 0)
            ahead = 0
            while True:
                messages, size = await self._delivery_reader.next()
                ahead += size + MESSAGE_OVERHEAD_BYTES * (len(messages) + 1)
                self._deliveries += messages
                wake(self._read_waiters)
                if ahead > READ_AHEAD_BYTES:
                    ahead = 0
                    await asyncio.sleep(0)
                    while self._deliveries:
                        self._drained.clear()
                        await self._drained.wait()
        except GroupError as error:  # only reading fails: sending and locks need no history
            self._read_error = str(error)
            wake(self._read_waiters)
