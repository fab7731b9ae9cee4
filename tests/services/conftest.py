import io
import json
import logging

import pytest

from lamport_core import HybridClock, LamportClock
from lamport_core.services import JsonFormatter, StampFilter


@pytest.fixture(params=[LamportClock, HybridClock])
def clock(request):
    return request.param(7)


@pytest.fixture
def handle():
    """Call it to add a handler to the root logger, which is at INFO."""
    root, handlers = logging.getLogger(), []
    level = root.level
    root.setLevel(logging.INFO)
    yield lambda handler: handlers.append(handler) or root.addHandler(handler)
    root.setLevel(level)
    for handler in handlers:
        root.removeHandler(handler)


@pytest.fixture
def lines(clock, handle):
    """Call it for the stamped records so far, without those of the HTTP libraries."""
    handler = logging.StreamHandler(stream := io.StringIO())
    handler.addFilter(lambda record: not record.name.startswith(("httpx", "urllib3")))
    handler.addFilter(StampFilter(clock))
    handler.setFormatter(JsonFormatter())
    handle(handler)
    return lambda: list(map(json.loads, stream.getvalue().splitlines()))
