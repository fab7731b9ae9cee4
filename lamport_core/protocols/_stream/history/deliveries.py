"""Turns records into deliveries, at the pace at which the application reads them.

The member applies every record as it arrives, and the application may be any distance behind that.
Recent batches are cached, so an application that keeps up costs the server nothing more. One that
falls behind the cache reads the stream a second time, and so delays neither senders nor locks.
"""

from collections import deque
from collections.abc import Callable

from ....errors import DecodeError
from ..._batches import MESSAGE_OVERHEAD_BYTES
from ..events import Delivered, ReadFailed
from ..exchange.link import Link, Reason
from ..exchange.reader import Reader
from ..state.records import Batch
from ..state.stream_state import StreamState
from .batch_reader import BatchReader

CACHE_BYTES = 2**25
READ_AHEAD_BYTES = 2**21
MAX_COUNTS = 2**16  # past this many, the latest are counted as one


def _cost(batch: Batch) -> int:
    return len(batch.record.body) + 3 * MESSAGE_OVERHEAD_BYTES


class Deliveries:
    def __init__(self, link: Link, state: Callable[[], StreamState]) -> None:
        self._link, self._state = link, state
        self.is_started = self._has_failed = False
        self._time = 0  # every message up to this time was delivered, or is not wanted
        self._node: int | None = None  # whose message must be at that time, if we meet it again
        self._cache: deque[Batch] = deque()  # has every batch after `_cached_from`
        self._cached_from, self._cached_bytes = state().time, 0
        self._past: BatchReader | None = None
        self._unread_bytes = 0
        # The time after each batch that the member has applied, and its number of messages, until
        # it is delivered.
        self._undelivered: deque[tuple[int, int]] = deque()
        self.undelivered_messages = 0

    @property
    def reader(self) -> Reader | None:
        return self._past.reader if self._past else None

    def add(self, batch: Batch, wanted_messages: int) -> None:
        if wanted_messages > 0:
            self.undelivered_messages += wanted_messages
            if len(self._undelivered) >= MAX_COUNTS:
                wanted_messages += self._undelivered.pop()[1]
            self._undelivered.append((batch.after, wanted_messages))
        self._cache.append(batch)
        self._cached_bytes += _cost(batch)
        self._deliver()
        while self._cached_bytes > CACHE_BYTES:
            self._take_cached()

    def on_skipped(self) -> None:
        """The member has skipped messages, so they must come from the server."""
        self._cache.clear()
        self._cached_from, self._cached_bytes = self._state().time, 0
        self._deliver()

    def read_more(self, after: int, after_node: int | None) -> None:
        """The application has taken all that was delivered. The message at `after` must be that
        node's."""
        self._unread_bytes = 0
        if not self.is_started:
            self.is_started, self._time, self._node = True, after, after_node
        self._deliver()

    def restart(self) -> None:
        """The next read_more starts anew."""
        self.stop_fetching()
        self.is_started = self._has_failed = False

    def stop_fetching(self) -> None:
        if self._past:
            self._past.close()
            self._past = None

    def _deliver(self) -> None:
        while self.is_started and not self._has_failed and self._unread_bytes < READ_AHEAD_BYTES:
            if self._time >= self._cached_from:
                self.stop_fetching()
                if not self._cache:
                    return
                self._hand_over(self._take_cached())
                continue
            self._past = past = self._past or BatchReader(
                self._link, self._time, self._state, self._deliver, self._fail
            )
            if batch := past.take():
                self._hand_over(batch)
            elif past.time > self._time:
                self._time, self._node = past.time, None
            else:
                return

    def _take_cached(self) -> Batch:
        batch = self._cache.popleft()
        self._cached_from, self._cached_bytes = batch.after, self._cached_bytes - _cost(batch)
        return batch

    def _hand_over(self, batch: Batch) -> None:
        time, node = self._time, batch.record.node
        while self._undelivered and self._undelivered[0][0] <= batch.after:
            self.undelivered_messages -= self._undelivered.popleft()[1]
        if batch.before < time <= batch.after and self._node not in (None, node):
            self._fail(
                f"you have read up to {time}@{self._node}, but in stream {self._link.stream_name} "
                f"that time belongs to node {node}. Its server has lost writes, or was restored "
                "from a backup, so your state has messages that the stream lacks. Rebuild it."
            )
        elif batch.after > time:
            try:
                messages = batch.messages()
            except DecodeError as error:
                stream = self._link.stream_name
                return self._fail(f"cannot read stream {stream} after time {batch.before}: {error}")
            if batch.before < time:
                messages = [message for message in messages if message[0].time > time]
            self._time, self._node = batch.after, node
            self._unread_bytes += len(batch.record.body) + MESSAGE_OVERHEAD_BYTES * len(messages)
            self._link.events.append(Delivered(messages))

    def _fail(self, reason: Reason) -> None:
        self.stop_fetching()
        self._has_failed = True
        self._link.events.append(ReadFailed(str(reason)))
