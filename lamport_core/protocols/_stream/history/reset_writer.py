"""Gives a group a state to go on from, when records are gone and no checkpoint follows them.

A power cut can take a stream's last records and leave its length. If all that follows the gap is
from about when the server restarted, or later, the group goes on from the last record before it, as
if the stream had ended there. Otherwise it begins anew, with another id, so that readers are told.

The server stores a reset only if the stream has not grown since we looked. So it cannot undo what
another member has just begun.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...._common.checks import MAX_TIME
from ..exchange.link import Call, Link
from ..exchange.refusals import NO_MESSAGE
from ..exchange.server import Ack, Append, GetNext, GetRecord, Info, Reply, Stored, Subject
from ..state import checkpoints, records
from ..state.records import Kind
from ..state.stream_state import StreamState
from .witness import WitnessCheck

# A sender whose connection outlasts a restart notices it well within this. Until then its messages
# can be stored after the gap, where nobody has read them.
UNNOTICED_MS = 10_000
HEADER_BYTES = 64  # for `only_after`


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
        self._has_asked, self._append_id = False, 0

    def cancel(self) -> None:
        if self._call:
            self._call.cancel()

    def write(self, info: Info, on_end: Callable[[], None]) -> None:
        """It may not get there, so look for a checkpoint again afterwards."""
        self._info, self._on_end = info, on_end
        self._mark: Stored | None = None  # the first from a member that found the witness not set
        self._messages_ms: list[int] = []
        if self._has_asked and self._witness.has_answered:
            self._has_asked = False
            self._look_after(self._state.position)
            return
        if not self._has_asked:  # so that even a restart just now has left its mark
            self._has_asked = True
            self._witness.ask()
        on_end()

    def _ask(self, request: GetNext | GetRecord, on_answer: Callable[[Reply], None]) -> None:
        self._call = Call(self._link, request, on_answer, expected=[NO_MESSAGE])

    def _look_after(self, position: int) -> None:
        self._ask(GetNext(Subject.MESSAGES, position + 1), self._on_next)

    def _on_next(self, stored: Reply) -> None:
        if not isinstance(stored, Stored):
            return self._check_gap()
        kind = records.kind_of(stored.data)
        if kind in (Kind.DATA, Kind.FENCED):
            self._messages_ms = [*self._messages_ms[:1], stored.server_ms]  # the first and the last
            if stored.server_ms - self._messages_ms[0] > 2 * UNNOTICED_MS:
                return self._check_gap()
        elif kind == Kind.START and (start := records.unpack(stored.data)) and not start.witness_ms:
            self._mark = self._mark or stored
        self._look_after(stored.position)

    def _check_gap(self) -> None:
        def on_record(expected: Stored | None, then: Callable[[], None], reply: Reply) -> None:
            if (reply if isinstance(reply, Stored) else None) == expected:
                then()
            else:
                self._on_doubt()

        def check_last() -> None:
            if last := self._last_record:
                self._ask(GetRecord(last.position), partial(on_record, last, self._append))
            else:
                self._append()

        self._ask(GetRecord(self._state.position + 1), partial(on_record, None, check_last))

    def _is_lost_tail(self) -> bool:
        if not self._mark or self._witness.is_settled:
            return False
        return all(abs(it - self._mark.server_ms) <= UNNOTICED_MS for it in self._messages_ms)

    def _append(self) -> None:
        link, end = self._link, self._info.last_position
        can_go_on = self._last_record and self._is_lost_tail()
        data = self._state_before_gap(end + 1) if can_go_on else b""
        if 0 < len(data) <= self._info.max_message_bytes - HEADER_BYTES:
            outcome = (
                f"finds that the server of stream {link.stream_name} has lost writes. The group "
                f"goes on after time {self._state.time}, and any later messages are lost."
            )
        else:
            data = self._empty_state(end + 1)
            outcome = (
                f"finds no checkpoint in stream {link.stream_name}, whose history was purged, or "
                "lost to its limits or a power cut. The group begins anew, with a new stream_id."
            )

        def on_reply(reply: Reply) -> None:
            if isinstance(reply, Ack):
                link.warn(outcome)

        link.forget(self._append_id)
        # Only once, since after a loss the stream could end at the same position again.
        self._append_id = link.send(Append(data, Subject.CHECKPOINTS, only_after=end), on_reply)
        self._on_end()

    def _state_before_gap(self, position: int) -> bytes:
        state = replace(self._state, position=position)
        state.add_start(0, self._state.position + 1)  # it stops a member that read into the gap
        return checkpoints.pack(state, kind=Kind.RESET)

    def _empty_state(self, position: int) -> bytes:
        # One time is left out, which tells a reader from the start that messages may be lost.
        time = min(self._state.time + 1, MAX_TIME)
        state = StreamState(position, time, indexed_time=time, reset_position=position)
        state.stream_id, state.longest_leases = f"{self._session:x}-0", self._state.longest_leases
        is_first = self._mark is not None and self._mark.position == self._info.first_position
        state.was_empty_at_restart = is_first and not self._messages_ms and self._is_lost_tail()
        return checkpoints.pack(state, kind=Kind.RESET)
