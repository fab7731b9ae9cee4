"""Sets a history against what the manual promises of groups. Each rule yields what breaks it.

A message is named "PROCESS/TASK/NUMBER", and a task's numbers rise.

A server that loses writes forks the group's history: the stream goes on from an earlier point, with
other messages. Deliveries are then compared within each branch. The rules for locks make no
allowance for that.
"""

import math
import re
from bisect import bisect_right
from collections import Counter
from itertools import combinations, pairwise
from typing import NamedTuple

from .linearizability import LOST_OUTCOME, LOST_RESULT
from .settings import CALL_LIMIT_S, CANCEL_LIMIT_S, FREE_LOCK_LIMIT_S, LOCKS, NODES, REPLAY_NODE

LOST_LOCK = "lost the lock"
HISTORY_MISSING = re.compile(
    "history was lost|lost writes|not the one that stream_id names|only reaches|It was deleted"
)
SENDS = "broadcast", "broadcast_and_wait"


def check(history, more_rules=()):
    """Returns {rule's name: [what breaks it]}, which is empty for a good history."""
    return {rule.__name__: found for rule in (*RULES, *more_rules) if (found := [*rule(history)])}


def is_told_of_a_loss(history, process, error):
    """Whether the error says that history is missing, and this process did need that history."""
    first = process.line[0]
    return bool(HISTORY_MISSING.search(error)) and (
        any(first.started < loss.at for loss in history.losses)
        or (first.reads_from == "start" and history.lacks_start_at(first.started))
    )


class View(NamedTuple):
    """What a process, and those that it resumes, took for every message after `start`."""

    name: str
    start: tuple
    deliveries: list


def _view(process):
    first, deliveries = process.line[0], [it for p in process.line for it in p.deliveries]
    start = first.after or ()
    if first.reads_from == "now" and deliveries:
        start = (deliveries[0][0][0] - 1, math.inf)
    return View(process.name, start, deliveries)


def _views_by_branch(history):
    """Each view ends at its last message that was both sent and delivered in that branch.

    Whatever its reader had taken before then must be in that branch too, or it had to fail.
    """
    sent_in = {c.argument: history.branch_at(c.started) for _, c in _calls(history, *SENDS)}
    resumed = {p.resumes.name for p in history.processes.values() if p.resumes}
    views = {}
    for process in history.processes.values():
        if process.name not in resumed:
            view, lengths = _view(process), {}
            times = (
                p.delivered_at.get(message, 0) for p in process.line for _, message in p.deliveries
            )
            for length, ((_, message), at) in enumerate(
                zip(view.deliveries, times, strict=True), 1
            ):
                if sent_in.get(message, branch := history.branch_at(at)) == branch:
                    lengths[branch] = length
            for branch, length in lengths.items():
                views.setdefault(branch, []).append(
                    view._replace(deliveries=view.deliveries[:length])
                )
    return views


def _replayer(history):
    """The member that joined after all the others had left, if it read to the end."""
    replayers = [process for process in history.processes.values() if process.node == REPLAY_NODE]
    last = max(replayers, key=lambda process: process.started, default=None)
    return last if last and last.succeeded("leave") else None


def _replay(history):
    """The last branch, as far back as the server has it."""
    return _view(replayer).deliveries if (replayer := _replayer(history)) else None


def _calls(history, *methods):
    return [(p, call) for p in history.processes.values() for call in p.calls_of(*methods)]


def _holds(history, lock):
    calls = _calls(history, "lock")
    return [(process, call) for process, call in calls if call.argument == lock and call.stamp]


def _disagreements(views):
    """Compares each pair over the stamps that both have read past."""
    for first, second in combinations(views, 2):
        start = max(first.start, second.start)
        end = min(first.deliveries[-1][0], second.deliveries[-1][0])
        ours, theirs = ([d for d in p.deliveries if start < d[0] <= end] for p in (first, second))
        if ours != theirs:
            pairs = zip([*ours, None], [*theirs, None], strict=False)
            one, other = next(pair for pair in pairs if pair[0] != pair[1])
            yield f"{first.name} delivered {one} where {second.name} delivered {other}"


