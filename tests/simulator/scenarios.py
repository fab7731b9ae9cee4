"""Each scenario brings faults, then ends them, and says what must have happened by when."""

from contextlib import ExitStack
from unittest.mock import DEFAULT, patch

from lamport_core import UnavailableError
from lamport_core.protocols._stream.exchange import outbox, reader
from lamport_core.protocols._stream.exchange.server import Append, Refusal
from lamport_core.protocols._stream.history import batch_reader, deliveries, trim
from lamport_core.protocols._stream.session import nodes
from lamport_core.protocols._stream.state import stream_state

from .jetstream import JetStream
from .process import Process
from .world import Violation, World

LOCKS = "a", "b"


class Run:
    def __init__(self, world):
        self.world, self.rng = world, world.rng
        self.jetstream, self.processes = JetStream(world), []
        self.lease_s = self.rng.choice([1.6, 2.5])
        self.is_working, self.shares, self.is_behind_leaf = True, False, False
        self._tried = set()  # each process revokes a token only once

    @property
    def running(self):
        return self.jetstream.processes[:]

    def start(self, node, **options):
        options = {"lease_s": self.lease_s, "timeout_s": 40, **options}
        self.processes.append(process := Process(self.world, self.jetstream, node, **options))
        return process

    def create_stream(self):
        """Long enough ago that it grants locks."""
        first = Process(self.world, self.jetstream, 999, deliver=False)
        self.wait(lambda: first.is_open, 10, "creating the stream")
        first.leave()
        self.world.run_for(15)

    def restart_server(self, down_s, store=None):
        self.jetstream.restore(store) if store else self.jetstream.restart()
        if self.is_behind_leaf:  # so the connections last
            self.world.note("restart behind a leaf node")
            self.jetstream.outage = "no responders"
            self.world.after(down_s, setattr, self.jetstream, "outage", None)
        else:
            for process in self.running:
                process.connection.reset(down_s)

    def lose_history(self, how, older_store):
        """`older_store` is a copy from before all that is to be lost."""
        jetstream = self.jetstream
        self.world.note(how)
        if how == "purge":
            jetstream.trim(len(jetstream.records) + 1)
            return
        if how == "lost store":
            jetstream.delete()
            older_store = None
        elif how != "older store":
            older_store = jetstream.copy(len(older_store[2]), leaves_hole=how == "hole")
        self.restart_server(0.3 * self.rng.random(), older_store)

    def join(self, *nodes, **options):
        if not self.jetstream.exists:
            self.create_stream()
        processes = [self.start(node, **options) for node in nodes]
        self.wait(lambda: all(p.is_open or p.failure for p in processes), 8, "joining")
        return processes

    def wait(self, condition, limit_s, what):
        self.world.run_until(condition, limit_s, what)

    def hold(self, process):
        process.lock("a")
        self.wait(lambda: process.holding, 1, "taking a free lock")

    def work(self, process):
        """Random calls, each of which may be given up at any step."""
        if not (self.is_working and process.is_running):
            return
        rng, choice = self.rng, self.rng.random()
        if choice < 0.45:
            process.broadcast(rng.randint(1, 3), rng.choice([0, 0, 0, 900]), choice < 0.25)
        elif choice < 0.5:
            process.broadcast_fenced()
        elif choice < 0.7:
            key = process.lock(rng.choice(LOCKS), waits=choice < 0.65)
            self.world.after(rng.choice([0.002, 0.1, 1, 4]) * rng.random(), process.unlock, key)
        elif choice < 0.9:
            process.read()
        elif choice < 0.91:
            process.ask("find_members")
        if self.shares:
            self.share(process)
        self.world.after(rng.expovariate(5), self.work, process)

    def share(self, process):
        """Random calls with limits and keys, on one lock, and revocations of any recent token."""
        world, rng, choice = self.world, self.rng, self.rng.random()
        if choice < 0.3:
            terms = (
                {"once": str(rng.randrange(4))} if choice < 0.12 else {"limit": rng.randint(2, 3)}
            )
            key = process.lock("c", waits=world.chance(0.8), **terms)
            world.after(
                rng.choice([0.1, 1, 4]) * rng.random(), process.unlock, key, world.chance(0.7)
            )
        elif choice < 0.45 and (queue := self.jetstream.exists and self.jetstream.truth.queue):
            token = rng.choice(queue[:4]).token
            if (process, token) not in self._tried:
                self._tried.add((process, token))
                process.revoke(token)

    def settle(self, limit_s):
        """With no more faults, every call ends, every reader gets all, and everybody can leave."""

        def finish(process):
            for key in list(process.holding):
                process.unlock(key)
            process.read()
            is_busy = process.awaited or process.waiting or process.holding or process.releasing
            return process.is_open and not is_busy and not process.questions

        def is_stored(process):
            return not process.sent or process.sent[-1] in self.jetstream.truth.stamps

        def is_done():
            finished = [finish(process) for process in self.running]
            return all(finished) and all(is_stored(p) and p.has_read_all for p in self.running)

        def have_left():
            for process in self.running:
                process.leave()
            return not self.running

        self.is_working = False
        self.wait(is_done, limit_s, "finishing every call")
        self.wait(have_left, limit_s, "leaving")

    def expect_failures_only(self, *causes):
        for process in self.processes:
            for failure in filter(None, (process.failure, process.read_failure)):
                self.world.check(any(cause in failure for cause in causes), failure)

    def expect_failure(self, processes, cause, limit_s):
        self.wait(lambda: all(p.failure for p in processes), limit_s, f"failing with {cause!r}")
        self.expect_failures_only(cause)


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


