"""Carries stamps between services in a header, and writes logs that `lamport` reads."""

from ._clients import instrument
from ._headers import extract, inject
from ._logs import JsonFormatter, StampFilter
from ._messages import log_recv, log_send
from ._middleware import ASGIMiddleware, WSGIMiddleware
from ._processors import stamp_patcher, stamp_processor
from ._tasks import task

__all__ = [
    "ASGIMiddleware",
    "JsonFormatter",
    "StampFilter",
    "WSGIMiddleware",
    "extract",
    "inject",
    "instrument",
    "log_recv",
    "log_send",
    "stamp_patcher",
    "stamp_processor",
    "task",
]
