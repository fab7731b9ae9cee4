"""The functions that read logs. Each checks all of its arguments before it opens a file."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, Literal

from .._backend import LogMerger, LogTable
from .._common import checks
from .._common.log_lines import STAMPED
from . import _loading
from ._checking import Check, Violations
from ._events import Event
from ._input import Input, Progress, StrPath, check_choice
from ._lines import one_line
from ._merging_files import merged_blocks
from ._output import Lines
from ._reader import Reader
from ._trace import Trace
from .formats import FORMATS

Stray = Literal["fail", "skip", "keep"]


def read(
    *paths: StrPath,
    format: str = "jsonl",
    pattern: str | None = None,
    run: int | None = None,
    field: Mapping[str, str] | None = None,
    unwrap: str | None = None,
    stray: Stray = "fail",
    restamp: bool = False,
    progress: Progress | None = None,
) -> Trace:
    """Read event logs, or ShiViz logs by `pattern` and `run`. Faults raise TraceError.

    Events that carry stamps keep them, unless `restamp`. Others get their Lamport times.
    `field` maps a field's name to its path, such as {"lamport": "record.extra.lamport"}.
    `unwrap` is one of WRAPPINGS, and `stray` says what to do with a line that is no event.
    `progress` is called now and then with the number of events so far.
    """
    check_choice("format", format, FORMATS)
    for name, value in ("pattern", pattern), ("run", run):
        if value is not None and format != "shiviz":
            raise ValueError(f'{name} needs format="shiviz"')
    if run is not None and not (run := checks.integer(run, "run", checks.MAX_COUNT)):
        raise ValueError("run counts from 1, got 0")
    logs = Input(paths, field, unwrap, stray, progress)
    if format == "jsonl":
        return Trace(*_loading.load_files(logs, restamp=restamp))
    if field or stray == "keep":
        raise ValueError(
            f"only event logs can have other fields or keep strays, and not {format} logs"
        )
    return Trace(*_loading.load_converted(logs, format, pattern, run))


def from_events(
    dicts: Iterable[Mapping[str, Any] | Event], *, field: Mapping[str, str] | None = None
) -> Trace:
    """A trace from memory. Each dict is what a line of an event log would be, or an Event."""
    return Trace(*_loading.load_mappings(dicts, field))


def check(
    *paths: StrPath,
    window: int = 0,
    field: Mapping[str, str] | None = None,
    unwrap: str | None = None,
    stray: Stray = "fail",
    progress: Progress | None = None,
) -> Violations:
    """The stamps that break the clock condition, as `lamport check` lists them.

    An event may follow `window` later ones of its node in its file.
    """
    window = checks.integer(window, "window", checks.MAX_COUNT)
    logs = Input(paths, field, unwrap, "skip" if stray == "keep" else stray, progress)
    reader = Reader(logs, LogTable(), STAMPED)
    with closing(logs.all_blocks()) as blocks:
        checked = Check(_loading.fill(logs, reader, blocks), window)
    found = Violations(map(one_line, checked.violations()))
    found.summary, found.notes = checked.summary(), tuple(reader.notes())
    return found


def merge_files(
    *paths: StrPath,
    window: int = 1000,
    follow: bool = False,
    delay: float = 1.0,
    refuse_repeats: bool = False,
    field: Mapping[str, str] | None = None,
    unwrap: str | None = None,
    stray: Stray = "fail",
    progress: Progress | None = None,
) -> Lines:
    """The lines of stamped logs in one order, as `lamport merge` prints them. It reads lazily.

    A line may follow `window` later ones of its file. With `follow`, it goes on as the files grow
    and rotate, and waits `delay` seconds for a silent one. With `refuse_repeats`, a stamp that two
    files share is a fault. While it follows, `progress` is also called as it waits, and can raise
    an exception to stop it.
    """
    window = checks.integer(window, "window", checks.MAX_COUNT)
    if not isinstance(delay, int | float):
        raise checks.wrong_type("delay", "a number of seconds", delay)
    if not 0 <= delay < float("inf"):
        raise ValueError(f"delay must be a number of seconds from 0, got {delay}")
    logs = Input(paths, field, unwrap, stray, progress, has_messages=False)
    merger = LogMerger(window, bool(follow), bool(refuse_repeats))
    reader = Reader(logs, merger, STAMPED)
    reader.window = window
    rotation_notes: list[str] = []

    def notes() -> list[str]:
        late = f"lines that came late, and so are out of order: {merger.late}"
        return reader.notes() + rotation_notes + [late] * bool(merger.late)

    if follow:
        from ._following import followed_blocks  # only now, so that other commands start sooner

        return Lines(followed_blocks(logs, merger, reader, delay, rotation_notes), notes)
    return Lines(merged_blocks(logs, merger, reader), notes)
