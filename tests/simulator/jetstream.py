"""A model of the servers: one stream, its pull consumers, and the plain subjects that members
use."""

import json
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from lamport_core.protocols._stream.exchange import refusals, server
from lamport_core.protocols._stream.exchange.server import Refusal, Subject
from lamport_core.protocols._stream.state.records import Kind, kind_of, unpack

from .truth import Holders, Truth

NO_RESPONDERS = Refusal(server.NO_RESPONDERS, "no stream answers")
NO_LEADER = Refusal(10008, "JetStream system temporarily unavailable")


class Stored(NamedTuple):
    data: bytes
    server_ms: int
    subject: Subject


@dataclass(eq=False)
class OpenPull:
    process: object
    request_id: int
    bytes_left: int
    records_left: int
    expires_at: float


@dataclass(eq=False)
class Consumer:
    name: str
    position: int  # of the last record sent
    used_at: float
    visible: int | None = None  # while its replica lags, the last record that it has
    delivered: int = 0
    pulls: list = field(default_factory=list)


class JetStream:
    def __init__(self, world):
        self.world, self.processes = world, []
        self._names, self._elected_at = count(1), -5
        # The faults, which a scenario sets.
        self.loss = self.repeats = self.slowness = self.lagging = 0  # each is a probability
        self.outage = None  # or "silent", "no responders" or "no leader"
        self.is_catching_up = False  # a new leader, which does not find its checkpoints yet
        self.refusal = None  # of every append, and of creating the stream
        self.other_domain = None  # of a second stream on the same subjects
        self.other_is_as_long = False  # so that its acks are the same as this stream's
        self.clock_offset_s = 1.8e9
        self.max_batch = 10**6
        self.uncounted_bytes = 0  # of each record, which only the server counts against a pull
        self.replicas = world.rng.choice([1, 3])
        self.is_witness_stuck = False
        self.consumers, self.sent_messages = {}, 0
        self.truths = []  # one more whenever history is lost
        self.holders, self._runs = Holders(world), 0
        self.delete()

    @property
    def truth(self):
        return self.truths[-1]

    @property
    def kept(self):
        """The positions of the records that the stream has."""
        return [at for at in range(self.first, len(self.records) + 1) if at not in self.cleaned]

    def _new_truth(self):
        self.truths.append(Truth(self.world))
        self.truth.is_still_sure = lambda token: any(p.is_sure_of(token) for p in self.processes)
        self.truth.is_inside = lambda token: any(
            token in p.holding.values() for p in self.processes
        )

    def delete(self):
        self.restore((False, f"at {self.world.now}", [], 1, set()))

    def copy(self, length=None, leaves_hole=False):
        """Of the store. With a length, it is as a power cut leaves it."""
        records = self.records[:length]
        if leaves_hole:  # the server had synced the stream's length
            hole = range(len(records) + 1, len(self.records) + 1)
            records += [Stored(b"", 0, Subject.LOCKS)] * len(hole)
            return self.exists, self.created, records, self.first, self.cleaned | {*hole}
        first = min(self.first, len(records) + 1)
        cleaned = {at for at in self.cleaned if at <= len(records)}
        return self.exists, self.created, records, first, cleaned

    def restore(self, copy):
        self.exists, self.created, records, self.first, cleaned = copy
        self.records, self.cleaned = [], set(cleaned)
        self._counted, self._first_time = [], 0  # positions, since the group began at that time
        self._new_truth()
        for record in records:
            self._store(record, is_new=False)
        self.trim(0)
        self.restart()

    def restart(self):
        self.witness_ms, self._runs = None, self._runs + 1
        self._restarted_at = self.world.now if self._runs > 1 else -10
        self.lose_consumers()

    def lose_consumers(self):
        for consumer in self.consumers.values():
            consumer.pulls.clear()
        self.consumers = {}

    def trim(self, first):
        self.first = min(max(self.first, first), len(self.records) + 1)
        while self.first in self.cleaned:
            self.first += 1

    def _now_ms(self):
        return int((self.world.now + self.clock_offset_s) * 1000)

    # Requests

    def receive(self, process, request_id, request):
        world = self.world
        if self.loss and world.chance(self.loss):
            world.note("request lost")
            return
        if self.repeats and world.chance(self.repeats):
            world.note("request repeated")
            world.after(world.rng.random(), self._handle, self._runs, process, request_id, request)
        if self.slowness and world.chance(self.slowness):
            world.note("request slow")
            delay_s = 2 * world.rng.random()
            world.after(delay_s, self._handle, self._runs, process, request_id, request)
        else:
            self._handle(self._runs, process, request_id, request)

    def _handle(self, run, process, request_id, request):
        if run == self._runs and (reply := self._answer(process, request_id, request)) is not None:
            self._reply(process, request_id, reply)

    def _reply(self, process, request_id, reply):
        size = len(reply.data) if isinstance(reply, server.Stored) else 0
        self._send(process, size, "on_reply", request_id, reply)

    def _send(self, process, size, *call):
        def send(*arguments):
            if run == self._runs:
                process.connection.down.send(*arguments)

        world, run = self.world, self._runs
        self.sent_messages += 1
        if self.loss and world.chance(self.loss):
            world.note("reply lost")
            return
        # Only a new leader repeats an ack, and elections take time.
        is_ack = type(call[-1]) is server.Ack
        may_repeat = self.repeats and not (is_ack and world.now < self._elected_at + 5)
        if may_repeat and world.chance(self.repeats):
            world.note("ack repeated" if is_ack else "reply repeated")
            if is_ack:
                self._elected_at = world.now
            world.after(world.rng.random(), send, size, process.input, *call)
        if self.slowness and world.chance(self.slowness):
            world.note("reply slow")
            world.after(2 * world.rng.random(), send, size, process.input, *call)
        else:
            send(size, process.input, *call)

    def _answer(self, process, request_id, request):
        match request:
            case server.Pull():
                return self._pull(process, request_id, request)
            case server.DeleteConsumer(server.WITNESS):
                self.witness_ms, self.is_witness_stuck = None, False
                return None
            case server.DeleteConsumer(name):
                self.consumers.pop(name, None)
                return None
            case server.SetWitness():
                has_leader = self.replicas == 1 or self.world.now > self._restarted_at + 1.2
                if self.witness_ms is None and self.kept and has_leader:
                    self.witness_ms = self._now_ms()
                return None
            case server.AnswerForNode(node):
                process.listens_for = node
                return None
            case server.AskNode(node):
                return self._ask_node(process, request_id, node)
        if self.outage:
            return {"no responders": NO_RESPONDERS, "no leader": NO_LEADER}.get(self.outage)
        if isinstance(request, server.Append):
            return self._append(process, request_id, request)
        if isinstance(request, server.CreateStream):
            if self.refusal:
                return self.refusal
            self.exists = True
        if not self.exists:
            return Refusal(refusals.NO_STREAM, "stream not found")
        match request:
            case server.GetLast() | server.GetNext() if self.is_catching_up:
                return self._get(0)
            case server.GetRecord(position):
                return self._get(position)
            case server.GetLast(subject):
                return self._get(max(self._positions_of(subject), default=0))
            case server.GetNext(subject, position):
                return self._get(
                    next((at for at in self._positions_of(subject) if at >= position), 0)
                )
            case server.Purge(first_kept, keeps_messages):
                self.world.note("cleaned" if keeps_messages else "trimmed")
                for subject in Subject.LOCKS, Subject.CHECKPOINTS:
                    self.cleaned.update(at for at in self._positions_of(subject) if at < first_kept)
                self.trim(0 if keeps_messages else first_kept)
                return server.Purged()
            case server.CreateConsumer(start):
                return self._create_consumer(start)
            case server.GetWitness():
                return None if self.is_witness_stuck else server.Witness(self.witness_ms)
        first, last = self.first if self.records else 0, len(self.records)
        return server.Info(first, last, self.created, self.replicas, 2**20, True, True, 0)

    def _positions_of(self, subject):
        return [at for at in self.kept if self.records[at - 1].subject == subject]

    def _get(self, position):
        if self.first <= position <= len(self.records) and position not in self.cleaned:
            return server.Stored(position, *self.records[position - 1][:2])
        return Refusal(refusals.NO_MESSAGE, "no message found")

    def _ask_node(self, asker, request_id, node):
        def answer(process):
            if process.is_running and not process.is_paused and process.member.has_node:
                process.connection.up.send(
                    0, self._reply, asker, request_id, server.NodeRuns(process.settings.label)
                )

        listening = [p for p in self.processes if p.listens_for == node and p.connection.is_up]
        for process in listening:
            process.connection.down.send(0, answer, process)
        return None if listening else NO_RESPONDERS

    def _append(self, process, request_id, request):
        if self.other_domain is not None:
            position = len(self.records) + 1 if self.other_is_as_long else 10**6 + request_id
            ack = server.Ack(position, self.other_domain)
            self.world.after(0.01, self._reply, process, request_id, ack)
        if not self.exists:
            return NO_RESPONDERS if self.other_domain is None else None
        if self.refusal:
            return self.refusal
        if request.only_after not in (None, len(self.records)):
            return Refusal(10071, "wrong last sequence")
        if kind_of(request.data) == Kind.WANTED:  # a leader that acks has caught up
            self.is_catching_up = False
        self._store(Stored(request.data, self._now_ms(), request.subject), is_new=True)
        for consumer in self.consumers.values():
            self._serve(consumer)
        return server.Ack(len(self.records), "")

    def _store(self, stored, is_new):
        self.records.append(stored)
        record, position = unpack(stored.data), len(self.records)
        if record and record.kind == Kind.RESET:
            self._reset(json.loads(record.body), is_new)
        else:
            self._counted.append(position)
            self.truth.store(position, stored.data, stored.server_ms, is_new)

    def _reset(self, state, is_new):
        if state["reset"] == state["position"]:
            self.world.seen["reset"] += is_new
            self._counted, self._first_time = [], state["time"]
        else:
            self.world.seen["hole passed"] += is_new
            gap = state["starts"][-1][1]
            self.world.check(not is_new or gap not in self.kept, "a reset dropped a stored record")
            self._counted = [at for at in self._counted if at < gap]
        self._new_truth()
        self.truth.time = self._first_time
        for at in self._counted:
            self.truth.store(at, *self.records[at - 1][:2], is_new=False)

    # Consumers

    def _create_consumer(self, start):
        world, last = self.world, len(self.records)
        consumer = Consumer(str(next(self._names)), 0, world.now)
        if self.replicas > 1 and self.lagging and world.chance(self.lagging):
            world.note("replica lags")
            consumer.visible = last = max(0, last - world.rng.randint(1, 8))
            world.after(2 * world.rng.random(), self._catch_up, consumer)
        consumer.position = min(start - 1, last)  # as a real server does
        self.consumers[consumer.name] = consumer
        return server.Consumer(consumer.name, self.max_batch)

    def _catch_up(self, consumer):
        consumer.visible = None
        self._serve(consumer)

    def _pull(self, process, request_id, request):
        now, consumer = self.world.now, self.consumers.get(request.consumer)
        if consumer and not consumer.pulls and now - consumer.used_at > 10:
            consumer = None
        if not consumer:
            return NO_RESPONDERS
        expires_at = now + server.PULL_EXPIRES_S
        pull = OpenPull(process, request_id, request.max_bytes, request.max_records, expires_at)
        consumer.pulls.append(pull)
        consumer.used_at = now
        self.world.after(server.HEARTBEAT_S, self._beat, consumer, pull)
        self._serve(consumer)
        return None

    def _beat(self, consumer, pull):
        if pull not in consumer.pulls:
            return
        if self.world.now >= pull.expires_at or not pull.process.is_running:
            consumer.pulls.remove(pull)
            self._reply(pull.process, pull.request_id, server.PullEnded(False, pull.bytes_left))
        else:
            self._reply(pull.process, pull.request_id, server.Heartbeat(consumer.delivered))
            self.world.after(server.HEARTBEAT_S, self._beat, consumer, pull)

    def _serve(self, consumer):
        last = len(self.records) if consumer.visible is None else consumer.visible
        while consumer.pulls and (position := max(consumer.position + 1, self.first)) <= last:
            if position in self.cleaned:
                consumer.position = position
                continue
            (data, server_ms, _), pull = self.records[position - 1], consumer.pulls.pop(0)
            if len(data) > pull.bytes_left:
                self._reply(pull.process, pull.request_id, server.PullEnded(True, pull.bytes_left))
                continue
            consumer.position, consumer.delivered = position, consumer.delivered + 1
            size = len(data) - self.uncounted_bytes
            delivery = server.Delivery(
                consumer.name,
                consumer.delivered,
                position,
                server_ms,
                last - position,
                data,
                size,
            )
            self._send(pull.process, len(data), "on_delivery", delivery)
            pull.bytes_left -= len(data)
            pull.records_left -= 1
            if pull.bytes_left and pull.records_left:  # or else it ends without a word
                consumer.pulls.append(pull)
