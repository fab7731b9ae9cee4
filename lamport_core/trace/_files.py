"""The bytes of a file or of standard input, decompressed if they are compressed.

Files are read and not mapped, so one that is cut meanwhile just ends early.
"""

import io
import os
import re
import stat
from collections.abc import Generator
from importlib import import_module
from typing import Any

from ..errors import TraceError
from ._opening import open_file

STDIN = "-"
CHUNK_BYTES = 2**19

Identity = tuple[int, int]  # a device and an inode
Seen = dict[Identity, str]

# Each group is named after the module that reads such a file. The content decides and not the
# name, because a pipe has no name.
_COMPRESSED = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8))|(?P<lzma>\xfd7zXZ\0)"
    rb"|(?P<compression_zstd>\x28\xb5\x2f\xfd)"
)


def source_name(path: str) -> str:
    return "<stdin>" if path == STDIN else path


def identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def is_regular(path: str) -> bool:
    """Whether reading it never waits for another process."""
    try:
        return stat.S_ISREG(os.stat(0 if path == STDIN else path).st_mode)
    except (OSError, ValueError):
        return False  # opening it will say why


def compression(start: bytes) -> str | None:
    match = _COMPRESSED.match(start)
    return match.lastgroup.replace("_", ".") if match and match.lastgroup else None


def open_once(path: str, seen: Seen) -> io.FileIO:
    file = io.FileIO(0, closefd=False) if path == STDIN else open_file(path)
    status, source = os.fstat(file.fileno()), source_name(path)
    if status.st_ino and identity(status) in seen:
        file.close()
        other = seen[identity(status)]
        raise TraceError(f"{source}: the same file as {other}; its events would count twice")
    seen[identity(status)] = source
    return file


class _ReopenedFile(io.RawIOBase):
    """Is open only while it reads, so that there can be more of them than a process may open."""

    def __init__(self, path: str, file: io.FileIO) -> None:
        with file:
            self._path, self._identity, self._offset = path, identity(os.fstat(file.fileno())), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with open_file(self._path) as file:
            if identity(os.fstat(file.fileno())) != self._identity:
                raise TraceError(f"{self._path}: the file was replaced while it was being read")
            file.seek(self._offset)
            count = file.readinto(buffer) or 0
        self._offset += count
        return count


def closed_between_reads(path: str, file: io.FileIO) -> io.RawIOBase:
    return _ReopenedFile(path, file) if path != STDIN and is_regular(path) else file


def chunks_of(raw: io.RawIOBase, source: str, size: int) -> Generator[bytes]:
    """Chunks of up to `size` bytes. From a pipe, each comes as soon as there is any."""
    with io.BufferedReader(raw) as file:
        if module := compression(file.peek()):
            yield from _decompress(file, module, source, size)
        else:
            while chunk := file.read1(size):
                yield chunk


def _decompress(file: Any, module: str, source: str, size: int) -> Generator[bytes]:
    try:
        open_compressed = import_module(module).open
    except ImportError:
        advice = "Decompress the file, or pipe it in."
        raise TraceError(f"{source}: this Python has no module {module}. {advice}") from None
    with open_compressed(file) as decompressed:
        is_pipe = isinstance(file.raw, io.FileIO) and not file.seekable()
        read = decompressed.read1 if is_pipe else decompressed.read
        try:
            while chunk := read(size):
                yield chunk
        except (MemoryError, TraceError):
            raise
        except Exception as error:  # each module has errors of its own
            if getattr(error, "errno", None):
                raise
            cause = "is cut short" if isinstance(error, EOFError) else f"is damaged: {error}"
            raise TraceError(f"{source}: the compressed data {cause}") from None
