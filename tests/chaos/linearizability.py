"""Checks the replicas' histories. Each rule yields what breaks it.

Their machine is a list that each submit adds its own name to. A submit returns the length and a
checksum of the list, and so does a read after a sync. At the end a newcomer reads the whole list.
That leaves only one order that could explain the history, so there is nothing to search for.

A server that loses writes may take submits with them. So only the calls since the last such fork
are set against the final list, and in each earlier branch the results must agree with each other.
"""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from zlib import crc32

from .settings import NODES

LOST_RESULT = "this submit was applied"
LOST_OUTCOME = "this submit may or may not have been applied"


def add_to_checksum(checksum, name):
    return crc32(f"{name}\n".encode(), checksum)


def _calls(history):
    processes = history.processes.values()
    return [(process, call) for process in processes for call in process.calls_of("submit", "sync")]


def _took_effect_by_its_end(call):
    return call.outcome == "ok" or LOST_RESULT in call.error


def submits_are_applied_once(history):
    if history.final_list is None:
        yield "no new replica read the whole list"
        return
    copies, submitted, since = Counter(history.final_list), set(), history.last_fork_at
    for process in history.processes.values():
        must_be_there = bool(process.succeeded("leave_replica"))
        for call in reversed(process.calls_of("submit", "sync")):
            # Whatever a process submitted before this call counts too, even if it was cancelled.
            # One that fails at a fork has promised nothing about the calls that it did not answer.
            is_in_order = process.started > since or not process.error
            must_be_there |= _took_effect_by_its_end(call) or (
                is_in_order and call.argument in copies
            )
            if call.method == "submit":
                submitted.add(call.argument)
                if must_be_there and call.started > since and call.argument not in copies:
                    yield f"{call.argument} is missing"
    for name, number in copies.items():
        if number > 1 or name not in submitted:
            yield f"{name} was applied {number} times, and submitted {int(name in submitted)}"


def replicas_are_linearizable(history):
    if (names := history.final_list) is None:
        return
    checksums = list(accumulate(names, add_to_checksum, initial=0))
    lengths = {name: length for length, name in enumerate(names, 1)}
    placed = []  # a submit's place is the length that it made, and a read comes just after
    for process, call in _calls(history):
        if call.started < history.last_fork_at:
            continue
        what = f"{process.name}: {call.method}({call.argument})"
        length = lengths.get(call.argument) if call.method == "submit" else None
        if call.result:
            length = call.result[0] if call.method == "sync" else length
            if length is None or call.result != (length, *checksums[length : length + 1]):
                yield f"{what} gave {call.result}, which does not fit the final list"
        if length is not None:
            ended = call.ended if _took_effect_by_its_end(call) else math.inf
            placed.append((ended, call.started, length + (call.method == "sync") / 2, what))
    placed.sort()
    ends = [ended for ended, *_ in placed]
    latest = list(accumulate(((place, what) for *_, place, what in placed), max, initial=(0, "")))
    for _, started, place, what in placed:
        other_place, other = latest[bisect_left(ends, started)]
        if place < other_place:
            yield f"{what} is at {place}, but began after {other} had ended at {other_place}"


def replicas_agree_before_a_fork(history):
    checksums = {}
    for process, call in _calls(history):
        branch = history.branch_at(call.started)
        if call.result and branch == history.branch_at(call.ended) < history.branch_at(math.inf):
            length, checksum = call.result
            if checksums.setdefault((branch, length), checksum) != checksum:
                yield f"{process.name} had another list of {length} names than an earlier call saw"


def replicas_make_progress(history):
    for node in NODES:
        processes = [process for process in history.processes.values() if process.node == node]
        for method in "submit", "sync":
            if not any(process.succeeded(method, history.faults_ended) for process in processes):
                yield f"node {node} finished no {method} after the faults"


REPLICA_RULES = (
    submits_are_applied_once,
    replicas_are_linearizable,
    replicas_agree_before_a_fork,
    replicas_make_progress,
)
