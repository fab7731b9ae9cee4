"""Members that find records missing after the server has restarted."""

import re

import pytest
from simulator.run import Run
from simulator.world import World

from lamport_core.protocols._stream.exchange.server import Append
from lamport_core.protocols._stream.state import stream_state
from lamport_core.protocols._stream.state.records import Kind, kind_of


@pytest.fixture(params=range(4))
def run(request):
    run = Run(World(request.param, False))
    run.jetstream.replicas = 1
    return run


def resets(run):
    return sum(kind_of(r.data) == Kind.RESET for r in run.jetstream.records)


@pytest.mark.parametrize("how", ["hole", "purge"])
def test_racing_joiners_all_join_after_one_reset(run, how):
    (first,) = run.join(0)
    run.send(first)
    store = run.jetstream.copy()
    run.send(first)
    first.stop()
    run.lose_history(how, store)
    joiners = []
    for node in range(10):
        joiners.append(run.start(node + 1, deliver=False))
        joiners[-1].connection.delay_s = 0.02 * run.rng.uniform(0.9, 1.1)
        run.world.run_for(0.8 * run.rng.random())
    run.wait(lambda: all(p.is_open for p in joiners), 10, "joining")
    assert resets(run) == 1


def test_a_request_whose_end_was_lost_does_not_keep_the_lock(run):
    """The holder reads its own expiry, which is then lost in a hole."""
    run.lease_s = 2.5
    holder, other = run.join(0, 1, deliver=False)
    run.hold(holder)
    holder.pause(1000)
    other.lock("a")
    run.world.run_for(0.5)
    store = run.jetstream.copy()
    run.wait(lambda: other.holding, 5, "taking over")
    run.world.run_for(0.1)
    holder._resume()  # it reads the expiry, and the power goes
    assert holder.losses == 1
    other.stop()
    run.lose_history("hole", store)
    joiner = run.start(2, deliver=False)
    run.world.run_for(1)
    holder.lock("a")
    run.wait(lambda: joiner.is_open, 10, "joining")
    joiner.lock("a")
    run.world.run_for(120)
    assert holder.grants + joiner.grants > 1, f"nobody gets the lock: {holder.failure}"


def test_a_member_that_read_lost_lock_records_fails(run):
    run.lease_s = 10
    first, second = run.join(0, 1, deliver=False)
    run.hold(first)
    second.lock("a")
    run.world.run_for(0.2)
    store = run.jetstream.copy()
    first.unlock(*first.holding)
    run.wait(lambda: second.holding, 1, "the grant")
    first.stop()
    run.restart_server(0.3, run.jetstream.copy(len(store[2]), leaves_hole=True))
    run.start(2, deliver=False)
    run.world.run_for(6)
    (token,) = second.holding.values()
    assert second.failure or second.member.state.is_held_by(token.key), (
        f"sure={second.is_sure_of(token)}"
    )


def test_a_member_whose_join_was_lost_is_told_of_the_loss(run):
    run.join(0, deliver=False)
    run.settle(5)
    store = run.jetstream.copy()
    (member,) = run.join(0, deliver=False)
    run.restart_server(0.3, run.jetstream.copy(len(store[2]), leaves_hole=True))
    run.start(2, deliver=False)
    run.world.run_for(10)
    assert "history was lost" in member.failure


def test_a_message_that_lands_after_a_hole_costs_no_history(run):
    run.is_behind_leaf = True
    (sender,) = run.join(0)
    run.send(sender)
    store = run.jetstream.copy()
    run.send(sender)
    run.restart_server(0.05, run.jetstream.copy(len(store[2]), leaves_hole=True))
    run.world.run_for(0.1)
    sender.broadcast()
    run.world.run_for(10)
    run.join(1)
    assert not run.world.seen["reset"], "the group began anew"


def test_a_second_cut_during_the_wait_costs_no_history(run):
    (sender,) = run.join(0)
    run.send(sender)
    store = run.jetstream.copy()
    run.send(sender)
    sender.stop()
    run.lose_history("hole", store)
    joiner = run.start(1)
    run.world.run_for(2)
    run.lose_history("hole", store)
    run.wait(lambda: joiner.is_open, 15, "joining")
    assert not run.world.seen["reset"], "the group began anew"


