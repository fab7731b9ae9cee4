"""What every group does for its user, whatever carries the messages."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from time import monotonic
from typing import Literal, Self, SupportsIndex

from .._backend import Stamp
from .._clocks.accepted import Clock, clock_for
from .._common import checks
from ..errors import GroupError

MAX_NAME_BYTES = 1024
MESSAGE_COST = 128  # bytes that a held message takes beside its payload
TURN_S = 0.002  # how long calls that need not wait may keep the event loop to themselves

Payload = bytes | bytearray | memoryview
Waiters = set[asyncio.Future[None]]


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
        self._unreadable = None if deliver else "this group was made with deliver=False"
        self._ready: deque[tuple[Stamp, bytes]] = deque()
        self._room = -1  # for payloads in the open batch; below 0, broadcast takes its slow path
        self._send_until = self._read_until = 0.0
        self._flush_is_due = False
        self._unplaced: deque[tuple[Stamp, asyncio.Future[Stamp | None]]] = deque()
        self._waiters: Waiters = set()  # all, so that a failure reaches them
        self._room_waiters: Waiters = set()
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
        already_raised, self._state, self._room = self._failure_raised, "leaving", -1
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
        if type(data) is not bytes or len(data) > self._room or monotonic() > self._send_until:
            data = self._payload(data)
            if monotonic() > self._send_until:
                await asyncio.sleep(0)
                self._send_until = monotonic() + TURN_S
            await self._make_room(len(data))
        self._enqueue(data)
        self._room -= len(data) + MESSAGE_COST
        if not self._flush_is_due:
            self._flush_soon()

    async def broadcast_and_wait(self, data: Payload) -> Stamp:
        """Broadcast `data`, and return its stamp once it has its place in the order."""
        data = self._payload(data)
        await self._make_room(len(data))
        placed: asyncio.Future[Stamp | None] = self._loop.create_future()
        self._unplaced.append((self._enqueue(data), placed))
        self._room -= len(data) + MESSAGE_COST
        if len(self._unplaced) == 1:
            self._flush()
        elif not self._flush_is_due:
            self._flush_soon()
        if placed.done():
            await asyncio.sleep(0)
        stamp = await placed
        if stamp is None:
            raise self._refusal()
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
        if self._ready and monotonic() < self._read_until:
            return self._ready.popleft()
        if self._ready:
            await asyncio.sleep(0)
        self._note_reading()
        while not self._ready:
            if self._unreadable:
                raise GroupError(self._unreadable)
            if self._state == "left" and self._failure is None:
                raise StopAsyncIteration
            if self._failure or self._state in ("new", "joining"):
                raise self._refusal()
            await self._wait(self._read_waiters)
        self._read_until = monotonic() + TURN_S
        return self._ready.popleft()

    def __repr__(self) -> str:
        state = "failed" if self._failure else self._state
        return f"<{type(self).__name__} node={self._node} {state}>"

    # For the transport to provide

    @abstractmethod
    async def _join(self) -> None: ...

    @abstractmethod
    async def _leave(self) -> None: ...

    @abstractmethod
    async def _close(self) -> None: ...

    @abstractmethod
    def _enqueue(self, data: bytes) -> Stamp:
        """Stamp a payload and add it to the open batch."""

    @abstractmethod
    def _flush(self) -> None:
        """Send the open batch. A fault goes to `_fail`."""

    @abstractmethod
    def _may_send(self) -> bool: ...

    @abstractmethod
    def _note_reading(self) -> None:
        """The user may have taken deliveries from `_ready`."""

    @abstractmethod
    def _hold(self, name: str) -> AbstractAsyncContextManager[Stamp]: ...

    # For the transport to use

    def _fail(self, reason: str) -> None:
        if self._failure is None and self._state != "left":
            self._failure, self._room = reason, -1
            self._wake_all()

    def _refusal(self) -> GroupError:
        if self._failure:
            self._failure_raised = True
            return GroupError(self._failure)
        if self._state in ("new", "joining"):
            return GroupError("this group is not joined yet: use it inside `async with`")
        return GroupError(f"node {self._node} has left this group")

    def _check_open(self) -> None:
        if self._failure or self._state != "open":
            raise self._refusal()

    def _check_sound(self) -> None:
        if self._failure:
            raise self._refusal()

    async def _wait(self, waiters: Waiters) -> None:
        """Until `wake(waiters)`, or until the group fails or leaves."""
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
        while self._unplaced:
            self._place(None)

    def _place(self, stamp: Stamp | None) -> None:
        """Answer the oldest broadcast_and_wait."""
        _, placed = self._unplaced.popleft()
        if not placed.done():
            placed.set_result(stamp)

    def _flush_soon(self) -> None:
        self._flush_is_due = True
        self._loop.call_soon(self._flush_now)

    def _flush_now(self) -> None:
        self._flush_is_due = False
        self._flush()

    def _payload(self, data: object) -> bytes:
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

    async def _make_room(self, size: int) -> None:
        while size > self._room:
            self._check_open()
            self._flush()
            self._check_open()
            if self._may_send():
                self._room = self._batch_bytes
                return
            self._room = -1
            await self._wait(self._room_waiters)

    @asynccontextmanager
    async def _locked(self, name: str) -> AsyncIterator[Stamp]:
        self._check_open()
        task = asyncio.current_task()
        if self._lock_holders.get(name) is task:
            raise RuntimeError(
                f"this task already holds the lock {name!r}, and would wait for ever"
            )
        async with self._hold(name) as token:
            self._lock_holders[name] = task
            try:
                yield token
            finally:
                if self._lock_holders.get(name) is task:  # not so if its lease ended
                    del self._lock_holders[name]
        self._check_open()
