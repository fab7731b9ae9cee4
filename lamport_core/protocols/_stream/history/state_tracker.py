"""Keeps a member's StreamState up to date.

A member that delivers nothing needs only the state. If it cannot keep up with the stream, it skips
ahead to the latest checkpoint. Any member does that if the records that it needs next are gone.
"""

from collections.abc import Callable
from functools import partial

from ....errors import DecodeError
from ..exchange.link import Link, fail_member
from ..exchange.outbox import Outbox
from ..exchange.reader import Reader
from ..exchange.server import Delivery, Info, Stored
from ..state import checkpoints, records, stream_ids
from ..state.records import Batch, Record
from ..state.stream_state import MAX_STARTS, StreamState
from .batch_reader import BatchReader
from .checkpoint_reader import CheckpointReader, Found
from .checkpoint_writer import CheckpointWriter
from .gap import ADVICE, Gap
from .reset_writer import ResetWriter
from .witness import WitnessCheck

SKIP_AFTER_S = 1.0


class StateTracker:
    def __init__(
        self,
        link: Link,
        outbox: Outbox,
        info: Info,
        state: StreamState,
        checkpoint: Stored | None,
        *,
        on_applied: Callable[[Delivery, Record | None, int], None],
        on_skipped: Callable[[int, dict[int, Batch]], None],
        on_idle: Callable[[], None],
    ) -> None:
        """`on_applied` and `on_skipped` get the time before. The second also gets those of our own
        skipped batches whose outcome we need, by sequence."""
        self._link, self._outbox, self._info, self.state = link, outbox, info, state
        self._on_applied, self._on_skipped, self._on_idle = on_applied, on_skipped, on_idle
        self.witness = WitnessCheck(link, outbox.session, info.replicas)
        self.is_in_doubt = False  # the stream has changed since we read it
        self._writer = CheckpointWriter(link, outbox, info.max_message_bytes, state)
        self._kept_up_at = link.now
        self._search: CheckpointReader | Gap | None = None
        self._skipped: BatchReader | None = None
        self._start_reader(checkpoint)

    @property
    def readers(self) -> list[Reader]:
        if self._skipped:
            return [self._skipped.reader] if self._skipped.reader else []
        return [] if isinstance(self._search, Gap) else [self._reader]

    @property
    def stream_id(self) -> str:
        return self.state.stream_id or stream_ids.make(self._info.created)

    def check_witness(self) -> None:
        witness, reader = self.witness, self._reader
        if witness.is_settled:
            return
        may_start = not reader.is_unchecked and not isinstance(self._search, Gap)
        witness.compare(self.state, may_start and self.state.position >= self._link.known_end)
        if witness.is_settled:
            reader.is_unchecked = False
            reader.resume()
        elif reader.is_unchecked and witness.has_answered:
            self._on_gap()  # a later checkpoint may show that nothing was lost

    def check_for_restart(self) -> None:
        if self.witness.is_settled:
            self.witness.ask()

    def _on_doubt(self) -> None:
        self.is_in_doubt = True

    def on_tick(self, may_skip: bool) -> None:
        self.witness.on_tick()
        if self.witness.is_settled:
            self._writer.on_tick(self.state)
        if not may_skip or not self._reader.backlog or self._search or self._skipped:
            self._kept_up_at = self._link.now
        elif self._link.now - self._kept_up_at >= SKIP_AFTER_S:
            self._search = CheckpointReader(self._link, self._skip_if_worth_it)
            self._search.find_latest()

    def _start_reader(self, checkpoint: Stored | None) -> None:
        self._reader = Reader(
            self._link,
            self.state.position,
            on_record=self._on_delivery,
            on_history_lost=self._on_gap,
            fail=fail_member,
            checkpoint=checkpoint,
            on_consumer=self._on_consumer,
            on_idle=self._on_idle,
            on_end_found=self._outbox.on_end_found,
        )

    def _on_consumer(self) -> None:
        """If the record that we read last is gone, only the witness can rule out a loss."""
        if self._reader.is_unchecked:
            self._reader.pause()
        else:
            self._reader.resume()
        self.witness.ask()

    def _on_delivery(self, delivery: Delivery) -> None:
        state, data, time_before = self.state, delivery.data, self.state.time
        try:
            if records.kind_of(data) == records.Kind.RESET:
                return self._on_reset(delivery.stored)
            record = state.apply(data, delivery.server_ms)
        except DecodeError as error:
            fail_member(self._link.unreadable(delivery.position, error))
        if state.position == 1:
            state.stream_id = stream_ids.make(self._info.created, data)
        if not delivery.backlog:
            self._kept_up_at = self._link.now
        is_settled = self.witness.is_settled and not self._link.may_have_restarted
        self._writer.on_record(state, delivery, record, is_settled)
        self._on_applied(delivery, record, time_before)

    # Skipping

    def _on_reset(self, reset: Stored) -> None:
        if self._outbox.sequence:
            fail_member(self._link.history_lost(f"its records before {reset.position}", ADVICE))
        self._skip_to(Found(reset, checkpoints.unpack(reset.data)), {})

    def _on_gap(self) -> None:
        link, outbox, state = self._link, self._outbox, self.state
        self.stop_reading()
        self._reader.is_unchecked = False
        if not outbox.sequence:
            self.witness.ask()
        last = self._reader.last_record
        writer = ResetWriter(link, outbox.session, state, last, self.witness, self._on_doubt)
        self._search = Gap(link, outbox, state, self._continues, self._on_found, writer)

    def stop_reading(self) -> None:
        if self._search:
            self._search.cancel()
        self._search = None
        self._reader.close()
        self.witness.cancel()

    def _skip_if_worth_it(self, later: Found | None) -> None:
        """By choice, we skip only if that saves at least the records between two checkpoints."""
        self._search = None
        is_far_ahead = later and later.state.checkpointed_position > self.state.position
        if later and is_far_ahead and self._continues(later) and not self._needs_records(later):
            self._skip_to(later, {})

    def _on_found(self, later: Found) -> None:
        if self._needs_records(later):
            on_ready = partial(self._read_skipped, later, own := dict[int, Batch]())
            self._skipped = BatchReader(
                self._link, self.state.time, lambda: later.state, on_ready, fail_member
            )
            self._read_skipped(later, own)
        else:
            self._skip_to(later, {})

    def _read_skipped(self, later: Found, own: dict[int, Batch]) -> None:
        assert self._skipped
        while batch := self._skipped.take():
            if batch.record.session == self._outbox.session:
                own[batch.record.sequence] = batch._replace(record=batch.record._replace(body=b""))
        if self._skipped.time >= later.state.time:
            self._skipped.close()
            self._skipped = None
            self._skip_to(later, own)

    def _skip_to(self, later: Found, own: dict[int, Batch]) -> None:
        before, self.state = self.state, later.state
        self._link.inform(
            f"is behind, and skips from record {before.position} to {self.state.position}"
        )
        self.state.stream_id = self.state.stream_id or before.stream_id
        self.stop_reading()
        self._start_reader(later.stored)
        # Until we have sent a record, we skip even to a state that does not follow from ours.
        self._on_skipped(before.time if self._outbox.sequence else -1, own)

    def _own_sequence(self, later: Found) -> int:
        session = later.state.sessions.get(self._link.node)
        return session.last_sequence if session and session.id == self._outbox.session else 0

    def _has_lost_node(self, later: Found) -> bool:
        """Another member has it. That is no fault if we have left, and not yet read that back."""
        is_taken = later.state.session_of(self._link.node) not in (0, self._outbox.session)
        return is_taken and self._outbox.confirmed > 0

    def _needs_records(self, later: Found) -> bool:
        """Whether the checkpoint cannot tell us enough about our own messages."""
        return self._has_lost_node(later) or self._outbox.awaits_outcome(self._own_sequence(later))

    def _continues(self, later: Found) -> bool:
        """Whether it follows from what we have read. If not, that was lost."""
        outbox, state, starts = self._outbox, self.state, later.state.starts
        if not outbox.sequence:
            return True
        known = [start for start in starts if start.position <= state.position]
        has_our_starts = known[-1:] == state.starts[-1:] or (
            not known and len(starts) == MAX_STARTS
        )
        is_same = has_our_starts and later.state.reset_position == state.reset_position
        times = [later.state.time, *(start.time for start in starts[len(known) :])]
        has_our_records = outbox.confirmed <= self._own_sequence(later) <= outbox.sequence
        return (
            is_same and min(times) >= state.time and (has_our_records or self._has_lost_node(later))
        )
