"""A clock for each thread, called a shard.

No lock is needed, because every change to shared state is a single atomic call on a deque, a list
or a clock.
"""

from __future__ import annotations

from _thread import _local
from collections import Counter, deque
from collections.abc import Iterable
from itertools import islice

from .._backend import LamportClock
from .._common import checks, error_messages, hints
from .._common.checks import MAX_NODE
from ..errors import LamportError

_MAX_JUMP = 2**40


class ShardedClock:
    """A LamportClock for each thread, so that threads do not contend for one counter.

    `nodes` are the ids for the threads' clocks, and no other clock may use them.
    Stamps are unique, but are ordered across threads only through `recv` or `sync`.
    """

    def __init__(self, nodes: Iterable[hints.SupportsIndex]) -> None:
        # More than MAX_NODE + 1 nodes must include a duplicate, so we need read no further, and an
        # endless iterable is refused too.
        self._unused_nodes = deque(islice(checks.nodes(nodes, "nodes"), MAX_NODE + 2))
        if not self._unused_nodes:
            raise ValueError("nodes is empty: give one for each thread that runs at a time")
        ((node, times),) = Counter(self._unused_nodes).most_common(1)
        if times > 1:
            raise ValueError(f"node {node} is in nodes more than once, and would repeat stamps")
        self._shards: list[LamportClock] = []
        self._idle: deque[LamportClock] = deque()
        self._synced = LamportClock(0, max_jump=None)  # where a new shard starts
        self._thread = _local()

    def local(self) -> LamportClock:
        """The calling thread's own clock. When the thread ends, a later thread reuses it."""
        try:
            held: _ThreadShard = self._thread.held
        except AttributeError:
            held = self._thread.held = _ThreadShard(self._take_shard(), self._idle)
        return held.clock

    def sync(self) -> None:
        """Move every thread's clock up to the highest, also for threads that start later."""
        self._synced.merge(max((shard.time for shard in self._shards.copy()), default=0))
        for shard in self._shards.copy():
            self._catch_up(shard)

    def __repr__(self) -> str:
        in_use = len(self._shards) - len(self._idle)
        return (
            f"<ShardedClock with {in_use} of {len(self._shards) + len(self._unused_nodes)} in use>"
        )

    def __reduce__(self) -> hints.NoReturn:
        raise error_messages.clock_copy("ShardedClock")

    def _take_shard(self) -> LamportClock:
        self._synced.merge(0)  # warns in a forked child, where a new shard would not
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            shard = LamportClock(self._unused_nodes.popleft(), max_jump=_MAX_JUMP)
        except IndexError:
            raise LamportError(
                f"all {len(self._shards)} nodes of this ShardedClock are held by running threads. "
                "Give it one for each thread that calls local(), the main thread included."
            ) from None
        # Add it to the list before it catches up, so that a sync in between cannot miss it.
        self._shards.append(shard)
        self._catch_up(shard)
        return shard

    def _catch_up(self, shard: LamportClock) -> None:
        # In steps, because shards can drift further apart than one merge may jump.
        goal = self._synced.time
        while (time := shard.time) < goal:
            shard.merge(min(goal, time + _MAX_JUMP))


class _ThreadShard:
    """Freed when its thread ends, and then returns the clock for reuse.

    We reuse the whole clock, not only its node: a new clock on that node would repeat stamps.
    """

    __slots__ = ("clock", "idle")

    def __init__(self, clock: LamportClock, idle: deque[LamportClock]) -> None:
        self.clock, self.idle = clock, idle

    def __del__(self) -> None:
        self.idle.append(self.clock)
