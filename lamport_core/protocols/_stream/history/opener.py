"""The first part of joining: find or create the stream, and fetch the state to start from."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..exchange.link import Call, Link, Wait, fail_member
from ..exchange.refusals import NAME_IN_USE, NO_MESSAGE, NO_STREAM
from ..exchange.second_stream import two_streams
from ..exchange.server import (
    Ack,
    AddLockSubjects,
    Append,
    CreateStream,
    GetInfo,
    GetRecord,
    Info,
    Reply,
    Stored,
)
from ..state import stream_ids
from ..state.stream_state import StreamState
from .checkpoint_reader import CheckpointReader, Found

# How often we look again for a stream that another member seems to have just created.
MAX_LOOKS = 10
# On earlier servers the copies of a stream can come to differ, or be lost, when servers restart.
OLDEST_FOR_REPLICAS = 2, 10, 23


class ServerFacts(NamedTuple):
    """What the server that we are connected to says of itself."""

    version: tuple[int, int, int]
    is_one_of_several: bool  # it has JetStream, and is a leaf node or has a domain


class Opener:
    def __init__(
        self,
        link: Link,
        server: ServerFacts,
        replicas: int | None,
        may_create: bool,
        on_opened: Callable[[Info, StreamState, Stored | None], None],
    ) -> None:
        self._link, self._replicas, self._may_create = link, replicas, may_create
        self._server, self._on_opened = server, on_opened
        self._test_id = 0
        self._test_wait: Wait | None = None
        self._test_ack: Ack | None = None
        self._looks = 0
        self._look_at: float | None = None
        self._look()

    def on_tick(self) -> None:
        if self._test_wait and self._test_wait.is_over():  # only plain subscribers got it
            self._on_test_reply(None)
        if self._look_at is not None and self._link.now >= self._look_at:
            self._look()

    def _look(self) -> None:
        self._looks, self._look_at = self._looks + 1, None
        Call(self._link, GetInfo(), self._on_info, expected=[NO_STREAM])

    def _on_info(self, reply: Reply) -> None:
        link = self._link
        if isinstance(reply, Info):
            self._check(reply)
            if reply.has_lock_subjects:
                CheckpointReader(link, partial(self._on_checkpoint, reply)).find_latest()
            else:
                Call(link, AddLockSubjects(), self._on_info)
        elif self._test_ack or not self._may_create:
            if self._looks < MAX_LOOKS:
                self._look_at = link.now + 0.1
            elif self._test_ack:
                fail_member(two_streams(link.stream_name, self._test_ack))
            else:
                fail_member(other_stream(link.stream_name, "does not exist"))
        elif self._server.is_one_of_several and not link.domain:
            fail_member(
                f"stream {link.stream_name} does not exist here, and this server is a leaf node or "
                "has a JetStream domain, so another may have it. With two streams, two members "
                "could hold one lock. Give every member the domain= that is to have the stream. If "
                "that JetStream has no domain yet, give it one in its server's file."
            )
        else:
            self._check_replicas(self._replicas or 1)
            # Subjects cross leaf nodes, though the JetStream API does not. So if anything stores
            # a message on our subject, the group already has its stream somewhere else.
            self._test_id = link.send(Append(b""), self._on_test_reply)
            self._test_wait = Wait(link, 0.5)

    def _on_test_reply(self, reply: Reply | None) -> None:
        self._link.forget(self._test_id)
        self._test_wait = None
        if isinstance(reply, Ack):
            self._test_ack = reply
            self._look()
        else:
            expected = [NAME_IN_USE] if self._looks < MAX_LOOKS else []
            Call(self._link, CreateStream(), self._on_created, expected=expected)

    def _on_created(self, reply: Reply) -> None:
        if isinstance(reply, Info):
            self._link.inform(f"created stream {self._link.stream_name}")
            self._on_info(reply)
        else:  # another member was first, with other options
            self._look_at = self._link.now + 0.1

    def _check(self, info: Info) -> None:
        name = self._link.stream_name
        if not info.is_suitable:
            subjects = name.replace("_", ".", 1)
            fail_member(
                f"stream {name} must have limits retention, and the subjects {subjects}.log and "
                f"{subjects}.checkpoint"
            )
        if self._replicas not in (None, info.replicas):
            fail_member(f"stream {name} has replicas={info.replicas}, not {self._replicas}")
        self._check_replicas(info.replicas)

    def _check_replicas(self, replicas: int) -> None:
        if replicas > 1 and self._server.version < OLDEST_FOR_REPLICAS:
            found, needed = (
                ".".join(map(str, it)) for it in (self._server.version, OLDEST_FOR_REPLICAS)
            )
            fail_member(
                f"stream {self._link.stream_name} with replicas={replicas} needs nats-server "
                f"{needed} or later, and this is {found}, on which the copies can come to differ "
                "or be lost. Upgrade the servers, or keep one copy."
            )

    def _on_checkpoint(self, info: Info, found: Found | None) -> None:
        checkpoint, state = found[:2] if found else (None, StreamState())

        def on_first_record(first: Reply) -> None:
            if isinstance(first, Stored):
                state.stream_id = stream_ids.make(info.created, first.data)
            self._on_opened(info, state, checkpoint)

        if state.position and not state.stream_id:
            Call(self._link, GetRecord(1), on_first_record, expected=[NO_MESSAGE])
        else:
            self._on_opened(info, state, checkpoint)


def other_stream(stream_name: str, problem: str) -> str:
    return (
        f"stream {stream_name} {problem}, so it is not the one that stream_id names. That one was "
        "deleted or purged, or is on other servers, and a stamp from it means nothing here. To "
        "start anew, pass neither after= nor stream_id=."
    )
