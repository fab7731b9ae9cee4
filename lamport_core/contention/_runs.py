"""Runs one point of the sweep, fails it if the clock was unsound, and sums up its repeats."""

import statistics
from dataclasses import dataclass
from typing import Any

from ._options import Options, is_own
from ._programs import ContentionError
from ._runners import Runner

Row = dict[str, Any]

_FAULTS = {
    "repeats": "repeated {:,} of the stamps that were checked",
    "falls": "went back in {:,} of its calls",
    "lost": "lost {:,} events",
}


@dataclass(frozen=True)
class Point:
    runner: Runner
    strategy: str
    workers: int
    receives_percent: int
    work_ns: int


def run(point: Point, options: Options) -> Row:
    runner = point.runner
    where = f"{point.strategy} on {point.workers} {runner.label}"
    try:
        rounds = point.work_ns and round(point.work_ns / runner.ns_a_round)
        load = point.workers, point.receives_percent, rounds
        settings = options.every, options.seconds, int(options.pin)
        raw = runner.ask(runner.kind, point.strategy, *load, *settings)
    except ContentionError as error:
        raise ContentionError(f"{where} failed: {error}") from None
    if faults := [text.format(raw[name]) for name, text in _FAULTS.items() if raw[name]]:
        hint = ""
        if raw["repeats"] and runner.kind == "processes" and is_own(point.strategy):
            hint = ". The processes are forked once the clock is made: do they share its state?"
        raise ContentionError(f"{where} {' and '.join(faults)}{hint}")
    events, samples = raw["events"], sorted(raw["samples_ns"])
    return {
        "events_per_s": sum(events) / raw["elapsed_ns"] * 1e9,
        "p50_ns": max(0, samples[len(samples) // 2] - raw["timer_ns"]),
        "p99_ns": max(0, samples[len(samples) * 99 // 100] - raw["timer_ns"]),
        "retries_per_event": raw["retries"] / sum(events) if "retries" in raw else None,
        # Jain's index: 1 if all did the same, 1/n if one did everything.
        "fairness": sum(events) ** 2 / (len(events) * sum(count**2 for count in events)),
    }


def summarize(point: Point, runs: list[Row], cores: int) -> Row:
    medians: Row = {
        name: None if first is None else statistics.median(run[name] for run in runs)
        for name, first in runs[0].items()
    }
    rates = [run["events_per_s"] for run in runs]
    # The sequencer needs a core too.
    busy = point.workers + (point.strategy == "sequencer")
    return {
        "runner": point.runner.label,
        "strategy": point.strategy,
        "workers": point.workers,
        "receives_percent": point.receives_percent,
        "work_ns": point.work_ns,
        "oversubscribed": busy > cores,
        **medians,
        "ns_per_event": 1e9 / medians["events_per_s"],
        "lowest_events_per_s": min(rates),
        "highest_events_per_s": max(rates),
    }
