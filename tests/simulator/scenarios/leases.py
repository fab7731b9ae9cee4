"""Holders and waiters die, freeze, or are slow."""


def slow_waiter(run):
    """A waiter whose replies are too slow for its lease never enters, nor holds up the next."""
    world, rng = run.world, run.rng
    holder, slow, last = run.join(0, 1, 2, deliver=False)
    run.hold(holder)
    slow.connection.down.extra_delay_s = run.lease_s * rng.choice([0.7, 0.9, 1.4])
    for waiter in slow, last:
        waiter.lock("a")
        world.run_for(0.1)
    holder.unlock(*holder.holding)
    run.wait(lambda: last.holding, run.lease_s, "getting past a slow waiter")
    last.unlock(*last.holding)
    world.run_for(2 * run.lease_s)
    world.check(not slow.grants, "a member entered although its replies were too slow")
    slow.connection.down.extra_delay_s = 0
    run.wait(lambda: slow.holding, 3 * run.lease_s, "taking the lock once replies are quick")


def many_waiters(run):
    """Few renew at a time, the dead are found together, and the others keep their order."""
    world, jetstream = run.world, run.jetstream
    run.create_stream()
    processes = [run.start(None, deliver=False, lease_s=4) for _ in range(24)]
    run.wait(lambda: all(p.is_open for p in processes), 5, "joining")
    for process in processes[:20]:
        process.lock("a")
        world.run_for(0.05)
    run.wait(lambda: processes[0].holding, 5, "the first turn")  # none rests before it has read
    before = len(jetstream.records)
    world.run_for(5)
    records = len(jetstream.records) - before
    world.check(records < 60, f"waiters and idle members wrote {records} records in 5 s")
    for process in processes[:16]:
        process.stop()
    run.wait(lambda: processes[16].holding, 15, "getting past 16 dead members")
    for process in processes[16:20]:
        run.wait(lambda: process.holding, 3, "the next turn")  # noqa: B023
        process.unlock(*process.holding)
    run.expect_failures_only()


def dead_holder(run):
    """Short tries get the lock one lease after its holder died, and not before."""
    world, rng = run.world, run.rng
    holder, other = run.join(0, 1, deliver=False)
    run.hold(holder)
    world.run_for(rng.random())
    holder.stop()
    died_at, waiter, is_busy, is_new = world.now, other, world.chance(0.5), world.chance(0.5)
    while not waiter.grants:
        world.check(world.now < died_at + run.lease_s + 2, "a dead holder's lock stays taken")
        for _ in range(6 * is_busy):  # so that checkpoints come after the holder's last record
            other.broadcast()
        if is_new:
            (waiter,) = run.join(len(run.processes), deliver=False)
        key = waiter.lock("a")
        world.run_for(0.15)
        waiter.unlock(key)
        if is_new:
            waiter.leave()
        world.run_for(0.3 * rng.random())
    run.expect_failures_only()


def live_holder(run):
    """An outage does not cost a live holder its lock, whenever a waiter comes."""
    world, rng, jetstream = run.world, run.rng, run.jetstream
    holder, waiter = run.join(0, 1, lease_s=4)
    run.hold(holder)
    seconds, comes = rng.uniform(3, 6), rng.choice(["before", "during", "joins", "joins after"])
    if comes == "before":
        waiter.lock("a")
    world.run_for(rng.random())
    is_restart = comes != "joins after" and world.chance(0.5)
    if is_restart:
        jetstream.lose_consumers()  # the stream has replicas, and so its witness survives
        for process in run.running:
            process.connection.reset(seconds + 0.5 * rng.random())
    else:
        jetstream.outage = rng.choice(["silent", "no responders", "no leader"])
    world.run_for(seconds - 1.5)
    if comes == "during":
        waiter.lock("a")
    elif comes == "joins":
        waiter = run.start(2)
        if is_restart:
            waiter.connection.reset(1.5)
    world.run_for(1.5)
    jetstream.outage = None
    if comes.startswith("joins"):
        waiter = run.start(2) if comes == "joins after" else waiter
        run.wait(lambda: waiter.is_open, 4, "joining")
        waiter.lock("a")
    world.run_for(4)
    world.check(holder.holding, "an outage cost a live holder its lock")
    run.settle(3)
    run.expect_failures_only()


def frozen_or_cut_off(run):
    """A holder is no longer sure before its lock passes on, and no waiter takes a stale turn."""
    world, rng = run.world, run.rng
    holder, first, second = run.join(0, 1, 2)
    run.hold(holder)
    for waiter in first, second:
        waiter.lock("a")
        world.run_for(0.05 + 0.3 * rng.random())
    victim = rng.choice([holder, first])
    seconds = run.lease_s + rng.uniform(-0.5, 1.5)
    rng.choice([victim.pause, victim.connection.go_dark])(seconds)
    if victim is first:
        holder.unlock(*holder.holding)
    world.run_for(seconds)
    victim.broadcast_fenced()
    run.settle(5)
    run.expect_failures_only()


