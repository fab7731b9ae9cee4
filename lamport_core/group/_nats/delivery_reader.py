"""Turns records into deliveries, at the pace at which the application reads them.

The member applies every record as it arrives, and the application may be any distance behind that.
Recent records are cached, so an application that keeps up costs the server nothing more. One that
falls behind the cache reads the stream a second time, and so delays neither senders nor locks.
"""

import asyncio
from collections import deque

from ..._backend import Stamp
from ...errors import DecodeError
from .._base import MESSAGE_OVERHEAD_BYTES
from . import records
from .records import Kind
from .stream import Stream
from .stream_reader import StreamReader
from .stream_state import StreamState

CACHE_BYTES = 2**25
_ADVICE = 'Resume from a later snapshot with after=, or pass after="now".'


class DeliveryReader:
    def __init__(self, stream: Stream, latest_state: StreamState) -> None:
        self._stream, self._latest_state = stream, latest_state
        self._recent: deque[bytes] = deque()  # the last records applied to latest_state
        self._recent_bytes = 0
        self._arrived = asyncio.Event()
        self._stream_state = StreamState()
        self._reader: StreamReader | None = None
        self._after = 0

    def cache(self, data: bytes) -> None:
        self._recent.append(data)
        self._recent_bytes += len(data) + MESSAGE_OVERHEAD_BYTES
        while self._recent_bytes > CACHE_BYTES:
            self._pop_oldest()
        self._arrived.set()

    async def seek(self, after: int) -> None:
        """Start from the last checkpoint that is not past this time."""
        self._after, checkpoint = after, await self._stream.read_checkpoint() if after else None
        while checkpoint and checkpoint.time > after:
            earlier = checkpoint.checkpoint_position
            checkpoint = await self._stream.read_checkpoint(earlier) if earlier else None
        self._stream_state = checkpoint or StreamState()

    async def next(self) -> tuple[list[tuple[Stamp, bytes]], int]:
        """The next record's deliveries, and its size."""
        data, stream_state = await self._next_record(), self._stream_state
        position, time = stream_state.position + 1, stream_state.time
        try:
            record = stream_state.apply(data)
            if not record or record.kind != Kind.DATA or stream_state.time <= self._after:
                return [], len(data)
            messages = records.messages(record, time)
        except DecodeError as error:
            raise self._stream.corrupt_record_error(position, error) from None
        if time < self._after:
            messages = [message for message in messages if message[0].time > self._after]
        return messages, len(data)

    async def _next_record(self) -> bytes:
        while (behind := self._latest_state.position - self._stream_state.position) <= 0:
            self._arrived.clear()
            await self._arrived.wait()
        if behind > len(self._recent):
            self._reader = self._reader or StreamReader(
                self._stream, self._stream_state.position, _ADVICE
            )
            return await self._reader.next(self._latest_state.position)
        while len(self._recent) > behind:
            self._pop_oldest()
        data, reader, self._reader = self._pop_oldest(), self._reader, None
        if reader:
            await reader.close()
        return data

    def _pop_oldest(self) -> bytes:
        data = self._recent.popleft()
        self._recent_bytes -= len(data) + MESSAGE_OVERHEAD_BYTES
        return data
