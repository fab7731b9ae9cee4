"""Random work under random faults."""

from ..run import DISASTERS, LOSSES

FAULTS = [
    *("crash", "leave", "second member on a node", "pause", "dark link", "reset link"),
    *("slow link", "election", "server restart", "trim"),
]


def storm(run):
    """Every kind of fault that a group must survive, at random."""
    world, rng, jetstream = run.world, run.rng, run.jetstream
    may_trim, doubled, run.shares = world.chance(0.35), set(), world.chance(0.5)
    free_nodes, run.is_behind_leaf = rng.choice([0, 0.5, 1]), world.chance(0.25)
    jetstream.lagging, jetstream.max_batch = rng.choice([0, 0.5]), rng.choice([5, 10**6, 10**6])

    def start(node, before=None):
        options = {"deliver": world.chance(0.8), "after": rng.choice([0, 0, None])}
        if before and before.last_delivered:
            world.note("member resumed")
            options["after"] = max(0, before.last_delivered.time - rng.randrange(3))
            options["stream_id"] = before.member.stream_id
        run.work(run.start(None if world.chance(free_nodes) else node, **options))

    def end_outage():
        jetstream.outage = None

    def strike():
        if not (run.is_working and run.running):
            return
        victim, seconds = rng.choice(run.running), 4 * rng.random() ** 2
        fault = rng.choice(FAULTS if may_trim else FAULTS[:-1])
        world.note(fault, victim.node, f"{seconds:.2f}")
        if fault == "crash":
            victim.stop()
            if not victim.has_joined:  # its join may still be on its way when the next one joins
                doubled.add(victim.node)
            world.after(seconds / 4, start, victim.node, victim)
        elif fault == "leave":
            victim.leave(hurried=world.chance(0.5))
            start(len(run.processes) + 10)
        elif fault == "second member on a node":
            doubled.add(victim.node)
            start(victim.node)
        elif fault == "pause":
            victim.pause(seconds)
        elif fault == "dark link":
            victim.connection.go_dark(seconds)
        elif fault == "reset link":
            victim.connection.reset(seconds / 2)
        elif fault == "slow link":
            rng.choice([victim.connection.up, victim.connection.down]).bytes_per_s = 4000
        elif fault == "election":
            jetstream.outage = rng.choice(["silent", "no responders", "no leader"])
            jetstream.clock_offset_s += rng.uniform(-0.03, 0.03)  # the new leader's clock
            world.after(seconds, end_outage)
        elif fault == "server restart":
            run.restart_server(seconds / 2)
        else:
            jetstream.trim(len(jetstream.records) - rng.randrange(30))
        world.after(rng.expovariate(1.5), strike)

    if world.chance(0.8):
        run.create_stream()
    for fault in "loss", "repeats", "slowness":
        setattr(jetstream, fault, rng.choice([0, 0, 0.01, 0.08]))
    for node in range(rng.randint(2, 3)):
        start(node)
    world.after(rng.random(), strike)
    world.run_for(4)
    run.is_working = False
    jetstream.loss = jetstream.repeats = jetstream.slowness = jetstream.lagging = 0
    world.run_for(1)  # the last restarts
    for process in run.running:
        process.connection.up.bytes_per_s = process.connection.down.bytes_per_s = 1e9
    run.settle(25)
    causes = [f"two members use node {node}:" for node in doubled]
    causes += ["two members use node 6"]  # the truth has checked each taking of a free node
    run.expect_failures_only(*causes, *LOSSES * may_trim)


def disasters(run):
    """However much the server forgets, tokens rise and a lock has one holder. New members work."""
    world, rng, jetstream = run.world, run.rng, run.jetstream
    stores, run.shares, run.is_behind_leaf = [], world.chance(0.3), world.chance(0.3)
    struck = set()

    def start():
        after, deliver = rng.choice([0, None]), world.chance(0.5)
        process = run.start(None, deliver=deliver, after=after, timeout_s=8)
        run.work(process) if world.chance(0.5) else lead(process)

    def lead(process):
        if process.is_running and run.is_working:
            if not (process.holding or process.waiting):
                world.after(rng.choice([0.1, 6]) * rng.random(), process.unlock, process.lock("a"))
            world.after(0.3, lead, process)

    run.create_stream()
    for _ in range(24):
        stores.append(jetstream.copy())
        for _ in range(3 - len(run.running)):
            start()
        victim, choice = rng.choice(run.running), rng.random()
        if choice < 0.15 and victim not in struck:  # twice could outlast its timeout_s
            struck.add(victim)
            rng.choice([victim.pause, victim.connection.go_dark])(5 * rng.random())
        elif choice < 0.3:
            run.lose_history(rng.choice(DISASTERS), rng.choice(stores[-8:]))
            stores.clear()
        world.run_for(rng.random())
    world.run_for(6)
    start()
    run.settle(40)
    run.expect_failures_only(*LOSSES, "two members use node 6")
