"""The record that a member read last is gone when it makes a new consumer."""

import pytest
from simulator.run import Run
from simulator.world import World

from lamport_core.protocols._stream.exchange.server import Append
from lamport_core.protocols._stream.state import stream_state


@pytest.fixture(params=range(5))
def run(request, monkeypatch):
    monkeypatch.setattr(stream_state, "MIN_RECORD_BYTES", stream_state.CHECKPOINT_EVERY_BYTES // 6)
    monkeypatch.setattr(stream_state, "CLEAN_EVERY_BYTES", 2000)
    return Run(World(request.param, False))


def start_and_cut_off_after_one_record(run, **options):
    consumers = run.jetstream.consumers
    others, joiner = set(consumers), run.start(1, **options)
    while not (new := set(consumers) - others):
        run.world.check(run.world.now < 30, "no consumer was made")
        run.world.run_for(0.0001)
    consumers[new.pop()].visible = 1
    run.wait(lambda: joiner.member.state.position == 1, 1, "reading the first record")
    joiner.connection.reset(1000)
    return joiner


def clean_first_record(run, busy):
    while 1 in run.jetstream.kept:
        run.world.check(run.world.now < 40, "the stream is not cleaned")
        busy.unlock(busy.lock("a"))
        run.world.run_for(0.05)
    assert run.jetstream.first == 2


@pytest.mark.parametrize("is_alone", [False, True])
def test_an_old_start_neither_fails_a_join_nor_resets_the_stream(run, is_alone):
    run.create_stream()
    (busy,) = run.join(0)
    joiner = start_and_cut_off_after_one_record(run)
    run.send(busy)
    clean_first_record(run, busy)
    if is_alone:  # so that nobody would answer a call for a checkpoint
        busy.leave()
        run.wait(lambda: busy.has_left, 5, "leaving")
    joiner.connection.reset(0)
    run.settle(10)
    run.expect_failures_only()
    assert joiner.last_delivered.node == 0
    assert not run.world.seen["reset"]


def test_a_join_that_begins_again_still_finds_that_its_messages_were_lost(run):
    (busy,) = run.join(0)
    resumed = {"after": 1000, "stream_id": busy.member.stream_id}
    joiner = start_and_cut_off_after_one_record(run, **resumed)
    clean_first_record(run, busy)
    store = run.jetstream.copy()
    busy.member.clock.merge(1000)
    run.send(busy)
    busy.stop()
    run.restart_server(0.1, store)
    joiner.connection.reset(1000)
    (successor,) = run.join(2)
    successor.member.clock.merge(2000)
    run.send(successor)
    joiner.connection.reset(0)
    run.expect_failure([joiner], "has restarted since stream_id was read", 10)


def test_a_member_that_has_joined_fails_if_it_cannot_rule_out_a_loss(run):
    (member,) = run.join(0, deliver=False)
    jetstream = run.jetstream
    run.send(member)
    run.world.run_for(0.1)
    position = member.member.state.position
    run.restart_server(1000, jetstream.copy(position - 1))
    jetstream.receive(member, 0, Append(b"another record"))
    jetstream.receive(member, 0, Append(b"the next record"))
    jetstream.trim(position + 1)
    member.connection.reset(0)
    run.expect_failure([member], "history was lost", 10)
