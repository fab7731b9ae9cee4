"""Fetches stored checkpoints and indexes: the latest, one before a time, or one after a gap.

The checkpoints of earlier releases are on the subject of the indexes, and serve as both.
"""

from collections.abc import Callable
from typing import NamedTuple
from zlib import crc32

from ....errors import DecodeError
from ..exchange.link import Call, Fail, Link, fail_member
from ..exchange.refusals import NO_MESSAGE
from ..exchange.server import GetLast, GetNext, GetRecord, Reply, Stored, Subject
from ..state import checkpoints, records
from ..state.records import Kind
from ..state.stream_state import StreamState

MAX_LOOKS = 32
QUICKER_THAN_A_RESTART_MS = 100
_INDEX_KINDS = Kind.INDEX, Kind.CHECKPOINT


class Found(NamedTuple):
    stored: Stored
    state: StreamState
    is_stale: bool = False  # it was on its way while the records that it describes were lost

    @property
    def is_index(self) -> bool:
        return records.kind_of(self.stored.data) == Kind.INDEX


WillDo = Callable[[Found], bool]


class CheckpointReader:
    """Does one search, and gives `on_end` what it found, or else None."""

    def __init__(
        self, link: Link, on_end: Callable[[Found | None], None], fail: Fail = fail_member
    ) -> None:
        self._link, self._on_end, self._fail = link, on_end, fail

    def cancel(self) -> None:
        self._call.cancel()

    def find_latest(self) -> None:
        def on_found(found: Found | None) -> None:
            if found and not found.is_stale:
                self._on_end(found)
            else:
                self.find_back(None, lambda found: not found.is_index)

        self._fetch(GetLast(Subject.CHECKPOINTS), on_found)

    def find_back(self, position: int | None, will_do: WillDo) -> None:
        """From this index, or the latest. Each has the position of the one before."""

        def on_found(found: Found | None) -> None:
            if not found or (will_do(found) and not found.is_stale):
                self._on_end(found)
            elif 0 < found.state.index_position < found.stored.position:
                self._fetch(GetRecord(found.state.index_position), on_found)
            else:
                self._on_end(None)

        self._fetch(GetRecord(position) if position else GetLast(Subject.INDEXES), on_found)

    def find_after(self, subject: Subject, start: int, will_do: WillDo, doubt_s: float = 0) -> None:
        """Go forward from this position.

        They are stored a little after the positions that they describe, and not always in order. So
        going back can end at one whose records were trimmed, though a good one is there.
        """
        looks = 0

        def on_found(found: Found | None) -> None:
            nonlocal looks
            if not found or (looks := looks + 1) > MAX_LOOKS:
                self._on_end(None)
            elif found.state.position > start and not found.is_stale and will_do(found):
                self._on_end(found)
            else:
                self._fetch(GetNext(subject, found.stored.position + 1), on_found)

        # We doubt only at first, or new ones that will not do could keep the search going.
        self._fetch(GetNext(subject, start + 1), on_found, doubt_s)

    def _fetch(
        self,
        request: GetRecord | GetLast | GetNext,
        on_found: Callable[[Found | None], None],
        doubt_s: float = 0,
    ) -> None:
        def on_reply(reply: Reply) -> None:
            if not isinstance(reply, Stored):  # there is none, or it was dropped
                return on_found(None)
            if isinstance(request, GetRecord) and records.kind_of(reply.data) not in _INDEX_KINDS:
                return on_found(None)  # it was lost, and another record has its position
            try:
                state = checkpoints.unpack(reply.data)
            except DecodeError as error:
                return self._fail(self._link.unreadable(reply.position, error))
            self._check(Found(reply, state), on_found)

        self._call = Call(
            self._link, request, on_reply, expected=[NO_MESSAGE], fail=self._fail, doubt_s=doubt_s
        )

    def _check(self, found: Found, on_found: Callable[[Found], None]) -> None:
        """Through a leaf node, it may have been stored after a restart that lost its records."""
        stored, state, _ = found

        def on_record(record: Reply) -> None:
            is_other = isinstance(record, Stored) and crc32(record.data) != state.record_crc
            on_found(found._replace(is_stale=is_other))

        if records.kind_of(stored.data) == Kind.RESET:
            on_found(found)
        elif state.position >= stored.position:
            on_found(found._replace(is_stale=True))
        elif state.record_crc and state.latest_ms < stored.server_ms - QUICKER_THAN_A_RESTART_MS:
            request = GetRecord(state.position)
            self._call = Call(
                self._link, request, on_record, expected=[NO_MESSAGE], fail=self._fail
            )
        else:
            on_found(found)
