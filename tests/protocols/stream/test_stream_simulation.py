"""NATS members in the simulator: they keep their promises, and planted bugs do not get through."""

import inspect
import textwrap
from collections import Counter

import pytest
from simulator.run import DISASTERS
from simulator.scenarios import OTHERS, scenario_of, simulate
from simulator.scenarios.random_faults import FAULTS
from simulator.world import Violation

from lamport_core.protocols._stream import member
from lamport_core.protocols._stream.exchange import (
    link,
    outbox,
    reader,
    refusals,
    second_stream,
    server,
)
from lamport_core.protocols._stream.history import (
    batch_reader,
    checkpoint_writer,
    deliveries,
    gap,
    opener,
    reset_writer,
    state_tracker,
    trim,
    witness,
)
from lamport_core.protocols._stream.session import leases, locks, nodes
from lamport_core.protocols._stream.state import lock_queue, stream_state


def test_the_first_seeds_keep_every_promise():
    assert sum(map(simulate, range(40)), Counter())["lock granted"] > 0


@pytest.mark.slow
def test_every_promise_is_kept_under_every_fault():
    seen = sum(map(simulate, range(360)), Counter())
    expected = [*FAULTS, *DISASTERS, *(scenario.__name__ for scenario in OTHERS)]
    expected += [
        f"{what} {fate}" for what in ("request", "reply") for fate in ("lost", "repeated", "slow")
    ]
    expected += ["replica lags", "lease expired", "wait cancelled", "member resumed"]
    expected += ["skipped ahead", "reading failed", "lock granted", "message acknowledged"]
    expected += ["fenced out", "lock not free", "node reused", "trimmed", "ack repeated"]
    expected += ["hole passed", "restart behind a leaf node"]
    expected += ["cleaned", "reset", "turn given up", "lock lost to a restart"]
    expected += ["lock shared", "key was done", "lock revoked", "stuck holder passed over"]
    assert [what for what in expected if seen[what] < 3] == []


def test_a_consumer_that_is_replaced_is_deleted():
    """Or else it would go on sending every record, which can fill a slow link."""
    to_server = link.Link(0, "lamport_test", 60, 0)
    records = reader.Reader(to_server, 0, on_record=None, on_history_lost=None, fail=None)
    for reply in server.Info(1, 2, "today", 1, 2**20, True, True, 0), server.Consumer("first", 100):
        to_server.on_reply(to_server.outgoing[-1][0], reply)
    records.on_delivery(server.Delivery("first", 2, 2, 0, 0, b"the one before was lost", 50))
    assert to_server.outgoing[-1][1] == server.DeleteConsumer("first")


@pytest.mark.parametrize("end", [12, 20])
def test_no_record_is_read_after_a_checkpoint_that_was_lost(end):
    """Those between the position that it describes and its own may be of another history."""
    to_server, failures = link.Link(0, "lamport_test", 60, 0), []
    checkpoint = server.Stored(15, b"the state at 10", 0)
    records = reader.Reader(
        to_server,
        10,
        on_record=None,
        on_history_lost=None,
        fail=failures.append,
        checkpoint=checkpoint,
    )
    records.try_again()
    request_id, request = to_server.outgoing[-1]
    assert request == server.GetRecord(15)
    if end >= 15:
        to_server.on_reply(request_id, server.Stored(15, b"another record", 0))
    else:
        to_server.on_reply(request_id, server.Refusal(refusals.NO_MESSAGE, "no message found"))
        info = server.Info(1, end, "today", 1, 2**20, True, True, 0)
        to_server.on_reply(to_server.outgoing[-1][0], info)
    assert failures == [to_server.changed(10)]


def test_pulls_grow_on_a_quick_link_and_shrink_on_a_slow_one():
    to_server = link.Link(0, "lamport_test", 60, 0)
    records = reader.Reader(to_server, 0, on_record=lambda _: None, on_history_lost=None, fail=None)
    for reply in server.Info(1, 2, "today", 1, 2**20, True, True, 0), server.Consumer("it", 100):
        to_server.on_reply(to_server.outgoing[-1][0], reply)
    sizes = []
    for number, seconds in enumerate([0.01] * 8 + [4] * 8, 1):
        request_id, pull = to_server.outgoing[-1]
        sizes.append(pull.max_bytes)
        to_server.now += seconds
        records.on_delivery(server.Delivery("it", number, number, 0, 0, b"", 50))
        to_server.on_reply(request_id, server.PullEnded(next_is_too_large=True, bytes_left=1))
    assert (sizes[0], max(sizes), sizes[-1]) == (2**15, reader.PULL_BYTES, 2**15)


