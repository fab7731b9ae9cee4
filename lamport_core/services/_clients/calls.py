"""Logs one HTTP request, with its replies or its failure."""

from typing import Any
from urllib.parse import urlsplit

from .._headers import raw_stamps
from .._messages import log_local, log_recv, log_send


def describe(request: Any) -> str:
    """Without the credentials and the query, which may be secret."""
    try:
        url = urlsplit(str(request.url))
    except ValueError:
        return str(request.method)
    return f"{request.method} {url.netloc.rpartition('@')[2]}{url.path}"


def log_failure(clock: Any, what: str, error: BaseException) -> None:
    """Only the error's class, since its text may hold the whole URL."""
    log_local(clock, f"{what} failed: {type(error).__name__}")


class Call:
    """Making one stamps the request and logs its send."""

    def __init__(self, clock: Any, request: Any) -> None:
        self.clock, self.name = clock, describe(request)
        self._received: list[object] = []
        log_send(clock, request.headers, f"call {self.name}")

    def attempt_answered(self, status: int, headers: Any) -> None:
        """A reply that the transport has seen, and may drop in order to try again."""
        if raw_stamps(headers):
            self.answered(status, headers)

    def answered(self, status: int, headers: Any) -> None:
        stamps = [it.decode("latin-1") if type(it) is bytes else it for it in raw_stamps(headers)]
        if not stamps or stamps != self._received:
            self._received = stamps
            log_recv(self.clock, headers, f"{status} from {self.name}")
