"""A program with one Member in it. It checks each event against the truth as it happens."""

from bisect import bisect_right
from itertools import count

from lamport_core import GroupError, LamportClock, Stamp
from lamport_core.group._transport import HURRIED_PATIENCE_S
from lamport_core.protocols._stream import events
from lamport_core.protocols._stream.exchange import server
from lamport_core.protocols._stream.history.opener import ServerFacts
from lamport_core.protocols._stream.member import Member, Settings
from lamport_core.protocols._stream.state import records

from .network import Connection


class Process:
    def __init__(self, world, jetstream, node, **options):
        self.world, self.jetstream, rng = world, jetstream, world.rng
        self.settings = Settings(
            node, "lamport_test", f"label {len(jetstream.processes)}", **options
        )
        self.connection = Connection(world, lambda: self.input("on_reconnected"))
        initial = rng.choice([0, 0, rng.randrange(500)])
        clock = None if node is None else LamportClock(node, initial=initial)
        self._rate, self._offset = rng.uniform(0.95, 1.05), rng.uniform(0, 1e4)
        self.is_running, self.listens_for = True, None
        self.is_open = self.has_joined = self.has_left = self.is_hurried = False
        self.failure = self.read_failure = None
        self.error = None
        self._first_truth = len(jetstream.truths) - 1
        self._paused_inputs = None
        self._numbers = count()
        self.sent, self.awaited = [], {}
        self.waiting, self.holding, self.releasing = {}, {}, {}  # name or token, by key
        self.grants = self.losses = 0
        self.blocked, self._overtaken = set(), set()  # keys
        self._last_token = None
        self._terms, self._revoked = {}, set()  # the limit and `once` key, by key; tokens
        self._revoking = {}  # the token, by the question's key
        self.questions, self.members = set(), None
        self.last_delivered = None  # its stamp
        self._after, self.delivered = None, []
        self._awaits_delivery = self._has_skipped = False
        self.session = rng.getrandbits(50) + 1
        self.member = Member(
            self.settings, ServerFacts((2, 12, 0), False), clock, self.session, self._now()
        )
        jetstream.processes.append(self)
        self._take_outputs()
        world.after(rng.random() * self.settings.tick_s, self._tick)

    @property
    def node(self):
        return self.member.node

    # Faults

    @property
    def is_paused(self):
        return self._paused_inputs is not None

    def pause(self, seconds):
        if not self.is_paused:
            self._paused_inputs = []
            self.world.after(seconds, self._resume)

    def _resume(self):
        inputs, self._paused_inputs = self._paused_inputs, None
        for call in inputs:
            self.input(*call)

    def stop(self):
        if self.is_running:
            self.is_running = self.is_open = False
            self.jetstream.processes.remove(self)

    # What the application does

    @property
    def can_act(self):
        return self.is_open and not self.is_paused

    def broadcast(self, count=1, size=0, is_awaited=True):
        if self.can_act and self.member.has_room():
            stamps = [self.member.clock.send() for _ in range(count)]
            payloads = [b"%*x %d" % (size, self.session, next(self._numbers)) for _ in stamps]
            self.sent += payloads
            if is_awaited:
                self.awaited.update(zip(stamps, payloads, strict=True))
            self.input("broadcast", stamps, payloads, is_awaited)

    def broadcast_fenced(self):
        """With the last token that we had, whether or not we still do."""
        if self.can_act and self._last_token:
            stamp = self.member.clock.send()
            self.awaited[stamp] = payload = b"%x %d" % (self.session, next(self._numbers))
            self.input("broadcast_fenced", stamp, payload, self._last_token)

    def lock(self, name, waits=True, limit=1, once=None):
        key = next(self._numbers)
        if self.can_act:
            self.waiting[key], self._terms[key] = name, (limit, once)
            self.input("request_lock", key, name, not waits, limit, once)
        return key

    def revoke(self, token):
        if self.can_act:
            self.questions.add(key := next(self._numbers))
            self._revoking[key] = token
            self.input("revoke", key, token)

    def ask(self, method, *arguments):
        if self.can_act:
            self.questions.add(key := next(self._numbers))
            self.input(method, key, *arguments)

    def is_sure_of(self, token):
        """What `holds` would say."""
        is_held = self.is_open and token in self.holding.values() and token not in self._revoked
        return is_held and self._now() < self.member.lease_sure_until

    def unlock(self, key, has_succeeded=False):
        """Ends the block, or cancels the wait."""
        if self.can_act and (key in self.waiting or key in self.holding):
            if self.waiting.pop(key, None) is None:
                self.releasing[key] = token = self.holding.pop(key)
                if token in self.jetstream.holders.overtaken:
                    self._overtaken.add(key)
            else:
                self.world.note("wait cancelled")
            self.input("release_lock", key, has_succeeded)

    def read(self):
        """As an application does: having asked, it waits until something is delivered."""
        if self.can_act and self.settings.deliver and not self._awaits_delivery:
            self._awaits_delivery = True
            self.input("read_more")

    def leave(self, hurried=False):
        if self.can_act:
            self.is_open, self.is_hurried = False, hurried
            self.waiting.clear()
            self.holding.clear()
            self.input("leave", HURRIED_PATIENCE_S if hurried else None)

    @property
    def has_read_all(self):
        is_reader = self.settings.deliver and not self.read_failure
        return not is_reader or self.delivered == self._wanted(self.jetstream.truth)

    def _wanted(self, truth):
        return truth.messages[bisect_right(truth.messages, self._after, key=lambda m: m[0].time) :]

    # Running the member

    def _now(self):
        return self._offset + self._rate * self.world.now

    def _tick(self):
        if self.is_running:
            if self._paused_inputs is None:
                self.input("on_tick", self.connection.is_transferring())
            self.world.after(self.settings.tick_s, self._tick)

    def input(self, method, *arguments):
        if not self.is_running:
            return
        if self._paused_inputs is not None:
            self._paused_inputs.append((method, *arguments))
            return
        try:
            getattr(self.member, method)(self._now(), *arguments)
        except GroupError as error:
            self.world.note("member failed", self.node, error)
            self.failure, self.error = str(error), error
        self._take_outputs()
        for token in self.holding.values():
            is_wrong = self.is_sure_of(token) and token in self.jetstream.holders.overtaken
            self._check(not is_wrong, f"is sure of {token} again, after a later holder")
        if self.failure:
            self.stop()

    def _take_outputs(self):
        for request_id, request in self.member.take_requests():
            size = len(request.data) if type(request) is server.Append else 0
            self.connection.up.send(size, self.jetstream.receive, self, request_id, request)
        for event in self.member.take_events():
            if self.world.verbose:
                self.world.note("event", self.node, str(event)[:150])
            self._on_event(event)

    def _check(self, condition, problem):
        if not condition:
            self.world.check(condition, f"node {self.node} {problem}")

    def _check_truth(self, is_right, problem):
        """It may act on history that the server has lost, until it finds that out."""
        self._check(any(map(is_right, self.jetstream.truths[self._first_truth :])), problem)

    def _on_event(self, event):
        match event:
            case events.Delivered(messages):
                self._on_delivered(messages)
            case events.Ordered(sent, time_before):
                for index, stamp in enumerate(sent):
                    if payload := self.awaited.pop(stamp, None):
                        final = Stamp(records.final_time(time_before, stamp.time, index), self.node)
                        self._on_acknowledged(payload, final)
            case events.FencedOut(sent):
                self.world.note("fenced out")
                payload = self.awaited.pop(sent)
                self._check_truth(lambda it: payload in it.fenced_out, "was wrongly fenced out")
            case events.Blocked(key, True):
                self.world.note("lock not free")
                self.blocked.add(key)
                self.world.after(0, self.unlock, key)
            case events.Answered(key, has_revoked) if key in self._revoking:
                self._on_revoke_answered(key, has_revoked)
            case events.Done(key):
                self.world.note("key was done")
                done = self.waiting.pop(key), records.once_hash(self._terms[key][1])
                self._check_truth(lambda it: done in it.done, "was wrongly told that a key is done")
            case events.Revoked(key):
                self.world.note("lock revoked")
                self._revoked.add(self.holding.get(key))
            case events.Answered(key, members, failure):
                self.questions.remove(key)
                self._check(not failure, failure)
                self.members = members
            case events.Granted(key, token):
                self._on_granted(key, token)
            case events.Released(key, lost):
                self._on_released(key, lost)
            case events.Joined():
                self.is_open = self.has_joined = True
                after = self.settings.after
                self._after = self.member.state.time if after is None else after
            case events.Left():
                self._check_truth(
                    lambda it: self.is_hurried or all(data in it.stamps for data in self.sent),
                    "left, and lost messages",
                )
                self.has_left = True
                self.stop()
            case events.ReadFailed(reason):
                self.world.note("reading failed", self.node, reason)
                self.read_failure = reason
            case events.Notice(_, text):
                if "skips from" in text:
                    self.world.note("skipped ahead")
                    self._has_skipped = self.has_joined
                if "gives up its turn" in text:
                    self.world.note("turn given up")

    def _on_acknowledged(self, payload, stamp):
        self._check_truth(lambda it: it.stamps.get(payload) == stamp, f"acknowledged {stamp}")
        self.world.seen["message acknowledged"] += 1

    def _on_delivered(self, messages):
        self.delivered += messages
        self._check_truth(
            lambda it: self._wanted(it)[: len(self.delivered)] == self.delivered,
            f"delivered another sequence, by {messages[-1][0]}",
        )
        self._check(self.member.clock.time >= messages[-1][0].time, "delivered ahead of its clock")
        self._check(self.member.clock.time < 2**40, "has a clock that followed a token")
        self.last_delivered, self._awaits_delivery = messages[-1][0], False
        self.world.seen["message delivered"] += len(messages)

    def _on_revoke_answered(self, key, has_revoked):
        def is_ours(truth):
            request = truth.requests.get(token.key)
            return bool(request) and request.revoked_by == self.session

        token = self._revoking.pop(key)
        self.questions.remove(key)
        self._check_truth(
            lambda it: is_ours(it) == has_revoked, f"was told {has_revoked} of revoking"
        )

    def _on_granted(self, key, token):
        def is_its_turn(truth):
            request = truth.requests.get(token.key)
            is_open = request and request.has_held and not request.end
            return is_open and (request.record.session, request.name) == own

        name = self.waiting.pop(key)
        own, self._last_token = (self.session, name), token
        self.holding[key], self.grants = token, self.grants + 1
        self.world.note("lock granted")
        self.jetstream.holders.on_granted(name, token, self, self._terms[key][0])
        self._check_truth(is_its_turn, f"was granted {token} out of turn")
        self._check(self.is_sure_of(token), f"entered with {token} while it was not sure")

    def _on_released(self, key, lost):
        def has_ended_so(truth):
            request = truth.requests.get(token.key)
            if lost and "revoked" in lost:
                return request and request.revoked_by
            is_whole = request and not request.revoked_by
            if lost and self._has_skipped:  # it cannot tell whether its release came first
                return is_whole and self.session in truth.expired
            return is_whole and request.end == ("expired" if lost else "released")

        token = self.releasing.pop(key, None) or self.holding.pop(key, None)
        self._check(lost or key not in self._overtaken, f"was not told that it had lost {token}")
        if lost and "restarted" in lost:
            self.world.note("lock lost to a restart")
        elif token:
            self._check_truth(has_ended_so, f"was wrongly told {lost or 'of its release'}")
        self.losses += bool(lost)
