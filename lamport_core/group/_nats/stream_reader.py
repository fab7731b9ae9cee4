"""Reads a stream's records in order from a given position, with none skipped or repeated.

We track the position here instead of trusting the JetStream consumer. Whenever a message may have
been lost, we replace the consumer with one that starts at the last record read. Reading that record
again also shows whether the stream has been replaced.

The server's flow control limits how much is buffered here, because we answer a flow-control message
only after the records before it have been taken.
"""

import asyncio
from collections import deque
from contextlib import suppress
from time import monotonic

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js import api

from ...errors import GroupError
from .stream import TRANSIENT_ERRORS, Stream

HEARTBEAT_S = 0.5
MAX_MISSED_HEARTBEATS = 3


class StreamReader:
    def __init__(self, stream: Stream, position: int, advice: str) -> None:
        self._stream, self._position, self._advice = stream, position, advice
        self._last_record: bytes | None = None
        self._inbox: deque[Msg] = deque()
        self._arrived = asyncio.Event()
        self._subscription: Subscription | None = None
        # The stream's connection_count when the consumer was made, or 0 if it must be replaced.
        self._consumer_connection = 0
        self._missed_heartbeats = 0
        self._last_heard_at = 0.0
        self._heartbeat: dict[str, str] | None = None  # its headers, if nothing has come since

    async def next(self, known_end: int) -> bytes:
        """The next record. The stream is known to have reached the position `known_end`."""
        stream, self._last_heard_at = self._stream, monotonic()
        deadline = self._last_heard_at + stream.timeout_s
        while True:
            while self._inbox:
                message, self._heartbeat = self._inbox.popleft(), None
                if not message.reply.startswith("$JS.ACK."):  # flow control
                    with suppress(*TRANSIENT_ERRORS):
                        await stream.client.publish(message.reply)
                elif self._is_next(message):
                    return message.data
            # A heartbeat says that the consumer has nothing to send. Replace the consumer if we
            # know of more records, or if it is stalled on flow control.
            if heartbeat := self._heartbeat:
                self._heartbeat, is_behind = None, self._position < known_end
                if is_behind and monotonic() > deadline:
                    raise stream.history_lost_error(self._position + 1, self._advice)
                if is_behind or "Nats-Consumer-Stalled" in heartbeat:
                    self._consumer_connection = 0
            if stream.closed or monotonic() - self._last_heard_at > 2 * stream.timeout_s:
                raise stream.unavailable_error()
            if (
                self._consumer_connection != stream.connection_count
                or self._missed_heartbeats >= MAX_MISSED_HEARTBEATS
            ):
                await stream.retry(self._replace_consumer)
                continue
            self._arrived.clear()
            timer = asyncio.get_running_loop().call_later(HEARTBEAT_S, self._on_silence)
            try:
                await self._arrived.wait()
            finally:
                timer.cancel()

    async def close(self) -> None:
        """Unsubscribe. The server then removes the consumer by itself."""
        subscription, self._subscription = self._subscription, None
        self._inbox.clear()
        self._heartbeat = None
        if subscription:
            with suppress(*TRANSIENT_ERRORS):
                await subscription.unsubscribe()

    def _is_next(self, message: Msg) -> bool:
        position = message.metadata.sequence.stream
        if position > self._position + 1:
            raise self._stream.history_lost_error(self._position + 1, self._advice)
        if position == self._position + 1:
            self._position, self._last_record = position, message.data
            return True
        if self._last_record is not None and (
            position < self._position or message.data != self._last_record
        ):
            raise GroupError(
                f"stream {self._stream.name} no longer has what was read from it, up to record "
                f"{self._position}. It was replaced, or its server lost writes."
            )
        return False

    def _on_silence(self) -> None:
        self._missed_heartbeats += 1
        self._arrived.set()

    async def _replace_consumer(self) -> None:
        await self.close()
        stream, connection = self._stream, self._stream.connection_count
        state = (await stream.jetstream.stream_info(stream.name)).state
        if state.first_seq > self._position + 1:
            raise stream.history_lost_error(self._position + 1, self._advice)
        if state.last_seq < self._position:  # a new leader may still be catching up
            raise OSError(f"it ends at record {state.last_seq}, though {self._position} was read")
        inbox, received = stream.client.new_inbox(), 0

        async def on_message(message: Msg) -> None:
            nonlocal received
            if subscription is not self._subscription or not self._consumer_connection:
                return
            self._missed_heartbeats, self._last_heard_at = 0, monotonic()
            if message.reply.startswith("$JS.ACK."):
                received += 1
                sent = message.metadata.sequence.consumer
            else:
                sent = int((message.headers or {}).get("Nats-Last-Consumer", received))
            if sent != received:
                self._consumer_connection = 0
            elif message.reply:
                self._inbox.append(message)
            else:
                self._heartbeat = message.headers
            self._arrived.set()

        subscription = await stream.client.subscribe(inbox, cb=on_message)
        self._subscription, self._consumer_connection, self._missed_heartbeats = (
            subscription,
            connection,
            0,
        )
        config = api.ConsumerConfig(
            deliver_subject=inbox,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self._position + (self._last_record is None),
            ack_policy=api.AckPolicy.NONE,
            flow_control=True,
            idle_heartbeat=HEARTBEAT_S,
            num_replicas=1,
            mem_storage=True,
        )
        await stream.jetstream.add_consumer(stream.name, config)