@pytest.fixture
def behind_a_leaf(run, monkeypatch):
    """Three members, in a group that cleans often."""
    monkeypatch.setattr(stream_state, "MIN_RECORD_BYTES", stream_state.CHECKPOINT_EVERY_BYTES // 6)
    monkeypatch.setattr(stream_state, "CLEAN_EVERY_BYTES", 2000)
    run.is_behind_leaf = True
    members = run.join(0, 1, 2)
    run.world.run_for(0.5)
    return members


def go_on_and_wake(run, sender, reader):
    """The stream grows and is cleaned, so the frozen reader can only skip ahead."""
    sender.member.clock.merge(5000)
    run.send(sender)  # its first try, so nothing holds it back
    for _ in range(60):
        sender.unlock(sender.lock("a"))
        run.world.run_for(0.1)
    run.send(sender)
    reader._resume()
    for _ in range(100):
        reader.read()
        run.world.run_for(0.1)  # the simulator checks each delivery


@pytest.mark.parametrize("loss", ["hole", "power cut"])
def test_a_frozen_reader_does_not_skip_past_its_lost_message(run, behind_a_leaf, loss):
    world, jetstream, (reader, author, sender) = run.world, run.jetstream, behind_a_leaf
    store = jetstream.copy()
    sender.pause(1000)
    sender.connection.down.extra_delay_s = 1000
    run.send(author)
    run.wait(lambda: reader.read() or reader.delivered, 2, "reading")
    author.lock("z")
    world.run_for(0.1)
    author.stop()
    reader.pause(1000)
    sender.connection.drop_replies()
    run.restart_server(0.05, jetstream.copy(len(store[2]), leaves_hole=loss == "hole"))
    world.run_for(0.1)
    if loss == "hole":
        run.start(3, deliver=False)
        while not world.seen["hole passed"]:
            world.run_for(0.01)
    sender._resume()
    go_on_and_wake(run, sender, reader)
    assert reader.failure or reader.read_failure


@pytest.mark.parametrize("locks", [0, 3])
def test_nor_does_it_if_the_next_message_takes_that_ones_position(run, behind_a_leaf, locks):
    world, jetstream, (reader, author, sender) = run.world, run.jetstream, behind_a_leaf
    store = jetstream.copy()
    sender.connection.down.extra_delay_s = 1000
    run.send(author)
    run.wait(lambda: reader.read() or reader.delivered, 2, "reading")
    for _ in range(locks):
        author.unlock(author.lock("z"))
    world.run_for(0.2)
    author.stop()
    reader.pause(1000)
    sender.connection.drop_replies()
    run.restart_server(0.05, store)
    world.run_for(0.1)
    go_on_and_wake(run, sender, reader)
    assert reader.failure or reader.read_failure


def test_a_gap_with_older_messages_after_it_is_not_passed_in_silence(run):
    (sender,) = run.join(0)
    run.send(sender)
    position = len(run.jetstream.records)
    run.send(sender)
    run.send(sender)
    run.settle(5)
    run.jetstream.cleaned.add(position + 1)
    run.world.run_for(11)
    run.restart_server(0)
    (reader,) = run.join(1)
    reader.read()
    run.wait(lambda: reader.read_failure, 5, "saying that history is missing")
    assert "history was lost" in reader.read_failure


def test_a_long_lease_holds_back_only_its_own_lock(run):
    run.create_stream()
    run.world.run_for(100)
    (patient,) = run.join(0, lease_s=100)
    run.hold(patient)
    run.settle(5)
    run.restart_server(0)
    (process,) = run.join(1)
    keys = process.lock("a"), process.lock("b")
    run.world.run_for(5)
    assert [key in process.holding for key in keys] == [False, True]
    run.wait(lambda: keys[0] in process.holding, 110, "the end of the wait")


@pytest.mark.parametrize("how", ["purge", "trim"])
def test_the_error_says_from_where_the_rest_can_be_read(run, monkeypatch, how):
    monkeypatch.setattr(stream_state, "MIN_RECORD_BYTES", stream_state.CHECKPOINT_EVERY_BYTES // 6)
    if how == "purge":
        run.create_stream()
        run.lose_history("purge", None)
    (sender,) = run.join(0, deliver=False)
    for _ in range(30):
        run.send(sender)
    if how == "trim":
        sender.ask("trim", run.jetstream.truth.time - 15)
        run.wait(lambda: not sender.questions, 5, "trimming")
    (reader,) = run.join(1)
    run.wait(lambda: reader.read() or reader.read_failure, 5, "saying that history is missing")
    (resumed,) = run.join(2, after=int(re.search(r"after=(\d+)", reader.read_failure)[1]))
    run.settle(5)
    assert len(resumed.delivered) >= (30 if how == "purge" else 15)


def test_a_checkpoint_of_lost_records_that_arrives_late_counts_for_nothing(run, monkeypatch):
    monkeypatch.setattr(stream_state, "MIN_RECORD_BYTES", stream_state.CHECKPOINT_EVERY_BYTES // 16)
    run.is_behind_leaf, jetstream = True, run.jetstream
    (writer,) = run.join(0)
    store, held = jetstream.copy(), []
    with monkeypatch.context() as patch:
        patch.setattr(writer.member._outbox, "add_checkpoint", lambda *it: held.append(Append(*it)))
        while not held:
            run.send(writer)
    writer.stop()
    run.restart_server(0.2, store)
    run.world.run_for(0.3)
    (sender,) = run.join(1)
    for _ in range(20):
        run.send(sender)
    for append in held:
        jetstream.receive(writer, 0, append)
    for _ in range(3):
        run.send(sender)
    (reader,) = run.join(2)
    run.world.run_for(0.2)
    assert reader.member.state == sender.member.state
    run.settle(10)
    run.expect_failures_only()
