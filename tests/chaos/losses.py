"""The faults in which one server loses what it had acknowledged.

Each is a generator. Up to its `yield` it notes the state to go back to. The members then work for a
while, and the rest of it does the harm. It meets each member in another situation:

- The holder has every lock, and hears of nothing until another member has had those locks.
- The absent member stopped before the loss, and resumes once the stream has grown again.
- The bystander is at work.
"""

import logging
import random
import time
from collections import Counter
from contextlib import contextmanager

from .faults import ask_to_keep_locks
from .settings import CALL_LIMIT_S, GROUP, LOCKS, NODES, REPLAY_NODE, REPLICA_GROUP

NO_CHECKPOINT = "or deleted. A member that joins now can go on"


def _start_again(cluster, kind):
    cluster.record("loss", kind=kind, is_fork=True)
    cluster.servers.start(0)


def lost_tail(cluster, bystander, is_length_synced=False):
    """The replicas' snapshots survive it."""
    sizes = {}
    for group in GROUP, REPLICA_GROUP:
        sizes |= cluster.servers.block_sizes(0, f"lamport_{group}")
    yield
    cluster.servers.power_cut(0, sizes, is_length_synced=is_length_synced)
    _start_again(cluster, "lost tail")


def lost_tail_with_its_length_kept(cluster, bystander):
    return lost_tail(cluster, bystander, is_length_synced=True)


def older_store(cluster, bystander):
    copy = cluster.servers.copy_store(0)
    yield
    cluster.servers.restore_store(0, copy)
    _start_again(cluster, "older store")


def lost_store(cluster, bystander):
    yield
    cluster.servers.lose_store(0)
    _start_again(cluster, "lost store")


def purge(cluster, bystander):
    """It can take a record that the bystander has yet to read. That member must then fail, which
    leaves nobody there, so the history begins anew."""
    yield
    cluster.record("loss", kind="purge", is_fork=False)
    cluster.purge()
    name, since = cluster.names[bystander], time.monotonic()

    def has_gone_on_or_failed(history):
        process = history.processes[name]
        return process.error or process.succeeded("broadcast_and_wait", since)

    cluster.expect("the bystander to go on or fail", has_gone_on_or_failed, CALL_LIMIT_S)
    with cluster.history as history:
        if NO_CHECKPOINT in history.processes[name].error:
            cluster.record("late_fork")


def purge_with_nobody_there(cluster, bystander):
    """No member can tell a newcomer the group's state, so its history begins anew."""
    yield
    cluster.kill(bystander)
    cluster.purge()
    cluster.record("loss", kind="purge with nobody there", is_fork=True)
    cluster.start(bystander)


LOSSES = (
    *(lost_tail, lost_tail_with_its_length_kept, older_store, lost_store),
    *(purge, purge_with_nobody_there),
)


@contextmanager
def _cut_off(cluster, node):
    (proxy,) = cluster.proxies[node]
    proxy.dark = True
    yield
    proxy.cut()
    proxy.dark = False


@contextmanager
def _frozen(cluster, node):
    cluster.pause(node)
    yield
    cluster.resume(node)


def _inject(loss, cluster, chance):
    """Returns whether the group works again."""
    holder, absent, bystander = chance.sample(NODES, len(NODES))
    logging.info("%s starts, with holder %d and %d absent", loss.__name__, holder, absent)
    next(steps := loss(cluster, bystander))
    # If it stops first, the stream may still have all that it has read.
    is_absent_early = chance.random() < 0.3
    if is_absent_early:
        cluster.leave(absent)
    time.sleep(chance.uniform(0.2, 2))
    if not cluster.expect("a holder", ask_to_keep_locks(cluster, holder), CALL_LIMIT_S):
        return False
    if not is_absent_early:
        cluster.kill(absent)

    def has_had_the_locks(history):
        processes = [process for process in history.processes.values() if process.node == bystander]
        calls = [call for process in processes for call in process.succeeded("lock")]
        return {call.argument for call in calls if call.entered > harmed_at} == set(LOCKS)

    with chance.choice([_cut_off, _cut_off, _frozen])(cluster, holder):
        next(steps, None)
        harmed_at = time.monotonic()
        works = cluster.expect("the locks to pass on", has_had_the_locks, CALL_LIMIT_S)
    cluster.tell(holder, "release")
    cluster.start(absent)
    return works and _wait_for_recovery(cluster) and _witness(cluster, absent)


def has_recovered(history, process, since):
    """A member can send and lock for seconds before it finds that it lacks history, and fails.

    Its successor would miss the commands that it was given. So it must also have read a new
    message, and its replica must have caught up.
    """
    sends = [c for p in history.processes.values() for c in p.calls_of("broadcast_and_wait")]
    return bool(
        not process.error
        and process.succeeded("broadcast_and_wait", since)
        and process.succeeded("sync", since)
        and any(call.started > since and call.argument in process.delivered_at for call in sends)
    )


def _wait_for_recovery(cluster):
    since = time.monotonic()

    def all_recovered(history):
        processes = [history.processes[cluster.names[node]] for node in NODES]
        return all(has_recovered(history, process, since) for process in processes)

    return cluster.expect("every member to recover", all_recovered, CALL_LIMIT_S)


def _witness(cluster, newcomer):
    """A new member reads what the stream now has, for the checker to set the others against."""

    def is_done(history):
        reader, locker = (history.processes[cluster.names[n]] for n in (REPLAY_NODE, newcomer))
        taken = {call.argument for call in locker.succeeded("lock")}
        return reader.succeeded("leave") and taken == set(LOCKS)

    cluster.start(REPLAY_NODE, "start")
    done = cluster.expect("new members to read the stream and to lock", is_done, CALL_LIMIT_S)
    cluster.leave(REPLAY_NODE)
    return done


def inject_losses(cluster, seconds, kinds=LOSSES):
    """Goes on for that long, and until each kind has come once. Returns how many there were."""
    chance, counts, waiting = random.Random(f"{cluster.seed} losses"), Counter(), []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(counts) < len(kinds):
        waiting = waiting or chance.sample(kinds, len(kinds))
        loss = waiting.pop()
        counts[loss.__name__] += 1
        if not _inject(loss, cluster, chance):
            break
    return counts
