"""The checker passes a good history, and finds each fault that is planted in it."""

import math

import pytest

from .checker import RULES, check, is_told_of_a_loss
from .history import Call, History, HistoryReader, Loss, Process, Recorder
from .settings import FREE_LOCK_LIMIT_S, LOCKS, NODES, PATIENT_LOCK, REPLAY_NODE

LOST = "GroupError('node 0 lost the lock')"
MISSING = "GroupError('its server lost writes')"


def add_call(process, method, started, argument="", **fields):
    call = Call(method, started, argument, **{"ended": started + 1, "outcome": "ok", **fields})
    process.calls[len(process.calls)] = call
    return call


@pytest.fixture
def history():
    """Each node sends three messages, of which it waits for the last, and takes each lock."""
    history, sequence = History(faults_ended=0), []
    for node in *NODES, REPLAY_NODE:
        history.processes[node] = Process(f"{node}-1", node)
    for node in NODES:
        process, now = history.processes[node], 10 * node + 10
        sequence += [((now + number, node), f"{node}-1/task/{number}") for number in range(3)]
        for _, message in sequence[-3:-1]:
            add_call(process, "broadcast", now, message)
        add_call(process, "broadcast_and_wait", now, sequence[-1][1], stamp=sequence[-1][0])
        for lock in LOCKS:
            add_call(process, "lock", now - 1, lock, stamp=(now, node), entered=now, exited=now + 1)
    for process in history.processes.values():
        process.deliveries = list(sequence)
        add_call(process, "leave", 50)
    return history


def hold(history, node):
    return next(c for c in history.processes[node].calls_of("lock") if c.argument == PATIENT_LOCK)


def everywhere(history, index, delivery=None):
    """Replaces or removes a delivery at every member, so that they still agree."""
    for process in history.processes.values():
        process.deliveries[index : index + 1] = [delivery] if delivery else []


def kill(history, node, at=50):
    history.processes[node].calls.popitem()
    history.processes[node].killed = at


PLANTED = []


def breaks(*rules):
    def register(plant):
        PLANTED.append(pytest.param(plant, set(rules), id=plant.__name__))
        return plant

    return register


@breaks()
def nothing(history):
    pass


@breaks("one_sequence")
def a_member_skips_a_message(history):
    del history.processes[1].deliveries[4]


@breaks("one_sequence")
def a_member_skips_the_first_message_after_it_resumes(history):
    process = history.processes[1]
    process.after, process.deliveries = process.deliveries[2][0], process.deliveries[4:]


@breaks("one_sequence")
def a_member_repeats_the_message_that_it_resumes_after(history):
    process = history.processes[1]
    process.after, process.deliveries = process.deliveries[2][0], process.deliveries[2:]


@breaks()
def a_member_resumes_and_stops_early(history):
    process = history.processes[1]
    process.after, process.deliveries = process.deliveries[2][0], process.deliveries[3:-2]


@breaks("one_sequence")
def a_member_delivers_what_the_replay_lacks(history):
    add_call(history.processes[0], "broadcast", 40, "0-1/task/3", outcome="cancelled")
    history.processes[1].deliveries.append(((99, 0), "0-1/task/3"))


@breaks("nothing_doubled_or_invented")
def a_message_comes_twice(history):
    for process in history.processes.values():
        process.deliveries.insert(0, ((9, 0), "0-1/task/0"))


@breaks("nothing_doubled_or_invented")
def a_message_that_nobody_sent(history):
    everywhere(history, 9, ((99, 0), "damaged"))


@breaks("nothing_lost")
def an_acknowledged_message_is_lost(history):
    kill(history, 0)
    everywhere(history, 2)


@breaks("nothing_lost")
def an_acknowledged_message_has_another_stamp(history):
    everywhere(history, 2, ((13, 0), "0-1/task/2"))


@breaks("nothing_lost")
def a_gap_in_a_killed_senders_messages(history):
    kill(history, 0)
    everywhere(history, 1)


