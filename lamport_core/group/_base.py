"""The public methods of a group. MeshGroup and NatsGroup add the transport underneath."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from time import monotonic
from typing import Literal, NamedTuple, Self, SupportsIndex

from .._backend import Stamp
from .._clocks.accepted import Clock, clock_for
from .._common import checks
from ..errors import GroupError

MAX_NAME_BYTES = 1024
MESSAGE_OVERHEAD_BYTES = 128  # the memory that a queued message takes beyond its payload
# Sending and reading often need not wait. They still yield to the event loop this often, so that
# heartbeats and other tasks can run.
YIELD_EVERY_S = 0.002

Payload = bytes | bytearray | memoryview
Waiters = set[asyncio.Future[None]]


class AwaitingOrder(NamedTuple):
    """A broadcast_and_wait whose message has no place in the total order yet."""

    stamp: Stamp  # as it was sent
    result: asyncio.Future[Stamp | None]  # its final stamp, or None if the group ended first


def seconds(value: object, name: str) -> float:
    if not isinstance(value, int | float):
        raise checks.wrong_type(name, "a number of seconds", value)
    if not 0 < value <= 10**9:
        raise ValueError(f"{name} must be above 0 and at most 10**9, got {value}")
    return value


def wake(waiters: Waiters) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)


class Group(ABC):
    """The interface of MeshGroup and NatsGroup, for annotations. Enter one with `async with`."""

    _max_payload: int
    _batch_bytes: int

    def __init__(
        self, node: SupportsIndex, clock: Clock | None, deliver: bool, timeout_s: float
    ) -> None:
        self._node = checks.node(node)
        self._clock = clock_for(self._node, clock)
        self._timeout_s = seconds(timeout_s, "timeout_s")
        self._state: Literal["new", "joining", "open", "leaving", "left"] = "new"
        self._failure: str | None = None
        self._failure_raised = False
        self._read_error = None if deliver else "this group was made with deliver=False"
        self._deliveries: deque[tuple[Stamp, bytes]] = deque()
        # Bytes left in the batch being filled. Below 0, the next broadcast runs all its checks.
        self._batch_space = -1
        self._next_send_yield = self._next_read_yield = 0.0
        self._flush_scheduled = False
        self._awaiting_order: deque[AwaitingOrder] = deque()
        self._waiters: Waiters = set()  # every waiter, so that a failure can wake them all
        self._send_waiters: Waiters = set()
        self._read_waiters: Waiters = set()
        self._lock_holders: dict[str, asyncio.Task[object] | None] = {}

    async def __aenter__(self) -> Self:
        if self._state != "new":
            raise GroupError("a group can be entered only once: make a new one to join again")
        self._state, self._loop = "joining", asyncio.get_running_loop()
        try:
            await self._join()
        except BaseException:
            self._fail(f"node {self._node} gave up joining")
            self._state = "left"
            await self._close()
            raise
        self._state = "open"
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        already_raised, self._state, self._batch_space = self._failure_raised, "leaving", -1
        wake(self._waiters)
        try:
            if self._failure is None:
                await self._leave()
        except GroupError as error:
            self._fail(str(error))
        finally:
            self._state = "left"
            self._wake_all()
            await self._close()
        if self._failure and kind is None and not already_raised:
            raise GroupError(self._failure)

    async def broadcast(self, data: Payload) -> None:
        """Queue `data` for every member, this one included. Waits only under back-pressure."""
        if (
            type(data) is not bytes
            or len(data) > self._batch_space
            or monotonic() > self._next_send_yield
        ):
            data = self._checked_payload(data)
            if monotonic() > self._next_send_yield:
                await asyncio.sleep(0)
                self._next_send_yield = monotonic() + YIELD_EVERY_S
            await self._wait_for_space(len(data))
        self._enqueue(data)
        self._batch_space -= len(data) + MESSAGE_OVERHEAD_BYTES
        if not self._flush_scheduled:
            self._flush_soon()

    async def broadcast_and_wait(self, data: Payload) -> Stamp:
        """Broadcast `data`, and return its stamp once it has its place in the order."""
        data = self._checked_payload(data)
        await self._wait_for_space(len(data))
        ordered: asyncio.Future[Stamp | None] = self._loop.create_future()
        self._awaiting_order.append(AwaitingOrder(self._enqueue(data), ordered))
        self._batch_space -= len(data) + MESSAGE_OVERHEAD_BYTES
        if len(self._awaiting_order) == 1:
            self._flush()
        elif not self._flush_scheduled:
            self._flush_soon()
        if ordered.done():
            await asyncio.sleep(0)
        stamp = await ordered
        if stamp is None:
            raise self._not_open_error()
        return stamp

    def lock(self, name: str) -> AbstractAsyncContextManager[Stamp]:
        """Hold the group's lock of this name, with `async with`.

        Gives a fencing token: a Stamp that is higher for each later holder.
        """
        if not isinstance(name, str):
            raise checks.wrong_type("name", "str", name)
        if (size := len(name.encode())) > MAX_NAME_BYTES:
            raise ValueError(f"a lock's name may have {MAX_NAME_BYTES} bytes, got {size}")
        return self._locked(name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[Stamp, bytes]:
        if self._deliveries and monotonic() < self._next_read_yield:
            return self._deliveries.popleft()
        if self._deliveries:
            await asyncio.sleep(0)
        self._on_read_progress()
        while not self._deliveries:
            if self._read_error:
                raise GroupError(self._read_error)
            if self._state == "left" and self._failure is None:
                raise StopAsyncIteration
            if self._failure or self._state in ("new", "joining"):
                raise self._not_open_error()
            await self._wait(self._read_waiters)
        self._next_read_yield = monotonic() + YIELD_EVERY_S
        return self._deliveries.popleft()

    def __repr__(self) -> str:
        state = "failed" if self._failure else self._state
        return f"<{type(self).__name__} node={self._node} {state}>"

    # Each subclass implements these

    @abstractmethod
    async def _join(self) -> None: ...

    @abstractmethod
    async def _leave(self) -> None: ...

    @abstractmethod
    async def _close(self) -> None: ...

    @abstractmethod
    def _enqueue(self, data: bytes) -> Stamp:
        """Stamp a payload and add it to the batch being filled."""

    @abstractmethod
    def _flush(self) -> None:
        """Send the batch being filled. Errors are reported through `_fail`, not raised."""

    @abstractmethod
    def _can_send(self) -> bool: ...

    @abstractmethod
    def _on_read_progress(self) -> None:
        """Called when the application may have taken messages from `_deliveries`."""

    @abstractmethod
    def _hold_lock(self, name: str) -> AbstractAsyncContextManager[Stamp]: ...

    # Helpers for the subclasses

    def _fail(self, reason: str) -> None:
        if self._failure is None and self._state != "left":
            self._failure, self._batch_space = reason, -1
            self._wake_all()

    def _not_open_error(self) -> GroupError:
        if self._failure:
            self._failure_raised = True
            return GroupError(self._failure)
        if self._state in ("new", "joining"):
            return GroupError("this group is not joined yet: use it inside `async with`")
        return GroupError(f"node {self._node} has left this group")

    def _check_open(self) -> None:
        if self._failure or self._state != "open":
            raise self._not_open_error()

    def _check_not_failed(self) -> None:
        if self._failure:
            raise self._not_open_error()

    async def _wait(self, waiters: Waiters) -> None:
        """Wait until `wake(waiters)`, or until the group fails or leaves."""
        waiter = self._loop.create_future()
        waiters.add(waiter)
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            waiters.discard(waiter)
            self._waiters.discard(waiter)

    def _wake_all(self) -> None:
        wake(self._waiters)
        while self._awaiting_order:
            self._resolve_oldest_wait(None)

    def _resolve_oldest_wait(self, stamp: Stamp | None) -> None:
        """Let the oldest broadcast_and_wait return this stamp, or raise if it is None."""
        ordered = self._awaiting_order.popleft().result
        if not ordered.done():
            ordered.set_result(stamp)

    def _flush_soon(self) -> None:
        self._flush_scheduled = True
        self._loop.call_soon(self._flush_now)

    def _flush_now(self) -> None:
        self._flush_scheduled = False
        self._flush()

    def _checked_payload(self, data: object) -> bytes:
        if not isinstance(data, Payload):
            hint = " Encode it first, with str.encode or json for example."
            raise checks.wrong_type("data", "bytes", data, hint)
        self._check_open()
        data = bytes(data)
        if len(data) > self._max_payload:
            raise ValueError(
                f"data has {len(data)} bytes, past this group's limit of {self._max_payload}. "
                "Split it, or send a reference to it."
            )
        return data

    async def _wait_for_space(self, size: int) -> None:
        while size > self._batch_space:
            self._check_open()
            self._flush()
            self._check_open()
            if self._can_send():
                self._batch_space = self._batch_bytes
                return
            self._batch_space = -1
            await self._wait(self._send_waiters)

    @asynccontextmanager
    async def _locked(self, name: str) -> AsyncIterator[Stamp]:
        self._check_open()
        task = asyncio.current_task()
        if self._lock_holders.get(name) is task:
            raise RuntimeError(
                f"this task already holds the lock {name!r}, and would wait for ever"
            )
        async with self._hold_lock(name) as token:
            self._lock_holders[name] = task
            try:
                yield token
            finally:
                # If the lease expired, another task may be the holder by now.
                if self._lock_holders.get(name) is task:
                    del self._lock_holders[name]
        self._check_open()
