"""Lines that are made in blocks, for callers who want either."""

from collections.abc import Callable, Generator, Iterator, Sequence

BLOCK_BYTES = 2**19


class Lines(Iterator[str]):
    """An iterator over lines of text, without their line feeds."""

    def __init__(self, blocks: Generator[bytes], notes: Callable[[], Sequence[str]]) -> None:
        self._blocks, self._notes = blocks, notes
        self._unread: list[bytes] = []  # the rest of a block, last line first

    @property
    def notes(self) -> tuple[str, ...]:
        """What may mislead in the lines so far, such as how many were skipped."""
        return tuple(self._notes())

    def __next__(self) -> str:
        while not self._unread:
            self._unread = next(self._blocks).split(b"\n")[-2::-1]
        return self._unread.pop().decode(errors="surrogateescape")  # a kept stray can be anything

    def blocks(self) -> Iterator[bytes]:
        """The remaining lines as UTF-8, many at a time and with line feeds. This is far quicker."""
        if unread := self._unread:
            self._unread = []
            yield b"\n".join([*reversed(unread), b""])
        for block in self._blocks:  # noqa: UP028, `yield from` would close them at a `break`
            yield block

    def close(self) -> None:
        """Close the files now, and not only when the lines end or the iterator is dropped."""
        self._unread = []
        self._blocks.close()
