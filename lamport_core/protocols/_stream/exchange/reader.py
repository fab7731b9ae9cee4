"""Reads a stream's records in order from a given position, with none skipped or repeated.

We track the position here instead of trusting the JetStream consumer. Whenever a record may have
been lost on its way, we replace the consumer with one that starts at the last record read. Reading
that record again also shows whether this is still the same stream. If our position came from a
checkpoint, the stream must still have that too.

Records are pulled, about as many as the link carries in a few seconds and two megabytes at most. A
push consumer would send up to 32 MB at once. On a slow link every reply would wait behind those,
and the server drops a client that needs longer than its `write_deadline` to take them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import server
from .link import Call, Fail, Failures, Link, Reason, Wait
from .refusals import NO_MESSAGE
from .server import Delivery, Reply

PULLS = 2  # so that one is being served while the other is renewed
FIRST_PULL_BYTES = 2**15
PULL_BYTES = 2**20 + 2**12  # a record of the usual largest size, with its subjects
MAX_PULL_BYTES = 2**28  # for one record that is larger
QUICK_PULL_S, SLOW_PULL_S = 1.0, 3.0
MAX_REFUSED_PULLS = 3 * PULLS  # a new consumer in a cluster can be unknown for a moment


@dataclass(eq=False)
class _OpenPull:
    received_before: int
    size: int
    sent_at: float
    wait: Wait
    request_id: int = 0


class Reader:
    def __init__(
        self,
        link: Link,
        position: int,
        *,
        on_record: Callable[[Delivery], None],
        on_history_lost: Callable[[], None],
        fail: Fail,
        allows_gaps: bool = False,
        checkpoint: server.Stored | None = None,
        on_consumer: Callable[[], None] = lambda: None,
        on_idle: Callable[[], None] = lambda: None,
        on_end_found: Callable[[int, float], None] = lambda *_: None,
    ) -> None:
        """Even with `allows_gaps`, the first record must be there."""
        self._link, self._on_record, self._on_history_lost = link, on_record, on_history_lost
        self._fail, self._on_idle, self._on_end_found = fail, on_idle, on_end_found
        self._allows_gaps, self._on_new_consumer = allows_gaps, on_consumer
        self.position = position  # of the last record read
        self.backlog = 0
        self.is_unchecked = False  # the record that we had read last is gone
        self._must_read_again = False  # that record, from this consumer
        self._last: Delivery | None = None
        self._checkpoint = checkpoint  # after our position, or at it if it is a reset
        self._call: Call | None = None
        self._consumer: server.Consumer | None = None
        self._consumers = 0  # that we have had
        self._received = self._refused_pulls = 0  # from this consumer
        self._pulls: list[_OpenPull] = []
        self._bytes_to_come = 0  # at most, for those pulls
        self._pull_bytes = FIRST_PULL_BYTES
        self._large_pull_bytes = 0  # if the records do not fit those
        self._is_paused = self._must_replace = False
        self._wait, self._failures = Wait(link, 2 * server.HEARTBEAT_S), Failures(link)
        self._replace_consumer()

    @property
    def last_record(self) -> server.Stored | None:
        """The one at our position, if we know it."""
        if self._last:
            return self._last.stored
        is_at_reset = self._checkpoint and self._checkpoint.position == self.position
        return self._checkpoint if is_at_reset else None

    def close(self) -> None:
        """The server would remove the consumer by itself in the end. But until then its open pulls
        send copies of every record, and an account may allow only a few consumers."""
        if self._consumer:
            self._link.send(server.DeleteConsumer(self._consumer.name))
        if self._call:
            self._call.cancel()
        while self._pulls:
            self._end_pull(self._pulls[0])
        self._call = self._consumer = None
        self._must_replace = False

    def pause(self) -> None:
        """Ask for no more. What was asked for still arrives."""
        self._is_paused = True

    def resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._wait.restart()
            self._failures.clear()
            self._pull()

    def on_tick(self) -> None:
        if self._is_paused:
            return
        if self._must_replace or (self._consumer and self._wait.is_over()):
            self.try_again()
            return
        for pull in [pull for pull in self._pulls if pull.wait.is_over()]:
            self._end_pull(pull)
        self._pull()

    def on_delivery(self, delivery: Delivery) -> None:
        if not self._consumer or delivery.consumer != self._consumer.name:
            return
        if delivery.number <= self._received:
            return
        if delivery.number > self._received + 1:
            self._replace_soon()
            return
        self._received += 1
        self._wait.restart()
        self._link.heard()
        self._count_bytes(delivery.size_bytes)
        if self._received % self._consumer.max_batch == 0 and self._pulls:
            self._end_pull(self._pulls[0])  # old servers do not say that a batch is complete
            self._pull()
        if self._large_pull_bytes and 2 * len(delivery.data) < self._pull_bytes:
            self._large_pull_bytes = 0
            self._pull()
        if self._has_changed(delivery):
            self._give_up(self._link.changed(self.position))
        elif delivery.position == self.position:
            self._must_read_again = False
        elif delivery.position < self.position:
            # A consumer on a replica that is behind starts earlier than we asked.
            self._link.suspected_loss = self._link.changed(self.position)
        elif (self._allows_gaps and self._last) or (
            delivery.position == self.position + 1 and not self._must_read_again
        ):
            self.position, self.backlog, self._last = delivery.position, delivery.backlog, delivery
            self._succeed()
            self._on_record(delivery)
        else:
            self.close()
            missing = self.position + (not self._must_read_again)
            self._ask(server.GetRecord(missing), self._on_skipped_record)

    def _has_changed(self, delivery: Delivery) -> bool:
        last, checkpoint = self._last, self._checkpoint
        if last and delivery.position == last.position:
            return (delivery.server_ms, delivery.data) != (last.server_ms, last.data)
        if checkpoint and delivery.position == checkpoint.position:
            return delivery.data != checkpoint.data
        return False

    def try_again(self) -> None:
        """Records may have been lost on their way."""
        if reason := self._failures.add():
            self._give_up(reason)
        elif self._checkpoint and not self._last:  # we would reach it only after other records
            self.close()
            request = server.GetRecord(self._checkpoint.position)
            self._ask(request, partial(self._on_checkpoint, self._checkpoint))
        else:
            self._replace_consumer()

    def _on_checkpoint(self, checkpoint: server.Stored, reply: Reply) -> None:
        if isinstance(reply, server.Stored) and reply.data != checkpoint.data:
            self._give_up(self._link.changed(self.position))
        else:
            self._replace_consumer()

    def _replace_consumer(self) -> None:
        self.close()
        self._ask(server.GetInfo(), partial(self._on_info, self._link.now))

    def _replace_soon(self) -> None:
        """At the next tick, so that a fault that lasts does not make us spin."""
        self.close()
        self._must_replace = True

    def _ask(self, request: server.Request, on_answer: Callable[[Reply], None]) -> None:
        self._call = Call(self._link, request, on_answer, expected=[NO_MESSAGE], fail=self._give_up)

    def _on_info(self, asked_at: float, info: Reply) -> None:
        assert isinstance(info, server.Info)
        self._link.known_end = info.last_position
        self._on_end_found(info.last_position, asked_at)
        checkpoint_position = self._checkpoint.position if self._checkpoint else 0
        if info.first_position > self.position + 1:
            self._on_history_lost()
        elif info.last_position < max(self.position, checkpoint_position):
            if info.replicas == 1:
                self._give_up(self._link.changed(self.position))
            else:  # a new leader may still be catching up
                self._suspect_loss()
        else:
            knows_last = self.last_record is not None
            self._must_read_again = knows_last and info.first_position <= self.position
            self.is_unchecked = knows_last and not self._must_read_again
            start = self.position + (not self._must_read_again)
            self._ask(server.CreateConsumer(start), self._on_consumer)

    def _on_consumer(self, consumer: Reply) -> None:
        assert isinstance(consumer, server.Consumer)
        self._consumer, self._received, self._refused_pulls = consumer, 0, 0
        # If we count a record's bytes otherwise than the server, a pull can end unseen, which costs
        # us the consumer. The next one reads that record again, so its pulls must have other sizes.
        self._pull_bytes, self._large_pull_bytes = FIRST_PULL_BYTES + self._consumers % 2, 0
        self._consumers += 1
        self._wait.restart()
        self._on_new_consumer()
        self._pull()

    def _on_skipped_record(self, reply: Reply) -> None:
        if isinstance(reply, server.Stored):  # the leader has it, so only this replica lacks it
            self._suspect_loss()
        else:
            self._on_history_lost()

    def _suspect_loss(self) -> None:
        self._link.suspected_loss = self._link.changed(self.position)
        self._replace_soon()

    def _pull(self) -> None:
        size = max(self._pull_bytes, self._large_pull_bytes)
        pulls = PULLS if size == self._pull_bytes else 1
        while self._consumer and not self._is_paused and len(self._pulls) < pulls:
            wait = Wait(self._link, server.PULL_EXPIRES_S + 1)
            pull = _OpenPull(self._received, size, self._link.now, wait)
            request = server.Pull(self._consumer.name, self._consumer.max_batch, size)
            pull.request_id = self._link.send(request, partial(self._on_pull_reply, pull))
            self._bytes_to_come = size + (self._bytes_to_come if self._pulls else 0)
            self._pulls.append(pull)

    def _count_bytes(self, size: int) -> None:
        """A pull that is used up exactly ends without a word."""
        self._bytes_to_come -= size
        if not self._bytes_to_come:
            while self._pulls:
                self._end_pull(self._pulls[0])
            self._pull()

    def _end_pull(self, pull: _OpenPull) -> None:
        self._pulls.remove(pull)
        self._link.forget(pull.request_id)

    def _on_pull_reply(self, pull: _OpenPull, reply: Reply) -> None:
        if isinstance(reply, server.Heartbeat):
            self._on_heartbeat(reply)
            return
        self._end_pull(pull)
        if isinstance(reply, server.PullEnded):
            self._resize(pull, reply.next_is_too_large)
            self._count_bytes(reply.bytes_left)
            self._pull()
        elif isinstance(reply, server.Refusal):
            self._link.last_error = reply.description
            self._refused_pulls += 1
            if reply.code == server.CONSUMER_GONE or self._refused_pulls >= MAX_REFUSED_PULLS:
                self._replace_soon()

    def _resize(self, pull: _OpenPull, is_used_up: bool) -> None:
        took_s = self._link.now - pull.sent_at
        if is_used_up and pull.received_before == self._received:
            self._large_pull_bytes = max(self._large_pull_bytes, min(2 * pull.size, MAX_PULL_BYTES))
        elif is_used_up and took_s < QUICK_PULL_S:
            self._pull_bytes = max(self._pull_bytes, min(2 * pull.size, PULL_BYTES))
        elif took_s > SLOW_PULL_S:
            self._pull_bytes = max(FIRST_PULL_BYTES, self._pull_bytes // 2)
            self._large_pull_bytes = 0

    def _on_heartbeat(self, heartbeat: server.Heartbeat) -> None:
        # If the consumer has sent more than we have received, or the stream has more than the
        # consumer sends, we let the wait run out.
        if heartbeat.delivered <= self._received and self.position >= self._link.known_end:
            self._wait.restart()
            self._link.heard_heartbeat()
            self.backlog = 0
            self._succeed()
            self._on_idle()

    def _succeed(self) -> None:
        self._failures.clear()
        self._refused_pulls = 0
        if not self._allows_gaps:  # an earlier part of the stream proves nothing
            self._link.suspected_loss = None

    def _give_up(self, reason: Reason) -> None:
        self.close()
        self._fail(reason)
