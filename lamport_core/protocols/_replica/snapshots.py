"""The order in which replicas write, remove and trim, so that any of them may stop at any step.

A snapshot counts only once the index names it. The index is replaced by compare-and-set, against
the revision that its writer read before it began to upload. From that:

- The latest snapshot only moves forward, however far behind a writer is.
- An upload that was there before the index last changed, and is not in it, can never get in. So
  whoever changes the index removes all else that it saw before, even if that takes it hours. This
  also clears what a crashed writer left.
- History is trimmed only up to the older of the two snapshots in the index. That leaves a replica
  which is a little behind, or is downloading, one more interval.
- The index of a stream that is gone is never replaced unasked, since its snapshots may be all that
  is left of the data.
- In an outage the server may have gone back to an earlier state. So after one, a replica compares
  its history with the index, has a message answered before it changes the index, and gives up any
  removal that it had decided on.

These are coroutines only so that the store can wait. They use no event loop.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, Protocol

from ...errors import GroupError
from .._stream.state import stream_ids
from . import formats
from .formats import Entry, Index, Snapshot
from .state import ReplicaState

MIN_LONG_HISTORY = 2048  # records


class HistorySize(NamedTuple):
    """What the group's stream holds. A limit is 0 if there is none."""

    first_position: int
    last_position: int
    size_bytes: int
    max_bytes: int
    max_records: int
    max_age_ns: int = 0
    began_at: int = 0  # the position at which the group last began anew, if it ever did
    was_empty_at_restart: bool = False  # and that was why

    @property
    def has_limit(self) -> bool:
        return bool(self.max_bytes or self.max_records or self.max_age_ns)

    def is_long_after(self, position: int, snapshot_every: int) -> bool:
        """Whether a snapshot at this position should be followed by another. Counting messages is
        not enough for that, since locks and leases fill the stream too."""
        records, kept = self.last_position - position, self.last_position - self.first_position + 1
        return (
            records >= max(2 * snapshot_every, MIN_LONG_HISTORY)
            or not 0 <= records <= kept
            or 0 < self.max_records <= 4 * records
            or 0 < self.max_bytes * kept <= 4 * records * self.size_bytes
        )


class StoreFullError(GroupError):
    pass


class Store(Protocol):
    """A part is a piece of an upload, which can be removed by itself."""

    async def measure_history(self) -> HistorySize: ...

    async def read_index(self) -> tuple[Index | None, int]:
        """With its revision. It may be out of date."""

    async def write_index(self, index: Index, revision: int) -> bool:
        """True if it replaced that revision. After False it may have, too.

        It is not tried again after an outage, which may have made the new entry wrong.
        """

    async def upload(self, time: int, data: bytes) -> Entry:
        """Always to new parts."""

    async def download(self, entry: Entry) -> bytes | None:
        """None if any of it is gone."""

    async def list_parts(self) -> set[str]: ...

    def parts_of(self, entries: Iterable[Entry]) -> set[str]: ...

    async def remove(self, part: str) -> None:
        """Likewise not tried again. The next change of the index removes what is left."""


