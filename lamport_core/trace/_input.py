"""The files of one call, with the options that say how to read them."""

import io
import os
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress

from .._common import checks
from .._common.log_lines import Place
from ..errors import TraceError
from . import _rotation
from ._ahead import read_ahead
from ._blocks import Block, Cutter, Unwrapper, scan
from ._files import (
    CHUNK_BYTES,
    STDIN,
    Seen,
    chunks_of,
    closed_between_reads,
    identity,
    is_regular,
    open_once,
    source_name,
)
from .formats import UNWRAPPERS
from .formats.jsonl import Fields

StrPath = str | os.PathLike[str]
Progress = Callable[[int], object]

STRAY_POLICIES = ("fail", "skip", "keep")


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if value not in (choices := list(choices)):
        listed = ", ".join(f'"{it}"' for it in choices[:-1])
        raise ValueError(f'{name} must be {listed} or "{choices[-1]}", got {value!r}')


class Input:
    def __init__(
        self,
        paths: Iterable[StrPath],
        field: Mapping[str, str] | None,
        unwrap: str | None,
        stray: str,
        progress: Progress | None,
        *,
        has_messages: bool = True,
    ) -> None:
        if unwrap is not None:
            check_choice("unwrap", unwrap, UNWRAPPERS)
        check_choice("stray", stray, STRAY_POLICIES)
        if progress is not None and not callable(progress):
            raise checks.wrong_type("progress", "a function that takes a count", progress)
        self.fields, self.unwrap, self.stray = (
            Fields(field, has_messages=has_messages),
            unwrap,
            stray,
        )
        self.progress = progress or (lambda count: None)
        self.paths = list(map(os.fsdecode, paths))
        self.families = _rotation.families(self.paths)
        self._source_numbers = {
            path: number for number, path in enumerate(dict.fromkeys(self.paths))
        }
        self.sources = list(map(source_name, self._source_numbers))
        self._seen: Seen = {}
        self._generations: dict[str, tuple[int, int]] = {}  # what each name meant at the start
        for path in (path for files in self.families if len(files) > 1 for path in files):
            with suppress(OSError):  # opening it will say why
                self._generations[path] = identity(os.stat(path))

    def open(self, path: str) -> io.FileIO:
        if path in self._generations and identity(os.stat(path)) != self._generations[path]:
            raise TraceError(
                f"{path}: the log was rotated while it was being read. Try again, or read a copy."
            )
        return open_once(path, self._seen)

    def place(self, place: Place) -> str:
        return f"{self.sources[place[0]]}:{place[1]}"

    def new_unwrapper(self) -> Unwrapper | None:
        if self.unwrap is None:
            return None
        return UNWRAPPERS[self.unwrap](keeps_strays=self.stray == "keep")

    def new_cutter(self, path: str, unwrapper: Unwrapper | None) -> Cutter:
        return Cutter(self._source_numbers[path], self.fields.scanned, unwrapper)

    def finish(self, unwrapper: Unwrapper | None) -> list[Block]:
        return [scan(it, self.fields.scanned) for it in unwrapper.finish()] if unwrapper else []

    def blocks(
        self, files: list[str], chunk_bytes: int = CHUNK_BYTES, *, stay_open: bool = True
    ) -> Generator[Block]:
        """The files of one log, as if they were one."""
        unwrapper = self.new_unwrapper()
        for path in files:
            cutter = self.new_cutter(path, unwrapper)
            file = self.open(path) if stay_open else closed_between_reads(path, self.open(path))
            for chunk in chunks_of(file, source_name(path), chunk_bytes):
                yield from cutter.feed(chunk)
            yield from cutter.finish()
        yield from self.finish(unwrapper)

    def all_blocks(self) -> Generator[tuple[int, Block]]:
        """Log after log, each block with the number of its log."""
        blocks = ((log, it) for log, files in enumerate(self.families) for it in self.blocks(files))
        return read_ahead(blocks, 4) if all(map(is_regular, self.paths)) else blocks

    def notes_on_order(self) -> list[str]:
        """For logs without stamps, whose order rests on that of their files."""
        positions = self._source_numbers
        for files in self.families:
            if files != sorted(files, key=positions.__getitem__):
                return [f"read as one rotated log, oldest first: {', '.join(files)}"]
        if pair := _rotation.maybe_newest_first(it for files in self.families for it in files):
            return [
                "{} is read before {}. If they are one rotated log, give the oldest first.".format(
                    *pair
                )
            ]
        return []

    def notes_on_left_out(self) -> list[str]:
        """A rotation just after the shell has listed a log moves its oldest file to a new name."""
        return self._left_out_of(files for files in self.families if len(files) > 1)

    def notes_on_lone_files(self) -> list[str]:
        """The same for a live file that is given with none of its generations."""
        lone = [files[0] for files in self.families if len(files) == 1 and files != [STDIN]]
        return self._left_out_of([path] for path in _rotation.with_generations(lone))

    def _left_out_of(self, families: Iterable[list[str]]) -> list[str]:
        for files in families:
            with suppress(OSError):
                beside = _rotation.generations_beside(files[-1])
                given = set(map(os.path.realpath, files))
                if left_out := [it for it in beside if os.path.realpath(it) not in given]:
                    name = os.path.basename(left_out[-1])
                    return [f"{name} is also part of the log {files[-1]}, but was not given"]
        return []
