"""Hooks for a requests.Session.

They sit on its adapters, which every redirect and every round of authentication passes through.
Sessions may share an adapter, so the hooks act only while an instrumented one is sending.
"""

import copy
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from .._messages import log_local
from .calls import Call, describe, log_failure
from .hooking import wrap_method

_clock: ContextVar[Any] = ContextVar("lamport_core.session_clock", default=None)
_call: ContextVar[Call | None] = ContextVar("lamport_core.call", default=None)

_HOOKED = "_lamport_hooked"  # the attribute of an adapter or a Retry
_hooking = threading.Lock()


def instrument(session: Any, clock: Any) -> None:
    def send(original: Callable[..., Any], request: Any, **options: Any) -> Any:
        is_redirect = _clock.get() is clock
        token = _clock.set(clock)
        try:
            return original(request, **options)
        except BaseException as error:
            if not is_redirect:
                log_failure(clock, describe(request), error)
            raise
        finally:
            _clock.reset(token)

    wrap_method(session, "send", send)
    wrap_method(session, "get_adapter", _get_adapter)


def _get_adapter(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Adapters may be mounted at any time, so each is hooked when it is first used."""
    adapter = original(*arguments, **options)
    if _HOOKED not in vars(adapter):
        with _hooking:
            if _HOOKED not in vars(adapter):
                wrap_method(adapter, "send", _send_stamped)
                setattr(adapter, _HOOKED, True)
    retry = getattr(adapter, "max_retries", None)
    if getattr(retry, "total", 0) != 0 and _HOOKED not in vars(retry):
        adapter.max_retries = _watched(retry)
    return adapter


def _send_stamped(original: Callable[..., Any], request: Any, *more: Any, **options: Any) -> Any:
    if (clock := _clock.get()) is None:
        return original(request, *more, **options)
    request = copy.copy(request)  # the caller may send it again, or from another thread
    request.headers = request.headers.copy()
    call = Call(clock, request)
    # An adapter that passes the request on to another must not have it stamped again.
    call_token, clock_token = _call.set(call), _clock.set(None)
    try:
        response = original(request, *more, **options)
    finally:
        _clock.reset(clock_token)
        _call.reset(call_token)
    call.answered(response.status_code, response.headers)
    return response


def _watched(retry: Any) -> Any:
    """urllib3 retries below the adapter, with the same headers, and tells only its Retry."""
    watched = copy.copy(retry)
    watched.increment = partial(_increment, retry)  # a partial, so that sessions still pickle
    setattr(watched, _HOOKED, True)
    return watched


def _increment(retry: Any, *arguments: Any, **options: Any) -> Any:
    call, response = _call.get(), options.get("response")
    if call is not None and response is not None:
        call.attempt_answered(response.status, response.headers)
    rest = retry.increment(*arguments, **options)  # raises if no tries are left
    if call is not None:
        log_local(call.clock, f"retry {call.name}")
    return _watched(rest)
