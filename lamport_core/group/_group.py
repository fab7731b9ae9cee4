"""Group: the public methods that MeshGroup and NatsGroup share."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from time import monotonic
from typing import Self, SupportsIndex

from .._backend import Stamp
from .._clocks.accepted import Clock, clock_for
from .._common import checks
from ..errors import GroupError
from ..protocols._batches import MESSAGE_OVERHEAD_BYTES
from ._engine import AwaitingOrder, Engine
from ._holders import GRACE_S, Holders
from ._transport import Transport

MAX_NAME_BYTES = 1024
# Sending and reading often need not wait. They still yield to the event loop this often, so that
# heartbeats and other tasks can run.
YIELD_EVERY_S = 0.002

Payload = bytes | bytearray | memoryview


def seconds(value: object, name: str) -> float:
    if not isinstance(value, int | float):
        raise checks.wrong_type(name, "a number of seconds", value)
    if not 0 < value <= 10**9:
        raise ValueError(f"{name} must be above 0 and at most 10**9, got {value}")
    return value


class Group(ABC):
    """The interface of MeshGroup and NatsGroup, for annotations. Enter one with `async with`."""

    @abstractmethod
    def __init__(
        self, node: SupportsIndex, clock: Clock | None, deliver: bool, timeout_s: float
    ) -> None:
        """A subclass calls this, makes its transport with the engine, and passes that to `_use`."""
        node = checks.node(node)
        engine = Engine(node, clock_for(node, clock), deliver, seconds(timeout_s, "timeout_s"))
        self._engine, self._holders, self._deliveries = engine, Holders(engine), engine.deliveries
        self._next_send_yield = self._next_read_yield = 0.0

    def _use(self, transport: Transport) -> None:
        self._transport = self._engine.transport = transport

    async def __aenter__(self) -> Self:
        await self._engine.join()
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        engine = self._engine
        already_raised = engine.failure_raised
        # Whoever cancels, presses Ctrl-C or has run out of time does not want another long wait.
        hurried = isinstance(kind, type) and issubclass(
            kind, asyncio.CancelledError | KeyboardInterrupt | TimeoutError
        )
        try:
            await self._holders.stop_all(hurried=hurried)
        except asyncio.CancelledError:
            # The locks must not pass on yet. Nor can we wait for their holders without limit, as
            # one may be waiting for this task. So another task finishes the leave, perhaps later.
            self._late_leave = asyncio.create_task(self._leave(hurried=True))
            await asyncio.wait([self._late_leave], timeout=GRACE_S)
            raise
        await self._leave(hurried=hurried)
        if engine.failure and kind is None and not already_raised:
            raise GroupError(engine.failure)

    async def _leave(self, *, hurried: bool) -> None:
        try:
            await self._holders.stop_all(hurried=hurried)  # at once, if they have all stopped
            await self._engine.leave(hurried=hurried)
        finally:
            await self._engine.close()

    async def broadcast(self, data: Payload) -> None:
        """Queue `data` for every member, this one included. Waits only under back-pressure."""
        engine = self._engine
        if (
            type(data) is not bytes
            or len(data) > engine.batch_space
            or monotonic() > self._next_send_yield
        ):
            data = self._checked_payload(data)
            if monotonic() > self._next_send_yield:
                await asyncio.sleep(0)
                self._next_send_yield = monotonic() + YIELD_EVERY_S
            await engine.wait_for_space(len(data))
        self._transport.enqueue(data)
        engine.batch_space -= len(data) + MESSAGE_OVERHEAD_BYTES
        if not engine.flush_scheduled:
            engine.flush_soon()

    async def broadcast_and_wait(self, data: Payload) -> Stamp:
        """Broadcast `data`, and return its stamp once it has its place in the order."""
        engine, data = self._engine, self._checked_payload(data)
        await engine.wait_for_space(len(data))
        ordered: asyncio.Future[Stamp | None] = engine.loop.create_future()
        engine.awaiting_order.append(AwaitingOrder(self._transport.enqueue(data), ordered))
        engine.batch_space -= len(data) + MESSAGE_OVERHEAD_BYTES
        if len(engine.awaiting_order) == 1:
            self._transport.flush()
        elif not engine.flush_scheduled:
            engine.flush_soon()
        if ordered.done():
            await asyncio.sleep(0)
        stamp = await ordered
        if stamp is None:
            raise engine.not_open_error()
        return stamp

    def lock(self, name: str) -> AbstractAsyncContextManager[Stamp]:
        """Hold the group's lock of this name, with `async with`.

        Gives a fencing token: a Stamp that is higher for each later holder.
        """
        if not isinstance(name, str):
            raise checks.wrong_type("name", "str", name)
        if (size := len(name.encode())) > MAX_NAME_BYTES:
            raise ValueError(f"a lock's name may have {MAX_NAME_BYTES} bytes, got {size}")
        return self._holders.hold(name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[Stamp, bytes]:
        engine = self._engine
        if not self._deliveries or monotonic() > self._next_read_yield:
            if self._deliveries:
                await asyncio.sleep(0)
            await engine.wait_for_deliveries()
            self._next_read_yield = monotonic() + YIELD_EVERY_S
        if not engine.read_report_scheduled and engine.phase == "open":
            engine.report_reads_soon()
        return self._deliveries.popleft()

    def __repr__(self) -> str:
        engine = self._engine
        phase = "failed" if engine.failure else engine.phase
        return f"<{type(self).__name__} node={engine.node} {phase}>"

    def _checked_payload(self, data: object) -> bytes:
        if not isinstance(data, Payload):
            hint = " Encode it first, with str.encode or json for example."
            raise checks.wrong_type("data", "bytes", data, hint)
        self._engine.check_open()
        data = bytes(data)
        if len(data) > (limit := self._transport.max_payload):
            raise ValueError(
                f"data has {len(data)} bytes, past this group's limit of {limit}. "
                "Split it, or send a reference to it."
            )
        return data