class Snapshots:
    def __init__(
        self,
        state: ReplicaState,
        store: Store,
        stream_id: str,
        *,
        outages: Callable[[], int],
        sync: Callable[[], Awaitable[None]],
        trim: Callable[[int], Awaitable[object]] | None,
    ) -> None:
        self._state, self._store, self._stream_id = state, store, stream_id
        self._outages, self._sync, self._trim = outages, sync, trim
        self.compared_outages = self._synced_outages = outages()
        self.is_history_limited = False  # when it was last measured
        self._trimmed_time = 0

    async def restore_latest(self, *, is_starting: bool = False) -> bool:
        """Whether there was a whole snapshot that is ahead of this replica."""
        index, _ = await self._store.read_index()
        if is_starting:
            self._refuse_other_stream(index)
        entries = self._own_entries(index)
        if found := await self._download(entries, self._state.time):
            entry, snapshot = found
            self._state.restore(snapshot._replace(time=entry.time), entry.messages_crc or 0)
        if entries:  # if the latest is damaged, the stream may not lead to it
            self._state.expect(entries[0])
        return found is not None

    async def _download(
        self, entries: tuple[Entry, ...], after_time: int
    ) -> tuple[Entry, Snapshot] | None:
        for entry in entries:
            data = entry.time > after_time and await self._store.download(entry)
            if data and (snapshot := formats.unpack_snapshot(data)):
                return entry, snapshot
        return None

    async def compare_after_outage(self) -> None:
        """Call this before the next message is applied, if `compared_outages` is out of date."""
        self.compared_outages = self._outages()
        if entries := self._own_entries((await self._store.read_index())[0]):
            self._state.expect(entries[0])

    async def follow_stream_that_began_anew(self, history: HistorySize, time: int) -> None:
        """A power cut can take all that a member starts from, and the stream then gets a new id.

        The latest snapshot then has all that is left, as after any other power cut.
        """
        index, _ = await self._store.read_index()
        if not (index and index.entries):
            return
        if history.began_at:
            was_emptied = history.was_empty_at_restart and not history.max_age_ns
            was_cut = was_emptied or history.began_at <= index.entries[0].position
        else:
            was_cut = index.stream_id.split("-")[1:2] == self._stream_id.split("-")[1:2]
        if was_cut:
            await self.recover(index.entries[0].id, time, of_other_stream=True)

    async def latest_id(self) -> str | None:
        index, _ = await self._store.read_index()
        return index.entries[0].id if index and index.entries else None

    async def recover(self, entry_id: str, time: int, *, of_other_stream: bool = False) -> None:
        """If the latest snapshot has this id, make it the state of this stream after that time.

        It then has another id, so this happens once, however many replicas ask for it.
        """
        while True:
            outages, (index, revision) = self._outages(), await self._store.read_index()
            if not (index and index.entries and index.entries[0].id == entry_id):
                return
            if of_other_stream and self._is_ours(index.stream_id):
                return
            if not (found := await self._download(index.entries, 0)):
                return
            entry = found[0]._replace(time=max(time, index.entries[0].time) + 1, position=0)
            if outages == self._outages():
                await self._store.write_index(Index(self._stream_id, (entry,)), revision)

    async def measure_history(self) -> HistorySize:
        history = await self._store.measure_history()
        self.is_history_limited = history.has_limit
        return history

    async def is_overdue(self, snapshot_every: int) -> bool:
        history = await self.measure_history()
        entries = self._own_entries((await self._store.read_index())[0])
        return history.is_long_after(entries[0].position if entries else 0, snapshot_every)

    async def save_and_trim(self) -> None:
        entries = await self._save(self._state.needed_time)
        if self._trim and len(entries) > 1 and entries[1].time > self._trimmed_time:
            await self._trim(entries[1].time)
            self._trimmed_time = entries[1].time

    async def _save(self, needed_time: int) -> tuple[Entry, ...]:
        """Returns the index's entries, once one is from that time or later."""
        store, has_made_room = self._store, False
        while True:
            index, revision = await store.read_index()
            self._refuse_other_stream(index)
            entries = self._own_entries(index)
            if (entries[0].time if entries else 0) >= needed_time:
                return entries
            snapshot, crc = self._state.snapshot(self._stream_id), self._state.messages_crc
            try:
                entry = await store.upload(snapshot.time, formats.pack_snapshot(snapshot))
                parts = await store.list_parts()
                if await self._outlasted_outages(index, entry):
                    entry = entry._replace(messages_crc=crc)
                    await self._replace_index((entry, *entries[:1]), revision, parts)
            except StoreFullError:
                if has_made_room:
                    raise
                parts = await store.list_parts()
                if has_made_room := await self._outlasted_outages(index):
                    await self._remove(store.parts_of(entries[1:]))  # even the index needs room
                    if self._synced_outages == self._outages():
                        await self._replace_index(entries[:1], revision, parts)

    async def _outlasted_outages(self, index: Index | None, upload: Entry | None = None) -> bool:
        """Whether the server still has these, and all that this replica has applied."""
        if self._synced_outages != (outages := self._outages()):
            if (await self._store.read_index())[0] != index:
                return False
            if upload and not await self._download((upload,), 0):
                return False
            await self._sync()
            self._synced_outages = outages
        return True

    async def _replace_index(
        self, entries: tuple[Entry, ...], revision: int, parts_before: set[str]
    ) -> None:
        store, outages = self._store, self._outages()
        has_won = await store.write_index(Index(self._stream_id, entries), revision)
        if has_won and self._outages() == outages:
            await self._remove(parts_before - store.parts_of(entries))

    async def _remove(self, parts: set[str]) -> None:
        outages = self._outages()
        for part in sorted(parts):
            if self._outages() == outages:
                await self._store.remove(part)

    def _refuse_other_stream(self, index: Index | None) -> None:
        if index and index.entries and not self._is_ours(index.stream_id):
            raise GroupError(
                "its bucket has the snapshots of a stream that was deleted, purged or lost, and "
                "they may be all that is left of the data. Restore it from a backup. Or pass "
                f"recover_from={index.entries[0].id!r} to go on from the latest snapshot, "
                "without the submits that followed it. Or use another group name, to start empty."
            )

    def _own_entries(self, index: Index | None) -> tuple[Entry, ...]:
        return index.entries if index and self._is_ours(index.stream_id) else ()

    def _is_ours(self, stream_id: str) -> bool:
        return stream_ids.match(stream_id, self._stream_id)