@breaks("nothing_lost")
def leaving_loses_the_last_message(history):
    add_call(history.processes[0], "broadcast", 40, "0-1/task/3")


@breaks()
def a_kill_loses_the_last_message(history):
    kill(history, 0)
    add_call(history.processes[0], "broadcast", 40, "0-1/task/3")


@breaks("senders_order")
def two_messages_change_places(history):
    everywhere(history, 0, ((10, 0), "0-1/task/1"))
    everywhere(history, 1, ((11, 0), "0-1/task/0"))


@breaks("tokens_rise")
def a_token_is_given_twice(history):
    hold(history, 1).stamp, hold(history, 1).started = hold(history, 0).stamp, 1
    add_call(history.processes[1], "lock", 40, PATIENT_LOCK, stamp=(40, 1), entered=40, exited=41)
    hold(history, 1).outcome = "timeout"


@breaks("tokens_rise")
def a_token_falls(history):
    fields = {"stamp": (5, 0), "entered": 41, "exited": 42, "outcome": "error", "error": LOST}
    add_call(history.processes[0], "lock", 40, PATIENT_LOCK, **fields)


@breaks()
def a_paused_holder_enters_late_and_is_told(history):
    fields = {"stamp": (5, 0), "entered": 41, "exited": 42, "outcome": "error", "error": LOST}
    add_call(history.processes[0], "lock", 1, PATIENT_LOCK, **fields)


@breaks("one_holder")
def two_holders_overlap(history):
    hold(history, 0).exited = hold(history, 1).entered + 0.5


@breaks("one_holder")
def a_paused_holder_enters_late_and_is_not_told(history):
    hold(history, 0).entered, hold(history, 0).exited = 41, 42


@breaks("one_holder")
def a_paused_holder_is_told_but_was_sure(history):
    fields = {"stamp": (5, 0), "entered": 41, "exited": 42, "outcome": "error", "error": LOST}
    add_call(history.processes[0], "lock", 1, PATIENT_LOCK, sure_at=42, **fields)


@breaks("dead_holders_locks_come_free")
def nobody_follows_a_dead_holder(history):
    kill(history, 2)
    add_call(
        history.processes[2], "lock", 49, PATIENT_LOCK, stamp=(49, 2), entered=49, outcome=None
    )


@breaks("dead_holders_locks_come_free")
def a_dead_holder_is_followed_too_late(history):
    nobody_follows_a_dead_holder(history)
    at = 51 + FREE_LOCK_LIMIT_S
    add_call(history.processes[0], "lock", 49, PATIENT_LOCK, stamp=(50, 0), entered=at, exited=at)


@breaks("no_call_hangs")
def a_call_never_returns(history):
    add_call(history.processes[0], "lock", 40, PATIENT_LOCK, ended=math.inf, outcome=None)


@breaks("no_call_hangs")
def a_call_hangs_until_a_kill(history):
    kill(history, 0, at=500)
    add_call(history.processes[0], "lock", 40, PATIENT_LOCK, ended=math.inf, outcome=None)


@breaks("no_call_hangs")
def cancelling_takes_a_minute(history):
    add_call(history.processes[0], "lock", 1, PATIENT_LOCK, timeout_s=1, ended=62)


@breaks()
def cancelling_waits_for_a_pause(history):
    add_call(history.processes[0], "lock", 1, PATIENT_LOCK, timeout_s=1, ended=62)
    history.processes[0].pauses.append([1.5, 61])


@breaks("no_unexpected_error")
def a_member_fails(history):
    history.processes[0].error = "GroupError('unavailable')"


@breaks("no_unexpected_error")
def a_lock_is_lost_that_was_never_held(history):
    add_call(history.processes[0], "lock", 40, PATIENT_LOCK, outcome="error", error=LOST)


@breaks("no_unexpected_error")
def a_member_misses_history_that_nobody_lost(history):
    history.processes[0].error = MISSING


@breaks("members_make_progress")
def a_member_reads_nothing(history):
    history.processes[0].deliveries.clear()


