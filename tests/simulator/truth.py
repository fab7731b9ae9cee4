"""What a stream's records mean, worked out naively as each is stored, to check the members by."""

from collections import defaultdict
from math import inf
from types import SimpleNamespace

from lamport_core import Stamp
from lamport_core._backend import unpack_batch
from lamport_core.protocols._stream.state.records import REQUESTS, SESSIONLESS, Kind, unpack

# A lease may end this much early: a waiter's clock can be fast, and the server's can step.
SHORTEST_LEASE = 0.9


class Holders:
    """What the programs were told about each lock. Unlike a Truth, it outlasts any loss."""

    def __init__(self, world):
        self.world = world
        self.current = defaultdict(dict)  # by name and token: the process and its limit
        self.overtaken = set()  # tokens that a later grant has shut out
        self.floors = {}  # the highest of those, by name

    def on_granted(self, name, token, process, limit):
        current, check = self.current[name], self.world.check
        sure = [its_limit for it, (holder, its_limit) in current.items() if holder.is_sure_of(it)]
        check(len(sure) < min([limit, *sure]), f"{name} has {len(sure) + 1} holders")
        if sure:
            self.world.note("lock shared")
        for earlier in [it for it in current if 1 in (limit, current[it][1])]:
            del current[earlier]
            self.overtaken.add(earlier)
            self.floors[name] = max(earlier, self.floors.get(name, earlier))
        if floor := self.floors.get(name):
            check(token > floor, f"token {token} was granted after {floor}")
        current[token] = process, limit


class Truth:
    def __init__(self, world):
        self.world = world
        self.time = self.token_time = 0
        self.witnesses = set()
        self.messages = []  # (stamp, data), in order
        self.stamps = {}  # by data, which is unique
        self.sessions = {}  # (session, sequence), by node
        self.last_record = {}  # (position, virtual time), by session
        self.queue = []  # the open requests for all locks, oldest first
        self.requests = {}  # every request, by the key of its token
        self.fenced_out, self.expired = set(), set()  # messages, and sessions
        self.done = set()  # the name and the key's hash. No run has 100 keys for a name
        self.is_inside = lambda token: False  # whether its holder's block still runs
        self.claims = {}  # the lease in seconds, by the session that took a free node
        self.is_still_sure = lambda token: False  # whether its holder believes that it holds
        self.copies = 0  # records that were stored again, or out of order

    def store(self, position, data, server_ms, is_new):
        """A record that is not new has survived a loss, and was checked when it came."""
        record, self._is_new = unpack(data), is_new
        if record and record.kind == Kind.START and record.witness_ms not in {0, *self.witnesses}:
            self.witnesses.add(record.witness_ms)
            self.token_time = max(self.token_time, 10 * server_ms + 10_000)
        if not record or record.kind in SESSIONLESS:
            return
        session, sequence = self.sessions.get(record.node, (0, 0))
        if record.kind == Kind.JOIN:
            counts = session == record.replaced_session
        elif record.kind == Kind.CLAIM:
            counts = session == record.replaced_session and self._take_node(session, record)
        else:
            counts = (record.session, record.sequence) == (session, sequence + 1)
        if not counts:
            self.copies += 1
            return
        self.sessions[record.node] = record.session, record.sequence
        self.last_record[record.session] = position, self.world.now if is_new else -inf
        if record.kind == Kind.FENCED and not self._holds(record.token_key):
            self.fenced_out.update(unpack_batch(record.body, 0)[1])
        elif record.kind in (Kind.DATA, Kind.FENCED):
            for sent, payload in zip(*unpack_batch(record.body, 0), strict=True):
                self.world.check(payload not in self.stamps, f"{payload[:20]} is stored twice")
                self.stamps[payload] = self._next_stamp(sent.time, record.node)
                self.messages.append((self.stamps[payload], payload))
        elif record.kind in REQUESTS:
            self._request(record, server_ms)
        elif record.kind == Kind.RELEASE:
            self._release(record)
        elif record.kind == Kind.REVOKE and self._holds(record.token_key):
            request = self.requests[record.token_key]
            request.revoked_by, request.revoked_at = (
                record.session,
                self.last_record[record.session][1],
            )
        elif record.kind == Kind.LEAVE:
            self._end("released", record.session)
            if record.session in self.claims:
                self.claims[record.session] = 0
        elif record.kind == Kind.EXPIRE:
            self._expire(record)
        self._grant()

    def _request(self, record, server_ms):
        self.token_time = max(self.token_time + 1, 10 * server_ms)
        token, terms = Stamp(self.token_time, record.node), record.terms
        request = SimpleNamespace(record=record, token=token, end=None, has_held=False)
        request.name, request.limit, request.key = (
            terms.name,
            terms.limit,
            (terms.name, terms.once_hash),
        )
        request.revoked_by = None
        self.requests[token.key] = request
        if request.key not in self.done:
            self.queue.append(request)

    def _release(self, record):
        for request in self._end("released", record.session, record.request_sequence):
            if request.revoked_by and self._is_new and self.is_inside(request.token):
                self.world.note("stuck holder passed over")
                waited_s = self.world.now - request.revoked_at
                is_over = waited_s >= SHORTEST_LEASE * request.record.lease_ms / 1000
                self.world.check(is_over, f"a revoked lock passed on after {waited_s:.3f} s")
            if record.has_succeeded and request.key[1] and not request.revoked_by:
                self.done.add(request.key)

    def _grant(self):
        limits = defaultdict(list)  # of the requests so far, by name
        for request in self.queue[:]:
            ahead = limits[request.name]
            if len(ahead) < min([request.limit, *ahead]):
                if request.key in self.done:
                    self.queue.remove(request)
                    continue
                request.has_held = True
            ahead.append(request.limit)

    def _holds(self, token_key):
        request = self.requests.get(token_key)
        return request and request.has_held and not (request.end or request.revoked_by)

    def _take_node(self, previous, record):
        if previous:
            position, heard_at = self.last_record[previous]
            if previous not in self.claims or position != record.last_position:
                return False
            self.world.note("node reused")
            silence_s = self.world.now - heard_at
            is_over = silence_s >= SHORTEST_LEASE * self.claims[previous]
            self.world.check(is_over, f"a node was taken after {silence_s:.3f} s of silence")
        self.claims[record.session] = record.lease_ms / 1000
        return True

    def _next_stamp(self, sent_time, node):
        self.time = max(sent_time, self.time + 1)
        return Stamp(self.time, node)

    def _expire(self, record):
        position, heard_at = self.last_record[record.expired_session]
        if position == record.last_position:
            self.expired.add(record.expired_session)
            for request in self._end("expired", record.expired_session):
                if not self._is_new:
                    continue
                self.world.note("lease expired", request.record.node)
                self.world.check(not self.is_still_sure(request.token), "a leader was not stopped")
                silence_s, lease_s = self.world.now - heard_at, request.record.lease_ms / 1000
                self.world.check(
                    silence_s >= SHORTEST_LEASE * lease_s,
                    f"a lease of {lease_s} s was ended after {silence_s:.3f} s",
                )

    def _end(self, how, session, sequence=None):
        ended = [
            request
            for request in self.queue
            if request.record.session == session and sequence in (None, request.record.sequence)
        ]
        for request in ended:
            request.end = how
            self.queue.remove(request)
        return ended
