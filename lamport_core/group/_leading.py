"""Stops a task as soon as the lock that it leads with is in doubt."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .._backend import Stamp
from ..errors import LockLostError
from ._engine import Engine, log
from ._holders import Holders

# We also look this often, to notice a failure, or time for which the machine was suspended.
LOOK_EVERY_S = 0.1


@asynccontextmanager
async def lead(
    engine: Engine, holders: Holders, name: str, wait_s: float | None
) -> AsyncIterator[Stamp]:
    # A block that ends while the lock is sure need not hear that its release has arrived.
    async with holders.hold(name, wait_s, awaits_release=False) as token:
        task = asyncio.current_task()
        assert task is not None
        earlier_cancels, is_stopped = task.cancelling(), False
        timer: asyncio.TimerHandle

        def lost_error() -> LockLostError:
            cause = engine.failure or "it could not renew its lease in time"
            return LockLostError(
                f"{engine.who} can no longer be sure of the lock {name!r}, which it held with "
                f"token {token}: {cause}"
            )

        def look() -> None:
            # This is a timer and not a task. So when a frozen process wakes, it cancels the leader
            # before that can take another step.
            nonlocal timer, is_stopped
            if (left_s := holders.sure_for_s(token)) > 0:
                timer = engine.loop.call_later(min(left_s, LOOK_EVERY_S), look)
            else:
                log.warning("%s", lost_error())
                is_stopped = task.cancel()

        if (left_s := holders.sure_for_s(token)) <= 0:
            raise lost_error()
        timer = engine.loop.call_later(min(left_s, LOOK_EVERY_S), look)
        try:
            yield token
        except asyncio.CancelledError:
            if is_stopped and task.cancelling() <= earlier_cancels + 1:
                raise lost_error() from None
            raise
        finally:
            timer.cancel()
            if is_stopped:
                task.uncancel()
        if is_stopped or holders.sure_for_s(token) <= 0:
            raise lost_error()