@breaks("members_make_progress")
def a_member_never_gets_a_lock(history):
    hold(history, 0).outcome = "timeout"


@breaks("members_make_progress")
def a_member_is_acknowledged_only_before_the_faults_end(history):
    history.processes[0].calls_of("broadcast_and_wait")[0].started = -1


@breaks("no_stall")
def the_run_waits_in_vain(history):
    history.add(None, 1, "stall", text="waited 90 s for the members to join")


@breaks("replay_ends")
def the_replay_does_not_end(history):
    history.processes[REPLAY_NODE].calls.clear()


def read(process, deliveries, at=110):
    process.deliveries += deliveries
    process.delivered_at |= {message: at for _, message in deliveries}


def newcomer(history, name, deliveries, started=101, **fields):
    process = Process(name, int(name[0]), started, **fields)
    history.processes[name] = process
    read(process, deliveries)
    add_call(process, "join", started)
    add_call(process, "leave", 120)
    return process


def lose(history, kind, kept):
    """At 100 the server keeps that slice of the messages. Node 0 then sends more, and locks.

    Returns the messages from before, and those that the stream now has.
    """
    history.losses.append(Loss(kind, 100, is_fork=kind != "purge"))
    before = list(history.processes[0].deliveries)
    later = [((time, 0), f"0-2/task/{time}") for time in (31, 32, 33, 34)]
    fields = {}
    if kind == "purge":
        later, fields = later[2:], {"reads_from": "now"}
    sender = newcomer(history, "0-2", before[kept] + later, **fields)
    newcomer(history, f"{REPLAY_NODE}-2", before[kept] + later, **fields)
    for stamp, message in later:
        add_call(sender, "broadcast_and_wait", 105, message, stamp=stamp)
    for lock in LOCKS:
        add_call(sender, "lock", 105, lock, stamp=(100, 0), entered=106, exited=107)
    return before, before[kept] + later


def resume(history, deliveries, **fields):
    """Node 1 goes on after its last delivery."""
    earlier = history.processes[1]
    fields |= {"reads_from": "after", "after": earlier.deliveries[-1][0], "resumes": earlier}
    return newcomer(history, "1-2", deliveries, **fields)


@breaks()
def a_tail_is_lost_and_those_that_read_it_are_told(history):
    lose(history, "lost tail", slice(7))
    history.processes[0].error = resume(history, []).error = MISSING


@breaks()
def a_tail_is_lost_and_one_that_had_not_read_it_resumes(history):
    _, now = lose(history, "lost tail", slice(7))
    del history.processes[1].deliveries[5:]
    resume(history, now[5:])


@breaks("no_silent_gap")
def a_member_resumes_past_a_lost_tail(history):
    _, now = lose(history, "lost tail", slice(7))
    resume(history, now[-2:])


@breaks("no_silent_gap")
def a_running_member_reads_on_past_an_older_store(history):
    _, now = lose(history, "older store", slice(3))
    read(history.processes[2], now[-2:])


@breaks("no_silent_gap")
def a_member_resumes_on_a_new_stream(history):
    _, now = lose(history, "lost store", slice(0))
    resume(history, now[-2:])


@breaks()
def a_purge_leaves_a_reader_that_is_up_to_date_alone(history):
    _, now = lose(history, "purge", slice(0))
    resume(history, now)
    newcomer(history, "2-2", [], error=MISSING)


@breaks("no_silent_gap", "one_sequence")
def a_member_skips_what_was_purged(history):
    _, now = lose(history, "purge", slice(0))
    del history.processes[1].deliveries[5:]
    resume(history, now)


@breaks("no_silent_gap")
def every_reader_skips_what_was_purged(history):
    _, now = lose(history, "purge", slice(0))
    everywhere(history, 8)
    resume(history, now)


@breaks("nothing_lost", "no_silent_gap")
def a_message_is_lost_after_the_fork(history):
    lose(history, "lost store", slice(0))
    for name in "0-2", f"{REPLAY_NODE}-2":
        del history.processes[name].deliveries[1]


