"""Gets a member past records that are gone, to a later checkpoint.

Cleaning and trimming always leave one. A purge, an age limit or a power cut may not, so we then ask
the running members for one. If none comes, a member that is joining appends a reset.
"""

from collections.abc import Callable
from functools import partial

from ..exchange.link import Call, Link, fail_member
from ..exchange.outbox import Outbox
from ..exchange.server import Append, GetInfo, Info, Reply, Subject
from ..state.records import Kind, Record
from ..state.stream_state import StreamState
from .checkpoint_reader import CheckpointReader, Found, WillDo
from .reset_writer import ResetWriter

ANSWER_S = 3.0  # for a running member to reconnect and write a checkpoint
LOOK_EVERY_S = 0.2
ADVICE = "A member that joins now can go on."


class Gap:
    def __init__(
        self,
        link: Link,
        outbox: Outbox,
        state: StreamState,
        will_do: WillDo,
        on_found: Callable[[Found], None],
        reset_writer: ResetWriter,
    ) -> None:
        self._link, self._outbox, self._state = link, outbox, state
        self._will_do, self._on_found, self._reset_writer = will_do, on_found, reset_writer
        self._give_up_at: float | None = None
        self._step: Call | CheckpointReader
        self._look(delay_s=0)

    def cancel(self) -> None:
        self._step.cancel()
        self._reset_writer.cancel()

    def _look(self, delay_s: float = LOOK_EVERY_S) -> None:
        self._step = Call(self._link, GetInfo(), self._on_info, delay_s=delay_s)

    def _on_info(self, info: Reply) -> None:
        assert isinstance(info, Info)
        start = max(self._state.position, info.first_position - 2)

        def on_end(others: list[Subject], found: Found | None) -> None:
            if found and found.state.position > start and is_good(found):
                self._on_found(found)
            elif others:
                self._step = CheckpointReader(self._link, partial(on_end, others[1:]))
                self._step.find_after(others[0], start, is_good)
            else:
                self._on_none(info)

        def is_good(found: Found) -> bool:
            return not found.is_index and self._will_do(found)

        others = [Subject.CHECKPOINTS] + [Subject.INDEXES] * (not self._state.starts)
        self._step = CheckpointReader(self._link, partial(on_end, others))
        self._step.find_latest()

    def _on_none(self, info: Info) -> None:
        link, session = self._link, self._outbox.session
        if self._give_up_at is None:
            wanted = Record(Kind.WANTED, 0, session, 0).pack()
            self._step = Call(link, Append(wanted, Subject.LOCKS), self._on_asked)
        elif link.now < self._give_up_at:
            self._look()
        elif self._outbox.sequence:
            fail_member(link.history_lost(f"its records from {self._state.position + 1}", ADVICE))
        else:
            self._reset_writer.write(info, on_end=self._look)

    def _on_asked(self, _: Reply) -> None:
        self._give_up_at = self._link.now + ANSWER_S
        self._look()
