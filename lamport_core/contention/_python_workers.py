"""One run on Python threads or processes. _runners.py says what it takes and reports."""

import itertools
import multiprocessing
import os
import queue
import sys
import threading
import timeit
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from time import perf_counter_ns
from types import SimpleNamespace
from typing import Any

from .._common.checks import stamp_types
from . import _soundness, _strategies
from ._strategies import Calls

BLOCK = 100  # calls
MAX_STAMPS, MAX_SAMPLES = 2**17, 20_000  # that one worker keeps from a phase

# The name of each phase, and its length as a share of the run's seconds. The second check finds
# a clock that went back while it was timed.
PHASES = [("check", 0.2), ("rate", 1.0), ("latency", 0.25), ("check", 0.05)]
# With a GIL, a race shows only if threads switch in the middle of a call.
CHECK_SWITCH_INTERVAL_S = 1e-5
_KEEP = "keep({})"


class WorkerError(Exception):
    """A worker raised or died."""


@dataclass(frozen=True)
class Run:
    kind: str
    strategy: str
    workers: int
    receives_percent: int
    rounds_of_work: int
    every: int
    seconds: float
    pin: bool


@dataclass
class Result:
    """Of one worker."""

    events: int = 0  # in the rate phase
    elapsed_ns: int = 0
    advanced: int = 0  # how far its calls should have moved the counters, in all phases
    stamps: list[Any] = field(default_factory=list)
    samples_ns: list[int] = field(default_factory=list)


