"""A group's snapshots, in a bucket of JetStream's object store.

The objects are as NATS's own tools write them, but we use the bucket's stream directly. nats-py's
object store has no compare-and-set, never drops the record of a deleted object, cannot see the
chunks of an upload that did not finish, and waits for ever for chunks that have been removed.
"""

import asyncio
import json
import os
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from hashlib import sha256
from time import monotonic
from typing import Any, TypeVar

from nats.aio.client import Client

from ...errors import GroupError, UnavailableError
from ...protocols._replica import formats
from ...protocols._replica.formats import Entry, Index
from ...protocols._replica.snapshots import HistorySize, StoreFullError
from ...protocols._stream.exchange import refusals
from ...protocols._stream.exchange.server import Refusal
from ...protocols._stream.state.stream_state import StreamState
from .._membership import Membership, log
from .connection import NETWORK_ERRORS, stop
from .jetstream import HALF_CREATED, JetStream, is_half_created

CHUNK_BYTES = 2**17
MAX_CHUNKS_AT_ONCE = 16  # in a download
FIRST_PATIENCE_S = 2.0  # for one reply. It grows with each try, in case the link is only slow.
RETRY_S = 0.2
_ACCOUNT_FULL, _WRONG_REVISION, _STORE_FAILED, _NEEDS_LIMIT = 10002, 10071, 10077, 10113

T = TypeVar("T")


class _RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class _Requests:
    """The requests of one try. Each returns None if it is refused with the `expected` code."""

    def __init__(self, client: Client, domain: str | None, patience_s: float) -> None:
        self._client, self.patience_s = client, patience_s
        self._api = f"$JS.{domain}.API" if domain else "$JS.API"

    async def send(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None, expected: int = -1
    ) -> Any:
        if not self._client.is_connected:  # nats-py would keep it, and send it much later
            raise ConnectionError("not connected")
        # In a task of its own, since nats-py swallows a cancellation that comes with the reply.
        request = asyncio.create_task(
            self._client.request(subject, data, self.patience_s, headers=headers)
        )
        try:
            await asyncio.wait([request])
        finally:
            await stop(request)
        message = request.result()
        reply = json.loads(message.data)
        if is_half_created(reply):
            raise ConnectionError(HALF_CREATED)
        if not (error := reply.get("error")):
            return reply
        if (code := error.get("err_code", 0)) != expected:
            raise _RefusedError(Refusal(code, error.get("description", "refused")))
        return None

    async def call(self, action: str, stream: str, expected: int = -1, **fields: object) -> Any:
        subject = f"{self._api}.STREAM.{action}.{stream}"
        return await self.send(subject, json.dumps(fields).encode(), expected=expected)

    async def get(self, stream: str, **fields: object) -> tuple[int, bytes] | None:
        """A message's position and data."""
        reply = await self.call("MSG.GET", stream, refusals.NO_MESSAGE, **fields)
        return reply and (reply["message"]["seq"], b64decode(reply["message"].get("data") or ""))


