"""This member's records, kept until it has read them back from the stream.

If that takes too long, all of them are sent again in order. StreamState ignores any record that is
out of sequence, so we depend on neither the server's duplicate detection nor its acks. We read the
acks only to report errors and to learn how far the stream has reached.
"""

import asyncio
import json
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from nats.aio.msg import Msg

from ..._backend import Stamp
from .records import Kind, Record
from .stream import PERMANENT_ERROR_CODES, TRANSIENT_ERRORS, Stream

WINDOW_BYTES = 2**20
FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 2.0


class Outbox:
    def __init__(self, stream: Stream, node: int, fail: Callable[[str], None]) -> None:
        self._stream, self._node, self._fail = stream, node, fail
        self.session = int.from_bytes(os.urandom(8)) >> 11 or 1  # 53 bits: exact as a JSON number
        self.sequence = 0  # of the last record added
        self.confirmed = 0  # the sequence of the last record read back
        self.stalled_s = 0.0  # how long records have been waiting with none read back
        self.known_end = 0  # a position that the stream is known to have reached
        self._records: deque[tuple[bytes, Sequence[Stamp]]] = deque()
        self._unconfirmed_bytes = self._last_sent = 0
        self._retry_at_s = FIRST_RETRY_S
        self._checkpoint: bytes | None = None
        self._has_work = asyncio.Event()

    def has_room(self) -> bool:
        return self._unconfirmed_bytes < WINDOW_BYTES

    def add(
        self,
        kind: Kind,
        value1: int = 0,
        value2: int = 0,
        body: bytes = b"",
        stamps: Sequence[Stamp] = (),
    ) -> int:
        self.sequence += 1
        data = Record(kind, self._node, self.session, self.sequence, value1, value2, body).pack()
        self._records.append((data, stamps))
        self._unconfirmed_bytes += len(data)
        self._has_work.set()
        return self.sequence

    def add_checkpoint(self, data: bytes) -> None:
        """A checkpoint is sent only once. If it is lost, the next one serves instead."""
        self._checkpoint = data
        self._has_work.set()

    def confirm(self) -> Sequence[Stamp]:
        """The oldest record was read back. Returns the stamps that it was sent with."""
        data, stamps = self._records.popleft()
        self._unconfirmed_bytes -= len(data)
        self.confirmed += 1
        self.stalled_s, self._retry_at_s = 0.0, FIRST_RETRY_S
        return stamps

    def on_timer(self, elapsed_s: float, position: int) -> None:
        self.stalled_s = self.stalled_s + elapsed_s if self._records else 0.0
        if self.stalled_s > self._stream.timeout_s:
            self._fail(str(self._stream.unavailable_error()))
        # Resend only after reading all that the stream is known to hold: our records may be there.
        elif self.stalled_s >= self._retry_at_s and position >= self.known_end:
            self._retry_at_s = self.stalled_s + min(self.stalled_s, LONGEST_RETRY_S)
            self._last_sent = self.confirmed
            self._has_work.set()

    async def run(self) -> None:
        stream, client = self._stream, self._stream.client
        replies = client.new_inbox()
        await client.subscribe(replies, cb=self._on_reply)
        while not stream.closed:
            self._last_sent = max(self._last_sent, self.confirmed)
            if self._checkpoint:
                subject, reply, data, self._checkpoint = (
                    stream.checkpoint_subject,
                    "",
                    self._checkpoint,
                    None,
                )
            elif self._last_sent < self.sequence:
                subject, reply = stream.log_subject, replies
                data = self._records[self._last_sent - self.confirmed][0]
                self._last_sent += 1
            else:
                self._has_work.clear()
                await self._has_work.wait()
                continue
            if client.is_connected:
                with suppress(*TRANSIENT_ERRORS):
                    await client.publish(subject, data, reply)

    async def _on_reply(self, message: Msg) -> None:
        reply = json.loads(message.data or b'{"error": {"description": "no stream answers"}}')
        if error := reply.get("error"):
            self._stream.last_error = error.get("description")
            if error.get("err_code") in PERMANENT_ERROR_CODES:
                self._fail(f"stream {self._stream.name} refused a record: {error['description']}")
        else:
            self.known_end = max(self.known_end, reply["seq"])
