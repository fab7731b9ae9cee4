"""`instrument`, with a file for each library. None imports its library before the user has."""

import sys
from typing import TypeVar

from ..._common import checks
from .._accepted import AnyClock, check_clock
from . import celery, httpx, requests
from .hooking import CLOCK

_Client = TypeVar("_Client")

_KINDS = [
    ("requests", "Session", requests.instrument),
    ("httpx", "Client", httpx.instrument),
    ("httpx", "AsyncClient", httpx.instrument_async),
    ("celery", "Celery", celery.instrument),
]


def instrument(client: _Client, clock: AnyClock) -> _Client:
    """Stamp and log all that this client sends and receives, and return it.

    It is a requests.Session, an httpx.Client or AsyncClient, or a celery.Celery. Replies move the
    clock, so use the client only for services that you trust.
    """
    check_clock(clock)
    for module, name, hook in _KINDS:
        if isinstance(client, getattr(sys.modules.get(module), name, ())):
            if (earlier := getattr(client, CLOCK, None)) is None:
                hook(client, clock)
                setattr(client, CLOCK, clock)
            elif earlier is not clock:
                raise ValueError(
                    f"this {name} is already instrumented with {earlier!r}. "
                    "Give each clock a client of its own."
                )
            return client
    expected = "a requests.Session, an httpx.Client or AsyncClient, or a celery.Celery"
    raise checks.wrong_type("client", expected, client)