FAULTS = [
    *("crash", "leave", "second member on a node", "pause", "dark link", "reset link"),
    *("slow link", "election", "server restart", "trim"),
]
DISASTERS = "power cut", "hole", "older store", "lost store", "purge"
# What a member may fail with once history is gone.
LOSSES = "history was lost", "lost writes", "stream not found", "no stream answers", "stream_id"


def disasters(run):
    """However much the server forgets, tokens rise and a lock has one holder. New members work."""
    world, rng, jetstream = run.world, run.rng, run.jetstream
    stores, run.shares, run.is_behind_leaf = [], world.chance(0.3), world.chance(0.3)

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
        if choice < 0.15:
            rng.choice([victim.pause, victim.connection.go_dark])(5 * rng.random())
        elif choice < 0.3:
            run.lose_history(rng.choice(DISASTERS), rng.choice(stores[-8:]))
            stores.clear()
        world.run_for(rng.random())
    world.run_for(6)
    start()
    run.settle(40)
    run.expect_failures_only(*LOSSES, "two members use node 6")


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


def leaving_in_an_outage(run):
    """A member that is in no hurry waits until its messages are stored."""
    (process,) = run.join(0)
    run.jetstream.outage = run.rng.choice(["silent", "no responders", "no leader"])
    process.broadcast(is_awaited=False)
    process.leave()
    run.world.run_for(6 * run.rng.random())
    run.jetstream.outage = None
    run.wait(lambda: process.has_left, 3, "leaving")


def large_message(run):
    """A message that takes longer than timeout_s is stored once, and arrives."""
    world, seconds, size = run.world, run.rng.uniform(1, 5), 50_000
    (sender,) = run.join(0, timeout_s=2, deliver=False)
    sender.connection.up.bytes_per_s = size / seconds
    sender.broadcast(size=size)
    run.wait(lambda: not sender.awaited or sender.failure, seconds + 0.5, "sending")
    sender.leave()
    joiner = run.start(1, timeout_s=2)
    joiner.connection.down.bytes_per_s = size / seconds
    run.wait(lambda: joiner.is_open or joiner.failure, seconds + 1.5, "joining")
    run.settle(2 * seconds + 2)
    world.check(not run.jetstream.truth.copies, "a record was sent again, though none was lost")
    run.expect_failures_only()


def record_as_large_as_a_pull(run):
    """The server ends that pull without a word."""
    (process,) = run.join(0)
    run.jetstream.uncounted_bytes = is_miscounted = run.world.chance(0.5)
    run.jetstream.receive(process, 0, Append(bytes(2 * reader.FIRST_PULL_BYTES)))
    process.broadcast()
    run.wait(lambda: is_miscounted or not process.awaited, 1, "reading on")
    run.settle(20)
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


def lasting_outage(run):
    """Every call ends within timeout_s, and a hurried leave within about a second."""
    world, rng, jetstream = run.world, run.rng, run.jetstream
    hurried, patient, idle = run.join(0, 1, 2, timeout_s=3)
    fault = rng.choice(["silent", "no responders", "no leader", "dark", "down"])
    for process in run.running:
        if fault == "dark":
            process.connection.go_dark(100)
        elif fault == "down":
            process.connection.reset(100)
    if fault not in ("dark", "down"):
        jetstream.outage = fault
        jetstream.lose_consumers() if world.chance(0.5) else idle.lock("a")
    hurried.broadcast()
    patient.broadcast()
    world.run_for(0.3 * rng.random())
    hurried.leave(hurried=True)
    patient.leave()
    run.wait(lambda: hurried.has_left, 1, "a hurried leave")
    run.expect_failure([patient, idle], "unavailable for timeout_s", 4.5)
    world.check(isinstance(idle.error, UnavailableError), "an outage was another kind of error")