class SnapshotBucket:
    """A replica's Store. `state` gives the group's state, as far as this member has read."""

    def __init__(
        self, member: Membership, client: Client, group: JetStream, state: Callable[[], StreamState]
    ) -> None:
        self._member, self._client, self._state = member, client, state
        self._bucket, self._domain = group.stream_name, group.domain  # the two share a name
        self._stream = f"OBJ_{self._bucket}"
        self._index_subject = self._name_subject("index")
        self._denied: str | None = None

    def on_denied(self, lower_subject: str) -> None:
        """The server tells the connection so, and leaves the request without a reply."""
        for name in self._stream, self._bucket:
            if name.lower() in lower_subject:
                start, _, end = lower_subject.partition(name.lower())
                self._denied = f"{start.upper()}{name}{end and '.>'}"
                return

    async def open(self, replicas: int) -> None:
        async def find_or_create(requests: _Requests) -> None:
            if not (info := await requests.call("INFO", self._stream, refusals.NO_STREAM)):
                await self._create(requests, replicas)
            elif info["config"]["num_replicas"] < replicas or info["config"]["max_age"]:
                log.warning(
                    "bucket %s can lose snapshots: give it %d replicas like the group's stream, "
                    "and no TTL",
                    self._bucket,
                    replicas,
                )

        await self._retry("open", find_or_create)

    async def _create(self, requests: _Requests, replicas: int) -> None:
        config: dict[str, Any] = {
            "name": self._stream,
            "subjects": [f"$O.{self._bucket}.C.>", f"$O.{self._bucket}.M.>"],
            "num_replicas": replicas,
            "discard": "new",
            "allow_rollup_hdrs": True,
            "allow_direct": True,
        }
        if not await requests.call("CREATE", self._stream, _NEEDS_LIMIT, **config):
            limit = (await requests.call("INFO", self._bucket))["config"]["max_bytes"]
            await requests.call("CREATE", self._stream, max_bytes=limit, **config)

    async def measure_history(self) -> HistorySize:
        info = await self._retry(
            "compare the stream with", lambda requests: requests.call("INFO", self._bucket)
        )
        state = info["state"]
        return HistorySize(
            first_position=state["first_seq"],
            last_position=state["last_seq"],
            size_bytes=state["bytes"],
            max_bytes=max(0, info["config"]["max_bytes"]),
            max_records=max(0, info["config"]["max_msgs"]),
            max_age_ns=info["config"]["max_age"],
            began_at=self._state().reset_position,
            was_empty_at_restart=self._state().was_empty_at_restart,
        )

    async def read_index(self) -> tuple[Index | None, int]:
        stored = await self._retry(
            "read the index of",
            lambda requests: requests.get(self._stream, last_by_subj=self._index_subject),
        )
        if not stored:
            return None, 0
        revision, data = stored
        return formats.unpack_index(json.loads(data or b"{}").get("description") or ""), revision

    async def write_index(self, index: Index, revision: int) -> bool:
        record = self._object_record("index", "index", b"", description=formats.pack_index(index))
        headers = {"Nats-Rollup": "sub", "Nats-Expected-Last-Subject-Sequence": str(revision)}
        reply = await self._try_once(
            "write the index of",
            lambda requests: requests.send(self._index_subject, record, headers, _WRONG_REVISION),
        )
        return bool(reply)

    async def upload(self, time: int, data: bytes) -> Entry:
        position = self._state().position

        async def put(requests: _Requests) -> Entry:
            # New names for each try, or a late message of one could spoil the next one's object.
            chunks_id = os.urandom(8).hex()
            name, subject = f"{time}-{chunks_id}", self._chunks_subject(chunks_id)
            chunk_bytes = min(CHUNK_BYTES, self._client.max_payload)
            starts = range(0, len(data), chunk_bytes)
            try:
                for start in starts:
                    await requests.send(subject, data[start : start + chunk_bytes])
                record = self._object_record(name, chunks_id, data, chunks=len(starts))
                await requests.send(self._name_subject(name), record)
            except _RefusedError:  # it may have filled the bucket
                await requests.call("PURGE", self._stream, filter=subject)
                raise
            return Entry(time, name, chunks_id, position)

        return await self._retry(f"write a snapshot of {len(data)} bytes to", put)

    def _object_record(self, name: str, chunks_id: str, data: bytes, **more: object) -> bytes:
        fields = {
            "name": name,
            "bucket": self._bucket,
            "nuid": chunks_id,
            "size": len(data),
            "chunks": 0,
            "mtime": datetime.now(UTC).isoformat(),
            "digest": f"SHA-256={urlsafe_b64encode(sha256(data).digest()).decode()}",
        }
        return json.dumps(fields | more).encode()

    async def download(self, entry: Entry) -> bytes | None:
        """With no consumer, which would need more rights, and a place among the stream's few."""
        chunks: list[bytes] = []
        subject, position = self._chunks_subject(entry.chunks_id), 1

        async def get(requests: _Requests) -> bytes | None:
            nonlocal position
            record = await requests.get(self._stream, last_by_subj=self._name_subject(entry.name))
            total, at_once = json.loads(record[1]).get("chunks", 0) if record else 0, 1
            while missing := max(0, total - len(chunks)):
                started = monotonic()
                found = await self._get_next(requests, subject, position, min(at_once, missing))
                if not found:
                    return None
                chunks.extend(found.values())
                position = max(found) + 1
                is_quick = monotonic() - started < FIRST_PATIENCE_S / 4
                at_once = min(2 * len(found), MAX_CHUNKS_AT_ONCE) if is_quick else 1
            return b"".join(chunks) or None

        return await self._retry("read a snapshot from", get)

    async def _get_next(
        self, requests: _Requests, subject: str, position: int, limit: int
    ) -> dict[int, bytes]:
        """The subject's next messages by position. Fewer, where others lie between them."""
        calls = (
            requests.get(self._stream, seq=first, next_by_subj=subject)
            for first in range(position, position + limit)
        )
        found: dict[int, bytes] = {}
        for reply in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(reply, BaseException):
                raise reply
            if reply:
                found[reply[0]] = reply[1]
        return found

    async def list_parts(self) -> set[str]:
        info = await self._retry(
            "list", lambda requests: requests.call("INFO", self._stream, subjects_filter=">")
        )
        return set(info["state"].get("subjects") or ()) - {self._index_subject}

    def parts_of(self, entries: Iterable[Entry]) -> set[str]:
        return {
            subject
            for entry in entries
            for subject in (self._name_subject(entry.name), self._chunks_subject(entry.chunks_id))
        }

    async def remove(self, part: str) -> None:
        await self._try_once(
            "remove a snapshot from",
            lambda requests: requests.call("PURGE", self._stream, filter=part),
        )

    def _name_subject(self, name: str) -> str:
        return f"$O.{self._bucket}.M.{urlsafe_b64encode(name.encode()).decode()}"

    def _chunks_subject(self, chunks_id: str) -> str:
        return f"$O.{self._bucket}.C.{chunks_id}"

    async def _try_once(self, action: str, call: Callable[[_Requests], Awaitable[T]]) -> T | None:
        """None if the server did not answer. A refusal is tried again, to see whether it lasts."""
        is_unanswered = False

        async def call_unless_unanswered(requests: _Requests) -> T | None:
            nonlocal is_unanswered
            try:
                return None if is_unanswered else await call(requests)
            except NETWORK_ERRORS:
                is_unanswered = True
                raise

        return await self._retry(action, call_unless_unanswered)

    async def _retry(self, action: str, call: Callable[[_Requests], Awaitable[T]]) -> T:
        """Tries through elections and lost connections, for the group's `timeout_s`."""
        member, failed = self._member, f"cannot {action} bucket {self._bucket}"
        patience_s, waited_s, refused_s = min(FIRST_PATIENCE_S, member.timeout_s), 0.0, 0.0
        while True:
            member.check_open()
            started = monotonic()
            try:
                return await call(_Requests(self._client, self._domain, patience_s))
            except _RefusedError as error:
                cause = error.refusal.description
                refused_s = self._check_refusal(failed, error.refusal, refused_s)
            except NETWORK_ERRORS as error:
                cause = str(error) or type(error).__name__
                self._check_rights(failed)
            took_s = monotonic() - started
            waited_s += min(took_s, patience_s) + RETRY_S  # this process may have stood still
            if waited_s >= member.timeout_s:
                raise UnavailableError(
                    f"{failed} within timeout_s={member.timeout_s} ({cause}). Are most servers up?"
                )
            if took_s >= patience_s:
                patience_s *= 1.5
            await asyncio.sleep(RETRY_S)

    def _check_refusal(self, failed: str, refusal: Refusal, refused_s: float) -> float:
        """Returns for how long we have had refusals that waiting is unlikely to cure."""
        code, cause = refusal.code, refusal.description
        if code == _ACCOUNT_FULL or (code == _STORE_FAILED and "exceeded" in cause):
            raise StoreFullError(
                f"{failed}: {cause}. Raise the limit of stream {self._stream}, or the account's, "
                "to leave room for three snapshots."
            )
        if not (final := refusals.final(refusal)):
            return 0
        if refused_s >= final.after_s:
            raise GroupError(f"{failed}: {cause}. {final.way_out}")
        return refused_s + RETRY_S

    def _check_rights(self, failed: str) -> None:
        subject, self._denied = self._denied, None
        if subject:
            raise GroupError(
                f"{failed}: the NATS user may not publish to {subject}. Give it the rights that a "
                "replica needs, as listed in the manual's page on replicas."
            )