def one_sequence(history):
    views, replay = _views_by_branch(history), _replay(history)
    yield from _disagreements(views.get(0, []))
    for process in history.processes.values():
        stamps = [process.after or (), *(stamp for stamp, _ in process.deliveries)]
        for earlier, later in pairwise(stamps):
            if earlier >= later:
                yield f"{process.name} delivered {later} after {earlier}"
    for view in views.get(history.branch_at(math.inf), []):
        if replay and (last := view.deliveries[-1][0]) > replay[-1][0]:
            yield f"{view.name} delivered {last}, which is past the end of the replay"


def no_silent_gap(history):
    """After a loss, a reader either fails, or has just the messages of the branch that it is on."""
    if not history.losses:
        return
    acknowledged = [call for _, call in _calls(history, "broadcast_and_wait") if call.stamp]
    for branch, views in _views_by_branch(history).items():
        if branch:
            yield from _disagreements(views)
        own = [
            (call.stamp, call.argument)
            for call in acknowledged
            if history.branch_at(call.started) == history.branch_at(call.ended) == branch
        ]
        for view in views:
            for stamp, message in sorted(set(own) - set(view.deliveries)):
                if view.start < stamp <= view.deliveries[-1][0]:
                    yield f"{view.name} read past {message} at {stamp}, and did not fail"


def can_be_joined_again(history):
    """After each loss, and before the next, a new member sends and takes every lock."""
    for loss, later in pairwise([*history.losses, None]):
        end = min(later.at if later else math.inf, loss.at + CALL_LIMIT_S)
        newcomers = [process for process in history.processes.values() if process.started > loss.at]
        done = {
            call.argument if method == "lock" else "send"
            for process in newcomers
            for method in ("lock", "broadcast_and_wait")
            for call in process.succeeded(method)
            if call.ended < end
        }
        for missing in sorted({"send", *LOCKS} - done):
            yield f"after the {loss.kind} at {loss.at:.1f}, no new member got as far as {missing!r}"


def nothing_doubled_or_invented(history):
    senders = {call.argument: process.node for process, call in _calls(history, *SENDS)}
    for process in history.processes.values():
        for message, copies in Counter(message for _, message in process.deliveries).items():
            if copies > 1:
                yield f"{process.name} delivered {message} {copies} times"
        for (_, node), message in process.deliveries:
            if senders.get(message) != node:
                yield f"{process.name} delivered {message}, which node {node} did not send"


def nothing_lost(history):
    if not (replayer := _replayer(history)):
        return
    stamps = {message: stamp for stamp, message in _replay(history)}
    first, since = replayer.line[0], history.last_fork_at
    if first.reads_from == "now":
        since = max(since, first.succeeded("join")[0].ended)
    for process in history.processes.values():
        left, tasks_with_later_message = process.succeeded("leave"), set()
        for call in reversed(process.calls_of(*SENDS)):
            if call.started < since:
                break
            message, task = call.argument, call.argument.rpartition("/")[0]
            if call.stamp and stamps.get(message) != call.stamp:
                yield f"{message} was given {call.stamp}, and the replay has {stamps.get(message)}"
            elif message in stamps:
                tasks_with_later_message.add(task)
            elif call.outcome == "ok" and left:
                yield f"{message} is missing, though its sender left cleanly"
            elif call.outcome == "ok" and task in tasks_with_later_message:
                yield f"{message} is missing, though a later message of its task is there"


def senders_order(history):
    latest = {}
    for _, message in _replay(history) or []:
        task, _, number = message.rpartition("/")
        if number.isdigit():
            if int(number) < latest.get(task, 0):
                yield f"{message} comes after {task}/{latest[task]}"
            latest[task] = int(number)


