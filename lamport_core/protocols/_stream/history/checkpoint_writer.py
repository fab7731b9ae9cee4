"""Decides when this member writes a checkpoint and an index, and drops old lock records.

That is due after a fixed amount of the stream, and falls to the member whose record made it due. If
that member does not do it, because it has died or is far behind, the next one to send does.
"""

from dataclasses import replace
from functools import partial
from zlib import crc32

from ..exchange.link import Call, Link, Reason
from ..exchange.outbox import Outbox
from ..exchange.refusals import NO_MESSAGE
from ..exchange.server import Delivery, GetInfo, GetRecord, Info, Purge, Reply, Subject
from ..state import checkpoints, records
from ..state.records import Kind, Record
from ..state.stream_state import CLEAN_EVERY_BYTES, StreamState
from .checkpoint_reader import CheckpointReader, Found

LATE_S = 1.0
# A checkpoint is put off until the stream has grown by this much for each lock request and
# each done key in it. Otherwise very many of them would be written again and again.
BYTES_PER_REQUEST = 32
# To clean, a server may read the whole stream. So a large one is cleaned less often, and may have
# this part of its size in old lock records.
UNCLEANED_PART = 1 / 64


class CheckpointWriter:
    _last: Delivery

    def __init__(self, link: Link, outbox: Outbox, max_bytes: int, state: StreamState) -> None:
        self._link, self._outbox, self._max_bytes = link, outbox, max_bytes
        self._due_at_ms: int | None = None  # by the server's clock, while one is missing
        self._wanted: tuple[int, float] | None = None  # where one was asked for, and when we answer
        self._bytes_since_last = 0
        self._cleanings = state.cleanings  # that somebody has seen to
        self._is_asking = self._reported_large_state = False
        self._may_clean = True

    def on_record(
        self, state: StreamState, delivery: Delivery, record: Record | None, is_settled: bool
    ) -> None:
        """Call this before the outbox confirms the record."""
        self._last = delivery
        self._bytes_since_last += len(delivery.data)
        if record is None:
            kind = records.kind_of(delivery.data)
            if kind == Kind.CHECKPOINT:
                self._due_at_ms, self._bytes_since_last, self._cleanings = None, 0, state.cleanings
            elif kind == Kind.WANTED and self._outbox.confirmed and not self._wanted:
                # Members wait for different times, so that few of them answer.
                self._wanted = state.position, self._link.now + self._outbox.session % 100 / 100
            return
        is_due_now = not state.bytes_since_checkpoint
        if is_due_now and self._due_at_ms is None:
            self._due_at_ms = delivery.server_ms
        if self._due_at_ms is None or record.session != self._outbox.session or not is_settled:
            return
        if is_due_now or delivery.server_ms - self._due_at_ms >= 1000 * LATE_S:
            requests = len(state.turns) + sum(map(len, state.done_keys.values()))
            if not self._is_asking and self._bytes_since_last >= BYTES_PER_REQUEST * requests:
                self._write(state, is_late=self._outbox.lag_s() >= LATE_S)

    def on_tick(self, state: StreamState) -> None:
        if self._wanted and self._link.now >= self._wanted[1]:
            if state.checkpointed_position < self._wanted[0]:
                self._write(state, is_late=True)
            self._wanted = None

    def _write(self, state: StreamState, is_late: bool) -> None:
        """Members start from the last checkpoint stored. So one that is late must not follow a
        newer one, nor describe records that the server has lost meanwhile."""
        self._due_at_ms, self._bytes_since_last, last = None, 0, self._last.stored
        if last.position != state.position:  # we have just skipped to a checkpoint
            return
        state = replace(state, record_crc=crc32(last.data))
        appends = {Subject.CHECKPOINTS: checkpoints.pack(state, self._link.node)}
        if (size := len(appends[Subject.CHECKPOINTS])) > self._max_bytes:
            self._report_large_state(state, size)
            appends.clear()
        if state.unindexed:
            appends[Subject.INDEXES] = checkpoints.pack_index(state, self._link.node)
        cleaning = None
        if self._cleanings != state.cleanings and state.cleanable[0] and self._may_clean:
            self._cleanings = state.cleanings
            cleaning = partial(self._clean, state.cleanings, state.cleanable[0])

        def finish() -> None:
            for subject, data in appends.items():
                self._outbox.add_checkpoint(data, subject)
            if cleaning:
                Call(self._link, GetInfo(), cleaning)

        def on_latest(latest: Found | None) -> None:
            if latest and latest.state.position >= last.position:
                appends.pop(Subject.CHECKPOINTS, None)
            Call(self._link, GetRecord(last.position), on_record, expected=[NO_MESSAGE])

        def on_record(reply: Reply) -> None:
            self._is_asking = False
            if reply == last:
                finish()

        if is_late:
            self._is_asking = True
            CheckpointReader(self._link, on_latest).find_latest()
        else:
            finish()

    def _clean(self, number: int, position: int, info: Reply) -> None:
        assert isinstance(info, Info)
        if number % (1 + int(info.size_bytes * UNCLEANED_PART / CLEAN_EVERY_BYTES)) == 0:
            request = Purge(position + 1, keeps_messages=True)
            Call(self._link, request, lambda _: None, fail=self._on_cleaning_failed)

    def _on_cleaning_failed(self, reason: Reason) -> None:
        if isinstance(reason, str) and self._may_clean:  # or else it is an outage
            self._may_clean = False
            self._link.warn(f"cannot drop old lock records, so the stream grows: {reason}")

    def _report_large_state(self, state: StreamState, size: int) -> None:
        if not self._reported_large_state:
            self._reported_large_state = True
            self._link.warn(
                f"writes no checkpoints for now: with {len(state.turns)} lock requests, "
                f"{len(state.done_keys)} names that have keys of `once` and "
                f"{len(state.sessions)} nodes, one has {size} bytes, past the server's limit of "
                f"{self._max_bytes}. Joining is slower meanwhile, and needs more history."
            )
