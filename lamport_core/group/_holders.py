"""The tasks that are inside this member's locks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from .._backend import Stamp
from ..errors import GroupError
from ._engine import Engine, log, wait_for_next
from ._transport import LockRequest

GRACE_S = 1.0  # how long a leaving member lets a task finish its block


@dataclass(eq=False)
class _Holder:
    task: asyncio.Task[object] | None
    name: str
    cancelled: bool = False  # by us


class Holders:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # Two tasks can be inside one lock here, if the first has lost its lease.
        self._inside: dict[tuple[asyncio.Task[object] | None, str], _Holder] = {}
        self._block_ended = asyncio.Event()
        self._closing = False

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[Stamp]:
        engine, task = self._engine, asyncio.current_task()
        self._check_open()
        if (task, name) in self._inside:
            raise RuntimeError(
                f"this task already holds the lock {name!r}, and would wait for ever"
            )
        request, holder = LockRequest(name), _Holder(task, name)
        engine.transport.request_lock(request)
        engine.lock_requests.add(request)
        try:
            try:
                token = await self._wait_for_grant(request)
                self._inside[task, name] = holder
                yield token
            except asyncio.CancelledError:
                if holder.cancelled and task and task.cancelling() == 1:
                    raise self._stopped_error(name) from None
                raise
            finally:
                if holder.cancelled and task:
                    task.uncancel()
                self._inside.pop((task, name), None)
                self._block_ended.set()
                if engine.phase == "open":
                    engine.transport.release_lock(request)
            while not (request.released or engine.failure or engine.phase == "left"):
                await wait_for_next(request.changed)
        finally:
            engine.lock_requests.discard(request)
        if request.lost:
            raise GroupError(request.lost)
        if engine.failure or not request.released:
            raise engine.not_open_error()

    async def stop_all(self, *, hurried: bool) -> None:
        """Before leaving gives up the locks: let each block end, or else cancel its task."""
        self._closing = True
        if not hurried and self._running():
            try:
                async with asyncio.timeout(GRACE_S):
                    await self._wait_for_blocks()
            except TimeoutError:
                pass
        if self._engine.failure:  # the locks pass on by themselves, and each holder is told
            return
        for task, holder in {holder.task: holder for holder in self._running()}.items():
            log.warning(
                "node %d is leaving, so it cancels a task that is inside the lock %r",
                self._engine.node,
                holder.name,
            )
            holder.cancelled = task is not None and task.cancel()
        await self._wait_for_blocks()

    async def _wait_for_grant(self, request: LockRequest) -> Stamp:
        if request.token is not None:
            await asyncio.sleep(0)  # granted at once, but other tasks still need to run
            self._check_open()
        while request.token is None:
            self._check_open()
            await wait_for_next(request.changed)
        self._check_open()
        return request.token

    async def _wait_for_blocks(self) -> None:
        def on_done(_: object) -> None:
            self._block_ended.set()

        # A task can also end without ending its block, if it entered the lock by hand.
        for holder in self._running():
            if holder.task:
                holder.task.add_done_callback(on_done)
        while self._running():
            await wait_for_next(self._block_ended)

    def _running(self) -> list[_Holder]:
        """The holders, but for the task that is leaving."""
        leaving = asyncio.current_task()
        return [
            holder
            for holder in self._inside.values()
            if holder.task and holder.task is not leaving and not holder.task.done()
        ]

    def _check_open(self) -> None:
        self._engine.check_open()
        if self._closing:
            raise GroupError(f"node {self._engine.node} has left this group")

    def _stopped_error(self, name: str) -> GroupError:
        return GroupError(
            f"node {self._engine.node} has left this group, and stopped this task inside the "
            f"lock {name!r}"
        )
