"""This member's records, kept until it has read them back from the stream.

StreamState ignores any record that is out of sequence, so sending one again is always safe, and
only reading it back shows that it counts. The server's acks just tell us what need not be sent
again.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from ...._backend import Stamp
from ..state.records import Kind, Record
from .link import Failures, Link, Wait, fail_member
from .refusals import of_append
from .second_stream import SecondStreamCheck
from .server import Ack, Append, Refusal, Reply, Subject

WINDOW_BYTES = 2**20
LATE_ACKS = 256  # we still listen for the acks of this many appends that were read back


@dataclass(eq=False, slots=True)
class Unconfirmed:
    data: bytes
    added_at: float  # by the real clock
    stamps: Sequence[Stamp]
    needs_outcome: bool  # somebody waits to hear where its messages went
    position: int = 0  # from its ack
    acked_at: float = 0.0


@dataclass(eq=False, slots=True)
class _Attempt:
    sequence: int
    request_id: int = 0
    ack: Ack | None = None


class Outbox:
    def __init__(self, link: Link, session: int, resend_s: float) -> None:
        self._link, self.session = link, session
        self.sequence = 0  # of the last record added
        self.stored = 0  # every record up to this sequence was acked in order, or read back
        self.confirmed = 0  # the sequence of the last record read back
        self.added_at = link.real_now  # of the last record
        self.unconfirmed_messages = 0
        self.check_for_restart: Callable[[], None] | None = None  # if that is quick to do
        self._checkpoint_sent_at: float | None = None  # until its ack
        self._records: dict[int, Unconfirmed] = {}  # by sequence
        self._unconfirmed_bytes = 0
        self._holds_back = self._may_pause = self._is_paused = False
        self._attempts: deque[_Attempt] = deque()
        self._checkpoint_id = self._confirmed_position = 0
        self._wait = Wait(link, resend_s)
        self._store_failures, self._accept_failures = Failures(link), Failures(link)
        self._second_stream = SecondStreamCheck(link, session)

    def has_room(self) -> bool:
        return self._unconfirmed_bytes < WINDOW_BYTES

    def is_paused(self) -> bool:
        return self._is_paused

    def is_failing(self) -> bool:
        return bool(self._store_failures)

    def is_late(self) -> bool:
        return self.stored < self.sequence and (self.is_failing() or self._wait.is_late())

    def lag_s(self) -> float:
        """How long ago the oldest record that was not yet read back was added."""
        return self._link.real_now - self._oldest().added_at if self._records else 0

    def add(
        self,
        kind: Kind,
        value1: int = 0,
        value2: int = 0,
        body: bytes = b"",
        *,
        stamps: Sequence[Stamp] = (),
        needs_outcome: bool = False,
    ) -> int:
        link = self._link
        data = Record(kind, link.node, self.session, self.sequence + 1, value1, value2, body).pack()
        if self.stored == self.sequence:
            self._wait.restart()
        self.sequence += 1
        self.added_at = link.real_now
        self._records[self.sequence] = Unconfirmed(data, self.added_at, stamps, needs_outcome)
        self._unconfirmed_bytes += len(data)
        self.unconfirmed_messages += len(stamps)
        if not self._holds_back:
            self._send(self.sequence)
        return self.sequence

    def add_checkpoint(self, data: bytes, subject: Subject) -> None:
        """A checkpoint or an index is sent only once. If it is lost, the next serves instead."""

        def on_reply(_: Reply) -> None:
            self._checkpoint_sent_at = None

        self._link.forget(self._checkpoint_id)
        self._checkpoint_id = self._link.send(Append(data, subject), on_reply)
        self._checkpoint_sent_at = self._link.now

    def awaits_checkpoint_ack(self, at_most_s: float) -> bool:
        sent_at = self._checkpoint_sent_at
        return sent_at is not None and self._link.now < sent_at + at_most_s

    def confirm(self, position: int) -> Unconfirmed:
        """The oldest record was read back, at this position or before."""
        self.confirmed, self._confirmed_position = self.confirmed + 1, position
        record = self._records.pop(self.confirmed)
        self._unconfirmed_bytes -= len(record.data)
        self.unconfirmed_messages -= len(record.stamps)
        self._accept_failures.clear()
        if self.stored < self.confirmed:
            self._advance()
        attempts = self._attempts
        while len(attempts) > LATE_ACKS and attempts[LATE_ACKS].sequence <= self.confirmed:
            self._link.forget(attempts.popleft().request_id)
        return record

    def start_again(self) -> None:
        """Drop our first record, a join or claim that can no longer be accepted."""
        while self._attempts:
            self._link.forget(self._attempts.pop().request_id)
        self._records.clear()
        self._holds_back = False
        self.sequence = self.stored = self._unconfirmed_bytes = 0
        self._accept_failures.clear()

    def awaits_outcome(self, sequence: int) -> bool:
        """Of any of our records up to this one."""
        skipped = islice(self._records.values(), max(0, sequence - self.confirmed))
        return any(record.needs_outcome for record in skipped)

    def on_tick(self, read_position: int) -> None:
        if self.confirmed < self.stored and self._oldest().position <= read_position:
            # It was lost after its ack, or came out of order.
            self._count_failure(self._accept_failures)
            self.stored = self.confirmed
            self._resend_after_loss()
        elif self.stored < self.sequence and self._wait.is_over():
            self._count_failure(self._store_failures)
            self._resend_after_loss()

    def on_end_found(self, last_position: int, asked_at: float) -> None:
        """If the stream ends before a record that was acked earlier, its server has lost that."""
        stored = islice(self._records.values(), self.stored - self.confirmed)
        if any(record.position > last_position and record.acked_at < asked_at for record in stored):
            self.stored = self.confirmed
            self._resend_after_loss()

    def on_reconnected(self, may_pause: bool) -> None:
        """With `may_pause`, messages and all behind them wait while there may be a restart."""
        self._may_pause = may_pause
        if self.stored < self.sequence:
            self._count_failure(self._store_failures)
            self.resend()

    def move_on(self) -> None:
        if self._is_paused and not self._link.may_have_restarted:
            self._is_paused = False
            if self.stored < self.sequence:
                self.resend()

    def _resend_after_loss(self) -> None:
        """Our connection can outlast a restart of the stream's server, as through a leaf node."""
        if self.check_for_restart and self.unconfirmed_messages:
            self._may_pause = self._link.may_have_restarted = True
            self.check_for_restart()
        self.resend()

    def resend(self) -> None:
        """Only the first record, for now. The rest follow once it is stored."""
        self._wait.restart()
        self._holds_back = True
        self._send(self.stored + 1)

    def _oldest(self) -> Unconfirmed:
        return self._records[self.confirmed + 1]

    def _send(self, sequence: int) -> None:
        if self._may_pause and self._link.may_have_restarted and self.unconfirmed_messages:
            self._is_paused = True
        if self._is_paused:
            return
        attempt = _Attempt(sequence)
        record = self._records[sequence]
        request = Append(record.data, Subject.MESSAGES if record.stamps else Subject.LOCKS)
        attempt.request_id = self._link.send(request, partial(self._on_reply, attempt))
        self._attempts.append(attempt)

    def _on_reply(self, attempt: _Attempt, reply: Reply) -> None:
        if isinstance(reply, Refusal) and attempt.sequence == self.stored + 1:
            self._count_failure(self._store_failures, of_append(reply))
        if not isinstance(reply, Ack):
            return
        if attempt.ack:
            self._second_stream.on_second_ack(
                attempt.request_id, attempt.sequence, attempt.ack, reply
            )
        attempt.ack = reply
        self._link.heard()
        self._link.known_end = max(self._link.known_end, reply.position)
        previous = self._records.get(self.stored)
        is_in_order = reply.position > (previous.position if previous else self._confirmed_position)
        if attempt.sequence == self.stored + 1 and is_in_order:
            record = self._records[attempt.sequence]
            record.position, record.acked_at = reply.position, self._link.now
            self._advance()

    def _advance(self) -> None:
        self.stored += 1
        self._wait.restart()
        self._store_failures.clear()
        if self._holds_back:
            self._holds_back = False
            for sequence in range(self.stored + 1, self.sequence + 1):
                self._send(sequence)

    def _count_failure(self, failures: Failures, refusal: Refusal | None = None) -> None:
        if reason := failures.add(refusal):
            fail_member(reason)
