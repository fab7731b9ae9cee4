"""A mutex for each name in use. This member's own tasks take turns to ask for it."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ..._backend import Stamp
from ..._clocks.accepted import Clock
from ...protocols import LamportMutex, MutexMessage, RicartAgrawalaMutex
from .._base import Waiters, wake

Mutex = LamportMutex | RicartAgrawalaMutex
MUTEXES: dict[str, type[Mutex]] = {"ricart-agrawala": RicartAgrawalaMutex, "lamport": LamportMutex}


@dataclass(eq=False)
class Claim:
    name: str
    token: Stamp | None = None
    waiters: Waiters = field(default_factory=set)


class Locks:
    def __init__(
        self,
        kind: type[Mutex],
        peers: Iterable[int],
        clock: Clock,
        send: Callable[[int, str, MutexMessage], None],
    ) -> None:
        self._kind, self._peers, self._clock, self._send = kind, set(peers), clock, send
        self._locks: dict[str, tuple[Mutex, deque[Claim]]] = {}

    def claim(self, claim: Claim) -> None:
        mutex, claims = self._find(claim.name)
        if not claims:
            mutex.request()
        claims.append(claim)
        self._settle(claim.name)

    def drop(self, claim: Claim) -> None:
        mutex, claims = self._locks[claim.name]
        was_first = claims[0] is claim
        claims.remove(claim)
        if was_first:
            mutex.release()
            if claims:
                mutex.request()
        self._settle(claim.name)

    def receive(self, name: str, message: MutexMessage) -> None:
        self._find(name)[0].receive(message)
        self._settle(name)

    def remove_peer(self, node: int) -> None:
        self._peers.remove(node)
        for name, (mutex, _) in list(self._locks.items()):
            mutex.remove_peer(node)
            self._settle(name)

    def _find(self, name: str) -> tuple[Mutex, deque[Claim]]:
        if name not in self._locks:
            mutex = self._kind(self._clock.node, self._peers, clock=self._clock)
            self._locks[name] = mutex, deque()
        return self._locks[name]

    def _settle(self, name: str) -> None:
        mutex, claims = self._locks[name]
        for peer, message in mutex.outgoing():
            self._send(peer, name, message)
        if claims and claims[0].token is None and (token := mutex.token) is not None:
            claims[0].token = token
            wake(claims[0].waiters)
        if mutex.idle:
            del self._locks[name]