def _compile_block(run: Run, calls: Calls, form: str) -> Any:
    """Straight-line code for a block of calls, which adds nothing to them. Each worker compiles
    its own, so that threads share no code object. It returns (calls made, times skipped)."""
    lines = ["def block(tick, recv, remote, merge, keep, now, rounds):", "skipped = 0"]
    count = run.every * -(-BLOCK // run.every) if calls.merge else BLOCK
    for i in range(count):
        if run.rounds_of_work:
            lines.append("for _ in rounds: pass")
        receive = (i + 1) * run.receives_percent // 100 > i * run.receives_percent // 100
        call = "recv(remote)" if receive else "tick()"
        merge = "skipped += merge() or 0; " if calls.merge and i % run.every == 0 else ""
        if form == _KEEP:  # a `recv` need not issue a stamp
            lines.append(f"{merge}stamp = {call}")
            lines.append("if stamp is not None: keep(stamp)" if receive else "keep(stamp)")
        else:
            lines.append(form.format(merge + call))
    scope: dict[str, Any] = {}
    exec("\n ".join([*lines, f"return {count}, skipped"]), scope)
    return scope["block"]


def _measure(run: Run, calls: Calls, start_together: Callable[[], int]) -> Result:
    result, events_each = Result(), calls.batch_size or 1
    rounds = [None] * (run.rounds_of_work * events_each)
    forms = {
        "check": (_KEEP, MAX_STAMPS // events_each),
        "rate": ("{}", 1),
        "latency": ("before = now(); {}; keep(now() - before)", 50 * MAX_SAMPLES),
    }
    blocks = {phase: _compile_block(run, calls, form) for phase, (form, _) in forms.items()}
    for phase, share in PHASES:
        kept: list[Any] = []
        block, most = blocks[phase], forms[phase][1]
        tools = calls.tick, calls.recv, calls.remote, calls.merge, kept.append, perf_counter_ns
        arguments = (*tools, rounds)
        started, events = start_together(), 0
        deadline = started + int(run.seconds * share * 1e9)
        while not events or (perf_counter_ns() < deadline and len(kept) < most):
            made, skipped = block(*arguments)
            events += made * events_each
            result.advanced += skipped
        result.advanced += events
        if phase == "rate":
            result.events, result.elapsed_ns = events, perf_counter_ns() - started
        elif phase == "latency":
            result.samples_ns = kept[:: len(kept) // MAX_SAMPLES | 1]
        else:
            result.stamps += itertools.chain.from_iterable(kept) if calls.batch_size else kept
    if any(stamp is None for stamp in result.stamps):
        raise WorkerError("tick() returned None")
    # Keys sort as their stamps do, and faster.
    result.stamps = [it.key if type(it) in stamp_types else it for it in result.stamps]
    return result


def _run_workers(run: Run, strategy: _strategies.Strategy) -> list[Result]:
    tools: Any = threading if run.kind == "threads" else multiprocessing.get_context("fork")
    outcomes: queue.SimpleQueue[Result | str] = queue.SimpleQueue()  # a str is an error
    if run.kind == "threads":
        spawn, sent, started = tools.Thread, outcomes, SimpleNamespace(value=0)
    else:
        spawn, sent, started = tools.Process, tools.SimpleQueue(), tools.RawValue("q")
    usual_interval_s, phases = sys.getswitchinterval(), iter(PHASES)

    def begin_phase() -> None:
        if run.kind == "threads":
            is_check = next(phases)[0] == "check"
            sys.setswitchinterval(CHECK_SWITCH_INTERVAL_S if is_check else usual_interval_s)
        started.value = perf_counter_ns()

    barrier = tools.Barrier(run.workers, begin_phase)

    def start_together() -> int:
        barrier.wait()
        return int(started.value)

    def work(index: int) -> None:
        try:
            if run.pin and sys.platform == "linux":
                cores = sorted(os.sched_getaffinity(0))
                os.sched_setaffinity(0, [cores[index % len(cores)]])
            sent.put(_measure(run, strategy.calls(index), start_together))
        except BaseException:
            sent.put(traceback.format_exc())

    workers = [spawn(target=work, args=[index], daemon=True) for index in range(run.workers)]
    for worker in workers:
        worker.start()
    if run.kind == "processes":  # only now, since a fork is not safe once there are threads
        threading.Thread(target=_relay, args=[sent, outcomes], daemon=True).start()
        threading.Thread(target=_report_deaths, args=[workers, outcomes], daemon=True).start()
    results: list[Result] = []
    for _ in workers:
        if isinstance(outcome := outcomes.get(), str):
            raise WorkerError(outcome)
        results.append(outcome)
    sys.setswitchinterval(usual_interval_s)
    return results


def _relay(pipe: Any, outcomes: "queue.SimpleQueue[Result | str]") -> None:
    try:
        while True:
            outcomes.put(pipe.get())
    except Exception:
        outcomes.put(traceback.format_exc())


def _report_deaths(processes: list[Any], outcomes: "queue.SimpleQueue[Result | str]") -> None:
    """A process that crashes sends nothing, and the others would wait for it for ever."""
    running = {process.sentinel: process for process in processes}
    while running:
        for sentinel in wait(list(running)):
            (process := running.pop(sentinel)).join()
            if process.exitcode:
                outcomes.put(f"a worker exited with {process.exitcode}")


def run(run: Run) -> dict[str, Any]:
    strategy = _strategies.make(run.strategy, run.workers, run.every)
    results = _run_workers(run, strategy)
    advanced, stamps = strategy.advanced(), [result.stamps for result in results]
    timer = timeit.Timer("now()", globals={"now": perf_counter_ns})
    return {
        "events": [result.events for result in results],
        "samples_ns": [sample for result in results for sample in result.samples_ns],
        "timer_ns": min(timer.repeat(5, 1000)) * 1e6,
        "elapsed_ns": max(result.elapsed_ns for result in results),
        "repeats": _soundness.count_repeats(stamps),
        "falls": _soundness.count_falls(stamps),
        "lost": 0 if advanced is None else sum(result.advanced for result in results) - advanced,
    }


def ns_a_round_of_work() -> float:
    spin = timeit.Timer("for _ in rounds: pass", "rounds = [None] * 10_000")
    return min(spin.repeat(5000, 1)) * 1e9 / 10_000
