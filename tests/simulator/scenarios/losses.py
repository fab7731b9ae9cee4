"""The server forgets what it had acknowledged."""

from unittest.mock import DEFAULT, patch

from lamport_core.protocols._stream.exchange.server import Append
from lamport_core.protocols._stream.history import trim
from lamport_core.protocols._stream.state import stream_state

from ..run import DISASTERS, LOSSES


def forgotten_holder(run):
    """The server forgets a holder that is cut off, or that it ended the lease of an earlier one."""
    world, rng, jetstream = run.world, run.rng, run.jetstream
    first, second = run.join(0, 1, deliver=False, lease_s=4)
    store, role = jetstream.copy(), rng.choice(["none", "holder", "waiter"])
    if role != "none":  # of the first, whose lease ends in the part that is lost
        run.hold(second if role == "waiter" else first)
        first.lock("a") if role == "waiter" else None
        world.run_for(0.1)
        first.connection.reset(100)
        first.pause(rng.choice([0, 6.2]))
        world.run_for(0.1)
        store = jetstream.copy()
        for key in list(second.holding):
            second.unlock(key)
        if role == "holder" and world.chance(0.5):
            world.after(5.5, first.unlock, *first.holding)
    second.lock("a")
    run.wait(lambda: second.holding, 6, "taking the lock")
    world.run_for(1.5)
    run.lose_history(rng.choice(DISASTERS), store)
    second.connection.reset(6)
    first.connection.reset(0.4)
    (third,) = run.join(2, deliver=False, lease_s=4)
    key = third.lock("a")
    world.run_for(8)
    for held in list(first.holding):
        first.unlock(held)
    run.wait(lambda: key in third.holding, 8, "taking the lock after the loss")
    run.expect_failures_only(*LOSSES)


def lost_renewals(run):
    """The server keeps a holder and loses its renewals. A newcomer has a shorter lease."""
    world = run.world
    (holder,) = run.join(0, deliver=False, lease_s=12)
    run.hold(holder)
    store = run.jetstream.copy()
    world.run_for(13)
    run.lose_history("older store", store)
    holder.connection.reset(30)
    (newcomer,) = run.join(1, deliver=False)
    newcomer.lock("a")
    run.wait(lambda: newcomer.holding, 16, "taking the lock")


def forgotten_longer_lease(run):
    """The server forgets a holder, but not that the group has used a lease as long as its own."""
    world = run.world
    (holder,) = run.join(0, deliver=False, lease_s=12)
    run.hold(holder)
    holder.unlock(*holder.holding)
    world.run_for(0.2)
    store = run.jetstream.copy()
    run.hold(holder)
    run.lose_history(run.rng.choice(["power cut", "hole", "older store"]), store)
    holder.connection.reset(30)
    (newcomer,) = run.join(1, deliver=False)
    newcomer.lock("a")
    run.wait(lambda: newcomer.holding, 16, "taking the lock")


def tokens_and_the_servers_clock(run):
    """They rise if it steps back and the store is whole, and if a burst that outran it is lost."""
    world, jetstream = run.world, run.jetstream
    jetstream.replicas = 1
    (process,) = run.join(0, deliver=False)
    store, is_burst = jetstream.copy(), world.chance(0.5)
    for number in range(300 * is_burst):
        process.lock(f"item {number}")
    run.hold(process) if not is_burst else process.lock("a")
    while process.waiting:
        world.run_for(0.001)
    process.stop()
    if is_burst:
        jetstream.restore(store)
    else:
        jetstream.clock_offset_s -= 3600
        jetstream.restart() if world.chance(0.5) else None
    later = run.start(1, deliver=False)
    later.connection.delay_s = 0.0002
    while not later.is_open:
        world.run_for(0.001)
    later.lock("a")
    run.wait(lambda: later.holding, 2 * run.lease_s + 1, "taking the lock")


def new_stream_waits(run):
    """The first grant waits for one lease from the stream's start, which is not taken for busy."""
    world, jetstream = run.world, run.jetstream
    jetstream.replicas = 1
    first = run.start(0, lease_s=4)
    run.wait(lambda: first.is_open, 1, "joining")
    started_at = world.now
    world.run_for(3 * run.rng.random())
    processes = run.join(1, 2, lease_s=4)
    for process in processes:
        process.lock("a", waits=False)
    run.wait(lambda: any(p.holding or p.blocked for p in processes), 5, "the first grant")
    world.check(3.4 < world.now - started_at < 4.5, "the first grant did not wait for one lease")
    world.run_for(0.6)  # their clocks run at other rates
    world.check(sorted(p.grants for p in processes) == [0, 1], "the lock did not go to one of them")
    jetstream.replicas, jetstream.is_witness_stuck = 3, True
    later = run.start(3)
    run.wait(lambda: later.is_open, 20, "replacing a witness that does not answer")


