"""A group in a world, and the steps that scenarios share."""

from .jetstream import JetStream
from .process import Process

LOCKS = "a", "b"
DISASTERS = "power cut", "hole", "older store", "lost store", "purge"
# What a member may fail with once history is gone.
LOSSES = "history was lost", "lost writes", "stream not found", "no stream answers", "stream_id"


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

    def send(self, process):
        process.broadcast()
        self.wait(lambda: not process.awaited, 5, "sending")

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
