"""Hooks for a Celery application: publishing a task is a send, and its arrival a receipt."""

import weakref
from collections.abc import Callable
from functools import partial
from importlib import import_module
from inspect import ismethod
from typing import Any

from .._headers import NAME, raw_stamps
from .._messages import log_after, log_recv, log_send
from .._tasks import Scope, current, new_id
from .calls import log_failure
from .hooking import CLOCK, wrap_method

_SCOPE = "_lamport_scope"  # the attribute of a running task's request
_TASK = "_lamport_task"  # the key that takes our id from a worker's main process to its pool


def instrument(app: Any, clock: Any) -> None:
    # Every way to publish ends here, retries and canvases too. The signal for publishing would
    # not say which application it comes from.
    def send_task(original: Callable[..., Any], name: str, *more: Any, **options: Any) -> Any:
        options["headers"] = dict(options.get("headers") or {})
        log_send(clock, options["headers"], f"publish {name}")
        try:
            return original(name, *more, **options)
        except BaseException as error:
            log_failure(clock, f"publish {name}", error)
            raise

    # Signals are shared by all applications, and connect each function only once.
    signals = import_module("celery.signals")
    signals.worker_init.connect(_hook_arrivals)
    signals.task_received.connect(_received)
    signals.task_prerun.connect(_start)
    signals.task_postrun.connect(_end)
    wrap_method(app, "send_task", send_task)


def _stamp_headers(message: Any) -> list[tuple[str, str | bytes]]:
    """A header can be any JSON value here, and a TypeError would stop the worker."""
    values = (it for it in raw_stamps(message.headers or ()) if it is not None)
    return [(NAME, it if isinstance(it, str | bytes) else repr(it)) for it in values]


def _hook_arrivals(sender: Any, **_: Any) -> None:
    """A run's task begins when its message arrives, which Celery logs before any signal."""
    if (clock := getattr(sender.app, CLOCK, None)) is None:
        return

    def start_strategy(
        name: str, original: Callable[..., Any], /, *given: Any, **options: Any
    ) -> Any:
        handle = original(*given, **options)

        def handle_in_task(message: Any, *more: Any, **named: Any) -> Any:
            with Scope(new_id()):
                log_recv(clock, _stamp_headers(message), f"take {name}")
                return handle(message, *more, **named)

        return handle_in_task

    for task in sender.app.tasks.values():
        wrap_method(task, "start_strategy", partial(start_strategy, task.name))


def _received(request: Any, **_: Any) -> None:
    if getattr(request.app, CLOCK, None) is None:
        return
    if not (stack := current.get()):  # it was registered after the worker began
        request.request_dict.pop(_TASK, None)
        return
    id = request.request_dict[_TASK] = stack[-1]
    current.set(())  # Celery may go on to start other runs, or to fork
    # These report a killed process or a time limit, in records that do not all name the run.
    for name in "on_failure", "on_timeout":
        setattr(request, name, _in_task(id, getattr(request, name)))


def _in_task(id: str, method: Callable[..., Any]) -> Callable[..., Any]:
    # A cycle would keep each message until a full collection. The pool holds the request.
    reference = weakref.WeakMethod(method) if ismethod(method) else lambda: method

    def call(*arguments: Any, **options: Any) -> Any:
        with Scope(id):
            return (alive := reference()) and alive(*arguments, **options)

    return call


def _start(task: Any, task_id: str, **_: Any) -> None:
    clock = getattr(task.app, CLOCK, None)
    if clock is not None and not task.request.is_eager:  # an eager one is part of its caller's task
        (task.request.headers or {}).pop(_TASK, None)  # or a retry would publish it
        taken = vars(task.request).pop(_TASK, None)
        scope = Scope(taken or new_id())
        scope.__enter__()
        setattr(task.request, _SCOPE, scope)
        log = log_after if taken else log_recv
        log(clock, _stamp_headers(task.request), f"run {task.name}[{task_id}]")


def _end(task: Any, **_: Any) -> None:
    if (scope := vars(task.request).pop(_SCOPE, None)) is not None:
        scope.__exit__(None, None, None)
