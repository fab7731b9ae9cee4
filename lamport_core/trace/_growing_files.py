"""Reads a file or a pipe that is still being written, without ever waiting for it."""

import io
import os
import time
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ._ahead import Ahead
from ._blocks import Block, Cutter, Unwrapper
from ._files import CHUNK_BYTES, compression, identity, open_once
from ._input import Input
from ._rotation import older_generations

# After a rotation, a writer goes on in the old file until it is told to open the new one.
OLD_FILE_PATIENCE_S = 10
_TAIL_BYTES = 256
_PIPE_DEPTH = 1024  # reads, of at most 64 KiB on Linux


class Arrival(NamedTuple):
    blocks: list[Block]
    since: float  # when they were already there to be read, by the monotonic clock


class GrowingPipe:
    """Also for what cannot grow, such as a compressed file."""

    def __init__(self, blocks: Generator[Block], *, can_wait: bool) -> None:
        self._started, self._can_wait, self.has_ended = time.monotonic(), can_wait, False
        timed = (Arrival([block], time.monotonic()) for block in blocks)
        self._arrivals = Ahead(timed, _PIPE_DEPTH if can_wait else 2)

    def watch(self) -> None:
        """A pipe is not rotated."""

    def read(self) -> Arrival | None:
        if self._can_wait and not self._arrivals.is_ready():
            return None
        arrival = next(self._arrivals, None)
        self.has_ended = arrival is None
        return arrival if self._can_wait or not arrival else Arrival(arrival.blocks, self._started)

    def close(self) -> None:
        self._arrivals.stop(wait=not self._can_wait)


class _OpenFile:
    def __init__(self, file: io.FileIO, cutter: Cutter) -> None:
        self.file, self.cutter = file, cutter
        self.identity = identity(os.fstat(file.fileno()))
        self.offset, self.tail = 0, b""  # how far it is read, and the last bytes before that
        self.known_size, self.known_since = 0, time.monotonic()  # when it was last seen to grow

    def goes_on_in(self, file: io.FileIO) -> bool:
        """Whether a file still has the last bytes that were read, in their place."""
        file.seek(self.offset - len(self.tail))
        return file.read(len(self.tail)) == self.tail

    def read(self) -> Arrival | None:
        """Raises EOFError if the file has been truncated, even if it has since grown again."""
        if self.offset >= self.known_size:
            size = os.fstat(self.file.fileno()).st_size
            if size > self.offset:
                self.known_size, self.known_since = size, time.monotonic()
        self.file.seek(self.offset)
        chunk = self.file.read(max(min(self.known_size - self.offset, CHUNK_BYTES), 0))
        if not self.goes_on_in(self.file):  # after the read, so that it cannot come in between
            raise EOFError
        if not chunk:
            return None
        self.offset, self.tail = (
            self.offset + len(chunk),
            (self.tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:],
        )
        return Arrival(list(self.cutter.feed(chunk)), self.known_since)


class GrowingFile:
    """With `by_name`, it goes on in the file that takes over the name when the log is rotated."""

    has_ended = False

    def __init__(
        self, logs: Input, path: str, unwrapper: Unwrapper | None, *, by_name: bool
    ) -> None:
        self._path, self._by_name = path, by_name
        self._new_cutter = partial(logs.new_cutter, path, unwrapper)
        self._files = [_OpenFile(open_once(path, logs.seen), self._new_cutter())]  # oldest first

    def watch(self) -> None:
        """Open what has taken the name. That cannot wait until the old file is read to its end."""
        with suppress(FileNotFoundError):  # in the middle of a rotation
            live = identity(os.stat(self._path))
            if self._by_name and all(it.identity != live for it in self._files):
                self._open_newer()

    def read(self) -> Arrival | None:
        for index, it in enumerate(self._files):
            try:
                if arrival := it.read():
                    return arrival
            except EOFError:
                self._start_again(index)
                return Arrival([], time.monotonic())
            newer = self._files[index + 1 :]
            silent_s = time.monotonic() - it.known_since
            # Unless it is the very last, a file is done once the writer has left it.
            if any(other.offset for other in newer) and (
                silent_s > OLD_FILE_PATIENCE_S or len(newer) > 8
            ):
                self._files.pop(index).file.close()
                return Arrival(list(it.cutter.finish()), time.monotonic())
        return None

    def close(self) -> None:
        for it in self._files:
            it.file.close()

    def _open_newer(self) -> None:
        """The log may have been rotated more than once since the last look."""
        last = self._files[-1]
        paths = [*_plain_generations(self._path), self._path]
        statuses = list(map(os.stat, paths))
        identities = list(map(identity, statuses))
        if last.identity in identities:
            newer = range(identities.index(last.identity) + 1, len(paths))
        else:  # it has been compressed or deleted
            written = os.fstat(last.file.fileno()).st_mtime_ns
            older = sum(it.st_mtime_ns <= written for it in statuses[:-1])
            newer = range(older, len(paths))
        for index in newer:
            opened = _OpenFile(io.FileIO(paths[index]), self._new_cutter())
            if opened.identity != identities[index] or paths[:-1] != _plain_generations(self._path):
                opened.file.close()  # the names are moving, so look again next time
                return
            self._files.append(opened)

    def _start_again(self, index: int) -> None:
        """With copytruncate, the lines that were not read in time are in the copy."""
        old = self._files[index]
        self._files.insert(index + 1, _OpenFile(old.file, self._new_cutter()))
        for path in reversed(_plain_generations(self._path)):
            with suppress(FileNotFoundError):
                old.file = io.FileIO(path)
                if old.goes_on_in(old.file):
                    return
                old.file.close()
        del self._files[index]


def is_compressed(path: str) -> bool:
    with open(path, "rb") as file:
        return compression(file.read(10)) is not None


def _plain_generations(path: str) -> list[str]:
    return [it for it in older_generations(path) if not it.endswith((".gz", ".bz2", ".xz", ".zst"))]
