"""Which option would make sense of a line that is no event."""

import re
from collections.abc import Iterator
from contextlib import suppress

from ._json_line import Pairs, read_pairs
from .formats import UNWRAPPERS
from .formats._split_lines import without_leftovers
from .formats.jsonl import Fields

_HOST_AND_CLOCK = re.compile(r'\(\?<|[^\s{[]+ +{"')  # or a pattern
_LOOK_AHEAD_BYTES = 2**16


def advise(line: bytes, opening: bytes, fields: Fields, unwrap: str | None) -> str | None:
    """`opening` is the start of the line's file, or empty if that has had an event."""
    for other in line[:_LOOK_AHEAD_BYTES], *opening[:_LOOK_AHEAD_BYTES].split(b"\n"):
        for name, unwrapper in UNWRAPPERS.items():
            if name != unwrap and unwrapper.recognises(without_leftovers(other)):
                return f"the lines are in a container's wrapping. Read them with --unwrap {name}."
    with suppress(ValueError):
        pairs = read_pairs(without_leftovers(line).decode().strip())
        for name, known in ("lamport", fields.lamport), ("node", fields.node):
            for path in _paths_to(pairs, name):
                if path != known:
                    found = f'the event has no "{known}" field, but has {path}'
                    return f"{found}. Read it with --field {name}={path}."
    return None


def looks_like_shiviz(line: bytes) -> bool:
    return (
        _HOST_AND_CLOCK.match(without_leftovers(line[:1000]).decode(errors="replace")) is not None
    )


def _paths_to(pairs: Pairs, name: str) -> Iterator[str]:
    for key, value in pairs:
        if type(value) is tuple:
            yield from (f"{key}.{path}" for path in _paths_to(value, name))
        elif key.rpartition(".")[2] == name and value is not None:
            yield key
