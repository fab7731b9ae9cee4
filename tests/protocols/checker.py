"""Runs protocols through every interleaving, or through random ones, and checks their claims.

A node follows a script. Channels repeat messages, and keep order unless `reorder` is set. Safety is
checked in every state, and progress in every state where nothing more can happen.
"""

import random
from itertools import pairwise

from lamport_core import LamportClock, OrderError


class Node:
    def __init__(self, make, node, scripts):
        self.node, self.script, self.history = node, scripts[node], []
        peers = [peer for peer in range(len(scripts)) if peer != node]
        self.clock = LamportClock(node)
        self.machine = make(node, peers, clock=self.clock)
        self.sent = {peer: [] for peer in peers}
        self.taken = {peer: [] for peer in peers}
        self.log = []

    def step(self, event):
        """An event is a message with its sender, or None for the script's next action."""
        self.history.append(event)
        if event is None:
            action, self.script = self.script[0], self.script[1:]
            self.act(action)
        else:
            self.taken[event[0]].append(event[1])
            self.receive(event[1])
        self.collect()

    def receive(self, message):
        self.machine.receive(message)

    def check_repeats(self):
        """Receiving any message again changes nothing, so no path need include a repeat."""
        before = self.fingerprint()
        for messages in self.taken.values():
            for message in messages:
                self.receive(message)
                self.collect()
        assert self.fingerprint() == before, "a repeat changes nothing"

    def fingerprint(self):
        return repr((self.node, self.script, self.clock.time, self.sent, self.taken, self.log))


class Broadcaster(Node):
    """In a script, the letter b broadcasts and l leaves."""

    def can_act(self):
        return bool(self.script)

    def act(self, action):
        if action == "b":
            self.machine.broadcast((self.node, len(self.script), len(self.log)))
        else:
            self.machine.leave()

    def collect(self):
        for packet in self.machine.outgoing():
            for channel in self.sent.values():
                channel.append(packet)
        self.log += self.machine.deliverable()

    @staticmethod
    def check(nodes):
        longest = max((node.log for node in nodes), key=len)
        assert all(node.log == longest[: len(node.log)] for node in nodes), "agreement"
        assert all(a < b for (a, _), (b, _) in pairwise(longest)), "stamp order"
        steps_left = {}
        for place, (_, (sender, left, delivered_before)) in enumerate(longest):
            assert place >= delivered_before, "causal order"
            assert left < steps_left.get(sender, left + 1), "sender's order"
            steps_left[sender] = left

    @staticmethod
    def check_end(nodes, scripts):
        for node, script in zip(nodes, scripts, strict=True):
            assert "l" in script or len(node.log) == "".join(scripts).count("b"), "progress"


class Contender(Node):
    """In a script, r requests, x releases once the lock is held, and c cancels, held or not."""

    def can_act(self):
        return bool(self.script) and (self.script[0] != "x" or self.machine.token is not None)

    def act(self, action):
        self.machine.request() if action == "r" else self.machine.release()

    def collect(self):
        for peer, message in self.machine.outgoing():
            self.sent[peer].append(message)
        self.token = self.machine.token
        if self.token is not None and self.token not in self.log:
            self.log.append(self.token)

    token = None

    def fingerprint(self):
        machine = self.machine
        return super().fingerprint() + repr((machine.token, machine.waiting_on(), machine.idle))

    @staticmethod
    def check(nodes):
        held = [node.token for node in nodes if node.token is not None]
        assert len(held) <= 1, "mutual exclusion"
        assert all(token >= past for token in held for n in nodes for past in n.log), (
            "rising tokens"
        )

    @staticmethod
    def check_end(nodes, scripts):
        assert all(not node.script and node.machine.idle for node in nodes), "progress"


class OrderedContender(Contender):
    """For a mutex that needs order: it refuses exactly the messages that were overtaken."""

    def receive(self, message):
        taken = self.taken[message.stamp.node]
        earlier = taken[: taken.index(message)]
        overtaken = any(other.stamp > message.stamp for other in earlier)
        try:
            self.machine.receive(message)
        except OrderError:
            assert overtaken, "no false alarm"
        else:
            assert not overtaken, "reordering is reported"

    @staticmethod
    def in_order(nodes):
        return all(
            taken == nodes[peer].sent[node.node][: len(taken)]
            for node in nodes
            for peer, taken in node.taken.items()
        )

    @classmethod
    def check(cls, nodes):
        if cls.in_order(nodes):
            Contender.check(nodes)

    @classmethod
    def check_end(cls, nodes, scripts):
        if cls.in_order(nodes):
            Contender.check_end(nodes, scripts)


def moves(nodes, reorder):
    for node in nodes:
        if node.can_act():
            yield node, None
        for peer, taken in node.taken.items():
            channel = nodes[peer].sent[node.node]
            if reorder:
                yield from ((node, (peer, it)) for it in channel if it not in taken)
            elif len(taken) < len(channel):
                yield node, (peer, channel[len(taken)])


def exhaust(kind, make, scripts, reorder=False):
    """Returns the number of states."""
    known, successors = {}, {}

    def after(node, event):
        # A machine cannot be copied, so each state of a node is built once, from its history.
        key = id(node), event and id(event[1])
        if key not in successors:
            new = kind(make, node.node, scripts)
            for past in [*node.history, event]:
                new.step(past)
            new.check_repeats()
            successors[key] = known.setdefault(new.fingerprint(), new)
        return successors[key]

    start = tuple(kind(make, node, scripts) for node in range(len(scripts)))
    seen, stack = {start}, [start]
    while stack:
        nodes = stack.pop()
        kind.check(nodes)
        possible = list(moves(nodes, reorder))
        if not possible:
            kind.check_end(nodes, scripts)
        for node, event in possible:
            state = (*nodes[: node.node], after(node, event), *nodes[node.node + 1 :])
            if state not in seen:
                seen.add(state)
                stack.append(state)
    return len(seen)


def simulate(kind, make, scripts, seed, reorder=False):
    """Some channels are far slower than others, and old messages turn up again."""
    rng = random.Random(seed)
    nodes = [kind(make, node, scripts) for node in range(len(scripts))]
    speed = {(n.node, source): rng.choice([1, 30]) for n in nodes for source in [None, *n.sent]}
    while possible := list(moves(nodes, reorder)):
        weights = [speed[node.node, event and event[0]] for node, event in possible]
        ((node, event),) = rng.choices(possible, weights)
        node.step(event)
        if event and rng.random() < 0.2:
            node.receive(rng.choice(node.taken[event[0]]))
            node.collect()
        kind.check(nodes)
    kind.check_end(nodes, scripts)
    return nodes
