"""Checks the stamps that workers recorded. It asks nothing of a stamp but `<`, so gaps pass."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any


def count_falls(by_worker: Sequence[Sequence[Any]]) -> int:
    """Stamps below the one that the same worker got before."""
    return sum(1 for stamps in by_worker for a, b in pairwise(stamps) if b < a)


def count_repeats(by_worker: Sequence[Sequence[Any]]) -> int:
    """Stamps that are neither above nor below another, from any worker."""
    return sum(1 for a, b in pairwise(sorted(chain.from_iterable(by_worker))) if not a < b)