@breaks("tokens_rise")
def tokens_start_again_on_a_new_stream(history):
    lose(history, "lost store", slice(0))
    fields = {"stamp": (1, 0), "entered": 109, "exited": 110, "outcome": "error", "error": LOST}
    add_call(history.processes["0-2"], "lock", 108, PATIENT_LOCK, **fields)


@breaks("one_holder")
def a_forgotten_holder_is_still_sure(history):
    lose(history, "lost tail", slice(7))
    fields = {"stamp": (90, 1), "entered": 99, "exited": 108, "outcome": "error", "error": LOST}
    add_call(history.processes[1], "lock", 98, PATIENT_LOCK, sure_at=106.5, **fields)


@breaks("can_be_joined_again")
def no_new_member_gets_a_lock_after_a_purge(history):
    lose(history, "purge", slice(0))
    history.processes["0-2"].calls_of("lock")[0].outcome = "timeout"


@breaks("no_unexpected_error")
def a_new_member_is_refused_for_history_that_it_does_not_need(history):
    lose(history, "purge", slice(0))
    newcomer(history, "2-2", [], reads_from="now", error=MISSING)


@breaks("no_unexpected_error")
def a_member_fails_after_a_loss_and_does_not_say_why(history):
    lose(history, "lost tail", slice(7))
    history.processes[0].error = "GroupError('unavailable')"


@breaks("no_unexpected_error")
def a_replica_asks_to_be_recovered_after_a_lost_tail(history):
    lose(history, "lost tail", slice(7))
    error = "GroupError(pass recover_from='7-a')"
    add_call(history.processes["0-2"], "enter_replica", 101, outcome="error", error=error)


@pytest.mark.parametrize(
    ("kinds", "lacks_start"),
    [
        (["purge"], True),
        (["older store", "purge with nobody there"], True),
        (["purge with nobody there", "lost tail", "older store"], True),
        (["lost store", "purge"], True),
        (["purge", "lost store"], False),
        (["purge with nobody there", "lost store", "lost tail"], False),
        (["lost tail", "older store"], False),
    ],
)
def test_a_newcomer_may_lack_history_only_if_it_reads_from_a_purged_start(kinds, lacks_start):
    history = History(losses=[Loss(kind, at, kind != "purge") for at, kind in enumerate(kinds)])
    from_start, from_now = (Process("0-1", 0, 10, reads_from) for reads_from in ("start", "now"))
    assert is_told_of_a_loss(history, from_start, "history was lost") == lacks_start
    assert not is_told_of_a_loss(history, from_start, "unavailable")
    assert not is_told_of_a_loss(history, from_now, "history was lost")


def test_a_purge_that_leaves_nobody_there_forks_only_from_then_on():
    history = History(losses=[Loss("purge", 1, is_fork=False)])
    history.add(None, 5, "late_fork")
    assert [history.branch_at(at) for at in (4, 6)] == [0, 1]
    assert history.lacks_start_at(6)


@pytest.mark.parametrize(("plant", "rules"), PLANTED)
def test_a_planted_fault_breaks_just_its_rule(history, plant, rules):
    plant(history)
    assert set(check(history)) == rules


def test_every_rule_has_a_planted_fault():
    planted = set().union(*(case.values[1] for case in PLANTED))
    assert planted == {rule.__name__ for rule in RULES}


def test_a_line_is_read_only_once_it_is_whole(tmp_path):
    reader = HistoryReader(tmp_path)
    with (tmp_path / "0-1.jsonl").open("ab", buffering=0) as file:
        Recorder(file)("deliver", process="0-1", stamp=[1, 0], message="a")
        file.write(b'{"at": 1, "event": "deliver", "process": "0-1", ')
        with reader as history:
            assert history.processes["0-1"].deliveries == [((1, 0), "a")]
        file.write(b'"stamp": [2, 0], "message": "b"}\n')
        with reader as history:
            assert history.processes["0-1"].deliveries == [((1, 0), "a"), ((2, 0), "b")]
