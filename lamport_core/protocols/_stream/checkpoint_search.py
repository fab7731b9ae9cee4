"""Looks forward for a checkpoint that bridges a gap in the history.

Checkpoints are stored a little after the positions that they describe, and not always in order. So
going back from the latest can end at one whose records were trimmed, though a good one is there.
"""

from collections.abc import Callable

from ...errors import DecodeError
from . import checkpoints
from .link import Call, Fail, Link
from .refusals import NO_MESSAGE
from .server import GetNextCheckpoint, Reply, Stored
from .state import StreamState

MAX_LOOKS = 32
DOUBT_S = 2.0  # a server that has just become the leader can say that it has no such record


class CheckpointSearch:
    def __init__(
        self,
        link: Link,
        position: int,
        will_do: Callable[[StreamState], bool],
        on_end: Callable[[StreamState | None], None],
        fail: Fail,
    ) -> None:
        """Finds one that is ahead of `position`."""
        self._link, self._position, self._will_do = link, position, will_do
        self._on_end, self._fail = on_end, fail
        self._looks = 0
        self._look_after(position)

    def cancel(self) -> None:
        self._call.cancel()

    def _look_after(self, position: int) -> None:
        self._looks += 1
        # Only at first, or new checkpoints that will not do could keep the search going.
        doubt_s = DOUBT_S if self._looks == 1 else 0
        request = GetNextCheckpoint(position + 1)
        self._call = Call(
            self._link,
            request,
            self._on_reply,
            expected=[NO_MESSAGE],
            fail=self._fail,
            doubt_s=doubt_s,
        )

    def _on_reply(self, reply: Reply) -> None:
        if not isinstance(reply, Stored) or self._looks > MAX_LOOKS:
            self._on_end(None)
            return
        try:
            state = checkpoints.unpack(reply.data)
        except DecodeError as error:
            self._fail(self._link.unreadable(reply.position, error))
            return
        if state.position > self._position and self._will_do(state):
            self._on_end(state)
        else:
            self._look_after(reply.position)
