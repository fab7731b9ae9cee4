"""The connection to NATS, and requests about the group's stream. It needs nats-py."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from ...errors import DecodeError, GroupError
from .stream_state import StreamState

_Result = TypeVar("_Result")

REQUEST_TIMEOUT_S = 2.0
TRANSIENT_ERRORS = nats.errors.Error, OSError
# The server's codes for: a message too large, a bad configuration, a name or subjects in use,
# replicas on a lone server, and a full stream.
PERMANENT_ERROR_CODES = {10054, 10052, 10058, 10065, 10074, 10077}
_DEFAULTS = {
    "max_reconnect_attempts": -1,
    "reconnect_time_wait": 0.25,
    "ping_interval": 1,
    "max_outstanding_pings": 4,
}


class Stream:
    def __init__(self, name: str, timeout_s: float, fail: Callable[[str], None]) -> None:
        self.name, self.timeout_s, self._fail = f"lamport_{name}", timeout_s, fail
        self._prefix = f"lamport.{name}"
        self.log_subject, self.checkpoint_subject = (
            f"{self._prefix}.log",
            f"{self._prefix}.checkpoint",
        )
        self.client = Client()
        self.jetstream = self.client.jetstream(timeout=REQUEST_TIMEOUT_S)
        # Rises at each reconnect. Anything in flight on an earlier connection may be lost.
        self.connection_count = 0
        self.last_error = "no answer"
        self.closed = False

    async def connect(self, servers: Sequence[str], options: Mapping[str, Any]) -> None:
        failures: list[str] = []

        async def on_error(error: Exception) -> None:
            self.last_error = str(error) or type(error).__name__
            if not self.connection_count:
                failures.append(self.last_error)
                if len(failures) >= 4 * len(servers):
                    raise GroupError(
                        f"cannot connect to NATS: {'; '.join(dict.fromkeys(failures))}"
                    )

        async def on_reconnect() -> None:
            self.connection_count += 1

        async def on_close() -> None:
            if not self.closed:
                self._fail(f"the connection to NATS closed: {self.client.last_error}")

        callbacks = {"error_cb": on_error, "reconnected_cb": on_reconnect, "closed_cb": on_close}
        try:
            await self.client.connect(list(servers), **{**_DEFAULTS, **options}, **callbacks)  # type: ignore[arg-type]
        except TRANSIENT_ERRORS as error:
            raise GroupError(f"cannot connect to NATS: {error}") from None
        self.connection_count = 1

    async def close(self) -> None:
        self.closed = True
        # nats-py's close can wait for ever on its buffers, and raises various errors if the client
        # never connected.
        with suppress(Exception):
            await asyncio.wait_for(self.client.close(), REQUEST_TIMEOUT_S)

    async def retry(self, request: Callable[[], Awaitable[_Result]]) -> _Result:
        """Repeat a request through reconnects and leader elections, for at most `timeout_s`."""
        deadline, failures = monotonic() + self.timeout_s, 0
        while not self.closed and monotonic() < deadline:
            try:
                if self.client.is_connected:
                    return await request()
            except TRANSIENT_ERRORS as error:
                self.last_error = str(error)
                # Members that create the stream at once can be refused for a moment.
                failures += isinstance(error, APIError) and error.err_code in PERMANENT_ERROR_CODES
                if isinstance(error, APIError) and failures == 5:
                    raise GroupError(
                        f"NATS refused stream {self.name}: {error.description}"
                    ) from None
            await asyncio.sleep(0.1)
        raise self.unavailable_error()

    def unavailable_error(self) -> GroupError:
        return GroupError(
            f"stream {self.name} was unavailable for timeout_s={self.timeout_s} "
            f"({self.last_error}). Does it exist, and are most servers up, with JetStream on?"
        )

    def history_lost_error(self, position: int, advice: str) -> GroupError:
        return GroupError(
            f"stream {self.name} no longer has its record {position}: history was lost to its "
            f"limits, or deleted. {advice}"
        )

    def corrupt_record_error(self, position: int, error: DecodeError) -> GroupError:
        return GroupError(f"cannot read record {position} of stream {self.name}: {error}")

    async def open(self, replicas: int | None) -> api.StreamInfo:
        async def find_or_create() -> api.StreamInfo:
            try:
                return await self.jetstream.stream_info(self.name)
            except NotFoundError:
                subjects = [self.log_subject, self.checkpoint_subject]
                config = api.StreamConfig(self.name, subjects=subjects, num_replicas=replicas or 1)
                return await self.jetstream.add_stream(config)

        info = await self.retry(find_or_create)
        config = info.config
        if config.retention != "limits" or {self.log_subject, self.checkpoint_subject} - {
            *(config.subjects or ())
        }:
            raise GroupError(
                f"stream {self.name} must have limits retention, and the subjects "
                f"{self.log_subject} and {self.checkpoint_subject}"
            )
        if replicas not in (None, config.num_replicas):
            raise GroupError(
                f"stream {self.name} has replicas={config.num_replicas}, not {replicas}"
            )
        return info

    async def read_checkpoint(self, position: int | None = None) -> StreamState | None:
        """Read the checkpoint at this position, or else the latest. None if there is none."""

        async def fetch() -> api.RawStreamMsg | None:
            try:
                if position is None:
                    return await self.jetstream.get_last_msg(self.name, self.checkpoint_subject)
                return await self.jetstream.get_msg(self.name, position)
            except NotFoundError:
                return None

        if not (message := await self.retry(fetch)):
            return None
        try:
            return StreamState.from_checkpoint(message.data or b"")
        except DecodeError as error:
            raise self.corrupt_record_error(message.seq or 0, error) from None

    async def is_running(self, node: int) -> bool:
        """Whether a member with this node answers a ping. A frozen process does not."""
        try:
            await self.client.request(f"{self._prefix}.node.{node}", timeout=REQUEST_TIMEOUT_S)
        except TRANSIENT_ERRORS:
            return False
        return True

    async def answer_pings(self, node: int, is_active: Callable[[], bool]) -> None:
        async def answer(message: Msg) -> None:
            if message.reply and is_active():
                await message.respond(b"")

        await self.client.subscribe(f"{self._prefix}.node.{node}", cb=answer)
