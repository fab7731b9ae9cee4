"""Hooks for a Celery application: publishing a task is a send, and running it a receipt."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from .._messages import log_recv, log_send
from .._tasks import Scope, new_id
from .calls import log_failure
from .hooking import CLOCK, wrap_method

_SCOPE = "_lamport_scope"  # the attribute of a running task's request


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
    signals.task_prerun.connect(_start)
    signals.task_postrun.connect(_end)
    wrap_method(app, "send_task", send_task)


def _start(task: Any, task_id: str, **_: Any) -> None:
    clock = getattr(task.app, CLOCK, None)
    if clock is not None and not task.request.is_eager:  # an eager one is part of its caller's task
        scope = Scope(new_id())
        scope.__enter__()
        setattr(task.request, _SCOPE, scope)
        log_recv(clock, task.request.headers, f"run {task.name}[{task_id}]")


def _end(task: Any, **_: Any) -> None:
    if (scope := vars(task.request).pop(_SCOPE, None)) is not None:
        scope.__exit__(None, None, None)
