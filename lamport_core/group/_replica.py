"""Replica: runs a machine on a group's messages, with tasks that send, apply and take snapshots."""

import asyncio
import os
from collections.abc import Coroutine
from contextlib import suppress
from inspect import iscoroutinefunction
from random import random
from typing import Any, Literal, Self, SupportsIndex

from .._backend import Stamp
from .._common import checks
from ..errors import BacklogError, GroupError, LamportError, UnavailableError
from ..protocols._batches import MESSAGE_OVERHEAD_BYTES
from ..protocols._replica.formats import ENVELOPE_BYTES, SUBMIT, SYNC
from ..protocols._replica.snapshots import Snapshots
from ..protocols._replica.state import Machine, ReplicaState
from ._arguments import Payload, as_bytes
from ._group import Controls, Group
from ._membership import log, wait_for_next
from ._transport import HURRIED_PATIENCE_S, History

# A caller that waits holds back its own next submit. One that has cancelled does not.
MAX_CANCELLED_BYTES = 2**26
WATCH_EVERY_S, WATCH_EVERY_RECORDS = 1.0, 4  # both pass between looks at the stream's length
LOOK_AGAIN_S = 0.25
_HURRIED = asyncio.CancelledError, KeyboardInterrupt, TimeoutError


class Replica:
    """One copy of a replicated state machine. Enter it with `async with`, which enters the group.

    `machine` has `apply(stamp, data)`, `snapshot() -> bytes` and `restore(data)`.
    Every replica must start with an equal machine, and `apply` must depend only
    on the machine and its arguments.

    On a server, a snapshot is stored after every `snapshot_every` messages, and a
    newcomer starts from the latest. `trim=True` drops the history that the
    snapshots cover. A mesh has no history, so there neither has any effect.

    If what followed the latest snapshot is lost, a replica refuses to start, and
    its error gives that snapshot's id. Pass it as `recover_from` to go on from it.
    """

    def __init__(
        self,
        group: Group,
        machine: Machine,
        *,
        snapshot_every: SupportsIndex = 100_000,
        trim: bool = False,
        recover_from: str | None = None,
    ) -> None:
        self._controls = _checked_controls(group)
        _check_machine(machine)
        if not (every := checks.integer(snapshot_every, "snapshot_every", checks.MAX_COUNT)):
            raise ValueError("snapshot_every must be at least 1, got 0")
        if not isinstance(recover_from, str | None):
            raise checks.wrong_type("recover_from", "str", recover_from)
        self._recover_from = recover_from
        self._group, self._member, self._trim = group, self._controls.member, bool(trim)
        self._machine, self._snapshot_every = machine, every
        self._phase: Literal["new", "open", "leaving", "left"] = "new"
        self._snapshots: Snapshots | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._saving: asyncio.Task[None] | None = None
        self._is_snapshot_due, self._may_save = False, True
        self._has_outgoing, self._all_sent = asyncio.Event(), asyncio.Event()
        self._cancelled_bytes = 0  # among the state's outgoing messages
        self._cause: BaseException | None = None  # of the failure, if it was this replica's own
        self._has_raised_failure = False  # to the application, and not just in our own tasks

    async def __aenter__(self) -> Self:
        await self._group.__aenter__()
        self._max_data_bytes = self._controls.max_payload - ENVELOPE_BYTES
        history = self._controls.history
        first_id = history and history.stream_id  # it changes when the server restarts
        # Not before now, since forks of a replica that is not yet entered must not share a session.
        self._state = ReplicaState(
            self._machine,
            int.from_bytes(os.urandom(8)),
            self._snapshot_every,
            on_snapshot_due=self._on_snapshot_due,
            on_first_stray=self._on_first_stray,
            may_have_lost_writes=lambda: first_id != (history and history.stream_id),
        )
        try:
            if history:
                await self._start_from_snapshot(history)
            self._tasks += [self._start(self._send()), self._start(self._apply())]
            await self._sync()
        except BaseException as error:
            await self._close(type(error))
            raise
        self._phase = "open"
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_hurried = kind is not None and issubclass(kind, _HURRIED)
        try:
            # First, since a task inside a lock may need more submits to finish its block.
            await self._controls.holders.stop_all(hurried=is_hurried)
            self._phase = "leaving"
            if is_hurried:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._finish_in_a_hurry(), HURRIED_PATIENCE_S)
            else:
                await self._finish()
        except BaseException as error:
            kind = type(error)
            raise
        finally:
            await self._close(kind)
        if self._member.failure and kind is None and not self._has_raised_failure:
            raise self._error()

    async def submit(self, data: Payload) -> Any:
        """Have every replica apply `data`. Returns or raises what `machine.apply` did here.

        Cancelling ends only the wait: `data` is still applied, once.
        """
        if type(data) is not bytes:
            data = as_bytes(data, "data")
        self._check_open()
        if len(data) > (limit := self._max_data_bytes):
            raise ValueError(
                f"data has {len(data)} bytes, past this replica's limit of {limit}. "
                "Split it, or submit a reference to it."
            )
        return await self._call(SUBMIT, data)

    async def sync(self) -> None:
        """Wait until the machine has every submit that had returned, at any replica, by now."""
        self._check_open()
        await self._call(SYNC, b"")

    def __repr__(self) -> str:
        time = 0 if self._phase == "new" else self._state.time
        return f"<Replica at time {time} of {self._group!r}>"

    # Sending

    def _check_open(self) -> None:
        if self._member.failure:
            self._has_raised_failure = True
            raise self._error()
        if self._phase == "new":
            raise GroupError("this replica is not entered yet: use it inside `async with`")
        if self._phase != "open":
            raise GroupError("this replica has left its group")
        if self._cancelled_bytes > MAX_CANCELLED_BYTES:
            raise BacklogError(
                f"{self._cancelled_bytes} bytes of cancelled calls still wait to be sent, past the "
                f"limit of {MAX_CANCELLED_BYTES}. This call was not sent: try it again later."
            )

    async def _call(self, kind: int, data: bytes) -> Any:
        queue = self._state.outgoing
        try:
            return await self._enqueue(kind, data)
        except asyncio.CancelledError:
            if queue is self._state.outgoing:
                self._cancelled_bytes += len(data) + MESSAGE_OVERHEAD_BYTES
            raise
        except GroupError as error:
            self._has_raised_failure |= str(error) == self._member.failure
            raise

    async def _sync(self) -> None:
        if self._member.failure:
            raise self._error()
        await self._enqueue(SYNC, b"")

    def _enqueue(self, kind: int, data: bytes) -> asyncio.Future[Any]:
        answer = self._member.loop.create_future()
        self._state.send(kind, data, answer)
        self._send_soon()
        return answer

    def _send_soon(self) -> None:
        self._all_sent.clear()
        self._has_outgoing.set()

    async def _send(self) -> None:
        state, group = self._state, self._group
        while True:
            while messages := state.outgoing:
                state.outgoing, self._cancelled_bytes = [], 0
                await group.broadcast_many(messages)
            self._all_sent.set()
            await wait_for_next(self._has_outgoing)

    # Applying

    async def _apply(self) -> None:
        group, on_message = self._group, self._state.on_message
        history, snapshots = self._controls.history, self._snapshots
        while True:
            try:
                stamp, message = await anext(group)
            except GroupError as error:
                if self._member.failure or not (history and snapshots):
                    raise
                await self._wait_for_later_snapshot(snapshots, history, error)
                await self._read_on(history)
                continue
            if history and snapshots and history.outages() != snapshots.compared_outages:
                await snapshots.compare_after_outage()
                self._send_soon()
            on_message(stamp, message)

    async def _wait_for_later_snapshot(
        self, snapshots: Snapshots, history: History, read_error: GroupError
    ) -> None:
        """The index that we read may be out of date, or a replica may be about to write one."""
        for _ in self._looks():
            if await snapshots.restore_latest():
                log.warning("node %d fell behind, and restored a snapshot", self._member.node)
                return
            await asyncio.sleep(LOOK_AGAIN_S)
        if self._recover_from and self._phase == "new":
            await snapshots.recover(self._recover_from, history.time)
            if await snapshots.restore_latest():
                return
        way_out = "There is no snapshot to go on from. To start empty, use another group name."
        if latest := await snapshots.latest_id():
            way_out = f"To go on without the lost submits, pass recover_from={latest!r}."
        cause = str(read_error).partition(". ")[0]  # its advice is for other readers
        raise GroupError(
            f"it cannot read on from time {self._state.time} ({cause}), and no later snapshot came "
            f"within timeout_s={self._member.timeout_s}. A replica that still runs will store a "
            f"new one. {way_out} If a limit of the stream dropped the messages, raise it, or lower "
            "snapshot_every."
        )

    async def _read_on(self, history: History) -> None:
        """From the snapshot that was just restored."""
        node, time = self._member.node, self._state.time
        if await self._has_reached(history, time):
            log.info("node %d starts from the snapshot at time %d", node, time)
        else:
            problem = f"the stream has lost messages that the snapshot from time {time} covers"
            if self._phase != "new":  # our calls under way could land before that time
                raise GroupError(f"{problem}. Start the replica again, to go on from it.")
            log.warning("%s. Node %d goes on from it, and any later ones are lost", problem, node)
        history.read_from(time)
        self._send_soon()

    async def _has_reached(self, history: History, time: int) -> bool:
        """Whether the stream has. This member may still be reading up to its end."""
        if history.time < time:
            assert self._snapshots
            end = (await self._snapshots.measure_history()).last_position
            for _ in self._looks():
                if history.time >= time or history.position >= end:
                    break
                await asyncio.sleep(LOOK_AGAIN_S)
                self._member.check_open()
        return history.time >= time

    def _looks(self) -> range:
        return range(1 + int(self._member.timeout_s / LOOK_AGAIN_S))

    def _on_first_stray(self, stamp: Stamp) -> None:
        log.warning(
            "node %d skips the message %s, and any others that no Replica submitted",
            self._member.node,
            stamp,
        )

    # Snapshots

    async def _start_from_snapshot(self, history: History) -> None:
        assert history.stream_id is not None
        try:
            self._snapshots = Snapshots(
                self._state,
                await history.open_snapshots(),
                history.stream_id,
                outages=history.outages,
                sync=self._sync,
                trim=history.trim if self._trim else None,
            )
            size = await self._snapshots.measure_history()
            await self._snapshots.follow_stream_that_began_anew(size, history.time)
            if self._recover_from:
                await self._snapshots.recover(
                    self._recover_from, history.time, of_other_stream=True
                )
            if await self._snapshots.restore_latest(is_starting=True):
                await self._read_on(history)
        except Exception as error:
            self._fail(error)
            raise self._error() from error
        self._tasks.append(self._start(self._watch_history(self._snapshots, history)))

    async def _watch_history(self, snapshots: Snapshots, history: History) -> None:
        looked_at = 0
        while True:
            await asyncio.sleep(WATCH_EVERY_S * (0.5 + random()))  # so that one replica is first
            if history.position < looked_at + WATCH_EVERY_RECORDS or self._is_saving():
                continue
            looked_at = history.position
            with suppress(LamportError):  # a fault that lasts fails the group, or a later save
                if await snapshots.is_overdue(self._snapshot_every):
                    await self._sync()  # so that the snapshot's time is the group's
                    self._state.needed_time = self._state.time
                    self._on_snapshot_due()

    def _is_saving(self) -> bool:
        return self._saving is not None and not self._saving.done()

    def _on_snapshot_due(self) -> None:
        if self._snapshots and self._may_save:
            self._start_saving(self._snapshots)

    def _start_saving(self, snapshots: Snapshots) -> asyncio.Task[None]:
        self._is_snapshot_due = True
        if not self._saving or self._saving.done():
            self._saving = asyncio.create_task(self._save(snapshots))
        return self._saving

    async def _save(self, snapshots: Snapshots) -> None:
        """A failure here loses nothing, so the replica goes on, and tries again at the next."""
        while self._is_snapshot_due and not self._member.failure:
            self._is_snapshot_due = False
            try:
                await snapshots.save_and_trim()
            except Exception as error:
                if not self._member.failure:
                    log.error(
                        "node %d could not store a snapshot or trim, so the history grows: %s",
                        self._member.node,
                        error,
                        exc_info=not isinstance(error, LamportError),
                    )

    # Failing and leaving

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._on_task_ended)
        return task

    def _on_task_ended(self, task: asyncio.Task[None]) -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if self._phase != "left":
            self._fail(error)

    def _fail(self, error: BaseException | None) -> None:
        if not self._member.failure:
            self._cause = error
            reason = str(error) if isinstance(error, LamportError) else repr(error)
            kind = UnavailableError if isinstance(error, UnavailableError) else GroupError
            self._controls.fail(kind(f"the replica at node {self._member.node} stopped: {reason}"))
        self._all_sent.set()
        self._state.fail_pending(self._error)

    def _error(self) -> GroupError:
        error = self._member.failure_type(
            self._member.failure
            or "this replica left before the call had its answer. A submit may still be applied."
        )
        error.__cause__ = self._cause
        return error

    async def _finish(self) -> None:
        """Wait for the calls under way, and for a snapshot that has fallen to this replica."""
        if self._state.has_pending:
            with suppress(GroupError):
                await self._sync()
        self._may_save = False
        if self._saving and not self._member.failure:
            await asyncio.wait([self._saving])
        # Once no replica runs, nobody takes a snapshot before a limit drops our messages. Storing
        # one can take a sync, which is one more such message.
        snapshots, state, saved_number = self._snapshots, self._state, None
        while snapshots and snapshots.is_history_limited and saved_number != state.last_number:
            saved_number, state.needed_time = state.last_number, state.time
            await asyncio.wait([self._start_saving(snapshots)])

    async def _finish_in_a_hurry(self) -> None:
        await self._all_sent.wait()
        if self._snapshots and self._snapshots.is_history_limited:
            await self._finish()

    async def _close(self, kind: type[BaseException] | None) -> None:
        self._phase, self._may_save = "left", False
        tasks = [*self._tasks, self._saving] if self._saving else self._tasks
        try:
            # nats-py can swallow a cancellation.
            while running := [task for task in tasks if task.cancel()]:
                await asyncio.wait(running, timeout=0.05)
        except BaseException as error:
            kind = type(error)
            raise
        finally:
            self._state.fail_pending(self._error)
            if self._member.failure:  # we raise it ourselves, with its cause
                self._member.failure_raised = True
            await self._group.__aexit__(kind)


def _checked_controls(group: object) -> Controls:
    if not isinstance(group, Group):
        raise checks.wrong_type("group", "a Group, such as a PostgresGroup", group)
    controls = Controls(group)
    if controls.member.phase != "new":
        raise ValueError("a Replica enters its group itself: give it one that was never entered")
    if controls.read_error:
        raise ValueError("a Replica must read every message: make its group without deliver=False")
    if controls.history and not controls.history.is_read_from_start:
        raise ValueError("a Replica starts from the latest snapshot: make its group without after=")
    return controls


def _check_machine(machine: object) -> None:
    for name in "apply", "snapshot", "restore":
        if not callable(method := getattr(machine, name, None)):
            raise TypeError(
                "machine must have the methods apply(stamp, data), snapshot() and restore(data), "
                f"and {type(machine).__name__} has no {name}"
            )
        if iscoroutinefunction(method):
            raise TypeError(f"machine.{name} must be a plain function, not `async def`")
