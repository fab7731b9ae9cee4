"""Reads past messages from the server, though the lock records between them may be gone.

Whether a record's messages count, and their times, depend on the records before it. So the indexes
list the records that count, and the member's state has those that no index lists yet. The part of a
stream that earlier releases wrote has no indexes. It was never cleaned, and we apply its records.

The server may have lost records and stored others in their places, which the member has yet to find
out. So we take no record that is newer than all that the member has read.
"""

from collections import deque
from collections.abc import Callable

from ....errors import DecodeError
from ..._batches import MESSAGE_OVERHEAD_BYTES
from ..exchange.link import Fail, Link
from ..exchange.reader import Reader
from ..exchange.server import Delivery, Subject
from ..state import records
from ..state.records import Batch
from ..state.stream_state import StreamState
from .checkpoint_reader import CheckpointReader, Found

FETCH_AHEAD_BYTES = 2**21
DOUBT_S = 2.0  # a server that has just become the leader can say that it has no such record


class BatchReader:
    """Gives every batch after a time, and may give a few from before it."""

    def __init__(
        self,
        link: Link,
        after: int,
        latest: Callable[[], StreamState],
        on_ready: Callable[[], None],
        fail: Fail,
    ) -> None:
        self._link, self._after, self._latest = link, after, latest
        self._on_ready, self._fail = on_ready, fail
        self.time = self._position = 0  # every batch up to here has been taken
        # Where we are: in a state that we apply records to, or in an index's list of positions.
        self._replayed: StreamState | None = None
        self._index: StreamState | None = None
        self._listed: deque[int] = deque()
        self.reader: Reader | None = None
        self._fetched: deque[Delivery] = deque()
        self._fetched_bytes = 0
        self._gone: int | None = None  # a position that the server does not have
        self._search: CheckpointReader | None = None
        if self._covers(state := latest()):
            return
        if after:
            self._search = CheckpointReader(link, self._on_start_found, fail)
            self._search.find_back(state.index_position, self._is_early)
        else:
            self._start_from(None)

    def close(self) -> None:
        if self._search:
            self._search.cancel()
        self._stop_fetching()

    def take(self) -> Batch | None:
        """None if there is none for now. `time` may have moved even then."""
        try:
            while not self._search:
                if self._replayed:
                    position = self._position + 1
                elif self._listed:
                    position = self._listed[0]
                elif self._take_next_index():
                    continue
                else:
                    break
                if position == self._gone:
                    self._bridge(position)
                elif not (delivery := self._fetch(position)):
                    break
                elif 0 < self._latest().latest_ms < delivery.server_ms:
                    self._fail(self._link.changed(position))
                    break
                elif batch := self._read(delivery):
                    return batch
        except DecodeError as error:
            self._fail(self._link.unreadable(position, error))
        return None

    def _read(self, delivery: Delivery) -> Batch | None:
        before, self._position = self.time, delivery.position
        if state := self._replayed:
            record, self.time = state.apply(delivery.data), state.time
            if state.starts:
                self._replayed = None
            return Batch(record, before, self.time) if record and record.message_count else None
        self._listed.popleft()
        if not (record := records.unpack(delivery.data)) or not record.message_count:
            raise DecodeError("an index lists it, but it has no messages")
        batch = Batch.following(before, record)
        self.time = batch.after
        if self._index and not self._listed and self.time != self._index.time:
            raise DecodeError("its time is not the one that an index gives")
        return batch

    # Indexes

    def _covers(self, state: StreamState) -> bool:
        """Whether it lists every message that we need, up to its position."""
        listed_from = state.indexed_time if state.starts else state.time
        return listed_from <= max(self.time, self._after)

    def _is_early(self, index: Found) -> bool:
        return index.state.time <= self._after and self._is_known(index)

    def _is_known(self, index: Found) -> bool:
        """If the server has lost records, it is from before that."""
        own = self._latest().starts
        return all(it in own or it.server_ms < own[0].server_ms for it in index.state.starts)

    def _on_start_found(self, found: Found | None) -> None:
        self._start_from(found)
        self._on_ready()

    def _start_from(self, found: Found | None) -> None:
        self._search, reset_position = None, self._latest().reset_position
        if found and found.state.position >= reset_position:
            self._position, self.time = found.state.position, found.state.time
            self._replayed = None if found.is_index else found.state
        elif reset_position:
            self._position = reset_position
        else:
            self._replayed = StreamState()

    def _take_next_index(self) -> bool:
        if self._index:
            self._position, self.time = self._index.position, self._index.time
            self._index = None
        if not self._covers(latest := self._latest()):
            self._bridge(self._position + 1)
        elif latest.time > self.time:
            self._use(latest)
        return self._index is not None

    def _bridge(self, position: int) -> None:
        """Find out what lies between here and the next index. We lack the record at `position`."""
        later_times: list[int] = []  # of the indexes that are left

        def on_end(found: Found | None) -> None:
            if not found:
                return self._fail(self._history_lost(later_times))
            if self._listed:
                self._listed.clear()
                self._index = None
                self._start_from(found)
            else:
                self._search = None
                self._use(found.state)
            self._on_ready()

        def will_do(index: Found) -> bool:
            later_times.append(index.state.time)
            if self._listed:  # it had messages, which may be from before those that we need
                return index.state.position >= position and self._is_early(index)
            return self._covers(index.state) and self._is_known(index)

        if self._replayed and self._covers(self._latest()):
            self._replayed = None
        else:
            self._search = CheckpointReader(self._link, on_end, self._fail)
            self._search.find_after(Subject.INDEXES, self._position, will_do, DOUBT_S)

    def _history_lost(self, later_times: list[int]) -> str:
        time, latest = max(self.time, self._after), self._latest()
        if latest.reset_position:
            later_times += [start.time for start in latest.starts[:1]]
        earliest = min((it for it in later_times if it > time), default=latest.time)
        advice = f"To read what is left, pass after={earliest}. Or resume from a later snapshot."
        return self._link.history_lost(f"the messages after time {time}", advice)

    def _use(self, state: StreamState) -> None:
        if not state.starts:  # a checkpoint of an earlier release
            self._replayed, self._position, self.time = state, state.position, state.time
            return
        self._replayed, self._index = None, StreamState(state.position, state.time)
        self._listed = deque(position for position in state.unindexed if position > self._position)
        self.time = max(self.time, state.indexed_time)

    # Records

    def _fetch(self, position: int) -> Delivery | None:
        while self._fetched and self._fetched[0].position <= position:
            delivery = self._fetched.popleft()
            self._fetched_bytes -= len(delivery.data) + MESSAGE_OVERHEAD_BYTES
            if delivery.position == position:
                return delivery
        if self._fetched:  # it is not there, which a new reader will make sure of
            self._stop_fetching()
        if self.reader:
            self.reader.resume()
        else:
            self.reader = Reader(
                self._link,
                position - 1,
                on_record=self._on_fetched,
                on_history_lost=self._on_history_lost,
                fail=self._fail,
                allows_gaps=True,
            )
        return None

    def _on_fetched(self, delivery: Delivery) -> None:
        self._fetched.append(delivery)
        self._fetched_bytes += len(delivery.data) + MESSAGE_OVERHEAD_BYTES
        if self.reader and self._fetched_bytes >= FETCH_AHEAD_BYTES:
            self.reader.pause()
        self._on_ready()

    def _on_history_lost(self) -> None:
        """What was fetched is still taken."""
        assert self.reader
        self.reader.close()
        self._gone, self.reader = self.reader.position + 1, None
        self._on_ready()

    def _stop_fetching(self) -> None:
        if self.reader:
            self.reader.close()
        self.reader, self._fetched_bytes = None, 0
        self._fetched.clear()
