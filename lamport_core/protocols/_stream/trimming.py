"""Drops the history before a time, and keeps the group joinable.

A reader can start only at a checkpoint. So we keep the last checkpoint before that time, and all
the records after the position that it describes. The purge is one step, so a crash leaves no harm.
"""

from ...errors import DecodeError
from . import checkpoints
from .events import Answered
from .link import Call, Link
from .refusals import NO_MESSAGE
from .server import GetRecord, Purge, Reply, Stored


class Trim:
    def __init__(self, link: Link, key: object, before_time: int) -> None:
        self._link, self._key, self._before_time = link, key, before_time
        self._get_checkpoint(None)

    def _get_checkpoint(self, position: int | None) -> None:
        request = GetRecord(position)
        Call(self._link, request, self._on_checkpoint, expected=[NO_MESSAGE], fail=self._end)

    def _on_checkpoint(self, reply: Reply) -> None:
        if not isinstance(reply, Stored):  # there is none, or it was dropped already
            self._end()
            return
        try:
            state = checkpoints.unpack(reply.data)
        except DecodeError as error:
            self._end(self._link.unreadable(reply.position, error))
            return
        if state.time < self._before_time:
            Call(self._link, Purge(state.position + 1), lambda _: self._end(), fail=self._end)
        elif 0 < state.checkpoint_position < reply.position:
            self._get_checkpoint(state.checkpoint_position)
        else:
            self._end()

    def _end(self, failure: str | None = None) -> None:
        self._link.events.append(Answered(self._key, failure=failure))
