"""The files of one call, with the options that say how to read them."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping

from .._common import checks
from .._common.log_lines import Place
from . import _rotation
from ._ahead import read_ahead
from ._blocks import Block, Cutter, Unwrapper, scan
from ._files import CHUNK_BYTES, Seen, is_regular, read_chunks, source_name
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
    ) -> None:
        if unwrap is not None:
            check_choice("unwrap", unwrap, UNWRAPPERS)
        check_choice("stray", stray, STRAY_POLICIES)
        if progress is not None and not callable(progress):
            raise checks.wrong_type("progress", "a function that takes a count", progress)
        self.fields, self.unwrap, self.stray = Fields(field), unwrap, stray
        self.progress = progress or (lambda count: None)
        self.paths = list(map(os.fsdecode, paths))
        self.families = _rotation.families(self.paths)
        self._source_numbers = {
            path: number for number, path in enumerate(dict.fromkeys(self.paths))
        }
        self.sources = list(map(source_name, self._source_numbers))
        self.seen: Seen = {}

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
            for chunk in read_chunks(path, self.seen, chunk_bytes, stays_open=stay_open):
                yield from cutter.feed(chunk)
            yield from cutter.finish()
        yield from self.finish(unwrapper)

    def all_blocks(self) -> Generator[tuple[int, Block]]:
        """Log after log, each block with the number of its log."""
        blocks = ((log, it) for log, files in enumerate(self.families) for it in self.blocks(files))
        return read_ahead(blocks, 4) if all(map(is_regular, self.paths)) else blocks

    def rotation_note(self) -> list[str]:
        """Says so if the files of a log are not read in the order in which they were given."""
        positions = self._source_numbers
        for files in self.families:
            if files != sorted(files, key=positions.__getitem__):
                return [f"read as one rotated log, oldest first: {', '.join(files)}"]
        return []