def test_a_seed_always_does_the_same():
    assert simulate(1) == simulate(1) != simulate(2)


# Each has the scenario that must find it, a method, and a piece of that with its replacement.
BUGS = {
    "only a newcomer's own limit counts": (
        "storm",
        lock_queue.LockQueue._first_if_holders_allow,
        "min(self.limits)",
        "1000",
    ),
    "a dead waiter with a lower limit keeps the rest out": (
        "shared_lock",
        lock_queue.LockQueue.sessions_in_the_way,
        " if turn else",
        " if False else",
    ),
    "a revoked lock passes on at once": (
        "shared_lock",
        locks.Locks._check_turn,
        " + self._lease_s",
        "",
    ),
    "a revoked block makes its key done": (
        "shared_lock",
        stream_state.StreamState._release,
        " and not turn.is_revoked",
        "",
    ),
    "a key is not looked at when its turn comes": (
        "shared_lock",
        stream_state.StreamState._move_up,
        "self._mark_if_done(turn)",
        "False",
    ),
    "tokens have no floor in wall time": (
        "disasters",
        stream_state.StreamState._next_token_time,
        "max(time, self.token_time + 1, token_floor(server_ms * 10**6))",
        "self.token_time + 1",
    ),
    "tokens follow a clock that steps back": (
        "tokens_and_the_servers_clock",
        stream_state.StreamState._next_token_time,
        "self.token_time + 1, ",
        "",
    ),
    "a request from before a restart keeps its token": (
        "forgotten_holder",
        locks.Locks.note_start,
        "request.sequence <= self._outbox.confirmed",
        "False",
    ),
    "a forgotten lease is not waited out": (
        "forgotten_holder",
        locks.Locks.note_start,
        "= self._link.real_now, False",
        "= self._link.real_now - 3, False",
    ),
    "only a member's own lease is waited out": (
        "forgotten_longer_lease",
        locks.Locks._held_back_until,
        "self._state.forgotten_lease_ms(name)",
        "0",
    ),
    "a hole costs the group its history": (
        "hole_after_a_power_cut",
        reset_writer.ResetWriter._is_lost_tail,
        "not self._mark or",
        "True or",
    ),
    "a message is sent again with no look at the witness": (
        "resent_behind_a_leaf",
        outbox.Outbox._resend_after_loss,
        "if self.check_for_restart and",
        "if False and",
    ),
    "the oldest start that is kept passes for the next one": (
        "many_restarts",
        stream_state.StreamState.add_start,
        "last.same_time_since_ms if last.time == self.time else last.server_ms",
        "0",
    ),
    "a pull that is used up exactly is waited for": (
        "record_as_large_as_a_pull",
        reader.Reader._count_bytes,
        "not self._bytes_to_come",
        "False",
    ),
    "a restart goes unnoticed": (
        "forgotten_holder",
        witness.WitnessCheck.compare,
        "abs(it.witness_ms - self._witness_ms) <= tolerance_ms",
        "it",
    ),
    "a holder that was in doubt keeps its lock through a restart": (
        "forgotten_holder",
        locks.Locks.move_on,
        "self._lose_all()",
        "pass",
    ),
    "a lease in doubt is trusted before the witness has answered": (
        "forgotten_holder",
        locks.Locks._trust_lease_from,
        "self._link.real_now < self.lease_sure_until or not self._by_key",
        "True",
    ),
    "the wait on a new stream is taken for a busy lock": (
        "new_stream_waits",
        locks.Locks._tell_blocked,
        " or link.real_now < self._held_back_until(name)",
        "",
    ),
    "a witness that is stuck is waited for": (
        "new_stream_waits",
        witness.WitnessCheck.on_tick,
        "self._link.send(DeleteConsumer(WITNESS))",
        "pass",
    ),
    "resuming ignores restarts": (
        "resuming_past_a_lost_tail",
        member.Member._on_joined,
        "elif stream_id and",
        "elif False and",
    ),
    "a reset does not wait for the running members": (
        "purged_stream",
        gap.Gap._on_asked,
        " + ANSWER_S",
        "",
    ),
    "a second reset undoes the first": (
        "purged_stream",
        reset_writer.ResetWriter._append,
        "only_after=end",
        "only_after=None",
    ),
    "a reset that a member starts from is not read again": (
        "lost_reset",
        reader.Reader._on_info,
        "self.last_record is not None",
        "self._last is not None",
    ),
    "an outage that has ended leaves no time to try again": (
        "two_outages",
        link.Failures.add,
        "self._since < link.outage_ended_at",
        "False",
    ),
    "a member that has left needs its node to get past a gap": (
        "slow_leaver",
        state_tracker.StateTracker._continues,
        " or self._has_lost_node(later)",
        "",
    ),
    "every consumer stops at a record that uses up its pull": (
        "record_as_large_as_a_pull",
        reader.Reader._on_consumer,
        " + self._consumers % 2",
        "",
    ),
    "lock records stay": ("cleaning", checkpoint_writer.CheckpointWriter._clean, "== 0:", "< 0:"),
    "cleaning drops messages": (
        "cleaning",
        checkpoint_writer.CheckpointWriter._clean,
        "keeps_messages=True",
        "keeps_messages=False",
    ),
    "an index that leaves messages out is used": (
        "storm",
        batch_reader.BatchReader._covers,
        "listed_from <= max(self.time, self._after)",
        "True",
    ),
    "a slow waiter keeps its turn": (
        "slow_waiter",
        locks.Locks.move_on,
        "if self._is_slow and self._waiting:",
        "if False:",
    ),
    "every waiter renews": (
        "many_waiters",
        locks.Locks._renew_if_due,
        "and not is_resting",
        "",
    ),
    "dead waiters are found one at a time": (
        "many_waiters",
        stream_state.StreamState._expire,
        "PLACES_WOKEN_BY_EXPIRY",
        "0",
    ),
    "each try measures the holder's silence anew": (
        "dead_holder",
        locks.Locks.request,
        "self._send(request)",
        "self._send(request); self._leases._last_heard.clear(); self.use_state(self._state)",
    ),
    "a new member does not know the age of a lease": (
        "dead_holder",
        leases.Leases.on_joined,
        "if lease.server_ms:",
        "if False:",
    ),
    "an outage counts against a lease": (
        "live_holder",
        leases.Leases.on_stream_working,
        "< LONGEST_WORKING_GAP_S",
        "< 1000",
    ),
    "a lease is ended early": ("dead_holder", leases.Leases.left_s, "/ 1000", "/ 1400"),
    "a lock is granted after a pause that ended the lease": (
        "frozen_or_cut_off",
        locks.Locks.move_on,
        " and is_sure",
        "",
    ),
    "a holder renews only once it has read its last renewal": (
        "slow_holder",
        locks.Locks._renew_if_due,
        "(self._by_key and",
        "(outbox.confirmed == outbox.sequence and self._by_key and",
    ),
    "a slow member never skips ahead": (
        "slow_holder",
        state_tracker.StateTracker.on_tick,
        "not may_skip",
        "True",
    ),
    "skipping ahead drops an outcome that is awaited": (
        "cleaning",
        outbox.Outbox.awaits_outcome,
        "record.needs_outcome",
        "False",
    ),
    "only the member that made a checkpoint due writes it": (
        "slow_holder",
        checkpoint_writer.CheckpointWriter.on_record,
        "is_due_now or delivery",
        "is_due_now or False and delivery",
    ),
    "slowness is taken for loss": (
        "large_message",
        link.Wait.is_over,
        "link.answered_probe_at < self._probe_at",
        "False",
    ),
    "slowness is taken for an outage": (
        "large_message",
        member.Member.on_tick,
        "link.heard()",
        "pass",
    ),
    "heartbeats hide an outage": (
        "lasting_outage",
        link.Link.heard_heartbeat,
        "not self._awaits_probe()",
        "True",
    ),
    "cancelling waits for timeout_s": (
        "lasting_outage",
        member.Member.leave,
        '"leaving", hurried_patience_s',
        '"leaving", None',
    ),
    "leaving does not wait for messages": (
        "leaving_in_an_outage",
        member.Member._check_leave,
        "if outbox.unconfirmed_messages:",
        "if False:",
    ),
    "every refusal is waited out": (
        "final_refusal",
        link.Failures.add,
        "refusals.final(refusal)",
        "None",
    ),
    "a second stream is created": (
        "second_stream",
        opener.Opener._on_test_reply,
        "isinstance(reply, Ack)",
        "False",
    ),
    "a second stream's acks are ignored": (
        "second_stream",
        outbox.Outbox._on_reply,
        "if attempt.ack:",
        "if False:",
    ),
    "a new leader's second ack is taken for a second stream": (
        "storm",
        second_stream.SecondStreamCheck.on_second_ack,
        "if first.domain != second.domain:",
        "if first == second or first.domain != second.domain:",
    ),
    "a second stream that is as long is taken for a new leader": (
        "second_stream",
        second_stream.SecondStreamCheck.on_second_ack,
        "self._test(second, elections=1)",
        "pass",
    ),
    "stream_id is ignored": (
        "new_stream",
        member.Member._on_caught_up,
        "expected is not None",
        "False",
    ),
    "a replica that lags is taken for lost writes": (
        "storm",
        reader.Reader._has_changed,
        "delivery.position == last.position",
        "delivery.position <= last.position",
    ),
    "a gap in the stream is read past": (
        "storm",
        reader.Reader.on_delivery,
        "delivery.position == self.position + 1",
        "delivery.position > self.position",
    ),
    "a record counts out of sequence": (
        "storm",
        stream_state.StreamState._accept,
        "self.sessions.get(record.node) == (record.session, record.sequence - 1)",
        "self.session_of(record.node) == record.session",
    ),
    "an expiry beats a renewal": (
        "late_expiry",
        stream_state.StreamState.apply,
        "expired.last_position == record.last_position",
        "True",
    ),
    "a leader is sure for longer than its lease": (
        "frozen_or_cut_off",
        locks.Locks._trust_lease_from,
        "TRUSTED_PART",
        "1.3",
    ),
    "a fence lets a waiter's or an old token through": (
        "storm",
        stream_state.StreamState._time_after,
        "self.is_held_by(record.token_key)",
        "True",
    ),
    "a free node is taken before its lease ends": (
        "paused_members",
        nodes.FreeNode._is_silent,
        "bool(lease.called_ms) and is_overdue",
        "True",
    ),
    "free nodes are never used again": (
        "short_lives",
        nodes.FreeNode._is_silent,
        "and is_overdue",
        "and False",
    ),
    "a try gives up on a dead holder": (
        "trying",
        locks.Locks._check_lock,
        "not any(map(leases.is_being_expired, others))",
        "True",
    ),
    "a trim goes past its stamp": (
        "trimming",
        trim.Trim._is_early_enough,
        "index.state.time < self._before_time",
        "True",
    ),
    "a holder gets no time to recover from an outage": (
        "live_holder",
        leases.Leases._give_time_to_recover,
        "max(heard.working_s, earliest_s)",
        "heard.working_s",
    ),
    "time before a checkpoint counts as silence after it": (
        "skipping_waiter",
        leases.Leases.use_state,
        "self.on_stream_working()",
        "pass",
    ),
    "a node is taken while its owner reconnects": (
        "newcomers_after_an_outage",
        nodes.FreeNode._choose,
        ", RECOVERY_S)",
        ")",
    ),
    "dead members' locks stay for ever": (
        "short_lives",
        leases.Leases.on_joined,
        "self._end_abandoned_leases()",
        "pass",
    ),
    "a new leader is believed at once": (
        "trimming",
        link.Call._is_in_doubt,
        "return self._link.now < self._doubt_until",
        "return False",
    ),
    "nothing is sent again": ("storm", outbox.Outbox.resend, "self._send(self.stored + 1)", "pass"),
    "resuming repeats part of a batch": (
        "storm",
        deliveries.Deliveries._hand_over,
        "if batch.before < time:",
        "if False:",
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    scenario, method, right, wrong = BUGS[bug]
    source, changed = textwrap.dedent(inspect.getsource(method)), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), method.__globals__, changed)
    owner = method.__globals__[method.__qualname__.split(".")[0]]
    monkeypatch.setattr(owner, method.__name__, changed[method.__name__])
    seeds = [seed for seed in range(6000) if scenario_of(seed).__name__ == scenario]
    with pytest.raises(Violation, match=r"^seed \d+") as caught:
        sum(map(simulate, seeds), Counter())
    assert not isinstance(caught.value.__cause__, NameError | TypeError | AttributeError)