def two_outages(run):
    """Each is shorter than timeout_s, and a member may have no time to store a record between."""
    (process,) = run.join(0, timeout_s=6)
    run.jetstream.outage = "silent"
    process.broadcast()
    run.restart_server(0.1)
    run.world.run_for(4 + 0.5 * run.rng.random())
    run.jetstream.outage = None
    run.wait(lambda: not process.member.is_stream_silent, 1, "reaching the stream")
    process.connection.reset(3)
    run.settle(10)
    run.expect_failures_only()


def flapping_link(run):
    """A connection that is reset before each message gets through is an outage."""
    (process,) = run.join(0, timeout_s=3)
    process.connection.up.bytes_per_s = 10_000
    process.broadcast(size=20_000)
    for second in range(1, 9):
        run.world.after(second, process.connection.reset, 0.1)
    run.expect_failure([process], "unavailable for timeout_s", 6)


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


def final_refusal(run):
    """A refusal that waiting cannot cure ends the call at once."""
    if run.world.chance(0.5):
        run.jetstream.refusal = Refusal(10113, "account requires a stream config to have max bytes")
        run.expect_failure([run.start(0)], "max_bytes=", 1.5)
    else:
        (process,) = run.join(0)
        run.jetstream.refusal = Refusal(10002, "resource limits exceeded for account")
        process.broadcast()
        run.expect_failure([process], "Free some space", 3)


def second_stream(run):
    """A stream in another domain stores our subjects too."""
    world, jetstream = run.world, run.jetstream
    if world.chance(0.5):
        jetstream.other_domain = "hub"
        run.expect_failure([run.start(0)], "domain=", 3)
        world.check(not jetstream.exists, "a second stream was created")
    else:
        (process,) = run.join(0)
        jetstream.other_domain = run.rng.choice(["hub", ""])
        jetstream.other_is_as_long = world.chance(0.5)
        process.broadcast()
        run.expect_failure([process], "domain=", 1)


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


OTHERS = [
    *(dead_holder, live_holder, large_message, slow_holder, lasting_outage),
    *(final_refusal, second_stream, new_stream, short_lives, trying, trimming),
    *(frozen_or_cut_off, late_expiry, leaving_in_an_outage, flapping_link, lost_writes),
    *(newcomers_after_an_outage, paused_members, skipping_waiter),
    *(forgotten_holder, tokens_and_the_servers_clock, new_stream_waits, resuming_past_a_lost_tail),
    *(purged_stream, cleaning, slow_waiter, many_waiters),
    *(first_back_after_a_loss, trim_across_a_loss, lost_renewals, shared_lock),
    *(lost_reset, two_outages, slow_leaver, record_as_large_as_a_pull),
    *(forgotten_longer_lease, hole_after_a_power_cut, resent_behind_a_leaf, many_restarts),
]


def scenario_of(seed):
    """Half of the seeds are storms, and one in six is a run of disasters."""
    if seed % 3 == 0:
        return OTHERS[seed // 3 % len(OTHERS)]
    return disasters if seed % 6 == 1 else storm


def simulate(seed, verbose=False):
    """Returns a count of what happened, or raises Violation."""
    world = World(seed, verbose)
    rng, scenario = world.rng, scenario_of(seed)
    # Small limits, so that a short run meets them all.
    limits = [
        (
            stream_state,
            "MIN_RECORD_BYTES",
            stream_state.CHECKPOINT_EVERY_BYTES // rng.choice([6, 16]),
        ),
        (deliveries, "CACHE_BYTES", rng.choice([0, 2000, 10**6])),
        (deliveries, "READ_AHEAD_BYTES", rng.choice([1000, 10**6])),
        (
            stream_state,
            "CLEAN_EVERY_BYTES",
            2000 if scenario in (cleaning, slow_leaver) else rng.choice([2000, 10**6]),
        ),
        (batch_reader, "FETCH_AHEAD_BYTES", rng.choice([1000, 10**6])),
        (reader, "FIRST_PULL_BYTES", 997),
        (reader, "PULL_BYTES", rng.choice([997, 4000])),
        (outbox, "WINDOW_BYTES", 6000),
        (nodes, "SPARE_SILENT_NODES", rng.choice([1, 1, nodes.SPARE_SILENT_NODES])),
    ]
    with ExitStack() as stack:
        for limit in limits:
            stack.enter_context(patch.object(*limit))
        try:
            scenario(Run(world))
        except Exception as error:
            raise Violation(f"seed {seed} ({scenario.__name__}): {error}") from error
    world.seen[scenario.__name__] += 1
    return world.seen