def hole_after_a_power_cut(run):
    """The server keeps the stream's length. The messages that are left can still be read."""
    world, rng, jetstream = run.world, run.rng, run.jetstream

    def send(count):
        for _ in range(count):
            sender.broadcast()
            sender.read()
            world.run_for(0.1)
        run.wait(lambda: sender.read() or sender.has_read_all, 5, "reading")
        return {"after": sender.last_delivered.time, "stream_id": sender.member.stream_id}

    (sender,) = run.join(0, timeout_s=8)
    kept, store = send(rng.randint(1, 40)), jetstream.copy()
    lost = send(rng.randint(1, 20))
    run.lose_history("hole", store)
    processes = [run.start(node) for node in (1, 2)]
    run.wait(lambda: all(p.is_open for p in processes), 15, "joining")
    processes[0].broadcast(count=600)
    processes.append(run.start(3, **kept))
    refused = run.start(4, **lost)
    run.wait(lambda: sender.failure and refused.failure, 15, "telling of the loss")
    run.settle(10)
    world.check(jetstream.truth.messages[0][0].time <= kept["after"], "earlier messages are gone")
    world.check(all(p.has_left and not p.read_failure for p in processes), "a member failed")
    run.expect_failures_only(*LOSSES)


def resuming_past_a_lost_tail(run):
    """It is refused, although the same node has sent as many messages again."""
    world, jetstream = run.world, run.jetstream
    (reader,) = run.join(0)
    stream_id, is_lost = reader.member.stream_id, world.chance(0.7)
    reader.broadcast(count=5)
    world.run_for(0.2)
    store = jetstream.copy()
    reader.broadcast(count=10)
    run.settle(2)
    run.restart_server(0, store if is_lost else None)
    (sender,) = run.join(0)
    sender.broadcast(count=600)
    run.settle(2)
    (resumed,) = run.join(1, after=reader.last_delivered.time, stream_id=stream_id)
    world.check(bool(resumed.failure) == is_lost, f"resuming ended in {resumed.failure}")
    run.settle(2)
    run.expect_failures_only("lost writes")


def first_back_after_a_loss(run):
    """A sender that missed the loss is the first to write, before anybody has noticed it."""
    world, jetstream = run.world, run.jetstream
    reader, sender = run.join(0, 1)
    store = jetstream.copy()
    sender.connection.go_dark(2)
    reader.broadcast(count=5)
    reader.read()
    run.wait(lambda: reader.last_delivered, 1, "reading")
    resume = {"after": reader.last_delivered.time, "stream_id": reader.member.stream_id}
    reader.stop()
    sender.broadcast(count=600)
    run.restart_server(0.1, store)
    run.settle(10)
    (resumed,) = run.join(2, **resume)
    world.check(resumed.failure, "resuming skipped messages that took the times of lost ones")
    run.expect_failures_only("lost writes")


def resent_behind_a_leaf(run):
    """A message that was read and lost is sent again, by a member that never reconnects."""
    world, jetstream = run.world, run.jetstream
    jetstream.replicas, run.is_behind_leaf = 1, True
    reader, sender = run.join(0, 1)
    store = jetstream.copy()
    sender.member.clock.merge(1000)
    sender.connection.down.extra_delay_s = 1000  # so that it hears of neither message
    reader.broadcast()
    world.run_for(0.1)
    sender.broadcast()
    run.wait(lambda: reader.read() or len(reader.delivered) == 2, 5, "reading")
    resume = {"after": reader.last_delivered.time, "stream_id": reader.member.stream_id}
    reader.stop()
    sender.connection.drop_replies()
    run.restart_server(0.1, store)
    run.settle(10)
    (resumed,) = run.join(2, **resume)
    world.check(resumed.failure, "resuming went on with a message that the stream lacks")
    run.expect_failures_only("lost writes")


