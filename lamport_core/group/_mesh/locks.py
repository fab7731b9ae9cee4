"""The mesh's named locks: one distributed mutex for each name in use.

A mutex allows one request from each member at a time, so this member's tasks queue for it here.
"""

from collections import deque
from collections.abc import Callable, Iterable

from ..._backend import Stamp
from ..._clocks.accepted import AcceptedClock
from ...protocols import LamportMutex, MutexMessage, RicartAgrawalaMutex
from .._transport import LockRequest

Mutex = LamportMutex | RicartAgrawalaMutex
MUTEXES: dict[str, type[Mutex]] = {"ricart-agrawala": RicartAgrawalaMutex, "lamport": LamportMutex}


class Locks:
    def __init__(
        self,
        mutex_class: type[Mutex],
        peers: Iterable[int],
        clock: AcceptedClock,
        send: Callable[[int, str, MutexMessage], None],
    ) -> None:
        self._mutex_class, self._peers, self._clock, self._send = (
            mutex_class,
            set(peers),
            clock,
            send,
        )
        self._locks: dict[str, tuple[Mutex, deque[LockRequest]]] = {}
        self._tokens: set[Stamp | None] = set()  # of the locks that we hold

    def is_held_by(self, token: Stamp) -> bool:
        return token in self._tokens

    def request(self, request: LockRequest) -> bool:
        """Returns whether it is this member's first in the queue."""
        mutex, requests = self._get_or_create(request.name)
        if not requests:
            mutex.request()
        requests.append(request)
        self._send_and_grant(request.name)
        return len(requests) == 1

    def release(self, request: LockRequest) -> None:
        mutex, requests = self._locks[request.name]
        self._tokens.discard(request.token)
        was_first = requests[0] is request
        requests.remove(request)
        if was_first:
            mutex.release()
            if requests:
                mutex.request()
        self._send_and_grant(request.name)

    def receive(self, name: str, message: MutexMessage) -> None:
        mutex, _ = self._get_or_create(name)
        mutex.receive(message)
        self._send_and_grant(name)

    def remove_peer(self, node: int) -> None:
        self._peers.remove(node)
        for name, (mutex, _) in list(self._locks.items()):
            mutex.remove_peer(node)
            self._send_and_grant(name)

    def _get_or_create(self, name: str) -> tuple[Mutex, deque[LockRequest]]:
        if name not in self._locks:
            mutex = self._mutex_class(self._clock.node, self._peers, clock=self._clock)
            self._locks[name] = mutex, deque()
        return self._locks[name]

    def _send_and_grant(self, name: str) -> None:
        mutex, requests = self._locks[name]
        for peer, message in mutex.outgoing():
            self._send(peer, name, message)
        if requests and requests[0].token is None and (token := mutex.token) is not None:
            requests[0].token = token
            self._tokens.add(token)
            requests[0].changed.set()
        if mutex.idle:
            del self._locks[name]
