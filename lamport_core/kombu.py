"""A faster stand-in for kombu.clocks.LamportClock, which is Celery's `app.clock`."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn, TypeVar

from ._backend import KombuCounter

__all__ = ["LamportClock"]

_Event = TypeVar("_Event", bound=Sequence[Any])
_Mutex = AbstractContextManager[Any]


class LamportClock(KombuCounter):
    """A thread-safe Lamport clock with the interface of kombu's.

    To use it in Celery: `app.clock = LamportClock()`.
    """

    def __init__(self, initial_value: int = 0, Lock: Callable[[], _Mutex] = threading.Lock) -> None:
        self.value = initial_value
        if Lock is threading.Lock:
            self._mutex: _Mutex = Lock()
        else:
            self.mutex = Lock()

    @property
    def mutex(self) -> _Mutex:
        """Holding this stops `forward` and `adjust`.

        The counter needs no lock of its own. So those methods take this one only once
        the program could be holding it: after it has read `mutex` or supplied a lock.
        """
        self.mutex = self._mutex
        return self._mutex

    @mutex.setter
    def mutex(self, mutex: _Mutex) -> None:
        self._mutex = mutex
        if hasattr(mutex, "acquire"):  # Celery's worker supplies a dummy that cannot be held
            self._obey_mutex()

    def sort_heap(self, h: Sequence[_Event]) -> _Event:
        """Pick the first of sorted (time, process, ...) events, as kombu does.

        A tie for the first time goes to the lowest process, leaving out the last
        of the tied events. Celery elects leaders this way, so workers with either
        clock must agree.
        """
        last = 0
        while last < max(len(h) - 1, 1) and h[last + 1][0] == h[0][0]:
            last += 1
        return h[min(range(last), key=lambda at: h[at][1], default=0)]

    def __str__(self) -> str:
        return f"{self.value}"

    def __repr__(self) -> str:
        return f"<LamportClock: {self}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot copy or pickle this clock: use LamportClock(clock.value)")


LamportClock._adopt_methods()
