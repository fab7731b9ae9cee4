"""Starts a task for each request, receives its stamp, and stamps its response."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextlib import suppress
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from .._clocks.interface import Clock
from .._common import checks
from ._accepted import AnyClock, check_clock
from ._bodies import Steps, in_task
from ._headers import NAME, stamp_texts
from ._messages import log_recv, log_send, log_untrusted
from ._tasks import Scope, current, new_id

Request = MutableMapping[str, Any]  # an ASGI scope or a WSGI environ
Trust = bool | Callable[[Any], bool]

_RESPONSES = {"http.response.start", "websocket.accept", "websocket.http.response.start"}


def _checked_trust(trust: Trust) -> Callable[[Any], bool]:
    if isinstance(trust, bool):
        return lambda _: trust
    if not callable(trust):
        raise checks.wrong_type("trust", "True, False or a function of the request", trust)
    if iscoroutinefunction(trust):  # a coroutine is truthy, so every caller would be trusted
        raise TypeError("trust must be a plain function, not an async one")
    return lambda request: (answer := trust(request)) and not isawaitable(answer)


class _Gate:
    """Keeps the stamps of untrusted callers from the clock."""

    def __init__(self, trust: Trust) -> None:
        self._trusts = _checked_trust(trust)
        self._has_warned = False

    def admit(self, request: Request, headers: object, caller: object) -> object:
        """The headers, or None if they may not move the clock."""
        if self._trusts(request):
            return headers
        if stamp_texts(headers):
            is_first, self._has_warned = not self._has_warned, True
            log_untrusted(caller, is_first=is_first)
        return None


class _OutsideTask:
    """Calls a server's `receive` or `send` in the task that the request came in with, if any.

    A server may resume reading there, or start the connection's next request. The event loop then
    keeps the context for all later requests on that connection.
    """

    def __init__(self, function: Callable[..., Awaitable[Any]]) -> None:
        self._function, self._tasks = function, current.get()

    async def __call__(self, *message: Request) -> Any:
        token = current.set(self._tasks)
        try:
            return await self._function(*message)
        finally:
            with suppress(ValueError):  # an abandoned coroutine is closed in another context
                current.reset(token)

    def __getattr__(self, name: str) -> Any:
        """Some applications reach the connection through `receive.__self__`."""
        return getattr(vars(self).get("_function"), name)


class ASGIMiddleware:
    """Wraps an ASGI application. The request's own stamp is in `scope["lamport.stamp"]`.

    Only a caller for which `trust(scope)` is true may move the clock; True and
    False trust every caller or none. A bad header never fails a request.
    """

    def __init__(
        self, app: Callable[..., Awaitable[None]], clock: AnyClock, *, trust: Trust
    ) -> None:
        self._clock: Clock[Any] = check_clock(clock)
        self._app, self._gate = app, _Gate(trust)

    async def __call__(
        self, scope: Request, receive: Any, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self._app(scope, receive, send)
        event = f"{scope.get('method', 'WEBSOCKET')} {scope['path']}"
        scope = {**scope, "headers": list(scope["headers"])}
        task, receive, send_outside = new_id(), _OutsideTask(receive), _OutsideTask(send)

        async def send_stamped(message: Request) -> None:
            if message["type"] in _RESPONSES:
                # log_send matches the types of the first header, so put a bytes one in front.
                headers = [(b"", b""), *message.get("headers", ())]
                with Scope(task):  # the application may answer from another task
                    log_send(self._clock, headers, f"{message.get('status', 101)} for {event}")
                await send({**message, "headers": headers[1:]})  # where access logs are written
            else:
                await send_outside(message)

        with Scope(task):
            headers = self._gate.admit(scope, scope["headers"], scope.get("client"))
            scope["lamport.stamp"] = log_recv(self._clock, headers, event)
            await self._app(scope, receive, send_stamped)


class WSGIMiddleware:
    """Wraps a WSGI application. The request's own stamp is in `environ["lamport.stamp"]`.

    Only a caller for which `trust(environ)` is true may move the clock; True and
    False trust every caller or none. A bad header never fails a request.
    """

    def __init__(
        self, app: Callable[..., Iterable[bytes]], clock: AnyClock, *, trust: Trust
    ) -> None:
        self._clock: Clock[Any] = check_clock(clock)
        self._app, self._gate = app, _Gate(trust)

    def __call__(self, environ: Request, start_response: Callable[..., Any]) -> Iterable[bytes]:
        event = f"{environ['REQUEST_METHOD']} {environ.get('PATH_INFO', '')}"
        task = new_id()

        def start_stamped(
            status: str, headers: list[tuple[str, str]], exc_info: object = None
        ) -> Any:
            headers = list(headers)  # the application may use its list again
            with Scope(task):
                log_send(self._clock, headers, f"{status[:3]} for {event}")
            return start_response(status, headers, exc_info)

        def start() -> Iterable[bytes]:
            given = {NAME: environ.get("HTTP_LAMPORT_STAMP")}
            headers = self._gate.admit(environ, given, environ.get("REMOTE_ADDR"))
            environ["lamport.stamp"] = log_recv(self._clock, headers, event)
            return self._app(environ, start_stamped)

        steps = Steps(task)
        return in_task(steps.run(start), steps, environ)
