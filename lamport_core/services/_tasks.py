"""The task: which unit of work the running code belongs to. It lives in a context variable."""

import os
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar

current: ContextVar[str | None] = ContextVar("lamport_core.task", default=None)

_LEFT_TASK = "_lamport_task"  # on an exception


def new_id() -> str:
    """Random, so that workers which share a node need not agree, even across restarts."""
    return os.urandom(8).hex()


def task() -> AbstractContextManager[str]:
    """Start a task for a `with` block, and give its id. Records logged within have it as `task`."""
    return _NewTask()


class _NewTask:
    _id: str | None = None

    def __enter__(self) -> str:
        if self._id is not None:
            raise RuntimeError("this task has already begun: call task() for each block")
        self._id, self._before = new_id(), current.get()
        current.set(self._id)
        return self._id

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # An abandoned generator may be closed amid other work, which must keep its own task.
        if current.get() == self._id:
            current.set(self._before)
        if error is not None:
            mark(error, self._id)


class Scope:
    """Runs a block in a given task. Whatever the block leaves open ends with it."""

    def __init__(self, id: str) -> None:
        self._id = id

    def __enter__(self) -> None:
        self._token = current.set(self._id)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(ValueError):  # an abandoned coroutine is closed in another context
            current.reset(self._token)
        if error is not None:
            mark(error, self._id)


def mark(error: BaseException, id: str | None) -> None:
    """A server logs an unhandled error after its task has ended. This ties that record to it."""
    vars(error)[_LEFT_TASK] = id


def task_of(error: object) -> str | None:
    """The running task, or else the one that this exception came out of."""
    if (id := current.get()) is None and isinstance(error, BaseException):
        id = vars(error).get(_LEFT_TASK)
    return id
