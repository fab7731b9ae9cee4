"""Tells a request whether its lock was free, which the mutexes never say.

A ping follows the request to each peer. A peer that lets us have the lock says so before its pong.
So a request that has no token when the last pong arrives is blocked.
"""

from collections import deque
from collections.abc import Iterable

from .._transport import LockRequest


class Tries:
    def __init__(self, peers: Iterable[int]) -> None:
        self._requests: deque[LockRequest] = deque()
        self._answered = 0
        self._pongs = dict.fromkeys(peers, 0)

    def add(self, request: LockRequest) -> None:
        self._requests.append(request)

    def on_pong(self, node: int) -> None:
        self._pongs[node] += 1
        self._tell()

    def remove_peer(self, node: int) -> None:
        del self._pongs[node]
        self._tell()

    def _tell(self) -> None:
        while self._requests and all(pongs > self._answered for pongs in self._pongs.values()):
            request, self._answered = self._requests.popleft(), self._answered + 1
            request.blocked = request.token is None
            request.changed.set()
