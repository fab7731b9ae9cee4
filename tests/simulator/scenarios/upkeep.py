"""The group drops old records, and uses its nodes again."""


def cleaning(run):
    """Lock records go and messages stay, and a member that was away learns where its own went."""
    world, rng, jetstream = run.world, run.rng, run.jetstream
    busy, absent = run.join(0, 1)
    run.hold(absent)
    absent.connection.down.extra_delay_s = 0.1
    absent.broadcast()
    absent.broadcast_fenced()
    absent.unlock(*absent.holding)
    absent.broadcast_fenced()
    world.run_for(0.05)
    absent.connection.down.extra_delay_s = 0
    absent.connection.reset(rng.uniform(2, 5))
    for _ in range(150):
        world.after(0.02, busy.unlock, busy.lock("b"))
        if world.chance(0.1):
            busy.broadcast()
        world.run_for(0.03)
        # A member cleans only what it has read, so on a slow link it must not run far ahead.
        run.wait(lambda: len(jetstream.records) < busy.member.state.position + 16, 5, "reading")
    kept = [at for at in jetstream.kept if jetstream.records[at - 1].subject.startswith("locks")]
    world.check(len(kept) < 100, f"{len(kept)} lock records are kept")
    run.start(2, after=rng.randrange(jetstream.truth.time))
    run.settle(20)
    world.check(not absent.losses, "a release that was skipped was taken for a loss")
    run.expect_failures_only()


def trimming(run):
    """Whenever a trim happens, or its member dies, a newcomer gets all from that stamp on."""
    world, rng, jetstream = run.world, run.rng, run.jetstream
    jetstream.slowness = rng.choice([0, 0.1])
    senders = [run.start(node, deliver=False) for node in range(3)]
    before = 0
    for _ in range(40):
        for sender in senders:
            sender.broadcast(is_awaited=False)
        world.run_for(0.1 * rng.random())
        if jetstream.truth.time and world.chance(0.3):
            before = max(before, jetstream.truth.time - rng.randrange(40))
            senders[0].ask("trim", before)
    if world.chance(0.5):
        senders[0].stop()
    jetstream.slowness = 0
    world.run_for(2)
    jetstream.is_catching_up = world.chance(0.3)
    world.after(rng.random(), setattr, jetstream, "is_catching_up", False)
    newcomer = run.start(9, after=max(0, before - 1))
    if world.chance(0.3):  # an election just before it reads
        run.wait(lambda: newcomer.is_open and not jetstream.is_catching_up, 30, "joining")
        world.run_for(1)
        jetstream.is_catching_up = True
        world.after(rng.random(), setattr, jetstream, "is_catching_up", False)
    run.settle(60)  # a trim goes back through the checkpoints one at a time
    run.expect_failures_only()


def slow_leaver(run):
    """Before it reads its last records back, its node is taken and the stream is cleaned."""
    world, jetstream = run.world, run.jetstream
    (leaver,) = run.join(None)
    leaver.connection.down.extra_delay_s = 1
    leaver.unlock(leaver.lock("a"))
    leaver.broadcast(is_awaited=world.chance(0.5))
    leaver.leave()
    world.run_for(0.1)
    leaver.connection.down.extra_delay_s = 0
    leaver.connection.reset(1000)
    (successor,) = run.join(None)
    world.check(successor.node == leaver.node, "a node that was left is not used again")
    while leaver.member.state.position + 1 in jetstream.kept:
        world.check(world.now < 50, "the stream is not cleaned")
        successor.unlock(successor.lock("b"))
        world.run_for(0.05)
    leaver.connection.reset(0)
    run.settle(10)
    run.expect_failures_only()


def short_lives(run):
    """Members that start together get different free nodes, which later ones use again."""
    world, rng = run.world, run.rng
    for _ in range(12):
        processes = [run.start(None, deliver=False) for _ in range(rng.randint(2, 4))]
        run.wait(lambda: all(p.is_open for p in processes), 15, "joining")  # noqa: B023
        processes[0].ask("find_members")
        run.wait(lambda: not processes[0].questions, 3, "finding the members")  # noqa: B023
        labels = {process.node: process.settings.label for process in processes}
        world.check(len(labels) == len(processes), "two members have one node")
        world.check(processes[0].members == labels, f"the members are {processes[0].members}")
        for process in processes:
            process.lock(f"item {len(run.processes)} {process.node}")
        world.run_for(0.1)
        for process in processes:
            process.stop() if world.chance(0.8) else process.leave()
        world.run_for(run.lease_s + 0.2)
    nodes = len(run.jetstream.truth.sessions)
    world.check(nodes <= 21, f"{len(run.processes)} members used up {nodes} nodes")
    (last,) = run.join(0)
    world.run_for(0.1)
    leases = len(last.member.state.leases)
    world.check(leases <= nodes, f"{leases} dead members still have their locks")
    run.expect_failures_only()


def newcomers_after_an_outage(run):
    """They take no node of a member that is about to reconnect."""
    world, rng = run.world, run.rng
    members = [run.start(None, deliver=False) for _ in range(rng.choice([1, 10]))]
    run.wait(lambda: all(p.is_open for p in members), 3, "joining")
    world.run_for(seconds := run.lease_s + 0.5)
    for process in members:
        process.connection.reset(seconds + 1.5 * rng.random())
    for _ in range(5):  # their claims call on the others
        run.start(None, deliver=False)
    world.run_for(seconds)
    for _ in range(3):
        run.start(None, deliver=False)
        world.run_for(0.1)
    run.settle(10)
    run.expect_failures_only()


def paused_members(run):
    """They keep their nodes for their leases, however many newcomers there are."""
    members = [run.start(None, deliver=False, lease_s=12) for _ in range(9)]
    run.wait(lambda: all(p.is_open for p in members), 3, "joining")
    run.world.run_for(13)
    for process in members:
        process.pause(run.rng.uniform(6, 8))
    for _ in range(8):
        run.start(None, deliver=False)
        run.world.run_for(1)
    run.settle(5)
    run.expect_failures_only()
