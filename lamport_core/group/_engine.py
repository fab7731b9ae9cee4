"""What every group does between the application and its transport: it joins and leaves, holds
senders back, keeps the deliveries, and wakes every waiting task when the group ends."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

from .._backend import Stamp
from .._clocks.accepted import AcceptedClock
from ..errors import GroupError
from ._transport import LockRequest, Transport

log = logging.getLogger("lamport_core.group")
log.addHandler(logging.NullHandler())


class AwaitingOrder(NamedTuple):
    """A broadcast_and_wait whose message has no place in the total order yet."""

    stamp: Stamp  # as it was sent
    # Its final stamp, False if it was fenced out, or None if the group ended first.
    result: asyncio.Future[Stamp | Literal[False] | None]


class Engine:
    transport: Transport  # set by the group, since the transport is made with this engine
    loop: asyncio.AbstractEventLoop  # from the join on

    def __init__(
        self, clock: AcceptedClock, deliver: bool, timeout_s: float, has_node: bool
    ) -> None:
        self.node, self.clock, self.timeout_s = clock.node, clock, timeout_s
        self.has_node = has_node  # or else it takes a free one in joining
        self.phase: Literal["new", "joining", "open", "leaving", "left"] = "new"
        self.failure: str | None = None
        self.failure_raised = False
        self.read_error = None if deliver else "this group was made with deliver=False"
        self.has_snapshots = False  # a Replica's, which make up for lost history
        self.deliveries: deque[tuple[Stamp, bytes]] = deque()
        self.awaiting_order: deque[AwaitingOrder] = deque()
        self.lock_requests: set[LockRequest] = set()
        # Bytes left in the batch being filled. Below 0, the next broadcast runs all its checks.
        self.batch_space = -1
        self.flush_scheduled = self.read_report_scheduled = False
        # Each of these is also set when the group fails or leaves.
        self.space = asyncio.Event()  # a sender may go on
        self.readable = asyncio.Event()
        self.progress = asyncio.Event()  # for a transport's own waits, in joining and leaving

    @property
    def who(self) -> str:
        return f"node {self.node}" if self.has_node else "a joining member"

    def take_node(self, clock: AcceptedClock) -> None:
        self.node, self.clock, self.has_node = clock.node, clock, True

    # Joining, leaving and failing

    async def join(self) -> None:
        if self.phase != "new":
            raise GroupError("a group can be entered only once: make a new one to join again")
        self.phase, self.loop = "joining", asyncio.get_running_loop()
        try:
            await self.transport.join()
            if self.failure:
                raise self.not_open_error()
        except BaseException as error:
            if isinstance(error, GroupError):
                self.fail(str(error))
            else:
                self.fail(f"{self.who} gave up joining", logging.INFO)
            await self.close()
            raise
        self.phase = "open"
        log.info("node %d has joined", self.node)

    async def leave(self, *, hurried: bool) -> None:
        self.phase, self.batch_space = "leaving", -1
        self._wake_waiters()
        if self.failure is None:
            await self.transport.leave(hurried=hurried)
        if self.failure is None:
            log.info("node %d has left", self.node)

    async def close(self) -> None:
        self.phase, self.batch_space = "left", -1
        self._end_waits()
        await self.transport.close()

    def fail(self, reason: str, level: int = logging.ERROR) -> None:
        if self.failure is None and self.phase != "left":
            log.log(level, "the group has ended for %s: %s", self.who, reason)
            self.transport.on_failure(reason)
            self.failure, self.batch_space = reason, -1
            self._end_waits()

    def not_open_error(self) -> GroupError:
        if self.failure:
            self.failure_raised = True
            return GroupError(self.failure)
        if self.phase in ("new", "joining"):
            return GroupError("this group is not joined yet: use it inside `async with`")
        return GroupError(f"node {self.node} has left this group")

    def check_open(self) -> None:
        if self.failure or self.phase != "open":
            raise self.not_open_error()

    def _wake_waiters(self) -> None:
        for event in self.space, self.readable, self.progress:
            event.set()
        for request in self.lock_requests:
            request.changed.set()

    def _end_waits(self) -> None:
        self._wake_waiters()
        while self.awaiting_order:
            self.resolve_oldest_wait(None)

    # Sending

    async def wait_for_space(self, size: int) -> None:
        while size > self.batch_space:
            self.check_open()
            self.transport.flush()
            self.check_open()
            if self.transport.can_send():
                self.batch_space = self.transport.batch_bytes
                return
            self.batch_space = -1
            await wait_for_next(self.space)

    def flush_soon(self) -> None:
        self.flush_scheduled = True
        self.loop.call_soon(self._flush_now)

    def _flush_now(self) -> None:
        self.flush_scheduled = False
        self.transport.flush()

    def resolve_oldest_wait(self, stamp: Stamp | None) -> None:
        """Let the oldest broadcast_and_wait return this stamp, or raise if it is None."""
        ordered = self.awaiting_order.popleft().result
        if not ordered.done():
            ordered.set_result(stamp)

    def refuse_oldest_wait(self) -> None:
        """Its message was fenced, and reaches nobody."""
        ordered = self.awaiting_order.popleft().result
        if not ordered.done():
            ordered.set_result(False)

    # Receiving

    def deliver(self, messages: Iterable[tuple[Stamp, bytes]]) -> None:
        self.deliveries += messages
        self.readable.set()

    def fail_reading(self, reason: str) -> None:
        """Iterating raises once the deliveries that are here are taken. All else goes on."""
        if not self.has_snapshots:
            log.error("node %d can deliver no more: %s", self.node, reason)
        self.read_error = reason
        self.readable.set()

    def report_reads_soon(self) -> None:
        """Tell the transport once the reader pauses, as it may not ask for deliveries again."""
        self.read_report_scheduled = True
        self.loop.call_soon(self._report_reads)

    def _report_reads(self) -> None:
        self.read_report_scheduled = False
        if self.phase == "open" and self.failure is None:
            self.transport.on_read_progress()

    async def wait_for_deliveries(self) -> None:
        self.transport.on_read_progress()
        while not self.deliveries:
            if self.read_error:
                raise GroupError(self.read_error)
            if self.phase == "left" and self.failure is None:
                raise StopAsyncIteration
            if self.failure or self.phase in ("new", "joining"):
                raise self.not_open_error()
            await wait_for_next(self.readable)


async def wait_for_next(event: asyncio.Event) -> None:
    """Wait until the event is next set. Clearing it loses no wake-up of another task's."""
    event.clear()
    await event.wait()
