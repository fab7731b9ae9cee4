"""The sweep: checks the options, lists the points, runs them and writes the results."""

import itertools
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from . import _extra, _machine, _options, _report, _runners, _runs
from ._options import MAX_EVERY, MAX_WORKERS, STRATEGIES, Options
from ._programs import ContentionError
from ._runners import Runner
from ._runs import Point, Row


def sweep(
    *,
    workers: Iterable[int] | None = None,
    receives: Iterable[int] = (0, 50),
    work: Iterable[int] = (0, 100, 1000),
    kinds: Iterable[str] | None = None,
    strategies: Iterable[str] | None = None,
    python: Iterable[str | os.PathLike[str]] | None = None,
    every: int = 64,
    seconds: float = 0.1,
    repeats: int = 3,
    pin: bool = False,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> list[dict[str, Any]]:
    """Measure each strategy at every mix of `workers`, `receives` (percent) and `work` (ns).

    The options are those of `lamport contention`. It returns a row for each point, and writes
    JSON, CSV and plots only if `out` names a folder. What cannot run here is skipped with a
    RuntimeWarning. A clock that repeats a stamp or goes back raises ContentionError.
    """
    if workers is None:
        workers = range(1, min(2 * _machine.cores(), MAX_WORKERS) + 1)
    chosen = _options.each("kinds", STRATEGIES if kinds is None else kinds, _options.kind)
    names = []
    if strategies is not None:
        names = _options.each("strategies", strategies, lambda it: _options.strategy(it, chosen))
    pythons = [sys.executable] if python is None else python
    options = Options(
        workers=_options.integers("workers", workers, 1, MAX_WORKERS),
        receives=_options.integers("receives", receives, 0, 100),
        work=_options.integers("work", work, 0, 100_000),
        kinds=chosen,
        # Few clocks stay shared across a fork, so processes get a user's clock only on request.
        own_kinds=["threads"] if kinds is None else ["threads", "processes"],
        strategies=names,
        python=_options.each("python", pythons, lambda it: _options.path("python", it)),
        every=_options.integer("every", every, 1, MAX_EVERY),
        seconds=_options.seconds(seconds),
        repeats=_options.integer("repeats", repeats, 1, 1000),
        pin=bool(pin),
    )
    if pin and not _machine.can_pin():
        raise ValueError("pin needs Linux")
    folder = None if out is None else Path(_options.path("out", out))
    _extra.require(*["matplotlib"] * (folder is not None), *["tqdm"] * bool(progress))

    with tempfile.TemporaryDirectory() as build_folder:
        notes: list[str] = []
        runners = _find_runners(options, build_folder, notes.append)
        points = _list_points(options, runners, notes.append)
        if not points:
            raise ContentionError("\n".join([*notes, "that leaves nothing to measure"]))
        for note in dict.fromkeys(notes):
            warnings.warn(note, RuntimeWarning, stacklevel=2)
        if folder is not None:
            _report.prepare_folder(folder)
        rows = _measure(options, points, progress)
    if folder is not None:
        _report.write_files(folder, _describe_setup(options, runners), rows)
    return rows


def _strategies_for(kind: str, options: Options) -> list[str]:
    names = options.strategies or STRATEGIES[kind]
    return [name for name in names if kind in _options.kinds_for(name, options.own_kinds)]


def _find_runners(options: Options, folder: str, note: Callable[[str], None]) -> list[Runner]:
    kinds = [kind for kind in options.kinds if _strategies_for(kind, options)]
    runners = []
    if "c" in kinds:
        try:
            runners.append(_runners.c_runner(folder))
        except ContentionError as error:
            note(f"skipping the C workers: {error}")
    if "threads" in kinds:
        runners += [_runners.python_runner(python, "threads") for python in options.python]
    if "processes" in kinds and hasattr(os, "fork"):
        runners.append(_runners.python_runner(options.python[0], "processes"))
    elif "processes" in kinds:
        note("skipping the processes: they need fork(), which only Unix has")
    labels = [runner.label for runner in runners]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise ContentionError(f"two interpreters are both {repeated[0]}: measure one at a time")
    return runners


def _list_points(
    options: Options, runners: list[Runner], note: Callable[[str], None]
) -> list[Point]:
    points = []
    for runner in runners:
        for strategy in _strategies_for(runner.kind, options):
            receives = options.receives
            if _options.is_own(strategy):
                try:
                    has_recv = runner.ask("try", runner.kind, strategy, any(receives))
                except ContentionError as error:
                    raise ContentionError(f"{strategy} on {runner.label}: {error}") from None
                if any(receives) and not has_recv:
                    note(f"skipping the points with receives for {strategy}: it has no recv()")
                    receives = [0] if 0 in receives else []
            for percent, work, count in itertools.product(receives, options.work, options.workers):
                points.append(Point(runner, strategy, count, percent, work))
    return points


def _measure(options: Options, points: list[Point], progress: bool) -> list[Row]:
    results: dict[Point, list[Row]] = {point: [] for point in points}
    # Whole passes, so that a noisy spell does not fall on all repeats of one point.
    passes: Iterable[Point] = points * options.repeats
    if progress:
        from tqdm import tqdm

        passes = tqdm(passes, unit="run", disable=None, leave=False)
    for point in passes:
        results[point].append(_runs.run(point, options))
    return [_runs.summarize(point, runs, _machine.cores()) for point, runs in results.items()]


def _describe_setup(options: Options, runners: list[Runner]) -> dict[str, Any]:
    from .. import __version__

    return {
        "cpu": _machine.cpu_name(),
        "cores": _machine.cores(),
        "system": platform.platform(),
        "lamport_core": __version__,
        **{name: getattr(options, name) for name in ("every", "seconds", "repeats", "pin")},
        "versions": {runner.label: runner.version for runner in runners},
    }
