"""Gives a group a state to go on from, when records are gone and no checkpoint follows them.

A power cut can take a stream's last records and leave its length. If the server has restarted and
no message follows the gap, the group goes on from the last record before it, as if the stream had
ended there. In any other case it begins anew, with another id, so that readers are told.

A reset counts only at the position that we expect for it. So it cannot undo what another member has
just begun.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...._common.checks import MAX_TIME
from ..exchange.link import Call, Link
from ..exchange.refusals import NO_MESSAGE
from ..exchange.server import Append, GetNext, GetRecord, Info, Reply, Stored, Subject
from ..state import checkpoints, records
from ..state.records import Kind
from ..state.stream_state import StreamState
from .witness import WitnessCheck


class ResetWriter:
    def __init__(
        self,
        link: Link,
        session: int,
        state: StreamState,
        last_record: Stored | None,
        witness: WitnessCheck,
        on_doubt: Callable[[], None],
    ) -> None:
        """`on_doubt` is called if the stream has changed since `state` was read from it."""
        self._link, self._session, self._state = link, session, state
        self._last_record, self._witness, self._on_doubt = last_record, witness, on_doubt
        self._call: Call | None = None

    def cancel(self) -> None:
        if self._call:
            self._call.cancel()

    def write(self, info: Info, on_end: Callable[[], None]) -> None:
        """It may not get there, so look for a checkpoint again afterwards."""
        self._info, self._on_end = info, on_end
        if self._witness.has_answered:  # so a restart has left its mark in the stream
            self._look_for_messages(self._state.position, has_restarted=False)
        else:
            on_end()

    def _ask(self, request: GetNext | GetRecord, on_answer: Callable[[Reply], None]) -> None:
        self._call = Call(self._link, request, on_answer, expected=[NO_MESSAGE])

    def _look_for_messages(self, position: int, has_restarted: bool) -> None:
        def on_next(reply: Reply) -> None:
            if not isinstance(reply, Stored):
                self._check_gap(has_restarted and not self._witness.is_settled)
            elif records.kind_of(reply.data) in (Kind.DATA, Kind.FENCED):
                self._check_gap(is_lost_tail=False)
            else:
                self._look_for_messages(reply.position, has_restarted or _is_witness_mark(reply))

        self._ask(GetNext(Subject.MESSAGES, position + 1), on_next)

    def _check_gap(self, is_lost_tail: bool) -> None:
        def on_record(expected: Stored | None, then: Callable[[], None], reply: Reply) -> None:
            if (reply if isinstance(reply, Stored) else None) == expected:
                then()
            else:
                self._on_doubt()

        def check_last() -> None:
            append = partial(self._append, is_lost_tail)
            if last := self._last_record:
                self._ask(GetRecord(last.position), partial(on_record, last, append))
            else:
                append()

        self._ask(GetRecord(self._state.position + 1), partial(on_record, None, check_last))

    def _append(self, is_lost_tail: bool) -> None:
        link, position = self._link, self._info.last_position + 1
        data = checkpoints.pack(replace(self._state, position=position), Kind.RESET)
        if is_lost_tail and self._last_record and len(data) <= self._info.max_message_bytes:
            link.warn(
                f"finds that the server of stream {link.stream_name} has lost writes. The group "
                f"goes on after time {self._state.time}, and any later messages are lost."
            )
        else:
            data = self._beginning_anew(position, is_lost_tail)
            link.warn(
                f"finds no checkpoint in stream {link.stream_name}, whose history was purged, or "
                "lost to its limits or a power cut. The group begins anew, with a new stream_id."
            )
        link.send(Append(data, Subject.CHECKPOINTS))  # only once: the stream may change again
        self._on_end()

    def _beginning_anew(self, position: int, is_lost_tail: bool) -> bytes:
        # One time is left out, which tells a reader from the start that messages may be lost.
        time = min(self._state.time + 1, MAX_TIME)
        state = StreamState(position, time, indexed_time=time, reset_position=position)
        state.stream_id, state.began_after_lost_tail = f"{self._session:x}-0", is_lost_tail
        state.longest_lease = self._state.longest_lease
        return checkpoints.pack(state, Kind.RESET)


def _is_witness_mark(stored: Stored) -> bool:
    """A member writes one when it finds the witness not set, as after a restart."""
    record = records.unpack(stored.data) if records.kind_of(stored.data) == Kind.START else None
    return record is not None and not record.witness_ms
