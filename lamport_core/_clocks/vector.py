"""Vector clocks, which can tell that two events were concurrent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import Enum

from .. import _pickling
from .._common import checks, error_messages, hints
from .._common.checks import MAX_COUNT
from .._common.fork_guard import ForkGuard
from ..errors import ClockOverflowError, DecodeError


class Causality(Enum):
    """How two events are related: whether one happened before the other."""

    __module__ = "lamport_core"

    BEFORE = "before"
    AFTER = "after"
    EQUAL = "equal"
    CONCURRENT = "concurrent"


_BEFORE, _AFTER, _EQUAL, _CONCURRENT = Causality  # globals are faster than enum lookups
_allocate = object.__new__


def _node(value: hints.Any) -> str | int:
    """JSON turns the key 7 into "7", so those must be one node."""
    if not isinstance(value, str):
        if not hasattr(value, "__index__"):
            raise checks.wrong_type("node", "a str or an integer", value)
        return checks.integer(value, "node", MAX_COUNT)
    if value.isdecimal() and len(value) < 20 and str(number := int(value)) == value:
        return number if number <= MAX_COUNT else value
    return str.__str__(value)


class VectorStamp(Mapping[str | int, int]):
    """An immutable mapping from each node to how many of its events are known.

    `a < b` means that a happened before b. It is a partial order: for concurrent
    events, neither is below the other. The nodes 7 and "7" are the same.
    """

    __module__ = "lamport_core"
    __slots__ = ("_counts", "_total")

    _counts: dict[str | int, int]
    _total: int

    def __new__(cls, mapping: Mapping[hints.Any, int]) -> VectorStamp:
        if not isinstance(mapping, Mapping):
            hint = " Read text with VectorStamp.parse."
            raise checks.wrong_type("mapping", "a mapping from node to count", mapping, hint)
        counts = {_node(n): checks.integer(c, "a count", MAX_COUNT) for n, c in mapping.items()}
        if len(counts) < len(mapping):
            raise ValueError("mapping has one node twice, as an integer and as a string")
        return _new_stamp({node: count for node, count in counts.items() if count})

    @staticmethod
    def parse(text: str | bytes) -> VectorStamp:
        """Read the JSON object that `str` gives. Anything else raises DecodeError."""
        import json

        if not isinstance(text, str | bytes | bytearray):
            raise checks.wrong_type("text", "str or bytes", text)
        try:
            return VectorStamp(json.loads(text))
        except (ValueError, TypeError, RecursionError):
            raise DecodeError(
                f'expected a vector stamp such as {{"a":3,"b":1}}, got {text[:60]!r}'
            ) from None

    def compare(self, other: VectorStamp) -> Causality:
        """Whether this happened BEFORE or AFTER `other`, is EQUAL to it, or is CONCURRENT."""
        if type(other) is not VectorStamp:
            raise _not_a_stamp("other", other)
        # Only the one with the smaller total can be the earlier, so one pass decides.
        if self._total < other._total:
            earlier, known, verdict = self._counts, other._counts.get, _BEFORE
        elif self._total > other._total:
            earlier, known, verdict = other._counts, self._counts.get, _AFTER
        else:
            return _EQUAL if self._counts == other._counts else _CONCURRENT
        for node, count in earlier.items():
            if count > known(node, 0):
                return _CONCURRENT
        return verdict

    def __or__(self, other: VectorStamp) -> VectorStamp:
        if type(other) is not VectorStamp:
            return NotImplemented
        known = self._counts
        return _new_stamp(known | {n: c for n, c in other._counts.items() if c > known.get(n, 0)})

    def __lt__(self, other: VectorStamp) -> bool:
        return self.compare(other) is _BEFORE if type(other) is VectorStamp else NotImplemented

    def __le__(self, other: VectorStamp) -> bool:
        if type(other) is not VectorStamp:
            return NotImplemented
        return self.compare(other) in (_BEFORE, _EQUAL)

    def __eq__(self, other: object) -> bool:
        return self._counts == (other._counts if type(other) is VectorStamp else other)

    def __hash__(self) -> int:
        return hash(frozenset(self._counts.items()))

    def __getitem__(self, node: str | int) -> int:
        return self._counts[_node(node) if isinstance(node, str) else node]

    def __iter__(self) -> Iterator[str | int]:
        return iter(self._counts)

    def __len__(self) -> int:
        return len(self._counts)

    def __str__(self) -> str:
        import json

        counts = {str(node): count for node, count in self._counts.items()}
        return json.dumps(counts, separators=(",", ":"), sort_keys=True)

    def __repr__(self) -> str:
        return f"VectorStamp({self._counts})"

    def __reduce__(self) -> tuple[hints.Any, ...]:
        return _pickling.public_class("VectorStamp"), (self._counts.copy(),)

    def __init_subclass__(cls) -> hints.NoReturn:
        raise TypeError("type 'lamport_core.VectorStamp' is not an acceptable base type")


def _new_stamp(counts: dict[str | int, int]) -> VectorStamp:
    stamp = _allocate(VectorStamp)
    stamp._counts, stamp._total = counts, sum(counts.values())
    return stamp


def _not_a_stamp(name: str, value: object) -> TypeError:
    hint = " Build one with VectorStamp(mapping) or VectorStamp.parse(text)."
    return checks.wrong_type(name, "a VectorStamp", value, hint)


_EMPTY_STAMP = _new_stamp({})


class VectorClock:
    """A thread-safe vector clock for one process. `node` is its own name or number."""

    __module__ = "lamport_core"
    __slots__ = ("__weakref__", "_guard", "_latest", "_node")

    def __init__(self, node: str | int) -> None:
        self._node, self._latest, self._guard = _node(node), _EMPTY_STAMP, ForkGuard()

    @property
    def node(self) -> str | int:
        """The node whose events this clock counts."""
        return self._node

    def tick(self) -> VectorStamp:
        """Count a local event and return its stamp."""
        return self.recv(_EMPTY_STAMP)

    def send(self) -> VectorStamp:
        """Count the sending of a message and return the stamp for it to carry."""
        return self.recv(_EMPTY_STAMP)

    def recv(self, stamp: VectorStamp) -> VectorStamp:
        """Count the receipt of a message with this stamp, and return the receipt's."""
        if type(stamp) is not VectorStamp:
            raise _not_a_stamp("stamp", stamp)
        guard, own_node = self._guard, self._node
        if guard.forked:  # when called through tick or send, the user's frame is one further up
            guard.warn_of_fork(stacklevel=4 if stamp is _EMPTY_STAMP else 3)
        # The lock covers only the swap, so a signal handler that ticks cannot deadlock.
        while True:
            seen, latest = self._latest, _allocate(VectorStamp)
            counts, total = seen._counts.copy(), seen._total + 1
            for node, count in stamp._counts.items():
                try:  # faster than `get`, since each node raises KeyError only once
                    if count <= counts[node]:
                        continue
                    total += count - counts[node]
                except KeyError:
                    total += count
                counts[node] = count
            counts[own_node] = own = counts.get(own_node, 0) + 1
            if own > MAX_COUNT:
                raise ClockOverflowError(f"node {own_node!r} would count past {MAX_COUNT}")
            latest._counts, latest._total = counts, total
            _ = guard.lock.acquired
            try:
                if self._latest is seen:
                    self._latest = latest
                    return latest
            finally:
                guard.lock.release()

    def __repr__(self) -> str:
        return f"<VectorClock node={self._node!r} at {self._latest}>"

    def __reduce__(self) -> hints.NoReturn:
        raise error_messages.clock_copy("VectorClock")
