"""`lamport lock`: takes the lock, and tells the guard process for as long as it is sure of it."""

import argparse
import asyncio
import os
import re
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from ... import Stamp
from ...errors import GroupError, LockTimeoutError, UnavailableError
from ...group import Group
from .._terminal import printable
from . import guard
from .guard import NOT_KEPT, PASSED_ON
from .member import REFUSED, WRONG_USE, make_member, status_for

OUTAGE_S = 60  # how long the servers may be away, unless --wait is shorter
LEAVE_S = 2  # if the release is not confirmed by then, the lock passes on when its lease ends
MAX_JOINS = 5
WAITER_LOOKS_S = 0.25  # for signals. It is not more often, as there may be hundreds of waiters
SENT_BY_KERNEL = 0x80  # a signal's si_code

_received: set[int] = set()  # the signals that this process has had


class _CommandFailedError(Exception):
    """Ends the block of `once`, so that its key is not done."""


class _PlaceLostError(Exception):
    """The member failed while it waited, as when the server lost writes. Another can ask again."""


def say(message: str) -> None:
    guard.say(printable(message))


def run_locked(arguments: argparse.Namespace) -> int:
    deadline = None if arguments.wait is None else guard.now() + arguments.wait
    for tries_left in reversed(range(MAX_JOINS)):
        wait_s = None if deadline is None else max(0, deadline - guard.now())
        try:
            return _join_and_run(arguments, wait_s)
        except _PlaceLostError as error:
            if number := _signal_to_give_up():
                return 128 + number
            if not tries_left:
                say(f"the command did not run: {error}")
    return REFUSED


def _join_and_run(arguments: argparse.Namespace, wait_s: float | None) -> int:
    command = arguments.command[1:] if arguments.command[0] == "--" else arguments.command
    whole_wait_s, lease_s = arguments.wait, arguments.lease
    busy_status: int | None = arguments.busy_status
    timeout_s = max(lease_s, OUTAGE_S if whole_wait_s is None else min(whole_wait_s, OUTAGE_S))
    has_key = arguments.once is not None
    try:
        group = make_member(arguments, "lock", lease_s=lease_s, timeout_s=timeout_s)
        lock = (
            group.once(arguments.name, arguments.once, wait_s=wait_s)
            if has_key
            else group.lock(arguments.name, wait_s=wait_s, limit=arguments.limit)
        )
    except ValueError as error:
        say(str(error))
        return WRONG_USE
    # We ask for these signals, as a handler would not learn who sent them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    try:
        status = asyncio.run(_hold_and_run(group, lock, command, lease_s, has_key))
    except (LockTimeoutError, GroupError) as error:
        if busy_status is not None and isinstance(error, LockTimeoutError):
            return busy_status
        say(re.sub(r"wait_s=[\d.e+-]*\d", f"--wait {whole_wait_s or 0:g}", str(error)))
        return status_for(error)
    finally:
        _take_signals()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if status == 128 + signal.SIGINT and signal.SIGINT in _received:
        # A shell goes on with its script unless Ctrl-C has ended us too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status


async def _hold_and_run(
    group: Group,
    lock: AbstractAsyncContextManager[Stamp | None],
    command: list[str],
    lease_s: float,
    has_key: bool,
) -> int:
    status = None
    giving_up = asyncio.create_task(_cancel_on_a_signal(asyncio.current_task()))
    try:
        async with asyncio.timeout(None) as limit, group, _turn(lock) as token:
            giving_up.cancel()
            if number := _signal_to_give_up():
                status = 128 + number
            elif token is None:
                status = 0
            else:
                status = await _run_guarded(command, token, partial(group.holds, token), lease_s)
            # A key is worth waiting for, since without it the command would run again.
            if status or not (has_key and token):
                limit.reschedule(asyncio.get_running_loop().time() + LEAVE_S)
            if status and has_key:
                raise _CommandFailedError
    except _CommandFailedError:
        pass
    except asyncio.CancelledError:
        return 128 + giving_up.result()
    except GroupError as error:
        if status is None:
            raise
        say(str(error))
    except TimeoutError:
        if status is None:
            raise
        say(f"the release was not confirmed, so the lock may stay taken for {lease_s:g} s")
    return NOT_KEPT if status is None else status


@asynccontextmanager
async def _turn(lock: AbstractAsyncContextManager[Stamp | None]) -> AsyncIterator[Stamp | None]:
    async with AsyncExitStack() as stack:
        try:
            token = await stack.enter_async_context(lock)
        except (LockTimeoutError, UnavailableError):
            raise
        except GroupError as error:
            raise _PlaceLostError(error) from None
        yield token


async def _cancel_on_a_signal(task: asyncio.Task[Any] | None) -> int:
    assert task is not None
    while not (number := _signal_to_give_up()):
        await asyncio.sleep(WAITER_LOOKS_S)
    task.cancel()
    return number


def _signal_to_give_up() -> int:
    """Or 0. One that is ignored, as under nohup, does not count."""
    _take_signals()
    return next((it for it in _received if signal.getsignal(it) != signal.SIG_IGN), 0)


def _take_signals() -> list[signal.struct_siginfo]:
    infos = list(iter(partial(signal.sigtimedwait, PASSED_ON, 0), None))
    _received.update(info.si_signo for info in infos)
    return infos


async def _run_guarded(
    command: list[str], token: Stamp, holds: Callable[[], bool], lease_s: float
) -> int:
    look_s = guard.look_every_s(lease_s)
    others = frozenset(guard.descendants())  # a shell may have left us children of its own
    guard.adopt_orphans()
    guard_end, our_end = os.pipe()
    os.set_inheritable(guard_end, True)
    os.set_blocking(our_end, False)
    process = subprocess.Popen(
        [sys.executable, "-IS", guard.__file__, *map(str, [guard_end, lease_s]), *command],
        env={**guard.given_environment(), b"LAMPORT_TOKEN": str(token).encode()},
        close_fds=False,  # the command gets the files that we were given
    )
    os.close(guard_end)
    sure_at = guard.now()
    while process.poll() is None:
        asked_at = guard.now()
        if not holds():
            break
        sure_at = asked_at
        with suppress(BlockingIOError, BrokenPipeError):
            for number, is_key in (0, False), *_signals_to_pass_on():
                os.write(our_end, guard.MESSAGE.pack(sure_at, number, is_key))
        await _sleep_through_a_loss(look_s)
    os.close(our_end)
    if is_lost := process.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(sure_at + guard.RUN_ON_PART * lease_s - guard.now())
    # The guard leaves nothing behind, unless it was itself killed or frozen.
    while guard.signal_descendants(signal.SIGKILL, others):
        await _sleep_through_a_loss(look_s)
    if is_lost:
        process.wait()
        return NOT_KEPT
    return guard.shell_status(process.wait())


async def _sleep_through_a_loss(seconds: float) -> None:
    """A lost lock cancels its block, but the command has yet to be ended."""
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(seconds)


def _signals_to_pass_on() -> list[tuple[int, bool]]:
    """Each with whether it is from a key on the terminal."""
    keys, infos = (signal.SIGINT, signal.SIGQUIT), _take_signals()
    return [(it.si_signo, it.si_signo in keys and it.si_code == SENT_BY_KERNEL) for it in infos]