def many_restarts(run):
    """A stamp from before a loss stays refused, and an idle group's stamp stays good."""
    world, jetstream, is_lost = run.world, run.jetstream, run.world.chance(0.5)
    jetstream.replicas = 1
    (reader,) = run.join(0)
    store, stream_id = jetstream.copy(), reader.member.stream_id
    reader.broadcast()
    run.settle(5)
    for restart in range(stream_state.MAX_STARTS + 2):
        run.restart_server(0, store if is_lost and not restart else None)
        (process,) = run.join(0, deliver=False)
        process.broadcast(count=600) if is_lost and not restart else None
        run.settle(5)
    (resumed,) = run.join(1, after=reader.last_delivered.time, stream_id=stream_id)
    world.check(bool(resumed.failure) == is_lost, f"resuming ended in {resumed.failure}")


def trim_across_a_loss(run):
    """Its purge names a position, at which the server has since stored other messages."""
    world, jetstream = run.world, run.jetstream

    def send(process):
        for _ in range(60):
            process.broadcast(is_awaited=False)
            world.run_for(0.02)

    (trimmer,) = run.join(0, deliver=False)
    store = jetstream.copy()
    send(trimmer)
    with patch.object(trim, "Purge", wraps=trim.Purge) as purge:
        purge.side_effect = lambda _: trimmer.connection.reset(8) or DEFAULT
        trimmer.ask("trim", jetstream.truth.time)
        run.wait(lambda: purge.called, 5, "finding what to trim")
    jetstream.restore(store)
    send(*run.join(1, deliver=False))
    run.expect_failure([trimmer], "lost writes", 20)
    world.run_for(1)
    run.start(2)
    run.settle(20)
    world.check(not run.processes[-1].read_failure, "a trim dropped later messages")


def purged_stream(run):
    """It can be joined. Members that run keep their locks, and otherwise the group begins anew."""
    world = run.world
    (holder,) = run.join(0, deliver=False)
    run.hold(holder)
    holder.broadcast()
    world.run_for(0.2)
    if is_dead := world.chance(0.5):
        holder.stop()
    run.lose_history("purge", None)
    processes = [run.start(node, after=None) for node in (1, 2, 3)]
    for process in processes:
        process.connection.delay_s = 0.05 if is_dead else 0.002  # so that resets race
    run.wait(lambda: all(p.is_open or p.failure for p in processes), 8, "joining")
    for process in processes:
        process.lock("a")
        process.broadcast()
    world.run_for(run.lease_s + 0.8)
    world.check(any(p.holding for p in processes) == is_dead, "the lock is not where it should be")
    run.settle(5)
    run.expect_failures_only()
    (reader,) = run.join(4)
    reader.read()
    run.wait(lambda: reader.read_failure, 5, "saying that history is missing")


def lost_reset(run):
    """The server loses the reset that a member starts from, and another record takes its place."""
    world, jetstream = run.world, run.jetstream
    run.create_stream()
    run.lose_history("purge", None)
    process = run.start(0, after=None)
    while not (process.member.phase == "joining" and process.member.state.reset_position):
        world.check(world.now < 30, "nobody began anew")
        world.run_for(0.0002)
    store = jetstream.copy(process.member.state.reset_position - 1)
    if world.chance(0.5):
        run.restart_server(0.1, store)
    else:  # the member is connected to another server
        jetstream.restore(store)
    jetstream.receive(process, 0, Append(b"another record"))
    run.expect_failure([process], "lost writes", 5)


def lost_writes(run):
    """Acked records that nobody has read are sent again. If some were read, members fail."""
    world, jetstream = run.world, run.jetstream
    (process,) = run.join(0, timeout_s=3)
    world.run_for(0.2)
    kept, was_read = len(jetstream.records), world.chance(0.5)
    if not was_read:
        jetstream.lose_consumers()
    for _ in range(3):
        process.broadcast()
    world.run_for(0.1)
    run.restart_server(0.1, jetstream.copy(kept))
    if was_read:
        run.expect_failure([process], "lost writes", 5)
    else:
        run.settle(5)
        run.expect_failures_only()


def new_stream(run):
    """A stamp is not taken to a stream that was deleted and made again."""
    (first,) = run.join(0)
    first.broadcast()
    run.settle(2)
    run.jetstream.delete()
    if run.world.chance(0.7):
        (other,) = run.join(1)
        for _ in range(run.rng.randrange(40)):
            other.broadcast(count=20)
        run.settle(3)
    after, stream_id = first.last_delivered.time, first.member.stream_id
    run.expect_failure([run.start(0, after=after, stream_id=stream_id)], "stream_id", 3)
