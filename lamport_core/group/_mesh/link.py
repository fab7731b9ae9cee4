"""One connection to a peer, split into frames.

Reading is never paused, so lock messages and heartbeats arrive even if the application is slow to
read its deliveries.
"""

import asyncio
from typing import Protocol, cast

from . import wire
from .wire import HEADER, MAGIC, PREAMBLE


class Handler(Protocol):
    def on_frame(self, link: "Link", kind: int, body: bytes) -> None: ...
    def on_frames_done(self) -> None: ...
    def on_lost(self, link: "Link", cause: str) -> None: ...


class Link(asyncio.BufferedProtocol):
    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.node = -1  # the peer's node, once its hello has arrived
        self.version: int | None = None
        self.max_frame = wire.MAX_HELLO
        self.silent_ms = 0
        self.closed: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._buffer = bytearray()
        self._read_buffer = memoryview(bytearray(2**12))
        self._close_reason = ""
        self._transport: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._close_reason:
            self._transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        cause = self._close_reason or (f"its connection broke ({error})" if error else "")
        self.closed.set_result(cause or "its connection closed")
        self.handler.on_lost(self, self.closed.result())

    def send(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        """Send what is buffered, then close. Frames that arrive from now on are ignored."""
        self._close_reason = self._close_reason or "it was closed here"
        if self._transport and not self._transport.is_closing():
            self._transport.close()

    def drop(self, cause: str) -> None:
        self._close_reason = self._close_reason or cause
        if self._transport and not self.closed.done():
            self._transport.abort()

    def get_buffer(self, size_hint: int) -> memoryview:
        # We reuse one buffer. By default asyncio allocates 256 KiB for each read, and mapping and
        # unmapping that memory takes longer than the read.
        if len(self._read_buffer) < 2**18 and self.node >= 0:
            self._read_buffer = memoryview(bytearray(2**18))
        return self._read_buffer

    def buffer_updated(self, count: int) -> None:
        self.silent_ms = 0
        buffer = self._buffer
        buffer += self._read_buffer[:count]
        if self.version is None and not self._read_preamble():
            return
        while len(buffer) >= HEADER.size and not self._close_reason:
            size, kind = HEADER.unpack_from(buffer)
            if size > self.max_frame:
                self.drop(f"it sent a frame of {size} bytes, past the limit of {self.max_frame}")
            elif len(buffer) < (end := HEADER.size + size):
                break
            else:
                body = bytes(buffer[HEADER.size : end])
                del buffer[:end]
                self.handler.on_frame(self, kind, body)
        self.handler.on_frames_done()

    def _read_preamble(self) -> bool:
        if not MAGIC.startswith(self._buffer[: len(MAGIC)]):
            self.drop("what answered is not a mesh member, or only one side uses TLS")
        elif len(self._buffer) >= len(PREAMBLE):
            self.version = int.from_bytes(self._buffer[len(MAGIC) : len(PREAMBLE)], "little")
            del self._buffer[: len(PREAMBLE)]
        return self.version is not None