def tokens_rise(history):
    """A holder can be paused before it enters its block, so entries alone may be out of order."""
    for lock in LOCKS:
        calls = sorted((call for _, call in _holds(history, lock)), key=lambda call: call.entered)
        for token, holders in Counter(call.stamp for call in calls).items():
            if holders > 1:
                yield f"{lock}: {holders} holders had token {token}"
        entries, highest = [call.entered for call in calls], [()]
        for call in calls:
            highest.append(max(highest[-1], call.stamp))
            if call.stamp < (before := highest[bisect_right(entries, call.started)]):
                yield f"{lock}: token {call.stamp} was asked for after {before} was held"


def one_holder(history):
    """If a higher token's block began before a block ended, that block must end in an error."""
    for lock in LOCKS:
        first_entry, first_token = math.inf, None
        for process, call in sorted(_holds(history, lock), key=lambda h: h[1].stamp, reverse=True):
            if call.outcome == "ok" and first_entry < call.exited:
                yield (
                    f"{lock}: {process.name} held {call.stamp} with no error, "
                    f"though {first_token} was held before its block ended"
                )
            if first_entry < call.sure_at:
                yield f"{lock}: {process.name} was sure of {call.stamp} while {first_token} held it"
            if call.entered < first_entry:
                first_entry, first_token = call.entered, call.stamp


def dead_holders_locks_come_free(history):
    for lock in LOCKS:
        holds = _holds(history, lock)
        for process, call in holds:
            if call.exited == math.inf and process.killed < math.inf:
                deadline = max(process.killed, history.faults_ended) + FREE_LOCK_LIMIT_S
                if not any(c.stamp > call.stamp and c.entered < deadline for _, c in holds):
                    yield f"{lock}: {process.name} died with {call.stamp}, and nobody followed"


def no_call_hangs(history):
    for process in history.processes.values():
        for call in process.calls.values():
            what = f"{process.name}: {call.method}({call.argument})"
            end = min(call.ended, process.killed)
            if end == math.inf:
                yield f"{what} never returned"
                continue
            paused_s = sum(max(0, min(b, end) - max(a, call.started)) for a, b in process.pauses)
            limit_s = CALL_LIMIT_S if call.timeout_s is None else call.timeout_s + CANCEL_LIMIT_S
            if (took_s := end - call.started - paused_s) > limit_s:
                yield f"{what} took {took_s:.1f} s, and its limit is {limit_s:.1f}"


def no_unexpected_error(history):
    for process in history.processes.values():
        errors = [process.error] if process.error else []
        for call in process.calls.values():
            is_lost = (call.stamp and LOST_LOCK in call.error) or LOST_RESULT in call.error
            is_lost = is_lost or LOST_OUTCOME in call.error
            if call.outcome == "error" and not is_lost:
                errors.append(call.error)
        for error in dict.fromkeys(errors):
            if not is_told_of_a_loss(history, process, error):
                yield f"{process.name}: {error}"


def members_make_progress(history):
    """After the faults, each node sends, reads what was sent since, and takes every lock."""
    since = history.faults_ended
    recent = {call.argument for _, call in _calls(history, *SENDS) if call.started > since}
    for node in NODES:
        processes = [process for process in history.processes.values() if process.node == node]
        if not any(process.succeeded("broadcast_and_wait", since) for process in processes):
            yield f"node {node} had no message acknowledged after the faults"
        if not any(message in recent for p in processes for _, message in p.deliveries):
            yield f"node {node} read nothing that was sent after the faults"
        taken = {call.argument for p in processes for call in p.succeeded("lock", since)}
        for lock in sorted(set(LOCKS) - taken):
            yield f"node {node} did not get the lock {lock} after the faults"


def no_stall(history):
    return history.stalls


def replay_ends(history):
    if _replay(history) is None:
        yield "no new member read the whole stream"


RULES = (
    no_unexpected_error,
    one_sequence,
    no_silent_gap,
    nothing_doubled_or_invented,
    nothing_lost,
    senders_order,
    tokens_rise,
    one_holder,
    dead_holders_locks_come_free,
    no_call_hangs,
    members_make_progress,
    can_be_joined_again,
    no_stall,
    replay_ends,
)