def late_expiry(run):
    """A renewal that is stored just before the record that would end its lease keeps the lock."""
    world = run.world
    holder, waiter = run.join(0, 1)
    run.hold(holder)
    waiter.lock("a")
    world.run_for(run.rng.random())
    holder.connection.go_dark(run.lease_s + 0.4)
    # The last renewal may be 0.4 s old already, and the waiter's clock may run fast.
    world.run_for(run.lease_s - 0.6)
    waiter.connection.up.extra_delay_s = 1.2
    world.run_for(2.2)
    waiter.connection.up.extra_delay_s = 0
    world.check(holder.holding and not waiter.grants, "an expiry beat a renewal")
    run.settle(5)
    run.expect_failures_only()


def slow_holder(run):
    """A holder that cannot keep up with the stream keeps its lock, and skips ahead."""
    world = run.world
    holder, sender = run.join(0, 1, deliver=False)
    run.hold(holder)
    sender.lock("a")
    holder.connection.down.bytes_per_s = run.rng.uniform(4000, 7000)
    for _ in range(100):
        sender.broadcast(size=2000)
        world.run_for(0.1)
    world.check(not world.seen["lease expired"], "a slow holder lost its lock")
    world.check(
        world.seen["skipped ahead"] or holder.failure, "a slow holder fell ever further behind"
    )
    run.settle(60)  # it cannot skip its own release, so it may have to read most of the messages
    run.expect_failures_only()


def skipping_waiter(run):
    """A waiter that skips to a checkpoint counts a holder's silence only from then on."""
    world, jetstream = run.world, run.jetstream
    holder, waiter = run.join(0, 1, lease_s=1, deliver=False)
    run.hold(holder)
    waiter.lock("a")
    world.run_for(0.1 + run.rng.random())
    waiter.connection.reset(seconds := run.rng.uniform(0.5, 0.8))
    world.run_for(seconds - 0.1)
    before = len(jetstream.records)
    while not any(it.subject == "locks.checkpoint" for it in jetstream.records[before:]):
        holder.broadcast(is_awaited=False)
        world.run_for(0.003)
    holder.connection.go_dark(2)
    jetstream.trim(len(jetstream.records) - 5)
    world.run_for(2)
    run.settle(5)
    run.expect_failures_only("history was lost")


def trying(run):
    """A try takes a lock that is free or whose holder is dead, and no other."""
    world = run.world
    holder, other = run.join(0, 1, deliver=False)
    for state_of_lock in "free", "held", "dead":
        grants = other.grants
        if state_of_lock == "held":
            run.hold(holder)
        elif state_of_lock == "dead":
            holder.stop()
            world.run_for(run.lease_s + 1)
            world.check(not other.member.turns("a"), "a dead holder is listed")
        key = other.lock("a", waits=False)
        run.wait(lambda: not other.waiting, 0.3, f"trying a lock that is {state_of_lock}")
        world.check(other.grants - grants == (state_of_lock != "held"), f"tried {state_of_lock}")
        other.unlock(key)
        world.run_for(0.1)


def shared_lock(run):
    """No dead or revoked holder, and no dead waiter with a lower limit, keeps others out.

    A key that a revoked block leaves undone is done by the next, and the one after is told so.
    """
    world = run.world
    first, second, strict, last = run.join(0, 1, 2, 3, deliver=False)
    for holder in first, second:
        holder.lock("a", limit=3)
        run.wait(lambda: holder.holding, 1, "sharing a lock")  # noqa: B023
    strict.lock("a")
    world.run_for(0.1)
    strict.stop()
    last.lock("a", limit=3)
    run.wait(lambda: last.holding, run.lease_s + 1, "getting past a dead waiter")
    second.stop()
    first.lock("a", limit=3)
    run.wait(lambda: len(first.holding) == 2, run.lease_s + 1, "taking a dead holder's place")
    first.revoke(*last.holding.values())
    first.lock("a", limit=3)
    run.wait(lambda: len(first.holding) == 3, run.lease_s + 1, "taking a stuck holder's place")
    keys = {}
    for process in first, last, first:
        keys.setdefault(process, process.lock("b", once="monday"))
        world.run_for(0.1)
    last.revoke(first.holding[keys[first]])
    for process, key in keys.items():
        world.run_for(0.1)
        process.unlock(key, has_succeeded=True)
    run.settle(5)
    run.expect_failures_only()
